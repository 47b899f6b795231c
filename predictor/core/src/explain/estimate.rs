//! One instance's duration, with the model behind it and what has moved it.

use landfall_scheduler::plan::InstanceId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::Account;
use crate::normal::P90;
use crate::study::Study;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Estimate {
    /// The 10th, 50th and 90th percentile of a whole successful attempt.
    pub seconds: [f64; 3],
    /// The median of its recent durations.
    pub usual_seconds: Option<f64>,
    /// What the attempts that have ended tonight do to its median.
    pub night_factor: f64,
    #[serde(flatten)]
    pub account: Account,
}

impl Study<'_> {
    /// The median seconds of an attempt, given its features and its day but not how tonight has gone.
    pub fn expected_seconds(&self, instance: InstanceId) -> f64 {
        self.tables.durations[instance.index()].median().into()
    }

    pub fn estimate(&self, instance: InstanceId) -> Estimate {
        let (scene, tables, subject) = (self.scene, &self.tables, self.scene.subject(instance));
        let duration = tables.duration(scene, instance);
        let before = tables.durations[instance.index()].median();
        let after = tables.tonight(scene, instance).median();
        Estimate {
            seconds: [-P90, 0.0, P90].map(|score| duration.at(score).into()),
            usual_seconds: self.models.usual_duration(subject.task).map(f64::from),
            night_factor: if before > 0.0 { (after / before).into() } else { 1.0 },
            account: self.models.account(&subject),
        }
    }
}
