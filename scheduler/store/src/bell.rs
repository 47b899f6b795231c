//! PostgreSQL's notifications, as hints that something is worth reading. They can be lost, so
//! whoever listens also polls.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use sqlx::postgres::PgListener;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{Store, digest};

const LEADER: &str = "landfall_leader";
/// A connection that has been quiet for this long is tried, since it may have died unnoticed.
const LONGEST_QUIET: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(10);
const REST_AFTER_ERROR: Duration = Duration::from_millis(500);

words! {
    /// What the leader is told of.
    pub enum News {
        Letters = "letters",
        Results = "results",
        Workers = "workers",
    }
}

/// Listens, on a connection of its own, until it is dropped. On SQLite it never rings.
pub struct Bell {
    heard: Arc<Heard>,
    _listener: JoinSet<()>,
}

#[derive(Default)]
struct Heard {
    /// A bit for each kind of news.
    news: AtomicU8,
    waker: Notify,
}

impl Store {
    pub fn leader_bell(&self) -> Bell {
        self.bell(LEADER.to_owned())
    }

    pub fn worker_bell(&self, worker: &str) -> Bell {
        self.bell(channel_of(worker))
    }

    fn bell(&self, channel: String) -> Bell {
        let (heard, mut listener) = (Arc::<Heard>::default(), JoinSet::new());
        if !self.embedded {
            let (url, heard) = (self.writer.connect_options().database_url.clone(), heard.clone());
            listener.spawn(async move {
                loop {
                    listen(url.as_str(), &channel, &heard).await;
                    sleep(REST_AFTER_ERROR).await;
                }
            });
        }
        Bell { heard, _listener: listener }
    }
}

impl Bell {
    /// Returns at once if it has rung since the last call. It is safe to use in `select!`.
    pub async fn rung(&self) {
        self.heard.waker.notified().await;
    }

    /// Whether it has rung for this since the last call.
    pub fn take(&self, news: News) -> bool {
        self.heard.news.fetch_and(!news.bit(), Ordering::Relaxed) & news.bit() != 0
    }
}

impl News {
    /// An SQL expression that tells the leader, once its statement is committed.
    pub(crate) fn ring(self) -> String {
        format!("CAST(pg_notify('{LEADER}', '{self}') AS TEXT)")
    }

    fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// A channel's name has at most 63 bytes, and a worker's may have more.
pub(crate) fn channel_of(worker: &str) -> String {
    format!("landfall_worker_{:.16}", digest(worker.as_bytes()))
}

/// Returns when the connection fails.
async fn listen(url: &str, channel: &str, heard: &Heard) -> Option<()> {
    let mut listener = timeout(PATIENCE, PgListener::connect(url)).await.ok()?.ok()?;
    listener.eager_reconnect(false);
    timeout(PATIENCE, listener.listen(channel)).await.ok()?.ok()?;
    // Anything may have been missed until now.
    let mut news = u8::MAX;
    loop {
        heard.news.fetch_or(news, Ordering::Relaxed);
        heard.waker.notify_one();
        news = match timeout(LONGEST_QUIET, listener.try_recv()).await {
            Ok(received) => received.ok()??.payload().parse().map_or(0, News::bit),
            Err(_) => {
                let probe = sqlx::query("SELECT 1").execute(&mut listener);
                timeout(PATIENCE, probe).await.ok()?.ok().map(|_| 0)?
            }
        };
    }
}
