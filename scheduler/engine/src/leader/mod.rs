//! The leader's loop. Each turn gathers what has happened, decides, commits, and only then acts.
//!
//! A turn that fails throws away all that is in memory, and the next reads it from the store
//! again, exactly as after a restart. Workers keep their results until they are committed.

mod assignment;
mod attempts;
mod board;
mod crew;
#[cfg(test)]
mod faults;
mod features;
mod hands;
mod ledger;
mod losses;
mod office;
mod outlook;
mod passed_over;
mod peaks;
mod placement;
mod planner;
mod rerun_edges;
mod ticks;
mod upstream;
mod view;

use std::time::Duration;

use landfall_scheduler::time::{Millis, Moment};
use landfall_store::{Bell, Change, Cutoffs, LastKeys, News, RunKey, Store, StoreError, Term};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

pub(crate) use self::hands::Hands;
use self::hands::Kind;
pub(crate) use self::ledger::{Ledger, LiveRun, Outdated, Source, fresh_instances};
use self::office::{Office, Terms};
pub(crate) use self::passed_over::{catch_up_of, unwanted_through};
pub(crate) use self::upstream::{RunIndex, could_meet};
pub(crate) use self::view::View;
use crate::clock::instant;
use crate::engine::{POLL, Request};
use crate::error::Result;
use crate::worker::LOG_DELAY;
use crate::{Engine, EngineError, Mode, Role, host_name, now};

/// A connection to PostgreSQL may die without a word, so no turn there lasts longer.
const LONGEST_TURN: Duration = Duration::from_secs(120);
/// The same of a standby's. If it has won the lease by then, it starts over with the longer limit.
const LONGEST_BID: Duration = Duration::from_secs(20);
/// Six lease lengths, so that a rebuild that is stuck still loses the lease.
const MAX_REBUILD_RENEWALS: u32 = 24;
const RETRY_DELAY: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(5);
const BETWEEN_PRUNINGS: Duration = Duration::from_secs(3600);
const BETWEEN_PORTIONS: Duration = Duration::from_millis(100);
/// How long test runs and replies are kept.
const SCRATCH: Millis = Millis::days(1);

pub(crate) struct Leader {
    engine: Engine,
    requests: UnboundedReceiver<Request>,
    hands: Hands,
    bell: Bell,
    term: Option<Term>,
    office: Option<Office>,
    /// The time of the last turn.
    now: Moment,
    leading_since: Moment,
    /// The last run that was made before this process first led.
    inherited: Option<RunKey>,
    is_draining: bool,
    is_stopping: bool,
    /// The store's, as last seen while standing by.
    revision: u64,
    /// When each thing is next due.
    renew_at: Instant,
    read_inbox_at: Instant,
    prune_at: Instant,
    /// Set while it is stalled or stands by.
    retry_at: Option<Instant>,
}

impl Leader {
    pub fn new(engine: Engine, requests: UnboundedReceiver<Request>, hands: Hands) -> Self {
        let start = instant();
        Self {
            bell: engine.store().leader_bell(),
            engine,
            requests,
            hands,
            term: None,
            office: None,
            now: now(),
            leading_since: now(),
            inherited: None,
            is_draining: false,
            is_stopping: false,
            revision: 0,
            renew_at: start,
            read_inbox_at: start,
            prune_at: start + RETRY_DELAY,
            retry_at: None,
        }
    }

    pub async fn run(mut self) -> Result<()> {
        loop {
            self.step().await?;
            match self.hands.worker() {
                Some(worker) if worker.is_gone && worker.ends.is_empty() => break,
                Some(worker) if self.is_draining && worker.is_idle() => worker.stop(),
                None if self.is_stopping => return Ok(()),
                _ => {}
            }
            self.wait().await?;
        }
        if let Some(term) = self.term {
            self.engine.store().give_up_lease(term).await?;
        }
        Ok(())
    }

    /// One turn, and what follows from its failure.
    async fn step(&mut self) -> Result<()> {
        let limit = match self.term {
            _ if self.engine.store().is_embedded() => Duration::MAX,
            Some(_) => LONGEST_TURN,
            None => LONGEST_BID,
        };
        let turned = timeout(limit, self.turn()).await.unwrap_or(Err(StoreError::Silent.into()));
        self.retry_at = (self.term.is_none() || turned.is_err()).then(|| instant() + POLL);
        match turned {
            Ok(()) => self.report(None),
            Err(EngineError::Store(StoreError::Withdrawn)) => self.retry_at = None,
            Err(EngineError::Store(StoreError::Deposed)) => {
                self.term = None;
                self.hands.worker().inspect(|worker| worker.kill_all());
                self.report(None);
            }
            Err(error) if self.hands.worker().is_some_and(|it| it.is_gone) => {
                return Err(error);
            }
            Err(error) => {
                self.retry_at = Some(instant() + RETRY_DELAY);
                self.report(Some(error.to_string()));
            }
        }
        Ok(())
    }

