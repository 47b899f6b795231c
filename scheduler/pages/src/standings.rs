//! How the SLAs stand in the latest forecast. It is worked out once, and before anyone asks.

use std::cmp::Reverse;
use std::sync::{Arc, Weak};
use std::time::Duration;

use landfall_api::Api;
use landfall_monitor::{Outlook, Standing, standings_in};
use landfall_store::{Store, StoreError};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

/// How long a page waits while they are worked out, before it shows those of the forecast before.
const PATIENCE: Duration = Duration::from_millis(150);

#[derive(Default)]
pub struct Standings {
    /// The forecast that `latest` is of. It is locked while they are worked out.
    outlook: Mutex<Weak<Outlook>>,
    latest: watch::Sender<Option<Arc<Vec<Standing>>>>,
}

impl Standings {
    /// They follow the forecasts until the monitor stops.
    pub fn start(api: &Api) -> Arc<Self> {
        let (standings, store) = (Arc::new(Self::default()), api.engine().store().clone());
        let (own, outlooks) = (Arc::clone(&standings), api.monitor().outlooks());
        let follow = move |_| Arc::clone(&own).follow(store.clone(), outlooks.clone());
        tokio::spawn(api.engine().supervise("page_cache", follow));
        standings
    }

    async fn follow(
        self: Arc<Self>,
        store: Store,
        mut outlooks: watch::Receiver<Option<Arc<Outlook>>>,
    ) {
        while outlooks.changed().await.is_ok() {
            let Some(outlook) = outlooks.borrow_and_update().clone() else { continue };
            let remedies = outlook.next_remedies();
            // A failure is met again, and shown, by the next page that asks.
            let _ = self.of(&store, &outlook).await;
            tokio::select! {
                changed = outlooks.changed() => if changed.is_err() { break },
                () = remedies => *self.outlook.lock().await = Weak::new(),
            }
            outlooks.mark_changed();
        }
    }

    /// The worst first.
    pub async fn of(
        &self,
        store: &Store,
        outlook: &Arc<Outlook>,
    ) -> Result<Arc<Vec<Standing>>, StoreError> {
        let earlier = self.latest.borrow().clone();
        let mut held = match (timeout(PATIENCE, self.outlook.lock()).await, earlier) {
            (Ok(held), _) => held,
            (Err(_), Some(earlier)) => return Ok(earlier),
            (Err(_), None) => self.outlook.lock().await,
        };
        if !held.ptr_eq(&Arc::downgrade(outlook)) {
            let mut all = standings_in(store, outlook).await?;
            all.sort_by_key(|it| {
                let stake = (1.0 - it.chance.unwrap_or(0.0)) * f64::from(it.importance);
                (it.verdict, Reverse((stake * 20.0).round() as u32), it.deadline)
            });
            *held = Arc::downgrade(outlook);
            self.latest.send_replace(Some(Arc::new(all)));
        }
        Ok(self.latest.borrow().clone().unwrap_or_default())
    }
}
