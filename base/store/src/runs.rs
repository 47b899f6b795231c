//! Runs.

use std::collections::BTreeMap;

use jiff::civil::Date;
use landfall_model::event::Event;
use landfall_model::state::RunState;
use landfall_model::time::{Millis, Moment, Tick};
use serde::{Deserialize, Serialize};

use crate::{BackfillKey, ReleaseKey, Result, RunKey, Store};

const FEW_WORKFLOWS: usize = 50;

/// Values that replace the tasks' own `params` in one run.
pub type RunParams = BTreeMap<String, String>;

record! {
    pub struct Run {
        pub id: RunKey,
        pub workflow: String,
        pub tick: Moment,
        pub period_start: Moment,
        /// `None` if the period ends at the tick.
        pub period_end: Option<Moment>,
        pub ds: Date,
        pub origin: Origin,
        pub release: ReleaseKey,
        pub params: RunParams,
        /// The backfill that created or last reopened the run.
        pub backfill: Option<BackfillKey>,
        pub state: RunState,
        pub created_at: Moment,
        pub created_by: Option<String>,
        pub started_at: Option<Moment>,
        /// `None` while the run is open.
        pub ended_at: Option<Moment>,
        /// The external scheduler that executes the run, if any.
        pub source: Option<String>,
        /// The run's id in that scheduler. `None` until the scheduler has reported it.
        pub external_id: Option<String>,
        /// The events that started it, oldest first.
        #[serde(default)]
        pub events: Vec<Event>,
        /// The tick of the first run in the chain that started it. `sla.by` counts from there.
        pub cause_tick: Option<Moment>,
        /// The first start of an attempt since the run was created or reopened, until it ends.
        pub running_since: Option<Moment>,
        /// How long the run had been running when it last ended. Read it by [`Run::duration`].
        pub ran_for: Option<Millis>,
    }
}

landfall_model::named_enum! {
    pub enum Origin {
        Schedule,
        Backfill,
        Hand,
        Event,
        /// Triggered manually, ignoring dependencies on other runs.
        Alone,
        /// A test of one unpublished task. Excluded from history, and nothing depends on it.
        Test,
    }
}

stored_by_name!(Origin);

/// Filters that must all match. Ranges are inclusive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunFilter {
    pub workflow: Option<String>,
    /// Any of these workflows.
    pub among: Option<Vec<String>>,
    pub state: Option<RunState>,
    /// If `None`, test runs are excluded.
    pub origin: Option<Origin>,
    pub backfill: Option<BackfillKey>,
    pub first_ds: Option<Date>,
    pub last_ds: Option<Date>,
    pub first_tick: Option<Moment>,
    pub last_tick: Option<Moment>,
    /// List the latest business date first, instead of the newest run.
    pub by_date: bool,
}

impl Origin {
    /// Whether the run belongs to a schedule tick.
    pub fn is_on_schedule(self) -> bool {
        matches!(self, Self::Schedule | Self::Backfill)
    }
}

impl Run {
    pub fn period(&self) -> Tick {
        let period_end = self.period_end.unwrap_or(self.tick);
        Tick { at: self.tick, period_start: self.period_start, period_end, ds: self.ds }
    }

    pub fn is_open(&self) -> bool {
        self.ended_at.is_none()
    }

    /// How long an ended run has run, without the time between an end and a later clear or mark.
    pub fn duration(&self) -> Option<Millis> {
        let ended_at = self.ended_at?;
        self.ran_for.or_else(|| Some(ended_at - self.started_at?))
    }

    /// Does what [`Change::EndRun`](crate::Change::EndRun) does in the store.
    pub fn end(&mut self, state: RunState, now: Moment) {
        (self.state, self.ended_at) = (state, Some(now));
        if let Some(since) = self.running_since.take() {
            self.ran_for = Some(now + self.ran_for.unwrap_or_default() - since);
        }
    }

