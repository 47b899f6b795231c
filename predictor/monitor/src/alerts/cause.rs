//! Why an instance is late or will not run. Every alert that names a cause takes it from here, so
//! all that follow from one cause carry the same `root_cause`.

use landfall_alerting::{Alert, annotation, label};
use landfall_engine::Why;
use landfall_predictor::explain::Limit;
use landfall_predictor::what_if::Change;
use landfall_scheduler::dispatch::{Ending, Progress};
use landfall_scheduler::instance_graph::ANY_QUEUE;
use landfall_scheduler::plan::{InstanceId, Obstacle, QueueId};
use landfall_scheduler::time::Moment;
use landfall_store::{AttemptStatus, InstanceState, Setback};

use super::case::Case;
use super::crowding;
use super::words::{Text, Wording as _};
use crate::logs::in_chinese;

/// A remedy that adds this many expected misses elsewhere, by importance, says so.
const HARMFUL: f64 = 0.25;

pub struct Cause {
    /// `workflow/task`, `workflow:NAME`, `pool:NAME` or `queue:NAME`.
    pub root: String,
    pub text: Text,
    pub remedy: Option<Text>,
    /// Its root is running as it should, and only began too late.
    is_blameless: bool,
}

impl Cause {
    fn new(root: impl Into<String>, text: Text) -> Self {
        Self { root: root.into(), text, remedy: None, is_blameless: false }
    }

    fn remedied(self, remedy: Text) -> Self {
        Self { remedy: Some(remedy), ..self }
    }

    /// Keeps the root of an earlier alert, once that has ended and left only its delay behind.
    pub fn after(mut self, earlier: Option<&Alert>) -> Self {
        let root = earlier.and_then(|it| it.label(label::ROOT_CAUSE));
        if let Some(root) = root.filter(|&root| self.is_blameless && root != self.root) {
            self.text = text!("It was held up by {root}. ", "此前被 {root} 延误。").and(self.text);
            self.root = root.to_owned();
        }
        self
    }

    pub fn explain(self, alert: Alert) -> Alert {
        (alert.with_label(label::ROOT_CAUSE, self.root))
            .saying(annotation::CAUSE, self.text)
            .saying(annotation::REMEDY, self.remedy.unwrap_or_default())
    }
}

/// Why an instance may not land, or has not landed, by its deadline.
pub fn of_lateness(case: &Case<'_>, instance: InstanceId, deadline: Moment) -> Cause {
    let ahead = case.foresight.of(instance);
    if let Some(doom) = ahead.doomed_by {
        return of_standing(case, doom);
    }
    let cause = of_peril(case, instance).unwrap_or_else(|| of_delay(case, instance, deadline));
    match simulated_remedy(case, instance) {
        Some(remedy) => cause.remedied(remedy),
        None => cause,
    }
}

/// What a preflight check has found, if that threatens the instance more than anything else.
fn of_peril(case: &Case<'_>, instance: InstanceId) -> Option<Cause> {
    let (shakiest, chance) = case.foresight.of(instance).shakiest?;
    let (outlook, (workflow, task)) = (case.situation.outlook?, case.names(shakiest));
    let risk = outlook.worst_finding(workflow, task)?;
    let root =
        outlook.root_of(risk).filter(|_| risk.probability >= case.settings.failure_probability)?;
    let (name, percent, evidence) =
        (name(case, shakiest), (chance * 100.0).round(), &risk.evidence);
    let text = text!(
        "{name} is {percent}% likely to fail: {evidence}",
        "{name} 的失败概率为 {percent}%：{evidence}"
    );
    Some(Cause::new(root, text))
}

