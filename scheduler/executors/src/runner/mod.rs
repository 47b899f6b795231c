//! Runs attempts for a worker, which needs to know nothing of task types.

mod driver;
mod link;
mod live;

use std::io;
use std::path::PathBuf;
use std::time::Instant;

use landfall_spawner::Deadline;
use tokio::sync::mpsc;

use self::driver::{Driver, Request};
use crate::{Attempt, Event};

#[derive(Clone, Debug)]
pub struct RunnerSettings {
    /// The runner's own folder on a local disk. It must be the same after a restart, because it
    /// records which processes to end, and other users' tasks must be able to reach it.
    pub folder: PathBuf,
    /// The `landfall` program, which is started as the spawner.
    pub program: PathBuf,
    /// Absolute paths of the files and folders that tasks must not see, where the kernel allows.
    pub hidden: Vec<PathBuf>,
}

impl RunnerSettings {
    /// For use by the `landfall` program itself, even after an upgrade has replaced its file.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), program: THIS_PROGRAM.into(), hidden: Vec::new() }
    }
}

pub(crate) const THIS_PROGRAM: &str = "/proc/self/exe";

#[derive(Debug, thiserror::Error)]
pub enum RunnerError {
    #[error("cannot prepare {} for running tasks: {cause}", folder.display())]
    Folder { folder: PathBuf, cause: io::Error },
    #[error("cannot start the process that runs tasks: {0}")]
    Spawner(String),
}

/// Takes orders without ever waiting. Dropping its last clone is the same as [`Runner::stop`].
#[derive(Clone)]
pub struct Runner {
    requests: mpsc::UnboundedSender<Request>,
    /// Why its tasks can see what was to be hidden, if they can.
    pub exposure: Option<String>,
}

/// What happens to a runner's attempts. While it is not read, tasks that print are slowed down.
pub struct Events {
    events: mpsc::Receiver<Result<Event, RunnerError>>,
}

impl Runner {
    /// Returns once no process is left of an earlier runner in the same folder.
    pub async fn open(settings: RunnerSettings) -> Result<(Self, Events), RunnerError> {
        let (requests, inbox) = mpsc::unbounded_channel();
        let (outbox, events) = mpsc::channel(64);
        let mut driver = Driver::open(settings).await?;
        let exposure = driver.exposure.take();
        tokio::spawn(driver.run(inbox, outbox));
        Ok((Self { requests, exposure }, Events { events }))
    }

    /// An attempt that cannot start ends as failed, with the reason.
    pub fn start(&self, attempt: Attempt) {
        self.send(Request::Start(Box::new(attempt)));
    }

    /// Sends SIGTERM, and SIGKILL after the attempt's grace. One that has ended is left as it was.
    pub fn kill(&self, id: u64) {
        self.send(Request::Kill(id));
    }

    /// Unless this is called again by then, all attempts are killed and lost, even if the worker is
    /// frozen. Until it is first called there is no limit.
    pub fn lease_until(&self, end: Instant) {
        self.send(Request::Lease(Deadline::at(end)));
    }

    /// Kills whatever still runs, as lost. The events end once all processes are gone.
    pub fn stop(&self) {
        self.send(Request::Stop);
    }

    fn send(&self, request: Request) {
        // If the driver has gone, the events say so.
        let _ = self.requests.send(request);
    }
}

impl Events {
    /// `None` once the runner has stopped. It is safe to use in `select!`.
    ///
    /// A spawner that dies is replaced, and its attempts are lost. An error means that this failed:
    /// the runner has stopped, and its tasks may live on until another is opened in its folder.
    pub async fn next(&mut self) -> Option<Result<Event, RunnerError>> {
        self.events.recv().await
    }

    /// The next event if it is already there, for gathering a batch.
    pub fn try_next(&mut self) -> Option<Result<Event, RunnerError>> {
        self.events.try_recv().ok()
    }
}
