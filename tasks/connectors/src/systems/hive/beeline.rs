//! A session on one beeline process: sends statements and reads result lines.

use std::os::fd::{AsFd as _, OwnedFd};
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use landfall_connections::Target;
use landfall_spec::sql::Dialect;
use landfall_spec::sql::hive::is_outside_bmp;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::task::JoinHandle;

use crate::context::random;
use crate::yarn::{HadoopLogin, YarnApplications, spawn_error};
use crate::{Column, JobContext, Result};

pub struct Beeline {
    name: String,
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    summary: Arc<Mutex<StderrSummary>>,
    stderr_task: JoinHandle<()>,
    /// A second handle on the stderr pipe, to see whether it holds unread text.
    stderr_pipe: OwnedFd,
    /// The column name of the query sent after each statement to detect its end.
    sentinel: String,
}

/// What was parsed from beeline's stderr.
#[derive(Default)]
struct StderrSummary {
    is_spark: bool,
    error: Option<String>,
    last_line: String,
    rows_affected: Option<u64>,
    bytes_written: Option<u64>,
}

impl Beeline {
    pub async fn connect(context: &JobContext, target: &Target) -> Result<Self> {
        let login = HadoopLogin::open(target).await?;
        let (user, address) = jdbc_address(target);
        let mut command = login.command("beeline", &["HIVE_HOME", "SPARK_HOME"]);
        command.args(["-u", &address]).args(user.iter().flat_map(|user| ["-n", user]));
        let password_file = login.folder().join("password");
        if let Some(password) = &target.password {
            std::fs::write(&password_file, password.expose()).map_err(|error| error.to_string())?;
            command.arg("-w").arg(&password_file);
        }
        // beeline stops at an error only with `-f` and `--force=false`.
        command.args([
            "--force=false",
            "--outputformat=tsv2",
            "--incremental=true",
            "--color=false",
            "-f",
            "/dev/stdin",
        ]);
        // Before Java 18, text is in the locale's encoding.
        let options = std::env::var("JAVA_TOOL_OPTIONS").unwrap_or_default();
        let ours = "-Dfile.encoding=UTF-8 -Dstdout.encoding=UTF-8 -Djline.terminal=jline.UnsupportedTerminal";
        command.env("JAVA_TOOL_OPTIONS", format!("{ours} {options}"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| spawn_error(&command, &error))?;
        let (summary, sentinel) = (Arc::default(), format!("landfall_{}", random()));
        let messages = child.stderr.take().expect("it was piped");
        let stderr_pipe =
            messages.as_fd().try_clone_to_owned().map_err(|error| error.to_string())?;
        let applications = context.applications.clone();
        let listening =
            read_stderr(messages, Arc::clone(&summary), sentinel.clone(), applications, login);
        let mut this = Self {
            name: target.name.clone(),
            input: child.stdin.take().expect("it was piped"),
            output: BufReader::new(child.stdout.take().expect("it was piped")),
            stderr_task: tokio::spawn(listening),
            stderr_pipe,
            child,
            summary,
            sentinel,
        };
        let connected = this.exchange("", async |_| Ok(())).await;
        let _ = std::fs::remove_file(password_file);
        let refused = |cause| format!("cannot connect to `{}`: {cause}", target.name);
        connected.map_err(refused).map(|()| this)
    }

    pub(crate) fn is_spark(&self) -> bool {
        lock(&self.summary).is_spark
    }

    /// Returns the rows changed and bytes written so far, if Hive reports them.
    pub fn totals(&self) -> (Option<u64>, Option<u64>) {
        let summary = lock(&self.summary);
        (summary.rows_affected, summary.bytes_written)
    }

    /// Runs a one-line statement, calling `on_line` with the header and each tab-separated row. An
    /// error ends the session.
    pub async fn run(
        &mut self,
        sql: &str,
        on_line: impl AsyncFnMut(&str) -> Result<()>,
    ) -> Result<()> {
        if sql.contains(['\n', '\r']) || sql.trim_start().starts_with('!') {
            return Err(
                "a statement for Hive has a line break in a name, or starts with `!`".to_owned()
            );
        }
        if let Some(character) = sql.chars().find(|&character| is_outside_bmp(character)) {
            return Err(format!("a statement for Hive can have `{character}` only in a string"));
        }
        let done = self.exchange(&format!("{};\n", sql.trim()), on_line).await;
        done.map_err(|cause| format!("on `{}`: {cause}", self.name))
    }

    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        self.run(sql, async |_| Ok(())).await
    }

