//! The spawner's loop: one thread, which sleeps until a pipe, a child or a deadline wakes it.

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use landfall_spec::Usage;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use super::journal::Journal;
use super::task::{SearchScope, Task};
use super::{isolation, launch, processes, resident_memory};
use crate::SpawnerError;
use crate::protocol::{
    Deadline, FrameDecoder, Launch, ProcessOutcome, SpawnerEvent, SpawnerRequest, encode,
};

/// Above this backlog, task output is not read, which bounds memory.
const MAX_UNSENT_BYTES: usize = 256 * 1024;

/// Serves the worker on stdin and stdout until it exits. Tasks cannot see the `hidden` paths. Must
/// be called before any thread starts.
pub fn serve(folder: &Path, hidden: &[PathBuf]) -> Result<(), SpawnerError> {
    // A new session protects the spawner from signals to the worker's group or terminal.
    nix::unistd::setsid().map_err(io::Error::from)?;
    nix::sys::prctl::set_child_subreaper(true).map_err(io::Error::from)?;
    // The spawner was started as /proc/self/exe, and would otherwise be listed as `exe`.
    nix::sys::prctl::set_name(c"landfall-spawn").map_err(io::Error::from)?;
    let (wakeups, waker) = UnixStream::pair()?;
    wakeups.set_nonblocking(true)?;
    // A service manager signals every process at once. The worker decides when tasks end.
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::new(AtomicBool::new(false)))?;
    }
    signal_hook::low_level::pipe::register(SIGCHLD, waker)?;
    let requests = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut events = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    launch::set_nonblocking(&events)?;

    // Must precede isolation, which would make the previous spawner's tasks unrecognisable.
    let journal = Journal::take_over(folder)?;
    // Where the kernel refuses this, small tasks only show a larger peak.
    let _ = resident_memory::shrink();
    if !hidden.is_empty()
        && let Err(error) = isolation::hide(hidden, folder)
    {
        let message = format!("tasks cannot be isolated from the service: {error}");
        return Ok(events.write_all(&encode(&SpawnerEvent::NotIsolated(message)))?);
    }
    let mut server = Server {
        hidden: hidden.to_vec(),
        journal,
        requests,
        events,
        wakeups,
        frames: FrameDecoder::default(),
        unsent: encode(&SpawnerEvent::Ready).into(),
        tasks: Vec::new(),
        lease: None,
    };
    let mut buffer = vec![0; 64 * 1024];
    let served = server.run(&mut buffer);
    server.abandon_tasks();
    while !server.tasks.is_empty() {
        std::thread::sleep(Duration::from_millis(1));
        server.reap_tasks(&mut buffer);
    }
    let _ = server.send();
    match served {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

struct Server {
    hidden: Vec<PathBuf>,
    journal: Journal,
    requests: File,
    events: File,
    wakeups: UnixStream,
    frames: FrameDecoder,
    unsent: VecDeque<u8>,
    tasks: Vec<Task>,
    lease: Option<Deadline>,
}

impl Server {
    fn run(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        loop {
            self.send()?;
            let (has_requests, writers) = self.wait()?;
            let _ = self.wakeups.read(buffer);
            for index in writers {
                forward(&mut self.tasks[index], buffer, &mut self.unsent);
            }
            self.reap_tasks(buffer);
            if has_requests {
                match self.requests.read(buffer)? {
                    0 => return Ok(()),
                    length => self.frames.push(&buffer[..length]),
                }
                while let Some(request) = self.frames.pop()? {
                    self.handle_request(request);
                    self.send()?;
                }
            }
            if self.is_lease_expired() {
                self.abandon_tasks();
            }
        }
    }

    /// Polls. Returns whether requests are waiting, and which tasks have output.
    fn wait(&self) -> io::Result<(bool, Vec<usize>)> {
        let mut watched = vec![
            PollFd::new(self.requests.as_fd(), PollFlags::POLLIN),
            PollFd::new(self.wakeups.as_fd(), PollFlags::POLLIN),
        ];
        if !self.unsent.is_empty() {
            watched.push(PollFd::new(self.events.as_fd(), PollFlags::POLLOUT));
        }
        let first_task = watched.len();
        let mut indexes = Vec::new();
        for (index, task) in self.tasks.iter().enumerate() {
            if let Some(output) =
                task.output.as_ref().filter(|_| self.unsent.len() < MAX_UNSENT_BYTES)
            {
                watched.push(PollFd::new(output.as_fd(), PollFlags::POLLIN));
                indexes.push(index);
            }
        }
        // Wake often under a lease, since poll's clock stops while the machine is suspended.
        let lease = self.lease.filter(|_| self.tasks.iter().any(|task| !task.is_terminating()));
        let lease_check = lease.map(|lease| lease.remaining().min(Duration::from_secs(1)));
        let timeout = self.tasks.iter().filter_map(Task::next_check).chain(lease_check).min();
        let timeout = timeout.map(|length| length.as_millis().min(60_000) as u16 + 1);
        match poll(&mut watched, PollTimeout::from(timeout)) {
            Ok(_) | Err(nix::Error::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        let is_ready = |watch: &PollFd<'_>| watch.any().unwrap_or(true);
        let writers = indexes.into_iter().zip(&watched[first_task..]);
        let writers = writers.filter(|(_, watch)| is_ready(watch)).map(|(index, _)| index);
        Ok((is_ready(&watched[0]), writers.collect()))
    }

    fn handle_request(&mut self, request: SpawnerRequest) {
        match request {
            SpawnerRequest::Start(launch) => {
                let event = self.start(&launch).unwrap_or_else(|outcome| SpawnerEvent::Ended {
                    id: launch.id,
                    outcome,
                    usage: Usage::default(),
                });
                self.unsent.extend(&encode(&event));
            }
            SpawnerRequest::Kill { id } => {
                if let Some(task) = self.tasks.iter_mut().find(|task| task.id == id) {
                    task.terminate(ProcessOutcome::Killed, task.grace);
                }
            }
            SpawnerRequest::Lease(deadline) => self.lease = Some(deadline),
        }
    }

    fn start(&mut self, launch: &Launch) -> Result<SpawnerEvent, ProcessOutcome> {
        if self.is_lease_expired() {
            return Err(ProcessOutcome::Abandoned);
        }
        isolation::hide_files(&self.hidden).map_err(|error| {
            ProcessOutcome::NotStarted(format!(
                "cannot hide the service's files from the task: {error}"
            ))
        })?;
        let marker = self.journal.marker(launch.id);
        let (leader, output) = launch::start(launch, &marker).map_err(|error| {
            let (program, folder) = (launch.program.display(), launch.folder.display());
            ProcessOutcome::NotStarted(format!("cannot start {program} in {folder}: {error}"))
        })?;
        let line = self.journal.record(leader);
        self.tasks.push(Task::new(launch, leader, output, marker, line));
        Ok(SpawnerEvent::Began { id: launch.id, pid: leader.as_raw() as u32 })
    }

    /// Reaps exited children, and reports each task whose processes are all gone.
    fn reap_tasks(&mut self, buffer: &mut [u8]) {
        while let Some((pid, status, usage)) = launch::reap() {
            let mut running = self.tasks.iter_mut().filter(|task| !task.is_reaped());
            if let Some(task) = running.find(|task| task.leader == pid) {
                task.leader_ended(status, usage);
            }
        }
        self.tasks.iter_mut().for_each(Task::enforce_timeout);
        if !self.tasks.iter().any(Task::is_terminating) {
            return;
        }
        // Orphans become this process's children, so strays need no search of the whole machine.
        let children = processes::children();
        let scope = match children {
            None => SearchScope::AllProcesses,
            Some(_) if self.tasks.len() == 1 || self.tasks.iter().all(Task::is_overdue) => {
                SearchScope::ThisTask
            }
            Some(_) => SearchScope::AllTasks,
        };
        let mut others = children.unwrap_or_else(processes::all);
        let leaders: HashSet<_> = self.tasks.iter().map(|task| task.leader).collect();
        others.retain(|pid| !leaders.contains(pid));
        self.tasks.retain_mut(|task| {
            let Some((outcome, usage)) = task.advance(&others, scope) else { return true };
            // Bounded by the largest pipe, in case a process that escaped is still writing.
            for _ in 0..16 {
                if !forward(task, buffer, &mut self.unsent) {
                    break;
                }
            }
            self.journal.erase(task.journal_line);
            self.unsent.extend(&encode(&SpawnerEvent::Ended { id: task.id, outcome, usage }));
            false
        });
    }

    fn is_lease_expired(&self) -> bool {
        self.lease.is_some_and(|lease| lease.remaining().is_zero())
    }

    fn abandon_tasks(&mut self) {
        for task in &mut self.tasks {
            task.terminate(ProcessOutcome::Abandoned, Duration::ZERO);
        }
    }

    /// Never waits, so that a frozen worker cannot keep its tasks alive past the lease.
    fn send(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            match self.events.write(self.unsent.as_slices().0) {
                Ok(length) => drop(self.unsent.drain(..length)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Queues the task's output. Returns whether there was any.
fn forward(task: &mut Task, buffer: &mut [u8], unsent: &mut VecDeque<u8>) -> bool {
    let Some(bytes) = task.read(buffer) else { return false };
    unsent.extend(&encode(&SpawnerEvent::Output { id: task.id, bytes: bytes.to_vec() }));
    true
}
