//! One task's processes, from its start until the last of them is gone.

use std::io::{ErrorKind, PipeReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use landfall_spec::Usage;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid};

use super::processes::{self, Process};
use crate::protocol::{Launch, ProcessOutcome};

/// The delay between SIGTERM and SIGKILL for processes that a finished task left running.
const LEFTOVER_GRACE: Duration = Duration::from_millis(500);
const RECHECK_INTERVAL: Duration = Duration::from_millis(10);

/// Which processes are searched for descendants that left a task's group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SearchScope {
    AllProcesses,
    AllTasks,
    /// No other task keeps running, so even a process without the marker can be killed.
    ThisTask,
}

pub struct Task {
    pub id: u64,
    pub leader: Pid,
    pub journal_line: u64,
    pub output: Option<PipeReader>,
    pub grace: Duration,
    times_out_at: Option<Instant>,
    marker: String,
    /// Set when the leader exits or termination starts, whichever comes first.
    outcome: Option<ProcessOutcome>,
    /// Set once the leader has been reaped.
    usage: Option<Usage>,
    kill_at: Option<Instant>,
    group_is_gone: bool,
    /// Descendants that left the group.
    strays: Vec<Pid>,
}

impl Task {
    pub fn new(
        launch: &Launch,
        leader: Pid,
        output: PipeReader,
        marker: String,
        journal_line: u64,
    ) -> Self {
        Self {
            id: launch.id,
            grace: launch.grace,
            times_out_at: launch.timeout.and_then(|length| Instant::now().checked_add(length)),
            leader,
            journal_line,
            output: Some(output),
            marker,
            outcome: None,
            usage: None,
            kill_at: None,
            group_is_gone: false,
            strays: Vec::new(),
        }
    }

    pub fn is_terminating(&self) -> bool {
        self.outcome.is_some()
    }

    pub fn is_overdue(&self) -> bool {
        self.kill_at.is_some_and(|kill_at| Instant::now() >= kill_at)
    }

    pub fn is_reaped(&self) -> bool {
        self.usage.is_some()
    }

    /// Returns the time until the task must be checked again.
    pub fn next_check(&self) -> Option<Duration> {
        if self.is_terminating() {
            return Some(RECHECK_INTERVAL);
        }
        Some(self.times_out_at?.saturating_duration_since(Instant::now()))
    }

    pub fn enforce_timeout(&mut self) {
        if self.next_check() == Some(Duration::ZERO) {
            self.terminate(ProcessOutcome::TimedOut, self.grace);
        }
    }

    /// Signals the group to stop, and schedules SIGKILL after `grace`.
    pub fn terminate(&mut self, outcome: ProcessOutcome, grace: Duration) {
        let now = Instant::now();
        let kill_at = now.checked_add(grace).unwrap_or(now);
        self.kill_at = Some(self.kill_at.map_or(kill_at, |earlier| earlier.min(kill_at)));
        if self.outcome.is_none() {
            self.outcome = Some(outcome);
            self.signal(if grace.is_zero() { Signal::SIGKILL } else { Signal::SIGTERM });
        }
    }

    pub fn leader_ended(&mut self, status: ExitStatus, usage: Usage) {
        self.usage = Some(usage);
        if !self.is_terminating() {
            let signalled = ProcessOutcome::Signalled(status.signal().unwrap_or(0));
            self.terminate(status.code().map_or(signalled, ProcessOutcome::Exited), LEFTOVER_GRACE);
        }
    }

    /// Continues termination, and returns the outcome once no process is left. `others` are the
    /// processes that may have left the task's group.
    pub fn advance(
        &mut self,
        others: &[Pid],
        scope: SearchScope,
    ) -> Option<(ProcessOutcome, Usage)> {
        let outcome = self.outcome.clone()?;
        let overdue = self.is_overdue();
        self.signal(overdue.then_some(Signal::SIGKILL));
        if overdue && !self.is_reaped() {
            // The leader may have joined another group.
            let _ = kill(self.leader, Signal::SIGKILL);
        }
        let usage = self.usage?;
        self.strays.retain(|&pid| Process::find(pid).is_some());
        let mut undecided = false;
        for &pid in others {
            if self.strays.contains(&pid) || getpgid(Some(pid)) == Ok(self.leader) {
                continue;
            }
            let in_transition = scope != SearchScope::AllProcesses
                && !overdue
                && processes::is_in_exec_or_exit(pid);
            if scope == SearchScope::ThisTask || processes::is_marked(pid, &self.marker) {
                let _ = kill(pid, Signal::SIGTERM);
                self.strays.push(pid);
            } else {
                undecided |= in_transition;
            }
        }
        for &pid in self.strays.iter().filter(|_| overdue) {
            let _ = kill(pid, Signal::SIGKILL);
        }
        let is_gone = self.group_is_gone && self.strays.is_empty() && !undecided;
        is_gone.then_some((outcome, usage))
    }

    /// Reads the task's output without blocking.
    pub fn read<'a>(&mut self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        match self.output.as_mut()?.read(buffer) {
            Ok(length @ 1..) => return Some(&buffer[..length]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.output = None,
        }
        None
    }

    /// Once the group has been seen empty its id may be reused, so it is never signalled again.
    fn signal(&mut self, signal: impl Into<Option<Signal>>) {
        if !self.group_is_gone {
            self.group_is_gone = killpg(self.leader, signal) == Err(nix::Error::ESRCH);
        }
    }
}