    /// Whether an event of a backfill started it. It then has no SLAs, and a backfill's priority.
    pub fn follows_backfill(&self) -> bool {
        self.events.last().is_some_and(Event::is_from_backfill)
    }

    /// What its tasks can read of its events.
    pub fn event_values(&self) -> Vec<BTreeMap<String, String>> {
        self.events.iter().map(Event::values).collect()
    }

    pub fn is_skipped_tick(&self) -> bool {
        self.state == RunState::PassedOver
    }
}

impl Store {
    pub async fn run(&self, id: RunKey) -> Result<Option<Run>> {
        sql!("FROM runs WHERE id = $1", id).selecting::<Run>().first(&self.reader).await
    }

    /// Newest first, unless the filter says `by_date`.
    pub async fn runs(
        &self,
        filter: &RunFilter,
        before: Option<RunKey>,
        limit: u32,
    ) -> Result<Vec<Run>> {
        let query = match filter.origin {
            Some(origin) => sql!("FROM runs WHERE origin = $1", origin),
            None => sql!("FROM runs WHERE origin <> 'test'"),
        };
        let in_backfill = "id IN (SELECT id FROM runs WHERE backfill = ?
                                  UNION SELECT run FROM backfill_results WHERE backfill = ?)";
        // Among many workflows, reading the newest runs is faster than sorting all of theirs. The
        // concatenation keeps the database off the index.
        let is_broad = filter.among.as_ref().is_some_and(|among| among.len() > FEW_WORKFLOWS);
        let name = if is_broad { "workflow || ''" } else { "workflow" };
        let (follows, order) = match filter.by_date {
            true => (
                "(ds, tick, id) < (SELECT ds, tick, id FROM runs WHERE id = ?)",
                "ORDER BY ds DESC, tick DESC, id DESC LIMIT ?",
            ),
            false => ("id < ?", "ORDER BY id DESC LIMIT ?"),
        };
        let query = (query.selecting::<Run>())
            .and("workflow = ?", filter.workflow.as_ref())
            .and(&format!("{name} IN {}", self.listed()), filter.among.as_ref())
            .and("state = ?", filter.state)
            .and(in_backfill, filter.backfill)
            .and("ds >= ?", filter.first_ds)
            .and("ds <= ?", filter.last_ds)
            .and("tick >= ?", filter.first_tick)
            .and("tick <= ?", filter.last_tick)
            .and(follows, before);
        query.then(order, limit).all(&self.reader).await
    }

    /// Oldest first.
    pub async fn open_runs(&self) -> Result<Vec<Run>> {
        let query = sql!("FROM runs WHERE ended_at IS NULL").selecting::<Run>();
        let mut runs: Vec<Run> = query.all(&self.reader).await?;
        runs.sort_by_key(|run| run.id);
        Ok(runs)
    }

    pub async fn count_open_runs(&self) -> Result<u64> {
        let query = sql!("SELECT count(*) FROM runs WHERE ended_at IS NULL");
        query.one(&self.reader).await.map(|(count,)| count)
    }

    /// Returns runs that ended after `since` with a failed instance whose deadline is after `due`.
    pub async fn failed_before_deadline(&self, since: Moment, due: Moment) -> Result<Vec<Run>> {
        let text = "FROM runs WHERE ended_at > $1 AND state <> 'success' AND EXISTS (
                        SELECT 1 FROM instances
                        WHERE run = runs.id AND deadline > $2
                          AND instances.state IN ('blocked', 'cancelled', 'failed'))";
        sql!(text, since, due).selecting::<Run>().all(&self.reader).await
    }

    /// The workflows and ticks that a backfill has run before the schedule reached them.
    pub async fn ticks_past_cursors(&self) -> Result<Vec<(String, Moment)>> {
        let text = "SELECT name, tick FROM workflows CROSS JOIN runs
                    WHERE workflow = name AND tick > cursor AND origin IN ('schedule', 'backfill')";
        sql!(text).all(&self.reader).await
    }
}
