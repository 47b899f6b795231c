//! `landfall tokens`.

use clap::{Args, Subcommand};
use landfall_app::access::Role;
use landfall_app::use_cases::tokens::{NewToken, Token};
use reqwest::Method;

use super::users::warn_of_unknown_owners;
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
pub struct TokenOptions {
    /// viewer, operator[:OWNER], publisher[:OWNER] or admin; may be repeated
    /// [default: its user's roles, or viewer]
    #[arg(long = "role", value_name = "ROLE")]
    roles: Option<Vec<Role>>,
    /// Such as 30d, or never [default: 90d]
    #[arg(long, value_name = "DURATION")]
    expires_in: Option<String>,
}

pub fn run(Arguments { action, remote }: Arguments) -> Result<(), Failure> {
    let (client, format) = (remote.connect()?, remote.format);
    match action.unwrap_or(Action::List) {
        Action::List => {
            let mut tokens = client.list::<Token>(&["tokens"], &(), None)?;
            tokens.items.sort_by(|one, other| one.created_at.cmp(&other.created_at));
            for token in tokens.items.iter().filter(|token| token.state == "active") {
                warn_of_unknown_owners(&format!("token {}", token.id), &token.unknown_owners);
            }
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

pub fn create(
    client: &Client,
    format: Format,
    name: String,
    user: Option<String>,
    TokenOptions { roles, expires_in }: TokenOptions,
) -> Result<(), Failure> {
    let token: Token = client.post(&["tokens"], &NewToken { name, user, roles, expires_in })?;
    let (id, roles, expiry) = (&token.id, token.roles.join(", "), expiry(&token));
    eprintln!("Token {id} ({roles}; expires {expiry}). Keep it: it is not shown again.");
    warn_of_unknown_owners(&format!("token {id}"), &token.unknown_owners);
    format.show(&token, || optional(&token.secret))
}

fn expiry(token: &Token) -> String {
    token.expires_at.as_deref().map_or("never".to_owned(), time)
}
