//! Backfills. Their progress is that of the runs that name them.

use jiff::civil::Date;
use landfall_scheduler::time::Moment;

use crate::{Result, RunState, Store};

key!(BackfillKey);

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

impl Store {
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

    /// How many of a backfill's runs are in each state.
    pub async fn backfill_progress(&self, id: BackfillKey) -> Result<Vec<(RunState, u32)>> {
        let text = "SELECT state, count(*) FROM runs WHERE backfill = $1 GROUP BY state";
        sql!(text, id).all(&self.reader).await
    }
}
