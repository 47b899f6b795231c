//! Turns the models into flat tables for one input, so that a sample never touches a model.

use landfall_model::state::InstanceState;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::prefetch::prefetch;
use landfall_scheduler::workflow::FanOutRole;
use rayon::prelude::*;

use super::draws::Draw;
use super::fan_out::FanOutTable;
use super::run_table::{BranchTable, RunTable, branch_tables, run_keys, run_tables};
use super::running::{ArrivalTable, RunningAttempt};
use super::unplanned_work::UnplannedWork;
use crate::input::{KnownFailureCause, SimulationInput};
use crate::memory_limit::memory_failure_causes;
use crate::model::{Distribution, DurationFit, Member, Models, RepairTime, Resource};

#[derive(Debug)]
pub struct Tables {
    /// By instance.
    pub parameters: Vec<InstanceParameters>,
    /// At full speed, and with nothing to wait for.
    pub durations: Vec<Distribution>,
    /// `None` if it is zero, as it is for every task that Landfall starts itself.
    delays: Vec<Option<Box<Distribution>>>,
    /// By run.
    pub runs: Vec<RunTable>,
    pub branches: Vec<BranchTable>,
    /// In the order of their instances.
    pub fan_outs: Vec<FanOutTable>,
    pub running: Vec<RunningAttempt>,
    /// The instances that have failed or were cancelled. Those that may be repaired have a time.
    pub failed: Vec<(InstanceId, Option<Moment>)>,
    pub failure_length: Distribution,
    /// The key and probability of each known failure cause. Index 0 means none.
    pub failure_causes: Vec<(u64, f32)>,
    /// By owner.
    pub repairs: Vec<RepairTime>,
    pub resources: Vec<Resource>,
    /// [`Tables::new`] leaves it empty, because it takes a simulation of the other tables.
    pub unplanned: UnplannedWork,
    later_retry_failures: [f32; 2],
    /// By instance. Empty if all are `Fixed`.
    lengths: Vec<Length>,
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
    retry_failure: f32,
    owner: u16,
    /// Position in [`Tables::failure_causes`].
    pub failure_cause: u32,
}

/// What decides how long an instance's attempts take.
#[derive(Debug)]
enum Length {
    Fixed,
    Shared { member: Member, usual_slowdown: f32 },
    UntilArrival(Box<ArrivalTable>),
}

type Columns = (
    (Vec<InstanceParameters>, (Vec<Length>, Vec<DurationFit>)),
    (Vec<Distribution>, Vec<Option<Box<Distribution>>>),
);

impl Tables {
    pub fn new(input: &SimulationInput<'_>, models: &Models, scenario: Scenario) -> Self {
        let plan = input.plan();
        let keys = run_keys(input);
        let instances = (0..plan.instance_count() as u32).into_par_iter().map(InstanceId);
        let described = instances.map(|instance| {
            describe(input, models, scenario, instance, keys[plan.run_of(instance).index()])
        });
        let ((parameters, (mut lengths, duration_fits)), (durations, delays)): Columns = described
            .map(|(own, length, fit, duration, delay)| ((own, (length, fit)), (duration, delay)))
            .unzip();
        if lengths.iter().all(|length| matches!(length, Length::Fixed)) {
            lengths = Vec::new();
        }
        // Ten years ahead, no finished attempt counts as evidence.
        let ahead = if scenario == Scenario::Usual { Millis::days(3650) } else { Millis::ZERO };
        let distributions = |instance: InstanceId| {
            [Some(&durations[instance.index()]), delays[instance.index()].as_deref()]
        };
        let mut tables = Self {
            runs: run_tables(
                input,
                models,
                input.as_of + ahead,
                &keys,
                &duration_fits,
                distributions,
            ),
            branches: branch_tables(input, models, &keys),
            fan_outs: plan
                .instances()
                .filter_map(|own| fan_out(input, models, scenario, own))
                .collect(),
            running: Vec::new(),
            unplanned: UnplannedWork::default(),
            failed: plan.instances().filter_map(|instance| failure(input, instance)).collect(),
            failure_length: models.failure_length(),
            failure_causes: vec![(0, 0.0)],
            repairs: models.repair_times(input.as_of),
            resources: models.contention().resources.clone(),
            later_retry_failures: models.later_retry_failures(),
            parameters,
            durations,
            delays,
            lengths,
        };
        let running = plan.instances().filter_map(|own| tables.running_attempt(input, models, own));
        tables.running = running.collect();
        if scenario == Scenario::Tonight {
            input.failure_causes.iter().for_each(|cause| tables.add_failure_cause(input, cause));
            memory_failure_causes(input, models)
                .for_each(|cause| tables.add_failure_cause(input, &cause));
        }
        tables
    }

