//! Deciding: alerts, routes, silences and the time go in, and notices come out.

mod groups;
mod matcher;
mod tracked;
mod tree;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use landfall_scheduler::time::Moment;

use self::groups::Groups;
pub use self::matcher::{BadMatcher, Matcher};
pub use self::tracked::{Told, Tracked};
pub use self::tree::{GroupBy, Pace, Route, Target, Via};
use crate::alert::short_hash;
use crate::{Addressee, Alert, Config, Firing, Labels, Notice, Reason, annotation};

/// Longer labels and annotations are cut, in bytes.
const LONGEST_VALUE: usize = 4000;

/// The open alerts, and who has been told what.
#[derive(Debug, Default)]
pub struct Router {
    /// By id.
    open: BTreeMap<String, Tracked>,
    /// The id of each open alert, by its fingerprint.
    ids: HashMap<String, String>,
    changed: BTreeSet<String>,
    closed: Vec<Tracked>,
}

/// What people have asked not to hear.
#[derive(Clone, Debug, Default)]
pub struct Muting {
    pub silences: Vec<Silence>,
    /// Who acknowledged each alert, by its id.
    pub acknowledged: HashMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Silence {
    pub id: i64,
    pub matchers: Vec<Matcher>,
    pub starts_at: Moment,
    pub ends_at: Moment,
}

impl Muting {
    pub fn silencing(&self, alert: &Alert, now: Moment) -> impl Iterator<Item = &Silence> {
        self.silences.iter().filter(move |silence| {
            (silence.starts_at..silence.ends_at).contains(&now)
                && silence.matchers.iter().all(|matcher| matcher.matches(&alert.labels))
        })
    }
}

impl Router {
    /// Goes on from the open records that [`Router::take_changes`] gave.
    pub fn restore(open: impl IntoIterator<Item = Tracked>) -> Self {
        let open: BTreeMap<_, _> = open.into_iter().map(|it| (it.id.clone(), it)).collect();
        let ids = open.values().map(|it| (it.alert.fingerprint(), it.id.clone())).collect();
        Self { open, ids, ..Self::default() }
    }

    /// Takes the whole set of alerts that are firing. Any other has ended.
    pub fn state(&mut self, alerts: Vec<Alert>, now: Moment) {
        let (mut firing, mut outcomes) = (HashMap::new(), HashMap::new());
        let mut replaced = HashSet::new();
        let mut alerts: Vec<Alert> = alerts.into_iter().map(tidied).collect();
        // Of two with one identity, the worse is kept.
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
        for (fingerprint, id) in &self.ids {
            let Some(tracked) = self.open.get_mut(id) else { continue };
            match firing.remove(fingerprint) {
                Some(alert) if alert == tracked.alert && tracked.ended_at.is_none() => continue,
                Some(alert) => tracked.restate(alert),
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
        for (fingerprint, alert) in firing {
            let tracked = Tracked::new(alert, now);
            self.ids.insert(fingerprint, tracked.id.clone());
            self.changed.insert(tracked.id.clone());
            self.open.insert(tracked.id.clone(), tracked);
        }
        self.close_finished();
    }

    /// The notices that are due, the most severe first. Each is given once.
    pub fn decide(&mut self, config: &Config, muting: &Muting, now: Moment) -> Vec<Notice> {
        let mut groups = Groups::new(config, muting, now);
        self.open.values().for_each(|tracked| groups.add(tracked));
        let mut notices = groups.due();
        for notice in &notices {
            // People do not get such a notice, so it must not put off their next reminder.
            let is_unseen = notice.reason == Reason::Replaced;
            for entry in notice.alerts.iter().filter(|entry| entry.news.is_some() || !is_unseen) {
                if let Some(tracked) = self.open.get_mut(&entry.id) {
                    tracked.note_told(&notice.to, now);
                    self.changed.insert(entry.id.clone());
                }
            }
        }
        self.close_finished();
        notices.sort_by_cached_key(|notice| {
            std::cmp::Reverse(notice.alerts.iter().map(|entry| entry.alert.severity()).max())
        });
        notices
    }

    /// The records that have changed since the last call. Store them with the notices' deliveries.
    pub fn take_changes(&mut self) -> Vec<Tracked> {
        let changed = std::mem::take(&mut self.changed);
        let open = changed.iter().filter_map(|id| self.open.get(id)).cloned();
        self.closed.drain(..).chain(open).collect()
    }

    pub fn firing(&self) -> Vec<Firing> {
        let firing = self.open.values().filter(|tracked| tracked.ended_at.is_none());
        firing.map(|it| Firing { alert: it.alert.clone(), since: it.since }).collect()
    }

    /// Whether [`Router::decide`] has nothing to decide on.
    pub fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    /// All that fires of what a contact has been told, for a channel that forgets.
    pub fn reminder(&self, to: &Addressee) -> Option<Notice> {
        let known =
            self.open.values().filter(|it| it.ended_at.is_none() && it.told_to(to).is_some());
        let alerts: Vec<_> = known.map(|it| it.entry(Some(Reason::Repeat), None)).collect();
        let (key, group) = (short_hash(["reminder", &to.to_string()]), Labels::new());
        let notice = Notice { key, to: to.clone(), reason: Reason::Repeat, group, alerts };
        (!notice.alerts.is_empty()).then_some(notice)
    }

    fn close_finished(&mut self) {
        for (_, tracked) in self.open.extract_if(.., |_, tracked| !tracked.is_open()) {
            self.ids.remove(&tracked.alert.fingerprint());
            self.closed.push(tracked);
        }
    }
}

fn tidied(mut alert: Alert) -> Alert {
    for pairs in [&mut alert.labels, &mut alert.annotations] {
        pairs.retain(|_, value| {
            value.truncate(value.floor_char_boundary(LONGEST_VALUE));
            !value.is_empty()
        });
    }
    alert
}
