//! Builds observed workflows from the sources' pushes and the project's declarations.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use landfall_model::table::{Lineage, Table};
use landfall_model::time::{Millis, Moment};
use landfall_project::{OPENLINEAGE, ObservedSource, Project};
use landfall_scheduler::workflow::{
    CatchUp, Need, Observed, Retry, Task, When, Window, Workflow, parse_mapped_name,
};
use landfall_store::{Store, StoreError};
use serde::{Deserialize, Serialize};

use super::openlineage::KnownJob;
use super::{PushedTask, PushedWorkflow, RunsWhen};

/// Above this many edges between two mapped tasks, each copy depends on only a share of them.
const MAX_EDGES: usize = 10_000;

#[derive(Clone, Debug, Default)]
pub(crate) struct ObservedSources {
    pub sources: BTreeMap<String, Structure>,
    /// The store's structure revision when this was read.
    pub revision: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Structure {
    pub pools: BTreeMap<String, u32>,
    pub workflows: BTreeMap<String, PushedWorkflow>,
    /// What OpenLineage events have shown of each workflow.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub jobs: BTreeMap<String, KnownJob>,
}

/// Returns a task's name without the `[index]` suffix of a mapped task's copy.
pub(crate) fn base_name(task: &str) -> &str {
    parse_mapped_name(task).map_or(task, |(base, _)| base)
}

impl ObservedSources {
    pub async fn read(store: &Store) -> Result<Self, StoreError> {
        let mut observed = Self::default();
        for (name, structure, revision) in store.structures().await? {
            let structure = serde_json::from_str(&structure);
            let structure = structure.map_err(|error| StoreError::Unreadable(error.to_string()))?;
            observed.sources.insert(name, structure);
            observed.revision += revision;
        }
        Ok(observed)
    }

    /// Adds the observed workflows. The project's own, even invalid ones, win a name conflict.
    pub fn add_to(&self, project: &mut Arc<Project>) {
        // A scheduler's own report says more than the OpenLineage events of the same workflow.
        let mut sources = Vec::from_iter(&self.sources);
        sources.sort_by_key(|(source, _)| *source == OPENLINEAGE);
        for (source, structure) in sources {
            if source != OPENLINEAGE && !project.settings.sources.contains_key(source) {
                continue;
            }
            let project = Arc::make_mut(project);
            let settings = project.settings.sources.entry(source.clone());
            settings.or_insert_with(ObservedSource::openlineage);
            let pools =
                structure.pools.iter().map(|(name, &slots)| (pool_name(source, name), slots));
            project.definitions.pools.extend(pools);
            for (name, pushed) in &structure.workflows {
                let is_taken = project.definitions.workflows.contains_key(name)
                    || project.broken.iter().any(|broken| broken.workflow == *name);
                let tasks = pushed.tasks.iter().flat_map(PushedTask::default_names).collect();
                if !is_taken
                    && let Some(workflow) = self.workflow_with_tasks(project, source, name, tasks)
                {
                    project.definitions.workflows.insert(name.clone(), Arc::new(workflow));
                    let waits = pushed.tasks.iter().filter(|task| task.waits && !task.sensor);
                    let waits = waits.flat_map(PushedTask::default_names).collect();
                    project.observed_waits.insert(name.clone(), waits);
                }
            }
        }
    }

    pub fn workflow(&self, source: &str, name: &str) -> Option<&PushedWorkflow> {
        self.sources.get(source)?.workflows.get(name)
    }

