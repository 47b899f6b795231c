//! Applies a push: first the structure, then each run, oldest first.

mod job_events;
mod job_expiry;
mod merge;
mod start_delay;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use landfall_model::state::{InstanceState, RunState};
use landfall_model::time::{Millis, Moment, Tick};
use landfall_scheduler::calendar::Timetable;
use landfall_store::{Change, InstanceProgress, Origin, Run, RunKey, WorkflowState};

use super::rerun_plan::RerunPlan;
use crate::error::Result;
use crate::leader::{LiveRun, SchedulerState, Staleness};
use crate::observed::{Push, Pushed, PushedRun, RunKind, Structure};
use crate::{Actor, Refusal, Reply};

/// A triggered run matches an upcoming tick within this lead, and within a tenth of the period.
const MAX_TRIGGER_LEAD: Millis = Millis::hours(1);

/// The results of applying one push's runs.
#[derive(Default)]
struct PushSummary {
    pushed: Pushed,
    /// The instances that had failed, and have been cleared or have succeeded since.
    recovered: Vec<(RunKey, String)>,
    /// Whether any added attempt or skip ended too long ago to raise an event.
    is_backdated: bool,
}

/// How a reported run relates to its record.
#[derive(Clone, Copy, PartialEq)]
enum Report {
    /// It adds to the record, and cannot change what has ended.
    Update,
    /// It is all that is known, and replaces whatever contradicts it.
    Whole,
}

impl SchedulerState {
    pub(super) async fn observe(
        &mut self,
        actor: &Actor,
        source: &str,
        push: Push,
        now: Moment,
    ) -> Result<Reply> {
        let current = self
            .current
            .clone()
            .filter(|loaded| loaded.project.settings.sources.contains_key(source));
        let current = current.ok_or_else(|| {
            Refusal::NotFound(format!(
                "no source named `{source}`; declare it under `sources` in landfall.yaml"
            ))
        })?;
        actor.must_act_for(None, &format!("source `{source}`"))?;
        let Push { pools, workflows, removed, mut runs } = push;
        let (empty, mut summary) = (Structure::default(), PushSummary::default());
        let known = current.observed_sources.sources.get(source).unwrap_or(&empty);
        let is_new = |workflow: &crate::observed::PushedWorkflow| {
            known.workflows.get(&workflow.name) != Some(workflow)
        };
        let workflows: HashMap<_, _> = workflows
            .into_iter()
            .filter(is_new)
            .map(|workflow| (workflow.name.clone(), workflow))
            .collect();
        let removed: HashSet<_> =
            removed.into_iter().filter(|name| known.workflows.contains_key(name)).collect();
        let mut count = 0;
        for PushedRun { workflow, ended_at, .. } in &runs {
            let stored = known.workflows.get(workflow).filter(|_| !removed.contains(workflow));
            let Some(pushed) = workflows.get(workflow).or(stored) else {
                Err(Refusal::Invalid(format!(
                    "`{source}` has no workflow `{workflow}`; push that first, or with its runs"
                )))?
            };
            count += if ended_at.is_none() { pushed.tasks.len() } else { 0 };
        }
        self.check_open_instance_limit(count)?;

        summary.pushed.workflows = workflows.len() + removed.len();
        if summary.pushed.workflows > 0 || pools.as_ref().is_some_and(|pools| *pools != known.pools)
        {
            let mut structure = known.clone();
            structure.pools = pools.unwrap_or(structure.pools);
            structure.workflows.extend(workflows);
            structure.workflows.retain(|name, _| !removed.contains(name));
            self.update_structure(source, structure, now);
        }
        runs.sort_by_key(|run| run.scheduled_at);
        let mut ignored = BTreeSet::new();
        let contended_pools = self.contended_pools(source);
        for run in runs {
            match self.find_or_create_run(source, &run, now).await? {
                Some(key) => {
                    self.merge_run(key, &run, Report::Update, &contended_pools, &mut summary, now)
                        .await?
                }
                None => drop(ignored.insert(run.workflow)),
            }
        }
        summary.pushed.ignored = ignored.into_iter().collect();
        self.finish_push(source, summary, now).await.map(Reply::Pushed)
    }

