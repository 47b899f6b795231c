//! What is known of the attempts that are running, and of the instances that wait for an arrival.

use landfall_model::time::Moment;
use landfall_scheduler::plan::InstanceId;

use crate::input::SimulationInput;
use crate::model::{Arrival, Distribution, Models};

#[derive(Debug)]
pub struct RunningAttempt {
    pub instance: InstanceId,
    /// The seconds that the whole attempt takes at full speed, given how far it is.
    pub work: Distribution,
    pub work_done: f32,
    /// The failure probability, conditional on the elapsed time.
    pub failure: f32,
    /// The share of attempts that would have ended by now.
    pub elapsed_quantile: f32,
}

/// When the thing that an instance waits for comes.
#[derive(Debug)]
pub struct ArrivalTable {
    /// After `origin`.
    pub seconds: Distribution,
    /// `None` for the start of the wait.
    pub origin: Option<Moment>,
    /// The instance holds no slot while it waits.
    pub frees_slots: bool,
}

impl RunningAttempt {
    /// `whole` and `failure` are those of an attempt that has yet to start.
    pub fn new(
        input: &SimulationInput<'_>,
        models: &Models,
        (instance, since): (InstanceId, Moment),
        whole: Distribution,
        failure: f32,
        failure_length: &Distribution,
    ) -> Self {
        let task = input.task(instance);
        let work_done = models.work(task, since, input.as_of);
        // Most failures come early, so the risk falls with time unless the attempt is overdue.
        let so_far = work_done / whole.median().max(0.001);
        let could_fail = 0.02 + failure_length.share_above(so_far) as f32;
        let could_succeed = 0.02 + whole.share_above(work_done) as f32;
        let failure =
            failure * could_fail / (failure * could_fail + (1.0 - failure) * could_succeed);
        let work = match input.instances[instance.index()].progress {
            Some(report) => {
                let reported_at = models.work(task, since, input.as_of.min(since + report.elapsed));
                models.progress(task).update(&whole, report.share, reported_at, work_done)
            }
            None => whole.given_at_least(work_done),
        };
        let elapsed_quantile = (1.0 - whole.share_above(work_done) as f32).clamp(0.0, 1.0);
        Self { instance, work, work_done, failure, elapsed_quantile }
    }

    /// An attempt whose end depends only on an arrival.
    pub fn waiting(instance: InstanceId, failure: f32) -> Self {
        Self { instance, work: Distribution::ZERO, work_done: 0.0, failure, elapsed_quantile: 0.0 }
    }
}

impl ArrivalTable {
    pub fn new(
        input: &SimulationInput<'_>,
        models: &Models,
        instance: InstanceId,
        arrival: &Arrival,
    ) -> Self {
        let (plan, run) = (input.plan(), input.plan().run_of(instance));
        let waits_since = input.running_since(instance);
        let origin = if arrival.is_after_start { waits_since } else { Some(plan.tick(run)) };
        let elapsed =
            waits_since.and(origin).map_or(0.0, |origin| (input.as_of - origin).as_seconds());
        let factor = input.instances[instance.index()].overrides.duration_factor;
        let seconds = arrival.given_at_least(elapsed as f32 / factor).scaled(factor);
        let frees_slots = models.is_sensor(input.task(instance)) && !plan.settings(run).observed;
        Self { seconds, origin, frees_slots }
    }
}
