//! `landfall workers`.

use std::time::Duration;

use anyhow::anyhow;
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use landfall_app::use_cases::workers::Worker;
use reqwest::Method;

use crate::client::Remote;
use crate::client::output::time;
use crate::failure::Failure;
use crate::project_folder::pluralize;
use crate::worker_options::name;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Action {
    /// List workers, with their slots and their hosts' load (the default)
    List,
    /// Stop assigning tasks to a worker, even after it restarts
    Drain {
        #[arg(value_parser = name)]
        name: String,
        /// Wait until the worker's tasks have ended
        #[arg(long)]
        wait: bool,
    },
    /// Let a drained worker take tasks again
    Resume {
        #[arg(value_parser = name)]
        name: String,
    },
    /// Remove a stopped or lost worker from the list
    Forget {
        #[arg(value_parser = name)]
        name: String,
    },
}

pub fn run(Arguments { action, remote }: Arguments) -> Result<(), Failure> {
    let (client, format) = (remote.connect()?, remote.format);
    match action.unwrap_or(Action::List) {
        Action::List => {
            let workers = client.list::<Worker>(&["workers"], &(), None)?;
            let header =
                ["WORKER", "STATE", "RUNNING", "SLOTS", "CPU", "FREE MEMORY", "FREE DISK", "HEARD"];
            format.list(&workers, header, row)?;
            for Worker { name, fault, .. } in &workers.items {
                fault.iter().for_each(|fault| eprintln!("{name}: {}", fault.escape_debug()));
            }
            Ok(())
        }
        Action::Drain { name, wait } => {
            let mut worker: Worker = client.post_empty(&["workers", &name, "drain"])?;
            while wait && worker.running > 0 {
                std::thread::sleep(POLL_INTERVAL);
                worker = client.get(&["workers", &name])?;
                if worker.drained_by.is_none() {
                    return Err(anyhow!("{name} has been resumed meanwhile").into());
                }
            }
            let running = pluralize(worker.running as usize, "task");
            format.show(&worker, || format!("{name} takes nothing new, and is running {running}."))
        }
        Action::Resume { name } => {
            let worker: Worker = client.post_empty(&["workers", &name, "resume"])?;
            format.show(&worker, || format!("{name} is {}.", worker.state))
        }
        Action::Forget { name } => {
            let worker: Worker =
                client.fetch(client.request(Method::DELETE, &["workers", &name]))?;
            format.show(&worker, || format!("{name} is off the list."))
        }
    }
}

fn row(worker: &Worker) -> [String; 8] {
    let slots = worker.slots.iter().map(|(queue, count)| match queue.as_str() {
        "*" => count.to_string(),
        _ => format!("{queue}={count}"),
    });
    let state = match &worker.drained_by {
        Some(_) if worker.state != "drained" => format!("{}, drained", worker.state),
        _ => worker.state.clone(),
    };
    [
        worker.name.clone(),
        state,
        worker.running.to_string(),
        slots.collect::<Vec<_>>().join(","),
        format!("{:.0}%", worker.cpu * 100.0),
        ByteSize(worker.memory_free_bytes).to_string(),
        ByteSize(worker.disk_free_bytes).to_string(),
        time(&worker.heard_at),
    ]
}
