//! The status and cause of every open SLA, by the same rules as alerts.

use std::collections::{HashMap, HashSet};

use landfall_model::state::InstanceState;
use landfall_model::time::Moment;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::{InstanceId, RunId};
use landfall_store::RunKey;

use super::context::RuleContext;
use super::risks::{estimate, sla_deadlines};
use super::{RuleEvaluator, RuleInput, cause};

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
    /// The 10th, 50th and 90th percentile. `None` if the task is blocked.
    pub end: Option<[Moment; 3]>,
    /// `None` if the verdict is `OnTrack` or `Guess`.
    pub cause: Option<RootCause>,
}

/// Ordered from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// The task will not land without intervention.
    Stuck,
    /// The deadline has passed.
    Overdue,
    AtRisk,
    /// The task or an upstream task has no history.
    Guess,
    OnTrack,
}

#[derive(Clone, Debug)]
pub struct RootCause {
    /// `workflow/task`, or a kind and a name, such as `pool:warehouse`.
    pub root: String,
    /// The run in which the root task is late or failed.
    pub run: Option<RunKey>,
    pub text: String,
    pub remedy: Option<String>,
}

impl RootCause {
    /// Returns the workflow and task, unless the root is a path such as `file:bin/load.sh`.
    pub fn task(&self) -> Option<(&str, &str)> {
        let is_path = matches!(self.root.split_once(':'), Some(("file" | "program" | "secret", _)));
        self.root.split_once('/').filter(|_| !is_path)
    }
}

/// Returns the open SLAs of all created runs, and of each workflow's next run.
pub fn sla_statuses(input: RuleInput<'_>) -> Vec<SlaStatus> {
    let evaluator = RuleEvaluator::default();
    let context = &RuleContext::new(input, &evaluator);
    let mut runs = HashMap::<&str, Vec<RunId>>::new();
    for run in context.plan.runs().filter(|&run| context.snapshot.key_of(run).is_some()) {
        runs.entry(&context.snapshot.graph.run(run).workflow.name).or_default().push(run);
    }
    let to_root_cause = |cause: cause::Cause| RootCause {
        run: cause.root.split_once('/').and_then(|(workflow, task)| {
            let planned =
                runs.get(workflow).and_then(|runs| first_unsuccessful_run(context, runs, task));
            planned.or_else(|| Some(context.latest_failure(workflow, task)?.run))
        }),
        root: cause.root,
        text: cause.text.english,
        remedy: cause.remedy.map(|remedy| remedy.english),
    };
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
        if is_later || is_over {
            continue;
        }
        let estimate = estimate(context, instance, deadline);
        let verdict = match estimate {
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
            cause: (verdict < Verdict::Guess)
                .then(|| to_root_cause(cause::of_lateness(context, instance, deadline))),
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
            cause: Some(to_root_cause(cause::of_failure(context, failed))),
        });
    }
    all
}

/// The earliest of a workflow's runs in which a task has yet to succeed.
fn first_unsuccessful_run(context: &RuleContext<'_>, runs: &[RunId], task: &str) -> Option<RunKey> {
    let is_unsuccessful = |instance: InstanceId| {
        context.names(instance).1 == task
            && !matches!(
                context.progress(instance),
                Progress::Ended { ending: InstanceState::Success, .. }
            )
    };
    let unsuccessful =
        runs.iter().filter(|&&run| context.plan.instances_of(run).any(is_unsuccessful));
    context.snapshot.key_of(*unsuccessful.min_by_key(|&&run| context.plan.tick(run))?)
}
