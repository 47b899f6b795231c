//! The kill and mark commands.

use landfall_model::state::InstanceState;
use landfall_model::time::Moment;
use landfall_store::{Change, InstanceProgress, Intervention, Origin, RunKey, Stop};

use super::affected;
use super::rerun_plan::RerunPlan;
use crate::error::Result;
use crate::leader::{SchedulerState, Staleness};
use crate::{Actor, Affected, Effect, Mark, Refusal, Reply};

impl SchedulerState {
    pub(super) async fn kill(
        &mut self,
        actor: &Actor,
        run: RunKey,
        task: Option<&str>,
        reason: Option<String>,
        now: Moment,
    ) -> Result<Reply> {
        self.load_run_to_change(run).await?;
        let live = &self.runs[&run];
        task.map(|task| live.position(task)).transpose()?;
        let is_chosen = |&position: &usize| {
            let own = &live.instances[position].task;
            task.is_none_or(|name| {
                name == own || name == self.written_name(&live.run.workflow, own)
            })
        };
        let positions = self.unfinished(run).filter(is_chosen);
        let positions: Vec<usize> = positions.collect();
        for instance in positions.iter().map(|&position| &live.instances[position]) {
            self.must_own_task(
                actor,
                &live.run.workflow,
                &instance.task,
                instance.owner.as_deref(),
            )?;
        }
        if positions.is_empty() {
            let what = task.map_or(format!("run {run}"), |task| format!("`{task}` of run {run}"));
            return Err(Refusal::Conflict(format!("{what} has ended already")).into());
        }
        Ok(Reply::Affected(self.cancel(actor, run, positions, reason, now)))
    }

    pub(super) async fn mark(
        &mut self,
        actor: &Actor,
        run: RunKey,
        task: &str,
        mark: Mark,
        reason: Option<String>,
        now: Moment,
    ) -> Result<Reply> {
        self.load_run_to_change(run).await?;
        let live = &self.runs[&run];
        let instance = &live.instances[live.position(task)?];
        self.must_own_task(actor, &live.run.workflow, task, instance.owner.as_deref())?;
        if live.run.origin == Origin::Test {
            return Err(Refusal::Conflict("a test run cannot be marked".to_owned()).into());
        }
        let (state, action) = match mark {
            Mark::Success => (InstanceState::Success, Stop::MarkSuccess),
            Mark::Failed => (InstanceState::Failed, Stop::MarkFailed),
            Mark::Skipped => (InstanceState::Skipped, Stop::MarkSkipped),
        };
        let mut rerun = RerunPlan::default();
        rerun.affected.push(affected(&live.run, instance, Effect::Marked));
        if instance.state == state {
            return Ok(Reply::Affected(rerun.affected));
        }
        // The mark of a task with a run-time list also ends the items that would hold up its run.
        let project = self.current.as_ref().map(|current| &current.project);
        let items = live.instances.iter().filter(|item| {
            let list = project.and_then(|own| own.task_with_item(&live.run.workflow, &item.task));
            let is_done = matches!(item.state, InstanceState::Success | InstanceState::Skipped);
            list == Some(task) && !is_done && item.state != state
        });
        let mut marked = vec![task.to_owned()];
        for item in items {
            rerun.affected.push(affected(&live.run, item, Effect::Marked));
            marked.push(item.task.clone());
        }
        rerun.keep_open(self, run).await?;
        if !state.is_failure() {
            rerun.unblock(self, marked.iter().map(|task| (run, task.clone())).collect()).await?;
        }
        let affected = rerun.apply(self, None, now)?;
        let positions = marked.iter().map(|task| self.runs[&run].position(task));
        let positions = positions.collect::<Result<Vec<_>, _>>()?;
        // Cancelling the run's backfill must not undo the mark.
        self.batch.changes.push(Change::DeleteBackfillUndo(run));
        let intervention = Intervention { action, by: actor.name.clone(), at: now, reason };
        for position in positions {
            self.force_state(run, position, state, &intervention);
        }
        Ok(Reply::Affected(affected))
    }

    /// Returns the positions of a loaded run's unfinished instances.
    pub(super) fn unfinished(&self, run: RunKey) -> impl Iterator<Item = usize> {
        let instances = self.runs[&run].instances.iter().enumerate();
        instances.filter(|(_, instance)| !instance.state.has_ended()).map(|(position, _)| position)
    }

    pub(super) fn cancel(
        &mut self,
        actor: &Actor,
        run: RunKey,
        positions: Vec<usize>,
        reason: Option<String>,
        now: Moment,
    ) -> Vec<Affected> {
        let kill = Intervention { action: Stop::Kill, by: actor.name.clone(), at: now, reason };
        let cancel = |position: usize| {
            let live = &self.runs[&run];
            let affected = affected(&live.run, &live.instances[position], Effect::Cancelled);
            self.force_state(run, position, InstanceState::Cancelled, &kill);
            affected
        };
        positions.into_iter().map(cancel).collect()
    }

    /// Sets an instance's state. A running instance keeps its slots and state until it has exited.
    fn force_state(
        &mut self,
        run: RunKey,
        position: usize,
        state: InstanceState,
        intervention: &Intervention,
    ) {
        let Intervention { action: stop, at: now, .. } = *intervention;
        let instance = &mut self.live(run).instances[position];
        let (task, intervention) = (instance.task.clone(), Box::new(intervention.clone()));
        instance.intervention = Some(intervention.clone());
        self.batch.changes.push(Change::Intervene { run, task, intervention });
        let live = &self.runs[&run];
        match live.running.get(&live.instances[position].task) {
            Some(&attempt) => self.stop(attempt, stop),
            None => self.set_progress(run, position, InstanceProgress::ended(state, now)),
        }
        self.invalidate(Staleness::Plan);
    }
}
