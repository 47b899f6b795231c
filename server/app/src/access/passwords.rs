//! Password hashing and verification, with rate limits on failed logins.

use std::net::IpAddr;
use std::time::Duration;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher as _, PasswordVerifier as _};
use landfall_engine::now;
use landfall_model::time::{Millis, Moment};
use landfall_store::{LoginFailure, Store, User, digest};
use serde::{Deserialize, Deserializer, Serialize};
use tokio::sync::{Mutex, MutexGuard};
use utoipa::ToSchema;

use crate::error::{AppError, ErrorKind, Result};

/// The window in which failed logins are counted.
const WINDOW: Millis = Millis::minutes(15);
const MAX_FAILURES_PER_NAME_AND_ADDRESS: usize = 5;
/// Higher than the limit per address and name, so that one address cannot lock a user out.
const MAX_FAILURES_PER_NAME: usize = 25;
const MAX_FAILURES_PER_ADDRESS: usize = 50;

const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// A password. A new one must have 10 to 1,000 characters.
#[derive(Clone, Serialize, ToSchema)]
#[schema(format = Password)]
pub struct Password(pub String);

impl Password {
    /// Returns the hash to store. CPU-intensive.
    pub fn hash(&self) -> Result<String, argon2::password_hash::Error> {
        Ok(Argon2::default().hash_password(self.0.as_bytes())?.to_string())
    }
}

/// serde's own error would quote a password that was sent as a number.
impl<'de> Deserialize<'de> for Password {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => Ok(Self(text)),
            _ => Err(serde::de::Error::custom("a password must be a string")),
        }
    }
}

/// Serialises hashing: each hash takes 19 MiB and a core, and guesses cannot race their counter.
#[derive(Default)]
pub(crate) struct Passwords(Mutex<()>);

impl Passwords {
    pub async fn hash(&self, password: Password) -> Result<String> {
        if !(10..=1000).contains(&password.0.chars().count()) {
            return Err(AppError::invalid("a password must have from 10 to 1,000 characters"));
        }
        let _guard = self.lock().await?;
        let hash = tokio::task::spawn_blocking(move || password.hash());
        hash.await.map_err(AppError::internal)?.map_err(AppError::internal)
    }

    /// Verifies a local user's name and password, and returns the user.
    pub async fn check(
        &self,
        store: &Store,
        name: &str,
        password: Password,
        address: IpAddr,
    ) -> Result<User> {
        let _guard = self.lock().await?;
        let guess = Guess::record(store, name, address).await?;
        let user = store.user(name).await?.filter(|user| user.provider.is_none());
        let checking = move || verify(user, &password);
        let user = tokio::task::spawn_blocking(checking).await.map_err(AppError::internal)?;
        guess.settle(store, user).await
    }

    /// Applies the same limits to a password that a directory verifies. The lock is not held
    /// meanwhile, so a directory that hangs does not keep local users out.
    pub async fn check_elsewhere<T>(
        &self,
        store: &Store,
        name: &str,
        address: IpAddr,
        verification: impl Future<Output = Result<Option<T>>>,
    ) -> Result<T> {
        let guard = self.lock().await?;
        let guess = Guess::record(store, name, address).await?;
        drop(guard);
        let verified = verification.await;
        if verified.is_err() {
            store.remove_login_failure(&guess.failure).await?;
        }
        guess.settle(store, verified?).await
    }

    async fn lock(&self) -> Result<MutexGuard<'_, ()>> {
        let lock = tokio::time::timeout(LOCK_TIMEOUT, self.0.lock()).await;
        lock.map_err(|_| AppError::unavailable("too many logins are waiting; try again"))
    }
}

/// A login that counts as failed until its password is found to be right.
struct Guess {
    failure: LoginFailure,
    /// The refusal for a wrong password, if the address is past its limit.
    lockout: Option<AppError>,
}

