//! Turns a rendered template into statements, with its values as literals.

use super::cell::Cell;
use super::dialect::Dialect;
use super::literals::{self, ValueSource};
use super::script::Script;
use super::statement::{Statement, StatementKind};
use super::tokens::VALUE_PLACEHOLDER;
use crate::template::{Identifier, Piece};

/// Why a script cannot be split, with the line of the rendered text that is at fault.
pub(crate) struct SplitError {
    pub message: String,
    pub line: Option<usize>,
}

/// Parses pieces that must form exactly one query.
pub(crate) fn query(pieces: &[Piece], dialect: Dialect) -> Result<Statement, String> {
    let one = <[_; 1]>::try_from(statements(pieces, dialect)?).ok();
    let query = one.map(|[query]| query).filter(|query| query.kind == StatementKind::Query);
    query.ok_or_else(|| "the query must be one SELECT".to_owned())
}

/// Parses pieces as a WHERE condition.
pub(crate) fn condition(pieces: &[Piece], dialect: Dialect) -> Result<Statement, String> {
    const HEAD: &str = "SELECT ";
    let whole = statements(&[&[Piece::Code(HEAD.to_owned())], pieces].concat(), dialect)?;
    match <[_; 1]>::try_from(whole) {
        Ok([whole]) if !whole.sql[HEAD.len()..].trim().is_empty() => {
            Ok(Statement { sql: whole.sql[HEAD.len()..].to_owned(), ..whole })
        }
        _ => Err("write one condition, such as `status = 'paid'`".to_owned()),
    }
}

pub(crate) fn statements(pieces: &[Piece], dialect: Dialect) -> Result<Vec<Statement>, String> {
    split_statements(pieces, dialect, ValueSource::Real).map_err(|error| error.message)
}

/// Like [`statements`], for a template rendered with sample values.
pub(crate) fn sample_statements(
    pieces: &[Piece],
    dialect: Dialect,
) -> Result<Vec<Statement>, SplitError> {
    split_statements(pieces, dialect, ValueSource::Samples)
}

fn split_statements(
    pieces: &[Piece],
    dialect: Dialect,
    origin: ValueSource,
) -> Result<Vec<Statement>, SplitError> {
    let (mut source, mut values) = (String::new(), Vec::new());
    for piece in pieces {
        match piece {
            Piece::Value(value) if value.downcast_object_ref::<Identifier>().is_none() => {
                source.push(VALUE_PLACEHOLDER);
                values.push(value);
            }
            code => source += &code.to_string(),
        }
    }
    let (mut script, mut values) = (Script::new(&source, dialect), &values[..]);
    let mut statements = Vec::new();
    loop {
        let first_line = script.line;
        let next = script.next().map_err(|message| SplitError { message, line: Some(script.line) });
        let Some(raw) = next? else { break };
        let value_count =
            raw.tokens.iter().map(|(_, text)| text.matches(VALUE_PLACEHOLDER).count()).sum();
        let own;
        (own, values) = values.split_at(value_count);
        let Some(line) = raw.line else { continue };
        let with_line = |(cause, line_breaks): (String, usize)| SplitError {
            message: format!("{cause}, in the statement on line {line}"),
            line: Some(line.max(first_line + line_breaks)),
        };
        if origin == ValueSource::Real
            && raw.rows.is_some_and(|rows| rows.contains(VALUE_PLACEHOLDER))
        {
            let cause = "the rows after COPY cannot hold a template: use INSERT";
            return Err(with_line((cause.to_owned(), 0)));
        }
        statements.push(Statement {
            sql: literals::write(&raw, own, origin).map_err(with_line)?,
            values: Vec::from_iter(raw.rows.map(Cell::from)),
            kind: raw.kind(),
            line,
        });
    }
    match statements.is_empty() {
        true => Err(SplitError { message: "there is no statement".to_owned(), line: None }),
        false => Ok(statements),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(sql: &str, dialect: Dialect) -> Vec<String> {
        let statements = statements(&[Piece::Code(sql.to_owned())], dialect).unwrap();
        statements.iter().map(|statement| statement.sql.trim().to_owned()).collect()
    }

    #[test]
    fn a_statement_for_hive_is_one_line_in_which_values_stay_values() {
        let code = Piece::Code("-- it's; so\nSELECT /*+ a */\t'b;\\;\n🦀', \"c\\\"\",".to_owned());
        let value = Piece::Value("';\n!sh --${x}".into());
        let [statement] = &statements(&[code, value], Dialect::Hive).unwrap()[..] else { panic!() };
        let expected =
            r#"SELECT /*+ a */ 'b\073\073\012\uD83E\uDD80', "c\"", '\047\073\012!sh -\055\044{x}'"#;
        assert_eq!(statement.sql.trim(), expected);
    }

    #[test]
    fn only_a_semicolon_in_plain_code_ends_a_statement() {
        let cases = [
            (Dialect::MySql, r#"SELECT 'a\';', ";""", `;`, 1--1"#),
            (Dialect::MySql, "SELECT 1 # it's;\n+ 1 /* ; /* */"),
            (Dialect::MySql, "/*!40101 SET a = 1 */"),
            (Dialect::MySql, "/*!50003 SET a = '*/;' */"),
            (Dialect::Postgres, "CREATE PROCEDURE p() BEGIN ATOMIC SELECT 1 AS end; SELECT 2; END"),
            (Dialect::Postgres, r"SELECT '\', E'\';', $a$ $$; $a$, a$b$ /* /* ; */ ; */"),
            (Dialect::Postgres, "CREATE TABLE event (begin int)"),
            (Dialect::Sqlite, "CREATE TRIGGER t AFTER INSERT ON [a;] BEGIN DELETE FROM b; END"),
            (Dialect::Sqlite, "BEGIN"),
            (Dialect::ClickHouse, "SELECT 'a\\';', `\\`;`, $$';$$ /* /* ; */ ; */ # it's;\n+ 1"),
            (Dialect::Trino, r#"SELECT '\', ";\", a$$ /* /* ; */"#),
        ];
        for (dialect, sql) in cases {
            let script = format!("\u{feff}{sql};\r\n;{sql}; -- the end; really");
            assert_eq!(texts(&script, dialect), [sql, sql]);
        }
    }
}
