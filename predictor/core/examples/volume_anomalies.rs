//! Replays a history file with `rows_written`, and prints each instance that the volume model would
//! have called an anomaly. It takes the runs to be daily.
//!
//! Usage: `volume_anomalies FILE ZONE`

use std::error::Error;
use std::fs::File;

use jiff::tz::TimeZone;
use landfall_predictor::history;
use landfall_predictor::volume::bounds;
use landfall_scheduler::volume::{PastVolume, RUNS_LEARNED};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, path, zone] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: volume_anomalies FILE ZONE".into());
    };
    let zone = TimeZone::get(zone)?;
    let history = history::read(File::open(path)?, &zone)?.history;
    let mut by_task = vec![Vec::new(); history.tasks.len()];
    for instance in &history.instances {
        let Some(rows) = instance.row_count else { continue };
        let (run, past) =
            (&history.runs[instance.run as usize], &mut by_task[instance.task as usize]);
        let ds = run.scheduled_at.date(&zone);
        let bounds = bounds(&past[past.len().saturating_sub(RUNS_LEARNED)..], ds);
        if bounds.is_some_and(|bounds| !bounds.contains(rows)) {
            let workflow = &history.workflows[run.workflow as usize];
            println!("{workflow}/{} {ds}", history.tasks[instance.task as usize].name);
        }
        past.push(PastVolume { ds, rows, is_confirmed: false });
    }
    Ok(())
}
