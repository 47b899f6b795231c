//! The list of workflows, and one workflow.

use landfall_app::use_cases::runs::{RunQuery, list_runs};
use landfall_app::use_cases::workflows::{self, get_workflow, get_workflows};
use landfall_app::{AppError, Paging, Result};
use landfall_model::state::RunState;
use landfall_project::Project;
use landfall_scheduler::workflow::Workflow;
use landfall_web::{Block, Field, Line, Link, Page, Section, Span, Tab, Tone, schedule, spans};

use super::tonight::owner_field;
use crate::links;
use crate::page_request::{PageRequest, ROWS};
use crate::parts::graph::{GraphBuilder, MAX_TASKS, needs};
use crate::parts::{grid, operations, sources, states};
use crate::text::{abridged, muted, observed, prose, state, truncated_list};

pub fn siblings() -> [(&'static str, &'static str); 3] {
    [(t!("Workflows"), "/workflows"), (t!("Runs"), "/runs"), (t!("Backfills"), "/backfills")]
}

pub async fn list(request: PageRequest) -> Result<Page> {
    let (project, owner) = (request.project()?, request.query("owner"));
    let needle = request.search()?;
    let matches_search = |name: &str| needle.as_ref().is_none_or(|needle| needle.matches(name));
    let owned = project.definitions.workflows.values().filter(|workflow| {
        let mut owners = workflow.tasks.iter().map(|task| &task.owner).chain([&workflow.owner]);
        owner.is_none() || owners.any(|candidate| candidate.as_deref() == owner)
    });
    let names: Vec<_> =
        owned.clone().map(|workflow| &*workflow.name).filter(|name| matches_search(name)).collect();
    let (shown, pager) = request.slice("from", &names, ROWS);
    let statuses = get_workflows(&request, shown).await?;
    let rows = statuses.into_iter().map(|status| row(&request, status));
    let advice = match needle.is_some() || owner.is_some() {
        true => t!("No workflow matches. Change or clear the filter.").into(),
        false => prose(t!(
            "There are no workflows. Add a file under `workflows/`, or press New workflow."
        )),
    };
    let headings = [
        t!("Workflow"),
        t!("Latest run"),
        t!("Schedule"),
        t!("Next tick"),
        t!("Owner"),
        t!("Tasks"),
    ];
    let table = Block::table_or(headings, rows, advice);

    let tasks = owned
        .filter(|_| needle.is_some())
        .flat_map(|workflow| workflow.tasks.iter().map(move |task| (workflow, task)));
    let tasks: Vec<_> = tasks
        .filter(|(workflow, task)| {
            needle
                .as_ref()
                .is_some_and(|needle| needle.matches_defined_task(&workflow.name, &task.name))
        })
        .collect();
    let (found, more) = request.slice("tasks", &tasks, ROWS);
    let found = found.iter().map(|(workflow, task)| {
        [links::task(&workflow.name, &task.name, None).into(), task.owner.clone().into()]
    });
    let found = Block::table([t!("Task"), t!("Owner")], found)
        .map(|table| Section::new("tasks", count!("task", tasks.len())).with(table).with(more));

    let search = request.filled(Field::text("search", t!("Workflow or task")));
    let mut page = Page {
        siblings: request.siblings(&siblings()),
        ..Page::new(Tab::Workflows, t!("Workflows"))
    };
    page.actions =
        request.can_publish().then(|| Span::Button(Link::new(t!("New workflow"), "/edit"))).into();
    let workflows =
        Section::new("workflows", count!("workflow", names.len())).with(table).with(pager);
    Ok(page
        .with(Section::filter([search].into_iter().chain(owner_field(&request, &project))))
        .with(sources::notices(&request).await?)
        .with(invalid_files_notice(&project))
        .with((found.is_none() || !names.is_empty()).then_some(workflows))
        .with(found))
}

fn row(request: &PageRequest, status: workflows::Workflow) -> [Line; 6] {
    let latest = status.latest_run.as_ref().map_or(muted(t!("None yet")), |run| {
        Line::from(states::of_run(run)).below(Link::new(&run.ds, links::run(run.id).href))
    });
    // If the latest run has failed, its own badge shows that failure.
    let in_sight = usize::from(status.latest_run.as_ref().is_some_and(|run| {
        run.state == "failed" && status.failed_runs.iter().any(|failed| failed.id == run.id)
    }));
    let latest = latest.below((status.open_failures > in_sight).then(|| {
        let badge = Tone::Bad.badge(count!("open failure", status.open_failures));
        spans![badge, " ", failed_runs(&status, 2)]
    }));
    let source = status.source.map(|source| spans![" ", observed(&source)]);
    [
        spans![links::workflow(&status.name), source].below(status.description),
        latest,
        abridged(&schedule(&status.schedule)).into(),
        match status.paused_by {
            Some(_) => state("paused").into(),
            None => request.clock.format_optional(&status.next_tick),
        },
        status.owner.into(),
        status.tasks.to_string().into(),
    ]
}

