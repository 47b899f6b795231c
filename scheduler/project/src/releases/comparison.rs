//! Compares two releases' definitions and files.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use landfall_scheduler::workflow::{Need, Task, Window, Workflow};
use landfall_spec::Action;
use similar::TextDiff;

use crate::{Project, SourceFile, Sources};

/// The size limits of a file that is diffed, and of all diffs together.
const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_DIFF_BYTES: usize = 4 << 20;
/// After this timeout, diffs are still correct but may not be minimal.
const DIFF_TIMEOUT: Duration = Duration::from_secs(2);

/// One side of a comparison.
#[derive(Clone, Copy)]
pub struct ReleaseView<'a> {
    pub sources: &'a Sources,
    /// The effective project, with the last good version of each invalid workflow.
    pub project: &'a Project,
}

/// Each list is in order of name, and holds only what differs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Comparison {
    /// The keys of `landfall.yaml` that differ. Changes to `defaults`, `vars` and `calendars`
    /// appear in the affected workflows.
    pub settings: Vec<&'static str>,
    pub workflows: Vec<WorkflowChange>,
    pub files: Vec<FileChange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Added,
    Removed,
    Changed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkflowChange {
    pub name: String,
    pub change: Change,
    /// The workflow-level keys that differ. Empty if it was added or removed.
    pub keys: Vec<&'static str>,
    pub tasks: Vec<TaskChange>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskChange {
    pub name: String,
    pub change: Change,
    /// The keys that differ, after defaults. Empty if the task was added or removed.
    pub keys: Vec<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileChange {
    pub path: String,
    pub change: Change,
    /// The new executable flag, if it changed.
    pub executable: Option<bool>,
    /// A unified diff. `None` if the file is binary or too large.
    pub diff: Option<String>,
}

impl Comparison {
    pub fn of(old: ReleaseView<'_>, new: ReleaseView<'_>) -> Self {
        let (one, other) = (&old.project.settings, &new.project.settings);
        let (before, after) = (&old.project.definitions, &new.project.definitions);
        let settings = differing([
            ("timezone", before.timezone == after.timezone),
            ("prioritize", before.prioritize == after.prioritize),
            ("pools", old.pools().eq(new.pools())),
            ("connections", old.project.connections == new.project.connections),
            ("tables", one.table_slas == other.table_slas),
            ("owners", one.owners == other.owners),
            ("retention", one.retention == other.retention),
            ("limits", one.limits == other.limits),
            ("alerting", one.alerting == other.alerting),
            ("sources", one.sources == other.sources),
            ("openlineage", one.openlineage == other.openlineage),
        ]);
        let workflows = paired(old.workflows(), new.workflows())
            .filter_map(|(name, sides)| workflow_change(name, sides, [old, new]));
        Self { settings, workflows: workflows.collect(), files: file_changes(old, new) }
    }
}

impl<'a> ReleaseView<'a> {
    /// Returns the workflows, except observed ones, which are not part of a release.
    fn workflows(self) -> impl Iterator<Item = (&'a str, &'a Workflow)> {
        let all = self.project.definitions.workflows.iter();
        all.filter(|(_, workflow)| workflow.observed.is_none())
            .map(|(name, workflow)| (name.as_str(), &**workflow))
    }

    /// Returns the pools, except those of observed sources, which are named `source/pool`.
    fn pools(self) -> impl Iterator<Item = (&'a String, &'a u32)> {
        let sources = &self.project.settings.sources;
        let is_observed =
            |name: &str| name.split_once('/').is_some_and(|parts| sources.contains_key(parts.0));
        self.project.definitions.pools.iter().filter(move |(name, _)| !is_observed(name))
    }
}

fn workflow_change(
    name: &str,
    sides: [Option<&Workflow>; 2],
    versions: [ReleaseView<'_>; 2],
) -> Option<WorkflowChange> {
    let [before, after] = sides.map(|side| {
        side.into_iter().flat_map(|workflow| &workflow.tasks).map(|task| (task.name.as_str(), task))
    });
    let tasks = paired(before, after).filter_map(|(name, tasks)| {
        let keys = match (sides, tasks) {
            ([Some(one), Some(other)], [Some(old), Some(new)]) => {
                Some(task_keys([one, other], [old, new], versions))
                    .filter(|keys| !keys.is_empty())?
            }
            _ => Vec::new(),
        };
        Some(TaskChange { name: name.to_owned(), change: change(tasks), keys })
    });
    let tasks: Vec<_> = tasks.collect();
    let mut keys = Vec::new();
    if let [Some(old), Some(new)] = sides {
        let [one, other] = versions
            .map(|version| version.project.details.get(name).map(|details| &details.description));
        let [old_secret, new_secret] = versions
            .map(|version| version.project.details.get(name).map(|own| &own.webhook_secret));
        keys = differing([
            ("description", one == other),
            ("owner", old.owner == new.owner),
            ("schedule", old.timetable == new.timetable),
            ("on", old.on == new.on && old_secret == new_secret),
            ("max_active_runs", old.max_active_runs == new.max_active_runs),
            ("catch_up", old.catch_up == new.catch_up),
            ("renamed_from", old.renamed_from == new.renamed_from),
        ]);
    }
    let differs = !keys.is_empty() || !tasks.is_empty();
    differs.then(|| WorkflowChange { name: name.to_owned(), change: change(sides), keys, tasks })
}

fn task_keys(
    [before, after]: [&Workflow; 2],
    [old, new]: [&Task; 2],
    versions: [ReleaseView<'_>; 2],
) -> Vec<&'static str> {
    let mut keys = Vec::new();
    if let [Some(one), Some(other)] =
        versions.map(|version| version.project.task(&before.name, &old.name))
    {
        // A workflow that is invalid runs with the files of its last good version.
        let is_kept = |version: &ReleaseView<'_>| {
            version.project.broken.iter().any(|file| file.workflow == after.name)
        };
        let has_same_file = match &other.action {
            Action::Sql(sql) if !versions.iter().any(is_kept) => {
                sql.file.as_ref().is_none_or(|path| {
                    let path = path.trim_start_matches("./");
                    versions[0].sources.get(path) == versions[1].sources.get(path)
                })
            }
            _ => true,
        };
        keys = differing([
            (other.action.key(), one.action == other.action && has_same_file),
            ("for_each", one.list == other.list),
            ("params", one.params == other.params),
            ("env", one.env == other.env),
            ("probes", one.probes == other.probes),
            ("on_volume_anomaly", one.on_volume_anomaly == other.on_volume_anomaly),
            ("memory_limit", one.memory_limit == other.memory_limit),
            ("description", one.description == other.description),
        ]);
    }
    let item_limit = |task: &Task| task.fan_out?.max_active_items;
    keys.extend(differing([
        ("needs", needs(before, old) == needs(after, new)),
        ("when", old.when == new.when),
        ("if", old.condition() == new.condition()),
        ("max_active_items", item_limit(old) == item_limit(new)),
        ("owner", old.owner == new.owner),
        ("pool", old.pools == new.pools),
        ("queue", old.queue == new.queue),
        ("priority", old.priority == new.priority),
        ("retries", old.retry.retries == new.retry.retries),
        ("retry_delay", old.retry.delay == new.retry.delay),
        ("retry_backoff", old.retry.backoff == new.retry.backoff),
        ("max_retry_delay", old.retry.max_delay == new.retry.max_delay),
        ("timeout", old.timeout == new.timeout),
        ("sla", old.sla == new.sla),
        ("rerun", old.rerun == new.rerun),
        ("renamed_from", old.renamed_from == new.renamed_from),
    ]));
    // Changed SQL has its own key, which explains the tables that changed with it.
    if keys.is_empty() {
        keys = differing([
            ("reads", old.lineage.reads == new.lineage.reads),
            ("writes", old.lineage.writes == new.lineage.writes),
        ]);
    }
    keys
}

/// Returns needs by name, since a task's index changes when another is inserted before it.
fn needs<'a>(workflow: &'a Workflow, task: &'a Task) -> HashSet<(&'a str, &'a str, Window)> {
    let named = task.needs.iter().map(|need| match need {
        Need::SameRun { task } => ("", workflow.tasks[*task].name.as_str(), Window::default()),
        Need::OtherRuns { workflow, task, window } => (workflow.as_str(), task.as_str(), *window),
    });
    named.collect()
}

fn file_changes(old: ReleaseView<'_>, new: ReleaseView<'_>) -> Vec<FileChange> {
    let (deadline, mut remaining_bytes) = (Instant::now() + DIFF_TIMEOUT, MAX_DIFF_BYTES);
    let changed = paired(old.sources.files(), new.sources.files())
        .filter(|(path, [a, b])| a != b && !Sources::is_generated(path));
    let changes = changed.map(|(path, sides)| {
        let diff = (remaining_bytes > 0).then(|| unified(path, sides, deadline)).flatten();
        remaining_bytes = remaining_bytes.saturating_sub(diff.as_ref().map_or(0, String::len));
        let [was, is] = sides.map(|side| side.map(|file| file.executable));
        let executable = is.filter(|&is| is != was.unwrap_or(false));
        FileChange { path: path.to_owned(), change: change(sides), executable, diff }
    });
    changes.collect()
}

fn unified(path: &str, sides: [Option<&SourceFile>; 2], deadline: Instant) -> Option<String> {
    let [old, new] = sides.map(|side| {
        let bytes = side.map_or(&[][..], |file| &file.bytes);
        str::from_utf8(bytes)
            .ok()
            .filter(|text| text.len() <= MAX_FILE_BYTES && !text.contains('\0'))
    });
    let path = path.replace(char::is_control, "?");
    let label = |side: usize, prefix| {
        sides[side].map_or("/dev/null".to_owned(), |_| format!("{prefix}/{path}"))
    };
    let diff = TextDiff::configure().deadline(deadline).diff_lines(old?, new?);
    Some(diff.unified_diff().header(&label(0, "a"), &label(1, "b")).to_string())
}

/// Joins the two sides by name, in name order.
fn paired<'a, T: 'a>(
    old: impl Iterator<Item = (&'a str, &'a T)>,
    new: impl Iterator<Item = (&'a str, &'a T)>,
) -> impl Iterator<Item = (&'a str, [Option<&'a T>; 2])> {
    let mut pairs: BTreeMap<_, _> = old.map(|(name, item)| (name, [Some(item), None])).collect();
    new.for_each(|(name, item)| pairs.entry(name).or_default()[1] = Some(item));
    pairs.into_iter()
}

fn change<T>(sides: [Option<T>; 2]) -> Change {
    match sides {
        [None, _] => Change::Added,
        [_, None] => Change::Removed,
        _ => Change::Changed,
    }
}

/// Returns the keys whose equality flag is false.
fn differing(keys: impl IntoIterator<Item = (&'static str, bool)>) -> Vec<&'static str> {
    keys.into_iter().filter(|(_, is_equal)| !is_equal).map(|(key, _)| key).collect()
}
