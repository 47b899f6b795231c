//! Decides what is wrong: a [`Situation`] goes in, and the alerts that fire come out. Nothing here
//! reads a clock or a database.
//!
//! A new kind of alert is a function that adds to a list, and a line in [`KINDS`].

#[macro_use]
mod words;

mod case;
mod cause;
mod crowding;
mod failures;
mod foresight;
mod logs;
mod misses;
mod omens;
mod passed_over;
mod risks;
mod service;
mod standings;
#[cfg(test)]
mod tests;
mod waits;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use landfall_alerting::{Alert, Firing, annotation, label};
use landfall_engine::Snapshot;
use landfall_scheduler::time::Moment;
use landfall_store::{Loss, Miss, PassedOver, Setback, Sighting};

use self::case::Case;
pub use self::case::{LAPSE_NOTICED, LATELY};
pub use self::risks::{Prospect, prospects};
pub use self::service::dispatch_paused;
pub use self::standings::{RootCause, Standing, Verdict, standings};
use self::words::Wording as _;
use crate::Outlook;
use crate::machines::Machines;

/// Each sees what those before it have raised.
const KINDS: &[fn(&Case<'_>, &mut Vec<Alert>)] = &[
    risks::at_risk,
    misses::missed,
    passed_over::passed_over,
    failures::blocked,
    failures::failed,
    omens::likely_to_fail,
    omens::suspiciously_fast,
    waits::slow,
    waits::not_started,
    waits::stuck,
    waits::backed_up,
    logs::matched,
    service::worker_lost,
    service::host_short,
    service::loop_crashed,
    service::dispatch_was_paused,
    service::forecast_stale,
    service::source_stale,
    service::publish_rejected,
];

/// Of one kind, owner and root cause. The last then stands for the rest too.
const MOST_ALIKE: usize = 100;

/// All that is known at the moment of `snapshot`.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub snapshot: &'a Snapshot,
    /// It may be of an older snapshot, with another plan.
    pub outlook: Option<&'a Outlook>,
    pub records: &'a Records,
    pub machines: &'a Machines,
    /// Why the project's files, as they are now, could not be published at all.
    pub rejection: Option<&'a str>,
    pub watching_since: Moment,
}

/// What the store knows. A snapshot lets go of runs that have ended.
#[derive(Debug, Default)]
pub struct Records {
    pub setbacks: Vec<Setback>,
    /// By workflow and task.
    pub later_successes: HashMap<(String, String), Moment>,
    pub misses: Vec<Miss>,
    pub passed_over: Vec<PassedOver>,
    pub losses: Vec<Loss>,
    pub sightings: Vec<Sighting>,
}

/// Carries from one decision to the next what is firing, which is also all that hysteresis needs.
#[derive(Default)]
pub struct Judge {
    /// By fingerprint.
    firing: HashMap<String, Firing>,
    /// Since when each condition that must last a while has held, by its alert's fingerprint.
    lasting: HashMap<String, Moment>,
    /// When each alert that must be heard before it ends was first raised, by its fingerprint.
    first_raised: HashMap<String, Moment>,
    /// Until when each set of alike alerts may have had some that were only counted, and so not stored.
    flooded_until: HashMap<Likeness, Moment>,
}

impl Judge {
    /// Goes on from what this leader or an earlier one last stated. Those in `ended` have had
    /// their turn, and are not raised again.
    pub fn restore(firing: Vec<Firing>, ended: Vec<(Alert, Range<Moment>)>) -> Self {
        let (mut first_raised, mut ends) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (alert, span) in ended {
            first_raised.insert(alert.fingerprint(), span.start);
            ends.entry(likeness(&alert)).or_default().push(span.end);
        }
        let floods = ends.into_iter().filter_map(|(likeness, mut ends)| {
            ends.sort();
            Some((likeness, ends[ends.len().checked_sub(MOST_ALIKE)?]))
        });
        let firing = firing.into_iter().map(|it| (it.alert.fingerprint(), it)).collect();
        Self { firing, lasting: HashMap::new(), first_raised, flooded_until: floods.collect() }
    }

    /// The alerts that fire, and the outcomes of those that have just ended.
    pub fn decide(&mut self, situation: Situation<'_>) -> Vec<Alert> {
        let (case, mut raised) = (Case::new(situation, self), Vec::new());
        KINDS.iter().for_each(|kind| kind(&case, &mut raised));
        let (now, keep_firing) = (case.now, case.settings.keep_firing);
        (self.lasting, self.first_raised) = case.into_starts();

        let (mut firing, mut stated) = (HashMap::new(), Vec::new());
        for (fingerprint, alert) in self.capped(raised) {
            let earlier = self.firing.remove(&fingerprint);
            if alert.annotation(annotation::OUTCOME).is_none() {
                let since = earlier.map_or(now, |earlier| earlier.since);
                firing.insert(fingerprint, Firing { alert: alert.clone(), since });
            }
            stated.push(alert);
        }
        // What grew too old while nobody watched must not be told as a recovery.
        let gone = std::mem::replace(&mut self.firing, firing).into_values();
        let old = gone.filter(|it| it.since + keep_firing + LAPSE_NOTICED <= now);
        let lapsing = old.filter(|it| failures::can_lapse(&it.alert));
        stated.extend(lapsing.map(|it| it.alert.lapsed()));
        stated
    }

    /// Each with its fingerprint. Those that fire already keep their places.
    fn capped(&self, raised: Vec<Alert>) -> Vec<(String, Alert)> {
        let mut seen = HashSet::new();
        let all = raised.into_iter().map(|alert| (alert.fingerprint(), alert));
        let mut all: Vec<_> = all.filter(|(it, _)| seen.insert(it.clone())).collect();
        all.sort_by_cached_key(|(it, _)| (!self.firing.contains_key(it), it.clone()));
        let (mut kept, mut groups) = (Vec::<(String, Alert)>::new(), HashMap::new());
        for (fingerprint, alert) in all {
            if alert.annotation(annotation::OUTCOME).is_some() {
                kept.extend(self.firing.contains_key(&fingerprint).then_some((fingerprint, alert)));
                continue;
            }
            let (count, last) = groups.entry(likeness(&alert)).or_insert((0, 0));
            *count += 1;
            if *count <= MOST_ALIKE {
                *last = kept.len();
                kept.push((fingerprint, alert));
            }
        }
        for (count, last) in groups.into_values().filter(|(count, _)| *count > MOST_ALIKE) {
            let annotations = &mut kept[last].1.annotations;
            annotations.insert(annotation::COUNT.to_owned(), (count - MOST_ALIKE + 1).to_string());
        }
        kept.sort_by(|one, other| one.0.cmp(&other.0));
        kept
    }
}

/// What alike alerts share.
type Likeness = [Option<String>; 3];

fn likeness(alert: &Alert) -> Likeness {
    [label::NAME, label::OWNER, label::ROOT_CAUSE].map(|name| alert.label(name).map(str::to_owned))
}
