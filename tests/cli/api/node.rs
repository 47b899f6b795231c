//! A project running under `landfall serve`, with HTTP and command-line helpers.

use std::fs::File;
use std::io::Write as _;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use landfall_testing::eventually_blocking;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use crate::sandbox::{Ran, Sandbox};

pub const ADMIN: &str = "an-admin-token-for-tests";
pub const HOOK_SECRET: &str = "a-hook-secret-for-tests";
pub const SECRET: &str = "s3same-0f-the-shop";

const SETTINGS: &str = "
timezone: Asia/Shanghai
pools: {db: 1}
connections:
  shop: {url: 'mysql://etl@127.0.0.1:1/shop', password: {env: SHOP_PASSWORD}}
  mart: {url: 'sqlite:mart.db'}
";

pub const ORDERS: &str = "
name: orders
owner: trade
tasks:
  extract: {shell: 'echo extracting {{ params.region }}', params: {region: north}}
  report: {shell: echo reported, needs: [extract]}
";

/// A running service. Dropping it kills the service, whose spawner then kills its tasks.
pub struct Node {
    child: Child,
    pub sandbox: Sandbox,
    pub url: String,
    http: Client,
}

impl Node {
    /// `$HERE` in a workflow stands for the project's folder.
    pub fn with(workflows: &[(&str, &str)]) -> Self {
        Self::with_options(workflows, &[])
    }

    pub fn with_options(workflows: &[(&str, &str)], options: &[&str]) -> Self {
        Self::start(SETTINGS, workflows, options)
    }

    pub fn with_settings(settings: &str, workflows: &[(&str, &str)]) -> Self {
        Self::start(settings, workflows, &[])
    }

    pub fn start(settings: &str, workflows: &[(&str, &str)], options: &[&str]) -> Self {
        let sandbox = Sandbox::with(&[
            ("landfall.yaml", settings),
            (".landfallignore", "serve.log\nopen*\n*.db*\ncopy/\n"),
            ("mart.db", ""),
        ]);
        for (name, text) in workflows {
            let text = text.replace("$HERE", sandbox.path("").to_str().unwrap());
            sandbox.write(&format!("workflows/{name}.yaml"), text);
        }
        let child = serve(&sandbox, options);
        let http = Client::builder().no_proxy().tls_certs_only([]).timeout(REQUEST_TIMEOUT);
        let mut node = Self { child, sandbox, url: String::new(), http: http.build().unwrap() };
        node.wait_for_address();
        node
    }

    /// Kills the service with SIGKILL.
    pub fn crash(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn restart(&mut self) {
        self.restart_with(&[]);
    }

    pub fn restart_with(&mut self, options: &[&str]) {
        self.child = serve(&self.sandbox, options);
        self.wait_for_address();
    }

    /// Stops the service with SIGTERM, and returns its exit status.
    pub fn stop(&mut self) -> Option<i32> {
        let pid = nix::unistd::Pid::from_raw(self.child.id() as i32);
        nix::sys::signal::kill(pid, nix::sys::signal::SIGTERM).unwrap();
        eventually_blocking("an exit", || self.child.try_wait().unwrap()).code()
    }

    fn wait_for_address(&mut self) {
        self.url = eventually_blocking("an address", || {
            assert!(self.child.try_wait().unwrap().is_none(), "serve has ended");
            Some(self.log().split_once("listening on ")?.1.split_once('\n')?.0.to_owned())
        });
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.sandbox.path("serve.log")).unwrap()
    }

    pub fn wait_for_log(&self, text: &str) {
        eventually_blocking(text, || self.log().contains(text).then_some(()));
    }

    /// A request with no credentials, from a line such as `GET /healthz`. A path without a
    /// leading `/` is under `/api/v1/`.
    pub fn request(&self, line: &str) -> RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        let prefix = if path.starts_with('/') { "" } else { "/api/v1/" };
        self.http.request(method.parse().unwrap(), format!("{}{prefix}{path}", self.url))
    }

    pub fn call(&self, token: &str, line: &str, body: Value) -> (u16, Value) {
        let request = self.request(line).bearer_auth(token);
        answer(if body.is_null() { request } else { request.json(&body) })
    }

    /// Sends a request as the admin, expects success, and returns the body.
    pub fn ask(&self, line: &str, body: Value) -> Value {
        let (status, reply) = self.call(ADMIN, line, body);
        assert!(status < 300, "{line}: {status} {reply}");
        reply
    }

    pub fn get(&self, path: &str) -> Value {
        self.ask(&format!("GET {path}"), Value::Null)
    }

    /// A service's token with this role.
    pub fn token(&self, role: &str) -> String {
        let token = self.ask("POST tokens", json!({"name": "test", "roles": [role]}));
        token["secret"].as_str().unwrap().to_owned()
    }

    /// `landfall` with these space-separated arguments, in the project's folder.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.sandbox.command(&line.split(' ').collect::<Vec<_>>());
        command.env_remove("LANDFALL_URL").env_remove("LANDFALL_TOKEN");
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        run_with_input(&mut self.command(line), "")
    }

    pub fn output(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.status, 0, "landfall {line}: {}", ran.stderr);
        ran.stdout
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.output(&format!("{line} --format json"))).unwrap()
    }

    /// Waits until the tasks that `landfall why` lists are in these states.
    pub fn wait_for_states(&self, target: &str, states: &[&str]) {
        let matches = || column(&self.json(&format!("why {target}")), "state") == states;
        eventually_blocking(&format!("{target} to be {states:?}"), || matches().then_some(()));
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
        if std::thread::panicking() {
            eprintln!("serve said:\n{}", self.log());
        }
    }
}

const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);

fn serve(sandbox: &Sandbox, options: &[&str]) -> Child {
    let mut command = sandbox.command(&["serve"]);
    if !options.contains(&"--listen") {
        command.args(["--listen", "127.0.0.1:0"]);
    }
    command.args(options).env("LANDFALL_ADMIN_TOKEN", ADMIN).env("SHOP_PASSWORD", SECRET);
    command.env("LANDFALL_GIT_HOOK_SECRET", HOOK_SECRET).env("no_proxy", "127.0.0.1");
    command.stderr(File::create(sandbox.path("serve.log")).unwrap()).spawn().unwrap()
}

/// The status, and the body as JSON or else as a string.
pub fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().unwrap();
    let (status, text) = (response.status().as_u16(), response.text().unwrap());
    (status, serde_json::from_str(&text).unwrap_or(Value::String(text)))
}

#[track_caller]
pub fn assert_refused((status, reply): (u16, Value), expected: u16, text: &str) {
    let message = reply["error"]["message"].as_str().unwrap_or_default();
    assert!(status == expected && message.contains(text), "{status} {reply}");
}

#[track_caller]
pub fn assert_fails(ran: Ran, status: i32, text: &str) {
    assert!(ran.status == status && ran.stderr.contains(text), "{ran:?}");
}

pub fn run_with_input(command: &mut Command, input: &str) -> Ran {
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    Ran {
        status: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

/// One key of each object in an array, as text.
pub fn column(rows: &Value, key: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    rows.as_array().unwrap().iter().map(|row| text(&row[key])).collect()
}
