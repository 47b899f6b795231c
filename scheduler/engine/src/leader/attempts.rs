//! Records the start and the end of an attempt, and what the end means for its instance.

use std::sync::Arc;

use landfall_executors::Action;
use landfall_scheduler::dispatch::{Ending, Outcome, Progress};
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::time::{Millis, Moment};
use landfall_scheduler::workflow::Rerun;
use landfall_store::{
    Attempt, AttemptEnd, AttemptKey, AttemptStatus, Change, Instance, InstanceState, Mark, Origin,
    Outputs, RunState, Session, Standing, Stop,
};

use super::ledger::LiveRun;
use super::office::Office;
use super::{Outdated, assignment};
use crate::worker::Order;
use crate::{AttemptNotice, Notice};

/// An end that is heard this soon takes the time of the turn, at which its slot is given anew.
const PROMPTLY: Millis = Millis::seconds(1);

impl Office {
    pub fn start_attempt(&mut self, instance: InstanceId, worker: Session, now: Moment) {
        let Some(board) = &self.board else { return };
        let Some((key, position)) = board.place_of(instance) else { return };
        let id = self.ledger.keys.next_attempt();
        let features = self.features(board, instance, key, &worker.worker);
        let live = self.ledger.live(key);
        let record = &mut live.instances[position];
        let upstream = board.graph.plan().upstream(instance).iter();
        let ends = upstream.filter_map(|&it| match board.dispatcher.progress(it) {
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
            worker: worker.worker.clone(),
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
        let is_look = details.is_some_and(|details| matches!(details.action, Action::Wait(_)));
        live.running.insert(attempt.task.clone(), id);
        let is_first =
            std::mem::replace(&mut live.run.state, RunState::Running) != RunState::Running;
        let begins_backfill_run = is_first && live.run.backfill.is_some();
        live.run.started_at.get_or_insert(now);
        let notice = Notice::AttemptStarted(notice(live, position, attempt.clone()));
        let assigned = assignment::job(&self.ledger, board, instance, &attempt);

        let batch = &mut self.ledger.batch;
        batch.changes.extend(is_first.then_some(Change::StartRun(key, now)));
        batch.changes.extend(begins_backfill_run.then_some(Change::ForgetBackfillUndo(key)));
        batch.changes.extend(is_look.then(|| Change::ForgetLook(key, attempt.task.clone())));
        batch.changes.push(Change::StartAttempt(attempt.clone()));
        batch.notices.push(notice);
        let release = attempt.release;
        self.ledger.attempts.insert(id, (attempt, position));
        match assigned {
            Some(job) => batch.orders.push(Order::Start { job: Box::new(job), worker }),
            None => {
                let message =
                    format!("release {release} cannot be read; clear it to take the latest");
                self.end_attempt(
                    id,
                    AttemptEnd::bare(AttemptStatus::Failed, now, Some(message)),
                    now,
                );
                self.ledger.outdate(Outdated::Ranks);
            }
        }
    }

    /// An attempt ends once. A report of one that is not running changes nothing.
    pub fn end_attempt(&mut self, id: AttemptKey, mut end: AttemptEnd, now: Moment) {
        let Some((attempt, position)) = self.ledger.attempts.remove(&id) else { return };
        end.at = if now - end.at < PROMPTLY { now } else { end.at }.max(attempt.started_at);
        end.since = end.since.map(|since| since.min(attempt.started_at));
        let live = &self.ledger.runs[&attempt.run];
        let task = &live.source.version.workflow.tasks[position];
        match (end.status, attempt.stop) {
            (AttemptStatus::Cancelled | AttemptStatus::Lost, Some(Stop::Timeout)) => {
                let limit = task.timeout.unwrap_or(end.at - attempt.started_at);
                (end.status, end.message) =
                    (AttemptStatus::TimedOut, Some(format!("timed out after {limit}")));
            }
            (AttemptStatus::Cancelled, None) => end.status = AttemptStatus::Lost,
            _ => {}
        }
        let delay = self.ledger.losses.note(&attempt, end.status == AttemptStatus::Lost);
        let ended = |state| Standing::ended(state, end.at);
        let failures = live.instances[position].failures;
        // The dispatcher judges what the task did. What people or crashes did is simply a fact.
        let imposed = match (attempt.stop, end.status) {
            (Some(Stop::Clear), _) => Some(Standing::FRESH),
            (Some(Stop::MarkSuccess), _) => Some(ended(InstanceState::Success)),
            (Some(Stop::MarkFailed), _) => Some(ended(InstanceState::Failed)),
            (Some(Stop::MarkSkipped), _) => Some(ended(InstanceState::Skipped)),
            (_, AttemptStatus::Success) => None,
            (Some(Stop::Kill), _) => Some(ended(InstanceState::Cancelled)),
            (_, AttemptStatus::Lost) if task.rerun == Rerun::Allow || end.is_unstarted => {
                Some(Standing { failures, not_before: Some(end.at + delay), ..Standing::FRESH })
            }
            (_, AttemptStatus::Lost) => Some(ended(InstanceState::Failed)),
            _ => None,
        };
        let is_success = end.status == AttemptStatus::Success;
        let is_deferred = end.status == AttemptStatus::Deferred;
        let judged = self.board.as_mut().filter(|_| imposed.is_none()).and_then(|board| {
            let instance = board.graph.plan().instance_at(board.run_with(attempt.run)?, position);
            let outcome = match end.again_at.filter(|_| is_deferred) {
                Some(until) => Outcome::Deferred { until },
                None if is_success => Outcome::Succeeded,
                None => Outcome::Failed,
            };
            Some(standing_of(board.dispatcher.ended(instance, outcome, end.at)))
        });
        if judged.is_none()
            || self.board.as_ref().is_some_and(|it| it.capacity.strays.contains(&id))
        {
            self.ledger.outdate(Outdated::Plan);
        }
        let unplanned = match is_deferred {
            true => Standing { failures, not_before: end.again_at, ..Standing::FRESH },
            false => ended(if is_success { InstanceState::Success } else { InstanceState::Failed }),
        };
        let standing = imposed.or(judged).unwrap_or(unplanned);
        self.ledger.set(attempt.run, position, standing);

        let run = &self.ledger.runs[&attempt.run].run;
        if let Some(body) = end.mark.take() {
            let workflow =
                if run.origin == Origin::Test { String::new() } else { run.workflow.clone() };
            let mark =
                Mark { workflow, task: attempt.task.clone(), tick: run.tick, run: run.id, body };
            self.ledger.batch.changes.push(Change::PutMark(mark));
        }
        if run.origin != Origin::Test {
            let peak = self.ledger.peaks.learn(&run.workflow, &attempt.task, &end);
            self.ledger.batch.changes.extend(peak.map(Change::PutPeak));
        }

        let live = self.ledger.live(attempt.run);
        live.instances[position].attempts -= u32::from(is_deferred);
        live.running.remove(&attempt.task);
        match end.outputs.is_empty() {
            true => live.outputs.remove(&attempt.task),
            false => live.outputs.insert(attempt.task.clone(), end.outputs.clone()),
        };
        let notice = Notice::AttemptEnded(notice(live, position, attempt.ended(&end)));
        self.ledger.batch.failures += u64::from(!is_success && !is_deferred);
        self.ledger.batch.changes.push(Change::EndAttempt(id, end));
        self.ledger.batch.notices.push(notice);
    }
}

/// What a dispatcher is restored from. `started_at` is that of its running attempt.
pub(super) fn progress_of(instance: &Instance, started_at: Option<Moment>) -> Progress {
    let Instance { failures, not_before, ended_at, .. } = *instance;
    let ending = match (instance.state, started_at) {
        (_, Some(since)) => return Progress::Running { failures, since },
        (InstanceState::Waiting | InstanceState::Running, None) => {
            return Progress::Waiting { failures, not_before };
        }
        (InstanceState::Success, _) => Ending::Succeeded,
        (InstanceState::Skipped, _) => Ending::Skipped,
        (InstanceState::Blocked, _) => Ending::Blocked,
        (InstanceState::Cancelled | InstanceState::PassedOver, _) => Ending::Cancelled,
        (InstanceState::Failed, _) => Ending::Failed,
    };
    Progress::Ended { ending, at: ended_at.unwrap_or_default() }
}

pub(super) fn state_of(ending: Ending) -> InstanceState {
    match ending {
        Ending::Succeeded => InstanceState::Success,
        Ending::Skipped => InstanceState::Skipped,
        Ending::Blocked => InstanceState::Blocked,
        Ending::Cancelled => InstanceState::Cancelled,
        Ending::Failed => InstanceState::Failed,
    }
}

fn standing_of(progress: Progress) -> Standing {
    match progress {
        Progress::Waiting { failures, not_before } => {
            Standing { failures, not_before, ..Standing::FRESH }
        }
        Progress::Running { failures, .. } => {
            Standing { state: InstanceState::Running, failures, ..Standing::FRESH }
        }
        Progress::Ended { ending, at } => Standing::ended(state_of(ending), at),
    }
}

fn notice(live: &LiveRun, position: usize, attempt: Attempt) -> Arc<AttemptNotice> {
    let Instance { owner, state, .. } = &live.instances[position];
    Arc::new(AttemptNotice { run: live.run.clone(), attempt, owner: owner.clone(), state: *state })
}
