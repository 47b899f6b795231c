//! Queues the starts and ends of Landfall's own runs, to be sent as OpenLineage events. They are
//! committed with the changes themselves, so that neither a crash nor an outage loses one.

use landfall_model::state::{AttemptStatus, RunState};
use landfall_store::{Change, Origin, QueuedEvent, Run};

use super::SchedulerState;
use crate::EngineEvent;

impl SchedulerState {
    pub(super) fn queue_lineage_events(&mut self) {
        if self.current.as_ref().is_none_or(|own| own.project.settings.openlineage.is_none()) {
            return;
        }
        let is_own = |run: &Run| run.source.is_none() && run.origin != Origin::Test;
        let of_run = |run: &Run, status, at| QueuedEvent {
            run: run.id,
            task: None,
            number: 0,
            status,
            at,
            row_count: None,
        };
        let mut queued = Vec::new();
        for change in &self.batch.changes {
            if let Change::StartRun(key, at) = change
                && let Some(live) = self.runs.get(key).filter(|live| is_own(&live.run))
            {
                queued.push(of_run(&live.run, AttemptStatus::Running, *at));
            }
        }
        for event in &self.batch.events {
            match event {
                EngineEvent::AttemptStarted(event) | EngineEvent::AttemptEnded(event)
                    if is_own(&event.run) && event.attempt.status != AttemptStatus::Deferred =>
                {
                    let attempt = &event.attempt;
                    queued.push(QueuedEvent {
                        run: attempt.run,
                        task: Some(attempt.task.clone()),
                        number: attempt.number,
                        status: attempt.status,
                        at: attempt.ended_at.unwrap_or(attempt.started_at),
                        row_count: attempt.row_count,
                    });
                }
                EngineEvent::RunEnded(run) if is_own(run) && run.started_at.is_some() => {
                    let status = match run.state {
                        RunState::Success => AttemptStatus::Success,
                        RunState::Failed => AttemptStatus::Failed,
                        _ => AttemptStatus::Cancelled,
                    };
                    queued.extend(run.ended_at.map(|at| of_run(run, status, at)));
                }
                _ => {}
            }
        }
        self.batch.changes.extend((!queued.is_empty()).then_some(Change::QueueEvents(queued)));
    }
}
