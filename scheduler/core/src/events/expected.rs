//! Plans the runs that planned runs will start, so that forecasts and priorities take them in.
//!
//! An expected run's own tick is not known. It takes the first tick of its chain, which keeps its
//! name the same from plan to plan, and its first tasks wait for its causes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::civil::Date;
use landfall_model::event::Event;
use landfall_model::state::RunState;
use landfall_model::time::{Millis, Moment, Tick};

use super::queues::tick_of_event;
use super::subscribers::Subscribers;
use crate::instance_graph::{ExpectedCause, PlannedRun};
use crate::plan::{AFTER_ALL_BACKFILLS, RunSettings};
use crate::workflow::Workflow;

/// No stored run has this key. Expected runs are told apart by their ticks.
const EXPECTED_KEY: u64 = u64::MAX - 1;
/// Limits on the expected runs of one workflow, and on the instances and edges of all.
const MAX_RUNS: usize = 2000;
const MAX_SIZE: usize = 400_000;
const MAX_CHAIN_LENGTH: usize = 100;

/// A task's position, or `None` for the run's end, and a workflow that it starts.
type Watch = (Option<usize>, Arc<Workflow>);

#[derive(Default)]
struct Expectations {
    ticks: HashSet<(String, Moment)>,
    /// The last burst of each workflow and date: its run's position, and its first and last tick.
    bursts: HashMap<(String, Date), (usize, Moment, Moment)>,
    /// By workflow and the workflow that it starts: the position of the first run that does so.
    first_causes: HashMap<(String, String), usize>,
    counts: HashMap<String, usize>,
    size: usize,
}

/// Appends the runs that `runs` will start, directly or in chains.
///
/// `is_awaited` tells whether a task of one of `runs`, or with `None` its end, has yet to start a
/// workflow.
pub fn add_expected_runs(
    runs: &mut Vec<PlannedRun>,
    subscribers: &Subscribers,
    is_awaited: impl Fn(&PlannedRun, Option<usize>, &Workflow) -> bool,
) {
    if subscribers.is_empty() {
        return;
    }
    let own = runs.iter().filter(|run| run.workflow.on.is_some() && run.cause_tick.is_none());
    let ticks = own.map(|run| (run.workflow.name.clone(), run.tick.at)).collect();
    let mut expectations = Expectations { ticks, ..Expectations::default() };
    let (mut watches, mut first) = (HashMap::<*const Workflow, Vec<Watch>>::new(), 0);
    for _ in 0..MAX_CHAIN_LENGTH {
        let mut generation = Vec::from_iter(std::mem::replace(&mut first, runs.len())..runs.len());
        generation.sort_by_key(|&position| first_tick(&runs[position]));
        expectations.bursts.clear();
        for position in generation {
            let workflow = &runs[position].workflow;
            let own = watches.entry(Arc::as_ptr(workflow));
            for (task, subscriber) in
                own.or_insert_with(|| watches_of(workflow, subscribers)).iter()
            {
                let cause = &runs[position];
                let is_due = cause.settings.expected || is_awaited(cause, *task, subscriber);
                expectations.add(runs, position, *task, subscriber, is_due);
            }
        }
    }
}

/// The run of a burst that is still being gathered, and that is due at `at`.
pub fn pending_run(workflow: &Arc<Workflow>, last: &Event, at: Moment) -> PlannedRun {
    let tick = tick_of_event(last, &workflow.timetable, at);
    let cause_tick = last.cause.as_ref().map(|cause| cause.first_tick);
    expected_run(workflow, tick, cause_tick, last.is_from_backfill())
}

impl Expectations {
    fn add(
        &mut self,
        runs: &mut Vec<PlannedRun>,
        position: usize,
        task: Option<usize>,
        subscriber: &Arc<Workflow>,
        is_awaited: bool,
    ) {
        let (run, name) = (&runs[position], &subscriber.name);
        let (first_tick, is_backfill) = (first_tick(run), run.settings.backfill.is_some());
        let Some(on) = subscriber.on.as_ref().filter(|on| on.follows_backfills || !is_backfill)
        else {
            return;
        };
        if !subscriber.timetable.covers(run.tick.at) {
            return;
        }
        let date = (name.clone(), run.tick.ds);
        let burst = self.bursts.get_mut(&date).zip(on.gather);
        let burst = burst.filter(|(burst, gather)| first_tick < gather.due(burst.1, burst.2));
        // A cause that is over keeps its tick, so that the later ones keep theirs.
        let (mut at, takes_tick) =
            (first_tick, on.gather.is_none() || (is_awaited && burst.is_none()));
        while takes_tick && !self.ticks.insert((name.clone(), at)) {
            at = at + Millis(1);
        }
        if !is_awaited {
            return;
        }
        let tasks = task.map_or_else(|| run.workflow.deciding_tasks(), |task| vec![task]);
        let size = subscriber.tasks.len() + tasks.len() * subscriber.first_tasks().count();
        let count = self.counts.entry(name.clone()).or_default();
        // A forecast counts the runs past the limits as load, and needs one example of each kind.
        let first_cause = self.first_causes.entry((run.workflow.name.clone(), name.clone()));
        let is_example = *first_cause.or_insert(position) == position;
        if !is_example && (*count >= MAX_RUNS || self.size + size > MAX_SIZE) {
            return;
        }
        (*count, self.size) = (*count + 1, self.size + size);
        let identity = (run.workflow.name.clone(), run.tick.at, run.key);
        let cause = ExpectedCause { run: identity, tasks, is_run_end: task.is_none() };
        if let Some((burst, _)) = burst {
            burst.2 = first_tick;
            return runs[burst.0].expected_causes.push(cause);
        }
        let run = expected_run(subscriber, Tick { at, ..run.tick }, Some(first_tick), is_backfill);
        self.bursts.insert(date, (runs.len(), first_tick, first_tick));
        runs.push(PlannedRun { expected_causes: vec![cause], ..run });
    }
}

fn expected_run(
    workflow: &Arc<Workflow>,
    tick: Tick,
    cause_tick: Option<Moment>,
    is_backfill: bool,
) -> PlannedRun {
    let backfill = is_backfill.then_some(AFTER_ALL_BACKFILLS);
    PlannedRun {
        manual: true,
        key: EXPECTED_KEY,
        settings: RunSettings { expected: true, backfill, ..RunSettings::default() },
        cause_tick,
        ..PlannedRun::scheduled(workflow, tick)
    }
}

fn first_tick(run: &PlannedRun) -> Moment {
    run.cause_tick.unwrap_or(run.tick.at)
}

/// A workflow that only a failure starts is not expected.
fn watches_of(workflow: &Workflow, subscribers: &Subscribers) -> Vec<Watch> {
    let mut watches = Vec::new();
    for (position, task) in workflow.tasks.iter().enumerate() {
        let found = subscribers.of_writes(&task.lineage.writes).into_iter();
        watches.extend(found.map(|(subscriber, _)| (Some(position), Arc::clone(subscriber))));
    }
    let after_success = subscribers.of_end(&workflow.name).iter().filter(|subscriber| {
        subscriber.on.as_ref().is_some_and(|on| on.ends.contains(&RunState::Success))
    });
    watches.extend(after_success.map(|subscriber| (None, Arc::clone(subscriber))));
    watches.retain(|(_, subscriber)| subscriber.name != workflow.name);
    watches
}
