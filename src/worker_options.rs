//! The options of a worker, on its own or within `serve`.

use bytesize::ByteSize;
use clap::Args;
use landfall_engine::WorkerSettings;
use landfall_model::time::Millis;

use crate::service_options::StopSignals;
use crate::time_arguments::duration;

#[derive(Args)]
pub struct WorkerOptions {
    /// How long tasks may keep running after SIGTERM. They are then killed, and rerun later
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration)]
    drain: Millis,
    /// The worker's name on PostgreSQL [default: the host's, with a number if that is taken]
    #[arg(long, value_parser = name)]
    name: Option<String>,
    /// Start no task while less memory is free, such as 2GiB [default: 5%, up to 1GiB]
    #[arg(long, value_name = "SIZE")]
    min_free_memory: Option<ByteSize>,
    /// Let tasks use sudo and mounts, which exposes the service's files. Only admins may then
    /// publish, until each owner has a `run_as`
    #[arg(long)]
    no_isolation: bool,
}

impl WorkerOptions {
    pub fn settings(&self, lease: Millis) -> WorkerSettings {
        let min_memory = self.min_free_memory.map(|size| size.as_u64());
        WorkerSettings {
            name: self.name.clone(),
            lease,
            min_memory,
            isolates: !self.no_isolation,
            isolation_error: Default::default(),
        }
    }

    /// Completes when the drain timeout expires, or at the next signal.
    pub async fn drain_deadline(&self, signals: &mut StopSignals) {
        let _ = tokio::time::timeout(self.drain.duration(), signals.next()).await;
    }
}

/// A value parser for a worker's name.
pub fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.starts_with(char::is_alphanumeric)
        && text.chars().count() <= 100
        && text.chars().all(|character| character.is_alphanumeric() || "._-".contains(character));
    let advice = "use up to 100 letters, digits and `._-`, beginning with a letter or digit";
    is_plain.then(|| text.to_owned()).ok_or(advice)
}
