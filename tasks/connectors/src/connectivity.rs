//! Read-only connectivity and login checks for systems other than databases.

use landfall_connections::System;
use reqwest::Method;
use tokio::net::TcpStream;

use crate::Target;
use crate::files::FileStore;
use crate::web::{HttpClient, error_message};

pub enum Refusal {
    Unreachable(String),
    Login(String),
}

pub async fn check_connectivity(target: &Target) -> Result<(), Refusal> {
    let path = match target.system() {
        // A user with write access may lack permission to list.
        Some(System::Files) => {
            return match FileStore::open(target).map_err(Refusal::Unreachable)?.check_access().await
            {
                Err(Refusal::Login(message)) if message.contains("AccessDenied") => Ok(()),
                reached => reached,
            };
        }
        Some(System::Elasticsearch) => "/",
        Some(System::HBase) => "/version",
        Some(System::Yarn) => "/ws/v1/cluster/info",
        _ => return check_tcp(target).await,
    };
    let request = HttpClient::of(target).map_err(Refusal::Unreachable)?.request(Method::GET, path);
    let reply = request.send().await.map_err(|error| Refusal::Unreachable(error_message(error)))?;
    // A Kerberos challenge does not show that the task's own login would fail.
    let wants_tickets =
        reply.headers().get("WWW-Authenticate").is_some_and(|header| header == "Negotiate");
    let message = format!("the server responded with {}", reply.status());
    match reply.status().as_u16() {
        401 if !wants_tickets && target.system() != Some(System::Yarn) => {
            Err(Refusal::Login(message))
        }
        502..=504 => Err(Refusal::Unreachable(message)),
        _ => Ok(()),
    }
}

/// Only opens a TCP connection. More would start a JVM, or send a request that the task does not.
async fn check_tcp(target: &Target) -> Result<(), Refusal> {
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
    Err(Refusal::Unreachable(cause))
}
