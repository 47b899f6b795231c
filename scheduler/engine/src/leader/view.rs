//! The live state as a standby computes it from the store.

use std::time::Instant;

use landfall_model::time::Millis;
use landfall_store::{LastKeys, RunKey, Term};

use super::SchedulerState;
use super::active_plan::CycleContext;
use super::planner::Planner;
use crate::error::Result;
use crate::snapshot::StandbyView;
use crate::{Engine, Role, Snapshot, now};

/// How long a view is cached if nothing is committed and nothing in it falls due.
const CACHE_TTL: Millis = Millis::seconds(10);
/// A view is cached for this multiple of its build time, however busy the leader is.
const REBUILD_BACKOFF_FACTOR: u32 = 4;

impl Engine {
    /// Returns the leader's snapshot or, on a standby, a read-only one built from the store. `None`
    /// if there is no release, or if this node is a stalled leader.
    pub async fn view(&self) -> Result<Option<Snapshot>> {
        if self.store().is_embedded() || self.health().role == Role::Leader {
            self.shared.view.lock().await.take();
            return Ok(self.snapshot().await);
        }
        StandbyView::snapshot(self, &mut *self.shared.view.lock().await).await
    }
}

impl StandbyView {
    /// Returns the cached snapshot in `last`, or rebuilds it. `None` if there is no release.
    async fn snapshot(engine: &Engine, last: &mut Option<Self>) -> Result<Option<Snapshot>> {
        let (began, now, store) = (Instant::now(), now(), engine.store());
        let (revision, records) = (store.lease().await?.revision, store.workers().await?);
        let workers: Vec<_> =
            records.iter().map(|worker| (worker.name.clone(), worker.accepts_work())).collect();
        if let Some(view) = last {
            let due = view.snapshot.dispatcher.next_wake().is_some_and(|due| due <= now);
            let is_same = (view.revision, &view.workers) == (revision, &workers);
            if began < view.cached_until || (is_same && !due && now - view.snapshot.at < CACHE_TTL)
            {
                return Ok(Some(Snapshot { at: now, ..view.snapshot.clone() }));
            }
        }
        let (mut scheduler, priorities) =
            (SchedulerState::load(engine, LastKeys::default()).await?, engine.priorities());
        let context = CycleContext {
            now,
            leading_since: now,
            last_inherited_run: RunKey::default(),
            workers: &records,
            priorities: priorities.as_deref(),
        };
        let Some(mut plan) = Planner::default().plan(&mut scheduler, &context).await? else {
            return Ok(None);
        };
        // The leader is about to make the same decisions, so they are not applied here.
        plan.decide(&scheduler, &context);
        let snapshot = plan.snapshot(&scheduler, now, Term::NONE);
        let cached_until = began + began.elapsed() * REBUILD_BACKOFF_FACTOR;
        *last = snapshot.clone().map(|snapshot| Self { snapshot, revision, workers, cached_until });
        Ok(snapshot)
    }
}
