//! Applies a push: first the structure, then each run, oldest first.

mod reading;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use landfall_scheduler::calendar::{Tick, Timetable};
use landfall_scheduler::time::{Millis, Moment};
use landfall_store::{
    Change, InstanceState, Origin, Run, RunKey, RunState, Standing, WorkflowState,
};

use super::rework::Rework;
use crate::error::Result;
use crate::leader::{Ledger, LiveRun, Outdated};
use crate::observed::{Push, Pushed, PushedRun, RunKind, Structure};
use crate::{Actor, Refusal, Reply};

/// A triggered run is that of a coming tick if it is at most this early, and a tenth of the period.
const EARLIEST_TRIGGER: Millis = Millis::hours(1);

/// What came of the runs of one push.
#[derive(Default)]
struct Tally {
    pushed: Pushed,
    /// The instances that had failed, and have been cleared or have succeeded since.
    mended: Vec<(RunKey, String)>,
    /// Whether attempts were added that ended too long ago to be news.
    is_backdated: bool,
}

impl Ledger {
    pub(super) async fn observe(
        &mut self,
        actor: &Actor,
        source: &str,
        push: Push,
        now: Moment,
    ) -> Result<Reply> {
        let current =
            self.current.clone().filter(|it| it.project.settings.sources.contains_key(source));
        let current = current.ok_or_else(|| {
            Refusal::NotFound(format!(
                "no source named `{source}`; declare it under `sources` in landfall.yaml"
            ))
        })?;
        actor.must_act_for(None, &format!("source `{source}`"))?;
        let Push { pools, workflows, removed, mut runs } = push;
        let (empty, mut tally) = (Structure::default(), Tally::default());
        let known = current.mirror.sources.get(source).unwrap_or(&empty);
        let is_new =
            |it: &crate::observed::PushedWorkflow| known.workflows.get(&it.name) != Some(it);
        let workflows: HashMap<_, _> =
            workflows.into_iter().filter(is_new).map(|it| (it.name.clone(), it)).collect();
        let removed: HashSet<_> =
            removed.into_iter().filter(|it| known.workflows.contains_key(it)).collect();
        let mut count = 0;
        for PushedRun { workflow, ended_at, .. } in &runs {
            let kept = known.workflows.get(workflow).filter(|_| !removed.contains(workflow));
            let Some(pushed) = workflows.get(workflow).or(kept) else {
                Err(Refusal::Invalid(format!(
                    "`{source}` has no workflow `{workflow}`; push that first, or with its runs"
                )))?
            };
            count += if ended_at.is_none() { pushed.tasks.len() } else { 0 };
        }
        self.check_room(count)?;

        tally.pushed.workflows = workflows.len() + removed.len();
        if tally.pushed.workflows > 0 || pools.as_ref().is_some_and(|it| *it != known.pools) {
            let mut structure = known.clone();
            structure.pools = pools.unwrap_or(structure.pools);
            structure.workflows.extend(workflows);
            structure.workflows.retain(|name, _| !removed.contains(name));
            self.restructure(source, structure, now);
        }
        runs.sort_by_key(|run| run.scheduled_at);
        let mut ignored = BTreeSet::new();
        for run in runs {
            match self.place(source, &run, now).await? {
                Some(key) => self.read_run(key, &run, &mut tally, now).await?,
                None => drop(ignored.insert(run.workflow)),
            }
        }
        self.give_up_on_runs(source, now);
        if !tally.mended.is_empty() {
            self.unblock_behind(tally.mended, now).await?;
        }
        let backdating = Change::Backdate { source: source.to_owned(), at: now };
        self.batch.changes.extend(tally.is_backdated.then_some(backdating));
        Ok(Reply::Pushed(Pushed { ignored: ignored.into_iter().collect(), ..tally.pushed }))
    }

