//! The questions that can be asked about the live forecast, and their answers.

use landfall_engine::Refusal;
use landfall_predictor::explain::{Diagnosis, Estimate};
use landfall_predictor::what_if::{Change, Comparison, Target};
use landfall_store::{ReleaseFile, ReleaseKey};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    /// Explains a task's end time. Defaults to the SLA most at risk. `remedies` is much slower.
    Explain {
        task: Option<Target>,
        remedies: bool,
    },
    /// Explains a task's duration estimate: its model, past error and feature effects.
    Estimate(Target),
    WhatIf(WhatIfRequest),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WhatIfRequest {
    pub changes: Vec<Change>,
    /// Worker names. Their slots are removed, and their attempts restart.
    pub lost_workers: Vec<String>,
    /// The definitions for future runs, before and after. Both default to the current ones.
    pub before: Option<ReleaseKey>,
    pub after: Option<Draft>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Draft {
    Release(ReleaseKey),
    /// From `Engine::stage`.
    Files(Vec<ReleaseFile>),
}

/// One kind for each kind of [`Question`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Diagnosis(Box<Diagnosis>),
    Estimate(Box<Estimate>),
    Comparison(Comparison),
}

pub fn invalid(error: impl ToString) -> Refusal {
    Refusal::Invalid(error.to_string())
}
