//! Builds the tree from a file's bytes, with aliases and merge keys resolved.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, Tag};

use super::{Entry, MAX_EXPANDED_BYTES, Node, VALUE_OVERHEAD_BYTES, Value, quoted};
use crate::report::{FileId, Location, Reporter};

const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 40;
const QUOTE_HINT: &str = "put the whole value in quotes";

/// Parses the file's single document. Returns `None` after a fatal error.
pub(crate) fn parse(bytes: &[u8], file: FileId, report: &Reporter) -> Option<Node> {
    if bytes.len() > MAX_FILE_BYTES {
        report.error(file.whole(), "the file is larger than 16 MiB", "split it, or use `for_each`");
        return None;
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let is_invalid =
        |character| character == '\0' || (malformed && character == char::REPLACEMENT_CHARACTER);
    if let Some(offset) = text.find(is_invalid) {
        let before = text[..offset].split('\n');
        let line = before.clone().count() as u32;
        let column = before.rev().take(1).flat_map(str::chars).count() as u32 + 1;
        report.error(Location { file, line, column }, "this is not UTF-8 text", "save it as UTF-8");
        return None;
    }
    let mut builder = Builder {
        report,
        open: Vec::new(),
        anchors: HashMap::new(),
        size: 0,
        root: Node { location: Location { file, line: 1, column: 1 }, value: Value::Null("") },
    };
    for event in Parser::new_from_str(&text) {
        match event {
            Ok((event, span)) => builder.take(event, marker_location(file, &span.start))?,
            Err(error) => {
                report_syntax_error(&error, &text, file, report);
                return None;
            }
        }
    }
    Some(builder.root)
}

/// Recovers a top-level key's text from an unparsable file, if that line parses on its own.
pub(crate) fn recover_key(bytes: &[u8], key: &str) -> Option<String> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let line = text.lines().find(|line| line.split(':').next() == Some(key))?;
    let node = parse(line.as_bytes(), FileId(0), &Reporter::new(vec![String::new()]))?;
    node.get(key)?.text().map(str::to_owned)
}

struct Builder<'a> {
    report: &'a Reporter,
    open: Vec<Collection>,
    anchors: HashMap<usize, SizedNode>,
    /// The total size so far, with aliases expanded.
    size: usize,
    root: Node,
}

struct Collection {
    location: Location,
    is_map: bool,
    anchor: usize,
    size_before: usize,
    depth: usize,
    /// For a map, alternating keys and values.
    children: Vec<Node>,
}

#[derive(Clone)]
struct SizedNode {
    node: Node,
    size: usize,
    depth: usize,
}

impl Builder<'_> {
    fn take(&mut self, event: Event<'_>, location: Location) -> Option<()> {
        let is_tagged = self.rejects_tag(event.tag(), location);
        let is_map = matches!(event, Event::MappingStart { .. });
        let (anchor, measured) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let size = VALUE_OVERHEAD_BYTES + value.len();
                self.size += size;
                if style.is_plain() && value.starts_with(['“', '‘']) && value.ends_with(['”', '’'])
                {
                    let message = "curly quotes are not quotes, so they are part of this value";
                    self.report.warn(location, message, "type plain quotes in their place");
                }
                let value = match is_tagged {
                    true => Value::Invalid,
                    false => scalar(&value, style, tag.is_some()),
                };
                (anchor_id, SizedNode { node: Node { location, value }, size, depth: 0 })
            }
            Event::Alias { anchor_id, .. } => {
                let Some(anchored) = self.anchors.get(&anchor_id) else {
                    return self.stop(location, "this alias is inside its own anchor", "");
                };
                self.size += anchored.size;
                (0, anchored.clone())
            }
            Event::SequenceStart { anchor_id: anchor, .. }
            | Event::MappingStart { anchor_id: anchor, .. } => {
                let (size_before, children) = (self.size, Vec::new());
                self.open.push(Collection {
                    location,
                    is_map,
                    anchor,
                    size_before,
                    depth: 1,
                    children,
                });
                self.size += VALUE_OVERHEAD_BYTES;
                return self.within_limits(location, 0);
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Collection { location, is_map, anchor, size_before, depth, children } =
                    self.open.pop()?;
                let value =
                    if is_map { self.build_map(&children) } else { Value::List(children.into()) };
                let node = Node { location, value };
                (anchor, SizedNode { node, size: self.size - size_before, depth })
            }
            _ => return Some(()),
        };
        self.within_limits(location, measured.depth)?;
        if anchor != 0 {
            self.anchors.insert(anchor, measured.clone());
        }
        let SizedNode { node, depth, .. } = measured;
        match self.open.last_mut() {
            Some(parent) => {
                parent.depth = parent.depth.max(depth + 1);
                parent.children.push(node);
            }
            None if node.is_null() => {}
            None if self.root.is_null() => self.root = node,
            None => {
                let hint = "give each workflow its own file, or remove the `---` above";
                self.report.error(node.location, "a second YAML document starts here", hint);
            }
        }
        Some(())
    }

    fn within_limits(&self, location: Location, depth: usize) -> Option<()> {
        if self.size > MAX_EXPANDED_BYTES {
            let message = "with its aliases written out, the file is larger than 128 MiB, counting 32 bytes more for each value";
            return self.stop(location, message, "");
        }
        if self.open.len() + depth > MAX_DEPTH {
            return self.stop(
                location,
                &format!("values are nested more than {MAX_DEPTH} deep"),
                "",
            );
        }
        Some(())
    }

    fn stop(&self, location: Location, message: &str, hint: &str) -> Option<()> {
        self.report.error(location, message, hint);
        None
    }

    /// Rejects custom tags. Otherwise `shell: ! grep x` would silently lose its `!`.
    fn rejects_tag(&self, tag: Option<&Tag>, location: Location) -> bool {
        let refused = tag.is_some_and(|tag| !tag.is_yaml_core_schema());
        if refused {
            self.report.error(location, "YAML reads a leading `!` as a tag", QUOTE_HINT);
        }
        refused
    }

    fn build_map(&self, children: &[Node]) -> Value {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        let mut lines: HashMap<&str, u32> = HashMap::new();
        for [key, value] in children.as_chunks().0 {
            let (location, value) = (key.location, value.clone());
            let Some(text) = key.text() else {
                self.report.error(
                    location,
                    "YAML reads a leading `{` or `[` as a map or list",
                    QUOTE_HINT,
                );
                return Value::Invalid;
            };
            if text.starts_with(|first: char| first.is_whitespace() && !first.is_ascii()) {
                let message = "this line is indented with a no-break or wide space";
                self.report.error(
                    location,
                    message,
                    "type the indentation again with plain spaces",
                );
            } else if text == "<<" {
                merged.extend_from_slice(value.items());
            } else if let Some(line) = lines.insert(text, location.line) {
                let hint = format!("it is also on line {line}; remove or rename one");
                self.report.error(location, format!("duplicate key {}", quoted(text)), hint);
            } else {
                entries.push(Entry { key: text.into(), location, value });
            }
        }
        if !merged.is_empty() {
            let mut taken: HashSet<Rc<str>> =
                entries.iter().map(|entry| entry.key.clone()).collect();
            for source in &merged {
                if !source.is_map() {
                    self.report.error(
                        source.location,
                        "`<<` merges maps only",
                        "write `<<: *anchor`",
                    );
                }
                let new = source.entries().iter().filter(|entry| taken.insert(entry.key.clone()));
                entries.extend(new.cloned());
            }
        }
        Value::Map(entries.into())
    }
}

