//! The handle through which alerts are raised and reports are sent.

use landfall_model::time::Moment;
use tokio::sync::{mpsc, oneshot};

use crate::{Alert, DueReport, Report};

/// A handle to the outbox, which responds only while this node leads. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Alerter(mpsc::Sender<Request>);

/// A firing alert, as last set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Firing {
    pub alert: Alert,
    pub since: Moment,
}

/// The call may not have taken effect. Every call is safe to repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("alerting cannot reach the database, or this node no longer leads")]
pub struct Unavailable;

/// A call on an [`Alerter`], with its reply channel. Dropping it returns [`Unavailable`].
#[derive(Debug)]
pub enum Request {
    SetFiring(Vec<Alert>, oneshot::Sender<()>),
    Firing(oneshot::Sender<Vec<Firing>>),
    DueReports(oneshot::Sender<Vec<DueReport>>),
    Send(Report, oneshot::Sender<()>),
}

impl Alerter {
    /// Returns a handle and the receiver of its requests.
    pub fn new() -> (Self, mpsc::Receiver<Request>) {
        let (sender, receiver) = mpsc::channel(16);
        (Self(sender), receiver)
    }

    /// Sets the firing alerts, and resolves all others. Returns once that is stored.
    ///
    /// The call is idempotent. After a restart the stored alerts keep firing until the first call,
    /// so call it only with the whole set. An alert that ends within `group_wait` is never sent.
    pub async fn set_firing(&self, firing: Vec<Alert>) -> Result<(), Unavailable> {
        self.call(|reply| Request::SetFiring(firing, reply)).await
    }

    /// Returns the alerts last set by this leader or an earlier one.
    pub async fn firing(&self) -> Result<Vec<Firing>, Unavailable> {
        self.call(Request::Firing).await
    }

    /// Returns the due reports. Each stays due until it is sent or expires. Poll about every
    /// minute.
    pub async fn due_reports(&self) -> Result<Vec<DueReport>, Unavailable> {
        self.call(Request::DueReports).await
    }

    /// Queues a report, unless its key was already sent. An empty report is only marked as sent.
    pub async fn send(&self, report: Report) -> Result<(), Unavailable> {
        self.call(|reply| Request::Send(report, reply)).await
    }

    async fn call<T>(
        &self,
        request: impl FnOnce(oneshot::Sender<T>) -> Request,
    ) -> Result<T, Unavailable> {
        let (reply, answer) = oneshot::channel();
        self.0.send(request(reply)).await.map_err(|_| Unavailable)?;
        answer.await.map_err(|_| Unavailable)
    }
}
