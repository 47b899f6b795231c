//! Whether each SLA was met. Stored apart from the instance, so a rerun cannot change it.

use landfall_model::time::{Millis, Moment};

use crate::statement::insert;
use crate::workflows::IS_WAIVED;
use crate::{IncidentKey, Result, RunKey, Store, Term};

record! {
    #[derive(Default)]
    pub struct SlaOutcome {
        pub run: RunKey,
        pub task: String,
        pub workflow: String,
        pub owner: Option<String>,
        pub scheduled_at: Moment,
        pub deadline: Moment,
        /// When the instance first succeeded. `None` while it is overdue.
        pub landed_at: Option<Moment>,
        /// The incident that caused a miss. This and the following fields are `None` if the SLA
        /// was met.
        pub incident: Option<IncidentKey>,
        /// That incident's root, such as `workflow/task` or `pool:warehouse`.
        pub cause: Option<String>,
        pub cause_owner: Option<String>,
        /// The start of the warning that stood until the deadline, if there was one.
        pub warned_at: Option<Moment>,
    }
}

record! {
    /// The columns of `sla_outcomes`.
    struct OutcomeRow {
        pub run: RunKey,
        pub task: String,
        pub workflow: String,
        pub owner: Option<String>,
        pub scheduled_at: Moment,
        pub deadline: Moment,
        pub landed_at: Option<Moment>,
    }
}

/// Filters that must all match. The deadline range is inclusive.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OutcomeFilter {
    pub workflow: Option<String>,
    pub task: Option<String>,
    /// Any of these workflows and tasks.
    pub among: Option<Vec<(String, String)>>,
    /// A part of `workflow/task`, in any case, and further tasks that match, named in that way.
    pub search: Option<(String, Vec<String>)>,
    pub owner: Option<String>,
    pub scheduled_at: Option<Moment>,
    pub met: Option<bool>,
    pub first_deadline: Option<Moment>,
    pub last_deadline: Option<Moment>,
}

/// Skipped instances and backfills have no SLA.
const UNRECORDED: &str = "
    SELECT i.run, i.task, r.workflow, i.owner, r.tick, i.deadline,
           CASE WHEN i.state = 'success' THEN i.ended_at END
    FROM (SELECT id FROM runs WHERE ended_at IS NULL
          UNION SELECT id FROM runs WHERE ended_at >= $1
          UNION SELECT run FROM instances WHERE deadline >= $1 AND deadline < $2) recent
    CROSS JOIN runs r
    CROSS JOIN instances i
    LEFT JOIN sla_outcomes o ON o.run = i.run AND o.task = i.task
    WHERE r.id = recent.id AND i.run = r.id
      AND i.deadline IS NOT NULL AND i.state <> 'skipped' AND r.origin NOT IN ('test', 'backfill')
      AND CASE WHEN i.state = 'success' THEN o.landed_at IS NULL
               ELSE o.run IS NULL AND i.deadline < $2 END";

/// An instance that was rerun after it landed may be in a later incident too, so take the first.
pub(crate) const WITH_CAUSES: &str = "(
    SELECT o.*, h.incident,
           coalesce(n.root, CASE WHEN o.run < 0 THEN 'workflow:' || o.workflow END) AS cause,
           coalesce(n.owner, CASE WHEN o.run < 0 THEN o.owner END) AS cause_owner, h.warned_at
    FROM sla_outcomes o
    LEFT JOIN held_up h
        ON (o.landed_at IS NULL OR o.landed_at > o.deadline)
       AND h.workflow = o.workflow AND h.task = o.task AND h.scheduled_at = o.scheduled_at
       AND h.incident = (SELECT min(incident) FROM held_up
                         WHERE workflow = o.workflow AND task = o.task
                           AND scheduled_at = o.scheduled_at AND is_cause = 1)
    LEFT JOIN incidents n ON n.id = h.incident) outcomes";

impl SlaOutcome {
    /// `None` for a tick that a pause held back, whose `run` is only a placeholder.
    pub fn real_run(&self) -> Option<RunKey> {
        Some(self.run).filter(|run| run.0 > 0)
    }

    /// How long after its deadline it landed. Negative if it was early.
    pub fn lateness(&self) -> Option<Millis> {
        Some(self.landed_at? - self.deadline)
    }

    pub fn is_met(&self) -> bool {
        self.landed_at.is_some_and(|landed| landed <= self.deadline)
    }
}

