//! Backfills. Progress is derived from their runs.

use jiff::civil::Date;
use landfall_model::state::RunState;
use landfall_model::time::Moment;
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use crate::matching::id_list;
use crate::statement::insert;
use crate::{BackfillKey, Instance, ReleaseKey, Result, Run, RunKey, Store, instances};

record! {
    pub struct Backfill {
        pub id: BackfillKey,
        pub workflow: String,
        pub first_ds: Date,
        pub last_ds: Date,
        pub oldest_first: bool,
        pub created_at: Moment,
        pub created_by: String,
        pub cancelled_at: Option<Moment>,
    }
}

record! {
    /// The data needed to undo one run of a backfill. Kept until the run starts.
    pub struct BackfillUndo {
        pub run: RunKey,
        pub backfill: BackfillKey,
        pub earlier: EarlierRun,
    }
}

/// The state of a tick before a backfill created or reopened its run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EarlierRun {
    Absent {
        /// Whether the schedule had not yet run or skipped the tick.
        was_outstanding: bool,
    },
    Ended {
        run: Box<Run>,
        instances: Vec<Instance>,
        /// The release whose task names `instances` use.
        named_as_of: ReleaseKey,
    },
}

stored_as_json!(EarlierRun);

impl Store {
    /// Returns the undo records of the backfill's runs that have not started.
    pub async fn backfill_undos(&self, id: BackfillKey) -> Result<Vec<BackfillUndo>> {
        let query = sql!("FROM backfill_undos WHERE backfill = $1 ORDER BY run", id);
        query.selecting::<BackfillUndo>().all(&self.reader).await
    }

    pub async fn backfill(&self, id: BackfillKey) -> Result<Option<Backfill>> {
        sql!("FROM backfills WHERE id = $1", id).selecting::<Backfill>().first(&self.reader).await
    }

    /// Newest first.
    pub async fn backfills(
        &self,
        before: Option<BackfillKey>,
        limit: u32,
    ) -> Result<Vec<Backfill>> {
        let query = sql!("FROM backfills WHERE true").selecting::<Backfill>().and("id < ?", before);
        query.then("ORDER BY id DESC LIMIT ?", limit).all(&self.reader).await
    }

    /// Counts each backfill's runs by state. A run that a later backfill took counts as it ended.
    pub async fn backfill_progress(
        &self,
        backfills: &[BackfillKey],
    ) -> Result<Vec<(BackfillKey, RunState, u32)>> {
        let ids = self.listed_ids();
        let text = format!(
            "SELECT backfill, state, count(*)
             FROM (SELECT backfill, state FROM runs WHERE backfill IN {ids}
                   UNION ALL
                   SELECT backfill, state FROM backfill_results WHERE backfill IN {ids}) counted
             GROUP BY backfill, state"
        );
        sql!("").then(&text, id_list(backfills)).all(&self.reader).await
    }
}

/// Records how a run ended for its backfill, if it now passes to another.
pub(crate) async fn keep_earlier_result(
    connection: &mut AnyConnection,
    run: RunKey,
    next: BackfillKey,
) -> Result<u64> {
    let text = "INSERT INTO backfill_results (backfill, run, state)
                SELECT backfill, id, state FROM runs WHERE id = $1 AND backfill <> $2
                ON CONFLICT DO NOTHING";
    sql!(text, run, next).run(connection).await
}

pub(crate) async fn put_undos(
    connection: &mut AnyConnection,
    undos: &[BackfillUndo],
) -> Result<u64> {
    let conflict =
        "ON CONFLICT (run) DO UPDATE SET backfill = excluded.backfill, earlier = excluded.earlier";
    insert(connection, "backfill_undos", undos, conflict).await
}

pub(crate) async fn delete_undo(connection: &mut AnyConnection, run: RunKey) -> Result<u64> {
    sql!("DELETE FROM backfill_undos WHERE run = $1", run).run(connection).await
}

pub(crate) async fn restore_run(
    connection: &mut AnyConnection,
    run: &Run,
    instances: &[Instance],
) -> Result<u64> {
    let text = "UPDATE runs SET release = $2, backfill = $3, state = $4, ended_at = $5,
                                ran_for = $6
                WHERE id = $1";
    let update =
        sql!(text, run.id, run.release, run.backfill, run.state, run.ended_at, run.ran_for);
    update.run(&mut *connection).await?;
    let text = "DELETE FROM backfill_results WHERE run = $1 AND backfill = $2";
    sql!(text, run.id, run.backfill).run(&mut *connection).await?;
    delete_undo(connection, run.id).await?;
    instances::replace(connection, run.id, instances).await
}
