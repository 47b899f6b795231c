//! When instances land on a typical night.

use std::collections::HashMap;

use jiff::Timestamp;
use landfall_model::time::Moment;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::TaskKey;

/// By task and tick. It depends on the definitions and the slots, and hardly on the time.
#[derive(Debug)]
pub struct UsualNight(pub(crate) HashMap<(TaskKey, Moment), Usual>);

/// The forecast for a typical night, shifted to the instance's own run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = UsualNight)]
pub struct Usual {
    /// The 10th, 50th and 90th percentile of the end time, if the task succeeds.
    #[schema(value_type = Option<Vec<String>>)]
    pub end: Option<[Timestamp; 3]>,
    /// The mean wait for slots along the critical path.
    pub slot_seconds: Option<f64>,
    pub success_probability: f64,
    pub on_time_probability: Option<f64>,
    /// The earliest deadline (to the minute) met on 95% of nights. Empty if over 5% fail.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub safe_deadline: Option<Timestamp>,
}
