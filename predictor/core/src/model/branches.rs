//! Which tasks of a workflow are skipped together, and on which days.
//!
//! A sample repeats the skips of a past run, which keeps the arms of a branch exclusive. Tasks
//! whose skips follow the calendar repeat a run of the same kind of day.

use std::collections::BTreeMap;

use super::days::{CalendarFeature, Day};
use super::{Models, TaskKey};

/// How many runs a task's skips are kept for.
pub const WINDOW: u32 = 128;
/// In runs.
const HALF_LIFE: f32 = 20.0;
/// Both parameters of the beta prior on a chance. Under 1, it favours "always" and "never".
const PRIOR: f64 = 0.3;
/// The log Bayes factor by which the calendar must beat one chance for all days.
const MIN_EVIDENCE: f64 = 2.0;

/// What a task's skips depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Factor {
    Chance,
    Calendar(CalendarFeature),
    Hour,
}

/// Tasks of one workflow whose skips are drawn together.
#[derive(Debug)]
pub struct Branch {
    pub tasks: Vec<TaskKey>,
    factor: Factor,
    past: Vec<PastRun>,
}

#[derive(Debug)]
struct PastRun {
    number: u32,
    day: Day,
    weight: f32,
    /// By task of the branch.
    is_skipped: Vec<bool>,
}

impl Models {
    /// The branches of the workflow to which a task belongs.
    pub(crate) fn branches(&self, task: TaskKey) -> Vec<Branch> {
        let workflow = self.workflow_of(task);
        let runs = || workflow.runs.iter().rev().take(WINDOW as usize);
        let mut by_factor = BTreeMap::<Factor, Vec<(TaskKey, Vec<Option<bool>>)>>::new();
        for &task in &workflow.skipped_tasks {
            let skips: Vec<_> = runs().map(|run| self.was_skipped(task, run.number)).collect();
            let known = runs().zip(&skips).filter_map(|(run, skip)| Some((run.day, (*skip)?)));
            if skips.contains(&Some(true)) {
                let factor = Factor::best_for(&known.collect::<Vec<_>>());
                by_factor.entry(factor).or_default().push((task, skips));
            }
        }
        let branches = by_factor.into_iter().map(|(factor, members)| {
            let is_decided =
                |&(age, _): &(usize, _)| members.iter().any(|own| own.1[age].is_some());
            let past = runs().enumerate().filter(is_decided).map(|(age, run)| PastRun {
                number: run.number,
                day: run.day,
                weight: (-(age as f32) / HALF_LIFE).exp2(),
                // The arm that was taken may have failed, or may still be running.
                is_skipped: members.iter().map(|own| own.1[age] == Some(true)).collect(),
            });
            Branch {
                tasks: members.iter().map(|own| own.0).collect(),
                factor,
                past: past.collect(),
            }
        });
        branches.collect()
    }

    /// `None` if the task has neither succeeded nor been skipped in the run with this number.
    pub(crate) fn was_skipped(&self, task: TaskKey, run: u32) -> Option<bool> {
        let model = self.model_of(task);
        match model.duration.history.values().iter().any(|value| value.run() == run) {
            true => Some(false),
            false => model.skipped_runs.contains(&run).then_some(true),
        }
    }
}

impl Branch {
    /// Returns each way in which a run may go, as skips by task, with its weight. `known` has what
    /// the run has shown so far.
    pub fn outcomes(
        &self,
        day: Day,
        run: Option<u32>,
        known: &[Option<bool>],
    ) -> Vec<(&[bool], f32)> {
        let agrees = |past: &&PastRun| {
            let mut both = known.iter().zip(&past.is_skipped);
            Some(past.number) != run && both.all(|(now, then)| now.is_none_or(|now| now == *then))
        };
        let is_alike =
            |past: &&PastRun| self.factor.category(past.day) == self.factor.category(day);
        let possible = || self.past.iter().filter(agrees);
        let has_alike = possible().any(|past| is_alike(&past));
        let mut outcomes = BTreeMap::<&[bool], f32>::new();
        for past in possible().filter(|past| !has_alike || is_alike(past)) {
            *outcomes.entry(&past.is_skipped).or_default() += past.weight;
        }
        outcomes.into_iter().collect()
    }
}

impl Factor {
    fn best_for(skips: &[(Day, bool)]) -> Self {
        let factors = CalendarFeature::ALL.map(Self::Calendar).into_iter().chain([Self::Hour]);
        let first = (Self::Chance, Self::Chance.evidence(skips) + MIN_EVIDENCE);
        let scored = factors.map(|factor| (factor, factor.evidence(skips)));
        scored.fold(first, |best, next| if next.1 > best.1 { next } else { best }).0
    }

    /// The log probability of the skips, if each category has a chance of its own.
    fn evidence(self, skips: &[(Day, bool)]) -> f64 {
        let mut counts = [[0.0; 2]; 256];
        let logs = skips.iter().map(|&(day, is_skipped)| {
            let own = &mut counts[usize::from(self.category(day))];
            let chance = (own[usize::from(is_skipped)] + PRIOR) / (own[0] + own[1] + 2.0 * PRIOR);
            own[usize::from(is_skipped)] += 1.0;
            chance.ln()
        });
        logs.sum()
    }

    fn category(self, day: Day) -> u8 {
        match self {
            Self::Chance => 0,
            Self::Calendar(feature) => day.category(feature),
            Self::Hour => day.hour,
        }
    }
}