    /// Builds a workflow with only the named tasks, to match one of its runs.
    pub fn workflow_with_tasks(
        &self,
        project: &Project,
        source: &str,
        name: &str,
        names: Vec<String>,
    ) -> Option<Workflow> {
        let pushed = self.workflow(source, name)?;
        let declared = project.settings.sources.get(source)?.workflows.get(name);
        let known: HashMap<&str, _> = pushed.tasks.iter().map(|task| (&*task.name, task)).collect();
        let mut positions = HashMap::<&str, Vec<usize>>::new();
        for (position, task) in names.iter().enumerate() {
            positions.entry(base_name(task)).or_default().push(position);
        }
        let declared_owner = declared.and_then(|declared| declared.owner.as_ref());
        let tasks = names.iter().enumerate().map(|(position, task_name)| {
            let base = base_name(task_name);
            let keys = declared.and_then(|declared| declared.tasks.get(base));
            let mut task = known
                .get(base)
                .map_or(Task::named(task_name), |pushed| pushed.to_task(source, task_name));
            let owner = keys.and_then(|keys| keys.owner.as_ref()).or(declared_owner).cloned();
            task.owner = owner.or(task.owner).or_else(|| pushed.owner.clone());
            task.sla = keys.and_then(|keys| keys.sla);
            let Some(pushed) = known.get(base) else { return task };
            let (copies, index) =
                (positions[base].len(), positions[base].partition_point(|&other| other < position));
            for need in &pushed.needs {
                if let Some((workflow, upstream)) = need.split_once('/') {
                    task.needs.extend(self.cross_workflow_needs(project, workflow, upstream));
                } else if let Some(all) = positions.get(&**need) {
                    let step =
                        if all.len() * copies > MAX_EDGES { copies.min(all.len()) } else { 1 };
                    let share = all.iter().skip(index % step).step_by(step);
                    task.needs.extend(share.map(|&task| Need::SameRun { task }));
                }
            }
            for (workflow, upstream) in
                pushed.needs_previous.iter().flat_map(|need| need.split_once('/'))
            {
                for mut need in self.cross_workflow_needs(project, workflow, upstream) {
                    if let Need::OtherRuns { window, .. } = &mut need {
                        window.offset = -1;
                    }
                    task.needs.push(need);
                }
            }
            if pushed.needs_past {
                let window = Window { period: None, offset: -1 };
                task.needs.push(Need::OtherRuns {
                    workflow: name.to_owned(),
                    task: base.to_owned(),
                    window,
                });
            }
            task
        });
        let mut workflow = Workflow {
            name: name.to_owned(),
            owner: declared_owner.or(pushed.owner.as_ref()).cloned(),
            timetable: pushed.timetable(project, source),
            on: None,
            max_active_runs: pushed.max_active_runs,
            catch_up: CatchUp::Latest,
            renamed_from: Vec::new(),
            tasks: tasks.collect(),
            observed: Some(Observed {
                source: source.to_owned(),
                is_steered: pushed.takes_weights,
                resumes_at: pushed.resumes_at.map(Moment::from),
                pools_per_run: (pushed.pools_per_run.iter().map(|pool| pool_name(source, pool)))
                    .collect(),
            }),
        };
        for task in &mut workflow.tasks {
            if let Some(keys) = declared.and_then(|own| own.tasks.get(base_name(&task.name))) {
                let (reported, added) = (std::mem::take(&mut task.lineage), keys.lineage.clone());
                task.lineage = landfall_model::table::Lineage::new(
                    reported.reads.into_iter().chain(added.reads),
                    reported.writes.into_iter().chain(added.writes),
                );
            }
            project.settings.table_slas.apply(task, &workflow.timetable);
        }
        Some(workflow)
    }

    /// Ignores unknown upstreams, since the other scheduler may well have them.
    fn cross_workflow_needs(&self, project: &Project, workflow: &str, task: &str) -> Vec<Need> {
        let own = project.definitions.workflows.get(workflow).filter(|own| own.observed.is_none());
        let pushed =
            project.settings.sources.keys().find_map(|source| self.workflow(source, workflow));
        let (all, needed): (Vec<&str>, HashSet<&str>) = match (own, pushed) {
            (Some(own), _) => (own.tasks.iter().map(|task| &*task.name).collect(), HashSet::new()),
            (None, Some(pushed)) => (
                pushed.tasks.iter().map(|task| &*task.name).collect(),
                pushed.tasks.iter().flat_map(|task| &task.needs).map(String::as_str).collect(),
            ),
            (None, None) => return Vec::new(),
        };
        let matching =
            all.into_iter().filter(|&name| name == task || (task == "*" && !needed.contains(name)));
        let need = |task: &str| Need::OtherRuns {
            workflow: workflow.to_owned(),
            task: task.to_owned(),
            window: Window::default(),
        };
        matching.map(need).collect()
    }

