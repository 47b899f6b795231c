//! How soon the service's forecast shows a failure, on the synthetic warehouse.
//!
//!     cargo bench --bench live [-- TASKS]

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reqwest::blocking::Client;
use serde_json::{Value, json};

const LANDFALL: &str = env!("CARGO_BIN_EXE_landfall");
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

struct Service(Child);

fn main() -> Result<()> {
    let size = std::env::args().find(|it| it.parse::<u32>().is_ok()).unwrap_or("7000".into());
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let [project, history, pipe] = ["night", "past.csv", "pipe"].map(|it| scratch.path().join(it));
    let tool = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/tools/warehouse.py");
    let shape = ["--tasks", &size, "--days", DAYS];
    run(Command::new("python3").arg(tool).arg("make").arg(&project).args(shape))?;
    fs::rename(project.join("history.csv"), &history)?;
    run(Command::new("mkfifo").arg(&pipe))?;
    let probe = PROBE.replace("PIPE", &format!("\"{}\"", pipe.display()));
    fs::write(project.join("workflows/probe.yaml"), probe)?;

    let began = Instant::now();
    run(Command::new(LANDFALL).arg("import").arg(&project).arg("--history").arg(&history))?;
    println!("{size} tasks a day, {DAYS} days of synthetic history");
    println!("import                    {:.1?}", began.elapsed());

    let (began, mut serve) = (Instant::now(), Command::new(LANDFALL));
    serve.arg("serve").arg(&project).args(["--listen", "127.0.0.1:0"]).stderr(Stdio::null());
    let service = Service(serve.spawn()?);
    let node = until(|| Ok(fs::read(project.join(".landfall/server.json")).ok()))?;
    let node: Value = serde_json::from_slice(&node)?;
    let (url, token) = node["url"].as_str().zip(node["token"].as_str()).context("no address")?;
    let http = Client::builder().no_proxy().build()?;
    let chance = |run: &str| -> Result<Option<f64>> {
        let request = http.get(format!("{url}/api/v1/forecast?workflow=probe&sla=true"));
        let page: Value = request.bearer_auth(token).send()?.json()?;
        let row = page["items"].as_array().and_then(|all| all.iter().find(|it| it["run"] == run));
        Ok(row.and_then(|row| row["on_time_probability"].as_f64()))
    };
    let trigger = || -> Result<String> {
        let request = http.post(format!("{url}/api/v1/workflows/probe/runs")).json(&json!({}));
        let run: Value = request.bearer_auth(token).send()?.error_for_status()?.json()?;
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

fn run(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn until<T>(mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(found) = look()? {
            return Ok(found);
        }
        ensure!(began.elapsed() < Duration::from_mins(10), "the service did not get there");
        sleep(Duration::from_millis(20));
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
