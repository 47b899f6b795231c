//! Inserts template values into a script as variable references, which the shell never parses.
//!
//! The script is parsed only to quote each reference. A parsing mistake can garble a value, but
//! cannot execute it.

use std::collections::VecDeque;

use super::evaluation::Evaluation;
use crate::template::Piece;

/// Marks a template value in the text. Templates cannot contain this character.
const VALUE_PLACEHOLDER: char = '\0';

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
                source.push(VALUE_PLACEHOLDER);
                values.push_back(piece.to_string());
            }
        }
    }
    let mut script = Script { text: String::new(), variables: Vec::new() };
    if values.is_empty() {
        return Ok(Script { text: source, ..script });
    }
    let frames = vec![Frame::new(QuoteContext::Commands(None), Evaluation::Data)];
    let documents = Vec::new();
    Reader { rest: &source, script: &mut script, values: &mut values, frames, documents }.read()?;
    Ok(script)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum QuoteContext {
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
    HereDocument,
}

struct Frame {
    context: QuoteContext,
    /// How the enclosing command evaluates the frame.
    evaluation: Evaluation,
    /// The words of the current command, without quotes.
    words: Vec<String>,
    word: String,
}

/// A here-document, which starts on the next line.
struct HereDocument {
    delimiter: String,
    is_quoted: bool,
    strips_tabs: bool,
    /// The delimiter's range in the script.
    written: std::ops::Range<usize>,
    evaluation: Evaluation,
}

struct Reader<'a> {
    rest: &'a str,
    script: &'a mut Script,
    values: &'a mut VecDeque<String>,
    frames: Vec<Frame>,
    documents: Vec<HereDocument>,
}

impl Frame {
    fn new(context: QuoteContext, evaluation: Evaluation) -> Self {
        Self { context, evaluation, words: Vec::new(), word: String::new() }
    }

    fn evaluation_here(&self) -> Evaluation {
        if !matches!(self.context, QuoteContext::Commands(_)) {
            return self.evaluation;
        }
        let is_input = self.words.last().is_some_and(|word| word == "<<<");
        let is_subscript = self.word.rfind('[') > self.word.rfind(']') && self.words.is_empty();
        let own = if is_subscript { Evaluation::PerhapsArithmetic } else { Evaluation::Data };
        // A nested command may print anything, so only `Code` applies to its arguments.
        let outer =
            if self.evaluation == Evaluation::Code { Evaluation::Code } else { Evaluation::Data };
        own.max(outer).max(Evaluation::after(&self.words, is_input))
    }

    fn end_word(&mut self) {
        // 64 words identify the command, and the cap avoids quadratic time.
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
        while let Some(character) = self.rest.chars().next() {
            let context = self.frame().context;
            match (context, character) {
                (_, VALUE_PLACEHOLDER) => self.reference(context)?,
                (QuoteContext::SingleQuotes | QuoteContext::EscapingQuotes, '\'') => self.close(),
                (QuoteContext::SingleQuotes, _) => self.literal(character),
                (_, '\\') => self.escape(),
                (QuoteContext::EscapingQuotes, _) => self.literal(character),
                (QuoteContext::DoubleQuotes, '"') | (QuoteContext::Braces, '}') => self.close(),
                (QuoteContext::Commands(Some(end)) | QuoteContext::Arithmetic(end), _)
                    if character == end =>
                {
                    self.close();
                }
                (_, '`') => self.open(1, QuoteContext::Commands(Some('`'))),
                (_, '$') => self.dollar(context),
                (QuoteContext::DoubleQuotes | QuoteContext::HereDocument, _) => {
                    self.literal(character)
                }
                (_, '"') => self.open(1, QuoteContext::DoubleQuotes),
                (QuoteContext::Commands(_), _) => self.command(character)?,
                (QuoteContext::Braces, '\'') if !self.is_in_quotes() => {
                    self.open(1, QuoteContext::SingleQuotes)
                }
                (QuoteContext::Arithmetic(_), '(') => self.open(1, QuoteContext::Arithmetic(')')),
                (QuoteContext::Arithmetic(_), '[') => self.open(1, QuoteContext::Arithmetic(']')),
                _ => self.literal(character),
            }
        }
        Ok(())
    }

