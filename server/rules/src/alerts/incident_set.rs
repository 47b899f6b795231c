//! The recent incidents in memory, and which of their records have yet to be stored.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use landfall_alerting::catalogue;
use landfall_model::time::{Millis, Moment};
use landfall_store::{HeldUp, Incident, IncidentKey, IncidentKind};

use super::cause::{Cause, is_event};
use super::context::InstanceName;

/// A pool that is short of slots again after this long is another night's incident.
const LONGEST_GENERAL_INCIDENT: Millis = Millis::hours(20);

#[derive(Default)]
pub struct IncidentSet {
    all: BTreeMap<IncidentKey, Entry>,
    last: IncidentKey,
    open_by_root: HashMap<String, Vec<IncidentKey>>,
    by_instance: HashMap<InstanceName, Vec<IncidentKey>>,
    changed: BTreeSet<IncidentKey>,
    changed_rows: BTreeSet<(IncidentKey, InstanceName)>,
}

pub struct Entry {
    pub incident: Incident,
    pub held_up: BTreeMap<InstanceName, HeldUp>,
}

pub fn name_of(row: &HeldUp) -> InstanceName {
    (row.workflow.clone(), row.task.clone(), row.scheduled_at)
}

impl IncidentSet {
    /// `last` is the highest id that was ever used.
    pub fn restore(incidents: Vec<Incident>, held_up: Vec<HeldUp>, last: IncidentKey) -> Self {
        let entries = incidents
            .into_iter()
            .map(|incident| (incident.id, Entry { incident, held_up: BTreeMap::new() }));
        let mut set = Self { all: entries.collect(), last, ..Self::default() };
        for row in held_up {
            if let Some(entry) = set.all.get_mut(&row.incident) {
                entry.held_up.insert(name_of(&row), row);
            }
        }
        set.index();
        set
    }

    pub fn get(&self, id: IncidentKey) -> Option<&Entry> {
        self.all.get(&id)
    }

    /// Panics if the incident has been forgotten.
    pub fn incident(&self, id: IncidentKey) -> &Incident {
        &self.all[&id].incident
    }

    pub fn open(&self) -> impl Iterator<Item = &Entry> {
        self.all.values().filter(|entry| entry.incident.closed_at.is_none())
    }

