//! Runs attempts for a worker, which needs to know nothing of task types.

use std::time::Instant;

use landfall_spec::Attempt;
use tokio::sync::mpsc;

use crate::driver::{Driver, Request};
use crate::protocol::Deadline;
use crate::{RunnerError, RunnerEvent, RunnerSettings};

/// A non-blocking handle to the runner. Dropping its last clone is the same as [`Runner::stop`].
#[derive(Clone)]
pub struct Runner {
    requests: mpsc::UnboundedSender<Request>,
    /// Why tasks could not be isolated from the hidden paths, if they could not.
    pub isolation_error: Option<String>,
}

/// What happens to a runner's attempts. While it is not read, tasks that print are slowed down.
pub struct RunnerEvents {
    events: mpsc::Receiver<Result<RunnerEvent, RunnerError>>,
}

impl Runner {
    /// Returns once no process is left of an earlier runner in the same folder.
    pub async fn open(settings: RunnerSettings) -> Result<(Self, RunnerEvents), RunnerError> {
        let (requests, inbox) = mpsc::unbounded_channel();
        let (outbox, events) = mpsc::channel(64);
        let mut driver = Driver::open(settings).await?;
        let isolation_error = driver.isolation_error.take();
        tokio::spawn(driver.run(inbox, outbox));
        Ok((Self { requests, isolation_error }, RunnerEvents { events }))
    }

    /// An attempt that cannot start ends as failed, with the reason.
    pub fn start(&self, attempt: Attempt) {
        self.send(Request::Start(Box::new(attempt)));
    }

    /// Sends SIGTERM, then SIGKILL after the grace period. Does nothing if the attempt has ended.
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

impl RunnerEvents {
    /// `None` once the runner has stopped. It is safe to use in `select!`.
    ///
    /// A spawner that dies is replaced, and its attempts are lost. An error means that this failed:
    /// the runner has stopped, and its tasks may live on until another is opened in its folder.
    pub async fn next(&mut self) -> Option<Result<RunnerEvent, RunnerError>> {
        self.events.recv().await
    }

    /// The next event if it is already there, for gathering a batch.
    pub fn try_next(&mut self) -> Option<Result<RunnerEvent, RunnerError>> {
        self.events.try_recv().ok()
    }
}