    pub fn warnings(&self, project: &Project, source: &str) -> Vec<String> {
        let Some(structure) = self.sources.get(source) else { return Vec::new() };
        let mut warnings = Vec::new();
        for (name, declared) in &project.settings.sources[source].workflows {
            let Some(pushed) = structure.workflows.get(name) else {
                warnings.push(format!(
                    "landfall.yaml names `{name}`, which the source has not reported"
                ));
                continue;
            };
            let unknown = declared
                .tasks
                .keys()
                .filter(|&task_name| pushed.tasks.iter().all(|task| task.name != *task_name));
            warnings.extend(unknown.map(|task| {
                format!("landfall.yaml names `{name}/{task}`, which the source does not have")
            }));
        }
        for (name, _) in structure.workflows.iter().filter(|(_, workflow)| !workflow.paused) {
            let observed = project
                .definitions
                .workflows
                .get(name)
                .and_then(|workflow| workflow.observed.as_ref());
            if observed.is_none_or(|observed| observed.source != source) {
                let used_by = observed
                    .map_or("the project".to_owned(), |observed| format!("`{}`", observed.source));
                warnings.push(format!("its `{name}` is not observed, since {used_by} has one of that name; both may be running"));
            }
        }
        let tasks = structure.workflows.values().flat_map(|workflow| &workflow.tasks);
        let pools = tasks.clone().flat_map(|task| task.pools.keys());
        let pools = pools.filter(|pool| !structure.pools.contains_key(*pool));
        let pools = pools.map(|pool| format!("it has not given the slots of the pool `{pool}`"));
        let needs = tasks.flat_map(|task| &task.needs).filter(|need| {
            need.split_once('/').is_some_and(|parts| {
                self.cross_workflow_needs(project, parts.0, parts.1).is_empty()
            })
        });
        let needs =
            needs.map(|need| format!("`{need}` is needed and not known, so is not waited for"));
        warnings.extend(pools.chain(needs).collect::<BTreeSet<_>>());
        warnings
    }
}

impl PushedTask {
    pub(crate) fn default_names(&self) -> Vec<String> {
        match self.copies {
            None | Some(0) => vec![self.name.clone()],
            Some(copies) => (0..copies).map(|index| format!("{}[{index}]", self.name)).collect(),
        }
    }

    /// Builds a task without dependencies or a timeout, which only its own scheduler can enforce.
    fn to_task(&self, source: &str, name: &str) -> Task {
        Task {
            owner: self.owner.clone(),
            when: match self.when {
                RunsWhen::AllSucceeded => When::AllSucceeded,
                RunsWhen::AllDone => When::AllDone,
                RunsWhen::AnyFailed => When::AnyFailed,
            },
            pools: self
                .pools
                .iter()
                .map(|(pool, &slots)| (pool_name(source, pool), slots))
                .collect(),
            priority: self.priority,
            retry: Retry {
                retries: self.retries,
                delay: Millis::from_seconds(self.retry_delay_s),
                backoff: self.retry_backoff.unwrap_or(1.0),
                max_delay: None,
            },
            lineage: Lineage::new(
                self.reads.iter().map(|name| Table::named(name)),
                self.writes.iter().map(|name| Table::named(name)),
            ),
            ..Task::named(name)
        }
    }
}

fn pool_name(source: &str, pool: &str) -> String {
    format!("{source}/{pool}")
}
