//! Polls each configured Airflow, read-only, while this node leads, and pushes the results to the
//! engine.

mod catalog;
mod client;
mod dag;
mod reader;
mod run;
mod schedule;
mod skips;
mod wire;

use std::collections::BTreeMap;
use std::time::Duration;

use landfall_engine::{Engine, EngineEvent};
use landfall_project::Airflow;
use landfall_store::SourceRecord;
use tokio::sync::broadcast::Receiver;
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::reader::{PollError, Reader};
use crate::leading::while_leading;

const STORE_RETRY_DELAY: Duration = Duration::from_secs(1);

pub async fn run(engine: Engine) {
    while_leading(&engine, || run_pollers(&engine)).await;
}

/// Runs one poller for each Airflow in the current release.
async fn run_pollers(engine: &Engine) {
    let (mut events, mut polled, mut pollers) = (engine.events(), BTreeMap::new(), JoinSet::new());
    loop {
        let Ok(current) = engine.current_release().await else {
            sleep(STORE_RETRY_DELAY).await;
            continue;
        };
        let sources = current.iter().flat_map(|release| &release.project.settings.sources);
        let wanted: BTreeMap<_, _> = sources
            .filter_map(|(name, source)| Some((name.clone(), source.airflow.clone()?)))
            .collect();
        drop(current);
        if wanted != polled {
            pollers.shutdown().await;
            for (name, airflow) in wanted.clone() {
                pollers.spawn(engine.supervise(&format!("source:{name}"), move |engine| {
                    poll(engine, name.clone(), airflow.clone())
                }));
            }
            polled = wanted;
        }
        wait_for_release(&mut events).await;
    }
}

/// Also returns if events were missed, since one may have been a new release.
async fn wait_for_release(events: &mut Receiver<EngineEvent>) {
    while let Ok(event) = events.recv().await {
        if matches!(event, EngineEvent::Published(_)) {
            return;
        }
    }
    sleep(STORE_RETRY_DELAY).await;
}

async fn poll(engine: Engine, name: String, airflow: Airflow) {
    let fresh = || Reader::new(engine.clone(), name.clone(), airflow.clone());
    let (mut reader, mut last_problem) = (fresh(), None);
    loop {
        let interval = sleep(airflow.poll.duration());
        let mut record =
            SourceRecord { name: name.clone(), heard_at: None, problem: None, read_until: None };
        match reader.poll().await {
            Ok(read_until) => {
                (record.heard_at, record.read_until) = (Some(landfall_engine::now()), read_until);
                record.problem = reader.problem();
            }
            Err(error) => {
                // The reader caches what it has pushed, which the store may now lack.
                if !matches!(error, PollError::Airflow(_)) {
                    reader = fresh();
                }
                record.problem = Some(error.to_string());
            }
        }
        if let Some(problem) = record.problem.as_ref().filter(|_| record.problem != last_problem) {
            tracing::warn!("source `{name}`: {}", problem.escape_debug());
        }
        // Ignore errors, because the scheduler reports an unreachable store.
        let _ = engine.store().update_source(&record).await;
        last_problem = record.problem;
        if record.heard_at.is_none() || !reader.has_backlog() {
            interval.await;
        }
    }
}