    async fn finish_push(
        &mut self,
        source: &str,
        summary: PushSummary,
        now: Moment,
    ) -> Result<Pushed> {
        self.cancel_abandoned_runs(source, now);
        if !summary.recovered.is_empty() {
            self.unblock_downstream(summary.recovered, now).await?;
        }
        let backdating = Change::Backdate { source: source.to_owned(), at: now };
        self.batch.changes.extend(summary.is_backdated.then_some(backdating));
        Ok(summary.pushed)
    }

    fn update_structure(&mut self, source: &str, structure: Structure, now: Moment) {
        let Some(current) = self.current.clone() else { return };
        let text = serde_json::to_string(&structure).expect("a structure has only text keys");
        self.batch
            .changes
            .push(Change::PutStructure { source: source.to_owned(), structure: text });
        let mut observed = current.observed_sources.clone();
        observed.sources.insert(source.to_owned(), structure);
        let current = Arc::new(current.with_observed_sources(observed));
        self.current = Some(Arc::clone(&current));
        for (name, pushed) in &current.observed_sources.sources[source].workflows {
            if self.source_of(name) != Some(source) {
                continue;
            }
            let earlier = self.workflows.get(name);
            let mut state = earlier.cloned().unwrap_or(WorkflowState {
                name: name.clone(),
                first_published: now,
                cursor: now,
                cursor_ds: None,
                pruned_through: None,
                paused_by: None,
                paused_until: None,
                waives_slas: false,
            });
            // The other scheduler decides which ticks missed during a pause are run.
            if state.paused_by.is_some() && !pushed.paused {
                state.cursor = state.cursor.max(now);
            }
            state.paused_by = pushed.paused.then(|| source.to_owned());
            if earlier != Some(&state) {
                self.batch.changes.push(Change::PutWorkflow(state.clone()));
                self.workflows.insert(name.clone(), state);
            }
        }
        self.invalidate(Staleness::NeedsReload);
    }

    /// Loads a pushed run's record: its own, the one created at its tick, or a new one. Returns
    /// `None` if the workflow's name does not belong to this source.
    async fn find_or_create_run(
        &mut self,
        source: &str,
        pushed: &PushedRun,
        now: Moment,
    ) -> Result<Option<RunKey>> {
        match self.store().observed_run(source, &pushed.workflow, &pushed.id).await? {
            Some(run) => Ok(Some(self.load_run(run, false).await?.run.id)),
            None => self.create_run(source, pushed, None, now).await,
        }
    }

    /// `replaced` is the run's earlier record, which has just been removed. A new one keeps its id.
    async fn create_run(
        &mut self,
        source: &str,
        pushed: &PushedRun,
        replaced: Option<RunKey>,
        now: Moment,
    ) -> Result<Option<RunKey>> {
        let (name, at) = (&pushed.workflow, Moment::from(pushed.scheduled_at));
        if self.source_of(name) != Some(source) {
            return Ok(None);
        }
        let latest = self.latest(name)?;
        let timetable = &latest.version.workflow.timetable;
        let dated = |tick: Tick| Tick { ds: pushed.ds.unwrap_or(tick.ds), ..tick };
        let manual =
            dated(Tick { ds: timetable.manual_tick(at, None).ds, ..timetable.tick_at(at) });
        let (mut origin, mut tick) = match pushed.kind {
            RunKind::Schedule if timetable.is_scheduled() => {
                (Origin::Schedule, dated(timetable.tick_at(at)))
            }
            RunKind::Backfill => (Origin::Backfill, dated(timetable.tick_at(at))),
            RunKind::Triggered => tick_of_trigger(timetable, at)
                .map_or((Origin::Hand, manual), |tick| (Origin::Schedule, tick)),
            RunKind::Schedule | RunKind::Hand => (Origin::Hand, manual),
        };
        if origin.is_on_schedule() {
            let mut held = self.runs.values().map(|live| &live.run);
            let held = held.find(|run| {
                run.tick == tick.at && run.workflow == *name && run.origin.is_on_schedule()
            });
            let existing = match held.cloned() {
                None => self.store().run_of_tick(name, tick.at).await?,
                held => held,
            };
            match existing.filter(|run| Some(run.id) != replaced) {
                Some(run) if is_unreported(&run, source) => {
                    return Ok(Some(self.load_run(run, false).await?.run.id));
                }
                Some(_) if pushed.kind == RunKind::Triggered => {
                    (origin, tick) = (Origin::Hand, manual);
                }
                Some(_) => origin = Origin::Hand,
                None => self.consume_tick(name, tick, timetable.at_most_daily(), now),
            }
        }
        let run = self.new_run(name, tick, origin, now);
        let run = Run { id: replaced.unwrap_or(run.id), release: latest.release, ..run };
        let (instances, outputs, running, observed_starts) = Default::default();
        let key = run.id;
        let live = LiveRun {
            run,
            instances,
            source: latest,
            outputs,
            running,
            observed_starts,
            opened_at: now,
        };
        self.runs.insert(key, live);
        Ok(Some(key))
    }

