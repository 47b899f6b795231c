//! The input of all alert rules, with the values that they share computed once.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;

use landfall_alerting::{Alert, AlertKind, Severity, Text, label};
use landfall_engine::Snapshot;
use landfall_model::time::{Millis, Moment};
use landfall_project::Monitoring;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::{InstanceId, Plan, RunId};
use landfall_store::{FailedInstance, Origin, Repair, RunKey};

use super::alert_ext::AlertExt as _;
use super::evaluator::similarity_key;
use super::predictions::Predictions;
use super::{Records, RuleEvaluator, RuleInput};
use crate::logs::BUILT_IN;

/// Records are read for this long after they stop firing, to distinguish an expiry from a fix.
pub const EXPIRY_GRACE: Millis = Millis::hours(1);
/// The allowance for raising an alert and routing it.
const PROCESSING_DELAY: Millis = Millis::seconds(5);

/// An instance's workflow, task and tick, which last from before its run exists until after it ends.
pub type InstanceName = (String, String, Moment);

/// Adds to the alerts that earlier rules have raised.
pub type Rule = fn(&RuleContext<'_>, &mut Vec<Alert>);

pub struct RuleContext<'a> {
    pub now: Moment,
    pub input: RuleInput<'a>,
    pub snapshot: &'a Snapshot,
    pub plan: &'a Plan,
    pub records: &'a Records,
    pub settings: &'a Monitoring,
    pub predictions: Predictions<'a>,
    /// Watched instances whose upstream has ended and whose retry delay has passed.
    pub due: Vec<InstanceId>,
    evaluator: &'a RuleEvaluator,
    /// By kind, workflow, task and run.
    firing: HashMap<[&'a str; 4], &'a Alert>,
    pending_since: RefCell<HashMap<String, Moment>>,
    first_raised: RefCell<HashMap<String, Moment>>,
    runs: HashMap<RunKey, RunId>,
    by_name: OnceCell<HashMap<(&'a str, &'a str, Moment), InstanceId>>,
    repairs: HashMap<(RunKey, &'a str), &'a Repair>,
    failed_instances: HashMap<(RunKey, &'a str), &'a FailedInstance>,
    latest_failures: HashMap<(&'a str, &'a str), &'a FailedInstance>,
}

impl<'a> RuleContext<'a> {
    pub fn new(input: RuleInput<'a>, evaluator: &'a RuleEvaluator) -> Self {
        let RuleInput { snapshot, records, live_forecast, .. } = input;
        let plan = &**snapshot.graph.plan();
        let firing = evaluator.firing.values().map(|entry| {
            let names = [label::NAME, label::WORKFLOW, label::TASK, label::RUN];
            (names.map(|name| entry.alert.label(name).unwrap_or_default()), &entry.alert)
        });
        let failed_instances = records.failed_instances.iter();
        let mut context = Self {
            now: snapshot.at,
            input,
            snapshot,
            plan,
            records,
            settings: &snapshot.project.settings.monitoring,
            predictions: Predictions::new(snapshot, live_forecast),
            due: Vec::new(),
            evaluator,
            firing: firing.collect(),
            pending_since: RefCell::default(),
            first_raised: RefCell::default(),
            runs: plan.runs().filter_map(|run| Some((snapshot.key_of(run)?, run))).collect(),
            by_name: OnceCell::new(),
            repairs: records
                .repairs
                .iter()
                .map(|repair| ((repair.run, &*repair.task), repair))
                .collect(),
            failed_instances: failed_instances
                .clone()
                .map(|failure| ((failure.run, &*failure.task), failure))
                .collect(),
            latest_failures: failed_instances
                .map(|failure| ((&*failure.workflow, &*failure.task), failure))
                .collect(),
        };
        context.due = context.watched().filter(|&instance| context.is_due(instance)).collect();
        context
    }

    /// Returns the timers that [`Self::has_lasted`] and [`Self::has_been_notified`] need next time.
    pub fn into_timers(self) -> (HashMap<String, Moment>, HashMap<String, Moment>) {
        (self.pending_since.into_inner(), self.first_raised.into_inner())
    }

    /// Returns the instances of all created runs, except test runs.
    pub fn watched(&self) -> impl Iterator<Item = InstanceId> {
        let is_watched = |run: &RunId| {
            self.snapshot.runs[run.index()].is_some_and(|stored| stored.origin != Origin::Test)
        };
        self.plan.runs().filter(is_watched).flat_map(|run| self.plan.instances_of(run))
    }

    fn is_due(&self, instance: InstanceId) -> bool {
        let Progress::Waiting { not_before, .. } = self.progress(instance) else { return false };
        let has_ended =
            |&parent: &InstanceId| matches!(self.progress(parent), Progress::Ended { .. });
        not_before.is_none_or(|until| until <= self.now)
            && self.plan.upstream(instance).iter().all(has_ended)
    }

    pub fn progress(&self, instance: InstanceId) -> Progress {
        self.snapshot.dispatcher.progress(instance)
    }

    pub fn tick(&self, instance: InstanceId) -> Moment {
        self.plan.tick(self.plan.run_of(instance))
    }

    pub fn is_backfill(&self, instance: InstanceId) -> bool {
        self.snapshot.graph.run_of(instance).settings.backfill.is_some()
    }

    /// Returns an instance's workflow and task names.
    pub fn names(&self, instance: InstanceId) -> (&'a str, &'a str) {
        let graph = &self.snapshot.graph;
        (&graph.run_of(instance).workflow.name, &graph.task(instance).name)
    }

    pub fn instance_name(&self, instance: InstanceId) -> InstanceName {
        let (workflow, task) = self.names(instance);
        (workflow.to_owned(), task.to_owned(), self.tick(instance))
    }

    /// Finds an instance in the plan by its workflow, task and tick.
    pub fn find(&self, workflow: &str, task: &str, tick: Moment) -> Option<InstanceId> {
        let by_name = self.by_name.get_or_init(|| {
            let named = self.plan.instances().map(|instance| {
                let (workflow, task) = self.names(instance);
                ((workflow, task, self.tick(instance)), instance)
            });
            // Before an event creates a run, its instances are known by the first tick of its chain.
            let earlier = self.plan.instances().filter_map(|instance| {
                let (workflow, task) = self.names(instance);
                Some(((workflow, task, self.snapshot.graph.run_of(instance).cause_tick?), instance))
            });
            earlier.chain(named).collect()
        });
        by_name.get(&(workflow, task, tick)).copied()
    }

    pub fn owner(&self, instance: InstanceId) -> Option<String> {
        self.snapshot.graph.task(instance).owner.clone()
    }

    /// Returns the scheduler that runs a workflow, if that is not Landfall.
    pub fn source_of(&self, workflow: &str) -> Option<&'a str> {
        let definition = self.snapshot.project.definitions.workflows.get(workflow)?;
        Some(&definition.observed.as_ref()?.source)
    }

    pub fn run_key(&self, instance: InstanceId) -> Option<RunKey> {
        self.snapshot.key_of(self.plan.run_of(instance))
    }

    /// Creates an alert about an instance, with the instance as its root cause.
    pub fn alert(&self, kind: AlertKind, severity: Severity, instance: InstanceId) -> Alert {
        let ((workflow, task), graph) = (self.names(instance), &self.snapshot.graph);
        let owner = graph.task(instance).owner.as_deref();
        let alert = Alert::of_kind(kind, severity).of_task(workflow, task, owner);
        self.run_key(instance).into_iter().fold(alert, Alert::in_run)
    }

    /// Finds a task of a stored run in the plan.
    pub fn find_in_run(&self, run: RunKey, task: &str) -> Option<InstanceId> {
        self.plan
            .instances_of(*self.runs.get(&run)?)
            .find(|&instance| self.names(instance).1 == task)
    }

    /// Finds a stored instance in the plan, unless its run has left the plan.
    pub fn locate(&self, run: RunKey, position: u32, task: &str) -> Option<InstanceId> {
        let instance = self.plan.instances_of(*self.runs.get(&run)?).nth(position as usize)?;
        (self.names(instance).1 == task).then_some(instance)
    }

    pub fn failed_instance(&self, run: RunKey, task: &str) -> Option<&'a FailedInstance> {
        self.failed_instances.get(&(run, task)).copied()
    }

    /// Returns the record of a planned instance that has failed, is blocked or was cancelled.
    pub fn failure_of(&self, instance: InstanceId) -> Option<&'a FailedInstance> {
        self.failed_instance(self.run_key(instance)?, self.names(instance).1)
    }

    pub fn repair(&self, run: RunKey, task: &str) -> Option<&'a Repair> {
        self.repairs.get(&(run, task)).copied()
    }

    pub fn latest_failure(&self, workflow: &str, task: &str) -> Option<&'a FailedInstance> {
        self.latest_failures.get(&(workflow, task)).copied()
    }

    /// Returns a failure's diagnosis and remedy. Only those of built-in log rules are translated.
    pub fn diagnosis(&self, failure: &FailedInstance) -> (Option<Text>, Option<Text>) {
        let name = failure.rule.as_deref().unwrap_or_default();
        let is_replaced =
            self.settings.log_rules.get(name).is_some_and(|own| own.applies_to(&failure.workflow));
        match BUILT_IN.iter().find(|rule| rule.name == name && !is_replaced) {
            Some(rule) => (Some((rule.diagnosis)()), Some((rule.remedy)())),
            None => (
                failure.diagnosis.as_ref().map(Text::untranslated),
                failure.remedy.as_ref().map(Text::untranslated),
            ),
        }
    }

    /// Returns whether the task succeeded in a later run. Never true for a backfill.
    pub fn is_superseded(&self, failure: &FailedInstance) -> bool {
        let name = (failure.workflow.clone(), failure.task.clone());
        let later = self.records.later_successes.get(&name);
        !failure.is_backfill && later.is_some_and(|&tick| tick > failure.tick)
    }

    /// Returns whether a run on its own, such as `landfall run`, has been run again with success.
    /// Whoever ran it knows of the failure already.
    pub fn is_redone(&self, failure: &FailedInstance) -> bool {
        failure.origin == Origin::Alone && self.is_superseded(failure)
    }

    /// Returns whether an alert is still in the wait before its first message.
    pub fn is_unsent(&self, alert: &Alert) -> bool {
        let since = self.evaluator.firing.get(&alert.fingerprint()).map(|firing| firing.since);
        let targets = self.snapshot.project.settings.alerting.targets(alert, self.now);
        let wait = targets.iter().map(|target| target.route.grouping.group_wait).min();
        since.is_none_or(|since| self.now < since + wait.unwrap_or_default())
    }

    /// Returns the firing alert with this kind, workflow, task and run.
    pub fn firing_alert(
        &self,
        kind: AlertKind,
        [workflow, task, run]: [&str; 3],
    ) -> Option<&'a Alert> {
        self.firing.get(&[kind.name(), workflow, task, run]).copied()
    }

    /// Returns the firing alerts of one kind.
    pub fn firing_alerts(&self, kind: AlertKind) -> impl Iterator<Item = &'a Alert> {
        let all = self.evaluator.firing.values().map(|entry| &entry.alert);
        all.filter(move |alert| alert.name() == kind.name())
    }

    /// Expires the alerts of a kind that have not been raised again. Call it after raising them,
    /// since the first alert with a fingerprint wins.
    pub fn expire_rest(&self, kind: AlertKind, raised: &mut Vec<Alert>) {
        raised.extend(self.firing_alerts(kind).map(|alert| alert.clone().expired()));
    }

    /// Returns whether the alert's condition, which must be true now, has been true for `length`.
    pub fn has_lasted(&self, alert: &Alert, length: Millis) -> bool {
        let fingerprint = alert.fingerprint();
        let is_firing = self.evaluator.firing.contains_key(&fingerprint);
        let since = self.evaluator.pending_since.get(&fingerprint).copied().unwrap_or(self.now);
        self.pending_since.borrow_mut().insert(fingerprint, since);
        is_firing || self.now - since >= length
    }

    /// Returns whether an alert for an event `at` that time has outlasted its routes' waits, so
    /// that it was sent. The waits begin when it is raised, which an outage can delay.
    pub fn has_been_notified(&self, alert: &Alert, at: Moment) -> bool {
        let fingerprint = alert.fingerprint();
        let firing_since = self.evaluator.firing.get(&fingerprint).map(|firing| firing.since);
        let earlier = firing_since.or(self.evaluator.first_raised.get(&fingerprint).copied());
        let raised_at = earlier.unwrap_or_else(|| {
            let flood = self.evaluator.flooded_until.get(&similarity_key(alert));
            let was_counted = flood.is_some_and(|&until| at <= until);
            if was_counted || self.has_expired(at) { at } else { self.now }
        });
        self.first_raised.borrow_mut().insert(fingerprint, raised_at);
        let at = at.max(raised_at);
        let targets = self.snapshot.project.settings.alerting.targets(alert, self.now);
        let groupings = targets.iter().map(|target| &target.route.grouping);
        let waits = groupings
            .map(|timing| at + timing.group_wait + timing.group_interval + PROCESSING_DELAY);
        waits.max().is_none_or(|notified_at| notified_at <= self.now)
    }

    /// Returns whether an alert has fired for `keep_firing`, so that its records may be gone.
    pub fn has_outlived(&self, alert: &Alert) -> bool {
        let firing = self.evaluator.firing.get(&alert.fingerprint());
        firing.is_some_and(|firing| self.has_expired(firing.since))
    }

    /// Returns whether an event at this time is too old to fire.
    pub fn has_expired(&self, at: Moment) -> bool {
        at + self.settings.keep_firing <= self.now
    }
}
