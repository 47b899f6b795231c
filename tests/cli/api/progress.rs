//! The `progress=` lines of running tasks, and how the live forecast uses them.

use landfall_testing::eventually_blocking;
use serde_json::Value;

use super::node::*;
use super::questions::tonight;

/// Both tasks take five steps, and claim 80% after the fourth or the first. With a gate, both claim
/// that after five seconds, and then hang.
const STEPS: &str = "
name: orders
defaults: {params: {step: '1', gate: ''}}
tasks:
  linear:
    shell: |
      if [ -n {{ params.gate }} ]; then sleep 5; echo progress=0.8; sleep 600; fi
      for step in 1 2 3 4; do sleep {{ params.step }}; done
      echo INFO progress=80%
      sleep {{ params.step }}
  optimistic:
    shell: |
      if [ -n {{ params.gate }} ]; then sleep 5; echo progress=0.8; sleep 600; fi
      sleep {{ params.step }}
      echo progress=0.8
      for step in 2 3 4 5; do sleep {{ params.step }}; done
";

#[test]
fn a_report_means_what_it_has_meant_for_that_task_even_after_a_restart() {
    let mut node =
        Node::with_options(&[("orders", &(STEPS.to_owned() + &tonight()))], &["--slots", "24"]);
    node.output("forecast");
    for tenths in 5..=14 {
        node.output(&format!("trigger orders --param step={}", f64::from(tenths) / 10.0));
    }
    eventually_blocking("ten runs", || {
        let runs = |task| node.get(&format!("estimate?task=orders/{task}"))["runs"] == 10;
        (runs("linear") && runs("optimistic")).then_some(())
    });
    assert!(!node.output("export").contains("progress"));
    node.crash();
    node.restart();

    node.output("trigger orders --param gate=closed");
    // No run took over seven seconds, but for one task the report means 25.
    eventually_blocking("forecasts that differ", || {
        let rows = node.get("forecast")["items"].take();
        let [linear, optimistic] = ["linear", "optimistic"].map(|task| {
            let is_running = |row: &&Value| row["run"] != "" && row["task"] == task;
            rows.as_array()?.iter().find(is_running)?["duration_p50"].as_f64()
        });
        (linear? < 15.0 && (18.0..40.0).contains(&optimistic?)).then_some(())
    });
}
