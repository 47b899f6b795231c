//! The process that a run's dbt nodes share on one worker. It hands each request to a dbt process.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use landfall_spec::JobReport;
use landfall_spec::tasks::dbt::{DbtCommand, DbtRequest};
use tokio::io::{AsyncBufReadExt as _, BufReader};
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::command::scratch_folder;
use super::process::{self, Ending, NodeRequest};
use super::socket::{self, Reply};

/// How long the server stays once it has no dbt process.
const LINGER: Duration = Duration::from_secs(5);

struct Server {
    command: DbtCommand,
    scratch: PathBuf,
    /// By attempt number. dbt runs a node once, and a repeat must not trust its list of tables.
    inboxes: HashMap<u32, UnboundedSender<NodeRequest>>,
    processes: JoinSet<Ending>,
    started: usize,
    finishing: JoinSet<()>,
}

pub async fn run(command: DbtCommand) -> io::Result<()> {
    let listener = UnixListener::bind(socket::address()?)?;
    let (inboxes, processes, started, finishing) = Default::default();
    let mut server =
        Server { command, scratch: scratch_folder()?, inboxes, processes, started, finishing };
    loop {
        let is_idle = server.processes.is_empty() && server.finishing.is_empty();
        tokio::select! {
            biased;
            accepted = listener.accept() => drop(server.accept(accepted?.0).await),
            Some(_) = server.processes.join_next() => {}
            Some(_) = server.finishing.join_next() => {}
            () = sleep(LINGER), if is_idle => return Ok(()),
        }
    }
}

impl Server {
    async fn accept(&mut self, stream: UnixStream) -> io::Result<()> {
        if !socket::is_own_user(&stream) {
            return Ok(());
        }
        let ((mut reader, writer), mut line) = (stream.into_split(), String::new());
        BufReader::new(&mut reader).read_line(&mut line).await?;
        match serde_json::from_str(&line)? {
            DbtRequest::Node { id, attempt, full_refresh } => {
                let open = self.inboxes.remove(&attempt).filter(|inbox| !inbox.is_closed());
                let inbox = open.unwrap_or_else(|| self.start());
                let _ = inbox.send(NodeRequest { id, full_refresh, reader, writer });
                self.inboxes.insert(attempt, inbox);
            }
            DbtRequest::Finish { must_start } => {
                if must_start && self.processes.is_empty() {
                    self.start();
                }
                // A process finishes once its inbox has no sender.
                self.inboxes.clear();
                self.finishing.spawn(finish(std::mem::take(&mut self.processes), writer));
            }
        }
        Ok(())
    }

    fn start(&mut self) -> UnboundedSender<NodeRequest> {
        let (inbox, requests) = unbounded_channel();
        self.started += 1;
        let scratch = self.scratch.join(self.started.to_string());
        self.processes.spawn(process::run(self.command.clone(), scratch, requests));
        inbox
    }
}

/// Replies with the log of every process, and the artifacts of the one that ran the most nodes.
async fn finish(processes: JoinSet<Ending>, mut client: OwnedWriteHalf) {
    let mut endings = processes.join_all().await;
    endings.sort_by_key(|ending| ending.nodes);
    let mut report = JobReport::default();
    for Ending { log, report: own, .. } in endings {
        for line in log {
            let _ = socket::send(&mut client, &Reply::Log(line)).await;
        }
        report.failure = report.failure.or(own.failure);
        report.artifacts.extend(own.artifacts);
    }
    let _ = socket::send(&mut client, &Reply::End(Box::new(report))).await;
}
