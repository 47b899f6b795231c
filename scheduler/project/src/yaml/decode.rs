//! Reads the tree into any `Deserialize` type, and reports every mistake on the way.
//!
//! serde stops at its first error, so the invalid value is reported and skipped, and decoding
//! starts again. Messages name the kind of a wrong value, never the value.

use std::fmt;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Expected, MapAccess, SeqAccess, Unexpected, Visitor,
};
use serde::{Deserializer, forward_to_deserialize_any};

use super::keys::{choices, match_key, quoted};
use super::{Node, Value};
use crate::report::Reporter;

/// Separates a custom error's message from its hint.
pub(crate) const HINT_SEPARATOR: &str = "\n   = help: ";

const MAX_ERRORS: usize = 200;

/// Under these keys, a typing mistake can turn a secret into a key.
const SECRET_SECTIONS: [&str; 5] = ["connections", "test_connections", "alerting", "owners", "env"];

/// Decodes `node`, the value of `key`, skipping invalid optional parts. `None` if that fails.
pub(crate) fn decode<T: DeserializeOwned>(node: &Node, key: &str, report: &Reporter) -> Option<T> {
    let mut skipped = Vec::new();
    while skipped.len() < MAX_ERRORS {
        let reader = Reader { node, key, near_secrets: false, skipped: &skipped, report };
        match reader.read(std::marker::PhantomData::<T>) {
            Ok(value) => return Some(value),
            Err(DecodeError::Reported(invalid_node)) if !std::ptr::eq(invalid_node, node) => {
                skipped.push(invalid_node);
            }
            Err(_) => break,
        }
    }
    None
}

#[derive(Debug, thiserror::Error)]
enum DecodeError {
    #[error("{0}")]
    Wrong(String),
    #[error("the key `{0}` is missing")]
    Missing(&'static str),
    /// The pointer only identifies the node, and is never dereferenced.
    #[error("reported")]
    Reported(*const Node),
}

impl de::Error for DecodeError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::Wrong(message.to_string())
    }

    fn invalid_type(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::Wrong(format!("expected {expected}"))
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }

    fn unknown_variant(_: &str, known: &'static [&'static str]) -> Self {
        Self::Wrong(choices("expected one of", known))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::Missing(key)
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    node: &'a Node,
    key: &'a str,
    near_secrets: bool,
    skipped: &'a [*const Node],
    report: &'a Reporter,
}

impl<'a> Reader<'a> {
    fn read<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, DecodeError> {
        if let Value::Invalid = self.node.value {
            return Err(DecodeError::Reported(self.node));
        }
        seed.deserialize(self).map_err(|error| {
            match error {
                DecodeError::Reported(_) => return error,
                DecodeError::Missing(_) if self.has_lost_entries() => {}
                _ => self.report_error(&error.to_string()),
            }
            DecodeError::Reported(self.node)
        })
    }

    fn report_error(self, error: &str) {
        let (message, mut hint) = error.rsplit_once(HINT_SEPARATOR).unwrap_or((error, ""));
        if self.key == "password" {
            hint = "name where it is kept, as `password: {env: NAME}` or `password: {file: PATH}`";
        } else if self.key == "secret" {
            hint = "name where it is kept, as `secret: {env: NAME}` or `secret: {file: PATH}`";
        }
        let message = format!("invalid {}: {message}", quoted(self.key));
        self.report.error(self.node.location, message, hint);
    }

    fn has_lost_entries(self) -> bool {
        self.node.entries().iter().any(|entry| !self.keeps(&entry.value))
    }

    fn keeps(self, node: &Node) -> bool {
        !self.skipped.contains(&std::ptr::from_ref(node))
    }

    fn expected(self, what: &str, hint: &str) -> DecodeError {
        DecodeError::Wrong(format!(
            "expected {what}, found {}{HINT_SEPARATOR}{hint}",
            self.node.kind()
        ))
    }