    /// Prevents the schedule from creating a second run for a tick.
    fn consume_tick(&mut self, name: &str, tick: Tick, is_daily: bool, now: Moment) {
        let Some(state) = self.workflows.get_mut(name).filter(|state| state.cursor < tick.at)
        else {
            return;
        };
        if tick.at > now + Millis::minutes(1) {
            self.backfilled_ahead.insert((name.to_owned(), tick.at));
        } else {
            state.cursor_ds = is_daily.then_some(tick.ds);
            self.advance_cursor(name, tick.at);
        }
    }

    /// Cancels the open runs of removed workflows, and of ticks that the scheduler skipped (it
    /// reported a later tick but not these).
    fn cancel_abandoned_runs(&mut self, source: &str, now: Moment) {
        let own = || {
            self.runs
                .values()
                .map(|live| &live.run)
                .filter(|run| run.source.as_deref() == Some(source))
        };
        let mut latest = HashMap::<&str, Moment>::new();
        for run in own().filter(|run| run.origin == Origin::Schedule && run.external_id.is_some()) {
            latest
                .entry(&run.workflow)
                .and_modify(|tick| *tick = run.tick.max(*tick))
                .or_insert(run.tick);
        }
        let is_abandoned = |run: &&Run| match self.source_of(&run.workflow) {
            _ if !run.is_open() => false,
            Some(_) => {
                is_unreported(run, source)
                    && latest
                        .get(&*run.workflow)
                        .is_some_and(|&tick| tick > run.tick && tick <= now)
            }
            None => {
                is_unreported(run, source)
                    || self.current.iter().all(|loaded| {
                        loaded.observed_sources.workflow(source, &run.workflow).is_none()
                    })
            }
        };
        for key in own().filter(is_abandoned).map(|run| run.id).collect::<Vec<_>>() {
            self.abandon(key, now);
        }
    }

    fn abandon(&mut self, key: RunKey, now: Moment) {
        for position in self.unfinished(key).collect::<Vec<_>>() {
            self.set_progress(
                key,
                position,
                InstanceProgress::ended(InstanceState::Cancelled, now),
            );
        }
        self.live(key).observed_starts.clear();
        self.batch.changes.push(Change::AbandonAttempts(key, now));
        self.end_run(key, RunState::Cancelled, now);
        self.invalidate(Staleness::Plan);
    }

    /// Unblocks Landfall's own instances that are downstream of these.
    async fn unblock_downstream(
        &mut self,
        recovered: Vec<(RunKey, String)>,
        now: Moment,
    ) -> Result<()> {
        let mut rerun = RerunPlan::default();
        let unblocked = match rerun.unblock(self, recovered).await {
            Ok(()) => rerun.apply(self, None, now).map(drop).map_err(Into::into),
            refused => refused,
        };
        match unblocked {
            // The push still applies. The instances' owner can clear them manually.
            Err(
                error @ (crate::EngineError::Refused(_)
                | crate::EngineError::UnreadableRelease { .. }),
            ) => {
                tracing::warn!("cannot unblock the downstream of an observed task: {error}");
                Ok(())
            }
            other => other,
        }
    }
}

/// Returns the tick of a run triggered at `at`: an imminent tick, or else the latest one.
fn tick_of_trigger(timetable: &Timetable, at: Moment) -> Option<Tick> {
    let is_near = |tick: &Tick| {
        tick.at - at <= MAX_TRIGGER_LEAD.min(Millis((tick.at - tick.period_start).0 / 10))
    };
    timetable.next_after(at).filter(is_near).or_else(|| timetable.last_at_or_before(at))
}

/// Returns whether the run was created at its tick and has not been reported yet.
fn is_unreported(run: &Run, source: &str) -> bool {
    run.source.as_deref() == Some(source) && run.external_id.is_none()
}
