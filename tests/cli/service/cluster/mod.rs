//! Schedulers and workers as child processes, on a real PostgreSQL.

mod failover;
mod faults;
mod leaders;
mod moving;
mod postgres;
mod preflight;
mod proxy;
mod workers;

use std::process::Command;

use landfall_store::{Attempt, RunKey, Store};
use landfall_testing::eventually;
use serde_json::Value;

use super::fixture::{Database, Folder};
use super::process::{Server, store_of};
use crate::sandbox::Ran;

const TOKEN: &str = "a-token-for-the-cluster";

struct Cluster {
    project: Folder,
    url: String,
    store: Store,
}

impl Cluster {
    async fn with(settings: &str, workflows: &[&str]) -> Self {
        let project = Folder::with(settings, workflows);
        let url = Database::Postgres.url(&project).await.unwrap();
        Self::at(project, url).await
    }

    async fn at(project: Folder, url: String) -> Self {
        Self { store: store_of(&project, Some(&url)).await, project, url }
    }

    /// Builds a `landfall` command from space-separated arguments, which may override `--database`.
    fn command(&self, line: &str) -> Command {
        let mut command =
            self.project.sandbox.command(&line.split_whitespace().collect::<Vec<_>>());
        command.env("LANDFALL_DATABASE", &self.url).env("LANDFALL_ADMIN_TOKEN", TOKEN);
        command
    }

    /// Starts a scheduler. It runs no tasks unless `options` has `--slots`.
    async fn scheduler(&self, options: &str) -> Server {
        let slots = if options.contains("--slots") { "" } else { "--slots 0" };
        let server =
            Server::spawn(self.command(&format!("serve p --listen 127.0.0.1:0 {slots} {options}")));
        server.wait_for_log("listening on").await;
        server
    }

    /// Starts a worker in its own folder, without the project's files.
    async fn worker(&self, name: &str, options: &str) -> Server {
        let worker = Server::spawn(self.command(&format!("worker {name} --name {name} {options}")));
        worker.wait_for_log("has joined").await;
        worker
    }

    fn try_on(&self, node: &Server, line: &str) -> Ran {
        let mut command = self.command(line);
        Ran::of(command.env("LANDFALL_URL", node.url()).env("LANDFALL_TOKEN", TOKEN))
    }

    fn ask(&self, node: &Server, line: &str) -> String {
        let ran = self.try_on(node, line);
        assert_eq!(ran.status, 0, "landfall {line}: {}", ran.stderr);
        ran.stdout
    }

    fn json(&self, node: &Server, line: &str) -> Value {
        serde_json::from_str(&self.ask(node, &format!("{line} --format json"))).unwrap()
    }

    /// Waits until a command prints these words.
    async fn shows(&self, node: &Server, line: &str, words: &str) {
        let is_shown = async || self.try_on(node, line).stdout.contains(words).then_some(());
        eventually(&format!("`{line}` to show `{words}`"), is_shown).await;
    }

    fn trigger(&self, node: &Server, workflow: &str) -> RunKey {
        RunKey(self.json(node, &format!("trigger {workflow}"))["id"].as_i64().unwrap())
    }

    async fn leads(&self, node: &Server) -> bool {
        let lease = self.store.lease().await;
        lease.is_ok_and(|lease| lease.holder.ends_with(&format!(":{}", node.pid())))
    }

    async fn await_leader(&self, node: &Server) {
        eventually("a takeover", async || self.leads(node).await.then_some(())).await;
    }

    async fn attempts(&self, run: RunKey) -> Vec<Attempt> {
        self.store.attempts(run, None, None, 100_000).await.unwrap()
    }

    /// Waits for the run to end, and returns each attempt as `task@worker status`.
    async fn attempt_log(&self, run: RunKey) -> Vec<String> {
        eventually("the run to end", async || self.store.run(run).await.ok()??.ended_at).await;
        let attempts = self.attempts(run).await;
        attempts
            .iter()
            .map(|attempt| format!("{}@{} {}", attempt.task, attempt.worker, attempt.status))
            .collect()
    }
}
