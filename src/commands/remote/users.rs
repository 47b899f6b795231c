//! `landfall users` and `landfall whoami`.

use std::io::{self, BufRead as _, IsTerminal as _, Read as _};

use anyhow::{Context as _, anyhow};
use clap::{Args, Subcommand};
use landfall_app::Page;
use landfall_app::access::{Password, Role};
use landfall_app::use_cases::sessions::Identity;
use landfall_app::use_cases::users::{Group, NewPassword, NewRoles, NewUser, User};
use reqwest::Method;
use serde_json::json;

use crate::client::Remote;
use crate::client::output::time;
use crate::failure::{BadInput as _, Failure};
use crate::prediction_text::printable;

const MAX_LINE_BYTES: u64 = 8 << 10;

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Action {
    /// List the users (the default)
    List,
    /// List the identity providers' groups that have roles
    Groups,
    /// Add a user. Prompts for the password, or reads it from standard input
    Add {
        name: String,
        /// viewer, operator[:OWNER], publisher[:OWNER] or admin; may be repeated
        #[arg(long = "role", value_name = "ROLE", default_value = "viewer")]
        roles: Vec<Role>,
    },
    /// Replace a user's roles
    Roles {
        name: String,
        /// viewer, operator[:OWNER], publisher[:OWNER] or admin
        #[arg(required = true)]
        roles: Vec<Role>,
    },
    /// Change a password. Unless you are an admin, the current one is asked for first
    Password { name: String },
    /// Remove a user, with their tokens
    Remove { name: String },
}

#[derive(Args)]
pub struct Whoami {
    #[command(flatten)]
    remote: Remote,
}

pub fn run(Arguments { action, remote }: Arguments) -> Result<(), Failure> {
    let (client, format) = (remote.connect()?, remote.format);
    let user: User = match action.unwrap_or(Action::List) {
        Action::List => {
            let users = client.list::<User>(&["users"], &(), None)?;
            for user in &users.items {
                warn_of_unknown_owners(&user.name, &user.unknown_owners);
            }
            return format.list(&users, ["USER", "ROLES", "ADDED", "BY", "FROM"], |user| {
                let User { name, provider, roles, created_at, created_by, .. } = user.clone();
                let state = if user.is_suspended { " (suspended)" } else { "" };
                let from = format!("{}{state}", provider.as_deref().unwrap_or("local"));
                [name, roles.join(", "), time(&created_at), created_by, from]
            });
        }
        Action::Groups => {
            let groups: Page<Group> = client.get(&["groups"])?;
            for group in &groups.items {
                warn_of_unknown_owners(&format!("group {}", group.name), &group.unknown_owners);
            }
            return format.list(&groups, ["GROUP", "FROM", "ROLES"], |group| {
                [group.name.clone(), group.provider.clone(), group.roles.join(", ")]
            });
        }
        Action::Add { name, roles } => {
            client.post(&["users"], &NewUser { name, password: new_password()?, roles })?
        }
        Action::Roles { name, roles } => {
            let request = client.request(Method::PUT, &["users", &name, "roles"]);
            client.fetch(request.json(&NewRoles { roles }))?
        }
        Action::Password { name } => {
            let is_admin = client.get::<Identity>(&["me"])?.roles.contains(&Role::Admin.into());
            let current_password = (!is_admin).then(|| password("Current password")).transpose()?;
            let change = NewPassword { current_password, password: new_password()? };
            client
                .send(client.request(Method::PUT, &["users", &name, "password"]).json(&change))?;
            return format.show(&json!({"name": name}), || format!("{name} has a new password."));
        }
        Action::Remove { name } => {
            client.send(client.request(Method::DELETE, &["users", &name]))?;
            return format.show(&json!({"name": name}), || format!("Removed {name}."));
        }
    };
    warn_of_unknown_owners(&user.name, &user.unknown_owners);
    format.show(&user, || format!("{}: {}", user.name, user.roles.join(", ")))
}

pub fn whoami(Whoami { remote }: Whoami) -> Result<(), Failure> {
    let identity: Identity = remote.connect()?.get(&["me"])?;
    remote.format.show(&identity, || format!("{}: {}", identity.name, identity.roles.join(", ")))
}

pub fn warn_of_unknown_owners(holder: &str, owners: &[String]) {
    for owner in owners {
        let warning =
            format!("{holder} has a role for `{owner}`, but the project has no such owner");
        eprintln!("warning: {}", printable(&warning));
    }
}

/// Reads a password from the terminal or standard input. Arguments are visible to other users.
pub fn password(prompt: &str) -> Result<Password, Failure> {
    if io::stdin().is_terminal() {
        return Ok(Password(rpassword::prompt_password(format!("{prompt}: "))?));
    }
    let line = io::stdin().lock().take(MAX_LINE_BYTES).lines().next();
    let line = line
        .with_context(|| format!("standard input has no line for the {}", prompt.to_lowercase()))
        .bad_input()?;
    let line = line.context("cannot read the password").bad_input()?;
    Ok(Password(line.trim_start_matches('\u{feff}').to_owned()))
}

fn new_password() -> Result<Password, Failure> {
    let first = password("New password")?;
    if io::stdin().is_terminal() && password("Again")?.0 != first.0 {
        return Err(anyhow!("the two passwords differ")).bad_input();
    }
    Ok(first)
}
