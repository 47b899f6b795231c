//! Applies commands on the leader. Each command validates everything before it changes anything.

mod backfill;
mod backfill_cancel;
mod clear;
mod copies;
mod downstream;
mod kill_and_mark;
mod observe;
mod ordering;
mod preview;
mod publish;
mod renames;
mod rerun_plan;
mod scope;
mod test_run;
mod trigger;

use landfall_model::state::InstanceState;
use landfall_model::time::{Millis, Moment};
use landfall_store::{Boost, Change, Instance, Repair, Run, RunKey};

pub use self::publish::release_digest;
use self::trigger::check_params;
use crate::error::Result;
use crate::leader::{RunDefinition, SchedulerState, Staleness};
use crate::{
    Actor, Affected, Backfill, Clear, Command, Effect, Refusal, Reply, Runs, Trigger,
    backfill_skipped_command,
};

const MAX_BOOST: Millis = Millis::days(7);
/// Commands are rejected if the open runs would exceed this many instances.
const MAX_OPEN_INSTANCES: usize = 500_000;

impl SchedulerState {
    /// Returns the other name that selects a task: that of a `dbt` task means each of its nodes.
    fn written_name<'a>(&'a self, workflow: &str, task: &'a str) -> &'a str {
        self.current.as_ref().map_or(task, |current| current.project.written_name(workflow, task))
    }

    pub async fn apply(&mut self, actor: &Actor, command: Command, now: Moment) -> Result<Reply> {
        self.reject_if_observed(&command).await?;
        let reply = match command {
            Command::Push { source, push } => self.observe(actor, &source, push, now).await,
            Command::JobEvent(event) => self.observe_job(actor, *event, now).await,
            Command::ExpireJobs { silent_since } => self.expire_jobs(silent_since, now).await,
            Command::Trigger(trigger) => self.trigger(actor, trigger, now).await,
            Command::PreviewTrigger(trigger) => self.preview_trigger(actor, &trigger, now).await,
            Command::Receive { workflow, events } => {
                self.must_own(actor, &workflow)?;
                self.receive_events(&workflow, events, now).await
            }
            Command::Pause { workflow, terms } => {
                Ok(self.pause(actor, &workflow, Some(terms), now)?)
            }
            Command::Resume { workflow } => {
                let resumption = self.resumption(&workflow, now);
                self.pause(actor, &workflow, None, now)?;
                Ok(Reply::Resumed(resumption))
            }
            Command::PreviewResume { workflow } => {
                self.check_pausable(actor, &workflow)?;
                Ok(Reply::Resumed(self.resumption(&workflow, now)))
            }
            Command::Kill { run, task, reason } => {
                self.kill(actor, run, task.as_deref(), reason, now).await
            }
            Command::Mark { run, task, state, reason } => {
                self.mark(actor, run, &task, state, reason, now).await
            }
            Command::Clear(clear) => self.clear(actor, &clear, now).await,
            Command::Backfill(backfill) => self.start_backfill(actor, &backfill, now).await,
            Command::CancelBackfill { backfill } => {
                self.cancel_backfill(actor, backfill, now).await
            }
            Command::Boost { workflow, task, length } => {
                Ok(self.boost(actor, workflow, task, length, now)?)
            }
            Command::Publish { files, publication } => {
                self.publish(actor, files, publication, now).await
            }
            Command::Rollback { to, replaces } => self.roll_back(actor, to, replaces, now).await,
            Command::PreviewRollback { to } => self.preview_rollback(actor, to).await,
            Command::Test { files, trial: test_run } => {
                self.test(actor, files, test_run, now).await
            }
        }?;
        self.record_repairs(actor, &reply, now);
        Ok(reply)
    }

    /// Records who cleared or marked a failed or running instance, for its incident.
    fn record_repairs(&mut self, actor: &Actor, reply: &Reply, now: Moment) {
        use InstanceState::{Cancelled, Failed, Running};
        let (Reply::Affected(all) | Reply::Backfill { id: Some(_), affected: all, .. }) = reply
        else {
            return;
        };
        let repaired = all.iter().filter(|instance| {
            matches!(instance.effect, Effect::Rerun | Effect::Marked)
                && matches!(instance.state, Failed | Cancelled | Running)
        });
        self.batch.changes.extend(repaired.map(|instance| {
            Change::PutRepair(Repair {
                run: instance.run,
                task: instance.task.clone(),
                made_at: now,
                made_by: actor.name.clone(),
                is_mark: instance.effect == Effect::Marked,
            })
        }));
    }

