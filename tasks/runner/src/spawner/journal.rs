//! A journal of live process groups, so that the next spawner can kill any that this one leaves.
//!
//! It is never fsynced: anything that loses the page cache also kills the processes.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::processes::{self, Process};
use crate::SpawnerError;

/// Lines have a fixed width, so that each can be overwritten in place.
const LINE_WIDTH: usize = 96;
const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Line one holds the boot id and the spawner's pid and start time. Each other line is a group.
pub struct Journal {
    file: File,
    identity: String,
    lines: u64,
    free_lines: Vec<u64>,
}

impl Journal {
    /// Waits for the previous spawner to exit, and kills the processes it left.
    pub fn take_over(folder: &Path) -> Result<Self, SpawnerError> {
        let mut file = (File::options().read(true).write(true).create(true).truncate(false))
            .mode(0o600)
            .open(folder.join("processes"))?;
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if began.elapsed() < TAKEOVER_TIMEOUT => {
                    sleep(POLL_INTERVAL)
                }
                Err(TryLockError::WouldBlock) => return Err(SpawnerError::InUse(folder.into())),
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let mut previous = Vec::new();
        file.read_to_end(&mut previous)?;
        let previous = PreviousJournal::parse(&String::from_utf8_lossy(&previous), boot.trim());
        previous.map_or(Ok(()), PreviousJournal::kill_survivors)?;

        let this = Process::find(Pid::this()).ok_or(io::Error::other("cannot read /proc"))?;
        let identity = format!("{}-{}", this.pid, this.started);
        let journal = Self { file, identity, lines: 1, free_lines: Vec::new() };
        journal.write(0, &format!("{} {}", boot.trim(), journal.identity))?;
        journal.file.set_len(LINE_WIDTH as u64)?;
        Ok(journal)
    }

    /// Returns a task's marker. Its prefix is journaled before any task starts, which covers the
    /// gap before [`Self::record`].
    pub fn marker(&self, id: u64) -> String {
        format!("{}/{id}/", self.identity)
    }

    /// Returns the line to erase later.
    pub fn record(&mut self, leader: Pid) -> u64 {
        let line = self.free_lines.pop().unwrap_or_else(|| {
            self.lines += 1;
            self.lines - 1
        });
        if let Some(process) = Process::find(leader) {
            // On a full disk the marker still finds the task.
            let _ = self.write(line, &format!("{leader}-{}", process.started));
        }
        line
    }

    pub fn erase(&mut self, line: u64) {
        // A stale line matches no process.
        let _ = self.write(line, "");
        self.free_lines.push(line);
    }

    fn write(&self, line: u64, text: &str) -> io::Result<()> {
        let padded = format!("{text:0$}\n", LINE_WIDTH - 1);
        self.file.write_all_at(padded.as_bytes(), line * LINE_WIDTH as u64)
    }
}

/// What an earlier spawner recorded since this machine booted.
struct PreviousJournal {
    marker: String,
    session: Pid,
    /// When each group's leader started.
    groups: HashMap<Pid, u64>,
}

impl PreviousJournal {
    fn parse(text: &str, boot: &str) -> Option<Self> {
        let process = |text: &str| {
            let (pid, started) = text.trim_matches(['\0', ' ']).split_once('-')?;
            Some((Pid::from_raw(pid.parse().ok()?), started.parse().ok()?))
        };
        let mut lines = text.lines();
        let identity = lines.next()?.strip_prefix(boot)?.trim();
        let (session, _) = process(identity)?;
        Some(Self {
            marker: format!("{identity}/"),
            session,
            groups: lines.filter_map(process).collect(),
        })
    }

    fn kill_survivors(mut self) -> Result<(), SpawnerError> {
        // An id is reused only once its group is empty, so a group with a new leader is not ours.
        self.groups.retain(|&pid, started| {
            Process::find(pid).is_none_or(|process| process.started == *started)
        });
        let began = Instant::now();
        let mut killed = HashSet::new();
        // A single scan can miss a process that is in a fork or an exec.
        let mut clean_scans = 0;
        while clean_scans < 2 {
            clean_scans += 1;
            for process in processes::all().into_iter().filter_map(Process::find) {
                let key = (process.pid, process.started);
                if process.is_zombie || !(killed.contains(&key) || self.owns(&process)) {
                    continue;
                }
                if began.elapsed() > TAKEOVER_TIMEOUT {
                    return Err(SpawnerError::Survivor(process.pid.as_raw()));
                }
                if process.session == self.session {
                    self.groups.entry(process.group).or_insert(0);
                }
                let _ = kill(process.pid, Signal::SIGKILL);
                killed.insert(key);
                clean_scans = 0;
            }
            sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    fn owns(&self, process: &Process) -> bool {
        let in_group = self
            .groups
            .get(&process.group)
            .is_some_and(|&leader_started| process.started >= leader_started);
        (in_group && process.session == self.session)
            || processes::is_marked(process.pid, &self.marker)
    }
}
