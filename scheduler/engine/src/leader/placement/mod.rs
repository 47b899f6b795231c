//! Chooses the worker for each attempt: the least loaded of those with a slot and the memory for it.

use std::collections::{HashMap, HashSet};

use landfall_scheduler::instance_graph::{ANY_QUEUE, QueueSlots};
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::time::{Millis, Moment};
use landfall_store::{AttemptKey, WorkerRecord};

use crate::{Condition, Why};

/// An attempt that finds no worker is tried again after this.
pub(super) const RETRY: Millis = Millis::seconds(1);
/// For this long after its start, an attempt's memory may not show in what its worker measures.
const GROWING: Millis = Millis::seconds(15);
/// A task that needs less than this share of what another waits for does not hold that one up.
const NEGLIGIBLE: u64 = 10;
/// After this wait nothing is negligible, since a stream of small tasks may never leave room.
const PATIENCE: Millis = Millis::minutes(1);

/// An attempt that is running.
pub(super) struct Occupant<'a> {
    pub attempt: AttemptKey,
    pub worker: &'a str,
    pub queue: &'a str,
    pub memory: u64,
    pub since: Moment,
}

/// An attempt that the dispatcher would start.
pub(super) struct Applicant<'a> {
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
    /// Attempts that run outside those slots, as on a worker that drains. Each is given a slot of
    /// its own in the plan, which is outdated when it ends.
    pub strays: HashSet<AttemptKey>,
    pub planned: QueueSlots,
}

/// By worker: the attempt for which its memory is being gathered, so that it is not starved.
pub(super) type Claims = HashMap<String, Claim>;

pub(super) struct Claim {
    instance: InstanceId,
    rank: u32,
    memory: u64,
    since: Moment,
    until: Moment,
}

/// Who runs what, during one turn.
pub(super) struct Seating<'a> {
    seats: Vec<Seat<'a>>,
    slots: &'a QueueSlots,
    now: Moment,
}

struct Seat<'a> {
    worker: &'a WorkerRecord,
    is_ready: bool,
    /// By the names under which the worker gives its slots.
    used: HashMap<&'a str, u32>,
    running: u32,
    /// What its attempts are expected to need, and how much of that may be still to come.
    booked: u64,
    growing: u64,
}

impl Capacity {
    /// A queue for which any worker has slots by name runs only in those. The rest share `*`.
    pub fn of<'a>(workers: &[WorkerRecord], running: impl Iterator<Item = Occupant<'a>>) -> Self {
        let (taking, mut slots) = (workers.iter().filter(|it| it.is_taking()), QueueSlots::new());
        for (queue, count) in taking.clone().flat_map(|it| &it.slots) {
            *slots.entry(queue.clone()).or_default() += count;
        }
        let is_shared = |queue: &str| taking.clone().any(|it| offer(it, queue).1 > 0);
        slots.retain(|queue, count| *count > 0 || !is_shared(queue));
        let (mut planned, mut strays) = (slots.clone(), HashSet::new());
        for Occupant { attempt, worker, queue, .. } in running {
            let class = class_of(&slots, queue);
            if !taking.clone().any(|it| it.name == worker && offer(it, queue).0 == class) {
                let class = if planned.contains_key(class) { class } else { queue };
                *planned.entry(class.to_owned()).or_default() += 1;
                strays.insert(attempt);
            }
        }
        Self { slots, strays, planned }
    }
}

