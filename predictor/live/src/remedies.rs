//! Caches the best remedy of each SLA at risk, for its alert. Each needs a dozen simulations, so
//! they are refreshed slowly, most important first.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use landfall_model::sla::RiskRule;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::forecast::SampleBudget;
use landfall_predictor::model::Models;
use landfall_predictor::simulator::{Preparation, Simulator};
use landfall_predictor::what_if::Remedy;
use landfall_scheduler::plan::InstanceId;
use landfall_store::ReleaseKey;

use crate::background::give_way;
use crate::{LiveForecast, Sla};

const REMEDY_TTL: Millis = Millis::minutes(2);
/// A remedy is dropped when its SLA's probability changes by this much, or on a new release.
const MAX_PROBABILITY_DRIFT: f64 = 0.2;
/// No further SLA is searched after this time.
const SEARCH_TIME_BUDGET: Duration = Duration::from_millis(500);
const IDLE_TO_WORK_RATIO: u32 = 9;
/// A search may have spent most of its time paused for forecasts.
const MAX_IDLE_TIME: Duration = Duration::from_secs(120);
const SIMULATION_BUDGET: SampleBudget = SampleBudget { work: 1_000_000, min: 50, max: 1000 };

#[derive(Default)]
pub struct Remedies(Mutex<State>);

#[derive(Default)]
struct State {
    cache: HashMap<Sla, CachedRemedy>,
    idle_until: Option<Instant>,
}

struct CachedRemedy {
    at: Moment,
    release: ReleaseKey,
    probability: f64,
    best: Option<Remedy>,
}

struct Search {
    /// In the order in which they are searched.
    wanted: Vec<SlaAtRisk>,
    at: Moment,
    release: ReleaseKey,
    rule: RiskRule,
}

struct SlaAtRisk {
    sla: Sla,
    instance: InstanceId,
    probability: f64,
    rank: (Reverse<Option<u8>>, Option<Moment>),
}

impl Remedies {
    /// Gives a forecast the remedies that are valid for it, and drops the others.
    pub fn publish(&self, live: &LiveForecast) {
        let (at_risk, mut state) = (at_risk(live), self.state());
        let mut earlier = std::mem::take(&mut state.cache);
        for SlaAtRisk { sla, probability, .. } in &at_risk {
            let is_valid = |cached: &CachedRemedy| {
                (cached.probability - probability).abs() < MAX_PROBABILITY_DRIFT
                    && cached.release == live.snapshot.release
            };
            state.cache.extend(earlier.remove_entry(sla).filter(|(_, cached)| is_valid(cached)));
        }
        let best = state
            .cache
            .iter()
            .filter_map(|(sla, cached)| Some((sla.clone(), cached.best.clone()?)));
        let best: HashMap<_, _> = best.collect();
        live.remedies.send_if_modified(|known| std::mem::replace(known, best) != *known);
    }

    /// Looks for the remedies that are missing or old, unless the last search was too recent.
    pub fn search(&self, live: &LiveForecast, models: &Models) {
        let Some(search) = self.due_search(live) else { return };
        let sampling = SIMULATION_BUDGET.sampling(&live.input);
        if let Ok(simulator) = Simulator::new(&live.input, models, sampling) {
            self.run(search, simulator);
        }
    }

    /// Like [`Self::search`], with the forecast's tables. A search may pause for many refreshes, so
    /// it lets go of the forecast's rows first.
    pub(crate) fn search_prepared(
        &self,
        live: Arc<LiveForecast>,
        models: &Models,
        preparation: Preparation,
    ) {
        let (Some(search), input) = (self.due_search(&live), Arc::clone(&live.input)) else {
            return;
        };
        drop(live);
        let preparation = preparation.within(SIMULATION_BUDGET);
        self.run(search, Simulator::prepared(&input, models, preparation));
    }

    fn due_search(&self, live: &LiveForecast) -> Option<Search> {
        let (at, release) = (live.snapshot.at, live.snapshot.release);
        let (mut wanted, state) = (at_risk(live), self.state());
        let cached_at = |own: &SlaAtRisk| state.cache.get(&own.sla).map(|cached| cached.at);
        wanted.retain(|own| cached_at(own).is_none_or(|cached| at - cached > REMEDY_TTL));
        wanted.sort_by_key(|own| (cached_at(own), own.rank));
        let is_due =
            !wanted.is_empty() && state.idle_until.is_none_or(|until| until <= Instant::now());
        is_due.then(|| Search { wanted, at, release, rule: live.risk_rule() })
    }

    fn run(&self, Search { wanted, at, release, rule }: Search, simulator: Simulator<'_>) {
        let (began, simulator) = (Instant::now(), simulator.pausing(give_way));
        for SlaAtRisk { sla, instance, probability, .. } in wanted {
            let best = simulator.remedies(instance, rule).into_iter().next();
            self.state().cache.insert(sla, CachedRemedy { at, release, probability, best });
            if began.elapsed() > SEARCH_TIME_BUDGET {
                break;
            }
        }
        let idle = (began.elapsed() * IDLE_TO_WORK_RATIO).min(MAX_IDLE_TIME);
        self.state().idle_until = Some(Instant::now() + idle);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn at_risk(live: &LiveForecast) -> Vec<SlaAtRisk> {
    let (now, settings) = (live.snapshot.at, &live.snapshot.project.settings.monitoring);
    let rows = live.forecast.rows.iter().zip(&live.forecast.subjects);
    let at_risk = rows.filter_map(|(row, &(_, instance))| {
        let probability =
            row.on_time_probability.filter(|_| row.is_at_risk(settings.risk_rule()))?;
        let is_watched = row.deadline? > now && row.scheduled_at <= now + settings.sla_lookahead;
        let sla = (row.workflow.clone(), row.task.clone(), row.scheduled_at);
        let rank = (Reverse(row.importance), row.deadline);
        is_watched.then_some(SlaAtRisk { sla, instance: instance?, probability, rank })
    });
    at_risk.collect()
}
