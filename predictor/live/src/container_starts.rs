//! Reads from their logs when the containers of running attempts started, since the time before
//! that is start delay and not work.

use std::collections::HashMap;
use std::pin::pin;

use futures_util::TryStreamExt as _;
use landfall_model::time::{Millis, Moment};
use landfall_spec::tasks::kubernetes::RUNNING_FOR;
use landfall_store::{AttemptKey, Store, StoreError};

#[derive(Clone, Default)]
pub struct ContainerStarts(HashMap<AttemptKey, Moment>);

impl ContainerStarts {
    /// Searches the logs of those `attempts` whose start is not known, and forgets all others.
    pub async fn refresh(
        &mut self,
        store: &Store,
        attempts: Vec<AttemptKey>,
    ) -> Result<(), StoreError> {
        let known = std::mem::take(&mut self.0);
        for attempt in attempts {
            let start = match known.get(&attempt) {
                Some(&start) => Some(start),
                None => read(store, attempt).await?,
            };
            self.0.extend(start.map(|start| (attempt, start)));
        }
        Ok(())
    }

    /// Returns `None` while the attempt's pod is pending.
    pub fn of(&self, attempt: AttemptKey) -> Option<Moment> {
        self.0.get(&attempt).copied()
    }
}

async fn read(store: &Store, attempt: AttemptKey) -> Result<Option<Moment>, StoreError> {
    let first = pin!(store.log_chunks_with(attempt, 0, RUNNING_FOR)).try_next().await?;
    Ok(first.map(|chunk| {
        let text = String::from_utf8_lossy(&chunk.bytes);
        let number = text.split_once(RUNNING_FOR).and_then(|(_, rest)| rest.split(' ').next());
        let seconds = number.and_then(|number| number.parse::<u32>().ok()).unwrap_or(0);
        chunk.written_at - Millis::seconds(seconds.into())
    }))
}
