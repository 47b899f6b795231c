//! The live forecast of 300 workflows of three tasks that tick every five minutes, beside that of
//! the synthetic warehouse at 2,000 tasks a day.
//!
//!     cargo bench --bench frequent

mod refreshes;
mod service;
mod targets;
mod warehouse;

use std::fmt::Write as _;
use std::fs;
use std::path::Path;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use landfall_model::time::Millis;
use serde_json::json;

use refreshes::{forecast_metric, median_and_worst, wait_for_forecast, wait_for_review};
use service::{LANDFALL, Service, mebibytes};
use targets::Targets;

const WORKFLOWS: i64 = 300;
const PAST_RUNS: i64 = 128;
/// A fifth of the workflows tick in each minute.
const WATCHED_TIME: Duration = Duration::from_secs(65);

fn main() -> Result<ExitCode> {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let [daily, often, history] =
        ["night", "often", "past.csv"].map(|name| scratch.path().join(name));
    warehouse::make(&daily, &history, "2000", "30")?;
    let settings = fs::read_to_string(daily.join("landfall.yaml"))?;
    fs::write(daily.join("landfall.yaml"), settings.replace("declared", "forecast"))?;
    let (usual, _, _) = watch(&daily, &history, WATCHED_TIME / 4)?;
    write_project(&often, &history)?;
    let (took, age, [peak, review_peak]) = watch(&often, &history, WATCHED_TIME)?;

    let mut targets = Targets::default();
    targets.check(
        format!("A refresh: {took:.2} s, and {usual:.2} s for the warehouse (at most that)"),
        took <= usual,
    );
    println!("The forecast was at most {age:.1} s old.");
    targets.check(format!("Peak memory: {peak:.0} MiB (under 150)"), peak < 150.0);
    let text = format!("Peak memory during a review: {review_peak:.0} MiB (under 150)");
    targets.check(text, review_peak < 150.0);
    Ok(targets.status())
}

/// Triggers a run each second. Returns the median seconds of a refresh, the greatest age of the
/// forecast, and the peak MiB without and with a review.
fn watch(project: &Path, history: &Path, length: Duration) -> Result<(f64, f64, [f64; 2])> {
    fs::write(project.join("workflows/manual.yaml"), "tasks: {a: {shell: 'true'}}")?;
    warehouse::run(&mut warehouse::import(LANDFALL, project, history))?;
    let service = Service::start(LANDFALL, project, &[])?;
    wait_for_forecast(&service)?;
    let first_peak = mebibytes(&service.process, "VmHWM")?;
    let review_peak = wait_for_review(&service)?;
    let (began, mut refreshes, mut age) = (Instant::now(), Vec::new(), 0.0_f64);
    while began.elapsed() < length {
        service.request("/api/v1/workflows/manual/runs", Some(json!({})))?.error_for_status()?;
        sleep(Duration::from_secs(1));
        refreshes.push(forecast_metric(&service, "duration_seconds")?);
        let now = landfall_engine::now().0 as f64 / 1000.0;
        age = age.max(now - forecast_metric(&service, "timestamp_seconds")?);
    }
    // The first forecast also fits the models' curves.
    refreshes.dedup();
    let later =
        refreshes.get(1..).filter(|later| !later.is_empty()).context("there was no refresh")?;
    let peak = first_peak.max(mebibytes(&service.process, "VmHWM")?);
    Ok((median_and_worst(later).0, age, [peak, review_peak]))
}

fn write_project(folder: &Path, history: &Path) -> Result<()> {
    fs::create_dir_all(folder.join("workflows"))?;
    fs::write(folder.join("landfall.yaml"), "")?;
    let (now, mut rows) = (
        landfall_engine::now(),
        "workflow,scheduled_at,task,started_at,ended_at,status\n".to_owned(),
    );
    for number in 0..WORKFLOWS {
        let text = format!(
            "schedule: '{}-59/5 * * * *'
tasks:
  t0: {{shell: 'true'}}
  t1: {{shell: 'true', needs: [t0]}}
  t2: {{shell: 'true', needs: [t1], sla: {{within: 4m}}}}",
            number % 5
        );
        fs::write(folder.join(format!("workflows/w{number}.yaml")), text)?;
        for (run, task) in (1..=PAST_RUNS).flat_map(|run| (0..3).map(move |task| (run, task))) {
            let tick = now - Millis::minutes(5 * run);
            let start = tick + Millis::seconds(4 * task);
            let end = start + Millis(1000 + (number * 7 + run * 131 + task * 17) % 2000);
            let [tick, start, end] = [tick, start, end].map(|at| at.timestamp());
            writeln!(rows, "w{number},{tick},t{task},{start},{end},success")?;
        }
    }
    Ok(fs::write(history, rows)?)
}
