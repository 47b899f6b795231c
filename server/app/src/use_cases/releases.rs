//! Releases: listing them, and publishing one.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use landfall_engine as engine;
use landfall_project::{Project, SourceFile, Sources};
use landfall_store::{self as store, ReleaseKey};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::policy::{Publisher, Viewer, WritesPrivately};
use crate::context::ReplyFormatter;
use crate::{AppError, Call, Context, Page, Paging, Result};

/// The largest project in base64, with room for its paths.
pub const MAX_UPLOAD_BYTES: usize = Sources::MAX_TOTAL_BYTES as usize / 2 * 3;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Release {
    pub id: i64,
    #[schema(format = DateTime)]
    pub created_at: String,
    pub created_by: String,
    pub note: String,
    /// The release that this one rolls back to.
    pub restores: Option<i64>,
    /// Workflows that are invalid here, each with the release of its last good version.
    pub kept: BTreeMap<String, i64>,
    pub problems: Vec<Problem>,
}

/// An error in a release's files.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub file: String,
    pub workflow: Option<String>,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReleaseFile {
    pub path: String,
    pub sha256: String,
    pub size: u64,
    pub executable: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Publication {
    /// The whole project.
    pub files: Vec<Upload>,
    /// Such as a commit's id and subject. The first 1,000 bytes are kept.
    #[serde(default)]
    pub note: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    /// The path relative to the project folder, separated by `/`.
    pub path: String,
    /// The file's contents.
    pub base64: String,
    #[serde(default)]
    pub executable: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Published {
    /// The current release.
    pub release: Release,
    /// False if the current release already had these files.
    pub is_new: bool,
}

impl Release {
    pub(super) fn of(release: store::Release, view: &ReplyFormatter) -> Self {
        let problems = release.problems.into_iter().map(|problem| Problem {
            file: problem.file,
            workflow: problem.workflow,
            message: view.text(&problem.message),
        });
        Self {
            id: release.id.0,
            created_at: view.time(release.created_at),
            created_by: release.created_by,
            note: view.text(&release.note),
            restores: release.restores.map(|release| release.0),
            kept: release.kept.into_iter().map(|(name, release)| (name, release.0)).collect(),
            problems: problems.collect(),
        }
    }
}

impl Upload {
    pub fn all(sources: &Sources) -> Vec<Self> {
        let each = sources.files().map(|(path, file)| Self {
            path: path.to_owned(),
            base64: STANDARD.encode(&file.bytes),
            executable: file.executable,
        });
        each.collect()
    }

    pub(super) async fn decode(uploads: Vec<Self>) -> Result<Sources> {
        tokio::task::spawn_blocking(|| Self::sources(uploads)).await.map_err(AppError::internal)?
    }

    fn sources(uploads: Vec<Self>) -> Result<Sources> {
        let mut files = BTreeMap::new();
        for Self { path, base64, executable } in uploads {
            let bytes = STANDARD.decode(base64).map_err(|error| {
                AppError::invalid(format!("the contents of `{path}` are not base64: {error}"))
            })?;
            if files.insert(path.clone(), SourceFile { bytes: bytes.into(), executable }).is_some()
            {
                return Err(AppError::invalid(format!("`{path}` is given twice")));
            }
        }
        sources(files)
    }
}

pub(super) fn sources(files: BTreeMap<String, SourceFile>) -> Result<Sources> {
    for path in files.keys() {
        let mut folders = path.match_indices('/').map(|(at, _)| &path[..at]);
        if let Some(folder) = folders.find(|&folder| files.contains_key(folder)) {
            return Err(AppError::invalid(format!("`{folder}` is both a file and a folder")));
        }
    }
    Sources::from_files(files).map_err(AppError::invalid)
}

/// Returns the current release's project.
pub fn current_project(call: &Call<Viewer>) -> Option<Arc<Project>> {
    call.project()
}

/// Returns the current release's id with its project.
pub async fn current_release(call: &Call<Viewer>) -> Result<Option<(i64, Arc<Project>)>> {
    let current = call.engine().current_release().await?;
    Ok(current.map(|current| (current.release.id.0, Arc::clone(&current.project))))
}

pub async fn list_releases(call: &Call<Viewer>, paging: Paging) -> Result<Page<Release>> {
    let releases =
        call.store().releases(paging.after()?.map(ReleaseKey), paging.fetch_limit()).await?;
    let view = call.view();
    Ok(paging.page(releases, |release| release.id).map(|release| Release::of(release, &view)))
}

pub async fn get_release(call: &Call<Viewer>, id: i64) -> Result<Release> {
    Ok(Release::of(stored(call, id).await?, &call.view()))
}

pub async fn list_release_files(
    call: &Call<Viewer>,
    id: i64,
    paging: Paging,
) -> Result<Page<ReleaseFile>> {
    let mut files = call.store().release_files(stored(call, id).await?.id).await?;
    // A short password could be found from its digest.
    let secrets = call.secret_files(&[]).await?;
    files.retain(|file| !secrets.contains(&file.path) && !Sources::is_generated(&file.path));
    Ok(paging.slice(files)?.map(|file| ReleaseFile {
        path: file.path,
        sha256: file.digest,
        size: file.size,
        executable: file.executable,
    }))
}

pub async fn publish(
    call: &Call<Publisher, WritesPrivately>,
    Publication { files, note }: Publication,
) -> Result<Published> {
    let sources = Upload::decode(files).await?;
    let publication = engine::Publication { note, over_rollback: true, ..Default::default() };
    Ok(reply(call, call.engine().publish(call.caller.publisher(), &sources, publication).await?)
        .await)
}

pub(super) async fn reply(call: &Context, published: engine::Published) -> Published {
    let engine::Published { release, is_new } = published;
    call.refresh().await;
    call.audit_detail(format!("release {}", release.id));
    Published { release: Release::of(release, &call.view()), is_new }
}

pub(super) async fn stored(call: &Context, id: i64) -> Result<store::Release> {
    let release = call.store().release(ReleaseKey(id)).await?;
    release.ok_or_else(|| AppError::not_found(format!("there is no release {id}")))
}
