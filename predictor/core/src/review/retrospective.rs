//! Explains a past run: where its time went, what the forecast said, and what would have saved it.

use jiff::Timestamp;
use landfall_model::time::{Millis, Moment};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::attribution::Attribution;
use super::cause::Charge;
use super::changes::Improvement;
use super::recording::{Ending, Recording};
use crate::forecast::Sampling;
use crate::input::Named;
use crate::limit::Limit;
use crate::replay::HistoryReplay;

/// How many forecasts are made anew for a run that has no stored ones.
const REPLAYED_FORECASTS: i64 = 6;
const REPLAYED_SAMPLES: u32 = 200;
const MAX_FORECASTS: usize = 10;

/// Selects a past run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PastTarget {
    /// As `workflow/task`. Without it, the latest miss.
    pub task: Option<String>,
    /// The run's tick, or the local midnight before it. Without it, the latest run that is over.
    pub tick: Option<Moment>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Retrospective {
    #[serde(flatten)]
    pub task: Named,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub deadline: Option<Timestamp>,
    /// Null if it has not landed.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub landed_at: Option<Timestamp>,
    /// When it would have landed on a usual night. Null if it has landed on no other.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub usual_end: Option<Timestamp>,
    /// Null unless its SLA was missed.
    pub cause: Option<Charge>,
    /// The sums over the critical path.
    pub time: TimeSpent,
    pub usual_time: TimeSpent,
    /// The critical path, earliest first.
    pub path: Vec<PastStep>,
    /// The forecasts that differed most from the one before, oldest first.
    pub forecasts: Vec<PastForecast>,
    /// True if no forecast was stored, so these were made now from what was known then.
    pub forecasts_replayed: bool,
    /// The single changes with which a missed SLA would have been met.
    pub rescues: Vec<Rescue>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TimeSpent {
    pub slot_seconds: f64,
    /// Waits that the history does not explain, such as a pause or a slow scheduler.
    pub delay_seconds: f64,
    /// Failed attempts, and the waits for their retries and repairs.
    pub failing_seconds: f64,
    pub running_seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PastStep {
    #[serde(flatten)]
    pub task: Named,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub end: Option<Timestamp>,
    pub failures: usize,
    /// The pool or queue that it waited for.
    pub waited_for: Option<Limit>,
    pub time: TimeSpent,
    /// The medians of its 28 runs before. Null if it has succeeded in no other run.
    pub usual_time: Option<TimeSpent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PastForecast {
    #[schema(value_type = String, format = DateTime)]
    pub as_of: Timestamp,
    /// The 10th, 50th and 90th percentile. Null if it was not expected to land.
    #[schema(value_type = Option<Vec<String>>)]
    pub end: Option<[Timestamp; 3]>,
    pub on_time_probability: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Rescue {
    #[serde(flatten)]
    pub improvement: Improvement,
    pub owner: Option<String>,
    /// When it would have landed.
    #[schema(value_type = String, format = DateTime)]
    pub end: Timestamp,
}

impl PastTarget {
    /// Says that there is no such run, among past ones only or in the forecast too.
    pub fn not_found(&self, only_past: bool) -> String {
        let run = if self.tick.is_some() { "with that tick" } else { "of it" };
        match &self.task {
            None => "the recent history has no missed SLA; name a task".to_owned(),
            Some(name) if only_past => {
                format!(
                    "`{name}` is not a `workflow/task` or a written table, or no run {run} has \
                     landed or fallen due"
                )
            }
            Some(name) => format!(
                "`{name}` is not a `workflow/task` or a written table, or no run {run} is \
                 forecast, has landed or has fallen due"
            ),
        }
    }
}

impl TimeSpent {
    /// Each part with its name.
    pub fn parts(&self) -> [(&'static str, f64); 4] {
        [
            ("Running", self.running_seconds),
            ("Failures and repairs", self.failing_seconds),
            ("Waiting for slots", self.slot_seconds),
            ("Late starts", self.delay_seconds),
        ]
    }

    fn plus(self, other: Self) -> Self {
        Self {
            slot_seconds: self.slot_seconds + other.slot_seconds,
            delay_seconds: self.delay_seconds + other.delay_seconds,
            failing_seconds: self.failing_seconds + other.failing_seconds,
            running_seconds: self.running_seconds + other.running_seconds,
        }
    }
}

impl Recording<'_> {
    /// `None` if the target has neither landed nor missed its deadline. The caller adds forecasts.
    pub fn retrospective(&self, target: &PastTarget) -> Option<Retrospective> {
        let instance = self.find(target)?;
        let (own, outcome) =
            (&self.instances[instance], self.outcomes.iter().find(|sla| sla.instance == instance));
        let miss = outcome.filter(|sla| !sla.is_met());
        let steps = self.critical_path(instance).into_iter().rev();
        let path: Vec<PastStep> = steps.map(|step| self.step(step)).collect();
        let sum = |time: fn(&PastStep) -> TimeSpent| {
            path.iter().map(time).fold(TimeSpent::default(), TimeSpent::plus)
        };
        let rescues = miss.map(|miss| self.rescues(miss)).unwrap_or_default().into_iter();
        let rescues = rescues.map(|(improvement, owner, end)| Rescue {
            improvement,
            owner,
            end: end.timestamp(),
        });
        Some(Retrospective {
            task: self.named(instance),
            deadline: outcome.map(|sla| sla.deadline.timestamp()),
            landed_at: outcome.map_or(own.done_at(), |sla| sla.landed_at).map(Moment::timestamp),
            usual_end: self.usual(instance).map(|usual| (own.tick + usual.landing).timestamp()),
            cause: miss.map(|miss| Attribution::new(self, &[miss]).charge(miss).0),
            time: sum(|step| step.time),
            usual_time: sum(|step| step.usual_time.unwrap_or_default()),
            path,
            forecasts: Vec::new(),
            forecasts_replayed: false,
            rescues: rescues.collect(),
        })
    }

    fn find(&self, PastTarget { task, tick }: &PastTarget) -> Option<usize> {
        let Some(name) = task else {
            let misses = self.outcomes.iter().filter(|sla| !sla.is_met());
            let worst =
                misses.max_by_key(|sla| (sla.deadline, self.task_of(sla.instance).importance()));
            return Some(worst?.instance);
        };
        let task = self.tasks.iter().find(|task| task.full_name() == *name)?;
        let is_over = |&instance: &usize| {
            self.instances[instance].success().is_some()
                || self.outcomes.iter().any(|sla| sla.instance == instance)
        };
        let Some(tick) = *tick else { return task.instances.iter().copied().rfind(is_over) };
        let date = tick.date(&self.zone);
        let is_midnight = (tick - Millis(1)).date(&self.zone) != date;
        let matching = task.instances.iter().copied().filter(|&instance| {
            let own = self.instances[instance].tick;
            own == tick || (is_midnight && own.date(&self.zone) == date)
        });
        { matching }.find(is_over)
    }

    fn named(&self, instance: usize) -> Named {
        let task = self.task_of(instance);
        Named {
            workflow: task.workflow.clone(),
            scheduled_at: self.instances[instance].tick.timestamp(),
            run: self.label(instance).to_owned(),
            task: task.name.clone(),
            owner: task.owner(),
            tables: Vec::new(),
        }
    }

    fn step(&self, instance: usize) -> PastStep {
        let own = &self.instances[instance];
        let time = own.attempts.first().zip(own.attempts.last()).map(|(first, last)| {
            let running_from = if last.ending == Ending::Failed { last.end } else { last.start };
            TimeSpent {
                slot_seconds: first.slot_wait.as_seconds(),
                delay_seconds: first.delay.as_seconds(),
                failing_seconds: (running_from - first.start).as_seconds(),
                running_seconds: (last.end - running_from).as_seconds(),
            }
        });
        let limit = own.attempts.first().and_then(|first| first.limit);
        PastStep {
            task: self.named(instance),
            end: own.done_at().map(Moment::timestamp),
            failures: own
                .attempts
                .iter()
                .filter(|attempt| attempt.ending == Ending::Failed)
                .count(),
            waited_for: limit.map(|limit| self.limits[limit as usize].clone()),
            time: time.unwrap_or_default(),
            usual_time: self.usual(instance).map(|usual| TimeSpent {
                slot_seconds: usual.slot_wait.as_seconds(),
                delay_seconds: usual.delay.as_seconds(),
                failing_seconds: 0.0,
                running_seconds: usual.running.as_seconds(),
            }),
        }
    }
}

impl Retrospective {
    /// Keeps the first and the last of the forecasts before the landing, and those that moved most.
    pub fn set_forecasts(&mut self, mut forecasts: Vec<PastForecast>) {
        forecasts.retain(|forecast| self.landed_at.is_none_or(|at| forecast.as_of < at));
        forecasts.sort_by_key(|forecast| forecast.as_of);
        let span =
            (self.last_moment() - Moment::from(self.task.scheduled_at)).as_seconds().max(1.0);
        let movement = |pair: &[PastForecast]| {
            let chance = |forecast: PastForecast| forecast.on_time_probability.unwrap_or(0.0);
            let shift = match (pair[0].end, pair[1].end) {
                (Some(before), Some(after)) => {
                    (Moment::from(after[1]) - Moment::from(before[1])).as_seconds().abs() / span
                }
                (before, after) => f64::from(before != after),
            };
            shift + (chance(pair[1]) - chance(pair[0])).abs()
        };
        while forecasts.len() > MAX_FORECASTS {
            let moves = forecasts[..forecasts.len() - 1].windows(2).map(movement).zip(1..);
            let least = moves.min_by(|one, other| one.0.total_cmp(&other.0));
            forecasts.remove(least.map_or(1, |least| least.1));
        }
        self.forecasts = forecasts;
    }

    /// Forecasts the run anew at moments from the start of its critical path to its landing.
    pub fn replay_forecasts(&mut self, replay: &mut HistoryReplay<'_>) {
        let (task, tick) = (&self.task, Moment::from(self.task.scheduled_at));
        let first =
            self.path.iter().map(|step| step.task.scheduled_at.into()).fold(tick, Moment::min);
        let step = (self.last_moment() - first).0 / REPLAYED_FORECASTS;
        let unit = if step < Millis::minutes(5).0 { 1000 } else { Millis::minutes(1).0 };
        let mut moments = Vec::from_iter(
            (0..REPLAYED_FORECASTS).map(|count| first + Millis(step * count / unit * unit)),
        );
        moments.dedup();
        let forecasts = moments.into_iter().filter_map(|at| {
            let sampling = Sampling { samples: Some(REPLAYED_SAMPLES), seed: 0 };
            let forecast = replay.forecast(at, tick.max(at) + Millis(1) - at, sampling).ok()?;
            let row = forecast.rows.iter().chain(&forecast.failed_slas).find(|row| {
                (&row.workflow, &row.task, row.scheduled_at) == (&task.workflow, &task.task, tick)
            })?;
            Some(PastForecast {
                as_of: at.timestamp(),
                end: row.end.map(|end| end.map(Moment::timestamp)),
                on_time_probability: row.on_time_probability,
            })
        });
        (self.forecasts, self.forecasts_replayed) = (forecasts.collect(), true);
    }

    fn last_moment(&self) -> Moment {
        self.landed_at.or(self.deadline).unwrap_or(self.task.scheduled_at).into()
    }
}
