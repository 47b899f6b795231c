//! A workflow's version in one release, with later renames applied.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use jiff::tz::TimeZone;
use landfall_project::{Project, TaskDetails};
use landfall_scheduler::calendar::Timetable;
use landfall_scheduler::fan_out::{MAX_ITEMS, item_name, labels};
use landfall_scheduler::workflow::{CatchUp, Need, Observed, Task, Workflow};
use landfall_spec::{ConditionScope, ItemValue, Outputs, item_text};
use landfall_store::{Instance, ReleaseKey, Rename, Run};

use crate::Refusal;

/// A workflow in one release. Its three forms have the same tasks in the same positions.
#[derive(Debug)]
pub(crate) struct WorkflowVersion {
    /// The release whose files its tasks run in.
    pub release: ReleaseKey,
    /// With current names.
    pub workflow: Arc<Workflow>,
    alone: OnceLock<Arc<Workflow>>,
    /// With the original names, which its templates use.
    pub written: Arc<Workflow>,
    /// `None` if only the names of its tasks are known.
    pub project: Option<Arc<Project>>,
}

impl WorkflowVersion {
    pub fn new(
        release: ReleaseKey,
        project: &Arc<Project>,
        written: Arc<Workflow>,
        renames: &[Rename],
    ) -> Self {
        let workflow = renamed(&written, release, renames);
        let project = Some(Arc::clone(project));
        Self { release, workflow, alone: OnceLock::new(), written, project }
    }

    /// Builds a version with only task names, for a run whose release is not loaded.
    pub fn names_only(run: &Run, instances: &[Instance]) -> Self {
        let task = |instance: &Instance| Task {
            owner: instance.owner.clone(),
            ..Task::named(&instance.task)
        };
        let workflow = Arc::new(Workflow {
            name: run.workflow.clone(),
            owner: None,
            timetable: Timetable::unscheduled(TimeZone::UTC),
            on: None,
            max_active_runs: None,
            catch_up: CatchUp::None,
            observed: run.source.clone().map(|source| Observed { source, ..Observed::default() }),
            renamed_from: Vec::new(),
            tasks: instances.iter().map(task).collect(),
        });
        let (alone, written) = (OnceLock::new(), Arc::clone(&workflow));
        Self { release: run.release, workflow, alone, written, project: None }
    }

    /// Builds a one-task version without retries, renamed to avoid the real workflow's limits.
    pub fn for_test(
        release: ReleaseKey,
        project: &Arc<Project>,
        workflow: &str,
        task: &str,
    ) -> Result<Self, Refusal> {
        let original = project.definitions.workflows.get(workflow);
        let original: &Workflow = original.ok_or_else(|| Refusal::no_workflow(workflow))?;
        let found = original.tasks.iter().find(|candidate| candidate.name == task);
        let task = found.ok_or_else(|| Refusal::no_task(workflow, task))?;
        let task = Task {
            owner: task.owner.clone(),
            queue: task.queue.clone(),
            timeout: task.timeout,
            ..Task::named(&task.name)
        };
        let written = Workflow { tasks: vec![task], max_active_runs: None, ..original.clone() };
        let workflow =
            Arc::new(Workflow { name: format!("{} (test)", original.name), ..written.clone() });
        let (alone, project) = (OnceLock::new(), Some(Arc::clone(project)));
        Ok(Self { release, workflow, alone, written: Arc::new(written), project })
    }

    /// `workflow` without its dependencies on other runs.
    pub fn alone(&self) -> &Arc<Workflow> {
        self.alone.get_or_init(|| alone(&self.workflow))
    }

