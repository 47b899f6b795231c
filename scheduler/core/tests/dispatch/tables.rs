//! The table graph.

use std::sync::Arc;

use jiff::tz::TimeZone;
use landfall_model::table::{Lineage, Table};
use landfall_scheduler::calendar::Timetable;
use landfall_scheduler::table_graph::{Direction, NoSuchTable, TableGraph};
use landfall_scheduler::workflow::{Definitions, Need, Task, Workflow};

/// A table is written as `name`, or as `name@connection`.
fn task(name: &str, reads: &[&str], writes: &[&str]) -> Task {
    let table = |text: &&str| match text.split_once('@') {
        Some((name, on)) => Table { connection: Some(on.to_owned()), ..Table::named(name) },
        None => Table::named(text),
    };
    let lineage = Lineage::new(reads.iter().map(table), writes.iter().map(table));
    Task { lineage, ..Task::named(name) }
}

fn graph(tasks: impl IntoIterator<Item = Task>) -> TableGraph {
    let workflow = Workflow {
        name: "night".to_owned(),
        owner: None,
        timetable: Timetable::unscheduled(TimeZone::UTC),
        on: None,
        max_active_runs: None,
        catch_up: Default::default(),
        renamed_from: Vec::new(),
        tasks: tasks.into_iter().collect(),
        observed: None,
    };
    TableGraph::of(&Definitions {
        timezone: TimeZone::UTC,
        prioritize: Default::default(),
        pools: Default::default(),
        workflows: [(workflow.name.clone(), Arc::new(workflow))].into(),
    })
}

fn reachable(graph: &TableGraph, name: &str, direction: Direction) -> Vec<String> {
    let found = graph.reachable(graph.find(name).unwrap(), direction).into_iter();
    found.map(|(node, steps)| format!("{} {steps}", node.id)).collect()
}

#[test]
fn tables_of_one_name_are_told_apart_by_their_connections() {
    let graph = graph([
        task("copy", &["orders@shop", "users@shop"], &["orders@Mart"]),
        task("report", &["orders@Mart", "users", "logs@a", "logs@b"], &["s3://out/a b"]),
    ]);
    let ids: Vec<_> = graph.tables().iter().map(|node| &*node.id).collect();
    assert_eq!(ids, ["a:logs", "b:logs", "Mart:orders", "shop:orders", "s3://out/a b", "users"]);
    let id = |name| graph.find(name).map(|node| &*node.id);
    for name in ["orders", "mart:ORDERS", "table:orders", "table:Mart:orders"] {
        assert_eq!(id(name), Ok("Mart:orders"));
    }
    assert_eq!((id("shop:users"), id("S3://out/a b")), (Ok("users"), Ok("s3://out/a b")));
    assert_eq!(id("logs"), Err(NoSuchTable::Ambiguous(vec!["a:logs".into(), "b:logs".into()])));
    for name in ["a:orders", "xorders", ":orders", ""] {
        assert_eq!(id(name), Err(NoSuchTable::Unknown(name.to_owned())));
    }
    assert_eq!(graph.find("users").unwrap().readers.len(), 2);
    let downstream = reachable(&graph, "shop:orders", Direction::Downstream);
    assert_eq!(downstream, ["Mart:orders 1", "s3://out/a b 2"]);
}

#[test]
fn a_walk_ends_although_tables_are_built_from_each_other() {
    let graph = graph([task("merge", &["a", "b"], &["b"]), task("back", &["b"], &["a", "c"])]);
    assert_eq!(reachable(&graph, "a", Direction::Downstream), ["b 1", "c 2"]);
    assert_eq!(reachable(&graph, "c", Direction::Upstream), ["b 1", "a 2"]);
    assert_eq!(graph.neighbours(graph.find("b").unwrap(), Direction::Upstream).len(), 1);
}

#[test]
fn the_last_writer_gives_the_owner_and_an_unknown_script_marks_its_tables() {
    let mut fill = task("fill", &[], &["sales"]);
    (fill.needs, fill.owner) = (vec![Need::SameRun { task: 1 }], Some("trade".to_owned()));
    fill.lineage.is_unknown = true;
    let graph = graph([fill, task("empty", &["days"], &["sales"])]);
    let [days, sales] = graph.tables() else { panic!() };
    assert_eq!((sales.owner(), days.owner()), (Some("trade"), None));
    assert!(sales.is_partly_unknown() && !days.is_partly_unknown());
    assert_eq!(graph.unknown()[0].to_string(), "night/fill");
    assert_eq!(graph.names_written_by("night", "empty"), ["sales"]);
}

/// Anything quadratic would take minutes here.
#[test]
fn sixty_thousand_tasks_around_one_table_are_built_and_walked() {
    let step = |number: u32| {
        let (read, written) = (format!("t{number}"), format!("t{}", number + 1));
        task(&format!("step{number}"), &[&read, "calendar"], &[&written, "audit"])
    };
    let graph = graph((0..60_000).map(step));
    let walk = |name, direction| graph.reachable(graph.find(name).unwrap(), direction).len();
    assert_eq!(walk("t0", Direction::Downstream), 60_001);
    assert_eq!(walk("audit", Direction::Upstream), 60_001);
    assert_eq!(graph.find("audit").unwrap().last_writer().unwrap().name, "step59999");
}
