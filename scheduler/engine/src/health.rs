//! This node's role, and whether its scheduler loop is making progress.

use std::sync::{Mutex, PoisonError};

use landfall_model::time::{Millis, Moment};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::now;

/// The loop runs every few seconds even when idle, so this long without a cycle is a stall.
const STALL_THRESHOLD: Millis = Millis::seconds(60);

/// A shorter pause of dispatch, such as one failed commit, is not worth an alert.
const MIN_REPORTED_PAUSE: Millis = Millis::seconds(2);

/// The loops that raise and deliver alerts. Their own failure cannot be alerted on.
pub const ALERT_LOOPS: [&str; 2] = ["alert_rules", "notifier"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    pub role: Role,
    /// When the loop last completed a cycle.
    pub last_progress: Moment,
    /// Why dispatch is paused, such as a full disk. It resumes by itself.
    pub stalled: Option<String>,
    /// The most recent finished dispatch pause that was long enough to report.
    pub last_pause: Option<Pause>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    pub started_at: Moment,
    pub ended_at: Moment,
    pub cause: String,
}

/// Combines the scheduler loop's and the database probe's reports into one [`Health`].
pub(crate) struct HealthTracker {
    pub current: watch::Sender<Health>,
    faults: Mutex<Faults>,
}

#[derive(Default)]
struct Faults {
    cycle_error: Option<String>,
    database_error: Option<String>,
    /// When the present pause began, and why.
    pause: Option<(Moment, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The node is waiting for the lease.
    Standby,
    Leader,
    /// The node starts no new attempts, and stops once its local attempts have ended.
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
            None => (silence > STALL_THRESHOLD).then(|| format!("no progress for {silence}")),
        }
    }
}

impl HealthTracker {
    pub fn new() -> Self {
        let health =
            Health { role: Role::Standby, last_progress: now(), stalled: None, last_pause: None };
        Self { current: watch::Sender::new(health), faults: Mutex::default() }
    }

    /// Records the end of a cycle, with its error if it failed.
    pub fn report_cycle(&self, role: Role, error: Option<String>) {
        self.update(|health, faults| {
            if error.is_none() {
                health.last_progress = now();
            }
            (health.role, faults.cycle_error) = (role, error);
        });
    }

    pub fn database_error(&self) -> Option<String> {
        self.faults.lock().unwrap_or_else(PoisonError::into_inner).database_error.clone()
    }

    pub fn report_database(&self, error: Option<String>) {
        self.update(|_, faults| faults.database_error = error);
    }

    fn update(&self, change: impl FnOnce(&mut Health, &mut Faults)) {
        let mut faults = self.faults.lock().unwrap_or_else(PoisonError::into_inner);
        self.current.send_if_modified(|health| {
            let before = (health.role, health.stalled.clone());
            change(health, &mut faults);
            health.stalled = faults.database_error.clone().or_else(|| faults.cycle_error.clone());
            if let Some(cause) = &health.stalled {
                faults.pause.get_or_insert_with(|| (now(), cause.clone()));
            } else if let Some((started_at, cause)) = faults.pause.take()
                && now() - started_at >= MIN_REPORTED_PAUSE
            {
                health.last_pause = Some(Pause { started_at, ended_at: now(), cause });
            }
            before != (health.role, health.stalled.clone())
        });
    }
}
