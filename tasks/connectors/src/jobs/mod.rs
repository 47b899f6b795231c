//! Runs a built-in task in a child process: reads a job from standard input and writes a report.

mod client_progress;
mod email;
mod email_table;
mod hive;
mod http;
mod list_tables;
mod program;
mod report;
mod result_summary;
mod spark_defaults;
mod sql;
mod sync;
mod wait;

use std::io;

use landfall_spec::JobReport;
use landfall_spec::tasks::dbt::DbtJob;
use landfall_spec::tasks::email::EmailJob;
use landfall_spec::tasks::hive::HiveJob;
use landfall_spec::tasks::http::HttpJob;
use landfall_spec::tasks::kubernetes::{KubernetesCleanup, KubernetesJob};
use landfall_spec::tasks::program::ProgramJob;
use landfall_spec::tasks::sql::SqlJob;
use landfall_spec::tasks::sync::{ListTablesJob, SyncJob};
use landfall_spec::tasks::wait::WaitJob;
use landfall_spec::transfer::Replication;
use serde::Deserialize;
use tokio::signal::unix::{SignalKind, signal};

use crate::{JobContext, Result, dbt, kubernetes};

/// A task with its templates filled in and its secrets read.
#[derive(Deserialize)]
enum Job {
    Sql(Box<SqlJob>),
    Sync(Box<SyncJob>),
    ListTables(Box<ListTablesJob>),
    Binlog(Box<Replication>),
    Hive(Box<HiveJob>),
    Program(Box<ProgramJob>),
    Http(Box<HttpJob>),
    Wait(Box<WaitJob>),
    Email(Box<EmailJob>),
    Dbt(Box<DbtJob>),
    Kubernetes(Box<KubernetesJob>),
    KubernetesCleanup(Box<KubernetesCleanup>),
}

/// The entry point of the child process that the runner starts for a built-in task.
pub fn run_built_in() -> io::Result<()> {
    let job: Job = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let report = match &job {
        // These handle SIGTERM themselves, since another process does the work.
        Job::Dbt(job) => runtime.block_on(dbt::run(job)),
        Job::Kubernetes(job) => runtime.block_on(kubernetes::run(job)).map(Some),
        job => runtime.block_on(job.run_until_terminated()).map(Some),
    };
    // A DNS lookup may still be blocking.
    runtime.shutdown_background();
    let Some(report) = report? else { return Ok(()) };
    report::write_report(&report)?;
    report.failure.map_or(Ok(()), |reason| Err(io::Error::other(reason)))
}

impl Job {
    async fn run(&self, context: &JobContext, report: &mut JobReport) -> Result<()> {
        match self {
            Self::Sql(job) => sql::run(job, context, report).await,
            Self::Sync(job) => sync::run(job, context, report).await,
            Self::ListTables(job) => list_tables::run(job, context, report).await,
            Self::Binlog(job) => sync::run_binlog(job, context, report).await,
            Self::Hive(job) => hive::run(job, context, report).await,
            Self::Program(job) => program::run(job, context, report).await,
            Self::Http(job) => http::run(job, report).await,
            Self::Wait(job) => wait::run(job, context, report).await,
            Self::Email(job) => email::run(job, context, report).await,
            Self::KubernetesCleanup(cleanup) => kubernetes::clean_up(cleanup).await,
            Self::Dbt(_) | Self::Kubernetes(_) => unreachable!("`run_built_in` runs it"),
        }
    }

    async fn run_until_terminated(&self) -> io::Result<JobReport> {
        let mut termination = signal(SignalKind::terminate())?;
        let (mut report, context) = (JobReport::default(), JobContext::default());
        let finished = tokio::select! {
            // Child programs get the same signal, and may fail first.
            biased;
            _ = termination.recv() => None,
            result = Box::pin(self.run(&context, &mut report)) => Some(result),
            never = context.applications.print_progress() => match never {},
        };
        report.failure = match finished {
            Some(Ok(())) => None,
            Some(Err(reason)) => {
                tokio::join!(context.applications.kill(), context.sessions.send_cancel_requests());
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
