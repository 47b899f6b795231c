//! Features recorded automatically with each attempt, for the predictor to train on.

use std::collections::BTreeMap;

use landfall_project::TaskDetails;
use landfall_scheduler::dispatch::Dispatcher;
use landfall_scheduler::plan::InstanceId;
use landfall_store::Outputs;

/// Numbers and categories by name, as text.
pub type Features = BTreeMap<String, String>;

/// The feature that changes when the task's action, parameters or files do.
pub const VERSION: &str = "task_version";

/// The milliseconds that an ended attempt's remote work waited to start. It is stored among the
/// features, but is not one, since it is not known in advance.
pub const START_DELAY: &str = "landfall.start_delay";

pub fn version(details: &TaskDetails) -> String {
    format!("v{:08x}", details.uses.version)
}

/// Returns the task's type and the complexity of its SQL, if any.
pub fn of_definition(details: &TaskDetails) -> Features {
    let uses = &details.uses;
    let tables = uses.table_count() as u32;
    let counts = [("tables", tables), ("joins", uses.joins), ("aggregates", uses.aggregates)];
    let counts = counts.into_iter().filter(|_| tables > 0);
    let counts = counts.map(|(name, count)| (name.to_owned(), count.to_string()));
    counts.chain([("task_type".to_owned(), details.action.key().to_owned())]).collect()
}

/// Sums the `rows` and `bytes` outputs of the upstream instances.
pub fn of_upstream<'a>(outputs: impl Iterator<Item = &'a Outputs> + Clone) -> Features {
    let sums = ["rows", "bytes"].into_iter().filter_map(|name| {
        let amounts = outputs.clone().filter_map(|outputs| outputs.get(name)?.parse::<u64>().ok());
        Some((format!("upstream_{name}"), amounts.reduce(u64::saturating_add)?.to_string()))
    });
    sums.collect()
}

/// Returns the load on the instance's busiest pool and on its worker, itself included.
pub(crate) fn of_load(dispatcher: &Dispatcher, instance: InstanceId, on_worker: usize) -> Features {
    let pools = dispatcher.plan().pools_of(instance).iter();
    let pool = pools.map(|&(pool, _)| dispatcher.pool_in_use(pool)).max();
    let pool = pool.map(|slots| ("pool_load".to_owned(), slots.to_string()));
    pool.into_iter().chain([("worker_load".to_owned(), on_worker.to_string())]).collect()
}
