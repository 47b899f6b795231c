//! Turns the models into flat tables for one scene, so that a sample never touches a model.

use std::collections::HashMap;

use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::{InstanceId, RunId};
use landfall_scheduler::time::Millis;
use rayon::prelude::*;

use super::draws::Draw;
use crate::model::donors::{Donors, Lent};
use crate::model::together::Spread;
use crate::model::{Basis, Distribution, Models};
use crate::risk::memory_hazards;
use crate::scene::{Hazard, Scene};

/// A night unlike any past one counts as this many past runs.
const FRESH_NIGHTS: f32 = 4.0;

#[derive(Debug)]
pub struct Tables {
    /// By instance.
    pub odds: Vec<Odds>,
    pub durations: Vec<Distribution>,
    pub delays: Vec<Distribution>,
    /// By run.
    pub runs: Vec<RunTable>,
    pub running: Vec<Running>,
    pub failure_length: Distribution,
    /// The key and the probability of each hazard. The first stands for none.
    pub hazards: Vec<(u64, f32)>,
}

/// Which night is simulated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Night {
    Tonight,
    /// Any night: no features, no calendar, no known causes, and nothing learned from what has ended.
    Usual,
}

#[derive(Clone, Copy, Debug)]
pub struct Odds {
    pub key: u64,
    pub first_failure: f32,
    pub retry_failure: f32,
    pub has_delay: bool,
    /// Position in [`Tables::hazards`].
    pub hazard: u32,
}

#[derive(Debug)]
pub struct RunTable {
    pub key: u64,
    pub slow: Spread,
    pub late: Spread,
    /// The share of samples that follow a past run.
    pub donor_share: f32,
    pub donors: Donors,
    /// By donor, then position in the run: what it lends to the duration and to the start delay.
    pub lent: Vec<[Lent; 2]>,
}

/// An attempt that is under way.
#[derive(Debug)]
pub struct Running {
    pub instance: InstanceId,
    /// Its whole duration, given the time that has passed.
    pub duration: Distribution,
    /// The chance that it fails, given that it has not so far.
    pub failure: f32,
    /// The share of attempts that would have ended by now.
    pub outlasted: f32,
}

impl Tables {
    pub fn new(scene: &Scene<'_>, models: &Models, night: Night) -> Self {
        let plan = scene.plan();
        let keys = run_keys(scene);
        let instances = (0..plan.instance_count() as u32).into_par_iter().map(InstanceId);
        let ((odds, bases), (durations, delays)): ((Vec<_>, Vec<_>), (Vec<_>, Vec<_>)) = instances
            .map(|instance| {
                let (own, subject) = (&scene.instances[instance.index()], scene.subject(instance));
                let mut expected = match night {
                    Night::Tonight => models.expect(&subject),
                    Night::Usual => models.expect_usually(&subject),
                };
                if own.supposed.mended {
                    (expected.first_failure, expected.retry_failure) = (0.0, 0.0);
                }
                // Whoever set the timeout knows more than a guess from other tasks does.
                if let Some(timeout) = plan.timeout(instance)
                    && models.successes(own.task) == 0
                {
                    expected.duration =
                        expected.duration.at_most(timeout.as_seconds() as f32 / 2.0);
                }
                expected.basis.factor *= own.supposed.duration_factor;
                let run = Draw::seeded(keys[plan.run_of(instance).index()]);
                let odds = Odds {
                    key: run.of_name(&own.name).key(),
                    first_failure: expected.first_failure,
                    retry_failure: expected.retry_failure,
                    has_delay: !expected.delay.is_zero(),
                    hazard: 0,
                };
                let duration = expected.duration.scaled(own.supposed.duration_factor);
                ((odds, expected.basis), (duration, expected.delay))
            })
            .unzip();
        let runs = run_tables(scene, models, night, &keys, &bases, [&durations, &delays]);
        let (running, hazards, failure_length) =
            (Vec::new(), vec![(0, 0.0)], models.failure_length());
        let mut tables = Self { odds, durations, delays, runs, running, failure_length, hazards };
        tables.running = plan.instances().filter_map(|it| tables.under_way(scene, it)).collect();
        if night == Night::Tonight {
            scene.hazards.iter().for_each(|hazard| tables.expose(scene, hazard));
            memory_hazards(scene, models).for_each(|hazard| tables.expose(scene, &hazard));
        }
        tables
    }

    /// The chance that a known cause fails every further attempt of an instance.
    pub fn hazard(&self, instance: InstanceId) -> f32 {
        self.hazards[self.odds[instance.index()].hazard as usize].1
    }

    fn expose(&mut self, scene: &Scene<'_>, hazard: &Hazard) {
        let (number, probability) = (self.hazards.len() as u32, hazard.probability.min(1.0) as f32);
        self.hazards.push((Draw::seeded(0).of_name(&hazard.evidence).key(), probability));
        for &instance in &hazard.instances {
            let mended = scene.instances[instance.index()].supposed.mended;
            if !mended && probability > self.hazard(instance) {
                self.odds[instance.index()].hazard = number;
            }
        }
    }

    /// The duration of an instance's current or next attempt, given all that is known.
    pub fn duration(&self, scene: &Scene<'_>, instance: InstanceId) -> Distribution {
        self.running(instance).map_or_else(|| self.tonight(scene, instance), |it| it.duration)
    }

