//! Sends the queued events in order, and retries through an outage.

use std::sync::Arc;
use std::time::Duration;

use landfall_engine::{Engine, EngineError, LoadedRelease};
use landfall_project::LineageBackend;
use landfall_store::QueuedEvent;
use reqwest::{Client, StatusCode, redirect};
use tokio::time::{sleep, timeout};

use super::outgoing::event;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Also the shortest pause between rounds, so that a busy scheduler is not followed cycle by cycle.
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Sender {
    client: Option<Client>,
    /// The last run's release, which stays in the engine's cache while this holds it.
    release: Option<Arc<LoadedRelease>>,
}

pub(super) async fn send_forever(engine: &Engine) {
    let (mut sender, mut changes) = (Sender::default(), engine.change_counters());
    let (mut delay, mut last_problem) = (FIRST_RETRY_DELAY, None);
    loop {
        changes.mark_unchanged();
        let problem = sender.send_queued(engine).await.err();
        if let Some(problem) = problem.as_ref().filter(|_| problem != last_problem) {
            tracing::warn!("cannot send OpenLineage events, and will try again: {problem}");
        }
        delay = if problem.is_some() { MAX_RETRY_DELAY.min(delay * 2) } else { FIRST_RETRY_DELAY };
        sleep(delay).await;
        if problem.is_none() {
            // The engine outlives this loop, so its channel does not close.
            let _ = changes.changed().await;
        }
        last_problem = problem;
    }
}

/// Tries once, briefly, to send all that is queued. The rest stays in the store.
pub async fn flush(engine: &Engine) -> Result<(), String> {
    let sent = timeout(FLUSH_TIMEOUT, Sender::default().send_queued(engine)).await;
    sent.unwrap_or_else(|_| Err("the server is too slow".to_owned()))
}

impl Sender {
    async fn send_queued(&mut self, engine: &Engine) -> Result<(), String> {
        let (store, mut backend) = (engine.store(), None);
        while let Some((id, queued)) = store.next_queued_event().await.map_err(text)? {
            if backend.is_none() {
                let current = engine.current_release().await.map_err(text)?;
                backend = current.map(|current| current.project.settings.openlineage.clone());
            }
            // If the key has been removed since, nobody wants the event.
            if let Some(Some(backend)) = &backend {
                self.send(engine, backend, &queued).await?;
            }
            store.dequeue_event(id).await.map_err(text)?;
        }
        self.release = None;
        Ok(())
    }

    async fn send(
        &mut self,
        engine: &Engine,
        backend: &LineageBackend,
        queued: &QueuedEvent,
    ) -> Result<(), String> {
        let Some(run) = engine.store().run(queued.run).await.map_err(text)? else { return Ok(()) };
        let release = match engine.release(run.release).await {
            Err(EngineError::Refused(_) | EngineError::UnreadableRelease { .. }) => return Ok(()),
            release => self.release.insert(release.map_err(text)?),
        };
        let client = match &mut self.client {
            Some(client) => client,
            empty => {
                let builder = Client::builder().redirect(redirect::Policy::none());
                empty.insert(builder.timeout(REQUEST_TIMEOUT).build().map_err(cause)?)
            }
        };
        let body = event(queued, &run, &release.project, &backend.namespace);
        let mut request = client.post(&backend.url).json(&body);
        if let Some(key) = &backend.api_key {
            let key = key.read(&engine.settings().project_folder).map_err(text)?;
            request = request.bearer_auth(key.expose().trim());
        }
        match request.send().await.map_err(cause)?.status() {
            status if status.is_success() => {}
            // The server will never take this event, and it must not hold up the others.
            status @ (StatusCode::BAD_REQUEST
            | StatusCode::CONFLICT
            | StatusCode::PAYLOAD_TOO_LARGE
            | StatusCode::UNPROCESSABLE_ENTITY) => {
                tracing::warn!("an OpenLineage event of run {} was refused: HTTP {status}", run.id);
            }
            status => return Err(format!("the answer was HTTP {status}")),
        }
        Ok(())
    }
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

/// The URL may hold a token, so it is left out.
fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let first: &dyn std::error::Error = &error;
    std::iter::successors(Some(first), |cause| cause.source()).last().map(text).unwrap_or_default()
}
