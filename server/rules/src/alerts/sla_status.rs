//! The status and cause of every open SLA, by the same rules as alerts.

use std::collections::{HashMap, HashSet};

use landfall_alerting::Text;
use landfall_model::time::Moment;
use landfall_scheduler::dispatch::Progress;
use landfall_store::{Incident, IncidentKey, RunKey};

use super::cause::{self, Cause};
use super::context::RuleContext;
use super::estimate::{estimate, sla_deadlines};
use super::{Incidents, RuleEvaluator, RuleInput, briefing};

#[derive(Clone, Debug)]
pub struct SlaStatus {
    pub workflow: String,
    pub task: String,
    pub owner: Option<String>,
    /// `None` before the run is created.
    pub run: Option<RunKey>,
    pub scheduled_at: Moment,
    pub deadline: Moment,
    pub importance: u8,
    pub verdict: Verdict,
    pub on_time_probability: Option<f64>,
    /// The 10th, 50th and 90th percentile. If the task is stuck, they assume the usual repair time.
    pub end: Option<[Moment; 3]>,
    /// The latest time at which mending the failure before it still saves the SLA. May be past.
    pub mend_by: Option<Moment>,
    /// `None` if the verdict is `OnTrack` or `Guess`.
    pub cause: Option<RootCause>,
}

/// Ordered from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// The task will not land without intervention.
    Stuck,
    /// The task's own workflow is paused, and will not resume in time by itself.
    Paused,
    /// The deadline has passed.
    Overdue,
    AtRisk,
    /// The task or an upstream task has no history.
    Guess,
    OnTrack,
}

#[derive(Clone, Debug, Default)]
pub struct RootCause {
    /// `workflow/task`, or a kind and a name, such as `pool:warehouse`.
    pub root: String,
    /// The run in which the root task is late or failed.
    pub run: Option<RunKey>,
    /// `None` if no stored incident has this cause.
    pub incident: Option<IncidentKey>,
    pub text: Text,
    /// Who is dealing with it, as a sentence.
    pub handling: Option<Text>,
    pub remedy: Option<Text>,
}

/// The state of an SLA before its deadline.
#[derive(Clone, Debug)]
pub struct UpcomingSla {
    pub workflow: String,
    pub task: String,
    pub tables: Vec<String>,
    pub owner: Option<String>,
    pub run: Option<RunKey>,
    pub deadline: Moment,
    /// `None` if the forecast is unreliable.
    pub on_time_probability: Option<f64>,
    /// The 10th, 50th and 90th percentile. `None` if unreliable, or if no end can be forecast.
    pub end: Option<[Moment; 3]>,
    pub is_at_risk: bool,
    /// The cause in English, if the SLA is at risk.
    pub cause: Option<String>,
}

impl RootCause {
    fn of(cause: Cause, incident: Option<&Incident>) -> Self {
        let incident = incident.filter(|incident| incident.root == cause.root);
        let handled = incident.filter(|incident| cause::is_event(incident.kind));
        Self {
            root: cause.root,
            run: cause.run,
            incident: incident.map(|incident| incident.id),
            text: cause.text,
            handling: handled.map(briefing::handling).filter(|text| !text.english.is_empty()),
            remedy: cause.remedy,
        }
    }

    /// Returns the workflow and task, unless the root is a path such as `file:bin/load.sh`.
    pub fn task(&self) -> Option<(&str, &str)> {
        let is_path = matches!(self.root.split_once(':'), Some(("file" | "program" | "secret", _)));
        self.root.split_once('/').filter(|_| !is_path)
    }
}

