//! The leader's side of remote workers on PostgreSQL: membership, results and assignments.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use landfall_model::state::AttemptStatus;
use landfall_model::time::Moment;
use landfall_store::{
    AttemptEnd, AttemptKey, Change, NotifyTopic, Session, Store, Term, WorkerRecord,
};
use tokio::time::Instant;

use crate::clock::instant;
use crate::engine::POLL_INTERVAL;
use crate::error::Result;
use crate::now;
use crate::worker::Order;

const WORKER_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long workers get after an outage to renew their leases and report their results.
const MAX_GRACE: Duration = Duration::from_secs(5);

pub(super) struct RemoteWorkers {
    pub workers: Vec<WorkerRecord>,
    /// Results read in this cycle, which its commit deletes.
    pub ends: Vec<(AttemptKey, AttemptEnd)>,
    poll_workers_at: Instant,
    read_results_at: Instant,
    expires_from: Instant,
    /// Each session's last heartbeat, and when this node first read it.
    heartbeats: BTreeMap<Session, (Moment, Instant)>,
}

impl RemoteWorkers {
    pub fn new() -> Self {
        let now = instant();
        let (workers, ends, heartbeats) = Default::default();
        Self {
            workers,
            ends,
            poll_workers_at: now,
            read_results_at: now,
            expires_from: now,
            heartbeats,
        }
    }

    /// Resets the timers after a takeover or a failed cycle.
    pub fn reset(&mut self, term: Term, is_outage: bool) {
        (self.poll_workers_at, self.read_results_at) = (instant(), instant());
        if is_outage {
            self.expires_from = instant() + (term.length.duration() / 2).min(MAX_GRACE);
        }
    }

    pub fn on_notify(&mut self, topic: NotifyTopic) {
        match topic {
            NotifyTopic::Results => self.read_results_at = instant(),
            NotifyTopic::Workers => self.poll_workers_at = instant(),
            NotifyTopic::Letters => {}
        }
    }

    pub fn due(&self) -> Instant {
        self.poll_workers_at.min(self.read_results_at)
    }

    pub async fn poll(&mut self, store: &Store, term: Term) -> Result<()> {
        let began = instant();
        self.ends.clear();
        if self.read_results_at <= began {
            (self.ends, self.read_results_at) =
                (store.results(now()).await?, began + POLL_INTERVAL);
        }
        // Poll after the results, because a worker records its fault before returning an attempt.
        let has_losses = self.ends.iter().any(|(_, end)| end.status == AttemptStatus::Lost);
        if self.poll_workers_at <= began || has_losses {
            self.poll_workers(store, term).await?;
            self.poll_workers_at = began + WORKER_POLL_INTERVAL;
        }
        Ok(())
    }

    /// Leaves these results in the store, for the next cycle to read at once.
    pub fn postpone(&mut self, attempts: &HashSet<AttemptKey>) {
        if !attempts.is_empty() {
            self.ends.retain(|(attempt, _)| !attempts.contains(attempt));
            self.read_results_at = instant();
        }
    }

    /// Converts a cycle's orders into changes to commit.
    pub fn changes(&self, orders: Vec<Order>) -> Vec<Change> {
        let (mut assignments, mut to_notify) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for order in orders {
            match order {
                Order::Start { job, worker } => {
                    let body = serde_json::to_string(&job.assignment);
                    let body = body.expect("assignments have only text keys");
                    assignments.entry(worker).or_default().push((job.assignment.attempt, body));
                }
                Order::Kill { worker, .. } => drop(to_notify.insert(worker)),
            }
        }
        let ended: Vec<_> = self.ends.iter().map(|(attempt, _)| *attempt).collect();
        let closing = (!ended.is_empty()).then_some(Change::CloseAssignments(ended));
        let assignments =
            assignments.into_iter().map(|(worker, bodies)| Change::Assign(worker, bodies));
        closing
            .into_iter()
            .chain(assignments)
            .chain(to_notify.into_iter().map(Change::NotifyWorker))
            .collect()
    }

    async fn poll_workers(&mut self, store: &Store, term: Term) -> Result<()> {
        // Read orphans before the worker list, so that none is reassigned to a dead worker.
        let orphans = store.orphans().await?;
        self.workers = store.workers().await?;
        let expired = self.expired();
        if self.expires_from <= instant() && !expired.is_empty() {
            store.expire_workers(term, &expired).await?;
            self.workers = store.workers().await?;
        }
        for (attempt, worker) in orphans {
            let message = format!("worker `{worker}` was lost while it ran");
            self.ends.push((
                attempt,
                AttemptEnd::without_usage(AttemptStatus::Lost, now(), Some(message)),
            ));
        }
        Ok(())
    }

    /// Returns workers whose lease expired by both the database's clock and this node's monotonic
    /// clock. The former can jump forward while a worker's tasks are still running.
    fn expired(&mut self) -> Vec<WorkerRecord> {
        let (now, earlier, mut expired) =
            (instant(), std::mem::take(&mut self.heartbeats), Vec::new());
        for worker in self.workers.iter().filter(|worker| worker.is_present()) {
            let same = earlier.get(&worker.session()).filter(|(at, _)| *at == worker.heard_at);
            let since = same.map_or(now, |(_, since)| *since);
            self.heartbeats.insert(worker.session(), (worker.heard_at, since));
            let lease = (worker.expires_at - worker.heard_at).duration();
            if worker.expires_at <= worker.read_at && now - since >= lease {
                expired.push(worker.clone());
            }
        }
        expired
    }
}
