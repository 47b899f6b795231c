//! Notification channels, one file each. A channel formats, sends, and classifies failures.

mod alertmanager;
mod dingtalk;
mod email;
mod feishu;
mod http;
mod sender;
mod setting;
mod slack;
mod web;
mod webhook;
mod wecom;

use landfall_connections::SecretSource;
use landfall_model::time::Millis;

pub use self::alertmanager::Alertmanager;
pub use self::dingtalk::DingTalk;
pub use self::email::{Email, Smtp};
pub use self::feishu::Feishu;
pub use self::http::Http;
pub use self::sender::MessageSender;
use self::sender::SendContext;
pub use self::setting::Setting;
pub use self::slack::Slack;
pub use self::web::is_web_address;
pub use self::webhook::Webhook;
pub use self::wecom::WeCom;
use crate::Config;
use crate::alert::short_hash;

/// The longest that one try may take.
pub(crate) const TIMEOUT: Millis = Millis::seconds(30);

/// Calls a macro with every channel's key in `landfall.yaml`, its type and its description.
#[macro_export]
macro_rules! with_channels {
    ($then:ident) => {
        $then! {
            email: Email "Addresses to write to, through `alerting.smtp`.",
            dingtalk: DingTalk "DingTalk group robots.",
            wecom: WeCom "WeCom group robots.",
            feishu: Feishu "Feishu or Lark group bots.",
            slack: Slack "Slack incoming webhooks.",
            webhook: Webhook "Addresses that take Alertmanager's webhook JSON.",
            http: Http "Requests of your own design, to a gateway or a paging service.",
            alertmanager: Alertmanager "Alertmanagers to forward to: every member of a cluster.",
        }
    };
}

/// What each channel's file implements.
trait ChannelBackend {
    fn audience(&self) -> Audience {
        Audience::People
    }

    /// The same for two channels that share their rate limits.
    fn destination(&self, config: &Config) -> String;

    fn limits(&self, config: &Config) -> Vec<RateLimit>;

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

/// At most `count` messages in any stretch of this length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    pub count: u32,
    pub per: Millis,
}

/// Why a message was not delivered. The text holds no secret.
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

/// A mistake in a channel's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingError {
    /// The key at fault, or empty for the whole channel.
    pub key: &'static str,
    pub message: String,
    pub hint: &'static str,
}

macro_rules! declare_channel {
    ($($key:ident: $kind:ident $description:literal,)*) => {
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Channel { $($kind($kind),)* }

        impl Channel {
            /// Every [`kind`](Self::kind).
            pub const KEYS: &[&str] = &[$(stringify!($key)),*];

            /// Its key in `landfall.yaml`.
            pub fn kind(&self) -> &'static str {
                match self { $(Self::$kind(_) => stringify!($key),)* }
            }

            pub fn audience(&self) -> Audience {
                match self { $(Self::$kind(channel) => channel.audience(),)* }
            }

            pub fn limits(&self, config: &Config) -> Vec<RateLimit> {
                match self { $(Self::$kind(channel) => channel.limits(config),)* }
            }

            pub fn validate(&self) -> Vec<SettingError> {
                match self { $(Self::$kind(channel) => channel.validate(),)* }
            }

            pub(crate) fn secrets(&self) -> Vec<&SecretSource> {
                match self { $(Self::$kind(channel) => channel.secrets(),)* }
            }

            pub(crate) fn destination(&self, config: &Config) -> String {
                let own = match self { $(Self::$kind(channel) => channel.destination(config),)* };
                short_hash([self.kind(), &own])
            }

            async fn send(&self, context: &SendContext<'_>) -> Result<(), Failure> {
                match self { $(Self::$kind(channel) => channel.send(context).await,)* }
            }
        }
    };
}

with_channels!(declare_channel);

impl Channel {
    /// Whether it drops a firing alert unless that is sent again every minute or so.
    pub fn needs_refresh(&self) -> bool {
        matches!(self, Self::Alertmanager(_))
    }
}

impl RateLimit {
    fn per_minute(count: u32) -> Self {
        Self { count, per: Millis::minutes(1) }
    }

    fn per_second(count: u32) -> Self {
        Self { count, per: Millis::seconds(1) }
    }
}

impl SettingError {
    fn new(key: &'static str, message: impl Into<String>, hint: &'static str) -> Self {
        Self { key, message: message.into(), hint }
    }

    /// Ids go into markup as they are, so they may hold nothing that markup gives a meaning to.
    fn of_mentions(key: &'static str, ids: &[String], hint: &'static str) -> Option<Self> {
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
