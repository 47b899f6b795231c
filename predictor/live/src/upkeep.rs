//! After each forecast, runs the simulations that nobody waits for: the usual night, and remedies.

use std::sync::Arc;

use tokio::sync::watch;

use crate::background::{self, Work};
use crate::basis::Basis;

pub async fn run(mut bases: watch::Receiver<Option<Arc<Basis>>>) {
    while bases.changed().await.is_ok() {
        let basis = bases.borrow_and_update().clone();
        let Some(basis) = basis.filter(|basis| !basis.forecast.is_tiny()) else { continue };
        let _ = background::run_supervised(Work::Upkeep, move || {
            basis.refresh_usual_night();
            let (results, live) = (Arc::clone(&basis.results), Arc::clone(&basis.forecast));
            let (models, preparation) = (basis.models.clone(), basis.preparation.clone());
            drop(basis);
            results.remedies.search_prepared(live, &models, preparation);
        })
        .await;
        let latest = bases.borrow().clone();
        latest.inspect(|latest| latest.results.remedies.publish(&latest.forecast));
    }
}
