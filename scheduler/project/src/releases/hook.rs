//! The push webhook of GitLab or GitHub.
//!
//! A call only makes the service poll its branch now. The payload is not used, so a replay or a
//! push to another branch is harmless.

use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use landfall_connections::Secret;
use sha2::Sha256;
use tokio::sync::Notify;

#[derive(Clone, Debug)]
pub struct PushHook {
    secret: Secret,
    pushes: Arc<Notify>,
}

impl PushHook {
    /// `None` for an empty secret, with which anyone could sign.
    pub fn new(secret: Secret) -> Option<Self> {
        (!secret.expose().trim().is_empty()).then(|| Self { secret, pushes: Arc::default() })
    }

    /// Whether `X-Gitlab-Token` or `X-Hub-Signature-256` proves the secret, in constant time.
    pub fn accept(&self, body: &[u8], token: Option<&[u8]>, signature: Option<&[u8]>) -> bool {
        let secret = self.secret.expose().as_bytes();
        let signed = |bytes: &[u8]| {
            let signer = Hmac::<Sha256>::new_from_slice(secret).expect("any length of key will do");
            signer.chain_update(bytes)
        };
        let signature =
            signature.and_then(|header| hex::decode(header.strip_prefix(b"sha256=")?).ok());
        let is_genuine = token
            .is_some_and(|token| signed(token).finalize() == signed(secret).finalize())
            || signature.is_some_and(|bytes| signed(body).verify_slice(&bytes).is_ok());
        if is_genuine {
            self.pushes.notify_one();
        }
        is_genuine
    }

    /// Waits for an accepted call. Calls that arrive while nobody waits are merged into one.
    pub async fn pushed(&self) {
        self.pushes.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Test case 2 of RFC 4231.
    const SIGNATURE: &str =
        "sha256=5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";

    fn accepts(ending: &str, token: Option<&str>, signature: Option<&str>) -> bool {
        let hook = PushHook::new(Secret::new("Jefe")).unwrap();
        let body = format!("what do ya want {ending}");
        hook.accept(body.as_bytes(), token.map(str::as_bytes), signature.map(str::as_bytes))
    }

    #[test]
    fn only_the_secret_or_a_whole_signature_of_the_body_is_accepted() {
        assert!(accepts("for nothing?", None, Some(SIGNATURE)));
        assert!(accepts("", Some("Jefe"), None));
        assert!(!accepts("for something?", None, Some(SIGNATURE)));
        for wrong in ["", "Jef", "Jefe ", "sha256=", &SIGNATURE[..69], &SIGNATURE[7..]] {
            assert!(!accepts("for nothing?", Some(wrong), Some(wrong)), "{wrong}");
        }
        assert!(!accepts("for nothing?", None, None));
        assert!(PushHook::new(Secret::new(" ")).is_none());
    }
}
