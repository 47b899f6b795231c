//! Notification channels, one file each. A channel formats, sends, and classifies failures.

mod alertmanager;
mod backend;
mod context;
mod dingtalk;
mod email;
mod error;
mod feishu;
mod http;
mod sender;
mod setting;
mod slack;
mod smtp;
mod web;
mod webhook;
mod wecom;

use landfall_connections::SecretSource;

use self::backend::ChannelBackend;

pub use self::alertmanager::Alertmanager;
pub(crate) use self::backend::TIMEOUT;
pub use self::backend::{Audience, RateLimit};
use self::context::SendContext;
pub use self::dingtalk::DingTalk;
pub use self::email::Email;
pub use self::error::{Failure, SettingError};
pub use self::feishu::Feishu;
pub use self::http::Http;
pub use self::sender::MessageSender;
pub use self::setting::{Setting, is_web_address};
pub use self::slack::Slack;
pub use self::smtp::Smtp;
pub use self::webhook::Webhook;
pub use self::wecom::WeCom;
use crate::alert::short_hash;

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

            pub fn limits(&self, smtp: Option<&Smtp>) -> Vec<RateLimit> {
                match self { $(Self::$kind(channel) => channel.limits(smtp),)* }
            }

            pub fn validate(&self) -> Vec<SettingError> {
                match self { $(Self::$kind(channel) => channel.validate(),)* }
            }

            pub(crate) fn secrets(&self) -> Vec<&SecretSource> {
                match self { $(Self::$kind(channel) => channel.secrets(),)* }
            }

            pub(crate) fn destination(&self, smtp: Option<&Smtp>) -> String {
                let own = match self { $(Self::$kind(channel) => channel.destination(smtp),)* };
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
    /// Returns whether the channel drops a firing alert unless it is resent about every minute.
    pub fn needs_refresh(&self) -> bool {
        matches!(self, Self::Alertmanager(_))
    }
}
