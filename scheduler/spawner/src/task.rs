//! One task's processes, from its start until the last of them is gone.

use std::io::{ErrorKind, PipeReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid};

use crate::processes::{self, Process};
use crate::{Ending, Launch, Usage};

/// How long what a finished task left running has between SIGTERM and SIGKILL.
const LEFTOVER_GRACE: Duration = Duration::from_millis(500);
/// How often a task that is slow to end is looked at again.
const RECHECK: Duration = Duration::from_millis(10);

/// What is known about the processes among which a task's strays are sought.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kin {
    /// They are all of the machine's.
    Unknown,
    OfAnyTask,
    /// No other task may go on, so even one that has dropped its marker can be ended.
    OfThisTask,
}

pub struct Task {
    pub id: u64,
    pub leader: Pid,
    pub journal_line: u64,
    pub output: Option<PipeReader>,
    pub grace: Duration,
    times_out_at: Option<Instant>,
    marker: String,
    /// Set by whichever comes first: the leader's exit, or the decision to end it.
    ending: Option<Ending>,
    /// Set once the leader has been collected.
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
            ending: None,
            usage: None,
            kill_at: None,
            group_is_gone: false,
            strays: Vec::new(),
        }
    }

    pub fn is_ending(&self) -> bool {
        self.ending.is_some()
    }

    pub fn is_overdue(&self) -> bool {
        self.kill_at.is_some_and(|kill_at| Instant::now() >= kill_at)
    }

    pub fn is_collected(&self) -> bool {
        self.usage.is_some()
    }

    /// How long it can be left alone if nothing happens.
    pub fn next_look(&self) -> Option<Duration> {
        if self.is_ending() {
            return Some(RECHECK);
        }
        Some(self.times_out_at?.saturating_duration_since(Instant::now()))
    }

    pub fn enforce_timeout(&mut self) {
        if self.next_look() == Some(Duration::ZERO) {
            self.end(Ending::TimedOut, self.grace);
        }
    }

    /// Asks the group to stop, and sets when it is made to.
    pub fn end(&mut self, ending: Ending, grace: Duration) {
        let now = Instant::now();
        let kill_at = now.checked_add(grace).unwrap_or(now);
        self.kill_at = Some(self.kill_at.map_or(kill_at, |earlier| earlier.min(kill_at)));
        if self.ending.is_none() {
            self.ending = Some(ending);
            self.signal(if grace.is_zero() { Signal::SIGKILL } else { Signal::SIGTERM });
        }
    }

    pub fn leader_ended(&mut self, status: ExitStatus, usage: Usage) {
        self.usage = Some(usage);
        if !self.is_ending() {
            let signalled = Ending::Signalled(status.signal().unwrap_or(0));
            self.end(status.code().map_or(signalled, Ending::Exited), LEFTOVER_GRACE);
        }
    }

    /// Goes on ending the task, and says how it ended once nothing is left of it.
    /// `others` are the processes that may be its strays.
    pub fn advance(&mut self, others: &[Pid], kin: Kin) -> Option<(Ending, Usage)> {
        let ending = self.ending.clone()?;
        let overdue = self.is_overdue();
        self.signal(overdue.then_some(Signal::SIGKILL));
        if overdue && !self.is_collected() {
            // It may have joined another group.
            let _ = kill(self.leader, Signal::SIGKILL);
        }
        let usage = self.usage?;
        self.strays.retain(|&pid| Process::find(pid).is_some());
        let mut undecided = false;
        for &pid in others {
            if self.strays.contains(&pid) || getpgid(Some(pid)) == Ok(self.leader) {
                continue;
            }
            let in_transition = kin != Kin::Unknown && !overdue && processes::is_in_transition(pid);
            if kin == Kin::OfThisTask || processes::is_marked(pid, &self.marker) {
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
        is_gone.then_some((ending, usage))
    }

    /// What the task has written, without waiting for more.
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
