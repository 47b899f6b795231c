//! Updates the models with one attempt.

use std::sync::Arc;

use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};

use super::fan_out::ItemAttempt;
use super::inputs::{Features, Inputs};
use super::progress::ProgressReport;
use super::{LatestSuccess, Models, TaskKey, branches};

/// An attempt that has ended, or an instance that was skipped.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    pub task: TaskKey,
    /// Identifies the run within its workflow.
    pub run: u64,
    /// The run's tick, from which calendar features are derived.
    pub tick: Moment,
    pub started_at: Moment,
    pub ended_at: Moment,
    pub status: AttemptStatus,
    /// For a retry: how many attempts failed before it, and when the last of them ended.
    pub retry: Option<(u16, Moment)>,
    /// The time from being ready with a slot to starting, if known.
    pub start_delay: Option<Millis>,
    pub features: &'a Features,
    /// A version that changes with the task's definition or files.
    pub release: Option<u64>,
    /// In bytes.
    pub peak_memory: Option<u64>,
    /// What the attempt reported, in order.
    pub progress: &'a [ProgressReport],
}

/// An attempt's workflow and run, as the correlation models number them.
#[derive(Clone, Copy)]
struct RunNumbers {
    workflow: u32,
    run: u32,
}

impl Models {
    /// With contention, [`Self::set_activity`] must first have been told what ran beside it. A
    /// list's items must come before the task that has the list, which ends with the last of them.
    pub fn learn(&mut self, attempt: &Observation<'_>) {
        let is_item = self.model_of(attempt.task).item_of.is_some();
        let workflow =
            Arc::make_mut(&mut self.workflows[self.tasks[attempt.task.index()].workflow as usize]);
        let learn_order = *workflow.learn_order.get_or_insert_with(|| {
            self.workflows_learned += 1;
            self.workflows_learned - 1
        });
        let run = workflow.recent_run(attempt.run, || self.days.of(attempt.tick));
        run.successes += u32::from(attempt.status == AttemptStatus::Success && !is_item);
        run.has_cancellation |= attempt.status == AttemptStatus::Cancelled;
        let numbers = RunNumbers { workflow: learn_order, run: run.number };
        let Some(started_at) = self.learn_fan_out(attempt, numbers.run) else { return };
        let attempt = &Observation { started_at, ..*attempt };
        match attempt.status {
            AttemptStatus::Skipped if is_item => return,
            AttemptStatus::Skipped => return self.learn_skip(attempt.task, numbers.run),
            AttemptStatus::Failed => self.learn_failure(attempt),
            AttemptStatus::Success => {
                self.learn_outcome(attempt, false);
                self.learn_success(attempt, numbers);
            }
            _ => {}
        }
        self.learn_delay(attempt, numbers);
    }

    /// Returns the start to learn, which for a task with a list is that of its first item. Returns
    /// `None` if the attempt says nothing new.
    fn learn_fan_out(&mut self, attempt: &Observation<'_>, run: u32) -> Option<Moment> {
        let Observation { task, tick, started_at, ended_at, status, features, .. } = *attempt;
        if let Some(list) = self.model_of(task).item_of {
            let seconds = (ended_at - started_at).as_seconds().max(0.0) as f32;
            let (work, is_retry) = (self.work(task, started_at, ended_at), attempt.retry.is_some());
            if let Some(model) = self.fan_outs.get_mut(&list) {
                model.learn_item(&ItemAttempt { run, started_at, seconds, work, status, is_retry });
            }
        } else if status == AttemptStatus::Success
            && let Some(model) = self.fan_outs.get_mut(&task)
        {
            return model.learn_list(
                run,
                tick,
                ended_at,
                Inputs { features, day: self.days.of(tick) },
            );
        }
        Some(started_at)
    }

    fn learn_skip(&mut self, key: TaskKey, run: u32) {
        let task = Arc::make_mut(&mut self.tasks[key.index()]);
        if task.skipped_runs.is_empty() {
            Arc::make_mut(&mut self.workflows[task.workflow as usize]).skipped_tasks.push(key);
        }
        task.skipped_runs.retain(|&earlier| earlier + branches::WINDOW > run);
        task.skipped_runs.push(run);
    }

    fn learn_delay(&mut self, attempt: &Observation<'_>, numbers: RunNumbers) {
        let Some(delay) = attempt.start_delay else { return };
        let (task, delay) = (
            Arc::make_mut(&mut self.tasks[attempt.task.index()]),
            delay.as_seconds().max(0.0) as f32,
        );
        if task.delay.values().is_empty() {
            Arc::make_mut(&mut self.workflows[task.workflow as usize]).first_delays.learn(delay, 0);
            self.first_delays.learn(delay, 0);
        }
        if let Some(score) = task.delay.learn(delay, numbers.run) {
            self.delay_correlation.learn(
                numbers.workflow,
                numbers.run,
                score,
                attempt.tick,
                attempt.ended_at,
            );
        }
    }

