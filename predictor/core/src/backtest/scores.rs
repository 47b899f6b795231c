//! Forecast accuracy scores, compared with the baseline.

use landfall_model::time::Moment;
use serde::Serialize;

const QUANTILES: [f64; 3] = [0.1, 0.5, 0.9];

/// A score is `None` if the history has no outcomes for it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Scores {
    pub duration: Option<Compared<IntervalScore>>,
    pub run_end: Option<Compared<IntervalScore>>,
    pub sla_miss: Option<Compared<AlarmScore>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Compared<T> {
    pub cases: usize,
    pub landfall: T,
    /// The mean of the last ten durations, added along the graph.
    pub baseline: T,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct IntervalScore {
    /// The mean absolute error of the median, in seconds.
    pub mean_error: f64,
    /// The mean quantile loss at 10%, 50% and 90%, in seconds.
    pub pinball: f64,
    /// The share of outcomes from p10 to p90, ideally 0.8.
    pub coverage: f64,
}

/// Scores SLA warnings. A warning is a miss probability above 50%.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AlarmScore {
    pub misses: usize,
    /// The share of misses that had a warning.
    pub recall: Option<f64>,
    /// The share of warnings that were followed by a miss.
    pub precision: Option<f64>,
    /// The mean squared error of the miss probability.
    pub brier: f64,
}

/// A forecast row and its actual outcome.
pub(super) struct ScoredCase {
    pub as_of: Moment,
    pub duration: Option<IntervalCase>,
    pub run_end: Option<IntervalCase>,
    pub miss: Option<MissCase>,
}

#[derive(Clone, Copy)]
pub(super) struct IntervalCase {
    pub truth: f64,
    pub forecast: [f64; 3],
    pub baseline: f64,
}

#[derive(Clone, Copy)]
pub(super) struct MissCase {
    pub happened: bool,
    pub forecast: f64,
    pub baseline: bool,
}

impl Scores {
    pub(super) fn of<'a>(cases: impl Iterator<Item = &'a ScoredCase> + Clone) -> Self {
        let intervals = |estimates: Vec<IntervalCase>| {
            (!estimates.is_empty()).then(|| Compared {
                cases: estimates.len(),
                landfall: IntervalScore::of(&estimates, |case| case.forecast),
                baseline: IntervalScore::of(&estimates, |case| [case.baseline; 3]),
            })
        };
        let alarms: Vec<MissCase> = cases.clone().filter_map(|case| case.miss).collect();
        Self {
            duration: intervals(cases.clone().filter_map(|case| case.duration).collect()),
            run_end: intervals(cases.filter_map(|case| case.run_end).collect()),
            sla_miss: (!alarms.is_empty()).then(|| Compared {
                cases: alarms.len(),
                landfall: AlarmScore::of(&alarms, |case| case.forecast),
                baseline: AlarmScore::of(&alarms, |case| case.baseline.into()),
            }),
        }
    }
}

impl IntervalScore {
    fn of(estimates: &[IntervalCase], quantiles: impl Fn(&IntervalCase) -> [f64; 3]) -> Self {
        let mean = |measure: fn(f64, [f64; 3]) -> f64| {
            let measured = estimates.iter().map(|case| measure(case.truth, quantiles(case)));
            measured.sum::<f64>() / estimates.len() as f64
        };
        Self {
            mean_error: mean(|truth, [_, median, _]| (truth - median).abs()),
            pinball: mean(|truth, quantiles| {
                let losses = QUANTILES.iter().zip(quantiles).map(|(share, quantile)| {
                    (share * (truth - quantile)).max((share - 1.0) * (truth - quantile))
                });
                losses.sum::<f64>() / 3.0
            }),
            // Forecasts are written to the millisecond.
            coverage: mean(|truth, [low, _, high]| {
                (low - 5e-4..=high + 5e-4).contains(&truth).into()
            }),
        }
    }
}

impl AlarmScore {
    fn of(alarms: &[MissCase], probability: impl Fn(&MissCase) -> f64) -> Self {
        let warned = || alarms.iter().filter(|alarm| probability(alarm) > 0.5);
        let misses = alarms.iter().filter(|alarm| alarm.happened).count();
        let hits = warned().filter(|alarm| alarm.happened).count();
        let share = |of: usize| (of > 0).then(|| hits as f64 / of as f64);
        let errors =
            alarms.iter().map(|alarm| (probability(alarm) - f64::from(alarm.happened)).powi(2));
        let brier = errors.sum::<f64>() / alarms.len() as f64;
        Self { misses, recall: share(misses), precision: share(warned().count()), brier }
    }
}
