//! Delivers the one alert that cannot go through the outbox: that the store takes no writes.

use std::convert::Infallible;
use std::time::Duration;

use landfall_alerting::{Alert, Content, Courier, Muting, Outbox, Router};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::Notifier;
use crate::session::now;

const POLL: Duration = Duration::from_millis(250);

impl Notifier {
    /// Routes and sends whatever `firing` returns, and its recovery, with all state in memory.
    /// Silences are in the store, so they do not apply, and messages cannot be acknowledged.
    pub async fn send_unstored(&self, firing: impl Fn() -> Option<Alert>) -> Infallible {
        let (mut router, mut outbox) = (Router::default(), Outbox::default());
        let (courier, mut sending) = (Courier::new(&self.folder, None), JoinSet::new());
        loop {
            let config = self.config.borrow().clone();
            router.state(Vec::from_iter(firing()), now());
            for notice in router.decide(&config, &Muting::default(), now()) {
                outbox.post(&config, Content::Alerts(notice), now());
            }
            for job in outbox.start(&config, now()) {
                let (courier, config) = (courier.clone(), config.clone());
                sending.spawn(async move { (courier.send(&config, &job, now()).await, job) });
            }
            sleep(if router.is_idle() && outbox.is_idle() { POLL * 4 } else { POLL }).await;
            while let Some(ended) = sending.try_join_next() {
                let (result, job) =
                    ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()));
                outbox.finish(&config, job, result, now());
            }
            drop((router.take_changes(), outbox.take_changes()));
        }
    }
}
