//! Adds tables to alerts: those that the task writes, and those that a root cause holds up.

use std::collections::{HashSet, VecDeque};

use landfall_alerting::AlertKind::{TaskFailed, TaskTimedOut};
use landfall_alerting::{Alert, Text, annotation, catalogue, label};
use landfall_model::state::InstanceState;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::workflow::When;
use landfall_store::RunKey;

use super::alert_ext::AlertExt as _;
use super::briefing::{is_kind, is_of_cause};
use super::context::RuleContext;
use super::incidents::Incidents;

/// The walk downstream stops here, so that many failures in a large plan stay cheap.
const MAX_LISTED_TABLES: usize = 12;

pub fn name_tables(context: &RuleContext<'_>, incidents: &Incidents, alert: Alert) -> Alert {
    let graph = context.snapshot.project.tables();
    let joined = |task: Option<(&str, &str)>| {
        let names = task.map(|(workflow, task)| graph.names_written_by(workflow, task));
        names.unwrap_or_default().join(label::TABLE_SEPARATOR)
    };
    let own = joined(task_of(&alert));
    let of_root = joined(alert.label(label::ROOT_CAUSE).and_then(|root| root.split_once('/')));
    let is_open_cause = is_of_cause(&alert) && alert.annotation(annotation::OUTCOME).is_none();
    let held_up = match is_open_cause && !graph.tables().is_empty() {
        true => held_up(context, incidents, &alert),
        false => Text::default(),
    };
    (alert.with_label(label::TABLE, own))
        .with(annotation::ROOT_CAUSE_TABLE, of_root)
        .with_text(annotation::TABLES_HELD_UP, held_up)
}

fn task_of(alert: &Alert) -> Option<(&str, &str)> {
    alert.label(label::WORKFLOW).zip(alert.label(label::TASK))
}

/// Lists the task's own tables, then those of what waits for it. The incident adds what the plan
/// does not show: runs that have ended, and the effects of a cause that is no task.
fn held_up(context: &RuleContext<'_>, incidents: &Incidents, alert: &Alert) -> Text {
    let run = alert.label(label::RUN).and_then(|run| run.parse().ok()).map(RunKey);
    let root = run.zip(task_of(alert)).and_then(|(run, (_, task))| context.find_in_run(run, task));
    let is_failure = is_kind(alert, &[TaskFailed, TaskTimedOut]);
    let waiting = waiting_for(context, root, is_failure).map(|instance| context.names(instance));
    let entry = alert.incident().and_then(|id| incidents.set.get(id));
    let rows = entry.into_iter().flat_map(|entry| entry.held_up.values());
    let rows = rows.filter(|row| row.is_cause && row.landed_at.is_none());
    let recorded = rows.map(|row| (&*row.workflow, &*row.task));

    let (graph, mut seen) = (context.snapshot.project.tables(), HashSet::new());
    let own = task_of(alert).map(|(workflow, task)| graph.written_by(workflow, task));
    let waiting = waiting.map(|(workflow, task)| graph.written_by(workflow, task));
    let recorded = recorded.map(|(workflow, task)| graph.written_by(workflow, task));
    let tables = own.into_iter().chain(waiting).chain(recorded).flatten();
    let mut names = tables.map(|table| &*table.name).filter(|name| seen.insert(*name));
    let shown = names.by_ref().take(MAX_LISTED_TABLES).map(Text::untranslated);
    let shown = catalogue::list(shown, MAX_LISTED_TABLES);
    shown.and(names.next().map(|_| catalogue::list_goes_on()).unwrap_or_default())
}

/// Yields the instances that cannot start before `root` has succeeded, the nearest first.
fn waiting_for(
    context: &RuleContext<'_>,
    root: Option<InstanceId>,
    is_failure: bool,
) -> impl Iterator<Item = InstanceId> {
    let waits = move |instance: InstanceId| {
        let needs_root = match context.plan.when(instance) {
            When::AllSucceeded => true,
            When::AllDone => !is_failure,
            When::AnyFailed => false,
        };
        needs_root
            && matches!(
                context.progress(instance),
                Progress::Waiting { .. } | Progress::Ended { ending: InstanceState::Blocked, .. }
            )
    };
    let (mut unvisited, mut seen) = (VecDeque::from_iter(root), HashSet::new());
    std::iter::from_fn(move || {
        let instance = unvisited.pop_front()?;
        let children = context.plan.downstream(instance).iter().copied();
        unvisited.extend(children.filter(|&child| waits(child) && seen.insert(child)));
        Some(instance)
    })
}
