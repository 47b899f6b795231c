//! Parses POSIX shell lists, pipelines and commands. Returns `None` for any other syntax.

use super::tree::{Block, Command, Document, Item, List, Part, Pipeline, Script, assigned_name};

const CLOSING_WORDS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];
/// Deeper scripts are left as they are, so that parsing cannot overflow the stack.
const MAX_DEPTH: usize = 40;

pub struct Parser<'a> {
    pub rest: &'a str,
    pub documents: Vec<Document>,
    /// The here-documents whose bodies start on the next line.
    pub pending: Vec<usize>,
    depth: usize,
    waits_by_id: bool,
}

pub fn parse(source: &str) -> Option<Script> {
    let mut parser = Parser {
        rest: source,
        documents: Vec::new(),
        pending: Vec::new(),
        depth: 0,
        waits_by_id: false,
    };
    let items = parser.items()?;
    let Parser { rest, documents, pending, waits_by_id, .. } = parser;
    let is_whole = rest.is_empty() && pending.is_empty() && !source.contains("PIPESTATUS");
    is_whole.then_some(Script { items, documents, waits_by_id })
}

impl<'a> Parser<'a> {
    /// Parses lists up to a closing token.
    pub fn items(&mut self) -> Option<Vec<Item>> {
        let mut items = Vec::new();
        loop {
            items.push(Item::Layout(self.layout()?));
            if self.rest.is_empty()
                || self.rest.starts_with([')', ';'])
                || CLOSING_WORDS.contains(&self.next_word())
            {
                return Some(items);
            }
            let mut list = self.list()?;
            self.blanks();
            list.in_background = self.take("&");
            let has_semicolon =
                !list.in_background && !self.rest.starts_with(";;") && self.take(";");
            items.push(Item::List(list));
            if has_semicolon {
                items.push(Item::Layout(vec![Part::text(";")]));
            } else if self.rest.starts_with('#') || CLOSING_WORDS.contains(&self.next_word()) {
                // The rewritten list may end in a word, which these would continue.
                let separator = if self.rest.starts_with('#') { " " } else { "; " };
                let is_separated = items.last()?.as_list()?.in_background;
                items.extend((!is_separated).then(|| Item::Layout(vec![Part::text(separator)])));
            }
        }
    }

