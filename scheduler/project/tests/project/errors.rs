//! Errors within a file are all reported together, without duplicates or secrets.

use landfall_project::Project;

use crate::{check, sources};

const ONE_TASK: (&str, &str) = ("a", "tasks: {only: {shell: 'true'}}");

#[test]
fn an_error_says_where_what_and_what_to_do() {
    let orders = "tasks:\n  extract: {shell: a}\n  report:\n    shell: b\n    needs: [extrct]\n";
    let errors = Project::from_sources(&sources("", &[("orders", orders)])).unwrap_err();
    let expected = "\
error: no task named `extrct` in workflow `orders`
  --> workflows/orders.yaml:5:13
   = help: did you mean `extract`?";
    assert_eq!(errors.to_string(), expected);
}

#[test]
fn every_error_of_every_file_is_reported_at_once() {
    let settings = "\
timezone: Asia/Shangai
pools: {db: 2, broken: many}
connections: {shop: {url: 'sqlite:///shop.db'}}
retension: {logs: 5}
";
    let orders = "\
schedule: 0 25 * * *
colour: blue
tasks:
  one:
    shel: a
    retrys: many
    pool: {db: 3, dbb: 1, broken: 1}
    needs: [tow, nowhere/x, users/snapsho]
  two:
    sync:
      from: {connection: shopp, table: a}
      to: {connection: shop, table: b, mode: merge, tabel: c}
    sla: {by: '25:00', importance: 6}
  three: {retries: 1}
  three: {shell: a}
  four: {shell: a, sql: {connection: shop}}
  five: {sql: {query: select 1}}
  six: echo
";
    check(
        settings,
        &[("orders", orders), ("users", "calendar: cn\ntasks: {snapshot: {shell: a}}")],
        &[
            "landfall:1:11 …no time zone named `Asia/Shangai` | did you mean `Asia/Shanghai`?",
            "landfall:2:24 invalid `broken`: expected a whole number from 1 to",
            "landfall:4:1 unknown key `retension` | did you mean `retention`?",
            "landfall:4:19 invalid `logs`: `5` has no unit | write `5s`, `5m` or `5h`",
            "orders:1:11 invalid `schedule`",
            "orders:2:1 unknown key `colour` | the nearest known key is",
            "orders:5:5 unknown key `shel` | did you mean `shell`?",
            "orders:6:5 unknown key `retrys` | did you mean `retries`?",
            "orders:6:13 invalid `retries`: expected a whole number",
            "orders:7:12 the task needs 3 slots of pool `db`, which has 2",
            "orders:7:19 no pool named `dbb` | did you mean `db`?",
            "orders:8:13 no task named `tow` in workflow `orders` | did you mean `two`?",
            "orders:8:18 no workflow named `nowhere`",
            "orders:8:29 no task named `snapsho` in workflow `users` | did you mean `snapshot`?",
            "orders:11:26 no connection named `shopp` | did you mean `shop`?",
            "orders:12:46 invalid `mode`: expected one of `append`, `replace`, `upsert`",
            "orders:12:53 unknown key `tabel` | did you mean `table`?",
            "orders:13:15 invalid `by`: `25:00` is not a time of day",
            "orders:13:36 invalid `importance`: expected a whole number from 1 to 5",
            "orders:14:3 task `three` has no action",
            "orders:15:3 duplicate key `three` | it is also on line 14",
            "orders:16:20 a task cannot have both `shell` and `sql`",
            "orders:17:15 invalid `sql`: the key `connection` is missing",
            "orders:18:8 a task must be a map of keys, not text",
            "users:1:11 `calendar` needs a `schedule`",
            "users:1:11 no calendar named `cn`",
        ],
    );
}

#[test]
fn an_unreadable_file_causes_no_errors_elsewhere() {
    let user = "tasks: {a: {sql: {connection: c, query: '${{ vars.q }}'}, pool: p, needs: up/x}}";
    check(
        "pools: {p: 1",
        &[("user", user), ("file", "name: up\ntasks: [x")],
        &["landfall:1:…invalid YAML", "file:2:…invalid YAML"],
    );
}

#[test]
fn keys_from_other_schedulers_get_a_suggestion() {
    check(
        "",
        &[("a", "cron: '@daily'\ntasks: {a: {command: x}, b: {shell: x, depends_on: a}}")],
        &["a:1:1 …`schedule`?", "a:2:13 …`shell`?", "a:2:40 …`needs`?"],
    );
}

#[test]
fn a_schedule_that_never_fires_is_an_error() {
    for (keys, expected) in [
        ("schedule: 0 0 30 2 *", "a:1:11 the schedule never fires | no date"),
        ("schedule: 0 0 * * sun\ncalendar: plain", "a:1:11 the schedule never fires | no date"),
        ("schedule: 0 0 * * *\ncalendar: plain\nworkday: 24", "a:1:11 the schedule never fires"),
        ("schedule: 0 0 1 * *\nstart: 2026-03-02\nend: 2026-03-31", "a:1:11 …never fires | it has"),
        ("schedule: 0 0 * * *\nstart: 2026-03-02\nend: 2026-03-01", "a:3:6 …`end` is before"),
    ] {
        check("calendars: {plain: {}}", &[("a", &format!("{keys}\n{}", ONE_TASK.1))], &[expected]);
    }
}

