//! The workers that are alive, and their slots.

use std::collections::BTreeMap;

use landfall_engine::{Engine, EngineError};
use landfall_scheduler::instance_graph::{ANY_QUEUE, QueueSlots};
use landfall_store::WorkerRecord;

pub struct Fleet {
    workers: BTreeMap<String, QueueSlots>,
    /// The name of this node's own worker.
    own: String,
}

impl Fleet {
    pub async fn read(engine: &Engine) -> Result<Self, EngineError> {
        let present = engine
            .workers()
            .await?
            .into_iter()
            .map(|worker| worker.record)
            .filter(|record| record.is_present());
        let slots = |worker: WorkerRecord| {
            (
                worker.name.clone(),
                if worker.accepts_work() { worker.slots } else { QueueSlots::new() },
            )
        };
        Ok(Self { workers: present.map(slots).collect(), own: engine.local_worker().to_owned() })
    }

    pub fn slots_of(&self, worker: &str) -> Option<&QueueSlots> {
        self.workers.get(worker)
    }

    pub fn names(&self) -> Vec<&str> {
        self.workers.keys().map(String::as_str).collect()
    }

    /// Whether this node's worker serves a queue, and no other does.
    pub fn runs_only_here(&self, queue: &str) -> bool {
        let serves = |slots: &QueueSlots| {
            slots.get(queue).or(slots.get(ANY_QUEUE)).is_some_and(|&count| count > 0)
        };
        self.workers.iter().filter(|(_, slots)| serves(slots)).map(|(name, _)| name).eq([&self.own])
    }
}
