//! Simulated tasks per second, beside the synthetic warehouse's own simulator.
//!
//!     cargo bench --bench simulation [-- TASKS SAMPLES]

mod targets;

use std::fs::File;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use landfall_model::time::Millis;
use landfall_predictor::forecast::Sampling;
use landfall_predictor::history;
use landfall_predictor::replay::HistoryReplay;
use landfall_project::Project;

use targets::Targets;

const DAYS: &str = "30";
const ROUNDS: usize = 7;

/// Prints the baseline's best time, in seconds, to simulate one night.
const BASELINE: &str = "
import sys, timeit, warehouse
world = warehouse.Warehouse(int(sys.argv[1]), int(sys.argv[2]), 1)
play = lambda night: timeit.timeit(lambda: world.run(night, world.declared), number=1)
print(min(map(play, world.nights)))
";

fn main() -> Result<ExitCode> {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse::<u32>().ok());
    let (size, samples) = (numbers.next().unwrap_or(7000), numbers.next().unwrap_or(1000));
    let (size, scratch) = (size.to_string(), tempfile::tempdir()?);
    let folder = scratch.path().to_str().context("the scratch folder's name is not text")?;
    python(&["warehouse.py", "make", folder, "--tasks", &size, "--days", DAYS])?;

    let project = Project::load(scratch.path()).map_err(|errors| anyhow!("{errors}"))?;
    let (definitions, zone) = (&project.definitions, &project.definitions.timezone);
    let history = history::read(File::open(scratch.path().join("history.csv"))?, zone)?.history;
    let last_tick = history.runs.last().context("the history is empty")?.scheduled_at;
    let next_night = zone.to_timestamp(last_tick.date(zone).tomorrow()?.into())?;
    let mut replay = HistoryReplay::new(&history, Some(definitions));
    let mut forecast = || -> Result<(f64, usize)> {
        let (horizon, began) = (Millis::hours(23), Instant::now());
        let sampling = Sampling { samples: Some(samples), seed: 0 };
        let rows = replay.forecast(next_night.into(), horizon, sampling)?.rows;
        let tasks = rows.iter().filter(|row| !row.task.is_empty()).count();
        Ok((began.elapsed().as_secs_f64(), tasks))
    };
    let (with_fitting, tasks) = forecast()?;
    let mut best = f64::INFINITY;
    for _ in 0..ROUNDS {
        best = best.min(forecast()?.0);
    }
    let seconds: f64 = python(&["-c", BASELINE, &size, DAYS])?.trim().parse()?;

    let ours = tasks as f64 * f64::from(samples) / best;
    let theirs = tasks as f64 / seconds;
    println!("{tasks} tasks, {samples} samples, {DAYS} days of synthetic history");
    println!("first forecast, fitting included  {with_fitting:.2} s");
    println!("forecast                          {best:.2} s");
    println!("Landfall                          {ours:.0} tasks/s");
    println!("warehouse.py                      {theirs:.0} tasks/s");
    let (ratio, mut targets) = (ours / theirs, Targets::default());
    targets.check(format!("{ratio:.1} times as fast (at least 50)"), ratio >= 50.0);
    Ok(targets.status())
}

fn python(arguments: &[&str]) -> Result<String> {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/tools");
    let output = Command::new("python3").arg("-B").args(arguments).current_dir(&tools).output();
    let output = output.with_context(|| format!("cannot run python3 in {}", tools.display()))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