fn simulated_remedy(case: &Case<'_>, instance: InstanceId) -> Option<Text> {
    let ((workflow, task), tick) =
        (case.names(instance), case.plan.tick(case.plan.run_of(instance)));
    let remedies = case.situation.outlook?.remedies.borrow();
    let remedy = remedies.get(&(workflow.to_owned(), task.to_owned(), tick))?;
    let [before, after] =
        [remedy.on_time_before, remedy.on_time_after].map(|it| (it * 100.0).round());
    let english = &remedy.action;
    let chinese = match remedy.changes.first()? {
        Change::Pool { name, slots } => format!("将资源池 {name} 扩至 {slots} 个槽位"),
        Change::Workers { queue, slots } => format!("为队列 {queue} 增加 {slots} 个槽位"),
        Change::Fixed { target, .. } => format!("立即修复 {}", target.name),
        Change::Promoted { target } => format!("优先运行 {} 及其上游", target.name),
        Change::Slower { target, .. } => format!("将 {} 提速一倍", target.name),
        _ => english.clone(),
    };
    let mut text = text!(
        "Try this: {english}. In simulation, {before}% to {after}% on time.",
        "{chinese}。模拟的按时概率从 {before}% 升至 {after}%。",
    );
    if remedy.other_misses >= HARMFUL {
        text = text.and(text!(" Other SLAs would suffer.", "其他 SLA 会受影响。"));
    }
    // Making a task faster is no help tonight, where something else can be said.
    let is_work = matches!(remedy.changes[..], [Change::Slower { .. }]);
    let is_running = matches!(case.progress(holding_up(case, instance)), Progress::Running { .. });
    (!(is_work && is_running)).then_some(text)
}

fn of_delay(case: &Case<'_>, instance: InstanceId, deadline: Moment) -> Cause {
    let ahead = case.foresight.of(instance);
    let latest = ahead.row.and_then(|row| row.end).map(|[.., latest]| latest);
    let has_time = latest.is_some_and(|end| end + case.settings.sla_margin <= deadline);
    match ahead.shakiest.filter(|_| has_time) {
        Some((shakiest, chance)) => {
            let (name, percent) = (name(case, shakiest), (chance * 100.0).round());
            let text = text!(
                "There is time, but a task may fail. The likeliest is {name}, at {percent}%.",
                "时间充足，但任务可能失败。{name} 的失败概率最高，为 {percent}%。",
            );
            Cause::new(name, text)
        }
        None => of_crowding(case, instance, deadline)
            .unwrap_or_else(|| of_standing(case, holding_up(case, instance))),
    }
}

/// A wait for slots that is still to come, if without waits the instance would be on time.
fn of_crowding(case: &Case<'_>, instance: InstanceId, deadline: Moment) -> Option<Cause> {
    let (victim, limit, wait) = crowding::ahead_of(case, instance, deadline)?;
    let name = name(case, victim);
    Some(match limit {
        Limit::Pool(pool) => {
            let text = text!(
                "{name} is expected to wait {wait} for a slot in the pool {pool}.",
                "{name} 预计将在资源池 {pool} 等待 {wait}。",
            );
            Cause::new(format!("pool:{pool}"), text).remedied(more_slots(pool, &name))
        }
        Limit::Queue(_) => {
            let text = text!(
                "{name} is expected to wait {wait} for a worker's slot.",
                "{name} 预计将等待工作节点槽位 {wait}。",
            );
            Cause::new(format!("queue:{}", queue_name(case, case.plan.queue_of(victim)?)), text)
        }
    })
}

fn more_slots(pool: &str, name: &str) -> Text {
    text!(
        "Give {pool} more slots, or boost {name}.",
        "请为 {pool} 增加槽位，或提升 {name} 的优先级（boost）。",
    )
}

/// Why an instance is blocked, or what became of one that has failed or was cancelled.
pub fn of_setback<'a>(case: &Case<'a>, mut setback: &'a Setback) -> Cause {
    let planned = case.locate(setback.run, setback.position, &setback.task);
    let doom = planned.and_then(|it| case.foresight.of(it).doomed_by);
    let is_known = |&doom: &InstanceId| {
        !matches!(case.progress(doom), Progress::Ended { ending: Ending::Blocked, .. })
    };
    if let Some(doom) = doom.filter(is_known) {
        return of_standing(case, doom);
    }
    // The plan has let go of the run, so only names are left. They may lead in a circle.
    for _ in 0..case.records.setbacks.len() {
        let upstream = setback.upstream.iter().filter(|_| setback.state == InstanceState::Blocked);
        let before = upstream.filter_map(|name| match name.split_once('/') {
            Some((workflow, task)) => case.latest_setback(workflow, task),
            None => case.setback(setback.run, name),
        });
        match { before }.find(|before| !std::ptr::eq(*before, setback)) {
            Some(before) => setback = before,
            None => break,
        }
    }
    of_ending(format!("{}/{}", setback.workflow, setback.task), setback.state, Some(setback))
}

