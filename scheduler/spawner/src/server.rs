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

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use crate::journal::Journal;
use crate::task::{Kin, Task};
use crate::{
    Deadline, Ending, Frames, Launch, Order, Report, Usage, encode, isolation, launch, processes,
};

/// With this much unsent, tasks' pipes are left to fill, so that memory stays small.
const BACKLOG: usize = 256 * 1024;

/// How the last words of a spawner start if the kernel would not isolate it.
pub const NO_ISOLATION: &str = "tasks cannot be isolated from the service";

#[derive(Debug, thiserror::Error)]
pub enum SpawnerError {
    #[error("another worker is running tasks from {}", .0.display())]
    InUse(PathBuf),
    #[error("process {0}, left by an earlier task, does not end")]
    Survivor(i32),
    #[error("{NO_ISOLATION}: {0}")]
    Isolation(io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Serves the worker on standard input and output until it goes. Call it before any thread starts.
/// Its tasks cannot see the `hidden` files and folders.
pub fn serve(folder: &Path, hidden: &[PathBuf]) -> Result<(), SpawnerError> {
    // In a session of its own, it survives a signal to the worker's group or terminal.
    nix::unistd::setsid().map_err(io::Error::from)?;
    nix::sys::prctl::set_child_subreaper(true).map_err(io::Error::from)?;
    // It was started as /proc/self/exe, and would otherwise be listed as `exe`.
    nix::sys::prctl::set_name(c"landfall-spawn").map_err(io::Error::from)?;
    let (wakeups, waker) = UnixStream::pair()?;
    wakeups.set_nonblocking(true)?;
    // A service manager signals every process at once. The worker decides when tasks end.
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::new(AtomicBool::new(false)))?;
    }
    signal_hook::low_level::pipe::register(SIGCHLD, waker)?;
    let orders = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let reports = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    launch::never_block(&reports)?;

