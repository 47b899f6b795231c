//! Errors that reject a history, and notes that do not.

use std::collections::BTreeMap;
use std::fmt;

const MAX_PROBLEMS: usize = 20;
const MAX_NOTES_PER_KIND: usize = 5;
const MAX_QUOTED_CHARACTERS: usize = 80;

/// Why a history was rejected. Displayed as one problem per line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct HistoryError {
    /// Sorted by location. Never empty.
    pub problems: Vec<Problem>,
    /// Whether there are more problems than are listed.
    pub truncated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    pub location: Location,
    pub column: Option<String>,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Location {
    /// The history as a whole.
    Whole,
    /// The line of a file on which a row begins, from 1.
    Line(u32),
    /// The 1-based number of a row that did not come from a file.
    Row(u32),
}

/// A warning that does not stop a history from loading.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    kind: NoteKind,
    location: Location,
    text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NoteKind {
    Title,
    IgnoredColumn,
    RepeatedHeader,
    ClockChange,
    NoEnd,
    Duplicate,
    Overlap,
    UnknownUpstream,
    MixedFeature,
}

/// Collects a limited number of problems and notes.
#[derive(Debug, Default)]
pub(super) struct Report {
    problems: Vec<Problem>,
    notes: BTreeMap<NoteKind, (Vec<Note>, usize)>,
}

impl Report {
    pub fn problem(&mut self, problem: Problem) {
        if !self.is_full() {
            self.problems.push(problem);
        }
    }

    pub fn is_full(&self) -> bool {
        self.problems.len() > MAX_PROBLEMS
    }

    pub fn note(&mut self, kind: NoteKind, location: Location, text: impl FnOnce() -> String) {
        let (shown, others) = self.notes.entry(kind).or_default();
        if shown.len() < MAX_NOTES_PER_KIND {
            shown.push(Note { kind, location, text: text() });
        } else {
            *others += 1;
        }
    }

    pub fn finish(mut self) -> Result<Vec<Note>, HistoryError> {
        if !self.problems.is_empty() {
            let truncated = self.is_full();
            self.problems.truncate(MAX_PROBLEMS);
            self.problems.sort_by_key(|problem| problem.location);
            return Err(HistoryError { problems: self.problems, truncated });
        }
        let mut notes = Vec::new();
        for (kind, (shown, others)) in self.notes {
            notes.extend(shown);
            if others > 0 {
                let text = format!("{}: {others} more", kind.plural());
                notes.push(Note { kind, location: Location::Whole, text });
            }
        }
        Ok(notes)
    }
}

impl Note {
    /// Returns whether the note is about the `upstream` column, which a project's graph overrides.
    pub fn is_about_edges(&self) -> bool {
        self.kind == NoteKind::UnknownUpstream
    }
}

impl NoteKind {
    fn plural(self) -> &'static str {
        match self {
            Self::Title => "lines skipped above the header",
            Self::IgnoredColumn => "ignored columns that may be mistakes",
            Self::RepeatedHeader => "repeated headers",
            Self::ClockChange => "local times in a clock change",
            Self::NoEnd => "attempts with a final status but no end",
            Self::Duplicate => "duplicate rows",
            Self::Overlap => "retries that start before the attempt before them ends",
            Self::UnknownUpstream => "unknown upstream names",
            Self::MixedFeature => "features with both numbers and text",
        }
    }
}

impl Problem {
    pub(super) fn at(location: Location, cause: impl Into<String>) -> Self {
        Self { location, column: None, cause: cause.into() }
    }

    pub(super) fn in_column(location: Location, column: &str, cause: impl Into<String>) -> Self {
        Self { location, column: Some(column.to_owned()), cause: cause.into() }
    }
}

impl From<Problem> for HistoryError {
    fn from(problem: Problem) -> Self {
        Self { problems: vec![problem], truncated: false }
    }
}

/// Quotes user text for a message: truncated, on one line, with control characters escaped.
pub(super) fn quoted(text: &str) -> String {
    let mut shown = String::from("`");
    for (position, character) in text.chars().enumerate() {
        if position == MAX_QUOTED_CHARACTERS {
            shown.push('…');
            break;
        } else if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown + "`"
}

impl fmt::Display for HistoryError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<_> = self.problems.iter().map(Problem::to_string).collect();
        if self.truncated {
            lines.push(format!("there are more errors; only {MAX_PROBLEMS} are shown"));
        }
        formatter.write_str(&lines.join("\n"))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { location, column, cause } = self;
        match (location, column) {
            (Location::Whole, _) => formatter.write_str(cause),
            (_, None) => write!(formatter, "{location}: {cause}"),
            (_, Some(column)) => {
                write!(formatter, "{location}, column {}: {cause}", quoted(column))
            }
        }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.location {
            Location::Whole => formatter.write_str(&self.text),
            location => write!(formatter, "{location}: {}", self.text),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole => formatter.write_str("the history"),
            Self::Line(number) => write!(formatter, "line {number}"),
            Self::Row(number) => write!(formatter, "row {number}"),
        }
    }
}
