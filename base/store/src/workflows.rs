//! Per-workflow state: the cursor, the pause and boosts.

use std::ops::RangeInclusive;

use jiff::civil::Date;
use landfall_model::time::Moment;
use sqlx::AnyConnection;

use crate::statement::insert;
use crate::{Result, Store};

record! {
    /// Survives retention and the workflow's removal, so that no period runs twice.
    pub struct WorkflowState {
        pub name: String,
        pub first_published: Moment,
        /// Every tick up to and including this has been run or skipped.
        pub cursor: Moment,
        /// The business date of the last tick that ran, if the schedule was then at most daily.
        pub cursor_ds: Option<Date>,
        /// The latest tick whose run retention has removed.
        pub pruned_through: Option<Moment>,
        pub paused_by: Option<String>,
        /// When the pause ends by itself.
        pub paused_until: Option<Moment>,
        /// Deadlines during the pause do not count.
        pub waives_slas: bool,
    }
}

record! {
    pub struct Boost {
        pub workflow: String,
        pub task: String,
        pub until: Moment,
        pub created_by: String,
    }
}

/// SQL for whether the deadline of instance `i` in run `r` is waived.
pub(crate) const IS_WAIVED: &str = "EXISTS (SELECT 1 FROM sla_waivers w
    WHERE w.workflow = r.workflow AND w.until >= i.deadline AND w.since <= i.deadline)";

impl Store {
    pub async fn workflow_states(&self) -> Result<Vec<WorkflowState>> {
        sql!("FROM workflows").selecting::<WorkflowState>().all(&self.reader).await
    }

    /// Returns the waivers that last until `since` or later: each workflow, and its deadlines.
    pub async fn sla_waivers(
        &self,
        since: Moment,
    ) -> Result<Vec<(String, RangeInclusive<Moment>)>> {
        let text = "SELECT workflow, since, until FROM sla_waivers WHERE until >= $1";
        let rows: Vec<(String, Moment, Moment)> = sql!(text, since).all(&self.reader).await?;
        Ok(rows.into_iter().map(|(workflow, since, until)| (workflow, since..=until)).collect())
    }

    /// Returns the unexpired boosts.
    pub async fn boosts(&self, now: Moment) -> Result<Vec<Boost>> {
        let query = sql!("FROM boosts WHERE until > $1 ORDER BY until", now);
        query.selecting::<Boost>().all(&self.reader).await
    }
}

/// Upserts the state, except `pruned_through`, which only retention changes.
pub(crate) async fn put(connection: &mut AnyConnection, state: &WorkflowState) -> Result<u64> {
    let conflict = "ON CONFLICT (name) DO UPDATE
                    SET cursor = excluded.cursor,
                        cursor_ds = excluded.cursor_ds,
                        paused_by = excluded.paused_by,
                        paused_until = excluded.paused_until,
                        waives_slas = excluded.waives_slas";
    insert(connection, "workflows", std::slice::from_ref(state), conflict).await
}

/// Ends a workflow's waiver at `now`, and begins another if `until` is given.
pub(crate) async fn waive_slas(
    connection: &mut AnyConnection,
    workflow: &str,
    now: Moment,
    until: Option<Moment>,
) -> Result<u64> {
    let end = "UPDATE sla_waivers SET until = $2 WHERE workflow = $1 AND until > $2";
    let ended = sql!(end, workflow, now).run(&mut *connection).await?;
    let Some(until) = until else { return Ok(ended) };
    let begin = "INSERT INTO sla_waivers (workflow, since, until) VALUES ($1, $2, $3)";
    sql!(begin, workflow, now, until).run(connection).await
}

pub(crate) async fn boost(connection: &mut AnyConnection, boost: &Boost) -> Result<u64> {
    let conflict = "ON CONFLICT (workflow, task) DO UPDATE
                    SET until = excluded.until, created_by = excluded.created_by";
    insert(connection, "boosts", std::slice::from_ref(boost), conflict).await
}
