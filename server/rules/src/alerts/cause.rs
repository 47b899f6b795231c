//! Why an instance is late or will not run, as far as the present state shows. An incident
//! remembers the cause after that state has passed.

use landfall_alerting::catalogue::{self, length};
use landfall_alerting::{Alert, Text, annotation, label};
use landfall_engine::Why;
use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::{Millis, Moment};
use landfall_predictor::explain::Limit;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::instance_graph::ANY_QUEUE;
use landfall_scheduler::plan::{InstanceId, Obstacle, QueueId};
use landfall_store::{FailedInstance, Incident, IncidentKind, RunKey};

use super::contention;
use super::context::RuleContext;

/// A delay matters to an SLA from this fraction of the time between its tick and its deadline.
const MATERIAL_FRACTION: i64 = 20;

#[derive(Clone)]
pub struct Cause {
    pub kind: IncidentKind,
    /// `workflow/task`, `workflow:NAME`, `pool:NAME` or `queue:NAME`.
    pub root: String,
    /// The tick and the run of a root task.
    pub tick: Option<Moment>,
    pub run: Option<RunKey>,
    pub owner: Option<String>,
    /// `None` if it is only known to have begun by now.
    pub began_at: Option<Moment>,
    /// The time that the root has lost.
    pub delay: Millis,
    pub text: Text,
    /// The same in words that stay true afterwards.
    pub past_text: Text,
    pub remedy: Option<Text>,
}

impl Cause {
    pub fn new(kind: IncidentKind, root: impl Into<String>, text: Text) -> Self {
        let (tick, run, owner, began_at, delay, remedy) = Default::default();
        let (root, past_text) = (root.into(), text.clone());
        Self { kind, root, tick, run, owner, began_at, delay, text, past_text, remedy }
    }

    /// A cause whose root is this instance.
    pub fn at(
        context: &RuleContext<'_>,
        kind: IncidentKind,
        instance: InstanceId,
        text: Text,
    ) -> Self {
        Self {
            tick: Some(context.tick(instance)),
            run: context.run_key(instance),
            owner: context.owner(instance),
            ..Self::new(kind, name(context, instance), text)
        }
    }

    /// The cause as an incident has recorded it.
    pub fn of_incident(incident: &Incident) -> Self {
        let text = Text { english: incident.cause.clone(), chinese: incident.cause_zh.clone() };
        Self {
            tick: incident.scheduled_at,
            run: incident.run,
            owner: incident.owner.clone(),
            began_at: Some(incident.began_at),
            delay: incident.delay,
            ..Self::new(incident.kind, &incident.root, text)
        }
    }

    pub fn with_remedy(self, remedy: Text) -> Self {
        Self { remedy: Some(remedy), ..self }
    }

    pub fn afterwards(self, past_text: Text) -> Self {
        Self { past_text, ..self }
    }

    pub fn annotate(self, alert: Alert) -> Alert {
        (alert.with_label(label::ROOT_CAUSE, self.root))
            .with_text(annotation::CAUSE, self.text)
            .with_text(annotation::REMEDY, self.remedy.unwrap_or_default())
    }
}

/// Returns whether nothing behind such a cause can run until someone acts.
pub fn is_blocking(kind: IncidentKind) -> bool {
    use IncidentKind::*;
    matches!(kind, Failed | Cancelled | Paused | Stuck)
}

/// Returns whether such a cause is something that happened, as opposed to a general condition.
pub fn is_event(kind: IncidentKind) -> bool {
    use IncidentKind::*;
    is_blocking(kind) || matches!(kind, Retried | Slow | LateArrival)
}

/// Returns whether such a cause is part of an ordinary night, with nothing to mend.
pub fn is_usual(kind: IncidentKind) -> bool {
    matches!(kind, IncidentKind::Slots | IncidentKind::Tight)
}

/// Returns the shortest delay that matters to an SLA.
pub fn material_delay(context: &RuleContext<'_>, instance: InstanceId, deadline: Moment) -> Millis {
    Millis((deadline - context.tick(instance)).0 / MATERIAL_FRACTION)
}

/// Why an instance may not land, or has not landed, by its deadline, apart from slow tasks.
pub fn of_lateness(context: &RuleContext<'_>, instance: InstanceId, deadline: Moment) -> Cause {
    if let Some(blocker) = context.predictions.of(instance).blocked_by {
        return of_progress(context, blocker);
    }
    of_preflight_finding(context, instance)
        .or_else(|| of_failure_risk(context, instance, deadline))
        .or_else(|| of_slot_contention(context, instance, deadline))
        .unwrap_or_else(|| of_bottleneck(context, instance))
}

