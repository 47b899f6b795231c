//! Logging in and out.

use std::net::SocketAddr;

use axum::Extension;
use axum::extract::{ConnectInfo, State};
use axum::http::header::{CONTENT_TYPE, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use landfall_engine::now;
use landfall_model::time::Millis;
use landfall_store::{Token, TokenKind, User};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::Api;
use crate::access::{Caller, Password, RequiredRole, SESSION_COOKIE, csrf_token, new_token};
use crate::audit::Actor;
use crate::error::{ApiError, Result};
use crate::extract::Json;
use crate::route::Route;

const SESSION_LENGTH: Millis = Millis::hours(12);

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(RequiredRole::Nothing, routes!(log_in)).confidential().max_body_bytes(16 << 10),
        Route::new(RequiredRole::Viewer, routes!(log_out)),
        Route::new(RequiredRole::Viewer, routes!(get_identity)),
    ]
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Login {
    pub user: String,
    pub password: Password,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Identity {
    /// As the audit log gives it.
    pub name: String,
    pub roles: Vec<String>,
    /// For a session: what its changes must send in the `X-CSRF-Token` header.
    pub csrf_token: Option<String>,
}

/// Log in, for a session's cookie
#[utoipa::path(post, path = "/api/v1/login", tag = "access", request_body = Login,
    responses((status = OK, description = "The cookie is set", body = Identity)))]
async fn log_in(
    State(api): State<Api>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    Json(Login { user: name, password }): Json<Login>,
) -> Result<Response> {
    // Another site's form cannot send this type, so it cannot log a visitor in as someone else.
    let kind = headers.get(CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
    if !kind.is_some_and(|kind| kind.starts_with(b"application/json")) {
        return Err(ApiError::invalid("a login needs `Content-Type: application/json`"));
    }
    let response = match api.passwords().check(api.store(), &name, password, peer.ip()).await {
        Ok(user) => begin_session(&api, user, &headers).await.into_response(),
        Err(rejection) => rejection.into_response(),
    };
    // An unknown name may be a password, so it stays out of the audit log.
    let actor = api.store().user(&name).await?.map(|user| Extension(Actor(user.name)));
    Ok((actor, response).into_response())
}

async fn begin_session(api: &Api, user: User, headers: &HeaderMap) -> Result<Response> {
    let (token, secret) = new_token(TokenKind::Session, "login".to_owned(), user.name.clone());
    let (user_name, expires_at) = (Some(user.name.clone()), Some(now() + SESSION_LENGTH));
    api.store().add_token(&Token { user_name, expires_at, ..token }).await?;
    let csrf_token = Some(csrf_token(secret.expose()));
    let identity = Identity { name: user.name, roles: user.roles, csrf_token };
    let cookie = cookie(secret.expose(), SESSION_LENGTH, headers);
    Ok(([(SET_COOKIE, cookie)], Json(identity)).into_response())
}

/// End the session that makes this request
#[utoipa::path(post, path = "/api/v1/logout", tag = "access",
    responses((status = NO_CONTENT, description = "It has ended")))]
async fn log_out(
    State(api): State<Api>,
    caller: Caller,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    let session = caller.csrf_token.and(caller.token);
    let session = session.ok_or(ApiError::invalid("only a session logs out; revoke a token"))?;
    api.store().revoke_token(&session, now()).await?;
    Ok((StatusCode::NO_CONTENT, [(SET_COOKIE, cookie("", Millis::ZERO, &headers))]))
}

/// Who is making this request
#[utoipa::path(get, path = "/api/v1/me", tag = "access",
    responses((status = OK, description = "The caller", body = Identity)))]
async fn get_identity(caller: Caller) -> Json<Identity> {
    Json(Identity { name: caller.name, roles: caller.roles.names(), csrf_token: caller.csrf_token })
}

/// Builds the cookie. The proxy's header is trusted, since it only makes the cookie stricter.
fn cookie(secret: &str, life: Millis, request: &HeaderMap) -> String {
    let scheme = request.get("x-forwarded-proto").map(|scheme| scheme.as_bytes());
    let secure =
        if scheme.is_some_and(|scheme| scheme.starts_with(b"https")) { "; Secure" } else { "" };
    let seconds = life.0 / 1000;
    format!("{SESSION_COOKIE}={secret}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
}
