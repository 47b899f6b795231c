//! Turns a rendered template into statements, with its values as parameters.

use landfall_sync::hive;
use minijinja::Value;
use minijinja::value::ValueKind;

use super::tokens::{self, Token, VALUE};
use super::{Cell, Dialect, Kind, Statement};
use crate::template::{Identifier, Piece};

/// The one query that the pieces must be.
pub(crate) fn query(pieces: &[Piece], dialect: Dialect) -> Result<Statement, String> {
    let one = <[_; 1]>::try_from(statements(pieces, dialect)?).ok();
    let query = one.map(|[query]| query).filter(|query| query.kind == Kind::Query);
    query.ok_or_else(|| "the query must be one SELECT".to_owned())
}

/// What may follow WHERE.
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
    let (mut source, mut values) = (String::new(), Vec::new());
    for piece in pieces {
        match piece {
            Piece::Value(value) if value.downcast_object_ref::<Identifier>().is_none() => {
                source.push(VALUE);
                values.push(value);
            }
            code => source += &code.to_string(),
        }
    }
    let mut values = values.into_iter();
    let (mut rest, mut line) = (source.trim_start_matches('\u{feff}'), 1);
    let mut statements = Vec::new();
    while !rest.is_empty() {
        let draft = Draft::read(&mut rest, &mut line, dialect)?;
        let start = draft.line;
        let statement = draft.bind(&mut values, dialect);
        let statement = statement
            .map_err(|it| format!("{it}, in the statement on line {}", start.unwrap_or(line)))?;
        statements.extend(start.map(|line| Statement { line, ..statement }));
    }
    if statements.is_empty() { Err("there is no statement".to_owned()) } else { Ok(statements) }
}

/// One statement's tokens.
#[derive(Default)]
struct Draft<'a> {
    tokens: Vec<(Token, &'a str)>,
    /// Its words outside parentheses, in capitals, after its first word wherever that is.
    words: Vec<String>,
    /// `None` if it has only comments.
    line: Option<usize>,
}

impl<'a> Draft<'a> {
    /// Reads up to a semicolon that is not within the body of a routine or a trigger.
    fn read(rest: &mut &'a str, line: &mut usize, dialect: Dialect) -> Result<Self, String> {
        let mut draft = Self::default();
        let (mut parentheses, mut blocks, mut has_body) = (0, 0, false);
        let mut previous = String::new();
        while !rest.is_empty() {
            let (token, length) = tokens::first(rest, dialect)
                .ok_or_else(|| format!("a quote or a comment on line {line} is never closed"))?;
            let (text, after) = rest.split_at(length);
            *rest = after;
            match (token, text) {
                (Token::Symbol, ";") if blocks <= 0 && parentheses <= 0 => break,
                (Token::Symbol, "(") => parentheses += 1,
                (Token::Symbol, ")") => parentheses -= 1,
                _ => {}
            }
            if !matches!(token, Token::Space | Token::Comment) {
                draft.line.get_or_insert(*line);
                let word = if token == Token::Word { text.to_uppercase() } else { String::new() };
                if !word.is_empty() && (parentheses == 0 || draft.words.is_empty()) {
                    draft.words.push(word.clone());
                    has_body |= draft.opens_body();
                    blocks += if has_body { nesting(&previous, &word) } else { 0 };
                }
                previous = word;
            }
            *line += text.matches('\n').count();
            draft.tokens.push((token, text));
        }
        Ok(draft)
    }

    fn opens_body(&self) -> bool {
        let is_object = |word: &String| matches!(&**word, "TABLE" | "VIEW" | "INDEX");
        let is_routine =
            |word: &String| matches!(&**word, "TRIGGER" | "PROCEDURE" | "FUNCTION" | "EVENT");
        self.words[0] == "CREATE"
            && self.words.last().is_some_and(is_routine)
            && !self.words.iter().take(8).any(is_object)
    }

    fn verb(&self) -> &str {
        let mut words = self.words.iter().map(String::as_str);
        match words.next() {
            Some("WITH") => {
                let verbs = ["SELECT", "INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE"];
                words.find(|word| verbs.contains(word)).unwrap_or("SELECT")
            }
            verb => verb.unwrap_or_default(),
        }
    }

