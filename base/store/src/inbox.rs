//! The queue of commands for the leader, and the leader's replies.

use landfall_model::time::Moment;
use sqlx::AnyConnection;

use crate::{CommandKey, NotifyTopic, Result, Store, StoreError};

record! {
    pub struct QueuedCommand {
        pub id: CommandKey,
        pub body: String,
    }
}

impl Store {
    pub async fn enqueue_command(&self, body: &str) -> Result<CommandKey> {
        let notify = if self.embedded { "0".to_owned() } else { NotifyTopic::Letters.notify_sql() };
        let insert =
            sql!(format!("INSERT INTO inbox (body) VALUES ($1) RETURNING id, {notify}"), body);
        insert.one(&self.writer).await.map(|(id,)| id)
    }

    /// Returns the oldest commands. There is no cursor, because ids may commit out of order.
    pub async fn queued_commands(&self, limit: u32) -> Result<Vec<QueuedCommand>> {
        sql!("FROM inbox ORDER BY id LIMIT $1", limit)
            .selecting::<QueuedCommand>()
            .all(&self.reader)
            .await
    }

    /// Withdraws a command. If this returns true, the command was not and will not be applied.
    pub async fn withdraw(&self, command: CommandKey) -> Result<bool> {
        Ok(sql!("DELETE FROM inbox WHERE id = $1", command).run(&self.writer).await? > 0)
    }

    pub async fn reply_to(&self, command: CommandKey) -> Result<Option<String>> {
        let reply = sql!("SELECT body FROM replies WHERE id = $1", command).first(&self.reader);
        Ok(reply.await?.map(|(body,)| body))
    }
}

pub(crate) async fn reply(
    connection: &mut AnyConnection,
    command: CommandKey,
    reply: &str,
    at: Moment,
) -> Result<u64> {
    if sql!("DELETE FROM inbox WHERE id = $1", command).run(&mut *connection).await? == 0 {
        return Err(StoreError::Withdrawn);
    }
    sql!("INSERT INTO replies (id, body, written_at) VALUES ($1, $2, $3)", command, reply, at)
        .run(connection)
        .await
}
