//! Authenticates a caller by a bearer token or a session cookie.

use std::net::IpAddr;

use landfall_connections::Secret;
use landfall_engine::{Actor, Owners, now};
use landfall_model::time::Millis;
use landfall_store::{Provider, Token, TokenKind, digest};

use super::random::random_hex;
use super::{Role, Roles};
use crate::App;
use crate::error::{AppError, Result};

pub const SESSION_COOKIE: &str = "landfall_session";

/// Holds the secret of the OpenID Connect logins that a client has started.
pub const LOGIN_COOKIE: &str = "landfall_login";

const SESSION_ENDED: &str = "the session has ended; log in again";

/// A change that is authorised by a cookie must repeat the session's `csrf_token` here.
pub const CSRF_HEADER: &str = "X-CSRF-Token";

/// A token's last use is written no more often than this.
const LAST_USED_RESOLUTION: Millis = Millis::minutes(10);

/// Where a request came from, and the credentials that it sent. Nothing here is checked yet.
#[derive(Clone)]
pub struct Client {
    pub address: IpAddr,
    /// `Bearer TOKEN`.
    pub authorization: Option<Vec<u8>>,
    /// The value of the session cookie.
    pub session: Option<String>,
    pub csrf_token: Option<Vec<u8>>,
}

/// An authenticated client.
#[derive(Clone, Debug, Default)]
pub(crate) struct Caller {
    /// A user's name, `token:NAME` for a service's token, or `@NAME` for one that is not stored.
    pub name: String,
    pub user: Option<String>,
    pub provider: Option<Provider>,
    pub roles: Roles,
    /// The id of the stored token or session.
    pub token: Option<String>,
    /// Set only for sessions.
    pub csrf_token: Option<String>,
}

impl Caller {
    pub async fn authenticate(app: &App, client: &Client) -> Result<Self> {
        let (kind, secret) = client.credential()?;
        let secret_digest = digest(secret.as_bytes());
        if let Some(name) = app.admin_with(&secret_digest).filter(|_| kind == TokenKind::Api) {
            let (name, roles) = (format!("@{name}"), Roles(vec![Role::Admin]));
            return Ok(Self { name, roles, ..Self::default() });
        }
        let outage = app.require_database().await;
        outage.map_err(|_| {
            AppError::unavailable("the database is unavailable; see the service's log")
        })?;
        let (store, now) = (app.store(), now());
        let found =
            store.token_with_digest(&secret_digest).await?.filter(|token| token.kind == kind);
        let reject = |reason: &str| match kind {
            TokenKind::Api => AppError::unauthenticated(format!("the token {reason}")),
            TokenKind::Session => AppError::unauthenticated(SESSION_ENDED),
        };
        let token = found.ok_or_else(|| reject("is not known"))?;
        if token.revoked_at.is_some() {
            return Err(reject(&format!("{} has been revoked", token.id)));
        }
        if token.expires_at.is_some_and(|expiry| expiry <= now) {
            return Err(reject(&format!("{} has expired", token.id)));
        }
        let (mut roles, mut provider) = (Roles::stored(&token.roles), None);
        if let Some(name) = &token.user_name {
            let user = store.user(name).await?.ok_or_else(|| reject("is not known"))?;
            if user.is_suspended(now) {
                return Err(reject(&format!(
                    "is suspended until the identity provider confirms `{name}` again, or they log in"
                )));
            }
            provider = user.provider;
            roles = match kind {
                TokenKind::Api => roles.intersection(&Roles::stored(&user.roles)),
                TokenKind::Session => Roles::stored(&user.roles),
            };
        }
        if kind == TokenKind::Api
            && token.last_used_at.is_none_or(|at| now - at > LAST_USED_RESOLUTION)
        {
            // In the background, because reads must still work when the disk is full.
            let (store, id) = (store.clone(), token.id.clone());
            tokio::spawn(async move { store.record_token_use(&id, now).await });
        }
        Ok(Self {
            name: token.user_name.clone().unwrap_or_else(|| format!("token:{}", token.name)),
            user: token.user_name,
            provider,
            roles,
            token: Some(token.id),
            csrf_token: (kind == TokenKind::Session).then(|| csrf_token(secret)),
        })
    }

    /// Returns the caller as an actor for running or stopping tasks.
    pub fn operator(&self) -> Actor {
        self.actor(Role::Operator)
    }

    /// Returns the caller as an actor for changing definitions.
    pub fn publisher(&self) -> Actor {
        self.actor(Role::Publisher)
    }

    fn actor(&self, role: fn(Option<String>) -> Role) -> Actor {
        let named = self.roles.0.iter().filter_map(|held| match held {
            Role::Operator(owner) | Role::Publisher(owner) if *held == role(owner.clone()) => {
                owner.clone()
            }
            _ => None,
        });
        let all = self.roles.allow(&role(None));
        let owners = if all { Owners::All } else { Owners::Only(named.collect()) };
        Actor { name: self.name.clone(), owners }
    }

    /// Checks the CSRF token, which another site cannot read although it can send the cookie.
    pub fn check_csrf(&self, client: &Client) -> Result<()> {
        let Some(expected) = &self.csrf_token else { return Ok(()) };
        match &client.csrf_token {
            Some(given) if digest(given) == digest(expected.as_bytes()) => Ok(()),
            _ => Err(AppError::forbidden(format!(
                "a change made with a session needs its `csrf_token` in the {CSRF_HEADER} header"
            ))),
        }
    }
}

impl Client {
    pub(crate) fn credential(&self) -> Result<(TokenKind, &str)> {
        let Some(authorization) = &self.authorization else {
            // A browser drops the cookie when it expires, but the page still sends its CSRF token.
            let missing = AppError::unauthenticated(match self.csrf_token {
                Some(_) => SESSION_ENDED,
                None => "send `Authorization: Bearer TOKEN`, or log in",
            });
            return Ok((TokenKind::Session, self.session.as_deref().ok_or(missing)?));
        };
        match str::from_utf8(authorization).ok().and_then(|text| text.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                Ok((TokenKind::Api, token.trim()))
            }
            _ => Err(AppError::unauthenticated("the Authorization header must be `Bearer TOKEN`")),
        }
    }
}

pub(crate) fn csrf_token(session_secret: &str) -> String {
    digest(format!("csrf {session_secret}").as_bytes())
}

/// Creates a token without user, roles or expiry, and its secret, which is shown once.
pub(crate) fn new_token(kind: TokenKind, name: String, created_by: String) -> (Token, Secret) {
    let secret = new_secret();
    let token = Token {
        id: random_hex::<6>(),
        digest: digest(secret.expose().as_bytes()),
        kind,
        name,
        user_name: None,
        roles: Vec::new(),
        created_at: now(),
        created_by,
        expires_at: None,
        revoked_at: None,
        last_used_at: None,
    };
    (token, secret)
}

/// Generates 256 random bits, so a plain digest is safe to store. The prefix helps secret scanners.
pub fn new_secret() -> Secret {
    Secret::new(format!("lf_{}", random_hex::<32>()))
}

/// Whether the text has the form of a [`new_secret`].
pub(crate) fn is_secret(text: &str) -> bool {
    text.strip_prefix("lf_")
        .is_some_and(|digits| hex::decode_to_slice(digits, &mut [0; 32]).is_ok())
}
