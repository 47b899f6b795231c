//! The steps from files to a [`Project`]. Each step goes on past errors, so that all are reported.

mod alerting;
mod cycles;
mod deadlines;
mod defaults;
mod files;
mod links;
mod names;
mod observed;
mod private;
mod shared;
mod task;
mod timetable;
mod workflow;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use landfall_executors::{Probe, Problem, Surroundings};
use landfall_scheduler::workflow::{Definitions, Need};

use self::files::Files;
pub(crate) use self::private::private_paths;
use self::shared::Shared;
use self::workflow::Draft;
use crate::report::{FileId, Report};
use crate::{BrokenFile, Diagnostics, Project, WorkflowDetails};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BrokenWorkflows {
    Refuse,
    LeaveOut,
}

pub(crate) fn load(files: &dyn Files, broken: BrokenWorkflows) -> Result<Project, Diagnostics> {
    load_with(files, broken, Report::new)
}

pub(crate) fn load_release(
    files: &dyn Files,
    rejected: BTreeSet<String>,
) -> Result<Project, Diagnostics> {
    load_with(files, BrokenWorkflows::LeaveOut, |paths| Report::of_release(paths, rejected))
}

fn load_with(
    files: &dyn Files,
    broken: BrokenWorkflows,
    new_report: impl FnOnce(Vec<String>) -> Report,
) -> Result<Project, Diagnostics> {
    let paths = files::definition_paths(files)?;
    let workflow_files = (1..paths.len() as u32).map(FileId);
    let report = new_report(paths);
    let shared = Shared::read(files, &report);

    let mut room = workflow::MOST_TASKS;
    let read = |file| Draft::read(file, files, &shared, &mut room, &report);
    let mut drafts: Vec<_> = workflow_files.map(read).collect();
    if drafts.is_empty() && shared.settings.sources.is_empty() {
        let hint = "each is a .yaml file in the folder workflows/, beside landfall.yaml";
        report.warn(FileId::SETTINGS.whole(), "the project has no workflows", hint);
    }
    names::check(&drafts, &report);
    let (graph, loose_ends) = links::resolve(&mut drafts, &report);
    cycles::check(&graph, &drafts, &report);
    deadlines::check(&graph, &drafts, &report);
    for draft in &mut drafts {
        review_actions(draft, files, &shared, &report);
    }
    links::report_loose_ends(loose_ends, &drafts, &shared, broken, &report);

    let is_refused =
        |draft: &Draft| broken == BrokenWorkflows::Refuse && report.is_broken(draft.file);
    if report.is_broken(FileId::SETTINGS) || drafts.iter().any(is_refused) {
        return Err(report.everything());
    }
    Ok(assemble(shared, drafts, &report))
}

pub(crate) fn load_settings(files: &dyn Files) -> Result<Project, Diagnostics> {
    let report = Report::new(vec![files::settings_path(files)?.to_owned()]);
    let shared = Shared::read(files, &report);
    if report.is_broken(FileId::SETTINGS) {
        return Err(report.everything());
    }
    Ok(assemble(shared, Vec::new(), &report))
}

/// Lets each task type check its own keys.
fn review_actions(draft: &mut Draft, files: &dyn Files, shared: &Shared, report: &Report) {
    report.check(draft.file);
    for position in 0..draft.tasks.len() {
        let drafted = &draft.tasks[position];
        let Some(details) = &drafted.details else { continue };
        if details.action.connections().iter().any(|name| shared.is_faulty("connections", name)) {
            continue;
        }
        let upstream = drafted.task.needs.iter().map(|need| match need {
            Need::SameRun { task } => draft.tasks[*task].task.name.clone(),
            Need::OtherRuns { workflow, task, .. } => format!("{workflow}/{task}"),
        });
        let surroundings = Surroundings {
            connections: &shared.connections,
            owner: drafted.task.owner.as_deref(),
            params: &details.params,
            env: &details.env,
            upstream: &upstream.collect::<Vec<_>>(),
            read_file: &|path| files::text(files, path),
        };
        let (mut problems, uses) = details.action.examine(&surroundings);
        problems.extend(Probe::validate(&details.probes, &surroundings));
        for problem in problems {
            let place = drafted.action.place_of(&problem.key);
            report.error(place, problem.message, problem.hint.unwrap_or_default());
        }
        for Problem { key, message, hint } in &uses.warnings {
            report.warn(drafted.action.place_of(key), message, hint.as_deref().unwrap_or_default());
        }
        if let Some(details) = &mut draft.tasks[position].details {
            details.uses = uses;
        }
    }
}

fn assemble(shared: Shared, drafts: Vec<Draft>, report: &Report) -> Project {
    let task_secrets = private::task_secrets(&drafts);
    let secret_files = private::secret_files(&shared, &task_secrets);
    let (mut workflows, mut details, mut broken) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for Draft { file: id, mut workflow, description, tasks: drafted, schedule_place, .. } in drafts
    {
        let file = report.path(id).to_owned();
        if report.is_broken(id) {
            broken.push(BrokenFile { file, workflow: workflow.name, errors: report.errors_of(id) });
            continue;
        }
        let mut tasks = Vec::new();
        workflow.tasks.reserve_exact(drafted.len());
        for mut drafted in drafted {
            drafted.task.needs.shrink_to_fit();
            tasks.extend(drafted.details.map(|details| (drafted.task.name.clone(), details)));
            workflow.tasks.push(drafted.task);
        }
        let schedule_at = (schedule_place.line, schedule_place.column);
        // Built at once, a map has full nodes. Insertions would leave them half empty.
        let tasks = BTreeMap::from_iter(tasks);
        let own = WorkflowDetails { file, description, tasks, schedule_at };
        details.insert(workflow.name.clone(), own);
        workflows.insert(workflow.name.clone(), Arc::new(workflow));
    }
    let Shared { timezone, prioritize, pools, connections, settings, .. } = shared;
    let definitions = Definitions { timezone, prioritize, pools, workflows };
    Project {
        definitions,
        details,
        connections,
        settings,
        warnings: report.warnings(),
        broken,
        task_secrets,
        secret_files,
    }
}