fn invalid_files_notice(project: &Project) -> Option<Section> {
    let files = project.broken.iter().map(|broken| &broken.file);
    let files = truncated_list(files.map(|file| Link::new(file, path!("/edit?file={}", file))), 5);
    let detail = t_line!("Each runs its last valid version, if it has one: {files}", files);
    let notice =
        Block::notice(Tone::Warning, count!("invalid workflow file", project.broken.len()), detail);
    (!project.broken.is_empty()).then(|| Section::new("broken", "").with(notice))
}

pub fn find_workflow<'a>(project: &'a Project, name: &str) -> Result<&'a Workflow> {
    let found = project.definitions.workflows.get(name);
    found
        .map(|workflow| &**workflow)
        .ok_or_else(|| AppError::not_found(t!("there is no workflow named `{name}`", name)))
}

pub async fn show(request: PageRequest) -> Result<Page> {
    let (project, name) = (request.project()?, request.segment("workflow"));
    let (workflow, status) =
        (find_workflow(&project, name)?, get_workflow(&request, name.to_owned()).await?);
    let failures = failures_notice(&status);
    let mut page = Page::new(Tab::Workflows, name);
    page.trail = vec![Link::new(t!("Workflows"), "/workflows")];
    page.state = status.paused_by.as_ref().map(|by| Tone::Warning.badge(t!("Paused by {by}", by)));
    let next = status.next_tick.filter(|_| status.paused_by.is_none());
    let next = next.map(|tick| t_line!("next at {time}", time = request.clock.format_text(&tick)));
    let source = status.source.as_deref().map(observed);
    let is_native = source.is_none();
    page.subtitle = Line::joined(
        [
            source.into(),
            abridged(&schedule(&status.schedule)).into(),
            next.into(),
            Line::from(status.owner),
        ],
        " · ",
    )
    .below(status.description);
    let skipped = skipped_ticks_notice(&request, name).await?;
    if is_native && request.can_operate(&workflow.owner) {
        page.actions = spans![
            operations::trigger(name),
            operations::backfill(name),
            skipped.is_some().then(|| operations::run_skipped_ticks(name)),
            operations::pause(name, status.paused_by.is_some())
        ];
    }
    if is_native && request.can_publish() {
        page.actions.0.push(Span::Button(Link::new(t!("Edit"), path!("/edit?workflow={}", name))));
    }
    let kept = status.kept_from.map(|release| {
        let detail = t_line!("It runs as it was in {release}.", release = links::release(release));
        Section::new("kept", "").with(Block::notice(
            Tone::Warning,
            t!("Its file is invalid"),
            detail,
        ))
    });
    let tasks = workflow.tasks.iter().take(MAX_TASKS + 1);
    let tasks: Vec<_> =
        tasks.map(|task| ((name, &*task.name), needs(workflow, task).collect())).collect();
    let too_many =
        t!("It has too many tasks to draw at once. Open one to see the graph around it.");
    let (graph, left_out) = match GraphBuilder::whole(name, &tasks) {
        Some(builder) => builder.finish(&request).await?,
        None => (Block::empty(too_many), None),
    };
    let graph = Section::new("graph", t!("Graph"))
        .note(t!("Open a task to see what needs it in other workflows"))
        .with(graph);
    Ok(page
        .with(kept)
        .with(failures)
        .with(skipped)
        .with(grid::filter(&request))
        .with(grid::section(&request, workflow).await?)
        .with(graph)
        .with(left_out))
}

/// Returns a notice if the workflow has skipped ticks.
async fn skipped_ticks_notice(request: &PageRequest, workflow: &str) -> Result<Option<Section>> {
    let state = RunState::PassedOver;
    let query =
        RunQuery { workflow: Some(workflow.to_owned()), state: Some(state), ..RunQuery::default() };
    let list = Link::new(t!("List them"), path!("/runs?workflow={}&state={}", workflow, state));
    let detail =
        t_line!("They were missed in an outage or a pause, and have not run. {list}.", list);
    let notice = Block::notice(Tone::Warning, t!("Some ticks were passed over"), detail);
    let has_any = !list_runs(request, query, Paging::first(1)).await?.items.is_empty();
    Ok(has_any.then(|| Section::new("passed-over", "").with(notice)))
}

/// Links to the first runs with an open failure, by their dates.
fn failed_runs(status: &workflows::Workflow, limit: usize) -> Line {
    let first = status.failed_runs.iter().take(limit);
    let dates = first.map(|run| Line::from(Link::new(&run.ds, links::run(run.id).href)));
    let more = status.open_failures.saturating_sub(limit);
    let all = path!("/runs?workflow={}&state=failed", status.name);
    let more = (more > 0).then(|| Link::new(t!("{count} more", count = more), all).into());
    Line::joined(dates.chain(more), t!("list|, "))
}

fn failures_notice(status: &workflows::Workflow) -> Option<Section> {
    let dates = failed_runs(status, status.failed_runs.len());
    let detail = t_line!("These runs have failed, and have not been mended: {dates}", dates);
    let notice = Block::notice(Tone::Bad, count!("open failure", status.open_failures), detail);
    (status.open_failures > 0).then(|| Section::new("failures", "").with(notice))
}
