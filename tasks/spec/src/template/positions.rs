//! Finds where a template's source has what went wrong in rendering it.

use crate::problem::Position;

/// Returns where a template's code first reads a name, such as `params.day`.
pub(super) fn position_of_name(source: &str, name: &str) -> Option<Position> {
    let is_word = |character: char| character.is_alphanumeric() || character == '_';
    let offset = code_spans(source).into_iter().find_map(|(start, code)| {
        let found = code.match_indices(name).find(|&(at, _)| {
            !code[..at].ends_with(|before| is_word(before) || before == '.')
                && !code[at + name.len()..].starts_with(is_word)
        });
        Some(start + found?.0)
    });
    Position::at(source, offset?)
}

/// Returns the source's line for a line of its rendered text, if that can be told.
pub(crate) fn source_line(source: &str, rendered: &str, line: usize) -> Option<Position> {
    let is_kept = |text: &str| {
        !["{%", "{##", "{{-", "-}}"].iter().any(|tag| text.contains(tag))
            && text.matches("{{").count() == text.matches("}}").count()
    };
    if source.lines().take(line).all(is_kept) {
        return Some(Position::line(line));
    }
    // Tags have repeated or dropped lines, so the line is looked for by its text around the values.
    let parts = Vec::from_iter(rendered.lines().nth(line.checked_sub(1)?)?.split('\0'));
    let has_parts = |text: &str| parts.iter().all(|part| text.contains(part.trim()));
    let mut candidates = source.lines().zip(1..).filter(|(text, _)| has_parts(text));
    let (_, line) = candidates.next()?;
    candidates.next().is_none().then(|| Position::line(line))
}

/// Returns the code within tags, each piece with its offset. Strings, comments and `raw` blocks are
/// not code.
fn code_spans(source: &str) -> Vec<(usize, &str)> {
    let (mut spans, mut at) = (Vec::new(), 0);
    let past = |from: usize, end: &str| {
        source[from..].find(end).map_or(source.len(), |found| from + found + end.len())
    };
    while let Some(found) = source[at..].find('{') {
        at += found + 1;
        if source[at..].starts_with("##") {
            at = past(at, "##}");
        } else if source[at..].starts_with(['{', '%']) {
            let end = past(at, if source[at..].starts_with('{') { "}}" } else { "%}" });
            let tag = &source[at..end];
            spans.extend(outside_strings(tag).map(|(start, code)| (at + start, code)));
            let is_raw =
                tag.starts_with('%') && tag.trim_matches(['%', '}', '-', '+', ' ']) == "raw";
            at = if is_raw { past(end, "endraw") } else { end };
        }
    }
    spans
}

fn outside_strings(tag: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let start = next?;
        let end = tag[start..].find(['\'', '"']).map_or(tag.len(), |found| start + found);
        let quote = tag[end..].chars().next();
        next = quote.and_then(|quote| tag[end + 1..].find(quote)).map(|length| end + length + 2);
        Some((start, &tag[start..end]))
    })
}
