//! Alert rules: a [`RuleInput`] goes in, and the firing alerts come out. Nothing here reads a clock
//! or a database.
//!
//! A new kind of alert is a function that adds to a list, and a line in [`RULES`].

#[macro_use]
mod words;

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

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use landfall_alerting::{Alert, Firing, annotation, label};
use landfall_engine::Snapshot;
use landfall_model::time::Moment;
use landfall_store::{FailedInstance, LogMatchDetail, SkippedTicks, SlaMiss, WorkerLosses};

pub use self::context::EXPIRY_GRACE;
use self::context::RuleContext;
pub use self::risks::{UpcomingSla, upcoming_slas};
pub use self::service::dispatch_paused;
pub use self::sla_status::{RootCause, SlaStatus, Verdict, sla_statuses};
use self::words::AlertExt as _;
use crate::service_health::ServiceHealth;
use landfall_live::LiveForecast;

/// Each rule sees the alerts that the rules before it have raised.
const RULES: &[fn(&RuleContext<'_>, &mut Vec<Alert>)] = &[
    risks::at_risk,
    misses::missed,
    skipped_ticks::skipped_ticks,
    failures::blocked,
    failures::failed,
    warnings::likely_to_fail,
    warnings::suspiciously_fast,
    waits::slow,
    waits::not_started,
    waits::stuck,
    waits::backed_up,
    logs::matched,
    service::worker_lost,
    service::host_low_on_resources,
    service::loop_crashed,
    service::dispatch_was_paused,
    service::forecast_stale,
    service::source_stale,
    service::publish_rejected,
];

/// The limit per kind, owner and root cause. The last alert also counts the rest.
const MAX_SIMILAR_ALERTS: usize = 100;

/// All that is known at the moment of `snapshot`.
#[derive(Clone, Copy)]
pub struct RuleInput<'a> {
    pub snapshot: &'a Snapshot,
    /// It may be of an older snapshot, with another plan.
    pub live_forecast: Option<&'a LiveForecast>,
    pub records: &'a Records,
    pub machines: &'a ServiceHealth,
    /// Why the project's files, as they are now, could not be published at all.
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
    pub skipped_ticks: Vec<SkippedTicks>,
    pub losses: Vec<WorkerLosses>,
    pub log_matches: Vec<LogMatchDetail>,
}

/// Evaluates the rules, and keeps the firing alerts between evaluations for hysteresis.
#[derive(Default)]
pub struct RuleEvaluator {
    /// By fingerprint.
    firing: HashMap<String, Firing>,
    /// Since when each condition that must last a while has held, by its alert's fingerprint.
    pending_since: HashMap<String, Moment>,
    /// When each alert that must be sent before it ends was first raised, by fingerprint.
    first_raised: HashMap<String, Moment>,
    /// Until when each set of alike alerts may have had some that were only counted, and so not stored.
    flooded_until: HashMap<SimilarityKey, Moment>,
}

impl RuleEvaluator {
    /// Resumes from the stored alerts. Those in `ended` are not raised again.
    pub fn restore(firing: Vec<Firing>, ended: Vec<(Alert, Range<Moment>)>) -> Self {
        let (mut first_raised, mut ends) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (alert, span) in ended {
            first_raised.insert(alert.fingerprint(), span.start);
            ends.entry(similarity_key(&alert)).or_default().push(span.end);
        }
        let floods = ends.into_iter().filter_map(|(similarity_key, mut ends)| {
            ends.sort();
            Some((similarity_key, ends[ends.len().checked_sub(MAX_SIMILAR_ALERTS)?]))
        });
        let firing = firing.into_iter().map(|entry| (entry.alert.fingerprint(), entry)).collect();
        Self {
            firing,
            pending_since: HashMap::new(),
            first_raised,
            flooded_until: floods.collect(),
        }
    }

    /// The alerts that fire, and the outcomes of those that have just ended.
    pub fn decide(&mut self, situation: RuleInput<'_>) -> Vec<Alert> {
        let (context, mut raised) = (RuleContext::new(situation, self), Vec::new());
        RULES.iter().for_each(|kind| kind(&context, &mut raised));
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

    /// Deduplicates and caps alerts, preferring those already firing. Adds their fingerprints.
    fn capped(&self, raised: Vec<Alert>) -> Vec<(String, Alert)> {
        let mut seen = HashSet::new();
        let all = raised.into_iter().map(|alert| (alert.fingerprint(), alert));
        let mut all: Vec<_> =
            all.filter(|(fingerprint, _)| seen.insert(fingerprint.clone())).collect();
        all.sort_by_cached_key(|(fingerprint, _)| {
            (!self.firing.contains_key(fingerprint), fingerprint.clone())
        });
        let (mut kept, mut groups) = (Vec::<(String, Alert)>::new(), HashMap::new());
        for (fingerprint, alert) in all {
            if alert.annotation(annotation::OUTCOME).is_some() {
                kept.extend(self.firing.contains_key(&fingerprint).then_some((fingerprint, alert)));
                continue;
            }
            let (count, last) = groups.entry(similarity_key(&alert)).or_insert((0, 0));
            *count += 1;
            if *count <= MAX_SIMILAR_ALERTS {
                *last = kept.len();
                kept.push((fingerprint, alert));
            }
        }
        for (count, last) in groups.into_values().filter(|(count, _)| *count > MAX_SIMILAR_ALERTS) {
            let annotations = &mut kept[last].1.annotations;
            annotations
                .insert(annotation::COUNT.to_owned(), (count - MAX_SIMILAR_ALERTS + 1).to_string());
        }
        kept.sort_by(|one, other| one.0.cmp(&other.0));
        kept
    }
}

type SimilarityKey = [Option<String>; 3];

fn similarity_key(alert: &Alert) -> SimilarityKey {
    [label::NAME, label::OWNER, label::ROOT_CAUSE].map(|name| alert.label(name).map(str::to_owned))
}
