//! Finds roles that are for an owner whom the project does not have, which is usually a typo.

use landfall_project::Project;

use super::roles::Role;

/// Returns the owners in `roles` that are not under `owners`, and own no workflow or task.
pub(crate) fn unknown_owners(project: &Project, roles: &[Role]) -> Vec<String> {
    let exists = |owner: &String| {
        let is_it = |other: &Option<String>| other.as_ref() == Some(owner);
        project.settings.owners.contains_key(owner)
            || project.definitions.workflows.values().any(|workflow| {
                is_it(&workflow.owner) || workflow.tasks.iter().any(|task| is_it(&task.owner))
            })
    };
    let named = roles.iter().filter_map(|role| match role {
        Role::Operator(owner) | Role::Publisher(owner) => owner.clone(),
        Role::Viewer | Role::Admin => None,
    });
    let mut unknown: Vec<_> = named.filter(|owner| !exists(owner)).collect();
    unknown.sort();
    unknown.dedup();
    unknown
}
