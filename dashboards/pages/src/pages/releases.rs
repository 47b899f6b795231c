//! Releases: what each changed, and rolling back to one.

use landfall_app::use_cases::diffs::{DiffQuery, ReleaseDiff, compare_releases};
use landfall_app::use_cases::releases::{get_release, list_releases};
use landfall_app::use_cases::status::get_status;
use landfall_app::{ErrorKind, Paging, Result};
use landfall_web::{
    Action, Block, Diff, Form, Line, Link, Page, Section, Tab, Then, Tone, message, spans, word,
};

use crate::links;
use crate::page_request::{PageRequest, ROWS};
use crate::text::{code, muted, prose, state, truncated_list};

pub async fn list(request: PageRequest) -> Result<Page> {
    let status = get_status(&request).await?;
    let (releases, pager) = request.paged(list_releases(&request, request.paging()).await?);
    let current = status.release.map(|release| release.id);
    let rows = releases.into_iter().map(|release| {
        let is_current = Some(release.id) == current;
        let problems = (!release.problems.is_empty())
            .then(|| Tone::Warning.badge(count!("problem", release.problems.len())));
        let badges =
            [is_current.then(|| Tone::Good.badge(t!("Current"))), problems].map(Line::from);
        [
            Line::joined([links::release(release.id).into(), Line::joined(badges, " ")], " "),
            message(&release.note).into(),
            request.clock.format_text(&release.created_at),
            release.created_by.into(),
            (!is_current && request.can_publish()).then(|| roll_back(release.id)).into(),
        ]
    });
    let advice = prose(t!("Nothing has been published. Run `landfall publish`."));
    let table =
        Block::table_or([t!("Release"), t!("Note"), t!("Published"), t!("By"), ""], rows, advice);
    let rejected = status.unpublished.map(|cause| {
        let headline = t!("The project's latest files were not published");
        let notice = Block::notice(Tone::Bad, headline, t!("The current release keeps running."));
        Section::new("rejected", "").with(notice).with(Block::preformatted(cause))
    });
    let releases = Section::new("releases", t!("Newest first")).with(table).with(pager);
    Ok(Page::new(Tab::Releases, t!("Releases")).with(rejected).with(releases))
}

pub async fn show(request: PageRequest) -> Result<Page> {
    let release = get_release(&request, request.id()?).await?;
    let latest = list_releases(&request, Paging::first(1)).await?.items.pop();
    let is_current = latest.is_some_and(|latest| latest.id == release.id);
    let mut page = Page::new(Tab::Releases, t!("Release {id}", id = release.id));
    page.trail = vec![Link::new(t!("Releases"), "/releases")];
    page.state = is_current.then(|| Tone::Good.badge(t!("Current")));
    let created = request.clock.format_text(&release.created_at);
    page.subtitle = created
        .and(t!(" by {created_by}", created_by = release.created_by))
        .below(message(&release.note));
    page.actions = (!is_current && request.can_publish()).then(|| roll_back(release.id)).into();
    let problems =
        release.problems.into_iter().take(ROWS).map(|problem| Block::preformatted(problem.message));
    let url = path!("/fragments/releases/{}", release.id);
    let changes = Link::new(t!("Comparing it with the release before…"), url);
    Ok(page
        .with(Section::new("problems", t!("Problems")).with_all(problems).non_empty())
        .with(Section::new("later", "").with(Block::Later(changes))))
}

/// Renders the diff as a separate fragment, since it reads both releases in full.
pub async fn changes(request: PageRequest) -> Result<Vec<Section>> {
    let section = match compare_releases(&request, request.id()?, DiffQuery { from: None }).await {
        Ok(diff) => differences(diff),
        Err(error) if error.kind == ErrorKind::NotFound => {
            let advice = Block::empty(t!("There is no earlier release to compare it with."));
            return Ok(vec![Section::new("changes", t!("Changes")).with(advice).settled()]);
        }
        Err(error) => return Err(error),
    };
    let effect = Form::post(path!("/previews/releases/{}", request.id()?), t!("Simulate"))
        .then(Then::Show)
        .explain(t!("The coming runs are simulated under the release before and under this one."));
    Ok(vec![section.settled(), Section::new("effect", t!("Effect on SLAs")).with(effect.block())])
}

pub fn differences(diff: ReleaseDiff) -> Section {
    let section = Section::new("changes", t!("Changes"))
        .note(t_line!("From {release}", release = links::release(diff.from)));
    if diff.files.is_empty() {
        return section.with(Block::empty(t!("No file differs.")));
    }
    let keys = |keys: &[String]| Line::joined(keys.iter().map(code), " ");
    let settings = (!diff.settings.is_empty())
        .then(|| [t!("Project settings").into(), state("changed").into(), keys(&diff.settings)]);
    let workflows = diff.workflows.iter().take(ROWS).map(|workflow| {
        let tasks = workflow.tasks.iter().map(|task| match task.keys.is_empty() {
            true => spans![&*task.name, muted(format!(" {}", word(&task.change)))],
            false => spans![&*task.name, " ", keys(&task.keys)],
        });
        [
            workflow.name.clone().into(),
            state(&workflow.change).into(),
            Line::joined([keys(&workflow.keys), truncated_list(tasks, 12)], ", "),
        ]
    });
    let table =
        Block::table([t!("What"), t!("Change"), t!("In")], settings.into_iter().chain(workflows));
    let more = diff.files.len().saturating_sub(ROWS);
    let files = diff.files.into_iter().take(ROWS).flat_map(|file| {
        let mode = file.executable.map(|is_executable| {
            if is_executable { t!(", now executable") } else { t!(", no longer executable") }
        });
        let heading =
            Block::Heading(format!("{} ({}{})", file.path, word(&file.change), mode.unwrap_or("")));
        let lines = file.diff.filter(|text| !text.is_empty());
        [Some(heading), lines.map(|text| Block::Diff(Diff(text)))]
    });
    let rest = prose(&t!("For {files} more, use `landfall diff`.", files = count!("file", more)));
    section.with(table).with_all(files.flatten()).with((more > 0).then_some(Block::Text(rest)))
}

fn roll_back(id: i64) -> Action {
    Form::post(path!("/api/v1/releases/{}/rollback", id), t!("Roll back"))
        .dangerous()
        .explain(t!(
            "Creates a release with these files. It stays current until the project's files change."
        ))
        .with_preview(path!("/previews/rollback/{}", id))
        .then(Then::Go("/releases/{release.id}".to_owned()))
        .in_dialog(t!("Roll back to this"), t!("Roll back to release {id}", id))
}
