//! Detects logged statements that change a table without row events.

use std::sync::LazyLock;

use regex::Regex;

use super::source_db::SourceDatabase;

static COMMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?s)/\*[^!].*?\*/|(?m)^\s*(--|#).*?$"));
/// Statements that can change a table's rows or columns without row events.
static DDL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^((ALTER|DROP|RENAME|CREATE)( \w+){0,3} TABLES?|TRUNCATE|REPAIR|SET STATEMENT)\b")
});
static DML: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)^(INSERT|UPDATE|DELETE|REPLACE|LOAD|WITH|SELECT)\b"));
static ONLY_INDEX: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)^ALTER TABLE \S+ (ADD (UNIQUE )?(INDEX|KEY) ?[^ (]* ?\([^()]*\)|DROP (INDEX|KEY) [^ ,]+)$",
    )
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// Returns the first words of a statement if it may have changed the table. The rest is omitted
/// because it may hold private data.
pub fn unlogged_change(
    source_db: &SourceDatabase<'_>,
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
    // Logged rows were rolled back.
    let is_undone = starts("XA ROLLBACK") || starts("ROLLBACK") && has_touched_table;
    let is_ddl = DDL.is_match(&text)
        && !ONLY_INDEX.is_match(&text)
        && mentions_table(source_db, database, &text);
    // The statement may change the table through a view, a trigger or a function.
    let is_write_nearby = DML.is_match(&text) && {
        let ours = source_db.database.to_lowercase();
        database.to_lowercase() == ours
            || text.replace('`', "").to_lowercase().contains(&(ours + "."))
    };
    (is_undone || is_ddl || is_write_nearby)
        .then(|| text.split(' ').take(4).collect::<Vec<_>>().join(" "))
}

/// Errs on the side of `true`, which only costs a snapshot.
fn mentions_table(source_db: &SourceDatabase<'_>, database: &str, text: &str) -> bool {
    let SourceDatabase { database: ours, table, .. } = source_db;
    let text = text.replace(['`', '"'], "").replace(" .", ".").replace(". ", ".").to_lowercase();
    let is_in_name = |character: char| character.is_alphanumeric() || "_$".contains(character);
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
