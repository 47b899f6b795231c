//! Computes a new release's renames. Their `release` and `step` are filled in later.

use std::collections::HashSet;

use landfall_project::Project;
use landfall_store::{ReleaseKey, Rename};

use crate::leader::SchedulerState;

/// Returns the renames that `renamed_from` declares for the first time.
pub(super) fn declared(scheduler: &SchedulerState, project: &Project) -> Vec<Rename> {
    let workflows = &project.definitions.workflows;
    let mut renames = Vec::new();
    // A name that has its own history cannot inherit another's.
    for (name, workflow) in
        workflows.iter().filter(|(name, _)| !scheduler.workflows.contains_key(*name))
    {
        let (live, others): (Vec<_>, Vec<_>) =
            workflow.renamed_from.iter().partition(|old| scheduler.workflows.contains_key(*old));
        // The others may still name imported history.
        let old_names = others.into_iter().chain(live.last().copied());
        renames.extend(old_names.map(|old| rename((old, None), (name, None))));
    }
    let of_workflows = renames.clone();
    for (name, workflow) in workflows {
        let renamed = of_workflows.iter().rfind(|step| step.new_workflow == *name);
        let earlier = scheduler.latest(renamed.map_or(name, |step| &step.old_workflow)).ok();
        for task in workflow.tasks.iter().filter(|task| !task.renamed_from.is_empty()) {
            let mut tasks = earlier.iter().flat_map(|latest| &latest.version.workflow.tasks);
            let known = tasks
                .find(|old_task| old_task.name == task.name)
                .map_or(&[][..], |old_task| &old_task.renamed_from);
            for old in task.renamed_from.iter().filter(|old| !known.contains(old)) {
                let (from, old) = old.split_once('/').unwrap_or((name, old));
                let (mut from, mut old) = (from.to_owned(), old.to_owned());
                of_workflows.iter().for_each(|step| step.apply(&mut from, &mut old));
                let of_task = rename((&from, Some(&old)), (name, Some(&task.name)));
                renames.extend(task.fans_out().then(|| of_task.of_items()));
                renames.push(of_task);
            }
        }
    }
    renames
}

/// Returns the renames that restore the names of release `to`.
pub(super) fn undoing(scheduler: &SchedulerState, all: &[Rename], to: ReleaseKey) -> Vec<Rename> {
    let mut taken: HashSet<&String> = scheduler.workflows.keys().collect();
    let later = all.iter().rev().filter(|step| step.release > to);
    let possible = later.filter(|step| {
        step.old_task.is_some()
            || (!taken.contains(&step.old_workflow)
                && taken.remove(&step.new_workflow)
                && taken.insert(&step.old_workflow))
    });
    let reverse = |step: &Rename| {
        rename(
            (&step.new_workflow, step.new_task.as_ref()),
            (&step.old_workflow, step.old_task.as_ref()),
        )
    };
    possible.map(reverse).collect()
}

fn rename(old: (&String, Option<&String>), new: (&String, Option<&String>)) -> Rename {
    Rename {
        release: ReleaseKey::default(),
        step: 0,
        old_workflow: old.0.clone(),
        old_task: old.1.cloned(),
        new_workflow: new.0.clone(),
        new_task: new.1.cloned(),
    }
}
