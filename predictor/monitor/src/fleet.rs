//! The workers that are alive, and their slots.

use std::collections::BTreeMap;

use landfall_engine::Engine;
use landfall_scheduler::instance_graph::{ANY_QUEUE, QueueSlots};
use landfall_store::StoreError;

pub struct Fleet {
    workers: BTreeMap<String, QueueSlots>,
    /// The name of this node's own worker.
    own: String,
}

impl Fleet {
    pub async fn read(engine: &Engine) -> Result<Self, StoreError> {
        let own = "local".to_owned();
        Ok(Self {
            workers: [(own.clone(), engine.settings().slots.by_queue().clone())].into(),
            own,
        })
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
            slots.get(queue).or(slots.get(ANY_QUEUE)).is_some_and(|&it| it > 0)
        };
        self.workers.iter().filter(|(_, slots)| serves(slots)).map(|(name, _)| name).eq([&self.own])
    }

    pub fn slots(&self) -> QueueSlots {
        let mut all = QueueSlots::new();
        for (queue, slots) in self.workers.values().flatten() {
            *all.entry(queue.clone()).or_default() += slots;
        }
        all
    }
}