/// What an instance is doing or waiting for.
pub fn of_standing(case: &Case<'_>, instance: InstanceId) -> Cause {
    let name = name(case, instance);
    match case.progress(instance) {
        Progress::Ended { ending, .. } => {
            let state = match ending {
                Ending::Failed => InstanceState::Failed,
                Ending::Cancelled => InstanceState::Cancelled,
                Ending::Blocked => InstanceState::Blocked,
                Ending::Succeeded | Ending::Skipped => {
                    return Cause::new(&name, text!("{name} ended late.", "{name} 完成过晚。"));
                }
            };
            let setback =
                case.run_key(instance).and_then(|it| case.setback(it, case.names(instance).1));
            of_ending(name, state, setback)
        }
        Progress::Running { since, .. } => {
            let length = case.now - since;
            let outlasted = case.foresight.of(instance).usual.filter(|&usual| length > usual);
            let text = match outlasted {
                Some(usual) => text!(
                    "{name} has run for {length}, and usually takes {usual}.",
                    "{name} 已运行 {length}，通常只需 {usual}。",
                ),
                None => text!(
                    "{name} is running, and began too late for the work that remained.",
                    "{name} 正在运行，但启动过晚，来不及完成后续工作。",
                ),
            };
            let remedy = text!(
                "Look at the log of {name}. If it is stuck, kill it and clear it; if not, warn those who wait.",
                "查看 {name} 的日志：若已卡住，请终止后重跑；否则请通知下游。",
            );
            // Every other run takes a little longer than the mean.
            let is_blameless = outlasted.is_none_or(|usual| length.0 < usual.0 + usual.0 / 2);
            Cause { is_blameless, ..Cause::new(name, text).remedied(remedy) }
        }
        Progress::Waiting { .. } => of_wait(case, instance, name),
    }
}

/// The queue that has no slot free for an instance whose pools have.
pub fn full_queue(case: &Case<'_>, instance: InstanceId) -> Option<QueueId> {
    let queue = case.plan.queue_of(instance).filter(|_| full_pool(case, instance).is_none())?;
    let slots = case.plan.queue(queue).slots;
    (slots > 0 && case.snapshot.dispatcher.queue_in_use(queue) >= slots).then_some(queue)
}

/// The slots that all other queues share go by the name `shared`.
pub fn queue_name<'a>(case: &Case<'a>, queue: QueueId) -> &'a str {
    Some(&*case.plan.queue(queue).name).filter(|&name| name != ANY_QUEUE).unwrap_or("shared")
}

fn full_pool<'a>(case: &Case<'a>, instance: InstanceId) -> Option<&'a str> {
    let mut pools = case.plan.pools_of(instance).iter();
    let full = pools.find(|&&(pool, slots)| {
        case.snapshot.dispatcher.pool_in_use(pool) + slots > case.plan.pool(pool).slots
    });
    full.map(|&(pool, _)| &*case.plan.pool(pool).name)
}

fn name(case: &Case<'_>, instance: InstanceId) -> String {
    let (workflow, task) = case.names(instance);
    format!("{workflow}/{task}")
}

fn holding_up(case: &Case<'_>, instance: InstanceId) -> InstanceId {
    crowding::path(case, instance).last().unwrap_or(instance)
}

