//! Forecasts a history's own past, and scores the forecasts against what happened.

mod baseline;
mod scores;

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::time::{Millis, Moment};
use landfall_scheduler::workflow::When;

use crate::forecast::{Forecast, Sampling, forecast};
use crate::history::{History, PastInstance, Status};
use crate::past::{Past, Scope, Staged, TooLarge};
use scores::{Alarm, Case, Estimate};
pub use scores::{AlarmScore, Compared, IntervalScore, Scores};

/// The most forecasts in one backtest.
pub const MAX_FORECASTS: usize = 1_000_000;

pub struct Backtest<'a> {
    past: Past<'a>,
    zone: TimeZone,
    moments: std::vec::IntoIter<Moment>,
    scope: Scope,
    sampling: Sampling,
    /// By run of the history, then task, which is empty for the run's end.
    cases: BTreeMap<(u64, String), Case>,
}

#[derive(Debug, thiserror::Error)]
#[error("that would make more than {MAX_FORECASTS} forecasts: start later, or forecast less often")]
pub struct TooManyForecasts;

impl<'a> Backtest<'a> {
    /// Forecasts each run from `from` on at its tick or, with `every`, everything at that interval.
    pub fn new(
        past: Past<'a>,
        zone: TimeZone,
        from: Moment,
        every: Option<Millis>,
        sampling: Sampling,
    ) -> Result<Self, TooManyForecasts> {
        let runs = &past.history().runs;
        let mut moments: Vec<Moment> = match every {
            Some(every) => {
                let next = |&at: &Moment| Some(at + every.max(Millis(1)));
                let in_file = |at: &Moment| runs.last().is_some_and(|run| *at <= run.scheduled_at);
                let moments = std::iter::successors(Some(from), next).take_while(in_file);
                moments.take(MAX_FORECASTS + 1).collect()
            }
            None => runs.iter().map(|run| run.scheduled_at).filter(|&at| at >= from).collect(),
        };
        moments.dedup();
        if moments.len() > MAX_FORECASTS {
            return Err(TooManyForecasts);
        }
        let scope = every.map_or(Scope::Tick, |_| Scope::Horizon(Millis::hours(24)));
        let (moments, cases) = (moments.into_iter(), BTreeMap::new());
        Ok(Self { past, zone, moments, scope, sampling, cases })
    }

    /// The scores of the forecasts made so far.
    pub fn scores(&self) -> Scores {
        Scores::of(self.cases.values())
    }

    fn forecast_at(&mut self, at: Moment) -> Result<Forecast, TooLarge> {
        let staged = self.past.stage(at, self.scope)?;
        let forecast = forecast(&staged.scene, self.past.models(), self.sampling)?;
        self.keep_cases(&staged, &forecast);
        Ok(forecast)
    }

    /// Each row is judged by its first forecast on the day of its tick, or else its last before.
    fn keep_cases(&mut self, staged: &Staged<'_>, forecast: &Forecast) {
        let (history, scene, at) = (self.past.history(), &staged.scene, staged.scene.as_of);
        let (plan, models) = (scene.plan(), self.past.models());
        let usual_ends = baseline::ends(scene, models);
        let recorded = |instance: InstanceId| {
            staged.recorded[instance.index()].map(|index| &history.instances[index as usize])
        };
        for (row, &(run, instance)) in forecast.rows.iter().zip(&forecast.subjects) {
            let key = (scene.runs[run.index()].key, row.task.clone());
            let day = row.scheduled_at.date(&self.zone);
            let judged = self.cases.get(&key).is_some_and(|it| it.as_of.date(&self.zone) >= day);
            if judged || key.0 >= history.runs.len() as u64 {
                continue;
            }
            let mut case = Case { as_of: at, duration: None, run_end: None, miss: None };
            let since_tick = |end: Moment| (end - row.scheduled_at).as_seconds();
            if let Some(instance) = instance {
                let success = recorded(instance).and_then(success);
                let usual = models.mean_of_last_ten(scene.instances[instance.index()].task);
                case.duration =
                    (success.filter(|&(start, _)| start >= at).zip(usual).zip(row.duration)).map(
                        |(((start, end), usual), forecast)| Estimate {
                            truth: (end - start).as_seconds(),
                            forecast,
                            baseline: usual.into(),
                        },
                    );
                let known = success.is_some() || is_over(history, key.0 as usize);
                let promised = row.deadline.filter(|&deadline| deadline > at && known);
                case.miss =
                    promised.zip(row.on_time_probability).map(|(deadline, on_time)| Alarm {
                        happened: success.is_none_or(|(_, end)| end > deadline),
                        forecast: 1.0 - on_time,
                        baseline: usual_ends[instance.index()] > deadline,
                    });
            } else {
                let timed = |it: &&PastInstance| it.attempts.iter().all(|attempt| attempt.timed);
                let ran = |&it: &InstanceId| match recorded(it).and_then(|it| it.attempts.last()) {
                    Some(last) => last.end.is_none_or(|end| end.status != Status::Skipped),
                    None => plan.when(it) != When::AnyFailed,
                };
                let ends = plan
                    .instances_of(run)
                    .filter(ran)
                    .map(|it| success(recorded(it).filter(timed)?));
                let end = ends.map(|it| Some(it?.1)).reduce(|one, other| Some(one?.max(other?)));
                let usual = plan.instances_of(run).map(|it| usual_ends[it.index()]).max();
                case.run_end =
                    (end.flatten().zip(usual).zip(row.end)).map(|((end, usual), forecast)| {
                        let (truth, baseline) = (since_tick(end), since_tick(usual));
                        Estimate { truth, forecast: forecast.map(since_tick), baseline }
                    });
            }
            self.cases.insert(key, case);
        }
    }
}

impl Iterator for Backtest<'_> {
    type Item = Result<Forecast, TooLarge>;

    fn next(&mut self) -> Option<Self::Item> {
        let at = self.moments.next()?;
        Some(self.forecast_at(at))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.moments.size_hint()
    }
}

impl ExactSizeIterator for Backtest<'_> {}

/// The start and end of an instance's last attempt, if that succeeded.
fn success(instance: &PastInstance) -> Option<(Moment, Moment)> {
    let last = instance.attempts.last()?;
    last.end.filter(|end| end.status == Status::Success).map(|end| (last.started_at, end.at))
}

/// Whether the history shows how a run came out: something failed, and nothing is still running.
fn is_over(history: &History, run: usize) -> bool {
    let instances = history.runs[run].instances.clone().map(|it| &history.instances[it as usize]);
    let ends: Vec<_> = instances.filter_map(|it| Some(it.attempts.last()?.end)).collect();
    ends.iter().all(Option::is_some) && ends.iter().flatten().any(|it| it.status != Status::Success)
}