#[test]
fn keys_that_contradict_each_other_are_errors() {
    for (keys, expected) in [
        ("sla: {importance: 2}", "…either `by` or `within`"),
        ("sla: {by: '7:00', within: 1h}", "…either `by` or `within`"),
        ("sla: {within: 1h, day: 1}", "…`day` goes with `by`"),
        ("when: any_failed", "…would never run"),
        ("timeout: 0s", "…cannot be zero"),
        ("name: other", "…only for a task with `for_each` and a list in the file"),
        ("pool: [db, db]", "…listed twice"),
        ("env: {LANDFALL_DS: x}", "…is reserved"),
        ("env: {A: {env: B, file: c}}", "…only one key"),
        ("renamed_from: a", "…`a/a` still exists"),
        ("needs: {task: a, offset: last}", "…invalid `offset`"),
    ] {
        check(
            "pools: {db: 2}",
            &[("a", &format!("tasks: {{a: {{shell: x, {keys}}}}}"))],
            &[expected],
        );
    }
}

#[test]
fn names_belong_to_one_workflow() {
    let named = |keys: &str| format!("{keys}\n{}", ONE_TASK.1);
    check(
        "",
        &[
            ("a", &named("name: same")),
            ("b", &named("name: same")),
            ("c", &named("renamed_from: old")),
            ("d", &named("renamed_from: old")),
            ("e", &named("name: x/y")),
        ],
        &[
            "a:1:7 more than one workflow is named `same` | workflows/b.yaml",
            "b:1:7 more than one workflow is named `same` | workflows/a.yaml",
            "d:1:15 `c` is also renamed from `old`",
            "e:1:7 invalid `name`: a name cannot hold `/`",
        ],
    );
}

#[test]
fn names_in_the_settings_are_checked() {
    let settings = "\
defaults: {pool: none, timeout: 5}
test_connections: {mart: {url: 'sqlite:///a'}}
calendars: {c: {holidays: 2026-01-01, make_up_days: [2026-01-01, 01/02/2026]}}
alerting: {receivers: {ops: {webhook: {url: hook}}}, route: {receiver: opz}}
";
    let expected = [
        "landfall:1:18 no pool named `none`",
        "landfall:1:33 invalid `timeout`",
        "landfall:2:26 no connection named `mart` to replace",
        "landfall:3:16 2026-01-01 is both a holiday and a make-up day",
        "landfall:3:66 …`01/02/2026` is not a date",
        "landfall:4:45 this is not a web address",
        "landfall:4:72 no receiver named `opz` | did you mean `ops`?",
    ];
    check(settings, &[ONE_TASK], &expected);
}

#[test]
fn the_members_of_a_shared_resource_are_checked() {
    let settings = "\
pools: {hive: 4}
shared_resources:
  a: {pools: [hive, hiv], connections: [none]}
  b: {pools: [hive]}
  c: {capacity: 4}
";
    let expected = [
        "landfall:3:14 no pool named `hiv` | did you mean `hive`?",
        "landfall:3:40 no connection named `none`",
        "landfall:4:14 pool `hive` is already listed in `a`",
        "landfall:5:6 nothing runs on `c`",
    ];
    check(settings, &[ONE_TASK], &expected);
}

#[test]
fn no_diagnostic_gives_away_a_secret() {
    for settings in [
        "connections: {shop: {url: 'mysql://etl:hunter2@db/shop', colour: red}}",
        "connections: {shop: 'mysql://etl:hunter2@db/shop'}",
        "connections: {mysql://etl:hunter2@db/shop}",
        "connections: [mysql://etl:hunter2@db/shop]",
        "connections: {shop: {url: mysql://etl:a,hunter2,b@db/shop}}",
        "connections: {shop: {url: 'mysql://etl:hunter2@db/shop}}",
        "connections: {shop: {url: 'mysql://db', password: hunter2}}",
        "connections: {shop: {url: 'mysql://db', password:hunter2}}",
        "connections: {shop: {url: 'mysql://db', password: {hunter2}}}",
        "connections: {shop: {url: 'mysql://db', password: {value: hunter2}}}",
        "connections: {shop: {url: 'mysql://db', password: *hunter2}}",
        "connections: {shop: {url: 'mysql://db', password: !hunter2 }}",
        "connections: {shop: {url: 'mysql://db', password: '${{hunter2}}'}}",
        "connections:\n  shop:\n    url: mysql://db\n  password: hunter2",
        "connections:\n  shop:\n\turl: mysql://etl:hunter2@db",
        "test_connections: {shop: {url: 'mysql://etl:hunter2@db'}}",
        "alerting: {receivers: {ops: {webhook: 'https://im.example/hunter2'}}}",
        "mysql://etl:hunter2@db/shop: 1",
    ] {
        let errors = Project::from_sources(&sources(settings, &[ONE_TASK])).unwrap_err();
        assert!(!format!("{errors:?}").contains("hunter2"), "{settings}\n{errors}");
    }
}

#[test]
fn messages_escape_terminal_control_codes() {
    check("", &[("a", "tasks: {a: {shell: x, needs: \"\\e[2J\"}}")], &["…named `\\u{1b}[2J`"]);
}
