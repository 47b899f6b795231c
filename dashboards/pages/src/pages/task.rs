//! A task: the graph around it, its durations against what was predicted, and its settings.

use landfall_app::use_cases::history::{landings_of, latest_run};
use landfall_app::use_cases::workflows::task_description;
use landfall_app::{AppError, Result};
use landfall_model::table::Lineage;
use landfall_scheduler::table_graph::TableGraph;
use landfall_scheduler::workflow::{Definitions, Due, Task};
use landfall_web::{Block, Facts, Line, Link, Page, Section, Span, Tab, spans};

use super::workflows::find_workflow;
use crate::links;
use crate::page_request::PageRequest;
use crate::parts::graph::{GraphBuilder, Name, downstream, steps, upstream};
use crate::parts::{history_charts, operations};
use crate::text::{count, observed, prose, truncated_list};

const RUNS: u32 = 60;
const MAX_TABLES: usize = 50;

pub async fn show(request: PageRequest) -> Result<Page> {
    let (project, name) =
        (request.project()?, (request.segment("workflow"), request.segment("task")));
    let workflow = find_workflow(&project, name.0)?;
    let defined = project.task_with_item(name.0, name.1).unwrap_or(name.1);
    let task = workflow.tasks.iter().find(|task| task.name == defined);
    let task = task.ok_or_else(|| {
        AppError::not_found(format!("`{}` has no task named `{}`", name.0, name.1))
    })?;
    let details = project.task(name.0, name.1);

    let mut page = Page::new(Tab::Workflows, name.1);
    page.trail = vec![Link::new("Workflows", "/workflows"), links::workflow(name.0)];
    let badge = workflow.observed.as_ref().map(|origin| observed(&origin.source));
    let can_operate = request.can_operate(&task.owner) || request.can_operate(&workflow.owner);
    let is_boostable = can_operate && badge.is_none();
    page.subtitle = spans![badge, task_description(&request, name.0, name.1)];
    let latest = latest_run(&request, name.0).await?;
    let button = |text, link: Link| Span::Button(Link::new(text, link.href));
    page.actions = spans![
        latest.map(|run| button("Latest run", links::task(name.0, name.1, Some(run.0)))),
        task.sla.map(|_| button("Its SLA", links::sla(name.0, name.1, None))),
        is_boostable.then(|| operations::boost(name.0, name.1)),
    ];

    let (steps, choices) = steps(&request)?;
    let graph =
        GraphBuilder::around(&project.definitions, name, steps).with_states(&request).await?;
    let graph = Section::new("graph", "Graph").note(choices).with(Block::Graph(graph));
    let url = path!("/fragments/estimate/{}/{}", name.0, name.1);
    let estimate = Link::new("Estimating its next attempt…", url);
    let kind = details.map(|details| details.action.key());
    Ok(page
        .with(graph)
        .with(tables(project.tables(), task))
        .with(durations(&request, name).await?)
        .with(Section::new("later", "").with(Block::Later(estimate)))
        .with(Section::new("settings", "Settings").with(Block::Facts(settings(task, kind))))
        .with(neighbours(&request, &project.definitions, name, false))
        .with(neighbours(&request, &project.definitions, name, true)))
}

fn tables(graph: &TableGraph, task: &Task) -> Option<Section> {
    let Lineage { reads, writes, is_unknown } = &task.lineage;
    let [reads, writes] = [reads, writes].map(|tables| {
        truncated_list(graph.resolve(tables).iter().map(|node| links::table(&node.id)), MAX_TABLES)
    });
    let has_any = *is_unknown || !reads.is_empty() || !writes.is_empty();
    let note = is_unknown.then_some("Some of its SQL was not understood, so there may be more");
    let facts = Facts::default().with("Reads", reads).with("Writes", writes);
    has_any.then(|| Section::new("tables", "Tables").note(note).with(Block::Facts(facts)))
}

async fn durations(request: &PageRequest, (workflow, task): Name<'_>) -> Result<Section> {
    let landings = landings_of(request, workflow, task, RUNS).await?;
    let chart = match landings.is_empty() {
        true => Block::Empty(prose(
            "It has not succeeded yet. To bring in another scheduler's past, use `landfall \
         import`.",
        )),
        false => history_charts::durations(&request.clock, &landings),
    };
    let note = (!landings.is_empty())
        .then(|| format!("Its last {}", count(landings.len(), "successful attempt")));
    Ok(Section::new("durations", "Durations").note(note).with(chart))
}

fn settings(task: &Task, kind: Option<&str>) -> Facts {
    let pools = task.pools.iter().map(|(name, slots)| match slots {
        1 => name.clone(),
        _ => format!("{name} ({slots} slots)"),
    });
    let sla = task.sla.map(|sla| {
        let due = match sla.due {
            Due::Within(length) => format!("within {length}"),
            Due::By { time, day: None } => format!("by {}", time.strftime("%R")),
            Due::By { time, day: Some(day) } => format!("by {} on day {day}", time.strftime("%R")),
        };
        Line::from(due).below(format!("importance {}", sla.importance))
    });
    let retries = match task.retry.retries {
        0 => "none".to_owned(),
        retries => format!("{retries}, after {}", task.retry.delay),
    };
    Facts::default()
        .with("Type", kind)
        .with("Owner", task.owner.clone())
        .with("SLA", sla)
        .with("Pools", Line::joined(pools, ", "))
        .with("Queue", &*task.queue)
        .with("Priority", (task.priority != 0).then(|| task.priority.to_string()))
        .with("Retries", retries)
        .with("Timeout", task.timeout.map(|timeout| timeout.to_string()))
}

/// Lists every upstream and downstream task, since the graph omits some.
fn neighbours(
    request: &PageRequest,
    definitions: &Definitions,
    name: Name<'_>,
    is_down: bool,
) -> Section {
    let (id, title, links, otherwise) = match is_down {
        true => ("down", "Needed by", downstream(definitions, &[name]), "Nothing needs it."),
        false => ("up", "Needs", upstream(definitions, &[name]), "It starts at its tick."),
    };
    let (shown, pager) = request.slice(id, &links, 10);
    let rows = shown.iter().map(|&(_, (workflow, task))| {
        [links::own_task(workflow, task, None).into(), links::workflow(workflow).into()]
    });
    Section::new(id, title)
        .half()
        .with(Block::table_or(["Task", "Workflow"], rows, otherwise))
        .with(pager)
}
