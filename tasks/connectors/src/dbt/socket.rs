//! The connection between a node's attempt and the run's server: one request, then replies, each a
//! line of JSON.

use std::io;

use landfall_spec::{JobReport, SHARED_SOCKET};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWrite, AsyncWriteExt as _};
use tokio::net::UnixStream;

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Log(String),
    End(Box<JobReport>),
}

/// Returns the socket's abstract address. A path could be too long for a socket.
pub fn address() -> io::Result<String> {
    std::env::var(SHARED_SOCKET).map(|name| format!("\0{name}")).map_err(io::Error::other)
}

/// An abstract socket has no permissions, so each end checks the other's user.
pub fn is_own_user(stream: &UnixStream) -> bool {
    stream.peer_cred().is_ok_and(|peer| peer.uid() == nix::unistd::Uid::effective().as_raw())
}

pub async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    to.write_all(&line).await
}
