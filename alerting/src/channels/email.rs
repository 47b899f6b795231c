//! Email, as HTML with a plain-text alternative.
//!
//! Bodies are base64 and subjects hold no control character, so that nothing from a task's log
//! reaches the SMTP conversation or a header as it is.

use std::num::NonZeroU32;
use std::path::PathBuf;

use landfall_connections::{OAuth2, PASSWORD_LOGIN_DISABLED, SecretSource};
use lettre::message::header::{ContentTransferEncoding, ContentType, HeaderName, HeaderValue};
use lettre::message::{Mailbox, MultiPart, SinglePart};
use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::{Certificate, Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport as _, Tokio1Executor};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{ChannelBackend, Failure, RateLimit, SendContext, SettingError};
use crate::Config;

/// How many alerts, or rows of a report's section, are listed.
const MAX_LISTED: usize = 60;
const ADDRESS_HINT: &str = "write it like `data@example.com`, and several as a list";

/// An email address.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Email(String);

/// The mail server.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Smtp {
    host: String,
    /// By default 587, or 465 for `implicit`, or 25 for `none`.
    port: Option<u16>,
    /// By default `starttls`, or `implicit` on port 465.
    tls: Option<Security>,
    /// A PEM file of certificates to trust, besides the system's.
    ca_file: Option<PathBuf>,
    username: Option<String>,
    pub(crate) password: Option<SecretSource>,
    /// Log in with an access token. `password` is then the client's secret.
    oauth2: Option<OAuth2>,
    /// The sender, such as `Landfall <landfall@example.com>`.
    from: String,
    /// The most messages a minute: 60 by default.
    per_minute: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Security {
    /// Nothing is sent to a server that does not offer it.
    Starttls,
    /// TLS from the first byte.
    Implicit,
    /// No encryption.
    None,
}

impl ChannelBackend for Email {
    fn destination(&self, config: &Config) -> String {
        config.smtp.as_ref().map(|smtp| smtp.host.clone()).unwrap_or_default()
    }

    fn limits(&self, config: &Config) -> Vec<RateLimit> {
        let limit = config.smtp.as_ref().and_then(|smtp| smtp.per_minute);
        vec![RateLimit::per_minute(limit.map_or(60, NonZeroU32::get))]
    }

    fn validate(&self) -> Vec<SettingError> {
        let to_error = |_| SettingError::new("", "this is not an email address", ADDRESS_HINT);
        Vec::from_iter(self.0.parse::<Mailbox>().err().map(to_error))
    }

    fn secrets(&self) -> Vec<&SecretSource> {
        Vec::new()
    }

    async fn send(&self, context: &SendContext<'_>) -> Result<(), Failure> {
        let smtp =
            context.config.smtp.as_ref().ok_or_else(|| refused("there is no `alerting.smtp`"))?;
        let email = self.build_email(smtp, context)?;
        smtp.transport(context).await?.send(email).await.map(drop).map_err(|error| {
            let (status, advice) = PASSWORD_LOGIN_DISABLED;
            if error.to_string().contains(status) {
                return transient(format!("{advice}; {error}"));
            }
            // A refused login (53x) says nothing against this message, and can be put right.
            let is_login = error.status().is_some_and(|code| u16::from(code) / 10 == 53);
            match error.is_permanent() && !is_login {
                true => refused(error),
                false if error.to_string().contains("UnknownIssuer") => transient(
                    "the server's certificate has an unknown issuer: give it as `ca_file`",
                ),
                false => transient(error),
            }
        })
    }
}

impl Email {
    fn build_email(
        &self,
        smtp: &Smtp,
        context: &SendContext<'_>,
    ) -> Result<lettre::Message, Failure> {
        let from: Mailbox = smtp.from.parse().map_err(refused)?;
        let text = context.renderer.text(MAX_LISTED);
        let part = |kind, body: String| {
            SinglePart::builder().header(kind).header(ContentTransferEncoding::Base64).body(body)
        };
        let parts = MultiPart::alternative()
            .singlepart(part(
                ContentType::TEXT_PLAIN,
                format!("{}\n\n{}\n", text.title, text.plain()),
            ))
            .singlepart(part(ContentType::TEXT_HTML, context.renderer.html(MAX_LISTED)));
        let automatic = HeaderName::new_from_ascii_str("Auto-Submitted");
        let builder = lettre::Message::builder()
            .message_id(Some(format!("<{}@{}>", context.delivery.key, from.email.domain())))
            .from(from)
            .to(self.0.parse().map_err(refused)?)
            .subject(text.title)
            .raw_header(HeaderValue::new(automatic, "auto-generated".to_owned()));
        builder.multipart(parts).map_err(refused)
    }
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

    fn security(&self) -> Security {
        self.tls.unwrap_or(if self.port == Some(465) {
            Security::Implicit
        } else {
            Security::Starttls
        })
    }

    async fn transport(
        &self,
        context: &SendContext<'_>,
    ) -> Result<AsyncSmtpTransport<Tokio1Executor>, Failure> {
        let (tls, usual_port) = match self.security() {
            Security::Starttls => (Tls::Required(self.tls_parameters(context)?), 587),
            Security::Implicit => (Tls::Wrapper(self.tls_parameters(context)?), 465),
            Security::None => (Tls::None, 25),
        };
        let mut builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&self.host)
            .port(self.port.unwrap_or(usual_port))
            .tls(tls);
        if let (Some(username), Some(password)) = (&self.username, &self.password) {
            let mut secret = context.secret(password)?;
            if let Some(oauth2) = &self.oauth2 {
                let token =
                    oauth2.access_token(context.client()?, &secret).await.map_err(transient)?;
                secret = token.expose().to_owned();
                context.mask(&secret);
                builder = builder.authentication(vec![Mechanism::Xoauth2]);
            }
            builder = builder.credentials(Credentials::new(username.clone(), secret));
        }
        Ok(builder.build())
    }

    fn tls_parameters(&self, context: &SendContext<'_>) -> Result<TlsParameters, Failure> {
        let mut builder = TlsParameters::builder(self.host.clone());
        if let Some(path) = &self.ca_file {
            let unreadable = |error| transient(format!("cannot read {}: {error}", path.display()));
            let pem = std::fs::read(context.path(path)).map_err(unreadable)?;
            builder = builder.add_root_certificate(Certificate::from_pem(&pem).map_err(transient)?);
        }
        builder.build_rustls().map_err(transient)
    }
}

fn refused(cause: impl ToString) -> Failure {
    Failure::Refused(cause.to_string())
}

fn transient(cause: impl ToString) -> Failure {
    Failure::Transient(cause.to_string())
}
