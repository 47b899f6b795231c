//! Detects when a project's folder has changed and then stopped changing.
//!
//! Polls listings, which unlike inotify work on network file systems, container mounts and
//! retargeted symlinks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use super::writers::open_for_writing;
use crate::{Listing, SourceError, Sources};

/// How long a file must stay unchanged before it is read.
const DEBOUNCE: Duration = Duration::from_secs(1);
/// How long files that are still being written may hold up the others.
const MAX_WAIT: Duration = Duration::from_secs(10);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The idle poll interval as a multiple of a poll's CPU time, whatever the size of the project.
const IDLE_TO_CPU_RATIO: u32 = 400;

pub struct FolderWatcher {
    folder: PathBuf,
    store: Option<PathBuf>,
    listing: Listing,
    current: Sources,
    /// The paths that have changed since they were last read.
    edits: BTreeMap<String, Edit>,
    poll_interval: Duration,
}

#[derive(Clone, Copy)]
struct Edit {
    first: Instant,
    last: Instant,
}

impl FolderWatcher {
    /// Reads the folder. `store` is the service's SQLite file, which is always excluded.
    pub fn open(folder: PathBuf, store: Option<PathBuf>) -> Result<Self, SourceError> {
        let listing = Listing::of(&folder, store.as_deref())?;
        let current = listing.read()?;
        Ok(Self {
            folder,
            store,
            listing,
            current,
            edits: BTreeMap::new(),
            poll_interval: MIN_POLL_INTERVAL,
        })
    }

    /// Returns the files as they were last read.
    pub fn sources(&self) -> &Sources {
        &self.current
    }

    pub fn poll_interval(&self) -> Duration {
        self.poll_interval
    }

    /// Returns the project's files if they changed. A file that keeps changing keeps its last
    /// stable contents. Blocks on the disk. An error leaves the state unchanged.
    pub fn poll(&mut self, now: Instant) -> Result<Option<Sources>, SourceError> {
        let before = cpu_time();
        let result = self.compare(now);
        let is_busy = self.edits.values().any(|edit| now - edit.first < MAX_WAIT);
        let has_changed = matches!(result, Ok(Some(_)));
        let cost = cpu_time().saturating_sub(before);
        self.poll_interval = MIN_POLL_INTERVAL.max(if is_busy || has_changed {
            cost
        } else {
            cost * IDLE_TO_CPU_RATIO
        });
        result
    }

    fn compare(&mut self, now: Instant) -> Result<Option<Sources>, SourceError> {
        self.list(now)?;
        let settled = self.settled(now);
        let (ready, unsettled): (Vec<_>, Vec<_>) =
            self.edits.iter().partition(|(path, _)| settled.contains(*path));
        let is_overdue = ready.iter().any(|(_, edit)| now - edit.last >= MAX_WAIT);
        let is_blocked = unsettled.iter().any(|(_, edit)| now - edit.first < MAX_WAIT);
        if ready.is_empty() || (is_blocked && !is_overdue) {
            return Ok(None);
        }
        let read = self.listing.update(&self.current, &settled);
        self.list(now)?;
        if settled.iter().any(|path| self.edits[path].last == now) {
            return Ok(None);
        }
        let sources = read?;
        self.edits.retain(|path, _| !settled.contains(path));
        let is_new = sources != self.current;
        self.current = sources;
        Ok(is_new.then(|| self.current.clone()))
    }

    fn list(&mut self, now: Instant) -> Result<(), SourceError> {
        let listing = Listing::of(&self.folder, self.store.as_deref())?;
        for path in listing.differences(&self.listing) {
            self.edits.entry(path.to_owned()).or_insert(Edit { first: now, last: now }).last = now;
        }
        self.listing = listing;
        Ok(())
    }

    /// Returns the edited paths that are past the debounce and not open for writing.
    fn settled(&self, now: Instant) -> BTreeSet<String> {
        let quiet = self.edits.iter().filter(|(_, edit)| now - edit.last >= DEBOUNCE);
        let mut quiet: BTreeSet<_> = quiet.map(|(path, _)| path.clone()).collect();
        if !quiet.is_empty() {
            let open = open_for_writing();
            let real = |path: &str| self.folder.join(path).canonicalize();
            quiet.retain(|path| !real(path).is_ok_and(|real| open.contains(&real)));
        }
        quiet
    }
}

/// Returns CPU time, since wall time would make a busy machine look like a large project.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}