fn scalar(text: &str, style: ScalarStyle, is_tagged: bool) -> Value {
    if style.is_omitted() {
        return Value::Null("");
    }
    let null = ["~", "null", "Null", "NULL"].into_iter().find(|null| *null == text);
    match null.filter(|_| style.is_plain() && !is_tagged) {
        Some(spelling) => Value::Null(spelling),
        None => Value::Text(text.into()),
    }
}

fn marker_location(file: FileId, marker: &Marker) -> Location {
    Location { file, line: marker.line() as u32, column: marker.col() as u32 + 1 }
}

/// Reports a syntax error with its likeliest cause, since the parser's message is obscure.
fn report_syntax_error(error: &ScanError, text: &str, file: FileId, report: &Reporter) {
    let location = marker_location(file, error.marker());
    let line = text.lines().nth((location.line as usize).saturating_sub(1)).unwrap_or("");
    let value = line.split_once(": ").map_or("", |(_, value)| value.trim_start());
    let indentation = &line[..line.len() - line.trim_start().len()];
    let mut cause = error.info();
    let hint = match error.kind() {
        _ if indentation.contains('\t') => {
            cause = "this line is indented with a tab".to_owned();
            "indent with spaces"
        }
        _ if ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|mark| line.starts_with(mark)) => {
            "finish the merge: this line is a conflict marker"
        }
        _ if line.starts_with("```") => {
            cause = "this line is a Markdown code fence".to_owned();
            "remove it, and the one at the end"
        }
        _ if text
            .lines()
            .take(location.line as usize)
            .any(|earlier| earlier.contains(":\u{a0}")) =>
        {
            "a colon at or before this line has a no-break space after it; type a plain space"
        }
        _ if value.starts_with(['*', '@']) && line.trim_start().starts_with("schedule") => {
            cause = "a value cannot start with `*` or `@`".to_owned();
            "put the schedule in quotes, as in `schedule: \"*/5 * * * *\"`"
        }
        ErrorKind::UnknownAnchor => {
            "a leading `*` names an anchor, which `&` must set earlier in this file; \
             if it is text, put it in quotes"
        }
        ErrorKind::UnexpectedCharacter { .. } => {
            // The parser's message quotes the character, which may be part of a password.
            cause = "unexpected character".to_owned();
            QUOTE_HINT
        }
        ErrorKind::UnknownQuotedScalarEscape => "use single quotes, or double the backslash",
        _ if line.contains("{{") && line.replace("{{", "").contains(['{', '[']) => {
            "inside `{ }` or `[ ]`, put a value that holds `{{ }}` in quotes"
        }
        _ if line.contains('：') => "YAML needs a plain colon and a space, not `：`",
        ErrorKind::SimpleKeyExpected => "write `key: value`, with a colon and a space",
        _ if value.contains(": ") && !value.starts_with(['{', '[']) || value.starts_with('"') => {
            "put the whole value in single quotes, or write it on its own lines below a `|`"
        }
        _ => "check the indentation, quotes and brackets of this line and the one before",
    };
    report.error(location, format!("invalid YAML: {cause}"), hint);
}
