//! What is likely to go wrong, with the evidence and the SLAs that it endangers.

mod attempts;
mod structure;

use jiff::Timestamp;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::workflow::When;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use crate::cause::Cause;
use crate::forecast::Forecast;
use crate::input::{KnownFailureCause, Named, SimulationInput};
use crate::memory_limit::memory_failure_causes;
use crate::model::Models;
use crate::simulation::round_to_second;
pub use attempts::MIN_LISTED_PROBABILITY;

/// Limits the cost, since each risk needs a graph traversal.
const MAX_RISKS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ExplainedRisk)]
pub struct Risk {
    pub cause: Cause,
    pub evidence: String,
    /// The subject of the preflight finding, if any, such as `connection:shop`.
    #[serde(skip)]
    pub root: Option<String>,
    /// The probability that the first task's next attempt fails or never starts.
    pub probability: f64,
    /// The affected instances, earliest tick first.
    pub tasks: Vec<Named>,
    /// The SLAs of these tasks and their downstream, earliest deadline first.
    pub slas: Vec<Endangered>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ExplainedSla)]
pub struct Endangered {
    #[serde(flatten)]
    pub task: Named,
    #[schema(value_type = String, format = DateTime)]
    pub deadline: Timestamp,
    pub importance: u8,
    pub on_time_probability: f64,
    /// If it cannot land until someone reruns a task: the latest time to do so.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub mend_by: Option<Timestamp>,
}

/// Returns the risks of an input, given its forecast, highest expected loss first.
pub fn risks(input: &SimulationInput<'_>, models: &Models, forecast: &Forecast) -> Vec<Risk> {
    let plan = input.plan();
    let mut causes = input.failure_causes.clone();
    for known in &mut causes {
        known.instances.retain(|&instance| input.is_unfinished(instance));
    }
    causes.extend(structure::failure_causes(input));
    causes.extend(
        memory_failure_causes(input, models)
            .filter(|known| known.probability >= MIN_LISTED_PROBABILITY),
    );
    causes.extend(attempts::failure_causes(input, models, forecast));
    causes.retain(|known| !known.instances.is_empty());
    causes.sort_by(|one, other| other.probability.total_cmp(&one.probability));
    causes.truncate(MAX_RISKS);
    let rows = forecast.sla_rows();
    let mut visited = vec![usize::MAX; plan.instance_count()];
    let risks = causes.into_iter().enumerate().filter_map(|(number, mut known)| {
        let affected = affected_instances(input, &known, number, &mut visited);
        let slas = affected.iter().filter(|&&instance| input.has_open_sla(instance)).filter_map(
            |instance| {
                let (sla, row) = (plan.sla_deadline(*instance)?, rows.get(instance)?);
                Some(Endangered {
                    task: input.named(*instance),
                    deadline: sla.deadline.timestamp(),
                    importance: sla.importance,
                    on_time_probability: row.on_time_probability?,
                    mend_by: row.mend_by.map(round_to_second),
                })
            },
        );
        let mut slas: Vec<Endangered> = slas.collect();
        slas.sort_by(|one, other| (one.deadline, &one.task).cmp(&(other.deadline, &other.task)));
        // A failed or paused task is a risk only if an SLA or another task depends on it.
        let is_relevant = match known.cause {
            Cause::Failed | Cause::Paused => {
                !slas.is_empty() || affected.len() > known.instances.len()
            }
            _ => true,
        };
        known.instances.sort_by_key(|&instance| (plan.tick(plan.run_of(instance)), instance));
        (is_relevant && affected.iter().any(|&instance| input.is_reported(instance))).then(|| {
            Risk {
                cause: known.cause,
                evidence: known.evidence,
                root: known.finding.map(|finding| finding.root),
                probability: known.probability,
                tasks: known.instances.iter().map(|&instance| input.named(instance)).collect(),
                slas,
            }
        })
    });
    let mut risks: Vec<Risk> = risks.collect();
    risks.sort_by(|one, other| other.expected_loss().total_cmp(&one.expected_loss()));
    risks
}

impl Risk {
    /// Returns the expected SLA misses, weighted by importance.
    fn expected_loss(&self) -> f64 {
        let sla_loss =
            |sla: &Endangered| f64::from(sla.importance) * (1.0 - sla.on_time_probability);
        self.probability * self.slas.iter().map(sla_loss).sum::<f64>()
    }
}

/// Returns a failure cause's instances, and all that they would block.
fn affected_instances(
    input: &SimulationInput<'_>,
    known: &KnownFailureCause,
    mark: usize,
    visited: &mut [usize],
) -> Vec<InstanceId> {
    let (plan, mut affected, mut unvisited) = (input.plan(), Vec::new(), known.instances.clone());
    let is_affected = |child: &&InstanceId| {
        input.is_unfinished(**child)
            && !matches!(input.dispatcher.progress(**child), Progress::Running { .. })
            && (known.cause.stalls() || plan.when(**child) == When::AllSucceeded)
    };
    while let Some(instance) = unvisited.pop() {
        if std::mem::replace(&mut visited[instance.index()], mark) != mark {
            affected.push(instance);
            unvisited.extend(plan.downstream(instance).iter().filter(is_affected));
        }
    }
    affected
}
