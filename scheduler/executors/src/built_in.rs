//! Built-in tasks run as a child process: a job comes on its standard input, and a report goes back.

use std::io;

use landfall_connections::Masker;
use landfall_sync::{Context, Replication, Transfer};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use crate::runner::THIS_PROGRAM;
use crate::tasks::email::EmailJob;
use crate::tasks::hive::HiveJob;
use crate::tasks::http::HttpJob;
use crate::tasks::program::ProgramJob;
use crate::tasks::sql::SqlJob;
use crate::tasks::wait::WaitJob;
use crate::tasks::{Process, sync};
use crate::{Ended, Outcome, Outputs, Preview, Wait};

/// In bytes. It leaves room for the largest preview with every character escaped.
pub(crate) const LARGEST_REPORT: usize = 16 << 20;

/// A task with its templates filled in and its secrets read.
#[derive(Serialize, Deserialize)]
pub(crate) enum Job {
    Sql(Box<SqlJob>),
    Sync(Box<Transfer>),
    Binlog(Box<Replication>),
    Hive(Box<HiveJob>),
    Program(Box<ProgramJob>),
    Http(Box<HttpJob>),
    Wait(Box<WaitJob>),
    Email(Box<EmailJob>),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub failure: Option<String>,
    pub outputs: Outputs,
    pub preview: Option<Preview>,
    pub rows: Option<u64>,
    pub mark: Option<String>,
    pub wait: Option<Wait>,
}

/// The whole of the child process that the [`crate::Runner`] starts for a built-in task.
pub fn run_built_in() -> io::Result<()> {
    let path =
        std::env::var_os("LANDFALL_OUTPUT").ok_or(io::Error::other("no runner started it"))?;
    let job: Job = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let report = runtime.block_on(job.run_until_terminated());
    // A look-up of a host's name may still be waiting.
    runtime.shutdown_background();
    let report = report?;
    std::fs::write(path, serde_json::to_vec(&report)?)
        .map_err(|cause| io::Error::other(format!("cannot hand the result back: {cause}")))?;
    report.failure.map_or(Ok(()), |reason| Err(io::Error::other(reason)))
}

impl Job {
    pub fn into_process(self) -> Result<Process, String> {
        Ok(Process {
            program: THIS_PROGRAM.into(),
            arguments: vec!["built-in-task".into()],
            input: serde_json::to_vec(&self).map_err(|error| error.to_string())?,
            is_built_in: true,
            ..Process::default()
        })
    }

    async fn run(&self, context: &Context, report: &mut Report) -> Result<(), String> {
        match self {
            Self::Sql(job) => job.run(context, report).await,
            Self::Sync(job) => sync::reporting(report, async |it| job.run(context, it).await).await,
            Self::Binlog(job) => {
                sync::reporting(report, async |it| job.run(context, it).await).await
            }
            Self::Hive(job) => job.run(context, report).await,
            Self::Program(job) => job.run(context, report).await,
            Self::Http(job) => job.run(report).await,
            Self::Wait(job) => job.run(context, report).await,
            Self::Email(job) => job.run(context, report).await,
        }
    }

    async fn run_until_terminated(&self) -> io::Result<Report> {
        let mut termination = signal(SignalKind::terminate())?;
        let (mut report, context) = (Report::default(), Context::default());
        let finished = tokio::select! {
            // The programs that it has started get the same signal, and may fail first.
            biased;
            _ = termination.recv() => None,
            result = Box::pin(self.run(&context, &mut report)) => Some(result),
        };
        report.failure = match finished {
            Some(Ok(())) => None,
            Some(Err(reason)) => {
                context.applications.end().await;
                Some(reason)
            }
            None => {
                tokio::join!(context.applications.end(), context.sessions.end_on_servers());
                Some("stopped by SIGTERM".to_owned())
            }
        };
        Ok(report)
    }
}

impl Report {
    /// The amounts that it moved, which are also its outputs `rows` and `bytes`.
    pub fn count(&mut self, rows: Option<u64>, bytes: Option<u64>) {
        self.rows = rows.or(self.rows);
        for (name, amount) in [("rows", rows), ("bytes", bytes)] {
            if let Some(amount) = amount {
                self.outputs.entry(name.to_owned()).or_insert(amount.to_string());
            }
        }
    }

    /// Adds what the task had to say to how its process ended.
    pub fn complete(mut self, ended: &mut Ended, masker: &Masker) {
        match (ended.outcome, self.failure) {
            (Outcome::Failed, Some(reason)) => ended.reason = reason,
            (Outcome::Succeeded, _) => {
                self.outputs.retain(|_, value| masker.mask(value) == *value);
                ended.outputs = self.outputs;
            }
            _ => {}
        }
        self.preview.iter_mut().for_each(|preview| preview.mask(masker));
        if matches!(ended.outcome, Outcome::Succeeded | Outcome::Failed) {
            (ended.mark, ended.wait) = (self.mark, self.wait);
        }
        (ended.preview, ended.rows) = (self.preview, self.rows);
    }
}