    fn restructure(&mut self, source: &str, structure: Structure, now: Moment) {
        let Some(current) = self.current.clone() else { return };
        let text = serde_json::to_string(&structure).expect("a structure has only text keys");
        self.batch
            .changes
            .push(Change::PutStructure { source: source.to_owned(), structure: text });
        let mut mirror = current.mirror.clone();
        mirror.sources.insert(source.to_owned(), structure);
        let current = Arc::new(current.observing(mirror));
        self.current = Some(Arc::clone(&current));
        for (name, pushed) in &current.mirror.sources[source].workflows {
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
            });
            // Which of the ticks that a pause missed are run is for the other scheduler to say.
            if state.paused_by.is_some() && !pushed.paused {
                state.cursor = state.cursor.max(now);
            }
            state.paused_by = pushed.paused.then(|| source.to_owned());
            if earlier != Some(&state) {
                self.batch.changes.push(Change::PutWorkflow(state.clone()));
                self.workflows.insert(name.clone(), state);
            }
        }
        self.outdate(Outdated::Everything);
    }

    /// Holds the record of a pushed run: its own, the one that its tick has made, or a new one.
    /// `None` if its workflow's name is not this source's.
    async fn place(
        &mut self,
        source: &str,
        pushed: &PushedRun,
        now: Moment,
    ) -> Result<Option<RunKey>> {
        let (name, at) = (&pushed.workflow, Moment::from(pushed.scheduled_at));
        if let Some(run) = self.store().observed_run(source, name, &pushed.id).await? {
            return Ok(Some(self.hold(run, false).await?.run.id));
        }
        if self.source_of(name) != Some(source) {
            return Ok(None);
        }
        let latest = self.latest(name)?;
        let timetable = &latest.version.workflow.timetable;
        let dated = |tick: Tick| Tick { ds: pushed.ds.unwrap_or(tick.ds), ..tick };
        let by_hand = dated(Tick { ds: timetable.by_hand(at, None).ds, ..timetable.tick_at(at) });
        let (mut origin, mut tick) = match pushed.kind {
            RunKind::Schedule if timetable.is_scheduled() => {
                (Origin::Schedule, dated(timetable.tick_at(at)))
            }
            RunKind::Backfill => (Origin::Backfill, dated(timetable.tick_at(at))),
            RunKind::Triggered => tick_of_trigger(timetable, at)
                .map_or((Origin::Hand, by_hand), |tick| (Origin::Schedule, tick)),
            RunKind::Schedule | RunKind::Hand => (Origin::Hand, by_hand),
        };
        if origin.is_on_schedule() {
            let mut held = self.runs.values().map(|live| &live.run);
            let held = held.find(|run| {
                run.tick == tick.at && run.workflow == *name && run.origin.is_on_schedule()
            });
            let taken = match held.cloned() {
                None => self.store().run_of_tick(name, tick.at).await?,
                held => held,
            };
            match taken {
                Some(run) if is_awaited(&run, source) => {
                    return Ok(Some(self.hold(run, false).await?.run.id));
                }
                Some(_) if pushed.kind == RunKind::Triggered => {
                    (origin, tick) = (Origin::Hand, by_hand);
                }
                Some(_) => origin = Origin::Hand,
                None => self.pass_tick(name, tick, timetable.at_most_daily(), now),
            }
        }
        let run = Run { release: latest.release, ..self.new_run(name, tick, origin, now) };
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

    /// Sees to it that the schedule does not make a second run of a tick.
    fn pass_tick(&mut self, name: &str, tick: Tick, is_daily: bool, now: Moment) {
        let Some(state) = self.workflows.get_mut(name).filter(|it| it.cursor < tick.at) else {
            return;
        };
        if tick.at > now + Millis::minutes(1) {
            self.ahead.insert((name.to_owned(), tick.at));
        } else {
            state.cursor_ds = is_daily.then_some(tick.ds);
            self.advance_cursor(name, tick.at);
        }
    }

    /// Cancels the open runs of workflows that are gone, and of ticks that the scheduler has passed
    /// over: it has not reported them, and has reported a later one.
    fn give_up_on_runs(&mut self, source: &str, now: Moment) {
        let own = || {
            self.runs
                .values()
                .map(|live| &live.run)
                .filter(|it| it.source.as_deref() == Some(source))
        };
        let mut latest = HashMap::<&str, Moment>::new();
        for run in own().filter(|it| it.origin == Origin::Schedule && it.external_id.is_some()) {
            latest
                .entry(&run.workflow)
                .and_modify(|it| *it = run.tick.max(*it))
                .or_insert(run.tick);
        }
        let is_lost = |run: &&Run| match self.source_of(&run.workflow) {
            _ if !run.is_open() => false,
            Some(_) => {
                is_awaited(run, source)
                    && latest.get(&*run.workflow).is_some_and(|&it| it > run.tick && it <= now)
            }
            None => {
                is_awaited(run, source)
                    || self
                        .current
                        .iter()
                        .all(|it| it.mirror.workflow(source, &run.workflow).is_none())
            }
        };
        for key in own().filter(is_lost).map(|run| run.id).collect::<Vec<_>>() {
            self.abandon(key, now);
        }
    }

    fn abandon(&mut self, key: RunKey, now: Moment) {
        for position in self.unfinished(key).collect::<Vec<_>>() {
            self.set(key, position, Standing::ended(InstanceState::Cancelled, now));
        }
        self.live(key).observed_starts.clear();
        self.batch.changes.push(Change::AbandonAttempts(key, now));
        self.end_run(key, RunState::Cancelled, now);
        self.outdate(Outdated::Plan);
    }

    /// Lets Landfall's own instances that were blocked behind these wait again.
    async fn unblock_behind(&mut self, mended: Vec<(RunKey, String)>, now: Moment) -> Result<()> {
        let mut rework = Rework::default();
        let unblocked = match rework.unblock(self, mended).await {
            Ok(()) => rework.apply(self, None, now).map(drop).map_err(Into::into),
            refused => refused,
        };
        match unblocked {
            // The push stands. Whoever owns them can still clear them.
            Err(
                error @ (crate::EngineError::Refused(_)
                | crate::EngineError::UnreadableRelease { .. }),
            ) => {
                tracing::warn!("cannot unblock what waited for an observed task: {error}");
                Ok(())
            }
            other => other,
        }
    }
}

/// The tick for which a run was triggered at `at`: the one just ahead, or else the latest.
fn tick_of_trigger(timetable: &Timetable, at: Moment) -> Option<Tick> {
    let is_near = |tick: &Tick| {
        tick.at - at <= EARLIEST_TRIGGER.min(Millis((tick.at - tick.period_start).0 / 10))
    };
    timetable.next_after(at).filter(is_near).or_else(|| timetable.last_at_or_before(at))
}

/// Whether it was made at its tick, and its scheduler has yet to report it.
fn is_awaited(run: &Run, source: &str) -> bool {
    run.source.as_deref() == Some(source) && run.external_id.is_none()
}
