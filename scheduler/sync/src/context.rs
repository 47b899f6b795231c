//! What a job has started elsewhere, and what it remembers of earlier runs.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::database::Sessions;
use crate::yarn::Applications;

/// Work on servers goes on when its client dies, so it is noted here, to be ended with the job.
#[derive(Default)]
pub struct Context {
    pub sessions: Sessions,
    pub applications: Applications,
}

/// The marks that a task's successful attempts have left. Only the task's type can read them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    /// Left by this instance, which is therefore being repeated.
    pub own: Option<String>,
    /// With `own`: left by the first instance after this one.
    pub next: Option<String>,
    /// Left by the instance with the latest tick.
    pub latest: Option<String>,
    /// Whether that tick is after this instance's.
    pub is_overtaken: bool,
}

impl Memory {
    /// `own`, `next` and `latest`. A mark of another type of task counts as none.
    pub(crate) fn read<T: DeserializeOwned>(&self) -> [Option<T>; 3] {
        [&self.own, &self.next, &self.latest].map(|mark| serde_json::from_str(mark.as_ref()?).ok())
    }
}

/// A short name that is the same whenever `parts` are.
pub(crate) fn digest(parts: &impl Serialize) -> String {
    hex::encode(&Sha256::digest(json(parts))[..12])
}

pub(crate) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("its maps have text for keys")
}

pub(crate) fn random() -> u32 {
    getrandom::u32().expect("the system has random numbers")
}
