//! The live state as a node that does not lead works it out from the store.

use std::time::Instant;

use landfall_scheduler::time::Millis;
use landfall_store::{LastKeys, RunKey, Term};

use super::Ledger;
use super::office::Terms;
use super::planner::Planner;
use crate::error::Result;
use crate::{Engine, Snapshot, now};

/// While nothing is committed a view is used for this long, unless something in it falls due.
const LIFETIME: Millis = Millis::seconds(10);
/// However busy the leader is, making views takes at most one part in this many of the time.
const THRIFT: u32 = 4;

pub(crate) struct View {
    snapshot: Snapshot,
    revision: u64,
    workers: Vec<(String, bool)>,
    kept_until: Instant,
}

impl View {
    /// `None` while there is no release. `last` is reused if it can be, and otherwise replaced.
    pub async fn snapshot(engine: &Engine, last: &mut Option<Self>) -> Result<Option<Snapshot>> {
        let (began, now, store) = (Instant::now(), now(), engine.store());
        let (revision, records) = (store.lease().await?.revision, store.workers().await?);
        let workers: Vec<_> = records.iter().map(|it| (it.name.clone(), it.is_taking())).collect();
        if let Some(view) = last {
            let due = view.snapshot.dispatcher.next_wake().is_some_and(|due| due <= now);
            let is_same = (view.revision, &view.workers) == (revision, &workers);
            if began < view.kept_until || (is_same && !due && now - view.snapshot.at < LIFETIME) {
                return Ok(Some(Snapshot { at: now, ..view.snapshot.clone() }));
            }
        }
        let (mut ledger, priorities) =
            (Ledger::load(engine, LastKeys::default()).await?, engine.priorities());
        let terms = Terms {
            now,
            leading_since: now,
            inherited: RunKey::default(),
            workers: &records,
            priorities: priorities.as_deref(),
        };
        let Some(mut board) = Planner::default().plan(&mut ledger, &terms).await? else {
            return Ok(None);
        };
        // The leader is about to decide the same, so nothing is done about it here.
        board.decide(&ledger, &terms);
        let snapshot = board.snapshot(&ledger, now, Term::NONE);
        let kept_until = began + began.elapsed() * THRIFT;
        *last = snapshot.clone().map(|snapshot| Self { snapshot, revision, workers, kept_until });
        Ok(snapshot)
    }
}
