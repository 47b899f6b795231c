//! What a project tells the models.

use landfall_predictor::model::{Days, ModelSettings, TaskProfile};
use landfall_project::Project;
use landfall_scheduler::workflow::{Task, Workflow};
use landfall_spec::Action;

pub fn model_settings(project: &Project) -> ModelSettings {
    ModelSettings {
        days: Days::new(project.definitions.timezone.clone(), &project.settings.calendars),
        shared_resources: project.settings.shared_resources.clone(),
    }
}

pub fn task_profile(project: &Project, workflow: &Workflow, task: &Task) -> TaskProfile {
    let details = project.task(&workflow.name, &task.name);
    let connections = details.into_iter().flat_map(|details| &details.uses.connections);
    let mut profile = TaskProfile {
        connections: connections.map(|connection| connection.name.clone()).collect(),
        waits: details.is_some_and(|details| matches!(details.action, Action::Wait(_))),
        ..TaskProfile::of(task)
    };
    // Another scheduler's tasks do not run on our workers.
    if let Some(observed) = &workflow.observed {
        profile.queue.clone_from(&observed.source);
        let waits = project.observed_waits.get(&workflow.name);
        profile.waits = waits.is_some_and(|tasks| tasks.contains(&task.name));
    }
    profile
}
