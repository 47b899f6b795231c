//! The synthetic warehouse under `landfall serve`, for the benchmarks that ask it by HTTP.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

const LANDFALL: &str = env!("CARGO_BIN_EXE_landfall");

/// It is killed when dropped.
pub struct Service(pub Child);

/// Writes the project, and moves its history to `history`.
pub fn make(project: &Path, history: &Path, tasks: &str, days: &str) -> Result<()> {
    let tool = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/tools/warehouse.py");
    let shape = ["--tasks", tasks, "--days", days];
    run(Command::new("python3").arg(tool).arg("make").arg(project).args(shape))?;
    Ok(fs::rename(project.join("history.csv"), history)?)
}

pub fn import(project: &Path, history: &Path) -> Result<()> {
    run(Command::new(LANDFALL).arg("import").arg(project).arg("--history").arg(history))
}

/// With its address and an admin's token.
pub fn serve(project: &Path) -> Result<(Service, String, String)> {
    let mut serve = Command::new(LANDFALL);
    serve.arg("serve").arg(project).args(["--listen", "127.0.0.1:0"]).stderr(Stdio::null());
    let service = Service(serve.spawn()?);
    let node = until(|| Ok(fs::read(project.join(".landfall/server.json")).ok()))?;
    let node: Value = serde_json::from_slice(&node)?;
    let (url, token) = node["url"].as_str().zip(node["token"].as_str()).context("no address")?;
    Ok((service, url.to_owned(), token.to_owned()))
}

pub fn run(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

pub fn until<T>(mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(found) = look()? {
            return Ok(found);
        }
        ensure!(began.elapsed() < Duration::from_mins(30), "the service did not get there");
        sleep(Duration::from_millis(20));
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
