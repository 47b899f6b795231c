//! Events that await their run, and the record of those that must not count again.

use std::collections::HashSet;

use landfall_model::event::Event;
use landfall_model::time::Moment;
use sqlx::AnyConnection;

use crate::{Result, Store};

stored_as_json!(Event);
stored_as_json!(Vec<Event>);

record! {
    pub struct PendingEvent {
        pub number: u64,
        /// The workflow that it will start.
        pub workflow: String,
        pub event: Event,
    }
}

record! {
    pub struct SeenEvent {
        pub workflow: String,
        pub digest: String,
        /// Retention keeps a file's record, since the file may still be there.
        pub is_file: bool,
        pub seen_at: Moment,
    }
}

impl Store {
    pub async fn pending_events(&self) -> Result<Vec<PendingEvent>> {
        sql!("FROM pending_events").selecting::<PendingEvent>().all(&self.reader).await
    }

    pub async fn has_seen_event(&self, workflow: &str, digest: &str) -> Result<bool> {
        let text = "SELECT seen_at FROM seen_events WHERE workflow = $1 AND digest = $2";
        Ok(sql!(text, workflow, digest).first::<(Moment,)>(&self.reader).await?.is_some())
    }

    /// The digests of the files that have started a workflow.
    pub async fn seen_files(&self, workflow: &str) -> Result<HashSet<String>> {
        let text = "SELECT digest FROM seen_events WHERE workflow = $1 AND is_file = 1";
        let rows: Vec<(String,)> = sql!(text, workflow).all(&self.reader).await?;
        Ok(rows.into_iter().map(|(digest,)| digest).collect())
    }

    pub async fn forget_file(&self, workflow: &str, digest: &str) -> Result<()> {
        let text = "DELETE FROM seen_events WHERE workflow = $1 AND digest = $2";
        sql!(text, workflow, digest).run(&self.writer).await.map(drop)
    }

    /// The events of a workflow's runs whose chain began at this tick.
    pub async fn events_since_tick(&self, workflow: &str, tick: Moment) -> Result<Vec<Event>> {
        let text = "SELECT events FROM runs WHERE workflow = $1 AND cause_tick = $2";
        let rows: Vec<(Vec<Event>,)> = sql!(text, workflow, tick).all(&self.reader).await?;
        Ok(rows.into_iter().flat_map(|(events,)| events).collect())
    }
}

pub(crate) async fn dequeue(connection: &mut AnyConnection, numbers: &[u64]) -> Result<u64> {
    for number in numbers {
        sql!("DELETE FROM pending_events WHERE number = $1", number).run(&mut *connection).await?;
    }
    Ok(numbers.len() as u64)
}

pub(crate) async fn prune(
    connection: &mut AnyConnection,
    cutoff: Moment,
    limit: u32,
) -> Result<u64> {
    let text = "DELETE FROM seen_events WHERE (workflow, digest) IN (
                    SELECT workflow, digest FROM seen_events
                    WHERE is_file = 0 AND seen_at < $1 LIMIT $2)";
    sql!(text, cutoff, limit).run(connection).await
}
