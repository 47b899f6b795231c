//! Messages between a worker and its spawner. Both are one binary, so the format may change.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use landfall_spec::Usage;
use nix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::account::Account;

#[derive(Serialize, Deserialize)]
pub enum SpawnerRequest {
    Start(Box<Launch>),
    /// SIGTERM now, and SIGKILL after the task's grace period.
    Kill {
        id: u64,
    },
    /// Tasks may run until this deadline. Before the first lease there is no limit.
    Lease(Deadline),
}

/// A process to start.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Launch {
    pub id: u64,
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// The whole environment: nothing is inherited.
    pub env: Vec<(OsString, OsString)>,
    pub folder: OsString,
    #[serde(with = "serde_bytes")]
    pub input: Vec<u8>,
    pub account: Option<Account>,
    pub timeout: Option<Duration>,
    /// From SIGTERM to SIGKILL, when it is killed or times out.
    pub grace: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum SpawnerEvent {
    /// The previous spawner's processes are gone, and tasks can start.
    Ready,
    /// The kernel refused to hide the service's files, so the spawner exits.
    NotIsolated(String),
    Began {
        id: u64,
        pid: u32,
    },
    /// Standard output and standard error, in the order written.
    Output {
        id: u64,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    /// All of the task's processes are gone.
    Ended {
        id: u64,
        outcome: ProcessOutcome,
        usage: Usage,
    },
}

/// How a task's process ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcessOutcome {
    Exited(i32),
    Signalled(i32),
    /// Killed on request.
    Killed,
    TimedOut,
    /// The lease expired, or the worker exited.
    Abandoned,
    NotStarted(String),
}

/// An instant on the boot clock, so that a delayed message cannot extend a lease.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Deadline(Duration);

impl Deadline {
    pub fn at(instant: Instant) -> Self {
        Self(since_boot().saturating_add(instant.saturating_duration_since(Instant::now())))
    }

    pub(crate) fn remaining(self) -> Duration {
        self.0.saturating_sub(since_boot())
    }
}

fn since_boot() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has a boot clock").into()
}

/// Encodes a message with a length prefix.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).expect("messages are plain data");
    let length = (frame.len() - 4) as u32;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    frame
}

/// Decodes length-prefixed messages from a byte stream.
#[derive(Default)]
pub struct FrameDecoder {
    bytes: Vec<u8>,
    consumed: usize,
}

impl FrameDecoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.consumed));
        self.bytes.extend_from_slice(bytes);
    }

    /// The next message, if all of it has arrived.
    pub fn pop<T: DeserializeOwned>(&mut self) -> std::io::Result<Option<T>> {
        let Some((length, rest)) = self.bytes[self.consumed..].split_first_chunk() else {
            return Ok(None);
        };
        let Some(body) = rest.get(..u32::from_le_bytes(*length) as usize) else { return Ok(None) };
        self.consumed += 4 + body.len();
        postcard::from_bytes(body).map(Some).map_err(std::io::Error::other)
    }
}
