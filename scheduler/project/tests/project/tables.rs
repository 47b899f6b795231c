//! Lineage, dependencies on tables, and the warnings about their order.

use landfall_model::table::Table;
use landfall_project::Project;

use crate::{assert_matches, check, load, needs, sources, task};

const SETTINGS: &str = "connections:
  shop: {url: 'mysql://etl@db/shop'}
  mart: {url: 'postgres://etl@db/mart'}
  hive: {url: 'hive2://hive:10000/ods'}";

fn sql(query: &str, keys: &str) -> String {
    format!("{{sql: {{connection: mart, query: \"{query}\"}}, {keys}}}")
}

fn lineage(keys: &str) -> String {
    let project = load(SETTINGS, &[("w", &format!("tasks:\n  t: {keys}"))]);
    let lineage = &task(&project, "w", "t").lineage;
    let names = |tables: &[Table]| {
        let name = |table: &Table| match &table.connection {
            Some(connection) => format!("{connection}:{}", table.name),
            None => table.name.clone(),
        };
        tables.iter().map(name).collect::<Vec<_>>().join(" ")
    };
    let unknown = if lineage.is_unknown { " ?" } else { "" };
    format!("{} > {}{unknown}", names(&lineage.reads), names(&lineage.writes))
}

#[test]
fn found_tables_are_merged_with_declared_ones() {
    let keys = "reads: Extra, writes: [{table: log, connection: shop}]";
    assert_eq!(
        lineage(&sql("INSERT INTO t SELECT * FROM a WHERE day = {{ ds }}", keys)),
        "mart:a extra > shop:log mart:t"
    );
    assert_eq!(lineage("{spark: {query: 'USE s; INSERT INTO t TABLE a'}}"), "s.a > s.t");
    assert_eq!(lineage("{hive: {connection: hive, query: 'FROM a SELECT 1'}}"), "hive:a > ");
    let to = "to: {connection: mart, table: Orders}";
    let copy =
        |kind, from| lineage(&format!("{{{kind}: {{from: {{connection: shop, {from}}}, {to}}}}}"));
    assert_eq!(copy("binlog", "table: orders"), "shop:orders > mart:orders");
    assert_eq!(copy("sync", "table: 'o_[0-1]'"), "shop:o_0 shop:o_1 > mart:orders");
    assert_eq!(copy("sync", "query: 'SELECT * FROM a, b'"), "shop:a shop:b > mart:orders");
    assert_eq!(
        copy("sync", "table: 'o_{{ ds_nodash }}', where: 'id IN (SELECT id FROM b)'"),
        "shop:b shop:o_* > mart:orders"
    );
}

#[test]
fn a_table_is_never_named_after_a_sample_value() {
    let query = "INSERT INTO {{ params.s | identifier }}.t_{{ ds_nodash | identifier }} TABLE a";
    assert_eq!(lineage(&sql(query, "params: {s: dw}")), "mart:a > mart:dw.t_*");
    assert_eq!(lineage(&sql("TABLE {{ ds_nodash | identifier }}", "")), " >  ?");
    let monthly = "TABLE a; {% if ds == (ds | month_end) %} INSERT INTO t TABLE b {% endif %}";
    assert_eq!(lineage(&sql(monthly, "")), "mart:a >  ?");
}

#[test]
fn declared_tables_are_checked() {
    let tasks = "tasks:
  a: {shell: x, reads: 'a, b', writes: ['t_{{ ds }}', 'ods.', {table: t, connection: marts}]}
  b: {shell: x, needs: [{task: a, table: t}]}";
    let expected = [
        "w:2:24 …`a, b` is not a table's name | write several tables as a list",
        "w:2:41 …| write `*` for a part that changes",
        "w:2:55 …`ods.` is not a table's name",
        "w:2:86 no connection named `marts` | did you mean `mart`?",
        "w:3:25 a need has either `task` or `table`",
    ];
    check(SETTINGS, &[("w", tasks)], &expected);
}

#[test]
fn a_task_waits_for_the_writers_of_a_table() {
    let loads = format!(
        "schedule: '@daily'\ntasks:
  orders: {{shell: x, writes: public.orders}}
  users: {}
  copy: {{shell: x, writes: {{table: users, connection: shop}}}}",
        sql("INSERT INTO users VALUES (1)", "")
    );
    let reports = format!(
        "schedule: '@daily'\ntasks:
  first: {{shell: x}}
  auto_: {}
  named: {{shell: x, needs: [{{table: PUBLIC.orders, period: week}}, {{table: total}}]}}
  past: {{shell: x, writes: past, needs: {{table: past, offset: -1}}}}",
        sql("INSERT INTO total SELECT * FROM orders, users, total, raw", "needs: [first, auto]")
    );
    let repair = ("repair", "tasks: {users: {shell: x, writes: users}}");
    let project = load(SETTINGS, &[("loads", &loads), ("reports", &reports), repair]);
    assert_eq!(needs(&project, "reports", "auto_"), ["first", "loads/orders", "loads/users"]);
    assert_eq!(needs(&project, "reports", "named"), ["loads/orders", "auto_"]);
    assert_eq!(needs(&project, "reports", "past"), ["reports/past"]);
    assert_matches(&project.warnings, &[]);
}

#[test]
fn a_task_named_auto_can_still_be_needed() {
    let project = load("", &[("w", "tasks: {auto: {shell: x}, b: {shell: x, needs: auto}}")]);
    assert_eq!(needs(&project, "w", "b"), ["auto"]);
}

