//! How busy YARN is, as features of the tasks that run on it.

use std::collections::HashMap;
use std::time::Duration;

use landfall_connectors::ClusterLoad;
use landfall_engine::Snapshot;
use landfall_model::time::{Millis, Moment};
use tokio::time::timeout;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Each cluster is queried at most this often.
const CACHE_TTL: Millis = Millis::seconds(30);

/// Cached loads by connection name. `None` if the last request failed.
#[derive(Default)]
pub struct Clusters(HashMap<String, (Moment, Option<ClusterLoad>)>);

impl Clusters {
    pub async fn features(
        &mut self,
        name: &str,
        snapshot: &Snapshot,
        base: &std::path::Path,
    ) -> Option<[(String, String); 2]> {
        let earlier = self.0.get(name).copied();
        if earlier.is_none_or(|(at, _)| snapshot.at - at >= CACHE_TTL) {
            let reading = ClusterLoad::of(name, snapshot.project.connections.get(name)?, base);
            let load = timeout(REQUEST_TIMEOUT, reading)
                .await
                .unwrap_or(Err("no answer in 10 seconds".to_owned()));
            if let (Err(cause), None | Some((_, Some(_)))) = (&load, earlier) {
                tracing::warn!("cannot read the load of `{name}`: {cause}");
            }
            self.0.insert(name.to_owned(), (snapshot.at, load.ok()));
        }
        let load = self.0[name].1?;
        let features =
            [("yarn_load", load.utilization), ("yarn_pending", load.pending_applications)];
        Some(features.map(|(name, number)| (name.to_owned(), format!("{number:.3}"))))
    }
}
