//! What the alert rules read.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use landfall_engine::Snapshot;
use landfall_live::LiveForecast;
use landfall_model::time::Moment;
use landfall_store::{
    FailedInstance, FinishedInstance, Incident, LogMatchDetail, Repair, SkippedTicks, SlaMiss,
    VolumeAnomalyDetail, WorkerLosses,
};

use crate::service_health::ServiceHealth;

/// The state at the time of `snapshot`.
#[derive(Clone, Copy)]
pub struct RuleInput<'a> {
    pub snapshot: &'a Snapshot,
    /// May be based on an older snapshot, with another plan.
    pub live_forecast: Option<&'a LiveForecast>,
    pub records: &'a Records,
    pub health: &'a ServiceHealth,
    /// The error, if the project's current files could not be published.
    pub rejection: Option<&'a str>,
    pub watching_since: Moment,
}

/// Records from the store, since a snapshot drops runs that have ended.
#[derive(Debug, Default)]
pub struct Records {
    pub failed_instances: Vec<FailedInstance>,
    /// By workflow and task.
    pub later_successes: HashMap<(String, String), Moment>,
    pub misses: Vec<SlaMiss>,
    /// Each workflow whose SLAs a pause has waived, with the deadlines that this covers.
    pub waivers: Vec<(String, RangeInclusive<Moment>)>,
    /// The open incidents as stored, for what messages and acknowledgements have added to them.
    pub incidents: Vec<Incident>,
    pub finished: Vec<FinishedInstance>,
    pub repairs: Vec<Repair>,
    pub skipped_ticks: Vec<SkippedTicks>,
    pub losses: Vec<WorkerLosses>,
    pub log_matches: Vec<LogMatchDetail>,
    pub volume_anomalies: Vec<VolumeAnomalyDetail>,
}
