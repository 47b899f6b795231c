//! A forecast of one snapshot of the live scheduler.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use landfall_engine::Snapshot;
use landfall_model::sla::RiskRule;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::explain::Limit;
use landfall_predictor::forecast::{Forecast, SampleBudget, TooManySamples};
use landfall_predictor::input::SimulationInput;
use landfall_predictor::landings::Landings;
use landfall_predictor::load::Load;
use landfall_predictor::model::Models;
use landfall_predictor::priority_planner::{PriorityPlan, PriorityPlanner, Promotion};
use landfall_predictor::risk::{Risk, risks};
use landfall_predictor::simulator::Simulator;
use landfall_predictor::what_if::Remedy;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::workflow::Prioritize;
use landfall_store::RunKey;
use tokio::sync::watch;

use crate::evidence::Evidence;

/// How long an alert fires for a one-off event, such as a log line.
pub const EVENT_FIRING_WINDOW: Millis = Millis::minutes(30);

const REFRESH_BUDGET: SampleBudget = SampleBudget { work: 3_000_000, min: 200, max: 1000 };

/// An SLA's workflow, task and tick.
pub type Sla = (String, String, Moment);

#[derive(Debug)]
pub struct LiveForecast {
    /// The ids in `forecast` are those of this snapshot's plan.
    pub snapshot: Snapshot,
    pub forecast: Forecast,
    /// Sorted by expected loss, highest first.
    pub risks: Vec<Risk>,
    /// The load up to the last expected end.
    pub load: Load,
    /// The pools and queues in which more slots would not help, since their tasks slow each other.
    pub saturated: Vec<Limit>,
    pub took: Duration,
    /// By instance: how long its task usually takes, or `None` if it has never succeeded.
    pub usual: Vec<Option<Millis>>,
    /// By instance: the expected duration, given its features.
    pub expected: Vec<Millis>,
    /// The order for the dispatcher, under `prioritize: forecast`.
    pub priority_plan: Option<PriorityPlan>,
    pub input: SimulationInput<'static>,
    pub has_preflight_run: bool,
    /// By workflow and task: the position in `risks` of the likeliest preflight finding.
    worst_findings: HashMap<(String, String), usize>,
    /// The best remedy for each SLA. These may arrive after the forecast.
    pub remedies: watch::Sender<HashMap<Sla, Remedy>>,
    pub fast_successes: Vec<FastSuccess>,
}

/// A recent attempt that succeeded much faster than usual.
#[derive(Clone, Debug)]
pub struct FastSuccess {
    pub run: RunKey,
    pub workflow: String,
    pub task: String,
    pub owner: Option<String>,
    pub took: Millis,
    pub usual: Millis,
    pub ended_at: Moment,
}

impl LiveForecast {
    pub fn risk_rule(&self) -> RiskRule {
        self.snapshot.project.settings.monitoring.risk_rule()
    }

    pub fn landings(&self) -> Landings<'_> {
        Landings::new(&self.input, &self.forecast)
    }

    /// Why the dispatcher starts an instance earlier than `prioritize: graph` would, if it does.
    pub fn promotion(&self, instance: InstanceId) -> Option<Promotion> {
        self.priority_plan.as_ref()?.promotion(&self.input, instance)
    }

    /// Completes when the remedies next change. They may arrive after the forecast.
    pub fn next_remedies(&self) -> impl Future<Output = ()> + use<> {
        let mut remedies = self.remedies.subscribe();
        async move { drop(remedies.changed().await) }
    }

    pub fn worst_finding(&self, workflow: &str, task: &str) -> Option<&Risk> {
        Some(&self.risks[*self.worst_findings.get(&(workflow.to_owned(), task.to_owned()))?])
    }

    pub fn of(
        snapshot: Snapshot,
        models: &mut Models,
        planner: &mut PriorityPlanner,
        evidence: &Evidence,
    ) -> Result<Self, TooManySamples> {
        Self::within(REFRESH_BUDGET, snapshot, models, planner, evidence)
    }

    /// Like [`Self::of`], with another number of samples.
    pub fn within(
        budget: SampleBudget,
        snapshot: Snapshot,
        models: &mut Models,
        planner: &mut PriorityPlanner,
        evidence: &Evidence,
    ) -> Result<Self, TooManySamples> {
        let began = Instant::now();
        let mut input = evidence.simulation_input(&snapshot, models);
        let mut simulator = Simulator::new(&input, models, budget.sampling(&input))?;
        // Plan priorities first, so that alerts are based on the order that will be used.
        let uses_forecast_priorities =
            snapshot.project.definitions.prioritize == Prioritize::Forecast;
        let priority_plan = uses_forecast_priorities.then(|| planner.plan_priorities(&simulator));
        let ranks = (priority_plan.as_ref()).map(|priorities| {
            priorities.ranks.boosted(input.plan(), snapshot.boosted.iter().copied())
        });
        ranks.iter().for_each(|ranks| simulator.reprioritize(ranks.clone()));
        let forecast = simulator.forecast();
        let ends = forecast.rows.iter().filter_map(|row| Some(row.end?[1] - snapshot.at));
        let load = simulator.load(ends.fold(Millis::minutes(1), Millis::max).min(Millis::days(1)));
        let saturated = simulator.saturated_limits();
        let risks = risks(&input, models, &forecast);
        let usual = input.plan().instances().map(|instance| simulator.usual_seconds(instance));
        let usual = usual.map(|seconds| Some(Millis::from_seconds(seconds?.into()))).collect();
        let expected = input
            .plan()
            .instances()
            .map(|instance| Millis::from_seconds(simulator.expected_seconds(instance)))
            .collect();
        ranks.into_iter().for_each(|ranks| input.dispatcher.reprioritize(ranks));
        let mut found: Vec<_> =
            risks.iter().zip(0..).filter(|(risk, _)| risk.root.is_some()).collect();
        found.sort_by(|one, other| one.0.probability.total_cmp(&other.0.probability));
        let affected = found.into_iter().flat_map(|(risk, index)| {
            risk.tasks.iter().map(move |task| ((task.workflow.clone(), task.task.clone()), index))
        });
        let worst_findings = affected.collect();
        Ok(Self {
            snapshot,
            forecast,
            risks,
            load,
            saturated,
            priority_plan,
            input,
            usual,
            expected,
            has_preflight_run: evidence.findings.is_some(),
            worst_findings,
            remedies: watch::Sender::default(),
            fast_successes: Vec::new(),
            took: began.elapsed(),
        })
    }
}
