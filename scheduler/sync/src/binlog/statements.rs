//! Recognizes the logged statements that change a table without saying which rows.

use std::sync::LazyLock;

use regex::Regex;

use super::origin::Origin;

static COMMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?s)/\*[^!].*?\*/|(?m)^\s*(--|#).*?$"));
/// Statements that can change a table's rows or columns, and say nothing of the rows.
static RESHAPING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^((ALTER|DROP|RENAME|CREATE)( \w+){0,3} TABLES?|TRUNCATE|REPAIR|SET STATEMENT)\b")
});
static WRITING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)^(INSERT|UPDATE|DELETE|REPLACE|LOAD|WITH|SELECT)\b"));
static ONLY_INDEX: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)^ALTER TABLE \S+ (ADD (UNIQUE )?(INDEX|KEY) ?[^ (]* ?\([^()]*\)|DROP (INDEX|KEY) [^ ,]+)$",
    )
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("it is well formed")
}

/// The start of a statement that ran in `database`, if it may have changed the table. That is
/// enough to find it by, and the rest may hold someone's data.
pub fn unlogged_change(
    origin: &Origin<'_>,
    database: &str,
    text: &str,
    has_touched_table: bool,
) -> Option<String> {
    if text == "BEGIN" {
        return None;
    }
    let text = COMMENT.replace_all(text, " ").split_whitespace().collect::<Vec<_>>().join(" ");
    let starts = |words: &str| {
        text.get(..words.len()).is_some_and(|start| start.eq_ignore_ascii_case(words))
    };
    // Rows that were logged have been taken back.
    let is_undone = starts("XA ROLLBACK") || starts("ROLLBACK") && has_touched_table;
    let is_reshaped = RESHAPING.is_match(&text)
        && !ONLY_INDEX.is_match(&text)
        && is_named(origin, database, &text);
    // It may have reached the table through a view, a trigger or a function.
    let is_write_nearby = WRITING.is_match(&text) && {
        let ours = origin.database.to_lowercase();
        database.to_lowercase() == ours
            || text.replace('`', "").to_lowercase().contains(&(ours + "."))
    };
    (is_undone || is_reshaped || is_write_nearby)
        .then(|| text.split(' ').take(4).collect::<Vec<_>>().join(" "))
}

/// In doubt it says yes, which costs no more than a snapshot.
fn is_named(origin: &Origin<'_>, database: &str, text: &str) -> bool {
    let Origin { database: ours, table, .. } = origin;
    let text = text.replace(['`', '"'], "").replace(" .", ".").replace(". ", ".").to_lowercase();
    let is_in_name = |letter: char| letter.is_alphanumeric() || "_$".contains(letter);
    let table = table.to_lowercase();
    text.match_indices(&table).any(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + table.len()..]);
        let is_ours = match before.strip_suffix('.') {
            Some(before) => before.ends_with(&ours.to_lowercase()),
            None => database.eq_ignore_ascii_case(ours),
        };
        is_ours && !before.ends_with(is_in_name) && !after.starts_with(is_in_name)
    })
}
