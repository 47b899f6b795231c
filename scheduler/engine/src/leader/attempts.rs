//! Records the start and the end of an attempt, and what the end means for its instance.

use std::sync::Arc;

use landfall_model::state::{AttemptStatus, InstanceState, RunState};
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::{NextStep, Progress};
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::workflow::Rerun;
use landfall_spec::Action;
use landfall_store::{
    Attempt, AttemptEnd, AttemptKey, Change, Instance, InstanceProgress, Origin, Outputs, Session,
    Stop, TaskCheckpoint,
};

use super::leader_state::LeaderState;
use super::scheduler_state::LiveRun;
use super::{Staleness, assignment};
use crate::features::START_DELAY;
use crate::worker::Order;
use crate::{AttemptEvent, EngineEvent};

/// A result that arrives within this delay is recorded as ending now, when its slot is reused.
const RESULT_DELAY_TOLERANCE: Millis = Millis::seconds(1);

impl LeaderState {
    pub fn start_attempt(&mut self, instance: InstanceId, worker: Session, now: Moment) {
        let place = self.plan.as_ref().and_then(|active| active.locate(instance));
        let is_repeat = place.is_some_and(|(run, position)| {
            self.scheduler.runs[&run].instances[position].not_before.is_some()
        });
        let Some(id) = self.record_start(instance, &worker.worker, now) else { return };
        let Some(active) = &self.plan else { return };
        match assignment::job(&self.scheduler, active, instance, &self.scheduler.attempts[&id].0) {
            Ok(mut job) => {
                job.assignment.is_repeat = is_repeat;
                self.scheduler.batch.orders.push(Order::Start { job: Box::new(job), worker })
            }
            Err(message) => {
                let end = AttemptEnd::without_usage(AttemptStatus::Failed, now, Some(message));
                self.end_attempt(id, end, now);
                self.scheduler.invalidate(Staleness::Ranks);
            }
        }
    }

    pub fn record_start(
        &mut self,
        instance: InstanceId,
        worker: &str,
        now: Moment,
    ) -> Option<AttemptKey> {
        let active = self.plan.as_ref()?;
        let (key, position) = active.locate(instance)?;
        let id = self.scheduler.keys.next_attempt();
        let features = self.features(active, instance, key, worker);
        let live = self.scheduler.live(key);
        let record = &mut live.instances[position];
        let upstream = active.graph.plan().upstream(instance).iter();
        let ends = upstream.filter_map(|&upstream| match active.dispatcher.progress(upstream) {
            Progress::Ended { at, .. } => Some(at),
            _ => None,
        });
        let ready_at = ends.chain(record.not_before.take()).fold(live.opened_at, Moment::max);
        (record.state, record.attempts) = (InstanceState::Running, record.attempts + 1);
        let attempt = Attempt {
            id,
            run: key,
            task: record.task.clone(),
            number: record.attempts,
            release: live.source.version.release,
            worker: worker.to_owned(),
            status: AttemptStatus::Running,
            stop: None,
            ready_at: ready_at.min(now),
            started_at: now,
            ended_at: None,
            exit_code: None,
            message: None,
            peak_memory: None,
            cpu_time: None,
            row_count: None,
            outputs: Outputs::new(),
            features,
        };
        let details = live.source.version.details(position);
        let is_sensor_poll =
            details.is_some_and(|details| matches!(details.action, Action::Wait(_)));
        live.running.insert(attempt.task.clone(), id);
        let is_first =
            std::mem::replace(&mut live.run.state, RunState::Running) != RunState::Running;
        let begins_backfill_run = is_first && live.run.backfill.is_some();
        live.run.started_at.get_or_insert(now);
        live.run.running_since = live.run.running_since.or(is_first.then_some(now));
        let event = EngineEvent::AttemptStarted(attempt_event(live, position, attempt.clone()));

        let batch = &mut self.scheduler.batch;
        batch.changes.extend(is_first.then_some(Change::StartRun(key, now)));
        batch.changes.extend(begins_backfill_run.then_some(Change::DeleteBackfillUndo(key)));
        batch.changes.extend(
            is_sensor_poll.then(|| Change::DeleteDeferredAttempt(key, attempt.task.clone())),
        );
        batch.changes.push(Change::StartAttempt(attempt.clone()));
        batch.events.push(event);
        self.scheduler.attempts.insert(id, (attempt, position));
        Some(id)
    }

    /// Records an attempt's result. Ignores an attempt that is no longer running.
    pub fn end_attempt(&mut self, id: AttemptKey, end: AttemptEnd, now: Moment) {
        self.end_attempt_with(id, end, NextStep::Retry, now);
    }

