//! The runs to reopen, collected and validated before any is changed.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use landfall_model::state::InstanceState;
use landfall_model::time::Moment;
use landfall_scheduler::workflow::Rerun;
use landfall_store::{BackfillKey, Instance, Origin, ReleaseKey, RerunEdge, RunKey};

use super::affected;
use super::downstream::Traversal;
use crate::error::Result;
use crate::leader::{RunDefinition, SchedulerState};
use crate::{Actor, Affected, Effect, Refusal, ReleaseChoice};

#[derive(Default)]
pub(super) struct RerunPlan {
    pub runs: BTreeMap<RunKey, Reopening>,
    pub affected: Vec<Affected>,
    /// The tasks, as `workflow/task`, that would append their rows a second time.
    appending: BTreeSet<String>,
    pub edges: Vec<RerunEdge>,
}

pub(super) struct Reopening {
    pub source: RunDefinition,
    pub to_rerun: HashSet<String>,
    /// False if the run is only being unblocked or marked.
    pub is_rerun: bool,
}

#[derive(Clone, Copy)]
pub(super) struct RerunOptions<'a> {
    pub actor: &'a Actor,
    pub release: ReleaseChoice,
    pub confirm: bool,
}

impl RerunPlan {
    /// Plans a rerun of some tasks of a loaded run, as far as their `rerun` setting allows.
    pub async fn rerun_tasks(
        &mut self,
        scheduler: &SchedulerState,
        run: RunKey,
        tasks: &HashSet<String>,
        options: RerunOptions<'_>,
    ) -> Result<()> {
        let live = &scheduler.runs[&run];
        let name = &live.run.workflow;
        if live.run.origin == Origin::Test {
            return Err(Refusal::Conflict("a test run cannot be repeated".to_owned()).into());
        }
        // An observed run: downstream of the clear, or from before the workflow moved to Landfall.
        if live.run.source.is_some() {
            return Ok(());
        }
        let source = scheduler.source(name, options.release, Some(live.run.release)).await?;
        let source = source.with_items_of(&live.instances);
        let workflow = &source.version.workflow;
        let mut earlier: HashMap<&str, _> =
            live.instances.iter().map(|instance| (&*instance.task, instance)).collect();
        let (mut to_rerun, mut added) = (HashSet::new(), Vec::new());
        for (position, task) in workflow.tasks.iter().enumerate() {
            let is_own = scheduler.owns_task(options.actor, name, task.owner.as_deref());
            let Some(instance) = earlier.remove(&*task.name) else {
                added.push((task, if is_own { Effect::Added } else { Effect::Forbidden }));
                continue;
            };
            let effect = match task.rerun {
                _ if !tasks.contains(&task.name) => continue,
                Rerun::Never if instance.attempts > 0 => Effect::Never,
                _ if !is_own => Effect::Forbidden,
                Rerun::Confirm if instance.attempts > 0 && !options.confirm => {
                    Effect::NeedsConfirmation
                }
                _ if !options.confirm
                    && scheduler.appends_twice(&source, position, instance).await? =>
                {
                    self.appending.insert(format!("{name}/{}", task.name));
                    Effect::NeedsConfirmation
                }
                _ => Effect::Rerun,
            };
            self.affected.push(affected(&live.run, instance, effect));
            to_rerun.extend((effect != Effect::Never).then(|| task.name.clone()));
        }
        if to_rerun.is_empty() {
            return Ok(());
        }
        // The task with the list gathers its items' outputs, and its success says that all have landed.
        let items = workflow.tasks.iter().filter(|task| to_rerun.contains(&task.name));
        for list in BTreeSet::from_iter(items.filter_map(|task| task.item_of())) {
            let instance = live.instances.iter().find(|own| own.task == workflow.tasks[list].name);
            if let Some(instance) = instance.filter(|own| own.state == InstanceState::Success)
                && to_rerun.insert(instance.task.clone())
            {
                self.affected.push(affected(&live.run, instance, Effect::Rerun));
            }
        }
        if let Some(task) = earlier.keys().find(|&&task| live.running.contains_key(task)) {
            return Err(Refusal::Conflict(format!(
                "`{name}/{task}` is running in run {run}, and release {} lacks it; \
                 let it end, or keep the original release",
                source.release
            )))?;
        }
        self.affected.extend(added.into_iter().map(|(task, effect)| Affected {
            task: task.name.clone(),
            owner: task.owner.clone(),
            state: InstanceState::Waiting,
            ..affected(&live.run, &live.instances[0], effect)
        }));
        self.runs.insert(run, Reopening { source, to_rerun, is_rerun: true });
        Ok(())
    }

    /// Plans the first execution of a skipped run.
    pub fn run_skipped(&mut self, scheduler: &SchedulerState, run: RunKey, source: RunDefinition) {
        let to_rerun = scheduler.runs[&run].task_names().collect();
        self.runs.insert(run, Reopening { source, to_rerun, is_rerun: true });
    }

    /// Keeps a loaded run open, on its own release unless it is being rerun.
    pub async fn keep_open(&mut self, scheduler: &SchedulerState, key: RunKey) -> Result<()> {
        if let Entry::Vacant(entry) = self.runs.entry(key) {
            let live = &scheduler.runs[&key];
            let source = match live.run.is_open() {
                true => live.source.clone(),
                false => {
                    let original = Some(live.run.release);
                    scheduler.source(&live.run.workflow, ReleaseChoice::Original, original).await?
                }
            };
            entry.insert(Reopening { source, to_rerun: HashSet::new(), is_rerun: false });
        }
        Ok(())
    }

