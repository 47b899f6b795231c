//! `landfall login`: uses a session just long enough to create a token.

use anyhow::Context as _;
use clap::Args;
use landfall_app::access::CSRF_HEADER;
use landfall_app::use_cases::sessions::{Identity, Login, OidcCode, OidcRedirect, OidcStart};
use reqwest::Method;
use reqwest::blocking::Response;
use reqwest::header::{COOKIE, HeaderName, SET_COOKIE};
use serde::Serialize;

use super::tokens::{TokenOptions, create};
use super::users::password;

use crate::client::{Client, Remote};
use crate::failure::Failure;
use crate::prediction_text::printable;

#[derive(Args)]
pub struct Arguments {
    /// A local or LDAP user [default: log in with a browser, through OpenID Connect]
    user: Option<String>,
    /// What the token is for
    #[arg(long, default_value = "command-line")]
    name: String,
    #[command(flatten)]
    terms: TokenOptions,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(Arguments { user, name, terms, remote }: Arguments) -> Result<(), Failure> {
    let (mut client, _) = remote.locate()?;
    let reply = match user {
        Some(user) => {
            post(&mut client, &["login"], &Login { user, password: password("Password")? })
        }
        None => through_browser(&mut client),
    };
    let csrf_token = reply?.json::<Identity>()?.csrf_token.context("the login gave no session")?;
    client.credentials.insert(HeaderName::try_from(CSRF_HEADER)?, csrf_token.parse()?);
    let created = create(&client, remote.format, name, None, terms);
    created.and(client.send(client.request(Method::POST, &["logout"])).map(drop))
}

/// The code is pasted, so the browser may be on another machine. It is of no use without the cookie
/// that this process holds.
fn through_browser(client: &mut Client) -> Result<Response, Failure> {
    let started = post(client, &["login", "oidc", "start"], &OidcStart { command_line: true })?;
    let OidcRedirect { url, state } = started.json()?;
    let url = printable(&url);
    eprintln!("Open this in a browser, log in, and paste the code that it shows:\n  {url}");
    let code = password("Code")?.0.trim().to_owned();
    post(client, &["login", "oidc", "finish"], &OidcCode { code, state })
}

/// Sends a request, and keeps the cookies of its reply for the next.
fn post(client: &mut Client, path: &[&str], body: &impl Serialize) -> Result<Response, Failure> {
    let reply = client.send(client.request(Method::POST, path).json(body))?;
    let cookies = reply.headers().get_all(SET_COOKIE).iter();
    let cookies = cookies.filter_map(|header| header.to_str().ok()?.split(';').next());
    client.credentials.insert(COOKIE, cookies.collect::<Vec<_>>().join("; ").parse()?);
    Ok(reply)
}
