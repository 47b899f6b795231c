//! What happened on past nights: every instance with its attempts, its upstream and its waits.

use jiff::tz::TimeZone;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::workflow::{Definitions, Sla, Task};

use super::cause::Charge;
use crate::history::History;
use crate::limit::Limit;
use crate::model::{Member, Resource};

/// A backlog of runs that each wait for the one before makes a path as long as the history.
const MAX_PATH_STEPS: usize = 2000;

/// A history, joined with its project and its SLA outcomes. Fields refer to each other by position.
pub struct Recording<'a> {
    pub(super) history: &'a History,
    pub(super) definitions: Option<&'a Definitions>,
    pub(super) as_of: Moment,
    pub(super) zone: TimeZone,
    pub(super) tasks: Vec<RecordedTask<'a>>,
    pub(super) instances: Vec<Instance>,
    /// The pools and queues that tasks use.
    pub(super) limits: Vec<Limit>,
    /// What tasks share, and slow each other down on.
    pub(super) resources: Vec<Resource>,
    pub(super) nights: Vec<Night>,
    /// Sorted by deadline.
    pub(super) outcomes: Vec<Outcome>,
}

pub(super) struct RecordedTask<'a> {
    pub workflow: String,
    pub name: String,
    /// `None` if the task is not in the project.
    pub definition: Option<&'a Task>,
    /// Its pools, with the slots that it takes in each.
    pub pools: Vec<(usize, u32)>,
    pub queue: Option<usize>,
    pub member: Option<Member>,
    /// Sorted by tick.
    pub instances: Vec<usize>,
    /// It ends at about the same time whenever it starts, as a task that waits for a file does.
    pub waits_for_arrival: bool,
}

pub(super) struct Instance {
    pub task: usize,
    /// Position in the history. `None` for a tick that has no rows.
    pub run: Option<u32>,
    pub tick: Moment,
    /// Up to the first success, since a later rerun does not change when the data landed.
    pub attempts: Vec<Attempt>,
    pub upstream: Vec<usize>,
    /// As recorded with the attempts.
    pub deadline: Option<Moment>,
    /// Whether the history lists it, or only the project implies it.
    pub has_row: bool,
    /// If it never started: the upstream through which a failed or running task held it.
    pub blocked_by: Option<usize>,
    pub night: usize,
}

/// An attempt, and the time since its upstream or its previous attempt ended: first `pause`, then
/// `slot_wait`, then `delay`.
#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub start: Moment,
    pub end: Moment,
    pub ending: Ending,
    /// How long it would have taken with no contention.
    pub work: Millis,
    /// The wait for a retry or a repair.
    pub pause: Millis,
    pub slot_wait: Millis,
    /// The limit that `slot_wait` was for.
    pub limit: Option<u32>,
    /// The wait that nothing in the history explains.
    pub delay: Millis,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Succeeded,
    Failed,
    /// It had not ended when the history did.
    Running,
    /// Not a real attempt: the instance was skipped, or marked as done.
    Waived,
}

/// The runs that tick in 24 hours, counted from the quietest hour of the day.
pub(super) struct Night {
    pub instances: Vec<usize>,
    /// By limit: its slots, or `None` if it limited nothing.
    pub slots: Vec<Option<u32>>,
}

/// An SLA that has landed or fallen due.
pub(super) struct Outcome {
    pub instance: usize,
    pub owner: Option<String>,
    pub deadline: Moment,
    pub landed_at: Option<Moment>,
    /// The cause according to a stored incident.
    pub incident: Option<Charge>,
}

impl Recording<'_> {
    pub(super) fn task_of(&self, instance: usize) -> &RecordedTask<'_> {
        &self.tasks[self.instances[instance].task]
    }

    /// The upstream that ended last, if that was after the instance's tick.
    pub(super) fn last_upstream(&self, instance: usize) -> Option<(Moment, usize)> {
        let own = &self.instances[instance];
        let ends = own.upstream.iter().filter_map(|&parent| {
            Some((self.instances[parent].done_at().filter(|&at| at > own.tick)?, parent))
        });
        ends.max()
    }

    pub(super) fn ready_at(&self, instance: usize) -> Moment {
        self.last_upstream(instance).map_or(self.instances[instance].tick, |(at, _)| at)
    }

    /// The instance, the upstream that held it up, that one's upstream, and so on.
    pub(super) fn critical_path(&self, instance: usize) -> Vec<usize> {
        let previous = |&step: &usize| {
            self.instances[step].blocked_by.or_else(|| Some(self.last_upstream(step)?.1))
        };
        std::iter::successors(Some(instance), previous).take(MAX_PATH_STEPS).collect()
    }

    pub(super) fn label(&self, instance: usize) -> &str {
        self.instances[instance].run.map_or("", |run| &self.history.runs[run as usize].label)
    }
}

impl RecordedTask<'_> {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.workflow, self.name)
    }

    pub fn owner(&self) -> Option<String> {
        self.definition?.owner.clone()
    }

    /// An item has its list's definition, but not its SLA.
    pub fn sla(&self) -> Option<Sla> {
        self.definition.filter(|task| task.name == self.name)?.sla
    }

    pub fn importance(&self) -> u8 {
        self.sla().map_or(1, |sla| sla.importance)
    }

    /// Its pools and its queue, with the slots that it takes in each.
    pub fn limits(&self) -> impl Iterator<Item = (usize, u32)> {
        self.pools.iter().copied().chain(self.queue.map(|queue| (queue, 1)))
    }
}

impl Instance {
    /// When its downstream was free to start.
    pub fn done_at(&self) -> Option<Moment> {
        let last = self.attempts.last()?;
        matches!(last.ending, Ending::Succeeded | Ending::Waived).then_some(last.end)
    }

    pub fn success(&self) -> Option<&Attempt> {
        self.attempts.last().filter(|last| last.ending == Ending::Succeeded)
    }

    pub fn first_failure(&self) -> Option<&Attempt> {
        self.attempts.first().filter(|first| first.ending == Ending::Failed)
    }
}

impl Attempt {
    pub fn new(start: Moment, end: Moment, ending: Ending) -> Self {
        let (pause, slot_wait, delay) = Default::default();
        Self { start, end, ending, work: end - start, pause, slot_wait, limit: None, delay }
    }

    pub fn length(&self) -> Millis {
        self.end - self.start
    }
}

impl Outcome {
    pub fn is_met(&self) -> bool {
        self.landed_at.is_some_and(|at| at <= self.deadline)
    }
}
