//! Predicts which tasks will exceed their memory limit.

use indexmap::IndexMap;
use landfall_scheduler::plan::InstanceId;

use crate::cause::Cause;
use crate::input::{KnownFailureCause, SimulationInput};
use crate::model::Models;

/// A smaller chance of running out of memory is not worth simulating.
const MIN_MEMORY_PROBABILITY: f64 = 0.01;

/// Returns a failure cause for each task whose peak memory may exceed its limit.
pub fn memory_failure_causes(
    input: &SimulationInput<'_>,
    models: &Models,
) -> impl Iterator<Item = KnownFailureCause> {
    let mut limited = IndexMap::<_, Vec<InstanceId>>::new();
    for (instance, own) in input.plan().instances().zip(input.instances.iter()) {
        if let Some(limit) = own.memory_limit.filter(|_| input.is_unfinished(instance)) {
            limited.entry((own.task, limit)).or_default().push(instance);
        }
    }
    limited.into_iter().filter_map(|((task, limit), instances)| {
        let peak = models.next_peak(task)?;
        let probability = Some(peak.probability_above(limit))
            .filter(|&probability| probability > MIN_MEMORY_PROBABILITY)?;
        let trend = match (peak.growth - 1.0) * 100.0 {
            percent @ 0.5.. => format!("grows by {percent:.0}% a run, and "),
            _ => String::new(),
        };
        let [next, limit] = [peak.bytes, limit as f64].map(|bytes| bytes / f64::from(1 << 20));
        let evidence =
            format!("its peak memory {trend}should reach {next:.0} of its {limit:.0} MiB");
        Some(KnownFailureCause {
            cause: Cause::Memory,
            finding: None,
            evidence,
            probability,
            instances,
        })
    })
}
