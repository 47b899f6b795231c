//! Listing and explaining instances.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::str::FromStr;

use landfall_engine::{self as engine, Why};
use landfall_model::state::InstanceState;
use landfall_model::time::Moment;
use landfall_scheduler::fan_out::split_item_name;
use landfall_store::{self as store, InstanceFilter, RunKey, Stop};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::interventions::Intervention;
use super::overview::{Stopping, failure_rank};
use super::runs::stored;
use crate::access::policy::Viewer;
use crate::context::ReplyFormatter;
use crate::{Call, Page, Paging, Result, Search};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Instance {
    pub run: i64,
    pub workflow: String,
    pub task: String,
    #[schema(format = Date)]
    pub ds: String,
    #[schema(format = DateTime)]
    pub scheduled_at: String,
    pub owner: Option<String>,
    /// `waiting`, `running`, `success`, `skipped`, `blocked`, `cancelled` or `failed`.
    pub state: String,
    /// `task` in the same run, or `workflow/task`.
    pub upstream: Vec<String>,
    /// The number of the latest attempt.
    pub attempts: u32,
    /// Whether a clear, a mark or a kill has put that attempt's outcome out of date.
    #[serde(default)]
    pub attempt_superseded: bool,
    /// Its attempt has been told to stop, and is `running` until it has exited.
    #[serde(default)]
    pub stopping: bool,
    /// Null unless someone killed or marked it, and nobody has cleared it since.
    pub intervention: Option<Intervention>,
    #[schema(format = DateTime)]
    pub deadline: Option<String>,
    #[schema(format = DateTime)]
    pub ended_at: Option<String>,
    /// Why the instance is waiting, blocked or skipped. Only set by the routes that explain it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<Wait>,
}

/// Why an instance has not started. The optional keys depend on the reason.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Wait {
    /// `tick`, `upstream`, `upstream_failed`, `missing_run`, `cycle`, `retry_delay`, `deferred`,
    /// `paused`, `observed`, `run_limit`, `pool_too_small`, `pool_full`, `gathering`, `no_worker`,
    /// `queue_full`, `no_memory`, `workers_unwell` or `starting`. For a skipped instance,
    /// `condition_false` or `upstream_skipped`.
    pub reason: String,
    /// The reason as a sentence.
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(format = DateTime)]
    pub until: Option<String>,
    /// The instances that it waits for or is blocked by.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub instances: Vec<InstanceName>,
    /// The runs that count against the workflow's `max_active_runs`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// How many instances get those slots first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ahead: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct InstanceName {
    pub workflow: String,
    pub task: String,
    /// Null if the run does not exist yet.
    pub run: Option<i64>,
    #[schema(format = DateTime)]
    pub scheduled_at: Option<String>,
    /// Whether the workflow is paused. Only for the pages: API clients read `message`.
    #[serde(skip)]
    pub paused: bool,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct InstanceQuery {
    pub run: Option<i64>,
    pub workflow: Option<String>,
    pub task: Option<String>,
    #[param(value_type = Option<String>)]
    pub state: Option<InstanceState>,
    pub owner: Option<String>,
    /// A part of `workflow/task`, in any case.
    pub search: Option<String>,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TaskQuery {
    #[param(value_type = Option<String>)]
    pub state: Option<InstanceState>,
    /// A part of the task's name or of `workflow/task`, in any case.
    pub search: Option<String>,
    /// List the failed instances first, then the cancelled, and then the blocked.
    pub failures_first: Option<bool>,
}

impl Instance {
    fn of(
        instance: store::Instance,
        run: &store::Run,
        why: Option<Why>,
        stopping: &Stopping,
        view: &ReplyFormatter,
    ) -> Self {
        use InstanceState::{Blocked, PassedOver, Running, Skipped, Success, Waiting};
        // A kill that came too late to stop a success changed nothing.
        let intervention = (instance.intervention)
            .filter(|record| record.action != Stop::Kill || instance.state != Success);
        let is_superseded = match instance.state {
            Running => false,
            // It keeps these between retries, and a clear resets them.
            Waiting => instance.failures == 0 && instance.not_before.is_none(),
            Blocked | Skipped | PassedOver => true,
            _ => intervention.is_some(),
        };
        Self {
            attempt_superseded: instance.attempts > 0 && is_superseded,
            stopping: stopping.includes(run.id, &instance.task, instance.state),
            intervention: intervention.map(|record| Intervention::of(*record, view)),
            run: run.id.0,
            workflow: run.workflow.clone(),
            task: instance.task,
            ds: run.ds.to_string(),
            scheduled_at: view.time(run.tick),
            owner: instance.owner,
            state: instance.state.to_string(),
            upstream: instance.upstream,
            attempts: instance.attempts,
            deadline: instance.deadline.map(|at| view.time(at)),
            ended_at: instance.ended_at.map(|at| view.time(at)),
            why: why.map(|why| Wait::of(why, view)),
        }
    }
}

impl Wait {
    fn of(why: Why, view: &ReplyFormatter) -> Self {
        let reason = serde_json::json!(why)["reason"].as_str().unwrap_or_default().to_owned();
        let message = why.sentence(&|at| view.time(Moment(at.0.div_euclid(1000) * 1000)));
        let mut wait = Self { reason, message, ..Self::default() };
        let named = |name: engine::InstanceName| InstanceName {
            workflow: name.workflow,
            task: name.task,
            run: name.run.map(|run| run.0),
            scheduled_at: name.scheduled_at.map(|at| view.time(at)),
            paused: name.paused,
        };
        match why {
            Why::Tick { at: until } | Why::RetryDelay { until } | Why::Deferred { until } => {
                wait.until = Some(view.time(until));
            }
            Why::Upstream { unmet: all }
            | Why::UpstreamSkipped { skipped: all }
            | Why::UpstreamFailed { failed: all } => {
                wait.instances = all.into_iter().map(named).collect();
            }
            Why::MissingRun { workflow, task, .. } => {
                wait.instances.push(InstanceName { workflow, task, ..Default::default() });
            }
            Why::RunLimit { active } => wait.runs = active.iter().map(|run| run.0).collect(),
            Why::SerialTask { current } => wait.instances = vec![named(current)],
            Why::PoolTooSmall { pool } => wait.pool = Some(pool),
            Why::PoolFull { pool, ahead } => (wait.pool, wait.ahead) = (Some(pool), Some(ahead)),
            Why::Gathering { pool, more_urgent } => {
                (wait.pool, wait.instances) = (Some(pool), vec![named(more_urgent)]);
            }
            Why::NoWorker { queue } | Why::WorkersUnwell { queue } => wait.queue = Some(queue),
            Why::QueueFull { queue, ahead } => {
                (wait.queue, wait.ahead) = (Some(queue), Some(ahead))
            }
            _ => {}
        }
        wait
    }
}

/// A run and a position in it, as a cursor.
struct Cursor(RunKey, u32);

impl FromStr for Cursor {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (run, position) = text.split_once('.').unwrap_or_default();
        Ok(Self(RunKey(run.parse()?), position.parse()?))
    }
}

