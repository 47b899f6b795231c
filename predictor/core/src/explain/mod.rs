//! Why an instance lands when it does, and how tonight differs from a usual night.

mod anomaly;
mod estimate;
pub(crate) mod path;
mod usual;

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;
use landfall_model::sla::RiskRule;
use landfall_model::time::Moment;
use landfall_scheduler::plan::InstanceId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::forecast::Forecast;
use crate::input::Named;
use crate::landings::Landings;
pub use crate::limit::Limit;
use crate::risk::{Risk, risks};
use crate::simulation::round_to_second;
use crate::simulator::Simulator;
pub use crate::usual_night::Usual;
use crate::what_if::Remedy;
pub use anomaly::{Anomaly, Symptom};
pub use estimate::Estimate;
use path::CriticalPaths;
pub use path::{SlotWait, TimeSplit};

/// Tasks that lie on the critical path less often than this are left out.
const MIN_CRITICAL_PATH_SHARE: f64 = 0.05;

/// The output of `landfall explain`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Diagnosis {
    /// Empty if no task was requested and no SLA is open.
    pub explanation: Option<Explanation>,
    /// Computed only for an SLA at risk.
    pub remedies: Option<Vec<Remedy>>,
    /// Anomalies in the whole simulation input.
    pub oddities: Vec<Anomaly>,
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
    /// The 10th, 50th and 90th percentile. This and the critical path fields cover only the samples
    /// in which the task succeeds, and are empty if there are none.
    #[schema(value_type = Option<Vec<String>>)]
    pub end: Option<[Timestamp; 3]>,
    pub time: Option<TimeSplit>,
    /// For an SLA that cannot land until someone reruns a task: the latest time to do so.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub mend_by: Option<Timestamp>,
    /// The chance that the task is on a branch which is not taken. That counts as on time.
    pub skip_probability: f64,
    /// The shared resources on which tasks of the path are slowed.
    pub contended: Vec<String>,
    /// Sorted by wait, longest first.
    pub slot_waits: Vec<SlotWait>,
    /// The critical path, sorted by start time.
    pub path: Vec<Step>,
    pub usual: Usual,
    /// Anomalies of the task and its upstream, largest first.
    pub differences: Vec<Anomaly>,
    pub risks: Vec<Risk>,
}

/// A task on the critical path. Times are means over the samples that have it on the path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = PathStep)]
pub struct Step {
    #[serde(flatten)]
    pub task: Named,
    /// The share of samples in which the task is on the critical path.
    pub share: f64,
    #[schema(value_type = String, format = DateTime)]
    pub end: Timestamp,
    pub slot_seconds: f64,
    /// Seconds from the first start (or from now) to the end, including retries.
    pub running_seconds: f64,
    /// The part of that by which other tasks slow it.
    pub contention_seconds: f64,
    pub estimate: Estimate,
}

impl Explanation {
    fn is_at_risk(&self, rule: RiskRule) -> bool {
        let spare = self.deadline.zip(self.end);
        let spare = spare.map(|(deadline, end)| Moment::from(deadline) - Moment::from(end[1]));
        self.mend_by.is_some()
            || self.on_time_probability.is_some_and(|on_time| rule.is_at_risk(on_time, spare))
    }
}

