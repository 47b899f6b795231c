//! `TicksPassedOver`: ticks that were missed in an outage or a pause have not been run.

use landfall_alerting::{Alert, Severity, annotation, label};
use landfall_engine::backfill_skipped_command;
use landfall_live::EVENT_FIRING_WINDOW;
use landfall_store::SkippedTicks;

use super::context::RuleContext;
use super::words::AlertExt as _;

const SKIPPED_TICKS: &str = "TicksPassedOver";

/// Raises one alert per gap in a workflow's runs and owner. It expires before any route would
/// repeat it, so the owner is notified once.
pub fn skipped_ticks(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    // A stuck workflow skips one tick after another, and that is still one gap.
    let is_same_gap = |earlier: &SkippedTicks, later: &SkippedTicks| {
        (&earlier.workflow, &earlier.owner, earlier.last_tick)
            == (&later.workflow, &later.owner, later.period_start)
    };
    for gap in context.records.skipped_ticks.chunk_by(is_same_gap) {
        let (first, last) = (&gap[0], &gap[gap.len() - 1]);
        if last.at + EVENT_FIRING_WINDOW <= context.now {
            continue;
        }
        let ticks: u64 = gap.iter().map(|part| part.ticks).sum();
        let slas: u64 = gap.iter().map(|part| part.slas).sum();
        let (workflow, command) = (&first.workflow, backfill_skipped_command(&first.workflow));
        let alert = Alert::new(SKIPPED_TICKS, Severity::Warning)
            .of_task(workflow, &first.task, first.owner.as_deref())
            .with_label(label::ROOT_CAUSE, format!("resumed:{workflow}"))
            .with_label("passed_over_at", format!("{:.0}", first.at.timestamp()))
            .with(annotation::LINK, format!("/runs/{}", first.first_run))
            .summary(text!(
                "Ticks of {workflow} were skipped after an outage or a pause, so their periods \
                 have not been written. Ticks: {ticks}. SLAs among them: {slas}.",
                "{workflow} 在停机或暂停后跳过了部分调度，相应周期的数据尚未生成。\
                 跳过次数：{ticks}，涉及的 SLA：{slas}。",
            ))
            .with_text(annotation::REMEDY, text!("To run them: {command}", "补跑命令：{command}"));
        raised.push(alert);
    }
    // The first alert with a fingerprint wins, so these expire only the alerts not raised above.
    raised.extend(context.firing_alerts(SKIPPED_TICKS).map(|alert| alert.clone().expired()));
}