    #[inline]
    pub fn has_delay(&self, instance: InstanceId) -> bool {
        self.delays[instance.index()].is_some()
    }

    #[inline]
    pub fn delay(&self, instance: InstanceId) -> &Distribution {
        self.delays[instance.index()].as_deref().unwrap_or(&Distribution::ZERO)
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
            let runs_nothing = input.plan().fan_out_role(instance) == Some(FanOutRole::Expanded);
            if !fixed && !runs_nothing && probability > self.cause_probability(instance) {
                self.parameters[instance.index()].failure_cause = number;
            }
        }
    }

    /// Whether some attempts take as long as the load or an arrival makes them.
    pub fn has_dependent_lengths(&self) -> bool {
        !self.lengths.is_empty()
    }

    #[inline]
    pub fn prefetch_length(&self, instance: InstanceId) {
        prefetch(&self.lengths, instance.index());
    }

    #[inline]
    pub fn member(&self, instance: InstanceId) -> Option<Member> {
        match self.lengths.get(instance.index())? {
            Length::Shared { member, .. } => Some(*member),
            _ => None,
        }
    }

    #[inline]
    pub fn arrival(&self, instance: InstanceId) -> Option<&ArrivalTable> {
        match self.lengths.get(instance.index())? {
            Length::UntilArrival(arrival) => Some(arrival),
            _ => None,
        }
    }

    pub fn repair(&self, instance: InstanceId) -> Option<&RepairTime> {
        self.repairs.get(usize::from(self.parameters[instance.index()].owner))
    }

    /// The chance that the attempt after `failures` failures fails, without known causes.
    #[inline]
    pub fn failure(&self, instance: InstanceId, failures: u16, retries: u16) -> f32 {
        let own = &self.parameters[instance.index()];
        match failures {
            0 => own.first_failure,
            // Someone has rerun it, or a what-if has fixed it.
            _ if failures > retries || own.retry_failure == 0.0 => own.first_failure.min(0.05),
            1 => own.retry_failure,
            _ => own.retry_failure.max(self.later_retry_failures[usize::from(failures > 2)]),
        }
    }

    /// The duration of an instance's current or next attempt. Where that depends on the rest of the
    /// night, this is an estimate without a simulation.
    pub fn duration(&self, input: &SimulationInput<'_>, instance: InstanceId) -> Distribution {
        let progress = input.dispatcher.progress(instance);
        match (self.running(instance), progress) {
            (Some(running), Progress::Running { since, .. })
                if self.arrival(instance).is_none() =>
            {
                let (elapsed, slowdown) =
                    ((input.as_of - since).as_seconds() as f32, self.usual_slowdown(instance));
                running.work.map(|work| elapsed + (work - running.work_done) * slowdown)
            }
            _ => self.tonight(input, instance),
        }
    }

    /// The chances that an instance's current or next attempt fails or times out.
    pub fn failure_probabilities(
        &self,
        input: &SimulationInput<'_>,
        instance: InstanceId,
    ) -> FailureProbabilities {
        let (plan, failures) = (input.plan(), input.dispatcher.failures(instance));
        let next = || self.failure(instance, failures, plan.retry(instance).retries);
        // The timeout of a sensor that frees its slots applies to one poll.
        let polls = self.arrival(instance).is_some_and(|arrival| arrival.frees_slots);
        let timeout = plan.timeout(instance).filter(|_| !polls).map_or(0.0, |timeout| {
            self.duration(input, instance).share_above(timeout.as_seconds() as f32)
        });
        FailureProbabilities {
            statistical: self.running(instance).map_or_else(next, |running| running.failure),
            failure_cause: self.cause_probability(instance),
            timeout: timeout as f32,
        }
    }

    /// Returns the duration of a whole attempt, ignoring how far it is.
    pub fn tonight(&self, input: &SimulationInput<'_>, instance: InstanceId) -> Distribution {
        let own = self.work(input, instance).scaled(self.usual_slowdown(instance));
        let Some(arrival) = self.arrival(instance) else { return own };
        let start = match input.dispatcher.progress(instance) {
            Progress::Running { since, .. } => since,
            _ => input.as_of.max(input.plan().tick(input.plan().run_of(instance))),
        };
        let waited = arrival.origin.map_or(0.0, |origin| (start - origin).as_seconds() as f32);
        arrival.seconds.map(|seconds| (seconds - waited).max(own.median()))
    }

    /// The seconds that a whole attempt takes tonight at full speed.
    pub fn work(&self, input: &SimulationInput<'_>, instance: InstanceId) -> Distribution {
        let spread = self.runs[input.plan().run_of(instance).index()].duration_spread;
        self.durations[instance.index()].shifted(spread.mean, spread.deviation())
    }

    pub fn usual_slowdown(&self, instance: InstanceId) -> f32 {
        match self.lengths.get(instance.index()) {
            Some(Length::Shared { usual_slowdown, .. }) => *usual_slowdown,
            _ => 1.0,
        }
    }

    pub fn running(&self, instance: InstanceId) -> Option<&RunningAttempt> {
        let position = self.running.binary_search_by_key(&instance, |running| running.instance);
        Some(&self.running[position.ok()?])
    }

    fn running_attempt(
        &self,
        input: &SimulationInput<'_>,
        models: &Models,
        instance: InstanceId,
    ) -> Option<RunningAttempt> {
        let Progress::Running { failures, since } = input.dispatcher.progress(instance) else {
            return None;
        };
        let failure = self.failure(instance, failures, input.plan().retry(instance).retries);
        if self.arrival(instance).is_some() {
            return Some(RunningAttempt::waiting(instance, failure));
        }
        let whole = self.work(input, instance);
        Some(RunningAttempt::new(
            input,
            models,
            (instance, since),
            whole,
            failure,
            &self.failure_length,
        ))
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

/// Returns an instance's entries in the tables, ending with its duration and its start delay.
fn describe(
    input: &SimulationInput<'_>,
    models: &Models,
    scenario: Scenario,
    instance: InstanceId,
    run_key: u64,
) -> (InstanceParameters, Length, DurationFit, Distribution, Option<Box<Distribution>>) {
    let (own, subject) = (&input.instances[instance.index()], input.subject(instance));
    let mut expected = match scenario {
        Scenario::Tonight => models.expect(&subject),
        Scenario::Usual => models.expect_typical(&subject),
    };
    let runs_nothing = input.plan().fan_out_role(instance) == Some(FanOutRole::Expanded);
    if runs_nothing {
        (expected.duration, expected.delay) = (Distribution::ZERO, Distribution::ZERO);
    }
    if own.overrides.fixed || runs_nothing {
        (expected.first_failure, expected.retry_failure) = (0.0, 0.0);
    }
    // With no history, the timeout is a better hint than a guess from other tasks.
    if let Some(timeout) = input.plan().timeout(instance)
        && models.successes(own.task) == 0
    {
        expected.duration = expected.duration.at_most(timeout.as_seconds() as f32 / 2.0);
    }
    let is_open = input.is_open(instance);
    let arrival = is_open.then(|| models.arrival(own.task)).flatten();
    let length = match (arrival, models.contention().member(own.task)) {
        (Some(arrival), _) => {
            expected.duration = Distribution::from_scores(|_| arrival.own_seconds);
            Length::UntilArrival(Box::new(ArrivalTable::new(input, models, instance, &arrival)))
        }
        (None, Some(member)) => {
            Length::Shared { member, usual_slowdown: models.usual_slowdown(own.task) }
        }
        (None, None) => Length::Fixed,
    };
    let parameters = InstanceParameters {
        key: Draw::seeded(run_key).of_name(&own.name).key(),
        first_failure: expected.first_failure,
        retry_failure: expected.retry_failure,
        owner: models.owner(own.task),
        failure_cause: 0,
    };
    let duration = expected.duration.scaled(own.overrides.duration_factor);
    let delay = (!expected.delay.is_zero()).then(|| Box::new(expected.delay));
    (parameters, length, expected.duration_fit, duration, delay)
}

fn fan_out(
    input: &SimulationInput<'_>,
    models: &Models,
    scenario: Scenario,
    instance: InstanceId,
) -> Option<FanOutTable> {
    if input.plan().fan_out_role(instance)? != FanOutRole::Unexpanded || !input.is_open(instance) {
        return None;
    }
    let expected = models.expect_items(&input.subject(instance), scenario == Scenario::Usual)?;
    let factor = input.instances[instance.index()].overrides.duration_factor;
    Some(FanOutTable::new(instance, expected, factor))
}

fn failure(
    input: &SimulationInput<'_>,
    instance: InstanceId,
) -> Option<(InstanceId, Option<Moment>)> {
    let is_final = input.instances[instance.index()].overrides.is_never_repaired;
    match input.dispatcher.progress(instance) {
        Progress::Ended { ending: InstanceState::Failed, at } if !is_final => {
            Some((instance, Some(at)))
        }
        _ => input.has_failed(instance).then_some((instance, None)),
    }
}
