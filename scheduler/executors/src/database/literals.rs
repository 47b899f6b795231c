//! Writes a statement with its template's values as literals, which is how its author would type them.
//!
//! A literal is safe only if the server ends each string where we do, and a setting decides whether
//! a backslash escapes a quote. So in a statement with values every string, the author's too, is
//! written in a form that ends at the same place under either setting.

use landfall_sync::database::BACKSLASH;
use landfall_sync::hive;
use minijinja::Value;
use minijinja::value::ValueKind;

use super::Dialect;
use super::script::Draft;
use super::tokens::{Lexer, Token, VALUE};
use crate::template::Piece;

const IN_A_NAME: &str = "a template's value is within a name, where it needs `| identifier`";

type Tokens<'a> = [(Token, &'a str)];

/// Whether the values are a run's own. Those of `validate` say nothing of what a run's will hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Values {
    Real,
    Samples,
}

pub fn write(draft: &Draft<'_>, values: &[&Value], origin: Values) -> Result<String, String> {
    let has_body = draft.verb() == "DO" || draft.defines_routine();
    let writer = Writer {
        sql: String::new(),
        lexer: draft.lexer,
        origin,
        has_values: !values.is_empty(),
        has_body: has_body && draft.lexer.dialect == Dialect::Postgres,
        body_is_sql: draft.language().is_none_or(|name| name == "sql" || name == "plpgsql"),
        runs_text: false,
        in_comment: false,
        written: Vec::new(),
    };
    writer.write(&draft.tokens, values)
}

/// Digits, perhaps with a sign and a fraction.
fn is_number(text: &str) -> bool {
    let mut parts = text.strip_prefix('-').unwrap_or(text).splitn(2, '.');
    parts.all(|part| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit()))
}

struct Writer {
    sql: String,
    lexer: Lexer,
    origin: Values,
    has_values: bool,
    /// Whether a string after `AS` or `DO` is the code of a routine.
    has_body: bool,
    body_is_sql: bool,
    /// Whether it has `EXECUTE` or the like, so that any string in it may be run as SQL.
    runs_text: bool,
    /// Within `/*! */`, which a server may skip up to the first `*/`, even one in a string.
    in_comment: bool,
    /// The tokens of code so far: where each starts in `sql`, and its text in capitals.
    written: Vec<(usize, String)>,
}

impl Writer {
    fn write(mut self, tokens: &Tokens<'_>, mut values: &[&Value]) -> Result<String, String> {
        let dialect = self.lexer.dialect;
        self.runs_text = self.has_values && runs_text(tokens);
        for (index, &(token, text)) in tokens.iter().enumerate() {
            let inside;
            (inside, values) = values.split_at(text.matches(VALUE).count());
            let (start, later) = (self.sql.len(), &tokens[index + 1..]);
            match (token, inside) {
                // beeline takes a statement on one line, and reads tabs and `;` for itself.
                (Token::Comment | Token::Space, _) if dialect == Dialect::Hive => {
                    match text.starts_with("/*+") {
                        true => self.sql += &text.replace(['\n', '\r', '\t', VALUE], " "),
                        false => self.sql.push(' '),
                    }
                }
                (Token::Comment, _) => self.sql += &text.replace(VALUE, " "),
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
                _ => return Err(IN_A_NAME.to_owned()),
            }
            self.in_comment = token == Token::CodeCommentStart
                || self.in_comment && token != Token::CodeCommentEnd;
            if self.has_values && !matches!(token, Token::Space | Token::Comment) {
                let is_quoted = matches!(token, Token::Text | Token::DollarText);
                self.written
                    .push((start, if is_quoted { String::new() } else { text.to_uppercase() }));
            }
        }
        Ok(self.sql)
    }

    /// The token of code that is this many places back.
    fn before(&self, places: usize) -> &str {
        self.written.iter().nth_back(places - 1).map_or("", |(_, text)| text)
    }

    fn is_at_body(&self) -> bool {
        self.has_body && (matches!(self.before(1), "AS" | "DO") || self.before(2) == "LANGUAGE")
    }

