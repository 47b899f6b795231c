//! Replicates the leader's findings and probe readings, so that all nodes forecast alike.

use std::time::Duration;

use landfall_engine::{Engine, Role};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::sleep;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Writes `value` to the store while this node leads, and otherwise reads it from there. Failures
/// are retried silently, because the scheduler reports an unreachable store.
pub async fn share<T>(engine: Engine, subject: &str, value: watch::Sender<T>)
where
    T: Serialize + DeserializeOwned,
{
    let (store, mut changes, mut last) = (engine.store(), value.subscribe(), None);
    while !store.is_embedded() {
        if engine.health().role != Role::Leader {
            if let Ok(Some(body)) = store.leader_report(subject).await
                && last.as_ref() != Some(&body)
                && let Ok(read) = serde_json::from_str(&body)
            {
                value.send_replace(read);
                last = Some(body);
            }
        } else if changes.has_changed().unwrap_or(false)
            && let Some(term) = engine.snapshot().await.map(|snapshot| snapshot.term)
        {
            let body = serde_json::to_string(&*changes.borrow_and_update());
            let body = body.expect("leader reports have only text or numbers as keys");
            match store.put_leader_report(term, subject, &body).await {
                Ok(()) => last = Some(body),
                Err(_) => changes.mark_changed(),
            }
        }
        sleep(POLL_INTERVAL).await;
    }
}
