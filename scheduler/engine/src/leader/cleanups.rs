//! Ends the remote work of stopped attempts, which outlives a worker that is lost.
//!
//! Only a worker can reach that work, so each try goes to one as an assignment. It has no record
//! of an attempt and takes no slot, so plans, history and alerts do not see it.

use std::collections::HashSet;
use std::sync::Arc;

use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::{Millis, Moment};
use landfall_store::{AttemptEnd, AttemptKey, Change, Cleanup, RunKey, Stop, WorkerRecord};

use super::{SchedulerState, assignment, placement};
use crate::error::Result;
use crate::worker::{Assignment, Job, Order};
use crate::{EngineError, now};

/// The delay doubles from two seconds, so these tries span 17 minutes.
const MAX_TRIES: u32 = 10;
const TRY_TIMEOUT: Millis = Millis::minutes(2);
/// Each try is a process, and the cancel of a backfill can stop thousands of attempts.
const MAX_RUNNING: usize = 8;

impl SchedulerState {
    /// Asks to end the remote work of an instance's attempts so far, if its task has such work.
    pub(super) fn add_cleanup(&mut self, run: RunKey, position: usize, stop: Stop) {
        let live = &self.runs[&run];
        let (version, instance) = (&live.source.version, &live.instances[position]);
        if !version.details(position).is_some_and(|details| details.action.is_remote()) {
            return;
        }
        let id = self.keys.next_attempt();
        let Some(job) = assignment::without_inputs(self, live, position, id) else { return };
        let assignment =
            Assignment { is_cleanup: true, timeout: Some(TRY_TIMEOUT), ..job.assignment };
        let cleanup = Cleanup {
            id,
            queue: version.workflow.tasks[position].queue.clone(),
            body: serde_json::to_string(&assignment).expect("assignments have only text keys"),
            tries: 0,
            due_at: Some(Moment(0)),
        };
        let task = instance.task.clone();
        self.batch.changes.push(Change::AddCleanup { cleanup: cleanup.clone(), run, task, stop });
        self.cleanups.insert(id, cleanup);
    }

    /// Adds a cleanup if an instance waits for a next attempt, and is about to get `state` instead.
    pub(super) fn give_up_resuming(&mut self, run: RunKey, position: usize, state: InstanceState) {
        let instance = &self.runs[&run].instances[position];
        if instance.state == InstanceState::Waiting && instance.not_before.is_some() {
            let stop = match state {
                InstanceState::Waiting => Stop::Clear,
                InstanceState::Success => Stop::MarkSuccess,
                InstanceState::Failed => Stop::MarkFailed,
                InstanceState::Skipped => Stop::MarkSkipped,
                _ => Stop::Kill,
            };
            self.add_cleanup(run, position, stop);
        }
    }

    /// Gives each cleanup that is due to a worker of its queue. Its tries take turns among those.
    pub(super) async fn start_cleanups(
        &mut self,
        workers: &[WorkerRecord],
        now: Moment,
    ) -> Result<()> {
        let running = self.cleanups.values().filter(|cleanup| cleanup.due_at.is_none()).count();
        let due = self.cleanups.values().filter(|own| own.due_at.is_some_and(|at| at <= now));
        let placed = due.filter_map(|cleanup| {
            let serving = placement::workers_serving(workers, &cleanup.queue);
            let turn = (cleanup.tries as usize).checked_rem(serving.len())?;
            Some((cleanup.clone(), serving[turn].session()))
        });
        for (cleanup, worker) in Vec::from_iter(placed.take(MAX_RUNNING.saturating_sub(running))) {
            let (earlier, id) = (cleanup.id, self.keys.next_attempt());
            let job = self.cleanup_job(&cleanup, id).await;
            self.cleanups.remove(&earlier);
            let tries = cleanup.tries + 1;
            self.cleanups.insert(id, Cleanup { id, tries, due_at: None, ..cleanup });
            self.batch.changes.push(Change::StartCleanupTry { earlier, id });
            match job {
                Ok(job) => self.batch.orders.push(Order::Start { job: Box::new(job), worker }),
                Err(error @ EngineError::Store(_)) => return Err(error),
                Err(error) => self.end_try(id, Some(&error.to_string()), now),
            }
        }
        Ok(())
    }

    /// Records a worker's result if it is that of a cleanup, and returns whether it is.
    pub(super) fn end_cleanup(&mut self, id: AttemptKey, end: &AttemptEnd, now: Moment) -> bool {
        let is_running = self.cleanups.get(&id).is_some_and(|cleanup| cleanup.due_at.is_none());
        if is_running {
            let cause = end.message.as_deref().unwrap_or("it failed");
            self.end_try(id, (end.status != AttemptStatus::Success).then_some(cause), now);
        }
        is_running
    }

    /// Counts as failed the tries that no worker holds any longer.
    pub(super) fn end_lost_cleanups(&mut self, held: &HashSet<AttemptKey>) {
        let running = self.cleanups.values().filter(|cleanup| cleanup.due_at.is_none());
        for id in Vec::from_iter(running.map(|own| own.id).filter(|id| !held.contains(id))) {
            self.end_try(id, Some("the scheduler stopped"), now());
        }
    }

    fn end_try(&mut self, id: AttemptKey, failure: Option<&str>, now: Moment) {
        let Some(cleanup) = self.cleanups.remove(&id) else { return };
        let retry_at = (failure.is_some() && cleanup.tries < MAX_TRIES)
            .then(|| now + Millis::seconds(1 << cleanup.tries));
        if let Some(cause) = failure {
            let what = match read(&cleanup) {
                Ok(Assignment { workflow, task, run, .. }) => {
                    format!("`{workflow}/{task}` of run {run}")
                }
                Err(_) => "a task".to_owned(),
            };
            let next = if retry_at.is_some() { "trying again" } else { "delete it by hand" };
            let tries = format!("try {} of {MAX_TRIES}", cleanup.tries);
            tracing::warn!("the Job of {what} may still run ({tries}): {cause}; {next}");
        }
        self.batch.changes.push(Change::EndCleanupTry { id, retry_at });
        self.cleanups.extend(retry_at.map(|at| (id, Cleanup { due_at: Some(at), ..cleanup })));
    }

    /// Builds a try with the current release, so that it uses a connection that has been corrected.
    async fn cleanup_job(&self, cleanup: &Cleanup, id: AttemptKey) -> Result<Job> {
        let assignment = read(cleanup)?;
        let own = self.engine.release(assignment.release).await?;
        let current = self.current.as_ref().unwrap_or(&own);
        Ok(Job {
            assignment: Assignment {
                attempt: id,
                current_release: current.release.id,
                ..assignment
            },
            own: Arc::clone(&own.project),
            current: Arc::clone(&current.project),
        })
    }
}

fn read(cleanup: &Cleanup) -> Result<Assignment> {
    serde_json::from_str(&cleanup.body)
        .map_err(|error| EngineError::UnreadableAssignment(error.to_string()))
}
