//! A value that may be a secret: written out, or named as `{env: NAME}` or `{file: PATH}`.

use std::fmt;

use landfall_connections::SecretSource;
use reqwest::Url;
use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::SettingError;

/// Text, or where to read it: `{env: NAME}` or `{file: PATH}`.
#[derive(Clone, PartialEq, Eq, JsonSchema)]
#[schemars(untagged)]
pub enum Setting {
    Written(String),
    Kept(SecretSource),
}

impl Setting {
    pub(super) fn source(&self) -> Option<&SecretSource> {
        match self {
            Self::Written(_) => None,
            Self::Kept(source) => Some(source),
        }
    }

    /// Returns a key that identifies the setting without reading its secret.
    pub(super) fn identity(&self) -> String {
        match self {
            Self::Written(text) => text.clone(),
            Self::Kept(SecretSource::Env(name)) => format!("env:{name}"),
            Self::Kept(SecretSource::File(path)) => format!("file:{}", path.display()),
        }
    }

    pub(super) fn url_error(&self) -> Option<SettingError> {
        let hint = "start with http:// or https://";
        matches!(self, Self::Written(url) if !is_web_address(url))
            .then(|| SettingError::new("url", "this is not a web address", hint))
    }
}

impl fmt::Debug for Setting {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Written(_) => formatter.write_str("***"),
            Self::Kept(source) => source.fmt(formatter),
        }
    }
}

impl<'de> Deserialize<'de> for Setting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Reader)
    }
}

struct Reader;

impl<'de> Visitor<'de> for Reader {
    type Value = Setting;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("text, `{env: NAME}` or `{file: PATH}`")
    }

    fn visit_str<E>(self, text: &str) -> Result<Setting, E> {
        Ok(Setting::Written(text.to_owned()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Setting, A::Error> {
        SecretSource::deserialize(MapAccessDeserializer::new(map)).map(Setting::Kept)
    }
}

pub fn is_web_address(text: &str) -> bool {
    web_address(text).is_some()
}

pub(super) fn web_address(text: &str) -> Option<Url> {
    Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}
