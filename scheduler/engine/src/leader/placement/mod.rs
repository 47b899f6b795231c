//! Places each attempt on the least loaded worker that has a free slot and enough memory.

use std::collections::{HashMap, HashSet};

use landfall_model::time::{Millis, Moment};
use landfall_scheduler::instance_graph::{ANY_QUEUE, QueueSlots};
use landfall_scheduler::plan::InstanceId;
use landfall_store::{AttemptKey, WorkerRecord};

use crate::{Condition, Why};

/// The delay before retrying an attempt that fits on no worker.
pub(super) const RETRY_DELAY: Millis = Millis::seconds(1);
/// How long a new attempt's memory may be missing from its worker's measurements.
const MEMORY_RAMP_UP: Millis = Millis::seconds(15);
/// A task may bypass a reservation if it needs less than the reserved memory divided by this.
const NEGLIGIBLE_RATIO: u64 = 10;
/// After this wait no task bypasses a reservation, or small tasks could starve a large one.
const STARVATION_TIMEOUT: Millis = Millis::minutes(1);

pub(super) struct RunningAttempt<'a> {
    pub attempt: AttemptKey,
    pub worker: &'a str,
    pub queue: &'a str,
    pub memory: u64,
    pub since: Moment,
}

/// An attempt that the dispatcher would start.
pub(super) struct PlacementRequest<'a> {
    pub instance: InstanceId,
    /// Lower is more urgent.
    pub rank: u32,
    pub queue: &'a str,
    pub memory: u64,
}

/// The workers' slots, as the dispatcher counts them.
#[derive(Clone, Default)]
pub(super) struct Capacity {
    pub slots: QueueSlots,
    /// Attempts outside those slots, such as on a draining worker. Each gets an extra slot in the
    /// plan, so the plan must be rebuilt when it ends.
    pub overflow: HashSet<AttemptKey>,
    pub planned: QueueSlots,
}

/// By worker: the attempt for which its memory is reserved, to prevent starvation.
pub(super) type Reservations = HashMap<String, Reservation>;

pub(super) struct Reservation {
    instance: InstanceId,
    rank: u32,
    memory: u64,
    since: Moment,
    until: Moment,
}

/// Places attempts on workers during one cycle.
pub(super) struct Placer<'a> {
    candidates: Vec<WorkerLoad<'a>>,
    slots: &'a QueueSlots,
    now: Moment,
}

struct WorkerLoad<'a> {
    worker: &'a WorkerRecord,
    is_ready: bool,
    /// Slots in use, by the worker's queue name.
    used: HashMap<&'a str, u32>,
    running: u32,
    /// The attempts' estimated memory, and the part of it that may not be in use yet.
    reserved: u64,
    ramping_up: u64,
}

impl Capacity {
    /// Sums the slots. A queue that any worker names runs only in named slots. Others share `*`.
    pub fn of<'a>(
        workers: &[WorkerRecord],
        running: impl Iterator<Item = RunningAttempt<'a>>,
    ) -> Self {
        let (active, mut slots) =
            (workers.iter().filter(|worker| worker.accepts_work()), QueueSlots::new());
        for (queue, count) in active.clone().flat_map(|worker| &worker.slots) {
            *slots.entry(queue.clone()).or_default() += count;
        }
        let is_shared = |queue: &str| active.clone().any(|worker| slots_for(worker, queue).1 > 0);
        slots.retain(|queue, count| *count > 0 || !is_shared(queue));
        let (mut planned, mut overflow) = (slots.clone(), HashSet::new());
        for RunningAttempt { attempt, worker, queue, .. } in running {
            let class = class_of(&slots, queue);
            if !active
                .clone()
                .any(|record| record.name == worker && slots_for(record, queue).0 == class)
            {
                let class = if planned.contains_key(class) { class } else { queue };
                *planned.entry(class.to_owned()).or_default() += 1;
                overflow.insert(attempt);
            }
        }
        Self { slots, overflow, planned }
    }
}

