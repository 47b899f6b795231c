//! Users, their roles and their passwords.

use std::net::SocketAddr;

use axum::Extension;
use axum::extract::{ConnectInfo, State};
use axum::http::StatusCode;
use jiff::tz::TimeZone;
use landfall_engine::now;
use landfall_store::{self as store, UserChange, digest};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::access::{Caller, Password, RequiredRole, Role, Roles};
use crate::audit::Detail;
use crate::error::{ApiError, Result};
use crate::extract::{Json, Path};
use crate::paging::Paging;
use crate::route::Route;
use crate::{Api, Page};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(RequiredRole::Admin, routes!(list_users)),
        Route::new(RequiredRole::Admin, routes!(add_user)).confidential(),
        Route::new(RequiredRole::Admin, routes!(set_roles)),
        Route::new(RequiredRole::Viewer, routes!(set_password)).confidential(),
        Route::new(RequiredRole::Admin, routes!(remove_user)),
    ]
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct User {
    pub name: String,
    pub roles: Vec<String>,
    #[schema(format = DateTime)]
    pub created_at: String,
    pub created_by: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    /// Up to 100 letters, digits and `.`, `_`, `-`, `+` or `@`, beginning with a letter or digit.
    pub name: String,
    pub password: Password,
    /// `viewer`, `operator`, `operator:OWNER`, `publisher`, `publisher:OWNER` or `admin`.
    #[schema(value_type = Vec<String>)]
    pub roles: Vec<Role>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRoles {
    #[schema(value_type = Vec<String>)]
    pub roles: Vec<Role>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPassword {
    pub password: Password,
    /// Needed unless an admin asks.
    pub current_password: Option<Password>,
}

impl User {
    fn of(user: store::User, zone: &TimeZone) -> Self {
        let store::User { name, roles, created_at, created_by, .. } = user;
        Self { name, roles, created_at: created_at.rfc3339(zone), created_by }
    }
}

/// List the users
#[utoipa::path(get, path = "/api/v1/users", tag = "access", params(Paging),
    responses((status = OK, description = "By name", body = Page<User>)))]
async fn list_users(State(api): State<Api>, paging: Paging) -> Result<Json<Page<User>>> {
    let users =
        api.store().users(paging.after::<String>()?.as_deref(), paging.fetch_limit()).await?;
    let zone = api.zone();
    Ok(Json(paging.page(users, |user| user.name.clone()).map(|user| User::of(user, &zone))))
}

/// Add a user
#[utoipa::path(post, path = "/api/v1/users", tag = "access", request_body = NewUser,
    responses((status = CREATED, description = "The user", body = User)))]
async fn add_user(
    State(api): State<Api>,
    caller: Caller,
    Json(NewUser { name, password, roles }): Json<NewUser>,
) -> Result<(StatusCode, Extension<Detail>, Json<User>)> {
    check_name(&name)?;
    let roles = Roles::given(roles)?.names();
    let detail = Detail(format!("{name}, with {}", roles.join(", ")));
    let password_hash = api.passwords().hash(password).await?;
    let user =
        store::User { name, password_hash, roles, created_at: now(), created_by: caller.name };
    if !api.store().add_user(&user).await? {
        return Err(ApiError::conflict(format!("there is already a user `{}`", user.name)));
    }
    Ok((StatusCode::CREATED, Extension(detail), Json(User::of(user, &api.zone()))))
}

/// Replace a user's roles
///
/// It takes effect at once, and the user's tokens lose whatever the user does.
#[utoipa::path(put, path = "/api/v1/users/{name}/roles", tag = "access",
    params(("name" = String, Path)), request_body = NewRoles,
    responses((status = OK, description = "The user", body = User)))]
async fn set_roles(
    State(api): State<Api>,
    Path(name): Path<String>,
    Json(NewRoles { roles }): Json<NewRoles>,
) -> Result<Json<User>> {
    change(&api, &name, Some(&Roles::given(roles)?.names())).await?;
    let user = api.store().user(&name).await?.ok_or_else(|| no_user(&name))?;
    Ok(Json(User::of(user, &api.zone())))
}

/// Change your password or, as an admin, anyone's
///
/// It ends the user's sessions and forgets their failed logins. Their tokens stay.
#[utoipa::path(put, path = "/api/v1/users/{name}/password", tag = "access",
    params(("name" = String, Path)), request_body = NewPassword,
    responses((status = NO_CONTENT, description = "It is changed")))]
async fn set_password(
    State(api): State<Api>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    caller: Caller,
    Path(name): Path<String>,
    Json(NewPassword { password, current_password }): Json<NewPassword>,
) -> Result<StatusCode> {
    if caller.user.as_ref() != Some(&name) {
        caller.roles.require(&Role::Admin, "changing another user's password")?;
    } else if !caller.roles.allow(&Role::Admin) {
        let current = current_password.ok_or(ApiError::invalid("give `current_password` too"))?;
        api.passwords().check(api.store(), &name, current, peer.ip()).await?;
    }
    if !api.store().set_password(&name, &api.passwords().hash(password).await?).await? {
        return Err(no_user(&name));
    }
    api.store().clear_login_failures(&digest(name.as_bytes()), None).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Remove a user, with their sessions and tokens
#[utoipa::path(delete, path = "/api/v1/users/{name}", tag = "access",
    params(("name" = String, Path)),
    responses((status = NO_CONTENT, description = "The user is gone")))]
async fn remove_user(State(api): State<Api>, Path(name): Path<String>) -> Result<StatusCode> {
    change(&api, &name, None).await.map(|()| StatusCode::NO_CONTENT)
}

async fn change(api: &Api, name: &str, roles: Option<&[String]>) -> Result<()> {
    match api.store().set_roles_or_remove(name, roles).await? {
        UserChange::Applied => Ok(()),
        UserChange::NoSuchUser => Err(no_user(name)),
        UserChange::LastAdmin => {
            Err(ApiError::conflict(format!("`{name}` is the last admin; make another first")))
        }
    }
}

/// No name can pass for a service's `token:NAME` or for `@local`.
pub(super) fn check_name(name: &str) -> Result<()> {
    let is_plain = name.starts_with(char::is_alphanumeric)
        && name.chars().count() <= 100
        && name.chars().all(|letter| letter.is_alphanumeric() || "._-+@".contains(letter));
    is_plain.then_some(()).ok_or(ApiError::invalid(
        "name: use up to 100 letters, digits and `._-+@`, beginning with a letter or digit",
    ))
}

pub(super) fn no_user(name: &str) -> ApiError {
    ApiError::not_found(format!("there is no user `{name}`"))
}
