//! Read-only connectivity and login checks for systems other than databases.

use landfall_connections::{System, Target};
use reqwest::Method;
use tokio::net::TcpStream;

use crate::Result;
use crate::web::{HttpClient, error_message};

/// Why a system could not be inspected. The messages quote the system and may need masking.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InspectionError {
    /// The system is reachable, but has no tables to inspect.
    NotDatabase,
    NoSecret(String),
    /// A missing SQLite file, which a task may create later.
    NoFile(String),
    Unreachable(String),
    LoginRefused(String),
}

/// Sends a GET for a `path` that any user may read.
pub async fn check_http(target: &Target, path: &str) -> Result<(), InspectionError> {
    let request =
        HttpClient::of(target).map_err(InspectionError::Unreachable)?.request(Method::GET, path);
    let reply =
        request.send().await.map_err(|error| InspectionError::Unreachable(error_message(error)))?;
    // A Kerberos challenge does not show that the task's own login would fail.
    let wants_tickets =
        reply.headers().get("WWW-Authenticate").is_some_and(|header| header == "Negotiate");
    let message = format!("the server responded with {}", reply.status());
    match reply.status().as_u16() {
        401 if !wants_tickets && target.system() != Some(System::Yarn) => {
            Err(InspectionError::LoginRefused(message))
        }
        502..=504 => Err(InspectionError::Unreachable(message)),
        _ => Ok(()),
    }
}

/// Only opens a TCP connection. A fuller check would start a JVM or send an extra request.
pub async fn check_tcp(target: &Target) -> Result<(), InspectionError> {
    let default_port = match target.scheme() {
        "hive2" => 10000,
        "smtp" if target.option("tls").is_some() => 25,
        "smtp" => 587,
        "smtps" => 465,
        "http" => 80,
        "https" => 443,
        _ => return Ok(()),
    };
    let rest = target.url.split_once("://").unwrap_or_default().1;
    let hosts =
        rest.split(['/', ';', '?']).next().and_then(|authority| authority.rsplit('@').next());
    let mut cause = String::new();
    // Hive may be found through several ZooKeeper servers.
    for host in hosts.unwrap_or_default().split(',') {
        let has_port = host.contains(':') && !host.ends_with(']');
        match TcpStream::connect(if has_port {
            host.to_owned()
        } else {
            format!("{host}:{default_port}")
        })
        .await
        {
            Ok(_) => return Ok(()),
            Err(error) => cause = error.to_string(),
        }
    }
    Err(InspectionError::Unreachable(cause))
}
