//! `for_each` over an output, and a sync's `tables`.

use crate::*;

const CONNECTIONS: &str =
    "connections: {shop: {url: 'mysql://db/shop'}, mart: {url: 'sqlite:///m.db'}}";

#[test]
fn each_wrong_list_or_item_is_reported() {
    let workflow = "\
tasks:
  list: {shell: x}
  good: {for_each: '{{ outputs.list.all }}', needs: list, shell: 'x {{ item.a }} {{ item.b | upper }}'}
  a: {for_each: '{{ outputs.list.all }}', shell: x}
  b: {shell: 'x {{ item }}', for_each: [1]}
  c: {for_each: '{{ outputs.list.all }}', needs: list, shell: 'x ${{ item }}'}
  d: {shell: x, max_active_items: 2}
  e: {for_each: 'x {{ outputs.list.all }}', needs: list, shell: x}
  f: {for_each: '{{ outputs.list.all }}', needs: list, shell: x, if: item == 1}
  good[1]: {shell: x}
  g: {needs: list, shell: '{% for x in outputs.list.all %}x{% endfor %}'}
";
    let expected = [
        "w:4:17 `list` is not a task that this one needs",
        "w:5:14 there is no `item` here…`${{ item }}`",
        "w:6:63 there is no `item` here…`{{ item }}`",
        "w:7:35 `max_active_items` is only for",
        "w:8:17 invalid `for_each`: expected a list, found text…outputs.TASK.NAME",
        "w:9:70 there is no `item` here",
        "w:10:3 `good[1]` is how an item of `good` is named",
        "w:11:27 `outputs.list.all` is text…from_json",
    ];
    check("", &[("w", workflow)], &expected);
}

#[test]
fn tables_makes_a_task_that_lists_them_and_one_that_fans_out() {
    let workflow = "tasks:
  ready: {shell: x}
  copy: {needs: ready, sync: {from: {connection: shop, tables: 'shop.*'}, to: {connection: mart}}}
  after: {needs: copy, shell: x}";
    let project = load(CONNECTIONS, &[("w", workflow)]);
    assert_eq!(task_names(&project, "w"), ["ready", "copy_tables", "copy", "after"]);
    assert_eq!(needs(&project, "w", "copy"), ["ready", "copy_tables"]);
    assert_eq!(needs(&project, "w", "after"), ["copy"]);
    assert!(
        task(&project, "w", "copy").fans_out() && !task(&project, "w", "copy_tables").fans_out()
    );
    assert_eq!(project.task("w", "copy[orders]"), project.task("w", "copy"));
}

#[test]
fn tables_that_would_overwrite_each_other_are_refused() {
    let workflow = "tasks:
  a: {sync: {from: {connection: shop, tables: '*'}, to: {connection: mart, table: all}}}
  b: {sync: {from: {connection: shop, tables: [one.*, two.*]}, to: {connection: mart}}}
  c: {sync: {from: {connection: shop, tables: crm.*}, to: {connection: mart}}}";
    let expected = [
        "w:2:…all tables would be copied to one place",
        "w:3:…must be of one schema",
        "w:4:…`w/b` would replace each other's",
    ];
    check(CONNECTIONS, &[("w", workflow)], &expected);
}
