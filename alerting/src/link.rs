//! Signed links, by which the reader of a message acknowledges its alerts without signing in.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit as _, Mac as _};
use landfall_connections::Secret;
use landfall_model::time::{Millis, Moment};
use sha2::Sha256;

const LIFETIME: Millis = Millis::days(7);
const SIGNATURE_BYTES: usize = 16;

/// The installation's key for links.
#[derive(Clone, Debug)]
pub struct LinkKey(Secret);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadLink {
    #[error("this link is incomplete, or was not made by this Landfall")]
    Unsigned,
    #[error("this link has expired")]
    Expired,
}

impl LinkKey {
    pub fn new(key: String) -> Self {
        Self(Secret::new(key))
    }

    /// Returns a token for one delivery, valid for a week from `made`.
    pub fn sign(&self, delivery: &str, made: Moment) -> String {
        let claim = format!("{delivery}.{:x}", (made + LIFETIME).0 / 1000);
        let signature = self.mac(&claim).finalize().into_bytes();
        format!("{claim}.{}", URL_SAFE_NO_PAD.encode(&signature[..SIGNATURE_BYTES]))
    }

    /// Verifies a token, and returns its delivery's key.
    pub fn verify<'a>(&self, token: &'a str, now: Moment) -> Result<&'a str, BadLink> {
        let signed = || {
            let (claim, signature) = token.rsplit_once('.')?;
            let signature: [u8; SIGNATURE_BYTES] =
                URL_SAFE_NO_PAD.decode(signature).ok()?.try_into().ok()?;
            self.mac(claim).verify_truncated_left(&signature).ok()?;
            let (delivery, expiry) = claim.rsplit_once('.')?;
            Some((delivery, i64::from_str_radix(expiry, 16).ok()?))
        };
        let (delivery, expiry) = signed().ok_or(BadLink::Unsigned)?;
        if now.0 / 1000 < expiry { Ok(delivery) } else { Err(BadLink::Expired) }
    }

    fn mac(&self, claim: &str) -> Hmac<Sha256> {
        hmac_of(self.0.expose(), claim)
    }
}

pub(crate) fn hmac_of(key: &str, message: &str) -> Hmac<Sha256> {
    Hmac::new_from_slice(key.as_bytes()).expect("HMAC takes any key").chain_update(message)
}