fn of_ending(name: String, state: InstanceState, setback: Option<&Setback>) -> Cause {
    let diagnosis = setback.and_then(|it| it.diagnosis.as_deref());
    let has_timed_out = setback.is_some_and(|it| it.status == Some(AttemptStatus::TimedOut));
    let text = match (state, diagnosis) {
        (InstanceState::Cancelled, _) => text!("{name} was cancelled.", "{name} 已被取消。"),
        (InstanceState::Blocked, _) => {
            let text = text!("An upstream of {name} has failed.", "{name} 的上游已失败。");
            return Cause::new(name, text);
        }
        _ if has_timed_out => text!("{name} has timed out.", "{name} 已超时。"),
        (_, Some(english)) => {
            let chinese = in_chinese(english);
            text!("{name} has failed: {english}", "{name} 已失败：{chinese}")
        }
        (_, None) => text!("{name} has failed.", "{name} 已失败。"),
    };
    let remedy = text!(
        "Once {name} can succeed, clear it. What it blocks then runs by itself.",
        "修复 {name} 后将其重跑（clear），被阻塞的任务会自动继续。",
    );
    Cause::new(name, text).remedied(remedy)
}

fn of_wait(case: &Case<'_>, instance: InstanceId, name: String) -> Cause {
    let workflow = case.names(instance).0;
    if case.snapshot.graph.run_of(instance).settings.paused {
        let text = text!("The workflow {workflow} is paused.", "工作流 {workflow} 已暂停。");
        let remedy = text!("Resume {workflow}.", "请恢复 {workflow}。");
        return Cause::new(format!("workflow:{workflow}"), text).remedied(remedy);
    }
    let has_ticked = case.plan.tick(case.plan.run_of(instance)) <= case.now;
    if let (true, [Obstacle::MissingRun { workflow, task, ds }, ..]) =
        (has_ticked, case.plan.obstacles(instance))
    {
        let text = text!(
            "{name} needs {workflow}/{task} for {ds}, which has no run and is not going to tick.",
            "{name} 依赖 {workflow}/{task}（{ds}），但该运行不存在，也不会被调度。",
        );
        let command = landfall_engine::missing_runs_command(workflow, *ds);
        let remedy = text!("To run it: {command}", "补跑命令：{command}");
        return Cause::new(format!("{workflow}/{task}"), text).remedied(remedy);
    }
    let is_held = case.foresight.of(instance).doomed_by == Some(instance);
    if is_held && case.plan.queue_of(instance).is_some_and(|it| case.plan.queue(it).slots == 0) {
        let queue = &case.snapshot.graph.task(instance).queue;
        let text = text!(
            "No worker has slots for the queue {queue}, which {name} needs.",
            "没有工作节点为队列 {queue} 提供槽位，{name} 无法启动。",
        );
        let remedy = text!(
            "Start a worker with slots for {queue}.",
            "请启动为 {queue} 提供槽位的工作节点。"
        );
        return Cause::new(format!("queue:{queue}"), text).remedied(remedy);
    }
    // Asking the dispatcher about a full pool or queue would count all that wait there.
    if !is_held && case.due.binary_search(&instance).is_ok() {
        if let Some(pool) = full_pool(case, instance) {
            let text = text!(
                "{name} waits for a slot in the pool {pool}.",
                "{name} 正在等待资源池 {pool}。"
            );
            return Cause::new(format!("pool:{pool}"), text).remedied(more_slots(pool, &name));
        }
        if let Some(queue) = full_queue(case, instance).map(|it| queue_name(case, it)) {
            let text = text!("{name} waits for a worker's slot.", "{name} 正在等待工作节点槽位。");
            return Cause::new(format!("queue:{queue}"), text);
        }
    }
    let text = match case.snapshot.why(instance).unwrap_or(Why::Starting) {
        Why::Tick { .. } => text!(
            "The schedule of {workflow} leaves too little time for {name} and what follows.",
            "{workflow} 的调度时间太晚，不足以完成 {name} 及后续任务。",
        ),
        Why::RetryDelay { until } => {
            let wait = until - case.now;
            text!(
                "{name} has failed, and is retried in {wait}.",
                "{name} 已失败，将在 {wait} 后重试。"
            )
        }
        why => text!("{name} has not started: {why}.", "{name} 尚未启动：{why}。"),
    };
    Cause::new(name, text)
}
