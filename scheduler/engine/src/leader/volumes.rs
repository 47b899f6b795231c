//! Compares the rows of a successful attempt with their usual number, before its end is recorded.
//!
//! The past is read from the store each time. So no dependant starts before the check, and a
//! restart, a takeover or `landfall run` checks as a long-running service does.

use jiff::ToSpan as _;
use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::calendar::Timetable;
use landfall_scheduler::dispatch::NextStep;
use landfall_scheduler::volume::{OnVolumeAnomaly, PastVolume, RUNS_LEARNED, VolumeBounds};
use landfall_scheduler::workflow::Task;
use landfall_spec::FULL_REFRESH;
use landfall_store::{AttemptEnd, AttemptKey, Change, Origin, Run, RunsNear, Stop, VolumeAnomaly};

use super::SchedulerState;
use crate::error::Result;

/// Runs this close together are like their neighbours, whatever the time of day.
const MAX_SHORT_PERIOD: Millis = Millis::minutes(5);

impl SchedulerState {
    /// Whether recording this end may have to read past volumes.
    pub(super) fn may_check_volume(&self, end: &AttemptEnd) -> bool {
        self.engine.settings().volume_model.is_some()
            && end.row_count.is_some()
            && end.status == AttemptStatus::Success
    }

    /// Records an anomaly, and turns `end` into a failure if the task asks for that. Returns the
    /// step that follows a failure.
    pub(super) async fn check_volume(
        &mut self,
        id: AttemptKey,
        end: &mut AttemptEnd,
    ) -> Result<NextStep> {
        let Some((policy, rows, bounds)) = self.unusual_volume(id, end).await? else {
            return Ok(NextStep::Retry);
        };
        let VolumeBounds { least, usual, most } = bounds;
        let amount = if rows < least { "few" } else { "many" };
        end.message = Some(format!("too {amount} rows: {rows}, where about {usual} are usual"));
        self.batch.changes.push(Change::AddVolumeAnomaly(VolumeAnomaly {
            attempt: id,
            written_at: end.at,
            row_count: rows,
            least_rows: least,
            usual_rows: usual,
            most_rows: most,
        }));
        match policy {
            OnVolumeAnomaly::Fail => end.status = AttemptStatus::Failed,
            _ => self.batch.failures += 1,
        }
        // The rows are written, so a retry could write them twice.
        Ok(NextStep::End(InstanceState::Failed))
    }

    async fn unusual_volume(
        &self,
        id: AttemptKey,
        end: &AttemptEnd,
    ) -> Result<Option<(OnVolumeAnomaly, u64, VolumeBounds)>> {
        let (Some(model), Some(rows), AttemptStatus::Success, Some((attempt, position))) = (
            self.engine.settings().volume_model,
            end.row_count,
            end.status,
            self.attempts.get(&id),
        ) else {
            return Ok(None);
        };
        let live = &self.runs[&attempt.run];
        let (run, version) = (&live.run, &live.source.version);
        let (task, timetable) = (&version.workflow.tasks[*position], &version.workflow.timetable);
        let policy = version.details(*position).map(|details| details.on_volume_anomaly);
        let is_wanted = policy.is_some_and(|policy| policy != OnVolumeAnomaly::Ignore);
        let is_overruled = !matches!(attempt.stop, None | Some(Stop::Kill | Stop::Timeout));
        if !is_wanted || is_overruled || !is_comparable(run, task, timetable) {
            return Ok(None);
        }
        for near in comparable_runs(run, timetable) {
            let (past, earlier_rows) = self.past_volumes(run, task, timetable, &near).await?;
            if let Some(bounds) = model(&past, run.ds) {
                let rows = rows.saturating_add(earlier_rows);
                return Ok(policy.filter(|_| !bounds.contains(rows)).map(|on| (on, rows, bounds)));
            }
        }
        Ok(None)
    }

    /// Returns the volumes of other runs, and the rows of this run that its last attempt adds to.
    async fn past_volumes(
        &self,
        run: &Run,
        task: &Task,
        timetable: &Timetable,
        near: &RunsNear,
    ) -> Result<(Vec<PastVolume>, u64)> {
        let counted = self.store().counted_attempts(&run.workflow, &task.name, near).await?;
        let (mut own, mut earlier_rows) = (Vec::new(), 0);
        for attempts in counted.chunk_by(|one, other| one.run == other.run) {
            let last = &attempts[attempts.len() - 1];
            // A rerun of an incremental copy brings only what the earlier attempts did not.
            let sum = attempts.iter().fold(0, |sum, attempt| attempt.row_count.saturating_add(sum));
            if last.run == run.id {
                earlier_rows = if task.is_serial { sum } else { 0 };
            } else if last.has_instance_succeeded {
                let rows = if task.is_serial { sum } else { last.row_count };
                own.push(PastVolume { ds: last.ds, rows, is_confirmed: last.has_failed });
            }
        }
        let mut past = Vec::new();
        if own.len() + 1 < RUNS_LEARNED {
            let mut imported =
                self.store().imported_counts(&run.workflow, &task.name, near).await?;
            imported.sort_unstable();
            past.extend(imported.into_iter().map(|(tick, rows)| PastVolume {
                ds: timetable.tick_at(tick).ds,
                rows,
                is_confirmed: false,
            }));
        }
        past.extend(own);
        past.sort_by_key(|volume| volume.ds);
        Ok((past, earlier_rows))
    }
}

/// Whether a run covers as much data as the workflow's other runs do.
fn is_comparable(run: &Run, task: &Task, timetable: &Timetable) -> bool {
    let covers_a_tick = match run.origin {
        Origin::Test => false,
        Origin::Schedule => true,
        // An incremental copy goes on from its position, whichever date the run is for.
        Origin::Backfill => !task.is_serial,
        // Each file or call brings its own amount, and so does a burst.
        Origin::Event => {
            matches!(&run.events[..], [only] if only.cause.is_some() && !only.is_from_backfill())
        }
        Origin::Hand | Origin::Alone => {
            !timetable.is_scheduled() || timetable.at_most_daily() && !task.is_serial
        }
    };
    let refreshed = run.params.get(FULL_REFRESH).map_or("", String::as_str);
    covers_a_tick && !refreshed.split(',').any(|name| name == task.name)
}

/// The runs to learn from, the best choice first.
fn comparable_runs(run: &Run, timetable: &Timetable) -> Vec<RunsNear> {
    let at = run.period_end.unwrap_or(run.tick);
    let by_date = RunsNear::Date { ds: run.ds, at, earlier: RUNS_LEARNED as u32 };
    if timetable.at_most_daily() {
        return vec![by_date];
    }
    let tick = run.tick.timestamp().to_zoned_datetime(timetable.zone().clone());
    let days = (-(RUNS_LEARNED as i64)..=14).filter_map(|days| tick.checked_add(days.days()).ok());
    let same_time = RunsNear::Ticks(days.map(|day| Moment::from(day.timestamp())).collect());
    let has_short_period = run.tick - run.period_start <= MAX_SHORT_PERIOD;
    [Some(same_time), has_short_period.then_some(by_date)].into_iter().flatten().collect()
}
