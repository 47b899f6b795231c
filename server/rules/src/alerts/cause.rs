//! Why an instance is late or will not run. All alerts get their cause here, so that alerts with
//! the same cause share a `root_cause` label.

use landfall_alerting::{Alert, Text, annotation, catalogue, label};
use landfall_engine::Why;
use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::Moment;
use landfall_predictor::explain::Limit;
use landfall_predictor::what_if::Change;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::instance_graph::ANY_QUEUE;
use landfall_scheduler::plan::{InstanceId, Obstacle, QueueId};
use landfall_store::FailedInstance;

use super::contention;
use super::context::RuleContext;

/// A remedy gets a warning if it adds this many importance-weighted misses elsewhere.
const HARM_THRESHOLD: f64 = 0.25;

pub struct Cause {
    /// `workflow/task`, `workflow:NAME`, `pool:NAME` or `queue:NAME`.
    pub root: String,
    pub text: Text,
    pub remedy: Option<Text>,
    /// The root task is running normally, but started too late.
    is_only_late: bool,
}

impl Cause {
    fn new(root: impl Into<String>, text: Text) -> Self {
        Self { root: root.into(), text, remedy: None, is_only_late: false }
    }

    fn with_remedy(self, remedy: Text) -> Self {
        Self { remedy: Some(remedy), ..self }
    }

    /// Keeps an earlier alert's root cause, if that has ended and only its delay remains.
    pub fn keep_earlier_root(mut self, earlier: Option<&Alert>) -> Self {
        let root = earlier.and_then(|alert| alert.label(label::ROOT_CAUSE));
        if let Some(root) = root.filter(|&root| self.is_only_late && root != self.root) {
            self.text = catalogue::held_up_by(&root).and(self.text);
            self.root = root.to_owned();
        }
        self
    }

    pub fn annotate(self, alert: Alert) -> Alert {
        (alert.with_label(label::ROOT_CAUSE, self.root))
            .with_text(annotation::CAUSE, self.text)
            .with_text(annotation::REMEDY, self.remedy.unwrap_or_default())
    }
}

/// Why an instance may not land, or has not landed, by its deadline.
pub fn of_lateness(context: &RuleContext<'_>, instance: InstanceId, deadline: Moment) -> Cause {
    let prediction = context.predictions.of(instance);
    if let Some(blocker) = prediction.blocked_by {
        return of_progress(context, blocker);
    }
    let cause = of_preflight_finding(context, instance)
        .unwrap_or_else(|| of_delay(context, instance, deadline));
    match simulated_remedy(context, instance) {
        Some(remedy) => cause.with_remedy(remedy),
        None => cause,
    }
}

/// Returns the preflight finding, if it is the instance's most likely cause of failure.
fn of_preflight_finding(context: &RuleContext<'_>, instance: InstanceId) -> Option<Cause> {
    let (failing, probability) = context.predictions.of(instance).likeliest_failure?;
    let (forecast, (workflow, task)) = (context.input.live_forecast?, context.names(failing));
    let risk = forecast.worst_finding(workflow, task)?;
    let root =
        risk.root.as_ref().filter(|_| risk.probability >= context.settings.failure_probability)?;
    let (name, percent, evidence) =
        (name(context, failing), (probability * 100.0).round(), &risk.evidence);
    let text = catalogue::likely_to_fail_because(&name, &percent, &evidence);
    Some(Cause::new(root, text))
}

fn simulated_remedy(context: &RuleContext<'_>, instance: InstanceId) -> Option<Text> {
    let ((workflow, task), tick) = (context.names(instance), context.tick(instance));
    let remedies = context.input.live_forecast?.remedies.borrow();
    let remedy = remedies.get(&(workflow.to_owned(), task.to_owned(), tick))?;
    let [before, after] = [remedy.on_time_before, remedy.on_time_after]
        .map(|probability| (probability * 100.0).round());
    let action = match remedy.changes.first()? {
        Change::Pool { name, slots } => catalogue::resize_pool(&name, &slots),
        Change::Workers { queue, slots } => catalogue::add_workers(&slots, &queue),
        Change::Fixed { target, .. } => catalogue::fix_task(&target.name),
        Change::Promoted { target } => catalogue::promote_task(&target.name),
        Change::Slower { target, .. } => catalogue::speed_up_task(&target.name),
        _ => Text::untranslated(&remedy.action),
    };
    // Use the same English text as `landfall explain`.
    let action = Text { english: remedy.action.clone(), ..action };
    let mut text = catalogue::try_remedy(&action, &before, &after);
    if remedy.other_misses >= HARM_THRESHOLD {
        text = text.and(catalogue::other_slas_suffer());
    }
    // Speeding up a task cannot help while it runs, so prefer another remedy.
    let needs_code_change = matches!(remedy.changes[..], [Change::Slower { .. }]);
    let is_running =
        matches!(context.progress(bottleneck(context, instance)), Progress::Running { .. });
    (!(needs_code_change && is_running)).then_some(text)
}

