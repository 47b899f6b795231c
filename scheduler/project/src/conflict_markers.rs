//! Finds the markers that a merge leaves where two changes conflict.

use crate::{Diagnostic, Severity};

pub(crate) const MESSAGE: &str = "a conflict from a merge is not resolved";
pub(crate) const HINT: &str =
    "keep the text that you want, and remove the lines `<<<<<<<`, `=======` and `>>>>>>>`";

/// In these files, a line of `=` underlines a heading.
const PROSE_ENDINGS: [&str; 4] = [".md", ".rst", ".txt", ".adoc"];

/// Returns an error for each conflict in an edited file, and for each marker that is left of one.
/// A line that the `published` file has too is no marker.
pub fn unresolved_conflicts(path: &str, text: &str, published: &str) -> Vec<Diagnostic> {
    let is_prose = PROSE_ENDINGS.iter().any(|ending| path.ends_with(ending));
    let known = Vec::from_iter(published.lines().filter(|line| marker(line).is_some()));
    let (mut is_open, mut errors) = (false, Vec::new());
    for (text, line) in text.lines().zip(1..) {
        let Some(marker) = marker(text) else { continue };
        let is_text = known.contains(&text) || is_prose && marker == '=';
        if !is_text && (marker == '<' || !is_open) {
            errors.push(Diagnostic {
                file: path.to_owned(),
                line: Some(line),
                column: Some(1),
                severity: Severity::Error,
                message: MESSAGE.to_owned(),
                hint: Some(HINT.to_owned()),
            });
        }
        is_open = marker == '<' || is_open && marker != '>';
    }
    errors
}

/// Returns the line on which a file's first whole conflict begins.
pub(crate) fn first_conflict(text: &str) -> Option<u32> {
    if !text.contains("<<<<<<<") {
        return None;
    }
    let mut markers = text.lines().map(marker).zip(1..);
    let (_, line) = markers.find(|(marker, _)| *marker == Some('<'))?;
    let mut follows = |wanted| markers.any(|(marker, _)| marker == Some(wanted));
    (follows('=') && follows('>')).then_some(line)
}

/// Returns the character that a marker line repeats.
fn marker(line: &str) -> Option<char> {
    let (run, label) = line.trim_end().split_at_checked(7)?;
    let is_marker = match run {
        "=======" => label.is_empty(),
        "<<<<<<<" | "|||||||" | ">>>>>>>" => label.is_empty() || label.starts_with(' '),
        _ => false,
    };
    run.chars().next().filter(|_| is_marker)
}
