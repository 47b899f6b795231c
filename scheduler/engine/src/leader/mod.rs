//! The leader's loop. Each cycle collects events, decides, commits, and only then acts.
//!
//! A failed cycle discards all in-memory state, and the next reloads it from the store, as after a
//! restart. Workers keep their results until they are committed.

mod active_plan;
mod assignment;
mod attempts;
mod cleanups;
mod event_runs;
mod expected_runs;
mod fan_out;
#[cfg(test)]
mod faults;
mod features;
mod leader_state;
mod lineage_outbox;
mod losses;
mod pauses;
mod peaks;
mod placement;
mod plan_horizon;
mod planner;
mod remote_workers;
mod rerun_edges;
mod scheduler_state;
mod skipped_ticks;
mod ticks;
mod upstream;
mod view;
mod volumes;
mod worker_backend;

use std::time::Duration;

use landfall_model::time::{Millis, Moment};
use landfall_store::{
    Change, Cutoffs, LastKeys, NotifyListener, NotifyTopic, RunKey, Store, StoreError, Term,
};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::active_plan::CycleContext;
use self::leader_state::LeaderState;
pub(crate) use self::scheduler_state::{
    LiveRun, RunDefinition, SchedulerState, Staleness, fresh_instances,
};
pub(crate) use self::skipped_ticks::{effective_catch_up, skip_through};
pub(crate) use self::upstream::{RunIndex, satisfies};
use self::worker_backend::BackendKind;
pub(crate) use self::worker_backend::WorkerBackend;
use crate::clock::instant;
use crate::engine::{POLL_INTERVAL, Request};
use crate::error::Result;
use crate::worker::LOG_DELAY;
use crate::{Engine, EngineError, Mode, Role, host_name, now};

/// The cycle timeout on PostgreSQL, where a connection can die silently.
const CYCLE_TIMEOUT: Duration = Duration::from_secs(120);
/// A standby's cycle timeout. If it has won the lease by then, it retries with the longer one.
const STANDBY_CYCLE_TIMEOUT: Duration = Duration::from_secs(20);
/// Six lease lengths, so that a rebuild that is stuck still loses the lease.
const MAX_REBUILD_RENEWALS: u32 = 24;
const RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_SLEEP: Duration = Duration::from_secs(5);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
const PRUNE_BATCH_INTERVAL: Duration = Duration::from_millis(100);
/// How long test runs and replies are kept.
const TRANSIENT_RETENTION: Millis = Millis::days(1);

pub(crate) struct Leader {
    engine: Engine,
    requests: UnboundedReceiver<Request>,
    backend: WorkerBackend,
    listener: NotifyListener,
    term: Option<Term>,
    state: Option<LeaderState>,
    /// The time of the last cycle.
    now: Moment,
    leading_since: Moment,
    /// The last run created before this process first became leader.
    last_inherited_run: Option<RunKey>,
    is_draining: bool,
    is_stopping: bool,
    /// The store's revision, as last seen on standby.
    revision: u64,
    renew_at: Instant,
    read_inbox_at: Instant,
    prune_at: Instant,
    /// Set while this node is stalled or on standby.
    retry_at: Option<Instant>,
}

impl Leader {
    pub fn new(
        engine: Engine,
        requests: UnboundedReceiver<Request>,
        backend: WorkerBackend,
    ) -> Self {
        let start = instant();
        Self {
            listener: engine.store().leader_listener(),
            engine,
            requests,
            backend,
            term: None,
            state: None,
            now: now(),
            leading_since: now(),
            last_inherited_run: None,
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
            match self.backend.worker() {
                Some(worker) if worker.has_stopped && worker.ends.is_empty() => break,
                Some(worker) if self.is_draining && worker.is_idle() => worker.stop(),
                None if self.is_stopping => return Ok(()),
                _ => {}
            }
            self.wait().await?;
        }
        if let Some(term) = self.term {
            self.engine.store().release_lease(term).await?;
        }
        Ok(())
    }

    /// Runs one cycle and handles its failure.
    async fn step(&mut self) -> Result<()> {
        let limit = match self.term {
            _ if self.engine.store().is_embedded() => Duration::MAX,
            Some(_) => CYCLE_TIMEOUT,
            None => STANDBY_CYCLE_TIMEOUT,
        };
        let result = timeout(limit, self.cycle()).await.unwrap_or(Err(StoreError::Timeout.into()));
        self.retry_at = (self.term.is_none() || result.is_err()).then(|| instant() + POLL_INTERVAL);
        match result {
            Ok(()) => self.report(None),
            Err(EngineError::Store(StoreError::Withdrawn)) => self.retry_at = None,
            Err(EngineError::Store(StoreError::LeaseLost)) => {
                self.term = None;
                self.backend.worker().inspect(|worker| worker.kill_all());
                self.report(None);
            }
            Err(error) if self.backend.worker().is_some_and(|worker| worker.has_stopped) => {
                return Err(error);
            }
            Err(error) => {
                self.retry_at = Some(instant() + RETRY_DELAY);
                self.report(Some(error.to_string()));
            }
        }
        Ok(())
    }

