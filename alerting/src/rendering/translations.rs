//! Every word of the built-in messages, in each language.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The language of messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Language {
    #[default]
    #[serde(rename = "en")]
    English,
    #[serde(rename = "zh")]
    Chinese,
}

/// A name, its English and its Chinese. `{}` stands for a value.
const TRANSLATIONS: &[(&str, &str, &str)] = &[
    // Kinds of alert.
    ("SlaAtRisk", "SLA at risk", "SLA 可能延误"),
    ("SlaMissed", "SLA missed", "SLA 已超时"),
    ("TaskFailed", "Task failed", "任务失败"),
    ("TaskLikelyToFail", "Task likely to fail", "任务可能失败"),
    ("TaskBlocked", "Task blocked", "任务被上游阻塞"),
    ("TaskSlow", "Task running slow", "任务运行缓慢"),
    ("TaskSuspiciouslyFast", "Task suspiciously fast", "任务完成过快"),
    ("TaskTimedOut", "Task timed out", "任务运行超时"),
    ("TaskNotStarted", "Task not started", "任务未按时启动"),
    ("UpstreamMissing", "Upstream run missing", "上游实例缺失"),
    ("TicksPassedOver", "Ticks skipped", "调度被跳过"),
    ("LogMatched", "Log rule matched", "日志命中规则"),
    ("WorkerLost", "Worker lost", "工作节点失联"),
    ("NoWorker", "No worker", "没有可用的工作节点"),
    ("TaskStuck", "Task stuck", "任务无法启动"),
    ("HostLowOnMemory", "Host low on memory", "主机内存不足"),
    ("HostLowOnDisk", "Host low on disk", "主机磁盘不足"),
    ("QueueBackedUp", "Queue backed up", "队列积压"),
    ("ForecastStale", "Forecast stale", "预测未及时更新"),
    ("SourceStale", "Source stale", "数据源未及时更新"),
    ("LoopCrashed", "Background loop crashed", "后台任务崩溃"),
    ("DispatchPaused", "Dispatch paused", "调度已暂停"),
    ("DispatchWasPaused", "Dispatch was paused", "调度曾暂停"),
    ("PublishRejected", "Publish rejected", "发布被拒绝"),
    ("TestAlert", "Test message", "测试消息"),
    // Titles.
    ("critical", "[Critical] ", "【严重】"),
    ("warning", "[Warning] ", "【警告】"),
    ("info", "[Info] ", "【提示】"),
    ("recovered", "[Resolved] ", "【已恢复】"),
    ("colon", ": ", "："),
    ("title_more", " (+{} more)", "（另有 {} 条）"),
    ("digest", "SLA forecast for {}", "{} 的 SLA 预测"),
    ("weekly", "Weekly SLA report for {}", "{} 的 SLA 周报"),
    // Notes.
    ("note_worse", "This has got worse since the last message.", "情况比上次通知时更严重。"),
    ("note_repeat", "Reminder: this is still unresolved.", "提醒：问题仍未解决。"),
    ("note_escalated", "Escalated to you: nobody has acknowledged this.", "无人确认，已升级给您。"),
    ("note_undelivered", "Could not be delivered to {} by {}: {}", "未能送达 {}（渠道 {}）：{}"),
    ("more", "… and {} more", "……另有 {} 条"),
    ("zone", "Times are in {}.", "时区：{}"),
    ("open", "Open", "查看详情"),
    ("acknowledge", "Acknowledge", "确认告警"),
    // The page that a link leads to.
    ("page_ask", "Acknowledge, to stop reminders and escalation?", "确认告警，停止提醒和升级？"),
    (
        "page_done",
        "Acknowledged. You will be notified when it is resolved.",
        "已确认，恢复时会再通知您。",
    ),
    ("page_resolved", "This has been resolved.", "问题已恢复。"),
    ("page_gone", "This link is incomplete or has expired.", "链接不完整或已过期。"),
    // Facts.
    ("deadline", "Deadline", "截止时间"),
    ("expected", "Expected", "预计完成"),
    ("range", "Range", "预计区间"),
    ("between", "{} to {}", "{} 至 {}"),
    ("aside", "{} ({})", "{}（{}）"),
    ("landed", "Landed", "完成时间"),
    ("late_by", "Late by", "延误"),
    ("on_time_probability", "Chance on time", "按时概率"),
    ("failure_probability", "Chance of failure", "失败概率"),
    ("cause", "Cause", "原因"),
    ("remedy", "Remedy", "建议"),
    ("owner", "Owner", "负责人"),
    ("run", "Run", "运行"),
    ("host", "Host", "主机"),
    ("worker", "Worker", "工作节点"),
    ("queue", "Queue", "队列"),
    ("rule", "Rule", "规则"),
    ("attempt", "Attempt", "尝试次数"),
    ("latest_start", "Latest start", "最晚启动时间"),
    ("ended", "Resolved at", "恢复时间"),
    ("acknowledged", "Acknowledged by", "确认人"),
    // Reports.
    ("slas", "SLAs", "SLA"),
    ("likely_failures", "Likely failures", "可能失败的任务"),
    ("yesterday", "Yesterday", "昨日结果"),
    ("attainment", "Attainment", "达成率"),
    ("missed_most", "Missed most", "超时最多"),
    ("previous_week", "Previous week", "上周"),
    ("result", "Result", "结果"),
    ("met", "Met", "达成"),
    ("missed", "Missed", "未达成"),
    ("on_time", "On time", "按时"),
    ("late", "Late", "延误"),
    ("failed", "Failed", "失败"),
    ("running", "Running", "运行中"),
    ("unknown", "No history yet", "尚无历史记录"),
    ("never", "Never", "无法完成"),
    // As `strftime` takes them.
    ("date_format", "%b %-d", "%-m月%-d日"),
];

impl Language {
    pub(crate) fn find(self, name: &str) -> Option<&'static str> {
        let (_, english, chinese) = TRANSLATIONS.iter().find(|word| word.0 == name)?;
        Some(if self == Self::Chinese { chinese } else { english })
    }

    /// The translation, or else the name spelt out: `DiskFull` and `disk_full` give "Disk full".
    pub(crate) fn translate(self, name: &str) -> String {
        self.find(name).map_or_else(|| humanize(name), str::to_owned)
    }

    /// A phrase, with a value for each of its `{}`.
    pub(crate) fn phrase(self, name: &str, values: &[&str]) -> String {
        let parts = self.find(name).unwrap_or(name).split("{}");
        let values = values.iter().copied().chain(std::iter::repeat(""));
        parts.zip(values).flat_map(|(part, value)| [part, value]).collect()
    }
}

fn humanize(name: &str) -> String {
    let characters: Vec<char> = name.chars().collect();
    let mut text = String::new();
    for (index, &character) in characters.iter().enumerate() {
        let follows_lowercase = index > 0 && characters[index - 1].is_lowercase();
        let precedes_lowercase = characters.get(index + 1).is_some_and(|next| next.is_lowercase());
        match character {
            '_' => text.push(' '),
            _ if index == 0 => text.extend(character.to_uppercase()),
            _ if character.is_uppercase() && precedes_lowercase => {
                text.extend([' '].into_iter().chain(character.to_lowercase()));
            }
            _ if character.is_uppercase() && follows_lowercase => text.extend([' ', character]),
            _ => text.push(character),
        }
    }
    text
}
