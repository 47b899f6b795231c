//! A task: the graph around it, its durations against what was predicted, and its settings.

use std::sync::Arc;

use landfall_scheduler::workflow::{Definitions, Due, Task};
use landfall_web::{Block, Facts, Line, Link, Page, Section, Span, Tab, Table, spans};

use super::workflows::defined;
use crate::address;
use crate::parts::graph::{Name, Sketch, downstream, upstream};
use crate::parts::{operations, record};
use crate::visit::{Result, Trouble, Visit};
use crate::words::{code, count, observed, strong};

const RUNS: u32 = 60;
const MOST_STEPS: usize = 4;

pub async fn show(visit: Arc<Visit>) -> Result<Page> {
    let (project, name) = (visit.project()?, (visit.segment("workflow"), visit.segment("task")));
    let workflow = defined(&project, name.0)?;
    let task = workflow.tasks.iter().find(|task| task.name == name.1);
    let task = task.ok_or_else(|| {
        Trouble::not_found(format!("`{}` has no task named `{}`", name.0, name.1))
    })?;
    let details = project.task(name.0, name.1);

    let mut page = Page::new(Tab::Workflows, name.1);
    page.trail = vec![Link::new("Workflows", "/workflows"), address::workflow(name.0)];
    let description = details.and_then(|it| it.description.as_deref());
    let mark = workflow.observed.as_ref().map(|it| observed(&it.source));
    let operates = visit.operates(&task.owner) || visit.operates(&workflow.owner);
    let is_boostable = operates && mark.is_none();
    page.subtitle = spans![mark, description.map(|text| visit.mask(text))];
    let latest = visit.store().latest_run(name.0).await?;
    let button = |text, link: Link| Span::Button(Link::new(text, link.href));
    page.actions = spans![
        latest.map(|run| button("Latest run", address::task(name.0, name.1, Some(run.id.0)))),
        task.sla.map(|_| button("Its SLA", address::sla(name.0, name.1, None))),
        is_boostable.then(|| operations::boost(name.0, name.1)),
    ];

    let steps = visit.parsed("steps")?.unwrap_or(2).clamp(1, MOST_STEPS);
    let choices = (1..=MOST_STEPS).map(|it| match it == steps {
        true => strong(it),
        false => Link::new(it, visit.here("steps", Some(it.to_string()))).into(),
    });
    let graph = Sketch::around(&project.definitions, name, steps).with_states(&visit).await?;
    let graph = (Section::new("graph", "Graph"))
        .note(spans!["Steps each way: ", Line::joined(choices, " · ")])
        .with(Block::Graph(graph));
    let estimate = Link::new(
        "Estimating its next attempt…",
        path!("/fragments/estimate/{}/{}", name.0, name.1),
    );
    let kind = details.map(|it| it.action.key());
    Ok(page
        .with(graph)
        .with(durations(&visit, name).await?)
        .with(Section::new("later", "").with(Block::Later(estimate)))
        .with(Section::new("settings", "Settings").with(Block::Facts(settings(task, kind))))
        .with(neighbours(&visit, &project.definitions, name, false))
        .with(neighbours(&visit, &project.definitions, name, true)))
}

async fn durations(visit: &Visit, (workflow, task): Name<'_>) -> Result<Section> {
    let landings = visit.store().landings_of(workflow, task, RUNS).await?;
    let chart = match landings.is_empty() {
        true => Block::Empty(spans![
            "It has not succeeded yet. To bring in another scheduler's past, use ",
            code("landfall import"),
            "."
        ]),
        false => record::durations(&visit.clock, &landings),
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
    (Facts::default().with("Type", kind).with("Owner", task.owner.clone()).with("SLA", sla))
        .with("Pools", Line::joined(pools, ", "))
        .with("Queue", &*task.queue)
        .with("Priority", (task.priority != 0).then(|| task.priority.to_string()))
        .with("Retries", retries)
        .with("Timeout", task.timeout.map(|timeout| timeout.to_string()))
}

/// All of them, since the graph leaves some out.
fn neighbours(visit: &Visit, definitions: &Definitions, name: Name<'_>, is_down: bool) -> Section {
    let (id, title, links, otherwise) = match is_down {
        true => ("down", "Needed by", downstream(definitions, &[name]), "Nothing needs it."),
        false => ("up", "Needs", upstream(definitions, &[name]), "It starts at its tick."),
    };
    let (shown, pager) = visit.slice(id, &links, 10);
    let rows = shown.iter().map(|&(_, (workflow, task))| {
        [address::own_task(workflow, task, None).into(), address::workflow(workflow).into()]
    });
    Section::new(id, title)
        .half()
        .with(Table::or(["Task", "Workflow"], rows, otherwise))
        .with(pager)
}
