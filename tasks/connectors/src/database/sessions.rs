//! Opens a job's sessions, and cancels them when the job is stopped.

use std::cell::RefCell;
use std::time::Duration;

use landfall_connections::Target;

use super::{
    BoxedSession, CancelHandle, CancelRequest, Database, OnTarget, SessionPurpose, error_message,
};
use crate::Result;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Sessions {
    opened: RefCell<Vec<(&'static dyn Database, Target, CancelHandle)>>,
    /// With the names of their connections.
    requests: RefCell<Vec<(String, CancelRequest)>>,
    /// A quoted staging table, which is dropped if the job is stopped.
    pub stage: RefCell<Option<(&'static dyn Database, Target, String)>>,
}

impl Sessions {
    pub async fn open(
        &self,
        database: &'static dyn Database,
        target: &Target,
        purpose: SessionPurpose<'_>,
    ) -> Result<BoxedSession> {
        let mut session = connect(database, target, purpose).await?;
        let handle = session.cancel_handle().await.on_target(target)?;
        self.opened.borrow_mut().extend(handle.map(|handle| (database, target.clone(), handle)));
        let request = session.cancel_request();
        self.requests.borrow_mut().extend(request.map(|request| (target.name.clone(), request)));
        Ok(session)
    }

    /// Cancels the statements that would not notice that a connection has closed.
    pub async fn send_cancel_requests(&self) {
        for (name, request) in self.requests.take() {
            match request().await {
                Ok(false) => {}
                Ok(true) => println!("the query on `{name}` is cancelled"),
                Err(cause) => println!("the query on `{name}` may still run: {cause}"),
            }
        }
    }

    /// Cancels the sessions, since a server keeps running a query after its client exits.
    pub async fn cancel_all(&self) {
        let opened = self.opened.take();
        let cancellations = opened.iter().map(async |(database, target, handle)| {
            let cancellation = async {
                let mut session = connect(*database, target, SessionPurpose::Source).await?;
                let message = |error| error_message(&error);
                while !session.fetch_all(&handle.find).await.map_err(message)?.is_empty() {
                    // The session may also end by itself, which the next poll detects.
                    let ended = session.fetch_all(&handle.end).await;
                    if ended.is_err_and(|error| database.is_session_gone(&error)) {
                        break;
                    }
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                session.close().await.map_err(message)
            };
            match cancellation.await {
                Ok(()) => println!("the query on `{}` is cancelled", target.name),
                Err(cause) => println!("the query on `{}` may still run: {cause}", target.name),
            }
        });
        tokio::join!(futures_util::future::join_all(cancellations), self.send_cancel_requests());
        if let Some((database, target, stage)) = self.stage.take()
            && let Ok(mut session) = connect(database, &target, SessionPurpose::Sink).await
        {
            // If this fails, the next attempt drops it.
            let _ = session.execute(&format!("DROP TABLE IF EXISTS {stage}")).await;
        }
    }
}

async fn connect(
    database: &dyn Database,
    target: &Target,
    purpose: SessionPurpose<'_>,
) -> Result<BoxedSession> {
    let cause = match tokio::time::timeout(CONNECT_TIMEOUT, database.connect(target, purpose)).await
    {
        Ok(Ok(session)) => return Ok(session),
        Ok(Err(error)) => error_message(&error),
        Err(_) => "no answer in 30 seconds".to_owned(),
    };
    Err(format!("cannot connect to `{}`: {cause}", target.name))
}