    /// Learns how likely an attempt of this kind is to fail.
    fn learn_outcome(&mut self, attempt: &Observation<'_>, failed: bool) {
        let features = self.failure_features(attempt.task, attempt.release, attempt.started_at);
        let task = Arc::make_mut(&mut self.tasks[attempt.task.index()]);
        let workflow = Arc::make_mut(&mut self.workflows[task.workflow as usize]);
        let Some((failures, failed_at)) = attempt.retry else {
            // Do not train the shared models on a broken task.
            if task.failure.streak() < 2 {
                self.logistic.learn(&features, failed);
                workflow.recent_failures.learn(failed, attempt.ended_at);
            }
            for &connection in &task.connections {
                self.connections[connection as usize].learn(failed, attempt.ended_at);
            }
            task.failure.learn(failed);
            workflow.first_failures.learn(failed, 1000.0);
            return self.first_failures.learn(failed, 10_000.0);
        };
        for estimator in [&mut workflow.retry_estimator, &mut self.retry_estimator] {
            estimator.learn_retry(failures, attempt.started_at - failed_at);
        }
        // An attempt after the last retry is a rerun, which the repair model covers.
        if failures <= self.retries(attempt.task) {
            if failures == 1 {
                Arc::make_mut(&mut self.tasks[attempt.task.index()])
                    .retry_failures
                    .learn(failed, 30.0);
            }
            let depth = usize::from(failures).clamp(1, self.retry_failures.len()) - 1;
            self.retry_failures[depth].learn(failed, 500.0);
        }
    }

    fn learn_failure(&mut self, attempt: &Observation<'_>) {
        self.learn_outcome(attempt, true);
        let work = self.work(attempt.task, attempt.started_at, attempt.ended_at);
        let is_last =
            attempt.retry.map_or(0, |(failures, _)| failures) >= self.retries(attempt.task);
        let task = &self.tasks[attempt.task.index()];
        Arc::make_mut(&mut self.workflows[task.workflow as usize]).retry_estimator.failures += 1;
        self.retry_estimator.failures += 1;
        if let Some(usual) = task.duration.history.mean_of_last(10).filter(|&mean| mean > 0.0) {
            self.failure_lengths.learn((work / usual).min(3.0), 0);
        }
        if is_last {
            self.repairs.learn_failure(
                attempt.task,
                attempt.run,
                task.owner.into(),
                attempt.ended_at,
            );
        }
    }

    fn learn_success(&mut self, attempt: &Observation<'_>, numbers: RunNumbers) {
        let Observation { task: key, run, release, started_at, ended_at, .. } = *attempt;
        let seconds = (ended_at - started_at).as_seconds().max(0.0) as f32;
        let work = self.work(key, started_at, ended_at);
        let reports = attempt.progress.iter().map(|report| {
            (report.share, self.work(key, started_at, started_at + report.elapsed) / work.max(1e-3))
        });
        let reports: Vec<_> = reports.collect();
        let is_shared = self.contention.member(key).is_some();
        let suspiciously_fast = self.model_of(key).duration.is_far_below_usual(work)
            && self.arrival(key).is_none()
            && self.fan_out_of(key).is_none();
        self.repairs.learn_success(key, run, started_at);
        let task = Arc::make_mut(&mut self.tasks[key.index()]);
        if task.duration.history.values().is_empty() && task.item_of.is_none() {
            Arc::make_mut(&mut self.workflows[task.workflow as usize]).succeeded_tasks.push(key);
            Arc::make_mut(&mut self.tasks_by_name).entry(task.name.clone()).or_default().push(key);
            self.first_durations.learn(work, 0);
            self.complexity.learn(attempt.features, work);
        }
        attempt.peak_memory.into_iter().for_each(|bytes| task.peaks.learn(bytes));
        task.progress.learn(reports.into_iter());
        task.arrivals.learn((started_at - attempt.tick).as_seconds() as f32, work);
        if is_shared {
            task.slowed_durations.truncate(9);
            task.slowed_durations.push_front(seconds);
        }
        task.latest = Some(LatestSuccess { run, started_at, release, seconds, suspiciously_fast });
        let inputs = Inputs { features: attempt.features, day: self.days.of(attempt.tick) };
        if let Some(score) = task.duration.learn(work, numbers.run, attempt.tick, inputs) {
            self.duration_correlation.learn(
                numbers.workflow,
                numbers.run,
                score,
                attempt.tick,
                ended_at,
            );
        }
    }

    /// A task's retries, from its definition or else from the history.
    fn retries(&self, task: TaskKey) -> u16 {
        let profile = self.profile_of(task);
        profile.map_or_else(|| self.inferred_retry(task).retries, |profile| profile.retries)
    }
}
