//! Loading each task type from project files.

use std::collections::BTreeSet;

use landfall_project::{Project, SourceFile, Sources};
use landfall_scheduler::workflow::Rerun;
use landfall_spec::Action;

use crate::dbt;

fn examples(manual: &str) -> impl Iterator<Item = &str> {
    manual.split("```yaml\n").skip(1).map(|block| block.split("```").next().unwrap())
}

/// One workflow with every task that the manual shows, and a queue for each type.
fn manual() -> Project {
    let connections = examples(include_str!("../../../../docs/connections.md")).next().unwrap();
    let queues: Vec<_> = Action::KEYS.iter().map(|key| format!("{key}: for_{key}")).collect();
    let pages = [
        include_str!("../../../../docs/tasks.md"),
        include_str!("../../../../docs/hadoop.md"),
        include_str!("../../../../docs/sync.md"),
        include_str!("../../../../docs/sync-stores.md"),
        include_str!("../../../../docs/binlog.md"),
    ];
    let kubernetes = examples(include_str!("../../../../docs/kubernetes.md")).skip(1);
    let lines = pages.into_iter().flat_map(examples).chain(kubernetes).flat_map(str::lines);
    let tasks: String = lines.map(|line| format!("  {line}\n")).collect();
    let dbt = examples(include_str!("../../../../docs/dbt.md")).next().unwrap();
    let tasks = tasks + dbt.split_once("tasks:\n").unwrap().1;
    let files = [
        ("shop/dbt_project.yml", String::new()),
        ("landfall.yaml", format!("{connections}default_queues: {{{}}}", queues.join(", "))),
        ("workflows/w.yaml", format!("owner: trade\ntasks:\n{tasks}")),
        ("jobs/score.py", String::new()),
        ("jobs/train.py", String::new()),
        ("datax/orders.json", r#"{"job": {"content": ["${day}", "${password}"]}}"#.to_owned()),
    ];
    let files = files.map(|(path, text)| (path.to_owned(), SourceFile::plain(text.as_str())));
    let nodes = [dbt::node("a_model", &[], Default::default())];
    let loaded =
        Project::from_sources(&dbt::with_nodes(&Sources::from_files(files).unwrap(), &nodes));
    loaded.unwrap_or_else(|errors| panic!("{errors}"))
}

/// Tasks are sent to workers as JSON.
#[test]
fn every_type_comes_back_the_same_from_json() {
    for task in manual().details["w"].tasks.values() {
        let given = (task.action.clone(), task.env.clone());
        let text = serde_json::to_string(&given).unwrap();
        assert_eq!(given, serde_json::from_str(&text).unwrap());
    }
}

#[test]
fn the_manual_shows_every_type_and_each_can_have_a_default_queue() {
    let project = manual();
    let tasks = &project.definitions.workflows["w"].tasks;
    let queues: BTreeSet<_> = tasks.iter().map(|task| task.queue.to_string()).collect();
    assert_eq!(queues, Action::KEYS.iter().map(|key| format!("for_{key}")).collect());
}

#[test]
fn only_email_and_a_dated_snapshot_ask_before_a_rerun() {
    let project = manual();
    let tasks = project.definitions.workflows["w"].tasks.iter();
    let asking = tasks.filter(|task| task.rerun == Rerun::Confirm).map(|task| &*task.name);
    assert_eq!(Vec::from_iter(asking), ["send_sales", "snapshot_users"]);
}

#[test]
fn the_example_pipeline_is_valid_as_it_is() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/pipeline");
    let project = Project::from_sources(&Sources::read(folder.as_ref()).unwrap());
    let project = project.unwrap_or_else(|errors| panic!("{errors}"));
    assert_eq!(project.definitions.workflows["sales"].tasks.len(), 5);
}
