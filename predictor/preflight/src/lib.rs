//! Checks connections, tables and machines before tasks need them, and runs the tasks' probes.
//! The results go to the live forecast.

mod checks;
mod clusters;
mod error;
mod prober;
mod shared_state;

use landfall_engine::Engine;
use landfall_live::Monitor;
use tokio::task::JoinSet;

/// Adds the loops to `loops`. Only the leader checks and probes, and other nodes read its results.
pub fn start(engine: &Engine, monitor: &Monitor, loops: &mut JoinSet<()>) {
    let findings = monitor.findings.clone();
    loops.spawn(engine.supervise("preflight", move |engine| checks::run(engine, findings.clone())));
    let findings = monitor.findings.clone();
    loops.spawn(engine.supervise("preflight_sharing", move |engine| {
        shared_state::share(engine, "findings", findings.clone())
    }));
    let readings = monitor.readings.clone();
    loops.spawn(engine.supervise("prober", move |engine| prober::run(engine, readings.clone())));
    let readings = monitor.readings.clone();
    loops.spawn(engine.supervise("probe_sharing", move |engine| {
        shared_state::share(engine, "readings", readings.clone())
    }));
}
