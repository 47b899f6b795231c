//! Each kind of alert with its title, and the sentences that alerts carry.

use super::Text;

names! {
    /// A variant's name is the alert's `alertname` label, which is stored and routed on.
    AlertKind, "PascalCase":
    SlaAtRisk = "SLA at risk", "SLA 可能延误";
    SlaMissed = "SLA missed", "SLA 已超时";
    TaskFailed = "Task failed", "任务失败";
    TaskLikelyToFail = "Task likely to fail", "任务可能失败";
    TaskBlocked = "Task blocked", "任务被上游阻塞";
    TaskSlow = "Task running slow", "任务运行缓慢";
    TaskSuspiciouslyFast = "Task suspiciously fast", "任务完成过快";
    VolumeAnomaly = "Unusual number of rows", "数据量异常";
    TaskTimedOut = "Task timed out", "任务运行超时";
    TaskNotStarted = "Task not started", "任务未按时启动";
    UpstreamMissing = "Upstream run missing", "上游实例缺失";
    TicksPassedOver = "Ticks skipped", "调度被跳过";
    LogMatched = "Log rule matched", "日志命中规则";
    WorkerLost = "Worker lost", "工作节点失联";
    NoWorker = "No worker", "没有可用的工作节点";
    TaskStuck = "Task stuck", "任务无法启动";
    HostLowOnMemory = "Host low on memory", "主机内存不足";
    HostLowOnDisk = "Host low on disk", "主机磁盘不足";
    QueueBackedUp = "Queue backed up", "队列积压";
    ForecastStale = "Forecast stale", "预测未及时更新";
    SourceStale = "Source stale", "数据源未及时更新";
    LoopCrashed = "Background loop crashed", "后台任务崩溃";
    DispatchPaused = "Dispatch paused", "调度已暂停";
    DispatchWasPaused = "Dispatch was paused", "调度曾暂停";
    PublishRejected = "Publish rejected", "发布被拒绝";
    TestAlert = "Test message", "测试消息";
}

