//! What is likely to go wrong.

use axum::extract::State;
use landfall_predictor::input::Named;
use landfall_predictor::risk;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::forecast::{page, resume};
use crate::access::RequiredRole;
use crate::api::ReplyFormatter;
use crate::error::Result;
use crate::extract::{Json, Query};
use crate::paging::Paging;
use crate::route::Route;
use crate::{Api, Page};

pub(super) fn routes() -> Vec<Route> {
    vec![Route::new(RequiredRole::Viewer, routes!(list_risks))]
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Risk {
    /// Such as `failed`, `paused`, `never_runs`, `no_worker`, `timeout` or `record`.
    #[schema(value_type = String)]
    pub cause: risk::Cause,
    pub evidence: String,
    /// The probability that the first task's next attempt fails or never starts.
    pub probability: f64,
    /// The affected instances, earliest tick first.
    pub tasks: Vec<ForecastInstance>,
    /// The SLAs of those instances and their downstream, earliest deadline first.
    pub slas: Vec<EndangeredSla>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ForecastInstance {
    pub workflow: String,
    #[schema(format = DateTime)]
    pub scheduled_at: String,
    /// The run's id; empty until its tick.
    pub run: String,
    pub task: String,
    pub owner: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EndangeredSla {
    #[serde(flatten)]
    pub task: ForecastInstance,
    #[schema(format = DateTime)]
    pub deadline: String,
    pub importance: u8,
    pub on_time_probability: f64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct RiskQuery {
    /// Only the risks to this owner's tasks or SLAs.
    owner: Option<String>,
}

/// List what is likely to go wrong, and the SLAs that it endangers
#[utoipa::path(get, path = "/api/v1/risks", tag = "forecast", params(RiskQuery, Paging),
    responses((status = OK, description = "The most at stake first", body = Page<Risk>)))]
async fn list_risks(
    State(api): State<Api>,
    Query(RiskQuery { owner }): Query<RiskQuery>,
    paging: Paging,
) -> Result<Json<Page<Risk>>> {
    let (forecast, first) = resume(&api, &paging).await?;
    let risks = forecast.risks.iter().enumerate().skip(first).filter(|(_, risk)| {
        let mut affected = risk.tasks.iter().chain(risk.slas.iter().map(|sla| &sla.task));
        owner.is_none() || affected.any(|task| task.owner == owner)
    });
    let view = api.view();
    Ok(Json(page(&api, &forecast, &paging, risks).map(|(_, risk)| {
        let slas = risk.slas.iter().map(|sla| EndangeredSla {
            task: ForecastInstance::of(&sla.task, &view),
            deadline: view.time(sla.deadline.into()),
            importance: sla.importance,
            on_time_probability: sla.on_time_probability,
        });
        Risk {
            cause: risk.cause,
            evidence: view.text(&risk.evidence),
            probability: risk.probability,
            tasks: risk.tasks.iter().map(|task| ForecastInstance::of(task, &view)).collect(),
            slas: slas.collect(),
        }
    })))
}

impl ForecastInstance {
    pub(super) fn of(named: &Named, view: &ReplyFormatter) -> Self {
        Self {
            workflow: named.workflow.clone(),
            scheduled_at: view.time(named.scheduled_at.into()),
            run: named.run.clone(),
            task: named.task.clone(),
            owner: named.owner.clone(),
        }
    }
}
