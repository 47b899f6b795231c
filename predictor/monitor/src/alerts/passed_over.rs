//! `TicksPassedOver`: ticks that were missed in an outage or a pause have not been run.

use landfall_alerting::{Alert, Severity, annotation, label};
use landfall_engine::passed_over_command;
use landfall_store::PassedOver;

use super::case::{Case, LATELY};
use super::words::Wording as _;

const PASSED_OVER: &str = "TicksPassedOver";

/// One alert for each gap in a workflow's runs and each owner. It ends quietly before any route
/// would repeat it, so the owner is told once.
pub fn passed_over(case: &Case<'_>, raised: &mut Vec<Alert>) {
    // A workflow that is stuck passes over one tick after another, and that is still one gap.
    let is_same_gap = |earlier: &PassedOver, later: &PassedOver| {
        (&earlier.workflow, &earlier.owner, earlier.last_tick)
            == (&later.workflow, &later.owner, later.period_start)
    };
    for gap in case.records.passed_over.chunk_by(is_same_gap) {
        let (first, last) = (&gap[0], &gap[gap.len() - 1]);
        if last.at + LATELY <= case.now {
            continue;
        }
        let ticks: u64 = gap.iter().map(|part| part.ticks).sum();
        let slas: u64 = gap.iter().map(|part| part.slas).sum();
        let (workflow, command) = (&first.workflow, passed_over_command(&first.workflow));
        let alert = Alert::new(PASSED_OVER, Severity::Warning)
            .of_task(workflow, &first.task, first.owner.as_deref())
            .with_label(label::ROOT_CAUSE, format!("resumed:{workflow}"))
            .with_label("passed_over_at", format!("{:.0}", first.at.timestamp()))
            .with(annotation::LINK, format!("/runs/{}", first.first_run))
            .summary(text!(
                "Ticks of {workflow} were passed over after an outage or a pause, so their periods \
                 have not been written. Ticks: {ticks}. SLAs among them: {slas}.",
                "{workflow} 在停机或暂停后跳过了部分调度，相应周期的数据尚未生成。\
                 跳过次数：{ticks}，涉及的 SLA：{slas}。",
            ))
            .saying(annotation::REMEDY, text!("To run them: {command}", "补跑命令：{command}"));
        raised.push(alert);
    }
    // Of two alerts with one identity the first counts, so these end only those that are gone.
    raised.extend(case.were_firing(PASSED_OVER).map(|alert| alert.clone().lapsed()));
}
