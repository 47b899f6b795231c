//! Email, as HTML with a plain-text alternative.
//!
//! Bodies are base64 and subjects hold no control character, so that nothing from a task's log
//! reaches the SMTP conversation or a header as it is.

use std::num::NonZeroU32;
use std::path::PathBuf;

use landfall_connections::{OAuth2, PASSWORDS_REFUSED, SecretSource};
use lettre::message::header::{ContentTransferEncoding, ContentType, HeaderName, HeaderValue};
use lettre::message::{Mailbox, MultiPart, SinglePart};
use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::{Certificate, Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport as _, Tokio1Executor};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Failure, Fault, Limit, Post, Sender};
use crate::Config;

/// How many alerts, or rows of a report's section, are listed.
const MOST_LISTED: usize = 60;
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

impl Sender for Email {
    fn destination(&self, config: &Config) -> String {
        config.smtp.as_ref().map(|smtp| smtp.host.clone()).unwrap_or_default()
    }

    fn limits(&self, config: &Config) -> Vec<Limit> {
        let most = config.smtp.as_ref().and_then(|smtp| smtp.per_minute);
        vec![Limit::per_minute(most.map_or(60, NonZeroU32::get))]
    }

    fn faults(&self) -> Vec<Fault> {
        let fault = |_| Fault::new("", "this is not an email address", ADDRESS_HINT);
        Vec::from_iter(self.0.parse::<Mailbox>().err().map(fault))
    }

    fn secrets(&self) -> Vec<&SecretSource> {
        Vec::new()
    }

    async fn send(&self, post: &Post<'_>) -> Result<(), Failure> {
        let smtp =
            post.config.smtp.as_ref().ok_or_else(|| refused("there is no `alerting.smtp`"))?;
        let letter = self.letter(smtp, post)?;
        smtp.transport(post).await?.send(letter).await.map(drop).map_err(|error| {
            let (status, advice) = PASSWORDS_REFUSED;
            if error.to_string().contains(status) {
                return passing(format!("{advice}; {error}"));
            }
            // A refused login (53x) says nothing against this message, and can be put right.
            let is_login = error.status().is_some_and(|code| u16::from(code) / 10 == 53);
            match error.is_permanent() && !is_login {
                true => refused(error),
                false if error.to_string().contains("UnknownIssuer") => {
                    passing("the server's certificate has an unknown issuer: give it as `ca_file`")
                }
                false => passing(error),
            }
        })
    }
}

impl Email {
    fn letter(&self, smtp: &Smtp, post: &Post<'_>) -> Result<lettre::Message, Failure> {
        let from: Mailbox = smtp.from.parse().map_err(refused)?;
        let text = post.wording.text(MOST_LISTED);
        let part = |kind, body: String| {
            SinglePart::builder().header(kind).header(ContentTransferEncoding::Base64).body(body)
        };
        let parts = MultiPart::alternative()
            .singlepart(part(
                ContentType::TEXT_PLAIN,
                format!("{}\n\n{}\n", text.title, text.plain()),
            ))
            .singlepart(part(ContentType::TEXT_HTML, post.wording.html(MOST_LISTED)));
        let automatic = HeaderName::new_from_ascii_str("Auto-Submitted");
        let builder = lettre::Message::builder()
            .message_id(Some(format!("<{}@{}>", post.delivery.key, from.email.domain())))
            .from(from)
            .to(self.0.parse().map_err(refused)?)
            .subject(text.title)
            .raw_header(HeaderValue::new(automatic, "auto-generated".to_owned()));
        builder.multipart(parts).map_err(refused)
    }
}

impl Smtp {
    pub fn faults(&self) -> Vec<Fault> {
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
        failed.map(|(_, key, message, hint)| Fault::new(key, message, hint)).collect()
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
        post: &Post<'_>,
    ) -> Result<AsyncSmtpTransport<Tokio1Executor>, Failure> {
        let (tls, usual_port) = match self.security() {
            Security::Starttls => (Tls::Required(self.trust(post)?), 587),
            Security::Implicit => (Tls::Wrapper(self.trust(post)?), 465),
            Security::None => (Tls::None, 25),
        };
        let mut builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&self.host)
            .port(self.port.unwrap_or(usual_port))
            .tls(tls);
        if let (Some(username), Some(password)) = (&self.username, &self.password) {
            let mut secret = post.secret(password)?;
            if let Some(oauth2) = &self.oauth2 {
                let token = oauth2.access_token(post.client()?, &secret).await.map_err(passing)?;
                secret = token.expose().to_owned();
                post.hide(&secret);
                builder = builder.authentication(vec![Mechanism::Xoauth2]);
            }
            builder = builder.credentials(Credentials::new(username.clone(), secret));
        }
        Ok(builder.build())
    }

    fn trust(&self, post: &Post<'_>) -> Result<TlsParameters, Failure> {
        let mut builder = TlsParameters::builder(self.host.clone());
        if let Some(path) = &self.ca_file {
            let unreadable = |error| passing(format!("cannot read {}: {error}", path.display()));
            let pem = std::fs::read(post.path(path)).map_err(unreadable)?;
            builder = builder.add_root_certificate(Certificate::from_pem(&pem).map_err(passing)?);
        }
        builder.build_rustls().map_err(passing)
    }
}

fn refused(cause: impl ToString) -> Failure {
    Failure::Refused(cause.to_string())
}

fn passing(cause: impl ToString) -> Failure {
    Failure::Passing(cause.to_string())
}
