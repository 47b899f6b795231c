//! A worker's entry in the register: its name, and the lease under which its tasks may run.

use std::time::{Duration, Instant};

use landfall_executors::Runner;
use landfall_scheduler::time::Millis;
use landfall_store::{Session, Store, StoreError, WorkerRecord};
use tokio::time::{sleep, timeout};

use crate::EngineError;
use crate::error::Result;
use crate::host::Gauge;

/// The longest time between two signs of life.
pub(crate) const HEARTBEAT: Millis = Millis::seconds(2);
/// Tasks are killed when this much of the lease has passed, so that they are gone at its end.
const USABLE: f32 = 0.9;
const LOOK_AGAIN: Duration = Duration::from_millis(500);

pub(super) struct Membership {
    pub store: Store,
    pub runner: Runner,
    pub gauge: Gauge,
    pub lease: Millis,
}

impl Membership {
    /// Waits while the name may belong to an earlier self, and fails if that shows signs of life.
    /// An empty name is replaced with the one that this folder had, or else with a new one.
    pub async fn join(&self, record: &mut WorkerRecord) -> Result<Session> {
        let (is_unnamed, mut first_seen) = (record.name.is_empty(), None);
        loop {
            let others = self.store.workers().await?;
            if is_unnamed {
                record.name = free_name(record, &others);
            }
            let asked = Instant::now();
            if let Some(session) = self.store.register(record, self.lease).await? {
                self.renewed(asked);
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
            sleep(LOOK_AGAIN).await;
        }
    }

    /// Renews the lease until the session is over.
    pub async fn keep(&self, session: &Session) {
        let pause = (self.lease.duration() / 4).min(HEARTBEAT.duration());
        let mut rest = pause;
        loop {
            sleep(rest).await;
            let asked = Instant::now();
            let renewal = self.store.renew_worker(session, self.lease, self.gauge.read());
            match timeout(self.lease.duration() / 4, renewal)
                .await
                .unwrap_or(Err(StoreError::Silent))
            {
                Ok(true) => self.renewed(asked),
                Ok(false) => return,
                Err(_) => {
                    rest = pause / 4;
                    continue;
                }
            }
            rest = pause;
        }
    }

    /// `asked` is from before the request, so the lease surely lasts that long after it.
    fn renewed(&self, asked: Instant) {
        self.runner.lease_until(asked + self.lease.duration().mul_f32(USABLE));
    }
}

fn free_name(own: &WorkerRecord, others: &[WorkerRecord]) -> String {
    let earlier = others.iter().find(|it| (&it.host, &it.folder) == (&own.host, &own.folder));
    let numbered = (2..).map(|number| format!("{}-{number}", own.host));
    let mut new = [own.host.clone()].into_iter().chain(numbered);
    let is_free = |name: &String| others.iter().all(|other| other.name != *name);
    earlier.map(|it| it.name.clone()).or_else(|| new.find(is_free)).expect("numbers do not end")
}
