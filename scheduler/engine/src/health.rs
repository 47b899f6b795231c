//! What this node's loop is doing, and whether it is getting anywhere.

use landfall_scheduler::time::{Millis, Moment};
use serde::{Deserialize, Serialize};

/// The loop turns every few seconds even when idle, so this much silence means that it is stuck.
const LONGEST_SILENCE: Millis = Millis::seconds(60);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    pub role: Role,
    /// When the loop last completed a turn.
    pub last_progress: Moment,
    /// Why dispatch is paused, such as a full disk. It resumes by itself.
    pub stalled: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It is waiting for the lease.
    Standby,
    Leader,
    /// It starts nothing more, and stops when the attempts on its own worker have ended.
    Draining,
    Stopped,
}

impl Health {
    /// What is wrong, or `None` while the node is making progress.
    pub fn problem(&self, now: Moment) -> Option<String> {
        let silence = now - self.last_progress;
        match &self.stalled {
            _ if self.role == Role::Stopped => Some("the scheduler has stopped".to_owned()),
            Some(cause) => Some(format!("dispatch is paused: {cause}")),
            None => (silence > LONGEST_SILENCE).then(|| format!("no progress for {silence}")),
        }
    }
}
