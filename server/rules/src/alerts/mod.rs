//! Alert rules: a [`RuleInput`] goes in, and the firing alerts come out. Nothing here reads a clock
//! or a database.
//!
//! To add a kind of alert, declare its title and sentences in `landfall_alerting::catalogue`. Then
//! write its function in the file for its subject, and list it in that file's `RULES`.

mod alert_ext;
mod evaluator;
mod input;

mod briefing;
mod cause;
mod closing;
mod contention;
mod context;
mod estimate;
mod expected_runs;
mod failures;
mod incident_set;
mod incidents;
mod logs;
mod misses;
mod predictions;
mod remedy;
mod risks;
mod service;
mod setbacks;
mod skipped_ticks;
mod sla_status;
mod tables;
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
pub use self::incidents::Incidents;
pub use self::input::{Records, RuleInput};
pub use self::service::dispatch_paused;
pub use self::sla_status::{
    RootCause, SlaStatus, UpcomingSla, Verdict, sla_statuses, upcoming_slas,
};

/// The rules that do not read incidents.
const RULES: &[&[Rule]] =
    &[skipped_ticks::RULES, warnings::RULES, waits::RULES, logs::RULES, service::RULES];

impl RuleEvaluator {
    /// The alerts that fire, and the outcomes of those that have just ended. Store the changes
    /// to `incidents` before passing the alerts on.
    pub fn decide(&mut self, input: RuleInput<'_>, incidents: &mut Incidents) -> Vec<Alert> {
        let (context, mut raised) = (RuleContext::new(input, self), Vec::new());
        incidents.update(&context);
        // Each rule sees the alerts that the rules before it have raised.
        risks::at_risk(&context, incidents, &mut raised);
        misses::missed(&context, incidents, &mut raised);
        failures::blocked(&context, &mut raised);
        failures::failed(&context, incidents, &mut raised);
        waits::slow(&context, incidents, &mut raised);
        RULES.iter().copied().flatten().for_each(|rule| rule(&context, &mut raised));
        let briefed = raised.into_iter().map(|alert| {
            let earlier = self.firing.get(&alert.fingerprint()).map(|entry| &entry.alert);
            tables::name_tables(
                &context,
                incidents,
                briefing::brief(&context, incidents, alert, earlier),
            )
        });
        let raised = briefed.collect();
        let (now, keep_firing) = (context.now, context.settings.keep_firing);
        (self.pending_since, self.first_raised) = context.into_timers();

        let (mut firing, mut alerts) = (HashMap::new(), Vec::new());
        for (fingerprint, alert) in self.capped(raised) {
            let earlier = self.firing.remove(&fingerprint);
            // An unchanged alert keeps the copy that it shares with the router.
            let unchanged = earlier.as_ref().filter(|earlier| earlier.alert == alert);
            let alert = unchanged.map_or(alert, |earlier| earlier.alert.clone());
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