    async fn cycle(&mut self) -> Result<()> {
        let Some(term) = self.hold_lease().await? else { return self.stand_by().await };
        let (store, began) = (self.engine.store().clone(), instant());
        let mut renewals = JoinSet::new();
        let mut state = match self.state.take() {
            Some(state) => state,
            None => {
                if !store.is_embedded() {
                    renewals.spawn(renew_during_rebuild(store.clone(), term));
                }
                self.read_inbox_at = began;
                if let BackendKind::Remote(remote) = &mut self.backend.kind {
                    let health = self.engine.health();
                    remote.reset(term, health.stalled.is_some() || health.role != Role::Leader);
                }
                LeaderState::load(&self.engine, term, &self.backend).await?
            }
        };
        self.backend.poll(&mut state.scheduler, term, self.is_draining).await?;
        let last_inherited_run =
            *self.last_inherited_run.get_or_insert(state.scheduler.keys.last_run);
        self.advance_clock();
        let priorities = self.engine.priorities();
        let context = CycleContext {
            now: self.now,
            leading_since: self.leading_since,
            last_inherited_run,
            workers: self.backend.workers(),
            priorities: priorities.as_deref(),
        };
        let postponed = state.record_ends(self.backend.ends(), &context).await?;
        let mut has_more_commands = false;
        if self.read_inbox_at <= began {
            has_more_commands = state.read_inbox(self.now).await?;
            let pause = if store.is_embedded() { MAX_SLEEP } else { POLL_INTERVAL };
            self.read_inbox_at = if has_more_commands { began } else { began + pause };
        }
        // A first publication may be queued behind other commands, and must precede the first tick.
        if state.has_planned() || !has_more_commands {
            state.dispatch(&context).await?;
            state.scheduler.start_cleanups(context.workers, self.now).await?;
        }

        state.scheduler.queue_lineage_events();
        let mut batch = std::mem::take(&mut state.scheduler.batch);
        self.backend.prepare(&self.engine, &mut batch, &postponed).await?;
        if !batch.changes.is_empty() || self.renew_at <= began {
            let committing = instant();
            store.commit(term, state.scheduler.keys, &batch.changes).await?;
            self.renewed(term, committing);
        }

        self.backend.execute(batch.orders, &postponed);
        let shared = &self.engine.shared;
        batch.events.into_iter().for_each(|event| drop(shared.events.send(event)));
        if !batch.changes.is_empty() {
            shared.commits.send_replace(());
        }
        let is_log = |change: &Change| matches!(change, Change::AppendLogs(_));
        if batch.is_replanned || !batch.changes.iter().all(is_log) {
            shared.change_counters.send_modify(|counters| {
                counters.changes += 1;
                counters.failures += batch.failures;
            });
        }
        if state.scheduler.staleness < Staleness::NeedsReload {
            if self.prune_at <= began && self.engine.settings().mode == Mode::Service {
                self.prune(term, &mut state.scheduler).await;
            }
            self.state = Some(state);
        }
        Ok(())
    }

    /// Bumps this node's change counters when the leader has committed.
    async fn stand_by(&mut self) -> Result<()> {
        if let Some(worker) = self.backend.worker() {
            worker.clear_results();
        }
        let revision = self.engine.store().lease().await?.revision;
        if std::mem::replace(&mut self.revision, revision) != revision {
            self.engine.shared.change_counters.send_modify(|counters| counters.changes += 1);
        }
        Ok(())
    }

    /// Waits until a cycle is due. Snapshots are served here, when everything is committed.
    async fn wait(&mut self) -> Result<()> {
        let planned = self.state.as_ref().and_then(LeaderState::next_wake);
        let mut due = match (self.retry_at, planned) {
            (Some(retry_at), _) => retry_at,
            (None, None) => return Ok(()),
            (None, Some(wake)) => {
                let sleep = (wake - now()).duration();
                let wake = instant() + sleep.min(MAX_SLEEP);
                let prune_at =
                    (self.engine.settings().mode == Mode::Service).then_some(self.prune_at);
                wake.min(self.renew_at).min(self.read_inbox_at).min(prune_at.unwrap_or(wake))
            }
        };
        if self.retry_at.is_none() {
            due = due.min(self.backend.due().unwrap_or(due));
        }
        loop {
            let needs_cycle = tokio::select! {
                biased;
                Some(request) = self.requests.recv() => self.on_request(request),
                is_urgent = self.backend.listen() => is_urgent?,
                () = self.listener.notified() => self.on_notify(),
                () = sleep_until(due) => return Ok(()),
            };
            let local = self.backend.worker();
            let has_stopped = local.as_ref().map_or(self.is_stopping, |worker| worker.has_stopped);
            if has_stopped || (needs_cycle && self.retry_at.is_none()) {
                return Ok(());
            }
            if local.is_some_and(|worker| worker.has_logs()) && self.retry_at.is_none() {
                due = due.min(instant() + LOG_DELAY);
            }
            if due <= instant() {
                return Ok(());
            }
        }
    }

