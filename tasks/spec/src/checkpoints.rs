//! The checkpoints that attempts save as JSON, and the hashes in them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The checkpoints saved by a task's successful attempts. Their format depends on the task type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedCheckpoints {
    /// Saved by this instance, which is therefore a rerun.
    pub own: Option<String>,
    /// If `own` is set, the checkpoint saved by the next instance.
    pub next: Option<String>,
    /// Saved by the instance with the latest tick.
    pub latest: Option<String>,
    /// Whether the latest checkpoint's tick is after this instance's.
    pub is_overtaken: bool,
}

impl SavedCheckpoints {
    /// Parses `own`, `next` and `latest`. A checkpoint of another task type counts as none.
    pub fn read<T: DeserializeOwned>(&self) -> [Option<T>; 3] {
        [&self.own, &self.next, &self.latest].map(|body| serde_json::from_str(body.as_ref()?).ok())
    }
}

/// Returns a short, stable hash of `parts`.
pub fn digest(parts: &impl Serialize) -> String {
    hex::encode(&Sha256::digest(json(parts))[..12])
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("its maps have text for keys")
}
