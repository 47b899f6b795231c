//! The inputs and results of preflight checks.

use std::collections::BTreeMap;
use std::path::Path;

use landfall_live::Finding;
use landfall_model::time::Moment;
use landfall_predictor::risk::Cause;
use landfall_project::Project;
use landfall_spec::{ConnectionUse, TaskResources};

pub struct ConnectionCheck<'a> {
    pub name: &'a str,
    pub project: &'a Project,
    pub base: &'a Path,
    pub users: Vec<(&'a UpcomingTask<'a>, &'a ConnectionUse)>,
}

impl ConnectionCheck<'_> {
    pub fn root(&self) -> String {
        format!("connection:{}", self.name)
    }

    /// Returns whether the check applies to a task. SQLite files and folders are per machine.
    pub fn concerns(&self, task: &UpcomingTask<'_>) -> bool {
        task.is_local || !matches!(self.project.connections[self.name].scheme(), "sqlite" | "file")
    }
}

/// A task with an instance that has yet to succeed.
pub struct UpcomingTask<'a> {
    pub workflow: &'a str,
    pub task: &'a str,
    pub uses: &'a TaskResources,
    /// An upstream task may create missing resources.
    pub has_upstream: bool,
    /// The task can run only on this machine, so local checks apply to it.
    pub is_local: bool,
}

/// Collects findings: one for each distinct problem, with all its tasks.
///
/// The key is the root, the cause, and a subject such as a column.
#[derive(Clone, Default)]
pub struct Findings(pub BTreeMap<(String, Cause, String), Finding>);

impl Findings {
    pub fn add(
        &mut self,
        task: &UpcomingTask<'_>,
        (root, subject): (&str, &str),
        (cause, probability): (Cause, f64),
        evidence: String,
    ) {
        let key = (root.to_owned(), cause, subject.to_owned());
        let (root, tasks, since) = (root.to_owned(), Vec::new(), Moment::default());
        let finding = self.0.entry(key).or_insert(Finding {
            root,
            cause,
            evidence,
            probability,
            tasks,
            since,
        });
        let name = (task.workflow.to_owned(), task.task.to_owned());
        if finding.tasks.last() != Some(&name) {
            finding.tasks.push(name);
        }
    }
}
