//! Value types shared by the keys of several task types.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// A list of strings. A single string needs no brackets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Texts(pub Vec<String>);

/// A length of time, such as `30s`, `5m` or `1h30m`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Length(String);

impl Length {
    pub fn duration(&self) -> Duration {
        humantime::parse_duration(&self.0).unwrap_or_default()
    }
}

impl TryFrom<String> for Length {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        // `M` could mean minutes or months.
        let length =
            humantime::parse_duration(&text.to_lowercase()).ok().filter(|_| !text.contains('M'));
        match length.filter(|length| !length.is_zero() && *length <= Duration::from_hours(24 * 366))
        {
            Some(_) => Ok(Self(text.to_lowercase())),
            None => {
                Err("expected a length of time of up to a year, such as `30s`, `5m` or `1h30m`")
            }
        }
    }
}

impl Deref for Texts {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}

impl JsonSchema for Texts {
    fn schema_name() -> Cow<'static, str> {
        "Texts".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "array", "items": {"type": "string"}})
    }
}

impl<'de> Deserialize<'de> for Texts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Texts {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("text, or a list of texts")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(vec![text.to_owned()]))
    }

    fn visit_seq<S: SeqAccess<'de>>(self, items: S) -> Result<Self, S::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(Self)
    }
}
