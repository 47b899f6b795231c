//! Escapes text so that it round-trips through a CSV cell.
//!
//! Text gets a leading apostrophe if a spreadsheet would run it as a formula, or if reading would
//! trim or misread it. On any other text, a leading apostrophe is kept as part of the text.

use std::borrow::Cow;

use super::number;

/// Returns whether a cell is blank, `NULL` or `\N`.
pub(super) fn is_empty(cell: &str) -> bool {
    let cell = cell.trim();
    cell.is_empty() || cell.eq_ignore_ascii_case("null") || cell == r"\N"
}

#[derive(Clone, Copy)]
pub(super) enum CellKind {
    Name,
    /// Shares its column with numbers, so numeric-looking text needs escaping too.
    Category,
}

impl CellKind {
    pub fn encode(self, text: &str) -> Cow<'_, str> {
        if self.needs_escape(text) { format!("'{text}").into() } else { text.into() }
    }

    pub fn decode(self, cell: &str) -> &str {
        let escaped = cell.trim_start().strip_prefix('\'');
        escaped.filter(|text| self.needs_escape(text)).unwrap_or_else(|| cell.trim())
    }

    fn needs_escape(self, text: &str) -> bool {
        let bare = text.trim_start_matches('\'');
        !bare.is_empty()
            && (bare.starts_with(['=', '+', '-', '@'])
                || bare.trim() != bare
                || is_empty(bare)
                || matches!(self, Self::Category) && number::looks_numeric(bare))
    }
}

/// Joins names with `;`. A `;` in a name is escaped as `\;`, and backslashes directly before a `;`
/// are doubled.
pub(super) fn join_names(names: &[String]) -> String {
    fn double_final_backslashes(cell: &mut String) {
        cell.extend(std::iter::repeat_n('\\', final_backslashes(cell)));
    }
    let mut cell = String::new();
    for name in names {
        if !cell.is_empty() {
            double_final_backslashes(&mut cell);
            cell.push(';');
        }
        for character in CellKind::Name.encode(name).chars() {
            if character == ';' {
                double_final_backslashes(&mut cell);
                cell.push('\\');
            }
            cell.push(character);
        }
    }
    cell
}

/// The inverse of [`join_names`].
pub(super) fn split_names(cell: &str) -> Vec<String> {
    let mut names = Vec::new();
    let mut name = String::new();
    let mut pieces = cell.split(';').peekable();
    while let Some(piece) = pieces.next() {
        let backslashes = if pieces.peek().is_some() { final_backslashes(piece) } else { 0 };
        name.push_str(&piece[..piece.len() - backslashes.div_ceil(2)]);
        if backslashes % 2 == 1 {
            name.push(';');
            continue;
        }
        if !name.trim().is_empty() {
            names.push(CellKind::Name.decode(&name).to_owned());
        }
        name.clear();
    }
    names
}

fn final_backslashes(text: &str) -> usize {
    text.len() - text.trim_end_matches('\\').len()
}
