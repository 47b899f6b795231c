//! Which coming ticks a plan holds, and so how long it can be used.

use std::collections::{BTreeMap, HashSet};

use landfall_scheduler::instance_graph::PlannedRun;
use landfall_scheduler::time::{Millis, Moment};

use super::Ledger;
use crate::{ComingTicks, Mode};

/// A plan reaches this much past the horizon, and is built anew after as long.
const LIFETIME: Millis = Millis::hours(1);
/// How soon a workflow that had no room for a tick is looked at again.
const LIFETIME_WHEN_BEHIND: Millis = Millis::seconds(15);

pub(super) struct Outlook {
    pub coming: Vec<PlannedRun>,
    /// The first tick that did not fit, of each workflow that has one.
    pub left_out: BTreeMap<String, Moment>,
    /// Workflows that are paused or have no room, whose ticks cannot be counted on.
    pub held: HashSet<String>,
    /// Before this, no tick comes that was left out.
    pub expires: Moment,
}

impl Outlook {
    pub fn of(ledger: &Ledger, now: Moment) -> Self {
        let settings = ledger.engine.settings();
        let lifetime = settings.horizon.clamp(LIFETIME_WHEN_BEHIND, LIFETIME);
        let (mut ticking, mut held, mut expires) = (Vec::new(), HashSet::new(), now + lifetime);
        let current = ledger.current.iter().filter(|_| settings.mode == Mode::Service);
        let versions = current.flat_map(|current| current.versions.values());
        let rooms = ledger.rooms();
        for workflow in versions.map(|version| &version.workflow) {
            let name = &workflow.name;
            if ledger.is_paused(name) {
                held.insert(name.clone());
            } else if rooms[name] == 0 || ledger.is_behind(workflow, now) {
                held.insert(name.clone());
                expires = expires.min(now + LIFETIME_WHEN_BEHIND);
            } else {
                let ticks = ledger.outstanding(workflow, now, now + settings.horizon + lifetime);
                ticking.push((workflow, ticks));
            }
        }
        let ComingTicks { runs, left_out, half_used_at } = ComingTicks::fit(ticking);
        Self { coming: runs, left_out, held, expires: expires.min(half_used_at.unwrap_or(expires)) }
    }
}
