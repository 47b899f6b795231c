//! Routes for logins, users, tokens and the audit log.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum_extra::extract::CookieJar;
use landfall_app::access::{LOGIN_COOKIE, SESSION_COOKIE};
use landfall_app::use_cases::audit::{self, AuditEntry, AuditQuery};
use landfall_app::use_cases::sessions::{
    self, Identity, Login, OidcCode, OidcRedirect, OidcStart, SESSION_LENGTH, Session, StartedLogin,
};
use landfall_app::use_cases::tokens::{self, NewToken, Token};
use landfall_app::use_cases::users::{self, Group, NewPassword, NewRoles, NewUser, User};
use landfall_app::{Page, Paging};

use crate::cookies;
use crate::incoming::Incoming;
use crate::route::routes;

/// How long a person has to log in at the provider. The cookie outlasts a finished login, since
/// another tab may need it.
const OIDC_LOGIN_LENGTH: Duration = Duration::from_mins(15);

routes! {
    tag "access" {
        /// List the audit log: requested changes and denied requests
        get "/api/v1/audit" => audit::list_audit, query(AuditQuery), page(Paging)
            -> OK "Newest first": Page<AuditEntry>;

        /// Log in and get a session cookie
        post "/api/v1/login" => sessions::log_in, body(Login), check(login_content_type),
            limit(16 << 10), reply(logged_in) -> OK "The cookie is set": Identity;

        /// Start a login through the OpenID Connect provider
        post "/api/v1/login/oidc/start" => sessions::start_oidc_login, body(OidcStart),
            read(login_cookie), check(login_content_type), limit(16 << 10),
            reply(oidc_login_started) -> OK "The login's cookie is set": OidcRedirect;

        /// Finish that login and get a session cookie
        ///
        /// It needs the cookie that the start has set.
        post "/api/v1/login/oidc/finish" => sessions::finish_oidc_login, body(OidcCode),
            read(login_cookie), check(login_content_type), limit(16 << 10),
            reply(logged_in) -> OK "The session's cookie is set": Identity;

        /// End the session that makes this request
        post "/api/v1/logout" => sessions::log_out, reply(logged_out) -> NO_CONTENT "Logged out";

        /// Show the caller's name and roles
        get "/api/v1/me" => sessions::get_identity -> OK "The caller": Identity;

        /// List your tokens or, as an admin, all
        get "/api/v1/tokens" => tokens::list_tokens, page(Paging) -> OK "By id": Page<Token>;

        /// Create a token
        ///
        /// A user who is logged in may create their own. An admin may create any.
        post "/api/v1/tokens" => tokens::create_token, body(NewToken)
            -> CREATED "The token, with its secret": Token;

        /// Revoke one of your tokens or, as an admin, any
        delete "/api/v1/tokens/{id}" => tokens::revoke_token, path("id" = String)
            -> OK "The token": Token;

        /// List the users
        get "/api/v1/users" => users::list_users, page(Paging) -> OK "By name": Page<User>;

        /// List the identity providers' groups that have roles
        get "/api/v1/groups" => users::list_groups -> OK "By provider and name": Page<Group>;

        /// Add a user
        post "/api/v1/users" => users::add_user, body(NewUser) -> CREATED "The user": User;

        /// Replace a user's roles
        ///
        /// Takes effect at once. The user's tokens also lose any removed roles.
        put "/api/v1/users/{name}/roles" => users::set_roles, path("name" = String), body(NewRoles)
            -> OK "The user": User;

        /// Change your password or, as an admin, anyone's
        ///
        /// Ends the user's sessions and resets their failed logins. Their tokens stay valid.
        put "/api/v1/users/{name}/password" => users::set_password, path("name" = String),
            body(NewPassword) -> NO_CONTENT "It is changed";

        /// Remove a user, with their sessions and tokens
        delete "/api/v1/users/{name}" => users::remove_user, path("name" = String)
            -> NO_CONTENT "The user was removed";
    }
}

fn logged_in(Session { identity, secret }: Session, request: &Incoming) -> impl IntoResponse {
    let lifetime = Duration::from_secs_f64(SESSION_LENGTH.as_seconds());
    let cookie = cookies::private(SESSION_COOKIE, secret.expose(), lifetime, request.site());
    (CookieJar::new().add(cookie), Json(identity))
}

fn oidc_login_started(started: StartedLogin, request: &Incoming) -> impl IntoResponse {
    let secret = started.secret.expose();
    let cookie = cookies::private(LOGIN_COOKIE, secret, OIDC_LOGIN_LENGTH, request.site());
    (CookieJar::new().add(cookie), Json(started.redirect))
}

fn logged_out((): (), request: &Incoming) -> impl IntoResponse {
    let cookie = cookies::private(SESSION_COOKIE, "", Duration::ZERO, request.site());
    (StatusCode::NO_CONTENT, CookieJar::new().add(cookie))
}
