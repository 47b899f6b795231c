//! The loader, through its public interface.

mod alerting;
mod as_typed;
mod dbt;
mod errors;
mod fan_out;
mod folders;
mod graph_errors;
mod keys;
mod lenient;
mod limits;
mod monitoring;
mod schedules;
mod schema;
mod subscriptions;
mod table_slas;
mod tables;
mod task_types;
mod templating;

use std::path::PathBuf;

use landfall_project::{Diagnostics, Project, SourceFile, Sources};
use landfall_scheduler::workflow::{Need, Task};
use landfall_spec::Action;

/// Builds `landfall.yaml` and one `workflows/<name>.yaml` per workflow.
fn sources(settings: &str, workflows: &[(&str, &str)]) -> Sources {
    let workflows = workflows.iter().map(|(name, text)| (format!("workflows/{name}.yaml"), *text));
    let files = workflows.chain([("landfall.yaml".to_owned(), settings)]);
    Sources::from_files(files.map(|(path, text)| (path, SourceFile::plain(text)))).unwrap()
}

#[track_caller]
fn load(settings: &str, workflows: &[(&str, &str)]) -> Project {
    match Project::from_sources(&sources(settings, workflows)) {
        Ok(project) => project,
        Err(diagnostics) => panic!("{diagnostics}"),
    }
}

/// The errors and warnings, as `file:line:column message | hint`.
fn lines(diagnostics: &Diagnostics) -> Vec<String> {
    let lines = diagnostics.0.iter().map(|diagnostic| {
        let file = diagnostic.file.trim_start_matches("workflows/").trim_end_matches(".yaml");
        let (line, column) = (diagnostic.line.unwrap_or(0), diagnostic.column.unwrap_or(0));
        format!(
            "{file}:{line}:{column} {} | {}",
            diagnostic.message,
            diagnostic.hint.as_deref().unwrap_or("")
        )
    });
    lines.collect()
}

/// Asserts that each diagnostic starts with its pattern, in which `…` matches any text.
#[track_caller]
fn assert_matches(diagnostics: &Diagnostics, patterns: &[&str]) {
    let lines = lines(diagnostics);
    let matches = |(line, pattern): (&String, &&str)| {
        let mut parts = pattern.split('…');
        let rest = line.strip_prefix(parts.next().unwrap());
        parts.fold(rest, |rest, part| Some(rest?.split_once(part)?.1)).is_some()
    };
    let is_match = lines.len() == patterns.len() && lines.iter().zip(patterns).all(matches);
    assert!(is_match, "got:\n{}\nexpected:\n{}", lines.join("\n"), patterns.join("\n"));
}

#[track_caller]
fn check(settings: &str, workflows: &[(&str, &str)], patterns: &[&str]) {
    assert_matches(&Project::from_sources(&sources(settings, workflows)).unwrap_err(), patterns);
}

fn task<'a>(project: &'a Project, workflow: &str, name: &str) -> &'a Task {
    project.definitions.workflows[workflow].tasks.iter().find(|task| task.name == name).unwrap()
}

fn task_names(project: &Project, workflow: &str) -> Vec<String> {
    project.definitions.workflows[workflow].tasks.iter().map(|task| task.name.clone()).collect()
}

fn needs(project: &Project, workflow: &str, name: &str) -> Vec<String> {
    let names = task(project, workflow, name).needs.iter().map(|need| match need {
        Need::SameRun { task } => project.definitions.workflows[workflow].tasks[*task].name.clone(),
        Need::OtherRuns { workflow, task, .. } => format!("{workflow}/{task}"),
    });
    names.collect()
}

fn command<'a>(project: &'a Project, workflow: &str, name: &str) -> &'a str {
    match &project.task(workflow, name).unwrap().action {
        Action::Shell(shell) => &shell.command,
        other => panic!("{other:?}"),
    }
}

fn example() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../examples/shop")
}
