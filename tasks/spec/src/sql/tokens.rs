//! A minimal SQL lexer that separates code from strings and comments.
//!
//! sqlparser's tokenizer cannot split scripts: it reads a whole text under one set of rules, while
//! `DELIMITER`, `COPY` and `SET sql_mode` change the rules between one statement and the next.

use super::dialect::Dialect;

/// Marks a template value in the text. Templates cannot contain this character.
pub const VALUE_PLACEHOLDER: char = '\0';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Space,
    Comment,
    /// A keyword, name or number. Values that touch it are part of it.
    Word,
    Value,
    /// A string in quotes.
    Text,
    /// A string between dollar signs.
    DollarText,
    QuotedName,
    /// `/*!50003`, after which MySQL reads code, and the `*/` that ends it.
    CodeCommentStart,
    CodeCommentEnd,
    Symbol,
}

#[derive(Clone, Copy)]
pub struct Lexer {
    pub dialect: Dialect,
    /// Whether a backslash escapes in a plain string.
    pub has_escapes: bool,
}

impl Lexer {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            has_escapes: matches!(dialect, Dialect::MySql | Dialect::Hive | Dialect::ClickHouse),
        }
    }

    /// `None` if a quote or a comment is never closed.
    pub fn tokenize(self, mut sql: &str) -> Option<Vec<(Token, &str)>> {
        let mut tokens = Vec::new();
        while !sql.is_empty() {
            let (token, length) = self.first(sql)?;
            tokens.push((token, &sql[..length]));
            sql = &sql[length..];
        }
        Some(tokens)
    }

    /// Returns the first token of non-empty `sql` and its length, or `None` if it is unclosed.
    pub fn first(self, sql: &str) -> Option<(Token, usize)> {
        let Self { dialect, has_escapes } = self;
        let (is_mysql, is_postgres) = (dialect == Dialect::MySql, dialect == Dialect::Postgres);
        let is_clickhouse = dialect == Dialect::ClickHouse;
        let run = |belongs: &dyn Fn(char) -> bool| {
            sql.find(|character| !belongs(character)).unwrap_or(sql.len())
        };
        let ends_line = |character| {
            character == '\n' || (is_postgres || dialect == Dialect::Trino) && character == '\r'
        };
        let comment_line = || (Token::Comment, run(&|character| !ends_line(character)));
        let code_comment = |start: usize| {
            let version = sql[start..].bytes().take_while(u8::is_ascii_digit).count();
            (Token::CodeCommentStart, start + version)
        };
        Some(match sql.as_bytes() {
            [b'-', b'-', rest @ ..]
                if !is_mysql || rest.first().is_none_or(|byte| matches!(byte, 1..=b' ' | 0x7f)) =>
            {
                comment_line()
            }
            [b'#', ..] if is_mysql => comment_line(),
            [b'#', b' ' | b'!', ..] | [b'/', b'/', ..] if is_clickhouse => comment_line(),
            [b'/', b'*', b'!', ..] if is_mysql => code_comment(3),
            [b'/', b'*', b'M', b'!', ..] if is_mysql => code_comment(4),
            [b'/', b'*', ..] => (Token::Comment, comment(sql, is_postgres || is_clickhouse)?),
            // In `count(*/* a */)` a comment starts.
            [b'*', b'/', rest @ ..] if is_mysql && !rest.starts_with(b"*") => {
                (Token::CodeCommentEnd, 2)
            }
            [b'\'', ..] => (Token::Text, quoted(sql, has_escapes)?),
            [b'"', ..] if is_mysql || dialect == Dialect::Hive => {
                (Token::Text, quoted(sql, has_escapes)?)
            }
            [b'E' | b'e', b'\'', ..] if is_postgres => (Token::Text, 1 + quoted(&sql[1..], true)?),
            [b'"', ..] => (Token::QuotedName, quoted(sql, is_clickhouse)?),
            [b'`', ..] if !is_postgres => (Token::QuotedName, quoted(sql, is_clickhouse)?),
            [b'[', ..] if dialect == Dialect::Sqlite => (Token::QuotedName, sql.find(']')? + 1),
            [b'$', ..] if (is_postgres || is_clickhouse) && dollar_tag(sql).is_some() => {
                let tag = dollar_tag(sql)?;
                (Token::DollarText, sql[tag.len()..].find(tag)? + 2 * tag.len())
            }
            [first, ..] if first.is_ascii_whitespace() => {
                (Token::Space, run(&|character| character.is_ascii_whitespace()))
            }
            _ => match run(&|character| {
                is_in_word(character) || matches!(character, '$' | VALUE_PLACEHOLDER)
            }) {
                0 => (Token::Symbol, 1),
                1 if sql.starts_with(VALUE_PLACEHOLDER) => (Token::Value, 1),
                length => (Token::Word, length),
            },
        })
    }
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_' || !character.is_ascii()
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
    let end = 1 + sql[1..].find(|character| !is_in_word(character))?;
    let is_tag = sql[end..].starts_with('$') && !sql.as_bytes()[1].is_ascii_digit();
    is_tag.then(|| &sql[..=end])
}