    /// Unblocks everything behind `recovered` or behind the reruns. Needs no permission, because it
    /// only lets other owners' runs continue as planned.
    pub async fn unblock(
        &mut self,
        scheduler: &mut SchedulerState,
        mut recovered: Vec<(RunKey, String)>,
    ) -> Result<()> {
        let marked: HashSet<_> = recovered.iter().cloned().collect();
        for (&run, reopening) in &self.runs {
            recovered.extend(reopening.to_rerun.iter().map(|task| (run, task.clone())));
        }
        for (run, tasks) in scheduler.downstream(recovered, Traversal::Blocked).await?.tasks {
            let live = &scheduler.runs[&run];
            let is_unblocked = |instance: &&Instance| {
                instance.state == InstanceState::Blocked
                    && live.run.source.is_none()
                    && tasks.contains(&instance.task)
                    && !marked.contains(&(run, instance.task.clone()))
            };
            for instance in live.instances.iter().filter(is_unblocked) {
                self.keep_open(scheduler, run).await?;
                let to_rerun =
                    &mut self.runs.get_mut(&run).expect("it was just kept open").to_rerun;
                if to_rerun.insert(instance.task.clone()) {
                    self.affected.push(affected(&live.run, instance, Effect::Unblocked));
                }
            }
        }
        Ok(())
    }

    pub fn rerun_count(&self) -> usize {
        self.runs.values().filter(|reopening| reopening.is_rerun).count()
    }

    pub fn into_affected(mut self) -> Vec<Affected> {
        self.affected.sort_by(|one, other| {
            (one.scheduled_at, &one.workflow, one.run).cmp(&(
                other.scheduled_at,
                &other.workflow,
                other.run,
            ))
        });
        self.affected
    }

    /// Validates the plan, then applies all of it.
    pub fn apply(
        mut self,
        scheduler: &mut SchedulerState,
        backfill: Option<BackfillKey>,
        now: Moment,
    ) -> Result<Vec<Affected>, Refusal> {
        self.check()?;
        scheduler.check_open_instance_limit(
            self.runs.values().map(|reopening| reopening.source.version.workflow.tasks.len()).sum(),
        )?;
        self.store_edges(scheduler);
        for (run, Reopening { source, to_rerun, is_rerun }) in std::mem::take(&mut self.runs) {
            scheduler.reopen(run, source, &to_rerun, backfill.filter(|_| is_rerun), now);
        }
        Ok(self.into_affected())
    }

    /// Builds one confirmation request for the plan's tasks and `more`.
    pub fn confirmation_request(&self, more: Vec<String>) -> Refusal {
        let own = match self.check() {
            Ok(()) => Vec::new(),
            Err(Refusal::NeedsConfirmation(own)) => own,
            Err(rejection) => return rejection,
        };
        let all: BTreeSet<_> = own.into_iter().chain(more).collect();
        Refusal::NeedsConfirmation(all.into_iter().collect())
    }

    fn check(&self) -> Result<(), Refusal> {
        let with = |effect| -> Vec<String> {
            let all = self.affected.iter().filter(|affected| affected.effect == effect);
            let names: BTreeSet<_> =
                all.map(|affected| format!("{}/{}", affected.workflow, affected.task)).collect();
            names.into_iter().collect()
        };
        let (forbidden, mut unconfirmed) =
            (with(Effect::Forbidden), with(Effect::NeedsConfirmation));
        for task in unconfirmed.iter_mut().filter(|task| self.appending.contains(*task)) {
            task.push_str(" (it has appended its rows, and would append them a second time)");
        }
        if let Some(first) = forbidden.first() {
            let more = match forbidden.len() {
                1 => String::new(),
                count => format!(" and {} more", count - 1),
            };
            return Err(Refusal::Forbidden(format!(
                "this would rerun tasks of other owners: `{first}`{more}; a dry run lists them all"
            )));
        }
        if unconfirmed.is_empty() { Ok(()) } else { Err(Refusal::NeedsConfirmation(unconfirmed)) }
    }
}

impl SchedulerState {
    /// Returns whether a task that appends its whole source already succeeded in this run, even if
    /// it was marked since. An explicit `rerun` setting overrides this check.
    async fn appends_twice(
        &self,
        source: &RunDefinition,
        position: usize,
        instance: &Instance,
    ) -> Result<bool> {
        let details = source.version.details(position);
        if instance.attempts == 0
            || !details.is_some_and(|task| task.uses.repeats_rows && !task.has_own_rerun)
        {
            return Ok(false);
        }
        let checkpoints = self
            .store()
            .checkpoints(&source.version.workflow.name, &instance.task, instance.run)
            .await?;
        Ok(instance.state == InstanceState::Success
            || checkpoints.iter().any(|checkpoint| checkpoint.run == instance.run))
    }

    /// Resolves a release choice. `original` is the existing run's release, if any.
    pub(super) async fn source(
        &self,
        workflow: &str,
        choice: ReleaseChoice,
        original: Option<ReleaseKey>,
    ) -> Result<RunDefinition> {
        let release = match (choice, original) {
            (ReleaseChoice::Exactly(release), _) | (ReleaseChoice::Original, Some(release)) => {
                release
            }
            (ReleaseChoice::Latest | ReleaseChoice::Original, _) => {
                return Ok(self.latest(workflow)?);
            }
        };
        let loaded = self.engine.release(release).await?;
        if loaded.release.draft {
            return Err(Refusal::not_found("release", release).into());
        }
        let missing =
            |_| Refusal::NotFound(format!("release {release} has no workflow `{workflow}`"));
        Ok(RunDefinition::of(&loaded, workflow).map_err(missing)?)
    }
}
