//! Turns the models into flat tables for one input, so that a sample never touches a model.

use std::collections::HashMap;

use landfall_model::time::Millis;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::{InstanceId, RunId};
use rayon::prelude::*;

use super::draws::Draw;
use crate::input::{KnownFailureCause, SimulationInput};
use crate::memory_limit::memory_failure_causes;
use crate::model::bootstrap::{BootstrapRuns, QuantizedScore};
use crate::model::correlation::ScoreSpread;
use crate::model::{Distribution, DurationFit, Models};

/// The weight of parametric sampling against bootstrapping, in past runs.
const PARAMETRIC_WEIGHT: f32 = 4.0;

#[derive(Debug)]
pub struct Tables {
    /// By instance.
    pub parameters: Vec<InstanceParameters>,
    pub durations: Vec<Distribution>,
    pub delays: Vec<Distribution>,
    /// By run.
    pub runs: Vec<RunTable>,
    pub running: Vec<RunningAttempt>,
    pub failure_length: Distribution,
    /// The key and probability of each known failure cause. Index 0 means none.
    pub failure_causes: Vec<(u64, f32)>,
}

/// Which night is simulated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scenario {
    Tonight,
    /// A typical night: ignores features, the calendar, known causes and tonight's results.
    Usual,
}

#[derive(Clone, Copy, Debug)]
pub struct InstanceParameters {
    pub key: u64,
    pub first_failure: f32,
    pub retry_failure: f32,
    pub has_delay: bool,
    /// Position in [`Tables::failure_causes`].
    pub failure_cause: u32,
}

#[derive(Debug)]
pub struct RunTable {
    pub key: u64,
    pub duration_spread: ScoreSpread,
    pub delay_spread: ScoreSpread,
    /// The share of samples that follow a past run.
    pub bootstrap_share: f32,
    pub bootstrap_runs: BootstrapRuns,
    /// By past run, then position in the run: the scores of the duration and the start delay.
    pub bootstrap_scores: Vec<[QuantizedScore; 2]>,
}

#[derive(Debug)]
pub struct RunningAttempt {
    pub instance: InstanceId,
    /// The total duration, conditional on the elapsed time.
    pub duration: Distribution,
    /// The failure probability, conditional on the elapsed time.
    pub failure: f32,
    /// The share of attempts that would have ended by now.
    pub elapsed_quantile: f32,
}

impl Tables {
    pub fn new(input: &SimulationInput<'_>, models: &Models, scenario: Scenario) -> Self {
        let plan = input.plan();
        let keys = run_keys(input);
        let instances = (0..plan.instance_count() as u32).into_par_iter().map(InstanceId);
        let ((parameters, duration_fits), (durations, delays)): (
            (Vec<_>, Vec<_>),
            (Vec<_>, Vec<_>),
        ) = instances
            .map(|instance| {
                let (own, subject) = (&input.instances[instance.index()], input.subject(instance));
                let mut expected = match scenario {
                    Scenario::Tonight => models.expect(&subject),
                    Scenario::Usual => models.expect_typical(&subject),
                };
                if own.overrides.fixed {
                    (expected.first_failure, expected.retry_failure) = (0.0, 0.0);
                }
                // With no history, the timeout is a better hint than a guess from other tasks.
                if let Some(timeout) = plan.timeout(instance)
                    && models.successes(own.task) == 0
                {
                    expected.duration =
                        expected.duration.at_most(timeout.as_seconds() as f32 / 2.0);
                }
                expected.duration_fit.factor *= own.overrides.duration_factor;
                let run = Draw::seeded(keys[plan.run_of(instance).index()]);
                let parameters = InstanceParameters {
                    key: run.of_name(&own.name).key(),
                    first_failure: expected.first_failure,
                    retry_failure: expected.retry_failure,
                    has_delay: !expected.delay.is_zero(),
                    failure_cause: 0,
                };
                let duration = expected.duration.scaled(own.overrides.duration_factor);
                ((parameters, expected.duration_fit), (duration, expected.delay))
            })
            .unzip();
        let runs =
            run_tables(input, models, scenario, &keys, &duration_fits, [&durations, &delays]);
        let (running, failure_causes, failure_length) =
            (Vec::new(), vec![(0, 0.0)], models.failure_length());
        let mut tables =
            Self { parameters, durations, delays, runs, running, failure_length, failure_causes };
        tables.running = plan
            .instances()
            .filter_map(|instance| tables.running_attempt(input, instance))
            .collect();
        if scenario == Scenario::Tonight {
            input.failure_causes.iter().for_each(|cause| tables.add_failure_cause(input, cause));
            memory_failure_causes(input, models)
                .for_each(|cause| tables.add_failure_cause(input, &cause));
        }
        tables
    }

