//! The processes that several attempts share, such as the dbt process of a run.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use landfall_spec::SHARED_SOCKET;

use crate::protocol::{Launch, ProcessOutcome};

#[derive(Default)]
pub struct SharedProcesses {
    by_key: HashMap<String, Running>,
    started: u64,
}

/// A shared process that an attempt needs.
pub struct SharedLaunch {
    pub key: String,
    pub launch: Launch,
    /// The process's own scratch folder, if it makes one.
    pub scratch: PathBuf,
}

struct Running {
    launch: Launch,
    scratch: PathBuf,
    socket: String,
    attempts: HashSet<u64>,
}

impl SharedProcesses {
    /// Gives `attempt` the address of its shared process, and returns that process if it must be
    /// started.
    pub fn join(&mut self, shared: SharedLaunch, attempt: &mut Launch) -> Option<Launch> {
        let SharedLaunch { key, mut launch, scratch } = shared;
        let is_new = !self.by_key.contains_key(&key);
        let running = self.by_key.entry(key).or_insert_with(|| {
            // Attempts' ids count up from zero.
            (launch.id, self.started) = (u64::MAX - self.started, self.started + 1);
            let socket = format!("landfall-{:016x}", RandomState::new().hash_one(launch.id));
            launch.env.push((SHARED_SOCKET.into(), socket.clone().into()));
            Running { launch, scratch, socket, attempts: HashSet::new() }
        });
        running.attempts.insert(attempt.id);
        attempt.env.push((SHARED_SOCKET.into(), running.socket.clone().into()));
        is_new.then(|| running.launch.clone())
    }

    /// Notes the end of any process. Returns a shared one to start again, if it went idle just as
    /// an attempt began.
    pub fn ended(&mut self, id: u64, outcome: &ProcessOutcome) -> Option<Launch> {
        let mut again = None;
        self.by_key.retain(|_, running| {
            running.attempts.remove(&id);
            if running.launch.id != id {
                return true;
            }
            let _ = fs::remove_dir_all(&running.scratch);
            let is_needed = *outcome == ProcessOutcome::Exited(0) && !running.attempts.is_empty();
            again = is_needed.then(|| running.launch.clone());
            is_needed
        });
        again
    }

    /// Forgets all processes, which have died with their spawner.
    pub fn clear(&mut self) {
        self.by_key.drain().for_each(|(_, running)| drop(fs::remove_dir_all(running.scratch)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(id: u64) -> Launch {
        Launch { id, ..Launch::default() }
    }

    #[test]
    fn a_process_starts_once_and_again_only_if_it_left_an_attempt_waiting() {
        let mut shared = SharedProcesses::default();
        let join = |shared: &mut SharedProcesses, id| {
            let needed =
                SharedLaunch { key: "a".into(), launch: launch(0), scratch: PathBuf::new() };
            shared.join(needed, &mut launch(id)).map(|started| started.id)
        };
        let idle = ProcessOutcome::Exited(0);
        let process = join(&mut shared, 1).unwrap();
        assert_eq!(join(&mut shared, 2), None);
        assert!(shared.ended(1, &idle).is_none());
        assert_eq!(shared.ended(process, &idle).map(|again| again.id), Some(process));
        assert!(shared.ended(2, &idle).is_none() && shared.ended(process, &idle).is_none());
        let process = join(&mut shared, 3).unwrap();
        assert!(shared.ended(process, &ProcessOutcome::Signalled(9)).is_none());
    }
}
