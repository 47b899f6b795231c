//! Delivers the alert that the store rejects writes, which cannot use the stored outbox.

use std::convert::Infallible;
use std::time::Duration;

use landfall_alerting::{Alert, Content, MessageSender, Muting, Outbox, Router};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::Notifier;
use crate::session::now;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

impl Notifier {
    /// Routes and sends whatever `firing` returns, and its recovery, with all state in memory.
    /// Silences are in the store, so they do not apply, and messages cannot be acknowledged.
    pub async fn send_unstored(&self, firing: impl Fn() -> Option<Alert>) -> Infallible {
        let (mut router, mut outbox) = (Router::default(), Outbox::default());
        let (sender, mut sending) = (MessageSender::new(&self.folder, None), JoinSet::new());
        loop {
            let config = self.config.borrow().clone();
            router.set_firing(Vec::from_iter(firing()), now());
            for notification in router.decide(&config, &Muting::default(), now()) {
                outbox.enqueue(&config, Content::Alerts(notification), now());
            }
            for job in outbox.start(&config, now()) {
                let (sender, config) = (sender.clone(), config.clone());
                sending.spawn(async move { (sender.send(&config, &job, now()).await, job) });
            }
            sleep(if router.is_idle() && outbox.is_idle() {
                POLL_INTERVAL * 4
            } else {
                POLL_INTERVAL
            })
            .await;
            while let Some(ended) = sending.try_join_next() {
                let (result, job) =
                    ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()));
                outbox.finish(&config, job, result, now());
            }
            drop((router.take_changes(), outbox.take_changes()));
        }
    }
}
