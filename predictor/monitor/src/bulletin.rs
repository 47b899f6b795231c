//! Shares what only the leader finds out, so that every node forecasts from the same facts.

use std::time::Duration;

use landfall_engine::{Engine, Role};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::sleep;

const POLL: Duration = Duration::from_secs(1);

/// While this node leads, the store follows `value`. Otherwise `value` follows the store. What
/// fails is tried again, and the scheduler reports a store that is out of reach.
pub async fn share<T>(engine: Engine, subject: &str, value: watch::Sender<T>)
where
    T: Serialize + DeserializeOwned,
{
    let (store, mut changes, mut last) = (engine.store(), value.subscribe(), None);
    while !store.is_embedded() {
        if engine.health().role != Role::Leader {
            if let Ok(Some(body)) = store.bulletin(subject).await
                && last.as_ref() != Some(&body)
                && let Ok(read) = serde_json::from_str(&body)
            {
                value.send_replace(read);
                last = Some(body);
            }
        } else if changes.has_changed().unwrap_or(false)
            && let Some(term) = engine.snapshot().await.map(|it| it.term)
        {
            let body = serde_json::to_string(&*changes.borrow_and_update());
            let body = body.expect("bulletins have only text or numbers as keys");
            match store.post_bulletin(term, subject, &body).await {
                Ok(()) => last = Some(body),
                Err(_) => changes.mark_changed(),
            }
        }
        sleep(POLL).await;
    }
}
