//! A project's folder on disk, filtered by `.landfallignore`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::{SourceError, Sources};

const IGNORE_FILE: &str = ".landfallignore";

/// Folders that hold state and secrets. No ignore rule or symlink can include them.
const PRIVATE_FOLDERS: [&str; 2] = [".landfall", ".git"];

/// Temporary files of editors and programs, which would otherwise trigger needless releases.
const DEFAULT_IGNORES: [&str; 8] =
    [".#*", "\\#*#", "*~", ".*.sw[a-p]", ".DS_Store", "*.log", "nohup.out", "__pycache__/"];

/// What dbt writes beside a `dbt_project.yml`, and the file that shows a `target` of another name.
const DBT_OUTPUTS: [&str; 3] = ["target", "logs", ".user.yml"];
const DBT_TARGET_MARKER: &str = "partial_parse.msgpack";

pub(crate) struct ProjectFolder {
    root: PathBuf,
    ignored: Gitignore,
}

pub(crate) struct ListedFile {
    pub path: String,
    pub stamp: FileStamp,
}

/// Changes whenever the file is written or replaced, even with the same size and mtime.
#[derive(PartialEq, Eq)]
pub(crate) struct FileStamp {
    pub size: u64,
    pub executable: bool,
    inode: u64,
    changed_at: (i64, i64),
}

/// Decides whether to include a path. The second argument is true for a folder.
type PathFilter<'a> = &'a dyn Fn(&str, bool) -> bool;

struct Walk<'a> {
    wanted: PathFilter<'a>,
    /// The real paths of the folders that are being listed.
    ancestors: Vec<PathBuf>,
    seen: usize,
    files: Vec<ListedFile>,
}

impl ProjectFolder {
    pub fn open(path: &Path) -> Result<Self, SourceError> {
        let root = path.canonicalize().ok().filter(|root| root.is_dir());
        let root = root.ok_or_else(|| SourceError::NoFolder(path.to_owned()))?;
        let mut folder = Self { root, ignored: Gitignore::empty() };
        let bytes = if folder.has(IGNORE_FILE) { folder.read(IGNORE_FILE)? } else { Vec::new() };
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let mut rules = GitignoreBuilder::new(".");
        let problem =
            |line, error: ignore::Error| SourceError::IgnoreRule { line, cause: error.to_string() };
        for (rule, line) in
            DEFAULT_IGNORES.map(|rule| (rule, 0)).into_iter().chain(text.lines().zip(1..))
        {
            rules.add_line(None, rule).map_err(|error| problem(line, error))?;
        }
        folder.ignored = rules.build().map_err(|error| problem(1, error))?;
        Ok(folder)
    }

    pub fn has(&self, path: &str) -> bool {
        self.root.join(path).symlink_metadata().is_ok()
    }

    pub fn could_add(&self, path: &str) -> bool {
        let folders = path.match_indices('/').map(|(at, _)| &path[..at]);
        !self.has(path)
            && !path.split('/').any(|part| PRIVATE_FOLDERS.contains(&part))
            && !self.ignored.matched_path_or_any_parents(path, false).is_ignore()
            && !folders.clone().chain([path]).any(|path| self.is_dbt_output(path))
            && folders
                .filter(|folder| self.has(folder))
                .all(|folder| self.resolve(folder).is_ok_and(|real| real.is_dir()))
    }

    /// Returns the relative path of a file inside this folder. The file need not exist.
    pub fn inner_path(&self, path: &Path) -> Option<String> {
        let full = self.root.join(path);
        let real = full.parent()?.canonicalize().ok()?.join(full.file_name()?);
        Some(real.strip_prefix(&self.root).ok()?.to_str()?.to_owned())
    }

    /// Lists the files under `start` recursively, unordered. An empty `start` is the root.
    pub fn list(
        &self,
        start: &str,
        wanted: PathFilter<'_>,
    ) -> Result<Vec<ListedFile>, SourceError> {
        let mut walk = Walk { wanted, ancestors: Vec::new(), seen: 0, files: Vec::new() };
        if self.has(start) {
            self.visit(start, &mut walk)?;
        }
        Ok(walk.files)
    }

