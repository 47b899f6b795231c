//! Triggering and listing runs.

use std::collections::BTreeMap;

use landfall_engine::{self as engine, Command, Reply};
use landfall_model::state::RunState;
use landfall_model::time::Millis;
use landfall_store::{self as store, BackfillKey, Origin, RunFilter, RunKey};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::access::policy::{Operator, Viewer, Writes};
use crate::context::ReplyFormatter;
use crate::parse::optional_date;
use crate::{AppError, Call, Context, Page, Paging, Result, Search};

const MAX_EXISTING_RUNS: u32 = 10;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub id: i64,
    pub workflow: String,
    /// `waiting`, `running`, `success`, `failed`, `cancelled`, or `passed_over` for a missed tick
    /// that was not run.
    pub state: String,
    /// The run's tick, or when a person or an event started it.
    #[schema(format = DateTime)]
    pub scheduled_at: String,
    #[schema(format = DateTime)]
    pub period_start: String,
    #[schema(format = DateTime)]
    pub period_end: String,
    /// The business date.
    #[schema(format = Date)]
    pub ds: String,
    /// `schedule`, `backfill`, `hand`, `event`, `alone` or `test`.
    pub origin: String,
    /// The event that started it, in words.
    #[serde(default)]
    pub started_by: Option<String>,
    /// The events that started it, oldest first, as its templates read them.
    #[serde(default)]
    pub events: Vec<BTreeMap<String, String>>,
    /// Negative for a test run, whose files are not published.
    pub release: i64,
    pub params: BTreeMap<String, String>,
    /// The backfill that created or last reopened the run.
    pub backfill: Option<i64>,
    #[schema(format = DateTime)]
    pub created_at: String,
    pub created_by: Option<String>,
    #[schema(format = DateTime)]
    pub started_at: Option<String>,
    #[schema(format = DateTime)]
    pub ended_at: Option<String>,
    /// How long an ended run has run, without the time between an end and a later clear or mark.
    /// A run that is repeated whole is timed afresh.
    #[serde(default)]
    pub duration_s: Option<f64>,
    /// It was killed or marked, and ends once its attempts have exited.
    #[serde(default)]
    pub stopping: bool,
    /// The number of instances in each state. Only set by the route that shows one run.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub instances: BTreeMap<String, u32>,
    /// The other scheduler that executes the run. Null for Landfall's own runs.
    pub source: Option<String>,
    /// The run's id in that scheduler. Null until reported.
    pub external_id: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Trigger {
    /// Defaults to the latest tick's business date, or to today without a schedule.
    #[schema(format = Date)]
    pub ds: Option<String>,
    /// Overrides for the parameters of the workflow's tasks.
    pub params: BTreeMap<String, String>,
    /// Ignore dependencies on other runs, and a pause.
    pub alone: bool,
    /// Report what would happen, and change nothing.
    pub dry_run: bool,
}

pub enum Triggered {
    Run(Box<Run>),
    Preview(TriggerPreview),
}

/// The run that a trigger would create.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TriggerPreview {
    #[schema(format = Date)]
    pub ds: String,
    #[schema(format = DateTime)]
    pub period_start: String,
    #[schema(format = DateTime)]
    pub period_end: String,
    /// The number of tasks.
    pub tasks: usize,
    /// Whether the run would wait until the workflow is resumed.
    pub held_by_pause: bool,
    pub params: Vec<Parameter>,
    /// The newest runs that this business date has already, up to 10.
    pub existing: Vec<Run>,
    /// Whether the date is after today, and after the latest tick's.
    #[serde(default)]
    pub in_future: bool,
    /// The runs of this period with an open failure, up to 10. A new run does not mend them.
    #[serde(default)]
    pub failed_runs: Vec<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Parameter {
    pub name: String,
    /// More than one if the tasks differ.
    pub defaults: Vec<String>,
    /// What the request gives in their place.
    pub value: Option<String>,
}

