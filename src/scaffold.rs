//! Writes embedded files, never overwriting an existing one.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, anyhow};

use crate::failure::Failure;

/// Paths and texts of files in one folder of the source.
macro_rules! embedded {
    ($folder:literal: $($path:literal),*) => {
        &[$((
            $path,
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", $folder, "/", $path)),
        )),*]
    };
}
pub(crate) use embedded;

/// Files that are left unchanged if they already exist.
const IGNORE_FILES: [(&str, &str); 2] =
    [(".gitignore", ".landfall/\n*.db\n*.db-*\n"), (".landfallignore", ".schemas/\n*.db\n")];

pub struct Scaffold {
    files: Vec<(&'static str, String)>,
}

impl Scaffold {
    /// Builds a scaffold of these files, plus editor schemas and ignore files.
    pub fn new(files: impl Iterator<Item = (&'static str, String)>) -> Self {
        let schemas = [
            (".schemas/project.json", format!("{:#}\n", landfall_project::project_schema())),
            (".schemas/workflow.json", format!("{:#}\n", landfall_project::workflow_schema())),
        ];
        Self { files: schemas.into_iter().chain(files).collect() }
    }

    /// Returns the paths written. Writes nothing if any of the files exists.
    pub fn write(mut self, folder: &Path) -> Result<Vec<&'static str>, Failure> {
        check_none_exist(
            folder,
            self.files.iter().rev().map(|(path, _)| *path).chain(["landfall.yml"]),
        )?;
        for (path, rules) in IGNORE_FILES {
            if exists(&folder.join(path)) {
                let rules = rules.trim_end().replace('\n', "  ");
                eprintln!("Kept your {path}. It should list: {rules}");
            } else {
                self.files.insert(0, (path, rules.to_owned()));
            }
        }
        write_new(folder, &self.files)?;
        Ok(self.files.into_iter().map(|(path, _)| path).collect())
    }
}

/// Writes the files, or nothing if any of them exists.
pub fn write_new(folder: &Path, files: &[(&str, impl AsRef<str>)]) -> Result<(), Failure> {
    check_none_exist(folder, files.iter().map(|(path, _)| *path))?;
    for (path, text) in files {
        let path = folder.join(path);
        create(&path, text.as_ref())
            .with_context(|| format!("cannot write `{}`", path.display()))?;
    }
    Ok(())
}

fn check_none_exist<'a>(
    folder: &Path,
    paths: impl Iterator<Item = &'a str>,
) -> Result<(), Failure> {
    for path in paths.map(|path| folder.join(path)) {
        let first = path.ancestors().find(|ancestor| exists(ancestor));
        if let Some(obstacle) = first.filter(|ancestor| *ancestor == path || !ancestor.is_dir()) {
            return Err(Failure::Input(anyhow!(
                "`{}` is already there, so nothing was written; name another folder",
                obstacle.display()
            )));
        }
    }
    Ok(())
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn create(path: &Path, text: &str) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mode = if text.starts_with("#!") { 0o777 } else { 0o666 };
    File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(text.as_bytes())
}
