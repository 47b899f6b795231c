//! Backfills: runs for a range of past business dates.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Span;
use landfall_model::state::RunState;
use landfall_model::time::{Moment, Tick};
use landfall_scheduler::calendar::Timetable;
use landfall_scheduler::workflow::Rerun;
use landfall_store::{
    BackfillKey, BackfillUndo, Change, EarlierRun, Origin, Run, RunFilter, RunKey,
};

use super::preview::{Fingerprint, PreviewCheck};
use super::rerun_plan::{RerunOptions, RerunPlan};
use super::trigger::parameter_defaults;
use crate::error::Result;
use crate::leader::{RunDefinition, SchedulerState, Staleness};
use crate::{Actor, Affected, Backfill, Existing, Refusal, Reply};

const MAX_RUNS: usize = 10_000;

impl SchedulerState {
    pub(super) async fn start_backfill(
        &mut self,
        actor: &Actor,
        backfill: &Backfill,
        now: Moment,
    ) -> Result<Reply> {
        let Backfill { ref workflow, release, confirm, .. } = *backfill;
        let timetable = self.latest_for(actor, workflow)?.version.workflow.timetable.clone();
        let source = self.source(workflow, release, None).await?;
        let request =
            Backfill { confirm: false, dry_run: false, preview: None, ..backfill.clone() };
        let mut check = PreviewCheck::new(actor, &request, now);
        if !backfill.dry_run {
            check.expect(self, backfill.preview.as_deref()).await?;
        }
        // Ignore ticks that fell due and runs that ended after the preview, or a frequent schedule
        // would invalidate every preview.
        let as_of = check.as_of();
        let (new, existing) = if backfill.passed_over {
            (Vec::new(), self.skipped_runs(backfill).await?)
        } else {
            let ticks = past_ticks(&timetable, backfill, as_of)?;
            self.split_off_existing(workflow, &timetable, ticks).await?
        };
        let dates = || existing.values().map(|run| run.ds);
        let (first_ds, last_ds) = (dates().min().zip(dates().max()))
            .filter(|_| backfill.passed_over)
            .unwrap_or((backfill.first, backfill.last));
        let mut first_runs: Vec<Moment> = new.iter().map(|tick| tick.at).collect();
        let (mut rerun, all_runs) = (RerunPlan::default(), new.len() + existing.len());
        for run in existing.into_values() {
            if run.is_skipped_tick() {
                first_runs.push(run.tick);
                let key = self.load_run(run, false).await?.run.id;
                rerun.run_skipped(self, key, source.clone());
            } else if backfill.existing != Existing::Keep {
                let live = self.load_run(run, false).await?;
                let tasks = (live.instances.iter()).filter(|instance| {
                    backfill.existing == Existing::Rerun || instance.state.is_failure()
                });
                let tasks: HashSet<String> = tasks.map(|instance| instance.task.clone()).collect();
                let key = live.run.id;
                if live.run.ended_at.is_some_and(|end| end <= as_of) && !tasks.is_empty() {
                    rerun
                        .rerun_tasks(self, key, &tasks, RerunOptions { actor, release, confirm })
                        .await?;
                }
            }
        }
        rerun.unblock(self, Vec::new()).await?;
        rerun.order_within_workflow(self).await?;
        self.check_open_instance_limit(new.len() * source.version.workflow.tasks.len())?;
        let to_run = new.len() + rerun.rerun_count();
        let [new_runs, reopened_runs, kept_runs] =
            [first_runs.len(), to_run - first_runs.len(), all_runs - to_run]
                .map(|count| count as u32);
        let mut unconfirmed = if confirm || first_runs.is_empty() {
            Vec::new()
        } else {
            unsafe_for_past_dates(&source)
        };
        let new_dates = Vec::from_iter(new.iter().map(|tick| tick.ds).filter(|_| !confirm));
        for origin in [Origin::Hand, Origin::Alone] {
            let earlier =
                self.earlier_append(&source, &new_dates, &Default::default(), Some(origin)).await?;
            unconfirmed.extend(earlier.map(|(task, run)| {
                format!("{task} (it has appended a date's rows in run {run}, and would append them a second time)")
            }));
        }
        let (is_held_by_pause, defaults) =
            (self.is_paused(workflow), parameter_defaults(&source.version));
        let reply = |id, affected, unconfirmed, preview| Reply::Backfill {
            id,
            new_runs,
            reopened_runs,
            kept_runs,
            affected,
            unconfirmed,
            preview,
            is_held_by_pause,
            defaults,
        };
        let effects = Fingerprint::of(&rerun.affected, &first_runs);
        if backfill.dry_run {
            let preview = check.remember(self, &effects);
            return Ok(reply(None, rerun.into_affected(), unconfirmed, Some(preview)));
        }
        let (record, affected) = check.confirm(self, &effects, |scheduler| {
            if !unconfirmed.is_empty() {
                return Err(rerun.confirmation_request(unconfirmed));
            }
            let record = landfall_store::Backfill {
                id: scheduler.keys.next_backfill(),
                workflow: workflow.clone(),
                first_ds,
                last_ds,
                oldest_first: backfill.oldest_first || backfill.passed_over,
                created_at: now,
                created_by: actor.name.clone(),
                cancelled_at: None,
            };
            let affected = scheduler.open_backfill_runs(&record, rerun, new, &source)?;
            Ok((record, affected))
        })?;
        let id = record.id;
        self.batch.changes.push(Change::AddBackfill(record));
        Ok(reply(Some(id), affected, Vec::new(), None))
    }