    /// Returns the lines of a short result, without its header.
    pub async fn lines(&mut self, sql: &str) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        let keep = async |line: &str| {
            lines.push(line.to_owned());
            Ok(())
        };
        self.run(sql, keep).await?;
        Ok(lines.into_iter().skip(1).collect())
    }

    /// Returns a table's columns and the names of its partition columns.
    pub async fn describe(&mut self, table: &str) -> Result<(Vec<Column>, Vec<String>)> {
        let (mut columns, mut partitioning, mut sections) = (Vec::new(), Vec::new(), Vec::new());
        for line in self.lines(&format!("DESCRIBE {}", Dialect::Hive.table(table))).await? {
            let mut fields = line.split('\t').map(|field| field.trim_matches([' ', '\0']));
            match (fields.next().unwrap_or_default(), fields.next(), sections.last()) {
                ("# col_name" | "", ..) | (_, None, _) => {}
                (name, ..) if name.starts_with('#') => {
                    sections.push(name == "# Partition Information")
                }
                (name, Some(declared), None) => {
                    columns.push(Column::declared(name, declared, Dialect::Hive))
                }
                (name, _, Some(true)) => partitioning.push(name.to_owned()),
                _ => {}
            }
        }
        Ok((columns, partitioning))
    }

    /// Ends the session, so that the server drops its temporary tables.
    pub async fn close(mut self) {
        drop(self.input);
        let _ = tokio::io::copy(&mut self.output, &mut tokio::io::sink()).await;
        let _ = self.child.wait().await;
        let _ = self.stderr_task.await;
    }

    async fn exchange(
        &mut self,
        script: &str,
        mut on_line: impl AsyncFnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let script = format!("{script}SELECT 1 AS {};\n", self.sentinel);
        // If beeline has exited, stdout ends too and stderr explains why.
        let writing = async { self.input.write_all(script.as_bytes()).await.or(Ok(())) };
        let reading = async {
            let (mut bytes, mut saw_sentinel) = (Vec::new(), false);
            while self
                .output
                .read_until(b'\n', &mut bytes)
                .await
                .map_err(|error| error.to_string())?
                > 0
            {
                match without_prompt(String::from_utf8_lossy(&bytes).trim_end_matches(['\n', '\r']))
                {
                    _ if saw_sentinel => return Ok(true),
                    Some(line) if line == self.sentinel => saw_sentinel = true,
                    Some(line) => on_line(line).await?,
                    None => {}
                }
                bytes.clear();
            }
            Ok::<_, String>(false)
        };
        if futures_util::future::try_join(writing, reading).await?.1 {
            // An error written before the sentinel may still be in the other pipe. The stderr task
            // shares this thread, so it has parsed all that it has read.
            while has_unread_text(&self.stderr_pipe) && !self.stderr_task.is_finished() {
                tokio::task::yield_now().await;
            }
            return lock(&self.summary).error.take().map_or(Ok(()), Err);
        }
        let _ = (&mut self.stderr_task).await;
        let StderrSummary { error, last_line, .. } = std::mem::take(&mut *lock(&self.summary));
        Err(error.unwrap_or(format!("beeline ended early, after: {last_line}")))
    }
}

fn has_unread_text(pipe: &OwnedFd) -> bool {
    let mut polled = [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)];
    // An interrupted poll counts as unread text, so that the caller looks again.
    poll(&mut polled, PollTimeout::ZERO).is_err()
        || polled[0].revents().is_some_and(|events| events.contains(PollFlags::POLLIN))
}

