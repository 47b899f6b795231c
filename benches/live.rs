//! How soon the service's forecast shows a failure, on the synthetic warehouse.
//!
//!     cargo bench --bench live [-- TASKS]

mod warehouse;

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reqwest::blocking::Client;
use serde_json::{Value, json};
use warehouse::{run, until};

const DAYS: &str = "30";
const ROUNDS: u32 = 10;
const LIMIT: Duration = Duration::from_secs(5);

/// `gate` fails as soon as something is written to its pipe.
const PROBE: &str = "
name: probe
tasks:
  gate: {shell: 'read word < PIPE; exit 1'}
  report: {shell: 'true', needs: [gate], sla: {within: 12h}}
";

fn main() -> Result<()> {
    let size = std::env::args().find(|it| it.parse::<u32>().is_ok()).unwrap_or("7000".into());
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let [project, history, pipe] = ["night", "past.csv", "pipe"].map(|it| scratch.path().join(it));
    warehouse::make(&project, &history, &size, DAYS)?;
    run(Command::new("mkfifo").arg(&pipe))?;
    let probe = PROBE.replace("PIPE", &format!("\"{}\"", pipe.display()));
    fs::write(project.join("workflows/probe.yaml"), probe)?;

    let began = Instant::now();
    warehouse::import(&project, &history)?;
    println!("{size} tasks a day, {DAYS} days of synthetic history");
    println!("import                    {:.1?}", began.elapsed());

    let began = Instant::now();
    let (service, url, token) = warehouse::serve(&project)?;
    let http = Client::builder().no_proxy().build()?;
    let chance = |run: &str| -> Result<Option<f64>> {
        let request = http.get(format!("{url}/api/v1/forecast?workflow=probe&sla=true"));
        let page: Value = request.bearer_auth(&token).send()?.json()?;
        let row = page["items"].as_array().and_then(|all| all.iter().find(|it| it["run"] == run));
        Ok(row.and_then(|row| row["on_time_probability"].as_f64()))
    };
    let trigger = || -> Result<String> {
        let request = http.post(format!("{url}/api/v1/workflows/probe/runs")).json(&json!({}));
        let run: Value = request.bearer_auth(&token).send()?.error_for_status()?.json()?;
        Ok(run["id"].to_string().replace('"', ""))
    };

    let mut delays = Vec::new();
    for round in 0..ROUNDS {
        let run = trigger()?;
        until(|| Ok(chance(&run)?.filter(|&chance| chance > 0.0)))?;
        if round == 0 {
            println!("start to first forecast   {:.1?}", began.elapsed());
        }
        // The first round fails just after a refresh, which is the worst moment.
        sleep(Duration::from_millis(300) * round);
        fs::write(&pipe, "fail\n")?;
        let failed = Instant::now();
        until(|| Ok(chance(&run)?.filter(|&chance| chance == 0.0)))?;
        delays.push(failed.elapsed());
    }
    delays.sort();
    let (median, worst) = (delays[delays.len() / 2], delays[delays.len() - 1]);
    println!("failure to new forecast   median {median:.2?}, worst {worst:.2?}");
    let status = fs::read_to_string(format!("/proc/{}/status", service.0.id()))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    println!("peak memory               {}", peak.context("no peak memory")?.trim());
    ensure!(worst < LIMIT, "a failure took more than {LIMIT:?} to show");
    Ok(())
}
