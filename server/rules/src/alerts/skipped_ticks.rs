//! `TicksPassedOver`: ticks that were missed in an outage or a pause have not been run.

use landfall_alerting::AlertKind::TicksPassedOver;
use landfall_alerting::{Alert, Severity, annotation, catalogue, label};
use landfall_engine::backfill_skipped_command;
use landfall_live::EVENT_FIRING_WINDOW;
use landfall_store::SkippedTicks;

use super::alert_ext::AlertExt as _;
use super::context::{Rule, RuleContext};

pub const RULES: &[Rule] = &[skipped_ticks];

/// Raises one alert per gap in a workflow's runs and owner. It expires before any route would
/// repeat it, so the owner is notified once.
fn skipped_ticks(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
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
        let alert = Alert::of_kind(TicksPassedOver, Severity::Warning)
            .of_task(workflow, &first.task, first.owner.as_deref())
            .with_label(label::ROOT_CAUSE, format!("resumed:{workflow}"))
            .with_label("passed_over_at", format!("{:.0}", first.at.timestamp()))
            .with(annotation::LINK, format!("/runs/{}", first.first_run))
            .summary(catalogue::ticks_skipped(&workflow, &ticks, &slas))
            .with_text(annotation::REMEDY, catalogue::run_ticks_with_command(&command));
        raised.push(alert);
    }
    context.expire_rest(TicksPassedOver, raised);
}