    async fn turn(&mut self) -> Result<()> {
        let Some(term) = self.hold_lease().await? else { return self.stand_by().await };
        let (store, began) = (self.engine.store().clone(), instant());
        let mut renewals = JoinSet::new();
        let mut office = match self.office.take() {
            Some(office) => office,
            None => {
                if !store.is_embedded() {
                    renewals.spawn(renew_during_rebuild(store.clone(), term));
                }
                self.read_inbox_at = began;
                if let Kind::Crew(crew) = &mut self.hands.kind {
                    let health = self.engine.health();
                    crew.start_over(term, health.stalled.is_some() || health.role != Role::Leader);
                }
                Office::open(&self.engine, term, &self.hands).await?
            }
        };
        self.hands.gather(&mut office.ledger, term, self.is_draining).await?;
        let inherited = *self.inherited.get_or_insert(office.ledger.keys.last_run);
        self.advance_clock();
        let priorities = self.engine.priorities();
        let terms = Terms {
            now: self.now,
            leading_since: self.leading_since,
            inherited,
            workers: self.hands.workers(),
            priorities: priorities.as_deref(),
        };
        office.record_ends(self.hands.ends(), &terms).await?;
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
        self.hands.prepare(&self.engine, &mut batch).await?;
        if !batch.changes.is_empty() || self.renew_at <= began {
            let committing = instant();
            store.commit(term, office.ledger.keys, &batch.changes).await?;
            self.renewed(term, committing);
        }

        self.hands.act(batch.orders);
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

    /// Lets those who follow the pulse on this node know of the leader's commits.
    async fn stand_by(&mut self) -> Result<()> {
        if let Some(worker) = self.hands.worker() {
            worker.forget_results();
        }
        let revision = self.engine.store().lease().await?.revision;
        if std::mem::replace(&mut self.revision, revision) != revision {
            self.engine.shared.pulse.send_modify(|pulse| pulse.changes += 1);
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
                let sleep = (wake - now()).duration();
                let wake = instant() + sleep.min(LONGEST_SLEEP);
                let prune_at =
                    (self.engine.settings().mode == Mode::Service).then_some(self.prune_at);
                wake.min(self.renew_at).min(self.read_inbox_at).min(prune_at.unwrap_or(wake))
            }
        };
        if let (Kind::Crew(crew), None) = (&self.hands.kind, self.retry_at) {
            due = due.min(crew.due());
        }
        loop {
            let is_pressing = tokio::select! {
                biased;
                Some(request) = self.requests.recv() => self.consider(request),
                heard = self.hands.listen() => heard?,
                () = self.bell.rung() => self.answer_bell(),
                () = sleep_until(due) => return Ok(()),
            };
            let own = self.hands.worker();
            let is_over = own.as_ref().map_or(self.is_stopping, |worker| worker.is_gone);
            if is_over || (is_pressing && self.retry_at.is_none()) {
                return Ok(());
            }
            if own.is_some_and(|worker| worker.has_logs()) && self.retry_at.is_none() {
                due = due.min(instant() + LOG_DELAY);
            }
            if due <= instant() {
                return Ok(());
            }
        }
    }

    fn answer_bell(&mut self) -> bool {
        if self.bell.take(News::Letters) {
            self.read_inbox_at = instant();
        }
        for news in [News::Results, News::Workers] {
            if let (true, Kind::Crew(crew)) = (self.bell.take(news), &mut self.hands.kind) {
                crew.hear(news);
            }
        }
        true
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
                self.read_inbox_at = instant();
                Outdated::Nothing
            }
            Request::Prioritize => Outdated::Ranks,
            Request::Drain => {
                self.is_draining = true;
                Outdated::Plan
            }
            Request::Stop => {
                self.is_stopping = true;
                self.hands.worker().inspect(|worker| worker.stop());
                return false;
            }
        };
        if let Some(office) = &mut self.office {
            office.ledger.outdate(outdated);
        }
        true
    }

    async fn hold_lease(&mut self) -> Result<Option<Term>> {
        // Workers need no leader to finish what they have, so the next one can start at once.
        if let (true, Kind::Crew(_), Some(term)) = (self.is_draining, &self.hands.kind, self.term) {
            (self.term, self.office) = (None, None);
            self.engine.store().give_up_lease(term).await?;
        }
        if self.term.is_none() && !self.is_draining {
            let (store, asking) = (self.engine.store(), instant());
            let holder = format!("{}:{}", host_name(), std::process::id());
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
        let length = term.length.duration();
        self.renew_at = asked + (length / 4).min(LONGEST_SLEEP);
        if let Some(worker) = self.hands.worker().filter(|_| !self.engine.store().is_embedded()) {
            worker.lease_until((asked + length.mul_f32(0.9)).into_std());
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
        self.prune_at = instant() + BETWEEN_PRUNINGS;
        let Some(current) = &ledger.current else { return };
        let retention = current.project.settings.retention;
        let shortest = retention.history.min(retention.logs).duration();
        self.prune_at = instant() + BETWEEN_PRUNINGS.min(shortest);
        let cutoffs = Cutoffs {
            history: self.now - retention.history,
            logs: self.now - retention.logs,
            scratch: self.now - SCRATCH,
        };
        if let Ok(true) = self.engine.store().prune(term, cutoffs).await {
            self.prune_at = instant() + BETWEEN_PORTIONS;
            let _ = ledger.note_pruning().await;
        } else if let Some(worker) = self.hands.worker()
            && let Ok(releases) = self.engine.store().releases_in_use().await
        {
            worker.keep_only(releases).await;
        }
    }

    fn report(&self, stalled: Option<String>) {
        let role = match self.term {
            _ if self.is_draining => Role::Draining,
            Some(_) => Role::Leader,
            None => Role::Standby,
        };
        self.engine.shared.health.report_turn(role, stalled);
    }
}

/// Renews the lease while the leader rebuilds its state. Otherwise a rebuild that takes longer than
/// the lease would never finish, because the nodes would keep taking over from each other.
async fn renew_during_rebuild(store: Store, term: Term) {
    for _ in 0..MAX_REBUILD_RENEWALS {
        sleep(term.length.duration() / 4).await;
        // The cycle's own commit meets the same error, and reports it.
        let _ = store.commit(term, LastKeys::default(), &[]).await;
    }
}

/// Also after a panic, so that nobody waits for a loop that has gone.
impl Drop for Leader {
    fn drop(&mut self) {
        self.engine.shared.health.current.send_modify(|health| health.role = Role::Stopped);
    }
}
