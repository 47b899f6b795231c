//! The list of workflows, and one workflow with its grid of runs by tasks.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_engine::WorkflowStatus;
use landfall_project::Project;
use landfall_scheduler::workflow::Workflow;
use landfall_store::{InstanceFilter, RunFilter, RunKey, RunState};
use landfall_web::{
    Block, Field, Filter, Grid, GridRow, Input, Line, Link, Page, Pager, Section, Span, Tab, Table,
    Tone, spans,
};

use super::tonight::owner_field;
use crate::links;
use crate::page_request::{PageError, PageRequest, ROWS, Result};
use crate::parts::graph::{GraphBuilder, MAX_TASKS, needs};
use crate::parts::{operations, sources};
use crate::text::{code, count, muted, observed, schedule, state};

const RUNS: usize = 25;

pub const SIBLINGS: &[(&str, &str)] =
    &[("Workflows", "/workflows"), ("Runs", "/runs"), ("Backfills", "/backfills")];

pub async fn list(request: Arc<PageRequest>) -> Result<Page> {
    let (project, owner) = (request.project()?, request.query("owner"));
    let search_text = request.query("search").map(str::to_lowercase);
    let matches_search = |name: &str| {
        search_text.as_ref().is_none_or(|search_text| name.to_lowercase().contains(search_text))
    };
    let owned = project.definitions.workflows.values().filter(|workflow| {
        let mut owners = workflow.tasks.iter().map(|task| &task.owner).chain([&workflow.owner]);
        owner.is_none() || owners.any(|candidate| candidate.as_deref() == owner)
    });
    let names: Vec<_> =
        owned.clone().map(|workflow| &*workflow.name).filter(|name| matches_search(name)).collect();
    let (shown, pager) = request.slice("from", &names, ROWS);
    let rows = request
        .engine()
        .workflows_named(shown)
        .await?
        .into_iter()
        .map(|status| row(&request, status));
    let advice = match search_text.is_some() || owner.is_some() {
        true => "No workflow matches. Change or clear the filter.".into(),
        false => spans![
            "There are no workflows. Add a file under ",
            code("workflows/"),
            ", or press New workflow."
        ],
    };
    let table = Table::or(
        ["Workflow", "Latest run", "Schedule", "Next tick", "Owner", "Tasks"],
        rows,
        advice,
    );

    let tasks = owned
        .filter(|_| search_text.is_some())
        .flat_map(|workflow| workflow.tasks.iter().map(move |task| (workflow, task)));
    let tasks: Vec<_> = tasks.filter(|(_, task)| matches_search(&task.name)).collect();
    let (found, more) = request.slice("tasks", &tasks, ROWS);
    let found = found.iter().map(|(workflow, task)| {
        [links::task(&workflow.name, &task.name, None).into(), task.owner.clone().into()]
    });
    let found = Table::of(["Task", "Owner"], found)
        .map(|table| Section::new("tasks", count(tasks.len(), "task")).with(table).with(more));

    let search = Field::new("search", "Workflow or task", Input::Text)
        .value(request.query("search").unwrap_or(""));
    let filter = Filter([search].into_iter().chain(owner_field(&request, &project)).collect());
    let mut page =
        Page { siblings: request.siblings(SIBLINGS), ..Page::new(Tab::Workflows, "Workflows") };
    page.actions =
        request.can_publish().then(|| Span::Button(Link::new("New workflow", "/edit"))).into();
    let workflows =
        Section::new("workflows", count(names.len(), "workflow")).with(table).with(pager);
    Ok(page
        .with(Section::new("filter", "").with(Block::Filter(filter)))
        .with(sources::notices(&request).await?)
        .with(broken(&project))
        .with((found.is_none() || !names.is_empty()).then_some(workflows))
        .with(found))
}

fn row(request: &PageRequest, status: WorkflowStatus) -> [Line; 6] {
    let latest = status.latest_run.map_or(muted("None yet"), |run| {
        Line::from(state(run.state)).below(Link::new(run.ds, links::run(run.id.0).href))
    });
    let description = status.description.map(|text| request.mask(&text));
    [
        spans![
            links::workflow(&status.name),
            status.source.map(|source| spans![" ", observed(&source)])
        ]
        .below(description),
        latest,
        schedule(&status.schedule).into(),
        match status.paused_by {
            Some(_) => state("paused").into(),
            None => status.next_tick.map(|tick| request.clock.time(tick)).into(),
        },
        status.owner.into(),
        status.tasks.to_string().into(),
    ]
}

fn broken(project: &Project) -> Option<Section> {
    let files = project
        .broken
        .iter()
        .map(|broken| Link::new(&broken.file, path!("/edit?file={}", broken.file)));
    let detail = spans![
        "Each runs as it last was when valid, if it ever was: ",
        crate::text::truncated_list(files, 5)
    ];
    let notice =
        Block::notice(Tone::Warning, count(project.broken.len(), "invalid workflow file"), detail);
    (!project.broken.is_empty()).then(|| Section::new("broken", "").with(notice))
}

pub fn defined<'a>(project: &'a Project, name: &str) -> Result<&'a Workflow> {
    let found = project.definitions.workflows.get(name);
    Ok(found.ok_or_else(|| PageError::not_found(format!("there is no workflow named `{name}`")))?)
}

