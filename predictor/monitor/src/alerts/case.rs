//! A situation with what is worked out from it once, for all kinds of alert to share.

use std::cell::RefCell;
use std::collections::HashMap;

use landfall_alerting::{Alert, Severity, label};
use landfall_engine::Snapshot;
use landfall_project::Monitoring;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::{InstanceId, Plan, RunId};
use landfall_scheduler::time::{Millis, Moment};
use landfall_store::{Origin, RunKey, Setback};

use super::foresight::Foresight;
use super::words::Wording as _;
use super::{Judge, Records, Situation, likeness};

/// Records are read for this much longer than they fire, so that a lapse is told from a repair.
pub const LAPSE_NOTICED: Millis = Millis::hours(1);
/// How long an event that has no end of its own, such as a line in a log, goes on firing.
pub const LATELY: Millis = Millis::minutes(30);
/// From an event to its alert, and from there to the router's next decision.
const HANDLING: Millis = Millis::seconds(5);

pub struct Case<'a> {
    pub now: Moment,
    pub situation: Situation<'a>,
    pub snapshot: &'a Snapshot,
    pub plan: &'a Plan,
    pub records: &'a Records,
    pub settings: &'a Monitoring,
    pub foresight: Foresight<'a>,
    /// The instances of runs that raise alerts, which have nothing left to wait for but slots,
    /// a pause, a limit or an obstacle.
    pub due: Vec<InstanceId>,
    judge: &'a Judge,
    /// By kind, workflow, task and run.
    firing: HashMap<[&'a str; 4], &'a Alert>,
    lasting: RefCell<HashMap<String, Moment>>,
    first_raised: RefCell<HashMap<String, Moment>>,
    runs: HashMap<RunKey, RunId>,
    setbacks: HashMap<(RunKey, &'a str), &'a Setback>,
    latest_setbacks: HashMap<(&'a str, &'a str), &'a Setback>,
}

impl<'a> Case<'a> {
    pub fn new(situation: Situation<'a>, judge: &'a Judge) -> Self {
        let Situation { snapshot, records, outlook, .. } = situation;
        let plan = &**snapshot.graph.plan();
        let firing = judge.firing.values().map(|it| {
            let names = [label::NAME, label::WORKFLOW, label::TASK, label::RUN];
            (names.map(|name| it.alert.label(name).unwrap_or_default()), &it.alert)
        });
        let setbacks = records.setbacks.iter();
        let mut case = Self {
            now: snapshot.at,
            situation,
            snapshot,
            plan,
            records,
            settings: &snapshot.project.settings.monitoring,
            foresight: Foresight::new(snapshot, outlook),
            due: Vec::new(),
            judge,
            firing: firing.collect(),
            lasting: RefCell::default(),
            first_raised: RefCell::default(),
            runs: plan.runs().filter_map(|run| Some((snapshot.key_of(run)?, run))).collect(),
            setbacks: setbacks.clone().map(|it| ((it.run, &*it.task), it)).collect(),
            latest_setbacks: setbacks.map(|it| ((&*it.workflow, &*it.task), it)).collect(),
        };
        case.due = case.watched().filter(|&it| case.is_due(it)).collect();
        case
    }

    /// What [`Self::has_lasted`] and [`Self::has_been_heard`] need at the next decision.
    pub fn into_starts(self) -> (HashMap<String, Moment>, HashMap<String, Moment>) {
        (self.lasting.into_inner(), self.first_raised.into_inner())
    }

    /// The instances of the runs that have been made, but for test runs.
    pub fn watched(&self) -> impl Iterator<Item = InstanceId> {
        let is_watched = |run: &RunId| {
            self.snapshot.runs[run.index()].is_some_and(|it| it.origin != Origin::Test)
        };
        self.plan.runs().filter(is_watched).flat_map(|run| self.plan.instances_of(run))
    }

    fn is_due(&self, instance: InstanceId) -> bool {
        let Progress::Waiting { not_before, .. } = self.progress(instance) else { return false };
        let has_ended = |&it: &InstanceId| matches!(self.progress(it), Progress::Ended { .. });
        not_before.is_none_or(|until| until <= self.now)
            && self.plan.upstream(instance).iter().all(has_ended)
    }

    pub fn progress(&self, instance: InstanceId) -> Progress {
        self.snapshot.dispatcher.progress(instance)
    }

    pub fn is_backfill(&self, instance: InstanceId) -> bool {
        self.snapshot.graph.run_of(instance).settings.backfill.is_some()
    }

    /// Its workflow's name and its task's.
    pub fn names(&self, instance: InstanceId) -> (&'a str, &'a str) {
        let graph = &self.snapshot.graph;
        (&graph.run_of(instance).workflow.name, &graph.task(instance).name)
    }

    pub fn run_key(&self, instance: InstanceId) -> Option<RunKey> {
        self.snapshot.key_of(self.plan.run_of(instance))
    }

    /// An alert about an instance, with that as its root cause.
    pub fn alert(&self, name: &str, severity: Severity, instance: InstanceId) -> Alert {
        let ((workflow, task), graph) = (self.names(instance), &self.snapshot.graph);
        let owner = graph.task(instance).owner.as_deref();
        let alert = Alert::new(name, severity).of_task(workflow, task, owner);
        self.run_key(instance).into_iter().fold(alert, Alert::in_run)
    }

    pub fn is_planned(&self, run: RunKey) -> bool {
        self.runs.contains_key(&run)
    }

    /// A stored instance in the plan, unless the plan has let go of its run.
    pub fn locate(&self, run: RunKey, position: u32, task: &str) -> Option<InstanceId> {
        let instance = self.plan.instances_of(*self.runs.get(&run)?).nth(position as usize)?;
        (self.names(instance).1 == task).then_some(instance)
    }

    pub fn setback(&self, run: RunKey, task: &str) -> Option<&'a Setback> {
        self.setbacks.get(&(run, task)).copied()
    }

    pub fn latest_setback(&self, workflow: &str, task: &str) -> Option<&'a Setback> {
        self.latest_setbacks.get(&(workflow, task)).copied()
    }

    /// Whether the task has succeeded in a later run. A backfill's dates are all wanted.
    pub fn is_superseded(&self, setback: &Setback) -> bool {
        let name = (setback.workflow.clone(), setback.task.clone());
        let later = self.records.later_successes.get(&name);
        !setback.is_backfill && later.is_some_and(|&tick| tick > setback.tick)
    }

    /// The alert of this kind, workflow, task and run, as it was last stated.
    pub fn was_firing(&self, key: [&str; 4]) -> Option<&'a Alert> {
        self.firing.get(&key).copied()
    }

    /// The alerts of one kind, as they were last stated.
    pub fn were_firing(&self, name: &str) -> impl Iterator<Item = &'a Alert> {
        self.judge.firing.values().map(|it| &it.alert).filter(move |alert| alert.name() == name)
    }

    /// Whether `alert`'s condition, which holds now, has held for this long without a break.
    pub fn has_lasted(&self, alert: &Alert, length: Millis) -> bool {
        let fingerprint = alert.fingerprint();
        let is_firing = self.judge.firing.contains_key(&fingerprint);
        let since = self.judge.lasting.get(&fingerprint).copied().unwrap_or(self.now);
        self.lasting.borrow_mut().insert(fingerprint, since);
        is_firing || self.now - since >= length
    }

    /// Whether an alert that arose `at` that time has got past its routes' waits. One that ended
    /// sooner would never be sent. The waits begin when it is raised, which an outage puts off.
    pub fn has_been_heard(&self, alert: &Alert, at: Moment) -> bool {
        let fingerprint = alert.fingerprint();
        let firing_since = self.judge.firing.get(&fingerprint).map(|firing| firing.since);
        let earlier = firing_since.or(self.judge.first_raised.get(&fingerprint).copied());
        let raised_at = earlier.unwrap_or_else(|| {
            let flood = self.judge.flooded_until.get(&likeness(alert));
            let was_counted = flood.is_some_and(|&until| at <= until);
            if was_counted || self.has_lapsed(at) { at } else { self.now }
        });
        self.first_raised.borrow_mut().insert(fingerprint, raised_at);
        let at = at.max(raised_at);
        let targets = self.snapshot.project.settings.alerting.targets(alert, self.now);
        let paces = targets.iter().map(|target| &target.route.pace);
        let waits = paces.map(|pace| at + pace.group_wait + pace.group_interval + HANDLING);
        waits.max().is_none_or(|heard| heard <= self.now)
    }

    /// Whether what happened `at` that time is too old to fire.
    pub fn has_lapsed(&self, at: Moment) -> bool {
        at + self.settings.keep_firing <= self.now
    }
}
