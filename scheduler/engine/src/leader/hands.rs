//! Who runs the leader's attempts: a worker of its own, or those that have joined the database.

use std::collections::HashSet;

use landfall_executors::Attempt;
use landfall_store::{AttemptEnd, AttemptKey, Term, WorkerRecord, WorkerState};

use super::crew::Crew;
use super::ledger::{Batch, Ledger};
use crate::Engine;
use crate::error::Result;
use crate::worker::{Order, Worker};

pub(crate) struct Hands {
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    /// On SQLite, and for a run in the foreground. Orders and results skip the store.
    Own(Box<Own>),
    Crew(Crew),
}

pub(super) struct Own {
    pub worker: Worker,
    record: WorkerRecord,
    /// What waits for the commit.
    to_start: Vec<Attempt>,
}

impl Hands {
    pub fn own(worker: Worker, engine: &Engine) -> Self {
        let record = worker.record(engine.host());
        Self { kind: Kind::Own(Box::new(Own { worker, record, to_start: Vec::new() })) }
    }

    pub fn crew() -> Self {
        Self { kind: Kind::Crew(Crew::new()) }
    }

    pub fn own_name(&self) -> Option<&str> {
        match &self.kind {
            Kind::Own(own) => Some(&own.record.name),
            Kind::Crew(_) => None,
        }
    }

    pub(super) fn worker(&mut self) -> Option<&mut Worker> {
        match &mut self.kind {
            Kind::Own(own) => Some(&mut own.worker),
            Kind::Crew(_) => None,
        }
    }

    pub(super) fn workers(&self) -> &[WorkerRecord] {
        match &self.kind {
            Kind::Own(own) => std::slice::from_ref(&own.record),
            Kind::Crew(crew) => &crew.workers,
        }
    }

    pub(super) fn ends(&self) -> &[(AttemptKey, AttemptEnd)] {
        match &self.kind {
            Kind::Own(own) => &own.worker.ends,
            Kind::Crew(crew) => &crew.ends,
        }
    }

    /// The attempts of which an end will be heard. Any other that is recorded as running is lost.
    pub(super) async fn held(&self, engine: &Engine) -> Result<HashSet<AttemptKey>> {
        let mut held = engine.store().assigned().await?;
        if let Kind::Own(own) = &self.kind {
            held.extend(own.worker.held());
        }
        Ok(held)
    }

    pub(super) async fn gather(
        &mut self,
        ledger: &mut Ledger,
        term: Term,
        is_draining: bool,
    ) -> Result<()> {
        match &mut self.kind {
            Kind::Own(own) => {
                own.record.usage = ledger.engine.host();
                own.record.state =
                    if is_draining { WorkerState::Stopping } else { WorkerState::Active };
                ledger.append_logs(own.worker.offer_logs());
                Ok(())
            }
            Kind::Crew(crew) => crew.gather(ledger.store(), term).await,
        }
    }

    /// Does what can fail for want of disk, or adds to the changes, before the commit.
    pub(super) async fn prepare(&mut self, engine: &Engine, batch: &mut Batch) -> Result<()> {
        match &mut self.kind {
            Kind::Own(own) => {
                own.to_start.clear();
                for order in &batch.orders {
                    if let Order::Start { job, .. } = order {
                        own.to_start
                            .push(own.worker.prepare(engine.store(), job, &batch.changes).await?);
                    }
                }
            }
            Kind::Crew(crew) => {
                batch.changes.extend(crew.changes(std::mem::take(&mut batch.orders)))
            }
        }
        Ok(())
    }

    /// After the commit.
    pub(super) fn act(&mut self, orders: Vec<Order>) {
        let Kind::Own(own) = &mut self.kind else { return };
        let Own { worker, to_start, .. } = &mut **own;
        worker.forget_results();
        to_start.drain(..).for_each(|attempt| worker.start(attempt));
        for order in orders {
            if let Order::Kill { attempt, .. } = order {
                worker.kill(attempt);
            }
        }
    }

    /// Waits for something from its own worker, and says whether that calls for a turn at once.
    /// It is safe to use in `select!`.
    pub(super) async fn listen(&mut self) -> Result<bool> {
        match self.worker() {
            Some(worker) => worker.listen().await.map(|()| worker.is_pressing()),
            None => std::future::pending().await,
        }
    }
}