    /// The chance that a known cause fails every further attempt of an instance.
    pub fn cause_probability(&self, instance: InstanceId) -> f32 {
        self.failure_causes[self.parameters[instance.index()].failure_cause as usize].1
    }

    fn add_failure_cause(&mut self, input: &SimulationInput<'_>, cause: &KnownFailureCause) {
        let (number, probability) =
            (self.failure_causes.len() as u32, cause.probability.min(1.0) as f32);
        let task = cause.instances.first().map(|first| input.instances[first.index()].task);
        let name = match &cause.finding {
            Some(finding) => finding.key.clone(),
            None => format!("{:?} {task:?}", cause.cause),
        };
        self.failure_causes.push((Draw::seeded(0).of_name(&name).key(), probability));
        for &instance in &cause.instances {
            let fixed = input.instances[instance.index()].overrides.fixed;
            if !fixed && probability > self.cause_probability(instance) {
                self.parameters[instance.index()].failure_cause = number;
            }
        }
    }

    /// The duration of an instance's current or next attempt, given all that is known.
    pub fn duration(&self, input: &SimulationInput<'_>, instance: InstanceId) -> Distribution {
        self.running(instance)
            .map_or_else(|| self.tonight(input, instance), |attempt| attempt.duration)
    }

    /// The chances that an instance's current or next attempt fails or times out.
    pub fn failure_probabilities(
        &self,
        input: &SimulationInput<'_>,
        instance: InstanceId,
    ) -> FailureProbabilities {
        let (parameters, failures) =
            (self.parameters[instance.index()], input.dispatcher.failures(instance));
        let (statistical, failure_cause) = match self.running(instance) {
            Some(running) => (running.failure, 0.0),
            None => (parameters.failure(failures), self.cause_probability(instance)),
        };
        let timeout = input.plan().timeout(instance).map_or(0.0, |timeout| {
            self.duration(input, instance).share_above(timeout.as_seconds() as f32)
        });
        FailureProbabilities { statistical, failure_cause, timeout: timeout as f32 }
    }

    fn running(&self, instance: InstanceId) -> Option<&RunningAttempt> {
        let position = self.running.binary_search_by_key(&instance, |running| running.instance);
        Some(&self.running[position.ok()?])
    }

    /// Returns the duration of a whole attempt, ignoring elapsed time.
    pub fn tonight(&self, input: &SimulationInput<'_>, instance: InstanceId) -> Distribution {
        let spread = self.runs[input.plan().run_of(instance).index()].duration_spread;
        self.durations[instance.index()].shifted(spread.mean, spread.deviation())
    }

    fn running_attempt(
        &self,
        input: &SimulationInput<'_>,
        instance: InstanceId,
    ) -> Option<RunningAttempt> {
        let Progress::Running { failures, since } = input.dispatcher.progress(instance) else {
            return None;
        };
        let elapsed = (input.as_of - since).as_seconds() as f32;
        let whole = self.tonight(input, instance);
        // Most failures come early, so the risk falls with time unless the attempt is overdue.
        let so_far = elapsed / whole.median().max(0.001);
        let could_fail = 0.02 + self.failure_length.share_above(so_far) as f32;
        let could_succeed = 0.02 + whole.share_above(elapsed) as f32;
        let statistical = self.parameters[instance.index()].failure(failures);
        let failure = statistical * could_fail
            / (statistical * could_fail + (1.0 - statistical) * could_succeed);
        let elapsed_quantile = (1.0 - whole.share_above(elapsed) as f32).clamp(0.0, 1.0);
        Some(RunningAttempt {
            instance,
            duration: whole.given_at_least(elapsed),
            failure,
            elapsed_quantile,
        })
    }
}

