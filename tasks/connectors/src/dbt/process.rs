//! One `dbt build` process, and the attempts whose nodes it is running.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use landfall_spec::tasks::dbt::DbtCommand;
use landfall_spec::{JobReport, MAX_ARTIFACT_BYTES};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt as _;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::ChildStdin;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::command::{self, Dbt, Purpose};
use super::json_log::{Entry, PluginEvent};
use super::socket::{self, Reply};

/// How long dbt is kept without a node to run.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a node may take to cancel before dbt is killed. It is below an attempt's grace period.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(8);
/// For this long after dbt failed to start, further nodes fail the same way without another start.
const FAILED_START_REUSE: Duration = Duration::from_secs(2);
const ARTIFACTS: [&str; 2] = ["manifest.json", "run_results.json"];

pub struct NodeRequest {
    pub id: String,
    pub full_refresh: bool,
    pub reader: OwnedReadHalf,
    pub writer: OwnedWriteHalf,
}

#[derive(Default)]
pub struct Ending {
    /// What dbt logged after its last node.
    pub log: Vec<String>,
    pub report: JobReport,
    /// How many nodes it ran.
    pub nodes: usize,
}

#[derive(Default)]
struct Build {
    /// `None` once dbt has been told that no more nodes will come.
    input: Option<ChildStdin>,
    is_ready: bool,
    is_finished: bool,
    nodes: HashMap<String, Node>,
    ending: Ending,
}

struct Node {
    client: OwnedWriteHalf,
    full_refresh: bool,
    /// Set once its attempt is being stopped.
    cancel_by: Option<Instant>,
}

pub async fn run(
    command: DbtCommand,
    scratch: PathBuf,
    mut requests: UnboundedReceiver<NodeRequest>,
) -> Ending {
    let mut build = Build::default();
    let failure = match Dbt::start(&command, &scratch, Purpose::Build).await {
        Ok(dbt) => build.follow(dbt, &mut requests).await,
        Err(failure) => failure,
    };
    if build.is_finished {
        command::keep_parse_state(&command, &scratch);
        build.keep_artifacts(&scratch.join("target"));
    } else {
        build.fail(failure, requests).await;
    }
    let _ = fs::remove_dir_all(scratch);
    build.ending
}

impl Build {
    /// Passes requests to dbt and its log to the attempts, until it exits. Returns why it did.
    async fn follow(
        &mut self,
        mut dbt: Dbt,
        requests: &mut UnboundedReceiver<NodeRequest>,
    ) -> String {
        self.input = dbt.child.stdin.take();
        let (mut is_open, mut hangups) = (true, FuturesUnordered::new());
        loop {
            let is_idle = self.is_ready && self.nodes.is_empty();
            if is_idle && !is_open {
                self.input = None;
            }
            let kill_at = self.nodes.values().filter_map(|node| node.cancel_by).min();
            tokio::select! {
                biased;
                request = requests.recv(), if is_open => match request {
                    Some(NodeRequest { id, full_refresh, mut reader, writer }) => {
                        self.add(&id, Node { client: writer, full_refresh, cancel_by: None }).await;
                        hangups.push(async move {
                            let _ = reader.read_u8().await;
                            id
                        });
                    }
                    None => is_open = false,
                },
                Some(id) = hangups.next() => self.cancel(&id).await,
                () = sleep_until(kill_at.unwrap_or_else(Instant::now)), if kill_at.is_some() => {
                    let _ = dbt.child.kill().await;
                    return "dbt was killed, because a node that was stopped could not be cancelled".to_owned();
                }
                entry = dbt.log.next() => match entry {
                    Some(entry) => self.on_entry(entry).await,
                    None => return dbt.failure().await,
                },
                () = sleep(IDLE_TIMEOUT), if is_idle && is_open => requests.close(),
            }
        }
    }

    async fn add(&mut self, id: &str, node: Node) {
        self.nodes.insert(id.to_owned(), node);
        if self.is_ready {
            self.start(id).await;
        }
    }

    async fn start(&mut self, id: &str) {
        self.ending.nodes += 1;
        self.tell(json!({"run": id, "full_refresh": self.nodes[id].full_refresh})).await;
    }

    async fn cancel(&mut self, id: &str) {
        if !self.is_ready {
            self.end(id, JobReport::failed("stopped before dbt had started")).await;
        } else if let Some(node) = self.nodes.get_mut(id) {
            node.cancel_by = Some(Instant::now() + CANCEL_TIMEOUT);
            self.tell(json!({"cancel": id})).await;
        }
    }

    /// If dbt has died, the end of its log reports that.
    async fn tell(&mut self, message: Value) {
        if let Some(input) = &mut self.input {
            let _ = socket::send(input, &message).await;
        }
    }

    async fn on_entry(&mut self, entry: Entry) {
        match entry {
            Entry::Plugin(PluginEvent::Ready) => {
                self.is_ready = true;
                for id in Vec::from_iter(self.nodes.keys().cloned()) {
                    self.start(&id).await;
                }
            }
            Entry::Plugin(PluginEvent::Result { id, report }) => self.end(&id, *report).await,
            Entry::Plugin(PluginEvent::Finished { failure }) => {
                (self.is_finished, self.ending.report.failure) = (true, failure);
            }
            Entry::Text { text, .. } if self.input.is_none() => self.ending.log.push(text),
            Entry::Text { node, text } => self.log(node, text).await,
            Entry::Plugin(PluginEvent::Message { id, text }) => self.log(Some(id), text).await,
        }
    }

    /// A line that names no running node, as at dbt's start, goes to all of them.
    async fn log(&mut self, node: Option<String>, text: String) {
        let (own, reply) = (node.filter(|id| self.nodes.contains_key(id)), Reply::Log(text));
        for (id, node) in &mut self.nodes {
            if own.as_ref().is_none_or(|own| own == id) {
                let _ = socket::send(&mut node.client, &reply).await;
            }
        }
    }

    async fn end(&mut self, id: &str, report: JobReport) {
        if let Some(mut node) = self.nodes.remove(id) {
            let _ = socket::send(&mut node.client, &Reply::End(Box::new(report))).await;
        }
    }

    /// Fails the nodes that dbt was running or had yet to take.
    async fn fail(&mut self, failure: String, mut requests: UnboundedReceiver<NodeRequest>) {
        if self.is_ready {
            requests.close();
        }
        // Otherwise each waiting node reports the failure.
        self.ending.report.failure = self.nodes.is_empty().then(|| failure.clone());
        for id in Vec::from_iter(self.nodes.keys().cloned()) {
            self.end(&id, JobReport::failed(&failure)).await;
        }
        let deadline = Instant::now() + FAILED_START_REUSE;
        while let Ok(Some(mut request)) = timeout_at(deadline, requests.recv()).await {
            let reply = Reply::End(Box::new(JobReport::failed(&failure)));
            let _ = socket::send(&mut request.writer, &reply).await;
        }
    }

    fn keep_artifacts(&mut self, target: &Path) {
        let Ending { log, report, .. } = &mut self.ending;
        for name in ARTIFACTS {
            let path = target.join(name);
            if path.metadata().is_ok_and(|file| file.len() > MAX_ARTIFACT_BYTES as u64) {
                log.push(format!(
                    "{name} is larger than {} MiB, and is not kept",
                    MAX_ARTIFACT_BYTES >> 20
                ));
            } else if let Ok(text) = fs::read_to_string(path) {
                report.artifacts.insert(name.to_owned(), text);
            }
        }
    }
}
