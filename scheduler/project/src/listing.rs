//! Lists the files that a release of a folder would contain, without reading them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::folder::{FileStamp, ProjectFolder};
use crate::load::private_paths;
use crate::sources::check_sizes;
use crate::{SourceError, SourceFile, Sources};

#[derive(Default)]
pub struct Listing {
    folder: Option<ProjectFolder>,
    files: BTreeMap<String, FileStamp>,
    private: BTreeSet<String>,
}

impl Listing {
    /// Lists a folder, excluding `store`, the service's own SQLite file. Rejects a project that is
    /// too large before reading any file.
    pub fn of(folder: &Path, store: Option<&Path>) -> Result<Self, SourceError> {
        let folder = ProjectFolder::open(folder)?;
        let private = private_paths(&folder, store);
        let listed = folder.list("", &|path, _| !private.contains(path))?;
        check_sizes(listed.iter().map(|file| (file.path.as_str(), file.stamp.size)))?;
        let files = listed.into_iter().map(|file| (file.path, file.stamp)).collect();
        Ok(Self { folder: Some(folder), files, private })
    }

    /// Whether nothing is at this path yet, and a file written there would be listed.
    pub fn could_add(&self, path: &str) -> bool {
        !self.private.contains(path)
            && self.folder.as_ref().is_some_and(|folder| folder.could_add(path))
    }

    /// Returns the paths that were added, removed or changed since `earlier`.
    pub fn differences<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a str> {
        let written = self.files.iter().filter(|(path, now)| earlier.files.get(*path) != Some(now));
        let removed = earlier.files.iter().filter(|(path, _)| !self.files.contains_key(*path));
        written.chain(removed).map(|(path, _)| path.as_str())
    }

    pub fn read(&self) -> Result<Sources, SourceError> {
        self.update(&Sources::default(), &self.files.keys().cloned().collect())
    }

    /// Returns `sources` with these paths reread from disk, or removed if they are not listed.
    pub fn update(
        &self,
        sources: &Sources,
        paths: &BTreeSet<String>,
    ) -> Result<Sources, SourceError> {
        let kept = sources.files().filter(|(path, _)| !paths.contains(*path));
        let mut files: Vec<_> = kept.map(|(path, file)| (path.to_owned(), file.clone())).collect();
        for path in paths {
            if let Some((folder, stamp)) = self.folder.as_ref().zip(self.files.get(path)) {
                let bytes = folder.contents(path)?.into();
                files.push((path.clone(), SourceFile { bytes, executable: stamp.executable }));
            }
        }
        Sources::from_files(files)
    }
}

impl Sources {
    /// Reads every file in `folder` that belongs in a release, following symlinks.
    pub fn read(folder: &Path) -> Result<Self, SourceError> {
        Listing::of(folder, None)?.read()
    }
}
