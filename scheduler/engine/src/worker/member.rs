//! The loop of a worker on PostgreSQL: logs and results go out, and assignments come in.
//!
//! It never speaks to a scheduler, so it does not notice when one is restarted or replaced.

use std::collections::HashMap;
use std::time::Duration;

use landfall_scheduler::time::Moment;
use landfall_store::{
    AttemptKey, AttemptStatus, Bell, Errand, Session, Store, StoreError, WorkerRecord, WorkerState,
};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::backdrops::Backdrops;
use super::membership::Membership;
use super::{LOG_DELAY, Worker};
use crate::error::Result;
use crate::{EngineError, now};

/// How soon a notification that was lost is made up for.
const POLL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// A connection may die without a word. Fetching a large release may take a while, but goes on
/// where it left off.
const PATIENCE: Duration = Duration::from_secs(30);
const BETWEEN_TIDYINGS: Duration = Duration::from_secs(3600);

pub(super) struct Member {
    store: Store,
    worker: Worker,
    backdrops: Backdrops,
    is_leaving: watch::Receiver<bool>,
    /// The last attempt that was taken.
    seen: AttemptKey,
    /// When each attempt that it holds was started, as its errand said.
    starts: HashMap<AttemptKey, Moment>,
    /// Whether the register says that it is leaving.
    has_given_notice: bool,
    is_cut_off: bool,
    tidy_at: Instant,
}

/// How a session's work ends.
enum Parting {
    Left,
    Expired,
    /// The database does not know what the worker knows, as after a failover that lost commits.
    Forgotten,
}

impl Member {
    pub fn new(store: Store, worker: Worker, is_leaving: watch::Receiver<bool>) -> Self {
        Self {
            store,
            worker,
            backdrops: Backdrops::default(),
            is_leaving,
            seen: AttemptKey::default(),
            starts: HashMap::new(),
            has_given_notice: false,
            is_cut_off: false,
            tidy_at: Instant::now(),
        }
    }

