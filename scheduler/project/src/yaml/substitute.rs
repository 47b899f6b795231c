//! Fills in `${{ vars.NAME }}` and `${{ item }}`.
//!
//! This works on the tree and not on the file's text, so a value cannot change the structure.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::{Entry, MAX_EXPANDED_BYTES, Node, VALUE_OVERHEAD_BYTES, Value};
use crate::report::{Location, Reporter};

const OPEN: &str = "${{";
const MAX_INDIRECTIONS: u8 = 8;

/// The `vars` of one file.
#[derive(Default)]
pub(crate) struct Vars {
    values: BTreeMap<Rc<str>, Node>,
    /// Whether the variables could not be read, so that any name may exist.
    unknown: bool,
    /// The file's expanded size so far.
    size: Cell<usize>,
}

/// What placeholders can name.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    own: &'a Vars,
    project: &'a Vars,
    item: Option<&'a Node>,
    indirections: u8,
    /// True inside a `for_each` item, whose placeholders were already filled in.
    verbatim: bool,
    report: &'a Reporter,
}

impl Vars {
    /// `file` is `None` if it could not be read.
    pub fn of(file: Option<&Node>, report: &Reporter) -> Self {
        let vars = file.and_then(|file| file.get("vars"));
        let invalid = vars.filter(|vars| !vars.is_map());
        if let Some(vars) = invalid {
            let message = format!("invalid `vars`: expected a map, found {}", vars.kind());
            report.error(vars.location, message, "write `vars: {NAME: VALUE}`");
        }
        let entries = vars.iter().flat_map(|vars| vars.entries());
        let values = entries.map(|entry| (entry.key.clone(), entry.value.clone())).collect();
        Self { values, unknown: file.is_none() || invalid.is_some(), size: Cell::new(0) }
    }
}

impl Node {
    pub fn has_placeholder(&self) -> bool {
        match &self.value {
            Value::Text(text) => text.contains(OPEN),
            Value::List(items) => items.iter().any(Self::has_placeholder),
            Value::Map(entries) => entries
                .iter()
                .any(|entry| entry.key.contains(OPEN) || entry.value.has_placeholder()),
            Value::Null(_) | Value::Invalid => false,
        }
    }
}

impl<'a> Scope<'a> {
    pub fn new(own: &'a Vars, project: &'a Vars, report: &'a Reporter) -> Self {
        Self { own, project, item: None, indirections: 0, verbatim: false, report }
    }

    pub fn with_item(self, item: &'a Node) -> Self {
        Self { item: Some(item), ..self }
    }

    /// Whether the expanded file exceeds its limit. The error has then been reported.
    pub fn is_too_large(self) -> bool {
        self.own.size.get() > MAX_EXPANDED_BYTES
    }

    /// Returns a copy with placeholders filled in. A failed one is reported and becomes `Invalid`.
    pub fn fill(self, node: &Node) -> Node {
        let value = self.filled(node).unwrap_or(Value::Invalid);
        Node { location: node.location, value }
    }

    fn filled(self, node: &Node) -> Option<Value> {
        self.count_bytes(VALUE_OVERHEAD_BYTES + node.text().map_or(0, str::len), node.location)?;
        Some(match &node.value {
            Value::Text(text) if !self.verbatim && text.contains(OPEN) => {
                self.fill_text(text, node.location)?
            }
            Value::List(items) => Value::List(items.iter().map(|item| self.fill(item)).collect()),
            Value::Map(entries) => {
                Value::Map(entries.iter().filter_map(|entry| self.fill_entry(entry)).collect())
            }
            other => other.clone(),
        })
    }

    fn fill_entry(self, entry: &Entry) -> Option<Entry> {
        let key =
            self.fill(&Node { location: entry.location, value: Value::Text(entry.key.clone()) });
        let key = match key.value {
            Value::Text(key) => key,
            _ => self.as_text(&key)?.into(),
        };
        Some(Entry { key, location: entry.location, value: self.fill(&entry.value) })
    }

    /// A placeholder that stands alone may give a list or a map.
    fn fill_text(self, text: &str, location: Location) -> Option<Value> {
        let (mut filled, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once(OPEN) {
            if let Some(before) = before.strip_suffix('$') {
                filled.extend([before, OPEN]);
                rest = after;
                continue;
            }
            let Some((expression, after)) = after.split_once("}}") else {
                self.report.error(location, "`${{` is not closed", "end it with `}}`");
                return None;
            };
            let value = self.look_up(expression.trim(), location)?;
            if rest.len() == text.len() && before.is_empty() && after.is_empty() {
                return Some(value);
            }
            filled.extend([before, self.as_text(&Node { location, value })?]);
            rest = after;
        }
        Some(Value::Text((filled + rest).into()))
    }

    fn as_text(self, node: &Node) -> Option<&str> {
        if let Value::List(_) | Value::Map(_) = node.value {
            let message = format!("this placeholder gives {}, where text is needed", node.kind());
            self.report.error(node.location, message, "name one key, as in `${{ item.table }}`");
        }
        node.text()
    }

    fn look_up(self, expression: &str, location: Location) -> Option<Value> {
        let fail = |message: &str, hint: &str| {
            self.report.error(location, message, hint);
            None
        };
        let mut path = expression.split('.');
        let (mut node, inner) = match (path.next(), self.item) {
            (Some("item"), Some(item)) => (item, Self { verbatim: true, ..self }),
            (Some("item"), None) => {
                return fail(
                    "there is no `item` here",
                    "it needs a `for_each` with a list in the file; for an output, write `{{ item }}`",
                );
            }
            (Some("vars"), _) if self.indirections == MAX_INDIRECTIONS => {
                let hint = format!("variables may refer to others at most {MAX_INDIRECTIONS} deep");
                return fail(&format!("`{expression}` refers to itself"), &hint);
            }
            (Some("vars"), _) => {
                let variable = self.variable(path.next().unwrap_or(""), location)?;
                (variable, Self { indirections: self.indirections + 1, ..self })
            }
            _ => {
                let hint = "dates and parameters are filled in when the task runs, and have no \
                            `$`, as in `{{ ds }}`; for a literal `${{`, write `$${{`";
                return fail("`${{ }}` takes only `vars.NAME`, `item` and `item.KEY`", hint);
            }
        };
        for key in path {
            let Some(entry) = node.entry(key) else {
                let keys = node.entries().iter().map(|entry| &*entry.key);
                let (file, line) = (self.report.path(node.location.file), node.location.line);
                let hint = self.report.suggest(key, keys, "give it that key");
                let message = format!("`{expression}`: the value at {file}:{line} has no `{key}`");
                return fail(&message, &hint);
            };
            node = &entry.value;
        }
        inner.filled(node)
    }

    fn variable(self, name: &str, location: Location) -> Option<&'a Node> {
        let both = [self.own, self.project];
        let found = both.iter().find_map(|vars| vars.values.get(name));
        if found.is_none() && !both.iter().any(|vars| vars.unknown) {
            let names = both.iter().flat_map(|vars| vars.values.keys()).map(|name| &**name);
            let hint = self.report.suggest(name, names, "declare it under `vars`");
            self.report.error(location, format!("no variable named `{name}`"), hint);
        }
        found
    }

    fn count_bytes(self, size: usize, location: Location) -> Option<()> {
        if self.is_too_large() {
            return None;
        }
        self.own.size.set(self.own.size.get() + size);
        if self.is_too_large() {
            let message = "with `vars` and `for_each` written out, the file is larger than 128 MiB";
            self.report.error(location, message, "split the workflow");
            return None;
        }
        Some(())
    }
}
