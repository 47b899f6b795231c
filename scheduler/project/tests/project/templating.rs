//! `defaults`, `vars` and `for_each`.

use landfall_model::time::Millis;

use crate::{check, command, load, needs, task, task_names};

#[test]
fn a_tasks_keys_win_over_its_workflows_defaults_and_those_over_the_projects() {
    let settings = "defaults: {owner: all, retries: 1, timeout: 1h, params: {a: 1, b: 1, c: 1}}";
    let workflow = "
owner: trade
vars: {shared: {b: 2, c: 2}}
defaults: {retries: 2, params: '${{ vars.shared }}'}
tasks:
  plain: {shell: x}
  own: {shell: x, retries: 3, timeout: null, params: {c: 3}}
";
    let project = load(settings, &[("w", workflow), ("bare", "tasks: {t: {shell: x}}")]);
    let summary = |workflow, name| {
        let task = task(&project, workflow, name);
        (task.owner.as_deref().unwrap(), task.retry.retries, task.timeout)
    };
    assert_eq!(summary("bare", "t"), ("all", 1, Some(Millis::hours(1))));
    assert_eq!(summary("w", "plain"), ("trade", 2, Some(Millis::hours(1))));
    assert_eq!(summary("w", "own"), ("trade", 3, None));
    let params: Vec<_> = project.task("w", "own").unwrap().params.values().collect();
    assert_eq!(params, ["1", "2", "3"]);
}

#[test]
fn vars_fill_in_text_numbers_and_lists() {
    let settings = "vars: {root: /data, tries: 3, at: {hour: 4}, stage: project}";
    let workflow = "
schedule: 0 ${{ vars.at.hour }} * * *
vars: {stage: own, path: '${{ vars.root }}/${{vars.stage}}', both: [a, b]}
tasks:
  a: {shell: 'ls ${{ vars.path }} ${HOME} $${{ ds }}'}
  b: {shell: x}
  c:
    shell: x
    retries: ${{ vars.tries }}
    needs: ${{ vars.both }}
";
    let project = load(settings, &[("w", workflow)]);
    assert_eq!(command(&project, "w", "a"), "ls /data/own ${HOME} ${{ ds }}");
    assert_eq!(task(&project, "w", "c").retry.retries, 3);
    assert_eq!(needs(&project, "w", "c"), ["a", "b"]);
    assert!(project.definitions.workflows["w"].timetable.describe().starts_with("At 04:00"));
}

#[test]
fn a_value_stays_text_whatever_it_holds() {
    let workflow = "vars: {odd: \"a: [b\\nretries: 9\"}\ntasks: {t: {shell: 'x ${{ vars.odd }}'}}";
    let project = load("", &[("w", workflow)]);
    assert_eq!(command(&project, "w", "t"), "x a: [b\nretries: 9");
}

#[test]
fn for_each_makes_a_task_per_item_and_its_key_names_them_all() {
    let workflow = "
tasks:
  copy:
    for_each: [orders, 010]
    shell: copy ${{ item }}
  check:
    for_each: [{table: orders, tries: 2}, {table: 010, tries: 0}]
    name: ${{ item.table }}_checked
    shell: x
    retries: ${{ item.tries }}
    needs: copy_${{ item.table }}
  none: {for_each: [], shell: x}
  done: {shell: x, needs: [check, none]}
";
    let project = load("", &[("w", workflow), ("other", "tasks: {t: {shell: x, needs: w/copy}}")]);
    let names = ["copy_orders", "copy_010", "orders_checked", "010_checked", "done"];
    assert_eq!(task_names(&project, "w"), names);
    assert_eq!(command(&project, "w", "copy_010"), "copy 010");
    assert_eq!(task(&project, "w", "orders_checked").retry.retries, 2);
    assert_eq!(needs(&project, "w", "010_checked"), ["copy_010"]);
    assert_eq!(needs(&project, "w", "done"), ["orders_checked", "010_checked"]);
    assert_eq!(needs(&project, "other", "t"), ["w/copy_orders", "w/copy_010"]);
}

#[test]
fn each_wrong_placeholder_is_reported_once() {
    let workflow = "\
vars: {table: a, list: [1], again: '${{ vars.again }}'}
tasks:
  a: {shell: '${{ vars.tabel }}', for_each: [1, 2, 3]}
  b: {shell: '${{ item }}'}
  c: {shell: 'x ${{ vars.list }}'}
  d: {shell: '${{ ds }}'}
  e: {shell: '${{ vars.again }}'}
  f: {shell: '${{ item.tabel }}', for_each: [{name: a, table: b}]}
  g: {shell: x, for_each: [a, a]}
  h: {shell: x, for_each: [{table: a}]}
  i: {shell: x, for_each: a}
  j: {shell: '${{ vars.table'}
";
    let expected = [
        "w:1:36 `vars.again` refers to itself",
        "w:3:14 no variable named `tabel` | did you mean `table`?",
        "w:4:14 there is no `item` here",
        "w:5:14 this placeholder gives a list",
        "w:6:14 `${{ }}` takes only…`{{ ds }}`",
        "w:8:14 `item.tabel`: the value at workflows/w.yaml:8 has no `tabel` | did you mean `table`?",
        "w:9:31 more than one task is named `g_a`",
        "w:10:28 this item cannot name a task of `h`",
        "w:11:27 invalid `for_each`: expected a list, found text",
        "w:12:14 `${{` is not closed",
    ];
    check("", &[("w", workflow)], &expected);
}
