//! Other schedulers: how each is doing, and the route by which one pushes what it has done.

use axum::Extension;
use axum::extract::State;
use landfall_engine::now;
use landfall_engine::observed::{Push, Pushed};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::access::{Caller, RequiredRole, Role};
use crate::audit::Detail;
use crate::error::{ApiError, Result};
use crate::extract::{Json, Path};
use crate::paging::Paging;
use crate::route::Route;
use crate::{Api, Page};

const MAX_PUSH_BYTES: usize = 16 << 20;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(RequiredRole::Viewer, routes!(list_sources)),
        Route::new(RequiredRole::Operator, routes!(push_to_source))
            .confidential()
            .max_body_bytes(MAX_PUSH_BYTES),
    ]
}

/// A scheduler whose workflows Landfall observes.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Source {
    pub name: String,
    /// `airflow` or `push`.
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
    pub(super) async fn all(api: &Api) -> Result<Vec<Self>> {
        let (statuses, view) = (api.engine().source_statuses().await?, api.view());
        let sources = statuses.into_iter().map(|status| Self {
            stale: status.is_stale(now()),
            name: status.name,
            kind: if status.is_airflow { "airflow" } else { "push" }.to_owned(),
            workflows: status.workflows,
            heard_at: status.heard_at.map(|at| view.time(at)),
            problem: status.problem.map(|problem| view.text(&problem)),
            warnings: status.warnings,
        });
        Ok(sources.collect())
    }
}

/// List the schedulers that are observed
#[utoipa::path(get, path = "/api/v1/sources", tag = "sources", params(Paging),
    responses((status = OK, description = "By name", body = Page<Source>)))]
async fn list_sources(State(api): State<Api>, paging: Paging) -> Result<Json<Page<Source>>> {
    Ok(Json(paging.slice(Source::all(&api).await?)?))
}

/// Push another scheduler's workflows, runs and attempts
///
/// It is applied whole or not at all, and the same again changes nothing. An empty one says that
/// the scheduler is alive.
#[utoipa::path(post, path = "/api/v1/sources/{name}/push", tag = "sources",
    params(("name" = String, Path)), request_body = Push,
    responses((status = OK, description = "What it changed", body = Pushed)))]
async fn push_to_source(
    State(api): State<Api>,
    caller: Caller,
    Path(name): Path<String>,
    Json(push): Json<Push>,
) -> Result<(Extension<Detail>, Json<Pushed>)> {
    caller.roles.require(&Role::Operator(None), "pushing to a source")?;
    if api
        .engine()
        .source_statuses()
        .await?
        .iter()
        .any(|source| source.name == name && source.is_airflow)
    {
        return Err(ApiError::conflict(format!(
            "`{name}` is read from Airflow, and takes no push"
        )));
    }
    let pushed = api.engine().push(caller.operator(), &name, push).await?;
    api.engine().record_source_contact(&name, None).await?;
    let Pushed { workflows, runs, attempts, .. } = pushed;
    let detail = format!("workflows: {workflows}, runs: {runs}, attempts: {attempts}");
    Ok((Extension(Detail(detail)), Json(pushed)))
}
