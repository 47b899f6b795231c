//! Maps the old names of renamed workflows and tasks to their current names.

use std::collections::BTreeMap;

use landfall_scheduler::workflow::Definitions;

/// All of a project's `renamed_from`. A current name takes precedence over a former one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FormerNames {
    workflows: BTreeMap<String, String>,
    tasks: BTreeMap<(String, String), (String, String)>,
}

impl FormerNames {
    pub fn of(definitions: &Definitions) -> Self {
        let mut names = Self::default();
        let is_in_use = |workflow: &str, task: &str| {
            let workflow = definitions.workflows.get(workflow);
            workflow.is_some_and(|definition| {
                definition.tasks.iter().any(|candidate| candidate.name == task)
            })
        };
        for (name, workflow) in &definitions.workflows {
            let formers = workflow.renamed_from.iter();
            let formers = formers.filter(|former| !definitions.workflows.contains_key(*former));
            names.workflows.extend(formers.map(|former| (former.clone(), name.clone())));
            for task in &workflow.tasks {
                for former in &task.renamed_from {
                    let (old_workflow, old_task) = former.split_once('/').unwrap_or((name, former));
                    if !is_in_use(old_workflow, old_task) {
                        let former = (old_workflow.to_owned(), old_task.to_owned());
                        names.tasks.insert(former, (name.clone(), task.name.clone()));
                    }
                }
            }
        }
        names
    }

    pub fn workflow<'a>(&'a self, name: &'a str) -> &'a str {
        self.workflows.get(name).map_or(name, String::as_str)
    }

    /// Returns the current workflow and task names.
    pub fn task<'a>(&'a self, workflow: &'a str, task: &'a str) -> (&'a str, &'a str) {
        let mut workflows = [workflow, self.workflow(workflow)].into_iter();
        let look_up = |workflow: &str| self.tasks.get(&(workflow.to_owned(), task.to_owned()));
        match (!self.tasks.is_empty()).then(|| workflows.find_map(look_up)).flatten() {
            Some((workflow, task)) => (workflow, task),
            None => (self.workflow(workflow), task),
        }
    }
}
