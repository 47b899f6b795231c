//! Applies a request with an `Idempotency-Key` at most once, and replays its reply to repeats.
//!
//! The key is claimed in the store before the use case runs, which orders duplicates across nodes.

use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use landfall_engine::now;
use landfall_model::time::Millis;
use landfall_store::{KeyedRequest, digest};

use crate::access::policy::{Effect, Needs};
use crate::access::{RequiredRole, random_hex};
use crate::{AppError, Call, Context, ErrorKind, Result};

pub const IDEMPOTENCY_HEADER: &str = "Idempotency-Key";
const MAX_KEY_BYTES: usize = 255;
/// How long a repeat waits for the reply, counted from the start of the first request.
const REPLY_TIMEOUT: Millis = Millis::minutes(2);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub fn new_idempotency_key() -> String {
    random_hex::<16>()
}

pub struct IdempotencyKey {
    id: String,
    request: String,
    cipher: RandomizedNonceKey,
}

impl IdempotencyKey {
    /// Returns the key of an authenticated change, if it has one. `target` is the method and URL.
    pub async fn of<R: Needs, E: Effect>(
        call: &Call<R, E>,
        key: Option<&str>,
        target: String,
        body: impl AsRef<[u8]> + Send + 'static,
    ) -> Result<Option<Self>> {
        if key.is_none() || !E::IS_CHANGE || R::ROLE == RequiredRole::Nothing {
            return Ok(None);
        }
        let key = key.filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()));
        let key = key.ok_or_else(|| {
            AppError::invalid(format!(
                "{IDEMPOTENCY_HEADER} must be 1 to {MAX_KEY_BYTES} ASCII characters"
            ))
        })?;
        // The store never holds the caller's credential. So whoever reads the store can neither
        // decrypt a new token, nor test guesses at a password against the request's digest.
        let secret = if E::HAS_SECRET { call.client.credential()?.1 } else { "" };
        let scope = call.caller.token.as_ref().unwrap_or(&call.caller.name);
        let body = tokio::task::spawn_blocking(move || digest(body.as_ref())).await;
        let request = format!("{target} {}", body.map_err(AppError::internal)?);
        let derive =
            |fields: &[&str]| digest([&[scope, key], fields].concat().join("\n").as_bytes());
        let cipher_key = hex::decode(derive(&["reply", secret])).map_err(AppError::internal)?;
        Ok(Some(Self {
            id: derive(&["id"]),
            request: derive(&["request", secret, &request]),
            cipher: RandomizedNonceKey::new(&AES_256_GCM, &cipher_key)
                .map_err(AppError::internal)?,
        }))
    }

    /// Claims a new key for this request. For a used key, returns the first status and reply.
    pub async fn claim(&self, call: &Context) -> Result<Option<(u16, Vec<u8>)>> {
        let store = call.store();
        loop {
            match store.keyed_request(&self.id).await? {
                None if store.claim_idempotency_key(&self.id, &self.request, now()).await? => {
                    return Ok(None);
                }
                None => {}
                Some(first) if first.request != self.request => {
                    let message = format!("this {IDEMPOTENCY_HEADER} was used for another request");
                    return Err(AppError::new(ErrorKind::KeyReused, message));
                }
                Some(KeyedRequest { status: Some(status), reply: Some(reply), .. }) => {
                    let unreadable = || AppError::internal("the stored reply cannot be read");
                    let reply = self.decrypt(reply).ok_or_else(unreadable)?;
                    call.audit_detail(
                        "a repeat of an earlier request, which changed nothing".into(),
                    );
                    return Ok(Some((status, reply)));
                }
                Some(first) if now() - first.created_at > REPLY_TIMEOUT => {
                    let message = format!(
                        "the first request with this {IDEMPOTENCY_HEADER} has not been answered, and \
                         may have been applied; look before you repeat it with a new key"
                    );
                    return Err(AppError::new(ErrorKind::OutcomeUnknown, message));
                }
                Some(_) => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Stores the reply. A failure here does not fail the request, since the change is made.
    pub async fn record(&self, call: &Context, status: u16, mut reply: Vec<u8>) {
        let Ok(nonce) = self.cipher.seal_in_place_append_tag(Aad::empty(), &mut reply) else {
            return warn_unstored(call, "it could not be encrypted");
        };
        let sealed = [&nonce.as_ref()[..], &reply].concat();
        let stored = call.store().answer_keyed_request(&self.id, status, sealed).await;
        stored.unwrap_or_else(|error| warn_unstored(call, error));
    }

    /// Stores the error as the reply, or frees the key if the request changed nothing.
    pub async fn record_error(&self, call: &Context, error: AppError) -> AppError {
        let error = call.report(error);
        if error.kind.status() < 500 || error.was_withdrawn {
            let released = call.store().release_idempotency_key(&self.id).await;
            released.unwrap_or_else(|error| warn_unstored(call, error));
        } else {
            let reply = serde_json::to_vec(&error.reply()).unwrap_or_default();
            self.record(call, error.kind.status(), reply).await;
        }
        error
    }

    fn decrypt(&self, mut reply: Vec<u8>) -> Option<Vec<u8>> {
        let (nonce, sealed) = reply.split_at_mut_checked(NONCE_LEN)?;
        let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
        Some(self.cipher.open_in_place(nonce, Aad::empty(), sealed).ok()?.to_vec())
    }
}

fn warn_unstored(call: &Context, cause: impl std::fmt::Display) {
    call.warn(&format!("the reply for an {IDEMPOTENCY_HEADER} was not stored: {cause}"));
}
