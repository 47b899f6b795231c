//! SLAs that are declared on tables.

use jiff::civil::time;
use landfall_model::time::Millis;
use landfall_scheduler::workflow::{Due, Sla};

use crate::{assert_matches, check, load, task};

const NIGHT: &str = "schedule: '0 1 * * *'
tasks:
  load: {shell: x, writes: [ods.orders]}
  sales: {shell: x, writes: [mart.sales, mart.refunds], sla: {by: '08:00', importance: 4}}
  report: {shell: x, reads: [mart.sales]}";

#[test]
fn a_writer_gets_the_earliest_deadline_and_the_highest_importance() {
    let settings = "tables:
  ODS.Orders: {sla: {by: '03:00'}}
  mart.sales: {sla: {by: '07:00', importance: 2}}
  mart.refunds: {sla: {within: 5h}}";
    let project = load(settings, &[("night", NIGHT)]);
    let sla = |name| task(&project, "night", name).sla;
    let by_three = Due::By { time: time(3, 0, 0, 0), day: None };
    assert_eq!(sla("load"), Some(Sla { due: by_three, importance: 1 }));
    assert_eq!(sla("sales"), Some(Sla { due: Due::Within(Millis::hours(5)), importance: 4 }));
    assert_eq!(sla("report"), None);
}

#[test]
fn a_mistake_is_reported_where_the_table_is_declared() {
    let night = "schedule: '0 1 * * *'\ntasks: {load: {shell: x, writes: [ods.orders]}}";
    let project = load("tables: {ods.order: {sla: {within: 1h}}}", &[("night", night)]);
    let unwritten = "landfall:1:…no task of the project writes `ods.order`…mean `ods.orders`?";
    assert_matches(&project.warnings, &[unwritten]);
    let early = "tables: {ods.orders: {sla: {by: '00:30', day: 0}}}";
    check(early, &[("night", night)], &["landfall:1:…the deadline is not after the run's tick"]);
    let empty = "tables: {ods.orders: {sla: {importance: 2}}}";
    check(empty, &[("night", night)], &["landfall:1:…an SLA has either `by` or `within`"]);
}
