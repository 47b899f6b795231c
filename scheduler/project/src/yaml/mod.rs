//! A YAML tree with source locations. Scalars stay text until decoded, so `no`, `010` and `1.10`
//! keep their spelling.

mod decode;
mod keys;
mod parse;
mod substitute;

use std::rc::Rc;

pub(crate) use decode::{HINT_SEPARATOR, decode};
pub(crate) use keys::{keys_of, quoted};
pub(crate) use parse::{parse, recover_key};
pub(crate) use substitute::{Scope, Vars};

use crate::report::Location;

/// The size limit of a file once its aliases, `vars` and `for_each` are expanded.
const MAX_EXPANDED_BYTES: usize = 128 << 20;

/// What each value counts toward that limit, besides its text.
const VALUE_OVERHEAD_BYTES: usize = 32;

/// A value. Cheap to clone.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub location: Location,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    /// Keeps its spelling, since a task may be named `null`.
    Null(&'static str),
    Text(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[Entry]>),
    /// Stands for a value whose error has been reported.
    Invalid,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub key: Rc<str>,
    /// The key's location.
    pub location: Location,
    pub value: Node,
}

impl Node {
    pub fn map(location: Location, entries: impl IntoIterator<Item = Entry>) -> Self {
        Self { location, value: Value::Map(entries.into_iter().collect()) }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null(_))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Null(text) => Some(text),
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Returns a map's entries. Empty for other values.
    pub fn entries(&self) -> &[Entry] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    /// Returns a list's items. A single value counts as a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            Value::Null(_) => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| *entry.key == *key)
    }

    /// Returns a key's value, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key).map(|entry| &entry.value).filter(|value| !value.is_null())
    }

    /// Returns the location of the value at `path`, or of its deepest existing ancestor.
    pub fn location_of(&self, path: &[impl AsRef<str>]) -> Location {
        let inner = path.split_first().and_then(|(key, rest)| {
            let Entry { location, value, .. } = self.entry(key.as_ref())?;
            Some(if value.is_null() { *location } else { value.location_of(rest) })
        });
        inner.unwrap_or(self.location)
    }

    /// Returns a map with only the `wanted` keys.
    pub fn only(&self, wanted: impl Fn(&str) -> bool) -> Self {
        Self::map(self.location, self.entries().iter().filter(|entry| wanted(&entry.key)).cloned())
    }

    /// Describes the value's type without revealing the value.
    pub fn kind(&self) -> &'static str {
        match self.value {
            Value::Null(_) | Value::Invalid => "nothing",
            Value::Text(_) => "text",
            Value::List(_) => "a list",
            Value::Map(_) => "a map",
        }
    }
}
