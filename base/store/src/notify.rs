//! PostgreSQL LISTEN/NOTIFY. Notifications can be lost, so every listener also polls.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use sqlx::postgres::PgListener;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{Store, digest};

const LEADER_CHANNEL: &str = "landfall_leader";
/// An idle connection is pinged this often, because it may have died silently.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const RECONNECT_DELAY: Duration = Duration::from_millis(500);

landfall_model::named_enum! {
    /// What the leader is notified about.
    pub enum NotifyTopic {
        Letters,
        Results,
        Workers,
    }
}

/// Listens on a dedicated connection until dropped. Never fires on SQLite.
pub struct NotifyListener {
    pending: Arc<PendingTopics>,
    _listener: JoinSet<()>,
}

#[derive(Default)]
struct PendingTopics {
    /// One bit per topic.
    topics: AtomicU8,
    waker: Notify,
}

impl Store {
    pub fn leader_listener(&self) -> NotifyListener {
        self.listener(LEADER_CHANNEL.to_owned())
    }

    pub fn worker_listener(&self, worker: &str) -> NotifyListener {
        self.listener(channel_of(worker))
    }

    fn listener(&self, channel: String) -> NotifyListener {
        let (pending, mut listener) = (Arc::<PendingTopics>::default(), JoinSet::new());
        if !self.embedded {
            let (url, pending) =
                (self.writer.connect_options().database_url.clone(), pending.clone());
            listener.spawn(async move {
                loop {
                    listen(url.as_str(), &channel, &pending).await;
                    sleep(RECONNECT_DELAY).await;
                }
            });
        }
        NotifyListener { pending, _listener: listener }
    }
}

impl NotifyListener {
    /// Waits for a notification, or returns at once if one is pending. Cancel-safe.
    pub async fn notified(&self) {
        self.pending.waker.notified().await;
    }

    /// Returns whether the topic was notified since the last call.
    pub fn take(&self, topic: NotifyTopic) -> bool {
        self.pending.topics.fetch_and(!topic.bit(), Ordering::Relaxed) & topic.bit() != 0
    }
}

impl NotifyTopic {
    /// Returns an SQL expression that notifies the leader on commit.
    pub(crate) fn notify_sql(self) -> String {
        format!("CAST(pg_notify('{LEADER_CHANNEL}', '{self}') AS TEXT)")
    }

    fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// Hashes the worker's name, because channel names are limited to 63 bytes.
pub(crate) fn channel_of(worker: &str) -> String {
    format!("landfall_worker_{:.16}", digest(worker.as_bytes()))
}

/// Returns when the connection fails.
async fn listen(url: &str, channel: &str, pending: &PendingTopics) -> Option<()> {
    let mut listener = timeout(CONNECT_TIMEOUT, PgListener::connect(url)).await.ok()?.ok()?;
    listener.eager_reconnect(false);
    timeout(CONNECT_TIMEOUT, listener.listen(channel)).await.ok()?.ok()?;
    // Notifications may have been missed before this connection.
    let mut topics = u8::MAX;
    loop {
        pending.topics.fetch_or(topics, Ordering::Relaxed);
        pending.waker.notify_one();
        topics = match timeout(KEEPALIVE_INTERVAL, listener.try_recv()).await {
            Ok(received) => received.ok()??.payload().parse().map_or(0, NotifyTopic::bit),
            Err(_) => {
                let probe = sqlx::query("SELECT 1").execute(&mut listener);
                timeout(CONNECT_TIMEOUT, probe).await.ok()?.ok().map(|_| 0)?
            }
        };
    }
}
