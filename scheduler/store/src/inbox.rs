//! The inbox, by which anything reaches the leader, and the leader's replies.

use landfall_scheduler::time::Moment;
use sqlx::AnyConnection;

use crate::{News, Result, Store, StoreError};

key!(LetterKey);

record! {
    pub struct Letter {
        pub id: LetterKey,
        pub body: String,
    }
}

impl Store {
    pub async fn post(&self, body: &str) -> Result<LetterKey> {
        let ring = if self.embedded { "0".to_owned() } else { News::Letters.ring() };
        let insert =
            sql!(format!("INSERT INTO inbox (body) VALUES ($1) RETURNING id, {ring}"), body);
        insert.one(&self.writer).await.map(|(id,)| id)
    }

    /// The oldest letters. There is no cursor, because ids need not be committed in order.
    pub async fn letters(&self, limit: u32) -> Result<Vec<Letter>> {
        sql!("FROM inbox ORDER BY id LIMIT $1", limit).selecting::<Letter>().all(&self.reader).await
    }

    /// Takes a letter back. If that succeeds, it never was and never will be applied.
    pub async fn withdraw(&self, letter: LetterKey) -> Result<bool> {
        Ok(sql!("DELETE FROM inbox WHERE id = $1", letter).run(&self.writer).await? > 0)
    }

    pub async fn reply_to(&self, letter: LetterKey) -> Result<Option<String>> {
        let reply = sql!("SELECT body FROM replies WHERE id = $1", letter).first(&self.reader);
        Ok(reply.await?.map(|(body,)| body))
    }
}

pub(crate) async fn answer(
    connection: &mut AnyConnection,
    letter: LetterKey,
    reply: &str,
    at: Moment,
) -> Result<u64> {
    if sql!("DELETE FROM inbox WHERE id = $1", letter).run(&mut *connection).await? == 0 {
        return Err(StoreError::Withdrawn);
    }
    sql!("INSERT INTO replies (id, body, written_at) VALUES ($1, $2, $3)", letter, reply, at)
        .run(connection)
        .await
}
