//! Lists the files that match paths with wildcards.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

/// How programs name a file while they write it.
const TEMPORARY_ENDINGS: [&str; 7] =
    [".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", "._COPYING_"];

#[derive(Default)]
pub(super) struct Listing {
    /// By absolute path: the size, and the time of the last change in nanoseconds.
    pub files: BTreeMap<String, (u64, i128)>,
    pub errors: Vec<String>,
}

impl Listing {
    /// A relative pattern starts at `folder`.
    pub fn of(folder: &Path, patterns: &[String]) -> Self {
        // The paths identify the files, so they must not depend on how the folder was named.
        let (mut listing, folder) =
            (Self::default(), folder.canonicalize().unwrap_or(folder.into()));
        for pattern in patterns {
            let parts =
                Vec::from_iter(pattern.split('/').filter(|part| !matches!(*part, "" | ".")));
            listing.visit(if pattern.starts_with('/') { Path::new("/") } else { &folder }, &parts);
        }
        listing
    }

    fn visit(&mut self, path: &Path, parts: &[&str]) {
        match parts {
            [] => self.add(path),
            ["**"] => self.visit(path, &["**", "*"]),
            ["**", rest @ ..] => {
                self.visit(path, rest);
                for inner in self.entries(path, "*") {
                    // A link could lead in a circle.
                    if inner.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                        self.visit(&inner, parts);
                    }
                }
            }
            [part, rest @ ..] if part.contains(['*', '?']) => {
                self.entries(path, part).iter().for_each(|inner| self.visit(inner, rest));
            }
            [part, rest @ ..] => self.visit(&path.join(part), rest),
        }
    }

    fn entries(&mut self, folder: &Path, pattern: &str) -> Vec<PathBuf> {
        let entries = folder.read_dir().and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
        let entries = self.checked(folder, entries).into_iter().flatten();
        let wanted =
            entries.filter(|entry| is_wanted(pattern, &entry.file_name().to_string_lossy()));
        wanted.map(|entry| entry.path()).collect()
    }

    fn add(&mut self, path: &Path) {
        let Some(file) = self.checked(path, path.metadata()).filter(|own| own.is_file()) else {
            return;
        };
        let changed = i128::from(file.mtime()) * 1_000_000_000 + i128::from(file.mtime_nsec());
        match path.to_str() {
            Some(text) => drop(self.files.insert(text.to_owned(), (file.len(), changed))),
            None => {
                self.errors.push(format!("{path:?} is left out, because its name is not UTF-8"))
            }
        }
    }

    /// A path that does not exist yet is no error.
    fn checked<T>(&mut self, path: &Path, result: io::Result<T>) -> Option<T> {
        let error = result.as_ref().err();
        let error = error.filter(|error| {
            !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        });
        self.errors.extend(error.map(|error| format!("cannot read {path:?}: {error}")));
        result.ok()
    }
}

/// Hidden and temporary names match only a pattern that spells out what makes them so.
fn is_wanted(pattern: &str, name: &str) -> bool {
    let is_temporary = |ending: &&str| name.ends_with(*ending) && !pattern.ends_with(*ending);
    (pattern.starts_with('.') || !name.starts_with('.'))
        && !TEMPORARY_ENDINGS.iter().any(is_temporary)
        && matches(&Vec::from_iter(pattern.chars()), &Vec::from_iter(name.chars()))
}

/// Goes back only to the last `*`, so that no pattern takes exponential time.
fn matches(pattern: &[char], name: &[char]) -> bool {
    let (mut in_pattern, mut in_name, mut last_star) = (0, 0, None);
    while in_name < name.len() {
        match (pattern.get(in_pattern), last_star) {
            (Some('*'), _) => {
                (in_pattern, last_star) = (in_pattern + 1, Some((in_pattern, in_name)))
            }
            (Some(&next), _) if next == '?' || next == name[in_name] => {
                (in_pattern, in_name) = (in_pattern + 1, in_name + 1);
            }
            (_, Some((star, from))) => {
                (in_pattern, in_name, last_star) = (star + 1, from + 1, Some((star, from + 1)));
            }
            (_, None) => return false,
        }
    }
    pattern[in_pattern..].iter().all(|&next| next == '*')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_match_within_a_name_and_leave_out_unfinished_files() {
        let folder = tempfile::tempdir().unwrap();
        let inner = folder.path().join("in");
        std::fs::create_dir_all(inner.join("d.csv")).unwrap();
        for name in ["a.csv", "ab.csv.csv", ".a.csv", "a.csv.part", "d.csv/b.csv"] {
            std::fs::write(inner.join(name), "").unwrap();
        }
        std::os::unix::fs::symlink(&inner, inner.join("d.csv/loop")).unwrap();
        let found = |pattern: &str| {
            let listing = Listing::of(folder.path(), &[pattern.to_owned()]);
            assert_eq!(listing.errors, [""; 0]);
            let names = listing.files.keys().map(|path| path.rsplit_once("/in/").unwrap().1);
            Vec::from_iter(names).join(" ")
        };
        assert_eq!(found("in/*"), "a.csv ab.csv.csv");
        assert_eq!(found("./in/?.csv"), "a.csv");
        assert_eq!(found("in/*b*.csv"), "ab.csv.csv");
        assert_eq!(found("in/*.part"), "a.csv.part");
        assert_eq!(found("**/?.csv"), "a.csv d.csv/b.csv");
        assert_eq!(found(&format!("{}/*/b.csv", inner.display())), "d.csv/b.csv");
        assert_eq!(found("absent/*"), "");
    }
}
