//! Ranks single changes by the misses that they would have saved on recorded nights.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use landfall_model::time::Moment;
use landfall_scheduler::workflow::Prioritize;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::recording::{Outcome, Recording};
use super::rerun::{Change, NightRerun, RESOURCE_GROWTH};
use crate::limit::Limit;

/// How many tasks are tried for each kind of change: as many as this many simulated instances
/// allow, within the bounds.
const TASK_BUDGET: usize = 2_000_000;
const MIN_TASKS: usize = 5;
const MAX_TASKS: usize = 40;
const MAX_LIMITS: usize = 4;
/// The growth that is tried for a pool or a queue.
const GROWTH: [f64; 3] = [0.25, 0.5, 1.0];
/// Of the sizes tried, the smallest that saves this share of the most is listed.
const ENOUGH: f64 = 0.9;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum Improvement {
    NeverFails {
        task: String,
    },
    TwiceAsFast {
        task: String,
    },
    LargerPool {
        pool: String,
        slots: u32,
        more: u32,
    },
    MoreWorkers {
        queue: String,
        slots: u32,
        more: u32,
    },
    /// A resource that tasks share has `factor` times its capacity.
    LargerResource {
        resource: String,
        factor: f32,
    },
    ForecastPriorities,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Saving {
    #[serde(flatten)]
    pub improvement: Improvement,
    /// The owner of the task that would change.
    pub owner: Option<String>,
    /// The misses that it would have saved, less those that it would have caused.
    pub saved: i64,
    /// The same, with each SLA counted by its importance.
    pub saved_importance: i64,
    /// True if no night had so many slots, so tasks may slow down more than in the replay.
    pub beyond_seen_load: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Improvements {
    pub nights: usize,
    /// The misses on those nights.
    pub missed: usize,
    /// The share of outcomes that a replay with no change gets right. Null if none was replayed.
    pub fidelity: Option<f64>,
    /// The best first. Each was replayed alone, so their savings do not add up.
    pub savings: Vec<Saving>,
}

impl Improvement {
    /// A phrase with names in backticks.
    pub fn describe(&self) -> String {
        match self {
            Self::NeverFails { task } => format!("`{task}` never fails"),
            Self::TwiceAsFast { task } => format!("`{task}` is twice as fast"),
            Self::LargerPool { pool, slots, more } => {
                format!("pool `{pool}` has {} slots, not {slots}", slots + more)
            }
            Self::MoreWorkers { queue, slots, more } => {
                format!("queue `{queue}` has {} worker slots, not {slots}", slots + more)
            }
            Self::LargerResource { resource, factor } => {
                format!(
                    "what is behind {resource} has {:.0}% more capacity",
                    (factor - 1.0) * 100.0
                )
            }
            Self::ForecastPriorities => "the project has `prioritize: forecast`".to_owned(),
        }
    }
}

impl Recording<'_> {
    pub(super) fn improvements(&self, outcomes: &[Outcome]) -> Improvements {
        let mut nights = BTreeMap::<usize, Vec<&Outcome>>::new();
        for sla in outcomes {
            nights.entry(self.instances[sla.instance].night).or_default().push(sla);
        }
        let misses: Vec<&Outcome> = outcomes.iter().filter(|sla| !sla.is_met()).collect();
        let mut all =
            Improvements { nights: nights.len(), missed: misses.len(), ..Default::default() };
        if misses.is_empty() {
            return all;
        }
        let size: usize = nights.keys().map(|&night| self.nights[night].instances.len()).sum();
        let changes = self.candidates(&misses, (TASK_BUDGET / size).clamp(MIN_TASKS, MAX_TASKS));
        let results =
            nights.par_iter().filter_map(|(&night, slas)| self.replay(night, slas, &changes));
        let (mut reproduced, mut saved) = (0, vec![[0; 2]; changes.len()]);
        for (right, by_change) in results.collect::<Vec<_>>() {
            reproduced += right;
            for (sum, own) in saved.iter_mut().zip(by_change) {
                *sum = [sum[0] + own[0], sum[1] + own[1]];
            }
        }
        let last_night = nights.keys().next_back().copied().unwrap_or_default();
        let results: Vec<_> = changes.into_iter().zip(saved).collect();
        for sizes in results.chunk_by(|one, other| is_same_limit(one.0, other.0)) {
            let most = sizes.iter().map(|(_, saved)| saved[0]).max().unwrap_or(0);
            let enough = sizes.iter().find(|(_, saved)| saved[0] as f64 >= most as f64 * ENOUGH);
            if let Some(&(change, [saved, saved_importance])) = enough.filter(|_| most > 0) {
                let (improvement, owner) = self.improvement(change, last_night);
                let beyond_seen_load = matches!(change, Change::MoreSlots(limit, more) if {
                    let mut sizes = self.nights.iter().map(|night| night.slots[limit]);
                    sizes.all(|seen| seen < Some(self.slots(limit, last_night) + more))
                });
                all.savings.push(Saving {
                    improvement,
                    owner,
                    saved,
                    saved_importance,
                    beyond_seen_load,
                });
            }
        }
        all.savings.sort_by_key(|saving| Reverse((saving.saved, saving.saved_importance)));
        Improvements { fidelity: Some(reproduced as f64 / outcomes.len() as f64), ..all }
    }

    /// The changes with which a miss would have been met, each with its landing, earliest first.
    pub(super) fn rescues(&self, miss: &Outcome) -> Vec<(Improvement, Option<String>, Moment)> {
        let night = self.instances[miss.instance].night;
        let Some(rerun) = NightRerun::new(self, night) else { return Vec::new() };
        let changes = self.candidates(&[miss], MIN_TASKS).into_par_iter();
        let rescues = changes.filter_map(|change| {
            let end = rerun.ends_with(change, &[miss.instance])?[0]?;
            (end <= miss.deadline).then_some((change, end))
        });
        let mut rescues: Vec<(Change, Moment)> = rescues.collect();
        rescues.dedup_by(|larger, smaller| is_same_limit(larger.0, smaller.0));
        rescues.sort_by_key(|&(change, end)| (!matches!(change, Change::NeverFails(_)), end));
        let described = rescues.into_iter().map(|(change, end)| {
            let (improvement, owner) = self.improvement(change, night);
            (improvement, owner, end)
        });
        described.collect()
    }

    /// Returns how many outcomes the unchanged night reproduces, and what each change saves.
    fn replay(
        &self,
        night: usize,
        slas: &[&Outcome],
        changes: &[Change],
    ) -> Option<(usize, Vec<[i64; 2]>)> {
        let rerun = NightRerun::new(self, night)?;
        let meets = |sla: &Outcome, end: Option<Moment>| end.is_some_and(|end| end <= sla.deadline);
        let right =
            slas.iter().filter(|sla| meets(sla, rerun.baseline(sla.instance)) == sla.is_met());
        let instances: Vec<usize> = slas.iter().map(|sla| sla.instance).collect();
        let saved = changes.iter().map(|&change| {
            let ends = rerun.ends_with(change, &instances).unwrap_or_default();
            slas.iter().zip(ends).fold([0; 2], |[count, weighted], (sla, end)| {
                let before = self.instances[sla.instance].done_at();
                let gain = i64::from(meets(sla, end)) - i64::from(meets(sla, before));
                [count + gain, weighted + gain * i64::from(self.task_of(sla.instance).importance())]
            })
        });
        Some((right.count(), saved.collect()))
    }

    /// The changes worth trying: to the tasks and limits that took up most of the misses' critical
    /// paths, and to the tasks that used most of those limits.
    fn candidates(&self, misses: &[&Outcome], tasks: usize) -> Vec<Change> {
        let [mut failing, mut running, mut waiting] =
            [(); 3].map(|()| BTreeMap::<usize, f64>::new());
        let mut waited_nights = BTreeMap::<(usize, usize), f64>::new();
        for miss in misses {
            let late = (miss.landed_at.unwrap_or(self.as_of) - miss.deadline).as_seconds();
            for step in self.critical_path(miss.instance) {
                let own = &self.instances[step];
                let Some(last) = own.attempts.last() else { continue };
                let share = |seconds: f64| (seconds / late).min(1.0);
                if let Some(first) = own.first_failure() {
                    let lost =
                        own.done_at().map_or(late, |_| (last.start - first.start).as_seconds());
                    *failing.entry(own.task).or_default() += share(lost);
                }
                *running.entry(own.task).or_default() += share(last.length().as_seconds() / 2.0);
                for attempt in &own.attempts {
                    let Some(limit) = attempt.limit.map(|limit| limit as usize) else { continue };
                    *waiting.entry(limit).or_default() += share(attempt.slot_wait.as_seconds());
                    *waited_nights.entry((own.night, limit)).or_default() += 1.0 / late.max(1.0);
                }
            }
        }
        for ((night, limit), weight) in waited_nights {
            let slots = f64::from(self.nights[night].slots[limit].unwrap_or(1));
            let uses = |&&own: &&usize| self.task_of(own).limits().any(|(used, _)| used == limit);
            for &holder in self.nights[night].instances.iter().filter(uses) {
                let own = &self.instances[holder];
                let seconds = own.success().map_or(0.0, |attempt| attempt.length().as_seconds());
                *running.entry(own.task).or_default() += (weight * seconds / slots / 2.0).min(0.5);
            }
        }
        running.retain(|&task, _| !self.tasks[task].waits_for_arrival);
        let mut changes = Vec::from_iter(largest(failing, tasks).map(Change::NeverFails));
        changes.extend(largest(running, tasks).map(Change::TwiceAsFast));
        let last_night = misses.iter().map(|miss| self.instances[miss.instance].night).max();
        for limit in largest(waiting, MAX_LIMITS) {
            let slots = f64::from(self.slots(limit, last_night.unwrap_or_default()));
            changes.extend(
                GROWTH.map(|growth| Change::MoreSlots(limit, (slots * growth).ceil() as u32)),
            );
        }
        changes.extend((0..self.resources.len().min(MAX_LIMITS)).map(Change::LargerResource));
        if self.definitions.is_some_and(|project| project.prioritize != Prioritize::Forecast) {
            changes.push(Change::DeadlineOrder);
        }
        changes.dedup();
        changes
    }

    /// A limit's size on the latest night, up to `night`, on which it had one.
    fn slots(&self, limit: usize, night: usize) -> u32 {
        self.nights[..=night].iter().rev().find_map(|night| night.slots[limit]).unwrap_or(1)
    }

    fn improvement(&self, change: Change, night: usize) -> (Improvement, Option<String>) {
        let name = |task: usize| self.tasks[task].full_name();
        match change {
            Change::NeverFails(task) => {
                (Improvement::NeverFails { task: name(task) }, self.tasks[task].owner())
            }
            Change::TwiceAsFast(task) => {
                (Improvement::TwiceAsFast { task: name(task) }, self.tasks[task].owner())
            }
            Change::AsUsual(..) => unreachable!("it is not among the candidates"),
            Change::MoreSlots(limit, more) => {
                let slots = self.slots(limit, night);
                match self.limits[limit].clone() {
                    Limit::Pool(pool) => (Improvement::LargerPool { pool, slots, more }, None),
                    Limit::Queue(queue) => (Improvement::MoreWorkers { queue, slots, more }, None),
                }
            }
            Change::LargerResource(resource) => {
                let resource = self.resources[resource].name.clone();
                (Improvement::LargerResource { resource, factor: RESOURCE_GROWTH }, None)
            }
            Change::DeadlineOrder => (Improvement::ForecastPriorities, None),
        }
    }
}

fn is_same_limit(one: Change, other: Change) -> bool {
    matches!((one, other), (Change::MoreSlots(one, _), Change::MoreSlots(other, _)) if one == other)
}

/// The keys with the highest scores.
fn largest(scores: BTreeMap<usize, f64>, count: usize) -> impl Iterator<Item = usize> {
    let mut scores = Vec::from_iter(scores.into_iter().filter(|score| score.1 > 0.0));
    scores.sort_by(|one, other| other.1.total_cmp(&one.1));
    scores.into_iter().take(count).map(|score| score.0)
}