    /// Like [`Self::end_attempt`], with the step that follows if the attempt has failed.
    pub fn end_attempt_with(
        &mut self,
        id: AttemptKey,
        mut end: AttemptEnd,
        after_failure: NextStep,
        now: Moment,
    ) {
        let Some((attempt, position)) = self.scheduler.attempts.remove(&id) else { return };
        end.at = if now - end.at < RESULT_DELAY_TOLERANCE { now } else { end.at }
            .max(attempt.started_at);
        end.since = end.since.map(|since| since.min(attempt.started_at));
        record_start_delay(&attempt, &mut end);
        let live = &self.scheduler.runs[&attempt.run];
        let task = &live.source.version.workflow.tasks[position];
        // The next attempt finds remote work again, and so does not repeat it.
        let details = live.source.version.details(position);
        let is_resumable = details.is_some_and(|details| details.action.is_remote());
        match (end.status, attempt.stop) {
            (AttemptStatus::Cancelled | AttemptStatus::Lost, Some(Stop::Timeout)) => {
                let limit = task.timeout.unwrap_or(end.at - attempt.started_at);
                (end.status, end.message) =
                    (AttemptStatus::TimedOut, Some(format!("timed out after {limit}")));
            }
            (AttemptStatus::Cancelled, None) => end.status = AttemptStatus::Lost,
            _ => {}
        }
        let delay = self.scheduler.losses.record(&attempt, end.status == AttemptStatus::Lost);
        let ended = |state| InstanceProgress::ended(state, end.at);
        let failures = live.instances[position].failures;
        // User actions and crashes force the state. Otherwise the dispatcher decides it.
        let forced = match (attempt.stop, end.status) {
            (Some(Stop::Clear), _) => Some(InstanceProgress::INITIAL),
            (Some(Stop::MarkSuccess), _) => Some(ended(InstanceState::Success)),
            (Some(Stop::MarkFailed), _) => Some(ended(InstanceState::Failed)),
            (Some(Stop::MarkSkipped), _) => Some(ended(InstanceState::Skipped)),
            (_, AttemptStatus::Success) => None,
            (Some(Stop::Kill), _) => Some(ended(InstanceState::Cancelled)),
            (_, AttemptStatus::Lost)
                if task.rerun == Rerun::Allow || end.is_unstarted || is_resumable =>
            {
                Some(InstanceProgress {
                    failures,
                    not_before: Some(end.at + delay),
                    ..InstanceProgress::INITIAL
                })
            }
            (_, AttemptStatus::Lost) => Some(ended(InstanceState::Failed)),
            _ => None,
        };
        let is_success = end.status == AttemptStatus::Success;
        let is_deferred = end.status == AttemptStatus::Deferred;
        let decided = self.plan.as_mut().filter(|_| forced.is_none()).and_then(|active| {
            let instance = active.graph.plan().instance_at(active.run_with(attempt.run)?, position);
            let next_step = match end.again_at.filter(|_| is_deferred) {
                Some(until) => NextStep::Defer { until },
                None if is_success => NextStep::End(InstanceState::Success),
                None => after_failure,
            };
            Some(stored_progress(active.dispatcher.ended(instance, next_step, end.at)))
        });
        if decided.is_none()
            || self.plan.as_ref().is_some_and(|plan| plan.capacity.overflow.contains(&id))
        {
            self.scheduler.invalidate(Staleness::Plan);
        }
        let unplanned = match is_deferred {
            true => {
                InstanceProgress { failures, not_before: end.again_at, ..InstanceProgress::INITIAL }
            }
            false => ended(if is_success { InstanceState::Success } else { InstanceState::Failed }),
        };
        let progress = forced.or(decided).unwrap_or(unplanned);
        self.scheduler.set_progress(attempt.run, position, progress);

        // A stopped attempt ends its remote work itself, unless it is lost, has not begun, or cannot
        // reach that work in time.
        let timeout = (end.status == AttemptStatus::TimedOut).then_some(Stop::Timeout);
        if let Some(stop) = attempt.stop.or(timeout).filter(|_| !is_success) {
            self.scheduler.add_cleanup(attempt.run, position, stop);
        }

        let run = &self.scheduler.runs[&attempt.run].run;
        if let Some(body) = end.mark.take() {
            let workflow =
                if run.origin == Origin::Test { String::new() } else { run.workflow.clone() };
            let checkpoint = TaskCheckpoint {
                workflow,
                task: attempt.task.clone(),
                tick: run.tick,
                run: run.id,
                body,
            };
            self.scheduler.batch.changes.push(Change::PutCheckpoint(checkpoint));
        }
        if run.origin != Origin::Test {
            let peak = self.scheduler.peaks.update(&run.workflow, &attempt.task, &end);
            self.scheduler.batch.changes.extend(peak.map(Change::PutPeak));
        }

        let live = self.scheduler.live(attempt.run);
        live.instances[position].attempts -= u32::from(is_deferred);
        live.running.remove(&attempt.task);
        match end.outputs.is_empty() {
            true => live.outputs.remove(&attempt.task),
            false => live.outputs.insert(attempt.task.clone(), end.outputs.clone()),
        };
        let event = EngineEvent::AttemptEnded(attempt_event(live, position, attempt.ended(&end)));
        self.scheduler.batch.failures += u64::from(!is_success && !is_deferred);
        self.scheduler.batch.changes.push(Change::EndAttempt(id, end));
        self.scheduler.batch.events.push(event);
    }
}

/// Moves the start of an attempt with remote work to when that work began.
fn record_start_delay(attempt: &Attempt, end: &mut AttemptEnd) {
    let Some(ran_for) = end.ran_for else { return };
    let began = end.at - ran_for;
    let (delay, mut known) =
        (began.max(attempt.started_at) - attempt.started_at, attempt.features.clone());
    known.insert(START_DELAY.to_owned(), delay.0.to_string());
    (end.since, end.features) = (Some(began), Some(known));
}

fn stored_progress(progress: Progress) -> InstanceProgress {
    match progress {
        Progress::Waiting { failures, not_before } => {
            InstanceProgress { failures, not_before, ..InstanceProgress::INITIAL }
        }
        Progress::Running { failures, .. } => InstanceProgress {
            state: InstanceState::Running,
            failures,
            ..InstanceProgress::INITIAL
        },
        Progress::Ended { ending, at } => InstanceProgress::ended(ending, at),
    }
}

fn attempt_event(live: &LiveRun, position: usize, attempt: Attempt) -> Arc<AttemptEvent> {
    let Instance { owner, state, .. } = &live.instances[position];
    Arc::new(AttemptEvent { run: live.run.clone(), attempt, owner: owner.clone(), state: *state })
}
