//! The trait that each channel implements.

use landfall_connections::SecretSource;
use landfall_model::time::Millis;

use super::{Failure, SendContext, SettingError, Smtp};

/// The timeout of one delivery attempt.
pub(crate) const TIMEOUT: Millis = Millis::seconds(30);

pub(super) trait ChannelBackend {
    fn audience(&self) -> Audience {
        Audience::People
    }

    /// Returns a key that is equal for channels that share rate limits.
    fn destination(&self, smtp: Option<&Smtp>) -> String;

    fn limits(&self, smtp: Option<&Smtp>) -> Vec<RateLimit>;

    fn validate(&self) -> Vec<SettingError>;

    fn secrets(&self) -> Vec<&SecretSource>;

    async fn send(&self, context: &SendContext<'_>) -> Result<(), Failure>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// People get reports too, and a backlog of alerts as one message.
    People,
    /// A program gets every group of alerts unchanged.
    Program,
    /// Each alert is sent in its own message.
    EachAlert,
}

/// At most `count` messages in any window of length `per`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    pub count: u32,
    pub per: Millis,
}

impl RateLimit {
    pub(super) fn per_minute(count: u32) -> Self {
        Self { count, per: Millis::minutes(1) }
    }

    pub(super) fn per_second(count: u32) -> Self {
        Self { count, per: Millis::seconds(1) }
    }
}
