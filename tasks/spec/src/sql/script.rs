//! Splits a script into statements, and handles client commands such as `DELIMITER`.
//!
//! PostgreSQL and SQLite have an exact rule for where a routine body ends. MySQL does not, so its
//! server decides: see [`StatementKind::Compound`].

use super::dialect::Dialect;
use super::statement::StatementKind;
use super::tokens::{Lexer, Token, VALUE_PLACEHOLDER};

/// psql commands that are safe to ignore. pg_dump writes the first two.
const IGNORED_COMMANDS: [&str; 4] =
    [r"\restrict ", r"\unrestrict ", r"\set ON_ERROR_STOP", r"\echo"];

pub struct Script<'a> {
    rest: &'a str,
    pub line: usize,
    lexer: Lexer,
    /// The delimiter set by a `DELIMITER` line.
    delimiter: Option<&'a str>,
}

/// One statement's tokens, with placeholders where its values go.
pub struct RawStatement<'a> {
    pub tokens: Vec<(Token, &'a str)>,
    /// The first word and all words outside parentheses, in upper case.
    words: Vec<String>,
    /// `None` if the statement has only comments.
    pub line: Option<usize>,
    /// The lexer settings that the statement was read with.
    pub lexer: Lexer,
    /// The rows that follow `COPY … FROM STDIN`.
    pub rows: Option<&'a str>,
    has_own_delimiter: bool,
}

impl<'a> Script<'a> {
    pub fn new(source: &'a str, dialect: Dialect) -> Self {
        let rest = source.trim_start_matches('\u{feff}');
        Self { rest, line: 1, lexer: Lexer::new(dialect), delimiter: None }
    }

    pub fn next(&mut self) -> Result<Option<RawStatement<'a>>, String> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let mut statement = RawStatement {
            tokens: Vec::new(),
            words: Vec::new(),
            line: None,
            lexer: self.lexer,
            rows: None,
            has_own_delimiter: false,
        };
        let (mut parentheses, mut in_body, mut in_comment) = (0, false, false);
        // The previous two code tokens.
        let mut before = ["", ""];
        while !self.rest.is_empty() {
            if statement.line.is_none() && self.take_client_command() {
                continue;
            }
            if let Some(delimiter) = self.delimiter.filter(|&end| self.rest.starts_with(end)) {
                self.take(delimiter.len());
                statement.has_own_delimiter = true;
                break;
            }
            let (token, length) = self.first_token()?;
            let line = self.line;
            let text = self.take(length);
            match (token, text) {
                (Token::Symbol, ";") => {
                    // Hive's clients do not count parentheses, and a setting's value may have one.
                    let in_parentheses = parentheses > 0 && self.lexer.dialect != Dialect::Hive;
                    let is_enclosed = in_parentheses || in_body || in_comment;
                    if !(is_enclosed || self.delimiter.is_some() && statement.may_have_body()) {
                        break;
                    }
                }
                (Token::Symbol, "(") => parentheses += 1,
                (Token::Symbol, ")") => parentheses -= 1,
                (Token::CodeCommentStart, _) => in_comment = true,
                (Token::CodeCommentEnd, _) => in_comment = false,
                _ => {}
            }
            statement.tokens.push((token, text));
            if matches!(token, Token::Space | Token::Comment) {
                continue;
            }
            statement.line.get_or_insert(line);
            if token == Token::Word && (parentheses == 0 || statement.words.is_empty()) {
                statement.words.push(text.to_uppercase());
                in_body = statement.is_in_body(in_body, before);
            }
            before = [before[1], text];
        }
        if statement.is_copy_from_input() {
            statement.rows = Some(self.take_rows());
        }
        self.lexer.has_escapes = statement.sets_escapes().unwrap_or(self.lexer.has_escapes);
        Ok(Some(statement))
    }

    fn first_token(&self) -> Result<(Token, usize), String> {
        let (token, length) = (self.lexer.first(self.rest))
            .ok_or_else(|| format!("a quote or a comment on line {} is never closed", self.line))?;
        // As in `END$$`.
        let delimiter = self.delimiter.filter(|_| token == Token::Word);
        match delimiter.and_then(|delimiter| self.rest[..length].find(delimiter)) {
            Some(1) if self.rest.starts_with(VALUE_PLACEHOLDER) => Ok((Token::Value, 1)),
            shorter => Ok((token, shorter.unwrap_or(length))),
        }
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (text, rest) = self.rest.split_at(length);
        self.rest = rest;
        self.line += text.matches('\n').count();
        text
    }

    fn take_client_command(&mut self) -> bool {
        if !self.rest.starts_with(['\\', 'D', 'd']) {
            return false;
        }
        let line = self.rest.lines().next().unwrap_or_default();
        let mut words = line.split_whitespace();
        match (self.lexer.dialect, words.next(), words.next()) {
            _ if line.contains(VALUE_PLACEHOLDER) => return false,
            (Dialect::MySql, Some(command), Some(end))
                if command.eq_ignore_ascii_case("DELIMITER") =>
            {
                self.delimiter = Some(end.trim_matches(['\'', '"', '`']))
                    .filter(|&end| end != ";" && !end.is_empty());
            }
            (Dialect::Postgres, ..)
                if IGNORED_COMMANDS.iter().any(|&name| line.starts_with(name)) => {}
            _ => return false,
        }
        self.take(line.len());
        true
    }

    /// Consumes the following lines, up to `\.`.
    fn take_rows(&mut self) -> &'a str {
        let line_length = |text: &str| text.find('\n').map_or(text.len(), |at| at + 1);
        self.take(line_length(self.rest));
        let lines = self.rest.split_inclusive('\n').take_while(|line| line.trim_end() != r"\.");
        let rows = self.take(lines.map(str::len).sum());
        self.take(line_length(self.rest));
        rows
    }
}

