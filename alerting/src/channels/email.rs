//! Email, as HTML with a plain-text alternative.
//!
//! Bodies are base64 and subjects have no control characters, so that task log text cannot inject
//! SMTP commands or headers.

use std::num::NonZeroU32;

use landfall_connections::{PASSWORD_LOGIN_DISABLED, SecretSource};
use lettre::message::header::{ContentTransferEncoding, ContentType, HeaderName, HeaderValue};
use lettre::message::{Mailbox, MultiPart, SinglePart};
use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::{Certificate, Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport as _, Tokio1Executor};
use schemars::JsonSchema;
use serde::Deserialize;

use super::smtp::{ADDRESS_HINT, Security, Smtp};
use super::{ChannelBackend, Failure, RateLimit, SendContext, SettingError};

/// How many alerts, or rows of a report's section, are listed.
const MAX_LISTED: usize = 60;

/// An email address.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Email(String);

impl ChannelBackend for Email {
    fn destination(&self, smtp: Option<&Smtp>) -> String {
        smtp.map(|smtp| smtp.host.clone()).unwrap_or_default()
    }

    fn limits(&self, smtp: Option<&Smtp>) -> Vec<RateLimit> {
        let limit = smtp.and_then(|smtp| smtp.per_minute);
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
        let smtp = context.smtp.ok_or_else(|| refused("there is no `alerting.smtp`"))?;
        let email = self.build_email(smtp, context)?;
        smtp.transport(context).await?.send(email).await.map(drop).map_err(|error| {
            let (status, advice) = PASSWORD_LOGIN_DISABLED;
            if error.to_string().contains(status) {
                return transient(format!("{advice}; {error}"));
            }
            // A login failure (53x) is not about this message and can be fixed, so retry.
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
            let pem = landfall_connections::read_pem(&context.path(path)).map_err(unreadable)?;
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
