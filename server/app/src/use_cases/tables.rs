//! Tables: who writes and reads each, when it landed and will land, and what waits for it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use landfall_engine::now;
use landfall_live::LiveForecast;
use landfall_model::time::Moment;
use landfall_scheduler::table_graph::{Direction, NoSuchTable, TableGraph, TableNode, TaskRef};
use landfall_store::{Landing, OutcomeFilter};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::forecast::resume;
use super::table_forecast::{ExpectedLanding, Impact, TableForecast};
use crate::access::policy::Viewer;
use crate::{AppError, Call, Context, Page, Paging, Result, Search};

/// How far back a table's record goes.
const MAX_RUNS: u32 = 60;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Table {
    /// The name, or `connection:name` if several connections hold a table of that name.
    pub id: String,
    pub name: String,
    pub connection: Option<String>,
    /// The owner of the task that writes it last.
    pub owner: Option<String>,
    /// Each as `workflow/task`.
    pub writers: Vec<String>,
    pub readers: Vec<String>,
    /// Whether a writer or a reader has SQL that was not understood.
    pub lineage_unknown: bool,
    /// When a writer last succeeded.
    #[schema(format = DateTime)]
    pub last_landed_at: Option<String>,
    /// Set while a recent run of a writer has not succeeded, and no later one has.
    pub failure: Option<TableFailure>,
    /// Null if no writer is unfinished or due within 24 hours.
    pub next: Option<ExpectedLanding>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TableFailure {
    pub workflow: String,
    pub task: String,
    pub run: i64,
    /// `failed`, `blocked` or `cancelled`.
    pub state: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TableDetail {
    #[serde(flatten)]
    pub table: Table,
    /// The tables that it is built from, the nearest first.
    pub upstream: Vec<RelatedTable>,
    /// The tables that are built from it, the nearest first.
    pub downstream: Vec<RelatedTable>,
    /// What is late if its next landing is: SLAs first, and the least slack first.
    pub impact: Vec<Impact>,
    /// The latest successes of its writers, newest tick first.
    pub landings: Vec<TableLanding>,
    /// Of the last 60 ticks with a deadline, those at which every writer was on time.
    pub slas_met: usize,
    pub slas_missed: usize,
    /// The project's tasks with SQL that was not understood. Any of them may touch this table.
    pub unknown_tasks: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RelatedTable {
    pub id: String,
    /// How many tasks lie between the two tables.
    pub steps: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TableLanding {
    pub workflow: String,
    pub task: String,
    /// Null for an imported attempt.
    pub run: Option<i64>,
    #[schema(format = DateTime)]
    pub scheduled_at: String,
    #[schema(format = DateTime)]
    pub landed_at: String,
    pub deadline: Option<String>,
    /// The rows that the task counted, over all that it wrote.
    pub rows: Option<u64>,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TableQuery {
    /// A part of the table's id or of a writer's `workflow/task`, in any case.
    pub search: Option<String>,
    pub owner: Option<String>,
    /// Only the tables whose SLA is at risk or whose writer is stuck, or only the others.
    pub in_trouble: Option<bool>,
}

pub async fn list_tables(
    call: &Call<Viewer>,
    query: TableQuery,
    paging: Paging,
) -> Result<Page<Table>> {
    let Some(project) = call.project() else { return paging.slice([]) };
    let (graph, view) = (project.tables(), call.view());
    let live = if graph.tables().is_empty() { None } else { live_forecast(call).await };
    let forecast = live.as_deref().map(|live| TableForecast::new(live, &view));
    let next = |node| forecast.as_ref().and_then(|forecast| forecast.next(node));
    let failures = Failures::read(call).await?;
    let is_in_trouble =
        |node| failures.of(node).is_some() || next(node).is_some_and(|next| next.is_in_trouble());
    let selected = query
        .select(graph)?
        .filter(|&node| query.in_trouble.is_none_or(|wanted| wanted == is_in_trouble(node)));
    let (Page { items: nodes, next: cursor }, mut items) = (paging.slice(selected)?, Vec::new());
    for node in nodes {
        let last_landed_at = last_landing(call, node).await?.map(|at| view.time(at));
        items.push(Table {
            last_landed_at,
            failure: failures.of(node),
            next: next(node),
            ..Table::of(node)
        });
    }
    Ok(Page { items, next: cursor })
}

pub async fn get_table(call: &Call<Viewer>, name: String) -> Result<TableDetail> {
    let project = call.project().ok_or_else(|| NoSuchTable::Unknown(name.clone()))?;
    let (graph, view) = (project.tables(), call.view());
    let node = graph.find(&name)?;
    let mut detail = TableDetail::of(graph, node);
    if let Some(live) = live_forecast(call).await {
        let forecast = TableForecast::new(&live, &view);
        (detail.table.next, detail.impact) = (forecast.next(node), forecast.impact(graph, node));
    }
    detail.table.last_landed_at = last_landing(call, node).await?.map(|at| view.time(at));
    detail.table.failure = Failures::read(call).await?.of(node);
    let mut landings = Vec::new();
    for writer in &node.writers {
        landings
            .extend(call.store().landings_of(&writer.workflow.name, &writer.name, MAX_RUNS).await?);
    }
    (detail.slas_met, detail.slas_missed) = sla_record(call, node, &landings).await?;
    landings.sort_by_key(|landing| Reverse((landing.scheduled_at, landing.ended_at)));
    let landings = landings.into_iter().take(MAX_RUNS as usize).map(|landing| TableLanding {
        workflow: landing.workflow,
        task: landing.task,
        run: landing.run.map(|run| run.0),
        scheduled_at: view.time(landing.scheduled_at),
        landed_at: view.time(landing.ended_at),
        deadline: landing.deadline.map(|at| view.time(at)),
        rows: landing.row_count,
    });
    Ok(TableDetail { landings: landings.collect(), ..detail })
}

/// The workflow and task of each writer of the tables with this name.
pub(super) fn writers_of(call: &Context, table: &str) -> Vec<(String, String)> {
    let project = call.project();
    let nodes = project.iter().flat_map(|project| project.tables().named(table));
    nodes.flat_map(|node| &node.writers).map(owned_names).collect()
}

/// Takes a list's `task` filter as a table if the project has such a table and no such task.
pub(super) fn take_table(call: &Context, task: &mut Option<String>) -> Option<String> {
    let project = call.project()?;
    let mut tasks = project.definitions.workflows.values().flat_map(|workflow| &workflow.tasks);
    task.take_if(|name| {
        !project.tables().named(name).is_empty() && tasks.all(|own| own.name != *name)
    })
}

fn owned_names(task: &TaskRef) -> (String, String) {
    (task.workflow.name.clone(), task.name.clone())
}

/// Without a forecast, the tables are still listed.
async fn live_forecast(call: &Context) -> Option<Arc<LiveForecast>> {
    Some(resume(call, &Paging::first(1)).await.ok()?.0)
}

async fn last_landing(call: &Context, node: &TableNode) -> Result<Option<Moment>> {
    let mut last = None;
    for writer in &node.writers {
        last = last.max(call.store().last_landing_of(&writer.workflow.name, &writer.name).await?);
    }
    Ok(last)
}

/// Counts the ticks that were met and missed. Imported landings count where no outcome is stored.
async fn sla_record(
    call: &Context,
    node: &TableNode,
    landings: &[Landing],
) -> Result<(usize, usize)> {
    let among = Some(node.writers.iter().map(owned_names).collect());
    let filter = OutcomeFilter { among, ..OutcomeFilter::default() };
    let limit = MAX_RUNS.saturating_mul(node.writers.len() as u32);
    let (mut by_tick, mut imported) = (BTreeMap::new(), BTreeMap::new());
    for outcome in call.store().sla_outcomes(&filter, None, limit).await? {
        *by_tick.entry(outcome.scheduled_at).or_insert(true) &= outcome.is_met();
    }
    for landing in landings.iter().filter(|landing| landing.run.is_none()) {
        if let Some(deadline) = landing.deadline {
            *imported.entry(landing.scheduled_at).or_insert(true) &= landing.ended_at <= deadline;
        }
    }
    imported.extend(by_tick);
    let latest = imported.into_values().rev().take(MAX_RUNS as usize);
    let (met, missed): (Vec<_>, Vec<_>) = latest.partition(|&is_met| is_met);
    Ok((met.len(), missed.len()))
}

/// The latest failure of each task, by workflow and task. The forecast forgets a run that has ended.
struct Failures(HashMap<(String, String), TableFailure>);

impl Failures {
    /// Goes back as far as alerts do.
    async fn read(call: &Context) -> Result<Self> {
        let Some(project) = call.project() else { return Ok(Self(HashMap::new())) };
        let since = now() - project.settings.monitoring.keep_firing;
        let later = call.store().later_successes(since).await?.into_iter();
        let later: HashMap<_, _> =
            later.map(|(workflow, task, at)| ((workflow, task), at)).collect();
        let all = call.store().failed_instances(since, now()).await?.into_iter();
        let open = all.filter(|own| !own.is_backfill).filter_map(|own| {
            let name = (own.workflow.clone(), own.task.clone());
            let (run, state) = (own.run.0, own.state.to_string());
            let failure = TableFailure { workflow: own.workflow, task: own.task, run, state };
            later.get(&name).is_none_or(|&tick| tick <= own.tick).then_some((name, failure))
        });
        Ok(Self(open.collect()))
    }

    fn of(&self, node: &TableNode) -> Option<TableFailure> {
        node.writers.iter().find_map(|writer| self.0.get(&owned_names(writer))).cloned()
    }
}

impl TableQuery {
    /// Applies the filters that need no forecast.
    pub fn select<'a>(
        &'a self,
        graph: &'a TableGraph,
    ) -> Result<impl Iterator<Item = &'a TableNode>> {
        let search = Search::new(self.search.as_deref())?;
        Ok(graph.tables().iter().filter(move |node| {
            search.as_ref().is_none_or(|search| search.matches_table(node))
                && (self.owner.is_none() || self.owner.as_deref() == node.owner())
        }))
    }
}

impl Table {
    /// Has only what the definitions say, and no times.
    pub fn of(node: &TableNode) -> Self {
        Self {
            id: node.id.clone(),
            name: node.table.name.clone(),
            connection: node.table.connection.clone(),
            owner: node.owner().map(str::to_owned),
            writers: node.writers.iter().map(ToString::to_string).collect(),
            readers: node.readers.iter().map(ToString::to_string).collect(),
            lineage_unknown: node.is_partly_unknown(),
            last_landed_at: None,
            failure: None,
            next: None,
        }
    }
}

impl TableDetail {
    /// Has only what the definitions say, and no times.
    pub fn of(graph: &TableGraph, node: &TableNode) -> Self {
        let [upstream, downstream] =
            [Direction::Upstream, Direction::Downstream].map(|direction| {
                let reachable = graph.reachable(node, direction).into_iter();
                reachable
                    .map(|(other, steps)| RelatedTable { id: other.id.clone(), steps })
                    .collect()
            });
        Self {
            table: Table::of(node),
            upstream,
            downstream,
            impact: Vec::new(),
            landings: Vec::new(),
            slas_met: 0,
            slas_missed: 0,
            unknown_tasks: graph.unknown().iter().map(ToString::to_string).collect(),
        }
    }
}

impl From<NoSuchTable> for AppError {
    fn from(error: NoSuchTable) -> Self {
        match error {
            NoSuchTable::Unknown(_) => Self::not_found(error),
            NoSuchTable::Ambiguous(_) => Self::invalid(error),
        }
    }
}