impl Guess {
    /// Fails if there have been too many failures.
    async fn record(store: &Store, name: &str, address: IpAddr) -> Result<Self> {
        let may_be_proxy = match address.to_canonical() {
            IpAddr::V4(address) => address.is_loopback() || address.is_private(),
            IpAddr::V6(address) => address.is_loopback() || address.is_unique_local(),
        };
        let (name_digest, address) = (digest(name.as_bytes()), address.to_canonical().to_string());
        let attempt = LoginFailure { name_digest, address, at: now() };
        let LoginFailure { name_digest, address, at } = &attempt;
        let earlier = store.login_failures(name_digest, address, *at - WINDOW).await?;
        let lockout = locked_until(&attempt, &earlier).map(|until| {
            let message = format!("too many failed logins; try again in {}", until - *at);
            let rejection = AppError::new(ErrorKind::TooManyLogins, message);
            AppError { retry_after: Some(until - *at), ..rejection }
        });
        // Everyone may share a proxy's address, so there a name with no failures still gets one try.
        let has_failed = earlier.iter().any(|failure| failure.name_digest == *name_digest);
        if let Some(rejection) = lockout.clone().filter(|_| has_failed || !may_be_proxy) {
            return Err(rejection);
        }
        // Record the failure first, so that a read-only store does not allow unlimited guesses.
        store.add_login_failure(&attempt).await?;
        Ok(Self { failure: attempt, lockout })
    }

    async fn settle<T>(self, store: &Store, verified: Option<T>) -> Result<T> {
        let wrong = AppError::unauthenticated("the user name or password is wrong");
        let verified = verified.ok_or(self.lockout.unwrap_or(wrong))?;
        let LoginFailure { name_digest, address, .. } = &self.failure;
        store.clear_login_failures(name_digest, Some(address)).await?;
        Ok(verified)
    }
}

fn verify(user: Option<User>, password: &Password) -> Option<User> {
    let (argon2, password) = (Argon2::default(), password.0.as_bytes());
    let Some(user) = user else {
        // Hash anyway, so that timing does not reveal which names exist.
        let _ = std::hint::black_box(argon2.hash_password(password));
        return None;
    };
    let hash = PasswordHash::new(&user.password_hash).ok()?;
    argon2.verify_password(password, &hash).is_ok().then_some(user)
}

/// `earlier` is newest first, and within the window.
fn locked_until(attempt: &LoginFailure, earlier: &[LoginFailure]) -> Option<Moment> {
    let limits = [
        (true, true, MAX_FAILURES_PER_NAME_AND_ADDRESS),
        (true, false, MAX_FAILURES_PER_NAME),
        (false, true, MAX_FAILURES_PER_ADDRESS),
    ];
    let ends = limits.into_iter().filter_map(|(by_name, by_address, limit)| {
        let mut counted = earlier.iter().filter(|failure| {
            (!by_name || failure.name_digest == attempt.name_digest)
                && (!by_address || failure.address == attempt.address)
        });
        counted.nth(limit - 1).map(|failure| failure.at + WINDOW)
    });
    ends.max()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(name: i64, address: i64, at: i64) -> LoginFailure {
        LoginFailure { name_digest: name.to_string(), address: address.to_string(), at: Moment(at) }
    }

    #[test]
    fn guesses_are_limited_by_name_by_address_and_by_both() {
        let locked = |count, make: fn(i64) -> LoginFailure| {
            locked_until(&failure(0, 0, 99), &(1..=count).rev().map(make).collect::<Vec<_>>())
        };
        let until = Some(Moment(1) + WINDOW);
        for (limit, make) in [
            (5, (|at| failure(0, 0, at)) as fn(i64) -> LoginFailure),
            (25, |at| failure(0, at, at)),
            (50, |at| failure(at, 0, at)),
        ] {
            assert_eq!((locked(limit - 1, make), locked(limit, make)), (None, until), "{limit}");
        }
    }
}
