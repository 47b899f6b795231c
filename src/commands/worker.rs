//! `landfall worker`: runs the attempts that the leader assigns through PostgreSQL.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::Args;
use landfall_engine::{Slots, WorkerService};
use landfall_model::time::Millis;
use landfall_store::{Location, Store};

use crate::allocator::return_freed_memory_at_once;
use crate::failure::{BadInput as _, Failure};
use crate::service_log::{log_line, print_warnings};
use crate::service_options::{Database, StopSignals, failure, lease};
use crate::worker_options::WorkerOptions;

#[derive(Args)]
#[command(mut_arg("database", |argument| argument.required(true).help("The `postgres://` URL that `serve` uses")))]
pub struct Arguments {
    /// The folder for the worker's files and relative secret paths. No project is needed
    #[arg(default_value = ".")]
    directory: PathBuf,
    #[command(flatten)]
    database: Database,
    /// How many tasks run here at once: a number, or by queue as in cpu=8,memory=2
    #[arg(long, value_name = "N", default_value = "16")]
    slots: Slots,
    /// How long tasks keep running without the database. A dead worker's tasks rerun after this
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = lease)]
    lease: Millis,
    #[command(flatten)]
    worker: WorkerOptions,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work(arguments))
}

async fn work(arguments: Arguments) -> Result<(), Failure> {
    let Arguments { directory, database, slots, lease, worker: options } = arguments;
    return_freed_memory_at_once();
    print_warnings();
    let mut settings = database.settings(directory)?;
    if let Location::Sqlite(_) = settings.location {
        let text = "a worker needs a `postgres://` database; on SQLite, `serve` runs the tasks. \
                    `landfall migrate` moves a project to PostgreSQL";
        return Err(anyhow!(text)).bad_input();
    }
    if slots.total() == 0 {
        return Err(anyhow!("--slots must give the worker at least one slot")).bad_input();
    }
    (settings.slots, settings.worker) = (slots, options.settings(lease));
    let mut signals = StopSignals::catch()?;
    let starting = async {
        let store = Store::open(&settings.location).await.map_err(failure)?;
        WorkerService::start(&settings, store).await.map_err(failure)
    };
    let worker = tokio::select! {
        started = starting => started?,
        () = signals.next() => return Ok(()),
    };
    log_line(format_args!("worker `{}` has joined", worker.name()));
    tokio::select! {
        () = worker.failed() => {}
        () = signals.next() => log_line("draining: waiting for running tasks; signal again to kill them"),
    }
    Ok(worker.stop(options.drain_deadline(&mut signals)).await?)
}
