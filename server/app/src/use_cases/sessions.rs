//! Logging in and out.

use jiff::tz::TimeZone;
use landfall_connections::Secret;
use landfall_engine::now;
use landfall_model::time::Millis;
use landfall_store::{Token, TokenKind};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::policy::{Anyone, Viewer, Writes, WritesPrivately};
use crate::access::{Caller, Password, csrf_token, new_token};
use crate::{AppError, Call, Result};

pub const SESSION_LENGTH: Millis = Millis::hours(12);

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Login {
    pub user: String,
    pub password: Password,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Identity {
    /// The name shown in the audit log.
    pub name: String,
    pub roles: Vec<String>,
    /// For a session, the value to send in the `X-CSRF-Token` header with each change.
    pub csrf_token: Option<String>,
}

pub struct Session {
    pub identity: Identity,
    /// The value for the session cookie.
    pub secret: Secret,
}

pub async fn log_in(
    call: &Call<Anyone, WritesPrivately>,
    Login { user: name, password }: Login,
) -> Result<Session> {
    let checked = call.passwords.check(call.store(), &name, password, call.client.address).await;
    // An unknown name may be a password, so it stays out of the audit log.
    if let Some(user) = call.store().user(&name).await? {
        call.audit_actor(user.name);
    }
    let user = checked?;
    let (token, secret) = new_token(TokenKind::Session, "login".to_owned(), user.name.clone());
    let (user_name, expires_at) = (Some(user.name.clone()), Some(now() + SESSION_LENGTH));
    call.store().add_token(&Token { user_name, expires_at, ..token }).await?;
    let csrf_token = Some(csrf_token(secret.expose()));
    Ok(Session { identity: Identity { name: user.name, roles: user.roles, csrf_token }, secret })
}

pub async fn log_out(call: &Call<Viewer, Writes>) -> Result<()> {
    let session = call.caller.csrf_token.as_ref().and(call.caller.token.as_ref());
    let session = session.ok_or(AppError::invalid("only a session logs out; revoke a token"))?;
    call.store().revoke_token(session, now()).await?;
    Ok(())
}

pub async fn get_identity(call: &Call<Viewer>) -> Result<Identity> {
    let Caller { name, roles, csrf_token, .. } = call.caller.clone();
    Ok(Identity { name, roles: roles.names(), csrf_token })
}

/// Returns the project's time zone, in which all replies give times.
pub fn time_zone(call: &Call<Viewer>) -> TimeZone {
    call.zone()
}
