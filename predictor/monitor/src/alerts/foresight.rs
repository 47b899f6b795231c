//! What lies ahead of each instance of a snapshot: the latest forecast, which may be of an earlier
//! plan, and what is certain without one.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_engine::Snapshot;
use landfall_predictor::row::Row;
use landfall_scheduler::dispatch::{Ending, Progress};
use landfall_scheduler::instance_graph::PlannedRun;
use landfall_scheduler::plan::{InstanceId, Plan};
use landfall_scheduler::time::{Millis, Moment};
use landfall_scheduler::workflow::When;

use crate::Outlook;

pub struct Foresight<'a>(Vec<Ahead<'a>>);

#[derive(Clone, Copy, Default)]
pub struct Ahead<'a> {
    /// `None` until a forecast has seen it unfinished.
    pub row: Option<&'a Row>,
    pub latest_start: Option<Moment>,
    /// How long it usually takes. `None` if it has never succeeded, or no forecast has seen it.
    pub usual: Option<Millis>,
    /// How long it should take with its features.
    pub expected: Millis,
    /// The instance that must be mended before this one can succeed, which may be itself.
    pub doomed_by: Option<InstanceId>,
    /// Its forecast is no evidence: it or something before it has no history, runs only after
    /// a failure, or lacks what may yet come.
    pub is_guessed: bool,
    /// Its end if nothing waits for a slot, all goes fast, and tasks without history take no time.
    pub earliest_end: Moment,
    /// Of it and all that is unfinished before it, the likeliest to fail, with that chance.
    pub shakiest: Option<(InstanceId, f64)>,
}

impl<'a> Foresight<'a> {
    pub fn new(snapshot: &Snapshot, outlook: Option<&'a Outlook>) -> Self {
        let plan = snapshot.graph.plan();
        let mut foresight = Self(vec![Ahead::default(); plan.instance_count()]);
        if let Some(outlook) = outlook {
            foresight.take_from(outlook, snapshot);
        }
        for &instance in plan.upstream_first() {
            foresight.0[instance.index()] = foresight.derived(snapshot, instance);
        }
        foresight
    }

    pub fn of(&self, instance: InstanceId) -> &Ahead<'a> {
        &self.0[instance.index()]
    }

    fn take_from(&mut self, outlook: &'a Outlook, snapshot: &Snapshot) {
        let (forecast, counterparts) =
            (&outlook.forecast, counterparts(&outlook.snapshot, snapshot));
        for (earlier, counterpart) in counterparts.iter().enumerate() {
            let Some(instance) = counterpart else { continue };
            let ahead = &mut self.0[instance.index()];
            (ahead.latest_start, ahead.usual) =
                (forecast.latest_starts[earlier], outlook.usual[earlier]);
            ahead.expected = outlook.expected[earlier];
        }
        for (row, (_, subject)) in forecast.rows.iter().zip(&forecast.subjects) {
            if let Some(instance) = subject.and_then(|it| counterparts[it.index()]) {
                self.0[instance.index()].row = Some(row);
            }
        }
    }

    /// Its upstream must have been derived.
    fn derived(&self, snapshot: &Snapshot, instance: InstanceId) -> Ahead<'a> {
        let (plan, mut ahead) = (snapshot.graph.plan(), *self.of(instance));
        let upstream = || plan.upstream(instance).iter().map(|&it| (it, self.of(it)));
        let row = ahead.row.filter(|_| ahead.usual.is_some());
        let quick = row.and_then(|row| row.duration).map_or(0.0, |[quick, ..]| quick);
        let quick = Millis::from_seconds(quick);
        ahead.is_guessed = ahead.usual.is_none();
        ahead.shakiest = ahead.row.and_then(|row| Some((instance, row.failure_probability?)));
        match snapshot.dispatcher.progress(instance) {
            Progress::Ended { ending, at } => {
                (ahead.earliest_end, ahead.is_guessed, ahead.shakiest) = (at, false, None);
                let inherited = upstream().filter(|_| ending == Ending::Blocked);
                let cause = { inherited }.find_map(|(_, it)| it.doomed_by).unwrap_or(instance);
                ahead.doomed_by = ending.is_failure().then_some(cause);
            }
            Progress::Running { since, .. } => ahead.earliest_end = snapshot.at.max(since + quick),
            Progress::Waiting { not_before, .. } => {
                let (when, tick) = (plan.when(instance), plan.tick(plan.run_of(instance)));
                let mut start = snapshot.at.max(tick).max(not_before.unwrap_or_default());
                ahead.is_guessed |= when == When::AnyFailed;
                for (id, before) in upstream().filter(|_| when != When::AnyFailed) {
                    start = start.max(before.earliest_end);
                    ahead.is_guessed |= before.is_guessed;
                    // What runs after any ending is held up only by what never ends.
                    let never_ends = |cause| {
                        !matches!(snapshot.dispatcher.progress(cause), Progress::Ended { .. })
                            && !matches!(snapshot.dispatcher.progress(id), Progress::Ended { .. })
                    };
                    let needs_success = when == When::AllSucceeded;
                    let doom = before.doomed_by.filter(|&it| needs_success || never_ends(it));
                    ahead.doomed_by = ahead.doomed_by.or(doom);
                    let chance = |it: &Ahead<'_>| it.shakiest.map_or(0.0, |(_, chance)| chance);
                    if needs_success && chance(before) > chance(&ahead) {
                        ahead.shakiest = before.shakiest;
                    }
                }
                ahead.earliest_end = start + quick;
                // Before its tick, a worker may yet join, or an upstream be started by hand.
                let is_lacking = is_lacking(plan, instance);
                ahead.is_guessed |= is_lacking;
                let is_held = is_held(snapshot, instance) || (is_lacking && tick <= snapshot.at);
                ahead.doomed_by = ahead.doomed_by.or(is_held.then_some(instance));
            }
        }
        ahead
    }
}

/// Whether it cannot start, whatever its upstream does, until someone changes a setting.
fn is_held(snapshot: &Snapshot, instance: InstanceId) -> bool {
    let plan = snapshot.graph.plan();
    let is_too_large = |&(pool, slots): &(_, u32)| plan.pool(pool).slots < slots;
    snapshot.graph.run_of(instance).settings.paused
        || plan.pools_of(instance).iter().any(is_too_large)
}

/// Whether it lacks a worker or an upstream run.
fn is_lacking(plan: &Plan, instance: InstanceId) -> bool {
    plan.queue_of(instance).is_some_and(|queue| plan.queue(queue).slots == 0)
        || !plan.obstacles(instance).is_empty()
}

/// For each instance of `earlier`, the same instance in `later`.
fn counterparts(earlier: &Snapshot, later: &Snapshot) -> Vec<Option<InstanceId>> {
    fn identity(run: &PlannedRun) -> (&str, Moment, u64) {
        (&run.workflow.name, run.tick.at, if run.by_hand { run.key } else { 0 })
    }
    let (old, new) = (&earlier.graph, &later.graph);
    if Arc::ptr_eq(old, new) {
        return old.plan().instances().map(Some).collect();
    }
    let runs: HashMap<_, _> = new.plan().runs().map(|it| (identity(new.run(it)), it)).collect();
    let mut counterparts = vec![None; old.plan().instance_count()];
    for run in old.plan().runs() {
        let Some(&same) = runs.get(&identity(old.run(run))) else { continue };
        for (was, is) in old.plan().instances_of(run).zip(new.plan().instances_of(same)) {
            counterparts[was.index()] = (old.task(was).name == new.task(is).name).then_some(is);
        }
    }
    counterparts
}
