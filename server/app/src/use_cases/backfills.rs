//! Backfills: running a workflow for past business dates.

use std::collections::BTreeMap;

use jiff::civil::Date;
pub use landfall_engine::Existing;
use landfall_engine::{self as engine, Command, Reply};
use landfall_store::{self as store, BackfillKey};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::clear::{Affected, Outcome, release_choice, submit_for_outcome};
use super::runs::Parameter;
use crate::access::policy::{Operator, Viewer, Writes};
use crate::parse::optional_date;
use crate::{AppError, Call, Context, Page, Paging, Result};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewBackfill {
    /// The first business date. Both dates are required, unless `passed_over` is set.
    #[schema(format = Date)]
    pub from: Option<String>,
    /// The last business date, included.
    #[schema(format = Date)]
    pub to: Option<String>,
    /// Run only the skipped (`passed_over`) ticks, oldest first.
    #[serde(default)]
    pub passed_over: bool,
    /// By default the newest date goes first.
    #[serde(default)]
    pub oldest_first: bool,
    #[serde(default)]
    pub existing: Existing,
    /// The release to run: `latest` (the default), `original`, or a release's id.
    pub release: Option<String>,
    /// Agree to repeat the tasks that say `rerun: confirm`, or would append rows twice.
    #[serde(default)]
    pub confirm: bool,
    /// Report what would happen, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
    /// The `preview` from a dry run. The request is refused if its effects have changed since.
    /// Defaults to the caller's dry run of the same request in the last hour.
    pub preview: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct BackfillStart {
    /// Null after a dry run.
    pub id: Option<i64>,
    /// The number of ticks that run for the first time, including skipped ones.
    pub new_runs: u32,
    pub reopened_runs: u32,
    /// The number of existing runs left unchanged.
    pub kept_runs: u32,
    /// The affected instances of existing runs.
    pub affected: Vec<Affected>,
    /// After a dry run, the tasks of the new runs that need `confirm`, as `workflow/task`.
    pub unconfirmed: Vec<String>,
    /// Whether the runs wait until the workflow is resumed.
    #[serde(default)]
    pub held_by_pause: bool,
    /// New runs have the defaults. A run that is repeated keeps what it was given.
    #[serde(default)]
    pub params: Vec<Parameter>,
    /// After a dry run, the `preview` value to send with the real request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Backfill {
    pub id: i64,
    pub workflow: String,
    #[schema(format = Date)]
    pub from: String,
    #[schema(format = Date)]
    pub to: String,
    pub oldest_first: bool,
    /// The number of runs in each state.
    pub runs: BTreeMap<String, u32>,
    #[schema(format = DateTime)]
    pub created_at: String,
    pub created_by: String,
    #[schema(format = DateTime)]
    pub cancelled_at: Option<String>,
}

impl Backfill {
    async fn all(backfills: Vec<store::Backfill>, call: &Context) -> Result<Vec<Self>> {
        let ids: Vec<_> = backfills.iter().map(|backfill| backfill.id).collect();
        let (progress, zone) = (call.store().backfill_progress(&ids).await?, call.zone());
        let each = backfills.into_iter().map(|backfill| {
            let own = progress.iter().filter(|(id, ..)| *id == backfill.id);
            Self {
                runs: own.map(|(_, state, count)| (state.to_string(), *count)).collect(),
                id: backfill.id.0,
                workflow: backfill.workflow,
                from: backfill.first_ds.to_string(),
                to: backfill.last_ds.to_string(),
                oldest_first: backfill.oldest_first,
                created_at: backfill.created_at.rfc3339(&zone),
                created_by: backfill.created_by,
                cancelled_at: backfill.cancelled_at.map(|at| at.rfc3339(&zone)),
            }
        });
        Ok(each.collect())
    }
}

pub async fn start_backfill(
    call: &Call<Operator, Writes>,
    workflow: String,
    new: NewBackfill,
) -> Result<BackfillStart> {
    let bound = |name, text, widest| {
        let missing = || AppError::invalid(format!("give `{name}`, or set `passed_over`"));
        optional_date(name, text)?.or(new.passed_over.then_some(widest)).ok_or_else(missing)
    };
    let backfill = engine::Backfill {
        workflow,
        first: bound("from", new.from, Date::ZERO)?,
        last: bound("to", new.to, Date::MAX)?,
        passed_over: new.passed_over,
        preview: new.preview,
        oldest_first: new.oldest_first,
        existing: new.existing,
        release: release_choice(new.release)?,
        confirm: new.confirm,
        dry_run: new.dry_run,
    };
    let reply = call.engine().submit(call.caller.operator(), Command::Backfill(backfill)).await?;
    let Reply::Backfill {
        id,
        new_runs,
        reopened_runs,
        kept_runs,
        affected,
        unconfirmed,
        preview,
        is_held_by_pause: held_by_pause,
        defaults,
    } = reply
    else {
        return Err(AppError::unexpected(reply));
    };
    let (id, affected) = (id.map(|id| id.0), Affected::all(affected, &call.view()));
    let params = Parameter::all(defaults, BTreeMap::new(), &call.view());
    Ok(BackfillStart {
        id,
        new_runs,
        reopened_runs,
        kept_runs,
        affected,
        unconfirmed,
        held_by_pause,
        params,
        preview,
    })
}

pub async fn list_backfills(call: &Call<Viewer>, paging: Paging) -> Result<Page<Backfill>> {
    let rows =
        call.store().backfills(paging.after()?.map(BackfillKey), paging.fetch_limit()).await?;
    let Page { items, next } = paging.page(rows, |backfill| backfill.id);
    Ok(Page { items: Backfill::all(items, call).await?, next })
}

pub async fn get_backfill(call: &Call<Viewer>, id: i64) -> Result<Backfill> {
    let record = call.store().backfill(BackfillKey(id)).await?;
    let record = record.ok_or_else(|| AppError::not_found(format!("there is no backfill {id}")))?;
    Ok(Backfill::all(vec![record], call).await?.remove(0))
}

pub async fn cancel_backfill(call: &Call<Operator, Writes>, id: i64) -> Result<Outcome> {
    submit_for_outcome(call, Command::CancelBackfill { backfill: BackfillKey(id) }).await
}
