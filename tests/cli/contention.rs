//! Contention that is learned from real processes on one processor.

use serde_json::Value;

use crate::sandbox::Sandbox;

const BUSY: &str = r#"
name: busy
schedule: "0 1 * * *"
tasks:
  burn:
    for_each: [a, b, c, d, e, f]
    pool: cpu
    shell: |
      processor=$(awk -F'[:,-]' '/Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)
      taskset -c "$processor" awk 'BEGIN { for (i = 0; i < 5e6; i++); }'
"#;

#[test]
#[ignore = "keeps a processor busy, which would disturb the other tests"]
fn more_slots_do_not_speed_up_processes_that_share_a_processor() {
    let sandbox = Sandbox::with(&[("workflows/busy.yaml", BUSY)]);
    let set_slots = |slots| sandbox.write("landfall.yaml", format!("pools: {{cpu: {slots}}}"));
    for slots in [1, 6, 2, 4, 1, 6, 3, 1, 6, 2] {
        set_slots(slots);
        sandbox.output(&["run", ".", "busy", "--slots", "6"]);
    }
    let json = |arguments: &[&str]| -> Value {
        serde_json::from_str(&sandbox.output(&[arguments, &["--format", "json"]].concat())).unwrap()
    };
    let median_seconds = |slots| {
        set_slots(slots);
        json(&["forecast", "."])[0]["duration_p50"].as_f64().unwrap()
    };
    let slowdown = median_seconds(6) / median_seconds(1);
    assert!((2.5..9.0).contains(&slowdown), "{slowdown}");
    let notes = &json(&["what-if", ".", "--pool", "cpu=6"])["extrapolations"];
    assert_eq!(notes.as_array().unwrap().len(), 0, "{notes}");
}
