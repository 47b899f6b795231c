//! One instance's duration estimate, with its model and contributing factors.

use landfall_scheduler::plan::InstanceId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::EstimateBreakdown;
use crate::normal::P90;
use crate::simulator::Simulator;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Estimate {
    /// The 10th, 50th and 90th percentile of a whole successful attempt.
    pub seconds: [f64; 3],
    /// The median of the task's recent durations.
    pub usual_seconds: Option<f64>,
    /// The factor by which tonight's finished attempts scale the median.
    pub night_factor: f64,
    #[serde(flatten)]
    pub account: EstimateBreakdown,
}

impl Simulator<'_> {
    /// Returns an attempt's median seconds given its features and day, ignoring tonight's progress.
    pub fn expected_seconds(&self, instance: InstanceId) -> f64 {
        let (tables, input) = (&self.tables, self.input);
        let own = || tables.durations[instance.index()].median() * tables.usual_slowdown(instance);
        tables
            .arrival(instance)
            .map_or_else(own, |_| tables.tonight(input, instance).median())
            .into()
    }

    /// Returns the mean of a task's last ten successes. For one that waits it is a median, since
    /// a few late arrivals must not make lateness look usual.
    pub fn usual_seconds(&self, instance: InstanceId) -> Option<f32> {
        let task = self.input.task(instance);
        match self.tables.arrival(instance) {
            Some(_) => self.models.usual_duration(task),
            None => self.models.mean_of_last_ten(task),
        }
    }

    pub fn estimate(&self, instance: InstanceId) -> Estimate {
        let (input, tables, subject) = (self.input, &self.tables, self.input.subject(instance));
        let duration = tables.duration(input, instance);
        let before = tables.durations[instance.index()].median();
        let after = tables.work(input, instance).median();
        Estimate {
            seconds: [-P90, 0.0, P90].map(|score| duration.at(score).into()),
            usual_seconds: self.models.usual_duration(subject.task).map(f64::from),
            night_factor: if before > 0.0 { (after / before).into() } else { 1.0 },
            account: self.models.breakdown(&subject),
        }
    }
}
