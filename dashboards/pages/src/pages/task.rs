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
use crate::text::{duration, observed, prose, truncated_list};

const RUNS: u32 = 60;
const MAX_TABLES: usize = 50;

pub async fn show(request: PageRequest) -> Result<Page> {
    let (project, name) =
        (request.project()?, (request.segment("workflow"), request.segment("task")));
    let workflow = find_workflow(&project, name.0)?;
    let defined = project.task_with_item(name.0, name.1).unwrap_or(name.1);
    let task = workflow.tasks.iter().find(|task| task.name == defined);
    let task = task.ok_or_else(|| {
        AppError::not_found(t!(
            "`{workflow}` has no task named `{task}`",
            workflow = name.0,
            task = name.1
        ))
    })?;
    let details = project.task(name.0, name.1);

    let mut page = Page::new(Tab::Workflows, name.1);
    page.trail = vec![Link::new(t!("Workflows"), "/workflows"), links::workflow(name.0)];
    let badge = workflow.observed.as_ref().map(|origin| observed(&origin.source));
    let can_operate = request.can_operate(&task.owner) || request.can_operate(&workflow.owner);
    let is_boostable = can_operate && badge.is_none();
    page.subtitle = spans![badge, task_description(&request, name.0, name.1)];
    let latest = latest_run(&request, name.0).await?;
    let button = |text, link: Link| Span::Button(Link::new(text, link.href));
    page.actions = spans![
        latest.map(|run| button(t!("Latest run"), links::task(name.0, name.1, Some(run.0)))),
        task.sla.map(|_| button(t!("Its SLA"), links::sla(name.0, name.1, None))),
        is_boostable.then(|| operations::boost(name.0, name.1))
    ];

    let (steps, choices) = steps(&request)?;
    let (graph, left_out) = GraphBuilder::around(&project.definitions, (name.0, defined), steps)
        .finish(&request)
        .await?;
    let graph = Section::new("graph", t!("Graph")).note(choices).with(graph);
    let url = path!("/fragments/estimate/{}/{}", name.0, name.1);
    let estimate = Link::new(t!("Estimating its next attempt…"), url);
    let kind = details.map(|details| details.action.key());
    Ok(page
        .with(graph)
        .with(left_out)
        .with(tables(project.tables(), task))
        .with(durations(&request, name).await?)
        .with(Section::new("later", "").with(Block::Later(estimate)))
        .with(Section::new("settings", t!("Settings")).with(Block::Facts(settings(task, kind))))
        .with(neighbours(&request, &project.definitions, name, false))
        .with(neighbours(&request, &project.definitions, name, true)))
}

fn tables(graph: &TableGraph, task: &Task) -> Option<Section> {
    let Lineage { reads, writes, is_unknown } = &task.lineage;
    let [reads, writes] = [reads, writes].map(|tables| {
        truncated_list(graph.resolve(tables).iter().map(|node| links::table(&node.id)), MAX_TABLES)
    });
    let has_any = *is_unknown || !reads.is_empty() || !writes.is_empty();
    let note = is_unknown.then_some(t!("Some of its SQL was not understood, so there may be more"));
    let facts = Facts::default().with(t!("Reads"), reads).with(t!("Writes"), writes);
    has_any.then(|| Section::new("tables", t!("Tables")).note(note).with(Block::Facts(facts)))
}

async fn durations(request: &PageRequest, (workflow, task): Name<'_>) -> Result<Section> {
    let landings = landings_of(request, workflow, task, RUNS).await?;
    let chart = match landings.is_empty() {
        true => Block::Empty(prose(t!(
            "It has not succeeded yet. To bring in another scheduler's past, use `landfall \
         import`."
        ))),
        false => history_charts::durations(&request.clock, &landings),
    };
    let note = (!landings.is_empty()).then(|| {
        t!("Its last {attempts}", attempts = count!("successful attempt", landings.len()))
    });
    Ok(Section::new("durations", t!("Durations")).note(note).with(chart))
}

fn settings(task: &Task, kind: Option<&str>) -> Facts {
    let pools = task.pools.iter().map(|(name, slots)| match slots {
        1 => name.clone(),
        _ => t!("{name} ({slots} slots)", name, slots),
    });
    let sla = task.sla.map(|sla| {
        let due = match sla.due {
            Due::Within(length) => t!("within {length}", length = duration(length)),
            Due::By { time, day: None } => t!("by {time}", time = time.strftime("%R")),
            Due::By { time, day: Some(day) } => {
                t!("by {time} on day {day}", time = time.strftime("%R"), day)
            }
        };
        Line::from(due).below(t!("importance {importance}", importance = sla.importance))
    });
    let retries = match task.retry.retries {
        0 => t!("none").to_owned(),
        retries => t!("{retries}, after {delay}", retries, delay = duration(task.retry.delay)),
    };
    Facts::default()
        .with(t!("Type"), kind)
        .with(t!("Owner"), task.owner.clone())
        .with(t!("SLA"), sla)
        .with(t!("Pools"), Line::joined(pools, ", "))
        .with(t!("Queue"), &*task.queue)
        .with(t!("Priority"), (task.priority != 0).then(|| task.priority.to_string()))
        .with(t!("Retries"), retries)
        .with(t!("Timeout"), task.timeout.map(duration))
}

/// Lists every upstream and downstream task, since the graph omits some.
fn neighbours(
    request: &PageRequest,
    definitions: &Definitions,
    name: Name<'_>,
    is_down: bool,
) -> Section {
    let (id, title, links, otherwise) = match is_down {
        true => {
            ("down", t!("Needed by"), downstream(definitions, &[name]), t!("Nothing needs it."))
        }
        false => ("up", t!("Needs"), upstream(definitions, &[name]), t!("It starts at its tick.")),
    };
    let (shown, pager) = request.slice(id, &links, 10);
    let rows = shown.iter().map(|&(_, (workflow, task))| {
        [links::own_task(workflow, task, None).into(), links::workflow(workflow).into()]
    });
    Section::new(id, title)
        .half()
        .with(Block::table_or([t!("Task"), t!("Workflow")], rows, otherwise))
        .with(pager)
}
