//! A loaded project.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use landfall_connections::{Connection, Masker, SecretSource};
use landfall_model::time::Moment;
use landfall_scheduler::fan_out::split_item_name;
use landfall_scheduler::table_graph::TableGraph;
use landfall_scheduler::volume::OnVolumeAnomaly;
use landfall_scheduler::workflow::{Definitions, Need};
use landfall_spec::{Action, Env, EnvValue, Params, Probes, TaskResources};

use crate::table_writers::{NeededTable, TableWriters};
use crate::{Diagnostic, Diagnostics, Settings, Severity};

/// Everything that a project's YAML declares, validated.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Project {
    /// What the scheduler needs: workflows, pools, the time zone and the priority policy.
    pub definitions: Definitions,
    /// The rest of each workflow in `definitions`, by its name.
    pub details: BTreeMap<String, WorkflowDetails>,
    /// With `test_connections` folded in, so [`Connection::endpoint`] serves test runs too.
    pub connections: BTreeMap<String, Connection>,
    pub settings: Settings,
    pub warnings: Diagnostics,
    /// The workflow files that [`Project::from_sources_leniently`] left out.
    pub broken: Vec<BrokenFile>,
    /// The secrets that tasks, channels and sources name, including those of invalid workflows.
    pub named_secrets: Vec<SecretSource>,
    /// Every file that the project names as a secret or a keytab, as written.
    pub secret_files: BTreeSet<PathBuf>,
    /// By observed workflow: the tasks that, as its source says, wait for something outside.
    pub observed_waits: BTreeMap<String, BTreeSet<String>>,
    pub(crate) table_graph: TableGraphCache,
}

/// A clone is empty, because a project is cloned in order to change its workflows.
#[derive(Debug, Default)]
pub(crate) struct TableGraphCache(OnceLock<TableGraph>);

impl Clone for TableGraphCache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct WorkflowDetails {
    /// The path from the project's folder.
    pub file: String,
    pub description: Option<String>,
    pub webhook_secret: Option<SecretSource>,
    /// By name. A `BTreeMap` of so few and so large values would be mostly empty.
    pub tasks: IndexMap<String, TaskDetails>,
    /// The other files that its tasks name, such as SQL and scripts.
    pub named_files: BTreeSet<String>,
    /// The line and column of its `schedule`.
    pub(crate) schedule_at: (u32, u32),
}

/// What a task does, with defaults, `vars` and its `item` filled in.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TaskDetails {
    pub action: Action,
    /// The owner whose account and secrets it uses. That is its own, except that a dbt node cannot
    /// gain another's rights by naming them in its `meta`.
    pub acts_for: Option<String>,
    /// The expression of a `for_each` whose list is known only at run time.
    pub list: Option<String>,
    pub params: Params,
    pub env: Env,
    pub probes: Probes,
    /// In bytes.
    pub memory_limit: Option<u64>,
    pub on_volume_anomaly: OnVolumeAnomaly,
    pub uses: TaskResources,
    /// The tables whose writers it waits for, with `auto` spelled out.
    pub(crate) needed_tables: Vec<NeededTable>,
    /// Whether `rerun` is set explicitly.
    pub has_own_rerun: bool,
    pub description: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokenFile {
    /// The path from the project's folder.
    pub file: String,
    /// The workflow's `name` if readable, or else the file's stem. An earlier
    /// [`WorkflowDetails::file`] identifies the workflow more reliably.
    pub workflow: String,
    pub errors: Diagnostics,
    /// The other files that its tasks name, as far as it could be read.
    pub named_files: BTreeSet<String>,
}

impl Project {
    /// The tables in `definitions`. The graph is built on first use, so change them only before
    /// that, or in a clone.
    pub fn tables(&self) -> &TableGraph {
        self.table_graph.0.get_or_init(|| TableGraph::of(&self.definitions))
    }

    /// Adds the connections' passwords and the named secrets, where this machine can read them.
    pub fn mask_secrets(&self, masker: &mut Masker, folder: &Path) {
        self.connections.values().for_each(|connection| masker.add_connection(connection, folder));
        masker.add_named(&self.named_secrets, folder);
    }

    /// Adds `current`'s version of each invalid workflow, as publishing these files would keep it.
    pub fn keep_last_valid(&mut self, current: &Self) {
        self.table_graph = TableGraphCache::default();
        let (valid, mut kept) = (&mut self.definitions.workflows, Vec::new());
        for (name, details) in &current.details {
            let is_broken = self
                .broken
                .iter()
                .any(|broken| broken.file == details.file || broken.workflow == *name);
            let is_replaced = valid.contains_key(name)
                || valid.values().any(|workflow| workflow.renamed_from.contains(name));
            if is_broken
                && !is_replaced
                && let Some(workflow) = current.definitions.workflows.get(name)
            {
                valid.insert(name.clone(), workflow.clone());
                self.details.insert(name.clone(), details.clone());
                kept.push(name.as_str());
            }
        }
        self.wait_for_kept_writers(&kept);
    }

