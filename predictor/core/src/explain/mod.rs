//! Why an instance lands when it does, and how tonight differs from a usual night.

mod estimate;
mod oddity;
pub(crate) mod path;
mod usual;

use std::cmp::Reverse;
use std::collections::HashSet;

use jiff::Timestamp;
use landfall_scheduler::plan::InstanceId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::forecast::Forecast;
use crate::risk::{Risk, SAFE, risks};
use crate::scene::Named;
use crate::simulation::to_the_second;
use crate::study::Study;
use crate::what_if::Remedy;
pub use estimate::Estimate;
pub use oddity::{Oddity, Symptom};
use path::Paths;
pub use path::{Limit, SlotWait, TimeSplit};
pub use usual::Usual;

/// Tasks that lie on the critical path less often than this are left out.
const RARELY: f64 = 0.05;

/// All that `landfall explain` shows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Diagnosis {
    /// Empty if no task was asked about, and no SLA is open.
    pub explanation: Option<Explanation>,
    /// Tried only for an SLA at risk.
    pub remedies: Option<Vec<Remedy>>,
    /// In the whole scene.
    pub oddities: Vec<Oddity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    #[schema(value_type = String, format = DateTime)]
    pub as_of: Timestamp,
    #[serde(flatten)]
    pub task: Named,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub deadline: Option<Timestamp>,
    pub on_time_probability: Option<f64>,
    /// The 10th, 50th and 90th percentile. This and all that follows from the critical path are over
    /// the samples in which it succeeds, and are empty if there are none.
    #[schema(value_type = Option<Vec<String>>)]
    pub end: Option<[Timestamp; 3]>,
    pub time: Option<TimeSplit>,
    /// The longest first.
    pub slot_waits: Vec<SlotWait>,
    /// In the order of their starts.
    pub path: Vec<Step>,
    pub usual: Usual,
    /// Of the task and its upstream, the largest first.
    pub differences: Vec<Oddity>,
    pub risks: Vec<Risk>,
}

/// A task on the critical path. Its times are means over the samples in which it lies on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = PathStep)]
pub struct Step {
    #[serde(flatten)]
    pub task: Named,
    /// How often it lies on the path.
    pub share: f64,
    #[schema(value_type = String, format = DateTime)]
    pub end: Timestamp,
    pub slot_seconds: f64,
    /// From its first start, or from now, to its end, with any retries.
    pub running_seconds: f64,
    pub estimate: Estimate,
}

impl Study<'_> {
    /// Explains an instance, or else the SLA with the most at stake. `forecast` is this study's.
    pub fn diagnose(&self, forecast: &Forecast, asked: Option<InstanceId>) -> Diagnosis {
        self.diagnose_with(forecast, &risks(self.scene, self.models, forecast), asked, true)
    }

    /// The same, where the risks are known already.
    pub fn diagnose_with(
        &self,
        forecast: &Forecast,
        risks: &[Risk],
        asked: Option<InstanceId>,
        tries_remedies: bool,
    ) -> Diagnosis {
        let instance = asked.or_else(|| self.most_at_stake(forecast));
        let explanation = instance.map(|it| self.explain(it, risks));
        let chance = explanation.as_ref().and_then(|it| it.on_time_probability);
        let at_risk =
            instance.filter(|_| tries_remedies && chance.is_some_and(|chance| chance < SAFE));
        Diagnosis {
            explanation,
            remedies: at_risk.map(|it| self.remedies(it)),
            oddities: self.oddities(),
        }
    }

    /// By importance times the chance of a miss, among those that can still be met if there are any.
    fn most_at_stake(&self, forecast: &Forecast) -> Option<InstanceId> {
        let chances = forecast.chances();
        let stakes = self.scene.open_slas().filter_map(|instance| {
            let promise = self.scene.plan().promise(instance)?;
            let miss = 1.0 - chances.get(&instance).unwrap_or(&0.0);
            let stake = (miss * f64::from(promise.importance) * 1e6) as u64;
            Some((
                (promise.deadline >= self.scene.as_of, stake, Reverse(promise.deadline)),
                instance,
            ))
        });
        stakes.max_by_key(|&(stake, _)| stake).map(|(_, instance)| instance)
    }

    /// Of `risks`, those that strike the instance or its upstream become part of the explanation.
    pub fn explain(&self, instance: InstanceId, risks: &[Risk]) -> Explanation {
        let (scene, paths) = (self.scene, Paths::of(self, instance));
        let deadline = scene.plan().promise(instance).map(|promise| promise.deadline);
        let critical: Vec<_> = paths.visits().into_iter().filter(|it| it.share >= RARELY).collect();
        let path = critical.iter().map(|visit| Step {
            task: scene.named(visit.instance),
            share: visit.share,
            end: to_the_second(visit.end),
            slot_seconds: visit.slot_seconds,
            running_seconds: visit.running_seconds,
            estimate: self.estimate(visit.instance),
        });
        let lineage = self.lineage(instance);
        let mut differences: Vec<Oddity> =
            lineage.iter().filter_map(|&it| self.oddity(it)).collect();
        let is_plain = |instance: &InstanceId| self.oddity(*instance).is_none();
        let coming = critical.iter().map(|visit| visit.instance).filter(is_plain);
        differences.extend(coming.filter_map(|it| self.unusual_estimate(it)));
        oddity::sort(&mut differences);
        let names: HashSet<Named> = lineage.iter().map(|&it| scene.named(it)).collect();
        let strikes = |risk: &&Risk| risk.tasks.iter().any(|task| names.contains(task));
        Explanation {
            as_of: scene.as_of.timestamp(),
            task: scene.named(instance),
            deadline: deadline.map(|deadline| deadline.timestamp()),
            on_time_probability: deadline.map(|deadline| paths.share_by(deadline)),
            end: paths.quantiles().map(|ends| ends.map(to_the_second)),
            time: paths.time(),
            slot_waits: paths.slot_waits(scene.plan()),
            path: path.collect(),
            usual: self.usual(instance),
            differences,
            risks: risks.iter().filter(strikes).cloned().collect(),
        }
    }

    /// An instance and all that is upstream of it.
    pub(crate) fn lineage(&self, instance: InstanceId) -> Vec<InstanceId> {
        let plan = self.scene.plan();
        let (mut seen, mut unvisited) = (vec![false; plan.instance_count()], vec![instance]);
        while let Some(instance) = unvisited.pop() {
            if !std::mem::replace(&mut seen[instance.index()], true) {
                unvisited.extend(plan.upstream(instance));
            }
        }
        plan.instances().filter(|instance| seen[instance.index()]).collect()
    }
}
