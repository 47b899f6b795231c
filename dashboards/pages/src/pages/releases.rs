//! Releases: what each changed, and rolling back to one.

use std::sync::Arc;

use axum::http::StatusCode;
use landfall_api::routes::diffs::ReleaseDiff;
use landfall_api::routes::releases::Release;
use landfall_api::routes::status::Status;
use landfall_web::{
    Action, Block, Diff, Form, Line, Link, Page, Section, Tab, Table, Then, Tone, spans,
};

use crate::links;
use crate::page_request::{PageRequest, ROWS, Result};
use crate::text::{code, count, muted, state, truncated_list};

pub async fn list(request: Arc<PageRequest>) -> Result<Page> {
    let status: Status = request.get("status").await?;
    let (releases, pager) = request.list::<Release>("releases", &[]).await?;
    let current = status.release.map(|release| release.id);
    let rows = releases.into_iter().map(|release| {
        let is_current = Some(release.id) == current;
        let problems = (!release.problems.is_empty())
            .then(|| Tone::Warning.badge(count(release.problems.len(), "problem")));
        [
            Line::joined(
                [
                    Line::from(links::release(release.id)),
                    is_current.then(|| Tone::Good.badge("Current")).into(),
                    problems.into(),
                ],
                " ",
            ),
            release.note.into(),
            request.clock.format_text(&release.created_at),
            release.created_by.into(),
            (!is_current && request.can_publish()).then(|| roll_back(release.id)).into(),
        ]
    });
    let advice = spans!["Nothing has been published. Run ", code("landfall publish"), "."];
    let table = Table::or(["Release", "Note", "Published", "By", ""], rows, advice);
    let rejected = status.unpublished.map(|cause| {
        let notice = Block::notice(
            Tone::Bad,
            "The project's latest files were not published",
            "The current release goes on running.",
        );
        Section::new("rejected", "").with(notice).with(Block::preformatted(cause))
    });
    let releases = Section::new("releases", "Newest first").with(table).with(pager);
    Ok(Page::new(Tab::Releases, "Releases").with(rejected).with(releases))
}

pub async fn show(request: Arc<PageRequest>) -> Result<Page> {
    let release: Release = request.get(&path!("releases/{}", request.id()?)).await?;
    let is_current = request
        .store()
        .releases(None, 1)
        .await?
        .pop()
        .is_some_and(|latest| latest.id.0 == release.id);
    let mut page = Page::new(Tab::Releases, format!("Release {}", release.id));
    page.trail = vec![Link::new("Releases", "/releases")];
    page.state = is_current.then(|| Tone::Good.badge("Current"));
    page.subtitle = spans![
        request.clock.format_text(&release.created_at),
        format!(" by {}", release.created_by)
    ]
    .below(release.note);
    page.actions = (!is_current && request.can_publish()).then(|| roll_back(release.id)).into();
    let problems =
        release.problems.into_iter().take(ROWS).map(|problem| Block::preformatted(problem.message));
    let changes = Link::new(
        "Comparing it with the release before…",
        path!("/fragments/releases/{}", release.id),
    );
    Ok(page
        .with(Section::new("problems", "Problems").with_all(problems).non_empty())
        .with(Section::new("later", "").with(Block::Later(changes))))
}

/// Renders the diff as a separate fragment, since it reads both releases in full.
pub async fn changes(request: Arc<PageRequest>) -> Result<Vec<Section>> {
    let section = match request.get(&path!("releases/{}/diff", request.id()?)).await {
        Ok(diff) => differences(diff),
        Err(error) if error.status == StatusCode::NOT_FOUND => {
            let advice = Block::Empty("There is no earlier release to compare it with.".into());
            return Ok(vec![Section::new("changes", "Changes").with(advice).settled()]);
        }
        Err(error) => return Err(error),
    };
    let effect = (Form::post(path!("/previews/releases/{}", request.id()?), "Simulate")
        .then(Then::Show))
    .with_explanation("The coming runs are simulated under the release before and under this one.");
    Ok(vec![section.settled(), Section::new("effect", "Effect on SLAs").with(effect.block())])
}

pub fn differences(diff: ReleaseDiff) -> Section {
    let section =
        Section::new("changes", "Changes").note(spans!["From ", links::release(diff.from)]);
    if diff.files.is_empty() {
        return section.with(Block::Empty("No file differs.".into()));
    }
    let keys = |keys: &[String]| Line::joined(keys.iter().map(code), " ");
    let settings = (!diff.settings.is_empty())
        .then(|| ["Project settings".into(), state("changed").into(), keys(&diff.settings)]);
    let workflows = diff.workflows.iter().take(ROWS).map(|workflow| {
        let tasks = workflow.tasks.iter().map(|task| match task.keys.is_empty() {
            true => spans![&*task.name, muted(format!(" {}", task.change))],
            false => spans![&*task.name, " ", keys(&task.keys)],
        });
        [
            workflow.name.clone().into(),
            state(&workflow.change).into(),
            Line::joined([keys(&workflow.keys), truncated_list(tasks, 12)], ", "),
        ]
    });
    let table = Table::of(["What", "Change", "In"], settings.into_iter().chain(workflows));
    let more = diff.files.len().saturating_sub(ROWS);
    let files = diff.files.into_iter().take(ROWS).flat_map(|file| {
        let mode = file.executable.map(|is_executable| {
            if is_executable { ", now executable" } else { ", no longer executable" }
        });
        let heading =
            Block::Heading(format!("{} ({}{})", file.path, file.change, mode.unwrap_or("")));
        [
            Some(heading),
            file.diff.filter(|text| !text.is_empty()).map(|text| Block::Diff(Diff(text))),
        ]
    });
    let rest = (more > 0).then(|| {
        Block::Text(spans![
            format!("For {} more, use ", count(more, "file")),
            code("landfall diff"),
            "."
        ])
    });
    section.with(table).with_all(files.flatten()).with(rest)
}

fn roll_back(id: i64) -> Action {
    (Form::post(path!("/api/v1/releases/{}/rollback", id), "Roll back").dangerous())
        .with_explanation("A new release is made with this one's files. It holds until the project's files next change.")
        .then(Then::Go("/releases/{release.id}".to_owned()))
        .in_dialog("Roll back to this", format!("Roll back to release {id}"))
}