messages! {
    // Causes and remedies.
    likely_to_fail_because(name, percent, evidence) =
        "{name} is {percent}% likely to fail: {evidence}",
        "{name} 的失败概率为 {percent}%：{evidence}";
    resize_pool(name, slots) = "Give the pool {name} {slots} slots",
        "将资源池 {name} 调整为 {slots} 个槽位";
    add_workers(slots, queue) = "Add {slots} slots to the queue {queue}",
        "为队列 {queue} 增加 {slots} 个槽位";
    try_remedy(action, before, after) =
        "Try this: {action}. In simulation, {before}% to {after}% on time.",
        "{action}。模拟的按时概率从 {before}% 升至 {after}%。";
    other_slas_suffer() = " Other SLAs would suffer.", "其他 SLA 会受影响。";
    may_fail_in_time(name, percent) =
        "There is time, but a task may fail. The likeliest is {name}, at {percent}%.",
        "时间充足，但任务可能失败。{name} 的失败概率最高，为 {percent}%。";
    will_wait_for_pool(name, wait, pool) =
        "{name} is expected to wait {wait} for a slot in the pool {pool}.",
        "{name} 预计将在资源池 {pool} 等待 {wait}。";
    will_wait_for_worker(name, wait) = "{name} is expected to wait {wait} for a worker slot.",
        "{name} 预计将等待工作节点槽位 {wait}。";
    running_long(name, length, usual) = "{name} has run for {length}, and usually takes {usual}.",
        "{name} 已运行 {length}，通常只需 {usual}。";
    still_running(name, length) = "{name} is still running, after {length}.",
        "{name} 已运行 {length}，仍未完成。";
    waits_for_arrival(name, length) = "{name} has waited {length} longer than usual for its data.",
        "{name} 等待外部数据的时间已比平时长 {length}。";
    ask_supplier(name) =
        "Ask whoever supplies the data of {name} when it will arrive. Restarting the task does not help.",
        "请向 {name} 的数据提供方确认到达时间。重启任务没有帮助。";
    is_retried(name, length) = "{name} is being retried, which costs at least {length}.",
        "{name} 失败后正在重试，至少耽误 {length}。";
    little_time() =
        "No single task is to blame: the work may not fit before the deadline.",
        "没有哪个任务明显异常，但剩余工作可能无法在截止时间前完成。";
    check_log(name) = "Look at the log of {name}. If it is stuck, kill it and clear it.",
        "请查看 {name} 的日志；若已卡住，请终止后重跑。";
    slow_each_other(limit) =
        "The tasks in {limit} slow each other down, so more slots would not help. \
         Boost what matters most, or run less at once.",
        "{limit} 中的任务在争抢同一资源，增加槽位没有帮助。请提升关键任务的优先级（boost），或减少并发。";
    shared_resource_full(limit) = "The tasks in {limit} share a resource that is full.",
        "{limit} 中的任务共用的资源已满载。";
    untried_remedy(action) =
        "This might help: {action}. It is untried, since no past run had such a load.",
        "可以尝试：{action}。历史上没有这样的负载，效果未经验证。";
    cancelled(name) = "{name} was cancelled.", "{name} 已被取消。";
    upstream_failed(name) = "An upstream of {name} has failed.", "{name} 的上游已失败。";
    timed_out(name) = "{name} has timed out.", "{name} 已超时。";
    failed_because(name, diagnosis) = "{name} has failed: {diagnosis}",
        "{name} 已失败：{diagnosis}";
    failed(name) = "{name} has failed.", "{name} 已失败。";
    clear_when_fixed(name) =
        "Once {name} can succeed, clear it. The tasks that it blocks then run automatically.",
        "修复 {name} 后将其重跑（clear），被阻塞的任务会自动继续。";
    workflow_paused(workflow) = "The workflow {workflow} is paused.", "工作流 {workflow} 已暂停。";
    resume_workflow(workflow) = "Resume {workflow}.", "请恢复 {workflow}。";
    needs_missing_run(name, workflow, task, ds) =
        "{name} needs {workflow}/{task} for {ds}, but that run does not exist and is not scheduled.",
        "{name} 依赖 {workflow}/{task}（{ds}），但该运行不存在，也不会被调度。";
    run_with_command(command) = "To run it: {command}", "补跑命令：{command}";
    no_worker_for_queue(queue, name) =
        "No worker has slots for the queue {queue}, which {name} needs.",
        "没有工作节点为队列 {queue} 提供槽位，{name} 无法启动。";
    start_worker(queue) = "Start a worker with slots for {queue}.",
        "请启动为 {queue} 提供槽位的工作节点。";
    waits_for_pool(name, pool) = "{name} waits for a slot in the pool {pool}.",
        "{name} 正在等待资源池 {pool}。";
    waits_for_worker(name) = "{name} waits for a worker slot.", "{name} 正在等待工作节点槽位。";
    schedule_too_late(workflow, name) =
        "The schedule of {workflow} leaves too little time for {name} and what follows.",
        "{workflow} 的调度时间太晚，不足以完成 {name} 及后续任务。";
    not_started_because(name, why) = "{name} has not started: {why}.", "{name} 尚未启动：{why}。";
    fix_task(name) = "Fix {name} now", "立即修复 {name}";
    promote_task(name) = "Put {name} and its upstream first", "优先运行 {name} 及其上游";
    speed_up_task(name) = "Make {name} twice as fast", "将 {name} 提速一倍";

    // What an incident records, and who is dealing with it.
    did_fail(name) = "{name} failed.", "{name} 运行失败。";
    did_fail_because(name, diagnosis) = "{name} failed: {diagnosis}", "{name} 运行失败：{diagnosis}";
    did_time_out(name) = "{name} timed out.", "{name} 运行超时。";
    ran_long(name, length) = "{name} ran {length} longer than usual.", "{name} 比平时多运行了 {length}。";
    arrived_late(name, length) = "{name} waited {length} longer than usual for its data.",
        "{name} 等待外部数据的时间比平时长 {length}。";
    was_retried(name, length) = "{name} lost {length} to failed attempts.",
        "{name} 因失败重试耽误了 {length}。";
    pool_was_busy(pool) = "Tasks had to wait for the pool {pool}.", "任务在资源池 {pool} 排队等待。";
    queue_was_busy(queue) = "Tasks had to wait for worker slots in the queue {queue}.",
        "任务在队列 {queue} 等待工作节点槽位。";
    had_little_time() = "No single task was to blame: the work left little time before the deadline.",
        "没有哪个任务明显异常，但整体耗时逼近或超过了截止时间。";
    cause_not_seen() = "It landed late, and Landfall did not see what held it up.",
        "任务延误完成，但 Landfall 未观察到具体原因。";
    was_paused(workflow) = "The workflow {workflow} was paused.", "工作流 {workflow} 曾被暂停。";
    began_late(workflow) = "Runs of {workflow} began after their deadlines.",
        "{workflow} 的运行开始时已过截止时间。";
    owner_is_on_it(name, owner) = "{name} of {owner} is on it.", "{owner} 的 {name} 正在处理。";
    owner_has_acknowledged(owner) = "{owner} has acknowledged it.", "{owner} 已确认，正在处理。";
    owner_is_responsible(owner) = "Its owner, {owner}, has yet to acknowledge it.",
        "由 {owner} 负责，对方尚未确认。";
    owner_is_retrying(owner) = "Its owner is {owner}, and it is retried automatically.",
        "由 {owner} 负责，正在自动重试。";
    owner_is_rerunning(name, owner) = "{name} has cleared it for {owner}, and it runs again.",
        "{name} 已重跑 {owner} 的任务。";
    owner_has_finished(owner) = "The task of {owner} has succeeded, and the rest is catching up.",
        "{owner} 的任务已完成，后续任务正在追赶。";
    at_once() = "At once: an SLA will probably be late even so.", "请立即修复；即便如此，仍可能有 SLA 延误。";

    // Failures.
    fix_and_rerun() = "Fix it, then rerun it. The tasks that it blocks then run automatically.",
        "请修复后重跑，被阻塞的任务会自动继续。";
    rerun_in(source) = "Clear the task in {source}.", "请在 {source} 中重跑该任务。";
    failed_again() = "It has failed again after a clear. ", "重跑后再次失败。";
    runs_again() = "It was cleared, and has not succeeded yet.", "已重跑，尚未完成。";
    rerun_succeeded() = "It was rerun, and succeeded.", "重跑已成功。";
    marked_as_done() = "It was marked as done, without running.", "已手动标记为完成，未实际运行。";
    no_longer_blocked() = "It is no longer blocked.", "已不再被阻塞。";
    marked_without_running() = "It was marked as failed, and never ran.",
        "任务未运行，已被标记为失败。";
    attempt_lost(attempts, message) =
        "Attempt {attempts} was lost, and the task may not be repeated: {message}.",
        "第 {attempts} 次尝试丢失，且该任务不允许自动重跑：{message}。";
    attempt_failed(attempts, message) =
        "Attempt {attempts} failed, and no retry is left: {message}.",
        "第 {attempts} 次尝试失败，不再重试：{message}。";
    marked_failed() = "It was marked as failed.", "任务已被标记为失败。";
    later_run_succeeded() = "A later run has succeeded.", "之后的运行已成功。";
    log_matches(name) = "Its log matches the rule {name}.", "日志匹配了规则 {name}。";

    // SLAs.
    landed_late(late) = "It landed {late} late.", "已完成，延误 {late}。";
    later_run_landed() = "A later run has landed.", "之后的运行已完成。";
    deadline_passed() = "It has not landed, and its deadline has passed.",
        "已过截止时间，仍未完成。";
    caught_up() = "The workflow has caught up.", "工作流已追平。";
    runs_began_late(count, open) =
        "Runs began after their deadlines, as after a pause or an outage. \
         SLAs missed: {count}. Still to land: {open}.",
        "运行开始时已过截止时间（如暂停或停机之后）。未达成的 SLA：{count}，尚未完成：{open}。";
    landed_in_time(spare) = "It landed with {spare} to spare.", "已按时完成，提前 {spare}。";
    task_skipped() = "The task was skipped.", "任务已跳过。";
    on_time_again() = "It is expected on time again.", "预计可按时完成。";
    cannot_land_until_mended() =
        "It cannot land unless someone acts. The forecast assumes the usual time to mend.",
        "若无人处理，将无法完成。以下预测按通常的修复耗时估算。";
    cannot_land() = "It cannot land unless someone acts.", "若无人处理，将无法完成。";

    // The service.
    worker_stopped(attempts) =
        "It stopped while tasks were running. Attempts lost: {attempts}. \
         They are run again, where their tasks allow it.",
        "工作节点在任务运行期间停止，丢失 {attempts} 次尝试。允许重跑的任务会自动重跑。";
    worker_unresponsive() =
        "It has stopped responding, and its slots are gone. Start it again, or take it off the list \
         with `landfall workers forget`.",
        "工作节点已失联，其槽位不再可用。请重新启动它，或用 `landfall workers forget` 将其移除。";
    resource_low(free, least) = "{free} is free, and the limit is {least}.",
        "剩余 {free}，下限为 {least}。";
    loop_crashed(crashes) =
        "This part of Landfall crashed and was restarted, which is a bug. Crashes so far: \
         {crashes}. Tasks still run. See the service's log.",
        "Landfall 的这一部分崩溃后已重启，这是程序缺陷。累计崩溃 {crashes} 次。\
         任务照常运行。请查看服务日志。";
    dispatch_paused() =
        "Landfall cannot write to its database, so no task starts and no other alert is sent. \
         It resumes by itself once the disk has room or the database is back.",
        "Landfall 无法写入数据库，任务不会启动，其他告警也不会发送。\
         磁盘有空间或数据库恢复后会自动继续。";
    dispatch_was_paused(length) =
        "Landfall could not write to its database for {length}, so no task started then. \
         It has resumed.",
        "Landfall 有 {length} 无法写入数据库，期间没有任务启动。现已恢复。";
    forecast_stale(age) =
        "There has been no forecast for over {age}, so risks may go unnoticed. \
         Tasks still run, and failures and misses still raise alerts. See the service's log.",
        "已超过 {age} 没有新的预测，风险可能无法被发现。\
         任务照常运行，失败和超时仍会告警。请查看服务日志。";
    source_stale(length) =
        "No data has come from it for over {length}, so forecasts and alerts of its \
         workflows may be out of date.",
        "已超过 {length} 没有收到它的数据，其工作流的预测和告警可能已过时。";
    invalid_file_kept(file) = "{file} is invalid. The workflow keeps running its last valid version.",
        "{file} 无效，工作流仍按之前的版本运行。";
    invalid_file(file) = "{file} is invalid, and does not run.", "{file} 无效，不会运行。";
    changes_not_published(release) =
        "The project's changes were not published. Release {release} stays active.",
        "项目的修改未能发布，仍在使用版本 {release}。";

    // Waits and early warnings.
    ticks_skipped(workflow, ticks, slas) =
        "Ticks of {workflow} were skipped after an outage or a pause, so their periods \
         have not been written. Ticks: {ticks}. SLAs among them: {slas}.",
        "{workflow} 在停机或暂停后跳过了部分调度，相应周期的数据尚未生成。\
         跳过次数：{ticks}，涉及的 SLA：{slas}。";
    run_ticks_with_command(command) = "To run them: {command}", "补跑命令：{command}";
    task_slow(length, usual) = "It has run for {length}, and usually takes {usual}.",
        "已运行 {length}，通常只需 {usual}。";
    slow_task_ended() = "It has ended.", "任务已结束。";
    slow_task_finished() = "It has succeeded.", "任务已成功完成。";
    should_have_started() = "It should have started by now for an SLA to be safe.",
        "为保障 SLA，该任务此时应已启动。";
    queue_backed_up(length, slots) =
        "Tasks have been waiting for its slots for over {length}. Slots: {slots}.",
        "任务等待槽位已持续超过 {length}。槽位数：{slots}。";
    add_queue_slots() = "Give it more slots.", "请增加槽位。";
    failure_risk_over() = "It is no longer likely to fail.", "失败风险已解除。";
    suspiciously_fast(took, usual) =
        "It succeeded in {took}, and usually takes {usual}. Its input may have been empty.",
        "仅用 {took} 即完成，通常需要 {usual}。请检查输入数据是否为空。";
    too_few_rows(rows, usual, least) =
        "It wrote {rows} rows, where about {usual} are usual and at least {least} are expected.",
        "写入了 {rows} 行，通常约为 {usual} 行，预期不少于 {least} 行。";
    too_many_rows(rows, usual, most) =
        "It wrote {rows} rows, where about {usual} are usual and at most {most} are expected.",
        "写入了 {rows} 行，通常约为 {usual} 行，预期不超过 {most} 行。";
    volume_passed_on() = "Check its input. Tasks that need it are not held back.",
        "请检查输入数据。下游任务不会因此等待。";
    volume_holds_back() =
        "Tasks that need it wait. Fix its input and clear it, or mark it as a success if the count is right.",
        "下游任务正在等待。请修复输入数据后重跑；如果数据量无误，请标记为成功。";
    likely_to_fail() = "It is likely to fail.", "任务很可能失败。";
    likely_to_fail_slas(slas, more) =
        "It is likely to fail, which endangers the SLA of {slas}{more}.",
        "任务很可能失败，将影响 {slas}{more} 的 SLA。";

    // Any kind.
    no_longer_watched() = "It is no longer watched.", "已不再跟踪。";
    test_message() = "This is a test from Landfall. Nothing is wrong.",
        "这是 Landfall 发出的测试消息，一切正常。";

    // The built-in log rules.
    out_of_memory() = "Out of memory", "内存不足";
    out_of_memory_remedy() = "Give the task more memory, or less data at a time.",
        "请为任务分配更多内存，或减少单次处理的数据量。";
    disk_full() = "Disk full", "磁盘已满";
    disk_full_remedy() = "Free some space, or raise the quota.", "请释放磁盘空间或提高配额。";
    access_denied() = "Access denied", "访问被拒绝";
    access_denied_remedy() = "Check the account's password and its rights.",
        "请检查账号的密码和权限。";
    missing_table() = "Missing table", "表不存在";
    missing_table_remedy() = "Check whether the table was renamed or dropped, or is not created yet.",
        "请检查该表是否已被改名、删除或尚未创建。";
    connection_refused() = "Connection refused", "连接被拒绝";
    connection_refused_remedy() =
        "Check that the server is up, and that its address and port are right.",
        "请检查服务是否在运行，以及地址和端口是否正确。";
}

/// The texts of the built-in log rules, which are stored in English.
pub(super) const DIAGNOSES: [fn() -> Text; 10] = [
    out_of_memory,
    out_of_memory_remedy,
    disk_full,
    disk_full_remedy,
    access_denied,
    access_denied_remedy,
    missing_table,
    missing_table_remedy,
    connection_refused,
    connection_refused_remedy,
];
