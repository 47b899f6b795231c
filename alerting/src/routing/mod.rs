//! Routing: alerts, routes, silences and the time go in, and notifications come out.

mod groups;
mod incidents;
mod matcher;
mod member;
mod muting;
mod route;
mod targets;
mod tracked;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use landfall_model::time::Moment;

use self::groups::Groups;
pub use self::matcher::{BadMatcher, Matcher};
pub use self::muting::{Muting, Silence};
pub use self::route::{Escalation, GroupBy, Grouping, Route};
pub use self::targets::{Target, Via};
pub use self::tracked::{Briefing, NotifiedContact, Stage, Tracked};
use crate::alert::short_hash;
use crate::{Addressee, Alert, Config, Firing, Labels, Notification, Reason, annotation};

/// Longer label and annotation values are truncated.
const MAX_VALUE_BYTES: usize = 4000;

/// The open alerts, and who has been notified of each.
#[derive(Debug, Default)]
pub struct Router {
    /// By id.
    open: BTreeMap<String, Tracked>,
    /// The id of each open alert, by its fingerprint.
    ids: HashMap<String, String>,
    changed: BTreeSet<String>,
    closed: Vec<Tracked>,
}

impl Router {
    /// Restores the router from the open records returned by [`Router::take_changes`].
    pub fn restore(open: impl IntoIterator<Item = Tracked>) -> Self {
        let open: BTreeMap<_, _> =
            open.into_iter().map(|tracked| (tracked.id.clone(), tracked)).collect();
        let ids = open
            .values()
            .map(|tracked| (tracked.alert.fingerprint(), tracked.id.clone()))
            .collect();
        Self { open, ids, ..Self::default() }
    }

    /// Sets the complete set of firing alerts, and resolves all others.
    pub fn set_firing(&mut self, alerts: Vec<Alert>, now: Moment) {
        let (mut firing, mut outcomes) = (HashMap::new(), HashMap::new());
        let mut replaced = HashSet::new();
        let mut alerts: Vec<Alert> = alerts.into_iter().map(normalized).collect();
        // Among alerts with the same fingerprint, the most severe wins.
        alerts.sort_by_cached_key(|alert| (alert.severity(), alert.level()));
        for alert in alerts {
            let earlier = alert.annotation(annotation::REPLACES);
            replaced.extend(earlier.map(|name| alert.fingerprint_as(name)));
            if alert.annotation(annotation::OUTCOME).is_some() {
                outcomes.insert(alert.fingerprint(), alert);
            } else {
                firing.insert(alert.fingerprint(), alert);
            }
        }
        let mut added = Vec::new();
        for (fingerprint, id) in &self.ids {
            let Some(tracked) = self.open.get_mut(id) else { continue };
            match firing.remove(fingerprint) {
                Some(alert) if alert == tracked.alert && tracked.ended_at.is_none() => continue,
                Some(alert) if has_recurred(&tracked.alert, &alert) => {
                    added.push(tracked.recur(alert, now));
                }
                Some(alert) => tracked.update(alert),
                None if tracked.ended_at.is_some() => continue,
                None => {
                    tracked.ended_at = Some(now.max(tracked.since));
                    tracked.replaced = replaced.contains(fingerprint);
                    if let Some(last) = outcomes.remove(fingerprint) {
                        tracked.alert.annotations = last.annotations;
                    }
                }
            }
            self.changed.insert(id.clone());
        }
        self.close_finished();
        added.extend(firing.into_values().map(|alert| Tracked::new(alert, now)));
        for tracked in added {
            self.ids.insert(tracked.alert.fingerprint(), tracked.id.clone());
            self.changed.insert(tracked.id.clone());
            self.open.insert(tracked.id.clone(), tracked);
        }
    }

    /// Returns the due notifications, most severe first. Each is returned once.
    pub fn decide(&mut self, config: &Config, muting: &Muting, now: Moment) -> Vec<Notification> {
        let mut groups = Groups::new(config, muting, now);
        self.open.values().for_each(|tracked| groups.add(tracked));
        let mut notifications = Vec::new();
        for (notification, briefings) in groups.due() {
            for (entry, briefing) in notification.alerts.iter().zip(briefings) {
                // A notification that people do not get must not delay their next reminder.
                if (entry.news.is_some() || briefing.is_some())
                    && let Some(tracked) = self.open.get_mut(&entry.id)
                {
                    tracked.record_notified(&notification.to, entry, briefing, now);
                    self.changed.insert(entry.id.clone());
                }
            }
            notifications.push(notification);
        }
        self.close_finished();
        notifications.sort_by_cached_key(|notification| {
            std::cmp::Reverse(notification.alerts.iter().map(|entry| entry.alert.severity()).max())
        });
        notifications
    }

    /// Returns the records changed since the last call. Store them with their deliveries.
    pub fn take_changes(&mut self) -> Vec<Tracked> {
        let changed = std::mem::take(&mut self.changed);
        let open = changed.iter().filter_map(|id| self.open.get(id)).cloned();
        self.closed.drain(..).chain(open).collect()
    }

    pub fn firing(&self) -> Vec<Firing> {
        let firing = self.open.values().filter(|tracked| tracked.ended_at.is_none());
        firing
            .map(|tracked| Firing { alert: tracked.alert.clone(), since: tracked.since })
            .collect()
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    /// Returns the firing alerts that a contact knows of, for a channel that needs refreshes.
    pub fn reminder(&self, to: &Addressee) -> Option<Notification> {
        let known = self
            .open
            .values()
            .filter(|tracked| tracked.ended_at.is_none() && tracked.notified_contact(to).is_some());
        let alerts: Vec<_> =
            known.map(|tracked| tracked.entry(Some(Reason::Repeat), None)).collect();
        let (key, group) = (short_hash(["reminder", &to.to_string()]), Labels::new());
        let notification =
            Notification { key, to: to.clone(), reason: Reason::Repeat, group, alerts };
        (!notification.alerts.is_empty()).then_some(notification)
    }

    fn close_finished(&mut self) {
        for (_, tracked) in self.open.extract_if(.., |_, tracked| !tracked.is_open()) {
            self.ids.remove(&tracked.alert.fingerprint());
            self.closed.push(tracked);
        }
    }
}

fn has_recurred(earlier: &Alert, later: &Alert) -> bool {
    let [earlier, later] = [earlier, later].map(|alert| alert.annotation(annotation::OCCURRENCE));
    earlier.zip(later).is_some_and(|(earlier, later)| earlier != later)
}

fn normalized(mut alert: Alert) -> Alert {
    for pairs in [&mut alert.labels, &mut alert.annotations] {
        if pairs.values().any(|value| value.is_empty() || value.len() > MAX_VALUE_BYTES) {
            Arc::make_mut(pairs).retain(|_, value| {
                value.truncate(value.floor_char_boundary(MAX_VALUE_BYTES));
                !value.is_empty()
            });
        }
    }
    alert
}
