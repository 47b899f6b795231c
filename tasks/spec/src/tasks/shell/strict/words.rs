//! Parses shell words, redirections and here-documents.

use super::syntax::Parser;
use super::tree::{Document, Part};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Context {
    Word,
    DoubleQuotes,
    Braces { is_quoted: bool },
    Arithmetic,
    Document,
}

/// Whether layout has a line break that ends a command.
pub fn ends_line(layout: &[Part]) -> bool {
    layout.iter().any(|part| matches!(part, Part::Text(text) if text == "\n"))
}

impl<'a> Parser<'a> {
    /// Consumes spaces, tabs and line continuations.
    pub fn blanks(&mut self) -> &'a str {
        let start = self.rest;
        while self.take(" ") || self.take("\t") || self.take("\\\n") {}
        self.since(start)
    }

    /// Consumes blanks, comments, line breaks, and the here-document bodies that follow them.
    pub fn layout(&mut self) -> Option<Vec<Part>> {
        let mut parts = Vec::new();
        loop {
            let start = self.rest;
            self.blanks();
            if self.rest.starts_with('#') {
                self.rest = &self.rest[self.rest.find('\n').unwrap_or(self.rest.len())..];
            }
            parts.push(Part::text(self.since(start)));
            let Some(line_break) = self.expect("\n") else { return Some(parts) };
            parts.push(line_break);
            for index in std::mem::take(&mut self.pending) {
                self.documents[index].body = self.document_body(index)?;
                parts.push(Part::DocumentBody(index));
            }
        }
    }

    pub fn word(&mut self) -> Option<Vec<Part>> {
        let start = self.rest;
        self.parts(Context::Word).filter(|_| self.rest.len() < start.len())
    }

    /// Returns `None` if no redirection comes next, and `Some(None)` if one cannot be parsed.
    pub fn redirection(&mut self) -> Option<Option<Vec<Part>>> {
        let start = self.rest;
        self.blanks();
        self.rest = self.rest.trim_start_matches(|character: char| character.is_ascii_digit());
        let operators = ["<<<", "<<-", "<<", "<&", "<>", "<", ">>", ">&", ">|", ">"];
        let Some(operator) = operators.into_iter().find(|operator| self.take(operator)) else {
            self.rest = start;
            return None;
        };
        self.blanks();
        let (mut parts, target) = (vec![Part::text(self.since(start))], self.rest);
        let Some(word) = self.word() else { return Some(None) };
        if !matches!(operator, "<<" | "<<-") {
            parts.extend(word);
            return Some(Some(parts));
        }
        let (written, index) = (self.since(target), self.documents.len());
        let delimiter = written.replace(['\'', '"', '\\'], "");
        let (is_quoted, strips_tabs) = (delimiter != written, operator == "<<-");
        self.documents.push(Document { body: Vec::new(), delimiter, is_quoted, strips_tabs });
        self.pending.push(index);
        parts.extend([Part::text(written), Part::DocumentStart(index)]);
        Some(Some(parts))
    }

    fn document_body(&mut self, index: usize) -> Option<Vec<Part>> {
        let Document { delimiter, is_quoted, strips_tabs, .. } = &self.documents[index];
        let tabs: &[char] = if *strips_tabs { &['\t'] } else { &[] };
        let lines = (self.rest.split_inclusive('\n'))
            .take_while(|line| line.trim_start_matches(tabs).trim_end_matches('\n') != delimiter);
        let (body, rest) = self.rest.split_at(lines.map(str::len).sum());
        let (last_line, rest) = rest.split_at(rest.find('\n').map_or(rest.len(), |at| at + 1));
        self.rest = rest;
        let mut parts = match is_quoted {
            true => vec![Part::text(body)],
            false => self.within(body, |parser| parser.parts(Context::Document))?,
        };
        parts.push(Part::text(last_line));
        Some(parts)
    }

    /// Parses up to the end of the context, without consuming the terminator.
    fn parts(&mut self, context: Context) -> Option<Vec<Part>> {
        let is_quoted = !matches!(context, Context::Word | Context::Braces { is_quoted: false });
        let mut parts = Vec::new();
        while let Some(character) = self.rest.chars().next() {
            let start = self.rest;
            let mut enclosed = |parser: &mut Self, opening, inner, closing| {
                parts.push(parser.expect(opening)?);
                let content = parser.nested(|parser| parser.parts(inner))?;
                match inner {
                    Context::Braces { .. } => parts.push(Part::InPlace(content)),
                    _ => parts.extend(content),
                }
                parts.push(parser.expect(closing)?);
                Some(())
            };
            match (context, character) {
                (Context::Word, ' ' | '\t' | '\n' | ';' | '&' | '|' | '<' | '>' | '(' | ')')
                | (Context::DoubleQuotes, '"')
                | (Context::Braces { .. }, '}')
                | (Context::Arithmetic, ')') => break,
                (Context::Arithmetic, '(') => enclosed(self, "(", Context::Arithmetic, ")")?,
                (_, '"') if context != Context::Document => {
                    enclosed(self, "\"", Context::DoubleQuotes, "\"")?;
                }
                _ if start.starts_with("$((") => enclosed(self, "$((", Context::Arithmetic, "))")?,
                _ if start.starts_with("${") => {
                    enclosed(self, "${", Context::Braces { is_quoted }, "}")?;
                }
                _ if self.take("$(") => {
                    let outer = std::mem::take(&mut self.pending);
                    parts.push(Part::Substitution(self.nested(Self::items)?));
                    let unread = std::mem::replace(&mut self.pending, outer);
                    self.expect(")").filter(|_| unread.is_empty())?;
                }
                (_, '`') => parts.push(self.backticks(context == Context::DoubleQuotes)?),
                _ => {
                    self.rest = &start[literal_length(start, is_quoted)?..];
                    match parts.last_mut() {
                        Some(Part::Text(text)) => *text += self.since(start),
                        _ => parts.push(Part::text(self.since(start))),
                    }
                }
            }
        }
        Some(parts)
    }

    fn backticks(&mut self, in_double_quotes: bool) -> Option<Part> {
        let (mut commands, mut characters) = (String::new(), self.rest[1..].chars());
        loop {
            match characters.next()? {
                '`' => break,
                '\\' => match characters.next()? {
                    character @ ('$' | '`' | '\\') => commands.push(character),
                    '"' if in_double_quotes => commands.push('"'),
                    character => commands.extend(['\\', character]),
                },
                character => commands.push(character),
            }
        }
        self.rest = characters.as_str();
        // A comment or a here-document at the end would swallow the `)` that replaces the backtick.
        if commands.contains('#') || commands.contains("<<") {
            commands.push('\n');
        }
        self.within(&commands, |parser| parser.items()).map(Part::Substitution)
    }
}

/// The length of the character, the escape or the single-quoted string that `text` starts with.
fn literal_length(text: &str, is_quoted: bool) -> Option<usize> {
    let mut characters = text.chars();
    Some(match (characters.next()?, characters.next()) {
        ('\\', Some(character)) => 1 + character.len_utf8(),
        ('$', Some('$')) => 2,
        ('\'', _) if !is_quoted => text[1..].find('\'')? + 2,
        // Shells disagree on where `$'\''` ends.
        ('$', Some('\'')) if !is_quoted && text[2..].split('\'').next()?.ends_with('\\') => {
            return None;
        }
        (character, _) => character.len_utf8(),
    })
}