    /// Reads a file, unless releases exclude it.
    pub fn read(&self, path: &str) -> Result<Vec<u8>, SourceError> {
        let refused = |cause| Err(unreadable(path)(io::Error::other(cause)));
        let is_file = self.resolve(path)?.is_file();
        if self.ignored.matched_path_or_any_parents(path, false).is_ignore() {
            return refused(".landfallignore excludes it");
        }
        if is_file { self.contents(path) } else { refused("it is not a file") }
    }

    /// Reads a file that was listed.
    pub fn contents(&self, path: &str) -> Result<Vec<u8>, SourceError> {
        let file = File::open(self.root.join(path)).map_err(unreadable(path))?;
        if file.metadata().map_err(unreadable(path))?.len() > Sources::MAX_FILE_BYTES {
            return Err(SourceError::FileTooLarge(path.to_owned()));
        }
        let mut bytes = Vec::new();
        file.take(Sources::MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable(path))?;
        Ok(bytes)
    }

    fn visit(&self, path: &str, walk: &mut Walk<'_>) -> Result<(), SourceError> {
        let full = self.root.join(path);
        let plain = full.symlink_metadata().ok().filter(|metadata| !metadata.is_symlink());
        let is_folder = plain.as_ref().map_or_else(|| full.is_dir(), fs::Metadata::is_dir);
        let is_ignored = !path.is_empty() && self.ignored.matched(path, is_folder).is_ignore();
        if is_ignored || self.is_dbt_output(path) || !(walk.wanted)(path, is_folder) {
            return Ok(());
        }
        walk.seen += usize::from(!path.is_empty());
        if walk.seen > Sources::MAX_FILES {
            return Err(SourceError::TooManyFiles);
        }
        if path.contains(char::REPLACEMENT_CHARACTER) && !self.has(path) {
            return Err(unreadable(path)(io::Error::other("its name is not UTF-8")));
        }
        if !is_folder {
            // Resolve only symlinks: resolving every file would dominate the walk's cost.
            let linked = || self.resolve(path)?.metadata().map_err(unreadable(path));
            let metadata = plain.map_or_else(linked, Ok)?;
            let stamp = FileStamp {
                size: metadata.len(),
                executable: metadata.mode() & 0o111 != 0,
                inode: metadata.ino(),
                changed_at: (metadata.ctime(), metadata.ctime_nsec()),
            };
            let listed = ListedFile { path: path.to_owned(), stamp };
            // Skip sockets and pipes.
            walk.files.extend(metadata.is_file().then_some(listed));
            return Ok(());
        }
        let real = self.resolve(path)?;
        if walk.ancestors.iter().any(|folder| folder.starts_with(&real)) {
            return Err(SourceError::LinkLoop(path.to_owned()));
        }
        let entries = fs::read_dir(&real).map_err(unreadable(path))?;
        walk.ancestors.push(real);
        for entry in entries {
            let name = entry.map_err(unreadable(path))?.file_name();
            if !PRIVATE_FOLDERS.iter().any(|private| name == *private) {
                self.visit(&Path::new(path).join(name).to_string_lossy(), walk)?;
            }
        }
        walk.ancestors.pop();
        Ok(())
    }

    /// Whether dbt writes this path when someone runs it in a project's folder.
    fn is_dbt_output(&self, path: &str) -> bool {
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        // A file's name nearly always has a dot, so this spares most lookups.
        let is_output = DBT_OUTPUTS.contains(&name)
            || !name.is_empty()
                && !name.contains('.')
                && self.has(&format!("{path}/{DBT_TARGET_MARKER}"));
        is_output && self.root.join(parent).join("dbt_project.yml").is_file()
    }

    fn resolve(&self, path: &str) -> Result<PathBuf, SourceError> {
        let real = self.root.join(path).canonicalize().map_err(unreadable(path))?;
        let is_public = |inner: &Path| {
            !inner.iter().any(|part| PRIVATE_FOLDERS.iter().any(|name| part == *name))
        };
        match real.strip_prefix(&self.root).is_ok_and(is_public) {
            true => Ok(real),
            false => Err(SourceError::LinkOutsideProject(path.to_owned())),
        }
    }
}

fn unreadable(path: &str) -> impl Fn(io::Error) -> SourceError {
    move |cause| SourceError::Unreadable { path: path.to_owned(), cause }
}