    /// Newest first.
    pub fn open_with_root(&self, root: &str) -> impl Iterator<Item = &Incident> + use<'_> {
        let ids = self.open_by_root.get(root).into_iter().flatten().rev();
        ids.map(|&id| self.incident(id)).filter(|incident| incident.closed_at.is_none())
    }

    /// Returns an instance's rows with their incidents, newest first.
    pub fn rows_of<'a>(
        &'a self,
        name: &InstanceName,
    ) -> impl Iterator<Item = (&'a Incident, &'a HeldUp)> + use<'a> {
        self.by_instance.get_key_value(name).into_iter().flat_map(move |(name, ids)| {
            ids.iter().rev().map(move |id| (&self.all[id].incident, &self.all[id].held_up[name]))
        })
    }

    /// Returns the open incident that is holding an instance up.
    pub fn cause_of(&self, name: &InstanceName) -> Option<(&Incident, &HeldUp)> {
        self.rows_of(name).find(|(incident, row)| {
            row.is_cause && row.landed_at.is_none() && incident.closed_at.is_none()
        })
    }

    /// Returns the open incident of a cause, after opening it or bringing it up to date.
    pub fn open_for(&mut self, cause: &Cause, now: Moment) -> IncidentKey {
        let found = self.open_with_root(&cause.root).find(|incident| {
            let is_recent = now - incident.began_at < LONGEST_GENERAL_INCIDENT;
            incident.scheduled_at == cause.tick
                && match is_event(cause.kind) {
                    true => is_event(incident.kind),
                    false => incident.kind == cause.kind && (is_recent || cause.tick.is_some()),
                }
        });
        let Some(id) = found.map(|incident| incident.id) else { return self.add(cause, now) };
        self.change(id, |incident| {
            incident.run = cause.run.or(incident.run);
            // A growing delay is stored only in steps, to save writes.
            let step = Millis::minutes(1).min(Millis(incident.delay.0 / 10));
            let has_grown = incident.kind != IncidentKind::Failed
                && (cause.delay.0 - incident.delay.0) > step.0;
            // A task that has just been cleared has lost its diagnosis, which the incident keeps.
            let says_less = incident.kind == IncidentKind::Failed
                && cause.past_text.english == catalogue::did_fail(&cause.root).english;
            if (cause.kind == IncidentKind::Failed && !says_less) || has_grown {
                (incident.kind, incident.delay) = (cause.kind, incident.delay.max(cause.delay));
                incident.cause.clone_from(&cause.past_text.english);
                incident.cause_zh.clone_from(&cause.past_text.chinese);
            }
        });
        id
    }

    fn add(&mut self, cause: &Cause, now: Moment) -> IncidentKey {
        self.last = IncidentKey(self.last.0 + 1);
        let incident = Incident {
            id: self.last,
            kind: cause.kind,
            root: cause.root.clone(),
            scheduled_at: cause.tick,
            run: cause.run,
            owner: cause.owner.clone(),
            cause: cause.past_text.english.clone(),
            cause_zh: cause.past_text.chinese.clone(),
            delay: cause.delay,
            began_at: cause.began_at.unwrap_or(now),
            told_at: None,
            acknowledged_at: None,
            acknowledged_by: None,
            comments: String::new(),
            mended_at: None,
            mended_by: None,
            landed_at: None,
            closed_at: None,
        };
        self.all.insert(self.last, Entry { incident, held_up: BTreeMap::new() });
        self.open_by_root.entry(cause.root.clone()).or_default().push(self.last);
        self.changed.insert(self.last);
        self.last
    }

    pub fn change(&mut self, id: IncidentKey, change: impl FnOnce(&mut Incident)) {
        let Some(Entry { incident, .. }) = self.all.get_mut(&id) else { return };
        let before = incident.clone();
        change(incident);
        self.changed.extend((*incident != before).then_some(id));
    }

    /// Copies what messages and acknowledgements have written to a stored incident.
    pub fn copy_responses(&mut self, stored: &Incident) {
        let Some(Entry { incident, .. }) = self.all.get_mut(&stored.id) else { return };
        (incident.told_at, incident.acknowledged_at) = (stored.told_at, stored.acknowledged_at);
        incident.acknowledged_by.clone_from(&stored.acknowledged_by);
    }

    /// Adds a row, unless the incident has one for that instance.
    pub fn add_row(&mut self, row: HeldUp) {
        let (id, name) = (row.incident, name_of(&row));
        let Some(entry) = self.all.get_mut(&id).filter(|entry| !entry.held_up.contains_key(&name))
        else {
            return;
        };
        entry.held_up.insert(name.clone(), row);
        self.by_instance.entry(name.clone()).or_default().push(id);
        self.changed_rows.insert((id, name));
    }

    pub fn change_row(
        &mut self,
        id: IncidentKey,
        name: &InstanceName,
        change: impl FnOnce(&mut HeldUp),
    ) {
        let Some(row) = self.all.get_mut(&id).and_then(|entry| entry.held_up.get_mut(name)) else {
            return;
        };
        let before = row.clone();
        change(row);
        self.changed_rows.extend((*row != before).then(|| (id, name.clone())));
    }

    /// Makes the row's incident the cause for its instance, in place of any other. A warning that
    /// stands moves with it.
    pub fn charge(&mut self, mut row: HeldUp) {
        let (id, name) = (row.incident, name_of(&row));
        let earlier = self
            .rows_of(&name)
            .filter(|(_, earlier)| earlier.is_cause && earlier.landed_at.is_none());
        let earlier: Vec<_> =
            earlier.map(|(incident, earlier)| (incident.id, earlier.warned_at)).collect();
        for (other, warned_at) in earlier {
            row.warned_at = warned_at.or(row.warned_at);
            if other != id {
                self.change_row(other, &name, |moved| {
                    (moved.is_cause, moved.warned_at) = (false, None)
                });
            }
        }
        let HeldUp { run, deadline, warned_at, landed_at, .. } = row;
        self.add_row(row);
        self.change_row(id, &name, |own| {
            (own.is_cause, own.run, own.deadline) = (true, run, deadline.or(own.deadline));
            (own.warned_at, own.landed_at) = (warned_at, landed_at);
        });
    }

    /// Drops the incidents that closed before `cutoff`.
    pub fn forget(&mut self, cutoff: Moment) {
        let count = self.all.len();
        self.all.retain(|_, entry| entry.incident.closed_at.is_none_or(|at| at >= cutoff));
        if self.all.len() < count {
            self.index();
        }
    }

    /// Returns the records that have changed since the last call.
    pub fn take_changes(&mut self) -> (Vec<Incident>, Vec<HeldUp>) {
        let (changed, rows) =
            (std::mem::take(&mut self.changed), std::mem::take(&mut self.changed_rows));
        let incidents = changed.iter().filter_map(|id| Some(self.all.get(id)?.incident.clone()));
        let rows =
            rows.iter().filter_map(|(id, name)| self.all.get(id)?.held_up.get(name).cloned());
        (incidents.collect(), rows.collect())
    }

    fn index(&mut self) {
        (self.open_by_root, self.by_instance) = Default::default();
        for (&id, Entry { incident, held_up }) in &self.all {
            if incident.closed_at.is_none() {
                self.open_by_root.entry(incident.root.clone()).or_default().push(id);
            }
            for name in held_up.keys() {
                self.by_instance.entry(name.clone()).or_default().push(id);
            }
        }
    }
}