fn of_delay(context: &RuleContext<'_>, instance: InstanceId, deadline: Moment) -> Cause {
    let prediction = context.predictions.of(instance);
    let latest = prediction.row.and_then(|row| row.end).map(|[.., latest]| latest);
    let has_time = latest.is_some_and(|end| end + context.settings.sla_margin <= deadline);
    match prediction.likeliest_failure.filter(|_| has_time) {
        Some((failing, probability)) => {
            let (name, percent) = (name(context, failing), (probability * 100.0).round());
            let text = catalogue::may_fail_in_time(&name, &percent);
            Cause::new(name, text)
        }
        None => of_slot_contention(context, instance, deadline)
            .unwrap_or_else(|| of_progress(context, bottleneck(context, instance))),
    }
}

/// Returns an expected slot wait, if the instance would be on time without waits.
fn of_slot_contention(
    context: &RuleContext<'_>,
    instance: InstanceId,
    deadline: Moment,
) -> Option<Cause> {
    let (waiting, limit, wait) = contention::longest_slot_wait(context, instance, deadline)?;
    let name = name(context, waiting);
    Some(match limit {
        Limit::Pool(pool) => {
            let text = catalogue::will_wait_for_pool(&name, &wait, &pool);
            Cause::new(format!("pool:{pool}"), text).with_remedy(more_slots(pool, &name))
        }
        Limit::Queue(_) => {
            let text = catalogue::will_wait_for_worker(&name, &wait);
            Cause::new(
                format!("queue:{}", queue_name(context, context.plan.queue_of(waiting)?)),
                text,
            )
        }
    })
}

fn more_slots(pool: &str, name: &str) -> Text {
    catalogue::add_pool_slots(&pool, &name)
}

/// Returns why an instance is blocked, failed or cancelled.
pub fn of_failure<'a>(context: &RuleContext<'a>, mut failed: &'a FailedInstance) -> Cause {
    let planned = context.locate(failed.run, failed.position, &failed.task);
    let blocker = planned.and_then(|instance| context.predictions.of(instance).blocked_by);
    let is_known = |&blocker: &InstanceId| {
        !matches!(context.progress(blocker), Progress::Ended { ending: InstanceState::Blocked, .. })
    };
    if let Some(blocker) = blocker.filter(is_known) {
        return of_progress(context, blocker);
    }
    // The run has left the plan, so only names remain. They may form a cycle.
    for _ in 0..context.records.failed_instances.len() {
        let upstream = failed.upstream.iter().filter(|_| failed.state == InstanceState::Blocked);
        let before = upstream.filter_map(|name| match name.split_once('/') {
            Some((workflow, task)) => context.latest_failure(workflow, task),
            None => context.failed_instance(failed.run, name),
        });
        match { before }.find(|before| !std::ptr::eq(*before, failed)) {
            Some(before) => failed = before,
            None => break,
        }
    }
    of_ending(context, format!("{}/{}", failed.workflow, failed.task), failed.state, Some(failed))
}

/// What an instance is doing or waiting for.
pub fn of_progress(context: &RuleContext<'_>, instance: InstanceId) -> Cause {
    let name = name(context, instance);
    match context.progress(instance) {
        Progress::Ended { ending, .. } if !ending.is_failure() => {
            Cause::new(&name, catalogue::ended_late(&name))
        }
        Progress::Ended { ending: state, .. } => {
            let failed = context
                .run_key(instance)
                .and_then(|run| context.failed_instance(run, context.names(instance).1));
            of_ending(context, name, state, failed)
        }
        Progress::Running { since, .. } => {
            let length = context.now - since;
            let outlasted = context.predictions.of(instance).usual.filter(|&usual| length > usual);
            let text = match outlasted {
                Some(usual) => catalogue::running_long(&name, &length, &usual),
                None => catalogue::started_too_late(&name),
            };
            let remedy = catalogue::check_log(&name);
            // Every other run takes a little longer than the mean.
            let is_only_late = outlasted.is_none_or(|usual| length.0 < usual.0 + usual.0 / 2);
            Cause { is_only_late, ..Cause::new(name, text).with_remedy(remedy) }
        }
        Progress::Waiting { .. } => of_wait(context, instance, name),
    }
}

