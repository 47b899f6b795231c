//! The worker's end of the pipes to its spawner.

use std::process::Stdio;

use landfall_spawner::{Frames, Order, Report, encode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::{RunnerError, RunnerSettings};

pub struct Link {
    child: Child,
    orders: Option<ChildStdin>,
    reports: ChildStdout,
    unsent: Vec<u8>,
    frames: Frames,
    buffer: Vec<u8>,
}

impl Link {
    /// Starts a spawner, and waits until it has ended what an earlier one left.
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
        let mut link = Self {
            orders: child.stdin.take(),
            reports: child.stdout.take().expect("it was piped"),
            child,
            unsent: Vec::new(),
            frames: Frames::default(),
            buffer: vec![0; 64 * 1024],
        };
        match link.exchange(true).await {
            Some(Report::Ready { .. }) => Ok(link),
            _ => Err(RunnerError::Spawner(link.last_words().await)),
        }
    }

    /// Queues an order, which [`Self::exchange`] delivers.
    pub fn order(&mut self, order: &Order) {
        self.unsent.extend(encode(order));
    }

    /// Makes the spawner kill its tasks and exit.
    pub fn close(&mut self) {
        self.orders = None;
    }

    /// Delivers orders until, if `listening`, there is a report or the spawner has gone.
    /// It is safe to use in `select!`.
    pub async fn exchange(&mut self, listening: bool) -> Option<Report> {
        loop {
            if listening && let Some(report) = self.frames.pop().ok()? {
                return Some(report);
            }
            let orders = self.orders.as_mut().filter(|_| !self.unsent.is_empty());
            let unsent = &self.unsent;
            tokio::select! {
                biased;
                Some(written) = async { Some(orders?.write(unsent).await) } => match written {
                    Ok(length) => drop(self.unsent.drain(..length)),
                    Err(_) => self.close(),
                },
                read = self.reports.read(&mut self.buffer), if listening => match read {
                    Ok(length @ 1..) => self.frames.push(&self.buffer[..length]),
                    _ => return None,
                },
                else => std::future::pending().await,
            }
        }
    }

    /// Waits for the spawner to exit, and says why it did.
    pub async fn last_words(&mut self) -> String {
        self.close();
        let mut text = String::new();
        if let Some(mut errors) = self.child.stderr.take() {
            let _ = errors.read_to_string(&mut text).await;
        }
        let status = self.child.wait().await.map_or_else(|it| it.to_string(), |it| it.to_string());
        match text.trim().trim_start_matches("error: ") {
            "" => status,
            words => words.to_owned(),
        }
    }
}
