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
use crate::address;
use crate::parts::graph::{MOST_TASKS, Sketch, needs};
use crate::parts::{operations, sources};
use crate::visit::{ROWS, Result, Trouble, Visit};
use crate::words::{code, count, muted, observed, schedule, state};

const RUNS: usize = 25;

pub const SIBLINGS: &[(&str, &str)] =
    &[("Workflows", "/workflows"), ("Runs", "/runs"), ("Backfills", "/backfills")];

pub async fn list(visit: Arc<Visit>) -> Result<Page> {
    let (project, owner) = (visit.project()?, visit.query("owner"));
    let words = visit.query("search").map(str::to_lowercase);
    let holds = |name: &str| words.as_ref().is_none_or(|words| name.to_lowercase().contains(words));
    let owned = project.definitions.workflows.values().filter(|workflow| {
        let mut owners = workflow.tasks.iter().map(|task| &task.owner).chain([&workflow.owner]);
        owner.is_none() || owners.any(|it| it.as_deref() == owner)
    });
    let names: Vec<_> = owned.clone().map(|it| &*it.name).filter(|name| holds(name)).collect();
    let (shown, pager) = visit.slice("from", &names, ROWS);
    let rows = visit.engine().workflows_named(shown).await?.into_iter().map(|it| row(&visit, it));
    let advice = match words.is_some() || owner.is_some() {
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
        .filter(|_| words.is_some())
        .flat_map(|it| it.tasks.iter().map(move |task| (it, task)));
    let tasks: Vec<_> = tasks.filter(|(_, task)| holds(&task.name)).collect();
    let (found, more) = visit.slice("tasks", &tasks, ROWS);
    let found = found.iter().map(|(of, task)| {
        [address::task(&of.name, &task.name, None).into(), task.owner.clone().into()]
    });
    let found = Table::of(["Task", "Owner"], found)
        .map(|it| Section::new("tasks", count(tasks.len(), "task")).with(it).with(more));

    let search = Field::new("search", "Workflow or task", Input::Text)
        .value(visit.query("search").unwrap_or(""));
    let filter = Filter([search].into_iter().chain(owner_field(&visit, &project)).collect());
    let mut page =
        Page { siblings: visit.siblings(SIBLINGS), ..Page::new(Tab::Workflows, "Workflows") };
    page.actions =
        visit.publishes().then(|| Span::Button(Link::new("New workflow", "/edit"))).into();
    let workflows =
        Section::new("workflows", count(names.len(), "workflow")).with(table).with(pager);
    Ok(page
        .with(Section::new("filter", "").with(Block::Filter(filter)))
        .with(sources::notices(&visit).await?)
        .with(broken(&project))
        .with((found.is_none() || !names.is_empty()).then_some(workflows))
        .with(found))
}

fn row(visit: &Visit, it: WorkflowStatus) -> [Line; 6] {
    let latest = it.latest_run.map_or(muted("None yet"), |run| {
        Line::from(state(run.state)).below(Link::new(run.ds, address::run(run.id.0).href))
    });
    let description = it.description.map(|text| visit.mask(&text));
    [
        spans![address::workflow(&it.name), it.source.map(|source| spans![" ", observed(&source)])]
            .below(description),
        latest,
        schedule(&it.schedule).into(),
        match it.paused_by {
            Some(_) => state("paused").into(),
            None => it.next_tick.map(|tick| visit.clock.time(tick)).into(),
        },
        it.owner.into(),
        it.tasks.to_string().into(),
    ]
}

fn broken(project: &Project) -> Option<Section> {
    let files =
        project.broken.iter().map(|it| Link::new(&it.file, path!("/edit?file={}", it.file)));
    let detail = spans![
        "Each runs as it last was when valid, if it ever was: ",
        crate::words::some_of(files, 5)
    ];
    let notice =
        Block::notice(Tone::Warning, count(project.broken.len(), "invalid workflow file"), detail);
    (!project.broken.is_empty()).then(|| Section::new("broken", "").with(notice))
}

pub fn defined<'a>(project: &'a Project, name: &str) -> Result<&'a Workflow> {
    let found = project.definitions.workflows.get(name);
    Ok(found.ok_or_else(|| Trouble::not_found(format!("there is no workflow named `{name}`")))?)
}

