//! Which coming ticks a plan holds, and so how long it can be used.

use std::collections::HashSet;

use landfall_scheduler::instance_graph::PlannedRun;
use landfall_scheduler::time::{Millis, Moment};

use super::Ledger;
use crate::Mode;

/// A plan reaches this much past the horizon, and is built anew after as long.
const LIFETIME: Millis = Millis::hours(1);
/// How soon a workflow that had no room for a tick is looked at again.
const LIFETIME_WHEN_BEHIND: Millis = Millis::seconds(15);
/// Of one workflow's coming ticks, at most so many are planned, with at most so many instances.
const MOST_TICKS: usize = 200;
const MOST_INSTANCES: usize = 20_000;
/// The same, for all workflows together that tick more than once a day.
const MOST_FREQUENT_INSTANCES: usize = 400_000;

pub(super) struct Outlook {
    pub coming: Vec<PlannedRun>,
    /// Workflows that are paused or have no room, whose ticks cannot be counted on.
    pub held: HashSet<String>,
    /// Before this, no tick comes that was left out.
    pub expires: Moment,
}

impl Outlook {
    pub fn of(ledger: &Ledger, now: Moment) -> Self {
        let settings = ledger.engine.settings();
        let lifetime = settings.horizon.clamp(LIFETIME_WHEN_BEHIND, LIFETIME);
        let (mut coming, mut held, mut expires) = (Vec::new(), HashSet::new(), now + lifetime);
        let current = ledger.current.iter().filter(|_| settings.mode == Mode::Service);
        let workflows = current.flat_map(|it| it.versions.values()).map(|it| &it.workflow);
        let frequent = workflows.clone().filter(|it| !it.timetable.at_most_daily());
        let frequent_tasks: usize = frequent.map(|it| it.tasks.len()).sum();
        let most_of_any = (MOST_FREQUENT_INSTANCES / frequent_tasks.max(1)).clamp(2, MOST_TICKS);
        let rooms = ledger.rooms();
        for workflow in workflows {
            let name = &workflow.name;
            if ledger.is_paused(name) {
                held.insert(name.clone());
            } else if rooms[name] == 0 || ledger.is_behind(workflow, now) {
                held.insert(name.clone());
                expires = expires.min(now + LIFETIME_WHEN_BEHIND);
            } else {
                let most = (MOST_INSTANCES / workflow.tasks.len().max(1)).clamp(2, most_of_any);
                let ticks = ledger.outstanding(workflow, now, now + settings.horizon + lifetime);
                let ticks: Vec<_> = ticks.take(most).collect();
                if ticks.len() == most {
                    expires = expires.min(ticks[most / 2].at);
                }
                coming.extend(ticks.into_iter().map(|tick| PlannedRun::scheduled(workflow, tick)));
            }
        }
        Self { coming, held, expires }
    }
}
