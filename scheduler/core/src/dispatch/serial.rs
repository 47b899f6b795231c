//! Runs the instances of a serial task one at a time.
//!
//! Among runnable instances the oldest tick goes first, and stays first through its retries. An
//! instance that still waits for upstream blocks no other, since it may wait for ever.

use std::collections::VecDeque;

use crate::plan::{InstanceId, Plan, SerialTaskId};

#[derive(Clone, Debug)]
pub(super) struct SerialTasks {
    /// By task, oldest first: the instances that are queued, ready, running or delayed.
    pub queues: Vec<VecDeque<InstanceId>>,
    /// By task, the instances that are ready or running. Only a restored dispatcher has several.
    pub active: Vec<Vec<InstanceId>>,
    pub dirty: Vec<SerialTaskId>,
}

impl SerialTasks {
    pub fn new(plan: &Plan) -> Self {
        Self {
            queues: vec![VecDeque::new(); plan.serial_task_count],
            active: vec![Vec::new(); plan.serial_task_count],
            dirty: Vec::new(),
        }
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !self.dirty.is_empty()
    }

    /// Adds an instance to its task's queue. Returns false if the task is not serial.
    #[inline]
    pub fn join(&mut self, plan: &Plan, instance: InstanceId) -> bool {
        let Some(task) = plan.serial_task(instance) else { return false };
        if let Err(position) = self.position_of(plan, task, instance) {
            self.queues[task.index()].insert(position, instance);
        }
        self.dirty.push(task);
        true
    }

    #[inline]
    pub fn leave(&mut self, plan: &Plan, instance: InstanceId) {
        let Some(task) = plan.serial_task(instance) else { return };
        if let Ok(position) = self.position_of(plan, task, instance) {
            self.queues[task.index()].remove(position);
        }
        self.dirty.push(task);
    }

    /// Records an attempt that was running before the dispatcher was restored.
    pub fn resume_attempt(&mut self, plan: &Plan, instance: InstanceId) {
        let Some(task) = plan.serial_task(instance) else { return };
        self.join(plan, instance);
        self.active[task.index()].push(instance);
    }

    #[inline]
    pub fn end_attempt(&mut self, plan: &Plan, instance: InstanceId) {
        let Some(task) = plan.serial_task(instance) else { return };
        self.active[task.index()].retain(|&other| other != instance);
        self.dirty.push(task);
    }

    /// Returns the instance that is first in the same task's queue as `queued`.
    pub fn current(&self, plan: &Plan, queued: InstanceId) -> Option<InstanceId> {
        let task = plan.serial_task(queued)?.index();
        self.active[task].first().or(self.queues[task].front()).copied()
    }

    pub fn reset_to(&mut self, original: &Self) {
        self.queues.clone_from(&original.queues);
        self.active.clone_from(&original.active);
        self.dirty.clone_from(&original.dirty);
    }

    /// Within one workflow, seniority is the order of the ticks.
    fn position_of(
        &self,
        plan: &Plan,
        task: SerialTaskId,
        instance: InstanceId,
    ) -> Result<usize, usize> {
        let seniority = |instance: &InstanceId| plan.nodes[instance.index()].seniority;
        self.queues[task.index()].binary_search_by_key(&seniority(&instance), seniority)
    }
}
