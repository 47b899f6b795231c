//! Logging in and out.

use jiff::tz::TimeZone;
use landfall_connections::Secret;
use landfall_engine::now;
use landfall_model::time::Millis;
use landfall_store::{Provider, Token, TokenKind, User};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::users::check_name;
use crate::access::policy::{Anyone, Viewer, Writes, WritesPrivately};
use crate::access::{
    Account, Caller, LdapLogin, LoginError, Password, UserEvent, UserLog, csrf_token, is_secret,
    new_secret, new_token,
};
use crate::{AppError, Call, Context, Result};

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
    /// `oidc` or `ldap` for a provider's user.
    pub provider: Option<String>,
    pub roles: Vec<String>,
    /// For a session, the value to send in the `X-CSRF-Token` header with each change.
    pub csrf_token: Option<String>,
}

pub struct Session {
    pub identity: Identity,
    /// The value for the session cookie.
    pub secret: Secret,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OidcStart {
    /// Have the login page show the code, and not redeem it, as `landfall login` needs.
    #[serde(default)]
    pub command_line: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct OidcRedirect {
    /// Where to send the browser.
    pub url: String,
    pub state: String,
}

pub struct StartedLogin {
    pub redirect: OidcRedirect,
    /// The value for the login's cookie.
    pub secret: Secret,
}

/// What the provider sent back to the login page.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OidcCode {
    pub code: String,
    pub state: String,
}

/// A local user's password is never sent to the directory, and the directory's never opens them.
pub async fn log_in(
    call: &Call<Anyone, WritesPrivately>,
    Login { user: name, password }: Login,
) -> Result<Session> {
    let (store, address) = (call.store(), call.client.address);
    let known = store.user(&name).await?;
    let is_local = known.as_ref().is_some_and(|user| user.provider.is_none());
    // An unknown name may be a password, so it stays out of the audit log.
    known.into_iter().for_each(|user| call.audit_actor(user.name));
    let Some(directory) = call.settings.sso.ldap.as_ref().filter(|_| !is_local) else {
        let user = call.passwords.check(store, &name, password, address).await?;
        return open_session(call, user).await;
    };
    let name = name.to_lowercase();
    let verification = async {
        if check_name(&name).is_err() {
            return Ok(None);
        }
        let login = directory.log_in(&name, &password.0).await;
        Ok(match login.map_err(|cause| unavailable(call, &cause))? {
            LdapLogin::Accepted(account) => Some(account),
            LdapLogin::WrongPassword => None,
            LdapLogin::NoEntry => {
                call.warn(
                    "an ldap login was refused: no entry under `user_base` matched the name, by \
                     `name_attribute` and `user_filter`",
                );
                None
            }
        })
    };
    let account = call.passwords.check_elsewhere(store, &name, address, verification).await?;
    admit(call, Provider::Ldap, account).await
}

pub async fn start_oidc_login(
    call: &Call<Anyone>,
    OidcStart { command_line }: OidcStart,
    cookie: Option<String>,
) -> Result<StartedLogin> {
    let oidc = call.settings.sso.oidc.as_ref().ok_or_else(no_oidc)?;
    // A new secret would fail a login that another tab has started.
    let secret = cookie.filter(|secret| is_secret(secret)).map_or_else(new_secret, Secret::new);
    let started = oidc.start(secret.expose(), command_line).await;
    let [url, state] = started.map_err(|cause| unavailable(call, &cause))?;
    Ok(StartedLogin { redirect: OidcRedirect { url, state }, secret })
}

pub async fn finish_oidc_login(
    call: &Call<Anyone, WritesPrivately>,
    OidcCode { code, state }: OidcCode,
    cookie: Option<String>,
) -> Result<Session> {
    let oidc = call.settings.sso.oidc.as_ref().ok_or_else(no_oidc)?;
    let secret = cookie.filter(|secret| !secret.is_empty()).ok_or_else(|| {
        let page = oidc.redirect_url.as_str();
        AppError::unauthenticated(format!("the login has expired, or was not started at {page}"))
    })?;
    let account = oidc.finish(&secret, &state, code).await.map_err(|error| match error {
        LoginError::Refused(cause) => {
            AppError::unauthenticated(format!("the provider's answer was refused: {cause}"))
        }
        LoginError::Unavailable(cause) => unavailable(call, &cause),
    })?;
    let (name, is_checkable) = (account.name.clone(), account.refresh_token.is_some());
    let session = admit(call, Provider::Oidc, account).await?;
    if !is_checkable {
        call.warn(&format!(
            "the provider gave no refresh token for `{name}`, so their access may end after {}; \
             allow the scope offline_access",
            call.settings.sso.valid_for
        ));
    }
    Ok(session)
}

/// Stores what the provider said of the user, and logs them in if one of their groups has a role.
async fn admit(call: &Context, provider: Provider, account: Account) -> Result<Session> {
    let (sso, store, now) = (&call.settings.sso, call.store(), now());
    let Account { name, subject, groups, refresh_token } = account;
    let roles = sso.roles(provider, &groups);
    let log = UserLog { provider, engine: call.settings.engine.clone(), log: call.settings.log };
    if roles.is_empty() {
        let reason = groups.why_no_role();
        log.line(&format!("the {provider} login of `{name}` was refused: {reason}"));
        let refused =
            store.record_provider_refusal(provider, &subject, refresh_token.as_deref(), now);
        if let Some(name) = refused.await? {
            store.end_sessions(&name).await?;
            log.record(&name, UserEvent::Refused { reason, remove_after: sso.remove_after })
                .await?;
        }
        let message =
            format!("none of the groups of `{name}` has a role in Landfall; ask an admin");
        return Err(AppError::forbidden(message));
    }
    check_name(&name).map_err(|error| {
        let advice = match provider {
            Provider::Oidc => "; an admin can choose another claim with `name_claim`",
            Provider::Ldap => "",
        };
        AppError::forbidden(format!("`{name}` cannot be a user here; {}{advice}", error.message))
    })?;
    let earlier = store.provider_user(provider, &subject).await?;
    let user = User {
        provider: Some(provider),
        subject: Some(subject),
        valid_until: Some(now + sso.valid_for),
        ..User::local(name, String::new(), roles, now, format!("@{provider}"))
    };
    let stored =
        store.record_provider_login(&user, refresh_token.as_deref(), now + sso.check_every);
    let name = stored.await?.ok_or_else(|| {
        let name = &user.name;
        AppError::forbidden(format!("the name `{name}` belongs to another user; ask an admin"))
    })?;
    if earlier.is_some_and(|user| user.is_suspended(now)) {
        log.record(&name, UserEvent::Restored(user.roles.clone())).await?;
    }
    call.audit_actor(name.clone());
    call.audit_detail(format!("through {provider}, with {}", user.roles.join(", ")));
    open_session(call, User { name, ..user }).await
}

async fn open_session(call: &Context, User { name, roles, provider, .. }: User) -> Result<Session> {
    let (token, secret) = new_token(TokenKind::Session, "login".to_owned(), name.clone());
    let (user_name, expires_at) = (Some(name.clone()), Some(now() + SESSION_LENGTH));
    call.store().add_token(&Token { user_name, expires_at, ..token }).await?;
    let (provider, csrf_token) =
        (provider.map(|provider| provider.to_string()), Some(csrf_token(secret.expose())));
    Ok(Session { identity: Identity { name, provider, roles, csrf_token }, secret })
}

fn no_oidc() -> AppError {
    AppError::not_found("this service has no OpenID Connect provider; log in with a user's name")
}

/// Logs the cause, which is not for someone who has not logged in.
fn unavailable(call: &Context, cause: &str) -> AppError {
    call.warn(&format!("a login failed at the identity provider: {cause}"));
    let message = "the identity provider is unavailable; see the service's log";
    AppError { is_reported: true, ..AppError::unavailable(message) }
}

pub async fn log_out(call: &Call<Viewer, Writes>) -> Result<()> {
    let session = call.caller.csrf_token.as_ref().and(call.caller.token.as_ref());
    let session = session.ok_or(AppError::invalid("only a session logs out; revoke a token"))?;
    call.store().revoke_token(session, now()).await?;
    Ok(())
}

pub async fn get_identity(call: &Call<Viewer>) -> Result<Identity> {
    let Caller { name, provider, roles, csrf_token, .. } = call.caller.clone();
    let provider = provider.map(|provider| provider.to_string());
    Ok(Identity { name, provider, roles: roles.names(), csrf_token })
}

/// Returns the project's time zone, in which all replies give times.
pub fn time_zone(call: &Call<Viewer>) -> TimeZone {
    call.zone()
}