    fn kind(&self, dialect: Dialect) -> Kind {
        let has = |word| self.words.iter().any(|it| it == word);
        match self.verb() {
            "SELECT" | "VALUES" | "TABLE" if !has("INTO") => Kind::Query,
            "INSERT" | "UPDATE" | "DELETE" | "REPLACE" | "MERGE" | "LOAD" | "COPY" => Kind::Change,
            // SQLite would repeat the count of the statement before.
            "CREATE" if dialect != Dialect::Sqlite && has("SELECT") && has("TABLE") => Kind::Change,
            _ => Kind::Other,
        }
    }

    fn takes_parameters(&self, dialect: Dialect) -> bool {
        let is_select = |(_, text): &(Token, &str)| text.eq_ignore_ascii_case("SELECT");
        match self.verb() {
            _ if dialect == Dialect::Hive => false,
            "SELECT" | "VALUES" | "INSERT" | "UPDATE" | "DELETE" | "REPLACE" | "MERGE" => true,
            _ if dialect == Dialect::Postgres => false,
            "CREATE" => {
                self.words.iter().take(5).any(|word| word == "TABLE")
                    && self.tokens.iter().any(is_select)
            }
            verb => matches!(verb, "CALL" | "DO" | "SET"),
        }
    }

    fn bind<'v>(
        self,
        values: &mut impl Iterator<Item = &'v Value>,
        dialect: Dialect,
    ) -> Result<Statement, String> {
        let statement = Statement { kind: self.kind(dialect), ..Statement::plain("") };
        let mut writer = Writer { statement, dialect, binds: self.takes_parameters(dialect) };
        let is_hive = dialect == Dialect::Hive;
        for (index, &(token, text)) in self.tokens.iter().enumerate() {
            let inside: Vec<_> = values.take(text.matches(VALUE).count()).collect();
            let next = self.tokens.get(index + 1).map(|(token, _)| *token);
            match (token, &inside[..]) {
                // beeline takes a statement on one line, and reads tabs and `;` for itself.
                (Token::Comment | Token::Space, _) if is_hive && !text.starts_with("/*+") => {
                    writer.statement.sql.push(' ');
                }
                (Token::Comment, _) if is_hive => {
                    writer.statement.sql += &text.replace(['\n', '\r', '\t', VALUE], " ");
                }
                (Token::Text, []) if is_hive => writer.statement.sql += &on_one_line(text),
                (Token::Comment, _) => writer.statement.sql.extend(text.split(VALUE)),
                _ if dialect == Dialect::Sqlite && is_placeholder(text, next) => {
                    return Err(format!(
                        "nothing is bound to `{text}`: use `{{{{ params.NAME }}}}`"
                    ));
                }
                (_, []) => writer.statement.sql += text,
                (Token::Value, [value]) => writer.value(value)?,
                (Token::Text, _) => writer.text(text, &inside)?,
                _ => {
                    return Err("a template's value is within a name or a quoted body, where it \
                                needs `| identifier`"
                        .to_owned());
                }
            }
        }
        Ok(writer.statement)
    }
}

/// A string of Hive's with the same meaning, in which beeline finds nothing of its own.
fn on_one_line(quoted: &str) -> String {
    let (mut line, mut is_escaped) = (String::new(), false);
    for letter in quoted.chars() {
        if letter.is_ascii_control() || letter == ';' || hive::is_wide(letter) {
            line += &hive::escape(letter)[usize::from(is_escaped)..];
        } else {
            line.push(letter);
        }
        is_escaped = letter == '\\' && !is_escaped;
    }
    line
}

/// How a word changes the depth of blocks. `END IF` and the like close what was never counted.
fn nesting(previous: &str, word: &str) -> i32 {
    match (previous, word) {
        ("END", "IF" | "LOOP" | "WHILE" | "REPEAT") => 1,
        ("END", "CASE") => 0,
        (_, "BEGIN" | "CASE") => 1,
        (_, "END") => -1,
        _ => 0,
    }
}

/// SQLite would silently take one for NULL, or for a value that is meant for another.
fn is_placeholder(text: &str, next: Option<Token>) -> bool {
    text == "?" || text.starts_with('$') || matches!(text, ":" | "@") && next == Some(Token::Word)
}

struct Writer {
    statement: Statement,
    dialect: Dialect,
    /// Otherwise the database takes no parameters in this statement, and values are quoted.
    binds: bool,
}