pub async fn list_instances(
    call: &Call<Viewer>,
    InstanceQuery { run, workflow, task, state, owner, search }: InstanceQuery,
    paging: Paging,
) -> Result<Page<Instance>> {
    let search = Search::new(search.as_deref())?.map(Search::into_text);
    let filter = InstanceFilter { run: run.map(RunKey), workflow, task, state, owner, search };
    let after = paging.after()?.map(|Cursor(run, position)| (run, position));
    let instances = call.store().instances(&filter, after, paging.fetch_limit()).await?;
    let Page { items, next } =
        paging.page(instances, |instance| format!("{}.{}", instance.run, instance.position));
    let (mut runs, view) = (HashMap::new(), call.view());
    for instance in &items {
        if let Entry::Vacant(entry) = runs.entry(instance.run) {
            entry.insert(call.store().run(instance.run).await?);
        }
    }
    let stopping = Stopping::read(call).await?;
    // Retention may have deleted a run in the meantime.
    let items = items.into_iter().filter_map(|instance| {
        let run = runs[&instance.run].as_ref()?;
        Some(Instance::of(instance, run, None, &stopping, &view))
    });
    Ok(Page { items: items.collect(), next })
}

pub async fn explain_run(
    call: &Call<Viewer>,
    id: i64,
    TaskQuery { state, search, failures_first }: TaskQuery,
    paging: Paging,
) -> Result<Page<Instance>> {
    let (run, search) = (stored(call, id).await?, Search::new(search.as_deref())?);
    let mut all = call.engine().why(run.id, None).await?;
    // The items of a run-time list are stored after all tasks, and belong next to their own.
    let positions: HashMap<_, _> =
        all.iter().map(|(own, _)| (own.task.clone(), own.position)).collect();
    all.retain(|(own, _)| {
        state.is_none_or(|state| state == own.state)
            && search.as_ref().is_none_or(|search| search.matches_task(&run.workflow, &own.task))
    });
    all.sort_by_cached_key(|(own, _)| {
        let list = split_item_name(&own.task).and_then(|(list, _)| positions.get(list));
        let rank = (failures_first == Some(true)).then(|| failure_rank(own.state));
        (rank, list.copied().unwrap_or(own.position), own.position)
    });
    let (stopping, view) = (Stopping::read(call).await?, call.view());
    Ok(paging.slice(all)?.map(|(own, why)| Instance::of(own, &run, why, &stopping, &view)))
}

pub async fn explain_instance(call: &Call<Viewer>, (id, task): (i64, String)) -> Result<Instance> {
    let run = stored(call, id).await?;
    let (instance, why) = call.engine().why(run.id, Some(&task)).await?.remove(0);
    Ok(Instance::of(instance, &run, why, &Stopping::read(call).await?, &call.view()))
}
