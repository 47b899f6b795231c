//! The `progress=` lines of running tasks, and how the live forecast uses them.

use landfall_testing::eventually_blocking;

use super::node::*;
use super::questions::tonight;

/// Both tasks work in five equal steps. `boastful` says at once that it is nearly done. With a gate,
/// each prints `progress=0.05` after two seconds, and then hangs.
const STEPS: &str = r#"
name: orders
defaults: {params: {step: '1', gate: ''}}
tasks:
  honest:
    shell: |
      if [ -n {{ params.gate }} ]; then sleep 2; echo progress=0.05; sleep 600; fi
      for step in 1 2 3 4; do sleep {{ params.step }}; echo "INFO progress=$((step * 20))%"; done
      sleep {{ params.step }}
  boastful:
    shell: |
      if [ -n {{ params.gate }} ]; then sleep 2; echo progress=0.05; sleep 600; fi
      for step in 1 2 3 4; do sleep 0.1; echo progress=0.$((step * 2)); sleep 0.2; done
      for step in 1 2 3 4 5; do sleep {{ params.step }}; done
"#;

#[test]
fn reports_that_proved_reliable_move_the_forecast_even_after_a_restart() {
    let mut node =
        Node::with_options(&[("orders", &(STEPS.to_owned() + &tonight()))], &["--slots", "24"]);
    node.output("forecast");
    for tenths in 5..=14 {
        node.output(&format!("trigger orders --param step={}", f64::from(tenths) / 10.0));
    }
    eventually_blocking("ten runs", || {
        let runs = |task| node.get(&format!("estimate?task=orders/{task}"))["runs"] == 10;
        (runs("honest") && runs("boastful")).then_some(())
    });
    assert!(!node.output("export").contains("progress"));
    node.crash();
    node.restart();

    node.output("trigger orders --param gate=closed");
    let seconds = |task: &str| {
        let rows = node.get(&format!("forecast?task={task}"));
        rows["items"].as_array()?.iter().find(|row| row["run"] != "")?["duration_p50"].as_f64()
    };
    // A twentieth in two seconds makes 40, where no run took more than 7.
    let honest = eventually_blocking("a longer forecast", || {
        seconds("honest").filter(|&seconds| seconds > 15.0)
    });
    let boastful = seconds("boastful").unwrap();
    assert!(boastful < honest / 1.5, "{boastful} and {honest}");
}