pub async fn show(request: Arc<PageRequest>) -> Result<Page> {
    let (project, name) = (request.project()?, request.segment("workflow"));
    let (workflow, status) = (defined(&project, name)?, request.engine().workflow(name).await?);
    let mut page = Page::new(Tab::Workflows, name);
    page.trail = vec![Link::new("Workflows", "/workflows")];
    page.state = status.paused_by.as_ref().map(|by| Tone::Warning.badge(format!("Paused by {by}")));
    let next = status.next_tick.filter(|_| status.paused_by.is_none());
    let next = next.map(|tick| spans!["next at ", request.clock.time(tick)]);
    let description = status.description.map(|text| request.mask(&text));
    let source = status.source.as_deref().map(observed);
    let is_native = source.is_none();
    page.subtitle = Line::joined(
        [source.into(), schedule(&status.schedule).into(), next.into(), Line::from(status.owner)],
        " · ",
    )
    .below(description);
    let passed_over = passed_over(&request, name).await?;
    if is_native && request.can_operate(&workflow.owner) {
        let backfill = workflow.timetable.is_scheduled().then(|| operations::backfill(name));
        page.actions = spans![
            operations::trigger(name),
            backfill,
            passed_over.is_some().then(|| operations::run_skipped_ticks(name)),
            operations::pause(name, status.paused_by.is_some())
        ];
    }
    if is_native && request.can_publish() {
        page.actions.0.push(Span::Button(Link::new("Edit", path!("/edit?workflow={}", name))));
    }
    let kept = status.kept_from.map(|release| {
        let detail = spans!["It runs as it was in ", links::release(release.0), "."];
        Section::new("kept", "").with(Block::notice(Tone::Warning, "Its file is invalid", detail))
    });
    let tasks = workflow.tasks.iter().take(MAX_TASKS + 1);
    let tasks: Vec<_> =
        tasks.map(|task| ((name, &*task.name), needs(workflow, task).collect())).collect();
    let graph = match GraphBuilder::whole(name, &tasks) {
        Some(builder) => Block::Graph(builder.with_states(&request).await?),
        None => Block::Empty(
            "It has too many tasks to draw at once. Open one to see the graph around it.".into(),
        ),
    };
    let graph = Section::new("graph", "Graph")
        .note("Open a task to see what needs it in other workflows")
        .with(graph);
    Ok(page.with(kept).with(passed_over).with(grid(&request, workflow).await?).with(graph))
}

/// Returns a notice if the workflow has skipped ticks.
async fn passed_over(request: &PageRequest, workflow: &str) -> Result<Option<Section>> {
    let state = RunState::PassedOver;
    let filter = RunFilter {
        workflow: Some(workflow.to_owned()),
        state: Some(state),
        ..RunFilter::default()
    };
    let list = Link::new("List them", path!("/runs?workflow={}&state={}", workflow, state));
    let detail = spans!["They were missed in an outage or a pause, and have not run. ", list, "."];
    let notice = Block::notice(Tone::Warning, "Some ticks were passed over", detail);
    let has_any = !request.store().runs(&filter, None, 1).await?.is_empty();
    Ok(has_any.then(|| Section::new("passed-over", "").with(notice)))
}

async fn grid(request: &PageRequest, workflow: &Workflow) -> Result<Section> {
    let filter = RunFilter { workflow: Some(workflow.name.clone()), ..RunFilter::default() };
    let before = request.parsed("before")?.map(RunKey);
    let mut runs = request.store().runs(&filter, before, RUNS as u32 + 1).await?;
    let older = (runs.len() > RUNS).then(|| {
        Link::new("Older runs", request.url_with("before", Some(runs[RUNS - 1].id.to_string())))
    });
    let links: Vec<_> = before
        .map(|_| Link::new("Latest runs", request.url_with("before", None)))
        .into_iter()
        .chain(older)
        .collect();
    runs.truncate(RUNS);
    let numbered: Vec<_> = workflow.tasks.iter().zip(0_u32..).collect();
    let (tasks, pager) = request.slice("tasks", &numbered, ROWS);
    // Tasks may have had other positions in earlier releases, so those on either side are read too.
    let first = tasks.first().and_then(|entry| entry.1.checked_sub(ROWS as u32));
    let mut states = HashMap::new();
    for run in &runs {
        let filter = InstanceFilter { run: Some(run.id), ..InstanceFilter::default() };
        let instances = request
            .store()
            .instances(&filter, first.map(|position| (run.id, position)), 3 * ROWS as u32)
            .await?;
        states.extend(
            instances.into_iter().map(|instance| ((run.id, instance.task), instance.state)),
        );
    }
    let rows = tasks.iter().map(|(task, _)| {
        let cells = runs.iter().map(|run| {
            let href = links::task(&workflow.name, &task.name, Some(run.id.0)).href;
            Some((state(states.get(&(run.id, task.name.clone()))?), href))
        });
        GridRow {
            name: links::own_task(&workflow.name, &task.name, None).into(),
            cells: cells.collect(),
        }
    });
    let heads = runs.iter().map(|run| {
        let text = match workflow.timetable.at_most_daily() {
            true => run.ds.to_string(),
            false => request.clock.plain(run.tick),
        };
        Link::new(text, links::run(run.id.0).href)
    });
    let advice = match workflow.observed {
        Some(_) => "Its scheduler has reported no run yet.",
        None => "It has not run yet. Wait for its first tick, or trigger it.",
    };
    Ok((Section::new("grid", "Runs").note("The latest is on the left"))
        .with(runs.is_empty().then(|| Block::Empty(advice.into())))
        .with(Block::Grid(Grid { runs: heads.collect(), rows: rows.collect() }))
        .with((!links.is_empty()).then(|| Block::Pager(Pager { place: String::new(), links })))
        .with(pager))
}
