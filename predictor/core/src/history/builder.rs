//! Gathers rows, in any order, into a [`History`].

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexSet;
use landfall_model::time::Moment;

use super::report::{HistoryError, Location, NoteKind, Problem, Report, quoted};
use super::{
    FeatureValue, History, Loaded, PastAttempt, PastInstance, PastRun, Row, TaskName, edges,
};

/// Builds a [`History`] from [`Row`]s in any order.
#[derive(Debug)]
pub struct HistoryBuilder {
    /// Interned strings. Until `finish`, other fields refer to a string by its position here.
    names: IndexSet<Arc<str>>,
    /// Workflow and name.
    tasks: IndexSet<(u32, u32)>,
    /// Tick, workflow and label.
    runs: IndexSet<(Moment, u32, u32)>,
    entries: Vec<Entry>,
    rows_pushed: u32,
    location: fn(u32) -> Location,
    pub(super) report: Report,
}

/// A row in its final layout, so that `finish` can renumber it in place.
#[derive(Debug)]
struct Entry {
    instance: PastInstance,
    attempt: u32,
    /// The source line or row number.
    origin: u32,
}

impl Default for HistoryBuilder {
    fn default() -> Self {
        Self::with_location(Location::Row)
    }
}

impl HistoryBuilder {
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn with_location(location: fn(u32) -> Location) -> Self {
        Self {
            names: IndexSet::new(),
            tasks: IndexSet::new(),
            runs: IndexSet::new(),
            entries: Vec::new(),
            rows_pushed: 0,
            location,
            report: Report::default(),
        }
    }

    /// Adds a row. Errors are reported by [`finish`](Self::finish).
    pub fn push(&mut self, row: &Row) {
        self.rows_pushed += 1;
        self.add(row, row.attempt.map_or(1, |attempt| attempt.number), self.rows_pushed);
    }

    /// `attempt` is passed separately because a file can list a retry that has not started.
    pub(super) fn add(&mut self, row: &Row, attempt: u32, origin: u32) {
        let problems = row.problems((self.location)(origin));
        if !problems.is_empty() {
            return problems.into_iter().for_each(|problem| self.report.problem(problem));
        }
        let workflow = self.intern(&row.workflow);
        let task = (workflow, self.intern(&row.task));
        let run = (row.scheduled_at, workflow, self.intern(&row.run));
        let mut upstream: Vec<_> = row.upstream.iter().map(|name| self.intern(name)).collect();
        upstream.sort_unstable();
        upstream.dedup();
        let mut features: Box<[_]> = row
            .features
            .iter()
            .map(|(name, value)| (self.intern(name), self.intern_value(value)))
            .collect();
        features.sort_unstable_by_key(|(name, _)| *name);
        let instance = PastInstance {
            run: self.runs.insert_full(run).0 as u32,
            task: self.tasks.insert_full(task).0 as u32,
            attempts: row.attempt.as_slice().into(),
            upstream: upstream.into(),
            pool: row.pool.as_ref().map(|pool| self.intern(pool)),
            deadline: row.deadline,
            row_count: row.row_count,
            features,
        };
        self.entries.push(Entry { instance, attempt, origin });
    }

    /// Groups the rows into instances and runs, and finds each instance's upstream.
    pub fn finish(mut self) -> Result<Loaded, HistoryError> {
        let mut history = History::default();
        self.sort_tasks_and_runs(&mut history);
        self.merge_attempts(&history);
        self.sort_pools_and_features(&mut history);

        let origins: Vec<_> = self.entries.iter().map(|entry| entry.origin).collect();
        history.instances = self.entries.into_iter().map(|entry| entry.instance).collect();
        history.instances.shrink_to_fit();
        let mut start = 0;
        for members in history.instances.chunk_by(|one, other| one.run == other.run) {
            let end = start + members.len() as u32;
            history.runs[members[0].run as usize].instances = start..end;
            start = end;
        }

        let location_of = |instance: usize| (self.location)(origins[instance]);
        edges::bind(&mut history, &self.names, &location_of, &mut self.report);
        report_mixed_features(&history, &location_of, &mut self.report);
        Ok(Loaded { notes: self.report.finish()?, history })
    }

    fn intern(&mut self, name: &str) -> u32 {
        let known = self.names.get_index_of(name);
        known.unwrap_or_else(|| self.names.insert_full(name.into()).0) as u32
    }

    fn intern_value(&mut self, value: &FeatureValue) -> FeatureValue {
        let FeatureValue::Category(category) = value else { return value.clone() };
        let position = self.intern(category);
        FeatureValue::Category(self.names[position as usize].clone())
    }

    fn sort_tasks_and_runs(&mut self, history: &mut History) {
        let (workflows, workflow_at) = self.sorted_names(self.tasks.iter().map(|task| task.0));
        let text = |name: u32| &*self.names[name as usize];
        let (tasks, task_at) = ranked(
            self.tasks.iter().map(|&(workflow, name)| (workflow_at[workflow as usize], text(name))),
        );
        let runs = self.runs.iter();
        let (runs, run_at) =
            ranked(runs.map(|&(tick, workflow, label)| {
                (tick, workflow_at[workflow as usize], text(label))
            }));

        history.workflows = workflows;
        history.tasks = tasks
            .into_iter()
            .map(|(workflow, name)| TaskName { workflow, name: name.into() })
            .collect();
        history.runs = runs
            .into_iter()
            .map(|(scheduled_at, workflow, label)| PastRun {
                workflow,
                label: label.into(),
                scheduled_at,
                instances: 0..0,
            })
            .collect();
        for Entry { instance, .. } in &mut self.entries {
            instance.task = task_at[instance.task as usize];
            instance.run = run_at[instance.run as usize];
        }
    }