pub async fn show(visit: Arc<Visit>) -> Result<Page> {
    let (project, name) = (visit.project()?, visit.segment("workflow"));
    let (workflow, status) = (defined(&project, name)?, visit.engine().workflow(name).await?);
    let mut page = Page::new(Tab::Workflows, name);
    page.trail = vec![Link::new("Workflows", "/workflows")];
    page.state = status.paused_by.as_ref().map(|by| Tone::Warning.badge(format!("Paused by {by}")));
    let next = status.next_tick.filter(|_| status.paused_by.is_none());
    let next = next.map(|tick| spans!["next at ", visit.clock.time(tick)]);
    let description = status.description.map(|text| visit.mask(&text));
    let source = status.source.as_deref().map(observed);
    let is_native = source.is_none();
    page.subtitle = Line::joined(
        [source.into(), schedule(&status.schedule).into(), next.into(), Line::from(status.owner)],
        " · ",
    )
    .below(description);
    let passed_over = passed_over(&visit, name).await?;
    if is_native && visit.operates(&workflow.owner) {
        let backfill = workflow.timetable.is_scheduled().then(|| operations::backfill(name));
        page.actions = spans![
            operations::trigger(name),
            backfill,
            passed_over.is_some().then(|| operations::run_passed_over(name)),
            operations::pause(name, status.paused_by.is_some())
        ];
    }
    if is_native && visit.publishes() {
        page.actions.0.push(Span::Button(Link::new("Edit", path!("/edit?workflow={}", name))));
    }
    let kept = status.kept_from.map(|release| {
        let detail = spans!["It runs as it was in ", address::release(release.0), "."];
        Section::new("kept", "").with(Block::notice(Tone::Warning, "Its file is invalid", detail))
    });
    let tasks = workflow.tasks.iter().take(MOST_TASKS + 1);
    let tasks: Vec<_> =
        tasks.map(|it| ((name, &*it.name), needs(workflow, it).collect())).collect();
    let graph = match Sketch::whole(name, &tasks) {
        Some(sketch) => Block::Graph(sketch.with_states(&visit).await?),
        None => Block::Empty(
            "It has too many tasks to draw at once. Open one to see the graph around it.".into(),
        ),
    };
    let graph = Section::new("graph", "Graph")
        .note("Open a task to see what needs it in other workflows")
        .with(graph);
    Ok(page.with(kept).with(passed_over).with(grid(&visit, workflow).await?).with(graph))
}

/// A notice, if the workflow has ticks that were passed over.
async fn passed_over(visit: &Visit, workflow: &str) -> Result<Option<Section>> {
    let state = RunState::PassedOver;
    let filter = RunFilter {
        workflow: Some(workflow.to_owned()),
        state: Some(state),
        ..RunFilter::default()
    };
    let list = Link::new("List them", path!("/runs?workflow={}&state={}", workflow, state));
    let detail = spans!["They were missed in an outage or a pause, and have not run. ", list, "."];
    let notice = Block::notice(Tone::Warning, "Some ticks were passed over", detail);
    let has_any = !visit.store().runs(&filter, None, 1).await?.is_empty();
    Ok(has_any.then(|| Section::new("passed-over", "").with(notice)))
}

async fn grid(visit: &Visit, workflow: &Workflow) -> Result<Section> {
    let filter = RunFilter { workflow: Some(workflow.name.clone()), ..RunFilter::default() };
    let before = visit.parsed("before")?.map(RunKey);
    let mut runs = visit.store().runs(&filter, before, RUNS as u32 + 1).await?;
    let older = (runs.len() > RUNS).then(|| {
        Link::new("Older runs", visit.here("before", Some(runs[RUNS - 1].id.to_string())))
    });
    let links: Vec<_> = before
        .map(|_| Link::new("Latest runs", visit.here("before", None)))
        .into_iter()
        .chain(older)
        .collect();
    runs.truncate(RUNS);
    let numbered: Vec<_> = workflow.tasks.iter().zip(0_u32..).collect();
    let (tasks, pager) = visit.slice("tasks", &numbered, ROWS);
    // Tasks may have had other positions in earlier releases, so those on either side are read too.
    let first = tasks.first().and_then(|it| it.1.checked_sub(ROWS as u32));
    let mut states = HashMap::new();
    for run in &runs {
        let filter = InstanceFilter { run: Some(run.id), ..InstanceFilter::default() };
        let instances =
            visit.store().instances(&filter, first.map(|it| (run.id, it)), 3 * ROWS as u32).await?;
        states.extend(instances.into_iter().map(|it| ((run.id, it.task), it.state)));
    }
    let rows = tasks.iter().map(|(task, _)| {
        let cells = runs.iter().map(|run| {
            let href = address::task(&workflow.name, &task.name, Some(run.id.0)).href;
            Some((state(states.get(&(run.id, task.name.clone()))?), href))
        });
        GridRow {
            name: address::own_task(&workflow.name, &task.name, None).into(),
            cells: cells.collect(),
        }
    });
    let heads = runs.iter().map(|run| {
        let text = match workflow.timetable.at_most_daily() {
            true => run.ds.to_string(),
            false => visit.clock.plain(run.tick),
        };
        Link::new(text, address::run(run.id.0).href)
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
