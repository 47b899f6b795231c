//! How SLAs came out.

use axum::extract::State;
use landfall_model::time::Moment;
use landfall_store::{OutcomeFilter, RunKey};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::access::RequiredRole;
use crate::error::Result;
use crate::extract::{Json, Query, moment};
use crate::paging::{Paging, bad_cursor};
use crate::route::Route;
use crate::{Api, Page};

pub(super) fn routes() -> Vec<Route> {
    vec![Route::new(RequiredRole::Viewer, routes!(list_sla_outcomes))]
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SlaOutcome {
    pub run: i64,
    pub workflow: String,
    pub task: String,
    pub owner: Option<String>,
    #[schema(format = DateTime)]
    pub scheduled_at: String,
    #[schema(format = DateTime)]
    pub deadline: String,
    /// When it first succeeded. Null while it is overdue.
    pub landed_at: Option<String>,
    pub met: bool,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OutcomeQuery {
    pub workflow: Option<String>,
    pub task: Option<String>,
    pub owner: Option<String>,
    pub met: Option<bool>,
    /// The earliest deadline, in RFC 3339.
    pub since: Option<String>,
    /// The latest deadline, in RFC 3339.
    pub until: Option<String>,
}

/// List the SLAs that have landed or fallen due
#[utoipa::path(get, path = "/api/v1/sla-outcomes", tag = "forecast", params(OutcomeQuery, Paging),
    responses((status = OK, description = "Latest deadline first", body = Page<SlaOutcome>)))]
async fn list_sla_outcomes(
    State(api): State<Api>,
    Query(OutcomeQuery { workflow, task, owner, met, since, until }): Query<OutcomeQuery>,
    paging: Paging,
) -> Result<Json<Page<SlaOutcome>>> {
    let first_deadline = since.map(|text| moment("since", &text)).transpose()?;
    let last_deadline = until.map(|text| moment("until", &text)).transpose()?;
    let filter = OutcomeFilter {
        workflow,
        task,
        owner,
        met,
        first_deadline,
        last_deadline,
        scheduled_at: None,
    };
    let cursor = paging.after::<String>()?;
    let after =
        cursor.as_deref().map(|cursor| parse_cursor(cursor).ok_or_else(bad_cursor)).transpose()?;
    let outcomes = api.store().sla_outcomes(&filter, after, paging.fetch_limit()).await?;
    let page = paging.page(outcomes, |outcome| {
        format!("{}:{}:{}", outcome.deadline.0, outcome.run, outcome.task)
    });
    let view = api.view();
    Ok(Json(page.map(|outcome| SlaOutcome {
        met: outcome.is_met(),
        run: outcome.run.0,
        workflow: outcome.workflow,
        task: outcome.task,
        owner: outcome.owner,
        scheduled_at: view.time(outcome.scheduled_at),
        deadline: view.time(outcome.deadline),
        landed_at: outcome.landed_at.map(|at| view.time(at)),
    })))
}

fn parse_cursor(cursor: &str) -> Option<(Moment, RunKey, &str)> {
    let mut parts = cursor.splitn(3, ':');
    let mut number = || parts.next()?.parse().ok();
    Some((Moment(number()?), RunKey(number()?), parts.next()?))
}
