//! Silences. Any node writes them, and the leader checks them before sending a notification.

use landfall_model::time::Moment;

use crate::{Result, SilenceKey, Store};

record! {
    pub struct SilenceRecord {
        pub id: SilenceKey,
        pub matchers: Vec<String>,
        pub starts_at: Moment,
        pub ends_at: Moment,
        pub made_by: String,
        pub comment: String,
    }
}

impl Store {
    /// Inserts a silence and returns it with its id.
    pub async fn add_silence(&self, silence: SilenceRecord) -> Result<SilenceRecord> {
        let SilenceRecord { matchers, starts_at, ends_at, made_by, comment, .. } = &silence;
        let text = "INSERT INTO silences (matchers, starts_at, ends_at, made_by, comment)
                    VALUES ($1, $2, $3, $4, $5) RETURNING id";
        let insert = sql!(text, matchers, starts_at, ends_at, made_by, comment);
        let (id,) = insert.one(&self.writer).await?;
        Ok(SilenceRecord { id, ..silence })
    }

    pub async fn silence(&self, id: SilenceKey) -> Result<Option<SilenceRecord>> {
        let query = sql!("FROM silences WHERE id = $1", id);
        query.selecting::<SilenceRecord>().first(&self.reader).await
    }

    /// Ends a silence now, unless it has ended already.
    pub async fn end_silence(&self, id: SilenceKey, now: Moment) -> Result<()> {
        let text = "UPDATE silences SET ends_at = $2 WHERE id = $1 AND ends_at > $2";
        sql!(text, id, now).run(&self.writer).await.map(drop)
    }

    /// Lists silences that end after `after`, newest first.
    pub async fn silences(
        &self,
        after: Moment,
        before: Option<SilenceKey>,
        limit: u32,
    ) -> Result<Vec<SilenceRecord>> {
        let query = sql!("FROM silences WHERE ends_at > $1", after).and("id < ?", before);
        let query = query.then("ORDER BY id DESC LIMIT ?", limit);
        query.selecting::<SilenceRecord>().all(&self.reader).await
    }
}