    /// Runs `read` one level deeper.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let result = if self.depth > MAX_DEPTH { None } else { read(self) };
        self.depth -= 1;
        result
    }

    /// Runs `read` on other text, which it must consume entirely.
    pub fn within<T>(
        &mut self,
        text: &str,
        read: impl FnOnce(&mut Parser<'_>) -> Option<T>,
    ) -> Option<T> {
        let mut inner = Parser {
            rest: text,
            documents: std::mem::take(&mut self.documents),
            pending: Vec::new(),
            depth: self.depth,
            waits_by_id: self.waits_by_id,
        };
        let result =
            inner.nested(read).filter(|_| inner.rest.is_empty() && inner.pending.is_empty());
        (self.documents, self.waits_by_id) = (inner.documents, inner.waits_by_id);
        result
    }

    fn list(&mut self) -> Option<List> {
        let mut list = List { pipelines: Vec::new(), has_alternative: false, in_background: false };
        let mut lead = Vec::new();
        loop {
            list.pipelines.push(self.pipeline(lead)?);
            let Some(operator) = ["&&", "||"].into_iter().find(|operator| self.take(operator))
            else {
                // `&>` redirects in some shells and starts a job in others.
                return (!self.rest.starts_with("&>")).then_some(list);
            };
            list.has_alternative |= operator == "||";
            lead = vec![Part::Text(format!(" {operator}"))];
            lead.extend(self.layout()?);
        }
    }

    fn pipeline(&mut self, lead: Vec<Part>) -> Option<Pipeline> {
        let is_negated = self.next_word() == "!" && self.take("!");
        let (mut commands, mut pipe) = (Vec::new(), Vec::new());
        loop {
            self.blanks();
            commands.push(Command { lead: pipe, ..self.nested(Self::command)? });
            self.blanks();
            if self.rest.starts_with("||") || !self.take("|") {
                return Some(Pipeline { lead, is_negated, commands });
            }
            pipe = vec![Part::text(" |")];
            pipe.extend(self.layout()?);
        }
    }

    fn command(&mut self) -> Option<Command> {
        let (start, keyword) = (self.rest, self.next_word());
        let mut command = Command { words: vec![keyword.to_owned()], ..Command::default() };
        let parts = &mut command.parts;
        match keyword {
            "[[" | "function" | "select" | "coproc" => return None,
            "{" => self.clauses(parts, &["{"], "}")?,
            "if" => self.clauses(parts, &["if", "then", "elif", "else"], "fi")?,
            "while" | "until" => self.clauses(parts, &[keyword, "do"], "done")?,
            "for" => {
                while self.next_word() != "do" {
                    parts.extend(if self.take(";") { vec![Part::text(";")] } else { self.word()? });
                    parts.extend(self.layout()?);
                }
                self.clauses(parts, &["do"], "done")?;
            }
            "case" => command.words.push(self.case(parts)?),
            _ if self.rest.starts_with("((") => return None,
            _ if self.take("(") => {
                let body = Part::Commands { items: self.items()?, block: Block::Subshell };
                parts.extend([Part::text("( "), body, self.expect(")")?]);
                command.words = vec!["(".to_owned()];
            }
            _ => command = self.simple_command()?,
        }
        while let Some(redirection) = self.redirection() {
            command.redirections.extend(redirection?);
        }
        command.reads_status = self.since(start).contains("$?");
        Some(command)
    }

    /// Parses keywords that are each followed by commands, and then the closing keyword.
    fn clauses(&mut self, parts: &mut Vec<Part>, keywords: &[&str], closing: &str) -> Option<()> {
        while keywords.contains(&self.next_word()) {
            let keyword = self.next_word();
            parts.push(self.expect(keyword)?);
            let block = match keyword {
                "if" | "elif" | "while" | "until" => Block::Condition,
                "do" => Block::Loop,
                _ => Block::Branch,
            };
            parts.push(Part::Commands { items: self.items()?, block });
        }
        (self.next_word() == closing).then(|| parts.extend(self.expect(closing)))
    }

    /// Parses a `case`, and returns its subject word.
    fn case(&mut self, parts: &mut Vec<Part>) -> Option<String> {
        parts.push(self.expect("case")?);
        parts.extend(self.layout()?);
        let start = self.rest;
        parts.extend(self.word()?);
        let subject = self.since(start).to_owned();
        parts.extend(self.layout()?);
        parts.push(self.expect("in")?);
        loop {
            parts.extend(self.layout()?);
            if self.next_word() == "esac" {
                parts.push(self.expect("esac")?);
                return Some(subject);
            }
            while !self.rest.starts_with(')') {
                let mark = self.expect("(").or_else(|| self.expect("|"));
                parts.push(mark.or_else(|| self.word().map(Part::InPlace))?);
                parts.push(Part::text(self.blanks()));
            }
            parts.push(self.expect(")")?);
            parts.push(Part::Commands { items: self.items()?, block: Block::Branch });
            if self.next_word() != "esac" {
                parts.push(self.expect(";;")?);
            }
        }
    }

    /// Parses a simple command or a function definition.
    fn simple_command(&mut self) -> Option<Command> {
        let mut command = Command::default();
        loop {
            if let Some(redirection) = self.redirection() {
                command.parts.extend(redirection?);
                continue;
            }
            let space = self.blanks();
            if self.rest.is_empty() || self.rest.starts_with([';', '&', '|', '\n', '#', ')']) {
                break;
            }
            command.parts.push(Part::text(space));
            if command.words.len() == 1 && self.take("(") {
                self.blanks();
                command.parts.extend([Part::text("("), self.expect(")")?]);
                command.parts.extend(self.layout()?);
                let body = vec![Item::List(List {
                    pipelines: vec![Pipeline {
                        lead: Vec::new(),
                        is_negated: false,
                        commands: vec![self.nested(Self::command)?],
                    }],
                    has_alternative: false,
                    in_background: false,
                })];
                command.parts.push(Part::Commands { items: body, block: Block::Function });
                return Some(Command { words: vec!["()".to_owned()], ..command });
            }
            let start = self.rest;
            let parts = self.word()?;
            let word = self.since(start);
            let is_name = command.name().is_empty() && assigned_name(word).is_none();
            let mut earlier = command.words.iter().filter_map(|word| assigned_name(word));
            // `if $(test)` has the status of its substitution, and `a=1 b=$(f $a)` has an order.
            if is_name || command.name().is_empty() && earlier.any(|name| word.contains(name)) {
                command.parts.push(Part::InPlace(parts));
            } else {
                command.parts.extend(parts);
            }
            command.words.push(word.to_owned());
        }
        // Assignments alone have the status of their last substitution.
        let is_substitution = |part: &&mut Part| matches!(part, Part::Substitution(_));
        if command.name().is_empty()
            && let Some(last) = command.parts.iter_mut().rfind(is_substitution)
        {
            *last = Part::InPlace(vec![std::mem::replace(last, Part::text(""))]);
        }
        self.waits_by_id |= command.name() == "wait" && command.words.len() > 1;
        (!command.parts.is_empty()).then_some(command)
    }

    /// Peeks at the text up to the next space or operator.
    fn next_word(&self) -> &'a str {
        let length = self.rest.find(|character| " \t\n;&|<>()".contains(character));
        &self.rest[..length.unwrap_or(self.rest.len())]
    }

    /// Returns the text consumed since `start`.
    pub fn since(&self, start: &'a str) -> &'a str {
        &start[..start.len() - self.rest.len()]
    }

    pub fn take(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, text: &str) -> Option<Part> {
        self.take(text).then(|| Part::text(text))
    }
}
