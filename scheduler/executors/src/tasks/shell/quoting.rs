//! Puts template values into a script as references to variables, which a shell never parses.
//!
//! The script is followed only to quote each reference so that it stays one word. No value is ever
//! part of the script's text, so misreading a script can garble a value but cannot run it.

use std::collections::VecDeque;

use super::rereading::Reading;
use crate::template::Piece;

/// Stands for a value in the text that is being read. Templates cannot hold it.
const VALUE: char = '\0';

pub struct Script {
    pub text: String,
    pub variables: Vec<(String, String)>,
}

pub fn script(pieces: &[Piece]) -> Result<Script, String> {
    let (mut source, mut values) = (String::new(), VecDeque::new());
    for piece in pieces {
        match piece {
            Piece::Code(code) => source.push_str(code),
            Piece::Value(_) => {
                source.push(VALUE);
                values.push_back(piece.to_string());
            }
        }
    }
    let mut script = Script { text: String::new(), variables: Vec::new() };
    if values.is_empty() {
        return Ok(Script { text: source, ..script });
    }
    let frames = vec![Frame::new(Within::Commands(None), Reading::Data)];
    let documents = Vec::new();
    Reader { rest: &source, script: &mut script, values: &mut values, frames, documents }.read()?;
    Ok(script)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    /// The script itself, or a part of it up to a closing character.
    Commands(Option<char>),
    SingleQuotes,
    /// `$'…'`
    EscapingQuotes,
    DoubleQuotes,
    /// `${…}`
    Braces,
    /// Up to this closing character.
    Arithmetic(char),
    Document,
}

struct Frame {
    within: Within,
    /// How what encloses the frame reads it.
    reading: Reading,
    /// The words of the current command, without quotes.
    words: Vec<String>,
    word: String,
}

/// A here-document, which starts on the next line.
struct Document {
    delimiter: String,
    is_quoted: bool,
    strips_tabs: bool,
    /// Where its delimiter stands in the script.
    written: std::ops::Range<usize>,
    reading: Reading,
}

struct Reader<'a> {
    rest: &'a str,
    script: &'a mut Script,
    values: &'a mut VecDeque<String>,
    frames: Vec<Frame>,
    documents: Vec<Document>,
}

impl Frame {
    fn new(within: Within, reading: Reading) -> Self {
        Self { within, reading, words: Vec::new(), word: String::new() }
    }

    fn reading_here(&self) -> Reading {
        if !matches!(self.within, Within::Commands(_)) {
            return self.reading;
        }
        let is_input = self.words.last().is_some_and(|word| word == "<<<");
        let is_subscript = self.word.rfind('[') > self.word.rfind(']') && self.words.is_empty();
        let own = if is_subscript { Reading::PerhapsArithmetic } else { Reading::Data };
        // What a nested command prints may be anything, so only code carries over to its arguments.
        let outer = if self.reading == Reading::Code { Reading::Code } else { Reading::Data };
        own.max(outer).max(Reading::after(&self.words, is_input))
    }

    fn end_word(&mut self) {
        // Enough to know the command by, and it keeps a long command from taking quadratic time.
        if self.words.len() > 64 {
            self.words.remove(32);
        }
        if !self.word.is_empty() {
            self.words.push(std::mem::take(&mut self.word));
        }
    }
}

