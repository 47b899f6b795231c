//! `demo`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::{SIGINT, kill};
use nix::unistd::Pid;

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

#[test]
fn a_project_is_never_written_over() {
    let sandbox = Sandbox::with(&[("landfall.yaml", "")]);
    let ran = sandbox.run(&["demo", ".", "--listen", "127.0.0.1:0"]);
    assert!(ran.status == 2 && ran.stderr.contains("already there"), "{ran:?}");
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 1);
}
