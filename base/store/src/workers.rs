//! The worker registry. Each worker has its own lease. PostgreSQL only.
//!
//! A worker writes in single statements, so one that freezes holds no lock.

use std::collections::BTreeMap;

use landfall_model::time::{Millis, Moment};
use serde::{Deserialize, Serialize};

use crate::{NotifyTopic, Result, Store, Term};

record! {
    /// A registered worker. Times are by the database's clock.
    pub struct WorkerRecord {
        pub name: String,
        /// The registration time. Attempts assigned in an earlier session are lost.
        pub session: Moment,
        pub host: String,
        pub folder: String,
        /// Uniquely identifies the worker's folder for the current boot of its machine.
        pub place: String,
        pub version: String,
        /// Slots per queue. `*` covers all other queues.
        pub slots: BTreeMap<String, u32>,
        /// The worker accepts no new attempts with fewer bytes free.
        pub least_memory: u64,
        pub state: WorkerState,
        /// Who drained the worker. Persists across sessions.
        pub drained_by: Option<String>,
        /// The last error that prevented the worker from starting an attempt.
        pub fault: Option<String>,
        pub fault_at: Option<Moment>,
        pub heard_at: Moment,
        pub expires_at: Moment,
        pub usage: HostUsage,
        /// When this record was read.
        pub read_at: Moment,
    }
}

landfall_model::named_enum! {
    pub enum WorkerState {
        Active,
        /// The worker accepts no new attempts, and exits when the running ones have ended.
        Stopping,
        Stopped,
        /// The worker's lease expired.
        Lost,
    }
}

stored_by_name!(WorkerState);

/// How busy a machine is. Amounts are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostUsage {
    /// Utilisation across all processors, from 0 to 1.
    pub cpu: f32,
    pub memory_total: u64,
    pub memory_free: u64,
    pub disk_total: u64,
    pub disk_free: u64,
}

/// One registration of a worker.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Session {
    pub worker: String,
    pub began: Moment,
}

stored_as_json!(BTreeMap<String, u32>);
stored_as_json!(HostUsage);

impl WorkerRecord {
    pub fn session(&self) -> Session {
        Session { worker: self.name.clone(), began: self.session }
    }

    /// Returns whether the worker may have running attempts.
    pub fn is_present(&self) -> bool {
        matches!(self.state, WorkerState::Active | WorkerState::Stopping)
    }

    /// Returns whether the worker accepts new attempts.
    pub fn accepts_work(&self) -> bool {
        self.state == WorkerState::Active && self.drained_by.is_none()
    }
}

impl Store {
    /// Sorted by name.
    pub async fn workers(&self) -> Result<Vec<WorkerRecord>> {
        let text = format!("FROM (SELECT *, {} AS read_at FROM workers) w", self.clock());
        let mut workers: Vec<WorkerRecord> =
            sql!(text).selecting::<WorkerRecord>().all(&self.reader).await?;
        workers.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(workers)
    }

    /// Starts a session, unless another with this name may still be running tasks. A session with
    /// the same `place` is safe to replace: the caller has locked that folder and killed its
    /// processes.
    pub async fn register(&self, worker: &WorkerRecord, lease: Millis) -> Result<Option<Session>> {
        let now = self.clock();
        let text = format!(
            "INSERT INTO workers AS old (name, session, host, folder, place, version, slots,
                                         least_memory, state, heard_at, expires_at, usage)
             VALUES ($1, {now}, $2, $3, $4, $5, $6, $7, 'active', {now}, {now} + $8, $9)
             ON CONFLICT (name) DO UPDATE
             SET session = greatest(excluded.session, old.session + 1), host = $2, folder = $3,
                 place = $4, version = $5, slots = $6, least_memory = $7, state = 'active',
                 fault = NULL, fault_at = NULL, heard_at = excluded.heard_at,
                 expires_at = excluded.expires_at, usage = $9
             WHERE old.place = $4 OR old.state IN ('stopped', 'lost') OR old.expires_at <= {now}
             RETURNING session, {}",
            NotifyTopic::Workers.notify_sql()
        );
        let WorkerRecord { name, host, folder, place, version, slots, least_memory, usage, .. } =
            worker;
        let insert =
            sql!(text, name, host, folder, place, version, slots, least_memory, lease, usage);
        let began = insert.first(&self.writer).await?;
        Ok(began.map(|(began,)| Session { worker: name.clone(), began }))
    }

    /// Renews the worker's lease. Returns false if the session has ended.
    pub async fn renew_worker(
        &self,
        session: &Session,
        lease: Millis,
        usage: HostUsage,
    ) -> Result<bool> {
        let now = self.clock();
        let text = format!(
            "UPDATE workers SET heard_at = {now}, expires_at = {now} + $3, usage = $4
             WHERE name = $1 AND session = $2 AND state IN ('active', 'stopping')"
        );
        Ok(sql!(text, session.worker, session.began, lease, usage).run(&self.writer).await? > 0)
    }

    /// Sets the state. After leaving `Active`, the session gets no more assignments.
    pub async fn set_worker_state(&self, session: &Session, state: WorkerState) -> Result<()> {
        let text = format!(
            "UPDATE workers SET state = $3
             WHERE name = $1 AND session = $2 AND state IN ('active', 'stopping')
             RETURNING {}",
            NotifyTopic::Workers.notify_sql()
        );
        sql!(text, session.worker, session.began, state).run(&self.writer).await.map(drop)
    }

    pub async fn record_worker_fault(&self, session: &Session, fault: &str) -> Result<()> {
        let text = format!(
            "UPDATE workers SET fault = $3, fault_at = {} WHERE name = $1 AND session = $2
             RETURNING {}",
            self.clock(),
            NotifyTopic::Workers.notify_sql()
        );
        sql!(text, session.worker, session.began, fault).run(&self.writer).await.map(drop)
    }

    /// Drains a worker or, without an actor, resumes it. Returns false if it does not exist.
    pub async fn drain_worker(&self, name: &str, by: Option<&str>) -> Result<bool> {
        let notify = NotifyTopic::Workers.notify_sql();
        let text = format!("UPDATE workers SET drained_by = $2 WHERE name = $1 RETURNING {notify}");
        Ok(sql!(text, name, by).run(&self.writer).await? > 0)
    }

    /// Removes a stopped or lost worker. Returns whether there was one.
    pub async fn delete_worker(&self, name: &str) -> Result<bool> {
        let text = "DELETE FROM workers WHERE name = $1 AND state IN ('stopped', 'lost')";
        Ok(sql!(text, name).run(&self.writer).await? > 0)
    }

    /// Marks these workers as lost, except any that sent a heartbeat after being read.
    pub async fn expire_workers(&self, term: Term, workers: &[WorkerRecord]) -> Result<()> {
        let mut transaction = self.begin_with_idle_timeout(term).await?;
        let text = "UPDATE workers SET state = 'lost'
                    WHERE name = $1 AND session = $2 AND heard_at = $3
                      AND state IN ('active', 'stopping')";
        for WorkerRecord { name, session, heard_at, .. } in workers {
            sql!(text, name, session, heard_at).run(&mut *transaction).await?;
        }
        self.commit_fenced(term, transaction).await
    }
}
