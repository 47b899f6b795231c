//! A forecast of one snapshot of the live scheduler.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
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
use landfall_predictor::simulator::{Preparation, Simulator};
use landfall_predictor::what_if::Remedy;
use landfall_scheduler::dispatch::{Dispatcher, Progress};
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::workflow::Prioritize;
use landfall_store::RunKey;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::evidence::Evidence;

/// How long an alert fires for a one-off event, such as a log line.
pub const EVENT_FIRING_WINDOW: Millis = Millis::minutes(30);

const REFRESH_BUDGET: SampleBudget = SampleBudget { work: 3_000_000, min: 200, max: 1000 };

/// For a forecast that stops short. Its next runs are minutes away, so it must be refreshed often.
const FREQUENT_BUDGET: SampleBudget = SampleBudget { work: 1_200_000, ..REFRESH_BUDGET };
/// Up to this many instances, a search for remedies is short enough for a forecast to wait for.
const TINY_INSTANCES: usize = 200;
const LARGE_INSTANCES: usize = 15_000;
/// A forecast faster than this is refreshed for each question, and gets no provisional update.
const CHEAP_FORECAST_TIME: Duration = Duration::from_millis(250);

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
    pub input: Arc<SimulationInput<'static>>,
    pub has_preflight_run: bool,
    /// By workflow and task: the position in `risks` of the likeliest preflight finding.
    worst_findings: HashMap<(String, String), usize>,
    /// The best remedy for each SLA. These may arrive after the forecast.
    pub remedies: watch::Sender<HashMap<Sla, Remedy>>,
    pub fast_successes: Vec<FastSuccess>,
    /// Set if it shows failures that came after its simulation: the time up to which it has them.
    pub provisional_at: Option<Moment>,
}

/// A recent attempt that succeeded much faster than usual.
#[derive(Clone, Debug, Serialize, Deserialize)]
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

    /// Distinguishes it from the other forecasts of this service.
    pub fn id(&self) -> String {
        format!("{}.{}", self.snapshot.at.0, self.provisional_at.unwrap_or_default().0)
    }

    pub(crate) fn is_tiny(&self) -> bool {
        self.input.plan().instance_count() <= TINY_INSTANCES
    }

    pub(crate) fn is_large(&self) -> bool {
        self.input.plan().instance_count() > LARGE_INSTANCES
    }

    pub(crate) fn is_cheap(&self) -> bool {
        self.took < CHEAP_FORECAST_TIME && !self.is_large()
    }

    /// The instances that have failed or become blocked between its snapshot and a later one.
    pub fn new_failures(&self, later: &Snapshot) -> BTreeMap<InstanceId, Progress> {
        let is_failure =
            |progress| matches!(progress, Progress::Ended { ending, .. } if ending.is_failure());
        let pairs = self.input.plan().instances().zip(self.snapshot.counterparts_in(later));
        let now = pairs.filter_map(|(own, same)| Some((own, later.dispatcher.progress(same?))));
        now.filter(|&(own, now)| {
            is_failure(now) && !is_failure(self.snapshot.dispatcher.progress(own))
        })
        .collect()
    }

    /// Returns a provisional forecast, in which the [new failures](Self::new_failures) of `later`
    /// and all that they block have no end.
    pub fn with_failures(
        &self,
        later: &Snapshot,
        failures: &BTreeMap<InstanceId, Progress>,
    ) -> Self {
        let earlier = &self.snapshot.dispatcher;
        let progress = |own| failures.get(&own).copied().unwrap_or_else(|| earlier.progress(own));
        let mut dispatcher =
            Dispatcher::restore(Arc::clone(earlier.plan()), earlier.ranks().clone(), progress);
        let forecast = self.forecast.with_failures(earlier, &dispatcher);
        // A restored dispatcher knows why its instances wait only once it has decided.
        dispatcher.decide(self.snapshot.at, &mut Vec::new());
        let (mut runs, counterparts) =
            (Vec::clone(&self.snapshot.runs), self.snapshot.counterparts_in(later));
        for (own, same) in
            failures.keys().filter_map(|&own| Some((own, counterparts[own.index()]?)))
        {
            runs[earlier.plan().run_of(own).index()] =
                later.runs[later.graph.plan().run_of(same).index()];
        }
        Self {
            snapshot: Snapshot { dispatcher, runs: Arc::new(runs), ..self.snapshot.clone() },
            forecast,
            risks: self.risks.clone(),
            load: self.load.clone(),
            saturated: self.saturated.clone(),
            usual: self.usual.clone(),
            expected: self.expected.clone(),
            priority_plan: self.priority_plan.clone(),
            input: Arc::clone(&self.input),
            worst_findings: self.worst_findings.clone(),
            remedies: self.remedies.clone(),
            fast_successes: self.fast_successes.clone(),
            provisional_at: Some(later.at),
            ..*self
        }
    }

    pub fn of(
        snapshot: Snapshot,
        models: &mut Models,
        planner: &mut PriorityPlanner,
        evidence: &Evidence,
    ) -> Result<Self, TooManySamples> {
        Self::within(Self::budget(&snapshot), snapshot, models, planner, evidence)
    }

    pub(crate) fn budget(snapshot: &Snapshot) -> SampleBudget {
        if snapshot.stops_short.is_empty() { REFRESH_BUDGET } else { FREQUENT_BUDGET }
    }

    /// Like [`Self::of`], with another number of samples.
    pub fn within(
        budget: SampleBudget,
        snapshot: Snapshot,
        models: &mut Models,
        planner: &mut PriorityPlanner,
        evidence: &Evidence,
    ) -> Result<Self, TooManySamples> {
        Ok(Self::with_preparation(budget, snapshot, models, planner, evidence)?.0)
    }

    /// Like [`Self::within`], and also returns its simulator's tables.
    pub(crate) fn with_preparation(
        budget: SampleBudget,
        snapshot: Snapshot,
        models: &mut Models,
        planner: &mut PriorityPlanner,
        evidence: &Evidence,
    ) -> Result<(Self, Preparation), TooManySamples> {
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
        let (forecast, load) = simulator.forecast_with_load();
        let saturated = simulator.saturated_limits();
        let risks = risks(&input, models, &forecast);
        let usual = input.plan().instances().map(|instance| simulator.usual_seconds(instance));
        let usual = usual.map(|seconds| Some(Millis::from_seconds(seconds?.into()))).collect();
        let expected = input
            .plan()
            .instances()
            .map(|instance| Millis::from_seconds(simulator.expected_seconds(instance)))
            .collect();
        let preparation = simulator.preparation();
        ranks.into_iter().for_each(|ranks| input.dispatcher.reprioritize(ranks));
        let mut found: Vec<_> =
            risks.iter().zip(0..).filter(|(risk, _)| risk.root.is_some()).collect();
        found.sort_by(|one, other| one.0.probability.total_cmp(&other.0.probability));
        let affected = found.into_iter().flat_map(|(risk, index)| {
            risk.tasks.iter().map(move |task| ((task.workflow.clone(), task.task.clone()), index))
        });
        let worst_findings = affected.collect();
        let live = Self {
            snapshot,
            forecast,
            risks,
            load,
            saturated,
            priority_plan,
            input: Arc::new(input),
            usual,
            expected,
            has_preflight_run: evidence.findings.is_some(),
            worst_findings,
            remedies: watch::Sender::default(),
            fast_successes: Vec::new(),
            provisional_at: None,
            took: began.elapsed(),
        };
        Ok((live, preparation))
    }
}
