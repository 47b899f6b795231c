//! `landfall tokens` and `landfall login`.

use anyhow::Context as _;
use clap::{Args, Subcommand};
use landfall_app::access::{CSRF_HEADER, Role};
use landfall_app::use_cases::sessions::{self, Identity};
use landfall_app::use_cases::tokens::{NewToken, Token};
use reqwest::Method;
use reqwest::header::{COOKIE, HeaderName, SET_COOKIE};

use super::users::password;
use crate::client::output::{Format, optional, optional_time, time};
use crate::client::{Client, Remote};
use crate::failure::Failure;

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Action {
    /// List your tokens or, as an admin, all (the default)
    List,
    /// Create a token and print it, once
    Create {
        /// A name that describes the token's purpose
        name: String,
        /// The user that the token acts for [default: none, for a service token]
        #[arg(long)]
        user: Option<String>,
        #[command(flatten)]
        terms: TokenOptions,
    },
    /// Revoke a token
    Revoke { id: String },
}

#[derive(Args)]
struct TokenOptions {
    /// viewer, operator[:OWNER], publisher[:OWNER] or admin; may be repeated
    /// [default: its user's roles, or viewer]
    #[arg(long = "role", value_name = "ROLE")]
    roles: Option<Vec<Role>>,
    /// Such as 30d, or never [default: 90d]
    #[arg(long, value_name = "DURATION")]
    expires_in: Option<String>,
}

#[derive(Args)]
pub struct Login {
    user: String,
    /// What the token is for
    #[arg(long, default_value = "command-line")]
    name: String,
    #[command(flatten)]
    terms: TokenOptions,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(Arguments { action, remote }: Arguments) -> Result<(), Failure> {
    let (client, format) = (remote.connect()?, remote.format);
    match action.unwrap_or(Action::List) {
        Action::List => {
            let mut tokens = client.list::<Token>(&["tokens"], &(), None)?;
            tokens.items.sort_by(|one, other| one.created_at.cmp(&other.created_at));
            let header = ["ID", "NAME", "USER", "ROLES", "STATE", "EXPIRES", "LAST USED"];
            format.list(&tokens, header, |token| {
                [
                    token.id.clone(),
                    token.name.clone(),
                    optional(&token.user),
                    token.roles.join(", "),
                    token.state.clone(),
                    expiry(token),
                    optional_time(&token.last_used_at),
                ]
            })
        }
        Action::Create { name, user, terms } => create(&client, format, name, user, terms),
        Action::Revoke { id } => {
            let token: Token = client.fetch(client.request(Method::DELETE, &["tokens", &id]))?;
            format.show(&token, || format!("Revoked token {} ({}).", token.id, token.name))
        }
    }
}

/// Uses a session just long enough to create a token.
pub fn log_in(Login { user, name, terms, remote }: Login) -> Result<(), Failure> {
    let (mut client, _) = remote.locate()?;
    let login = sessions::Login { user, password: password("Password")? };
    let reply = client.send(client.request(Method::POST, &["login"]).json(&login))?;
    let cookie =
        reply.headers().get_all(SET_COOKIE).iter().filter_map(|header| header.to_str().ok());
    let cookie =
        cookie.filter_map(|header| header.split(';').next()).collect::<Vec<_>>().join("; ");
    let csrf_token = reply.json::<Identity>()?.csrf_token.context("the login gave no session")?;
    client.credentials.insert(COOKIE, cookie.parse()?);
    client.credentials.insert(HeaderName::try_from(CSRF_HEADER)?, csrf_token.parse()?);
    let created = create(&client, remote.format, name, None, terms);
    created.and(client.send(client.request(Method::POST, &["logout"])).map(drop))
}

fn create(
    client: &Client,
    format: Format,
    name: String,
    user: Option<String>,
    TokenOptions { roles, expires_in }: TokenOptions,
) -> Result<(), Failure> {
    let token: Token = client.post(&["tokens"], &NewToken { name, user, roles, expires_in })?;
    let (id, roles, expiry) = (&token.id, token.roles.join(", "), expiry(&token));
    eprintln!("Token {id} ({roles}; expires {expiry}). Keep it: it is not shown again.");
    format.show(&token, || optional(&token.secret))
}

fn expiry(token: &Token) -> String {
    token.expires_at.as_deref().map_or("never".to_owned(), time)
}