impl Store {
    /// Records the SLAs that landed or became overdue from `since` to `now`.
    pub async fn record_sla_outcomes(&self, term: Term, since: Moment, now: Moment) -> Result<()> {
        let outcomes: Vec<OutcomeRow> =
            sql!(format!("{UNRECORDED} AND NOT {IS_WAIVED}"), since, now).all(&self.reader).await?;
        self.put_outcomes(term, &outcomes).await
    }

    /// Records the misses of ticks that a pause holds back. If such a tick gets a run later, that
    /// run's outcome replaces this one.
    pub async fn record_paused_misses(&self, term: Term, misses: Vec<SlaOutcome>) -> Result<()> {
        let rows = misses.into_iter().map(
            |SlaOutcome { task, workflow, owner, scheduled_at, deadline, .. }| {
                // FNV-1a, which no release changes. The result also fits a JavaScript number.
                let bytes = workflow.bytes().chain(scheduled_at.0.to_le_bytes());
                let hash = bytes.fold(0xCBF2_9CE4_8422_2325_u64, |hash, byte| {
                    (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01B3)
                });
                let run = RunKey(-1 - (hash >> 12) as i64);
                OutcomeRow { run, task, workflow, owner, scheduled_at, deadline, landed_at: None }
            },
        );
        self.put_outcomes(term, &rows.collect::<Vec<_>>()).await
    }

    async fn put_outcomes(&self, term: Term, outcomes: &[OutcomeRow]) -> Result<()> {
        let replaced = "
            DELETE FROM sla_outcomes
            WHERE run < 0 AND (EXISTS (
                SELECT 1 FROM sla_waivers w
                WHERE w.workflow = sla_outcomes.workflow
                  AND sla_outcomes.deadline BETWEEN w.since AND w.until) OR EXISTS (
                SELECT 1 FROM sla_outcomes later
                WHERE later.workflow = sla_outcomes.workflow AND later.task = sla_outcomes.task
                  AND later.deadline = sla_outcomes.deadline AND later.run > 0))";
        let conflict = "ON CONFLICT (run, task) DO UPDATE SET landed_at = excluded.landed_at
                        WHERE sla_outcomes.landed_at IS NULL";
        for outcomes in outcomes.chunks(512) {
            let mut transaction = self.begin_with_idle_timeout(term).await?;
            insert(&mut transaction, "sla_outcomes", outcomes, conflict).await?;
            sql!(replaced).run(&mut *transaction).await?;
            self.commit_fenced(term, transaction).await?;
        }
        Ok(())
    }

    /// Lists outcomes, latest deadline first, starting after `after`.
    pub async fn sla_outcomes(
        &self,
        filter: &OutcomeFilter,
        after: Option<(Moment, RunKey, &str)>,
        limit: u32,
    ) -> Result<Vec<SlaOutcome>> {
        let met = "CASE WHEN landed_at <= deadline THEN 1 ELSE 0 END = ?";
        let mut query = (sql!(format!("FROM {WITH_CAUSES} WHERE TRUE")).selecting::<SlaOutcome>())
            .and("workflow = ?", filter.workflow.as_ref())
            .and("task = ?", filter.task.as_ref())
            .and("owner = ?", filter.owner.as_ref())
            .and("scheduled_at = ?", filter.scheduled_at)
            .and(met, filter.met)
            .and("deadline >= ?", filter.first_deadline)
            .and("deadline <= ?", filter.last_deadline);
        if let Some(tasks) = &filter.among {
            // No task has these names. The first row keeps the list valid when it has no others.
            query = query.followed_by(" AND (workflow, task) IN (VALUES ('', '')");
            for (workflow, task) in tasks {
                query = query.then(", (?,", workflow).then("?)", task);
            }
            query = query.followed_by(")");
        }
        if let Some((text, others)) = &filter.search {
            let name = "workflow || '/' || task";
            let (condition, pattern) = self.contains(name, text);
            query = query.then(&format!("AND ({condition}"), pattern);
            query = query.then(&format!("OR {name} IN {})", self.listed()), others);
        }
        if let Some((deadline, run, task)) = after {
            query = query.then("AND (deadline, run, task) < (?,", deadline).then("?,", run);
            query = query.then("?)", task);
        }
        let order = "ORDER BY deadline DESC, run DESC, task DESC LIMIT ?";
        query.then(order, limit).all(&self.reader).await
    }
}
