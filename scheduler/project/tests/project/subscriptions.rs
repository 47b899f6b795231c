//! A workflow's `on`.

use landfall_model::table::Table;

use crate::{assert_matches, check, load, needs};

const WRITER: &str = "schedule: '@daily'\ntasks: {load: {shell: x, writes: ods.orders}}";

fn on(keys: &str) -> String {
    format!("on: {keys}\ntasks: {{t: {{shell: x, reads: ods.orders, writes: dw.sales}}}}")
}

#[test]
fn a_watched_table_is_waited_for_and_may_be_spelled_with_its_default_schema() {
    let settings = "connections: {db: {url: 'postgres://db/shop'}}";
    let writer = "tasks: {load: {sql: {connection: db, query: insert into orders select 1}}}";
    let reader = "on: {table: Public.Orders}\ntasks: {t: {shell: x}}";
    let project = load(settings, &[("writer", writer), ("reader", reader)]);
    let written: &Table = &project.definitions.workflows["writer"].tasks[0].lineage.writes[0];
    assert!(project.definitions.workflows["reader"].on.as_ref().unwrap().watches(written));
    assert_matches(&project.warnings, &[]);

    let last = "schedule: '@daily'\ntasks: {t: {shell: x, reads: dw.sales, needs: auto}}";
    let project = load("", &[("a", WRITER), ("b", &on("{table: ods.orders}")), ("c", last)]);
    assert_matches(&project.warnings, &[]);
    assert_eq!(needs(&project, "c", "t"), ["b/t"]);
}

#[test]
fn a_table_that_nothing_writes_is_only_a_warning() {
    let project = load("", &[("a", WRITER), ("b", &on("{table: ods.order, workflow: a}"))]);
    assert_matches(
        &project.warnings,
        &["b:1:…no task writes `ods.order` | did you mean `ods.orders`?"],
    );
}

#[test]
fn mistakes_are_errors() {
    for (keys, error) in [
        ("{workflow: [a, loads]}", "no workflow named `loads`"),
        ("{workflow: a, ends: done}", "expected one of `success`, `failed`, `cancelled`"),
        ("{workflow: a, file: 'in/{{ ds }}.csv'}", "it is not a template"),
        ("{workflow: a, file: 'in/*.{csv,gz}'}", "the wildcards are"),
        ("{workflow: a, stable_for: 1m}", "`stable_for` needs a `file`"),
        ("{workflow: a, gather: {quiet: 5m, at_most: 1m}}", "`at_most` is shorter"),
        ("{workflow: a, webhook: {secret: hunter2}}", "name where it is kept"),
        ("{workflow: a, tabel: ods.orders}", "did you mean `table`?"),
        ("{workflow: a, table: dw.sales}", "`b` would start itself"),
    ] {
        check("", &[("a", WRITER), ("b", &on(keys))], &[&format!("b:1:…{error}")]);
    }
    check("", &[("b", &on("{}"))], &["b:1:…`on` names no event"]);
    let typo = "on: {file: a}\ntasks: {t: {shell: 'cat {{ event.pth }}'}}";
    check("", &[("b", typo)], &["b:2:…no event has `pth` | did you mean `path`?"]);
}

#[test]
fn workflows_that_start_each_other_are_refused() {
    let first = format!("on: {{workflow: c, ends: failed}}\n{WRITER}");
    let last = "on: {table: dw.sales}\ntasks: {t: {shell: x}}";
    let error = "…`a`, `b`, `c` would start each other for ever";
    check("", &[("a", &first), ("b", &on("{table: ods.orders}")), ("c", last)], &[error; 3]);
}
