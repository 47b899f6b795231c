//! Every SLA that is still owed, judged and explained as alerts would judge and explain it.

use std::collections::{HashMap, HashSet};

use landfall_scheduler::dispatch::{Ending, Progress};
use landfall_scheduler::plan::{InstanceId, RunId};
use landfall_scheduler::time::Moment;
use landfall_store::RunKey;

use super::case::Case;
use super::risks::{odds, promises};
use super::{Judge, Situation, cause};

#[derive(Clone, Debug)]
pub struct Standing {
    pub workflow: String,
    pub task: String,
    pub owner: Option<String>,
    /// `None` until its tick.
    pub run: Option<RunKey>,
    pub scheduled_at: Moment,
    pub deadline: Moment,
    pub importance: u8,
    pub verdict: Verdict,
    /// Of being on time.
    pub chance: Option<f64>,
    /// The 10th, 50th and 90th percentile. `None` if it cannot land as things are.
    pub end: Option<[Moment; 3]>,
    /// Unless it is on track or a guess.
    pub cause: Option<RootCause>,
}

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// It will not land unless someone acts.
    Stuck,
    /// Its deadline has passed.
    Overdue,
    AtRisk,
    /// Some task that it needs has no history.
    Guess,
    OnTrack,
}

#[derive(Clone, Debug)]
pub struct RootCause {
    /// `workflow/task`, or a kind and a name, such as `pool:warehouse`.
    pub root: String,
    /// The run in which that task is in trouble.
    pub run: Option<RunKey>,
    pub text: String,
    pub remedy: Option<String>,
}

impl RootCause {
    /// Its workflow and task, if the root is one. A file's path is not.
    pub fn task(&self) -> Option<(&str, &str)> {
        self.root.split_once('/').filter(|_| self.text.contains(&self.root))
    }
}

/// Those of the runs that have been made, and of each workflow's next.
pub fn standings(situation: Situation<'_>) -> Vec<Standing> {
    let judge = Judge::default();
    let case = &Case::new(situation, &judge);
    let mut runs = HashMap::<&str, Vec<RunId>>::new();
    for run in case.plan.runs().filter(|&run| case.snapshot.key_of(run).is_some()) {
        runs.entry(&case.snapshot.graph.run(run).workflow.name).or_default().push(run);
    }
    let rooted = |cause: cause::Cause| RootCause {
        run: cause.root.split_once('/').and_then(|(workflow, task)| {
            let planned = runs.get(workflow).and_then(|runs| troubled_run(case, runs, task));
            planned.or_else(|| Some(case.latest_setback(workflow, task)?.run))
        }),
        root: cause.root,
        text: cause.text.english,
        remedy: cause.remedy.map(|remedy| remedy.english),
    };
    let (mut next_ticks, mut listed, mut all) = (HashMap::new(), HashSet::new(), Vec::new());
    for (instance, deadline) in promises(case) {
        let (workflow, task) = case.names(instance);
        let (run, tick) = (case.run_key(instance), case.plan.tick(case.plan.run_of(instance)));
        let is_later = run.is_none() && *next_ticks.entry(workflow).or_insert(tick) != tick;
        let is_over = match case.progress(instance) {
            // One that is also overdue is told from the records, which know of later runs.
            Progress::Ended { ending, .. } => !ending.is_failure() || deadline < case.now,
            _ => false,
        };
        if is_later || is_over {
            continue;
        }
        let odds = odds(case, instance, deadline);
        let verdict = match odds {
            _ if case.foresight.of(instance).doomed_by.is_some() => Verdict::Stuck,
            _ if deadline < case.now => Verdict::Overdue,
            Some(odds) if odds.is_bad(case, deadline) => Verdict::AtRisk,
            Some(odds) if odds.is_founded => Verdict::OnTrack,
            _ => Verdict::Guess,
        };
        listed.insert((run, task));
        all.push(Standing {
            workflow: workflow.to_owned(),
            task: task.to_owned(),
            owner: case.snapshot.graph.task(instance).owner.clone(),
            run,
            scheduled_at: tick,
            deadline,
            importance: case.plan.promise(instance).map_or(1, |promise| promise.importance),
            verdict,
            chance: odds.map(|odds| odds.chance),
            end: odds.and_then(|odds| odds.end),
            cause: (verdict < Verdict::Guess)
                .then(|| rooted(cause::of_lateness(case, instance, deadline))),
        });
    }
    for miss in case.records.misses.iter().filter(|miss| miss.landed_at.is_none()) {
        let Some(setback) = case.setback(miss.run, &miss.task) else { continue };
        if case.is_superseded(setback) || listed.contains(&(Some(miss.run), &miss.task)) {
            continue;
        }
        let workflow = case.snapshot.project.definitions.workflows.get(&miss.workflow);
        let task = workflow.and_then(|it| it.tasks.iter().find(|task| task.name == miss.task));
        all.push(Standing {
            workflow: miss.workflow.clone(),
            task: miss.task.clone(),
            owner: miss.owner.clone(),
            run: Some(miss.run),
            scheduled_at: miss.tick,
            deadline: miss.deadline,
            importance: task.and_then(|task| task.sla).map_or(1, |sla| sla.importance),
            verdict: Verdict::Stuck,
            chance: Some(0.0),
            end: None,
            cause: Some(rooted(cause::of_setback(case, setback))),
        });
    }
    all
}

/// The earliest of a workflow's runs in which a task has yet to succeed.
fn troubled_run(case: &Case<'_>, runs: &[RunId], task: &str) -> Option<RunKey> {
    let is_troubled = |instance: InstanceId| {
        case.names(instance).1 == task
            && !matches!(case.progress(instance), Progress::Ended { ending: Ending::Succeeded, .. })
    };
    let troubled = runs.iter().filter(|&&run| case.plan.instances_of(run).any(is_troubled));
    case.snapshot.key_of(*troubled.min_by_key(|&&run| case.plan.tick(run))?)
}
