//! The signed webhook that starts a workflow. Calls are signed as Standard Webhooks specifies.

use aws_lc_rs::hmac::{self, HMAC_SHA256, Key};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use landfall_engine::{Actor, Command, Reply, now};
use landfall_model::event::EventKind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::policy::{Anyone, WritesPrivately};
use crate::{AppError, Call, Result};

/// Tasks get the body in a variable, which Linux limits to 128 KiB.
pub const MAX_WEBHOOK_BYTES: usize = 64 << 10;
const MAX_ID_BYTES: usize = 200;
/// A delivery's id is remembered for at least a day, so an older call cannot be replayed either.
const MAX_SKEW_SECONDS: u64 = 300;

/// A request, with the values of its `webhook-` headers. A missing one is empty.
pub struct WebhookCall<'a> {
    pub id: &'a str,
    pub timestamp: &'a str,
    pub signatures: &'a str,
    pub body: &'a [u8],
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct WebhookReceipt {
    /// Whether a call with this id was accepted before. It then starts nothing.
    pub duplicate: bool,
    /// The run that it started. Null for a duplicate, and while the event waits to be gathered.
    pub run: Option<i64>,
}

pub async fn call_webhook(
    call: &Call<Anyone, WritesPrivately>,
    workflow: String,
    request: WebhookCall<'_>,
) -> Result<WebhookReceipt> {
    call.require_database().await?;
    call.refresh().await;
    let project = call.project();
    let source =
        project.as_ref().and_then(|own| own.details.get(&workflow)?.webhook_secret.as_ref());
    let folder = &call.engine().settings().project_folder;
    let key = source.map(|source| match source.read(folder) {
        Ok(secret) => {
            signing_key(secret.expose()).ok_or_else(|| "it is empty or is not base64".to_owned())
        }
        Err(error) => Err(error.to_string()),
    });
    let key = key.transpose().map_err(|cause| {
        call.warn(&format!("the webhook of `{workflow}` has no usable secret: {cause}"));
        AppError::unavailable("the webhook's secret cannot be used; see the service's log")
    })?;
    // An unknown workflow gets the same answer, so that no stranger learns the project's names.
    if !key.is_some_and(|key| request.is_signed_with(&key)) {
        return Err(AppError::unauthenticated(
            "webhook-signature does not match, or this workflow has no webhook; send `v1,` and the \
             base64 HMAC-SHA256 of webhook-id, webhook-timestamp and the body, joined by `.`",
        ));
    }
    call.audit_actor("@webhook".to_owned());
    let seconds = request.timestamp.parse::<i64>().ok();
    if seconds.is_none_or(|seconds| seconds.abs_diff(now().0 / 1000) > MAX_SKEW_SECONDS) {
        return Err(AppError::unauthenticated(
            "webhook-timestamp must be in seconds since 1970, and within 5 minutes of now",
        ));
    }
    // With a `.` in the id, the signed text could be split in another way.
    if !(1..=MAX_ID_BYTES).contains(&request.id.len()) || request.id.contains('.') {
        return Err(AppError::invalid("webhook-id must have 1 to 200 characters, and no `.`"));
    }
    let body = str::from_utf8(request.body).ok().filter(|text| !text.contains('\0'));
    let body = body.ok_or_else(|| AppError::invalid("the body must be UTF-8 text, without NUL"))?;
    let digest = landfall_store::digest(format!("webhook\n{}", request.id).as_bytes());
    let event = EventKind::Webhook { id: request.id.to_owned(), body: body.to_owned() };
    let command = Command::Receive { workflow, events: vec![(digest, event)] };
    let reply = call.engine().submit(Actor::unrestricted("@webhook"), command).await?;
    let Reply::Received { accepted, run } = reply else { return Err(AppError::unexpected(reply)) };
    run.inspect(|run| call.audit_detail(format!("run {run}")));
    Ok(WebhookReceipt { duplicate: accepted == 0, run: run.map(|run| run.0) })
}

/// `None` for an empty secret, with which anyone could sign.
fn signing_key(secret: &str) -> Option<Key> {
    let bytes = match secret.strip_prefix("whsec_") {
        Some(encoded) => STANDARD.decode(encoded).ok()?,
        None => secret.as_bytes().to_vec(),
    };
    (!bytes.trim_ascii().is_empty()).then(|| Key::new(HMAC_SHA256, &bytes))
}

impl WebhookCall<'_> {
    /// Compares in constant time. A sender gives several signatures while it changes its secret.
    fn is_signed_with(&self, key: &Key) -> bool {
        let signed = [self.id.as_bytes(), self.timestamp.as_bytes(), self.body].join(&b'.');
        let signatures = self.signatures.split(' ').take(8);
        let mut tags =
            signatures.filter_map(|text| STANDARD.decode(text.strip_prefix("v1,")?).ok());
        tags.any(|tag| hmac::verify(key, &signed, &tag).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_of_standard_webhooks_is_accepted_only_as_it_is() {
        let key = signing_key("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
        let genuine = WebhookCall {
            id: "msg_p5jXN8AQM9LWM0D4loKWxJek",
            timestamp: "1614265330",
            signatures: "v1,b2xk v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
            body: br#"{"test": 2432232314}"#,
        };
        assert!(genuine.is_signed_with(&key));
        for changed in [
            WebhookCall { id: "msg_other", ..genuine },
            WebhookCall { timestamp: "1614265331", ..genuine },
            WebhookCall { body: b"{}", ..genuine },
            WebhookCall { signatures: "v1,g0hM9SsE", ..genuine },
            WebhookCall { signatures: "v1,", ..genuine },
        ] {
            assert!(!changed.is_signed_with(&key));
        }
        assert!(["", " ", "whsec_", "whsec_?"].map(signing_key).iter().all(Option::is_none));
    }
}