    /// Returns the version with the items among these task names, if it lacks any.
    pub fn with_items<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let items = Some(self.workflow.missing_items(names)).filter(|items| !items.is_empty())?;
        let workflow = self.workflow.with_items(&items);
        let written = match Arc::ptr_eq(&self.workflow, &self.written) {
            true => Arc::clone(&workflow),
            false => self.written.with_items(&items),
        };
        let (release, project) = (self.release, self.project.clone());
        Some(Self { release, workflow, alone: OnceLock::new(), written, project })
    }

    pub fn details(&self, position: usize) -> Option<&TaskDetails> {
        self.project.as_ref()?.task(&self.written.name, &self.written.tasks[position].name)
    }

    /// Evaluates a task's condition in a run. A task without one always runs.
    pub fn is_condition_met(
        &self,
        position: usize,
        run: &Run,
        outputs: impl FnOnce() -> BTreeMap<String, Outputs>,
    ) -> Result<bool, String> {
        let Some(condition) = self.workflow.tasks[position].condition() else { return Ok(true) };
        let evaluate = |scope: ConditionScope<'_>| scope.evaluate(&condition.text);
        self.evaluate(position, run, &outputs(), evaluate).unwrap_or(Ok(true))
    }

    /// Evaluates a task's run-time list. Returns each item with its task name, or `None` if the
    /// task's condition is false.
    pub fn items(
        &self,
        position: usize,
        run: &Run,
        outputs: &BTreeMap<String, Outputs>,
    ) -> Result<Option<Vec<(String, ItemValue)>>, String> {
        let list = self.details(position).and_then(|details| details.list.as_deref());
        let Some(list) = list else { return Ok(None) };
        if !self.is_condition_met(position, run, || outputs.clone())? {
            return Ok(None);
        }
        let items = self.evaluate(position, run, outputs, |scope| scope.list(list));
        let items = items.transpose()?.unwrap_or_default();
        if items.len() > MAX_ITEMS {
            return Err(format!(
                "the list `{list}` has {} items, and the limit is 10,000; give each item more work",
                items.len()
            ));
        }
        let texts = items.iter().map(|item| item_text(item.get("name").unwrap_or(item)));
        let (texts, task) = (Vec::from_iter(texts), &self.workflow.tasks[position].name);
        let labels = labels(texts.iter().map(String::as_str));
        Ok(Some(labels.iter().map(|label| item_name(task, label)).zip(items).collect()))
    }

    fn evaluate<T>(
        &self,
        position: usize,
        run: &Run,
        outputs: &BTreeMap<String, Outputs>,
        evaluate: impl FnOnce(ConditionScope<'_>) -> T,
    ) -> Option<T> {
        let params = self.details(position)?.params.clone();
        Some(evaluate(ConditionScope {
            workflow: &run.workflow,
            task: &self.workflow.tasks[position].name,
            run: &run.id.to_string(),
            tick: run.period(),
            zone: self.workflow.timetable.zone(),
            events: &run.event_values(),
            params: &params.into_iter().chain(run.params.clone()).collect(),
            outputs,
        }))
    }

    pub fn position(&self, task: &str) -> Option<usize> {
        self.workflow.tasks.iter().position(|candidate| candidate.name == task)
    }
}

/// Formats a dependency as `task` or `workflow/task`.
pub(crate) fn name_of(need: &Need, workflow: &Workflow) -> String {
    match need {
        Need::SameRun { task } => workflow.tasks[*task].name.clone(),
        Need::OtherRuns { workflow, task, .. } => format!("{workflow}/{task}"),
    }
}

/// Applies renames. A task moved to another workflow stays in old runs, as in the store.
pub(super) fn renamed(
    written: &Arc<Workflow>,
    release: ReleaseKey,
    renames: &[Rename],
) -> Arc<Workflow> {
    let mut workflow = Arc::clone(written);
    for rename in renames.iter().filter(|rename| rename.release > release) {
        let Workflow { name, tasks, on, .. } = Arc::make_mut(&mut workflow);
        let is_taken = tasks.iter().any(|task| Some(&task.name) == rename.new_task.as_ref());
        for task in tasks {
            if !rename.moves_task() && !is_taken {
                rename.apply(&mut name.clone(), &mut task.name);
            }
            let renamed = |mut need| {
                if let Need::OtherRuns { workflow, task, .. } = &mut need {
                    rename.apply(workflow, task);
                }
                need
            };
            task.needs = task.needs.drain(..).map(renamed).collect();
            if let Some(branching) = &mut task.branching {
                branching.optional_needs = branching.optional_needs.drain().map(renamed).collect();
            }
        }
        if rename.old_task.is_none() {
            let watched = on.iter_mut().flat_map(|on| &mut on.workflows);
            watched.chain([name]).for_each(|name| rename.apply(name, &mut String::new()));
        }
    }
    workflow
}

fn alone(whole: &Arc<Workflow>) -> Arc<Workflow> {
    let is_own = |need: &Need| matches!(need, Need::SameRun { .. });
    let mut workflow = Arc::clone(whole);
    if !whole.tasks.iter().flat_map(|task| &task.needs).all(is_own) {
        Arc::make_mut(&mut workflow).tasks.iter_mut().for_each(|task| task.needs.retain(is_own));
    }
    workflow
}