    /// Makes the tasks that need a table wait for its writers in the `kept` workflows, which are
    /// earlier versions of invalid files. Those files may no longer say what they write.
    pub fn wait_for_kept_writers(&mut self, kept: &[&str]) {
        let workflows = &mut self.definitions.workflows;
        let versions: Vec<_> =
            kept.iter().filter_map(|&name| workflows.get(name).cloned()).collect();
        let mut writers = TableWriters::new(&self.connections);
        for workflow in &versions {
            for task in &workflow.tasks {
                let writer = (workflow.name.as_str(), task.name.as_str());
                writers.add(writer, &task.lineage.writes, workflow.runs_regularly());
            }
        }
        let readers = workflows.iter_mut().filter(|(name, _)| !kept.contains(&name.as_str()));
        for (name, workflow) in readers.filter(|_| !kept.is_empty()) {
            let Some(details) = self.details.get(name) else { continue };
            let is_scheduled = workflow.timetable.is_scheduled() || workflow.on.is_some();
            for position in 0..workflow.tasks.len() {
                let task = details.tasks.get(&workflow.tasks[position].name);
                for needed in task.iter().flat_map(|task| &task.needed_tables) {
                    for (upstream, task) in writers.awaited(&needed.table, is_scheduled) {
                        let is_needed = workflow.tasks[position].needs.iter().any(|need| {
                            matches!(need, Need::OtherRuns { workflow, task: other, window }
                                if (&**workflow, &**other) == (upstream, task)
                                    && (needed.is_auto || *window == needed.window))
                        });
                        if !is_needed {
                            Arc::make_mut(workflow).tasks[position].needs.push(Need::OtherRuns {
                                workflow: upstream.to_owned(),
                                task: task.to_owned(),
                                window: needed.window,
                            });
                        }
                    }
                }
            }
        }
    }

    /// Returns a warning for each schedule that has no tick after `now`.
    pub fn ended_schedules(&self, now: Moment) -> Vec<Diagnostic> {
        let ended = self.definitions.workflows.values().filter(|workflow| {
            workflow.timetable.is_scheduled() && workflow.timetable.next_after(now).is_none()
        });
        let warnings =
            ended.filter_map(|workflow| self.details.get(&workflow.name)).map(|details| {
                Diagnostic {
                    file: details.file.clone(),
                    line: Some(details.schedule_at.0),
                    column: Some(details.schedule_at.1),
                    severity: Severity::Warning,
                    message: "the schedule never fires again".to_owned(),
                    hint: Some("its `end`, or the last year that it names, has passed".to_owned()),
                }
            });
        warnings.collect()
    }

    /// Returns a task variable that holds a connection's real password, with that connection,
    /// unless it is `allowed`. Test runs need explicit permission for one.
    pub fn real_password<'a>(
        &'a self,
        task: &'a TaskDetails,
        allowed: &[String],
    ) -> Option<(&'a str, &'a str)> {
        task.env.iter().find_map(|(variable, value)| {
            let EnvValue::Secret(secret) = value else { return None };
            let mut opened = self
                .connections
                .iter()
                .filter(|(_, connection)| connection.password.as_ref() == Some(secret));
            let is_allowed = opened.clone().any(|(name, _)| allowed.contains(name));
            opened.next().filter(|_| !is_allowed).map(|(name, _)| (&**variable, &**name))
        })
    }

    /// Returns the name under which a task was written: for a dbt node, that of its `dbt` task,
    /// and for an item of a run-time list, that of the task with the list.
    pub fn written_name<'a>(&'a self, workflow: &str, task: &'a str) -> &'a str {
        match self.task(workflow, task).map(|details| &details.action) {
            Some(Action::Dbt(dbt)) => &dbt.part.task,
            _ => self.task_with_item(workflow, task).unwrap_or(task),
        }
    }

    /// If `item` names an item of a run-time list, returns the name of the task with that list.
    pub fn task_with_item<'a>(&self, workflow: &str, item: &'a str) -> Option<&'a str> {
        let (task, _) = split_item_name(item)?;
        self.details.get(workflow)?.tasks.get(task)?.list.is_some().then_some(task)
    }

    /// An item of a run-time list has the details of the task with that list.
    pub fn task(&self, workflow: &str, task: &str) -> Option<&TaskDetails> {
        let task = self.task_with_item(workflow, task).unwrap_or(task);
        self.details.get(workflow)?.tasks.get(task)
    }
}
