//! OpenLineage, both ways: reads other programs' events, and sends events about Landfall's runs.

mod datasets;
mod incoming;
mod outgoing;
mod sender;

use std::time::Duration;

use landfall_engine::{Actor, Command, Engine, now};
use landfall_model::time::Millis;
use landfall_project::OPENLINEAGE;
use tokio::time::sleep;

pub use self::incoming::read_event;
pub use self::sender::flush;
use crate::leading::while_leading;

/// Landfall stops waiting for a run that has had no event for this long.
const MAX_SILENCE: Millis = Millis::days(1);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(600);

pub async fn run(engine: Engine) {
    while_leading(&engine, || async {
        tokio::join!(sender::send_forever(&engine), expire_silent_jobs(&engine));
    })
    .await;
}

async fn expire_silent_jobs(engine: &Engine) {
    loop {
        sleep(EXPIRY_INTERVAL).await;
        let current = engine.current_release().await.ok().flatten();
        if current.is_some_and(|own| own.project.settings.sources.contains_key(OPENLINEAGE)) {
            let command = Command::ExpireJobs { silent_since: now() - MAX_SILENCE };
            // The next round tries again, and the scheduler reports an unreachable store.
            let _ = engine.submit(Actor::unrestricted("landfall"), command).await;
        }
    }
}
