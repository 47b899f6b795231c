//! `landfall serve` as a child process, for the benchmarks that ask it by HTTP.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use reqwest::blocking::{Client, Response};
use serde_json::Value;

pub const LANDFALL: &str = env!("CARGO_BIN_EXE_landfall");

/// A running service, killed on drop.
pub struct Service {
    pub process: Child,
    url: String,
    token: String,
    http: Client,
}

impl Service {
    pub fn start(program: &str, project: &Path, options: &[&str]) -> Result<Self> {
        let http = Client::builder().no_proxy().timeout(Duration::from_mins(5)).build()?;
        let mut serve = Command::new(program);
        serve.arg("serve").arg(project).args(["--listen", "127.0.0.1:0"]).args(options);
        // Cargo's library path would slow the start of each task.
        let process = serve.env_remove("LD_LIBRARY_PATH").stderr(Stdio::null()).spawn()?;
        let mut service = Self { process, url: String::new(), token: String::new(), http };
        let node: Value = wait_until(|| {
            let text = fs::read(project.join(".landfall/server.json")).unwrap_or_default();
            let node = serde_json::from_slice::<Value>(&text).ok();
            Ok(node.filter(|node| node["pid"] == service.process.id()))
        })?;
        let text = |key: &str| node[key].as_str().map(str::to_owned).context("no address");
        (service.url, service.token) = (text("url")?, text("token")?);
        Ok(service)
    }

    /// A GET or, with a body, a POST.
    pub fn request(&self, path: &str, body: Option<Value>) -> Result<Response> {
        let url = format!("{}{path}", self.url);
        let request = match body {
            Some(body) => self.http.post(url).json(&body),
            None => self.http.get(url),
        };
        Ok(request.bearer_auth(&self.token).send()?)
    }

    /// The first item of a list in the API, or null.
    pub fn first(&self, list: &str) -> Result<Value> {
        let page: Value = self.request(&format!("/api/v1/{list}"), None)?.json()?;
        Ok(page["items"][0].clone())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// A process's memory: `VmRSS` for the present, or `VmHWM` for the peak.
pub fn mebibytes(process: &Child, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let line = status.split_once(&format!("{field}:")).context("the process has ended")?.1;
    Ok(line.split_whitespace().next().context("no number")?.parse::<f64>()? / 1024.0)
}

pub fn wait_until<T>(mut check: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(found) = check()? {
            return Ok(found);
        }
        ensure!(began.elapsed() < Duration::from_mins(30), "timed out waiting for the service");
        sleep(Duration::from_millis(20));
    }
}
