//! `landfall logs` and `landfall result`: what an attempt printed or returned.

use std::io::{self, BufRead as _, BufReader, Read, Write as _};
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use clap::Args;
use landfall_app::use_cases::attempts::{Attempt, AttemptQuery, LogQuery, QueryResult};
use landfall_app::use_cases::instances::Instance;
use reqwest::Method;
use serde_json::json;

use super::target::Target;
use crate::client::output::{Format, optional, table};
use crate::client::{Client, Remote};
use crate::failure::Failure;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Args)]
pub(super) struct AttemptSelector {
    #[command(flatten)]
    pub target: Target,
    /// The attempt with this number [default: the latest]
    #[arg(long, value_name = "N")]
    pub attempt: Option<u32>,
}

#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    choice: AttemptSelector,
    /// Wait for the task to start, and print until its attempt ends
    #[arg(long, short)]
    follow: bool,
    /// Print a file that the attempt left, such as run_results.json, and not its log
    #[arg(long, value_name = "NAME", conflicts_with = "follow")]
    artifact: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Args)]
pub struct Rows {
    #[command(flatten)]
    choice: AttemptSelector,
    /// Print CSV that is safe to open in a spreadsheet
    #[arg(long, conflicts_with = "format")]
    csv: bool,
    #[command(flatten)]
    remote: Remote,
}

pub fn logs(Logs { choice, follow, artifact, remote }: Logs) -> Result<(), Failure> {
    let client = remote.connect()?;
    let attempt = choice.find(&client, follow)?;
    if let Some(name) = artifact {
        let path = ["attempts", &attempt.to_string(), "artifacts", &name];
        return relay(client.send(client.request(Method::GET, &path))?);
    }
    let request = client.request(Method::GET, &["attempts", &attempt.to_string(), "log"]);
    let log = client.send(request.query(&LogQuery { follow: Some(follow), offset: None }))?;
    if remote.format == Format::Table {
        return relay(log);
    }
    for line in BufReader::new(log).split(b'\n') {
        let line = line.context("the log stream was interrupted")?;
        let line = json!({"attempt": attempt, "line": String::from_utf8_lossy(&line)});
        writeln!(io::stdout(), "{line}")?;
    }
    Ok(())
}

pub fn result(Rows { choice, csv, remote }: Rows) -> Result<(), Failure> {
    let client = remote.connect()?;
    let attempt = choice.find(&client, false)?.to_string();
    let result: QueryResult = client.get(&["attempts", &attempt, "result"])?;
    if csv {
        relay(client.send(client.request(Method::GET, &["attempts", &attempt, "result.csv"]))?)?;
    } else {
        remote.format.show(&result, || {
            let cell = |cell: &Option<String>| cell.as_deref().unwrap_or("NULL").to_owned();
            let rows = result.rows.iter().map(|row| row.iter().map(cell));
            table(result.columns.iter().map(String::as_str), rows)
        })?;
    }
    if result.total_rows > result.rows.len() as u64 {
        eprintln!("These are the first {} of {} rows.", result.rows.len(), result.total_rows);
    }
    Ok(())
}

/// Copies to standard output as it arrives, even within a line.
fn relay(mut reply: impl Read) -> Result<(), Failure> {
    let (mut out, mut buffer) = (io::stdout().lock(), vec![0; 64 << 10]);
    loop {
        let length = reply.read(&mut buffer).context("the reply was interrupted")?;
        if length == 0 {
            return Ok(());
        }
        out.write_all(&buffer[..length])?;
        out.flush()?;
    }
}

impl AttemptSelector {
    /// Returns the attempt's id. With `wait`, waits for a waiting task's next attempt.
    pub fn find(&self, client: &Client, wait: bool) -> Result<i64, Failure> {
        let task = self.target.required_task()?;
        let run = self.target.find_run(client)?.id.to_string();
        let fetch = || client.get::<Instance>(&["runs", &run, "instances", task]);
        let why = |instance: &Instance| optional(&instance.why.as_ref().map(|why| &why.message));
        let mut instance = fetch()?;
        let wanted = self.attempt.unwrap_or(instance.attempts + 1);
        let is_pending =
            |instance: &Instance| wait && instance.state == "waiting" && instance.attempts < wanted;
        if is_pending(&instance) {
            eprintln!("`{task}` has not started: {}.", why(&instance));
        }
        while is_pending(&instance) {
            std::thread::sleep(POLL_INTERVAL);
            instance = fetch()?;
        }
        let number = self.attempt.unwrap_or(wanted.min(instance.attempts));
        let query = AttemptQuery { task: Some(task.to_owned()) };
        let attempts = client.list::<Attempt>(&["runs", &run, "attempts"], &query, None)?.items;
        let found = attempts.iter().find(|attempt| attempt.number == number);
        found.map(|attempt| attempt.id).ok_or_else(|| match (self.attempt, &instance.why) {
            (Some(_), _) => {
                Failure::Input(anyhow!("`{task}` has no attempt {number} in run {run}"))
            }
            (None, Some(_)) if instance.state != "skipped" => {
                anyhow!("`{task}` has not started: {}", why(&instance)).into()
            }
            (None, _) => anyhow!("`{task}` ended as {} without running", instance.state).into(),
        })
    }
}