/// Returns the preflight finding, if it is the instance's most likely cause of failure.
fn of_preflight_finding(context: &RuleContext<'_>, instance: InstanceId) -> Option<Cause> {
    let (failing, probability) = context.predictions.of(instance).likeliest_failure?;
    let (forecast, (workflow, task)) = (context.input.live_forecast?, context.names(failing));
    let risk = forecast.worst_finding(workflow, task)?;
    let root =
        risk.root.as_ref().filter(|_| risk.probability >= context.settings.failure_probability)?;
    let (name, percent, evidence) =
        (name(context, failing), (probability * 100.0).round(), catalogue::message(&risk.evidence));
    let text = catalogue::likely_to_fail_because(&name, &percent, &evidence);
    Some(Cause {
        owner: context.owner(failing),
        ..Cause::new(IncidentKind::LikelyToFail, root, text)
    })
}

/// Returns the likeliest failure, if the instance is at risk only because of failures.
fn of_failure_risk(
    context: &RuleContext<'_>,
    instance: InstanceId,
    deadline: Moment,
) -> Option<Cause> {
    let prediction = context.predictions.of(instance);
    let [.., latest] = prediction.row?.end?;
    let has_time = latest + context.settings.sla_margin <= deadline
        && prediction.row?.on_time_probability? < context.settings.sla_probability;
    let (failing, probability) = prediction.likeliest_failure.filter(|_| has_time)?;
    let text = catalogue::may_fail_in_time(&name(context, failing), &(probability * 100.0).round());
    Some(Cause::at(context, IncidentKind::LikelyToFail, failing, text))
}

/// Returns an expected slot wait, if the instance would be on time without waits.
fn of_slot_contention(
    context: &RuleContext<'_>,
    instance: InstanceId,
    deadline: Moment,
) -> Option<Cause> {
    let least = material_delay(context, instance, deadline);
    let (waiting, limit, wait) = contention::longest_slot_wait(context, instance, deadline, least)?;
    let (name, wait) = (name(context, waiting), length(wait));
    let text = match limit {
        Limit::Pool(pool) => catalogue::will_wait_for_pool(&name, &wait, &pool),
        Limit::Queue(_) => catalogue::will_wait_for_worker(&name, &wait),
    };
    Some(of_limit(context, limit, text))
}

/// A healthy task is never the root: the root is then a full resource, or the SLA's own task.
fn of_bottleneck(context: &RuleContext<'_>, instance: InstanceId) -> Cause {
    let bottleneck = contention::bottleneck(context, instance);
    let own = |text| Cause::at(context, IncidentKind::Tight, instance, text);
    let cause = match context.progress(bottleneck) {
        // Without a history, nothing says that the task is healthy.
        Progress::Running { since, .. } if context.predictions.of(bottleneck).usual.is_none() => {
            let text =
                catalogue::still_running(&name(context, bottleneck), &length(context.now - since));
            return Cause::at(context, IncidentKind::Tight, bottleneck, text)
                .afterwards(catalogue::had_little_time());
        }
        Progress::Waiting { .. } => match of_wait(context, bottleneck) {
            wait if wait.kind != IncidentKind::Tight => return wait,
            wait => own(wait.text),
        },
        _ => own(catalogue::little_time()),
    };
    let mut limits = contention::limits_on_path(context, instance).into_iter();
    match limits.find(|limit| contention::is_saturated(context, limit)) {
        Some(limit) => {
            let text = catalogue::shared_resource_full(&limit_name(&limit));
            of_limit(context, &limit, text)
        }
        None => cause.afterwards(catalogue::had_little_time()),
    }
}

/// A pool or queue for which a task has to wait.
fn of_limit(context: &RuleContext<'_>, limit: &Limit, text: Text) -> Cause {
    let (cause, shown) =
        (Cause::new(IncidentKind::Slots, limit_root(limit), text), limit_name(limit));
    let cause = match limit {
        // More slots or a boost can make things worse, so only a simulation may advise them.
        Limit::Pool(_) => cause.afterwards(catalogue::pool_was_busy(&shown)),
        Limit::Queue(_) => cause.afterwards(catalogue::queue_was_busy(&shown)),
    };
    match contention::is_saturated(context, limit) {
        true => cause.with_remedy(catalogue::slow_each_other(&shown)),
        false => cause,
    }
}

pub fn limit_root(limit: &Limit) -> String {
    let kind = if matches!(limit, Limit::Pool(_)) { "pool" } else { "queue" };
    format!("{kind}:{}", limit_name(limit))
}

/// The catch-all queue is called `shared`.
pub fn limit_name(limit: &Limit) -> &str {
    match limit {
        Limit::Queue(name) if name == ANY_QUEUE => "shared",
        Limit::Pool(name) | Limit::Queue(name) => name,
    }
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
    let name = format!("{}/{}", failed.workflow, failed.task);
    Cause {
        tick: Some(failed.tick),
        run: Some(failed.run),
        owner: failed.owner.clone(),
        began_at: Some(failed.ended_at),
        ..of_ending(context, name, failed.state, Some(failed))
    }
}

