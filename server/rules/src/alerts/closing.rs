//! Records when an incident's root was mended and its data landed, and closes it.

use std::collections::{HashMap, HashSet};

use landfall_model::state::InstanceState;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::Progress;
use landfall_store::{FailedInstance, HeldUp, Incident, IncidentKey, IncidentKind};

use super::cause::{is_blocking, is_event};
use super::context::RuleContext;
use super::incident_set::{IncidentSet, name_of};

/// The state and end of the instances that the store shows as succeeded or skipped.
type Finished<'a> = HashMap<(&'a str, &'a str, Moment), (InstanceState, Moment)>;

/// `active` are the incidents whose root is still in trouble.
pub fn settle(context: &RuleContext<'_>, set: &mut IncidentSet, active: &HashSet<IncidentKey>) {
    let finished = context.records.finished.iter();
    let finished: Finished<'_> = finished
        .map(|done| {
            ((&*done.workflow, &*done.task, done.scheduled_at), (done.state, done.ended_at))
        })
        .collect();
    let open: Vec<_> = set.open().map(|entry| entry.incident.id).collect();
    for id in open {
        let rows = set.get(id).into_iter().flat_map(|entry| entry.held_up.values());
        let rows: Vec<HeldUp> = rows.filter(|row| row.landed_at.is_none()).cloned().collect();
        let (mut is_waiting, mut is_cause) = (false, false);
        for row in rows {
            match finish(context, &finished, (&row.workflow, &row.task, row.scheduled_at)) {
                Some((InstanceState::Success, at)) => {
                    set.change_row(id, &name_of(&row), |row| row.landed_at = Some(at));
                }
                None if may_still_land(context, set.incident(id), &row) => {
                    (is_waiting, is_cause) = (true, is_cause || row.is_cause);
                }
                _ => {}
            }
        }
        let landings = set.get(id).into_iter().flat_map(|entry| entry.held_up.values());
        let landings: Option<Vec<Moment>> = landings.map(|row| row.landed_at).collect();
        set.change(id, |incident| {
            let is_root_open = match is_event(incident.kind) {
                true => settle_root(context, &finished, incident, active.contains(&id)),
                false => {
                    // A general condition has passed once its warnings are all withdrawn.
                    let has_passed = is_waiting && !is_cause;
                    incident.mended_at =
                        has_passed.then(|| incident.mended_at.unwrap_or(context.now));
                    false
                }
            };
            if !is_waiting && !is_root_open {
                let own = incident.mended_at.filter(|_| incident.run.is_some());
                incident.landed_at = landings.and_then(|all| all.into_iter().chain(own).max());
                incident.closed_at = Some(context.now);
            }
        });
    }
}

/// Returns whether nobody is expected to mend a failed or blocked instance any more.
pub fn is_abandoned(
    context: &RuleContext<'_>,
    failure: &FailedInstance,
    deadline: Option<Moment>,
) -> bool {
    let is_due = deadline.is_none_or(|deadline| deadline < context.now);
    context.is_redone(failure)
        || (is_due && context.is_superseded(failure))
        || context.has_expired(deadline.unwrap_or(failure.ended_at))
}

/// Returns whether the root is a failure or a pause that someone has yet to end.
fn settle_root(
    context: &RuleContext<'_>,
    finished: &Finished<'_>,
    incident: &mut Incident,
    is_active: bool,
) -> bool {
    let root = incident.root.clone();
    let root = root.split_once('/').zip(incident.scheduled_at).zip(incident.run);
    let Some((((workflow, task), tick), run)) =
        root.filter(|_| incident.kind != IncidentKind::Stuck)
    else {
        // A pause lasts beyond the deadline that it threatened.
        let paused = incident.root.strip_prefix("workflow:");
        let is_paused = paused.is_some_and(|name| context.snapshot.pauses.contains_key(name));
        let mended_at =
            (!is_active && !is_paused).then(|| incident.mended_at.unwrap_or(context.now));
        set_mended(incident, mended_at);
        return is_paused;
    };
    let failure = context.failed_instance(run, task);
    if incident.mended_at.is_none() || failure.is_some() {
        let since = failure.map_or(incident.began_at, |failure| Moment(failure.ended_at.0 + 1));
        let repair = context.repair(run, task).filter(|repair| repair.made_at >= since);
        incident.mended_by = repair.map(|repair| repair.made_by.clone());
        set_mended(incident, finish(context, finished, (workflow, task, tick)).map(|(_, at)| at));
    }
    let is_rerunning = || context.find(workflow, task, tick).is_some();
    incident.kind == IncidentKind::Failed
        && incident.mended_at.is_none()
        && failure.map_or_else(is_rerunning, |failure| !is_abandoned(context, failure, None))
}

fn set_mended(incident: &mut Incident, at: Option<Moment>) {
    incident.mended_at = at;
    if let Some(at) = at.filter(|_| is_blocking(incident.kind)) {
        incident.delay = (at - incident.began_at).max(Millis::ZERO);
    }
}

fn finish(
    context: &RuleContext<'_>,
    finished: &Finished<'_>,
    name @ (workflow, task, tick): (&str, &str, Moment),
) -> Option<(InstanceState, Moment)> {
    match context.find(workflow, task, tick).map(|instance| context.progress(instance)) {
        Some(Progress::Ended { ending, at }) if !ending.is_failure() => Some((ending, at)),
        Some(_) => None,
        None => finished.get(&name).copied(),
    }
}

fn may_still_land(context: &RuleContext<'_>, incident: &Incident, row: &HeldUp) -> bool {
    let planned = context.find(&row.workflow, &row.task, row.scheduled_at);
    let run = row.run.or_else(|| context.run_key(planned?));
    match run.and_then(|run| context.failed_instance(run, &row.task)) {
        Some(failure) => !is_abandoned(context, failure, row.deadline),
        None => {
            let since = row.deadline.unwrap_or_default().max(incident.began_at);
            planned.is_some() && !context.has_expired(since)
        }
    }
}
