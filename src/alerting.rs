//! Runs alerting whenever this node leads, with the current release's settings.

use std::sync::Arc;
use std::time::Duration;

use landfall_alerting::{Alerter, Config, Request};
use landfall_engine::{ALERT_LOOPS, Engine, EngineEvent, Health, Role};
use landfall_notifier::Notifier;
use landfall_rules::dispatch_paused;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Starts alerting, which runs until the returned tasks are dropped. Messages link to
/// `public_url`, unless the project gives another address.
pub fn start(engine: &Engine, public_url: Option<String>) -> (Alerter, JoinSet<()>) {
    let ((alerter, requests), mut tasks) = (Alerter::new(), JoinSet::new());
    let ([_, name], requests) = (ALERT_LOOPS, Arc::new(Mutex::new(requests)));
    tasks.spawn(engine.supervise(name, move |engine| {
        follow_leadership(engine, Arc::clone(&requests), public_url.clone())
    }));
    (alerter, tasks)
}

async fn follow_leadership(
    engine: Engine,
    requests: Arc<Mutex<mpsc::Receiver<Request>>>,
    public_url: Option<String>,
) {
    let mut requests = requests.lock().await;
    let mut health = engine.health_changes();
    let is_not_leader = |health: &Health| matches!(health.role, Role::Standby | Role::Stopped);
    loop {
        tokio::select! {
            () = lead(&engine, &mut requests, public_url.as_deref()) => {}
            _ = health.wait_for(is_not_leader) => {}
        }
        // Dropping a request tells its sender that this node does not lead.
        while is_not_leader(&engine.health()) && requests.try_recv().is_ok() {}
        sleep(POLL_INTERVAL).await;
    }
}

/// Runs alerting until the leadership term ends. Returns at once if there is no term.
async fn lead(engine: &Engine, requests: &mut mpsc::Receiver<Request>, public_url: Option<&str>) {
    let Some(term) = engine.snapshot().await.map(|snapshot| snapshot.term) else { return };
    let mut events = engine.events();
    let (sender, config) = watch::channel(current_config(engine, public_url).await);
    let (store, folder) = (engine.store().clone(), engine.settings().project_folder.clone());
    let notifier = Notifier { store, config, folder };
    let follow_releases = async {
        loop {
            // A missed event may have been a publication.
            if let Ok(EngineEvent::Published(_)) | Err(_) = events.recv().await {
                sender.send_replace(current_config(engine, public_url).await);
            }
        }
    };
    let paused =
        || Some(dispatch_paused(&engine.settings().masker.mask(&engine.health().stalled?)));
    tokio::select! {
        () = notifier.lead(term, requests) => {}
        never = notifier.send_unstored(paused) => match never {},
        () = follow_releases => {}
    }
}

/// Waits for the store, since empty settings would fail every message in the outbox.
async fn current_config(engine: &Engine, public_url: Option<&str>) -> Arc<Config> {
    loop {
        match engine.current_release().await {
            Ok(Some(current)) => {
                let mut config = Config::clone(&current.project.settings.alerting);
                config.url = config.url.or(public_url.map(str::to_owned));
                return Arc::new(config);
            }
            Ok(None) | Err(_) => sleep(POLL_INTERVAL).await,
        }
    }
}
