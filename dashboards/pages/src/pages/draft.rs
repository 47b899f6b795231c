//! What the editor shows of a draft: its verdict, its graph, its diff and its test run.

use std::collections::{BTreeMap, HashSet};

use landfall_app::use_cases::diffs::ReleaseDiff;
use landfall_app::use_cases::drafts::{DraftCheck, NewerFile, check_draft};
use landfall_app::use_cases::test_runs::{TestInputs, TestOutput, get_test_inputs};
use landfall_app::use_cases::workflows::Task;
use landfall_app::{ErrorBody, ErrorKind, Result};
use landfall_project::{Diagnostic, Severity};
use landfall_web::{
    Block, Diff, Field, Form, Input, Line, Problem, Problems, Section, Then, Tone, message, spans,
};

use super::instance;
use super::releases::differences;
use super::workflows::find_workflow;
use crate::links;
use crate::page_request::{PageRequest, ROWS};
use crate::parts::graph::{GraphBuilder, needs};
use crate::parts::operations;
use crate::text::{code, prose, sentence, truncated_list};

const MAX_PROBLEMS: usize = 50;
const MAX_GRAPHS: usize = 3;
const MAX_SHOWN_CHARS: usize = 200;

/// The first section is the verdict, which the editor shows under the text.
pub async fn check(request: PageRequest) -> Result<Vec<Section>> {
    let DraftCheck { problems, refusal, newer, diff, workflows, .. } =
        checked!(request, "draft/check", check_draft(), form: request.form_with(&[])).await?;
    let verdict = verdict(problems, refusal, &newer);
    let mut sections = vec![Section::new("problems", "").with(Block::Problems(verdict))];
    sections.extend(published_meanwhile(&request, newer));
    if let Some(diff) = diff {
        sections.extend(preview(&request, diff, &workflows)?);
    }
    Ok(sections)
}

fn verdict(problems: Vec<Diagnostic>, refusal: Option<ErrorBody>, newer: &[NewerFile]) -> Problems {
    let errors = problems.iter().filter(|problem| problem.severity == Severity::Error).count();
    let needs_merge = !newer.is_empty();
    let verdict = match &refusal {
        _ if needs_merge => t_line!(
            "{state} Someone has published {files} since you began. Their changes are below.",
            state = Tone::Warning.badge(t!("Needs a merge")),
            files = truncated_list(newer.iter().map(|file| code(&file.path)), 3)
        ),
        Some(refusal) => {
            spans![
                Tone::Bad.badge(t!("Cannot be published")),
                " ",
                prose(&sentence(&refusal.message))
            ]
        }
        None if errors > 0 => t_line!(
            "{errors} Fix these to see the graph, test and publish.",
            errors = Tone::Bad.badge(count!("error", errors))
        ),
        None => spans![Tone::Good.badge(t!("Valid"))],
    };
    let all = problems.into_iter().take(MAX_PROBLEMS).map(|problem| Problem {
        is_error: problem.severity == Severity::Error,
        file: problem.file,
        line: problem.line,
        column: problem.column,
        message: message(&problem.message),
        hint: problem.hint.as_deref().map(message),
    });
    let is_conflict = refusal.is_some_and(|own| own.code == ErrorKind::Conflict.to_string());
    Problems { verdict, all: all.collect(), needs_merge, may_pass: is_conflict && !needs_merge }
}

fn published_meanwhile(request: &PageRequest, newer: Vec<NewerFile>) -> Option<Section> {
    let blocks = newer.into_iter().take(ROWS).flat_map(|NewerFile { path, releases, diff }| {
        let rows = releases.into_iter().map(|release| {
            [
                Line::from(links::release(release.id)),
                release.created_by.into(),
                request.clock.format_text(&release.created_at),
                message(&release.note).into(),
            ]
        });
        let table = Block::table([t!("Release"), t!("By"), t!("Published"), t!("Note")], rows);
        [Some(Block::Heading(path)), table, diff.map(|text| Block::Diff(Diff(text)))]
    });
    Section::new("newer", t!("Published since you began")).with_all(blocks.flatten()).non_empty()
}

