//! Comparing two sets of project files.

use landfall_project::releases::{Change, Comparison, ReleaseView};
use landfall_project::{Project, SourceFile, Sources};

const SETTINGS: (&str, &str) = ("landfall.yaml", "connections: {mart: {url: 'sqlite:mart.db'}}\n");
const ORDERS: &str = "schedule: '@daily'
tasks:
  extract: {shell: ./extract.sh}
  load: {sql: {connection: mart, file: load.sql}, needs: extract}
  report: {shell: ./report.sh, needs: [extract, load]}
";
const BEFORE: [(&str, &str); 3] =
    [SETTINGS, ("workflows/orders.yaml", ORDERS), ("load.sql", "select 1;\nselect 2;\n")];

/// Compares `BEFORE` with the same files after these edits. Empty text removes a file.
fn compare(edits: &[(&str, &str)]) -> Comparison {
    let read = |edits: &[(&str, &str)]| {
        let kept = BEFORE.iter().filter(|(path, _)| edits.iter().all(|edit| edit.0 != *path));
        let files = kept.chain(edits).filter(|(_, text)| !text.is_empty());
        let files = files.map(|(path, text)| (path.to_string(), SourceFile::plain(text)));
        let sources = Sources::from_files(files).unwrap();
        (Project::from_sources(&sources).unwrap(), sources)
    };
    let (old, new) = (read(&[]), read(edits));
    let [old, new] = [&old, &new].map(|(project, sources)| ReleaseView { sources, project });
    Comparison::of(old, new)
}

fn semantic_changes(comparison: &Comparison) -> Vec<String> {
    let lines = comparison.workflows.iter().flat_map(|workflow| {
        let tasks = workflow.tasks.iter().map(|task| (&task.name, task.change, &task.keys));
        [(&workflow.name, workflow.change, &workflow.keys)].into_iter().chain(tasks)
    });
    lines.map(|(name, change, keys)| format!("{change:?} {name} {}", keys.join(" "))).collect()
}

#[test]
fn layout_and_order_change_the_files_and_not_the_meaning() {
    assert_eq!(compare(&[]), Comparison::default());
    let reordered = "# Now with a comment.
tasks:
  report: {shell: ./report.sh, needs: [load, extract], retries: 0}
  load: {sql: {connection: mart, file: load.sql}, needs: extract}
  extract: {shell: ./extract.sh}
schedule: '@daily'";
    let comparison =
        compare(&[("workflows/orders.yaml", ""), ("workflows/a/orders.yml", reordered)]);
    assert_eq!(semantic_changes(&comparison), [""; 0]);
    let files: Vec<_> = comparison.files.iter().map(|file| file.change).collect();
    assert_eq!(files, [Change::Added, Change::Removed]);
}

#[test]
fn workflows_and_tasks_are_added_removed_and_changed_by_key() {
    let orders = ORDERS.replace("@daily", "@hourly").replace("report:", "publish:");
    let comparison = compare(&[
        ("landfall.yaml", &format!("{}pools: {{db: 1}}\ndefaults: {{pool: db}}", SETTINGS.1)),
        ("workflows/orders.yaml", &orders),
        ("workflows/users.yaml", "tasks: {copy: {shell: 'true'}}"),
        ("load.sql", "select 1;\nselect 3;\n"),
    ]);
    let expected = [
        "Changed orders schedule",
        "Changed extract pool",
        "Changed load sql pool",
        "Added publish ",
        "Removed report ",
        "Added users ",
        "Added copy ",
    ];
    assert_eq!(semantic_changes(&comparison), expected);
    assert_eq!(comparison.settings, ["pools"]);
    let diff =
        "--- a/load.sql\n+++ b/load.sql\n@@ -1,2 +1,2 @@\n select 1;\n-select 2;\n+select 3;\n";
    assert_eq!(comparison.files[1].diff.as_deref(), Some(diff));
}

#[test]
fn binary_and_huge_files_are_listed_without_their_lines() {
    let huge = "line\n".repeat(300_000);
    let comparison = compare(&[("a.bin", "\0"), ("b.csv", &huge), ("c.txt", "new\n")]);
    let diffs: Vec<_> = comparison.files.iter().map(|file| file.diff.as_deref()).collect();
    assert_eq!(diffs, [None, None, Some("--- /dev/null\n+++ b/c.txt\n@@ -0,0 +1 @@\n+new\n")]);
}