impl Parameter {
    pub(super) fn all(
        mut defaults: BTreeMap<String, Vec<String>>,
        mut given: BTreeMap<String, String>,
        view: &ReplyFormatter,
    ) -> Vec<Self> {
        for name in given.keys() {
            defaults.entry(name.clone()).or_default();
        }
        let each = defaults.into_iter().map(|(name, defaults)| Self {
            defaults: defaults.iter().map(|value| view.text(value)).collect(),
            value: given.remove(&name).map(|value| view.text(&value)),
            name,
        });
        each.collect()
    }
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RunQuery {
    pub workflow: Option<String>,
    /// A part of the workflow's name, or of a task's or its `workflow/task`, in any case.
    pub search: Option<String>,
    #[param(value_type = Option<String>)]
    pub state: Option<RunState>,
    /// Test runs are left out unless asked for.
    #[param(value_type = Option<String>)]
    pub origin: Option<Origin>,
    pub backfill: Option<i64>,
    /// The first business date.
    pub from: Option<String>,
    /// The last business date, included.
    pub to: Option<String>,
    /// List the latest business date first, instead of the newest run.
    pub by_date: Option<bool>,
}

impl Run {
    pub(crate) fn of(run: store::Run, view: &ReplyFormatter) -> Self {
        let started_by = run.events.last().map(|last| match run.events.len() {
            1 => view.text(&last.to_string()),
            count => view.text(&format!("{count} events, the last of them {last}")),
        });
        Self {
            started_by,
            duration_s: run.duration().map(Millis::as_seconds),
            stopping: false,
            instances: BTreeMap::new(),
            events: run.event_values().into_iter().map(|values| view.values(values)).collect(),
            period_end: view.time(run.period().period_end),
            id: run.id.0,
            workflow: run.workflow,
            state: run.state.to_string(),
            scheduled_at: view.time(run.tick),
            period_start: view.time(run.period_start),
            ds: run.ds.to_string(),
            origin: run.origin.to_string(),
            release: run.release.0,
            params: view.values(run.params),
            backfill: run.backfill.map(|backfill| backfill.0),
            created_at: view.time(run.created_at),
            created_by: run.created_by,
            source: run.source,
            external_id: run.external_id,
            started_at: run.started_at.map(|at| view.time(at)),
            ended_at: run.ended_at.map(|at| view.time(at)),
        }
    }
}

pub async fn trigger_run(
    call: &Call<Operator, Writes>,
    workflow: String,
    Trigger { ds, params, alone, dry_run }: Trigger,
) -> Result<Triggered> {
    let trigger = engine::Trigger { workflow, ds: optional_date("ds", ds)?, params, alone };
    let submit = |command| call.engine().submit(call.caller.operator(), command);
    if !dry_run {
        let run = started(call, submit(Command::Trigger(trigger)).await?)?;
        return Ok(Triggered::Run(Box::new(run)));
    }
    let reply = submit(Command::PreviewTrigger(trigger.clone())).await?;
    let Reply::TriggerPreview(preview) = reply else { return Err(AppError::unexpected(reply)) };
    let failed_runs = failures_of_period(call, &trigger.workflow, &preview).await?;
    let (workflow, ds) = (Some(trigger.workflow), Some(preview.ds));
    let same_date = RunFilter { workflow, first_ds: ds, last_ds: ds, ..RunFilter::default() };
    let existing = call.store().runs(&same_date, None, MAX_EXISTING_RUNS).await?;
    let view = call.view();
    Ok(Triggered::Preview(TriggerPreview {
        ds: preview.ds.to_string(),
        period_start: view.time(preview.period_start),
        period_end: view.time(preview.period_end),
        tasks: preview.tasks,
        in_future: preview.is_future,
        failed_runs,
        held_by_pause: preview.is_held_by_pause,
        params: Parameter::all(preview.defaults, trigger.params, &view),
        existing: existing.into_iter().map(|run| Run::of(run, &view)).collect(),
    }))
}

async fn failures_of_period(
    call: &Context,
    workflow: &str,
    new: &engine::TriggerPreview,
) -> Result<Vec<i64>> {
    let mut ids = Vec::new();
    for failure in call.store().open_failures(vec![workflow.to_owned()]).await? {
        if failure.ds == new.ds && ids.len() < MAX_EXISTING_RUNS as usize {
            let period = stored(call, failure.run.0).await?.period();
            if period.period_start < new.period_end && new.period_start < period.period_end {
                ids.push(failure.run.0);
            }
        }
    }
    Ok(ids)
}

/// Converts the leader's reply to a command that starts a run.
pub(super) fn started(call: &Context, reply: Reply) -> Result<Run> {
    let Reply::Run(run) = reply else { return Err(AppError::unexpected(reply)) };
    call.audit_detail(format!("run {}", run.id));
    Ok(Run::of(run, &call.view()))
}

pub async fn list_runs(call: &Call<Viewer>, query: RunQuery, paging: Paging) -> Result<Page<Run>> {
    let among = match Search::new(query.search.as_deref())? {
        Some(search) => Some(workflows_found(call, &search).await?),
        None => None,
    };
    let filter = RunFilter {
        workflow: query.workflow,
        among,
        by_date: query.by_date.unwrap_or(false),
        state: query.state,
        origin: query.origin,
        backfill: query.backfill.map(BackfillKey),
        first_ds: optional_date("from", query.from)?,
        last_ds: optional_date("to", query.to)?,
        ..RunFilter::default()
    };
    let runs =
        call.store().runs(&filter, paging.after()?.map(RunKey), paging.fetch_limit()).await?;
    let view = call.view();
    let mut page = paging.page(runs, |run| run.id).map(|run| Run::of(run, &view));
    note_stopping(call, page.items.iter_mut().collect()).await?;
    Ok(page)
}

/// Includes the workflows that have been removed, whose runs remain.
async fn workflows_found(call: &Context, search: &Search) -> Result<Vec<String>> {
    let (known, project) = (call.store().workflow_states().await?, call.project());
    let known = known.into_iter().map(|state| state.name).filter(|name| search.matches(name));
    let current = project.iter().flat_map(|project| project.definitions.workflows.values());
    let current = current.filter(|workflow| search.matches_workflow(workflow));
    Ok(known.chain(current.map(|workflow| workflow.name.clone())).collect())
}

pub(super) async fn note_stopping(call: &Context, runs: Vec<&mut Run>) -> Result<()> {
    if runs.iter().any(|run| run.ended_at.is_none()) {
        let stopping = call.store().stopping_runs().await?;
        for run in runs {
            run.stopping = run.ended_at.is_none() && stopping.contains(&RunKey(run.id));
        }
    }
    Ok(())
}

pub async fn get_run(call: &Call<Viewer>, id: i64) -> Result<Run> {
    let mut run = Run::of(stored(call, id).await?, &call.view());
    note_stopping(call, vec![&mut run]).await?;
    let counts = call.store().instance_counts(&[RunKey(id)]).await?.into_iter();
    run.instances = counts.map(|(_, state, count)| (state.to_string(), count)).collect();
    Ok(run)
}

pub(super) async fn stored(call: &Context, id: i64) -> Result<store::Run> {
    let run = call.store().run(RunKey(id)).await?;
    run.ok_or_else(|| AppError::not_found(format!("there is no run {id}")))
}
