//! Finds the artifacts under a folder, and parses one as a stream, keeping only what is needed.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufReader, Read as _};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use landfall_engine::observed::VALID_TIMES;
use landfall_model::time::Moment;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_path_to_error::Segment;

const MAX_FILE_BYTES: u64 = 200 << 20;
/// Manifest v4 and run results v4 came with dbt 1.0.
const FIRST_VERSION: u32 = 4;
/// Installed packages hold other projects' artifacts, as fixtures.
const PACKAGE_FOLDERS: [&str; 3] = ["dbt_packages", "node_modules", "site-packages"];
const MAX_MESSAGE_BYTES: usize = 500;

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct ArtifactError {
    path: PathBuf,
    cause: String,
}

/// Sorted.
#[derive(Default)]
pub(super) struct Files {
    pub manifests: Vec<PathBuf>,
    pub results: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
pub(super) struct Metadata {
    dbt_schema_version: String,
    pub generated_at: Option<Time>,
    pub invocation_id: Option<String>,
    pub project_id: Option<String>,
    /// Since dbt 1.6.
    pub project_name: Option<String>,
}

/// dbt's times are in UTC, and some versions write no offset.
#[derive(Clone, Copy)]
pub(super) struct Time(pub Moment);

impl ArtifactError {
    pub(super) fn new(path: &Path, cause: impl ToString) -> Self {
        let mut cause = cause.to_string();
        // A parser's message quotes the value, which may be of any size.
        if cause.len() > MAX_MESSAGE_BYTES {
            let (start, end) = (MAX_MESSAGE_BYTES - 100, cause.len() - 100);
            cause.replace_range(
                cause.floor_char_boundary(start)..cause.floor_char_boundary(end),
                "…",
            );
        }
        Self { path: path.to_owned(), cause: cause.replace(char::is_control, "?") }
    }
}

/// Also refuses a file that is too large, before any is read.
pub(super) fn find(folder: &Path) -> Result<Files, ArtifactError> {
    let (mut files, mut seen) = (Files::default(), HashSet::new());
    let mut unvisited = vec![folder.to_owned()];
    while let Some(path) = unvisited.pop() {
        let failed = |error: std::io::Error| ArtifactError::new(&path, error);
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if path.is_dir() {
            let is_wanted = path == folder || !PACKAGE_FOLDERS.contains(&&*name);
            if is_wanted && seen.insert(fs::canonicalize(&path).map_err(failed)?) {
                for entry in fs::read_dir(&path).map_err(failed)? {
                    unvisited.push(entry.map_err(failed)?.path());
                }
            }
            continue;
        }
        let list = match name.strip_suffix(".json").filter(|name| !name.starts_with('.')) {
            Some(name) if name.contains("run_results") => &mut files.results,
            Some(name) if name.starts_with("manifest") => &mut files.manifests,
            _ if path == folder => {
                return Err(match path.exists() {
                    true => ArtifactError::new(folder, "this is not a folder of dbt's artifacts"),
                    false => ArtifactError::new(folder, "there is no such folder"),
                });
            }
            _ => continue,
        };
        let metadata = fs::metadata(&path).map_err(failed)?;
        if metadata.len() > MAX_FILE_BYTES {
            let cause = format!("the file is larger than the limit of {} MB", MAX_FILE_BYTES >> 20);
            return Err(ArtifactError::new(&path, cause));
        }
        list.extend(metadata.is_file().then_some(path));
    }
    if files.manifests.is_empty() && files.results.is_empty() {
        let cause =
            "there is no manifest.json or run_results.json under it; dbt writes them to target/";
        return Err(ArtifactError::new(folder, cause));
    }
    files.manifests.sort();
    files.results.sort();
    Ok(files)
}

pub(super) fn parse<T: DeserializeOwned>(path: &Path) -> Result<T, ArtifactError> {
    let open = || {
        let file = File::open(path).map_err(|error| ArtifactError::new(path, error))?;
        let mut decoder = DecodeReaderBytesBuilder::new();
        let text = decoder.utf8_passthru(true).strip_bom(true).build(file.take(MAX_FILE_BYTES));
        Ok(BufReader::with_capacity(1 << 16, text))
    };
    let error = match serde_json::from_reader(open()?) {
        Ok(parsed) => return Ok(parsed),
        Err(error) => error,
    };
    // Tracking the path is slow, so only a broken file is read that way.
    let mut input = serde_json::Deserializer::from_reader(open()?);
    Err(match serde_path_to_error::deserialize::<_, T>(&mut input) {
        Err(error) if matches!(error.path().iter().next(), Some(Segment::Map { .. })) => {
            ArtifactError::new(path, format!("`{}`: {}", error.path(), error.inner()))
        }
        _ => ArtifactError::new(path, error),
    })
}

impl Metadata {
    /// `kind` is as in the schema's URL. Later versions than are known are read like the last.
    pub fn check(&self, kind: &str, path: &Path) -> Result<(), ArtifactError> {
        let url = self.dbt_schema_version.trim();
        let version =
            url.rsplit_once(&format!("{kind}/v")).map(|(_, rest)| rest.trim_end_matches(".json"));
        let problem = match version.and_then(|number| number.parse::<u32>().ok()) {
            Some(FIRST_VERSION..) => return Ok(()),
            Some(_) => "is from before dbt 1.0".to_owned(),
            None => format!("is not a schema of dbt's {kind}"),
        };
        Err(ArtifactError::new(path, format!("`metadata.dbt_schema_version`: `{url}` {problem}")))
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = String::deserialize(input)?;
        let local = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
        let time = text.parse::<Timestamp>().ok().or_else(local);
        let time = time.filter(|time| VALID_TIMES.contains(&time.as_second()));
        time.map(|time| Self(time.into()))
            .ok_or_else(|| D::Error::custom(format!("`{text}` is not a time")))
    }
}
