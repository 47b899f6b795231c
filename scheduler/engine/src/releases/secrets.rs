//! Current and former secret files, which are excluded from releases and responses.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use landfall_project::{Project, Sources};
use landfall_store::ReleaseFile;

use crate::Engine;
use crate::error::Result;

/// Secret file paths, relative to the project folder.
pub struct SecretFiles {
    stored: BTreeSet<String>,
    named: BTreeSet<String>,
    /// The project's folder, as it was given and with its links resolved.
    folders: Vec<PathBuf>,
}

impl Engine {
    /// Returns the secret files of all recorded releases and of `projects`.
    pub async fn secret_files(&self, projects: &[&Project]) -> Result<SecretFiles> {
        let folder = &self.settings().project_folder;
        let mut files = SecretFiles {
            stored: self.store().secret_files().await?.into_iter().collect(),
            named: BTreeSet::new(),
            folders: std::path::absolute(folder).into_iter().chain(folder.canonicalize()).collect(),
        };
        for path in &self.settings().private_files {
            let forms = std::path::absolute(path).into_iter().chain(path.canonicalize());
            files.named.extend(forms.filter_map(|path| relative_path(&path, &files.folders)));
        }
        projects.iter().for_each(|project| files.add(project));
        Ok(files)
    }
}

impl SecretFiles {
    pub fn contains(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
        let is_sample = [".example", ".sample", ".template"].iter().any(|end| name.ends_with(end));
        let is_environment =
            name.ends_with(".env") || name == ".envrc" || name.starts_with(".env.") && !is_sample;
        is_environment
            || name.ends_with(".keytab")
            || self.stored.contains(path)
            || self.named.contains(path)
    }

    pub fn remove_from(&self, sources: &Sources) -> Sources {
        sources.filtered(|path| !self.contains(path))
    }

    pub(crate) fn without(&self, mut files: Vec<ReleaseFile>) -> Vec<ReleaseFile> {
        files.retain(|file| !self.contains(&file.path));
        files
    }

    pub(crate) fn add(&mut self, project: &Project) {
        let paths =
            project.secret_files.iter().filter_map(|path| relative_path(path, &self.folders));
        // Otherwise one mistake would exclude a definition from every later release.
        let is_definition = |path: &String| {
            let is_yaml = path.ends_with(".yaml") || path.ends_with(".yml");
            is_yaml && (path.starts_with("workflows/") || path.starts_with("landfall."))
        };
        self.named.extend(paths.filter(|path| !is_definition(path)));
    }

    pub(crate) async fn remember(&self, engine: &Engine) -> Result<()> {
        for path in self.named.difference(&self.stored) {
            engine.store().add_secret_file(path).await?;
        }
        Ok(())
    }
}

/// Returns the path relative to the project folder, or `None` if it is outside.
fn relative_path(path: &Path, folders: &[PathBuf]) -> Option<String> {
    let path = folders.iter().find_map(|folder| path.strip_prefix(folder).ok()).unwrap_or(path);
    let mut names = Vec::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => names.push(name.to_str()?),
            Component::ParentDir => names.truncate(names.len().checked_sub(1)?),
            Component::CurDir => {}
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(names.join("/"))
}
