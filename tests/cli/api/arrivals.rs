//! examples/arrivals: a file, a fan-out, a branch and a run that a table starts.

use std::path::Path;

use landfall_project::Sources;
use landfall_testing::eventually_blocking;

use super::node::*;

#[test]
fn the_example_loads_each_region_once_across_a_crash() {
    let example =
        Sources::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/arrivals")).unwrap();
    let mut node = Node::with(&[]);
    node.crash();
    // The first two regions pass, and the others wait. An item notes that it has done its work.
    let here = node.sandbox.path("").display().to_string();
    let gate = format!(
        "until [ $2 = north -o $2 = south -o -e {here}/open ]; do sleep 0.02; done; echo $2 >> $loaded/journal"
    );
    for (path, file) in example.files() {
        node.sandbox.write(path, String::from_utf8_lossy(&file.bytes).replace("sleep 2", &gate));
    }
    node.sandbox.write(".landfallignore", "serve.log\nopen\n*.db*\ninbox/\nloaded/\n");
    node.sandbox.write("inbox/orders.csv", &example.get("orders.csv").unwrap().bytes);
    node.restart();
    let runs =
        |node: &Node, workflow| node.get(&format!("runs?workflow={workflow}"))["items"].take();
    eventually_blocking("the file's run", || runs(&node, "orders").get(0).cloned());
    let items = ["success", "success", "running", "running", "waiting"];
    node.wait_for_states(
        "orders",
        &[&["success", "waiting"][..], &items, &["waiting"; 3]].concat(),
    );
    let expected = node.get("forecast?workflow=report&task=send");
    assert!(expected["items"][0]["end_p50"].is_string(), "{expected}");

    node.crash();
    node.restart();
    node.sandbox.write("open", "");
    node.wait_for_states(
        "orders",
        &[&["success"; 7][..], &["skipped", "success", "success"]].concat(),
    );
    eventually_blocking("the report", || {
        (runs(&node, "report")[0]["state"] == "success").then_some(())
    });
    let journal = std::fs::read_to_string(node.sandbox.path("loaded/journal")).unwrap();
    let mut loaded = Vec::from_iter(journal.lines());
    loaded.sort_unstable();
    assert_eq!(loaded, ["centre", "east", "north", "south", "west"]);
    assert!(node.output("logs orders/merge").contains("merging 6 orders"));
    for workflow in ["orders", "report"] {
        assert_eq!(column(&runs(&node, workflow), "state"), ["success"]);
    }
}