    fn on_notify(&mut self) -> bool {
        if self.listener.take(NotifyTopic::Letters) {
            self.read_inbox_at = instant();
        }
        for topic in [NotifyTopic::Results, NotifyTopic::Workers] {
            if let (true, BackendKind::Remote(remote)) =
                (self.listener.take(topic), &mut self.backend.kind)
            {
                remote.on_notify(topic);
            }
        }
        true
    }

    /// Handles a request, and returns whether a cycle is needed.
    fn on_request(&mut self, request: Request) -> bool {
        let staleness = match request {
            Request::Snapshot(reply) => {
                let (state, at) = (self.state.as_ref().zip(self.term), self.now.max(now()));
                let snapshot = state.and_then(|(state, term)| state.snapshot(at, term));
                if let Some(snapshot) = snapshot {
                    let _ = reply.send(snapshot);
                }
                return false;
            }
            Request::ReadInbox => {
                self.read_inbox_at = instant();
                Staleness::Nothing
            }
            Request::Prioritize => Staleness::Ranks,
            Request::Drain => {
                self.is_draining = true;
                Staleness::Plan
            }
            Request::Stop => {
                self.is_stopping = true;
                self.backend.worker().inspect(|worker| worker.stop());
                return false;
            }
        };
        if let Some(state) = &mut self.state {
            state.scheduler.invalidate(staleness);
        }
        true
    }

    async fn hold_lease(&mut self) -> Result<Option<Term>> {
        // Remote workers finish their attempts without a leader, so hand over the lease at once.
        if let (true, BackendKind::Remote(_), Some(term)) =
            (self.is_draining, &self.backend.kind, self.term)
        {
            (self.term, self.state) = (None, None);
            self.engine.store().release_lease(term).await?;
        }
        if self.term.is_none() && !self.is_draining {
            let (store, requested_at) = (self.engine.store(), instant());
            let holder = format!("{}:{}", host_name(), std::process::id());
            // On SQLite, holding the file lock proves that the previous leader has exited.
            let lease = self.engine.settings().lease;
            self.term = store.take_lease(&holder, lease, store.is_embedded()).await?;
            if let Some(term) = self.term {
                self.leading_since = now();
                self.renewed(term, requested_at);
            }
        }
        Ok(self.term)
    }

    /// `requested_at` precedes the request, so the lease lasts at least its length from then.
    fn renewed(&mut self, term: Term, requested_at: Instant) {
        let length = term.length.duration();
        self.renew_at = requested_at + (length / 4).min(MAX_SLEEP);
        if let Some(worker) = self.backend.worker().filter(|_| !self.engine.store().is_embedded()) {
            worker.lease_until((requested_at + length.mul_f32(0.9)).into_std());
        }
    }

    /// Gives each cycle a distinct time, so recorded times show which events were decided together.
    fn advance_clock(&mut self) {
        let wall = now();
        let is_stuck = wall <= self.now && self.now - wall < Millis::seconds(1);
        self.now = if is_stuck { self.now + Millis(1) } else { wall };
    }

    /// Prunes one batch. Errors are ignored, because the next commit will report them.
    async fn prune(&mut self, term: Term, scheduler: &mut SchedulerState) {
        self.prune_at = instant() + PRUNE_INTERVAL;
        let Some(current) = &scheduler.current else { return };
        let retention = current.project.settings.retention;
        let shortest = retention.history.min(retention.logs).duration();
        self.prune_at = instant() + PRUNE_INTERVAL.min(shortest);
        let cutoffs = Cutoffs {
            history: self.now - retention.history,
            logs: self.now - retention.logs,
            transient: self.now - TRANSIENT_RETENTION,
        };
        if let Ok(true) = self.engine.store().prune(term, cutoffs).await {
            self.prune_at = instant() + PRUNE_BATCH_INTERVAL;
            let _ = scheduler.refresh_pruned_through().await;
        } else if let Some(worker) = self.backend.worker()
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
        self.engine.shared.health.report_cycle(role, stalled);
    }
}

/// Also runs after a panic, so that callers do not wait for a loop that has exited.
impl Drop for Leader {
    fn drop(&mut self) {
        self.engine.shared.health.current.send_modify(|health| health.role = Role::Stopped);
    }
}

/// Renews the lease while the leader rebuilds its state. Otherwise a rebuild that takes longer than
/// the lease would never finish, because the nodes would keep taking over from each other.
async fn renew_during_rebuild(store: Store, term: Term) {
    for _ in 0..MAX_REBUILD_RENEWALS {
        sleep(term.length.duration() / 4).await;
        // The cycle's own commit will report the same error.
        let _ = store.commit(term, LastKeys::default(), &[]).await;
    }
}
