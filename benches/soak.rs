//! Checks that a busy service's memory, file descriptors and database size stay stable.
//!
//!     cargo bench --bench soak [-- MINUTES]

mod service;
mod targets;

use std::fs;
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::net::TcpListener;

use service::{LANDFALL, Service, mebibytes, wait_until};
use targets::Targets;

const PAUSE: Duration = Duration::from_secs(5);
const WATCHED: [&str; 5] = ["/metrics", "/", "/runs", "/alerts", "/api/v1/forecast?limit=100"];

const SETTINGS: &str = "
pools: {db: 3}
retention: {history: 1m, logs: 1m, forecasts: 1m, alerts: 1m}
monitoring: {keep_firing: 30s}
alerting:
  receivers: {ops: {webhook: {url: 'http://ADDRESS/'}}}
  route: {receiver: ops, group_wait: 1s, group_interval: 5s}
";
/// One in seven attempts of `load` fails, including retries.
const FEED: &str = "
schedule: '0/2 * HOURS * * ?'
tasks:
  extract: {for_each: [a, b, c], shell: 'seq 200; echo rows=$$ >> $LANDFALL_OUTPUT', pool: db}
  load:
    shell: 'echo loading; test $(od -An -N1 -tu1 /dev/urandom) -gt 36'
    needs: [extract]
    retries: 1
    retry_delay: 1s
";
const REPORT: &str = "
schedule: '0/10 * HOURS * * ?'
tasks:
  report: {shell: 'sleep 0.5', needs: [feed/load], sla: {within: 8s}}
";

static MESSAGES: AtomicU32 = AtomicU32::new(0);

fn main() -> Result<ExitCode> {
    let minutes = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(20);
    let runtime = tokio::runtime::Runtime::new()?;
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    write_project(folder.path(), &listener.local_addr()?.to_string(), minutes)?;
    let count = async || _ = MESSAGES.fetch_add(1, Ordering::Relaxed);
    runtime.spawn(axum::serve(listener, axum::routing::post(count)).into_future());
    let service = Service::start(LANDFALL, folder.path(), &[])?;
    wait_until(|| Ok(service.first("forecast?limit=1")?.as_object().map(drop)))?;

    let (began, mut samples) = (Instant::now(), Vec::new());
    while began.elapsed() < Duration::from_mins(minutes) {
        sleep(PAUSE);
        for path in WATCHED {
            service.request(path, None)?.error_for_status()?.bytes()?;
        }
        let descriptors = fs::read_dir(format!("/proc/{}/fd", service.process.id()))?.count();
        let size = |name| {
            fs::metadata(folder.path().join(".landfall").join(name)).map(|metadata| metadata.len())
        };
        let database = (size("landfall.db")? + size("landfall.db-wal")?) as f64 / 1024.0;
        samples.push([mebibytes(&service.process, "VmRSS")?, descriptors as f64, database]);
    }
    let metrics = service.request("/metrics", None)?.text()?;
    let attempts = metrics.lines().filter(|line| line.starts_with("landfall_attempts_total"));
    attempts.for_each(|line| println!("{line}"));
    let messages = MESSAGES.load(Ordering::Relaxed);
    println!("{messages} alert messages in {minutes} minutes. Means of each quarter:");
    ensure!(messages > 0, "nothing was alerted");

    let mut targets = Targets::default();
    for (column, name) in ["memory, MiB", "descriptors", "database, KiB"].into_iter().enumerate() {
        let mean = |part: &[[f64; 3]]| {
            part.iter().map(|sample| sample[column]).sum::<f64>() / part.len() as f64
        };
        let means: Vec<_> = samples.chunks_exact(samples.len() / 4).map(mean).collect();
        // In the first quarter, the models and the tables are still filling.
        let text = format!("{name}: {means:.0?} (the last within 10% of the second)");
        targets.check(text, means[3] <= 1.1 * means[1]);
    }
    Ok(targets.status())
}

/// Schedules ticks only during the soak, so that the next day's plan stays realistic in size.
fn write_project(folder: &Path, receiver: &str, minutes: u64) -> Result<()> {
    let first = jiff::Timestamp::now().as_second().unsigned_abs() / 3600;
    let hours = (first..=first + 1 + minutes / 60).map(|hour| (hour % 24).to_string());
    let hours = hours.take(24).collect::<Vec<_>>().join(",");
    fs::create_dir(folder.join("workflows"))?;
    fs::write(folder.join("landfall.yaml"), SETTINGS.replace("ADDRESS", receiver))?;
    for (name, text) in [("feed", FEED), ("report", REPORT)] {
        fs::write(folder.join(format!("workflows/{name}.yaml")), text.replace("HOURS", &hours))?;
    }
    Ok(())
}
