//! Calls an external URL while scheduling and alerting are healthy, as a dead man's switch.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use landfall_alerting::channels::Setting;
use landfall_engine::{Engine, Role, now};
use landfall_model::time::{Millis, Moment};
use landfall_project::Project;
use reqwest::{Client, redirect};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Rules are evaluated more often than this, even when idle.
const MAX_EVALUATION_AGE: Millis = Millis::seconds(90);

/// `decided` is the time of the last rule evaluation.
pub async fn beat(
    engine: &Engine,
    mut projects: watch::Receiver<Arc<Project>>,
    decided: watch::Receiver<Moment>,
) -> Infallible {
    let (mut client, mut last_error) = (None, None);
    loop {
        let heartbeat = projects.borrow_and_update().settings.monitoring.heartbeat.clone();
        let Some(heartbeat) = heartbeat else {
            let _ = projects.changed().await;
            continue;
        };
        let every = heartbeat.every.duration();
        let interval = sleep(every);
        let is_stalled = now() - *decided.borrow() > MAX_EVALUATION_AGE;
        let health = engine.health();
        if !is_stalled && health.role == Role::Leader && health.problem(now()).is_none() {
            let called = timeout(REQUEST_TIMEOUT, call(engine, &mut client, &heartbeat.url)).await;
            let error = called.unwrap_or_else(|_| Err("there was no answer".to_owned())).err();
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::warn!("the heartbeat did not get through: {error}");
            }
            last_error = error;
        }
        tokio::select! {
            () = interval => {}
            Ok(()) = projects.changed() => {}
        }
    }
}

/// The URL may contain a token, so errors never include it.
async fn call(engine: &Engine, client: &mut Option<Client>, url: &Setting) -> Result<(), String> {
    let url = match url {
        Setting::Written(url) => url.clone(),
        Setting::Kept(source) => {
            let secret = source.read(&engine.settings().project_folder);
            secret.map_err(|error| error.to_string())?.expose().to_owned()
        }
    };
    let failed = |error: reqwest::Error| {
        let error = error.without_url();
        let causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        causes.last().map(ToString::to_string).unwrap_or_default()
    };
    let client = match client {
        Some(client) => client,
        None => client
            .insert(Client::builder().redirect(redirect::Policy::none()).build().map_err(failed)?),
    };
    let status = client.get(url.trim()).send().await.map_err(failed)?.status();
    if status.is_success() { Ok(()) } else { Err(format!("the answer was HTTP {status}")) }
}
