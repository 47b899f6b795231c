//! Escapes text so that it round-trips through a CSV cell.
//!
//! Text that a spreadsheet would run as a formula, or that reading would trim or take for
//! something else, is written behind an apostrophe. An apostrophe in front of any other text is
//! part of it, so files from elsewhere keep their names.

use std::borrow::Cow;

use super::number;

/// Whether a cell is blank, or is a database's way of saying so.
pub(super) fn is_empty(cell: &str) -> bool {
    let cell = cell.trim();
    cell.is_empty() || cell.eq_ignore_ascii_case("null") || cell == r"\N"
}

#[derive(Clone, Copy)]
pub(super) enum CellKind {
    Name,
    /// Shares its column with numbers, from which it must also be told apart.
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

/// Joins names with `;`. Backslashes are special only in front of a `;`: there each pair stands
/// for one, and an odd one out makes the `;` part of the name.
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
