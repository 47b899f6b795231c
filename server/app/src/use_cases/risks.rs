//! What is likely to go wrong.

use landfall_live::LiveForecast;
use landfall_predictor::risk;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::forecast::{ForecastInstance, resume};
use crate::access::policy::Viewer;
use crate::{Call, Page, Paging, Result};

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
pub struct EndangeredSla {
    #[serde(flatten)]
    pub task: ForecastInstance,
    #[schema(format = DateTime)]
    pub deadline: String,
    pub importance: u8,
    pub on_time_probability: f64,
    /// If it cannot land until someone reruns a task: the latest time to do so.
    #[schema(format = DateTime)]
    pub mend_by: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RiskQuery {
    /// Only the risks to this owner's tasks or SLAs.
    owner: Option<String>,
}

pub async fn list_risks(
    call: &Call<Viewer>,
    RiskQuery { owner }: RiskQuery,
    paging: Paging,
) -> Result<Page<Risk>> {
    let (forecast, first) = resume(call, &paging).await?;
    let risks = forecast.risks.iter().enumerate().skip(first);
    let risks = risks.filter(|(_, risk)| affects(risk, owner.as_deref()));
    let view = call.view();
    Ok(call.forecast_cache.page(&forecast, &paging, risks).map(|(_, risk)| {
        let slas = risk.slas.iter().map(|sla| EndangeredSla {
            task: ForecastInstance::of(&sla.task, &view),
            deadline: view.time(sla.deadline.into()),
            importance: sla.importance,
            on_time_probability: sla.on_time_probability,
            mend_by: sla.mend_by.map(|at| view.time(at.into())),
        });
        Risk {
            cause: risk.cause,
            evidence: view.text(&risk.evidence),
            probability: risk.probability,
            tasks: risk.tasks.iter().map(|task| ForecastInstance::of(task, &view)).collect(),
            slas: slas.collect(),
        }
    }))
}

/// Returns the risks to an owner's tasks or SLAs, or all risks, each with its masked evidence.
pub fn risks_of<'a>(
    call: &Call<Viewer>,
    live: &'a LiveForecast,
    owner: Option<&str>,
) -> Vec<(&'a risk::Risk, String)> {
    let (risks, view) = (live.risks.iter().filter(|risk| affects(risk, owner)), call.view());
    risks.map(|risk| (risk, view.text(&risk.evidence))).collect()
}

fn affects(risk: &risk::Risk, owner: Option<&str>) -> bool {
    let mut affected = risk.tasks.iter().chain(risk.slas.iter().map(|sla| &sla.task));
    owner.is_none() || affected.any(|task| task.owner.as_deref() == owner)
}
