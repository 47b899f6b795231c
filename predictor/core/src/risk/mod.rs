//! What is likely to go wrong, with the evidence and the SLAs that it endangers.

mod attempts;
mod structure;

use jiff::Timestamp;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::workflow::When;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::forecast::Forecast;
use crate::model::Models;
use crate::scene::{Hazard, Named, Scene};
pub(crate) use attempts::memory_hazards;

/// What the statistics say is listed from this probability on. Known causes are always listed.
pub const LIKELY: f64 = 0.25;
/// An SLA with less chance than this is at risk.
pub const SAFE: f64 = 0.9;
/// Each risk costs a walk through the graph, and nobody reads more.
const MOST_RISKS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ExplainedRisk)]
pub struct Risk {
    pub cause: Cause,
    pub evidence: String,
    /// That the next attempt of the first task fails, or never comes.
    pub probability: f64,
    /// The instances that it strikes, earliest tick first.
    pub tasks: Vec<Named>,
    /// Theirs and those downstream, the earliest deadline first.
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
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[schema(as = RiskCause)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// It has failed for good or was cancelled, and others need it.
    Failed,
    Paused,
    /// It waits for a run that will not happen, or for itself.
    NeverRuns,
    NoWorker,
    PoolTooSmall,
    Timeout,
    Memory,
    /// Its own failures, a new release, or failures on its connection.
    Record,
    /// This and the rest are found by checks on the outside world, and arrive as [`Hazard`]s.
    Unreachable,
    LoginRefused,
    ReadOnly,
    SettingsChanged,
    /// A table or column was dropped or retyped.
    SchemaChanged,
    /// A file, program or secret.
    Missing,
}

impl Cause {
    pub fn label(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Paused => "paused",
            Self::NeverRuns => "never runs",
            Self::NoWorker => "no worker",
            Self::PoolTooSmall => "pool too small",
            Self::Timeout => "timeout",
            Self::Memory => "memory",
            Self::Record => "record of failure",
            Self::Unreachable => "unreachable",
            Self::LoginRefused => "login refused",
            Self::ReadOnly => "read-only",
            Self::SettingsChanged => "settings changed",
            Self::SchemaChanged => "schema changed",
            Self::Missing => "missing",
        }
    }

    /// Its instances never end, so even what runs after a failure waits for them.
    fn stalls(self) -> bool {
        matches!(self, Self::Paused | Self::NeverRuns | Self::NoWorker | Self::PoolTooSmall)
    }
}

/// The risks of a scene, given its forecast. Those that endanger the most come first.
pub fn risks(scene: &Scene<'_>, models: &Models, forecast: &Forecast) -> Vec<Risk> {
    let plan = scene.plan();
    let mut found = scene.hazards.clone();
    for hazard in &mut found {
        hazard.instances.retain(|&instance| scene.is_unfinished(instance));
    }
    found.extend(structure::hazards(scene));
    found.extend(memory_hazards(scene, models).filter(|hazard| hazard.probability >= LIKELY));
    found.extend(attempts::hazards(scene, models, forecast));
    found.retain(|hazard| !hazard.instances.is_empty());
    found.sort_by(|one, other| other.probability.total_cmp(&one.probability));
    found.truncate(MOST_RISKS);
    let chances = forecast.chances();
    let mut visited = vec![usize::MAX; plan.instance_count()];
    let risks = found.into_iter().enumerate().filter_map(|(number, mut hazard)| {
        let reached = reach(scene, &hazard, number, &mut visited);
        let slas = reached.iter().filter(|&&it| scene.has_open_sla(it)).filter_map(|it| {
            let promise = plan.promise(*it)?;
            Some(Endangered {
                task: scene.named(*it),
                deadline: promise.deadline.timestamp(),
                importance: promise.importance,
                on_time_probability: chances.get(it).copied().unwrap_or(0.0),
            })
        });
        let mut slas: Vec<Endangered> = slas.collect();
        slas.sort_by(|one, other| (one.deadline, &one.task).cmp(&(other.deadline, &other.task)));
        // What has failed or was paused is known already, and is a risk only to what needs it.
        let matters = match hazard.cause {
            Cause::Failed | Cause::Paused => {
                !slas.is_empty() || reached.len() > hazard.instances.len()
            }
            _ => true,
        };
        hazard.instances.sort_by_key(|&it| (plan.tick(plan.run_of(it)), it));
        (matters && reached.iter().any(|&it| scene.is_reported(it))).then(|| Risk {
            cause: hazard.cause,
            evidence: hazard.evidence,
            probability: hazard.probability,
            tasks: hazard.instances.iter().map(|&it| scene.named(it)).collect(),
            slas,
        })
    });
    let mut risks: Vec<Risk> = risks.collect();
    risks.sort_by(|one, other| other.stake().total_cmp(&one.stake()));
    risks
}

impl Risk {
    /// Importance, weighted by the chance that it is lost.
    fn stake(&self) -> f64 {
        let at_stake =
            |sla: &Endangered| f64::from(sla.importance) * (1.0 - sla.on_time_probability);
        self.probability * self.slas.iter().map(at_stake).sum::<f64>()
    }
}

/// A hazard's instances, and all that they would hold up.
fn reach(
    scene: &Scene<'_>,
    hazard: &Hazard,
    mark: usize,
    visited: &mut [usize],
) -> Vec<InstanceId> {
    let (plan, mut reached, mut unvisited) = (scene.plan(), Vec::new(), hazard.instances.clone());
    let suffers = |child: &&InstanceId| {
        scene.is_unfinished(**child)
            && !matches!(scene.dispatcher.progress(**child), Progress::Running { .. })
            && (hazard.cause.stalls() || plan.when(**child) == When::AllSucceeded)
    };
    while let Some(instance) = unvisited.pop() {
        if std::mem::replace(&mut visited[instance.index()], mark) != mark {
            reached.push(instance);
            unvisited.extend(plan.downstream(instance).iter().filter(suffers));
        }
    }
    reached
}
