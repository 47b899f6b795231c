//! The loop of a worker on PostgreSQL: logs and results go out, and assignments come in.
//!
//! It talks only to the store, so scheduler restarts and failovers do not affect it.

use std::collections::HashMap;
use std::time::Duration;

use landfall_model::state::AttemptStatus;
use landfall_model::time::Moment;
use landfall_store::{
    AssignedAttempt, AttemptKey, NotifyListener, Session, Store, StoreError, WorkerRecord,
    WorkerState,
};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::registration::Registration;
use super::settings_cache::SettingsCache;
use super::{LOG_DELAY, Worker};
use crate::error::Result;
use crate::{EngineError, now};

/// The fallback for lost notifications.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// A connection can die silently. A large release may take longer to fetch, but resumes.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const CLEANUP_INTERVAL: Duration = Duration::from_secs(3600);

pub(super) struct WorkerLoop {
    store: Store,
    worker: Worker,
    settings_cache: SettingsCache,
    is_leaving: watch::Receiver<bool>,
    /// The last attempt that was taken.
    last_seen: AttemptKey,
    /// The start time of each attempt that the worker holds.
    starts: HashMap<AttemptKey, Moment>,
    /// Whether the store records the worker as stopping.
    is_marked_stopping: bool,
    is_disconnected: bool,
    cleanup_at: Instant,
}

/// Why a session ended.
enum SessionEnd {
    Left,
    Expired,
    /// The database is behind the worker, as after a failover that lost commits.
    StateLost,
}

impl WorkerLoop {
    pub fn new(store: Store, worker: Worker, is_leaving: watch::Receiver<bool>) -> Self {
        Self {
            store,
            worker,
            settings_cache: SettingsCache::default(),
            is_leaving,
            last_seen: AttemptKey::default(),
            starts: HashMap::new(),
            is_marked_stopping: false,
            is_disconnected: false,
            cleanup_at: Instant::now(),
        }
    }