/// Returns the open SLAs of all created runs, and of each workflow's next run. `incidents` are the
/// stored ones, which may be a moment older than the input.
pub fn sla_statuses(input: RuleInput<'_>, mut incidents: Incidents) -> Vec<SlaStatus> {
    let evaluator = RuleEvaluator::default();
    let context = &RuleContext::new(input, &evaluator);
    incidents.look_for_setbacks(context);
    let to_root_cause =
        |cause, name| RootCause::of(cause, incidents.set.cause_of(&name).map(|found| found.0));
    let (mut next_ticks, mut listed, mut all) = (HashMap::new(), HashSet::new(), Vec::new());
    for (instance, deadline) in sla_deadlines(context) {
        let (workflow, task) = context.names(instance);
        let (run, tick) = (context.run_key(instance), context.tick(instance));
        let is_later = run.is_none() && *next_ticks.entry(workflow).or_insert(tick) != tick;
        let is_over = match context.progress(instance) {
            // Overdue failures are added below from the records, which include later runs.
            Progress::Ended { ending, .. } => !ending.is_failure() || deadline < context.now,
            _ => false,
        };
        let is_redone =
            context.failure_of(instance).is_some_and(|failure| context.is_redone(failure));
        if is_later || is_over || is_redone {
            continue;
        }
        let estimate = estimate(context, instance, deadline);
        let run_id = context.plan.run_of(instance);
        let is_paused = context.snapshot.pause_of(run_id).is_some()
            && context.snapshot.resumption(run_id).is_none_or(|at| at >= deadline);
        let verdict = match estimate {
            _ if is_paused => Verdict::Paused,
            _ if context.predictions.of(instance).blocked_by.is_some() => Verdict::Stuck,
            _ if deadline < context.now => Verdict::Overdue,
            Some(estimate) if estimate.is_at_risk(context, deadline) => Verdict::AtRisk,
            Some(estimate) if estimate.is_reliable => Verdict::OnTrack,
            _ => Verdict::Guess,
        };
        listed.insert((run, task));
        all.push(SlaStatus {
            workflow: workflow.to_owned(),
            task: task.to_owned(),
            owner: context.snapshot.graph.task(instance).owner.clone(),
            run,
            scheduled_at: tick,
            deadline,
            importance: context.plan.sla_deadline(instance).map_or(1, |sla| sla.importance),
            verdict,
            on_time_probability: estimate.map(|estimate| estimate.on_time_probability),
            end: estimate.and_then(|estimate| estimate.end),
            mend_by: context.predictions.of(instance).mend_by.filter(|_| verdict == Verdict::Stuck),
            cause: (verdict < Verdict::Guess).then(|| {
                to_root_cause(
                    incidents.cause_of(context, instance, deadline),
                    context.instance_name(instance),
                )
            }),
        });
    }
    for miss in context.records.misses.iter().filter(|miss| miss.landed_at.is_none()) {
        let Some(failed) = context.failed_instance(miss.run, &miss.task) else { continue };
        if context.is_superseded(failed) || listed.contains(&(Some(miss.run), &miss.task)) {
            continue;
        }
        let workflow = context.snapshot.project.definitions.workflows.get(&miss.workflow);
        let task =
            workflow.and_then(|workflow| workflow.tasks.iter().find(|task| task.name == miss.task));
        all.push(SlaStatus {
            workflow: miss.workflow.clone(),
            task: miss.task.clone(),
            owner: miss.owner.clone(),
            run: Some(miss.run),
            scheduled_at: miss.tick,
            deadline: miss.deadline,
            importance: task.and_then(|task| task.sla).map_or(1, |sla| sla.importance),
            verdict: Verdict::Stuck,
            on_time_probability: Some(0.0),
            end: None,
            mend_by: None,
            cause: Some(to_root_cause(
                cause::of_failure(context, failed),
                (miss.workflow.clone(), miss.task.clone(), miss.tick),
            )),
        });
    }
    all
}

/// Returns the open SLAs whose deadline is ahead, evaluated by the same rules as alerts.
pub fn upcoming_slas(input: RuleInput<'_>, incidents: &Incidents) -> Vec<UpcomingSla> {
    let evaluator = RuleEvaluator::default();
    let context = &RuleContext::new(input, &evaluator);
    let open = sla_deadlines(context).filter(|&(instance, deadline)| {
        let progress = context.progress(instance);
        deadline >= context.now
            && !matches!(progress, Progress::Ended { ending, .. } if !ending.is_failure())
    });
    let upcoming_slas = open.map(|(instance, deadline)| {
        let (workflow, task) = context.names(instance);
        let estimate =
            estimate(context, instance, deadline).filter(|estimate| estimate.is_reliable);
        let is_at_risk = estimate.is_some_and(|estimate| estimate.is_at_risk(context, deadline));
        UpcomingSla {
            workflow: workflow.to_owned(),
            task: task.to_owned(),
            tables: context.snapshot.project.tables().names_written_by(workflow, task),
            owner: context.owner(instance),
            run: context.run_key(instance),
            deadline,
            on_time_probability: estimate.map(|estimate| estimate.on_time_probability),
            end: estimate.and_then(|estimate| estimate.end),
            is_at_risk,
            cause: is_at_risk.then(|| incidents.cause_of(context, instance, deadline).text.english),
        }
    });
    upcoming_slas.collect()
}