impl<'a> Seating<'a> {
    pub fn new<'b>(
        workers: &'a [WorkerRecord],
        slots: &'a QueueSlots,
        running: impl Iterator<Item = Occupant<'b>>,
        now: Moment,
    ) -> Self {
        let seat = |worker| Seat {
            worker,
            is_ready: matches!(Condition::of(worker), Condition::Ready | Condition::LowOnMemory),
            used: HashMap::new(),
            running: 0,
            booked: 0,
            growing: 0,
        };
        let mut seats: Vec<_> = workers.iter().map(seat).collect();
        for Occupant { worker, queue, memory, since, .. } in running {
            if let Some(seat) = seats.iter_mut().find(|seat| seat.worker.name == worker) {
                seat.take(queue, memory, now - since < GROWING);
            }
        }
        Self { seats, slots, now }
    }

    /// The worker's position, or why there is none.
    pub fn place(&mut self, wish: &Applicant<'_>, claims: &mut Claims) -> Result<usize, Why> {
        let (class, now) = (class_of(self.slots, wish.queue), self.now);
        let own = claims.values().find(|it| it.instance == wish.instance && it.until > now);
        let since = own.map_or(now, |claim| claim.since);
        claims.retain(|_, claim| claim.until > now && claim.instance != wish.instance);
        let is_claimed = |seat: &Seat<'_>| {
            claims.get(&seat.worker.name).is_some_and(|claim| claim.keeps_out(wish, now))
        };
        let serving = self.seats.iter().enumerate().filter(|(_, seat)| {
            let (name, count) = offer(seat.worker, wish.queue);
            seat.is_ready && name == class && count > 0
        });
        let open = serving.clone().filter(|(_, seat)| seat.has_slot(wish.queue));
        if open.clone().next().is_none() {
            return Err(Why::WorkersUnwell { queue: wish.queue.to_owned() });
        }
        let fits =
            |seat: &Seat<'_>| !seat.is_short() && !is_claimed(seat) && seat.room() >= wish.memory;
        let fitting = open.filter(|(_, seat)| fits(seat));
        let mut chosen = fitting.min_by(|one, other| one.1.load().total_cmp(&other.1.load()));

        // Where it fits nowhere, it waits for the largest worker.
        // An idle one is the best that there will be, and a peak is only an estimate.
        let roomiest = serving.filter(|(_, seat)| !is_claimed(seat));
        let has_waited = now - since >= PATIENCE;
        let roomiest = roomiest.max_by_key(|(_, seat)| {
            // What a busy one would have if emptied is not known. Machines of one kind tie.
            let most = if seat.running == 0 && !has_waited { seat.room() } else { seat.size() };
            ((most + (1 << 29)) >> 30, seat.room() + seat.booked)
        });
        if let Some((_, seat)) = roomiest.filter(|_| chosen.is_none() && wish.memory > 0) {
            let is_as_good_as_idle = seat.booked == 0 && has_waited;
            if seat.running > 0 && !(is_as_good_as_idle && seat.has_slot(wish.queue)) {
                let Applicant { instance, rank, memory, .. } = *wish;
                let claim = Claim { instance, rank, memory, since, until: now + RETRY + RETRY };
                claims.insert(seat.worker.name.clone(), claim);
            } else if !seat.is_short() {
                chosen = roomiest;
            }
        }
        let (position, _) = chosen.ok_or(Why::NoMemory { bytes: wish.memory })?;
        self.seats[position].take(wish.queue, wish.memory, true);
        Ok(position)
    }
}

impl Claim {
    fn keeps_out(&self, wish: &Applicant<'_>, now: Moment) -> bool {
        let negligible = if now - self.since < PATIENCE { self.memory / NEGLIGIBLE } else { 0 };
        self.rank <= wish.rank && wish.memory > negligible
    }
}

impl Seat<'_> {
    fn take(&mut self, queue: &str, memory: u64, is_growing: bool) {
        *self.used.entry(offer(self.worker, queue).0).or_default() += 1;
        self.running += 1;
        self.booked += memory;
        self.growing += if is_growing { memory } else { 0 };
    }

    fn has_slot(&self, queue: &str) -> bool {
        let (name, count) = offer(self.worker, queue);
        self.used.get(name).copied().unwrap_or(0) < count
    }

    fn is_short(&self) -> bool {
        Condition::of(self.worker) == Condition::LowOnMemory
    }

    fn size(&self) -> u64 {
        self.worker.usage.memory_total.saturating_sub(self.worker.least_memory)
    }

    /// The memory that a further attempt can count on.
    fn room(&self) -> u64 {
        let usage = self.worker.usage;
        let measured = usage.memory_free.saturating_sub(self.growing);
        let unbooked = usage.memory_total.saturating_sub(self.booked);
        measured.min(unbooked).saturating_sub(self.worker.least_memory)
    }

    /// The shares of its slots and of its processors that are in use, added up.
    fn load(&self) -> f32 {
        let slots: u32 = self.worker.slots.values().sum();
        self.running as f32 / slots as f32 + self.worker.usage.cpu
    }
}

/// The name and the number of the slots that a worker has for a queue.
fn offer<'a>(worker: &'a WorkerRecord, queue: &str) -> (&'a str, u32) {
    let slots = worker.slots.get_key_value(queue).or(worker.slots.get_key_value(ANY_QUEUE));
    slots.map_or(("", 0), |(name, &count)| (name, count))
}

fn class_of<'a>(slots: &QueueSlots, queue: &'a str) -> &'a str {
    if slots.contains_key(queue) { queue } else { ANY_QUEUE }
}

#[cfg(test)]
mod tests;
