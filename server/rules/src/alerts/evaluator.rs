//! The state that the rules keep between evaluations, and the limit on similar alerts.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use landfall_alerting::{Alert, Firing, annotation, label};
use landfall_model::time::Moment;

/// The limit per kind, owner and root cause. The last alert also counts the rest.
const MAX_SIMILAR_ALERTS: usize = 100;

/// Evaluates the rules, and keeps the firing alerts between evaluations for hysteresis.
#[derive(Default)]
pub struct RuleEvaluator {
    /// By fingerprint.
    pub(super) firing: HashMap<String, Firing>,
    /// By fingerprint: when each pending alert's condition became true.
    pub(super) pending_since: HashMap<String, Moment>,
    /// When each alert that must be sent before it ends was first raised, by fingerprint.
    pub(super) first_raised: HashMap<String, Moment>,
    /// By similarity key: until when alerts may have been capped, and so not stored.
    pub(super) flooded_until: HashMap<SimilarityKey, Moment>,
}

impl RuleEvaluator {
    /// Resumes from the stored alerts. Those in `ended` are not raised again.
    pub fn restore(firing: Vec<Firing>, ended: Vec<(Alert, Range<Moment>)>) -> Self {
        let (mut first_raised, mut ends) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (alert, span) in ended {
            first_raised.insert(alert.fingerprint(), span.start);
            ends.entry(similarity_key(&alert)).or_default().push(span.end);
        }
        let floods = ends.into_iter().filter_map(|(key, mut ends)| {
            ends.sort();
            Some((key, ends[ends.len().checked_sub(MAX_SIMILAR_ALERTS)?]))
        });
        let firing = firing.into_iter().map(|entry| (entry.alert.fingerprint(), entry)).collect();
        Self {
            firing,
            pending_since: HashMap::new(),
            first_raised,
            flooded_until: floods.collect(),
        }
    }

    /// Deduplicates and caps alerts, preferring those already firing. Adds their fingerprints.
    pub(super) fn capped(&self, raised: Vec<Alert>) -> Vec<(String, Alert)> {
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
            let alert = &mut kept[last].1;
            *alert = std::mem::take(alert).with(annotation::COUNT, count - MAX_SIMILAR_ALERTS + 1);
        }
        kept.sort_by(|one, other| one.0.cmp(&other.0));
        kept
    }
}

type SimilarityKey = [Option<String>; 3];

pub fn similarity_key(alert: &Alert) -> SimilarityKey {
    [label::NAME, label::OWNER, label::ROOT_CAUSE].map(|name| alert.label(name).map(str::to_owned))
}
