//! Backfills: runs for a range of past business dates.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Span;
use landfall_scheduler::calendar::{Tick, Timetable};
use landfall_scheduler::time::Moment;
use landfall_scheduler::workflow::Rerun;
use landfall_store::{BackfillKey, Change, Origin, Run, RunFilter, RunKey};

use super::rework::{Repeat, Rework};
use crate::error::Result;
use crate::leader::{Ledger, Outdated, Source};
use crate::{Actor, Backfill, Existing, Refusal, Reply};

const MOST_RUNS: usize = 10_000;

impl Ledger {
    pub(super) async fn start_backfill(
        &mut self,
        actor: &Actor,
        backfill: &Backfill,
        now: Moment,
    ) -> Result<Reply> {
        let Backfill { ref workflow, first, last, oldest_first, release, confirm, .. } = *backfill;
        let timetable = self.latest_for(actor, workflow)?.version.workflow.timetable.clone();
        let source = self.source(workflow, release, None).await?;
        let ticks = past_ticks(&timetable, backfill, now)?;
        let (new, existing) = self.split_off_existing(workflow, &timetable, ticks).await?;
        let (mut rework, existing_count) = (Rework::default(), existing.len());
        for run in existing.into_values().filter(|_| backfill.existing != Existing::Keep) {
            let live = self.hold(run, false).await?;
            let tasks = (live.instances.iter())
                .filter(|it| backfill.existing == Existing::Rerun || it.state.is_failure());
            let tasks: HashSet<String> = tasks.map(|it| it.task.clone()).collect();
            let (key, is_open) = (live.run.id, live.run.is_open());
            if !is_open && !tasks.is_empty() {
                rework.repeat(self, key, &tasks, Repeat { actor, release, confirm }).await?;
            }
        }
        rework.unblock(self, Vec::new()).await?;
        self.check_room(new.len() * source.version.workflow.tasks.len())?;
        let (new_runs, reopened_runs) = (new.len() as u32, rework.repeated_runs() as u32);
        let kept_runs = existing_count as u32 - reopened_runs;
        let unconfirmed =
            if confirm || new.is_empty() { Vec::new() } else { of_their_day(&source) };
        let reply = |id, affected, unconfirmed| Reply::Backfill {
            id,
            new_runs,
            reopened_runs,
            kept_runs,
            affected,
            unconfirmed,
        };
        if backfill.dry_run {
            return Ok(reply(None, rework.listing(), unconfirmed));
        }
        if !unconfirmed.is_empty() {
            return Err(rework.refusal_with(unconfirmed).into());
        }
        let id = self.keys.next_backfill();
        let affected = rework.apply(self, Some(id), now)?;
        self.batch.changes.push(Change::AddBackfill(landfall_store::Backfill {
            id,
            workflow: workflow.clone(),
            first_ds: first,
            last_ds: last,
            oldest_first,
            created_at: now,
            created_by: actor.name.clone(),
            cancelled_at: None,
        }));
        for tick in new {
            if self.workflows.get(workflow).is_some_and(|state| tick.at > state.cursor) {
                self.ahead.insert((workflow.clone(), tick.at));
            }
            let run = self.new_run(workflow, tick, Origin::Backfill, now);
            let run = Run { backfill: Some(id), created_by: Some(actor.name.clone()), ..run };
            self.add_run(run, source.clone());
        }
        self.outdate(Outdated::Plan);
        Ok(reply(Some(id), affected, Vec::new()))
    }

    pub(super) async fn cancel_backfill(
        &mut self,
        actor: &Actor,
        id: BackfillKey,
        now: Moment,
    ) -> Result<Reply> {
        let backfill = self.backfill(id).await?.ok_or_else(|| Refusal::no("backfill", id))?;
        self.must_own(actor, &backfill.workflow)?;
        let open = self.runs.values().filter(|it| it.run.is_open() && it.run.backfill == Some(id));
        let open: Vec<RunKey> = open.map(|live| live.run.id).collect();
        if open.is_empty() {
            return Err(Refusal::Conflict(format!("backfill {id} has ended already")).into());
        }
        self.batch.changes.push(Change::CancelBackfill(id, now));
        let cancel = |run| self.cancel(run, self.unfinished(run).collect(), now);
        Ok(Reply::Affected(open.into_iter().flat_map(cancel).collect()))
    }

    /// It may have been made in this turn.
    pub async fn backfill(&self, id: BackfillKey) -> Result<Option<landfall_store::Backfill>> {
        let new = self.batch.changes.iter().find_map(|change| match change {
            Change::AddBackfill(backfill) if backfill.id == id => Some(backfill.clone()),
            _ => None,
        });
        Ok(if new.is_some() { new } else { self.store().backfill(id).await? })
    }

    /// The ticks that have no run, and the runs of the others.
    async fn split_off_existing(
        &self,
        workflow: &str,
        timetable: &Timetable,
        ticks: Vec<Tick>,
    ) -> Result<(Vec<Tick>, BTreeMap<RunKey, Run>)> {
        let (first, last) = (ticks.first(), ticks.last());
        let all = RunFilter { workflow: Some(workflow.to_owned()), ..RunFilter::default() };
        let (first_tick, last_tick) = (first.map(|it| it.at), last.map(|it| it.at));
        let by_tick = RunFilter { first_tick, last_tick, ..all.clone() };
        let by_tick = self.store().runs(&by_tick, None, u32::MAX).await?;
        let by_tick = by_tick.iter().filter(|run| run.origin.is_on_schedule());
        let by_tick: HashMap<_, _> = by_tick.map(|run| (run.tick, run)).collect();
        // A date's run may have ticked at another time, before the schedule was changed.
        let mut by_date = HashMap::new();
        if timetable.at_most_daily() {
            let filter =
                RunFilter { first_ds: first.map(|it| it.ds), last_ds: last.map(|it| it.ds), ..all };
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

/// The tasks that would do harm even in a past date's first run, as `workflow/task`: they would send
/// an old report, or file today's rows under that date.
fn of_their_day(Source { version, .. }: &Source) -> Vec<String> {
    let tasks = version.workflow.tasks.iter().enumerate().filter(|(position, task)| {
        task.rerun != Rerun::Allow
            && version.details(*position).is_some_and(|it| it.action.is_of_its_day())
    });
    tasks.map(|(_, task)| format!("{}/{}", version.workflow.name, task.name)).collect()
}

/// Without a schedule, each date has one tick, at its beginning.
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
    let ticks: Vec<Tick> = ticks.take_while(|tick| tick.at <= now).take(MOST_RUNS + 1).collect();
    match ticks.len() {
        0 => Err(Refusal::Invalid(format!(
            "`{workflow}` has no past tick with a business date from {first} to {last}"
        ))),
        1..=MOST_RUNS => Ok(ticks),
        _ => Err(Refusal::TooLarge(format!("a backfill has at most {MOST_RUNS} runs"))),
    }
}
