//! Authoring: the editor's page, and what it shows of a draft.

use std::collections::HashSet;
use std::sync::Arc;

use axum::http::StatusCode;
use landfall_api::Source;
use landfall_api::routes::drafts::{DraftCheck, Edit};
use landfall_project::Severity;
use landfall_web::{
    Block, Editor, EditorFile, Field, Form, Input, Link, Page, Problem, Problems, Section, Tab,
    Then, Tone, spans,
};

use super::releases::differences;
use super::workflows::defined;
use crate::address;
use crate::parts::graph::{Sketch, needs};
use crate::parts::operations;
use crate::visit::{Result, Trouble, Visit};
use crate::words::{code, count};

/// Beside the workflow's own. Others are opened by their paths.
const MOST_FILES: usize = 8;
const MOST_PROBLEMS: usize = 50;
const MOST_GRAPHS: usize = 3;

const STARTER: &str = "\
description: What this workflow is for.
schedule: \"0 1 * * *\"

tasks:
  extract:
    shell: echo \"extracting $LANDFALL_DS\"
  report:
    shell: echo reporting
    needs: [extract]
    sla: {by: \"07:00\"}
";

pub async fn show(visit: Arc<Visit>) -> Result<Page> {
    if !visit.publishes() {
        return Err(Trouble::new(StatusCode::FORBIDDEN, "editing needs the role publisher"));
    }
    let mut page = Page::new(Tab::Workflows, "New workflow");
    page.trail = vec![Link::new("Workflows", "/workflows")];
    let current = visit.engine().current_release().await?;
    let current = current.ok_or(Trouble::not_found("nothing has been published yet"))?;
    let (project, base) = (&current.project, current.release.id);
    let name = visit.query("workflow").or(visit.query("name"));
    let path = match (visit.query("file"), name) {
        (Some(path), _) => path.to_owned(),
        (None, Some(name)) => {
            project.details.get(name).map_or(format!("workflows/{name}.yaml"), |it| it.file.clone())
        }
        (None, None) => {
            let form = Form::new("GET", "/edit", "Start editing").then(Then::Open);
            let name = Field::new("name", "Its name", Input::Text)
                .hint("Its file is workflows/NAME.yaml")
                .required();
            return Ok(
                page.with(Section::new("name", "Name it").half().with(form.with(name).block()))
            );
        }
    };
    let read = |path: &str| path!("releases/{}/file?path={}", base, path);
    let Edit { path, text } = visit.get(&read(&path)).await?;
    page.title = match (name, &text) {
        (Some(name), Some(_)) => format!("Edit {name}"),
        (Some(name), None) => format!("New workflow {name}"),
        (None, _) => format!("Edit {path}"),
    };
    page.trail
        .extend(name.filter(|name| project.details.contains_key(*name)).map(address::workflow));
    page.subtitle =
        spans!["From ", address::release(base.0), ". Nothing changes until it is published."];
    let is_new = text.is_none();
    let text = text.unwrap_or_else(|| starter(&visit, name.is_some()));
    let stored = visit.store().release_files(base).await?;
    let named = stored.into_iter().filter(|file| file.path != path && text.contains(&file.path));
    let named: Vec<_> = named.take(MOST_FILES).collect();
    let mut files = vec![EditorFile { path, text, is_new }];
    for file in named {
        // One that cannot be edited says why when it is opened by its path.
        if let Ok(Edit { path, text: Some(text) }) = visit.get(&read(&file.path)).await {
            files.push(EditorFile { path, text, is_new: false });
        }
    }
    let editor = Editor { base: base.0, files, workflow: name.unwrap_or_default().to_owned() };
    Ok(page
        .with(Section::new("editor", "Files").with(Block::Editor(Box::new(editor))))
        .with(Section::new("draft", ""))
        .with(publishing(&visit)))
}

/// Somebody who publishes for one owner could not publish a workflow that has none.
fn starter(visit: &Visit, is_workflow: bool) -> String {
    let owner = visit.roles().find_map(|role| match role {
        landfall_api::access::Role::Publisher(owner) => owner,
        _ => None,
    });
    let owner = owner.map(|owner| format!("owner: {}\n", serde_json::Value::from(owner)));
    if is_workflow { owner.unwrap_or_default() + STARTER } else { String::new() }
}

fn publishing(visit: &Visit) -> Section {
    let section = Section::new("publish", "Publish");
    let effect = match visit.site.api.source() {
        Source::Folder => "It makes a new release, and writes the files to the project's folder.",
        Source::Uploads => "It makes a new release.",
        Source::Git => {
            let advice =
                "Once the test run passes, commit these changes to the branch that it follows.";
            return section.with(Block::notice(
                Tone::Idle,
                "This service takes its releases from git",
                advice,
            ));
        }
    };
    let form = (Form::post("/api/v1/draft/publish", "Publish").explained(effect))
        .with(Field::new("note", "What has changed, and why", Input::Text))
        .then(Then::Go("/releases/{release.id}".to_owned()));
    section.with(form.block())
}

pub async fn check(visit: Arc<Visit>) -> Result<Vec<Section>> {
    let DraftCheck { is_valid, problems, diff, workflows } =
        visit.post("draft/check", visit.form.clone()).await?;
    let errors = problems.iter().filter(|it| it.severity == Severity::Error).count();
    let problems = problems.into_iter().take(MOST_PROBLEMS).map(|it| Problem {
        is_error: it.severity == Severity::Error,
        file: it.file,
        line: it.line,
        column: it.column,
        message: it.message,
        hint: it.hint,
    });
    let verdict = match is_valid {
        true => spans![Tone::Good.badge("Valid")],
        false => spans![
            Tone::Bad.badge(count(errors, "error")),
            " Mend these to see the graph, test and publish."
        ],
    };
    let problems = Block::Problems(Problems { verdict, all: problems.collect() });
    let mut sections = vec![Section::new("problems", "").with(problems)];
    let Some(diff) = diff else { return Ok(sections) };

    let project = visit.project()?;
    let mut drawn: Vec<(&str, Vec<_>)> = Vec::new();
    for (name, tasks) in &workflows {
        let tasks = tasks.iter().map(|task| {
            let needs = task.needs.iter().map(|need| need.split_once('/').unwrap_or((name, need)));
            ((&**name, &*task.name), needs.collect())
        });
        drawn.push((name, tasks.collect()));
    }
    let opened = visit.query("workflow").and_then(|name| defined(&project, name).ok());
    let is_changed = |name: &str| {
        diff.workflows.iter().any(|it| it.name == name && it.change == "removed")
            || workflows.contains_key(name)
    };
    if let Some(it) = opened.filter(|it| !is_changed(&it.name)) {
        let tasks =
            it.tasks.iter().map(|task| ((&*it.name, &*task.name), needs(it, task).collect()));
        drawn.push((&it.name, tasks.collect()));
    }
    let graphs =
        drawn.iter().take(MOST_GRAPHS).filter_map(|(name, tasks)| Sketch::whole(name, tasks));
    let graphs = Section::new("graph", "Graph").with_all(graphs.map(|it| Block::Graph(it.plain())));
    let tasks = drawn
        .iter()
        .flat_map(|(_, tasks)| tasks)
        .map(|((workflow, task), _)| format!("{workflow}/{task}"));
    let changed = diff
        .workflows
        .iter()
        .flat_map(|of| of.tasks.iter().map(|it| format!("{}/{}", of.name, it.name)));
    let (changed, mut tasks): (HashSet<_>, Vec<_>) = (changed.collect(), tasks.collect());
    tasks.sort_by_key(|name| !changed.contains(name));
    let is_edited = !diff.files.is_empty();
    sections.extend(graphs.unless_empty());
    sections.extend(is_edited.then(|| differences(diff)));
    sections.extend((!tasks.is_empty()).then(|| test_run(&tasks)));
    let effect = (Form::post("/previews/draft/effect", "Simulate").then(Then::Show)).explained(
        "The coming runs are simulated as published and as edited, on the same random draws.",
    );
    sections
        .extend(is_edited.then(|| Section::new("effect", "Effect on SLAs").with(effect.block())));
    Ok(sections)
}

fn test_run(tasks: &[String]) -> Section {
    let explanation = spans![
        "One task runs once as edited, with the ",
        code("test_connections"),
        ". Nothing waits for it, and it is no part of history."
    ];
    let form = (Form::post("/api/v1/draft/test", "Run the test").explained(explanation))
        .with(Field::choice("task", "Task", tasks.iter().map(|name| (name, name))))
        .with(Field::new("ds", "Business date", Input::Date).hint("By default, the latest tick's"))
        .with(operations::parameters())
        .then(Then::Watch("/fragments/tests/{id}".to_owned()));
    Section::new("test", "Test run").with(form.block())
}