    /// The chances that an instance's current or next attempt fails or times out.
    pub fn perils(&self, scene: &Scene<'_>, instance: InstanceId) -> Perils {
        let (odds, failures) = (self.odds[instance.index()], scene.dispatcher.failures(instance));
        let (chance, hazard) = match self.running(instance) {
            Some(running) => (running.failure, 0.0),
            None => (odds.failure(failures), self.hazard(instance)),
        };
        let timeout = scene.plan().timeout(instance).map_or(0.0, |timeout| {
            self.duration(scene, instance).share_above(timeout.as_seconds() as f32)
        });
        Perils { chance, hazard, timeout: timeout as f32 }
    }

    fn running(&self, instance: InstanceId) -> Option<&Running> {
        let place = self.running.binary_search_by_key(&instance, |running| running.instance);
        Some(&self.running[place.ok()?])
    }

    /// The duration of a whole attempt, whatever time has passed.
    pub fn tonight(&self, scene: &Scene<'_>, instance: InstanceId) -> Distribution {
        let slow = self.runs[scene.plan().run_of(instance).index()].slow;
        self.durations[instance.index()].shifted(slow.mean, slow.deviation())
    }

    fn under_way(&self, scene: &Scene<'_>, instance: InstanceId) -> Option<Running> {
        let Progress::Running { failures, since } = scene.dispatcher.progress(instance) else {
            return None;
        };
        let elapsed = (scene.as_of - since).as_seconds() as f32;
        let whole = self.tonight(scene, instance);
        // Most failures come early, so surviving is good news, unless success is overdue too.
        let so_far = elapsed / whole.median().max(0.001);
        let could_fail = 0.02 + self.failure_length.share_above(so_far) as f32;
        let could_succeed = 0.02 + whole.share_above(elapsed) as f32;
        let chance = self.odds[instance.index()].failure(failures);
        let failure = chance * could_fail / (chance * could_fail + (1.0 - chance) * could_succeed);
        let outlasted = (1.0 - whole.share_above(elapsed) as f32).clamp(0.0, 1.0);
        Some(Running { instance, duration: whole.given_at_least(elapsed), failure, outlasted })
    }
}

/// The separate chances that one attempt goes wrong.
#[derive(Clone, Copy, Debug, Default)]
pub struct Perils {
    /// By the statistics.
    pub chance: f32,
    pub hazard: f32,
    pub timeout: f32,
}

impl Perils {
    pub fn any(self) -> f64 {
        let all = [self.chance, self.hazard, self.timeout];
        1.0 - all.iter().map(|&chance| 1.0 - f64::from(chance)).product::<f64>()
    }
}

impl Odds {
    #[inline]
    pub fn failure(&self, failures_so_far: u16) -> f32 {
        if failures_so_far == 0 { self.first_failure } else { self.retry_failure }
    }
}

/// Labels stay out of the keys: a run may get its label only when it starts.
fn run_keys(scene: &Scene<'_>) -> Vec<u64> {
    let mut twins = HashMap::new();
    let keys = scene.plan().runs().zip(&scene.runs).map(|(run, subject)| {
        let key = Draw::seeded(scene.plan().tick(run).0 as u64).of_name(&subject.workflow);
        key.of(*twins.entry(key.key()).and_modify(|twin| *twin += 1).or_insert(0)).key()
    });
    keys.collect()
}

fn run_tables(
    scene: &Scene<'_>,
    models: &Models,
    night: Night,
    keys: &[u64],
    bases: &[Basis],
    distributions: [&[Distribution]; 2],
) -> Vec<RunTable> {
    let plan = scene.plan();
    let (slow, late) = (&models.slow_together, &models.late_together);
    // Nothing that has ended speaks for a night ten years on.
    let now = scene.as_of + if night == Night::Usual { Millis::days(3650) } else { Millis::ZERO };
    let (slow_night, late_night) = (slow.night(now), late.night(now));
    let tables = keys.par_iter().enumerate().map(|(index, &key)| {
        let run = RunId(index as u32);
        let task = |it: InstanceId| (scene.instances[it.index()].task, &bases[it.index()]);
        let tasks: Vec<_> = plan.instances_of(run).map(task).collect();
        let (workflow, number) = tasks
            .first()
            .map_or((0, None), |&(task, _)| models.run_numbers(task, scene.runs[index].key));
        let number = number.filter(|_| night == Night::Tonight);
        let donors = models.donors(&tasks);
        let count = donors.shares.len();
        let mut lent = vec![[Lent::NOTHING; 2]; count * tasks.len()];
        for (position, (instance, &(task, basis))) in plan.instances_of(run).zip(&tasks).enumerate()
        {
            for (part, series) in models.series(task, basis).into_iter().enumerate() {
                let present = &distributions[part][instance.index()];
                if !present.is_zero() {
                    let take =
                        |donor: usize, score| lent[donor * tasks.len() + position][part] = score;
                    donors.lend(series, present, take);
                }
            }
        }
        let from = plan.tick(run).max(now);
        RunTable {
            key,
            slow: slow.spread(&slow_night, workflow, number, from),
            late: late.spread(&late_night, workflow, number, from),
            donor_share: count as f32 / (count as f32 + FRESH_NIGHTS),
            donors,
            lent,
        }
    });
    tables.collect()
}
