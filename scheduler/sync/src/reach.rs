//! Whether a system that is not a database answers and lets us in. Nothing on it is changed.

use landfall_connections::System;
use reqwest::Method;
use tokio::net::TcpStream;

use crate::Target;
use crate::files::Folder;
use crate::web::{Web, explain};

pub enum Refusal {
    Unreachable(String),
    Login(String),
}

pub async fn reach(target: &Target) -> Result<(), Refusal> {
    let path = match target.system() {
        // One who may write there need not be allowed to list it.
        Some(System::Files) => {
            return match Folder::open(target).map_err(Refusal::Unreachable)?.reach().await {
                Err(Refusal::Login(words)) if words.contains("AccessDenied") => Ok(()),
                reached => reached,
            };
        }
        Some(System::Elasticsearch) => "/",
        Some(System::HBase) => "/version",
        Some(System::Yarn) => "/ws/v1/cluster/info",
        _ => return knock(target).await,
    };
    let request = Web::of(target).map_err(Refusal::Unreachable)?.request(Method::GET, path);
    let reply = request.send().await.map_err(|error| Refusal::Unreachable(explain(error)))?;
    // A demand for Kerberos tickets says nothing of the task's own.
    let wants_tickets = reply.headers().get("WWW-Authenticate").is_some_and(|it| it == "Negotiate");
    let words = format!("it answers {}", reply.status());
    match reply.status().as_u16() {
        401 if !wants_tickets && target.system() != Some(System::Yarn) => {
            Err(Refusal::Login(words))
        }
        502..=504 => Err(Refusal::Unreachable(words)),
        _ => Ok(()),
    }
}

/// Any more would start a Java machine, or be a request that the task's author did not write.
async fn knock(target: &Target) -> Result<(), Refusal> {
    let usual = match target.scheme() {
        "hive2" => 10000,
        "smtp" if target.option("tls").is_some() => 25,
        "smtp" => 587,
        "smtps" => 465,
        "http" => 80,
        "https" => 443,
        _ => return Ok(()),
    };
    let rest = target.url.split_once("://").unwrap_or_default().1;
    let hosts = rest.split(['/', ';', '?']).next().and_then(|it| it.rsplit('@').next());
    let mut cause = String::new();
    // Hive may be found through several ZooKeeper servers.
    for host in hosts.unwrap_or_default().split(',') {
        let has_port = host.contains(':') && !host.ends_with(']');
        match TcpStream::connect(if has_port { host.to_owned() } else { format!("{host}:{usual}") })
            .await
        {
            Ok(_) => return Ok(()),
            Err(error) => cause = error.to_string(),
        }
    }
    Err(Refusal::Unreachable(cause))
}
