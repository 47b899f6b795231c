//! Users, their roles and their passwords.

use landfall_engine::now;
use landfall_store::{self as store, UserChange, digest};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::policy::{Admin, Viewer, Writes, WritesPrivately};
use crate::access::{Password, Role, Roles};
use crate::{AppError, Call, Context, Page, Paging, Result};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct User {
    pub name: String,
    /// `oidc` or `ldap`. Null for a local user.
    pub provider: Option<String>,
    pub roles: Vec<String>,
    /// The owners that its roles name, but the project does not have.
    #[serde(default)]
    pub unknown_owners: Vec<String>,
    /// Whether the provider has refused the user or not confirmed them in time, so that they have
    /// no access.
    #[serde(default)]
    pub is_suspended: bool,
    #[schema(format = DateTime)]
    pub created_at: String,
    pub created_by: String,
}

/// A provider's group, and the roles that its members get.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Group {
    /// `oidc` or `ldap`.
    pub provider: String,
    /// `*` stands for everyone.
    pub name: String,
    pub roles: Vec<String>,
    /// The owners that its roles name, but the project does not have.
    #[serde(default)]
    pub unknown_owners: Vec<String>,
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
    /// Required unless the caller is an admin.
    pub current_password: Option<Password>,
}

impl User {
    fn of(user: store::User, call: &Context) -> Self {
        Self {
            is_suspended: user.is_suspended(now()),
            name: user.name,
            provider: user.provider.map(|provider| provider.to_string()),
            unknown_owners: call.unknown_owners(&user.roles),
            roles: user.roles,
            created_at: user.created_at.rfc3339(&call.zone()),
            created_by: user.created_by,
        }
    }
}

pub async fn list_users(call: &Call<Admin>, paging: Paging) -> Result<Page<User>> {
    let users =
        call.store().users(paging.after::<String>()?.as_deref(), paging.fetch_limit()).await?;
    Ok(paging.page(users, |user| user.name.clone()).map(|user| User::of(user, call)))
}

pub async fn list_groups(call: &Call<Admin>) -> Result<Page<Group>> {
    let mut items = Vec::new();
    for (provider, mapping) in call.settings.sso.mappings() {
        for (name, roles) in &mapping.0 {
            let roles: Vec<_> = roles.iter().map(Role::to_string).collect();
            let unknown_owners = call.unknown_owners(&roles);
            items.push(Group {
                provider: provider.to_string(),
                name: name.clone(),
                roles,
                unknown_owners,
            });
        }
    }
    Ok(Page { items, next: None })
}

pub async fn add_user(
    call: &Call<Admin, WritesPrivately>,
    NewUser { name, password, roles }: NewUser,
) -> Result<User> {
    check_name(&name)?;
    let roles = Roles::given(roles)?.names();
    let (detail, created_by) =
        (format!("{name}, with {}", roles.join(", ")), call.caller.name.clone());
    let password_hash = call.passwords.hash(password).await?;
    let user = store::User::local(name, password_hash, roles, now(), created_by);
    if !call.store().add_user(&user).await? {
        return Err(AppError::conflict(format!("there is already a user `{}`", user.name)));
    }
    call.audit_detail(detail);
    Ok(User::of(user, call))
}

pub async fn set_roles(
    call: &Call<Admin, Writes>,
    name: String,
    NewRoles { roles }: NewRoles,
) -> Result<User> {
    require_local(call, &name, "their groups give their roles").await?;
    change(call, &name, Some(&Roles::given(roles)?.names())).await?;
    let user = call.store().user(&name).await?.ok_or_else(|| no_user(&name))?;
    Ok(User::of(user, call))
}

pub async fn set_password(
    call: &Call<Viewer, WritesPrivately>,
    name: String,
    NewPassword { password, current_password }: NewPassword,
) -> Result<()> {
    if call.caller.user.as_ref() != Some(&name) {
        call.caller.roles.require(&Role::Admin, "changing another user's password")?;
    }
    require_local(call, &name, "their password is changed there").await?;
    if !call.caller.roles.allow(&Role::Admin) {
        let current = current_password.ok_or(AppError::invalid("give `current_password` too"))?;
        call.passwords.check(call.store(), &name, current, call.client.address).await?;
    }
    if !call.store().set_password(&name, &call.passwords.hash(password).await?).await? {
        return Err(no_user(&name));
    }
    call.store().clear_login_failures(&digest(name.as_bytes()), None).await?;
    Ok(())
}

pub async fn remove_user(call: &Call<Admin, Writes>, name: String) -> Result<()> {
    change(call, &name, None).await
}

async fn change(call: &Context, name: &str, roles: Option<&[String]>) -> Result<()> {
    match call.store().set_roles_or_remove(name, roles).await? {
        UserChange::Applied => Ok(()),
        UserChange::NoSuchUser => Err(no_user(name)),
        UserChange::LastAdmin => Err(AppError::conflict(format!(
            "`{name}` is the last admin who is a local user; make another first"
        ))),
    }
}

async fn require_local(call: &Context, name: &str, consequence: &str) -> Result<()> {
    match call.store().user(name).await?.and_then(|user| user.provider) {
        Some(provider) => {
            Err(AppError::conflict(format!("`{name}` comes from {provider}, so {consequence}")))
        }
        None => Ok(()),
    }
}

/// Validates a user name, which must not look like `token:NAME` or `@local`.
pub(super) fn check_name(name: &str) -> Result<()> {
    let is_plain = name.starts_with(char::is_alphanumeric)
        && name.chars().count() <= 100
        && name.chars().all(|character| character.is_alphanumeric() || "._-+@".contains(character));
    is_plain.then_some(()).ok_or(AppError::invalid(
        "name: use up to 100 letters, digits and `._-+@`, beginning with a letter or digit",
    ))
}

pub(super) fn no_user(name: &str) -> AppError {
    AppError::not_found(format!("there is no user `{name}`"))
}
