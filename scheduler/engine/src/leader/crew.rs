//! The leader's side of the workers on PostgreSQL: who is there, what they report, and what they
//! are given.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use landfall_scheduler::time::Moment;
use landfall_store::{
    AttemptEnd, AttemptKey, AttemptStatus, Change, News, Session, Store, Term, WorkerRecord,
};
use tokio::time::Instant;

use crate::clock::instant;
use crate::engine::POLL;
use crate::error::Result;
use crate::now;
use crate::worker::Order;

const BETWEEN_ROLL_CALLS: Duration = Duration::from_secs(1);
/// After an outage, workers get up to this long to renew their leases and hand in their results.
const LONGEST_GRACE: Duration = Duration::from_secs(5);

pub(super) struct Crew {
    pub workers: Vec<WorkerRecord>,
    /// Read in this turn, and removed by its commit.
    pub ends: Vec<(AttemptKey, AttemptEnd)>,
    call_roll_at: Instant,
    read_results_at: Instant,
    expires_from: Instant,
    /// Each session's last sign of life, and when this node first read it.
    heard: BTreeMap<Session, (Moment, Instant)>,
}

impl Crew {
    pub fn new() -> Self {
        let now = instant();
        let (workers, ends, heard) = Default::default();
        Self { workers, ends, call_roll_at: now, read_results_at: now, expires_from: now, heard }
    }

    /// At a takeover, and after a turn that failed.
    pub fn start_over(&mut self, term: Term, is_outage: bool) {
        (self.call_roll_at, self.read_results_at) = (instant(), instant());
        if is_outage {
            self.expires_from = instant() + (term.length.duration() / 2).min(LONGEST_GRACE);
        }
    }

    pub fn hear(&mut self, news: News) {
        match news {
            News::Results => self.read_results_at = instant(),
            News::Workers => self.call_roll_at = instant(),
            News::Letters => {}
        }
    }

    pub fn due(&self) -> Instant {
        self.call_roll_at.min(self.read_results_at)
    }

    pub async fn gather(&mut self, store: &Store, term: Term) -> Result<()> {
        let began = instant();
        self.ends.clear();
        if self.read_results_at <= began {
            (self.ends, self.read_results_at) = (store.results(now()).await?, began + POLL);
        }
        // After the results, since a worker tells of a fault before it hands back an attempt.
        let has_losses = self.ends.iter().any(|(_, end)| end.status == AttemptStatus::Lost);
        if self.call_roll_at <= began || has_losses {
            self.call_roll(store, term).await?;
            self.call_roll_at = began + BETWEEN_ROLL_CALLS;
        }
        Ok(())
    }

    /// Turns a turn's orders into changes, to be committed with the rest.
    pub fn changes(&self, orders: Vec<Order>) -> Vec<Change> {
        let (mut given, mut to_ring) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for order in orders {
            match order {
                Order::Start { job, worker } => {
                    let body = serde_json::to_string(&job.assignment);
                    let body = body.expect("assignments have only text keys");
                    given.entry(worker).or_default().push((job.assignment.attempt, body));
                }
                Order::Kill { worker, .. } => drop(to_ring.insert(worker)),
            }
        }
        let ended: Vec<_> = self.ends.iter().map(|(attempt, _)| *attempt).collect();
        let closing = (!ended.is_empty()).then_some(Change::CloseAssignments(ended));
        let given = given.into_iter().map(|(worker, bodies)| Change::Assign(worker, bodies));
        closing.into_iter().chain(given).chain(to_ring.into_iter().map(Change::Ring)).collect()
    }

    async fn call_roll(&mut self, store: &Store, term: Term) -> Result<()> {
        // Before the register is read, so that no orphan is given back to the session that lost it.
        let orphans = store.orphans().await?;
        self.workers = store.workers().await?;
        let expired = self.expired();
        if self.expires_from <= instant() && !expired.is_empty() {
            store.expire_workers(term, &expired).await?;
            self.workers = store.workers().await?;
        }
        for (attempt, worker) in orphans {
            let message = format!("worker `{worker}` was lost while it ran");
            self.ends.push((attempt, AttemptEnd::bare(AttemptStatus::Lost, now(), Some(message))));
        }
        Ok(())
    }

    /// The workers whose leases have run out, by the database's clock and by this node's monotonic
    /// one. The first can be stepped forward while a worker's tasks are still running.
    fn expired(&mut self) -> Vec<WorkerRecord> {
        let (now, earlier, mut expired) = (instant(), std::mem::take(&mut self.heard), Vec::new());
        for worker in self.workers.iter().filter(|worker| worker.is_present()) {
            let same = earlier.get(&worker.session()).filter(|(at, _)| *at == worker.heard_at);
            let since = same.map_or(now, |(_, since)| *since);
            self.heard.insert(worker.session(), (worker.heard_at, since));
            let lease = (worker.expires_at - worker.heard_at).duration();
            if worker.expires_at <= worker.read_at && now - since >= lease {
                expired.push(worker.clone());
            }
        }
        expired
    }
}
