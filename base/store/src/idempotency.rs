//! Idempotency keys, each with the reply to the first request that carried it.

use landfall_model::time::Moment;

use crate::{Result, Store};

record! {
    pub struct KeyedRequest {
        pub request: String,
        pub created_at: Moment,
        /// `None` until the request has a reply.
        pub status: Option<u16>,
        pub reply: Option<Vec<u8>>,
    }
}

impl Store {
    /// Claims the key and returns whether it was free. Exactly one caller succeeds, across nodes.
    pub async fn claim_idempotency_key(&self, id: &str, request: &str, at: Moment) -> Result<bool> {
        let text = "INSERT INTO idempotency_keys (id, request, created_at) VALUES ($1, $2, $3)
                    ON CONFLICT (id) DO NOTHING";
        Ok(sql!(text, id, request, at).run(&self.writer).await? > 0)
    }

    pub async fn keyed_request(&self, id: &str) -> Result<Option<KeyedRequest>> {
        let query = sql!("FROM idempotency_keys WHERE id = $1", id);
        query.selecting::<KeyedRequest>().first(&self.reader).await
    }

    pub async fn answer_keyed_request(&self, id: &str, status: u16, reply: Vec<u8>) -> Result<()> {
        let text = "UPDATE idempotency_keys SET status = $2, reply = $3 WHERE id = $1";
        sql!(text, id, status, reply).run(&self.writer).await.map(drop)
    }

    pub async fn release_idempotency_key(&self, id: &str) -> Result<()> {
        sql!("DELETE FROM idempotency_keys WHERE id = $1", id).run(&self.writer).await.map(drop)
    }
}
