//! How time and memory grow from 7,000 to 70,000 tasks a day, on the synthetic warehouse.
//!
//!     [BASELINE=path/to/landfall] cargo bench --bench scale
//!
//! With `BASELINE`, a build of the release 99e15cf, it also compares the two programs' imports.

mod service;
mod targets;
mod warehouse;

use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use service::{LANDFALL, Service, mebibytes, wait_until};
use targets::Targets;

const DAYS: &str = "10";
/// Each step, with the allowed growth factor of its time. Memory uses the first step's factor.
const STEPS: [(&str, f64); 4] =
    [("validate", 13.0), ("start-up", 13.0), ("import", 13.0), ("forecast", 12.0)];

/// Seconds and peak MiB.
type Cost = [f64; 2];

fn main() -> Result<ExitCode> {
    let mut targets = Targets::default();
    let (small, _) = costs("7000", None)?;
    let (large, baseline) = costs("70000", std::env::var("BASELINE").ok())?;
    println!("From 7,000 to 70,000 tasks a day, with {DAYS} days of synthetic history");
    for (((step, limit), small), large) in STEPS.into_iter().zip(small).zip(large) {
        for (part, (unit, limit)) in [("s", limit), ("MiB", STEPS[0].1)].into_iter().enumerate() {
            let (small, large) = (small[part], large[part]);
            let text =
                format!("{step}: {small:.2} to {large:.2} {unit}, {:.1} times", large / small);
            targets.check(format!("{text} (at most {limit})"), large / small <= limit);
        }
    }
    if let Some([seconds, _]) = baseline {
        let share = large[2][0] / seconds;
        let text = format!("import: {share:.2} of the baseline's {seconds:.1} s (at most 0.25)");
        targets.check(text, share <= 0.25);
    }
    Ok(targets.status())
}

/// Returns each step's best cost of three tries, and the cost of the baseline's import.
fn costs(size: &str, baseline: Option<String>) -> Result<([Cost; 4], Option<Cost>)> {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let [project, history] = ["night", "past.csv"].map(|name| scratch.path().join(name));
    warehouse::make(&project, &history, size, DAYS)?;
    let mut best = [[f64::INFINITY; 2]; 4];
    for _ in 0..3 {
        let mut forecast = Command::new(LANDFALL);
        forecast.arg("forecast").arg(&project).arg("--history").arg(&history);
        forecast.args([
            "--at",
            "2026-03-12",
            "--horizon",
            "23h",
            "--samples",
            "200",
            "--format",
            "csv",
        ]);
        let costs = [
            cost(Command::new(LANDFALL).arg("validate").arg(&project))?,
            start_up(&project)?,
            cost(&mut warehouse::import(LANDFALL, &project, &history))?,
            cost(&mut forecast)?,
        ];
        for (best, cost) in best.as_flattened_mut().iter_mut().zip(costs.as_flattened()) {
            *best = best.min(*cost);
        }
        std::fs::remove_dir_all(project.join(".landfall"))?;
    }
    let import = |program: String| cost(&mut warehouse::import(&program, &project, &history));
    Ok((best, baseline.map(import).transpose()?))
}

fn cost(command: &mut Command) -> Result<Cost> {
    let (began, mut peak) = (Instant::now(), 0.0);
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    while child.try_wait()?.is_none() {
        peak = mebibytes(&child, "VmHWM").unwrap_or(peak);
        sleep(Duration::from_millis(2));
    }
    ensure!(child.wait()?.success(), "{command:?} failed");
    Ok([began.elapsed().as_secs_f64(), peak])
}

/// Measures a cold start, until the project is published and its workflows are served.
fn start_up(project: &Path) -> Result<Cost> {
    let began = Instant::now();
    let service = Service::start(LANDFALL, project, &[])?;
    wait_until(|| Ok(service.first("workflows?limit=1")?.as_object().map(drop)))?;
    Ok([began.elapsed().as_secs_f64(), mebibytes(&service.process, "VmHWM")?])
}
