//! Scheduler and worker settings.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use landfall_model::time::Millis;
use landfall_runner::RunnerSettings;
use landfall_scheduler::instance_graph::{ANY_QUEUE, QueueSlots};
use landfall_scheduler::volume::VolumeModel;
use landfall_spec::Masker;
use landfall_store::Location;

/// Start from [`Settings::new`].
#[derive(Clone)]
pub struct Settings {
    /// The base of relative secret and SQLite paths, and the parent of `.landfall`.
    pub project_folder: PathBuf,
    pub location: Location,
    pub slots: Slots,
    pub worker: WorkerSettings,
    /// How soon a standby takes over from a leader that has gone silent.
    pub lease: Millis,
    /// How far ahead ticks are planned, and so how far a snapshot reaches.
    pub horizon: Millis,
    pub mode: Mode,
    /// The path of the `landfall` executable. Defaults to the running one.
    pub program: Option<PathBuf>,
    /// The service's own secrets, to mask in logs beside those of connections.
    pub masker: Masker,
    /// The service's own files, such as its TLS key. Tasks cannot see them, and releases omit them.
    pub private_files: Vec<PathBuf>,
    /// The note for the release published at startup.
    pub first_note: String,
    /// How many events a subscriber may lag before it loses some.
    pub event_capacity: usize,
    /// Gives the bounds of a task's rows. Without it, no count is an anomaly.
    pub volume_model: Option<VolumeModel>,
}

/// The settings of this process's worker, other than its slots.
#[derive(Clone, Debug)]
pub struct WorkerSettings {
    /// Defaults to the host name, with a number if that is taken.
    pub name: Option<String>,
    /// How long tasks keep running while PostgreSQL is unreachable.
    pub lease: Millis,
    /// No attempt starts with fewer bytes free. Defaults to 5% of memory, up to 1 GiB.
    pub min_memory: Option<u64>,
    /// Whether the service's own files are hidden from tasks.
    pub isolates: bool,
    /// Why isolation is unavailable, once the worker has found out.
    pub isolation_error: Arc<OnceLock<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Service,
    /// Schedules are off, and only newly triggered runs are dispatched.
    Foreground,
}

/// A worker's slots: `8` for all queues together, or `cpu=8,memory=2`, or both, as in `cpu=8,4`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slots(pub(crate) QueueSlots);

impl Settings {
    /// A service with 16 slots, a lease of 10 seconds and a horizon of 24 hours.
    pub fn new(project_folder: impl Into<PathBuf>, location: Location) -> Self {
        Self {
            project_folder: project_folder.into(),
            location,
            slots: Slots::shared(16),
            worker: WorkerSettings {
                name: None,
                lease: Millis::seconds(30),
                min_memory: None,
                isolates: true,
                isolation_error: Arc::default(),
            },
            lease: Millis::seconds(10),
            horizon: Millis::hours(24),
            mode: Mode::Service,
            program: None,
            masker: Masker::default(),
            private_files: Vec::new(),
            first_note: String::new(),
            event_capacity: 16_384,
            volume_model: None,
        }
    }

    /// Returns the settings for running tasks or probes in `folder`.
    pub fn runner(&self, folder: &Path) -> RunnerSettings {
        let mut runner = RunnerSettings::new(folder);
        runner.program = self.program.clone().unwrap_or(runner.program);
        if self.worker.isolates {
            let mut hidden = self.location.private_files();
            hidden.push(Location::state_folder(&self.project_folder));
            hidden.extend_from_slice(&self.private_files);
            // Anyone can read a process's arguments.
            let passwords = self.location.passwords();
            let has_password = |argument: std::ffi::OsString| {
                passwords.iter().any(|password| argument.to_string_lossy().contains(password))
            };
            if std::env::args_os().any(has_password) {
                hidden.push(format!("/proc/{}", std::process::id()).into());
            }
            runner.hidden =
                hidden.iter().filter_map(|path| std::path::absolute(path).ok()).collect();
        }
        runner
    }
}

impl Slots {
    const MAX: u32 = 10_000;

    /// Slots that tasks of every queue share.
    pub fn shared(count: u32) -> Self {
        Self([(ANY_QUEUE.to_owned(), count)].into())
    }

    pub fn serves(&self, queue: &str) -> bool {
        self.0.get(queue).or(self.0.get(ANY_QUEUE)).is_some_and(|&count| count > 0)
    }

    pub fn total(&self) -> u32 {
        self.0.values().sum()
    }
}

impl FromStr for Slots {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut slots = QueueSlots::new();
        for part in text.split(',') {
            let (queue, count) = part.split_once('=').unwrap_or((ANY_QUEUE, part));
            let count = count.trim().parse().ok().filter(|_| !queue.trim().is_empty());
            let count = count.ok_or("write a number, or slots by queue like `cpu=8,memory=2`")?;
            if count > Self::MAX {
                return Err(format!("a queue has at most {} slots on one worker", Self::MAX));
            }
            if slots.insert(queue.trim().to_owned(), count).is_some() {
                return Err(format!("`{part}` repeats a queue that already has slots"));
            }
        }
        Ok(Self(slots))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_number_serves_every_queue_that_is_not_named() {
        let served = |text: &str| {
            let slots: Slots = text.parse().unwrap();
            ["default", "cpu"].map(|queue| slots.serves(queue))
        };
        assert_eq!(served("4"), [true, true]);
        assert_eq!(served("0"), [false, false]);
        assert_eq!(served("cpu=8, memory=2"), [false, true]);
        assert_eq!(served("cpu=0,4"), [true, false]);
        for bad in ["", "-1", "cpu", "=2", "cpu=1,cpu=2", "10001"] {
            assert!(bad.parse::<Slots>().is_err(), "{bad}");
        }
    }
}
