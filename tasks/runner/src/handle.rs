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

/// A runner's event stream. Tasks that print are slowed down while it is not read.
pub struct RunnerEvents {
    events: mpsc::Receiver<Result<RunnerEvent, RunnerError>>,
}

impl Runner {
    /// Opens a runner, after all processes of an earlier runner in the same folder are gone.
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

    /// Sets the lease deadline. Unless it is renewed, all attempts are killed and reported lost,
    /// even if the worker is frozen. There is no deadline before the first call.
    pub fn lease_until(&self, end: Instant) {
        self.send(Request::Lease(Deadline::at(end)));
    }

    /// Kills running attempts and reports them lost. The events end once all processes are gone.
    pub fn stop(&self) {
        self.send(Request::Stop);
    }

    fn send(&self, request: Request) {
        // If the driver has exited, the event stream reports it.
        let _ = self.requests.send(request);
    }
}

impl RunnerEvents {
    /// Returns the next event, or `None` once the runner has stopped. Cancel-safe.
    ///
    /// An error means that a dead spawner could not be replaced. The runner has then stopped, and
    /// its tasks may survive until another runner is opened in its folder.
    pub async fn next(&mut self) -> Option<Result<RunnerEvent, RunnerError>> {
        self.events.recv().await
    }

    /// Returns the next event without waiting.
    pub fn try_next(&mut self) -> Option<Result<RunnerEvent, RunnerError>> {
        self.events.try_recv().ok()
    }
}
