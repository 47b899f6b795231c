//! Words the simulated remedy of an SLA.

use landfall_alerting::{Text, catalogue};
use landfall_predictor::what_if::Change;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;

use super::contention;
use super::context::RuleContext;

/// A remedy gets a warning if it adds this many importance-weighted misses elsewhere.
const HARM_THRESHOLD: f64 = 0.25;

/// Returns the best remedy that the forecast has found, if someone could act on it tonight.
pub fn simulated(context: &RuleContext<'_>, instance: InstanceId) -> Option<Text> {
    let remedies = context.input.live_forecast?.remedies.borrow();
    let remedy = remedies.get(&context.instance_name(instance))?;
    let bottleneck = contention::bottleneck(context, instance);
    let is_running = matches!(context.progress(bottleneck), Progress::Running { .. });
    let action = match remedy.changes.first()? {
        // A task cannot be made faster in a run that is under way.
        Change::Slower { .. } if is_running => return None,
        Change::Pool { name, slots } => catalogue::resize_pool(&name, &slots),
        Change::Workers { queue, slots } => catalogue::add_workers(&slots, &queue),
        Change::Fixed { target, .. } => catalogue::fix_task(&target.name),
        Change::Promoted { target } => catalogue::promote_task(&target.name),
        Change::Slower { target, .. } => catalogue::speed_up_task(&target.name),
        _ => catalogue::message(&remedy.action),
    };
    // Use the same English text as `landfall explain`.
    let action = Text { english: remedy.action.clone(), ..action };
    if remedy.extrapolation.is_some() {
        return Some(catalogue::untried_remedy(&action));
    }
    let [before, after] = [remedy.on_time_before, remedy.on_time_after]
        .map(|probability| (probability * 100.0).round());
    let text = catalogue::try_remedy(&action, &before, &after);
    Some(match remedy.other_misses >= HARM_THRESHOLD {
        true => text.and(catalogue::other_slas_suffer()),
        false => text,
    })
}
