//! Pausing and resuming workflows, and what a plan shows of a paused one.

use std::collections::BTreeMap;

use landfall_model::time::{Millis, Moment};
use landfall_scheduler::instance_graph::PlannedRun;
use landfall_store::{Change, Origin};

use super::{SchedulerState, Staleness, skip_through};
use crate::{PauseTerms, Resumption, WorkflowPause};

/// A paused workflow that ticks very often has at most this many of its ticks planned.
const MAX_PLANNED_TICKS: usize = 100;
/// Counting more missed ticks would hold up dispatch.
const MAX_COUNTED_TICKS: usize = 100_000;

impl SchedulerState {
    /// Pauses a workflow in someone's name or, with `None`, resumes it.
    pub fn set_pause(&mut self, name: &str, pause: Option<(&str, PauseTerms)>, now: Moment) {
        let Some(state) = self.workflows.get_mut(name) else { return };
        let (before, terms) = (state.clone(), pause.map(|pause| pause.1).unwrap_or_default());
        state.paused_by =
            pause.map(|(by, _)| before.paused_by.clone().unwrap_or_else(|| by.to_owned()));
        (state.paused_until, state.waives_slas) = (terms.until, terms.waives_slas);
        if *state == before {
            return;
        }
        self.batch.changes.push(Change::PutWorkflow(state.clone()));
        if before.waives_slas || terms.waives_slas {
            let until = terms.waives_slas.then(|| terms.until.unwrap_or(Moment(i64::MAX)));
            self.batch.changes.push(Change::WaiveSlas { workflow: name.to_owned(), now, until });
        }
        if pause.is_none() {
            // A tick at the very end of a pause is not one that the pause made it miss.
            let ended_at = before.paused_until.map_or(now, |until| now.min(until - Millis(1)));
            self.skip_paused_ticks(name, ended_at, now);
        }
        self.invalidate(Staleness::Plan);
    }

    /// Works out what resuming a workflow now would do.
    pub fn resumption(&self, name: &str, now: Moment) -> Resumption {
        if !self.is_paused(name) {
            return Resumption::default();
        }
        let open = self.runs.values().map(|live| &live.run).filter(|run| {
            run.is_open()
                && run.workflow == name
                && !matches!(run.origin, Origin::Alone | Origin::Test)
        });
        let (open_runs, events) = (open.count(), self.event_queues.count(name));
        let mut resumption =
            Resumption { was_paused: true, open_runs, events, ..Resumption::default() };
        if let (Some(current), Ok(source)) = (&self.current, self.latest(name)) {
            let workflow = &source.version.workflow;
            let count =
                |from, to| self.outstanding(workflow, from, to).take(MAX_COUNTED_TICKS).count();
            let through = skip_through(&current.project, workflow, now);
            // Ticks from before the first publication were never due.
            let first_due = self.workflows[name].first_published + Millis(1);
            resumption.ticks_passed_over = through.map_or(0, |through| count(first_due, through));
            resumption.ticks_run =
                count(through.map_or(Moment(i64::MIN), |through| through + Millis(1)), now);
        }
        resumption
    }

    pub fn end_expired_pauses(&mut self, now: Moment) {
        let expired = self
            .workflows
            .values()
            .filter(|state| state.paused_until.is_some_and(|until| until <= now));
        for name in expired.map(|state| state.name.clone()).collect::<Vec<_>>() {
            self.set_pause(&name, None, now);
        }
    }

    pub fn pauses(&self) -> BTreeMap<String, WorkflowPause> {
        let paused = self.workflows.values().filter(|state| state.paused_by.is_some());
        let pauses = paused.filter_map(|state| {
            let current = self.current.as_ref()?;
            let workflow = &current.versions.get(&state.name)?.workflow;
            let mut ticks =
                self.outstanding(workflow, state.first_published, state.cursor + Millis::days(400));
            let last_missed = state.paused_until.map(|until| until - Millis(1));
            let pause = WorkflowPause {
                until: state.paused_until,
                waives_slas: state.waives_slas,
                first_tick: ticks.next().map(|tick| tick.at),
                skips_through: last_missed
                    .and_then(|last| skip_through(&current.project, workflow, last)),
            };
            Some((state.name.clone(), pause))
        });
        pauses.collect()
    }

    /// The ticks of a paused workflow whose SLAs must stay in sight: the latest, those before
    /// `expires`, and one more before `horizon`. Ticks after the pause are not among them.
    pub fn paused_ticks(
        &self,
        name: &str,
        now: Moment,
        [expires, horizon]: [Moment; 2],
    ) -> Vec<PlannedRun> {
        let (Ok(source), Some(state)) = (self.latest(name), self.workflows.get(name)) else {
            return Vec::new();
        };
        let workflow = source.version.alone();
        if state.waives_slas || workflow.tasks.iter().all(|task| task.sla.is_none()) {
            return Vec::new();
        }
        let from = workflow.timetable.last_at_or_before(now).map_or(now, |tick| tick.at);
        let to = state.paused_until.map_or(horizon, |until| horizon.min(until - Millis(1)));
        let mut runs = Vec::<PlannedRun>::new();
        for tick in self.outstanding(workflow, from, to).take(MAX_PLANNED_TICKS) {
            let mut run = PlannedRun::scheduled(workflow, tick);
            run.settings.paused = true;
            runs.push(run);
            if tick.at > expires {
                break;
            }
        }
        runs
    }
}
