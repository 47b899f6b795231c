//! A release's files as text to edit, and edited text as files.

use landfall_engine::SecretFiles;
use landfall_project::SourceFile;
use landfall_store::ReleaseKey;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::access::policy::Publisher;
use crate::use_cases::releases::stored;
use crate::{AppError, Call, Context, Result};

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    pub path: String,
    /// The file's contents. Null if the file does not exist.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required)]
    pub text: Option<String>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FileQuery {
    #[param(example = "landfall.yaml")]
    pub path: String,
}

pub async fn read_release_file(
    call: &Call<Publisher>,
    id: i64,
    FileQuery { path }: FileQuery,
) -> Result<Edit> {
    let release = stored(call, id).await?.id;
    let loaded = call.engine().release(release).await.ok();
    let project = loaded.as_ref().map(|loaded| &*loaded.project);
    reject_secret(&call.secret_files(project.as_slice()).await?, &path)?;
    Ok(Edit { text: editable_text(call, release, &path).await?, path })
}

/// Returns `None` if the release has no such file. The caller checks that it is no secret file.
pub(super) async fn editable_text(
    call: &Context,
    release: ReleaseKey,
    path: &str,
) -> Result<Option<String>> {
    let Some(file) = call.store().release_file(release, path).await? else { return Ok(None) };
    let reject =
        |reason| AppError::conflict(format!("`{path}` {reason}, so edit it at its source"));
    if file.size > MAX_FILE_BYTES {
        return Err(reject("is larger than 1 MiB"));
    }
    let bytes =
        call.store().contents(&file.digest).await?.ok_or_else(|| reject("is not stored"))?;
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| reject("is not UTF-8 text"))?;
    // With the secret masked, saving the file would destroy it.
    if call.view().text(&text) != text {
        return Err(reject("holds a secret"));
    }
    Ok(Some(text))
}

pub(super) fn reject_secret(secrets: &SecretFiles, path: &str) -> Result<()> {
    match secrets.contains(path) {
        true => Err(AppError::forbidden(format!("`{path}` is a secret, which no release holds"))),
        false => Ok(()),
    }
}

/// Builds the saved file, keeping the CRLFs and executable bit that a browser's editor loses.
pub(super) fn edited_file(text: &str, old: Option<SourceFile>) -> SourceFile {
    let first_line = old.as_ref().and_then(|old| old.bytes.split(|&byte| byte == b'\n').next());
    let text = match first_line.is_some_and(|line| line.ends_with(b"\r")) && !text.contains('\r') {
        true => text.replace('\n', "\r\n"),
        false => text.to_owned(),
    };
    let executable = old.map_or(text.starts_with("#!"), |old| old.executable);
    SourceFile { executable, ..SourceFile::plain(text) }
}