    /// Creates and reopens a backfill's runs, and stores how to undo each.
    fn open_backfill_runs(
        &mut self,
        backfill: &landfall_store::Backfill,
        rerun: RerunPlan,
        new: Vec<Tick>,
        source: &RunDefinition,
    ) -> Result<Vec<Affected>, Refusal> {
        let landfall_store::Backfill { id, ref workflow, created_at: now, .. } = *backfill;
        let named_as_of = self.latest(workflow)?.release;
        let repeated = rerun.runs.iter().filter(|(_, reopening)| reopening.is_rerun);
        let undos = repeated.map(|(&key, _)| {
            let live = &self.runs[&key];
            let (run, instances) = (Box::new(live.run.clone()), live.instances.clone());
            let earlier = EarlierRun::Ended { run, instances, named_as_of };
            BackfillUndo { run: key, backfill: id, earlier }
        });
        let mut undos: Vec<_> = undos.collect();
        let affected = rerun.apply(self, Some(id), now)?;
        for tick in new {
            let was_outstanding =
                self.workflows.get(workflow).is_some_and(|state| tick.at > state.cursor);
            if was_outstanding {
                self.backfilled_ahead.insert((workflow.clone(), tick.at));
            }
            let run = self.new_run(workflow, tick, Origin::Backfill, now);
            let earlier = EarlierRun::Absent { was_outstanding };
            undos.push(BackfillUndo { run: run.id, backfill: id, earlier });
            let created_by = Some(backfill.created_by.clone());
            self.add_run(Run { backfill: Some(id), created_by, ..run }, source.clone());
        }
        self.batch.changes.push(Change::PutBackfillUndos(undos));
        self.invalidate(Staleness::Plan);
        Ok(affected)
    }

    /// Returns the skipped runs in the range, oldest first, up to the limit of one backfill.
    async fn skipped_runs(&self, backfill: &Backfill) -> Result<BTreeMap<RunKey, Run>> {
        let filter = RunFilter {
            workflow: Some(backfill.workflow.clone()),
            state: Some(RunState::PassedOver),
            first_ds: Some(backfill.first),
            last_ds: Some(backfill.last),
            ..RunFilter::default()
        };
        let runs = self.store().runs(&filter, None, u32::MAX).await?;
        if runs.is_empty() {
            let workflow = &backfill.workflow;
            Err(Refusal::Invalid(format!("`{workflow}` has no passed-over tick to run")))?;
        }
        Ok(runs.into_iter().rev().take(MAX_RUNS).map(|run| (run.id, run)).collect())
    }