impl Writer {
    /// A list becomes its items, for `IN (…)`.
    fn value(&mut self, value: &Value) -> Result<(), String> {
        if !matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable) {
            return self.cell(cell(value)?);
        }
        let items: Vec<_> = value.try_iter().map_err(|error| error.to_string())?.collect();
        self.cell(items.first().map_or(Ok(Cell::Null), cell)?)?;
        items.iter().skip(1).try_for_each(|item| {
            self.statement.sql += ", ";
            self.cell(cell(item)?)
        })
    }

    /// A string with values in it becomes one value.
    fn text(&mut self, quoted: &str, values: &[&Value]) -> Result<(), String> {
        if matches!(self.dialect, Dialect::MySql | Dialect::Hive) && quoted.contains('\\') {
            return Err("a string holds both a backslash and a template: use CONCAT".to_owned());
        }
        let mark = &quoted[..1];
        let content = quoted[1..quoted.len() - 1].replace(&mark.repeat(2), mark);
        let mut values = values.iter().map(|&value| Piece::Value(value.clone()).to_string());
        let parts =
            content.split(VALUE).map(|it| it.to_owned() + &values.next().unwrap_or_default());
        let text = Cell::Text(parts.collect());

        // `DATE '…'` and the like take no parameter, and a cast does.
        let before = self.statement.sql.trim_end();
        let start = before.trim_end_matches(|it: char| it.is_alphanumeric() || it == '_').len();
        let word = before[start..].to_uppercase();
        let kind = match (self.dialect, word.as_str()) {
            (Dialect::MySql, "DATE") => "DATE",
            (Dialect::MySql, "TIMESTAMP") => "DATETIME(6)",
            (Dialect::Postgres, "DATE" | "TIME" | "TIMESTAMP" | "TIMESTAMPTZ" | "INTERVAL") => {
                &word
            }
            _ => return self.cell(text),
        };
        self.statement.sql.truncate(start);
        self.statement.sql += "CAST(";
        self.cell(text)?;
        self.statement.sql += &format!(" AS {kind})");
        Ok(())
    }

    fn cell(&mut self, cell: Cell) -> Result<(), String> {
        let is_postgres = self.dialect == Dialect::Postgres;
        let Statement { sql, values, .. } = &mut self.statement;
        // The space keeps a value from joining what is before it, as `-` and `-1` would.
        *sql += &match cell {
            cell if self.binds => {
                values.push(cell);
                if is_postgres { format!(" ${}", values.len()) } else { " ?".to_owned() }
            }
            Cell::Text(text) if self.dialect == Dialect::Hive => format!(" {}", hive::quote(&text)),
            Cell::Text(text) if is_postgres => {
                format!(" E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
            }
            // What it means there depends on the server's settings.
            Cell::Text(text) if self.dialect == Dialect::MySql && text.contains('\\') => {
                return Err("a value holds a backslash where MySQL takes no parameter".to_owned());
            }
            Cell::Text(text) => format!(" '{}'", text.replace('\'', "''")),
            other => format!(" {}", other.text().as_deref().unwrap_or("NULL")),
        };
        Ok(())
    }
}

fn cell(value: &Value) -> Result<Cell, String> {
    let real = f64::try_from(value.clone()).ok().filter(|number| number.is_finite());
    Ok(match (value.kind(), real) {
        (ValueKind::None, _) => Cell::Null,
        (ValueKind::Bool, _) => Cell::Flag(value.is_true()),
        (ValueKind::String, _) => Cell::Text(value.to_string()),
        (ValueKind::Number, _) if value.is_integer() => {
            value.as_i64().map_or_else(|| Cell::Decimal(value.to_string()), Cell::Integer)
        }
        (ValueKind::Number, Some(number)) => Cell::Real(number),
        _ => return Err("a template gives neither text, a number nor a list of those".to_owned()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn divide(sql: &str, dialect: Dialect) -> Vec<String> {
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
            (
                Dialect::MySql,
                "CREATE PROCEDURE p() BEGIN IF a THEN SET b = CASE WHEN c THEN 1 END; END IF; \
                 CASE d WHEN 1 THEN DO 1; END CASE; END",
            ),
            (Dialect::Postgres, r"SELECT '\', E'\';', $a$ $$; $a$, a$b$ /* /* ; */ ; */"),
            (Dialect::Postgres, "CREATE TABLE event (begin int)"),
            (Dialect::Sqlite, "CREATE TRIGGER t AFTER INSERT ON [a;] BEGIN DELETE FROM b; END"),
            (Dialect::Sqlite, "BEGIN"),
        ];
        for (dialect, sql) in cases {
            let script = format!("\u{feff}{sql};\r\n;{sql}; -- the end; really");
            assert_eq!(divide(&script, dialect), [sql, sql]);
        }
    }
}
