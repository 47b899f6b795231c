//! Other schedulers: their status, and their pushes.

use landfall_engine::now;
use landfall_engine::observed::{Push, Pushed};
use landfall_project::OPENLINEAGE;
use landfall_sources::openlineage::read_event;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::Role;
use crate::access::policy::{Operator, Viewer, WritesPrivately};
use crate::{AppError, Call, Context, Page, Paging, Result};

/// A scheduler whose workflows Landfall observes.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Source {
    pub name: String,
    /// `airflow`, `openlineage` or `push`.
    pub kind: String,
    pub workflows: usize,
    #[schema(format = DateTime)]
    pub heard_at: Option<String>,
    /// Whether the source has been silent for longer than its `stale_after`.
    pub stale: bool,
    /// The error of the last poll.
    pub problem: Option<String>,
    /// Declarations that match nothing in the source, and names that the source cannot use.
    pub warnings: Vec<String>,
}

impl Source {
    pub(super) async fn all(call: &Context) -> Result<Vec<Self>> {
        let (statuses, view) = (call.engine().source_statuses().await?, call.view());
        let sources = statuses.into_iter().map(|status| Self {
            stale: status.is_stale(now()),
            kind: match &*status.name {
                _ if status.is_airflow => "airflow",
                OPENLINEAGE => OPENLINEAGE,
                _ => "push",
            }
            .to_owned(),
            name: status.name,
            workflows: status.workflows,
            heard_at: status.heard_at.map(|at| view.time(at)),
            problem: status.problem.map(|problem| view.text(&problem)),
            warnings: status.warnings.iter().map(|warning| view.text(warning)).collect(),
        });
        Ok(sources.collect())
    }
}

pub async fn list_sources(call: &Call<Viewer>, paging: Paging) -> Result<Page<Source>> {
    paging.slice(Source::all(call).await?)
}

pub async fn push_to_source(
    call: &Call<Operator, WritesPrivately>,
    name: String,
    push: Push,
) -> Result<Pushed> {
    call.caller.roles.require(&Role::Operator(None), "pushing to a source")?;
    let sources = call.engine().source_statuses().await?;
    if sources.iter().any(|source| source.name == name && source.is_airflow) {
        let message = format!("`{name}` is read from Airflow, and takes no push");
        return Err(AppError::conflict(message));
    }
    let pushed = call.engine().push(call.caller.operator(), &name, push).await?;
    call.engine().record_source_contact(&name, None).await?;
    let Pushed { workflows, runs, attempts, .. } = pushed;
    call.audit_detail(format!("workflows: {workflows}, runs: {runs}, attempts: {attempts}"));
    Ok(pushed)
}

pub async fn record_lineage_event(
    call: &Call<Operator, WritesPrivately>,
    event: serde_json::Value,
) -> Result<Pushed> {
    call.caller.roles.require(&Role::Operator(None), "sending OpenLineage events")?;
    let event = read_event(&event).map_err(|cause| format!("the event is not valid: {cause}"));
    let Some(mut event) = event.map_err(AppError::invalid)? else { return Ok(Pushed::default()) };
    let view = call.view();
    event.facets.error = event.facets.error.map(|message| view.text(&message));
    call.audit_detail(view.text(&format!("job `{}`, run {}", event.job.name, event.id)));
    Ok(call.engine().observe_job(call.caller.operator(), event).await?)
}
