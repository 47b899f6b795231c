//! Divides SQL just finely enough to tell code from quoted text and comments.

use super::Dialect;

/// Stands for a template's value in the text that is being read. Templates cannot hold it.
pub const VALUE: char = '\0';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Space,
    Comment,
    /// A keyword, name or number. Values that touch it are part of it.
    Word,
    Value,
    /// A string in quotes.
    Text,
    /// A quoted name, a body between dollar signs, or a comment that MySQL executes.
    Opaque,
    Symbol,
}

/// The first token of `sql`, which is not empty, and its length. `None` if it is never closed.
pub fn first(sql: &str, dialect: Dialect) -> Option<(Token, usize)> {
    let (is_mysql, is_postgres) = (dialect == Dialect::MySql, dialect == Dialect::Postgres);
    let has_escapes = is_mysql || dialect == Dialect::Hive;
    let run = |belongs: fn(char) -> bool| sql.find(|it| !belongs(it)).unwrap_or(sql.len());
    let comment_line = || (Token::Comment, run(|letter| letter != '\n'));
    Some(match sql.as_bytes() {
        [b'-', b'-', rest @ ..]
            if !is_mysql || rest.first().is_none_or(u8::is_ascii_whitespace) =>
        {
            comment_line()
        }
        [b'#', ..] if is_mysql => comment_line(),
        [b'/', b'*', rest @ ..] => {
            let is_code = is_mysql && (rest.starts_with(b"!") || rest.starts_with(b"M!"));
            (if is_code { Token::Opaque } else { Token::Comment }, comment(sql, is_postgres)?)
        }
        [b'\'', ..] => (Token::Text, quoted(sql, has_escapes)?),
        [b'"', ..] if has_escapes => (Token::Text, quoted(sql, true)?),
        [b'E' | b'e', b'\'', ..] if is_postgres => (Token::Opaque, 1 + quoted(&sql[1..], true)?),
        [b'"', ..] => (Token::Opaque, quoted(sql, false)?),
        [b'`', ..] if !is_postgres => (Token::Opaque, quoted(sql, false)?),
        [b'[', ..] if dialect == Dialect::Sqlite => (Token::Opaque, sql.find(']')? + 1),
        [b'$', ..] if is_postgres && dollar_tag(sql).is_some() => {
            let tag = dollar_tag(sql)?;
            (Token::Opaque, sql[tag.len()..].find(tag)? + 2 * tag.len())
        }
        [first, ..] if first.is_ascii_whitespace() => {
            (Token::Space, run(|letter| letter.is_ascii_whitespace()))
        }
        _ => match run(|letter| is_in_word(letter) || matches!(letter, '$' | VALUE)) {
            0 => (Token::Symbol, 1),
            1 if sql.starts_with(VALUE) => (Token::Value, 1),
            length => (Token::Word, length),
        },
    })
}

fn is_in_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_' || !letter.is_ascii()
}

fn quoted(sql: &str, has_escapes: bool) -> Option<usize> {
    let bytes = sql.as_bytes();
    let mut at = 1;
    loop {
        at += match *bytes.get(at)? {
            b'\\' if has_escapes => 2,
            byte if byte != bytes[0] => 1,
            byte if bytes.get(at + 1) == Some(&byte) => 2,
            _ => return Some(at + 1),
        };
    }
}

fn comment(sql: &str, nests: bool) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        let (length, change) = match sql.as_bytes().get(at..at + 2)? {
            b"*/" => (2, -1),
            b"/*" if nests => (2, 1),
            _ => (1, 0),
        };
        (at, depth) = (at + length, depth + change);
    }
    Some(at)
}

/// Such as `$$` or `$body$`.
fn dollar_tag(sql: &str) -> Option<&str> {
    let end = 1 + sql[1..].find(|letter| !is_in_word(letter))?;
    let is_tag = sql[end..].starts_with('$') && !sql.as_bytes()[1].is_ascii_digit();
    is_tag.then(|| &sql[..=end])
}
