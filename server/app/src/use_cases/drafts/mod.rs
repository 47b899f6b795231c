//! Drafts: edits to a few of the published files, which are checked and then published.

mod applied;
mod check;
mod files;
mod merge;
mod problems;

use std::collections::BTreeMap;

use landfall_engine::{Publication, Refusal, TestRunSpec};
use landfall_live::WhatIfRequest;
use landfall_predictor::what_if;
use landfall_project::Diagnostics;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use self::applied::AppliedDraft;
pub use self::applied::Draft;
pub use self::check::{DraftCheck, check_draft};
pub use self::files::{Edit, FileQuery, read_release_file};
pub use self::merge::{MergedDraft, MergedFile, NewerFile, merge_draft};
use super::folder;
use super::questions::{Zoned, compare};
use super::releases::{Published, reply};
use super::runs::Run;
use crate::access::policy::{Publisher, WritesPrivately};
use crate::parse::optional_date;
use crate::{AppError, Call, Context, Result, Source};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DraftTest {
    pub base: i64,
    pub edits: Vec<Edit>,
    /// As `workflow/task`.
    pub task: String,
    /// Defaults to the latest tick's business date, or to today without a schedule.
    #[schema(format = Date)]
    pub ds: Option<String>,
    #[serde(default)]
    pub params: BTreeMap<String, String>,
    /// Values named `TASK.NAME`, which replace the upstream tasks' last real outputs.
    #[serde(default)]
    pub outputs: BTreeMap<String, String>,
}

pub async fn simulate_draft(
    call: &Call<Publisher>,
    draft: Draft,
) -> Result<Zoned<what_if::Comparison>> {
    let applied = merged_already(call, &draft).await?;
    let files = call.engine().stage(&call.caller.publisher(), &applied.after).await?;
    let after = Some(landfall_live::Draft::Files(files));
    compare(call, WhatIfRequest { after, ..WhatIfRequest::default() }).await
}

pub async fn test_draft(
    call: &Call<Publisher, WritesPrivately>,
    DraftTest { base, edits, task, ds, params, outputs }: DraftTest,
) -> Result<Run> {
    let (workflow, task) =
        task.split_once('/').ok_or(AppError::invalid("task: write it as `workflow/task`"))?;
    let (workflow, task, ds) = (workflow.to_owned(), task.to_owned(), optional_date("ds", ds)?);
    let draft = Draft { base, edits, opened: None, note: String::new() };
    let sources = merged_already(call, &draft).await?.after;
    super::test_runs::start(call, sources, TestRunSpec { workflow, task, ds, params, outputs })
        .await
}

/// Whatever this refuses, [`check_draft`] must report too.
pub async fn publish_draft(
    call: &Call<Publisher, WritesPrivately>,
    draft: Draft,
) -> Result<Published> {
    if call.settings.source == Source::Git {
        return Err(AppError::conflict("this service follows git, so commit the change there"));
    }
    let _guard = call.publishing.lock().await;
    let applied = merged_already(call, &draft).await?;
    let reading = spawn_blocking(move || (problems::read(&applied).1, applied));
    let (problems, applied) = reading.await.map_err(AppError::internal)?;
    if problems::has_errors(&problems) {
        return Err(Refusal::InvalidProject(Diagnostics(problems)).into());
    }
    let (write_back, folder_digest) = match call.settings.source {
        Source::Folder => Some(folder::prepare(call, applied.changes()).await?).unzip(),
        _ => (None, None),
    };
    // The leader checks permissions, so the folder is not changed before this.
    let replaces = Some(applied.current.release.id);
    let publication =
        Publication { note: draft.note, over_rollback: true, folder_digest, replaces };
    let published =
        call.engine().publish(call.caller.publisher(), &applied.after, publication).await?;
    if let Some(write_back) = write_back {
        let written = spawn_blocking(|| write_back.apply()).await.map_err(AppError::internal)?;
        written.map_err(|error| {
            let id = published.release.id;
            AppError::internal(format!("release {id} is current, but not in the folder: {error}"))
        })?;
    }
    Ok(reply(call, published).await)
}

/// Applies a draft, unless that would undo what was published since its base.
async fn merged_already(call: &Context, draft: &Draft) -> Result<AppliedDraft> {
    let applied = draft.applied(call).await?;
    match merge::newer_files(call, draft, &applied).await?.first() {
        Some(newer) => Err(newer.refusal(draft.base)),
        None => Ok(applied),
    }
}
