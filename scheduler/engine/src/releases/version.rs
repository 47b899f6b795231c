//! A workflow's version in one release, with later renames applied.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use jiff::tz::TimeZone;
use landfall_project::{Project, TaskDetails};
use landfall_scheduler::calendar::Timetable;
use landfall_scheduler::workflow::{CatchUp, Need, Observed, Task, Workflow};
use landfall_spec::{ConditionScope, Outputs};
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
        let task = &self.workflow.tasks[position];
        let Some((condition, details)) = task.condition().zip(self.details(position)) else {
            return Ok(true);
        };
        let scope = ConditionScope {
            workflow: &run.workflow,
            task: &task.name,
            run: &run.id.to_string(),
            tick: run.period(),
            zone: self.workflow.timetable.zone(),
            params: &details.params.clone().into_iter().chain(run.params.clone()).collect(),
            outputs: &outputs(),
        };
        scope.evaluate(&condition.text)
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
        let Workflow { name, tasks, .. } = Arc::make_mut(&mut workflow);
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
            rename.apply(name, &mut String::new());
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
