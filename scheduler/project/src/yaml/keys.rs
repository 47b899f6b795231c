//! Known and unknown keys.

use serde::de::value::Error;
use serde::de::{DeserializeOwned, Error as _, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::{Entry, Node, Value};
use crate::report::{Reporter, nearest};

/// What other schedulers call our keys.
const SYNONYMS: [(&str, &str); 10] = [
    ("bash", "shell"),
    ("command", "shell"),
    ("cron", "schedule"),
    ("deadline", "by"),
    ("dependencies", "needs"),
    ("depends_on", "needs"),
    ("run", "shell"),
    ("start_date", "start"),
    ("end_date", "end"),
    ("trigger_rule", "when"),
];

impl Node {
    /// Keeps only the `known` keys, and reports the others. Returns `None` if this is not a map.
    pub fn with_keys(&self, known: &[&str], what: &str, report: &Reporter) -> Option<Self> {
        if let Value::Text(_) | Value::List(_) = self.value {
            let message = format!("{what} must be a map of keys, not {}", self.kind());
            report.error(self.location, message, choices("its keys are", known));
        }
        let entries = self.entries().iter().filter_map(|entry| {
            let key = match_key(entry, self, known, false, report)?;
            let key = if *entry.key == *key { entry.key.clone() } else { key.into() };
            Some(Entry { key, ..entry.clone() })
        });
        (self.is_map() || self.is_null()).then(|| Self::map(self.location, entries))
    }
}

/// Matches an entry to a known key. A misspelt key is reported and then read as the intended one,
/// to avoid follow-on errors.
pub(super) fn match_key<'a>(
    entry: &Entry,
    map: &Node,
    known: &[&'a str],
    near_secrets: bool,
    report: &Reporter,
) -> Option<&'a str> {
    let find = |key: &str| known.iter().copied().find(|known| *known == key);
    let key = &*entry.key;
    if let Some(key) = find(key) {
        return Some(key);
    }
    let synonym = SYNONYMS.iter().find(|(theirs, _)| *theirs == key).and_then(|pair| find(pair.1));
    let (nearest, is_close) = match synonym {
        Some(ours) => (ours, true),
        None => nearest(key, known.iter().copied())?,
    };
    let hint = if key.contains([':', '：']) {
        "put a plain colon and a space between a key and its value".to_owned()
    } else if is_close {
        format!("did you mean `{nearest}`?")
    } else if key.starts_with("x-") && known.contains(&"vars") {
        "blocks that only hold an anchor can go under `vars`".to_owned()
    } else {
        choices(&format!("the nearest known key is `{nearest}`, among"), known)
    };
    // In braces, whatever follows a comma in an unquoted password arrives as a key with no value.
    let message = match near_secrets && entry.value.is_null() {
        true => "unknown key".to_owned(),
        false => format!("unknown key {}", quoted(key)),
    };
    report.error(entry.location, message, hint);
    (is_close && map.entry(nearest).is_none()).then_some(nearest)
}

/// Puts a name in backticks, or hides it if it looks like a URL or password.
pub(crate) fn quoted(name: &str) -> String {
    match name.contains([':', '@', '=']) {
        true => "(not shown)".to_owned(),
        false => format!("`{name}`"),
    }
}

pub(super) fn choices(lead: &str, known: &[&str]) -> String {
    format!("{lead} `{}`", known.join("`, `"))
}

/// Returns a struct's keys, as its derived `Deserialize` declares them.
pub(crate) fn keys_of<T: DeserializeOwned>() -> &'static [&'static str] {
    let mut keys: &[&str] = &[];
    drop(T::deserialize(KeyProbe(&mut keys)));
    keys
}

struct KeyProbe<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for KeyProbe<'_> {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = keys;
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom(""))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
