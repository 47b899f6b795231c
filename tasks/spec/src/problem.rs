//! What validation reports.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The key path within the task, such as `["sql", "connection"]` or `["env", "X"]`.
    pub key: Vec<String>,
    pub message: String,
    pub hint: Option<String>,
    /// Set if the problem lies within the file that the key names.
    pub place: Option<Place>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// The path from the project's folder.
    pub file: String,
    /// `None` for the whole file.
    pub position: Option<Position>,
}

/// A line and a column, which start at 1. Columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

impl Problem {
    pub(crate) fn new(key: &[&str], message: impl Into<String>, hint: Option<String>) -> Self {
        let key = key.iter().map(|&part| part.to_owned()).collect();
        Self { key, message: message.into(), hint, place: None }
    }
}

impl Position {
    /// The position of the byte at `offset`, if a character starts there.
    pub(crate) fn at(text: &str, offset: usize) -> Option<Self> {
        let before = text.get(..offset)?;
        let column = before.chars().rev().take_while(|&character| character != '\n').count() + 1;
        Some(Self { column: column as u32, ..Self::line(before.matches('\n').count() + 1) })
    }

    pub(crate) fn line(line: usize) -> Self {
        Self { line: line as u32, column: 1 }
    }
}
