//! The leader's loop. Each turn gathers what has happened, decides, commits, and only then acts.
//!
//! A turn that fails throws away all that is in memory, and the next reads it from the store
//! again, exactly as after a restart. The worker keeps its results until they are committed.

mod assignment;
mod attempts;
mod board;
mod features;
mod ledger;
mod office;
mod outlook;
mod ticks;
mod upstream;

use std::time::Duration;

use landfall_scheduler::time::{Millis, Moment};
use landfall_store::{Change, Cutoffs, RunKey, StoreError, Term};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until};

pub(crate) use self::ledger::{Ledger, Outdated, Source};
use self::office::{Office, Terms};
pub(crate) use self::upstream::could_meet;
use crate::engine::{POLL, Priorities, Request};
use crate::error::Result;
use crate::worker::Worker;
use crate::{Engine, EngineError, Mode, Role, now};

/// How long a line of log may wait for others to share its commit.
const LOG_DELAY: Duration = Duration::from_millis(150);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(5);
const BETWEEN_PRUNINGS: Duration = Duration::from_secs(3600);
const BETWEEN_PORTIONS: Duration = Duration::from_millis(100);
/// How long test runs and replies are kept.
const SCRATCH: Millis = Millis::days(1);

pub(crate) struct Leader {
    engine: Engine,
    requests: UnboundedReceiver<Request>,
    worker: Worker,
    term: Option<Term>,
    office: Option<Office>,
    priorities: Option<Priorities>,
    /// The time of the last turn.
    now: Moment,
    leading_since: Moment,
    /// The last run that was made before this process first led.
    inherited: Option<RunKey>,
    is_draining: bool,
    /// When each thing is next due.
    renew_at: Instant,
    read_inbox_at: Instant,
    prune_at: Instant,
    /// Set while it is stalled or stands by.
    retry_at: Option<Instant>,
}

impl Leader {
    pub fn new(engine: Engine, requests: UnboundedReceiver<Request>, worker: Worker) -> Self {
        let start = Instant::now();
        Self {
            engine,
            requests,
            worker,
            term: None,
            office: None,
            priorities: None,
            now: now(),
            leading_since: now(),
            inherited: None,
            is_draining: false,
            renew_at: start,
            read_inbox_at: start,
            prune_at: start + RETRY_DELAY,
            retry_at: None,
        }
    }

    pub async fn run(mut self) -> Result<()> {
        loop {
            let turned = self.turn().await;
            self.retry_at = (self.term.is_none() || turned.is_err()).then(|| Instant::now() + POLL);
            match turned {
                Ok(()) => self.report(None),
                Err(EngineError::Store(StoreError::Withdrawn)) => {}
                Err(EngineError::Store(StoreError::Deposed)) => {
                    self.term = None;
                    self.worker.kill_all();
                }
                Err(error) if self.worker.is_gone => return Err(error),
                Err(error) => {
                    self.retry_at = Some(Instant::now() + RETRY_DELAY);
                    self.report(Some(error.to_string()));
                }
            }
            if self.worker.is_gone && self.worker.ends.is_empty() {
                break;
            }
            if self.is_draining && self.worker.is_idle() {
                self.worker.stop();
            }
            self.wait().await?;
        }
        if let Some(term) = self.term {
            self.engine.store().give_up_lease(term).await?;
        }
        Ok(())
    }

    async fn turn(&mut self) -> Result<()> {
        let Some(term) = self.hold_lease().await? else {
            self.worker.forget_results();
            return Ok(());
        };
        let (store, began) = (self.engine.store().clone(), Instant::now());
        let mut office = match self.office.take() {
            Some(office) => office,
            None => {
                self.read_inbox_at = began;
                Office::open(&self.engine, term, &self.worker).await?
            }
        };
        let inherited = *self.inherited.get_or_insert(office.ledger.keys.last_run);
        self.advance_clock();
        let terms = Terms {
            now: self.now,
            leading_since: self.leading_since,
            inherited,
            is_draining: self.is_draining,
            priorities: self.priorities.as_ref(),
        };
        office.ledger.append_logs(self.worker.offer_logs());
        office.record_ends(&self.worker.ends, &terms).await?;
        let mut has_mail = false;
        if self.read_inbox_at <= began {
            has_mail = office.read_inbox(self.now).await?;
            let pause = if store.is_embedded() { LONGEST_SLEEP } else { POLL };
            self.read_inbox_at = if has_mail { began } else { began + pause };
        }
        // A first publication may be behind other letters, and must come before the first tick.
        if office.has_planned() || !has_mail {
            office.dispatch(&terms).await?;
        }

        let mut batch = std::mem::take(&mut office.ledger.batch);
        self.worker.prepare(&store, &mut batch.orders).await?;
        if !batch.changes.is_empty() || self.renew_at <= began {
            let committing = Instant::now();
            store.commit(term, office.ledger.keys, &batch.changes).await?;
            self.renewed(term, committing);
        }

        self.worker.forget_results();
        batch.orders.into_iter().for_each(|order| self.worker.obey(order));
        let shared = &self.engine.shared;
        batch.notices.into_iter().for_each(|notice| drop(shared.notices.send(notice)));
        if !batch.changes.is_empty() {
            shared.commits.send_replace(());
        }
        let is_log = |change: &Change| matches!(change, Change::AppendLogs(_));
        if batch.is_replanned || !batch.changes.iter().all(is_log) {
            shared.pulse.send_modify(|pulse| {
                pulse.changes += 1;
                pulse.failures += batch.failures;
            });
        }
        if office.ledger.outdated < Outdated::Everything {
            if self.prune_at <= began && self.engine.settings().mode == Mode::Service {
                self.prune(term, &mut office.ledger).await;
            }
            self.office = Some(office);
        }
        Ok(())
    }

