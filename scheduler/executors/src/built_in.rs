//! Built-in tasks run as a child process: a job comes on its standard input, and a report goes back.

use std::io;

use landfall_connections::Masker;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use crate::database::Sessions;
use crate::runner::THIS_PROGRAM;
use crate::tasks::Process;
use crate::tasks::sql::SqlJob;
use crate::tasks::sync::SyncJob;
use crate::{Ended, Outcome, Outputs, Preview};

/// In bytes. It leaves room for the largest preview with every character escaped.
pub(crate) const LARGEST_REPORT: usize = 16 << 20;

/// A task with its templates filled in and its secrets read.
#[derive(Serialize, Deserialize)]
pub(crate) enum Job {
    Sql(SqlJob),
    Sync(SyncJob),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub failure: Option<String>,
    pub outputs: Outputs,
    pub preview: Option<Preview>,
    pub rows: Option<u64>,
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

    async fn run_until_terminated(&self) -> io::Result<Report> {
        let mut termination = signal(SignalKind::terminate())?;
        let (mut report, mut sessions) = (Report::default(), Sessions::default());
        let work = async {
            match self {
                Self::Sql(job) => job.run(&mut sessions, &mut report).await,
                Self::Sync(job) => job.run(&mut sessions, &mut report).await,
            }
        };
        let finished = tokio::select! {
            result = work => Some(result),
            _ = termination.recv() => None,
        };
        report.failure = match finished {
            Some(result) => result.err(),
            None => {
                sessions.end_on_servers().await;
                Some("stopped by SIGTERM".to_owned())
            }
        };
        Ok(report)
    }
}

impl Report {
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
        (ended.preview, ended.rows) = (self.preview, self.rows);
    }
}
