//! Collects diagnostics during a load, and remembers which file each one breaks.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use landfall_spec::Place;

use crate::{Diagnostic, Diagnostics, Severity};

/// Suggestions compare a name with every known one, so they stop after this many comparisons.
const MAX_COMPARISONS: usize = 2_000_000;
const MAX_MESSAGE_BYTES: usize = 2000;

/// A file's index in the list that a [`Reporter`] was created with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileId(pub u32);

/// A position in a file. Line 0 means the whole file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Location {
    pub file: FileId,
    pub line: u32,
    pub column: u32,
}

impl FileId {
    pub const SETTINGS: Self = Self(0);

    pub fn whole(self) -> Location {
        Location { file: self, line: 0, column: 0 }
    }
}

pub(crate) struct Reporter {
    paths: Vec<String>,
    /// The file that errors invalidate, even if they are located in another file's `vars`.
    current_file: Cell<FileId>,
    errors: RefCell<BTreeMap<FileId, BTreeSet<Diagnostic>>>,
    warnings: RefCell<BTreeSet<Diagnostic>>,
    comparisons: Cell<usize>,
    /// For a stored release: the files that were invalid when it was published.
    rejected: Option<BTreeSet<String>>,
}

impl Reporter {
    pub fn new(paths: Vec<String>) -> Self {
        Self {
            paths,
            current_file: Cell::new(FileId::SETTINGS),
            errors: RefCell::default(),
            warnings: RefCell::default(),
            comparisons: Cell::new(0),
            rejected: None,
        }
    }

    /// Creates a reporter for a stored release, whose files were accepted except for `rejected`.
    pub fn of_release(paths: Vec<String>, rejected: BTreeSet<String>) -> Self {
        Self { rejected: Some(rejected), ..Self::new(paths) }
    }

    pub fn path(&self, file: FileId) -> &str {
        &self.paths[file.0 as usize]
    }

    /// Sets the file that subsequent errors invalidate.
    pub fn set_current_file(&self, file: FileId) {
        self.current_file.set(file);
    }

    /// Reports an error. An empty hint means no hint.
    pub fn error(&self, location: Location, message: impl AsRef<str>, hint: impl AsRef<str>) {
        self.add(Severity::Error, (location, None), message.as_ref(), hint.as_ref());
    }

    /// Reports an error that older versions accepted. In an already published file it is only a
    /// warning, so that the workflow keeps running.
    pub fn error_unless_published(
        &self,
        location: Location,
        message: impl AsRef<str>,
        hint: impl AsRef<str>,
    ) {
        let severity = self.severity_unless_published();
        self.add(severity, (location, None), message.as_ref(), hint.as_ref());
    }

    /// The severity that [`Self::error_unless_published`] uses.
    pub fn severity_unless_published(&self) -> Severity {
        let current = self.path(self.current_file.get());
        match self.rejected.as_ref().is_some_and(|rejected| !rejected.contains(current)) {
            true => Severity::Warning,
            false => Severity::Error,
        }
    }

    /// Reports a problem at `location`, or at a `place` in the file that is named there.
    pub fn add(
        &self,
        severity: Severity,
        (location, place): (Location, Option<&Place>),
        message: &str,
        hint: &str,
    ) {
        let mut found = self.diagnostic(severity, location, message, hint);
        if let Some(Place { file, position }) = place {
            // Several tasks may name one file, each with parameters of its own.
            let line = found.line.map(|line| format!(":{line}")).unwrap_or_default();
            found.message += &format!(" (the file is named at {}{line})", found.file);
            found.file = printable(file);
            (found.line, found.column) = position.map(|at| (at.line, at.column)).unzip();
        }
        match severity {
            Severity::Warning => self.warnings.borrow_mut().insert(found),
            Severity::Error => {
                self.errors.borrow_mut().entry(self.current_file.get()).or_default().insert(found)
            }
        };
    }

    pub fn warn(&self, location: Location, message: impl AsRef<str>, hint: impl AsRef<str>) {
        self.add(Severity::Warning, (location, None), message.as_ref(), hint.as_ref());
    }

    /// Returns a hint with the known name closest to `name`, or else `otherwise`.
    pub fn suggest<'a>(
        &self,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
        otherwise: &str,
    ) -> String {
        let affordable = known.into_iter().take_while(|_| self.can_suggest(1));
        match nearest(name, affordable) {
            Some((nearest, true)) => format!("did you mean `{nearest}`?"),
            _ => otherwise.to_owned(),
        }
    }

    /// Counts comparisons for a suggestion, and returns whether they are within the limit.
    pub fn can_suggest(&self, comparisons: usize) -> bool {
        self.comparisons.set(self.comparisons.get() + comparisons);
        self.comparisons.get() < MAX_COMPARISONS
    }

    pub fn is_broken(&self, file: FileId) -> bool {
        self.errors.borrow().contains_key(&file)
    }

    pub fn errors_of(&self, file: FileId) -> Diagnostics {
        Diagnostics(self.errors.borrow().get(&file).into_iter().flatten().cloned().collect())
    }

    pub fn warnings(&self) -> Diagnostics {
        Diagnostics(self.warnings.borrow().iter().cloned().collect())
    }

    pub fn all_diagnostics(&self) -> Diagnostics {
        let mut all = self.warnings.borrow().clone();
        all.extend(self.errors.borrow().values().flatten().cloned());
        Diagnostics(all.into_iter().collect())
    }

    fn diagnostic(
        &self,
        severity: Severity,
        at: Location,
        message: &str,
        hint: &str,
    ) -> Diagnostic {
        Diagnostic {
            file: printable(self.path(at.file)),
            line: (at.line > 0).then_some(at.line),
            column: (at.line > 0).then_some(at.column),
            severity,
            message: printable(message),
            hint: (!hint.is_empty()).then(|| printable(hint)),
        }
    }
}

/// Returns the candidate most like `name`, and whether it is close enough to be a typo.
pub(crate) fn nearest<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<(&'a str, bool)> {
    let name: String = name.to_lowercase().chars().take(200).collect();
    let scored = candidates.into_iter().map(|candidate| {
        let edits = strsim::osa_distance(&name, &candidate.to_lowercase());
        (edits * 100 / name.chars().count().max(candidate.chars().count()).max(1), candidate)
    });
    scored.min().map(|(percent_changed, candidate)| (candidate, percent_changed <= 43))
}

/// Escapes control characters and truncates, so that user text cannot corrupt a terminal.
fn printable(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        if shown.len() > MAX_MESSAGE_BYTES {
            return shown + "…";
        } else if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}
