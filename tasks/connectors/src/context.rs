//! A job's remote work, and the checkpoints saved by its earlier runs.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::database::Sessions;
use crate::yarn::YarnApplications;

/// Tracks remote work, which outlives its client, so that it can be cancelled with the job.
#[derive(Default)]
pub struct JobContext {
    pub sessions: Sessions,
    pub applications: YarnApplications,
}

/// The checkpoints saved by a task's successful attempts. Their format depends on the task type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedCheckpoints {
    /// Saved by this instance, which is therefore a rerun.
    pub own: Option<String>,
    /// If `own` is set, the checkpoint saved by the next instance.
    pub next: Option<String>,
    /// Saved by the instance with the latest tick.
    pub latest: Option<String>,
    /// Whether that tick is after this instance's.
    pub is_overtaken: bool,
}

impl SavedCheckpoints {
    /// Parses `own`, `next` and `latest`. A checkpoint of another task type counts as none.
    pub(crate) fn read<T: DeserializeOwned>(&self) -> [Option<T>; 3] {
        [&self.own, &self.next, &self.latest].map(|mark| serde_json::from_str(mark.as_ref()?).ok())
    }
}

/// Returns a short, stable hash of `parts`.
pub(crate) fn digest(parts: &impl Serialize) -> String {
    hex::encode(&Sha256::digest(json(parts))[..12])
}

pub(crate) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("its maps have text for keys")
}

pub(crate) fn random() -> u32 {
    getrandom::u32().expect("the system has random numbers")
}
