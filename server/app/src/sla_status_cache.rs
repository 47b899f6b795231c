//! The SLA statuses of the latest forecast, computed once and ahead of requests.

use std::cmp::Reverse;
use std::sync::{Arc, Weak};
use std::time::Duration;

use landfall_engine::Engine;
use landfall_live::{LiveForecast, Monitor};
use landfall_rules::{SlaStatus, sla_statuses_in};
use landfall_store::{Store, StoreError};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

/// How long a page waits for a refresh before it shows the previous forecast's statuses.
const REFRESH_WAIT: Duration = Duration::from_millis(150);

#[derive(Default)]
pub struct SlaStatusCache {
    /// The forecast from which `latest` was computed. Locked during the computation.
    live: Mutex<Weak<LiveForecast>>,
    latest: watch::Sender<Option<Arc<Vec<SlaStatus>>>>,
}

impl SlaStatusCache {
    /// Recomputes the statuses after each forecast, until the monitor stops.
    pub fn start(engine: &Engine, monitor: &Monitor) -> Arc<Self> {
        let (cache, store) = (Arc::new(Self::default()), engine.store().clone());
        let (own, forecasts) = (Arc::clone(&cache), monitor.live_forecasts());
        let follow = move |_| Arc::clone(&own).follow(store.clone(), forecasts.clone());
        tokio::spawn(engine.supervise("page_cache", follow));
        cache
    }

    async fn follow(
        self: Arc<Self>,
        store: Store,
        mut forecasts: watch::Receiver<Option<Arc<LiveForecast>>>,
    ) {
        while forecasts.changed().await.is_ok() {
            let Some(live) = forecasts.borrow_and_update().clone() else { continue };
            let remedies = live.next_remedies();
            // The next page request hits the same error and shows it.
            let _ = self.of(&store, &live).await;
            tokio::select! {
                changed = forecasts.changed() => if changed.is_err() { break },
                () = remedies => *self.live.lock().await = Weak::new(),
            }
            forecasts.mark_changed();
        }
    }

    /// Returns the forecast's SLA statuses, worst first.
    pub async fn of(
        &self,
        store: &Store,
        live: &Arc<LiveForecast>,
    ) -> Result<Arc<Vec<SlaStatus>>, StoreError> {
        let earlier = self.latest.borrow().clone();
        let mut guard = match (timeout(REFRESH_WAIT, self.live.lock()).await, earlier) {
            (Ok(guard), _) => guard,
            (Err(_), Some(earlier)) => return Ok(earlier),
            (Err(_), None) => self.live.lock().await,
        };
        if !guard.ptr_eq(&Arc::downgrade(live)) {
            let mut all = sla_statuses_in(store, live).await?;
            all.sort_by_key(|sla| {
                let stake =
                    (1.0 - sla.on_time_probability.unwrap_or(0.0)) * f64::from(sla.importance);
                (sla.verdict, Reverse((stake * 20.0).round() as u32), sla.deadline)
            });
            *guard = Arc::downgrade(live);
            self.latest.send_replace(Some(Arc::new(all)));
        }
        Ok(self.latest.borrow().clone().unwrap_or_default())
    }
}
