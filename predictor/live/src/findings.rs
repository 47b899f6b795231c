//! The results of preflight checks and probes, which the forecast takes as input.

use std::collections::HashMap;

use landfall_engine::features::Features;
use landfall_model::time::Moment;
use landfall_predictor::risk::Cause;
use landfall_store::RunKey;
use serde::{Deserialize, Serialize};

/// A problem found by a preflight check, and the tasks that it affects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The finding's subject, such as `connection:shop`. Alerts use it as their root cause.
    pub root: String,
    pub cause: Cause,
    pub evidence: String,
    pub probability: f64,
    /// `(workflow, task)` pairs.
    pub tasks: Vec<(String, String)>,
    /// When the problem was first detected.
    pub since: Moment,
}

/// Probe readings, by run and task.
pub type Readings = HashMap<RunKey, HashMap<String, Features>>;
