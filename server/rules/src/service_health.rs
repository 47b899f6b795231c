//! The state of the service itself: its hosts' memory and disks, its workers, and its loops.

use std::collections::BTreeMap;

use landfall_engine::observed::SourceStatus;
use landfall_engine::{Engine, EngineError, LoopHealth, Pause, host_name};
use landfall_store::{HostUsage, WorkerState};

#[derive(Clone, Debug, Default)]
pub struct ServiceHealth {
    /// By host name, for this node and its workers.
    pub hosts: BTreeMap<String, HostUsage>,
    /// Workers whose leases have expired.
    pub lost: Vec<String>,
    /// External schedulers.
    pub sources: Vec<SourceStatus>,
    /// This node's background loops, by name.
    pub loops: BTreeMap<String, LoopHealth>,
    pub last_pause: Option<Pause>,
}

impl ServiceHealth {
    pub async fn collect(engine: &Engine) -> Result<Self, EngineError> {
        let mut health = Self {
            hosts: [(host_name(), engine.host())].into(),
            lost: Vec::new(),
            sources: engine.source_statuses().await?,
            loops: engine.supervisor().loops(),
            last_pause: engine.health().last_pause,
        };
        for worker in engine.store().workers().await? {
            if worker.is_present() {
                health.hosts.insert(worker.host, worker.usage);
            } else if worker.state == WorkerState::Lost && worker.drained_by.is_none() {
                health.lost.push(worker.name);
            }
        }
        Ok(health)
    }
}
