//! A task's `params` and `env`.

use std::collections::BTreeMap;
use std::fmt;

use landfall_connections::SecretSource;
use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// Text by name, which templates read as `params.NAME`.
pub type Params = BTreeMap<String, String>;

/// Variables for a task's environment.
pub type Env = BTreeMap<String, EnvValue>;

/// Text, which may be a template, or a secret as `{env: NAME}` or `{file: PATH}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum EnvValue {
    Text(String),
    Secret(SecretSource),
}

impl<'de> Deserialize<'de> for EnvValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EnvValueVisitor)
    }
}

/// Rejects floats, because `1.10` would become `1.1`.
struct EnvValueVisitor;

impl<'de> Visitor<'de> for EnvValueVisitor {
    type Value = EnvValue;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("text in quotes, `{env: NAME}` or `{file: PATH}`")
    }

    fn visit_str<E>(self, text: &str) -> Result<EnvValue, E> {
        Ok(EnvValue::Text(text.to_owned()))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<EnvValue, E> {
        Ok(EnvValue::Text(flag.to_string()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<EnvValue, E> {
        Ok(EnvValue::Text(number.to_string()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<EnvValue, E> {
        Ok(EnvValue::Text(number.to_string()))
    }

    fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<EnvValue, M::Error> {
        SecretSource::deserialize(MapAccessDeserializer::new(map)).map(EnvValue::Secret)
    }
}
