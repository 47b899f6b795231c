//! Records how each SLA came out, and removes outcomes and forecasts that are past retention.

use std::time::Duration;

use landfall_engine::{Engine, Snapshot};
use landfall_scheduler::time::{Millis, Moment};
use landfall_store::{Store, StoreError};
use tokio::time::{sleep, timeout};

const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(30);
/// A result may be committed this long after the time that it bears.
const OVERLAP: Millis = Millis::minutes(10);
const PRUNE_EVERY: Millis = Millis::hours(1);

#[derive(Default)]
struct Settler {
    settled_at: Option<Moment>,
    pruned_at: Moment,
}

pub async fn run(engine: Engine) {
    let (mut settler, mut pulse) = (Settler::default(), engine.pulse());
    loop {
        pulse.mark_unchanged();
        let mut rest = LONGEST_REST;
        if let Some(snapshot) = engine.snapshot().await {
            if let Err(error) = settler.settle(engine.store(), &snapshot).await {
                tracing::warn!("cannot record SLA outcomes: {error}");
            }
            rest = until_next_deadline(&snapshot).map_or(rest, |until| until.min(rest));
        }
        let _ = tokio::join!(sleep(SHORTEST_REST), timeout(rest, pulse.changed()));
    }
}

impl Settler {
    async fn settle(&mut self, store: &Store, snapshot: &Snapshot) -> Result<(), StoreError> {
        let (now, term) = (snapshot.at, snapshot.term);
        let retention = snapshot.project.settings.retention;
        let since = self.settled_at.map_or(now - retention.history, |last| last - OVERLAP);
        store.settle_slas(term, since, now).await?;
        self.settled_at = Some(now);
        if now - self.pruned_at >= PRUNE_EVERY.min(retention.forecasts) {
            let (forecasts, outcomes) = (now - retention.forecasts, now - retention.history);
            while store.prune_forecasts(term, forecasts, outcomes).await? {}
            self.pruned_at = now;
        }
        Ok(())
    }
}

fn until_next_deadline(snapshot: &Snapshot) -> Option<Duration> {
    let plan = snapshot.graph.plan();
    let deadlines = plan.instances().filter_map(|it| Some(plan.promise(it)?.deadline));
    let next = deadlines.filter(|&deadline| deadline >= snapshot.at).min()?;
    Some(Duration::from_millis((next - snapshot.at).0 as u64 + 1))
}
