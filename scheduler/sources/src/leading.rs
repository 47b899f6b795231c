//! Runs a loop on the leader only.

use landfall_engine::{Engine, Role};

/// Starts `work` each time this node becomes the leader, and drops it when the node no longer is.
pub(crate) async fn while_leading<F: Future<Output = ()>>(engine: &Engine, work: impl Fn() -> F) {
    let mut health = engine.health_changes();
    while health.wait_for(|health| health.role == Role::Leader).await.is_ok() {
        tokio::select! {
            () = work() => {}
            _ = health.wait_for(|health| health.role != Role::Leader) => {}
        }
    }
}
