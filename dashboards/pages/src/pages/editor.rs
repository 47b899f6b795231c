//! The editor's page, with the files that it starts from.

use landfall_app::access::Role;
use landfall_app::use_cases::drafts::{Edit, FileQuery, read_release_file};
use landfall_app::use_cases::node::release_source;
use landfall_app::use_cases::releases::{current_release, list_release_files};
use landfall_app::{AppError, Paging, Result, Source};
use landfall_web::{Block, Editor, EditorFile, Field, Form, Link, Page, Section, Tab, Then, Tone};

use crate::links;
use crate::page_request::PageRequest;

/// How many files are opened besides the workflow's own. Others are opened by path.
const MAX_FILES: usize = 8;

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
    let file_of = |name: &str| {
        let broken = project.broken.iter().find(|broken| broken.workflow == name);
        let file = project.details.get(name).map(|details| &details.file);
        file.or(broken.map(|broken| &broken.file)).cloned()
    };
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