    fn parsed<T: std::str::FromStr>(self, what: impl fmt::Display) -> Result<T, DecodeError> {
        let parsed = self.node.text().and_then(|text| text.trim().parse().ok());
        parsed.ok_or_else(|| DecodeError::Wrong(format!("expected {what}")))
    }

    /// Reads a map. With `known`, reads a struct: unknown keys are reported, and null means absent.
    fn entries(self, known: Option<&'a [&'a str]>) -> Result<Children<'a>, DecodeError> {
        if !self.node.is_map() && !self.node.is_null() {
            let hint = known.map(|known| choices("its keys are", known)).unwrap_or_default();
            return Err(self.expected("a map", &hint));
        }
        let mut readers: Vec<Self> = Vec::new();
        for entry in self.node.entries() {
            let key = match known {
                Some(known) => match_key(entry, self.node, known, self.near_secrets, self.report)
                    .filter(|key| {
                        !entry.value.is_null() && readers.iter().all(|reader| reader.key != *key)
                    }),
                None => Some(&*entry.key),
            };
            readers.extend(key.filter(|_| self.keeps(&entry.value)).map(|key| {
                let near_secrets = self.near_secrets || SECRET_SECTIONS.contains(&key);
                Self { node: &entry.value, key, near_secrets, ..self }
            }));
        }
        Ok(Children(readers.into_iter()))
    }
}

macro_rules! whole_numbers {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
            let (least, most) = (<$type>::MIN, <$type>::MAX);
            visitor.$visit(self.parsed(format_args!("a whole number from {least} to {most}"))?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = DecodeError;

    whole_numbers! {
        deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64, deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16,
        deserialize_i32 visit_i32 i32, deserialize_i64 visit_i64 i64
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        match self.node.value {
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
            _ => self.deserialize_str(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        match self.node.text().map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "yes" | "on") => visitor.visit_bool(true),
            Some("false" | "no" | "off") => visitor.visit_bool(false),
            _ => Err(DecodeError::Wrong("expected `true` or `false`".to_owned())),
        }
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        self.deserialize_f64(visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        visitor.visit_f64(self.parsed("a number")?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        let hint = "put text that starts with `[` or `{`, or holds `: `, in quotes";
        visitor.visit_str(self.node.text().ok_or_else(|| self.expected("text", hint))?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        if self.node.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        let items = self.node.items().iter().filter(|item| self.keeps(item));
        let readers: Vec<_> = items.map(|node| Self { node, ..self }).collect();
        visitor.visit_seq(Children(readers.into_iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        let mut children = self.entries(None)?;
        let value = visitor.visit_map(&mut children)?;
        children.finish(value)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        visitor.visit_map(self.entries(Some(keys))?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        if let Some(text) = self.node.text() {
            return visitor.visit_enum(StrDeserializer::new(text));
        }
        if self.has_lost_entries() {
            return Err(DecodeError::Reported(self.node));
        }
        if self.node.entries().is_empty() {
            return Err(de::Error::unknown_variant("", variants));
        }
        let mut children = self.entries(None)?;
        let value = visitor.visit_enum(MapAccessDeserializer::new(&mut children))?;
        children.finish(value)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        char bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }
}

struct Children<'a>(std::vec::IntoIter<Reader<'a>>);

impl Children<'_> {
    /// Rejects extra entries, which an enum would silently ignore.
    fn finish<T>(&self, value: T) -> Result<T, DecodeError> {
        match self.0.len() {
            0 => Ok(value),
            _ => Err(DecodeError::Wrong("expected only one key".to_owned())),
        }
    }
}

impl<'de> SeqAccess<'de> for Children<'_> {
    type Error = DecodeError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, DecodeError> {
        self.0.next().map(|reader| reader.read(seed)).transpose()
    }
}

impl<'de> MapAccess<'de> for Children<'_> {
    type Error = DecodeError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, DecodeError> {
        let next = self.0.as_slice().first();
        next.map(|reader| seed.deserialize(StrDeserializer::new(reader.key))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<S::Value, DecodeError> {
        self.next_element_seed(seed)?
            .ok_or_else(|| DecodeError::Wrong("expected a value".to_owned()))
    }
}
