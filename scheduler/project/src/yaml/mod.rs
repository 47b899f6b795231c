//! YAML as a tree that remembers where each value is written.
//!
//! Every scalar stays text until a type asks for it, so `no`, `010` and `1.10` mean what they say.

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
    /// With its spelling, for a task that is called `null`.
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
    /// Where the key is.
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

    /// None unless this is a map.
    pub fn entries(&self) -> &[Entry] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    /// A list's items. One value counts as a list of one.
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

    /// A key's value, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key).map(|entry| &entry.value).filter(|value| !value.is_null())
    }

    /// The place of the value that these keys lead to, or of the last one on the way.
    pub fn location_of(&self, path: &[impl AsRef<str>]) -> Location {
        let inner = path.split_first().and_then(|(key, rest)| {
            let Entry { location, value, .. } = self.entry(key.as_ref())?;
            Some(if value.is_null() { *location } else { value.location_of(rest) })
        });
        inner.unwrap_or(self.location)
    }

    /// A map with the entries whose keys pass.
    pub fn only(&self, wanted: impl Fn(&str) -> bool) -> Self {
        Self::map(self.location, self.entries().iter().filter(|entry| wanted(&entry.key)).cloned())
    }

    /// What kind of value this is, in words that never give away the value.
    pub fn kind(&self) -> &'static str {
        match self.value {
            Value::Null(_) | Value::Invalid => "nothing",
            Value::Text(_) => "text",
            Value::List(_) => "a list",
            Value::Map(_) => "a map",
        }
    }
}