/// The probabilities of each way in which an attempt can fail.
#[derive(Clone, Copy, Debug, Default)]
pub struct FailureProbabilities {
    pub statistical: f32,
    pub failure_cause: f32,
    pub timeout: f32,
}

impl FailureProbabilities {
    pub fn any(self) -> f64 {
        let all = [self.statistical, self.failure_cause, self.timeout];
        1.0 - all.iter().map(|&chance| 1.0 - f64::from(chance)).product::<f64>()
    }
}

impl InstanceParameters {
    #[inline]
    pub fn failure(&self, failures_so_far: u16) -> f32 {
        if failures_so_far == 0 { self.first_failure } else { self.retry_failure }
    }
}

/// Returns a stable key for each run. Labels are excluded, since they may be set at the start.
fn run_keys(input: &SimulationInput<'_>) -> Vec<u64> {
    let mut duplicates = HashMap::new();
    let keys = input.plan().runs().zip(&input.runs).map(|(run, subject)| {
        let key = Draw::seeded(input.plan().tick(run).0 as u64).of_name(&subject.workflow);
        key.of(*duplicates.entry(key.key()).and_modify(|count| *count += 1).or_insert(0)).key()
    });
    keys.collect()
}

fn run_tables(
    input: &SimulationInput<'_>,
    models: &Models,
    scenario: Scenario,
    keys: &[u64],
    duration_fits: &[DurationFit],
    distributions: [&[Distribution]; 2],
) -> Vec<RunTable> {
    let plan = input.plan();
    let (duration_spread, delay_spread) = (&models.duration_correlation, &models.delay_correlation);
    // Ten years ahead, no finished attempt counts as evidence.
    let now =
        input.as_of + if scenario == Scenario::Usual { Millis::days(3650) } else { Millis::ZERO };
    let (slow_night, late_night) = (duration_spread.night(now), delay_spread.night(now));
    let tables = keys.par_iter().enumerate().map(|(index, &key)| {
        let run = RunId(index as u32);
        let task = |instance: InstanceId| (input.task(instance), &duration_fits[instance.index()]);
        let tasks: Vec<_> = plan.instances_of(run).map(task).collect();
        let (workflow, number) = tasks
            .first()
            .map_or((0, None), |&(task, _)| models.run_numbers(task, input.runs[index].key));
        let number = number.filter(|_| scenario == Scenario::Tonight);
        let bootstrap_runs = models.bootstrap_runs(&tasks);
        let count = bootstrap_runs.shares.len();
        let mut bootstrap_scores = vec![[QuantizedScore::MISSING; 2]; count * tasks.len()];
        for (position, (instance, &(task, duration_fit))) in
            plan.instances_of(run).zip(&tasks).enumerate()
        {
            for (part, series) in models.series(task, duration_fit).into_iter().enumerate() {
                let present = &distributions[part][instance.index()];
                if !present.is_zero() {
                    let take = |run_index: usize, score| {
                        bootstrap_scores[run_index * tasks.len() + position][part] = score
                    };
                    bootstrap_runs.for_each_score(series, present, take);
                }
            }
        }
        let from = plan.tick(run).max(now);
        RunTable {
            key,
            duration_spread: duration_spread.spread(&slow_night, workflow, number, from),
            delay_spread: delay_spread.spread(&late_night, workflow, number, from),
            bootstrap_share: count as f32 / (count as f32 + PARAMETRIC_WEIGHT),
            bootstrap_runs,
            bootstrap_scores,
        }
    });
    tables.collect()
}
