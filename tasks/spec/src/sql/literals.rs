//! Writes template values into a statement as SQL literals.
//!
//! A server setting decides whether a backslash escapes a quote. To prevent injection, every string
//! in a statement with values is written so that it ends at the same place under either setting.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::dialect::Dialect;
use super::script::RawStatement;
use super::statement::BACKSLASH_PLACEHOLDER;
use super::tokens::{Lexer, Token, VALUE_PLACEHOLDER};
use crate::sql::hive;
use crate::template::Piece;

const VALUE_IN_NAME: &str = "a template's value is within a name, where it needs `| identifier`";

type Tokens<'a> = [(Token, &'a str)];

/// Whether the values come from a run. The samples used by `validate` are not checked for safety.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ValueSource {
    Real,
    Samples,
}

/// An error comes with the number of line breaks in the statement before its cause.
pub fn write(
    statement: &RawStatement<'_>,
    values: &[&Value],
    origin: ValueSource,
) -> Result<String, (String, usize)> {
    let has_body = statement.verb() == "DO" || statement.defines_routine();
    let mut writer = LiteralWriter {
        sql: String::new(),
        lexer: statement.lexer,
        origin,
        has_values: !values.is_empty(),
        has_body: has_body && statement.lexer.dialect == Dialect::Postgres,
        body_is_sql: statement.language().is_none_or(|name| name == "sql" || name == "plpgsql"),
        has_dynamic_sql: false,
        in_comment: false,
        written: Vec::new(),
        line_breaks: 0,
    };
    writer.write(&statement.tokens, values).map_err(|cause| (cause, writer.line_breaks))
}

/// Whether the text is digits, with an optional sign and fraction.
fn is_number(text: &str) -> bool {
    let mut parts = text.strip_prefix('-').unwrap_or(text).splitn(2, '.');
    parts.all(|part| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit()))
}

struct LiteralWriter {
    sql: String,
    lexer: Lexer,
    origin: ValueSource,
    has_values: bool,
    /// Whether a string after `AS` or `DO` is the code of a routine.
    has_body: bool,
    body_is_sql: bool,
    /// Whether the statement has `EXECUTE` or similar, so that any string may be run as SQL.
    has_dynamic_sql: bool,
    /// Within `/*! */`, which a server may skip up to the first `*/`, even one in a string.
    in_comment: bool,
    /// The code tokens so far: each one's offset in `sql`, and its upper-case text.
    written: Vec<(usize, String)>,
    /// In the tokens so far.
    line_breaks: usize,
}

impl LiteralWriter {
    fn write(&mut self, tokens: &Tokens<'_>, mut values: &[&Value]) -> Result<String, String> {
        let dialect = self.lexer.dialect;
        self.has_dynamic_sql = self.has_values && has_dynamic_sql(tokens);
        for (index, &(token, text)) in tokens.iter().enumerate() {
            let inside;
            (inside, values) = values.split_at(text.matches(VALUE_PLACEHOLDER).count());
            let (start, later) = (self.sql.len(), &tokens[index + 1..]);
            match (token, inside) {
                // beeline needs each statement on one line, and interprets tabs and `;`.
                (Token::Comment | Token::Space, _) if dialect == Dialect::Hive => {
                    match text.starts_with("/*+") {
                        true => {
                            self.sql += &text.replace(['\n', '\r', '\t', VALUE_PLACEHOLDER], " ")
                        }
                        false => self.sql.push(' '),
                    }
                }
                (Token::Comment, _) => self.sql += &text.replace(VALUE_PLACEHOLDER, " "),
                (Token::Text, []) if dialect == Dialect::Hive => self.sql += &on_one_line(text),
                (Token::Text, _) if self.has_values => self.string(text, inside)?,
                _ if dialect == Dialect::Sqlite && is_placeholder(text, later) => {
                    return Err(format!(
                        "nothing is bound to `{text}`: use `{{{{ params.NAME }}}}`"
                    ));
                }
                (_, []) => self.sql += text,
                (Token::Value, [value]) => self.value(value, later)?,
                (Token::DollarText, _) => self.dollar_text(text, inside)?,
                _ => return Err(VALUE_IN_NAME.to_owned()),
            }
            self.line_breaks += text.matches('\n').count();
            self.in_comment = token == Token::CodeCommentStart
                || self.in_comment && token != Token::CodeCommentEnd;
            if self.has_values && !matches!(token, Token::Space | Token::Comment) {
                let is_quoted = matches!(token, Token::Text | Token::DollarText);
                self.written
                    .push((start, if is_quoted { String::new() } else { text.to_uppercase() }));
            }
        }
        Ok(std::mem::take(&mut self.sql))
    }