    // Before the isolation, from within which an earlier spawner's tasks could not be recognised.
    let (journal, survivors) = Journal::take_over(folder)?;
    if !hidden.is_empty() {
        isolation::hide(hidden, folder).map_err(SpawnerError::Isolation)?;
    }
    let mut server = Server {
        journal,
        orders,
        reports,
        wakeups,
        frames: Frames::default(),
        unsent: encode(&Report::Ready { survivors }).into(),
        tasks: Vec::new(),
        lease: None,
    };
    let mut buffer = vec![0; 64 * 1024];
    let served = server.run(&mut buffer);
    server.abandon_tasks();
    while !server.tasks.is_empty() {
        std::thread::sleep(Duration::from_millis(1));
        server.collect(&mut buffer);
    }
    let _ = server.send();
    match served {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

struct Server {
    journal: Journal,
    orders: File,
    reports: File,
    wakeups: UnixStream,
    frames: Frames,
    unsent: VecDeque<u8>,
    tasks: Vec<Task>,
    lease: Option<Deadline>,
}

impl Server {
    fn run(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        loop {
            self.send()?;
            let (has_orders, writers) = self.wait()?;
            let _ = self.wakeups.read(buffer);
            for index in writers {
                forward(&mut self.tasks[index], buffer, &mut self.unsent);
            }
            self.collect(buffer);
            if has_orders {
                match self.orders.read(buffer)? {
                    0 => return Ok(()),
                    length => self.frames.push(&buffer[..length]),
                }
                while let Some(order) = self.frames.pop()? {
                    self.obey(order);
                    self.send()?;
                }
            }
            if self.lease_has_run_out() {
                self.abandon_tasks();
            }
        }
    }

    /// Sleeps, then says whether there are orders, and which tasks have written something.
    fn wait(&self) -> io::Result<(bool, Vec<usize>)> {
        let mut watched = vec![
            PollFd::new(self.orders.as_fd(), PollFlags::POLLIN),
            PollFd::new(self.wakeups.as_fd(), PollFlags::POLLIN),
        ];
        if !self.unsent.is_empty() {
            watched.push(PollFd::new(self.reports.as_fd(), PollFlags::POLLOUT));
        }
        let first_task = watched.len();
        let mut indexes = Vec::new();
        for (index, task) in self.tasks.iter().enumerate() {
            if let Some(output) = task.output.as_ref().filter(|_| self.unsent.len() < BACKLOG) {
                watched.push(PollFd::new(output.as_fd(), PollFlags::POLLIN));
                indexes.push(index);
            }
        }
        // Short naps under a lease, since poll's clock stops while the machine is suspended.
        let lease = self.lease.filter(|_| self.tasks.iter().any(|task| !task.is_ending()));
        let nap = lease.map(|lease| lease.remaining().min(Duration::from_secs(1)));
        let timeout = self.tasks.iter().filter_map(Task::next_look).chain(nap).min();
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

    fn obey(&mut self, order: Order) {
        match order {
            Order::Start(launch) => {
                let report = self.start(&launch).unwrap_or_else(|ending| Report::Ended {
                    id: launch.id,
                    ending,
                    usage: Usage::default(),
                });
                self.unsent.extend(&encode(&report));
            }
            Order::Kill { id } => {
                if let Some(task) = self.tasks.iter_mut().find(|task| task.id == id) {
                    task.end(Ending::Killed, task.grace);
                }
            }
            Order::Lease(deadline) => self.lease = Some(deadline),
        }
    }

    fn start(&mut self, launch: &Launch) -> Result<Report, Ending> {
        if self.lease_has_run_out() {
            return Err(Ending::Abandoned);
        }
        let marker = self.journal.marker(launch.id);
        let (leader, output) = launch::start(launch, &marker).map_err(|error| {
            let (program, folder) = (launch.program.display(), launch.folder.display());
            Ending::NotStarted(format!("cannot start {program} in {folder}: {error}"))
        })?;
        let line = self.journal.record(leader);
        self.tasks.push(Task::new(launch, leader, output, marker, line));
        Ok(Report::Began { id: launch.id, pid: leader.as_raw() as u32 })
    }

    /// Collects the children that have ended, and reports each task of which nothing is left.
    fn collect(&mut self, buffer: &mut [u8]) {
        while let Some((pid, status, usage)) = launch::reap() {
            let mut running = self.tasks.iter_mut().filter(|task| !task.is_collected());
            if let Some(task) = running.find(|task| task.leader == pid) {
                task.leader_ended(status, usage);
            }
        }
        self.tasks.iter_mut().for_each(Task::enforce_timeout);
        if !self.tasks.iter().any(Task::is_ending) {
            return;
        }
        // Orphans become this process's children, so strays need no search of the whole machine.
        let children = processes::children();
        let kin = match children {
            None => Kin::Unknown,
            Some(_) if self.tasks.len() == 1 || self.tasks.iter().all(Task::is_overdue) => {
                Kin::OfThisTask
            }
            Some(_) => Kin::OfAnyTask,
        };
        let mut others = children.unwrap_or_else(processes::all);
        let leaders: HashSet<_> = self.tasks.iter().map(|task| task.leader).collect();
        others.retain(|pid| !leaders.contains(pid));
        self.tasks.retain_mut(|task| {
            let Some((ending, usage)) = task.advance(&others, kin) else { return true };
            // Bounded by the largest pipe, in case a process that escaped is still writing.
            for _ in 0..16 {
                if !forward(task, buffer, &mut self.unsent) {
                    break;
                }
            }
            self.journal.erase(task.journal_line);
            self.unsent.extend(&encode(&Report::Ended { id: task.id, ending, usage }));
            false
        });
    }

    fn lease_has_run_out(&self) -> bool {
        self.lease.is_some_and(|lease| lease.remaining().is_zero())
    }

    fn abandon_tasks(&mut self) {
        for task in &mut self.tasks {
            task.end(Ending::Abandoned, Duration::ZERO);
        }
    }

    /// Never waits, so that a frozen worker cannot keep its tasks alive past the lease.
    fn send(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            match self.reports.write(self.unsent.as_slices().0) {
                Ok(length) => drop(self.unsent.drain(..length)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Queues what the task has written, and says whether there was anything.
fn forward(task: &mut Task, buffer: &mut [u8], unsent: &mut VecDeque<u8>) -> bool {
    let Some(bytes) = task.read(buffer) else { return false };
    unsent.extend(&encode(&Report::Output { id: task.id, bytes: bytes.to_vec() }));
    true
}
