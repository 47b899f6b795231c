//! Triggering and listing runs.

use std::collections::BTreeMap;

use landfall_engine::{self as engine, Command, Reply};
use landfall_model::state::RunState;
use landfall_store::{self as store, BackfillKey, Origin, RunFilter, RunKey};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::access::policy::{Operator, Viewer, Writes};
use crate::context::ReplyFormatter;
use crate::parse::optional_date;
use crate::{AppError, Call, Context, Page, Paging, Result};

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
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RunQuery {
    pub workflow: Option<String>,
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
}

impl Run {
    pub(crate) fn of(run: store::Run, view: &ReplyFormatter) -> Self {
        let started_by = run.events.last().map(|last| match run.events.len() {
            1 => view.text(&last.to_string()),
            count => view.text(&format!("{count} events, the last of them {last}")),
        });
        Self {
            started_by,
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
    Trigger { ds, params, alone }: Trigger,
) -> Result<Run> {
    let trigger = engine::Trigger { workflow, ds: optional_date("ds", ds)?, params, alone };
    started(call, call.engine().submit(call.caller.operator(), Command::Trigger(trigger)).await?)
}

/// Converts the leader's reply to a command that starts a run.
pub(super) fn started(call: &Context, reply: Reply) -> Result<Run> {
    let Reply::Run(run) = reply else { return Err(AppError::unexpected(reply)) };
    call.audit_detail(format!("run {}", run.id));
    Ok(Run::of(run, &call.view()))
}

pub async fn list_runs(call: &Call<Viewer>, query: RunQuery, paging: Paging) -> Result<Page<Run>> {
    let filter = RunFilter {
        workflow: query.workflow,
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
    Ok(paging.page(runs, |run| run.id).map(|run| Run::of(run, &view)))
}

pub async fn get_run(call: &Call<Viewer>, id: i64) -> Result<Run> {
    Ok(Run::of(stored(call, id).await?, &call.view()))
}

pub(super) async fn stored(call: &Context, id: i64) -> Result<store::Run> {
    let run = call.store().run(RunKey(id)).await?;
    run.ok_or_else(|| AppError::not_found(format!("there is no run {id}")))
}
