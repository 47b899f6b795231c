//! Where the leader runs attempts: on its in-process worker, or on remote workers.

use std::collections::HashSet;

use landfall_spec::Attempt;
use landfall_store::{AttemptEnd, AttemptKey, Term, WorkerRecord, WorkerState};
use tokio::time::Instant;

use super::remote_workers::RemoteWorkers;
use super::scheduler_state::{Batch, SchedulerState};
use crate::Engine;
use crate::clock::instant;
use crate::error::Result;
use crate::worker::{Order, Worker};

pub(crate) struct WorkerBackend {
    pub(super) kind: BackendKind,
}

pub(super) enum BackendKind {
    /// An in-process worker, for SQLite and foreground runs. Its messages bypass the store.
    Local(Box<LocalWorker>),
    Remote(RemoteWorkers),
}

pub(super) struct LocalWorker {
    pub worker: Worker,
    record: WorkerRecord,
    /// Attempts to start after the commit.
    to_start: Vec<Attempt>,
}

impl WorkerBackend {
    pub fn local(worker: Worker, engine: &Engine) -> Self {
        let record = worker.record(engine.host());
        Self {
            kind: BackendKind::Local(Box::new(LocalWorker {
                worker,
                record,
                to_start: Vec::new(),
            })),
        }
    }

    pub fn remote() -> Self {
        Self { kind: BackendKind::Remote(RemoteWorkers::new()) }
    }

    pub fn local_name(&self) -> Option<&str> {
        match &self.kind {
            BackendKind::Local(local) => Some(&local.record.name),
            BackendKind::Remote(_) => None,
        }
    }

    pub(super) fn worker(&mut self) -> Option<&mut Worker> {
        match &mut self.kind {
            BackendKind::Local(local) => Some(&mut local.worker),
            BackendKind::Remote(_) => None,
        }
    }

    pub(super) fn workers(&self) -> &[WorkerRecord] {
        match &self.kind {
            BackendKind::Local(local) => std::slice::from_ref(&local.record),
            BackendKind::Remote(remote) => &remote.workers,
        }
    }

    pub(super) fn ends(&self) -> &[(AttemptKey, AttemptEnd)] {
        match &self.kind {
            BackendKind::Local(local) => &local.worker.ends,
            BackendKind::Remote(remote) => &remote.ends,
        }
    }

    /// When a cycle is next needed to read results, or to record those that were postponed.
    pub(super) fn due(&self) -> Option<Instant> {
        match &self.kind {
            BackendKind::Local(local) => (!local.worker.ends.is_empty()).then(instant),
            BackendKind::Remote(remote) => Some(remote.due()),
        }
    }

    /// Returns the attempts that will report a result. Any other running attempt is lost.
    pub(super) async fn tracked_attempts(&self, engine: &Engine) -> Result<HashSet<AttemptKey>> {
        let mut attempts = engine.store().assigned().await?;
        if let BackendKind::Local(local) = &self.kind {
            attempts.extend(local.worker.held());
        }
        Ok(attempts)
    }

    pub(super) async fn poll(
        &mut self,
        scheduler: &mut SchedulerState,
        term: Term,
        is_draining: bool,
    ) -> Result<()> {
        match &mut self.kind {
            BackendKind::Local(local) => {
                local.record.usage = scheduler.engine.host();
                local.record.state =
                    if is_draining { WorkerState::Stopping } else { WorkerState::Active };
                scheduler.append_logs(local.worker.logs_to_store());
                Ok(())
            }
            BackendKind::Remote(remote) => remote.poll(scheduler.store(), term).await,
        }
    }

    /// Runs before the commit: does work that can fail on a full disk, or adds changes.
    pub(super) async fn prepare(
        &mut self,
        engine: &Engine,
        batch: &mut Batch,
        postponed: &HashSet<AttemptKey>,
    ) -> Result<()> {
        match &mut self.kind {
            BackendKind::Local(local) => {
                local.to_start.clear();
                for order in &batch.orders {
                    if let Order::Start { job, .. } = order {
                        local
                            .to_start
                            .push(local.worker.prepare(engine.store(), job, &batch.changes).await?);
                    }
                }
            }
            BackendKind::Remote(remote) => {
                remote.postpone(postponed);
                batch.changes.extend(remote.changes(std::mem::take(&mut batch.orders)))
            }
        }
        Ok(())
    }

    /// Starts and kills local attempts, after the commit. The `postponed` results are kept.
    pub(super) fn execute(&mut self, orders: Vec<Order>, postponed: &HashSet<AttemptKey>) {
        let BackendKind::Local(local) = &mut self.kind else { return };
        let LocalWorker { worker, to_start, .. } = &mut **local;
        let kept = Vec::from_iter(worker.ends.extract_if(.., |(id, _)| postponed.contains(id)));
        worker.clear_results();
        worker.ends.extend(kept);
        to_start.drain(..).for_each(|attempt| worker.start(attempt));
        for order in orders {
            if let Order::Kill { attempt, .. } = order {
                worker.kill(attempt);
            }
        }
    }

    /// Waits for the local worker, and returns whether a cycle is needed now. Cancel-safe.
    pub(super) async fn listen(&mut self) -> Result<bool> {
        match self.worker() {
            Some(worker) => worker.listen().await.map(|()| worker.has_urgent_results()),
            None => std::future::pending().await,
        }
    }
}
