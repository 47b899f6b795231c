//! Cancels a backfill: kills its started runs, and undoes the others.

use std::collections::BTreeSet;

use landfall_model::time::Moment;
use landfall_scheduler::workflow::CatchUp;
use landfall_store::{BackfillKey, BackfillUndo, Change, EarlierRun, Origin, Run, RunKey};

use super::affected;
use crate::error::Result;
use crate::leader::{SchedulerState, Staleness, effective_catch_up};
use crate::{Actor, Effect, Refusal, Reply};

impl SchedulerState {
    pub(super) async fn cancel_backfill(
        &mut self,
        actor: &Actor,
        id: BackfillKey,
        now: Moment,
    ) -> Result<Reply> {
        let backfill =
            self.backfill(id).await?.ok_or_else(|| Refusal::not_found("backfill", id))?;
        self.must_own(actor, &backfill.workflow)?;
        let runs = self.runs.values().map(|live| &live.run);
        let open = runs.filter(|run| run.is_open() && run.backfill == Some(id));
        let mut started: BTreeSet<RunKey> = open.map(|run| run.id).collect();
        if started.is_empty() {
            return Err(Refusal::Conflict(format!("backfill {id} has ended already")).into());
        }
        let renames = self.store().renames().await?;
        self.batch.changes.push(Change::CancelBackfill(id, now));
        let mut reached = Vec::new();
        for BackfillUndo { run, earlier, .. } in self.store().backfill_undos(id).await? {
            let Some(run) = self.store().run(run).await? else { continue };
            started.remove(&run.id);
            let effect = match earlier {
                EarlierRun::Absent { .. } => Effect::Removed,
                EarlierRun::Ended { .. } => Effect::Restored,
            };
            let live = self.load_run(run.clone(), false).await?;
            reached.extend(live.instances.iter().map(|instance| affected(&run, instance, effect)));
            self.set_rerun_edges(run.id, Vec::new());
            match earlier {
                EarlierRun::Absent { was_outstanding } => {
                    self.batch.changes.push(Change::RemoveRun(run.id));
                    if was_outstanding {
                        self.return_to_schedule(&run, now);
                    }
                }
                EarlierRun::Ended { run, mut instances, named_as_of } => {
                    let mut workflow = run.workflow.clone();
                    for rename in renames.iter().filter(|rename| rename.release > named_as_of) {
                        let is_taken = (instances.iter())
                            .any(|instance| Some(&instance.task) == rename.new_task.as_ref());
                        if rename.old_task.is_none() {
                            rename.apply(&mut workflow, &mut String::new());
                        } else if !rename.moves_task() && !is_taken {
                            for instance in &mut instances {
                                rename.apply(&mut workflow, &mut instance.task);
                            }
                        }
                    }
                    self.batch.changes.push(Change::RestoreRun(*run, instances));
                }
            }
        }
        for run in started {
            let reason = Some(format!("backfill {id} was cancelled"));
            reached.extend(self.cancel(actor, run, self.unfinished(run).collect(), reason, now));
        }
        reached.sort_by_key(|instance| (instance.scheduled_at, instance.run));
        // The undone runs have changed only in the store.
        self.invalidate(Staleness::NeedsReload);
        Ok(Reply::Affected(reached))
    }

    /// Returns a removed run's tick to the schedule, applying `catch_up` if the cursor has passed
    /// it.
    fn return_to_schedule(&mut self, removed: &Run, now: Moment) {
        let name = &removed.workflow;
        let (Some(current), Ok(source)) = (self.current.clone(), self.latest(name)) else { return };
        let workflow = &source.version.workflow;
        let is_past_tick =
            self.workflows.get(name).is_some_and(|state| state.cursor >= removed.tick);
        if !is_past_tick || !workflow.timetable.is_scheduled() {
            return;
        }
        if effective_catch_up(&current.project, workflow) == CatchUp::All {
            let run = self.new_run(name, removed.period(), Origin::Schedule, now);
            self.add_run(run, source);
        } else if self.workflows[name].first_published < removed.tick {
            self.record_skipped_ticks(&source, vec![removed.period()], now);
        }
    }
}
