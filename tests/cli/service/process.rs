//! `landfall serve` or `landfall worker` as a child process.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use landfall_store::{Attempt, Instance, Location, RunKey, Store};
use landfall_testing::eventually;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::fixture::Folder;

/// Settings that give a workflow exactly one run (run 1) when first published.
pub const ONCE: &str = "schedule: $DAILY\nstart: 2020-01-01";
pub const RUN: RunKey = RunKey(1);

/// A child process, killed on drop. Its spawner then kills its tasks.
pub struct Server {
    child: Child,
    stderr: Arc<Mutex<String>>,
}

impl Server {
    pub fn start(project: &Folder, options: &[&str]) -> Self {
        let mut command = project.sandbox.command(&["serve", "p", "--listen", "127.0.0.1:0"]);
        command.args(options);
        Self::spawn(command)
    }

    pub fn spawn(mut command: Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let (stderr, errors) = (Arc::<Mutex<String>>::default(), child.stderr.take().unwrap());
        let captured = Arc::clone(&stderr);
        std::thread::spawn(move || {
            for line in BufReader::new(errors).lines().map_while(Result::ok) {
                *captured.lock().unwrap() += &(line + "\n");
            }
        });
        Self { child, stderr }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub async fn wait_for_log(&self, words: &str) {
        let is_logged = async || self.stderr.lock().unwrap().contains(words).then_some(());
        eventually(words, is_logged).await;
    }

    /// Returns the server's URL, once it has been logged.
    pub fn url(&self) -> String {
        let stderr = self.stderr.lock().unwrap();
        stderr.split_once("listening on ").unwrap().1.lines().next().unwrap().to_owned()
    }

    pub async fn exit_status(&mut self) -> Option<i32> {
        eventually("an exit", async || self.child.try_wait().unwrap()).await.code()
    }

    /// Returns the spawner, which is the server's only child, if it has started.
    pub fn spawner(&self) -> Option<Pid> {
        let parent = format!("PPid:\t{}\n", self.pid());
        processes_with("status", &parent).pop()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
        if std::thread::panicking() {
            eprintln!("it said:\n{}", self.stderr.lock().unwrap());
        }
    }
}

/// Returns the processes whose `/proc/PID/<file>` contains `words`.
pub fn processes_with(file: &str, words: &str) -> Vec<Pid> {
    let found = std::fs::read_dir("/proc").unwrap().filter_map(|entry| {
        let entry = entry.ok()?;
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let text = std::fs::read(entry.path().join(file)).ok()?;
        String::from_utf8_lossy(&text).contains(words).then_some(pid)
    });
    found.collect()
}

pub async fn store_of(project: &Folder, url: Option<&str>) -> Store {
    Store::open(&Location::of(&project.sandbox.path("p"), url).unwrap()).await.unwrap()
}

pub async fn journal_reaches(project: &Folder, lines: usize) {
    eventually("the journal to grow", async || (project.journal().len() >= lines).then_some(()))
        .await;
}

/// Waits for the run's end.
pub async fn outcome(store: &Store) -> (Vec<Instance>, Vec<Attempt>) {
    eventually("the run to end", async || store.run(RUN).await.unwrap()?.ended_at).await;
    (
        store.instances_of(RUN).await.unwrap(),
        store.attempts(RUN, None, None, 100_000).await.unwrap(),
    )
}
