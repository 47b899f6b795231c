//! Keeps the best simulated remedy of each SLA at risk, for its alert. Each takes a dozen
//! simulations, so they are renewed slowly and the most important first.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use landfall_predictor::forecast::Budget;
use landfall_predictor::model::Models;
use landfall_predictor::study::Study;
use landfall_predictor::what_if::Remedy;
use landfall_scheduler::time::{Millis, Moment};
use landfall_store::ReleaseKey;

use crate::Outlook;

const FRESH: Millis = Millis::minutes(2);
/// A remedy is dropped once the chance that it started from is this far off, or on a new release.
const OUTDATED: f64 = 0.2;
/// No further SLA is begun after this long.
const LONGEST_SEARCH: Duration = Duration::from_millis(500);
const REST_PER_WORK: u32 = 9;
const EACH_SIMULATION: Budget = Budget { work: 1_000_000, fewest: 50, most: 1000 };

/// An SLA's workflow, task and tick.
pub type Sla = (String, String, Moment);

#[derive(Default)]
pub struct Remedies {
    tried: HashMap<Sla, Tried>,
    rests_until: Option<Instant>,
}

struct Tried {
    at: Moment,
    release: ReleaseKey,
    chance: f64,
    best: Option<Remedy>,
}

impl Remedies {
    /// Gives the outlook those that still hold. With `may_work`, others are looked for first.
    pub fn renew(&mut self, outlook: &Outlook, models: &Models, may_work: bool) {
        let (began, now) = (Instant::now(), outlook.snapshot.at);
        let release = outlook.snapshot.release;
        let settings = &outlook.snapshot.project.settings.monitoring;
        let rows = outlook.forecast.rows.iter().zip(&outlook.forecast.subjects);
        let at_risk = rows.filter_map(|(row, (_, instance))| {
            let chance = row.on_time_probability.filter(|&it| it < settings.sla_probability)?;
            let is_watched =
                row.deadline? > now && row.scheduled_at <= now + settings.sla_lookahead;
            let sla = (row.workflow.clone(), row.task.clone(), row.scheduled_at);
            is_watched.then_some((
                sla,
                (*instance)?,
                chance,
                (Reverse(row.importance), row.deadline),
            ))
        });
        let (mut at_risk, mut earlier): (Vec<_>, _) =
            (at_risk.collect(), std::mem::take(&mut self.tried));
        for (sla, _, chance, _) in &at_risk {
            let holds = |it: &Tried| (it.chance - chance).abs() < OUTDATED && it.release == release;
            self.tried.extend(earlier.remove_entry(sla).filter(|(_, it)| holds(it)));
        }
        let tried_at = |sla: &Sla| self.tried.get(sla).map(|it| it.at);
        at_risk.retain(|(sla, ..)| tried_at(sla).is_none_or(|at| now - at > FRESH));
        at_risk.sort_by_key(|(sla, _, _, rank)| (tried_at(sla), *rank));
        let sampling = EACH_SIMULATION.sampling(&outlook.scene);
        if may_work
            && !at_risk.is_empty()
            && self.rests_until.is_none_or(|until| until <= began)
            && let Ok(study) = Study::new(&outlook.scene, models, sampling)
        {
            for (sla, instance, chance, _) in at_risk {
                let best = study.remedies(instance).into_iter().next();
                self.tried.insert(sla, Tried { at: now, release, chance, best });
                if began.elapsed() > LONGEST_SEARCH {
                    break;
                }
            }
            self.rests_until = Some(Instant::now() + began.elapsed() * REST_PER_WORK);
        }
        let best = self.tried.iter().filter_map(|(sla, it)| Some((sla.clone(), it.best.clone()?)));
        outlook.remedies.send_replace(best.collect());
    }
}
