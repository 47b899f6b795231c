//! The state of the whole service at a glance.

use std::collections::BTreeMap;

pub use landfall_engine::SlotUse;
use landfall_engine::{Role, now};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::releases::Release;
use super::sources::Source;
use super::workflows::Boost;
use crate::access::policy::Viewer;
use crate::{Call, Result};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub version: String,
    /// This node's role: `leader`, `standby`, `draining` or `stopped`.
    pub role: String,
    /// Why this node is making no progress, if so.
    pub problem: Option<String>,
    pub release: Option<Release>,
    /// Why the project's current files could not be published.
    pub unpublished: Option<String>,
    /// The project's time zone, used for all times in replies.
    pub timezone: String,
    pub workflows: usize,
    /// The names of paused workflows.
    pub paused: Vec<String>,
    pub open_runs: u64,
    /// The instances of open runs, counted by state.
    pub instances: BTreeMap<String, u64>,
    pub pools: Vec<SlotUse>,
    /// `*` stands for the slots that other queues share.
    pub queues: Vec<SlotUse>,
    pub boosts: Vec<Boost>,
    /// The other schedulers.
    pub sources: Vec<Source>,
    /// This node's background loops.
    #[serde(default)]
    pub loops: Vec<LoopStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LoopStatus {
    pub name: String,
    /// `running`, `restarting`, or `failing` if it crashes after each restart.
    pub state: String,
    /// The number of crashes since the process started.
    pub crashes: u64,
    pub last_crashed_at: Option<String>,
    pub last_error: Option<String>,
}

pub async fn get_status(call: &Call<Viewer>) -> Result<Status> {
    call.require_database().await?;
    let (status, view) = (call.engine().status().await?, call.view());
    let sources = Source::all(call).await?;

    let role = match status.health.role {
        Role::Standby => "standby",
        Role::Leader => "leader",
        Role::Draining => "draining",
        Role::Stopped => "stopped",
    };
    let boosts = status.boosts.into_iter().map(|boost| Boost {
        workflow: boost.workflow,
        task: boost.task,
        until: view.time(boost.until),
        created_by: boost.created_by,
    });
    let loops = call.engine().supervisor().loops().into_iter().map(|(name, health)| LoopStatus {
        name,
        state: health.state().word().to_owned(),
        crashes: health.crashes,
        last_crashed_at: health.last_crash.as_ref().map(|(at, _)| view.time(*at)),
        last_error: health.last_crash.map(|(_, message)| view.text(&message)),
    });
    Ok(Status {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        role: role.to_owned(),
        problem: call.engine().problem(now()).map(|problem| view.text(&problem)),
        release: status.release.map(|release| Release::of(release, &view)),
        unpublished: call.settings.rejection.borrow().as_deref().map(|reason| view.text(reason)),
        timezone: call.zone().iana_name().unwrap_or("UTC").to_owned(),
        workflows: status.workflows,
        paused: status.paused,
        open_runs: status.open_runs,
        instances: status.instances.iter().map(|(state, &n)| (state.to_string(), n)).collect(),
        pools: status.pools,
        queues: status.queues,
        boosts: boosts.collect(),
        sources,
        loops: loops.collect(),
    })
}
