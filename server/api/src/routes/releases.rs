//! Releases: listing them, publishing one, and rolling back.

use std::collections::BTreeMap;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use landfall_engine::{self as engine, Command, Reply};
use landfall_project::{SourceFile, Sources};
use landfall_store::{self as store, ReleaseKey};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::unexpected;
use crate::access::{Caller, RequiredRole};
use crate::api::ReplyFormatter;
use crate::audit::Detail;
use crate::error::{ApiError, Result};
use crate::extract::{EmptyBody, Json, Path};
use crate::paging::Paging;
use crate::route::Route;
use crate::{Api, Page};

/// The largest project in base64, with room for its paths.
pub(super) const MAX_UPLOAD_BYTES: usize = Sources::MAX_TOTAL_BYTES as usize / 2 * 3;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(RequiredRole::Viewer, routes!(list_releases)),
        Route::new(RequiredRole::Viewer, routes!(get_release)),
        Route::new(RequiredRole::Viewer, routes!(list_release_files)),
        Route::new(RequiredRole::Publisher, routes!(publish))
            .confidential()
            .max_body_bytes(MAX_UPLOAD_BYTES),
        Route::new(RequiredRole::Publisher, routes!(roll_back)),
    ]
}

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

/// Something wrong in a release's files.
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
    /// From the project's folder, with `/` between its parts.
    pub path: String,
    /// Its contents.
    pub base64: String,
    #[serde(default)]
    pub executable: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Published {
    /// The current release.
    pub release: Release,
    /// False if it had these files already.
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

    pub(super) fn sources(uploads: Vec<Self>) -> Result<Sources> {
        let mut files = BTreeMap::new();
        for Self { path, base64, executable } in uploads {
            let bytes = STANDARD.decode(base64).map_err(|error| {
                ApiError::invalid(format!("the contents of `{path}` are not base64: {error}"))
            })?;
            if files.insert(path.clone(), SourceFile { bytes: bytes.into(), executable }).is_some()
            {
                return Err(ApiError::invalid(format!("`{path}` is given twice")));
            }
        }
        sources(files)
    }
}

pub(super) fn sources(files: BTreeMap<String, SourceFile>) -> Result<Sources> {
    for path in files.keys() {
        let mut folders = path.match_indices('/').map(|(at, _)| &path[..at]);
        if let Some(folder) = folders.find(|&folder| files.contains_key(folder)) {
            return Err(ApiError::invalid(format!("`{folder}` is both a file and a folder")));
        }
    }
    Sources::from_files(files).map_err(ApiError::invalid)
}

/// List releases
#[utoipa::path(get, path = "/api/v1/releases", tag = "releases", params(Paging),
    responses((status = OK, description = "The current one first", body = Page<Release>)))]
async fn list_releases(State(api): State<Api>, paging: Paging) -> Result<Json<Page<Release>>> {
    let releases =
        api.store().releases(paging.after()?.map(ReleaseKey), paging.fetch_limit()).await?;
    let view = api.view();
    Ok(Json(paging.page(releases, |release| release.id).map(|release| Release::of(release, &view))))
}

/// Show a release
#[utoipa::path(get, path = "/api/v1/releases/{id}", tag = "releases", params(("id" = i64, Path)),
    responses((status = OK, description = "The release", body = Release)))]
async fn get_release(State(api): State<Api>, Path(id): Path<i64>) -> Result<Json<Release>> {
    Ok(Json(Release::of(stored(&api, id).await?, &api.view())))
}

/// List a release's files
#[utoipa::path(get, path = "/api/v1/releases/{id}/files", tag = "releases",
    params(("id" = i64, Path), Paging),
    responses((status = OK, description = "By path", body = Page<ReleaseFile>)))]
async fn list_release_files(
    State(api): State<Api>,
    Path(id): Path<i64>,
    paging: Paging,
) -> Result<Json<Page<ReleaseFile>>> {
    let mut files = api.store().release_files(stored(&api, id).await?.id).await?;
    // A short password could be found from its digest.
    let secrets = api.secret_files(&[]).await?;
    files.retain(|file| !secrets.contains(&file.path));
    Ok(Json(paging.slice(files)?.map(|file| ReleaseFile {
        path: file.path,
        sha256: file.digest,
        size: file.size,
        executable: file.executable,
    })))
}

/// Publish a project's files
///
/// A workflow that is invalid keeps its last good version, and is named in `problems`.
#[utoipa::path(post, path = "/api/v1/releases", tag = "releases", request_body = Publication,
    responses(
        (status = CREATED, description = "A new release", body = Published),
        (status = OK, description = "The files are the current release's", body = Published)))]
async fn publish(
    State(api): State<Api>,
    caller: Caller,
    Json(Publication { files, note }): Json<Publication>,
) -> Result<impl IntoResponse> {
    let decoding = tokio::task::spawn_blocking(|| Upload::sources(files));
    let sources = decoding.await.map_err(ApiError::internal)??;
    let publication = engine::Publication { note, over_rollback: true, folder_digest: None };
    Ok(reply(&api, api.engine().publish(caller.publisher(), &sources, publication).await?).await)
}

/// Make a new release with the files of this one
#[utoipa::path(post, path = "/api/v1/releases/{id}/rollback", tag = "releases",
    params(("id" = i64, Path)),
    responses(
        (status = CREATED, description = "A new release", body = Published),
        (status = OK, description = "The files are the current release's", body = Published)))]
async fn roll_back(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<i64>,
    _: Json<EmptyBody>,
) -> Result<impl IntoResponse> {
    match api.engine().submit(caller.publisher(), Command::Rollback { to: ReleaseKey(id) }).await? {
        Reply::Published(published) => Ok(reply(&api, published).await),
        other => Err(unexpected(other)),
    }
}

pub(super) async fn reply(
    api: &Api,
    engine::Published { release, is_new }: engine::Published,
) -> (StatusCode, Extension<Detail>, Json<Published>) {
    api.refresh().await;
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    let detail = Extension(Detail(format!("release {}", release.id)));
    (status, detail, Json(Published { release: Release::of(release, &api.view()), is_new }))
}

pub(super) async fn stored(api: &Api, id: i64) -> Result<store::Release> {
    let release = api.store().release(ReleaseKey(id)).await?;
    release.ok_or_else(|| ApiError::not_found(format!("there is no release {id}")))
}
