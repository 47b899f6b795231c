//! Reads a folder of dbt's artifacts as a history.

use std::collections::HashMap;
use std::path::Path;

use jiff::tz::TimeZone;
use landfall_model::time::Moment;
use landfall_predictor::history::{
    AttemptEnd, Declared, DeclaredTask, History, HistoryBuilder, PastAttempt, Row,
};
use landfall_project::Project;
use landfall_scheduler::calendar::{Timetable, deadline};
use landfall_sources::dbt::{Artifacts, Run};
use landfall_spec::Action;
use landfall_spec::tasks::dbt::DbtStep;

use crate::failure::{BadInput, Failure};
use crate::prediction_text::printable;

const MAX_NOTES: usize = 10;

/// By `unique_id`: the workflow and the task that build a node.
type NativeTasks<'a> = HashMap<&'a str, (&'a str, &'a str)>;

/// Returns the history, and whether `project` runs the nodes. If it does, they have its tasks'
/// names. If not, the history also has a run of each dbt project that starts at `next_run_at`.
pub fn read(
    folder: &Path,
    target: Option<&str>,
    project: Option<&Project>,
    next_run_at: Option<Moment>,
) -> Result<(History, bool), Failure> {
    let artifacts = Artifacts::read(folder, target).bad_input()?;
    for note in artifacts.notes.iter().take(MAX_NOTES) {
        eprintln!("note: {}: {}", folder.display(), printable(note));
    }
    if artifacts.notes.len() > MAX_NOTES {
        eprintln!("note: {}: and {} more", folder.display(), artifacts.notes.len() - MAX_NOTES);
    }
    let mut native = project.map(native_tasks).unwrap_or_default();
    let mut all =
        artifacts.runs().chain(next_run_at.into_iter().flat_map(|at| artifacts.next_runs(at)));
    if !native.is_empty() && !all.any(|run| run.instances.keys().any(|id| native.contains_key(id)))
    {
        native.clear();
    }
    let zone = project.map_or(TimeZone::UTC, |project| project.definitions.timezone.clone());
    let next_runs = next_run_at.filter(|_| native.is_empty()).map(|at| artifacts.next_runs(at));
    let (mut builder, mut declared) = (HistoryBuilder::new(), Declared::default());
    for run in artifacts.runs().chain(next_runs.into_iter().flatten()) {
        add_run(&run, &native, &zone, &mut builder, &mut declared);
    }
    let history = builder.finish().bad_input()?.history;
    Ok((History { declared, ..history }, !native.is_empty()))
}

fn add_run(
    run: &Run<'_>,
    native: &NativeTasks<'_>,
    zone: &TimeZone,
    builder: &mut HistoryBuilder,
    declared: &mut Declared,
) {
    let pool = run.threads.map(|threads| format!("dbt threads ({threads})"));
    declared.slots.extend(pool.clone().zip(run.threads));
    let tick = Timetable::unscheduled(zone.clone()).manual_tick(run.tick, None);
    let names = |id| native.get(id).copied().unwrap_or((run.project, id));
    for (&id, instance) in &run.instances {
        let (workflow, task) = names(id);
        let upstream = instance.upstream.iter().map(|&id| names(id));
        let upstream = upstream.filter(|parent| parent.0 == workflow);
        let mut row = Row {
            workflow: workflow.to_owned(),
            run: run.id.to_owned(),
            scheduled_at: run.tick,
            task: task.to_owned(),
            upstream: upstream.map(|(_, task)| task.to_owned()).collect(),
            pool: pool.clone().filter(|_| !native.contains_key(id)),
            deadline: instance.sla.map(|sla| deadline(sla.due, &tick, zone)),
            ..Row::default()
        };
        if instance.owner.is_some() || instance.sla.is_some() {
            let owner = instance.owner.map(str::to_owned);
            let own = DeclaredTask { owner, importance: instance.sla.map(|sla| sla.importance) };
            declared.tasks.entry(row.workflow.clone()).or_default().insert(row.task.clone(), own);
        }
        if instance.attempts.is_empty() {
            builder.push(&row);
        }
        for (number, attempt) in (1..).zip(&instance.attempts) {
            let end = Some(AttemptEnd { at: attempt.ended_at, status: attempt.status });
            row.attempt =
                Some(PastAttempt { number, started_at: attempt.started_at, end, timed: true });
            row.row_count = attempt.rows;
            builder.push(&row);
        }
    }
}

fn native_tasks(project: &Project) -> NativeTasks<'_> {
    let mut native = NativeTasks::new();
    for (workflow, details) in &project.details {
        for (task, details) in &details.tasks {
            if let Action::Dbt(dbt) = &details.action
                && let DbtStep::Node { id, .. } = &dbt.part.step
            {
                native.entry(id).or_insert((workflow, task));
            }
        }
    }
    native
}
