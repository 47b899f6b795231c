//! Authoring: the editor's page, and what it shows of a draft.

use std::collections::HashSet;

use landfall_app::access::Role;
use landfall_app::use_cases::drafts::{
    DraftCheck, Edit, FileQuery, check_draft, read_release_file,
};
use landfall_app::use_cases::node::release_source;
use landfall_app::use_cases::releases::{current_release, list_release_files};
use landfall_app::{AppError, Paging, Result, Source};
use landfall_project::Severity;
use landfall_web::{
    Block, Editor, EditorFile, Field, Form, Input, Link, Page, Problem, Problems, Section, Tab,
    Then, Tone, spans,
};

use super::releases::differences;
use super::workflows::find_workflow;
use crate::links;
use crate::page_request::PageRequest;
use crate::parts::graph::{GraphBuilder, needs};
use crate::parts::operations;
use crate::text::prose;

/// How many files are opened besides the workflow's own. Others are opened by path.
const MAX_FILES: usize = 8;
const MAX_PROBLEMS: usize = 50;
const MAX_GRAPHS: usize = 3;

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

pub async fn show(request: PageRequest) -> Result<Page> {
    if !request.can_publish() {
        return Err(AppError::forbidden(t!("editing needs the role publisher")));
    }
    let mut page = Page::new(Tab::Workflows, t!("New workflow"));
    page.trail = vec![Link::new(t!("Workflows"), "/workflows")];
    let current = current_release(&request).await?;
    let (base, project) =
        current.ok_or(AppError::not_found(t!("nothing has been published yet")))?;
    let name = request.query("workflow").or(request.query("name"));
    let file_of = |name: &str| project.details.get(name).map(|details| details.file.clone());
    let path = match (request.query("file"), name) {
        (Some(path), _) => path.to_owned(),
        (None, Some(name)) => file_of(name).unwrap_or(format!("workflows/{name}.yaml")),
        (None, None) => {
            let form = Form::new("GET", "/edit", t!("Start editing")).then(Then::Open);
            let name = Field::text("name", t!("Its name"))
                .hint(t!("Its file is workflows/NAME.yaml"))
                .required();
            let section = Section::new("name", t!("Name it")).half().with(form.with(name).block());
            return Ok(page.with(section));
        }
    };
    let read = |query: FileQuery| {
        checked!(request, path!("releases/{}/file", base), read_release_file(base, query))
    };
    let Edit { path, text } = read(FileQuery { path }).await?;
    page.title = match (name, &text) {
        (Some(name), Some(_)) => t!("Edit {name}", name),
        (Some(name), None) => t!("New workflow {name}", name),
        (None, _) => t!("Edit {path}", path),
    };
    page.trail.extend(name.filter(|name| project.details.contains_key(*name)).map(links::workflow));
    page.subtitle = t_line!(
        "From {release}. Nothing changes until it is published.",
        release = links::release(base)
    );
    let is_new = text.is_none();
    let text = text.unwrap_or_else(|| starter(&request, name.is_some()));
    let stored = list_release_files(&request, base, Paging::ALL).await?.items;
    let named = stored.into_iter().filter(|file| file.path != path && text.contains(&file.path));
    let named: Vec<_> = named.take(MAX_FILES).collect();
    let mut files = vec![EditorFile { path, text, is_new }];
    for file in named {
        // Skip files that cannot be edited. Opening one by path shows the reason.
        if let Ok(Edit { path, text: Some(text) }) = read(FileQuery { path: file.path }).await {
            files.push(EditorFile { path, text, is_new: false });
        }
    }
    let editor = Editor { base, files, workflow: name.unwrap_or_default().to_owned() };
    Ok(page
        .with(Section::new("editor", t!("Files")).with(Block::Editor(Box::new(editor))))
        .with(Section::new("draft", ""))
        .with(publishing(&request)))
}

/// Returns a new file's text. It names an owner if the user may publish only for that owner.
fn starter(request: &PageRequest, is_workflow: bool) -> String {
    let owner = request.roles().find_map(|role| match role {
        Role::Publisher(owner) => owner,
        _ => None,
    });
    let owner = owner.map(|owner| format!("owner: {}\n", serde_json::Value::from(owner)));
    if is_workflow { owner.unwrap_or_default() + STARTER } else { String::new() }
}

fn publishing(request: &PageRequest) -> Section {
    let section = Section::new("publish", t!("Publish"));
    let effect = match release_source(request) {
        Source::Folder => {
            t!("It makes a new release, and writes the files to the project's folder.")
        }
        Source::Uploads => t!("It makes a new release."),
        Source::Git => {
            let advice =
                t!("Once the test run passes, commit these changes to the branch that it follows.");
            let headline = t!("This service takes its releases from git");
            return section.with(Block::notice(Tone::Idle, headline, advice));
        }
    };
    let form = Form::post("/api/v1/draft/publish", t!("Publish"))
        .explain(effect)
        .with(Field::text("note", t!("What has changed, and why")))
        .then(Then::Go("/releases/{release.id}".to_owned()));
    section.with(form.block())
}

pub async fn check(request: PageRequest) -> Result<Vec<Section>> {
    let DraftCheck { is_valid, problems, diff, workflows, .. } =
        checked!(request, "draft/check", check_draft(), form: request.form_with(&[])).await?;
    let errors = problems.iter().filter(|problem| problem.severity == Severity::Error).count();
    let problems = problems.into_iter().take(MAX_PROBLEMS).map(|problem| Problem {
        is_error: problem.severity == Severity::Error,
        file: problem.file,
        line: problem.line,
        column: problem.column,
        message: problem.message,
        hint: problem.hint,
    });
    let verdict = match is_valid {
        true => spans![Tone::Good.badge(t!("Valid"))],
        false => t_line!(
            "{errors} Fix these to see the graph, test and publish.",
            errors = Tone::Bad.badge(count!("error", errors))
        ),
    };
    let problems = Block::Problems(Problems { verdict, all: problems.collect() });
    let mut sections = vec![Section::new("problems", "").with(problems)];
    let Some(diff) = diff else { return Ok(sections) };

    let project = request.project()?;
    let mut drawn: Vec<(&str, Vec<_>)> = Vec::new();
    for (name, tasks) in &workflows {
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
    sections.extend(graphs.non_empty());
    sections.extend(is_edited.then(|| differences(diff)));
    sections.extend((!tasks.is_empty()).then(|| test_run(&tasks)));
    let effect = Form::post("/previews/draft/effect", t!("Simulate")).then(Then::Show).explain(t!(
        "The coming runs are simulated as published and as edited, on the same random draws."
    ));
    sections.extend(
        is_edited.then(|| Section::new("effect", t!("Effect on SLAs")).with(effect.block())),
    );
    Ok(sections)
}

fn test_run(tasks: &[String]) -> Section {
    let explanation = prose(t!(
        "One task runs once as edited, with the `test_connections`. Nothing waits for it, \
         and it is no part of history."
    ));
    let form = Form::post("/api/v1/draft/test", t!("Run the test"))
        .explain(explanation)
        .with(Field::choice("task", t!("Task"), tasks.iter().map(|name| (name, name))))
        .with(
            Field::new("ds", t!("Business date"), Input::Date)
                .hint(t!("By default, the latest tick's")),
        )
        .with(operations::parameters())
        .then(Then::Watch("/fragments/tests/{id}".to_owned()));
    Section::new("test", t!("Test run")).with(form.block())
}