#[test]
fn a_need_that_cannot_be_met_is_an_error() {
    let tasks = format!(
        "tasks:
  a: {{shell: x, writes: [ods.orders, warehouse.users], needs: [{{table: ods.orders}}]}}
  b: {{shell: x, needs: [{{table: ods.order}}, {{table: users}}, {{table: clicks}}]}}
  c: {{shell: x, needs: auto}}
  d: {}
  e: {}",
        sql("SELECT 1;\\nCALL p()", "needs: auto"),
        sql("CALL p()", "needs: auto, reads: ods.orders"),
    );
    let expected = [
        "w:2:72 only this task writes `ods.orders` | …offset: -1",
        "w:3:33 no task writes `ods.order` | did you mean `ods.orders`?",
        "w:3:53 no task writes `users` | did you mean `warehouse.users`?",
        "w:3:69 no task writes `clicks` | list it under `writes`…`w/d` is not all understood",
        "w:4:24 `auto` cannot tell what this task reads: it is a `shell` task | …`reads`",
        "w:5:…: the statement on line 2 is not understood",
    ];
    check(SETTINGS, &[("w", &tasks)], &expected);
}

#[test]
fn a_cycle_through_a_table_is_broken_by_needing_its_past() {
    let tasks = |needs| {
        format!(
            "tasks:
  a: {{shell: x, reads: state, needs: [auto{needs}]}}
  b: {{shell: x, writes: state, needs: a}}"
        )
    };
    let expected = "w:…dependency cycle: …| `a` waits for the writer of `state`; …offset: -1";
    check("", &[("w", &tasks(""))], &[expected]);
    let project = load("", &[("w", &tasks(", {table: state, offset: -1}"))]);
    assert_eq!(needs(&project, "w", "a"), ["w/b"]);
}

#[test]
fn a_reader_keeps_waiting_for_a_writer_whose_file_broke() {
    let reader = |needs| format!("tasks: {{t: {{shell: x, reads: orders, needs: {needs}}}}}");
    let (auto, named) = (reader("auto"), reader("{table: orders}"));
    let files = |writer| sources("", &[("auto", &auto), ("named", &named), ("load", writer)]);
    let current = Project::from_sources(&files("tasks: {t: {shell: x, writes: orders}}")).unwrap();
    for broken in ["tasks: {t: {shell: x", "tasks: {t: {shell: x, writes: orders, pool: p}}"] {
        let mut project = Project::from_sources_leniently(&files(broken)).unwrap();
        project.keep_last_valid(&current);
        assert_eq!(["auto", "named"].map(|name| needs(&project, name, "t")), [["load/t"]; 2]);
    }
}

#[test]
fn tasks_that_share_a_table_in_no_order_get_a_warning() {
    let tasks = "tasks:
  load: {shell: x, writes: [a, b]}
  middle: {shell: x, needs: [load, before]}
  after: {shell: x, reads: a, writes: b, needs: middle}
  before: {shell: x, reads: c}
  later: {shell: x, writes: c, needs: after}
  past: {shell: x, reads: a, needs: {task: load, offset: -1}}
  forgot: {shell: x, reads: [a, c, raw]}
  rivals: {shell: x, for_each: [1, 2, 3], writes: d}";
    let expected = [
        "w:8:3 `w/forgot` reads `a`, but does not wait for `w/load`, …writers of `c` | …`auto`",
        "w:9:3 `w/rivals_1` and `w/rivals_2` both write `d`, in no fixed order",
    ];
    assert_matches(&load("", &[("w", tasks)]).warnings, &expected);
}

#[test]
fn warnings_agree_with_a_plain_search_on_a_random_graph() {
    let mut seed = 1_u64;
    let mut below = |bound: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) as usize % bound
    };
    let (mut text, mut expected) = ("tasks:\n  t0: {shell: x, writes: t0}".to_owned(), Vec::new());
    let mut ancestors = vec![0_u128];
    for task in 1..128 {
        let [one, other, read] = [(); 3].map(|()| below(task));
        ancestors.push(ancestors[one] | ancestors[other] | 1 << one | 1 << other);
        text += &format!(
            "\n  t{task}: {{shell: x, needs: [t{one}, t{other}], reads: t{read}, writes: t{task}}}"
        );
        if ancestors[task] & 1 << read == 0 {
            expected.push(format!("…`w/t{task}` reads `t{read}`"));
        }
    }
    let expected: Vec<_> = expected.iter().map(String::as_str).collect();
    assert_matches(&load("", &[("w", &text)]).warnings, &expected);
}

#[test]
fn a_table_with_and_without_its_default_schema_is_one_table() {
    let tasks = [
        ("a", "INSERT INTO orders SELECT * FROM raw"),
        ("b", "INSERT INTO sums SELECT * FROM public.orders"),
    ];
    let tasks = tasks.map(|(name, query)| format!("  {name}: {}\n", sql(query, "needs: auto")));
    let project = load(SETTINGS, &[("w", &format!("tasks:\n{}", tasks.concat()))]);
    let names = Vec::from_iter(project.tables().tables().iter().map(|table| &*table.id));
    assert_eq!(names, ["public.orders", "raw", "sums"]);
}

#[test]
fn a_writer_is_found_through_another_login_and_under_its_databases_name() {
    let settings =
        format!("{SETTINGS}\n  reader: {{url: 'postgres://reader@db/mart?sslmode=require'}}");
    let reader = "{sql: {connection: reader, query: 'SELECT * FROM mart.stg.q'}, needs: auto}";
    let tasks = format!(
        "tasks:\n  a: {}\n  b: {reader}",
        sql("INSERT INTO stg.q VALUES (1)", "retries: 0")
    );
    let project = load(&settings, &[("w", &tasks)]);
    assert_eq!(task(&project, "w", "b").needs.len(), 1);
    assert_eq!(project.tables().tables().len(), 1);
}