    /// Until it has left. A session that is lost is followed by another.
    pub async fn run(
        mut self,
        membership: Membership,
        mut record: WorkerRecord,
        mut session: Session,
    ) -> Result<()> {
        let bell = self.store.worker_bell(&session.worker);
        'sessions: loop {
            let parting = tokio::select! {
                () = membership.keep(&session) => Parting::Expired,
                parting = self.work(&session, &bell) => parting?,
            };
            let cause = match parting {
                Parting::Left => break,
                Parting::Expired => "the worker's lease ran out",
                Parting::Forgotten => "the database no longer has what the worker was doing",
            };
            membership.runner.lease_until(std::time::Instant::now());
            self.settle().await?;
            session = loop {
                if *self.is_leaving.borrow() {
                    break 'sessions;
                }
                match timeout(PATIENCE, membership.join(&mut record)).await {
                    Ok(Ok(session)) => break session,
                    Ok(Err(EngineError::Store(_))) | Err(_) => sleep(RETRY_DELAY).await,
                    Ok(Err(error)) => return Err(error),
                }
            };
            tracing::warn!("{cause}, and its tasks were ended; it has joined again");
            self.seen = AttemptKey::default();
        }
        self.worker.stop();
        while !self.worker.is_gone {
            self.worker.forget_results();
            self.worker.listen().await?;
        }
        Ok(())
    }

    async fn work(&mut self, session: &Session, bell: &Bell) -> Result<Parting> {
        let (mut fetch_at, mut report_at) = (Instant::now(), None);
        loop {
            let (began, is_leaving) = (Instant::now(), *self.is_leaving.borrow_and_update());
            let fetches = fetch_at <= began || is_leaving;
            let exchanged = timeout(PATIENCE, self.exchange(session, fetches, is_leaving)).await;
            match exchanged.unwrap_or(Err(StoreError::Silent.into())) {
                Ok(Some(parting)) => return Ok(parting),
                Ok(None) => {
                    if std::mem::take(&mut self.is_cut_off) {
                        tracing::warn!("the worker has reached the database again");
                    }
                    fetch_at = if fetches { began + POLL } else { fetch_at };
                    report_at.take();
                }
                // With nothing to hand in, it need not wait for the database.
                Err(_) if is_leaving && self.worker.is_idle() => return Ok(Parting::Left),
                Err(error) => {
                    if !std::mem::replace(&mut self.is_cut_off, true) {
                        tracing::warn!("the worker goes on, and keeps its results: {error}");
                    }
                    (fetch_at, report_at) = (Instant::now() + RETRY_DELAY, None);
                }
            }
            loop {
                tokio::select! {
                    biased;
                    () = sleep_until(report_at.unwrap_or(fetch_at).min(fetch_at)) => break,
                    Ok(()) = self.is_leaving.changed() => break,
                    () = bell.rung() => fetch_at = Instant::now(),
                    heard = self.worker.listen() => heard?,
                }
                if fetch_at <= Instant::now() || (self.worker.is_pressing() && !self.is_cut_off) {
                    break;
                }
                if self.worker.has_logs() && !self.is_cut_off {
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
    ) -> Result<Option<Parting>> {
        if is_leaving && !self.has_given_notice {
            self.store.set_worker_state(session, WorkerState::Stopping).await?;
            self.has_given_notice = true;
        }
        if fetches {
            let errands = self.store.errands(session, self.seen).await?;
            if !self.agrees_with(&errands) {
                return Ok(Some(Parting::Forgotten));
            }
            for errand in errands {
                let Errand { attempt, started_at, .. } = errand;
                self.run_errand(session, errand).await?;
                self.starts.insert(attempt, started_at);
                self.seen = self.seen.max(attempt);
            }
        }
        self.report().await?;
        if is_leaving && self.worker.is_idle() {
            self.store.set_worker_state(session, WorkerState::Stopped).await?;
            return Ok(Some(Parting::Left));
        }
        if self.tidy_at <= Instant::now() {
            self.worker.keep_only(self.store.releases_in_use().await?).await;
            self.tidy_at = Instant::now() + BETWEEN_TIDYINGS;
        }
        Ok(None)
    }

    /// It holds each errand that it has seen, and runs nothing else.
    fn agrees_with(&self, errands: &[Errand]) -> bool {
        let is_held = |it: &Errand| self.starts.get(&it.attempt) == Some(&it.started_at);
        let is_given = |attempt| errands.binary_search_by_key(&attempt, |it| it.attempt).is_ok();
        errands.iter().filter(|it| it.attempt <= self.seen).all(is_held)
            && self.worker.running().all(is_given)
    }

    async fn run_errand(&mut self, session: &Session, errand: Errand) -> Result<()> {
        let (attempt, name) = (errand.attempt, &session.worker);
        match (errand.body, errand.is_stopped) {
            (None, true) => self.worker.kill(attempt),
            (None, false) => {}
            (Some(_), true) => {
                let reason = "killed on request, before it began".to_owned();
                self.worker.decline(attempt, AttemptStatus::Cancelled, reason);
            }
            (Some(body), false) => match self.prepare(&body).await {
                Ok(attempt) => self.worker.start(attempt),
                Err(error @ EngineError::Store(_)) => return Err(error),
                // It is not the task's doing, and another worker may fare better.
                Err(error) => {
                    self.store.note_worker_fault(session, &error.to_string()).await?;
                    let reason = format!("worker `{name}` could not start it: {error}");
                    tracing::warn!("{reason}");
                    self.worker.decline(attempt, AttemptStatus::Lost, reason);
                }
            },
        }
        Ok(())
    }

    async fn prepare(&mut self, body: &str) -> Result<landfall_executors::Attempt> {
        let assignment = serde_json::from_str(body);
        let assignment =
            assignment.map_err(|it| EngineError::UnreadableAssignment(it.to_string()))?;
        let job = self.backdrops.job(&mut self.worker, &self.store, assignment).await?;
        self.worker.prepare(&self.store, &job, &[]).await
    }

    /// Logs go first, so that an attempt which has ended has all of its log.
    async fn report(&mut self) -> Result<()> {
        self.worker.catch_up()?;
        if self.worker.has_logs() {
            self.store.append_logs(&self.worker.offer_logs()).await?;
        }
        if !self.worker.ends.is_empty() {
            self.store.report(&self.worker.ends, &self.starts, now()).await?;
        }
        for (attempt, _) in &self.worker.ends {
            self.starts.remove(attempt);
        }
        self.worker.forget_results();
        Ok(())
    }

    /// Waits until nothing of a lost session is left, and hands in what there is.
    async fn settle(&mut self) -> Result<()> {
        while !self.worker.is_idle() {
            match timeout(PATIENCE, self.report()).await {
                Ok(Ok(())) => timeout(LOG_DELAY, self.worker.listen()).await.unwrap_or(Ok(()))?,
                Ok(Err(EngineError::Store(_))) | Err(_) => sleep(RETRY_DELAY).await,
                Ok(Err(error)) => return Err(error),
            }
        }
        Ok(())
    }
}
