//! The lines of an incident's post-mortem, in Markdown.

use super::Text;

messages! {
    title(id, root) = "# Incident {id}: {root}\n", "# 事件 {id}：{root}\n";
    cause(text) = "- Cause: {text}", "- 原因：{text}";
    owner(name) = "- Owner: {name}", "- 负责人：{name}";
    run(id) = "- Run: {id}", "- 运行：{id}";
    zone(name) = "- Times are in {name}.", "- 时区：{name}";

    timeline(time) = "\n## Timeline\n\n- {time}: Began", "\n## 时间线\n\n- {time}：开始";
    step(time, what, length) = "- {time}: {what}, after {length}", "- {time}：{what}，距开始 {length}";
    told() = "First message sent", "发出第一条消息";
    acknowledged() = "Acknowledged", "已确认";
    mended() = "Mended", "已修复";
    done_by(what, name) = "{what} by {name}", "{name} {what}";
    all_landed() = "All data landed", "数据全部产出";
    still_open() = "- It is still open.", "- 事件尚未关闭。";
    abandoned(time) = "- {time}: No longer followed, although not all data had landed",
        "- {time}：不再跟踪，但仍有数据未产出";

    impact() = "\n## Impact\n", "\n## 影响\n";
    no_sla() = "It held up no SLA.", "没有影响任何 SLA。";
    table_header() = "| SLA | Owner | Deadline | Warned | Landed | Result |\n|---|---|---|---|---|---|",
        "| SLA | 负责人 | 截止时间 | 预警时间 | 完成时间 | 结果 |\n|---|---|---|---|---|---|";
    met() = "met", "达成";
    still_to_land() = "still to land", "尚未完成";
    late(length) = "{length} late", "延误 {length}";
    not_landed() = "not landed", "未完成";
    with_another_cause(miss) = "{miss}, with another main cause", "{miss}，另有主要原因";
    blocked(count, names) = "\nBlocked tasks without an SLA ({count}): {names}",
        "\n被阻塞且没有 SLA 的任务（{count} 个）：{names}";
    comments() = "\n## Comments\n", "\n## 备注\n";
}
