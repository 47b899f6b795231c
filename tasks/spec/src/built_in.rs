//! Built-in tasks run as a child process: a job comes on its standard input, and a report goes back.

use std::io;

use landfall_connections::Masker;
use landfall_connectors::{JobContext, JobSummary, Replication};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use crate::runner::THIS_PROGRAM;
use crate::tasks::ProcessSpec;
use crate::tasks::email::EmailJob;
use crate::tasks::hive::HiveJob;
use crate::tasks::http::HttpJob;
use crate::tasks::program::ProgramJob;
use crate::tasks::sql::SqlJob;
use crate::tasks::sync::{SyncJob, fill_report};
use crate::tasks::wait::WaitJob;
use crate::{AttemptResult, Outcome, Outputs, Preview, WaitProgress};

/// In bytes. It leaves room for the largest preview with every character escaped.
pub(crate) const MAX_REPORT_BYTES: usize = 16 << 20;

/// A task with its templates filled in and its secrets read.
#[derive(Serialize, Deserialize)]
pub(crate) enum Job {
    Sql(Box<SqlJob>),
    Sync(Box<SyncJob>),
    Binlog(Box<Replication>),
    Hive(Box<HiveJob>),
    Program(Box<ProgramJob>),
    Http(Box<HttpJob>),
    Wait(Box<WaitJob>),
    Email(Box<EmailJob>),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct JobReport {
    pub failure: Option<String>,
    pub outputs: Outputs,
    pub preview: Option<Preview>,
    pub rows: Option<u64>,
    pub mark: Option<String>,
    /// Whether the checkpoint applies however the process ends, since its work may be committed.
    pub is_mark_saved: bool,
    pub wait: Option<WaitProgress>,
}

/// The entry point of the child process that the [`crate::Runner`] starts for a built-in task.
pub fn run_built_in() -> io::Result<()> {
    let job: Job = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let report = runtime.block_on(job.run_until_terminated());
    // A DNS lookup may still be blocking.
    runtime.shutdown_background();
    let report = report?;
    report.write()?;
    report.failure.map_or(Ok(()), |reason| Err(io::Error::other(reason)))
}

impl Job {
    pub fn into_process(self) -> Result<ProcessSpec, String> {
        Ok(ProcessSpec {
            program: THIS_PROGRAM.into(),
            arguments: vec!["built-in-task".into()],
            input: serde_json::to_vec(&self).map_err(|error| error.to_string())?,
            is_built_in: true,
            ..ProcessSpec::default()
        })
    }

    async fn run(&self, context: &JobContext, report: &mut JobReport) -> Result<(), String> {
        match self {
            Self::Sql(job) => job.run(context, report).await,
            Self::Sync(job) => job.run(context, report).await,
            Self::Binlog(job) => {
                let mut summary = JobSummary::default();
                let copied = job.run(context, &mut summary).await;
                fill_report(report, summary, copied)
            }
            Self::Hive(job) => job.run(context, report).await,
            Self::Program(job) => job.run(context, report).await,
            Self::Http(job) => job.run(report).await,
            Self::Wait(job) => job.run(context, report).await,
            Self::Email(job) => job.run(context, report).await,
        }
    }

    async fn run_until_terminated(&self) -> io::Result<JobReport> {
        let mut termination = signal(SignalKind::terminate())?;
        let (mut report, context) = (JobReport::default(), JobContext::default());
        let finished = tokio::select! {
            // The programs that it has started get the same signal, and may fail first.
            biased;
            _ = termination.recv() => None,
            result = Box::pin(self.run(&context, &mut report)) => Some(result),
        };
        report.failure = match finished {
            Some(Ok(())) => None,
            Some(Err(reason)) => {
                context.applications.kill().await;
                Some(reason)
            }
            None => {
                tokio::join!(context.applications.kill(), context.sessions.cancel_all());
                Some("stopped by SIGTERM".to_owned())
            }
        };
        Ok(report)
    }
}

impl JobReport {
    fn write(&self) -> io::Result<()> {
        let path =
            std::env::var_os("LANDFALL_OUTPUT").ok_or(io::Error::other("no runner started it"))?;
        std::fs::write(path, serde_json::to_vec(self)?)
            .map_err(|cause| io::Error::other(format!("cannot hand the result back: {cause}")))
    }

    /// Reports a checkpoint immediately, in case the process is killed.
    pub fn save_checkpoint(&mut self, mark: String) -> Result<(), String> {
        (self.mark, self.is_mark_saved) = (Some(mark), true);
        self.write().map_err(|error| error.to_string())
    }

    /// Records the amounts moved, which also become the outputs `rows` and `bytes`.
    pub fn record_counts(&mut self, rows: Option<u64>, bytes: Option<u64>) {
        self.rows = rows.or(self.rows);
        for (name, amount) in [("rows", rows), ("bytes", bytes)] {
            if let Some(amount) = amount {
                self.outputs.entry(name.to_owned()).or_insert(amount.to_string());
            }
        }
    }

    /// Merges the report into the process's result.
    pub fn merge_into(mut self, ended: &mut AttemptResult, masker: &Masker) {
        match (ended.outcome, self.failure) {
            (Outcome::Failed, Some(reason)) => ended.reason = reason,
            (Outcome::Succeeded, _) => {
                self.outputs.retain(|_, value| masker.mask(value) == *value);
                ended.outputs = self.outputs;
            }
            _ => {}
        }
        self.preview.iter_mut().for_each(|preview| preview.mask(masker));
        if self.is_mark_saved || matches!(ended.outcome, Outcome::Succeeded | Outcome::Failed) {
            (ended.mark, ended.wait) = (self.mark, self.wait);
        }
        (ended.preview, ended.rows) = (self.preview, self.rows);
    }
}
