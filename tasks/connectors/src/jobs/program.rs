//! Runs the client of Spark, MapReduce or DataX, and reads what it prints.

use std::process::Stdio;

use landfall_connections::Masker;
use landfall_runner::OutputFile;
use landfall_spec::JobReport;
use landfall_spec::tasks::program::{Client, ProgramJob};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use super::client_progress::ClientProgress;
use super::spark_defaults::with_spark_defaults;
use crate::progress::ProgressPrinter;
use crate::yarn::{HadoopLogin, spawn_error};
use crate::{JobContext, Result};

/// What was parsed from a client's output.
#[derive(Default)]
struct ClientStats {
    rows: Option<u64>,
    bytes: Option<u64>,
    bad_rows: u64,
    /// The first line that reports an error.
    error: Option<String>,
}

pub async fn run(job: &ProgramJob, context: &JobContext, report: &mut JobReport) -> Result<()> {
    let login = HadoopLogin::open(&job.cluster).await?;
    if let Some(placement) = &job.placement {
        with_spark_defaults(placement).check()?;
    }
    login.kill_leftovers(&job.tag, job.is_retry).await?;
    let (program, homes) = job.client.program();
    let mut command = login.command(program, homes);
    if matches!(job.client, Client::Datax { .. }) {
        // The script's shebang names `python`, which few systems still have.
        let script = command.as_std().get_program().to_owned();
        if script != program {
            command = login.command("python3", &[]);
            command.arg(script);
        }
    }
    command.args(&job.arguments);
    if let Some(text) = &job.script {
        let name = if job.client == Client::SparkSql { "job.sql" } else { "job.json" };
        let path = login.folder().join(name);
        std::fs::write(&path, text).map_err(|error| format!("cannot write {name}: {error}"))?;
        command.arg(path);
    }
    if let Some(user) =
        job.cluster.settings.proxy_user.as_ref().filter(|_| job.client == Client::Hadoop)
    {
        command.env("HADOOP_PROXY_USER", user);
    }
    let output = OutputFile { path: login.folder().join("outputs"), owner: None };
    command.env("LANDFALL_OUTPUT", &output.path).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| spawn_error(&command, &error))?;
    let stats = std::cell::RefCell::new(ClientStats::default());
    let (progress, printer) =
        (std::cell::RefCell::new(ClientProgress::of(job)), ProgressPrinter::default());
    // Unlike the client's lines, YARN knows whether a job has reducers.
    let yarn_reports = job.client == Client::Hadoop && login.rest_api().is_some();
    let on_line = |line: &str| {
        context.applications.record_from_log(line, &login);
        stats.borrow_mut().parse_line(job.client, line);
        if let Some(share) = progress.borrow_mut().read(line).filter(|_| !yarn_reports) {
            printer.report(share);
        }
    };
    let relaying = futures_util::future::join(
        relay(child.stdout.take(), on_line),
        relay(child.stderr.take(), on_line),
    );
    let mut relaying = std::pin::pin!(relaying);
    let status = tokio::select! {
        _ = &mut relaying => child.wait().await,
        status = child.wait() => {
            // A leftover child process may hold the pipes open.
            let _ = tokio::time::timeout(std::time::Duration::from_secs(5), relaying).await;
            status
        }
    };
    let (status, stats) = (status.map_err(|error| error.to_string())?, stats.take());
    if !status.success() {
        let outcome = status
            .code()
            .map_or(format!("ended by {status}"), |code| format!("exited with status {code}"));
        let cause = stats.error.map(|line| format!(": {line}")).unwrap_or_default();
        return Err(format!("{program} {outcome}{cause}"));
    }
    if stats.bad_rows > 0 && job.client == (Client::Datax { limits_errors: false }) {
        return Err(format!(
            "{} records were bad, and the job has no `record` or `percentage` under \
             `job.setting.errorLimit`",
            stats.bad_rows
        ));
    }
    report.outputs = output.take_outputs(&Masker::default())?;
    report.record_counts(
        report.outputs.get("rows").and_then(|rows| rows.parse().ok()).or(stats.rows),
        stats.bytes,
    );
    report
        .outputs
        .extend((stats.bad_rows > 0).then(|| ("bad_rows".to_owned(), stats.bad_rows.to_string())));
    report_application_ids(context, report);
    let tasks = progress.borrow().finished_tasks;
    report.mark = (tasks > 0).then(|| tasks.to_string());
    Ok(())
}

/// Outputs the ids of the job's YARN applications, separated by spaces.
pub(crate) fn report_application_ids(context: &JobContext, report: &mut JobReport) {
    let ids = Vec::from_iter(context.applications.ids()).join(" ");
    report.outputs.extend((!ids.is_empty()).then(|| ("application_id".to_owned(), ids)));
}

/// Forwards a program's lines to the log, calling `on_line` on each first.
async fn relay(pipe: Option<impl AsyncRead + Unpin>, on_line: impl Fn(&str)) {
    let Some(mut pipe) = pipe.map(BufReader::new) else { return };
    let mut line = Vec::new();
    while let Ok(1..) = (&mut pipe).take(1 << 20).read_until(b'\n', &mut line).await {
        on_line(String::from_utf8_lossy(&line).trim_end());
        let _ = std::io::Write::write_all(&mut std::io::stdout(), &line);
        line.clear();
    }
}

impl ClientStats {
    fn parse_line(&mut self, client: Client, line: &str) {
        let after = |prefix: &str| {
            let rest = line.split_once(prefix)?.1;
            rest[..rest.find(|character: char| !character.is_ascii_digit()).unwrap_or(rest.len())]
                .parse::<u64>()
                .ok()
        };
        match client {
            // The last such line has the totals.
            Client::Datax { .. } if line.contains(" | Speed ") => {
                self.bad_rows = after("| Error ").unwrap_or(0);
                self.rows = after("Total ").map(|read| read.saturating_sub(self.bad_rows));
                self.bytes = after(" records, ");
            }
            // The last count wins: the last job's, and its reducers' over its mappers'.
            Client::Hadoop => {
                self.rows =
                    after("Map output records=").or(after("Reduce output records=")).or(self.rows);
                self.bytes = after("Bytes Written=").or(self.bytes);
            }
            Client::SparkSql => self.rows = after(", Fetched ").or(self.rows),
            _ => {}
        }
        let word =
            line.trim_start_matches("Exception in thread \"main\" ").split([':', ' ']).next();
        let is_error =
            word.is_some_and(|word| word.ends_with("Exception") || word.ends_with("Error"));
        if is_error || line.starts_with('[') && line.contains("SQLSTATE") {
            self.error.get_or_insert_with(|| line[..line.floor_char_boundary(500)].to_owned());
        }
    }
}
