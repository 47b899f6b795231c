//! A worker's registration: its name, and the lease under which its tasks may run.

use std::time::{Duration, Instant};

use landfall_model::time::Millis;
use landfall_runner::Runner;
use landfall_store::{Session, Store, StoreError, WorkerRecord};
use tokio::time::{sleep, timeout};

use crate::EngineError;
use crate::error::Result;
use crate::host::HostMonitor;

/// The maximum time between heartbeats.
pub(crate) const HEARTBEAT: Millis = Millis::seconds(2);
/// Tasks are killed after this fraction of the lease, so they have exited before it expires.
const USABLE_LEASE_FRACTION: f32 = 0.9;
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Registration {
    pub store: Store,
    pub runner: Runner,
    pub host_monitor: HostMonitor,
    pub lease: Millis,
}

impl Registration {
    /// Registers the worker. Waits out an earlier session of the same name, and fails if that is
    /// still alive. An empty name is replaced with this folder's previous name, or a new one.
    pub async fn join(&self, record: &mut WorkerRecord) -> Result<Session> {
        let (is_unnamed, mut first_seen) = (record.name.is_empty(), None);
        loop {
            let others = self.store.workers().await?;
            if is_unnamed {
                record.name = free_name(record, &others);
            }
            let sent_at = Instant::now();
            if let Some(session) = self.store.register(record, self.lease).await? {
                self.renewed(sent_at);
                return Ok(session);
            }
            if let Some(other) = others.iter().find(|other| other.name == record.name) {
                match first_seen.replace(other.heard_at) {
                    None => tracing::warn!("waiting for the lease of the last `{}`", other.name),
                    Some(earlier) if earlier == other.heard_at => {}
                    Some(_) => {
                        let (name, host) = (other.name.clone(), other.host.clone());
                        return Err(EngineError::NameInUse { name, host });
                    }
                }
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Renews the lease until the session is over.
    pub async fn keep_alive(&self, session: &Session) {
        let interval = (self.lease.duration() / 4).min(HEARTBEAT.duration());
        let mut delay = interval;
        loop {
            sleep(delay).await;
            let sent_at = Instant::now();
            let renewal = self.store.renew_worker(session, self.lease, self.host_monitor.read());
            match timeout(self.lease.duration() / 4, renewal)
                .await
                .unwrap_or(Err(StoreError::Timeout))
            {
                Ok(true) => self.renewed(sent_at),
                Ok(false) => return,
                Err(_) => {
                    delay = interval / 4;
                    continue;
                }
            }
            delay = interval;
        }
    }

    /// `requested_at` precedes the request, so the lease lasts at least its length from then.
    fn renewed(&self, requested_at: Instant) {
        self.runner
            .lease_until(requested_at + self.lease.duration().mul_f32(USABLE_LEASE_FRACTION));
    }
}

fn free_name(own: &WorkerRecord, others: &[WorkerRecord]) -> String {
    let earlier =
        others.iter().find(|other| (&other.host, &other.folder) == (&own.host, &own.folder));
    let numbered = (2..).map(|number| format!("{}-{number}", own.host));
    let mut new = [own.host.clone()].into_iter().chain(numbered);
    let is_free = |name: &String| others.iter().all(|other| other.name != *name);
    earlier
        .map(|other| other.name.clone())
        .or_else(|| new.find(is_free))
        .expect("numbers do not end")
}