    /// Runs until the worker leaves, starting a new session whenever one is lost.
    pub async fn run(
        mut self,
        registration: Registration,
        mut record: WorkerRecord,
        mut session: Session,
    ) -> Result<()> {
        let listener = self.store.worker_listener(&session.worker);
        'sessions: loop {
            let end = tokio::select! {
                () = registration.keep_alive(&session) => SessionEnd::Expired,
                end = self.work(&session, &listener) => end?,
            };
            let cause = match end {
                SessionEnd::Left => break,
                SessionEnd::Expired => "the worker's lease ran out",
                SessionEnd::StateLost => "the database no longer has what the worker was doing",
            };
            registration.runner.lease_until(std::time::Instant::now());
            self.drain_session().await?;
            session = loop {
                if *self.is_leaving.borrow() {
                    break 'sessions;
                }
                match timeout(REQUEST_TIMEOUT, registration.join(&mut record)).await {
                    Ok(Ok(session)) => break session,
                    Ok(Err(EngineError::Store(_))) | Err(_) => sleep(RETRY_DELAY).await,
                    Ok(Err(error)) => return Err(error),
                }
            };
            tracing::warn!("{cause}, and its tasks were ended; it has joined again");
            self.last_seen = AttemptKey::default();
        }
        self.worker.stop();
        while !self.worker.has_stopped {
            self.worker.clear_results();
            self.worker.listen().await?;
        }
        Ok(())
    }

    async fn work(&mut self, session: &Session, listener: &NotifyListener) -> Result<SessionEnd> {
        let (mut fetch_at, mut report_at) = (Instant::now(), None);
        loop {
            let (started, is_leaving) = (Instant::now(), *self.is_leaving.borrow_and_update());
            let fetches = fetch_at <= started || is_leaving;
            let exchanged =
                timeout(REQUEST_TIMEOUT, self.exchange(session, fetches, is_leaving)).await;
            match exchanged.unwrap_or(Err(StoreError::Timeout.into())) {
                Ok(Some(end)) => return Ok(end),
                Ok(None) => {
                    if std::mem::take(&mut self.is_disconnected) {
                        tracing::warn!("the worker has reached the database again");
                    }
                    fetch_at = if fetches { started + POLL_INTERVAL } else { fetch_at };
                    report_at.take();
                }
                // With no results to report, there is no need to wait for the database.
                Err(_) if is_leaving && self.worker.is_idle() => return Ok(SessionEnd::Left),
                Err(error) => {
                    if !std::mem::replace(&mut self.is_disconnected, true) {
                        tracing::warn!(
                            "the worker keeps running and will report its results later: {error}"
                        );
                    }
                    (fetch_at, report_at) = (Instant::now() + RETRY_DELAY, None);
                }
            }
            loop {
                tokio::select! {
                    biased;
                    () = sleep_until(report_at.unwrap_or(fetch_at).min(fetch_at)) => break,
                    Ok(()) = self.is_leaving.changed() => break,
                    () = listener.notified() => fetch_at = Instant::now(),
                    result = self.worker.listen() => result?,
                }
                if fetch_at <= Instant::now()
                    || (self.worker.has_urgent_results() && !self.is_disconnected)
                {
                    break;
                }
                if self.worker.has_logs() && !self.is_disconnected {
                    report_at.get_or_insert(Instant::now() + LOG_DELAY);
                }
            }
        }
    }

    async fn exchange(
        &mut self,
        session: &Session,
        fetches: bool,
        is_leaving: bool,
    ) -> Result<Option<SessionEnd>> {
        if is_leaving && !self.is_marked_stopping {
            self.store.set_worker_state(session, WorkerState::Stopping).await?;
            self.is_marked_stopping = true;
        }
        if fetches {
            let attempts = self.store.assigned_attempts(session, self.last_seen).await?;
            if !self.is_consistent_with(&attempts) {
                return Ok(Some(SessionEnd::StateLost));
            }
            for assigned in attempts {
                let AssignedAttempt { attempt, started_at, .. } = assigned;
                self.handle_assignment(session, assigned).await?;
                self.starts.insert(attempt, started_at);
                self.last_seen = self.last_seen.max(attempt);
            }
        }
        self.report().await?;
        if is_leaving && self.worker.is_idle() {
            self.store.set_worker_state(session, WorkerState::Stopped).await?;
            return Ok(Some(SessionEnd::Left));
        }
        if self.cleanup_at <= Instant::now() {
            self.worker.keep_only(self.store.releases_in_use().await?).await;
            self.cleanup_at = Instant::now() + CLEANUP_INTERVAL;
        }
        Ok(None)
    }

    /// Returns whether the worker holds every assignment it has seen, and runs nothing else.
    fn is_consistent_with(&self, attempts: &[AssignedAttempt]) -> bool {
        let is_held = |assigned: &AssignedAttempt| {
            self.starts.get(&assigned.attempt) == Some(&assigned.started_at)
        };
        let is_assigned =
            |attempt| attempts.binary_search_by_key(&attempt, |assigned| assigned.attempt).is_ok();
        attempts.iter().filter(|assigned| assigned.attempt <= self.last_seen).all(is_held)
            && self.worker.running().all(is_assigned)
    }

    async fn handle_assignment(
        &mut self,
        session: &Session,
        assigned: AssignedAttempt,
    ) -> Result<()> {
        let (attempt, name) = (assigned.attempt, &session.worker);
        match (assigned.body, assigned.is_stopped) {
            (None, true) => self.worker.kill(attempt),
            (None, false) => {}
            (Some(_), true) => {
                let reason = "killed on request, before it began".to_owned();
                self.worker.decline(attempt, AttemptStatus::Cancelled, reason);
            }
            (Some(body), false) => match self.prepare(&body).await {
                Ok(attempt) => self.worker.start(attempt),
                Err(error @ EngineError::Store(_)) => return Err(error),
                // Not the task's fault, and another worker may succeed.
                Err(error) => {
                    self.store.record_worker_fault(session, &error.to_string()).await?;
                    let reason = format!("worker `{name}` could not start it: {error}");
                    tracing::warn!("{reason}");
                    self.worker.decline(attempt, AttemptStatus::Lost, reason);
                }
            },
        }
        Ok(())
    }

    async fn prepare(&mut self, body: &str) -> Result<landfall_spec::Attempt> {
        let assignment = serde_json::from_str(body);
        let assignment =
            assignment.map_err(|error| EngineError::UnreadableAssignment(error.to_string()))?;
        let job = self.settings_cache.job(&mut self.worker, &self.store, assignment).await?;
        self.worker.prepare(&self.store, &job, &[]).await
    }

    /// Stores logs, then results, so that an ended attempt always has its full log.
    async fn report(&mut self) -> Result<()> {
        self.worker.drain_events()?;
        if self.worker.has_logs() {
            self.store.append_logs(&self.worker.logs_to_store()).await?;
        }
        if !self.worker.ends.is_empty() {
            self.store.report(&self.worker.ends, &self.starts, now()).await?;
        }
        for (attempt, _) in &self.worker.ends {
            self.starts.remove(attempt);
        }
        self.worker.clear_results();
        Ok(())
    }

    /// Waits for a lost session's attempts to end, and reports their results.
    async fn drain_session(&mut self) -> Result<()> {
        while !self.worker.is_idle() {
            match timeout(REQUEST_TIMEOUT, self.report()).await {
                Ok(Ok(())) => timeout(LOG_DELAY, self.worker.listen()).await.unwrap_or(Ok(()))?,
                Ok(Err(EngineError::Store(_))) | Err(_) => sleep(RETRY_DELAY).await,
                Ok(Err(error)) => return Err(error),
            }
        }
        Ok(())
    }
}
