//! Works out which renames a new release brings. Their `release` and `step` are filled in later.

use std::collections::HashSet;

use landfall_project::Project;
use landfall_store::{ReleaseKey, Rename};

use crate::leader::Ledger;

/// Those that `renamed_from` declares for the first time.
pub(super) fn declared(ledger: &Ledger, project: &Project) -> Vec<Rename> {
    let workflows = &project.definitions.workflows;
    let mut renames = Vec::new();
    // A name that has a past of its own cannot take another's.
    for (name, workflow) in workflows.iter().filter(|(it, _)| !ledger.workflows.contains_key(*it)) {
        let (live, others): (Vec<_>, Vec<_>) =
            workflow.renamed_from.iter().partition(|old| ledger.workflows.contains_key(*old));
        // The others may still name imported history.
        let olds = others.into_iter().chain(live.last().copied());
        renames.extend(olds.map(|old| rename((old, None), (name, None))));
    }
    let of_workflows = renames.clone();
    for (name, workflow) in workflows {
        let was = of_workflows.iter().rfind(|it| it.new_workflow == *name);
        let earlier = ledger.latest(was.map_or(name, |it| &it.old_workflow)).ok();
        for task in workflow.tasks.iter().filter(|task| !task.renamed_from.is_empty()) {
            let mut tasks = earlier.iter().flat_map(|it| &it.version.workflow.tasks);
            let known =
                tasks.find(|it| it.name == task.name).map_or(&[][..], |it| &it.renamed_from);
            for old in task.renamed_from.iter().filter(|old| !known.contains(old)) {
                let (from, old) = old.split_once('/').unwrap_or((name, old));
                let (mut from, mut old) = (from.to_owned(), old.to_owned());
                of_workflows.iter().for_each(|it| it.apply(&mut from, &mut old));
                renames.push(rename((&from, Some(&old)), (name, Some(&task.name))));
            }
        }
    }
    renames
}

/// Those that take the names back to what they were in release `to`.
pub(super) fn undoing(ledger: &Ledger, all: &[Rename], to: ReleaseKey) -> Vec<Rename> {
    let mut taken: HashSet<&String> = ledger.workflows.keys().collect();
    let later = all.iter().rev().filter(|it| it.release > to);
    let possible = later.filter(|it| {
        it.old_task.is_some()
            || (!taken.contains(&it.old_workflow)
                && taken.remove(&it.new_workflow)
                && taken.insert(&it.old_workflow))
    });
    let back = |it: &Rename| {
        rename((&it.new_workflow, it.new_task.as_ref()), (&it.old_workflow, it.old_task.as_ref()))
    };
    possible.map(back).collect()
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
