//! A workflow's grid of runs by tasks, with its counts by state.

use std::collections::{BTreeMap, HashMap};

use landfall_app::records::RunKey;
use landfall_app::use_cases::overview::{instance_counts, instance_states, tasks_of_runs};
use landfall_app::use_cases::runs::{RunQuery, list_runs};
use landfall_app::{Paging, Result};
use landfall_scheduler::workflow::Workflow;
use landfall_web::{Block, Field, Grid, GridCounts, GridRow, Link, Section};

use super::states;
use crate::page_request::{PageRequest, ROWS};
use crate::text::state;
use crate::{clock, links};

const RUNS: u32 = 25;

pub fn filter(request: &PageRequest) -> Option<Section> {
    let search = request.filled(Field::text("search", t!("Task")));
    Section::filter([search, states::filter(request, &states::OF_INSTANCES)])
}

pub async fn section(request: &PageRequest, workflow: &Workflow) -> Result<Section> {
    let (name, before) = (&workflow.name, request.parsed::<i64>("before")?);
    let query =
        RunQuery { workflow: Some(name.clone()), by_date: Some(true), ..RunQuery::default() };
    let page = list_runs(request, query, Paging::following(RUNS, before)).await?;
    let runs = page.items;
    let oldest = page.next.and(runs.last()).map(|run| run.id.to_string());
    let older = oldest.map(|id| Link::new(t!("Older runs"), request.url_with("before", Some(id))));
    let latest = before.map(|_| Link::new(t!("Latest runs"), request.url_with("before", None)));

    let ids: Vec<_> = runs.iter().map(|run| RunKey(run.id)).collect();
    let (wanted, search) = (request.parsed("state")?, request.search()?);
    let all = tasks_of_runs(request, workflow, &ids, wanted, search.as_ref()).await?;
    let (tasks, pager) = request.slice("tasks", &all, ROWS);
    let words = instance_states(request, &ids, tasks.to_vec()).await?;
    let rows = tasks.iter().map(|task| {
        let cells = ids.iter().map(|&run| {
            let href = links::task(name, task, Some(run.0)).href;
            Some((state(words.get(&(run, task.clone()))?), href))
        });
        GridRow { name: links::own_task(name, task, None).into(), cells: cells.collect() }
    });
    let headings = runs.iter().map(|run| {
        let tick = clock::parse(&run.scheduled_at).filter(|_| !workflow.timetable.at_most_daily());
        // A run that was started by hand for another date is listed at that date.
        let tick = tick.filter(|_| !matches!(&*run.origin, "hand" | "alone"));
        let text = tick.map_or(run.ds.clone(), |tick| request.clock.plain(tick));
        Link::new(text, links::run(run.id).href)
    });
    let counts = match workflow.tasks.len() {
        1 => Vec::new(),
        _ => count_rows(&ids, &instance_counts(request, &ids).await?),
    };
    let advice = match workflow.observed {
        _ if !runs.is_empty() => all.is_empty().then(|| t!("No task matches. Change the filter.")),
        Some(_) => Some(t!("Its scheduler has reported no run yet.")),
        None => Some(t!("It has not run yet. Wait for its first tick, or trigger it.")),
    };
    Ok(Section::new("grid", t!("Runs"))
        .note(t!("The latest date is on the left, and failures come first"))
        .with(advice.map(Block::empty))
        .with(Block::Grid(Grid { runs: headings.collect(), counts, rows: rows.collect() }))
        .with(Block::pager("", [latest, older]))
        .with(pager))
}

fn count_rows(runs: &[RunKey], counts: &HashMap<RunKey, BTreeMap<String, u32>>) -> Vec<GridCounts> {
    let rows = states::counted_words().map(|word| {
        let cells = runs.iter().map(|run| {
            Some(Link::new(counts.get(run)?.get(word)?, states::tasks_href(run.0, word)))
        });
        GridCounts { state: state(word), cells: cells.collect() }
    });
    rows.filter(|row| row.cells.iter().any(Option::is_some)).collect()
}
