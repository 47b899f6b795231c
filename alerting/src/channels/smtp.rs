//! The mail server's settings.

use std::num::NonZeroU32;
use std::path::PathBuf;

use landfall_connections::{OAuth2, SecretSource};
use lettre::message::Mailbox;
use schemars::JsonSchema;
use serde::Deserialize;

use super::SettingError;

pub(super) const ADDRESS_HINT: &str = "write it like `data@example.com`, and several as a list";

/// The mail server.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Smtp {
    pub(super) host: String,
    /// By default 587, or 465 for `implicit`, or 25 for `none`.
    pub(super) port: Option<u16>,
    /// By default `starttls`, or `implicit` on port 465.
    pub(super) tls: Option<Security>,
    /// A PEM file of certificates to trust, besides the system's.
    pub(super) ca_file: Option<PathBuf>,
    pub(super) username: Option<String>,
    pub(crate) password: Option<SecretSource>,
    /// Log in with an access token. `password` is then the client's secret.
    pub(super) oauth2: Option<OAuth2>,
    /// The sender, such as `Landfall <landfall@example.com>`.
    pub(super) from: String,
    /// The maximum number of messages per minute. Defaults to 60.
    pub(super) per_minute: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Security {
    /// Requires STARTTLS. Nothing is sent if the server does not offer it.
    Starttls,
    /// TLS from the first byte.
    Implicit,
    /// No encryption.
    None,
}

impl Smtp {
    pub fn validate(&self) -> Vec<SettingError> {
        let is_host = !self.host.is_empty()
            && (self.host.parse::<std::net::IpAddr>().is_ok()
                || !self.host.contains([':', '/', ' ']));
        let checks = [
            (is_host, "host", "this is not a host's name", "give the port under `port`"),
            (
                self.from.parse::<Mailbox>().is_ok(),
                "from",
                "this is not an email address",
                ADDRESS_HINT,
            ),
            (
                self.username.is_some() == self.password.is_some(),
                "",
                "`username` and `password` go together",
                "give both or neither",
            ),
            (
                self.oauth2.as_ref().is_none_or(OAuth2::has_safe_url),
                "oauth2",
                "`token_url` is not an `https` address",
                "the client's secret is sent there",
            ),
            (
                self.oauth2.is_none() || self.password.is_some(),
                "oauth2",
                "the client's secret is missing",
                "give it as `password`",
            ),
            (
                self.password.is_none() || self.security() != Security::None,
                "tls",
                "the password would be sent unencrypted",
                "use `starttls` or `implicit`",
            ),
        ];
        let failed = checks.into_iter().filter(|check| !check.0);
        failed.map(|(_, key, message, hint)| SettingError::new(key, message, hint)).collect()
    }

    pub(super) fn security(&self) -> Security {
        self.tls.unwrap_or(if self.port == Some(465) {
            Security::Implicit
        } else {
            Security::Starttls
        })
    }
}
