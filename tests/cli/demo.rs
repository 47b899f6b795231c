//! `demo`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use landfall_testing::eventually_blocking;
use nix::sys::signal::{SIGINT, kill};
use nix::unistd::Pid;

use crate::api::node::run_with_input;
use crate::sandbox::Sandbox;

/// It is killed when dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        self.0.wait().unwrap();
    }
}

#[test]
fn a_failure_puts_an_sla_at_risk_and_a_real_database_is_left_alone() {
    let sandbox = Sandbox::with(&[]);
    let mut command = sandbox.command(&["demo", "shop", "--listen", "127.0.0.1:0"]);
    command.env("LANDFALL_DATABASE", "sqlite:real.db").stdout(Stdio::piped()).stderr(Stdio::null());
    let mut demo = Running(command.spawn().unwrap());
    let (sender, lines) = mpsc::channel();
    let output = BufReader::new(demo.0.stdout.take().unwrap());
    std::thread::spawn(move || output.lines().try_for_each(|line| sender.send(line.unwrap())));

    let said = std::iter::repeat_with(|| lines.recv_timeout(Duration::from_secs(120)).unwrap());
    let mut of_revenue = said.take(20).filter(|line| line.contains("finance/revenue_report"));
    assert!(of_revenue.any(|line| line.contains("AT RISK")));
    kill(Pid::from_raw(demo.0.id().cast_signed()), SIGINT).unwrap();
    assert_eq!(demo.0.wait().unwrap().code(), Some(0));

    let history = sandbox.output(&["export", "shop"]);
    let (made_up, real): (Vec<_>, Vec<_>) =
        history.lines().partition(|line| line.contains("synthetic"));
    assert_eq!(made_up.len(), 60 * 18);
    assert!(
        real.iter().any(|text| text.contains("payments") && text.contains("failed")),
        "{real:?}"
    );
    assert!(!sandbox.path("real.db").exists());
}

/// Starts the demo in `shop`, and returns the service's URL and the password that it prints.
fn start(sandbox: &Sandbox) -> (Running, String, String) {
    let mut command = sandbox.command(&["demo", "shop", "--listen", "127.0.0.1:0"]);
    command.stdout(Stdio::null()).stderr(File::create(sandbox.path("log")).unwrap());
    let mut demo = Running(command.spawn().unwrap());
    let (url, password) = eventually_blocking("a login", || {
        let log = std::fs::read_to_string(sandbox.path("log")).unwrap();
        assert!(demo.0.try_wait().unwrap().is_none(), "{log}");
        let (before, after) = log.split_once("/login#user=demo&password=")?;
        Some((before.rsplit_once(' ')?.1.to_owned(), after.split_once('\n')?.0.to_owned()))
    });
    (demo, url, password)
}

#[test]
fn a_demo_starts_again_with_its_edits_and_its_history() {
    let sandbox = Sandbox::with(&[]);
    let (first, url, password) = start(&sandbox);
    let logs_in = |url: &str, password: &str| {
        run_with_input(&mut sandbox.command(&["login", "demo", "--url", url]), password).status == 0
    };
    assert_eq!(sandbox.run(&["demo", "shop", "--listen", "127.0.0.1:0"]).status, 2);
    assert!(logs_in(&url, &password));
    drop(first);

    sandbox.write("shop/workflows/mine.yaml", "name: mine\ntasks: {a: {shell: 'true'}}");
    let (_second, url, new_password) = start(&sandbox);
    assert!(logs_in(&url, &new_password) && !logs_in(&url, &password));
    assert!(sandbox.output(&["workflows", "--dir", "shop"]).contains("mine"));
    assert_eq!(sandbox.output(&["export", "shop"]).matches("synthetic").count(), 60 * 18);
}

#[test]
fn a_project_is_never_written_over() {
    let sandbox = Sandbox::with(&[("landfall.yaml", "")]);
    let ran = sandbox.run(&["demo", ".", "--listen", "127.0.0.1:0"]);
    assert!(ran.status == 2 && ran.stderr.contains("already there"), "{ran:?}");
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 1);
}