/// Returns the instance's queue, if it is full and its pools are not.
pub fn full_queue(context: &RuleContext<'_>, instance: InstanceId) -> Option<QueueId> {
    let queue =
        context.plan.queue_of(instance).filter(|_| full_pool(context, instance).is_none())?;
    let slots = context.plan.queue(queue).slots;
    (slots > 0 && context.snapshot.dispatcher.queue_in_use(queue) >= slots).then_some(queue)
}

/// Returns a queue's display name. The catch-all queue is called `shared`.
pub fn queue_name<'a>(context: &RuleContext<'a>, queue: QueueId) -> &'a str {
    Some(&*context.plan.queue(queue).name).filter(|&name| name != ANY_QUEUE).unwrap_or("shared")
}

fn full_pool<'a>(context: &RuleContext<'a>, instance: InstanceId) -> Option<&'a str> {
    let mut pools = context.plan.pools_of(instance).iter();
    let full = pools.find(|&&(pool, slots)| {
        context.snapshot.dispatcher.pool_in_use(pool) + slots > context.plan.pool(pool).slots
    });
    full.map(|&(pool, _)| &*context.plan.pool(pool).name)
}

fn name(context: &RuleContext<'_>, instance: InstanceId) -> String {
    let (workflow, task) = context.names(instance);
    format!("{workflow}/{task}")
}

fn bottleneck(context: &RuleContext<'_>, instance: InstanceId) -> InstanceId {
    contention::path(context, instance).last().unwrap_or(instance)
}

fn of_ending(
    context: &RuleContext<'_>,
    name: String,
    state: InstanceState,
    failed: Option<&FailedInstance>,
) -> Cause {
    let diagnosis = failed.and_then(|failure| context.diagnosis(failure).0);
    let has_timed_out =
        failed.is_some_and(|failure| failure.status == Some(AttemptStatus::TimedOut));
    let text = match (state, diagnosis) {
        (InstanceState::Cancelled, _) => catalogue::cancelled(&name),
        (InstanceState::Blocked, _) => {
            let text = catalogue::upstream_failed(&name);
            return Cause::new(name, text);
        }
        _ if has_timed_out => catalogue::timed_out(&name),
        (_, Some(diagnosis)) => catalogue::failed_because(&name, &diagnosis),
        (_, None) => catalogue::failed(&name),
    };
    let remedy = catalogue::clear_when_fixed(&name);
    Cause::new(name, text).with_remedy(remedy)
}

fn of_wait(context: &RuleContext<'_>, instance: InstanceId, name: String) -> Cause {
    let workflow = context.names(instance).0;
    if context.snapshot.graph.run_of(instance).settings.paused {
        let text = catalogue::workflow_paused(&workflow);
        let remedy = catalogue::resume_workflow(&workflow);
        return Cause::new(format!("workflow:{workflow}"), text).with_remedy(remedy);
    }
    let has_ticked = context.tick(instance) <= context.now;
    if let (true, [Obstacle::MissingRun { workflow, task, ds }, ..]) =
        (has_ticked, context.plan.obstacles(instance))
    {
        let text = catalogue::needs_missing_run(&name, &workflow, &task, &ds);
        let command = landfall_engine::missing_runs_command(workflow, *ds);
        let remedy = catalogue::run_with_command(&command);
        return Cause::new(format!("{workflow}/{task}"), text).with_remedy(remedy);
    }
    let is_held = context.predictions.of(instance).blocked_by == Some(instance);
    if is_held
        && context.plan.queue_of(instance).is_some_and(|queue| context.plan.queue(queue).slots == 0)
    {
        let queue = &context.snapshot.graph.task(instance).queue;
        let text = catalogue::no_worker_for_queue(&queue, &name);
        let remedy = catalogue::start_worker(&queue);
        return Cause::new(format!("queue:{queue}"), text).with_remedy(remedy);
    }
    // Avoid `Dispatcher::waiting` for a full pool or queue, since it counts all waiting instances.
    if !is_held && context.due.binary_search(&instance).is_ok() {
        if let Some(pool) = full_pool(context, instance) {
            let text = catalogue::waits_for_pool(&name, &pool);
            return Cause::new(format!("pool:{pool}"), text).with_remedy(more_slots(pool, &name));
        }
        if let Some(queue) = full_queue(context, instance).map(|queue| queue_name(context, queue)) {
            let text = catalogue::waits_for_worker(&name);
            return Cause::new(format!("queue:{queue}"), text);
        }
    }
    let text = match context.snapshot.why(instance).unwrap_or(Why::Starting) {
        Why::Tick { .. } => catalogue::schedule_too_late(&workflow, &name),
        Why::RetryDelay { until } => {
            let wait = until - context.now;
            catalogue::retried_in(&name, &wait)
        }
        why => catalogue::not_started_because(&name, &why),
    };
    Cause::new(name, text)
}
