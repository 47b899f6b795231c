//! The kinds of model from which a duration estimate can come.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = ModelMethod)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// The task's recent durations.
    History,
    /// Ridge regression on logarithms.
    Ridge,
    /// An overhead plus work in proportion to volume.
    Affine,
    GaussianProcess,
    /// The task ends when something arrives, such as a file.
    Arrival,
    /// The task has never succeeded. Estimated from tasks with similar features and names.
    Complexity,
    /// The task has never succeeded. Estimated from tasks with similar names, or guessed.
    Borrowed,
}
