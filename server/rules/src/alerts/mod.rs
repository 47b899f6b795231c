//! Alert rules: a [`RuleInput`] goes in, and the firing alerts come out. Nothing here reads a clock
//! or a database.
//!
//! To add a kind of alert, declare its title and sentences in `landfall_alerting::catalogue`. Then
//! write its function in the file for its subject, and list it in that file's `RULES`.

mod alert_ext;
mod evaluator;
mod input;

mod cause;
mod contention;
mod context;
mod failures;
mod logs;
mod misses;
mod predictions;
mod risks;
mod service;
mod skipped_ticks;
mod sla_status;
#[cfg(test)]
mod tests;
mod waits;
mod warnings;

use std::collections::HashMap;

use landfall_alerting::{Alert, Firing, annotation};

use self::alert_ext::AlertExt as _;
pub use self::context::EXPIRY_GRACE;
use self::context::{Rule, RuleContext};
pub use self::evaluator::RuleEvaluator;
pub use self::input::{Records, RuleInput};
pub use self::risks::{UpcomingSla, upcoming_slas};
pub use self::service::dispatch_paused;
pub use self::sla_status::{RootCause, SlaStatus, Verdict, sla_statuses};

/// Each rule sees the alerts that the rules before it have raised.
const RULES: &[&[Rule]] = &[
    risks::RULES,
    misses::RULES,
    skipped_ticks::RULES,
    failures::RULES,
    warnings::RULES,
    waits::RULES,
    logs::RULES,
    service::RULES,
];

impl RuleEvaluator {
    /// The alerts that fire, and the outcomes of those that have just ended.
    pub fn decide(&mut self, input: RuleInput<'_>) -> Vec<Alert> {
        let (context, mut raised) = (RuleContext::new(input, self), Vec::new());
        RULES.iter().copied().flatten().for_each(|rule| rule(&context, &mut raised));
        let (now, keep_firing) = (context.now, context.settings.keep_firing);
        (self.pending_since, self.first_raised) = context.into_timers();

        let (mut firing, mut alerts) = (HashMap::new(), Vec::new());
        for (fingerprint, alert) in self.capped(raised) {
            let earlier = self.firing.remove(&fingerprint);
            if alert.annotation(annotation::OUTCOME).is_none() {
                let since = earlier.map_or(now, |earlier| earlier.since);
                firing.insert(fingerprint, Firing { alert: alert.clone(), since });
            }
            alerts.push(alert);
        }
        // An alert that expired during an outage must not be reported as a recovery.
        let gone = std::mem::replace(&mut self.firing, firing).into_values();
        let old = gone.filter(|entry| entry.since + keep_firing + EXPIRY_GRACE <= now);
        let expiring = old.filter(|entry| failures::can_expire(&entry.alert));
        alerts.extend(expiring.map(|entry| entry.alert.expired()));
        alerts
    }
}
