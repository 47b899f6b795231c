//! A prediction for each instance of a snapshot, from known facts and the latest forecast. The
//! forecast may be of an earlier plan.

use landfall_engine::Snapshot;
use landfall_live::LiveForecast;
use landfall_model::state::InstanceState;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::row::Row;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::{InstanceId, Plan};
use landfall_scheduler::workflow::When;

pub struct Predictions<'a>(Vec<InstancePrediction<'a>>);

#[derive(Clone, Copy, Default)]
pub struct InstancePrediction<'a> {
    /// `None` until a forecast includes the instance.
    pub row: Option<&'a Row>,
    pub latest_start: Option<Moment>,
    /// The usual duration. `None` if the task has never succeeded or is not in a forecast.
    pub usual: Option<Millis>,
    /// The expected duration, given the instance's features.
    pub expected: Millis,
    /// The instance that must be fixed before this one can succeed, which may be itself.
    pub blocked_by: Option<InstanceId>,
    /// The forecast is unreliable: the instance or its upstream has no history, runs only after a
    /// failure, or lacks a worker or run that may still appear.
    pub is_guessed: bool,
    /// For an SLA behind a failure: the latest time at which a repair still saves it. `None` until
    /// a forecast knows of the failure.
    pub mend_by: Option<Moment>,
    /// The task ends when data arrives from outside, so restarting it does not help.
    pub is_waiting_for_arrival: bool,
    /// The end with no slot waits, p10 durations, and zero for tasks without history.
    pub earliest_end: Moment,
    /// The likeliest failure among the instance and its unfinished upstream, with its probability.
    pub likeliest_failure: Option<(InstanceId, f64)>,
}

impl<'a> Predictions<'a> {
    pub fn new(snapshot: &Snapshot, live_forecast: Option<&'a LiveForecast>) -> Self {
        let plan = snapshot.graph.plan();
        let mut predictions = Self(vec![InstancePrediction::default(); plan.instance_count()]);
        if let Some(live_forecast) = live_forecast {
            predictions.copy_forecast(live_forecast, snapshot);
        }
        for &instance in plan.upstream_first() {
            predictions.0[instance.index()] = predictions.derived(snapshot, instance);
        }
        predictions
    }

    pub fn of(&self, instance: InstanceId) -> &InstancePrediction<'a> {
        &self.0[instance.index()]
    }

    fn copy_forecast(&mut self, live: &'a LiveForecast, snapshot: &Snapshot) {
        let (forecast, counterparts) = (&live.forecast, live.snapshot.counterparts_in(snapshot));
        for (earlier, counterpart) in counterparts.iter().enumerate() {
            let Some(instance) = counterpart else { continue };
            let prediction = &mut self.0[instance.index()];
            (prediction.latest_start, prediction.usual) =
                (forecast.latest_starts[earlier], live.usual[earlier]);
            prediction.expected = live.expected[earlier];
        }
        let subjects = forecast.subjects.iter().map(|subject| subject.1);
        let failed =
            forecast.failed_slas.iter().zip(forecast.failed_subjects.iter().copied().map(Some));
        for (row, subject) in forecast.rows.iter().zip(subjects).chain(failed) {
            if let Some(instance) = subject.and_then(|earlier| counterparts[earlier.index()]) {
                let prediction = &mut self.0[instance.index()];
                (prediction.row, prediction.mend_by) = (Some(row), row.mend_by);
                prediction.is_waiting_for_arrival = row.is_waiting_for_arrival;
                // The expected wait grows while the data is overdue, which would hide the delay.
                if row.is_waiting_for_arrival {
                    prediction.expected = prediction.usual.unwrap_or_default();
                }
            }
        }
    }

    /// Derives an instance's prediction. Its upstream must already be derived.
    fn derived(&self, snapshot: &Snapshot, instance: InstanceId) -> InstancePrediction<'a> {
        let (plan, mut prediction) = (snapshot.graph.plan(), *self.of(instance));
        let upstream = || plan.upstream(instance).iter().map(|&parent| (parent, self.of(parent)));
        let row = prediction.row.filter(|_| prediction.usual.is_some());
        let quick = row.and_then(|row| row.duration).map_or(0.0, |[quick, ..]| quick);
        let quick = Millis::from_seconds(quick);
        prediction.is_guessed = prediction.usual.is_none();
        prediction.likeliest_failure =
            prediction.row.and_then(|row| Some((instance, row.failure_probability?)));
        match snapshot.dispatcher.progress(instance) {
            Progress::Ended { ending, at } => {
                (prediction.earliest_end, prediction.is_guessed, prediction.likeliest_failure) =
                    (at, false, None);
                let inherited = upstream().filter(|_| ending == InstanceState::Blocked);
                let cause =
                    { inherited }.find_map(|(_, parent)| parent.blocked_by).unwrap_or(instance);
                prediction.blocked_by = ending.is_failure().then_some(cause);
            }
            Progress::Running { since, .. } => {
                prediction.earliest_end = snapshot.at.max(since + quick)
            }
            Progress::Waiting { not_before, .. } => {
                let (when, tick) = (plan.when(instance), plan.tick(plan.run_of(instance)));
                let mut start = snapshot.at.max(tick).max(not_before.unwrap_or_default());
                prediction.is_guessed |= when == When::AnyFailed;
                for (id, before) in upstream().filter(|_| when != When::AnyFailed) {
                    start = start.max(before.earliest_end);
                    prediction.is_guessed |= before.is_guessed;
                    // An `all_done` task is blocked only by an upstream that never ends.
                    let never_ends = |cause| {
                        !matches!(snapshot.dispatcher.progress(cause), Progress::Ended { .. })
                            && !matches!(snapshot.dispatcher.progress(id), Progress::Ended { .. })
                    };
                    let needs_success = when == When::AllSucceeded;
                    let blocker =
                        before.blocked_by.filter(|&cause| needs_success || never_ends(cause));
                    prediction.blocked_by = prediction.blocked_by.or(blocker);
                    let probability = |candidate: &InstancePrediction<'_>| {
                        candidate.likeliest_failure.map_or(0.0, |(_, probability)| probability)
                    };
                    if needs_success && probability(before) > probability(&prediction) {
                        prediction.likeliest_failure = before.likeliest_failure;
                    }
                }
                prediction.earliest_end = start + quick;
                // Before the tick, a worker may still join, or an upstream be started manually.
                let is_lacking = lacks_worker_or_run(plan, instance);
                prediction.is_guessed |= is_lacking;
                let is_held = is_held(snapshot, instance) || (is_lacking && tick <= snapshot.at);
                prediction.blocked_by = prediction.blocked_by.or(is_held.then_some(instance));
            }
        }
        prediction
    }
}

/// Returns whether an instance cannot start until someone changes a setting.
fn is_held(snapshot: &Snapshot, instance: InstanceId) -> bool {
    let plan = snapshot.graph.plan();
    let is_too_large = |&(pool, slots): &(_, u32)| plan.pool(pool).slots < slots;
    let run = plan.run_of(instance);
    (plan.settings(run).paused && snapshot.resumption(run).is_none())
        || plan.pools_of(instance).iter().any(is_too_large)
}

fn lacks_worker_or_run(plan: &Plan, instance: InstanceId) -> bool {
    plan.queue_of(instance).is_some_and(|queue| plan.queue(queue).slots == 0)
        || !plan.obstacles(instance).is_empty()
}