/// Why an instance that has failed or is waiting does not run.
pub fn of_progress(context: &RuleContext<'_>, instance: InstanceId) -> Cause {
    let Progress::Ended { ending, at } = context.progress(instance) else {
        return of_wait(context, instance);
    };
    Cause {
        tick: Some(context.tick(instance)),
        run: context.run_key(instance),
        owner: context.owner(instance),
        began_at: Some(at),
        ..of_ending(context, name(context, instance), ending, context.failure_of(instance))
    }
}

/// Returns the instance's queue, if it is full and its pools are not.
pub fn full_queue(context: &RuleContext<'_>, instance: InstanceId) -> Option<QueueId> {
    let queue =
        context.plan.queue_of(instance).filter(|_| full_pool(context, instance).is_none())?;
    let slots = context.plan.queue(queue).slots;
    (slots > 0 && context.snapshot.dispatcher.queue_in_use(queue) >= slots).then_some(queue)
}

fn full_pool<'a>(context: &RuleContext<'a>, instance: InstanceId) -> Option<&'a str> {
    let mut pools = context.plan.pools_of(instance).iter();
    let full = pools.find(|&&(pool, slots)| {
        context.snapshot.dispatcher.pool_in_use(pool) + slots > context.plan.pool(pool).slots
    });
    full.map(|&(pool, _)| &*context.plan.pool(pool).name)
}

pub fn name(context: &RuleContext<'_>, instance: InstanceId) -> String {
    let (workflow, task) = context.names(instance);
    format!("{workflow}/{task}")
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
    let remedy = catalogue::clear_when_fixed(&name);
    let (text, past_text) = match (state, diagnosis) {
        (InstanceState::Cancelled, _) => {
            let text = catalogue::cancelled(&name);
            return Cause::new(IncidentKind::Cancelled, name, text).with_remedy(remedy);
        }
        (InstanceState::Blocked, _) => {
            let text = catalogue::upstream_failed(&name);
            return Cause::new(IncidentKind::Stuck, name, text);
        }
        _ if has_timed_out => (catalogue::timed_out(&name), catalogue::did_time_out(&name)),
        (_, Some(why)) => {
            (catalogue::failed_because(&name, &why), catalogue::did_fail_because(&name, &why))
        }
        (_, None) => (catalogue::failed(&name), catalogue::did_fail(&name)),
    };
    Cause::new(IncidentKind::Failed, name, text).afterwards(past_text).with_remedy(remedy)
}

fn of_wait(context: &RuleContext<'_>, instance: InstanceId) -> Cause {
    let (name, workflow) = (name(context, instance), context.names(instance).0);
    let outside =
        |kind, root, text| Cause { owner: context.owner(instance), ..Cause::new(kind, root, text) };
    if context.snapshot.graph.run_of(instance).settings.paused {
        let text = catalogue::workflow_paused(&workflow);
        return outside(IncidentKind::Paused, format!("workflow:{workflow}"), text)
            .afterwards(catalogue::was_paused(&workflow))
            .with_remedy(catalogue::resume_workflow(&workflow));
    }
    let has_ticked = context.tick(instance) <= context.now;
    if let (true, [Obstacle::MissingRun { workflow, task, ds }, ..]) =
        (has_ticked, context.plan.obstacles(instance))
    {
        let text = catalogue::needs_missing_run(&name, &workflow, &task, &ds);
        let command = landfall_engine::missing_runs_command(workflow, *ds);
        let remedy = catalogue::run_with_command(&command);
        return outside(IncidentKind::Stuck, format!("{workflow}/{task}"), text)
            .with_remedy(remedy);
    }
    let is_held = context.predictions.of(instance).blocked_by == Some(instance);
    if is_held
        && context.plan.queue_of(instance).is_some_and(|queue| context.plan.queue(queue).slots == 0)
    {
        let queue = &context.snapshot.graph.task(instance).queue;
        let text = catalogue::no_worker_for_queue(&queue, &name);
        let remedy = catalogue::start_worker(&queue);
        return outside(IncidentKind::Stuck, format!("queue:{queue}"), text).with_remedy(remedy);
    }
    // Avoid `Dispatcher::waiting` for a full pool or queue, since it counts all waiting instances.
    if !is_held && context.due.binary_search(&instance).is_ok() {
        if let Some(pool) = full_pool(context, instance) {
            let text = catalogue::waits_for_pool(&name, &pool);
            return of_limit(context, &Limit::Pool(pool.to_owned()), text);
        }
        if let Some(queue) = full_queue(context, instance) {
            let limit = Limit::Queue(context.plan.queue(queue).name.clone());
            return of_limit(context, &limit, catalogue::waits_for_worker(&name));
        }
    }
    let text = match context.snapshot.why(instance).unwrap_or(Why::Starting) {
        Why::Tick { .. } => catalogue::schedule_too_late(&workflow, &name),
        Why::RetryDelay { .. } | Why::Deferred { .. } | Why::Starting => catalogue::little_time(),
        why => catalogue::not_started_because(&name, &catalogue::message(&why.to_string())),
    };
    Cause::at(
        context,
        if is_held { IncidentKind::Stuck } else { IncidentKind::Tight },
        instance,
        text,
    )
}
