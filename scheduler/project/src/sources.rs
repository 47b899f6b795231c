//! A project's files in memory, as stored in a release.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write as _};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Diagnostics;
use crate::report::{FileId, Reporter};

/// Files by their path from the project's folder, with `/` between its parts. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sources {
    files: BTreeMap<String, SourceFile>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFile {
    pub bytes: Arc<[u8]>,
    pub executable: bool,
}

/// Why a project's files cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SourceError {
    #[error("there is no folder `{}`", .0.display())]
    NoFolder(PathBuf),
    #[error("cannot read `{path}`: {cause}")]
    Unreadable { path: String, cause: io::Error },
    #[error("`{0}` is not a plain path inside the project")]
    BadPath(String),
    #[error("`{0}` is a link to outside the project; copy it in, or list it in .landfallignore")]
    LinkOutsideProject(String),
    #[error("`{0}` is a link to a folder that holds it; remove it, or list it in .landfallignore")]
    LinkLoop(String),
    #[error("`{0}` is larger than 64 MiB; list it in .landfallignore")]
    FileTooLarge(String),
    #[error("the project has over 50,000 files and folders; list data in .landfallignore")]
    TooManyFiles,
    #[error("the project's files come to over 256 MiB; list data in .landfallignore")]
    TooLarge,
    #[error(".landfallignore, line {line}: {cause}")]
    IgnoreRule { line: usize, cause: String },
}

impl Sources {
    pub const MAX_FILES: usize = 50_000;
    pub const MAX_FILE_BYTES: u64 = 64 << 20;
    pub const MAX_TOTAL_BYTES: u64 = 256 << 20;
    /// The folder of the files that Landfall derives from the others. Users cannot supply them.
    pub(crate) const GENERATED: &str = ".landfall/";

    pub fn is_generated(path: &str) -> bool {
        path.starts_with(Self::GENERATED)
    }

    /// Copies the files into a folder that has none of them.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        for (path, file) in self.files() {
            let path = folder.join(path);
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let mode = if file.executable { 0o777 } else { 0o666 };
            let mut copy = File::options().write(true).create_new(true).mode(mode).open(path)?;
            copy.write_all(&file.bytes)?;
        }
        Ok(())
    }

    /// Builds sources from files in memory, with the same limits as for a folder.
    pub fn from_files(
        files: impl IntoIterator<Item = (String, SourceFile)>,
    ) -> Result<Self, SourceError> {
        let files: BTreeMap<_, _> = files.into_iter().collect();
        let is_invalid = |part: &str| matches!(part, "" | "." | "..") || part.contains('\0');
        if let Some(path) = files.keys().find(|path| path.split('/').any(is_invalid)) {
            return Err(SourceError::BadPath(path.clone()));
        }
        if files.len() > Self::MAX_FILES {
            return Err(SourceError::TooManyFiles);
        }
        check_sizes(files.iter().map(|(path, file)| (path.as_str(), file.bytes.len() as u64)))?;
        Ok(Self { files })
    }

    /// Returns a copy with files replaced, added or, for `None`, removed.
    pub fn with_changes(
        &self,
        changes: &BTreeMap<String, Option<SourceFile>>,
    ) -> Result<Self, SourceError> {
        let kept = self.files.iter().filter(|(path, _)| !changes.contains_key(*path));
        let changed = changes.iter().filter_map(|(path, file)| Some((path, file.as_ref()?)));
        Self::from_files(kept.chain(changed).map(|(path, file)| (path.clone(), file.clone())))
    }

    pub fn filtered(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        let kept = self.files().filter(|(path, _)| is_kept(path));
        Self { files: kept.map(|(path, file)| (path.to_owned(), file.clone())).collect() }
    }

    pub fn get(&self, path: &str) -> Option<&SourceFile> {
        self.files.get(path)
    }

    /// In order of path.
    pub fn files(&self) -> impl ExactSizeIterator<Item = (&str, &SourceFile)> {
        self.files.iter().map(|(path, file)| (path.as_str(), file))
    }
}

impl SourceFile {
    /// A file that is not executable.
    pub fn plain(bytes: impl AsRef<[u8]>) -> Self {
        Self { bytes: bytes.as_ref().into(), executable: false }
    }
}

pub(crate) fn check_sizes<'a>(
    files: impl Iterator<Item = (&'a str, u64)>,
) -> Result<(), SourceError> {
    let mut total = 0;
    for (path, size) in files {
        if size > Sources::MAX_FILE_BYTES {
            return Err(SourceError::FileTooLarge(path.to_owned()));
        }
        total += size;
    }
    if total > Sources::MAX_TOTAL_BYTES { Err(SourceError::TooLarge) } else { Ok(()) }
}

impl SourceError {
    pub(crate) fn at(&self, file: &str) -> Diagnostics {
        let report = Reporter::new(vec![file.to_owned()]);
        report.error(FileId::SETTINGS.whole(), self.to_string(), "");
        report.all_diagnostics()
    }
}