    /// Merges all attempts of an instance into the entry of its first attempt.
    fn merge_attempts(&mut self, history: &History) {
        let instance_of = |entry: &Entry| (entry.instance.run, entry.instance.task);
        self.entries
            .sort_unstable_by_key(|entry| (instance_of(entry), entry.attempt, entry.origin));
        let location = self.location;
        for rows in self.entries.chunk_by_mut(|one, other| instance_of(one) == instance_of(other)) {
            if rows.len() == 1 {
                continue;
            }
            let mut attempts = Vec::new();
            for copies in rows.chunk_by(|one, other| one.attempt == other.attempt) {
                let first = &copies[0];
                for copy in &copies[1..] {
                    report_duplicate(first, copy, history, location, &mut self.report);
                }
                let Some(&attempt) = first.instance.attempts.first() else { continue };
                if attempts.last().is_some_and(|earlier| overlap(earlier, &attempt)) {
                    self.report.note(NoteKind::Overlap, location(first.origin), || {
                        let task = quoted(&history.full_name(first.instance.task));
                        let number = attempt.number;
                        format!("attempt {number} of {task} starts before the one before it ends")
                    });
                }
                attempts.push(attempt);
            }
            rows[0].instance.row_count = rows[rows.len() - 1].instance.row_count;
            rows[0].instance.attempts = attempts.into();
        }
        self.entries.dedup_by_key(|entry| instance_of(entry));
    }

    fn sort_pools_and_features(&mut self, history: &mut History) {
        let instances = || self.entries.iter().map(|entry| &entry.instance);
        let (pools, pool_at) = self.sorted_names(instances().filter_map(|instance| instance.pool));
        let (feature_names, feature_at) = self.sorted_names(
            instances().flat_map(|instance| &instance.features).map(|(name, _)| *name),
        );
        history.pools = pools;
        history.feature_names = feature_names;
        for Entry { instance, .. } in &mut self.entries {
            instance.pool = instance.pool.map(|pool| pool_at[pool as usize]);
            for (name, _) in &mut instance.features {
                *name = feature_at[*name as usize];
            }
            instance.features.sort_unstable_by_key(|(name, _)| *name);
        }
    }

    /// Returns the `used` strings, sorted, and a map from interned id to sorted position.
    fn sorted_names(&self, used: impl Iterator<Item = u32>) -> (Vec<String>, Vec<u32>) {
        let mut seen = vec![false; self.names.len()];
        let sorted: BTreeMap<_, _> = used
            .map(|name| name as usize)
            .filter(|&name| !std::mem::replace(&mut seen[name], true))
            .map(|name| (&*self.names[name], name))
            .collect();
        let mut positions = vec![0; self.names.len()];
        for (position, &name) in (0..).zip(sorted.values()) {
            positions[name] = position;
        }
        (sorted.into_keys().map(String::from).collect(), positions)
    }
}

/// Returns the sorted keys, and a map from original to sorted position.
fn ranked<Key: Ord>(keys: impl Iterator<Item = Key>) -> (Vec<Key>, Vec<u32>) {
    let mut keys: Vec<_> = keys.zip(0_usize..).collect();
    keys.sort_unstable();
    let mut positions = vec![0; keys.len()];
    for (position, (_, original)) in (0..).zip(&keys) {
        positions[*original] = position;
    }
    (keys.into_iter().map(|(key, _)| key).collect(), positions)
}

fn overlap(earlier: &PastAttempt, later: &PastAttempt) -> bool {
    later.timed && earlier.end.is_none_or(|end| end.at > later.started_at)
}

fn report_duplicate(
    first: &Entry,
    copy: &Entry,
    history: &History,
    location: fn(u32) -> Location,
    report: &mut Report,
) {
    let (here, there) = (location(copy.origin), location(first.origin));
    let (one, other) = (&first.instance, &copy.instance);
    let differences = [
        (one.attempts != other.attempts, "times or status"),
        (one.upstream != other.upstream, "upstream"),
        (one.pool != other.pool, "pool"),
        (one.deadline != other.deadline, "deadline"),
        (one.row_count != other.row_count, "rows written"),
        (one.features != other.features, "features"),
    ];
    let Some((_, difference)) = differences.iter().find(|(differs, _)| *differs) else {
        return report.note(NoteKind::Duplicate, here, || format!("repeats {there}; counted once"));
    };
    let cause = format!(
        "attempt {} of {} in this run is also on {there}, with different {difference}; \
         number retries in `attempt`, or tell runs apart in `run`",
        copy.attempt,
        quoted(&history.full_name(other.task)),
    );
    report.problem(Problem::at(here, cause));
}

/// Reports features that mix text and numbers, which usually means a unit or a placeholder.
fn report_mixed_features(
    history: &History,
    location_of: &dyn Fn(usize) -> Location,
    report: &mut Report,
) {
    let mut seen = vec![(false, None); history.feature_names.len()];
    for (position, instance) in history.instances.iter().enumerate() {
        for (name, value) in &instance.features {
            let (has_number, first_text) = &mut seen[*name as usize];
            match value {
                FeatureValue::Number(_) => *has_number = true,
                FeatureValue::Category(text) => *first_text = first_text.or(Some((position, text))),
            }
        }
    }
    for (name, seen) in history.feature_names.iter().zip(seen) {
        if let (true, Some((position, text))) = seen {
            report.note(NoteKind::MixedFeature, location_of(position), || {
                let (text, name) = (quoted(text), quoted(name));
                format!("{text} is read as a category, though feature {name} also has numbers")
            });
        }
    }
}
