//! Replays a history, forecasts at past moments, and scores the forecasts against the outcomes.

mod baseline;
mod scores;

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::workflow::{FanOutRole, When};

use crate::forecast::{Forecast, Sampling, forecast};
use crate::history::{History, PastInstance};
use crate::replay::{HistoryReplay, ReplayInput, Scope, TooLarge};
pub use scores::{AlarmScore, Compared, IntervalScore, Scores};
use scores::{IntervalCase, MissCase, ScoredCase};

pub const MAX_FORECASTS: usize = 1_000_000;

pub struct Backtest<'a> {
    replay: HistoryReplay<'a>,
    zone: TimeZone,
    moments: std::vec::IntoIter<Moment>,
    scope: Scope,
    sampling: Sampling,
    /// Keyed by history run and task name. The name is empty for a run's end.
    cases: BTreeMap<(u64, String), ScoredCase>,
}

#[derive(Debug, thiserror::Error)]
#[error("that would make more than {MAX_FORECASTS} forecasts: start later, or forecast less often")]
pub struct TooManyForecasts;

impl<'a> Backtest<'a> {
    /// Forecasts each run after `from` at its tick or, if `every` is set, all runs at that
    /// interval.
    pub fn new(
        replay: HistoryReplay<'a>,
        zone: TimeZone,
        from: Moment,
        every: Option<Millis>,
        sampling: Sampling,
    ) -> Result<Self, TooManyForecasts> {
        let runs = &replay.history().runs;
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
        Ok(Self { replay, zone, moments, scope, sampling, cases })
    }

    /// The scores of the forecasts made so far.
    pub fn scores(&self) -> Scores {
        Scores::of(self.cases.values())
    }

    fn forecast_at(&mut self, at: Moment) -> Result<Forecast, TooLarge> {
        let staged = self.replay.build_input(at, self.scope)?;
        let forecast = forecast(&staged.input, self.replay.models(), self.sampling)?;
        self.record_cases(&staged, &forecast);
        Ok(forecast)
    }

    /// Records each row's first forecast on the day of its tick, or else its last earlier one.
    fn record_cases(&mut self, staged: &ReplayInput<'_>, forecast: &Forecast) {
        let (history, input, at) = (self.replay.history(), &staged.input, staged.input.as_of);
        let (plan, models) = (input.plan(), self.replay.models());
        let baseline_ends = baseline::ends(input, models);
        let recorded = |instance: InstanceId| {
            staged.recorded[instance.index()].map(|index| &history.instances[index as usize])
        };
        for (row, &(run, instance)) in forecast.rows.iter().zip(&forecast.subjects) {
            let key = (input.runs[run.index()].key, row.task.clone());
            let day = row.scheduled_at.date(&self.zone);
            let is_scored =
                self.cases.get(&key).is_some_and(|case| case.as_of.date(&self.zone) >= day);
            if is_scored || key.0 >= history.runs.len() as u64 {
                continue;
            }
            let mut case = ScoredCase { as_of: at, duration: None, run_end: None, miss: None };
            let since_tick = |end: Moment| (end - row.scheduled_at).as_seconds();
            if let Some(instance) = instance {
                let success = recorded(instance).and_then(success);
                // The attempt of a task with a run-time list only marks the end of its items.
                let role = plan.fan_out_role(instance);
                let has_list = matches!(role, Some(FanOutRole::Unexpanded | FanOutRole::Expanded));
                let usual = models.mean_of_last_ten(input.task(instance)).filter(|_| !has_list);
                case.duration =
                    (success.filter(|&(start, _)| start >= at).zip(usual).zip(row.duration)).map(
                        |(((start, end), usual), forecast)| IntervalCase {
                            truth: (end - start).as_seconds(),
                            forecast,
                            baseline: usual.into(),
                        },
                    );
                let has_outcome = success.is_some() || has_run_failed(history, key.0 as usize);
                let open_deadline = row.deadline.filter(|&deadline| deadline > at && has_outcome);
                case.miss =
                    open_deadline.zip(row.on_time_probability).map(|(deadline, on_time)| {
                        MissCase {
                            happened: success.is_none_or(|(_, end)| end > deadline),
                            forecast: 1.0 - on_time,
                            baseline: baseline_ends[instance.index()] > deadline,
                        }
                    });
            } else {
                let timed =
                    |record: &&PastInstance| record.attempts.iter().all(|attempt| attempt.timed);
                let ran = |&member: &InstanceId| match recorded(member)
                    .and_then(|record| record.attempts.last())
                {
                    Some(last) => last.end.is_none_or(|end| end.status != AttemptStatus::Skipped),
                    None => plan.when(member) != When::AnyFailed,
                };
                let ends = plan
                    .instances_of(run)
                    .filter(ran)
                    .map(|member| success(recorded(member).filter(timed)?));
                let end =
                    ends.map(|times| Some(times?.1)).reduce(|one, other| Some(one?.max(other?)));
                let usual =
                    plan.instances_of(run).map(|member| baseline_ends[member.index()]).max();
                case.run_end =
                    (end.flatten().zip(usual).zip(row.end)).map(|((end, usual), forecast)| {
                        let (truth, baseline) = (since_tick(end), since_tick(usual));
                        IntervalCase { truth, forecast: forecast.map(since_tick), baseline }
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
    last.end.filter(|end| end.status == AttemptStatus::Success).map(|end| (last.started_at, end.at))
}

/// Returns whether something in the run failed and nothing is still running.
fn has_run_failed(history: &History, run: usize) -> bool {
    let instances =
        history.runs[run].instances.clone().map(|index| &history.instances[index as usize]);
    let ends: Vec<_> =
        instances.filter_map(|instance| Some(instance.attempts.last()?.end)).collect();
    ends.iter().all(Option::is_some)
        && ends.iter().flatten().any(|end| end.status != AttemptStatus::Success)
}
