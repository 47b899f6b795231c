//! Runs to be opened again, gathered and checked before any of them is changed.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use landfall_scheduler::time::Moment;
use landfall_scheduler::workflow::Rerun;
use landfall_store::{BackfillKey, Instance, InstanceState, Origin, ReleaseKey, RerunEdge, RunKey};

use super::affected;
use super::downstream::Through;
use crate::error::Result;
use crate::leader::{Ledger, Source};
use crate::{Actor, Affected, Effect, Refusal, ReleaseChoice};

#[derive(Default)]
pub(super) struct Rework {
    pub runs: BTreeMap<RunKey, Reopening>,
    pub affected: Vec<Affected>,
    /// The tasks, as `workflow/task`, that would append their rows a second time.
    appending: BTreeSet<String>,
    pub edges: Vec<RerunEdge>,
}

pub(super) struct Reopening {
    pub source: Source,
    pub again: HashSet<String>,
    /// False if it is only being unblocked or marked.
    pub is_rerun: bool,
}

/// How instances are to be repeated.
#[derive(Clone, Copy)]
pub(super) struct Repeat<'a> {
    pub actor: &'a Actor,
    pub release: ReleaseChoice,
    pub confirm: bool,
}

impl Rework {
    /// Has some tasks of a held run repeated, as far as their `rerun` allows.
    pub async fn repeat(
        &mut self,
        ledger: &Ledger,
        run: RunKey,
        tasks: &HashSet<String>,
        repeat: Repeat<'_>,
    ) -> Result<()> {
        let live = &ledger.runs[&run];
        let name = &live.run.workflow;
        if live.run.origin == Origin::Test {
            return Err(Refusal::Conflict("a test run cannot be repeated".to_owned()).into());
        }
        // One that is downstream, or from before its workflow was moved to Landfall.
        if live.run.source.is_some() {
            return Ok(());
        }
        let source = ledger.source(name, repeat.release, Some(live.run.release)).await?;
        let workflow = &source.version.workflow;
        let mut earlier: HashMap<&str, _> =
            live.instances.iter().map(|it| (&*it.task, it)).collect();
        let (mut again, mut added) = (HashSet::new(), Vec::new());
        for (position, task) in workflow.tasks.iter().enumerate() {
            let is_own = ledger.owns_task(repeat.actor, name, task.owner.as_deref());
            let Some(instance) = earlier.remove(&*task.name) else {
                added.push((task, if is_own { Effect::Added } else { Effect::Forbidden }));
                continue;
            };
            let effect = match task.rerun {
                _ if !tasks.contains(&task.name) => continue,
                Rerun::Never if instance.attempts > 0 => Effect::Never,
                _ if !is_own => Effect::Forbidden,
                Rerun::Confirm if instance.attempts > 0 && !repeat.confirm => {
                    Effect::NeedsConfirmation
                }
                _ if !repeat.confirm
                    && ledger.appends_twice(&source, position, instance).await? =>
                {
                    self.appending.insert(format!("{name}/{}", task.name));
                    Effect::NeedsConfirmation
                }
                _ => Effect::Rerun,
            };
            self.affected.push(affected(&live.run, instance, effect));
            again.extend((effect != Effect::Never).then(|| task.name.clone()));
        }
        if again.is_empty() {
            return Ok(());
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
        self.runs.insert(run, Reopening { source, again, is_rerun: true });
        Ok(())
    }

    /// Has all of a held run that was passed over run, for the first time.
    pub fn run_passed_over(&mut self, ledger: &Ledger, run: RunKey, source: Source) {
        let again = ledger.runs[&run].task_names().collect();
        self.runs.insert(run, Reopening { source, again, is_rerun: true });
    }

    /// Has a held run open, on its own release unless it is being repeated.
    pub async fn keep_open(&mut self, ledger: &Ledger, key: RunKey) -> Result<()> {
        if let Entry::Vacant(entry) = self.runs.entry(key) {
            let live = &ledger.runs[&key];
            let source = match live.run.is_open() {
                true => live.source.clone(),
                false => {
                    let original = Some(live.run.release);
                    ledger.source(&live.run.workflow, ReleaseChoice::Original, original).await?
                }
            };
            entry.insert(Reopening { source, again: HashSet::new(), is_rerun: false });
        }
        Ok(())
    }

    /// Lets all that is blocked behind `mended`, or behind what is being repeated, wait again.
    /// That needs no permission, since it only lets others' runs do what they were going to.
    pub async fn unblock(
        &mut self,
        ledger: &mut Ledger,
        mut mended: Vec<(RunKey, String)>,
    ) -> Result<()> {
        let marked: HashSet<_> = mended.iter().cloned().collect();
        for (&run, reopening) in &self.runs {
            mended.extend(reopening.again.iter().map(|task| (run, task.clone())));
        }
        for (run, tasks) in ledger.downstream(mended, Through::Blocked).await?.tasks {
            let live = &ledger.runs[&run];
            let is_freed = |it: &&Instance| {
                it.state == InstanceState::Blocked
                    && live.run.source.is_none()
                    && tasks.contains(&it.task)
                    && !marked.contains(&(run, it.task.clone()))
            };
            for instance in live.instances.iter().filter(is_freed) {
                self.keep_open(ledger, run).await?;
                let again = &mut self.runs.get_mut(&run).expect("it was just kept open").again;
                if again.insert(instance.task.clone()) {
                    self.affected.push(affected(&live.run, instance, Effect::Unblocked));
                }
            }
        }
        Ok(())
    }

    pub fn repeated_runs(&self) -> usize {
        self.runs.values().filter(|it| it.is_rerun).count()
    }

    /// What would be done.
    pub fn listing(mut self) -> Vec<Affected> {
        self.affected.sort_by(|one, other| {
            (one.scheduled_at, &one.workflow, one.run).cmp(&(
                other.scheduled_at,
                &other.workflow,
                other.run,
            ))
        });
        self.affected
    }

    /// Refuses, or does it all.
    pub fn apply(
        mut self,
        ledger: &mut Ledger,
        backfill: Option<BackfillKey>,
        now: Moment,
    ) -> Result<Vec<Affected>, Refusal> {
        self.check()?;
        ledger.check_room(
            self.runs.values().map(|it| it.source.version.workflow.tasks.len()).sum(),
        )?;
        self.store_edges(ledger);
        for (run, Reopening { source, again, is_rerun }) in std::mem::take(&mut self.runs) {
            ledger.reopen(run, source, &again, backfill.filter(|_| is_rerun), now);
        }
        Ok(self.listing())
    }

    /// Asks for the confirmation of `more` tasks with its own, so that one answer covers all.
    pub fn refusal_with(&self, more: Vec<String>) -> Refusal {
        let own = match self.check() {
            Ok(()) => Vec::new(),
            Err(Refusal::NeedsConfirmation(own)) => own,
            Err(refusal) => return refusal,
        };
        let all: BTreeSet<_> = own.into_iter().chain(more).collect();
        Refusal::NeedsConfirmation(all.into_iter().collect())
    }

    fn check(&self) -> Result<(), Refusal> {
        let with = |effect| -> Vec<String> {
            let all = self.affected.iter().filter(|it| it.effect == effect);
            let names: BTreeSet<_> = all.map(|it| format!("{}/{}", it.workflow, it.task)).collect();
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

impl Ledger {
    /// Whether a task that appends all of its source has succeeded in this run, even if it was
    /// marked otherwise since. A `rerun` of its own decides in place of this.
    async fn appends_twice(
        &self,
        source: &Source,
        position: usize,
        instance: &Instance,
    ) -> Result<bool> {
        let details = source.version.details(position);
        if instance.attempts == 0
            || !details.is_some_and(|task| task.uses.repeats_rows && !task.has_own_rerun)
        {
            return Ok(false);
        }
        let marks =
            self.store().marks(&source.version.workflow.name, &instance.task, instance.run).await?;
        Ok(instance.state == InstanceState::Success
            || marks.iter().any(|mark| mark.run == instance.run))
    }

    /// `original` is the release of the run, if there is one.
    pub(super) async fn source(
        &self,
        workflow: &str,
        choice: ReleaseChoice,
        original: Option<ReleaseKey>,
    ) -> Result<Source> {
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
            return Err(Refusal::no("release", release).into());
        }
        let lacks =
            |_| Refusal::NotFound(format!("release {release} has no workflow `{workflow}`"));
        Ok(Source::of(&loaded, workflow).map_err(lacks)?)
    }
}
