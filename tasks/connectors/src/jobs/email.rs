//! Builds and sends the message. Every part is base64, so its content cannot inject SMTP commands.

use landfall_connections::{OAuth2, PASSWORD_LOGIN_DISABLED, Secret, Target};
use landfall_spec::JobReport;
use landfall_spec::tasks::email::{EmailJob, WhenEmpty, mailbox};
use lettre::message::header::{ContentTransferEncoding, ContentType};
use lettre::message::{Attachment, Body, MessageBuilder, MultiPart, SinglePart};
use lettre::transport::smtp::AsyncSmtpTransportBuilder;
use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::{Certificate, Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport as _, Message, Tokio1Executor};

use super::email_table::{Table, escape};
use crate::transfer::visit_rows;
use crate::{JobContext, Result};

pub async fn run(job: &EmailJob, context: &JobContext, report: &mut JobReport) -> Result<()> {
    // Parse addresses first, so that an invalid one does not waste a query.
    let mut builder = Message::builder().message_id(None).subject(&job.subject);
    builder = builder.from(mailbox(job.server.settings.from.as_deref().unwrap_or_default())?);
    for (addresses, add) in
        job.recipients.iter().zip([MessageBuilder::to, MessageBuilder::cc, MessageBuilder::bcc])
    {
        builder = addresses.iter().try_fold(builder, |builder, address| {
            mailbox(address).map(|parsed| add(builder, parsed))
        })?;
    }
    let transport = transport(&job.server)?;
    let mut table = None;
    if let Some(source) = &job.source {
        let table = table.insert(Table::new(job.show_rows, job.attachment.as_deref())?);
        let columns = visit_rows(source, context, |columns, row| table.add(columns, row)).await?;
        table.set_columns(&columns)?;
        report.rows = Some(table.count);
        match job.when_empty {
            WhenEmpty::Fail if table.count == 0 => {
                return Err("the query gave no row".to_owned());
            }
            WhenEmpty::Skip if table.count == 0 => {
                println!("the query gave no row, so nothing is sent");
                report.record_counts(Some(0), Some(0));
                return Ok(());
            }
            _ => {}
        }
    }
    let message = builder.multipart(parts(job, table)?).map_err(|error| error.to_string())?;
    let (size, count) = (message.formatted().len() as u64, message.envelope().to().len());
    // Log in last, since an access token could expire during a long query.
    let sent = log_in(transport, &job.server).await?.send(message).await;
    sent.map_err(|error| {
        let cause = format!("`{}` did not take the message: {error}", job.server.name);
        let (status, advice) = PASSWORD_LOGIN_DISABLED;
        if cause.contains(status) { format!("{cause}; {advice}") } else { cause }
    })?;
    println!("the message is sent; recipients: {count}, bytes: {size}");
    report.record_counts(report.rows, Some(size));
    Ok(())
}

fn parts(job: &EmailJob, table: Option<Table>) -> Result<MultiPart> {
    let part = |kind, body: String| {
        SinglePart::builder().header(kind).header(ContentTransferEncoding::Base64).body(body)
    };
    let (plain, html) =
        table.as_ref().map(|table| (table.plain(), table.html())).unwrap_or_default();
    let html = format!(
        "<!DOCTYPE html><html><body style=\"font: 14px sans-serif\"><p>{}</p>{html}</body></html>",
        escape(job.text.trim())
    );
    let text = MultiPart::alternative()
        .singlepart(part(ContentType::TEXT_PLAIN, format!("{}\n\n{plain}", job.text.trim())))
        .singlepart(part(ContentType::TEXT_HTML, html));
    let (Some(name), Some(table)) = (&job.attachment, table) else { return Ok(text) };
    let (kind, bytes) = table.into_attachment()?;
    let body = Body::new_with_encoding(bytes, ContentTransferEncoding::Base64)
        .map_err(|_| "cannot encode the attachment")?;
    let kind = ContentType::parse(kind).map_err(|error| error.to_string())?;
    let attachment = Attachment::new(name.replace(['/', '\\'], "_")).body(body, kind);
    Ok(MultiPart::mixed().multipart(text).singlepart(attachment))
}

/// `smtp:` insists on STARTTLS unless its URL says `tls=none`, and `smtps:` is TLS from the start.
fn transport(server: &Target) -> Result<AsyncSmtpTransportBuilder> {
    let (address, name) = (server.address()?, &server.name);
    let host = address.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let mut tls_parameters = TlsParameters::builder(host.to_owned());
    if let Some(pem) = server.certificates()? {
        tls_parameters = tls_parameters
            .add_root_certificate(Certificate::from_pem(&pem).map_err(|error| error.to_string())?);
    }
    let tls_parameters = tls_parameters.build_rustls().map_err(|error| error.to_string())?;
    let (tls, default_port) = match (server.scheme(), server.option("tls").as_deref()) {
        ("smtps", None) => (Tls::Wrapper(tls_parameters), 465),
        (_, None) => (Tls::Required(tls_parameters), 587),
        ("smtp", Some("none")) if server.password.is_none() => (Tls::None, 25),
        _ => return Err(format!("`{name}` may say `tls=none` only with `smtp:` and no password")),
    };
    let builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(host);
    if server.password.is_some() && server.user().is_none() {
        return Err(format!("`{name}` has a password, and no user in its URL"));
    }
    Ok(builder.port(address.port().unwrap_or(default_port)).tls(tls))
}

async fn log_in(
    builder: AsyncSmtpTransportBuilder,
    server: &Target,
) -> Result<AsyncSmtpTransport<Tokio1Executor>> {
    let Some((user, password)) = server.user().zip(server.password.clone()) else {
        return Ok(builder.build());
    };
    let (builder, secret) = match &server.settings.oauth2 {
        Some(oauth2) => (
            builder.authentication(vec![Mechanism::Xoauth2]),
            access_token(oauth2, &password).await?,
        ),
        None => (builder, password),
    };
    Ok(builder.credentials(Credentials::new(user, secret.expose().into())).build())
}

async fn access_token(oauth2: &OAuth2, client_secret: &Secret) -> Result<Secret> {
    let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    let client = client.timeout(std::time::Duration::from_secs(60)).build();
    oauth2.access_token(&client.map_err(|error| error.to_string())?, client_secret.expose()).await
}