impl<'a> Placer<'a> {
    pub fn new<'b>(
        workers: &'a [WorkerRecord],
        slots: &'a QueueSlots,
        running: impl Iterator<Item = RunningAttempt<'b>>,
        now: Moment,
    ) -> Self {
        let candidate = |worker| WorkerLoad {
            worker,
            is_ready: is_ready(worker),
            used: HashMap::new(),
            running: 0,
            reserved: 0,
            ramping_up: 0,
        };
        let mut candidates: Vec<_> = workers.iter().map(candidate).collect();
        for RunningAttempt { worker, queue, memory, since, .. } in running {
            if let Some(candidate) =
                candidates.iter_mut().find(|candidate| candidate.worker.name == worker)
            {
                candidate.assign(queue, memory, now - since < MEMORY_RAMP_UP);
            }
        }
        Self { candidates, slots, now }
    }

    /// Returns the chosen worker's index, or the reason why none fits.
    pub fn place(
        &mut self,
        request: &PlacementRequest<'_>,
        reservations: &mut Reservations,
    ) -> Result<usize, Why> {
        let (class, now) = (class_of(self.slots, request.queue), self.now);
        let own = reservations.values().find(|reservation| {
            reservation.instance == request.instance && reservation.until > now
        });
        let since = own.map_or(now, |reservation| reservation.since);
        reservations.retain(|_, reservation| {
            reservation.until > now && reservation.instance != request.instance
        });
        let is_reserved = |candidate: &WorkerLoad<'_>| {
            reservations
                .get(&candidate.worker.name)
                .is_some_and(|reservation| reservation.blocks(request, now))
        };
        let serving = self.candidates.iter().enumerate().filter(|(_, candidate)| {
            let (name, count) = slots_for(candidate.worker, request.queue);
            candidate.is_ready && name == class && count > 0
        });
        let open = serving.clone().filter(|(_, candidate)| candidate.has_slot(request.queue));
        if open.clone().next().is_none() {
            return Err(Why::WorkersUnwell { queue: request.queue.to_owned() });
        }
        let fits = |candidate: &WorkerLoad<'_>| {
            !candidate.is_low_on_memory()
                && !is_reserved(candidate)
                && candidate.available_memory() >= request.memory
        };
        let fitting = open.filter(|(_, candidate)| fits(candidate));
        let mut chosen = fitting.min_by(|one, other| one.1.load().total_cmp(&other.1.load()));

        // An attempt that fits nowhere waits for the largest worker, and starts once that is idle,
        // because a peak is only an estimate.
        let largest = serving.filter(|(_, candidate)| !is_reserved(candidate));
        let has_waited = now - since >= STARVATION_TIMEOUT;
        let largest = largest.max_by_key(|(_, candidate)| {
            // A busy worker's idle memory is unknown. Rounding to GiB makes identical machines tie.
            let memory = if candidate.running == 0 && !has_waited {
                candidate.available_memory()
            } else {
                candidate.usable_memory()
            };
            ((memory + (1 << 29)) >> 30, candidate.available_memory() + candidate.reserved)
        });
        if let Some((_, candidate)) = largest.filter(|_| chosen.is_none() && request.memory > 0) {
            let is_as_good_as_idle = candidate.reserved == 0 && has_waited;
            if candidate.running > 0 && !(is_as_good_as_idle && candidate.has_slot(request.queue)) {
                let PlacementRequest { instance, rank, memory, .. } = *request;
                let reservation = Reservation {
                    instance,
                    rank,
                    memory,
                    since,
                    until: now + RETRY_DELAY + RETRY_DELAY,
                };
                reservations.insert(candidate.worker.name.clone(), reservation);
            } else if !candidate.is_low_on_memory() {
                chosen = largest;
            }
        }
        let (position, _) = chosen.ok_or(Why::NoMemory { bytes: request.memory })?;
        self.candidates[position].assign(request.queue, request.memory, true);
        Ok(position)
    }
}

impl Reservation {
    fn blocks(&self, request: &PlacementRequest<'_>, now: Moment) -> bool {
        let negligible =
            if now - self.since < STARVATION_TIMEOUT { self.memory / NEGLIGIBLE_RATIO } else { 0 };
        self.rank <= request.rank && request.memory > negligible
    }
}

impl WorkerLoad<'_> {
    fn assign(&mut self, queue: &str, memory: u64, is_ramping_up: bool) {
        *self.used.entry(slots_for(self.worker, queue).0).or_default() += 1;
        self.running += 1;
        self.reserved += memory;
        self.ramping_up += if is_ramping_up { memory } else { 0 };
    }

    fn has_slot(&self, queue: &str) -> bool {
        let (name, count) = slots_for(self.worker, queue);
        self.used.get(name).copied().unwrap_or(0) < count
    }

    fn is_low_on_memory(&self) -> bool {
        Condition::of(self.worker) == Condition::LowOnMemory
    }

    fn usable_memory(&self) -> u64 {
        self.worker.usage.memory_total.saturating_sub(self.worker.least_memory)
    }

    /// Returns the memory available to another attempt.
    fn available_memory(&self) -> u64 {
        let usage = self.worker.usage;
        let measured = usage.memory_free.saturating_sub(self.ramping_up);
        let unreserved = usage.memory_total.saturating_sub(self.reserved);
        measured.min(unreserved).saturating_sub(self.worker.least_memory)
    }

    /// Returns the sum of the worker's slot and CPU utilisation.
    fn load(&self) -> f32 {
        let slots: u32 = self.worker.slots.values().sum();
        self.running as f32 / slots as f32 + self.worker.usage.cpu
    }
}

/// Returns the name and count of a worker's slots for a queue.
fn slots_for<'a>(worker: &'a WorkerRecord, queue: &str) -> (&'a str, u32) {
    let slots = worker.slots.get_key_value(queue).or(worker.slots.get_key_value(ANY_QUEUE));
    slots.map_or(("", 0), |(name, &count)| (name, count))
}

/// Returns the workers that could run a task of this queue now, if they had room.
pub(super) fn workers_serving<'a>(
    workers: &'a [WorkerRecord],
    queue: &str,
) -> Vec<&'a WorkerRecord> {
    let class = class_of(&Capacity::of(workers, std::iter::empty()).slots, queue);
    let serves = |worker: &&WorkerRecord| {
        let (name, count) = slots_for(worker, queue);
        is_ready(worker) && name == class && count > 0
    };
    workers.iter().filter(serves).collect()
}

fn is_ready(worker: &WorkerRecord) -> bool {
    matches!(Condition::of(worker), Condition::Ready | Condition::LowOnMemory)
}

fn class_of<'a>(slots: &QueueSlots, queue: &'a str) -> &'a str {
    if slots.contains_key(queue) { queue } else { ANY_QUEUE }
}

#[cfg(test)]
mod tests;
