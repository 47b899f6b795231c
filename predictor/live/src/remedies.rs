//! Caches the best remedy of each SLA at risk, for its alert. Each needs a dozen simulations, so
//! they are refreshed slowly, most important first.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use landfall_model::time::{Millis, Moment};
use landfall_predictor::forecast::SampleBudget;
use landfall_predictor::model::Models;
use landfall_predictor::simulator::Simulator;
use landfall_predictor::what_if::Remedy;
use landfall_store::ReleaseKey;

use crate::{LiveForecast, Sla};

const REMEDY_TTL: Millis = Millis::minutes(2);
/// A remedy is dropped when its SLA's probability changes by this much, or on a new release.
const MAX_PROBABILITY_DRIFT: f64 = 0.2;
/// No further SLA is searched after this time.
const SEARCH_TIME_BUDGET: Duration = Duration::from_millis(500);
const IDLE_TO_WORK_RATIO: u32 = 9;
const SIMULATION_BUDGET: SampleBudget = SampleBudget { work: 1_000_000, min: 50, max: 1000 };

#[derive(Default)]
pub struct Remedies {
    cache: HashMap<Sla, CachedRemedy>,
    idle_until: Option<Instant>,
}

struct CachedRemedy {
    at: Moment,
    release: ReleaseKey,
    probability: f64,
    best: Option<Remedy>,
}

impl Remedies {
    /// Publishes the remedies that are still valid. With `may_search`, first looks for new ones.
    pub fn refresh(&mut self, live: &LiveForecast, models: &Models, may_search: bool) {
        let (began, now) = (Instant::now(), live.snapshot.at);
        let release = live.snapshot.release;
        let settings = &live.snapshot.project.settings.monitoring;
        let rows = live.forecast.rows.iter().zip(&live.forecast.subjects);
        let at_risk = rows.filter_map(|(row, (_, instance))| {
            let probability =
                row.on_time_probability.filter(|_| row.is_at_risk(settings.risk_rule()))?;
            let is_watched =
                row.deadline? > now && row.scheduled_at <= now + settings.sla_lookahead;
            let sla = (row.workflow.clone(), row.task.clone(), row.scheduled_at);
            is_watched.then_some((
                sla,
                (*instance)?,
                probability,
                (Reverse(row.importance), row.deadline),
            ))
        });
        let (mut at_risk, mut earlier): (Vec<_>, _) =
            (at_risk.collect(), std::mem::take(&mut self.cache));
        for (sla, _, probability, _) in &at_risk {
            let is_valid = |cached: &CachedRemedy| {
                (cached.probability - probability).abs() < MAX_PROBABILITY_DRIFT
                    && cached.release == release
            };
            self.cache.extend(earlier.remove_entry(sla).filter(|(_, cached)| is_valid(cached)));
        }
        let cached_at = |sla: &Sla| self.cache.get(sla).map(|cached| cached.at);
        at_risk.retain(|(sla, ..)| cached_at(sla).is_none_or(|at| now - at > REMEDY_TTL));
        at_risk.sort_by_key(|(sla, _, _, rank)| (cached_at(sla), *rank));
        let sampling = SIMULATION_BUDGET.sampling(&live.input);
        if may_search
            && !at_risk.is_empty()
            && self.idle_until.is_none_or(|until| until <= began)
            && let Ok(simulator) = Simulator::new(&live.input, models, sampling)
        {
            for (sla, instance, probability, _) in at_risk {
                let best = simulator.remedies(instance, settings.risk_rule()).into_iter().next();
                self.cache.insert(sla, CachedRemedy { at: now, release, probability, best });
                if began.elapsed() > SEARCH_TIME_BUDGET {
                    break;
                }
            }
            self.idle_until = Some(Instant::now() + began.elapsed() * IDLE_TO_WORK_RATIO);
        }
        let best =
            self.cache.iter().filter_map(|(sla, cached)| Some((sla.clone(), cached.best.clone()?)));
        live.remedies.send_replace(best.collect());
    }
}