impl Simulator<'_> {
    /// Explains an instance, or else the SLA most at risk. `forecast` must come from `self`.
    pub fn diagnose(
        &self,
        forecast: &Forecast,
        requested: Option<InstanceId>,
        rule: RiskRule,
    ) -> Diagnosis {
        self.diagnose_with(
            forecast,
            &risks(self.input, self.models, forecast),
            requested,
            Some(rule),
        )
    }

    /// Like [`Self::diagnose`], with precomputed risks. Without a `rule`, no remedies are tried.
    pub fn diagnose_with(
        &self,
        forecast: &Forecast,
        risks: &[Risk],
        requested: Option<InstanceId>,
        rule: Option<RiskRule>,
    ) -> Diagnosis {
        let instance = requested.or_else(|| self.highest_risk_sla(forecast));
        let explanation = instance.map(|target| self.explain(target, forecast, risks));
        let rule =
            rule.filter(|&rule| explanation.as_ref().is_some_and(|sla| sla.is_at_risk(rule)));
        let remedies = instance.zip(rule).map(|(sla, rule)| self.remedies(sla, rule));
        Diagnosis { explanation, remedies, oddities: self.anomalies() }
    }

    /// Ranks by importance times miss probability, preferring SLAs that can still be met.
    fn highest_risk_sla(&self, forecast: &Forecast) -> Option<InstanceId> {
        let rows = forecast.sla_rows();
        let weighted_risks = self.input.open_slas().filter_map(|instance| {
            let sla = self.input.plan().sla_deadline(instance)?;
            let miss = 1.0 - rows.get(&instance)?.on_time_probability?;
            let weighted_risk = (miss * f64::from(sla.importance) * 1e6) as u64;
            Some((
                (sla.deadline >= self.input.as_of, weighted_risk, Reverse(sla.deadline)),
                instance,
            ))
        });
        weighted_risks.max_by_key(|&(weighted_risk, _)| weighted_risk).map(|(_, instance)| instance)
    }

    /// Explains an instance, including the `risks` that affect it or its upstream.
    fn explain(&self, instance: InstanceId, forecast: &Forecast, risks: &[Risk]) -> Explanation {
        let (input, paths) = (self.input, CriticalPaths::of(self, instance));
        let deadline = input.plan().sla_deadline(instance).map(|sla| sla.deadline);
        let critical: Vec<_> = paths
            .mean_segments()
            .into_iter()
            .filter(|step| step.share >= MIN_CRITICAL_PATH_SHARE)
            .collect();
        let path = critical.iter().map(|step| Step {
            task: input.named(step.instance),
            share: step.share,
            end: round_to_second(step.end),
            slot_seconds: step.slot_seconds,
            running_seconds: step.running_seconds,
            contention_seconds: step.contention_seconds,
            estimate: self.estimate(step.instance),
        });
        let lineage = self.lineage(instance);
        let mut differences: Vec<Anomaly> =
            lineage.iter().filter_map(|&member| self.anomaly(member)).collect();
        let is_normal = |instance: &InstanceId| self.anomaly(*instance).is_none();
        let upcoming = critical.iter().map(|step| step.instance).filter(is_normal);
        differences.extend(upcoming.filter_map(|member| self.unusual_estimate(member)));
        anomaly::sort(&mut differences);
        let names: HashSet<Named> = lineage.iter().map(|&member| input.named(member)).collect();
        let applies = |risk: &&Risk| risk.tasks.iter().any(|task| names.contains(task));
        let slowed = critical.iter().filter(|step| step.contention_seconds > 0.0);
        let members = slowed.filter_map(|step| self.tables.member(step.instance));
        let contended: BTreeSet<_> =
            members.map(|member| self.tables.resources[member.resource].name.clone()).collect();
        let outcomes = self.tables.branches.iter().flat_map(|branch| branch.chances());
        let skips = outcomes.filter(|(skipped, _)| skipped.contains(&instance));
        let row = Landings::new(input, forecast).row(instance);
        let (on_time_probability, end) = match row.filter(|_| self.traced_samples < self.samples) {
            Some(row) => (row.on_time_probability, row.end),
            None => (deadline.map(|deadline| paths.share_by(deadline)), paths.quantiles()),
        };
        Explanation {
            as_of: input.as_of.timestamp(),
            task: input.named(instance),
            deadline: deadline.map(|deadline| deadline.timestamp()),
            on_time_probability,
            end: end.map(|ends| ends.map(round_to_second)),
            time: paths.time(),
            mend_by: row.and_then(|row| row.mend_by).map(round_to_second),
            skip_probability: skips.fold(0.0, |sum, (_, chance)| sum + f64::from(chance)),
            contended: contended.into_iter().collect(),
            slot_waits: paths.slot_waits(input.plan()),
            path: path.collect(),
            usual: self.usual(instance),
            differences,
            risks: risks.iter().filter(applies).cloned().collect(),
        }
    }

    /// Returns an instance and all its ancestors.
    pub(crate) fn lineage(&self, instance: InstanceId) -> Vec<InstanceId> {
        let plan = self.input.plan();
        let (mut seen, mut unvisited) = (vec![false; plan.instance_count()], vec![instance]);
        while let Some(instance) = unvisited.pop() {
            if !std::mem::replace(&mut seen[instance.index()], true) {
                unvisited.extend(plan.upstream(instance));
            }
        }
        plan.instances().filter(|instance| seen[instance.index()]).collect()
    }
}
