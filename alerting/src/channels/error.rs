//! Delivery failures and channel configuration errors.

use landfall_model::time::Millis;

/// Why a message was not delivered. The text contains no secrets.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// Worth trying again soon.
    #[error("{0}")]
    Transient(String),
    /// The service asks for a pause of this length.
    #[error("{0}")]
    Throttled(String, Millis),
    /// Trying again would not help.
    #[error("{0}")]
    Refused(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingError {
    /// The invalid key, or empty for the whole channel.
    pub key: &'static str,
    pub message: String,
    pub hint: &'static str,
}

impl SettingError {
    pub(super) fn new(key: &'static str, message: impl Into<String>, hint: &'static str) -> Self {
        Self { key, message: message.into(), hint }
    }

    /// Validates mention ids. They are inserted unescaped, so they must not contain markup.
    pub(super) fn of_mentions(
        key: &'static str,
        ids: &[String],
        hint: &'static str,
    ) -> Option<Self> {
        let is_safe = |character: char| character.is_alphanumeric() || "_-.+@".contains(character);
        let is_id = |id: &String| {
            (1..=64).contains(&id.len()) && !id.starts_with('@') && id.chars().all(is_safe)
        };
        match ids.iter().all(is_id) {
            true => (ids.len() > 20).then(|| Self::new(key, "at most 20 can be mentioned", "")),
            false => Some(Self::new(key, "this cannot be mentioned", hint)),
        }
    }
}