    /// Returns the code token `distance` tokens back.
    fn previous_token(&self, distance: usize) -> &str {
        self.written.iter().nth_back(distance - 1).map_or("", |(_, text)| text)
    }

    fn is_at_body(&self) -> bool {
        self.has_body
            && (matches!(self.previous_token(1), "AS" | "DO")
                || self.previous_token(2) == "LANGUAGE")
    }

    /// Rejects a value that could inject code into a string that is executed.
    fn check_value(&self, value: &str, is_whole_string: bool) -> Result<(), String> {
        let starts_code = matches!(self.previous_token(1), "EXECUTE" | "IMMEDIATE" | "FROM" | "|");
        let is_code = self.is_at_body()
            || self.previous_token(1) == "PROGRAM" && self.lexer.dialect == Dialect::Postgres
            || self.has_dynamic_sql && (starts_code || !is_whole_string);
        let is_plain = |character: char| character.is_alphanumeric() || "_-+.:".contains(character);
        match self.origin {
            ValueSource::Real
                if is_code && (!value.chars().all(is_plain) || value.contains("--")) =>
            {
                Err("a template's value goes into a string that is run as code, so it may hold \
                     only letters, digits and `_-+.:`"
                    .to_owned())
            }
            ValueSource::Real if self.in_comment && value.contains(['*', '/']) => {
                Err("a template's value within `/*! */` may not hold `*` or `/`".to_owned())
            }
            _ => Ok(()),
        }
    }