impl RawStatement<'_> {
    pub fn kind(&self) -> StatementKind {
        match self.verb() {
            _ if self.rows.is_some() => StatementKind::Load,
            _ if self.may_have_body() && !self.has_own_delimiter => StatementKind::Compound,
            "SELECT" | "VALUES" | "TABLE" if !self.has("INTO") => StatementKind::Query,
            "INSERT" | "UPDATE" | "DELETE" | "REPLACE" | "MERGE" | "LOAD" | "COPY" => {
                StatementKind::Change
            }
            // SQLite would report the previous statement's row count.
            "CREATE" if self.lexer.dialect == Dialect::Sqlite || self.defines_routine() => {
                StatementKind::Other
            }
            "CREATE" if self.has("SELECT") && self.has("TABLE") => StatementKind::Change,
            _ => StatementKind::Other,
        }
    }

    pub fn verb(&self) -> &str {
        let mut words = self.words.iter().map(String::as_str);
        match words.next() {
            Some("WITH") => {
                let verbs = ["SELECT", "INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE"];
                words.find(|word| verbs.contains(word)).unwrap_or("SELECT")
            }
            verb => verb.unwrap_or_default(),
        }
    }

    pub fn defines_routine(&self) -> bool {
        let routines = ["TRIGGER", "PROCEDURE", "FUNCTION", "EVENT", "PACKAGE"];
        let is_routine = |word: &String| routines.contains(&word.as_str());
        let is_object = |word: &&String| {
            is_routine(word) || matches!(word.as_str(), "TABLE" | "VIEW" | "INDEX" | "RULE")
        };
        matches!(self.words.first().map(String::as_str), Some("CREATE" | "ALTER"))
            && self.words.iter().take(16).find(is_object).is_some_and(is_routine)
    }

    /// Returns the language that a PostgreSQL routine or `DO` block names, if any.
    pub fn language(&self) -> Option<String> {
        let mut code = self.code().skip_while(|text| !text.eq_ignore_ascii_case("LANGUAGE"));
        code.nth(1).map(|name| name.trim_matches(['\'', '"']).to_lowercase())
    }

    fn has(&self, wanted: &str) -> bool {
        self.words.iter().any(|word| word == wanted)
    }

    fn code(&self) -> impl Iterator<Item = &str> {
        let code =
            self.tokens.iter().filter(|(token, _)| !matches!(token, Token::Space | Token::Comment));
        code.map(|(_, text)| *text)
    }

    /// Whether this is a MySQL routine or an anonymous MariaDB block.
    fn may_have_body(&self) -> bool {
        let blocks = ["IF", "CASE", "LOOP", "WHILE", "REPEAT", "FOR", "DECLARE"];
        let is_block = match &self.words[..] {
            [first, second, ..] if first == "BEGIN" => second != "WORK",
            [first, ..] => blocks.contains(&first.as_str()) || self.code().nth(1) == Some(":"),
            [] => false,
        };
        self.lexer.dialect == Dialect::MySql && (is_block || self.defines_routine())
    }

    /// Whether the parser is inside a body after the last word. No statement starts with `END`, so
    /// `END` at the start of a statement closes the body.
    fn is_in_body(&self, was_in_body: bool, before: [&str; 2]) -> bool {
        let word = self.words.last().map_or("", String::as_str);
        let is = |text: &str, keyword| text.eq_ignore_ascii_case(keyword);
        match self.lexer.dialect {
            _ if was_in_body => {
                let is_empty = is(before[0], "BEGIN") && is(before[1], "ATOMIC");
                !(word == "END" && (before[1] == ";" || is_empty))
            }
            Dialect::Postgres => {
                word == "ATOMIC" && is(before[1], "BEGIN") && self.defines_routine()
            }
            Dialect::Sqlite => {
                word == "TRIGGER" && self.verb() == "CREATE" && self.defines_routine()
            }
            _ => false,
        }
    }

    fn is_copy_from_input(&self) -> bool {
        self.lexer.dialect == Dialect::Postgres
            && self.verb() == "COPY"
            && self.words.windows(2).any(|pair| pair == ["FROM", "STDIN"])
    }

    /// Returns the new backslash-escape setting, if the statement changes it.
    fn sets_escapes(&self) -> Option<bool> {
        let contains_any = |words: &[&str]| {
            self.code().any(|text| words.iter().any(|word| text.to_uppercase().contains(word)))
        };
        match (self.lexer.dialect, self.verb()) {
            (Dialect::MySql, "SET") if self.has("SQL_MODE") && !self.has("GLOBAL") => {
                // `SET @saved = @@sql_mode` only reads it.
                let code: Vec<_> = self.code().collect();
                let assigns = |pair: &[&str]| {
                    pair[0].eq_ignore_ascii_case("sql_mode") && matches!(pair[1], "=" | ":")
                };
                code.windows(2).any(assigns).then(|| !contains_any(&["NO_BACKSLASH_ESCAPES"]))
            }
            (Dialect::Postgres, "SET") if self.has("STANDARD_CONFORMING_STRINGS") => {
                Some(contains_any(&["OFF", "FALSE"]))
            }
            _ => None,
        }
    }
}