    /// Returns when a turn is due. Snapshots are given out here, where all is committed.
    async fn wait(&mut self) -> Result<()> {
        let planned = self.office.as_ref().and_then(Office::next_wake);
        let mut due = match (self.retry_at, planned) {
            (Some(retry_at), _) => retry_at,
            (None, None) => return Ok(()),
            (None, Some(wake)) => {
                let sleep = Duration::from_millis((wake - now()).0.max(0).unsigned_abs());
                let wake = Instant::now() + sleep.min(LONGEST_SLEEP);
                let prune_at =
                    (self.engine.settings().mode == Mode::Service).then_some(self.prune_at);
                wake.min(self.renew_at).min(self.read_inbox_at).min(prune_at.unwrap_or(wake))
            }
        };
        loop {
            let is_pressing = tokio::select! {
                biased;
                Some(request) = self.requests.recv() => self.consider(request),
                heard = self.worker.listen() => heard.map(|()| self.worker.is_pressing())?,
                () = sleep_until(due) => return Ok(()),
            };
            if self.worker.is_gone || (is_pressing && self.retry_at.is_none()) {
                return Ok(());
            }
            if self.worker.has_logs() && self.retry_at.is_none() {
                due = due.min(Instant::now() + LOG_DELAY);
            }
            if due <= Instant::now() {
                return Ok(());
            }
        }
    }

    /// Says whether the request calls for a turn.
    fn consider(&mut self, request: Request) -> bool {
        let outdated = match request {
            Request::Snapshot(reply) => {
                let (office, at) = (self.office.as_ref().zip(self.term), self.now.max(now()));
                let snapshot = office.and_then(|(office, term)| office.snapshot(at, term));
                if let Some(snapshot) = snapshot {
                    let _ = reply.send(snapshot);
                }
                return false;
            }
            Request::ReadInbox => {
                self.read_inbox_at = Instant::now();
                Outdated::Nothing
            }
            Request::Prioritize(priorities) => {
                self.priorities = Some(priorities);
                Outdated::Ranks
            }
            Request::Drain => {
                self.is_draining = true;
                Outdated::Plan
            }
            Request::Stop => {
                self.worker.stop();
                return false;
            }
        };
        if let Some(office) = &mut self.office {
            office.ledger.outdate(outdated);
        }
        true
    }

    async fn hold_lease(&mut self) -> Result<Option<Term>> {
        if self.term.is_none() && !self.is_draining {
            let (store, asking) = (self.engine.store(), Instant::now());
            let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
            let holder = format!("{}:{}", host.trim(), std::process::id());
            // The lock beside a SQLite file shows that its last leader is gone.
            let lease = self.engine.settings().lease;
            self.term = store.take_lease(&holder, lease, store.is_embedded()).await?;
            if let Some(term) = self.term {
                self.leading_since = now();
                self.renewed(term, asking);
            }
        }
        Ok(self.term)
    }

    /// `asked` is from before the request, so the lease surely lasts that long after it.
    fn renewed(&mut self, term: Term, asked: Instant) {
        let length = Duration::from_millis(term.length.0.unsigned_abs());
        self.renew_at = asked + (length / 4).min(LONGEST_SLEEP);
        if !self.engine.store().is_embedded() {
            self.worker.lease_until((asked + length.mul_f32(0.9)).into_std());
        }
    }

    /// No two turns share a time, so the recorded times tell which events were decided together.
    fn advance_clock(&mut self) {
        let wall = now();
        let is_level = wall <= self.now && self.now - wall < Millis::seconds(1);
        self.now = if is_level { self.now + Millis(1) } else { wall };
    }

    /// One portion. A failure is left for the next commit to meet and report.
    async fn prune(&mut self, term: Term, ledger: &mut Ledger) {
        self.prune_at = Instant::now() + BETWEEN_PRUNINGS;
        let Some(current) = &ledger.current else { return };
        let retention = current.project.settings.retention;
        let cutoffs = Cutoffs {
            history: self.now - retention.history,
            logs: self.now - retention.logs,
            scratch: self.now - SCRATCH,
        };
        if let Ok(true) = self.engine.store().prune(term, cutoffs).await {
            self.prune_at = Instant::now() + BETWEEN_PORTIONS;
            let _ = ledger.note_pruning().await;
        } else {
            self.worker.keep_only(ledger.releases_in_use()).await;
        }
    }

    fn report(&self, stalled: Option<String>) {
        let role = match self.term {
            _ if self.is_draining => Role::Draining,
            Some(_) => Role::Leader,
            None => Role::Standby,
        };
        self.engine.shared.health.send_if_modified(|health| {
            let is_news = (health.role, health.stalled.is_some()) != (role, stalled.is_some());
            if stalled.is_none() {
                health.last_progress = now();
            }
            (health.role, health.stalled) = (role, stalled);
            is_news
        });
    }
}

/// Also after a panic, so that nobody waits for a loop that has gone.
impl Drop for Leader {
    fn drop(&mut self) {
        self.engine.shared.health.send_modify(|health| health.role = Role::Stopped);
    }
}