impl Reader<'_> {
    fn read(mut self) -> Result<(), String> {
        while let Some(letter) = self.rest.chars().next() {
            let within = self.frame().within;
            match (within, letter) {
                (_, VALUE) => self.reference(within)?,
                (Within::SingleQuotes | Within::EscapingQuotes, '\'') => self.close(),
                (Within::SingleQuotes, _) => self.literal(letter),
                (_, '\\') => self.escape(),
                (Within::EscapingQuotes, _) => self.literal(letter),
                (Within::DoubleQuotes, '"') | (Within::Braces, '}') => self.close(),
                (Within::Commands(Some(end)) | Within::Arithmetic(end), _) if letter == end => {
                    self.close();
                }
                (_, '`') => self.open(1, Within::Commands(Some('`'))),
                (_, '$') => self.dollar(within),
                (Within::DoubleQuotes | Within::Document, _) => self.literal(letter),
                (_, '"') => self.open(1, Within::DoubleQuotes),
                (Within::Commands(_), _) => self.command(letter)?,
                (Within::Braces, '\'') if !self.is_in_quotes() => {
                    self.open(1, Within::SingleQuotes)
                }
                (Within::Arithmetic(_), '(') => self.open(1, Within::Arithmetic(')')),
                (Within::Arithmetic(_), '[') => self.open(1, Within::Arithmetic(']')),
                _ => self.literal(letter),
            }
        }
        Ok(())
    }

    fn command(&mut self, letter: char) -> Result<(), String> {
        match letter {
            '\'' => self.open(1, Within::SingleQuotes),
            '(' if self.rest.starts_with("((") => self.open(1, Within::Arithmetic(')')),
            '(' => self.open(1, Within::Commands(Some(')'))),
            '#' if self.frame().word.is_empty() => {
                let (comment, rest) = self.rest.split_at(line_length(self.rest));
                self.values.drain(..comment.matches(VALUE).count());
                self.script.text.extend(comment.split(VALUE));
                self.rest = rest;
            }
            '<' if self.rest.starts_with("<<<") => {
                self.frame().end_word();
                self.frame().words.push("<<<".to_owned());
                self.copy(3);
            }
            '<' if self.rest.starts_with("<<") => self.announce_document()?,
            ' ' | '\t' | '<' | '>' => {
                self.frame().end_word();
                self.copy(1);
            }
            '\n' | ';' | '&' | '|' => {
                let is_redirection = self.script.text.ends_with(['<', '>']);
                let frame = self.frame();
                frame.end_word();
                let last = |bracket| frame.words.iter().rposition(|word| word == bracket);
                if !is_redirection && last("[[") <= last("]]") {
                    frame.words.clear();
                }
                self.copy(1);
                if letter == '\n' {
                    self.read_documents()?;
                }
            }
            _ => self.literal(letter),
        }
        Ok(())
    }

    fn reference(&mut self, within: Within) -> Result<(), String> {
        let value = self.values.pop_front().expect("each mark has a value");
        self.frame().reading_here().admit(&value)?;
        let name = format!("LANDFALL_VALUE_{}", self.script.variables.len() + 1);
        let (before, after) = match within {
            Within::Commands(_) | Within::Braces => ("\"", "\""),
            Within::SingleQuotes => ("'\"", "\"'"),
            Within::EscapingQuotes => ("'\"", "\"$'"),
            Within::DoubleQuotes | Within::Arithmetic(_) | Within::Document => ("", ""),
        };
        self.script.text.extend([before, "${", &name, "}", after]);
        self.script.variables.push((name, value));
        self.frame().word.push('_');
        self.rest = &self.rest[1..];
        Ok(())
    }

    fn escape(&mut self) {
        self.copy(1);
        match self.rest.chars().next() {
            Some(VALUE) => self.script.text.push('\\'),
            Some('\n') => self.copy(1),
            Some(letter) => self.literal(letter),
            None => {}
        }
    }

    fn dollar(&mut self, within: Within) {
        match self.rest.as_bytes()[1..] {
            [b'(', b'(', ..] => self.open(2, Within::Arithmetic(')')),
            [b'[', ..] => self.open(2, Within::Arithmetic(']')),
            [b'(', ..] => self.open(2, Within::Commands(Some(')'))),
            [b'{', ..] => self.open(2, Within::Braces),
            [b'\'', ..] if matches!(within, Within::Commands(_)) => {
                self.open(2, Within::EscapingQuotes);
            }
            [b'$', ..] => self.copy(2),
            [0, ..] => {
                self.script.text.push('\\');
                self.literal('$');
            }
            _ => self.literal('$'),
        }
    }

    fn announce_document(&mut self) -> Result<(), String> {
        let strips_tabs = self.rest.starts_with("<<-");
        self.copy(if strips_tabs { 3 } else { 2 });
        self.copy(self.rest.len() - self.rest.trim_start_matches([' ', '\t']).len());
        let mut quote = None;
        let length = self.rest.find(|letter| {
            match quote {
                None if matches!(letter, '\'' | '"') => quote = Some(letter),
                Some(open) if open == letter => quote = None,
                _ => {}
            }
            quote.is_none() && " \t\n;&|<>()".contains(letter)
        });
        let word = &self.rest[..length.unwrap_or(self.rest.len())];
        if word.contains(VALUE) {
            return Err("a template cannot give the word that ends a here-document".to_owned());
        }
        let delimiter = word.replace(['\'', '"', '\\'], "");
        let written = self.script.text.len()..self.script.text.len() + word.len();
        let is_quoted = delimiter.len() < word.len();
        self.frame().end_word();
        let reading = Reading::after(&self.frame().words, true);
        self.documents.push(Document { delimiter, is_quoted, strips_tabs, written, reading });
        self.copy(word.len());
        Ok(())
    }

    fn read_documents(&mut self) -> Result<(), String> {
        let mut renamed = Vec::new();
        for document in std::mem::take(&mut self.documents) {
            let tabs: &[char] = if document.strips_tabs { &['\t'] } else { &[] };
            let lines = self.rest.split_inclusive('\n').take_while(|line| {
                line.trim_start_matches(tabs).trim_end_matches('\n') != document.delimiter
            });
            let (body, rest) = self.rest.split_at(lines.map(str::len).sum());
            let (mut last_line, rest) = rest.split_at(line_length(rest));
            let mut body = body.to_owned();
            // A quoted document expands nothing, so it becomes a plain one with its text escaped.
            if document.is_quoted && body.contains(VALUE) {
                body = body.replace('\\', r"\\").replace('$', r"\$").replace('`', r"\`");
                last_line = "LANDFALL_END_OF_DOCUMENT";
                renamed.push((document.written, last_line));
            }
            if body.contains(VALUE) {
                let frames = vec![Frame::new(Within::Document, document.reading)];
                let (script, values) = (&mut *self.script, &mut *self.values);
                Reader { rest: &body, script, values, frames, documents: Vec::new() }.read()?;
            } else {
                self.script.text.push_str(&body);
            }
            self.script.text.push_str(last_line);
            self.rest = rest;
            self.copy(rest.len().min(1));
        }
        for (range, delimiter) in renamed.into_iter().rev() {
            self.script.text.replace_range(range, delimiter);
        }
        Ok(())
    }

    fn open(&mut self, length: usize, within: Within) {
        let outer = self.frame().reading_here();
        let reading = outer.max(match within {
            Within::Arithmetic(_) => Reading::Arithmetic,
            Within::Braces => Reading::PerhapsArithmetic,
            _ => Reading::Data,
        });
        self.frames.push(Frame::new(within, reading));
        self.copy(length);
    }

    fn close(&mut self) {
        let inner = self.frames.pop().expect("the outermost frame has no closing character");
        let is_quotation = !matches!(inner.within, Within::Commands(_)) && !inner.word.is_empty();
        self.frame().word.push_str(if is_quotation { &inner.word } else { "_" });
        self.copy(1);
    }

    fn is_in_quotes(&self) -> bool {
        let outer = self.frames.iter().rfind(|frame| frame.within != Within::Braces);
        outer.is_some_and(|frame| matches!(frame.within, Within::DoubleQuotes | Within::Document))
    }

    fn literal(&mut self, letter: char) {
        self.frame().word.push(letter);
        self.copy(letter.len_utf8());
    }

    fn copy(&mut self, length: usize) {
        let (taken, rest) = self.rest.split_at(length);
        self.script.text.push_str(taken);
        self.rest = rest;
    }

    fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("the outermost frame is never closed")
    }
}

fn line_length(text: &str) -> usize {
    text.find('\n').unwrap_or(text.len())
}
