//! Publishes each forecast. While a slow one is refreshed, it shows new failures in the last one.

use std::collections::BTreeMap;
use std::sync::Arc;

use landfall_engine::Engine;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};

use crate::LiveForecast;

/// Limits the share of a processor that provisional forecasts take while many tasks fail.
const IDLE_TO_WORK_RATIO: u32 = 2;

type Latest = Option<Arc<LiveForecast>>;

pub async fn run(
    engine: Engine,
    mut simulated: watch::Receiver<Latest>,
    published: watch::Sender<Latest>,
) {
    let mut counters = engine.change_counters();
    // The failures that have been added to the last simulated forecast. `None` until it is published.
    let mut shown = None;
    loop {
        let (seen, began) = (counters.borrow_and_update().failures, Instant::now());
        let latest = simulated.borrow_and_update().clone();
        let later = match latest.as_ref().filter(|forecast| !forecast.is_cheap()) {
            Some(_) => engine.snapshot().await,
            None => None,
        };
        let both = latest.clone().zip(later);
        let failures =
            both.as_ref().map_or_else(BTreeMap::new, |(own, later)| own.new_failures(later));
        if shown.replace(failures.clone()).as_ref() != Some(&failures) {
            let updated = match both.filter(|_| !failures.is_empty()) {
                Some((own, later)) => {
                    spawn_blocking(move || own.with_failures(&later, &failures)).await.ok()
                }
                None => None,
            };
            let forecast = updated.map(Arc::new).or(latest);
            if forecast.is_some() || published.borrow().is_some() {
                published.send_replace(forecast);
            }
        } else {
            drop((latest, both));
        }
        let is_new = match timeout(began.elapsed() * IDLE_TO_WORK_RATIO, simulated.changed()).await
        {
            Ok(changed) => changed.map(|()| true),
            Err(_) => tokio::select! {
                changed = simulated.changed() => changed.map(|()| true),
                Ok(()) = async { counters.wait_for(|now| now.failures != seen).await.map(drop) } => Ok(false),
            },
        };
        match is_new {
            Ok(true) => shown = None,
            Ok(false) => {}
            Err(_) => return,
        }
    }
}
