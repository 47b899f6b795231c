//! The state of the service itself: its hosts' memory and disks, its workers, and its loops.

use std::collections::BTreeMap;

use landfall_engine::observed::SourceStatus;
use landfall_engine::{Engine, EngineError, LoopHealth, Pause, host_name};
use landfall_store::{HostUsage, WorkerState};

#[derive(Clone, Debug, Default)]
pub struct ServiceHealth {
    /// This node's and its workers', by the host's name.
    pub hosts: BTreeMap<String, HostUsage>,
    /// The workers whose leases have run out.
    pub lost: Vec<String>,
    /// The other schedulers.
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