    /// Writes a value. A list is expanded to its items, for `IN (…)`.
    fn value(&mut self, value: &Value, later: &Tokens<'_>) -> Result<(), String> {
        if !matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable) {
            return self.scalar(value, later);
        }
        let items: Vec<_> = value.try_iter().map_err(|error| error.to_string())?.collect();
        if items.is_empty() {
            self.empty_list(later);
        }
        for (index, item) in items.iter().enumerate() {
            self.sql += if index == 0 { "" } else { "," };
            self.scalar(item, &[])?;
        }
        Ok(())
    }

    /// `NOT IN (NULL)` would match no row, where it must match all.
    fn empty_list(&mut self, later: &Tokens<'_>) {
        let next = later.iter().find(|(token, _)| !matches!(token, Token::Space | Token::Comment));
        let is_whole_list = (self.previous_token(2), self.previous_token(1)) == ("IN", "(")
            && next.is_some_and(|(_, text)| *text == ")");
        match self.lexer.dialect {
            _ if !is_whole_list => self.sql += " NULL ",
            Dialect::Sqlite => {}
            Dialect::MySql => self.sql += "SELECT NULL FROM DUAL WHERE FALSE",
            Dialect::Hive | Dialect::Trino => self.sql += "SELECT NULL WHERE FALSE",
            // ClickHouse leaves NULL out of a list.
            Dialect::ClickHouse => self.sql += "NULL",
            // The NULL of a subquery would be text, which few columns can be compared with.
            Dialect::Postgres => {
                let (distance, test) = if self.previous_token(3) == "NOT" {
                    (3, " <> ALL ('{}'")
                } else {
                    (2, " = ANY ('{}'")
                };
                self.sql.truncate(self.written[self.written.len() - distance].0);
                self.sql += test;
            }
        }
    }

    /// Whether this position needs a number. Parameters and outputs are text, which would be
    /// rejected or compared as text.
    fn needs_number(&self, later: &Tokens<'_>) -> bool {
        let is_arithmetic = |text: &str| matches!(text, "+" | "-" | "*" | "/" | "%");
        let next = later.iter().find(|(token, _)| !matches!(token, Token::Space | Token::Comment));
        let is_operator =
            |distance: &usize| self.previous_token(*distance).starts_with(['<', '>', '=', '!']);
        let operators = (1..=2).take_while(is_operator).count();
        let is_aggregate =
            |name| matches!(name, "COUNT" | "SUM" | "AVG" | "LENGTH" | "ROUND" | "ABS");
        matches!(self.previous_token(1), "LIMIT" | "OFFSET" | "FIRST" | "NEXT")
            || (self.previous_token(3), self.previous_token(1)) == ("LIMIT", ",")
            || is_arithmetic(self.previous_token(1))
            || next.is_some_and(|(_, text)| is_arithmetic(text))
            || operators > 0
                && self.previous_token(operators + 1) == ")"
                && is_aggregate(self.function_at(operators + 2))
            || matches!(self.function_at(1), "GREATEST" | "LEAST")
                && is_number(self.previous_token(2))
    }

    /// Returns the name of the function whose call encloses the token `distance` back.
    fn function_at(&self, distance: usize) -> &str {
        let mut depth = 0;
        let opening = (distance..=self.written.len()).find(|&distance| {
            depth += i32::from(self.previous_token(distance) == ")")
                - i32::from(self.previous_token(distance) == "(");
            depth < 0
        });
        opening.map_or("", |distance| self.previous_token(distance + 1))
    }

    fn scalar(&mut self, value: &Value, later: &Tokens<'_>) -> Result<(), String> {
        let text = Piece::Value(value.clone()).to_string();
        let is_finite = f64::try_from(value.clone()).is_ok_and(f64::is_finite);
        let literal = match value.kind() {
            ValueKind::None => "NULL".to_owned(),
            // Old versions of ClickHouse have no `true`.
            ValueKind::Bool if self.lexer.dialect == Dialect::ClickHouse => {
                u8::from(value.is_true()).to_string()
            }
            ValueKind::Bool => text,
            ValueKind::Number if value.is_integer() || is_finite => text,
            ValueKind::String if is_number(&text) && self.needs_number(later) => text,
            ValueKind::String => {
                self.check_value(&text, true)?;
                self.quote(&text)
            }
            _ => {
                return Err(
                    "a template gives neither text, a number nor a list of those".to_owned()
                );
            }
        };
        // Spaces stop the literal from merging with its neighbours, as `-` and `-1` would.
        self.sql.extend([
            " ",
            &literal,
            if self.lexer.dialect == Dialect::Hive { "" } else { " " },
        ]);
        Ok(())
    }

    fn quote(&self, text: &str) -> String {
        match self.lexer.dialect {
            Dialect::Hive => hive::quote(text),
            Dialect::Postgres if text.contains('\\') => format!(" E'{}'", self.escape(text)),
            Dialect::MySql => format!("'{}'", self.escape(text)),
            dialect => dialect.string(text),
        }
    }

    /// Escapes text for a string of MySQL or ClickHouse, or PostgreSQL's `E'…'`.
    fn escape(&self, text: &str) -> String {
        let text = text.replace('\'', "''");
        if self.lexer.dialect == Dialect::MySql {
            return text.replace('\\', BACKSLASH_PLACEHOLDER);
        }
        if self.lexer.dialect == Dialect::ClickHouse {
            return text.replace('\\', r"\\");
        }
        // In an encoding such as GBK, the character before a backslash could swallow it.
        let mut escaped = String::new();
        for (at, character) in text.char_indices() {
            let rest = &text[at + character.len_utf8()..];
            match character {
                '\\' => escaped += r"\134",
                _ if !character.is_ascii() && rest.starts_with('\\') => {
                    escaped += &format!(r"\U{:08X}", u32::from(character));
                }
                _ => escaped.push(character),
            }
        }
        escaped
    }

    /// Writes one of the author's strings, filling in its values.
    fn string(&mut self, quoted: &str, values: &[&Value]) -> Result<(), String> {
        let dialect = self.lexer.dialect;
        let is_e_string = quoted.starts_with(['E', 'e']);
        let (quote_mark, content) = quoted[usize::from(is_e_string)..quoted.len() - 1].split_at(1);
        let has_escapes = (is_e_string || self.lexer.has_escapes) && content.contains('\\');
        let texts = self.checked_values(content, values)?;
        // After `U&`, a backslash starts a code point.
        let is_unicode = self.sql.ends_with("U&") || self.sql.ends_with("u&");
        if values.is_empty() && (!content.contains('\\') || is_e_string || is_unicode) {
            self.sql += quoted;
        } else if !has_escapes {
            let whole = fill(&content.replace(&quote_mark.repeat(2), quote_mark), texts);
            self.sql += &self.quote(&whole);
        } else if dialect == Dialect::Hive {
            return Err("a string holds both a backslash and a template: use CONCAT".to_owned());
        } else {
            let content = in_single_quotes(content, quote_mark)?;
            let whole = fill(&content, texts.iter().map(|text| self.escape(text)).collect());
            self.sql.extend([if dialect == Dialect::Postgres { " E'" } else { "'" }, &whole, "'"]);
        }
        Ok(())
    }

    fn checked_values(&self, content: &str, values: &[&Value]) -> Result<Vec<String>, String> {
        let texts = values.iter().map(|&value| Piece::Value(value.clone()).to_string());
        texts.map(|text| self.check_value(&text, content.len() == 1).map(|()| text)).collect()
    }

    /// Writes a dollar-quoted string, which holds either a routine's SQL or plain text.
    fn dollar_text(&mut self, quoted: &str, values: &[&Value]) -> Result<(), String> {
        let tag_length = quoted[1..].find('$').unwrap_or_default() + 2;
        let content = &quoted[tag_length..quoted.len() - tag_length];
        let is_sql = self.is_at_body() && self.body_is_sql || self.previous_token(1) == "EXECUTE";
        let text = match self.lexer.tokenize(content).filter(|_| is_sql) {
            Some(tokens) => {
                let (sql, written) = (String::new(), Vec::new());
                Self { sql, written, has_body: false, ..*self }.write(&tokens, values)?
            }
            None => fill(content, self.checked_values(content, values)?),
        };
        let mut tag = "$landfall".to_owned();
        while text.contains(&tag) {
            tag.push('_');
        }
        self.sql += &format!(" {tag}${text}{tag}$");
        Ok(())
    }
}

