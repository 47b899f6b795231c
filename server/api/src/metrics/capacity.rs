//! Metrics for pools, queues and workers.

use landfall_app::records::{Condition, SlotUse, Status, WorkerStatus};

use super::metric_set::MetricSet;

pub fn write(metrics: &mut MetricSet, status: &Status, workers: &[WorkerStatus]) {
    for (kind, all) in [("pool", &status.pools), ("queue", &status.queues)] {
        let limit =
            metrics.gauge(&format!("{kind}_slots"), &format!("Slots of each {kind}."), [kind]);
        let used =
            metrics.gauge(&format!("{kind}_slots_in_use"), "Slots that attempts hold.", [kind]);
        for SlotUse { name, slots, in_use } in all {
            limit.add([name], (*slots).into());
            used.add([name], (*in_use).into());
        }
    }
    let help = "1 for the state that each worker is in.";
    let states = metrics.gauge("worker_state", help, ["worker", "state"]);
    let gauges = [
        ("slots", "Slots of each worker, in all queues."),
        ("slots_in_use", "Attempts that each worker runs."),
        ("cpu_ratio", "Total CPU usage of the worker's host."),
        ("memory_size_bytes", "Its host's memory."),
        ("memory_free_bytes", "Its host's available memory."),
        ("disk_size_bytes", "Size of the worker's disk."),
        ("disk_free_bytes", "Free space on the worker's disk."),
    ];
    let gauges =
        gauges.map(|(name, help)| metrics.gauge(&format!("worker_{name}"), help, ["worker"]));
    // Skip stopped workers, or short-lived hosts would pile up series.
    for WorkerStatus { record, condition, running } in
        workers.iter().filter(|worker| worker.condition != Condition::Stopped)
    {
        states.add([&record.name, condition.word()], 1.0);
        let (usage, slots) = (record.usage, record.slots.values().sum::<u32>());
        let bytes = [usage.memory_total, usage.memory_free, usage.disk_total, usage.disk_free];
        let values = [slots.into(), (*running).into(), usage.cpu.into()]
            .into_iter()
            .chain(bytes.map(|amount| amount as f64));
        for (gauge, value) in gauges.iter().zip(values).filter(|_| record.is_present()) {
            gauge.add([&record.name], value);
        }
    }
}
