//! File access for the loader, and which files are definitions.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::folder::ProjectFolder;
use crate::report::{FileId, Reporter};
use crate::sources::check_sizes;
use crate::{Diagnostics, SourceError, Sources};

pub(super) const SETTINGS: [&str; 2] = ["landfall.yaml", "landfall.yml"];
const WORKFLOWS: &str = "workflows";

pub(crate) trait FileSource {
    fn has(&self, path: &str) -> bool;
    fn workflow_paths(&self) -> Result<Vec<String>, SourceError>;
    fn bytes(&self, path: &str) -> Result<Arc<[u8]>, SourceError>;
}

/// Returns the settings file's path, then the sorted workflow paths.
pub(super) fn definition_paths(files: &dyn FileSource) -> Result<Vec<String>, Diagnostics> {
    let settings = settings_path(files)?;
    let mut paths = files.workflow_paths().map_err(|error| error.at(WORKFLOWS))?;
    paths.sort();
    paths.insert(0, settings.to_owned());
    Ok(paths)
}

pub(super) fn settings_path(files: &dyn FileSource) -> Result<&'static str, Diagnostics> {
    let (message, hint) = match SETTINGS.map(|path| files.has(path)) {
        [true, true] => ("there is also a landfall.yml", "keep one of them"),
        [false, false] => (
            "this folder has no landfall.yaml, so it is not a project",
            "give the folder that holds landfall.yaml and workflows/; the file may be empty",
        ),
        [_, is_short] => return Ok(SETTINGS[usize::from(is_short)]),
    };
    let report = Reporter::new(vec![SETTINGS[0].to_owned()]);
    report.error(FileId::SETTINGS.whole(), message, hint);
    Err(report.all_diagnostics())
}

/// Reads a definition file, or reports the error and returns `None`.
pub(super) fn definition(
    files: &dyn FileSource,
    file: FileId,
    report: &Reporter,
) -> Option<Arc<[u8]>> {
    let bytes = files.bytes(report.path(file));
    bytes.map_err(|error| report.error(file.whole(), error.to_string(), "")).ok()
}

/// Reads a text file that a task names.
pub(super) fn text(files: &dyn FileSource, path: &str) -> io::Result<String> {
    let bytes = files.bytes(path).map_err(|error| match error {
        SourceError::Unreadable { cause, .. } => cause,
        other => io::Error::other(other),
    })?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text")),
    }
}

/// Excludes hidden files and folders, which belong to editors and tools.
fn is_workflow_path(path: &str, is_folder: bool) -> bool {
    let is_yaml = |ending: &std::ffi::OsStr| {
        ending.eq_ignore_ascii_case("yaml") || ending.eq_ignore_ascii_case("yml")
    };
    path.split('/').next() == Some(WORKFLOWS)
        && !path.contains("/.")
        && (is_folder || Path::new(path).extension().is_some_and(is_yaml))
}

impl FileSource for ProjectFolder {
    fn has(&self, path: &str) -> bool {
        self.has(path)
    }

    fn workflow_paths(&self) -> Result<Vec<String>, SourceError> {
        let listed = self.list(WORKFLOWS, &is_workflow_path)?;
        check_sizes(listed.iter().map(|file| (file.path.as_str(), file.stamp.size)))?;
        Ok(listed.into_iter().map(|file| file.path).collect())
    }

    fn bytes(&self, path: &str) -> Result<Arc<[u8]>, SourceError> {
        self.read(path).map(Arc::from)
    }
}

impl FileSource for Sources {
    fn has(&self, path: &str) -> bool {
        self.get(path).is_some()
    }

    fn workflow_paths(&self) -> Result<Vec<String>, SourceError> {
        let paths = self.files().map(|(path, _)| path);
        Ok(paths.filter(|path| is_workflow_path(path, false)).map(str::to_owned).collect())
    }

    fn bytes(&self, path: &str) -> Result<Arc<[u8]>, SourceError> {
        self.get(path).map(|file| Arc::clone(&file.bytes)).ok_or_else(|| SourceError::Unreadable {
            path: path.to_owned(),
            cause: io::ErrorKind::NotFound.into(),
        })
    }
}
