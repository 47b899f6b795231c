//! Finds a statement's tables, joins and aggregates by keyword.

use std::collections::BTreeSet;

use sqlparser::dialect::{MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::tokenizer::{Token, Tokenizer, Word};

use super::dialect::Dialect;
use super::statement::Statement;

const AGGREGATES: [&str; 8] =
    ["avg", "count", "group_concat", "max", "min", "over", "string_agg", "sum"];
/// Keywords that may come between a clause's keyword and the table name.
const SKIPPED_KEYWORDS: [&str; 7] = ["exists", "if", "ignore", "lateral", "not", "only", "table"];

#[derive(Default)]
pub(crate) struct Outline {
    pub tables: Vec<TableUse>,
    /// In lower case, and without quotes.
    pub words: BTreeSet<String>,
    pub joins: u32,
    pub aggregates: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableUse {
    /// `table` or `schema.table`.
    pub name: String,
    pub access: Access,
    /// False for a name found in SQL text, which may be an alias or a function.
    pub is_certain: bool,
    /// Whether every column is used, as with `SELECT *`.
    pub is_whole: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Reads,
    Writes,
    /// Creates the table, so it need not exist yet.
    Creates,
    /// Alters, replaces or drops the table, so its current schema cannot be checked.
    Alters,
}

/// A name, or any other token.
struct Part {
    /// The name as the database resolves it.
    text: String,
    /// The lower-case text, or empty if quoted.
    bare: String,
    is_name: bool,
}

impl Outline {
    pub fn of(sql: &str, dialect: Dialect) -> Self {
        let parts = parts(sql, dialect);
        let bare = |at: usize| parts.get(at).map_or("", |part| part.bare.as_str());
        let is_whole = (1..parts.len())
            .any(|at| bare(at) == "*" && matches!(bare(at - 1), "select" | "distinct" | "," | "."));
        let is_ddl = matches!(bare(0), "create" | "alter" | "drop" | "rename");
        let mut outline = Self::default();
        for (at, part) in parts.iter().enumerate().filter(|(_, part)| part.is_name) {
            outline.words.insert(part.text.to_lowercase());
            outline.joins += u32::from(part.bare == "join");
            outline.aggregates += u32::from(AGGREGATES.contains(&bare(at)) && bare(at + 1) == "(");
            let access = match bare(at) {
                "table" | "view" if at == 1 && bare(0) == "create" => Access::Creates,
                "table" | "view" | "to" if is_ddl => Access::Alters,
                "into" if bare(0) == "select" => Access::Alters,
                "into" | "truncate" => Access::Writes,
                "update" if at == 0 => Access::Writes,
                "from" if at == 1 && bare(0) == "delete" => Access::Writes,
                "from" | "join" => Access::Reads,
                _ => continue,
            };
            let name = name_at(&parts[at + 1..]);
            let is_whole = is_whole && access == Access::Reads;
            outline.tables.extend(name.map(|name| TableUse {
                name,
                access,
                is_certain: false,
                is_whole,
            }));
        }
        outline
    }

    pub fn is_ddl(&self) -> bool {
        self.tables.iter().any(|table| matches!(table.access, Access::Creates | Access::Alters))
    }
}

/// Returns the statement's first word in upper case.
pub fn first_word(statement: &Statement, dialect: Dialect) -> String {
    let head = &statement.sql[..statement.sql.floor_char_boundary(16 << 10)];
    parts(head, dialect).first().map_or(String::new(), |part| part.bare.to_uppercase())
}

/// Tokenises up to the first error. A table that is missed only goes unchecked.
fn parts(sql: &str, dialect: Dialect) -> Vec<Part> {
    let rules: &dyn sqlparser::dialect::Dialect = match dialect {
        // Hive quotes as MySQL does. sqlparser's own dialect for it has no backslash escapes.
        Dialect::MySql | Dialect::Hive => &MySqlDialect {},
        Dialect::Postgres => &PostgreSqlDialect {},
        Dialect::Sqlite => &SQLiteDialect {},
    };
    let mut tokens = Vec::new();
    let _ = Tokenizer::new(rules, sql).tokenize_with_location_into_buf(&mut tokens);
    let parts = tokens.into_iter().filter_map(|spanned| match spanned.token {
        Token::Whitespace(_) => None,
        Token::Word(Word { value, quote_style: None, .. }) => {
            let bare = value.to_lowercase();
            let text = if dialect == Dialect::Postgres { bare.clone() } else { value };
            Some(Part { text, bare, is_name: true })
        }
        Token::Word(quoted) => {
            Some(Part { text: quoted.value, bare: String::new(), is_name: true })
        }
        other => Some(Part { text: String::new(), bare: other.to_string(), is_name: false }),
    });
    parts.collect()
}

fn name_at(parts: &[Part]) -> Option<String> {
    let start = parts.iter().position(|part| !SKIPPED_KEYWORDS.contains(&part.bare.as_str()))?;
    match &parts[start..] {
        [schema, dot, table, ..] if schema.is_name && dot.bare == "." && table.is_name => {
            Some(format!("{}.{}", schema.text, table.text))
        }
        [table, ..] if table.is_name => Some(table.text.clone()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_are_found_in_code_and_not_in_text_or_comments() {
        let tables = |sql, dialect| -> Vec<_> {
            let tables = Outline::of(sql, dialect).tables.into_iter();
            tables
                .map(|table| {
                    format!(
                        "{:?} {}{}",
                        table.access,
                        table.name,
                        ["", " *"][usize::from(table.is_whole)]
                    )
                })
                .collect()
        };
        let sql = "INSERT INTO `Mart`.daily SELECT sum(a), count(*), 'from x' -- join y
            FROM orders o JOIN (SELECT max(b) FROM users) u ON true";
        assert_eq!(
            tables(sql, Dialect::MySql),
            ["Writes Mart.daily", "Reads orders", "Reads users"]
        );
        let outline = Outline::of(sql, Dialect::MySql);
        assert_eq!((outline.joins, outline.aggregates), (1, 3));
        let sql = "CREATE TABLE IF NOT EXISTS Copy AS SELECT * FROM \"Orders\"";
        assert_eq!(tables(sql, Dialect::Postgres), ["Creates copy", "Reads Orders *"]);
        assert_eq!(tables("CREATE OR REPLACE VIEW v AS SELECT 1", Dialect::MySql), ["Alters v"]);
        let sql = r"SELECT 'a\' from x', ${hiveconf:b} FROM `c`";
        assert_eq!(tables(sql, Dialect::Hive), ["Reads c"]);
        assert_eq!(tables("SELECT 1 FROM 2026_a WHERE 'open", Dialect::MySql), ["Reads 2026_a"]);
    }
}
