//! One beeline process as a session: statements go in one by one, and results come back as lines.

use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use percent_encoding::percent_decode_str;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::task::JoinHandle;

use crate::context::random;
use crate::database::Dialect;
use crate::yarn::{Applications, Login, unstartable};
use crate::{Column, Context, Result, Target};

pub struct Beeline {
    name: String,
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    heard: Arc<Mutex<Heard>>,
    listener: JoinHandle<()>,
    /// The name of the column of the query that follows each statement, and shows its end.
    mark: String,
}

/// What beeline has said beside its results.
#[derive(Default)]
struct Heard {
    is_spark: bool,
    error: Option<String>,
    last: String,
    rows_affected: Option<u64>,
    bytes_written: Option<u64>,
}

impl Beeline {
    pub async fn connect(context: &Context, target: &Target) -> Result<Self> {
        let login = Login::to(target).await?;
        let (user, address) = jdbc_address(target);
        let mut command = login.command("beeline", &["HIVE_HOME", "SPARK_HOME"]);
        command.args(["-u", &address]).args(user.iter().flat_map(|user| ["-n", user]));
        let password_file = login.folder().join("password");
        if let Some(password) = &target.password {
            std::fs::write(&password_file, password.expose()).map_err(|it| it.to_string())?;
            command.arg("-w").arg(&password_file);
        }
        // Only with `-f` does beeline stop at an error, and not if the user's own settings force it on.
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
        let mut child = command.spawn().map_err(|error| unstartable(&command, &error))?;
        let (heard, mark) = (Arc::default(), format!("landfall_{}", random()));
        let messages = child.stderr.take().expect("it was piped");
        let applications = context.applications.clone();
        let listening = listen(messages, Arc::clone(&heard), mark.clone(), applications, login);
        let mut this = Self {
            name: target.name.clone(),
            input: child.stdin.take().expect("it was piped"),
            output: BufReader::new(child.stdout.take().expect("it was piped")),
            listener: tokio::spawn(listening),
            child,
            heard,
            mark,
        };
        let connected = this.exchange("", async |_| Ok(())).await;
        let _ = std::fs::remove_file(password_file);
        let refused = |cause| format!("cannot connect to `{}`: {cause}", target.name);
        connected.map_err(refused).map(|()| this)
    }

    pub(crate) fn is_spark(&self) -> bool {
        lock(&self.heard).is_spark
    }

    /// The rows that its statements have changed and the bytes that they wrote, where Hive says.
    pub fn totals(&self) -> (Option<u64>, Option<u64>) {
        let heard = lock(&self.heard);
        (heard.rows_affected, heard.bytes_written)
    }

    /// Runs a statement that is on one line. `each` is shown the header of its result, and then
    /// every row, with tabs between the values. After an error the session is over.
    pub async fn run(
        &mut self,
        sql: &str,
        each: impl AsyncFnMut(&str) -> Result<()>,
    ) -> Result<()> {
        if sql.contains(['\n', '\r']) || sql.trim_start().starts_with('!') {
            return Err(
                "a statement for Hive has a line break in a name, or starts with `!`".to_owned()
            );
        }
        if let Some(letter) = sql.chars().find(|&letter| super::is_wide(letter)) {
            return Err(format!("a statement for Hive can have `{letter}` only in a string"));
        }
        let done = self.exchange(&format!("{};\n", sql.trim()), each).await;
        done.map_err(|cause| format!("on `{}`: {cause}", self.name))
    }

    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        self.run(sql, async |_| Ok(())).await
    }

    /// The lines of a short result, without its header.
    pub async fn lines(&mut self, sql: &str) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        let keep = async |line: &str| {
            lines.push(line.to_owned());
            Ok(())
        };
        self.run(sql, keep).await?;
        Ok(lines.into_iter().skip(1).collect())
    }

    /// A table's columns, and the names of those among them that it is partitioned by.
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
        let _ = self.listener.await;
    }

    async fn exchange(
        &mut self,
        script: &str,
        mut each: impl AsyncFnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let script = format!("{script}SELECT 1 AS {};\n", self.mark);
        // If it has gone, its output ends too, and its messages say why.
        let writing = async { self.input.write_all(script.as_bytes()).await.or(Ok(())) };
        let reading = async {
            let (mut bytes, mut is_marked) = (Vec::new(), false);
            while self.output.read_until(b'\n', &mut bytes).await.map_err(|it| it.to_string())? > 0
            {
                match without_prompt(String::from_utf8_lossy(&bytes).trim_end_matches(['\n', '\r']))
                {
                    _ if is_marked => return Ok(true),
                    Some(line) if line == self.mark => is_marked = true,
                    Some(line) => each(line).await?,
                    None => {}
                }
                bytes.clear();
            }
            Ok::<_, String>(false)
        };
        if futures_util::future::try_join(writing, reading).await?.1 {
            // The listener first takes in what beeline said before it printed the mark.
            tokio::task::yield_now().await;
            return lock(&self.heard).error.take().map_or(Ok(()), Err);
        }
        let _ = (&mut self.listener).await;
        let Heard { error, last, .. } = std::mem::take(&mut *lock(&self.heard));
        Err(error.unwrap_or(format!("beeline ended early, after: {last}")))
    }
}

/// `None` if all that follows the prompt is the echo of a statement.
fn without_prompt(line: &str) -> Option<&str> {
    let mut rest = line;
    while rest.starts_with("0: jdbc:hive2:") {
        rest = rest.split_once("> ").map_or("", |(_, rest)| rest);
    }
    let is_echo = rest.len() < line.len() && (rest.is_empty() || rest.trim_end().ends_with(';'));
    (!is_echo).then_some(rest)
}

/// The user, and the rest of the URL with the connection's settings in it.
fn jdbc_address(target: &Target) -> (Option<String>, String) {
    let rest = target.url.trim().trim_start_matches("hive2://");
    let (rest, configuration) = rest.split_once('?').unwrap_or((rest, ""));
    let (hosts, path) = rest.split_at(rest.find(['/', ';']).unwrap_or(rest.len()));
    let (user, hosts) =
        hosts.rsplit_once('@').map_or((None, hosts), |(it, hosts)| (Some(it), hosts));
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

/// Passes its messages on to the log, without its echo and its stack traces.
async fn listen(
    messages: ChildStderr,
    heard: Arc<Mutex<Heard>>,
    mark: String,
    applications: Applications,
    login: Login,
) {
    let mut lines = BufReader::new(messages).split(b'\n');
    while let Ok(Some(bytes)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&bytes);
        applications.hear(&line, &login);
        let mut heard = lock(&heard);
        heard.note(&line);
        // Every statement is followed by our own query of one row.
        let noise = ["\tat ", "Picked up JAVA_TOOL_OPTIONS", "1 row selected"];
        let is_noise = noise.iter().any(|start| line.starts_with(start)) || line.contains(&mark);
        if !is_noise && !line.trim().is_empty() {
            println!("{line}");
            heard.last = line.into_owned();
        }
    }
}

impl Heard {
    fn note(&mut self, line: &str) {
        let number =
            |text: &str| text.split_whitespace().next()?.replace(',', "").parse::<u64>().ok();
        let add = |total: &mut Option<u64>, more| *total = Some(total.unwrap_or(0) + more);
        if line.starts_with("Connected to: ") {
            self.is_spark = line.contains("Spark");
        } else if let Some(error) = line.strip_prefix("Error: ") {
            // Spark says it twice, each time after the name of an exception.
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

fn lock(heard: &Mutex<Heard>) -> MutexGuard<'_, Heard> {
    heard.lock().unwrap_or_else(PoisonError::into_inner)
}
