//! How long each web page takes to serve, on the synthetic warehouse after it has run a night.
//!
//!     [LANDFALL_BENCH_TASKS=60000] cargo bench --bench pages

mod service;
mod warehouse;

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use jiff::tz::TimeZone;
use landfall_model::time::Millis;
use serde_json::{Value, json};

use service::{LANDFALL, Service, mebibytes, wait_until};

const DAYS: &str = "7";
const ROUNDS: usize = 9;
const LIMIT: Duration = Duration::from_millis(300);

fn main() -> Result<()> {
    let size = std::env::var("LANDFALL_BENCH_TASKS").unwrap_or("60000".into());
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let [project, history] = ["night", "past.csv"].map(|name| scratch.path().join(name));
    warehouse::make(&project, &history, &size, DAYS)?;
    // The service then catches up with the latest night whose ticks have all passed.
    let night = (landfall_engine::now() - Millis::hours(6)).date(&TimeZone::get("Asia/Shanghai")?);
    for file in fs::read_dir(project.join("workflows"))? {
        let path = file?.path();
        fs::write(&path, format!("start: {night}\ncatch_up: all\n{}", fs::read_to_string(&path)?))?;
    }
    warehouse::run(&mut warehouse::import(LANDFALL, &project, &history))?;
    let service = Service::start(LANDFALL, &project, &[])?;
    let first = |list: &str| service.first(list);
    wait_until(|| {
        sleep(Duration::from_secs(2));
        let is_over = first("runs?state=running&limit=1")?.is_null()
            && first("runs?state=waiting&limit=1")?.is_null();
        Ok((is_over && !first("sla-outcomes?limit=1")?.is_null()).then_some(()))
    })?;
    let landed = first("sla-outcomes?limit=1")?;
    let text = |value: &Value| value.as_str().map(str::to_owned).context("no SLA has landed");
    let (workflow, task) = (text(&landed["workflow"])?, text(&landed["task"])?);

    // Start a run that waits for its upstream, so that its page has waiting reasons to show.
    let body = Some(json!({"ds": night.to_string()}));
    let open: Value =
        service.request(&format!("/api/v1/workflows/{workflow}/runs"), body)?.json()?;
    let (open, ended) = (&open["id"], &landed["run"]);
    let (forecast, label) = (format!("forecast?workflow={workflow}&limit=1"), open.to_string());
    wait_until(|| Ok((first(&forecast)?["run"] == label).then_some(())))?;

    let silence = json!({"matchers": [format!("workflow={workflow}")], "duration": "1h"});
    service.request("/api/v1/silences", Some(silence))?.error_for_status()?;

    let storm_peak = mebibytes(&service.process, "VmHWM")?;
    let pages = format!(
        "/ /?owner=bi /slas /slas/{workflow}/{task} /workflows /workflows?search=t1
         /workflows/{workflow} /workflows/{workflow}/tasks/{task}?steps=4 /runs /runs?state=failed
         /runs/{ended} /runs/{open} /runs/{ended}/tasks/{task} /runs/{open}/tasks/{task} /backfills
         /edit?workflow={workflow} /releases /releases/1 /alerts /alerts?state=all /alerts/silences
         /alerts/deliveries /capacity /accuracy /access/tokens /access/users /access/audit"
    );
    let time = |path: &str| -> Result<Duration> {
        let began = Instant::now();
        service.request(path, None)?.error_for_status()?.bytes()?;
        Ok(began.elapsed())
    };
    println!("{size} tasks a day, with {DAYS} days of synthetic history and one night of runs");
    println!("{:56} {:>8} {:>8}", "page", "median", "worst");
    let mut slowest = Duration::ZERO;
    for page in pages.split_whitespace() {
        let mut times = (0..ROUNDS).map(|_| time(page)).collect::<Result<Vec<_>>>()?;
        times.sort();
        println!("{page:56} {:>8.0?} {:>8.0?}", times[ROUNDS / 2], times[ROUNDS - 1]);
        slowest = slowest.max(times[ROUNDS - 1]);
    }
    println!("Simulations, which no page waits for:");
    let estimate = time(&format!("/fragments/estimate/{workflow}/{task}"));
    println!("{:56} {estimate:.0?}", "a task's estimate");
    let explanation = time(&format!("/api/v1/explain?task={workflow}/{task}&remedies=false"));
    println!("{:56} {explanation:.0?}", "an explanation, without remedies");
    let peak = mebibytes(&service.process, "VmHWM")?;
    println!("Peak memory: {storm_peak:.0} MiB in the night, {peak:.0} MiB with the pages.");
    ensure!(slowest < LIMIT, "a page took {slowest:.0?}, and may take {LIMIT:?}");
    ensure!(peak <= 400.0, "the service may take 400 MiB");
    Ok(())
}