    /// Rejects a command on a workflow that another scheduler runs.
    async fn reject_if_observed(&self, command: &Command) -> Result<()> {
        let (workflow, source) = match command {
            Command::Trigger(Trigger { workflow, .. })
            | Command::PreviewTrigger(Trigger { workflow, .. })
            | Command::Pause { workflow, .. }
            | Command::PreviewResume { workflow }
            | Command::Resume { workflow }
            | Command::Boost { workflow, .. }
            | Command::Backfill(Backfill { workflow, .. })
            | Command::Clear(Clear {
                runs: Runs::Dates { workflow, .. } | Runs::Latest { workflow },
                ..
            }) => (workflow.clone(), self.source_of(workflow).map(str::to_owned)),
            Command::Kill { run, .. }
            | Command::Mark { run, .. }
            | Command::Clear(Clear { runs: Runs::One(run), .. }) => {
                let run = self.store().run(*run).await?;
                run.map(|run| (run.workflow, run.source)).unwrap_or_default()
            }
            _ => return Ok(()),
        };
        let Some(source) = source else { return Ok(()) };
        Err(Refusal::Conflict(format!(
            "`{workflow}` is run by `{source}`, and Landfall only observes it; do that there"
        )))?
    }

    /// The scheduler that runs a workflow of the current release, if that is not Landfall.
    pub fn source_of(&self, workflow: &str) -> Option<&str> {
        let version = self.current.as_ref()?.versions.get(workflow)?;
        Some(&version.workflow.observed.as_ref()?.source)
    }

    fn pause(
        &mut self,
        actor: &Actor,
        name: &str,
        terms: Option<crate::PauseTerms>,
        now: Moment,
    ) -> Result<Reply, Refusal> {
        self.check_pausable(actor, name)?;
        if terms.and_then(|terms| terms.until).is_some_and(|until| until <= now) {
            return Err(Refusal::Invalid("a pause cannot end in the past".to_owned()));
        }
        self.set_pause(name, terms.map(|terms| (actor.name.as_str(), terms)), now);
        Ok(Reply::Done)
    }

    /// A removed workflow may still have open runs to pause or resume.
    fn check_pausable(&self, actor: &Actor, name: &str) -> Result<(), Refusal> {
        self.must_own(actor, name)?;
        self.workflows.get(name).map(drop).ok_or_else(|| Refusal::no_workflow(name))
    }

    fn boost(
        &mut self,
        actor: &Actor,
        workflow: String,
        task: String,
        length: Millis,
        now: Moment,
    ) -> Result<Reply, Refusal> {
        let version = self.latest(&workflow)?.version;
        let position = version.position(&task).ok_or_else(|| Refusal::no_task(&workflow, &task))?;
        let owner = version.workflow.tasks[position].owner.as_deref();
        self.must_own_task(actor, &workflow, &task, owner)?;
        if !(Millis::ZERO..=MAX_BOOST).contains(&length) {
            return Err(Refusal::Invalid(format!("a boost lasts at most {MAX_BOOST}")));
        }
        let until = now + length;
        self.boosts.retain(|boost| {
            boost.until > now && (&boost.workflow, &boost.task) != (&workflow, &task)
        });
        let boost = Boost { workflow, task, until, created_by: actor.name.clone() };
        self.batch.changes.push(Change::Boost(boost.clone()));
        self.boosts.push(boost);
        self.invalidate(Staleness::Ranks);
        Ok(Reply::Boosted { until })
    }

    /// Returns a workflow's current definition, if the actor may act on it.
    fn latest_for(&self, actor: &Actor, workflow: &str) -> Result<RunDefinition, Refusal> {
        let source = self.latest(workflow)?;
        self.must_own(actor, workflow).map(|()| source)
    }

    /// Loads a run for changing. Always checks the store, since retention may have deleted the run.
    async fn load_run_to_change(&mut self, key: RunKey) -> Result<()> {
        let run = self.store().run(key).await?.ok_or_else(|| Refusal::not_found("run", key))?;
        if run.is_skipped_tick() {
            let command = backfill_skipped_command(&run.workflow);
            Err(Refusal::Conflict(format!("run {key} was passed over; `{command}` runs it")))?;
        }
        self.load_run(run, false).await.map(drop)
    }

    pub(crate) fn check_open_instance_limit(&self, more: usize) -> Result<(), Refusal> {
        let open = self.runs.values().filter(|live| live.run.is_open());
        match open.map(|live| live.instances.len()).sum::<usize>() + more {
            ..=MAX_OPEN_INSTANCES => Ok(()),
            _ => Err(Refusal::TooLarge(format!(
                "the open runs would have over {MAX_OPEN_INSTANCES} instances; let some end first"
            ))),
        }
    }
}

fn affected(run: &Run, instance: &Instance, effect: Effect) -> Affected {
    Affected {
        run: run.id,
        workflow: run.workflow.clone(),
        scheduled_at: run.tick,
        ds: run.ds,
        task: instance.task.clone(),
        owner: instance.owner.clone(),
        state: instance.state,
        effect,
    }
}
