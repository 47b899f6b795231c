//! `landfall publish`, `releases` and `rollback`.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::{Args, Subcommand};
use landfall_app::use_cases::questions::{WhatIf, WhatIfPublished};
use landfall_app::use_cases::releases::{Publication, Published, Release, ReleaseFile, Upload};
use landfall_app::use_cases::rollback::{self as wire, RollbackEffect, RolledBack};
use landfall_project::Project;

use crate::client::output::{Limit, fields, optional, time};
use crate::client::{Client, Remote};
use crate::failure::Failure;
use crate::live_forecast::{effect, effect_of_release};
use crate::project_folder::{self, invalid_project, pluralize};

#[derive(Args)]
pub struct Publish {
    /// The folder to publish [default: the value of --dir]
    #[arg(value_name = "DIR")]
    files: Option<PathBuf>,
    /// What has changed, such as a commit's id and subject
    #[arg(long, short = 'm', default_value = "", hide_default_value = true)]
    note: String,
    /// Publish the valid workflows even if others are invalid, then exit with 1
    #[arg(long)]
    partial: bool,
    /// Show the effect on SLAs without publishing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Action {
    /// List releases, the current one first (the default)
    List,
    /// Show a release and its errors
    Show { id: i64 },
    /// List a release's files
    Files { id: i64 },
    /// Show how two releases differ
    Diff(super::diff::Arguments),
}

#[derive(Args)]
pub struct Rollback {
    /// The release to go back to
    release: i64,
    /// Show what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    remote: Remote,
}

pub fn publish(
    Publish { files, note, partial, dry_run, mut remote }: Publish,
) -> Result<(), Failure> {
    remote.directory = remote.directory.or(files.clone());
    let sources = project_folder::sources(&files.unwrap_or_else(|| remote.project()))?;
    if !partial {
        Project::from_sources(&sources).map_err(invalid_project)?;
    }
    let (client, files) = (remote.connect()?, Upload::all(&sources));
    if dry_run {
        let compared = client
            .post(&["what-if", "published"], &WhatIfPublished { files, also: WhatIf::default() })?;
        let effect = effect(&client, &compared)?;
        return remote.format.show(&compared, || format!("Nothing was published.\n\n{effect}"));
    }
    let published: Published = client.post(&["releases"], &Publication { files, note })?;
    remote.format.show(&published, || announcement(&published, &client))?;
    match published.release.problems.len() {
        0 => Ok(()),
        count => Err(anyhow!("the release has {}", pluralize(count, "problem")).into()),
    }
}

pub fn roll_back(Rollback { release, dry_run, remote }: Rollback) -> Result<(), Failure> {
    let (client, body) = (remote.connect()?, wire::Rollback { dry_run, preview: None });
    let reply: RolledBack = client.post(&["releases", &release.to_string(), "rollback"], &body)?;
    remote.format.show(&reply, || match reply.effect.as_ref().filter(|effect| !effect.unchanged) {
        Some(effect) => format!("Nothing was published.\n\n{}", rollback_effect(effect)),
        None => announcement(&reply.published, &client),
    })
}

fn rollback_effect(effect: &RollbackEffect) -> String {
    let renamed = effect.renamed.iter().map(|(now, earlier)| format!("{now} to {earlier}"));
    fields([
        ("Workflows removed", effect.removed.join(", ")),
        ("Workflows added", effect.added.join(", ")),
        ("Workflows changed", effect.changed.join(", ")),
        ("Workflows renamed", renamed.collect::<Vec<_>>().join(", ")),
        ("Tasks removed", effect.removed_tasks.join(", ")),
        ("Settings changed", effect.settings.join(", ")),
        ("Files changed", effect.files.len().to_string()),
    ])
}

pub fn run(Arguments { action, limit, remote }: Arguments) -> Result<(), Failure> {
    let (client, format) = (remote.connect()?, remote.format);
    match action.unwrap_or(Action::List) {
        Action::List => {
            let releases = client.list(&["releases"], &(), Some(limit.limit))?;
            let header = ["RELEASE", "PUBLISHED", "BY", "RESTORES", "PROBLEMS", "NOTE"];
            format.list(&releases, header, |release: &Release| {
                [
                    release.id.to_string(),
                    time(&release.created_at),
                    release.created_by.clone(),
                    optional(&release.restores),
                    release.problems.len().to_string(),
                    release.note.clone(),
                ]
            })
        }
        Action::Show { id } => {
            let release: Release = client.get(&["releases", &id.to_string()])?;
            let summary = [
                ("Release", id.to_string()),
                ("Published", time(&release.created_at)),
                ("By", release.created_by.clone()),
                ("Restores", optional(&release.restores)),
                ("Note", release.note.clone()),
            ];
            format.show(&release, || format!("{}\n\n{}", fields(summary), problems(&release)))
        }
        Action::Diff(arguments) => super::diff::run(arguments, &client, format),
        Action::Files { id } => {
            let files = client.list(&["releases", &id.to_string(), "files"], &(), None)?;
            format.list(&files, ["PATH", "BYTES", "SHA-256"], |file: &ReleaseFile| {
                [file.path.clone(), file.size.to_string(), file.sha256.clone()]
            })
        }
    }
}

fn announcement(Published { release, is_new }: &Published, client: &Client) -> String {
    let id = release.id;
    let sentence = match (is_new, release.restores) {
        (false, _) => format!("Release {id} has these files already."),
        (true, Some(old)) => format!("Published release {id}, with the files of release {old}."),
        (true, None) => format!("Published release {id}."),
    };
    let effect = if *is_new { effect_of_release(client, id, None) } else { String::new() };
    format!("{sentence}\n\n{}{effect}", problems(release))
}

/// Describes a release's problems. Empty if there are none.
pub fn problems(release: &Release) -> String {
    let errors = release.problems.iter().map(|problem| format!("{}\n\n", problem.message));
    let kept = release.kept.iter();
    errors
        .chain(kept.map(|(name, id)| format!("{name} runs as it was in release {id}.\n")))
        .collect()
}
