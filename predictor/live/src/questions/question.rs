//! The questions that can be asked about the live forecast, and their answers.

use landfall_engine::Refusal;
use landfall_predictor::explain::{Diagnosis, Estimate};
use landfall_predictor::what_if::{Change, Comparison, Target};
use landfall_store::{ReleaseFile, ReleaseKey};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    /// Why a task lands when it does: by default, the SLA with the most at stake. Trying
    /// `remedies` costs several times as much as the rest.
    Explain {
        task: Option<Target>,
        remedies: bool,
    },
    /// Which model a task's duration comes from, its past error, and what has moved it.
    Estimate(Target),
    WhatIf(WhatIfRequest),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WhatIfRequest {
    pub changes: Vec<Change>,
    /// By name. Their slots are gone, and what runs on them starts again.
    pub lost_workers: Vec<String>,
    /// The definitions that coming runs follow before and after. By default, the current ones.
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
