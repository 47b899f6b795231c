//! Clear: reruns instances, optionally with everything downstream.

use std::collections::HashSet;

use landfall_model::state::InstanceState;
use landfall_model::time::Moment;
use landfall_store::{Instance, InstanceProgress, Run, RunFilter, RunKey};

use super::downstream::{Reached, Traversal};
use super::preview::{Fingerprint, PreviewCheck};
use super::rerun_plan::{RerunOptions, RerunPlan};
use crate::error::Result;
use crate::latest_runs::latest_runs;
use crate::leader::SchedulerState;
use crate::{Actor, Clear, Effect, Refusal, Reply, Runs, backfill_skipped_command};

const MAX_RUNS: u32 = 10_000;

impl SchedulerState {
    pub(super) async fn clear(
        &mut self,
        actor: &Actor,
        clear: &Clear,
        now: Moment,
    ) -> Result<Reply> {
        for workflow in clear.only_workflows.iter().chain(&clear.except_workflows) {
            self.latest(workflow)?;
        }
        let runs = self.load_runs(&clear.runs).await?;
        let mut chosen = self.starting_points(&runs, clear)?;
        let (mut downstream, mut unstarted) = (None, Reached::new());
        if clear.downstream {
            let seeds = chosen
                .iter()
                .flat_map(|(&run, tasks)| tasks.iter().map(move |task| (run, task.clone())));
            let traversal = Traversal::All { until: clear.until_ds };
            let reached = downstream.insert(self.downstream(seeds.collect(), traversal).await?);
            for (&run, tasks) in &reached.tasks {
                let live = &self.runs[&run];
                for instance in &live.instances {
                    if tasks.contains(&instance.task)
                        && self.should_clear(actor, clear, &live.run.workflow, instance)
                    {
                        let is_fresh = instance.progress() == InstanceProgress::INITIAL;
                        let list = if is_fresh { &mut unstarted } else { &mut chosen };
                        list.entry(run).or_default().insert(instance.task.clone());
                    }
                }
            }
        }
        let mut rerun = RerunPlan::default();
        let options = RerunOptions { actor, release: clear.release, confirm: clear.confirm };
        for (&run, tasks) in &chosen {
            rerun.rerun_tasks(self, run, tasks, options).await?;
        }
        rerun.unblock(self, Vec::new()).await?;
        match &downstream {
            Some(downstream) => rerun.order_downstream(self, downstream, &unstarted)?,
            None => rerun.order_within_workflow(self).await?,
        }
        let request = Clear { confirm: false, dry_run: false, preview: None, ..clear.clone() };
        let mut check = PreviewCheck::new(actor, &request, now);
        let effects = Fingerprint::of(&rerun.affected, &[]);
        if clear.dry_run {
            let preview = check.remember(self, &effects);
            return Ok(Reply::Previewed { affected: rerun.into_affected(), preview });
        }
        check.expect(self, clear.preview.as_deref()).await?;
        if rerun.rerun_count() == 0 {
            let why = match rerun.affected.iter().find(|affected| affected.effect == Effect::Never)
            {
                Some(affected) => {
                    format!("`{}/{}` says `rerun: never`", affected.workflow, affected.task)
                }
                None if chosen.is_empty() => "no instance matches".to_owned(),
                None => "the chosen release has none of these tasks".to_owned(),
            };
            return Err(Refusal::Conflict(format!("there is nothing to clear: {why}")).into());
        }
        Ok(Reply::Affected(
            check.confirm(self, &effects, |scheduler| rerun.apply(scheduler, None, now))?,
        ))
    }

    async fn load_runs(&mut self, runs: &Runs) -> Result<Vec<RunKey>> {
        let (workflow, first, last) = match runs {
            Runs::One(run) => return self.load_run_to_change(*run).await.map(|()| vec![*run]),
            Runs::Latest { workflow } => {
                let not_found = match self.workflows.contains_key(workflow) {
                    true => Refusal::NotFound(format!("`{workflow}` has no runs yet")),
                    false => Refusal::no_workflow(workflow),
                };
                let project = self.current.as_ref().map(|current| &*current.project);
                let mut latest = latest_runs(self.store(), project, &[workflow.as_str()]).await?;
                let run = latest.pop().ok_or(not_found)?;
                return Ok(vec![self.load_run(run, false).await?.run.id]);
            }
            Runs::Dates { workflow, first, last } => (workflow, *first, *last),
        };
        if !self.workflows.contains_key(workflow) {
            return Err(Refusal::no_workflow(workflow).into());
        }
        let filter = RunFilter {
            workflow: Some(workflow.clone()),
            first_ds: Some(first),
            last_ds: Some(last),
            ..RunFilter::default()
        };
        let mut stored = self.store().runs(&filter, None, MAX_RUNS + 1).await?;
        if stored.len() > MAX_RUNS as usize {
            Err(Refusal::TooLarge(format!("at most {MAX_RUNS} runs are cleared at once")))?;
        }
        if !stored.is_empty() && stored.iter().all(Run::is_skipped_tick) {
            let command = backfill_skipped_command(workflow);
            Err(Refusal::Conflict(format!("those ticks were passed over; `{command}` runs them")))?;
        }
        stored.retain(|run| !run.is_skipped_tick());
        if stored.is_empty() {
            Err(Refusal::NotFound(format!("`{workflow}` has no run from {first} to {last}")))?;
        }
        let mut keys = Vec::new();
        for run in stored {
            keys.push(self.load_run(run, false).await?.run.id);
        }
        Ok(keys)
    }

    fn starting_points(&self, runs: &[RunKey], clear: &Clear) -> Result<Reached, Refusal> {
        let named: HashSet<&str> = clear.tasks.iter().map(String::as_str).collect();
        let (mut chosen, mut unseen) = (Reached::new(), named.clone());
        for instance in runs.iter().flat_map(|run| &self.runs[run].instances) {
            unseen.remove(&*instance.task);
            let has_failed =
                matches!(instance.state, InstanceState::Failed | InstanceState::Cancelled);
            let written = self.written_name(&self.runs[&instance.run].run.workflow, &instance.task);
            if (named.is_empty() || named.contains(&*instance.task) || named.contains(written))
                && (has_failed || !clear.only_failed)
            {
                chosen.entry(instance.run).or_default().insert(instance.task.clone());
            }
        }
        match unseen.into_iter().min() {
            Some(task) => Err(Refusal::no_task(&self.runs[&runs[0]].run.workflow, task)),
            None => Ok(chosen),
        }
    }

    /// Returns whether to clear a downstream instance. The search continues past it either way.
    fn should_clear(
        &self,
        actor: &Actor,
        clear: &Clear,
        workflow: &String,
        instance: &Instance,
    ) -> bool {
        let is_among = |list: &[String], name: Option<&String>| {
            list.is_empty() || name.is_some_and(|name| list.contains(name))
        };
        // Another owner's blocked instance is only unblocked, which needs no permission.
        let is_only_unblocked = instance.state == InstanceState::Blocked
            && !self.owns_task(actor, workflow, instance.owner.as_deref());
        !is_only_unblocked
            && is_among(&clear.only_workflows, Some(workflow))
            && is_among(&clear.only_owners, instance.owner.as_ref())
            && !clear.except_workflows.contains(workflow)
    }
}
