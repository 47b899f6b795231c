//! Records SLA outcomes, and prunes outcomes and forecasts that are past retention.

use std::time::Duration;

use landfall_engine::{Engine, Snapshot};
use landfall_model::time::{Millis, Moment};
use landfall_store::{Store, StoreError};
use tokio::time::{sleep, timeout};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(30);
/// A result may be committed this long after its timestamp.
const OVERLAP: Millis = Millis::minutes(10);
const PRUNE_INTERVAL: Millis = Millis::hours(1);

#[derive(Default)]
struct SlaOutcomeRecorder {
    recorded_at: Option<Moment>,
    pruned_at: Moment,
}

pub async fn run(engine: Engine) {
    let (mut recorder, mut change_counters) =
        (SlaOutcomeRecorder::default(), engine.change_counters());
    loop {
        change_counters.mark_unchanged();
        let mut interval = MAX_INTERVAL;
        if let Some(snapshot) = engine.snapshot().await {
            if let Err(error) = recorder.record(engine.store(), &snapshot).await {
                tracing::warn!("cannot record SLA outcomes: {error}");
            }
            interval = until_next_deadline(&snapshot).map_or(interval, |until| until.min(interval));
        }
        let _ = tokio::join!(sleep(MIN_INTERVAL), timeout(interval, change_counters.changed()));
    }
}

impl SlaOutcomeRecorder {
    async fn record(&mut self, store: &Store, snapshot: &Snapshot) -> Result<(), StoreError> {
        let (now, term) = (snapshot.at, snapshot.term);
        let retention = snapshot.project.settings.retention;
        let since = self.recorded_at.map_or(now - retention.history, |last| last - OVERLAP);
        store.record_sla_outcomes(term, since, now).await?;
        self.recorded_at = Some(now);
        if now - self.pruned_at >= PRUNE_INTERVAL.min(retention.forecasts) {
            let (forecasts, outcomes) = (now - retention.forecasts, now - retention.history);
            while store.prune_forecasts(term, forecasts, outcomes).await? {}
            self.pruned_at = now;
        }
        Ok(())
    }
}

fn until_next_deadline(snapshot: &Snapshot) -> Option<Duration> {
    let plan = snapshot.graph.plan();
    let deadlines =
        plan.instances().filter_map(|instance| Some(plan.sla_deadline(instance)?.deadline));
    let next = deadlines.filter(|&deadline| deadline >= snapshot.at).min()?;
    Some(Duration::from_millis((next - snapshot.at).0 as u64 + 1))
}
