//! API tokens.

use landfall_engine::now;
use landfall_model::time::Moment;
use landfall_store::{self as store, TokenKind};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::users::{check_name, no_user};
use crate::access::policy::{IssuesSecret, Viewer, Writes};
use crate::access::{Role, Roles, new_token};
use crate::parse::duration;
use crate::{AppError, Call, Context, Page, Paging, Result};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: String,
    pub name: String,
    /// The user that the token acts for. Null for a service token.
    pub user: Option<String>,
    pub roles: Vec<String>,
    /// The owners that its roles name, but the project does not have.
    #[serde(default)]
    pub unknown_owners: Vec<String>,
    /// `active`, `suspended` with its user, `expired` or `revoked`.
    pub state: String,
    #[schema(format = DateTime)]
    pub created_at: String,
    pub created_by: String,
    #[schema(format = DateTime)]
    pub expires_at: Option<String>,
    #[schema(format = DateTime)]
    pub revoked_at: Option<String>,
    /// Accurate to ten minutes.
    #[schema(format = DateTime)]
    pub last_used_at: Option<String>,
    /// The bearer token. Returned only when the token is created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// A name that describes the token's purpose.
    pub name: String,
    /// Defaults to the logged-in user. Without either, the token is a service token.
    pub user: Option<String>,
    /// Defaults to the user's roles, or `viewer` for a service. Never exceeds the user's roles.
    #[schema(value_type = Option<Vec<String>>)]
    pub roles: Option<Vec<Role>>,
    /// Such as `30d`, or `never`. By default `90d`.
    pub expires_in: Option<String>,
}

impl Token {
    fn of(token: store::Token, suspended_users: &[String], call: &Context) -> Self {
        let zone = call.zone();
        let time = |moment: Moment| moment.rfc3339(&zone);
        let is_suspended =
            token.user_name.as_ref().is_some_and(|name| suspended_users.contains(name));
        let state = match (token.revoked_at, token.expires_at) {
            (Some(_), _) => "revoked",
            (_, Some(expiry)) if expiry <= now() => "expired",
            _ if is_suspended => "suspended",
            _ => "active",
        };
        Self {
            id: token.id,
            name: token.name,
            user: token.user_name,
            unknown_owners: call.unknown_owners(&token.roles),
            roles: token.roles,
            state: state.to_owned(),
            created_at: time(token.created_at),
            created_by: token.created_by,
            expires_at: token.expires_at.map(time),
            revoked_at: token.revoked_at.map(time),
            last_used_at: token.last_used_at.map(time),
            secret: None,
        }
    }
}

pub async fn list_tokens(call: &Call<Viewer>, paging: Paging) -> Result<Page<Token>> {
    let after = paging.after::<String>()?;
    let list = |user| call.store().tokens(user, after.as_deref(), paging.fetch_limit());
    let tokens =
        match (call.caller.roles.allow(&Role::Admin), &call.caller.user, &call.caller.token) {
            (false, Some(user), _) => list(Some(user)).await?,
            (false, None, Some(id)) => call.store().token(id).await?.into_iter().collect(),
            (false, None, None) => Vec::new(),
            (true, ..) => list(None).await?,
        };
    let suspended = call.store().suspended_user_names(now()).await?;
    Ok(paging
        .page(tokens, |token| token.id.clone())
        .map(|token| Token::of(token, &suspended, call)))
}

pub async fn create_token(call: &Call<Viewer, IssuesSecret>, new: NewToken) -> Result<Token> {
    let logged_in = call.caller.csrf_token.as_ref().and(call.caller.user.clone());
    let user_name = new.user.or(logged_in.clone());
    // Otherwise a token could outlive its expiry or revocation by making another.
    if logged_in.is_none() || user_name != logged_in {
        call.caller
            .roles
            .require(&Role::Admin, "creating a token, except your own after a login,")?;
    }
    check_name(&new.name)?;
    let requested = new.roles.map(Roles::given).transpose()?;
    let roles = match &user_name {
        None => requested.unwrap_or(Roles(vec![Role::Viewer])),
        Some(name) => {
            let user = call.store().user(name).await?.ok_or_else(|| no_user(name))?;
            let held = Roles::stored(&user.roles);
            if let Some(role) =
                requested.iter().flat_map(|roles| &roles.0).find(|role| !held.allow(role))
            {
                return Err(AppError::forbidden(format!("`{name}` does not have the role {role}")));
            }
            requested.unwrap_or(held)
        }
    };
    let expires_at = match new.expires_in.as_deref().unwrap_or("90d") {
        "never" => None,
        length => Some(now() + duration("expires_in", length)?),
    };
    let (token, secret) = new_token(TokenKind::Api, new.name, call.caller.name.clone());
    let token = store::Token { user_name, roles: roles.names(), expires_at, ..token };
    let suspended = call.store().suspended_user_names(now()).await?;
    call.store().add_token(&token).await?;
    call.audit_detail(format!("token {}, with {}", token.id, token.roles.join(", ")));
    Ok(Token { secret: Some(secret.expose().to_owned()), ..Token::of(token, &suspended, call) })
}

pub async fn revoke_token(call: &Call<Viewer, Writes>, id: String) -> Result<Token> {
    let found = call.store().token(&id).await?.filter(|token| token.kind == TokenKind::Api);
    let mut token = found.ok_or(AppError::not_found("there is no token with that id"))?;
    let is_own = call.caller.user.is_some() && token.user_name == call.caller.user;
    if !is_own && call.caller.token.as_ref() != Some(&token.id) {
        call.caller.roles.require(&Role::Admin, "revoking someone else's token")?;
    } else if call.caller.csrf_token.is_none() && call.caller.token.as_ref() != Some(&token.id) {
        // A leaked token must not be able to revoke its user's more privileged tokens.
        for role in &Roles::stored(&token.roles).0 {
            call.caller.roles.require(role, "revoking that token")?;
        }
    }
    call.store().revoke_token(&token.id, *token.revoked_at.get_or_insert(now())).await?;
    Ok(Token::of(token, &[], call))
}