    /// Refuses a value that could change code which a string here holds.
    fn admit(&self, value: &str, is_whole_string: bool) -> Result<(), String> {
        let starts_code = matches!(self.before(1), "EXECUTE" | "IMMEDIATE" | "FROM" | "|");
        let is_code = self.is_at_body()
            || self.before(1) == "PROGRAM" && self.lexer.dialect == Dialect::Postgres
            || self.runs_text && (starts_code || !is_whole_string);
        let is_plain = |letter: char| letter.is_alphanumeric() || "_-+.:".contains(letter);
        match self.origin {
            Values::Real if is_code && (!value.chars().all(is_plain) || value.contains("--")) => {
                Err("a template's value goes into a string that is run as code, so it may hold \
                     only letters, digits and `_-+.:`"
                    .to_owned())
            }
            Values::Real if self.in_comment && value.contains(['*', '/']) => {
                Err("a template's value within `/*! */` may not hold `*` or `/`".to_owned())
            }
            _ => Ok(()),
        }
    }

    /// A list becomes its items, for `IN (…)`.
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
        let is_whole_list = (self.before(2), self.before(1)) == ("IN", "(")
            && next.is_some_and(|(_, text)| *text == ")");
        match self.lexer.dialect {
            _ if !is_whole_list => self.sql += " NULL ",
            Dialect::Sqlite => {}
            Dialect::MySql => self.sql += "SELECT NULL FROM DUAL WHERE FALSE",
            Dialect::Hive => self.sql += "SELECT NULL WHERE FALSE",
            // The NULL of a subquery would be text, which few columns can be compared with.
            Dialect::Postgres => {
                let (places, test) = if self.before(3) == "NOT" {
                    (3, " <> ALL ('{}'")
                } else {
                    (2, " = ANY ('{}'")
                };
                self.sql.truncate(self.written[self.written.len() - places].0);
                self.sql += test;
            }
        }
    }

    /// Whether only a number makes sense here. Parameters and outputs are text, which would be
    /// refused there or compared as text.
    fn needs_number(&self, later: &Tokens<'_>) -> bool {
        let is_arithmetic = |text: &str| matches!(text, "+" | "-" | "*" | "/" | "%");
        let next = later.iter().find(|(token, _)| !matches!(token, Token::Space | Token::Comment));
        let is_operator = |places: &usize| self.before(*places).starts_with(['<', '>', '=', '!']);
        let operators = (1..=2).take_while(is_operator).count();
        let is_aggregate =
            |name| matches!(name, "COUNT" | "SUM" | "AVG" | "LENGTH" | "ROUND" | "ABS");
        matches!(self.before(1), "LIMIT" | "OFFSET" | "FIRST" | "NEXT")
            || (self.before(3), self.before(1)) == ("LIMIT", ",")
            || is_arithmetic(self.before(1))
            || next.is_some_and(|(_, text)| is_arithmetic(text))
            || operators > 0
                && self.before(operators + 1) == ")"
                && is_aggregate(self.function_at(operators + 2))
            || matches!(self.function_at(1), "GREATEST" | "LEAST") && is_number(self.before(2))
    }

    /// The name before the parenthesis that encloses the token this many places back.
    fn function_at(&self, places: usize) -> &str {
        let mut depth = 0;
        let opening = (places..=self.written.len()).find(|&places| {
            depth += i32::from(self.before(places) == ")") - i32::from(self.before(places) == "(");
            depth < 0
        });
        opening.map_or("", |places| self.before(places + 1))
    }

    fn scalar(&mut self, value: &Value, later: &Tokens<'_>) -> Result<(), String> {
        let text = Piece::Value(value.clone()).to_string();
        let is_finite = f64::try_from(value.clone()).is_ok_and(f64::is_finite);
        let literal = match value.kind() {
            ValueKind::None => "NULL".to_owned(),
            ValueKind::Bool => text,
            ValueKind::Number if value.is_integer() || is_finite => text,
            ValueKind::String if is_number(&text) && self.needs_number(later) => text,
            ValueKind::String => {
                self.admit(&text, true)?;
                self.quote(&text)
            }
            _ => {
                return Err(
                    "a template gives neither text, a number nor a list of those".to_owned()
                );
            }
        };
        // The spaces keep it from joining its neighbours, as `-` and `-1` would.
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
            _ => format!("'{}'", text.replace('\'', "''")),
        }
    }

    /// Text for a string of MySQL's, or for PostgreSQL's `E'…'`.
    fn escape(&self, text: &str) -> String {
        let text = text.replace('\'', "''");
        if self.lexer.dialect == Dialect::MySql {
            return text.replace('\\', BACKSLASH);
        }
        // In an encoding such as GBK, the character before a backslash could swallow it.
        let mut escaped = String::new();
        for (at, letter) in text.char_indices() {
            let rest = &text[at + letter.len_utf8()..];
            match letter {
                '\\' => escaped += r"\134",
                _ if !letter.is_ascii() && rest.starts_with('\\') => {
                    escaped += &format!(r"\U{:08X}", u32::from(letter));
                }
                _ => escaped.push(letter),
            }
        }
        escaped
    }

    /// The author's string, with any values in it.
    fn string(&mut self, quoted: &str, values: &[&Value]) -> Result<(), String> {
        let dialect = self.lexer.dialect;
        let is_e_string = quoted.starts_with(['E', 'e']);
        let (mark, content) = quoted[usize::from(is_e_string)..quoted.len() - 1].split_at(1);
        let has_escapes = (is_e_string || self.lexer.has_escapes) && content.contains('\\');
        let texts = self.admitted(content, values)?;
        // After `U&`, a backslash starts a code point.
        let is_unicode = self.sql.ends_with("U&") || self.sql.ends_with("u&");
        if values.is_empty() && (!content.contains('\\') || is_e_string || is_unicode) {
            self.sql += quoted;
        } else if !has_escapes {
            let whole = fill(&content.replace(&mark.repeat(2), mark), texts);
            self.sql += &self.quote(&whole);
        } else if dialect == Dialect::Hive {
            return Err("a string holds both a backslash and a template: use CONCAT".to_owned());
        } else {
            let content = in_single_quotes(content, mark)?;
            let whole = fill(&content, texts.iter().map(|text| self.escape(text)).collect());
            self.sql.extend([if dialect == Dialect::Postgres { " E'" } else { "'" }, &whole, "'"]);
        }
        Ok(())
    }

    fn admitted(&self, content: &str, values: &[&Value]) -> Result<Vec<String>, String> {
        let texts = values.iter().map(|&value| Piece::Value(value.clone()).to_string());
        texts.map(|text| self.admit(&text, content.len() == 1).map(|()| text)).collect()
    }

    /// Between dollar signs is the SQL of a routine, or else plain text.
    fn dollar_text(&mut self, quoted: &str, values: &[&Value]) -> Result<(), String> {
        let tag_length = quoted[1..].find('$').unwrap_or_default() + 2;
        let content = &quoted[tag_length..quoted.len() - tag_length];
        let is_sql = self.is_at_body() && self.body_is_sql || self.before(1) == "EXECUTE";
        let text = match self.lexer.all(content).filter(|_| is_sql) {
            Some(tokens) => {
                let (sql, written) = (String::new(), Vec::new());
                Self { sql, written, has_body: false, ..*self }.write(&tokens, values)?
            }
            None => fill(content, self.admitted(content, values)?),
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
    content.split(VALUE).map(|part| part.to_owned() + &texts.next().unwrap_or_default()).collect()
}

/// The content of a string with escapes, for single quotes, and with no backslash before a quote.
fn in_single_quotes(content: &str, mark: &str) -> Result<String, String> {
    let (mut result, mut letters) = (String::new(), content.chars());
    while let Some(letter) = letters.next() {
        let is_pair = letter == '\\' || mark.starts_with(letter);
        match if is_pair { letters.next().unwrap_or(letter) } else { letter } {
            VALUE if is_pair => {
                return Err("a backslash stands before a template: write two for one".to_owned());
            }
            '\'' => result += "''",
            second if is_pair && second != '"' => result.extend(['\\', second]),
            plain => result.push(plain),
        }
    }
    Ok(result)
}

/// Whether it has `EXECUTE` of a string, as opposed to that of a trigger, a grant or a name.
fn runs_text(tokens: &Tokens<'_>) -> bool {
    let code = tokens.iter().filter(|(token, _)| !matches!(token, Token::Space | Token::Comment));
    let code: Vec<_> = code.map(|(_, text)| text.to_uppercase()).collect();
    code.windows(3).enumerate().any(|(at, words)| match [&*words[0], &*words[1], &*words[2]] {
        ["EXECUTE", "FUNCTION" | "PROCEDURE" | "ON", _] => false,
        ["EXECUTE", next, _] => at > 0 || next == "IMMEDIATE",
        ["PREPARE", _, "FROM"] => true,
        _ => false,
    })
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

/// SQLite would silently take one for NULL.
fn is_placeholder(text: &str, later: &Tokens<'_>) -> bool {
    let before_word = matches!(later.first(), Some((Token::Word, _)));
    text == "?" || text.starts_with('$') || matches!(text, ":" | "@") && before_word
}