/// Strips beeline's prompt. Returns `None` if the rest only echoes a statement.
fn without_prompt(line: &str) -> Option<&str> {
    let mut rest = line;
    while rest.starts_with("0: jdbc:hive2:") {
        rest = rest.split_once("> ").map_or("", |(_, rest)| rest);
    }
    let is_echo = rest.len() < line.len() && (rest.is_empty() || rest.trim_end().ends_with(';'));
    (!is_echo).then_some(rest)
}

/// Returns the user, and the JDBC URL with the connection's settings.
fn jdbc_address(target: &Target) -> (Option<String>, String) {
    let rest = target.url.trim().trim_start_matches("hive2://");
    let (rest, configuration) = rest.split_once('?').unwrap_or((rest, ""));
    let (hosts, path) = rest.split_at(rest.find(['/', ';']).unwrap_or(rest.len()));
    let (user, hosts) =
        hosts.rsplit_once('@').map_or((None, hosts), |(user, hosts)| (Some(user), hosts));
    let mut address = format!("jdbc:hive2://{hosts}/{}", path.trim_start_matches('/'));
    if let Some(proxy) = &target.settings.proxy_user {
        address += &format!(";hive.server2.proxy.user={proxy}");
    }
    let mut settings =
        Vec::from_iter((!configuration.is_empty()).then(|| configuration.to_owned()));
    let cluster_queue = || target.yarn.as_ref()?.settings.queue.as_ref();
    if let Some(queue) = target.settings.queue.as_ref().or_else(cluster_queue) {
        settings.push(format!("tez.queue.name={queue};mapreduce.job.queuename={queue}"));
    }
    if !settings.is_empty() {
        address += &format!("?{}", settings.join(";"));
    }
    (user.map(|user| percent_decode_str(user).decode_utf8_lossy().into_owned()), address)
}

/// Forwards beeline's stderr to the log, without echoes and stack traces.
async fn read_stderr(
    messages: ChildStderr,
    summary: Arc<Mutex<StderrSummary>>,
    sentinel: String,
    applications: YarnApplications,
    login: HadoopLogin,
) {
    let mut lines = BufReader::new(messages).split(b'\n');
    while let Ok(Some(bytes)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&bytes);
        applications.record_from_log(&line, &login);
        let mut summary = lock(&summary);
        summary.parse_line(&line);
        // The sentinel query prints `1 row selected` after every statement.
        let noise = ["\tat ", "Picked up JAVA_TOOL_OPTIONS", "1 row selected"];
        let is_noise =
            noise.iter().any(|start| line.starts_with(start)) || line.contains(&sentinel);
        if !is_noise && !line.trim().is_empty() {
            println!("{line}");
            summary.last_line = line.into_owned();
        }
    }
}

impl StderrSummary {
    fn parse_line(&mut self, line: &str) {
        let number =
            |text: &str| text.split_whitespace().next()?.replace(',', "").parse::<u64>().ok();
        let add = |total: &mut Option<u64>, more| *total = Some(total.unwrap_or(0) + more);
        if line.starts_with("Connected to: ") {
            self.is_spark = line.contains("Spark");
        } else if let Some(error) = line.strip_prefix("Error: ") {
            // Spark repeats the message, each time after an exception name.
            let error = error.rsplit_once("Exception: ").map_or(error, |(_, cause)| cause);
            self.error.get_or_insert(error[..error.floor_char_boundary(1000)].to_owned());
        } else if let Some(count) = number(line).filter(|_| line.contains(" affected (")) {
            add(&mut self.rows_affected, count);
        } else if let Some((_, after)) = line.split_once("HDFS Write: ") {
            add(&mut self.bytes_written, number(after).unwrap_or(0));
        } else if let Some((_, after)) = line.split_once(" HDFS_BYTES_WRITTEN: ") {
            add(&mut self.bytes_written, number(after).unwrap_or(0));
        }
    }
}

fn lock(summary: &Mutex<StderrSummary>) -> MutexGuard<'_, StderrSummary> {
    summary.lock().unwrap_or_else(PoisonError::into_inner)
}
