//! Sums up a statement for preflight checks and forecasts: its tables, words, joins and aggregates.

use std::collections::BTreeSet;

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::dialect::Dialect;
use super::lineage::{Analysis, Effect, Lifetime, UNRESOLVED, VARYING, tokenize};
use super::statement::Statement;

const AGGREGATES: [&str; 8] =
    ["avg", "count", "group_concat", "max", "min", "over", "string_agg", "sum"];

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
    /// False for a name found in SQL text, which an earlier statement may define or qualify.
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

impl Outline {
    pub fn of(Analysis { tokens, effects, .. }: Analysis) -> Self {
        let is_whole = tokens.windows(2).any(|pair| match pair {
            [Token::Word(word), Token::Mul] => {
                matches!(word.keyword, Keyword::SELECT | Keyword::DISTINCT)
            }
            _ => matches!(pair, [Token::Comma | Token::Period, Token::Mul]),
        });
        let mut outline = Self::default();
        for (at, token) in tokens.iter().enumerate() {
            let Token::Word(word) = token else { continue };
            let text = word.value.to_lowercase();
            let is_call = matches!(tokens.get(at + 1), Some(Token::LParen));
            outline.joins += u32::from(word.keyword == Keyword::JOIN);
            outline.aggregates += u32::from(is_call && AGGREGATES.contains(&text.as_str()));
            outline.words.insert(text);
        }
        let mut add = |name: String, access| {
            if !name.contains(UNRESOLVED) && !name.contains(VARYING) {
                let is_whole = is_whole && access == Access::Reads;
                outline.tables.push(TableUse { name, access, is_certain: false, is_whole });
            }
        };
        for effect in effects {
            match effect {
                Effect::Read(name) => add(name, Access::Reads),
                Effect::Write(name) | Effect::Overwrite(name) | Effect::Delete(name) => {
                    add(name, Access::Writes);
                }
                Effect::Create(name, Lifetime::New | Lifetime::NewOrKept) => {
                    add(name, Access::Creates);
                }
                Effect::Create(name, _) | Effect::Alter(name) | Effect::Drop(name) => {
                    add(name, Access::Alters);
                }
                Effect::Rename { from, to } => {
                    add(from, Access::Alters);
                    add(to, Access::Alters);
                }
                Effect::Use(_) => {}
            }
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
    match tokenize(head, dialect.into()).0.first() {
        Some(Token::Word(word)) if word.quote_style.is_some() => String::new(),
        first => first.map(|token| token.to_string().to_uppercase()).unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::lineage::Session;
    use crate::sql::statement::StatementKind;

    fn outline(sql: &str, dialect: Dialect) -> Outline {
        Outline::of(Session::new(dialect.into()).run(sql, StatementKind::Other, 1))
    }

    #[test]
    fn tables_are_found_in_code_and_not_in_text_or_comments() {
        let tables = |sql, dialect| -> Vec<_> {
            let tables = outline(sql, dialect).tables.into_iter();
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
            ["Writes Mart.daily", "Reads users", "Reads orders"]
        );
        let outline = outline(sql, Dialect::MySql);
        assert_eq!((outline.joins, outline.aggregates), (1, 3));
        let sql = "CREATE TABLE IF NOT EXISTS Copy AS SELECT * FROM \"Orders\"";
        assert_eq!(tables(sql, Dialect::Postgres), ["Creates copy", "Reads Orders *"]);
        assert_eq!(tables("CREATE OR REPLACE VIEW v AS SELECT 1", Dialect::MySql), ["Alters v"]);
        let sql = r"SELECT 'a\' from x', ${hiveconf:b} FROM `c`";
        assert_eq!(tables(sql, Dialect::Hive), ["Reads c"]);
        assert_eq!(tables("SELECT 1 FROM 2026_a", Dialect::MySql), ["Reads 2026_a"]);
    }
}
