//! How a `dbt` task becomes tasks, given the nodes that dbt lists.

use landfall_project::{Diagnostics, Project, SourceFile, Sources};
use landfall_scheduler::workflow::{Need, Task, When};
use serde_json::{Value, json};

pub fn node(name: &str, needs: &[&str], meta: Value) -> Value {
    let needs = Vec::from_iter(needs.iter().map(|name| format!("model.shop.{name}")));
    json!({"id": format!("model.shop.{name}"), "name": name, "checksum": "", "description": "",
           "needs": needs, "reads": ["ODS.Orders"], "writes": format!("mart.{name}"),
           "owner": meta["owner"], "sla": meta["sla"]})
}

fn load(tasks: &str, nodes: &[Value]) -> Result<Project, Diagnostics> {
    let workflow = format!("owner: data\ntasks:\n  load: {{shell: 'true'}}\n{tasks}");
    let files = [
        ("landfall.yaml", "pools: {warehouse: 9}"),
        ("workflows/night.yaml", &workflow),
        ("shop/dbt_project.yml", ""),
    ];
    let sources =
        Sources::from_files(files.map(|(path, text)| (path.into(), SourceFile::plain(text))))
            .unwrap();
    assert!(Project::from_sources(&sources).unwrap_err().lack_dbt_graph());
    Project::from_sources(&with_nodes(&sources, nodes))
}

/// Answers in dbt's place that each project has these nodes.
pub fn with_nodes(sources: &Sources, nodes: &[Value]) -> Sources {
    let graph = json!({"threads": 3, "has_end_hooks": false, "nodes": nodes});
    let answers =
        sources.dbt_requests().into_iter().map(|request| request.answer(Ok(graph.to_string())));
    sources.with_changes(&answers.map(|(path, file)| (path, Some(file))).collect()).unwrap()
}

fn task<'a>(project: &'a Project, name: &str) -> &'a Task {
    project.definitions.workflows["night"].tasks.iter().find(|task| task.name == name).unwrap()
}

fn needs<'a>(project: &'a Project, name: &str) -> Vec<&'a str> {
    let name_of = |need: &Need| match need {
        Need::SameRun { task } => &*project.definitions.workflows["night"].tasks[*task].name,
        other => panic!("{other:?}"),
    };
    task(project, name).needs.iter().map(name_of).collect()
}

#[test]
fn nodes_take_the_keys_of_their_task_and_their_own_meta() {
    let tasks = "  models: {dbt: {project: shop}, needs: load, when: all_done, retries: 2, pool: warehouse, sla: {within: 2h}}";
    let meta = json!({"owner": "finance", "sla": {"by": "07:00", "importance": 4}});
    let project =
        load(tasks, &[node("load", &[], json!({})), node("sales", &["load"], meta)]).unwrap();
    let [first, sales, whole] = ["models.load", "sales", "models"].map(|name| task(&project, name));
    assert_eq!(needs(&project, "models.load"), ["load"]);
    assert_eq!(needs(&project, "sales"), ["models.load"]);
    assert_eq!(needs(&project, "models"), ["sales"]);
    assert_eq!(
        [first, sales, whole].map(|task| task.when),
        [When::AllDone, When::AllSucceeded, When::AllSucceeded]
    );
    assert_eq!(
        [first, sales, whole].map(|task| task.sla.map(|sla| sla.importance)),
        [None, Some(4), Some(1)]
    );
    assert_eq!(Vec::from_iter(sales.pool_names()), ["dbt.night.models", "warehouse"]);
    assert_eq!((sales.retry.retries, project.definitions.pools["dbt.night.models"]), (2, 3));
    assert_eq!(
        (&*sales.lineage.reads[0].name, &*sales.lineage.writes[0].name),
        ("ods.orders", "mart.sales")
    );
    assert_eq!(sales.owner.as_deref(), Some("finance"));
    assert_eq!(project.task("night", "sales").unwrap().acts_for.as_deref(), Some("data"));
    assert_eq!(project.definitions.workflows["night"].max_active_runs, Some(1));
}

#[test]
fn every_node_needs_the_task_whose_outputs_are_read() {
    let tasks =
        "  models: {dbt: {project: shop, vars: {n: '{{ outputs.load.rows }}'}}, needs: load}";
    let project = load(tasks, &[node("a", &[], json!({})), node("b", &["a"], json!({}))]).unwrap();
    assert_eq!(needs(&project, "b"), ["load", "a"]);
}

#[test]
fn a_mistyped_sla_is_an_error_and_one_for_another_tool_is_a_warning() {
    let with =
        |sla| load("  models: {dbt: {project: shop}}", &[node("a", &[], json!({"sla": sla}))]);
    let errors = with(json!({"bye": "07:00"})).unwrap_err().to_string();
    assert!(errors.contains("in the `meta.sla` of `a`") && errors.contains("`by`"), "{errors}");
    assert!(with(json!("gold")).unwrap().warnings.to_string().contains("is no deadline"));
    assert!(task(&with(json!("07:00")).unwrap(), "a").sla.is_some());
}

#[test]
fn what_dbt_writes_is_in_no_release() {
    let folder = tempfile::tempdir().unwrap();
    let kept = ["shop/dbt_project.yml", "shop/models/target/a.sql", "target/b.sql"];
    let written =
        ["shop/target/manifest.json", "shop/logs/query.sql", "shop/out/partial_parse.msgpack"];
    let files = kept.iter().chain(&written).map(|&path| (path.to_owned(), SourceFile::plain("")));
    Sources::from_files(files).unwrap().write(folder.path()).unwrap();
    let sources = Sources::read(folder.path()).unwrap();
    assert_eq!(Vec::from_iter(sources.files().map(|(path, _)| path)), kept);
}

#[test]
fn with_auto_each_node_waits_for_what_it_reads() {
    let tasks = "  orders: {shell: x, writes: ods.orders}
  models: {dbt: {project: shop}, needs: auto}
  report: {shell: x, needs: {table: mart.b}}";
    let project = load(tasks, &[node("a", &[], json!({})), node("b", &["a"], json!({}))]).unwrap();
    assert_eq!(needs(&project, "a"), ["orders"]);
    assert_eq!(needs(&project, "b"), ["a", "orders"]);
    assert_eq!(needs(&project, "report"), ["b"]);
}

#[test]
fn a_condition_applies_to_every_node() {
    let tasks = "  models: {dbt: {project: shop}, needs: load, if: outputs.load.rows > 0}";
    let project = load(tasks, &[node("a", &[], json!({})), node("b", &["a"], json!({}))]).unwrap();
    assert!(["a", "b", "models"].iter().all(|name| task(&project, name).condition().is_some()));
    assert_eq!(needs(&project, "b"), ["load", "a"]);
}
