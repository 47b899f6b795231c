//! A node's health, and where its releases come from.

use std::collections::BTreeMap;

use landfall_engine::{LoopState, now};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::policy::{Anyone, Viewer};
use crate::{AppError, Call, Result, Source};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Health {
    /// `ok`, or `degraded` while a background loop is restarting or failing.
    pub status: String,
    /// Each loop's state: `running`, `restarting` or `failing`.
    pub loops: BTreeMap<String, String>,
}

pub async fn get_health(call: &Call<Anyone>) -> Result<Health> {
    if call.engine().problem(now()).is_some() {
        // The cause may name files and hosts, and this needs no token. It is marked as reported,
        // since each probe of an unhealthy node would otherwise log a line.
        let error = AppError::unavailable("no progress; `landfall status` gives the cause");
        return Err(AppError { is_reported: true, ..error });
    }
    let loops = call.engine().supervisor().loops();
    let is_ok = loops.values().all(|health| health.state() == LoopState::Running);
    let loops = loops.into_iter().map(|(name, health)| (name, health.state().word().to_owned()));
    let status = if is_ok { "ok" } else { "degraded" }.to_owned();
    Ok(Health { status, loops: loops.collect() })
}

/// Returns why this node is making no progress, if it is not.
pub fn progress_problem(call: &Call<Viewer>) -> Option<String> {
    call.engine().health().problem(now()).map(|problem| call.view().text(&problem))
}

pub fn release_source(call: &Call<Viewer>) -> Source {
    call.settings.source
}
