//! The live forecast of the synthetic warehouse: how long a refresh takes, how soon it shows a
//! failure, and what it costs in memory and in the speed of dispatch.
//!
//!     cargo bench --bench live [-- TASKS]

mod service;
mod targets;
mod warehouse;

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use service::{Service, mebibytes, wait_until};
use targets::Targets;
use warehouse::run;

const DAYS: &str = "30";
const ROUNDS: u32 = 7;
const CHAIN: usize = 400;
/// More than the warehouse's pools allow. With the default 16, one night would take weeks.
const SLOTS: &[&str] = &["--slots", "2000"];

/// Each in seconds.
#[derive(Default)]
struct Rounds {
    refreshes: Vec<f64>,
    delays: Vec<f64>,
    chains: Vec<f64>,
}

fn main() -> Result<ExitCode> {
    let size =
        std::env::args().find(|argument| argument.parse::<u32>().is_ok()).unwrap_or("60000".into());
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let [project, empty, history, pipe] =
        ["night", "empty", "past.csv", "pipe"].map(|name| scratch.path().join(name));
    warehouse::make(&project, &history, &size, DAYS)?;
    run(Command::new("mkfifo").arg(&pipe))?;
    fs::create_dir_all(empty.join("workflows"))?;
    fs::write(empty.join("landfall.yaml"), "")?;
    for folder in [&project, &empty] {
        fs::write(folder.join("workflows/probe.yaml"), probe(&pipe))?;
    }
    run(&mut warehouse::import(&project, &history))?;
    let alone = Rounds::on(&Service::start(&empty, SLOTS)?, &pipe)?;

    println!("{size} tasks a day, {DAYS} days of synthetic history");
    let began = Instant::now();
    let service = Service::start(&project, SLOTS)?;
    wait_until(|| Ok(service.first("forecast?limit=1")?.as_object().map(drop)))?;
    println!("From the start to the first forecast: {:.1?}", began.elapsed());
    let Rounds { refreshes, delays, chains } = Rounds::on(&service, &pipe)?;

    let mut targets = Targets::default();
    let (median, worst) = median_and_worst(refreshes);
    targets
        .check(format!("A refresh: {median:.2} s, at worst {worst:.2} s (under 4)"), worst < 4.0);
    let (median, worst) = median_and_worst(delays);
    println!("From a failure to the forecast that shows it: {median:.2} s, at worst {worst:.2} s");
    let (beside, alone) = (median_and_worst(chains).0, median_and_worst(alone.chains).0);
    let text =
        format!("A chain of {CHAIN} meanwhile: {beside:.2} s, in an empty project {alone:.2} s");
    targets.check(text + " (at most 1.5 times)", beside <= 1.5 * alone);
    let peak = mebibytes(&service.process, "VmHWM")?;
    targets.check(format!("Peak memory: {peak:.0} MiB (under 600)"), peak < 600.0);
    Ok(targets.status())
}

/// `gate` fails when its pipe is written to. That starts a refresh, and a chain of tasks beside it.
fn probe(pipe: &Path) -> String {
    let link = |task| format!("  t{task}: {{shell: 'true', needs: [t{}]}}\n", task - 1);
    format!(
        "tasks:
  gate: {{shell: 'read word < \"{}\"; exit 1'}}
  report: {{shell: 'true', needs: [gate], sla: {{within: 12h}}}}
  t1: {{shell: 'true', needs: [gate], when: all_done}}
{}",
        pipe.display(),
        (2..=CHAIN).map(link).collect::<String>()
    )
}

impl Rounds {
    fn on(service: &Service, pipe: &Path) -> Result<Self> {
        let mut rounds = Self::default();
        for round in 0..ROUNDS {
            let trigger = || service.request("/api/v1/workflows/probe/runs", Some(json!({})));
            let run = wait_until(|| Ok(trigger()?.json::<Value>()?["id"].as_i64()))?;
            let probability = || -> Result<Option<f64>> {
                // Each poll scans all rows, and competes with the refresh for CPU.
                sleep(Duration::from_millis(100));
                let page = service.request("/api/v1/forecast?workflow=probe&sla=true", None)?;
                let page: Value = page.json()?;
                let (mut rows, label) =
                    (page["items"].as_array().into_iter().flatten(), run.to_string());
                Ok(rows
                    .find(|row| row["run"] == label)
                    .and_then(|row| row["on_time_probability"].as_f64()))
            };
            wait_until(|| Ok(probability()?.filter(|&probability| probability > 0.0)))?;
            // The first round fails just after a refresh, which is the worst moment.
            sleep(Duration::from_millis(300) * round);
            fs::write(pipe, "fail\n")?;
            let since =
                |failed: Timestamp, then: Timestamp| then.duration_since(failed).as_secs_f64();
            let failed = Timestamp::now();
            wait_until(|| Ok(probability()?.filter(|&probability| probability == 0.0)))?;
            rounds.delays.push(since(failed, Timestamp::now()));
            let metrics = service.request("/metrics", None)?.text()?;
            let took = metrics
                .lines()
                .find_map(|line| line.strip_prefix("landfall_forecast_duration_seconds "));
            rounds.refreshes.push(took.context("no forecast was timed")?.parse()?);
            let ended = wait_until(|| {
                let run: Value = service.request(&format!("/api/v1/runs/{run}"), None)?.json()?;
                Ok(run["ended_at"].as_str().map(str::parse).transpose()?)
            })?;
            rounds.chains.push(since(failed, ended));
        }
        Ok(rounds)
    }
}

fn median_and_worst(mut values: Vec<f64>) -> (f64, f64) {
    values.sort_by(f64::total_cmp);
    (values[values.len() / 2], values[values.len() - 1])
}
