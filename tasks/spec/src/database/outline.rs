//! The tables, joins and aggregates of a statement, picked out by the keywords before them.

use std::collections::BTreeSet;

use super::tokens::{Lexer, Token};
use super::{Dialect, Statement};
use crate::uses::{Access, TableUse};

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

/// A name, or any other token.
struct Part {
    /// As the database takes it.
    text: String,
    /// In lower case, if it is not quoted.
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
pub(crate) fn first_word(statement: &Statement, dialect: Dialect) -> String {
    let head = &statement.sql[..statement.sql.floor_char_boundary(16 << 10)];
    parts(head, dialect).first().map_or(String::new(), |part| part.bare.to_uppercase())
}

fn parts(mut sql: &str, dialect: Dialect) -> Vec<Part> {
    let mut parts = Vec::new();
    while let Some((token, length)) =
        (!sql.is_empty()).then(|| Lexer::new(dialect).first(sql)).flatten()
    {
        let (text, rest) = sql.split_at(length);
        sql = rest;
        let bare = text.to_lowercase();
        parts.push(match token {
            Token::Space | Token::Comment | Token::CodeCommentStart | Token::CodeCommentEnd => {
                continue;
            }
            Token::Word if dialect == Dialect::Postgres => {
                Part { text: bare.clone(), bare, is_name: true }
            }
            Token::Word => Part { text: text.to_owned(), bare, is_name: true },
            Token::QuotedName => {
                Part { text: text[1..length - 1].to_owned(), bare: String::new(), is_name: true }
            }
            _ => Part { text: String::new(), bare, is_name: false },
        });
    }
    parts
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
        assert_eq!(tables("CREATE OR REPLACE VIEW v AS SELECT 1", Dialect::MySql), ["Shapes v"]);
    }
}