    fn command(&mut self, character: char) -> Result<(), String> {
        match character {
            '\'' => self.open(1, QuoteContext::SingleQuotes),
            '(' if self.rest.starts_with("((") => self.open(1, QuoteContext::Arithmetic(')')),
            '(' => self.open(1, QuoteContext::Commands(Some(')'))),
            '#' if self.frame().word.is_empty() => {
                let (comment, rest) = self.rest.split_at(line_length(self.rest));
                self.values.drain(..comment.matches(VALUE_PLACEHOLDER).count());
                self.script.text.extend(comment.split(VALUE_PLACEHOLDER));
                self.rest = rest;
            }
            '<' if self.rest.starts_with("<<<") => {
                self.frame().end_word();
                self.frame().words.push("<<<".to_owned());
                self.copy(3);
            }
            '<' if self.rest.starts_with("<<") => self.start_here_document()?,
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
                if character == '\n' {
                    self.read_documents()?;
                }
            }
            _ => self.literal(character),
        }
        Ok(())
    }

    fn reference(&mut self, context: QuoteContext) -> Result<(), String> {
        let value = self.values.pop_front().expect("each placeholder has a value");
        self.frame().evaluation_here().check_value(&value)?;
        let name = format!("LANDFALL_VALUE_{}", self.script.variables.len() + 1);
        let (before, after) = match context {
            QuoteContext::Commands(_) | QuoteContext::Braces => ("\"", "\""),
            QuoteContext::SingleQuotes => ("'\"", "\"'"),
            QuoteContext::EscapingQuotes => ("'\"", "\"$'"),
            QuoteContext::DoubleQuotes
            | QuoteContext::Arithmetic(_)
            | QuoteContext::HereDocument => ("", ""),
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
            Some(VALUE_PLACEHOLDER) => self.script.text.push('\\'),
            Some('\n') => self.copy(1),
            Some(character) => self.literal(character),
            None => {}
        }
    }

    fn dollar(&mut self, context: QuoteContext) {
        match self.rest.as_bytes()[1..] {
            [b'(', b'(', ..] => self.open(2, QuoteContext::Arithmetic(')')),
            [b'[', ..] => self.open(2, QuoteContext::Arithmetic(']')),
            [b'(', ..] => self.open(2, QuoteContext::Commands(Some(')'))),
            [b'{', ..] => self.open(2, QuoteContext::Braces),
            [b'\'', ..] if matches!(context, QuoteContext::Commands(_)) => {
                self.open(2, QuoteContext::EscapingQuotes);
            }
            [b'$', ..] => self.copy(2),
            [0, ..] => {
                self.script.text.push('\\');
                self.literal('$');
            }
            _ => self.literal('$'),
        }
    }

    fn start_here_document(&mut self) -> Result<(), String> {
        let strips_tabs = self.rest.starts_with("<<-");
        self.copy(if strips_tabs { 3 } else { 2 });
        self.copy(self.rest.len() - self.rest.trim_start_matches([' ', '\t']).len());
        let mut quote = None;
        let length = self.rest.find(|character| {
            match quote {
                None if matches!(character, '\'' | '"') => quote = Some(character),
                Some(open) if open == character => quote = None,
                _ => {}
            }
            quote.is_none() && " \t\n;&|<>()".contains(character)
        });
        let word = &self.rest[..length.unwrap_or(self.rest.len())];
        if word.contains(VALUE_PLACEHOLDER) {
            return Err("a template cannot give the word that ends a here-document".to_owned());
        }
        let delimiter = word.replace(['\'', '"', '\\'], "");
        let written = self.script.text.len()..self.script.text.len() + word.len();
        let is_quoted = delimiter.len() < word.len();
        self.frame().end_word();
        let evaluation = Evaluation::after(&self.frame().words, true);
        self.documents.push(HereDocument {
            delimiter,
            is_quoted,
            strips_tabs,
            written,
            evaluation,
        });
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
            // A quoted here-document expands nothing, so unquote it and escape its text.
            if document.is_quoted && body.contains(VALUE_PLACEHOLDER) {
                body = body.replace('\\', r"\\").replace('$', r"\$").replace('`', r"\`");
                last_line = "LANDFALL_END_OF_DOCUMENT";
                renamed.push((document.written, last_line));
            }
            if body.contains(VALUE_PLACEHOLDER) {
                let frames = vec![Frame::new(QuoteContext::HereDocument, document.evaluation)];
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

    fn open(&mut self, length: usize, context: QuoteContext) {
        let outer = self.frame().evaluation_here();
        let evaluation = outer.max(match context {
            QuoteContext::Arithmetic(_) => Evaluation::Arithmetic,
            QuoteContext::Braces => Evaluation::PerhapsArithmetic,
            _ => Evaluation::Data,
        });
        self.frames.push(Frame::new(context, evaluation));
        self.copy(length);
    }

    fn close(&mut self) {
        let inner = self.frames.pop().expect("the outermost frame has no closing character");
        let is_quotation =
            !matches!(inner.context, QuoteContext::Commands(_)) && !inner.word.is_empty();
        self.frame().word.push_str(if is_quotation { &inner.word } else { "_" });
        self.copy(1);
    }

    fn is_in_quotes(&self) -> bool {
        let outer = self.frames.iter().rfind(|frame| frame.context != QuoteContext::Braces);
        outer.is_some_and(|frame| {
            matches!(frame.context, QuoteContext::DoubleQuotes | QuoteContext::HereDocument)
        })
    }

    fn literal(&mut self, character: char) {
        self.frame().word.push(character);
        self.copy(character.len_utf8());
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
