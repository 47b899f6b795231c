//! Runs alerting whenever this node leads, with the current release's settings.

use std::sync::Arc;
use std::time::Duration;

use landfall_alerting::{Alerter, Config, Request};
use landfall_engine::{ALERT_LOOPS, Engine, Health, Notice, Role};
use landfall_monitor::dispatch_paused;
use landfall_notifier::Notifier;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

const POLL: Duration = Duration::from_millis(250);

/// Alerting goes on until the returned tasks are dropped.
pub fn start(engine: &Engine) -> (Alerter, JoinSet<()>) {
    let ((alerter, requests), mut tasks) = (Alerter::new(), JoinSet::new());
    let ([_, name], requests) = (ALERT_LOOPS, Arc::new(Mutex::new(requests)));
    tasks.spawn(
        engine.supervise(name, move |engine| follow_leadership(engine, Arc::clone(&requests))),
    );
    (alerter, tasks)
}

async fn follow_leadership(engine: Engine, requests: Arc<Mutex<mpsc::Receiver<Request>>>) {
    let mut requests = requests.lock().await;
    let mut health = engine.health_changes();
    let is_out_of_office = |it: &Health| matches!(it.role, Role::Standby | Role::Stopped);
    loop {
        tokio::select! {
            () = lead(&engine, &mut requests) => {}
            _ = health.wait_for(is_out_of_office) => {}
        }
        // Dropping a request tells its sender that this node does not lead.
        while is_out_of_office(&engine.health()) && requests.try_recv().is_ok() {}
        sleep(POLL).await;
    }
}

/// Returns when the term is over, or if there is none yet.
async fn lead(engine: &Engine, requests: &mut mpsc::Receiver<Request>) {
    let Some(term) = engine.snapshot().await.map(|snapshot| snapshot.term) else { return };
    let mut notices = engine.notices();
    let (sender, config) = watch::channel(current_config(engine).await);
    let (store, folder) = (engine.store().clone(), engine.settings().project_folder.clone());
    let notifier = Notifier { store, config, folder };
    let follow_releases = async {
        loop {
            // Notices that were missed may have held a publication.
            if let Ok(Notice::Published(_)) | Err(_) = notices.recv().await {
                sender.send_replace(current_config(engine).await);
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

/// It waits for the store, since empty settings would fail every message in the outbox.
async fn current_config(engine: &Engine) -> Arc<Config> {
    loop {
        match engine.current_release().await {
            Ok(Some(current)) => return Arc::clone(&current.project.settings.alerting),
            Ok(None) | Err(_) => sleep(POLL).await,
        }
    }
}