fn fill(content: &str, texts: Vec<String>) -> String {
    let mut texts = texts.into_iter();
    content
        .split(VALUE_PLACEHOLDER)
        .map(|part| part.to_owned() + &texts.next().unwrap_or_default())
        .collect()
}

/// Rewrites an escaped string's content for single quotes, with no backslash before a quote.
fn in_single_quotes(content: &str, quote_mark: &str) -> Result<String, String> {
    let (mut result, mut letters) = (String::new(), content.chars());
    while let Some(character) = letters.next() {
        let is_pair = character == '\\' || quote_mark.starts_with(character);
        match if is_pair { letters.next().unwrap_or(character) } else { character } {
            VALUE_PLACEHOLDER if is_pair => {
                return Err("a backslash stands before a template: write two for one".to_owned());
            }
            '\'' => result += "''",
            second if is_pair && second != '"' => result.extend(['\\', second]),
            plain => result.push(plain),
        }
    }
    Ok(result)
}

/// Whether the tokens `EXECUTE` a string, as opposed to a trigger, grant or prepared statement.
fn has_dynamic_sql(tokens: &Tokens<'_>) -> bool {
    let code = tokens.iter().filter(|(token, _)| !matches!(token, Token::Space | Token::Comment));
    let code: Vec<_> = code.map(|(_, text)| text.to_uppercase()).collect();
    code.windows(3).enumerate().any(|(at, words)| match [&*words[0], &*words[1], &*words[2]] {
        ["EXECUTE", "FUNCTION" | "PROCEDURE" | "ON", _] => false,
        ["EXECUTE", next, _] => at > 0 || next == "IMMEDIATE",
        ["PREPARE", _, "FROM"] => true,
        _ => false,
    })
}

/// Rewrites a Hive string on one line, escaping what beeline would interpret.
fn on_one_line(quoted: &str) -> String {
    let (mut line, mut is_escaped) = (String::new(), false);
    for character in quoted.chars() {
        if character.is_ascii_control() || character == ';' || hive::is_outside_bmp(character) {
            line += &hive::escape(character)[usize::from(is_escaped)..];
        } else {
            line.push(character);
        }
        is_escaped = character == '\\' && !is_escaped;
    }
    line
}

/// Detects a bind placeholder, which SQLite would silently treat as NULL.
fn is_placeholder(text: &str, later: &Tokens<'_>) -> bool {
    let before_word = matches!(later.first(), Some((Token::Word, _)));
    text == "?" || text.starts_with('$') || matches!(text, ":" | "@") && before_word
}
