//! Notices when a project's folder has changed and has come to rest.
//!
//! It compares listings. Unlike notifications, those also work on network file systems, on
//! mounts into containers, and when the folder is a link that is pointed elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use landfall_project::{Listing, SourceError, Sources};
use nix::time::{ClockId, clock_gettime};

use crate::writers::open_for_writing;

/// How long a file must stay the same before it is taken.
const QUIET: Duration = Duration::from_secs(1);
/// How long files that are still being written may hold up the others.
const PATIENCE: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// An idle pause is this many times the CPU time of a look, whatever the size of the project.
const REST: u32 = 400;

pub struct Watch {
    folder: PathBuf,
    store: Option<PathBuf>,
    listing: Listing,
    taken: Sources,
    /// The paths that have changed since they were taken.
    edits: BTreeMap<String, Edit>,
    pause: Duration,
}

#[derive(Clone, Copy)]
struct Edit {
    first: Instant,
    last: Instant,
}

impl Watch {
    /// Reads the folder as it is now. `store` is the service's SQLite file, which is never taken.
    pub fn open(folder: PathBuf, store: Option<PathBuf>) -> Result<Self, SourceError> {
        let listing = Listing::of(&folder, store.as_deref())?;
        let taken = listing.read()?;
        Ok(Self { folder, store, listing, taken, edits: BTreeMap::new(), pause: SHORTEST_PAUSE })
    }

    /// The files as they were last taken.
    pub fn sources(&self) -> &Sources {
        &self.taken
    }

    /// How long to wait before the next look.
    pub fn pause(&self) -> Duration {
        self.pause
    }

    /// The project's files, if they have changed. A file that never comes to rest is given as it
    /// last was at rest. It blocks on the disk. After an error, nothing has been taken.
    pub fn look(&mut self, now: Instant) -> Result<Option<Sources>, SourceError> {
        let before = cpu_time();
        let result = self.compare(now);
        let is_busy = self.edits.values().any(|edit| now - edit.first < PATIENCE);
        let was_taken = matches!(result, Ok(Some(_)));
        let cost = cpu_time().saturating_sub(before);
        self.pause = SHORTEST_PAUSE.max(if is_busy || was_taken { cost } else { cost * REST });
        result
    }

    fn compare(&mut self, now: Instant) -> Result<Option<Sources>, SourceError> {
        self.list(now)?;
        let settled = self.settled(now);
        let (ready, restless): (Vec<_>, Vec<_>) =
            self.edits.iter().partition(|(path, _)| settled.contains(*path));
        let is_overdue = ready.iter().any(|(_, edit)| now - edit.last >= PATIENCE);
        let is_held_up = restless.iter().any(|(_, edit)| now - edit.first < PATIENCE);
        if ready.is_empty() || (is_held_up && !is_overdue) {
            return Ok(None);
        }
        let read = self.listing.update(&self.taken, &settled);
        self.list(now)?;
        if settled.iter().any(|path| self.edits[path].last == now) {
            return Ok(None);
        }
        let sources = read?;
        self.edits.retain(|path, _| !settled.contains(path));
        let is_new = sources != self.taken;
        self.taken = sources;
        Ok(is_new.then(|| self.taken.clone()))
    }

    fn list(&mut self, now: Instant) -> Result<(), SourceError> {
        let listing = Listing::of(&self.folder, self.store.as_deref())?;
        for path in listing.differences(&self.listing) {
            self.edits.entry(path.to_owned()).or_insert(Edit { first: now, last: now }).last = now;
        }
        self.listing = listing;
        Ok(())
    }

    /// The edited paths that have stayed the same for a while, and that nobody is writing.
    fn settled(&self, now: Instant) -> BTreeSet<String> {
        let quiet = self.edits.iter().filter(|(_, edit)| now - edit.last >= QUIET);
        let mut quiet: BTreeSet<_> = quiet.map(|(path, _)| path.clone()).collect();
        if !quiet.is_empty() {
            let open = open_for_writing();
            let real = |path: &str| self.folder.join(path).canonicalize();
            quiet.retain(|path| !real(path).is_ok_and(|real| open.contains(&real)));
        }
        quiet
    }
}

/// Not the wall clock, by which a busy machine would seem to have a large project.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}
