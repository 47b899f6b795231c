//! Applies a request that carries an `Idempotency-Key` at most once, and answers its repeats alike.
//!
//! The key is claimed in the store before the handler runs, which orders duplicates across nodes.

use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use landfall_engine::now;
use landfall_model::time::Millis;
use landfall_store::{KeyedRequest, digest};

use crate::Api;
use crate::access::{Caller, credential, random_hex};
use crate::audit::Detail;
use crate::error::{ApiError, Result};
use crate::guard::RoutePolicy;

pub const IDEMPOTENCY_HEADER: &str = "Idempotency-Key";
const REPLAYED_HEADER: &str = "idempotent-replayed";
const MAX_KEY_BYTES: usize = 255;
/// How long after the first request began a repeat waits for its reply.
const REPLY_TIMEOUT: Millis = Millis::minutes(2);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub fn new_idempotency_key() -> String {
    random_hex::<16>()
}

pub(crate) struct IdempotencyKey {
    id: String,
    request: String,
    cipher: RandomizedNonceKey,
}

impl IdempotencyKey {
    /// Returns the key of an authenticated write request, if it has one.
    pub async fn of(policy: &RoutePolicy, parts: &Parts, body: &Bytes) -> Result<Option<Self>> {
        let (key, caller) =
            (parts.headers.get(IDEMPOTENCY_HEADER), parts.extensions.get::<Caller>());
        let Some((key, caller)) = key.zip(caller).filter(|_| !policy.is_read_only) else {
            return Ok(None);
        };
        let key = key.to_str().ok().filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()));
        let key = key.ok_or_else(|| {
            ApiError::invalid(format!(
                "{IDEMPOTENCY_HEADER} must be 1 to {MAX_KEY_BYTES} ASCII characters"
            ))
        })?;
        // The store never holds the caller's credential. So whoever reads the store can neither
        // decrypt a new token, nor test guesses at a password against the request's digest.
        let has_secret = policy.confidential || policy.has_secret_reply;
        let secret = if has_secret { credential(&parts.headers)?.1 } else { "" };
        let scope = caller.token.as_ref().unwrap_or(&caller.name);
        let body = body.clone();
        let body = tokio::task::spawn_blocking(move || digest(&body)).await;
        let request =
            format!("{} {} {}", parts.method, parts.uri, body.map_err(ApiError::internal)?);
        let derive =
            |fields: &[&str]| digest([&[scope, key], fields].concat().join("\n").as_bytes());
        let cipher_key = hex::decode(derive(&["reply", secret])).map_err(ApiError::internal)?;
        Ok(Some(Self {
            id: derive(&["id"]),
            request: derive(&["request", secret, &request]),
            cipher: RandomizedNonceKey::new(&AES_256_GCM, &cipher_key)
                .map_err(ApiError::internal)?,
        }))
    }

    /// Runs `handler` if the key is new, and otherwise gives the reply that the key has had.
    pub async fn run_once(
        self,
        api: &Api,
        handler: impl Future<Output = Response>,
    ) -> Result<Response> {
        loop {
            match api.store().keyed_request(&self.id).await? {
                None if api
                    .store()
                    .claim_idempotency_key(&self.id, &self.request, now())
                    .await? =>
                {
                    return self.record(api, handler.await).await;
                }
                None => {}
                Some(first) if first.request != self.request => {
                    let message = format!("this {IDEMPOTENCY_HEADER} was used for another request");
                    return Err(ApiError::new(
                        StatusCode::UNPROCESSABLE_ENTITY,
                        "key_reused",
                        message,
                    ));
                }
                Some(KeyedRequest { status: Some(status), reply: Some(reply), .. }) => {
                    let unreadable = || ApiError::internal("the stored reply cannot be read");
                    return self.replay(status, reply).ok_or_else(unreadable);
                }
                Some(first) if now() - first.created_at > REPLY_TIMEOUT => {
                    let message = format!(
                        "the first request with this {IDEMPOTENCY_HEADER} has not been answered, and \
                         may have been applied; look before you repeat it with a new key"
                    );
                    return Err(ApiError::new(StatusCode::CONFLICT, "outcome_unknown", message));
                }
                Some(_) => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Stores the response. A failure here does not fail the request, since the change is made.
    async fn record(&self, api: &Api, response: Response) -> Result<Response> {
        let (head, body) = response.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.map_err(ApiError::internal)?;
        let stored = if head.extensions.get::<ApiError>().is_some_and(ApiError::changed_nothing) {
            api.store().release_idempotency_key(&self.id).await
        } else {
            let mut sealed = body.to_vec();
            let nonce = self.cipher.seal_in_place_append_tag(Aad::empty(), &mut sealed);
            let reply = [&nonce.map_err(ApiError::internal)?.as_ref()[..], &sealed].concat();
            api.store().answer_keyed_request(&self.id, head.status.as_u16(), reply).await
        };
        if let Err(error) = stored {
            api.warn(&format!("the reply for an {IDEMPOTENCY_HEADER} was not stored: {error}"));
        }
        Ok(Response::from_parts(head, body.into()))
    }

    fn replay(&self, status: u16, mut reply: Vec<u8>) -> Option<Response> {
        let (nonce, sealed) = reply.split_at_mut_checked(NONCE_LEN)?;
        let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
        let body = self.cipher.open_in_place(nonce, Aad::empty(), sealed).ok()?.to_vec();
        let response = Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))
            .header(REPLAYED_HEADER, HeaderValue::from_static("true"))
            .extension(Detail("a repeat of an earlier request, which changed nothing".to_owned()));
        response.body(Body::from(body)).ok()
    }
}
