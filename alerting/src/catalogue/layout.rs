//! The labels, titles and notes around an alert's or report's content.

use landfall_model::time::Millis;

use super::Text;

names! {
    /// The name of a label, an annotation, or a report's section, column or value.
    Term, "snake_case":
    Deadline = "Deadline", "截止时间";
    Expected = "Expected", "预计完成";
    Range = "Range", "预计区间";
    Landed = "Landed", "完成时间";
    LateBy = "Late by", "延误";
    OnTimeProbability = "Chance on time", "按时概率";
    FailureProbability = "Chance of failure", "失败概率";
    Cause = "Cause", "原因";
    Remedy = "Remedy", "建议";
    CauseOwner = "Cause's owner", "根因负责人";
    Incident = "Incident", "事件编号";
    HoldsUp = "Holds up", "影响的 SLA";
    TablesHeldUp = "Tables held up", "影响的表";
    MendBy = "Mend by", "最晚修复时间";
    OnTimeIfMendedBy = "On time if mended by", "在此前修复即可按时";
    Rerun = "To rerun", "重跑命令";
    HandledBy = "Who is on it", "处理情况";
    MendedBy = "Mended by", "修复人";
    MendedAt = "Mended at", "修复时间";
    StillToLand = "Still to land", "尚未完成的 SLA";
    LandedOnTime = "Landed on time", "已按时完成";
    LandedLate = "Landed late", "已完成，但有延误";
    ExpectedOnTime = "Expected on time", "预计按时完成";
    Mended = "Mended", "已修复";
    Finished = "Finished", "已完成";
    Unblocked = "Unblocked", "已解除阻塞";
    Owner = "Owner", "负责人";
    Table = "Tables", "产出表";
    Run = "Run", "运行";
    Host = "Host", "主机";
    Worker = "Worker", "工作节点";
    Queue = "Queue", "队列";
    Rule = "Rule", "规则";
    Attempt = "Attempt", "尝试次数";
    LatestStart = "Latest start", "最晚启动时间";
    PassedOverAt = "Skipped at", "跳过时间";
    Ended = "Resolved at", "恢复时间";
    Acknowledged = "Acknowledged by", "确认人";
    Slas = "SLAs", "SLA";
    LikelyFailures = "Likely failures", "可能失败的任务";
    Yesterday = "Yesterday", "昨日结果";
    Attainment = "Attainment", "达成率";
    MissedMost = "Missed most", "超时最多";
    PreviousWeek = "Previous week", "上周";
    Result = "Result", "结果";
    Met = "Met", "达成";
    Missed = "Missed", "未达成";
    OnTime = "On time", "按时";
    Late = "Late", "延误";
    Failed = "Failed", "失败";
    Running = "Running", "运行中";
    Unknown = "No history yet", "尚无历史记录";
    Never = "Never", "无法完成";
}

messages! {
    // Titles.
    critical_prefix() = "[Critical] ", "【严重】";
    warning_prefix() = "[Warning] ", "【警告】";
    info_prefix() = "[Info] ", "【提示】";
    resolved_prefix() = "[Resolved] ", "【已恢复】";
    still_open_prefix() = "[Still open] ", "【未恢复】";
    list_separator() = ", ", "、";
    list_more(count) = " and {count} more", "，另有 {count} 个";
    list_goes_on() = " and more", " 等";
    colon() = ": ", "：";
    title_more(count) = " (+{count} more)", "（另有 {count} 条）";
    digest_title(name) = "SLA forecast for {name}", "{name} 的 SLA 预测";
    weekly_title(name) = "Weekly SLA report for {name}", "{name} 的 SLA 周报";

    // The body.
    note_worse() = "This has got worse since the last message.", "情况比上次通知时更严重。";
    note_repeat() = "Reminder: this is still unresolved.", "提醒：问题仍未解决。";
    note_escalated() = "Escalated to you: nobody has acknowledged this.", "无人确认，已升级给您。";
    note_undelivered(name, channel, error) =
        "Could not be delivered to {name} by {channel}: {error}",
        "未能送达 {name}（渠道 {channel}）：{error}";
    more(count) = "… and {count} more", "……另有 {count} 条";
    times_are_in(zone) = "Times are in {zone}.", "时区：{zone}";
    open() = "Open", "查看详情";
    acknowledge() = "Acknowledge", "确认告警";

    // The page that a link leads to.
    page_ask() = "Acknowledge, to stop reminders and escalation?", "确认告警，停止提醒和升级？";
    page_done() = "Acknowledged. You will be notified when it is resolved.",
        "已确认，恢复时会再通知您。";
    page_resolved() = "This has been resolved.", "问题已恢复。";
    page_gone() = "This link is incomplete or has expired.", "链接不完整或已过期。";

    // Values. The date is a `strftime` format.
    between(from, to) = "{from} to {to}", "{from} 至 {to}";
    aside(text, detail) = "{text} ({detail})", "{text}（{detail}）";
    date_format() = "%b %-d", "%-m月%-d日";
}

/// Writes a length of time, to the minute from ten minutes up.
pub fn length(length: Millis) -> Text {
    let unit = if length < Millis::minutes(10) { 1 } else { 60_000 };
    duration(Millis((length.0 + unit / 2) / unit * unit))
}

/// Writes a length of time in its two largest units.
pub fn duration(length: Millis) -> Text {
    let english = length.to_string();
    Text { chinese: chinese_units(&english), english }
}

/// Translates a duration such as `1h 05m`.
pub(super) fn chinese_units(duration: &str) -> String {
    let units = [("ms", "毫秒"), ("d", "天"), ("h", "小时"), ("m", "分钟"), ("s", "秒")];
    let compact = duration.replace(" 0", "").replace(' ', "");
    let text = units.into_iter().fold(compact, |text, (unit, word)| text.replace(unit, word));
    if text.ends_with('秒') { text.replace("分钟", "分") } else { text }
}

/// Lists the first `limit` names, and counts the rest.
pub fn list(names: impl IntoIterator<Item = Text>, limit: usize) -> Text {
    let mut names = names.into_iter();
    let shown = names.by_ref().take(limit);
    let shown = shown.reduce(|all, name| all.and(list_separator()).and(name)).unwrap_or_default();
    match names.count() {
        0 => shown,
        more => shown.and(list_more(&more)),
    }
}

/// Names the tables that a task writes, followed by the task.
pub fn with_tables<'a>(task: &str, tables: impl IntoIterator<Item = &'a str>) -> Text {
    match list(tables.into_iter().map(Text::untranslated), 2) {
        tables if tables.english.is_empty() => Text::untranslated(task),
        tables => aside(&tables, &task),
    }
}
