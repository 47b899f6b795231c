//! The worker's end of the pipes to its spawner.

use std::process::Stdio;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::protocol::{FrameDecoder, SpawnerEvent, SpawnerRequest, encode};
use crate::{RunnerError, RunnerSettings};

pub struct SpawnerClient {
    child: Child,
    requests: Option<ChildStdin>,
    events: ChildStdout,
    unsent: Vec<u8>,
    frames: FrameDecoder,
    buffer: Vec<u8>,
}

impl SpawnerClient {
    /// Starts a spawner, and waits until it has killed the previous one's processes.
    pub async fn open(settings: &RunnerSettings) -> Result<Self, RunnerError> {
        let RunnerSettings { program, folder, hidden } = settings;
        let mut child = Command::new(program)
            .arg0("landfall")
            .arg("spawner")
            .arg(folder)
            .args(hidden)
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| RunnerError::Spawner(format!("{}: {error}", program.display())))?;
        let mut spawner = Self {
            requests: child.stdin.take(),
            events: child.stdout.take().expect("it was piped"),
            child,
            unsent: Vec::new(),
            frames: FrameDecoder::default(),
            buffer: vec![0; 64 * 1024],
        };
        match spawner.exchange(true).await {
            Some(SpawnerEvent::Ready) => Ok(spawner),
            Some(SpawnerEvent::NotIsolated(message)) => {
                spawner.exit_message().await;
                Err(RunnerError::Isolation(message))
            }
            _ => Err(RunnerError::Spawner(spawner.exit_message().await)),
        }
    }

    /// Queues a request, which [`Self::exchange`] delivers.
    pub fn request(&mut self, request: &SpawnerRequest) {
        self.unsent.extend(encode(request));
    }

    /// Makes the spawner kill its tasks and exit.
    pub fn close(&mut self) {
        self.requests = None;
    }

    /// Delivers requests until, if `listening`, an event arrives or the spawner exits. Cancel-safe.
    pub async fn exchange(&mut self, listening: bool) -> Option<SpawnerEvent> {
        loop {
            if listening && let Some(event) = self.frames.pop().ok()? {
                return Some(event);
            }
            let requests = self.requests.as_mut().filter(|_| !self.unsent.is_empty());
            let unsent = &self.unsent;
            tokio::select! {
                biased;
                Some(written) = async { Some(requests?.write(unsent).await) } => match written {
                    Ok(length) => drop(self.unsent.drain(..length)),
                    Err(_) => self.close(),
                },
                read = self.events.read(&mut self.buffer), if listening => match read {
                    Ok(length @ 1..) => self.frames.push(&self.buffer[..length]),
                    _ => return None,
                },
                else => std::future::pending().await,
            }
        }
    }

    /// Waits for the spawner to exit, and returns the reason.
    pub async fn exit_message(&mut self) -> String {
        self.close();
        let mut text = String::new();
        if let Some(mut errors) = self.child.stderr.take() {
            let _ = errors.read_to_string(&mut text).await;
        }
        let status = self
            .child
            .wait()
            .await
            .map_or_else(|error| error.to_string(), |status| status.to_string());
        match text.trim().trim_start_matches("error: ") {
            "" => status,
            message => message.to_owned(),
        }
    }
}
