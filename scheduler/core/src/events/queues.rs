//! The events that await their runs, and how bursts of them are gathered.
//!
//! Batches follow from the events' own times, so queues that are restored after a crash give the
//! same ones.

use std::collections::{BTreeMap, HashMap};

use landfall_model::event::{Event, EventKind};
use landfall_model::time::{Millis, Moment, Tick};

use crate::calendar::Timetable;
use crate::subscription::Gather;

/// A batch with this much is due at once, since its run carries all of it to every task.
const MAX_BATCH_EVENTS: usize = 1000;
const MAX_BATCH_BYTES: usize = 256 << 10;
/// How soon a workflow with no room for more runs is looked at again.
const RETRY_WHEN_FULL: Millis = Millis::seconds(5);

#[derive(Debug, Default)]
pub struct EventQueues {
    by_workflow: BTreeMap<String, BTreeMap<u64, Event>>,
    last_number: u64,
    wake: Option<Moment>,
    last_tick: Moment,
}

/// The events of one run.
#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    pub workflow: String,
    /// When it is due or, once taken, its run's tick.
    pub at: Moment,
    pub numbers: Vec<u64>,
    /// Oldest first, and never empty.
    pub events: Vec<Event>,
}

struct Burst {
    first: Moment,
    due: Moment,
    numbers: Vec<u64>,
    bytes: usize,
}

impl EventQueues {
    /// Returns the number under which the event must be stored.
    pub fn push(&mut self, workflow: &str, event: Event) -> u64 {
        self.restore(workflow, self.last_number + 1, event);
        self.last_number
    }

    pub fn restore(&mut self, workflow: &str, number: u64, event: Event) {
        self.wake = Some(self.wake.map_or(event.at, |wake| wake.min(event.at)));
        self.last_number = self.last_number.max(number);
        self.by_workflow.entry(workflow.to_owned()).or_default().insert(number, event);
    }

    pub fn count(&self, workflow: &str) -> usize {
        self.by_workflow.get(workflow).map_or(0, BTreeMap::len)
    }

    /// When [`Self::take_due`] must next be called.
    pub fn next_wake(&self) -> Option<Moment> {
        self.wake
    }

    /// Removes the batches that are due. `rules` gives how a workflow gathers, and for how many more
    /// runs it has room.
    pub fn take_due(
        &mut self,
        now: Moment,
        rules: impl Fn(&str) -> (Option<Gather>, usize),
    ) -> Vec<Batch> {
        let (mut taken, mut wakes) = (Vec::new(), Vec::new());
        for (workflow, queue) in &mut self.by_workflow {
            let (gather, mut room) = rules(workflow);
            for Burst { due, numbers, .. } in bursts(queue, gather) {
                if due > now || room == 0 {
                    wakes.push(if due > now { due } else { now + RETRY_WHEN_FULL });
                    continue;
                }
                room -= 1;
                // Distinct ticks keep the runs in order, and apart in history and in alerts.
                self.last_tick = now.max(self.last_tick + Millis(1)).min(now + Millis::seconds(10));
                let events = numbers.iter().filter_map(|number| queue.remove(number)).collect();
                taken.push(Batch {
                    workflow: workflow.clone(),
                    at: self.last_tick,
                    numbers,
                    events,
                });
            }
        }
        self.by_workflow.retain(|_, queue| !queue.is_empty());
        self.wake = wakes.into_iter().min();
        taken
    }

    /// The bursts that are still being gathered: each one's workflow, due time and last event.
    pub fn gathering(
        &self,
        gather: impl Fn(&str) -> Option<Gather>,
    ) -> Vec<(&str, Moment, &Event)> {
        let mut all = Vec::new();
        for (workflow, queue) in &self.by_workflow {
            let Some(gather) = gather(workflow) else { continue };
            for Burst { due, numbers, .. } in bursts(queue, Some(gather)) {
                all.extend(numbers.last().map(|last| (workflow.as_str(), due, &queue[last])));
            }
        }
        all
    }
}

/// Events are gathered only with those of the same business date, since a run has one.
fn bursts(queue: &BTreeMap<u64, Event>, gather: Option<Gather>) -> Vec<Burst> {
    let (mut bursts, mut open) = (Vec::<Burst>::new(), HashMap::<_, usize>::new());
    for (&number, event) in queue {
        let (at, bytes) = (event.at, size(event));
        let Some(gather) = gather else {
            bursts.push(Burst { first: at, due: at, numbers: vec![number], bytes });
            continue;
        };
        let key = event.cause.as_ref().map(|cause| (cause.ds, cause.is_backfill));
        if let Some(burst) = open.get(&key).map(|&position| &mut bursts[position])
            && at < burst.due
        {
            if burst.numbers.len() < MAX_BATCH_EVENTS && burst.bytes + bytes <= MAX_BATCH_BYTES {
                burst.numbers.push(number);
                burst.bytes += bytes;
                burst.due = burst.due.max(gather.due(burst.first, at));
                continue;
            }
            burst.due = at;
        }
        open.insert(key, bursts.len());
        bursts.push(Burst { first: at, due: gather.due(at, at), numbers: vec![number], bytes });
    }
    bursts
}

fn size(event: &Event) -> usize {
    match &event.kind {
        EventKind::File { path: text, .. } | EventKind::Webhook { body: text, .. } => text.len(),
        EventKind::Table { .. } | EventKind::Workflow { .. } => 0,
    }
}

/// The tick of a run that starts at `at`. It has the period and the business date of the run that
/// caused its event, or else those of a run that was started by hand when the event came.
pub fn tick_of_event(event: &Event, timetable: &Timetable, at: Moment) -> Tick {
    match &event.cause {
        Some(cause) => Tick {
            at,
            period_start: cause.period_start,
            period_end: cause.period_end,
            ds: cause.ds,
        },
        None => Tick { at, ..timetable.manual_tick(event.at, None) },
    }
}