fn preview(
    request: &PageRequest,
    diff: ReleaseDiff,
    workflows: &BTreeMap<String, Vec<Task>>,
) -> Result<Vec<Section>> {
    let project = request.project()?;
    let mut drawn: Vec<(&str, Vec<_>)> = Vec::new();
    for (name, tasks) in workflows {
        let tasks = tasks.iter().map(|task| {
            let needs = task.needs.iter().map(|need| need.split_once('/').unwrap_or((name, need)));
            ((&**name, &*task.name), needs.collect())
        });
        drawn.push((name, tasks.collect()));
    }
    let opened = request.query("workflow").and_then(|name| find_workflow(&project, name).ok());
    let is_changed = |name: &str| {
        diff.workflows.iter().any(|changed| changed.name == name && changed.change == "removed")
            || workflows.contains_key(name)
    };
    if let Some(opened) = opened.filter(|opened| !is_changed(&opened.name)) {
        let tasks = opened.tasks.iter();
        let tasks = tasks.map(|task| ((&*opened.name, &*task.name), needs(opened, task).collect()));
        drawn.push((&opened.name, tasks.collect()));
    }
    let graphs =
        drawn.iter().take(MAX_GRAPHS).filter_map(|(name, tasks)| GraphBuilder::whole(name, tasks));
    let graphs = Section::new("graph", t!("Graph"))
        .with_all(graphs.map(|builder| Block::Graph(builder.build())));
    let tasks = drawn.iter().flat_map(|(_, tasks)| tasks);
    let tasks = tasks.map(|((workflow, task), _)| format!("{workflow}/{task}"));
    let changed = diff.workflows.iter().flat_map(|workflow| {
        workflow.tasks.iter().map(|task| format!("{}/{}", workflow.name, task.name))
    });
    let (changed, mut tasks): (HashSet<_>, Vec<_>) = (changed.collect(), tasks.collect());
    tasks.sort_by_key(|name| !changed.contains(name));
    let is_edited = !diff.files.is_empty();
    let mut sections = Vec::from_iter(graphs.non_empty());
    sections.extend(is_edited.then(|| differences(diff)));
    sections.extend((!tasks.is_empty()).then(|| test_form(&tasks)));
    let effect = Form::post("/previews/draft/effect", t!("Simulate")).then(Then::Show).explain(t!(
        "The coming runs are simulated as published and as edited, on the same random draws."
    ));
    sections.extend(
        is_edited.then(|| Section::new("effect", t!("Effect on SLAs")).with(effect.block())),
    );
    Ok(sections)
}

fn test_form(tasks: &[String]) -> Section {
    let explanation = prose(t!(
        "One task runs once as edited, with the `test_connections`. Nothing waits for it, \
         and it is no part of history."
    ));
    let outputs = Field::new("outputs", t!("Upstream outputs"), Input::Pairs)
        .hint(t!("One task.name=value on each line. The others are the last real ones"));
    let form = Form::post("/api/v1/draft/test", t!("Run the test"))
        .explain(explanation)
        .with(Field::choice("task", t!("Task"), tasks.iter().map(|name| (name, name))))
        .with(
            Field::new("ds", t!("Business date"), Input::Date)
                .hint(t!("By default, the latest tick's")),
        )
        .with(operations::parameters())
        .with(outputs)
        .then(Then::Watch("/fragments/tests/{id}".to_owned()));
    // The version never changes, so that a check replaces neither the fields nor the result.
    Section::new("test", t!("Test run")).version("form").with(form.block())
}

/// Renders a test run with what it was given.
pub async fn test_run(request: PageRequest) -> Result<Vec<Section>> {
    let inputs = get_test_inputs(&request, request.id()?).await?;
    let mut sections = instance::test_run(request).await?;
    sections.splice(1..1, test_inputs(inputs));
    Ok(sections)
}

fn test_inputs(inputs: TestInputs) -> Option<Section> {
    let TestInputs { outputs, without_outputs, condition, is_condition_met } = inputs;
    let rows = outputs.into_iter().take(ROWS).map(|TestOutput { task, name, mut value, run }| {
        if let Some((end, _)) = value.char_indices().nth(MAX_SHOWN_CHARS) {
            value.replace_range(end.., "…");
        }
        let source = run.map_or_else(|| Line::from(t!("Typed in")), |run| links::run(run).into());
        [code(format!("{task}.{name}")), code(value), source]
    });
    let table = Block::table([t!("Output"), t!("Value"), t!("Taken from")], rows);
    let missing = (!without_outputs.is_empty()).then(|| {
        Block::Text(t_line!(
            "No recent success of {tasks} was found. Type in any outputs that the task reads.",
            tasks = truncated_list(without_outputs.iter().map(code), 5)
        ))
    });
    let condition = condition.map(|text| {
        let condition = code(text);
        Block::Text(match is_condition_met {
            Some(true) => t_line!(
                "A test ignores the condition {condition}. Here it is true.",
                condition = condition
            ),
            Some(false) => t_line!(
                "A test ignores the condition {condition}. Here it is false, so a real run would \
                 skip the task.",
                condition = condition
            ),
            None => t_line!(
                "A test ignores the condition {condition}. Here it cannot be evaluated.",
                condition = condition
            ),
        })
    });
    let blocks = [table, missing, condition].into_iter().flatten();
    Section::new("test-inputs", t!("What it was given")).with_all(blocks).non_empty()
}