    /// Looks up a backfill, including one created in this cycle.
    pub async fn backfill(&self, id: BackfillKey) -> Result<Option<landfall_store::Backfill>> {
        let new = self.batch.changes.iter().find_map(|change| match change {
            Change::AddBackfill(backfill) if backfill.id == id => Some(backfill.clone()),
            _ => None,
        });
        Ok(if new.is_some() { new } else { self.store().backfill(id).await? })
    }

    /// Splits ticks into those without a run, and the existing runs of the rest.
    async fn split_off_existing(
        &self,
        workflow: &str,
        timetable: &Timetable,
        ticks: Vec<Tick>,
    ) -> Result<(Vec<Tick>, BTreeMap<RunKey, Run>)> {
        let (first, last) = (ticks.first(), ticks.last());
        let all = RunFilter { workflow: Some(workflow.to_owned()), ..RunFilter::default() };
        let (first_tick, last_tick) = (first.map(|tick| tick.at), last.map(|tick| tick.at));
        let by_tick = RunFilter { first_tick, last_tick, ..all.clone() };
        let by_tick = self.store().runs(&by_tick, None, u32::MAX).await?;
        let by_tick = by_tick.iter().filter(|run| run.origin.is_on_schedule());
        let by_tick: HashMap<_, _> = by_tick.map(|run| (run.tick, run)).collect();
        // A date's run may have ticked at another time, before the schedule was changed.
        let mut by_date = HashMap::new();
        if timetable.at_most_daily() {
            let filter = RunFilter {
                first_ds: first.map(|tick| tick.ds),
                last_ds: last.map(|tick| tick.ds),
                ..all
            };
            for run in self.store().runs(&filter, None, u32::MAX).await? {
                if run.origin.is_on_schedule() || !timetable.is_scheduled() {
                    by_date.entry(run.ds).or_insert(run);
                }
            }
        }
        let (mut new, mut existing) = (Vec::new(), BTreeMap::new());
        for tick in ticks {
            match by_date.get(&tick.ds).or(by_tick.get(&tick.at).copied()) {
                Some(run) => drop(existing.insert(run.id, run.clone())),
                None => new.push(tick),
            }
        }
        Ok((new, existing))
    }
}

/// Returns the tasks, as `workflow/task`, that are unsafe even in a past date's first run: they
/// would send an old report, or store today's rows under that date.
fn unsafe_for_past_dates(RunDefinition { version, .. }: &RunDefinition) -> Vec<String> {
    let tasks = version.workflow.tasks.iter().enumerate().filter(|(position, task)| {
        task.rerun != Rerun::Allow
            && version.details(*position).is_some_and(|details| details.action.is_unsafe_to_rerun())
    });
    tasks.map(|(_, task)| format!("{}/{}", version.workflow.name, task.name)).collect()
}

/// Returns the past ticks in the range. Without a schedule, each date has one at its start.
fn past_ticks(
    timetable: &Timetable,
    backfill: &Backfill,
    now: Moment,
) -> Result<Vec<Tick>, Refusal> {
    let Backfill { ref workflow, first, last, .. } = *backfill;
    if last < first {
        return Err(Refusal::Invalid(format!(
            "the last date, {last}, is before the first, {first}"
        )));
    }
    let dates = first.series(Span::new().days(1)).take_while(|&ds| ds <= last);
    let daily = dates.map(|ds| timetable.whole_date(ds));
    let ticks: Box<dyn Iterator<Item = Tick>> = match timetable.is_scheduled() {
        true => Box::new(timetable.ticks_for_dates(first, last)),
        false => Box::new(daily),
    };
    let ticks: Vec<Tick> = ticks.take_while(|tick| tick.at <= now).take(MAX_RUNS + 1).collect();
    match ticks.len() {
        0 => Err(Refusal::Invalid(format!(
            "`{workflow}` has no past tick with a business date from {first} to {last}"
        ))),
        1..=MAX_RUNS => Ok(ticks),
        _ => Err(Refusal::TooLarge(format!("a backfill has at most {MAX_RUNS} runs"))),
    }
}
