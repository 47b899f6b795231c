//! Preflight checks of databases, programs, files and secrets, before the tick.

use landfall_testing::eventually_blocking;
use serde_json::{Value, json};
use sqlx::{AnyConnection, AssertSqlSafe, Connection as _};

use super::node::*;
use super::questions::{import_history, tonight};
use crate::tasks::binlog::MARIADB;
use crate::tasks::mock_servers::{MockServer, reply};

const FAST_CHECKS: &str = "monitoring: {preflight_every: 1s}";
const TABLES: &str = "CREATE TABLE orders (id integer, amount integer, note text);
    CREATE TABLE totals (amount integer)";

fn execute(url: &str, sql: &str) {
    sqlx::any::install_default_drivers();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut connection = AnyConnection::connect(url).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap();
        connection.close().await.unwrap();
    });
}

/// `load` reads and writes `shop`. `staged` creates its own table, so it is healthy. `canary` lacks
/// a secret on purpose, which shows that the checks have run.
fn shop(connection: &str, files: &[(&str, &str)]) -> Node {
    let workflow = format!(
        "name: orders\nowner: trade\n{}tasks:
  load: {{sql: {{connection: shop, query: 'INSERT INTO totals SELECT sum(amount) FROM orders WHERE id > {{{{ 0 }}}}'}}}}
  staged: {{sql: {{connection: shop, query: 'CREATE TABLE IF NOT EXISTS orders (id integer); CREATE TABLE stage (a integer); SELECT a FROM stage; DROP TABLE stage'}}}}
  canary: {{shell: 'true', env: {{KEY: {{file: open.key}}}}}}
  report: {{shell: 'date', needs: [load], sla: {{within: 2h}}}}",
        tonight()
    );
    let node =
        Node::with_settings(&format!("{FAST_CHECKS}\nconnections: {{shop: {connection}}}"), &[]);
    files.iter().for_each(|(name, text)| node.sandbox.write(name, text));
    node.sandbox.write("workflows/orders.yaml", workflow);
    wait_for_risks(&node, &["missing canary"]);
    import_history(&node, &[("load", 60), ("staged", 60), ("canary", 60), ("report", 60)]);
    node.sandbox.write("open.key", "a-key-for-tests");
    wait_for_risks(&node, &[]);
    node
}

/// Waits until the risks are exactly these, each as its cause and its tasks.
#[track_caller]
fn wait_for_risks(node: &Node, expected: &[&str]) -> Vec<Value> {
    let mut last = Vec::new();
    eventually_blocking(&format!("the risks {expected:?}"), || {
        let risks = node.get("risks")["items"].as_array().unwrap().clone();
        let name = |entry: &Value| {
            format!(
                "{} {}",
                entry["cause"].as_str().unwrap(),
                column(&entry["tasks"], "task").join(" ")
            )
        };
        let mut names: Vec<_> = risks.iter().map(name).collect();
        names.sort();
        if std::mem::replace(&mut last, risks.clone()) != risks {
            eprintln!("{names:?}: {:?}", column(&json!(risks), "evidence"));
        }
        (names == expected).then_some(risks)
    })
}

/// Asserts that the only risk is flagged before the tick, with its SLA and an alert.
#[track_caller]
fn assert_flagged(node: &Node, risk: &str, text: &str) {
    let risk = &wait_for_risks(node, &[risk])[0];
    assert!(risk["evidence"].as_str().unwrap().contains(text), "{risk}");
    assert_eq!(
        (&risk["tasks"][0]["run"], &risk["slas"][0]["task"]),
        (&json!(""), &json!("report"))
    );
    assert!(risk["slas"][0]["on_time_probability"].as_f64() < Some(0.6), "{risk}");
    eventually_blocking("an alert", || {
        firing(node).contains(&"TaskLikelyToFail load".to_owned()).then_some(())
    });
}

fn assert_cleared(node: &Node) {
    wait_for_risks(node, &[]);
    eventually_blocking("the alerts to end", || firing(node).is_empty().then_some(()));
}

fn firing(node: &Node) -> Vec<String> {
    let alerts = node.get("alerts")["items"].as_array().unwrap().clone();
    let open =
        alerts.iter().filter(|alert| alert["ended_at"].is_null()).map(|entry| &entry["labels"]);
    open.filter_map(|entry| {
        Some(format!("{} {}", entry["alertname"].as_str()?, entry["task"].as_str()?))
    })
    .collect()
}

#[test]
fn a_missing_table_is_a_risk_as_a_source_and_not_as_a_sink() {
    let settings = format!("{FAST_CHECKS}\nconnections: {{shop: {{url: 'sqlite:shop.db'}}}}");
    let node = Node::with_settings(&settings, &[]);
    execute(&format!("sqlite:{}?mode=rwc", node.sandbox.path("shop.db").display()), TABLES);
    let workflow = format!(
        "name: orders\n{}tasks:
  first: {{sync: {{from: {{connection: shop, table: orders}}, to: {{connection: shop, table: fresh}}}}}}
  typo: {{sync: {{from: {{connection: shop, table: ordres}}, to: {{connection: shop, table: totals}}}}}}",
        tonight()
    );
    node.sandbox.write("workflows/orders.yaml", workflow);
    wait_for_risks(&node, &["schema_changed typo"]);
}

/// Uses the server that `variable` names, with a dedicated user and database.
fn server_problems_are_flagged_and_clear(variable: &str, is_mysql: bool) {
    let admin = std::env::var(variable).unwrap_or_else(|_| panic!("set {variable}"));
    let name = format!("preflight_{}", std::process::id());
    let user = if is_mysql { format!("{name}@'127.0.0.1'") } else { name.clone() };
    let password = |word: &str| match is_mysql {
        true => format!("{user} IDENTIFIED BY '{word}'"),
        false => format!("{user} PASSWORD '{word}'"),
    };
    execute(&admin, &format!("CREATE USER {}", password("first-password")));
    execute(&admin, &format!("CREATE DATABASE {name}"));
    let (server, _) = admin.rsplit_once('/').unwrap();
    let own = format!("{server}/{name}");
    execute(&own, TABLES);
    let all = if is_mysql { format!("{name}.*") } else { "orders, totals".to_owned() };
    execute(&own, &format!("GRANT ALL ON {all} TO {user}"));
    let (scheme, address) = (server.split_once(':').unwrap().0, server.rsplit_once('@').unwrap().1);
    let connection =
        format!("{{url: '{scheme}://{name}@{address}/{name}', password: {{file: open.password}}}}");
    let node = shop(&connection, &[("open.password", "first-password")]);
    assert_cleared(&node);

    execute(&admin, &format!("ALTER USER {}", password("second-password")));
    assert_flagged(&node, "login_refused load staged", "refuses the login");
    assert!(!node.get("risks").to_string().contains("-password"));
    node.sandbox.write("open.password", "second-password");
    assert_cleared(&node);

    execute(&own, "ALTER TABLE orders DROP COLUMN note");
    execute(&own, "ALTER TABLE orders DROP COLUMN amount");
    assert_flagged(&node, "schema_changed load", "the column `amount` of `orders` is gone");
    execute(&own, "ALTER TABLE orders ADD COLUMN amount text");
    assert_flagged(&node, "schema_changed load", "");
    eventually_blocking("a new type", || {
        node.get("risks").to_string().contains("is now text").then_some(())
    });
    execute(
        &own,
        "ALTER TABLE orders DROP COLUMN amount; ALTER TABLE orders ADD COLUMN amount integer",
    );
    assert_cleared(&node);

    // On MySQL it would be the whole server, which other tests are writing to.
    if !is_mysql {
        execute(&admin, &format!("ALTER USER {user} SET default_transaction_read_only = on"));
        assert_flagged(&node, "read_only load staged", "is read-only");
    }
}

#[test]
#[ignore = "needs MySQL"]
fn mysql_password_and_schema_changes_are_flagged_until_fixed() {
    server_problems_are_flagged_and_clear("LANDFALL_TEST_MYSQL_URL", true);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_password_schema_and_read_only_changes_are_flagged() {
    server_problems_are_flagged_and_clear("LANDFALL_TEST_POSTGRES_URL", false);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_dropped_column_stays_a_risk_while_the_task_that_needs_it_runs() {
    let admin = std::env::var("LANDFALL_TEST_POSTGRES_URL").unwrap();
    let table = format!("dropped_{}", std::process::id());
    execute(&admin, &format!("CREATE TABLE {table} (a integer, b integer)"));
    let (login, address) = admin.split_once('@').unwrap();
    let (user, password) = login.rsplit_once(':').unwrap();
    let shop = format!("{{url: '{user}@{address}', password: {{file: open.password}}}}");
    // With no schedule, no later instance keeps the table among those that are checked.
    let orders = format!(
        "name: orders\ntasks:
  load: {{sql: {{connection: shop, query: 'select pg_sleep(6); select b from {table}'}}, pool: db, sla: {{within: 30m}}}}"
    );
    let other = "name: other\ntasks: {hold: {shell: 'until [ -e $HERE/open ]; do sleep 0.05; done', pool: db}}";
    let settings = format!("{FAST_CHECKS}\npools: {{db: 1}}\nconnections: {{shop: {shop}}}");
    let node = Node::with_settings(&settings, &[("orders", &orders), ("other", other)]);
    node.sandbox.write("open.password", password);
    import_history(&node, &[("load", 15)]);
    node.output("trigger other");
    node.wait_for_states("other", &["running"]);
    let run = node.json("trigger orders")["id"].take();
    execute(&admin, &format!("ALTER TABLE {table} DROP COLUMN b"));
    wait_for_risks(&node, &["schema_changed load"]);
    let are_both_firing = || {
        let firing = firing(&node);
        ["SlaAtRisk load", "TaskLikelyToFail load"]
            .iter()
            .all(|&name| firing.contains(&name.into()))
    };
    eventually_blocking("both alerts", || are_both_firing().then_some(()));

    node.sandbox.write("open", "");
    let mut checks = 0;
    eventually_blocking("the failure", || {
        let row = node.get("forecast?workflow=orders&task=load")["items"][0].clone();
        let is_alerting = are_both_firing();
        let state = node.get(&format!("runs/{run}/instances/load"))["state"].take();
        if state == "running" {
            checks += 1;
            assert!(row["on_time_probability"].as_f64().unwrap() < 0.5 && is_alerting, "{row}");
        }
        (state == "failed").then_some(())
    });
    assert!(checks > 0 && firing(&node).contains(&"SlaAtRisk load".to_owned()));
}

#[test]
fn a_table_dropped_while_the_service_was_down_is_flagged() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/shop.db", folder.path().display());
    execute(&format!("{url}?mode=rwc"), TABLES);
    let mut node = shop(&format!("{{url: '{url}'}}"), &[]);
    node.crash();
    execute(&url, "DROP TABLE totals");
    node.restart();
    assert_flagged(&node, "schema_changed load", "the table `totals` is gone");
    execute(&url, "CREATE TABLE totals (amount integer)");
    assert_cleared(&node);

    // A port that this test holds, and at which nothing listens.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let moved = format!("postgres://etl@{}/shop", socket.local_addr().unwrap());
    node.sandbox.write(
        "landfall.yaml",
        format!("{FAST_CHECKS}\nconnections: {{shop: {{url: '{moved}'}}}}"),
    );
    wait_for_risks(&node, &["settings_changed load staged", "unreachable load staged"]);
}

#[test]
fn missing_programs_are_flagged_only_on_the_machine_that_runs_them() {
    let workflow = format!(
        "name: orders\n{}tasks:
  program: {{shell: no-such-program --all}}
  script: {{shell: sh jobs/report.sh}}
  built: {{shell: ./made-by-script, needs: [script]}}
  elsewhere: {{shell: no-such-program, queue: gpu, env: {{KEY: {{env: ONLY_ON_THE_GPU_HOST}}}}}}",
        tonight()
    );
    let node = Node::with_options(&[("orders", &workflow)], &["--slots", "default=2"]);
    wait_for_risks(&node, &["missing program", "missing script", "no_worker elsewhere"]);
    node.sandbox.write("jobs/report.sh", "true");
    wait_for_risks(&node, &["missing program", "no_worker elsewhere"]);
    node.sandbox.write("landfall.yaml", "monitoring: {preflight: false}");
    wait_for_risks(&node, &["no_worker elsewhere"]);
}

#[test]
fn prerequisites_of_other_task_types_are_flagged_until_fixed() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let server = runtime.block_on(MockServer::serve(401, |status, _| reply(*status, json!({}))));
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (open, closed) = (&server.address, socket.local_addr().unwrap());
    let settings = format!(
        "{FAST_CHECKS}\nconnections:
  search: {{url: 'elasticsearch://etl@{open}', password: {{file: open.password}}}}
  wide: {{url: 'hbase://{closed}'}}
  lake: {{url: 'webhdfs://etl@{closed}/lake'}}
  hive: {{url: 'hive2://etl@{closed}/dw'}}
  cluster: {{url: 'yarn://etl@{closed}', kerberos: {{principal: etl, keytab: open.keytab}}}}
  mail: {{url: 'smtp://{closed}', from: reports@example.com}}
  api: {{url: 'http://{closed}'}}"
    );
    // With a `PATH` of its own, a task's programs are not looked for, whatever this machine has.
    let workflow = format!(
        "name: orders\n{}defaults: {{env: {{PATH: /bin}}}}\ntasks:
  index: {{sync: {{from: {{path: open.csv}}, to: {{connection: search, index: t, key: id}}}}}}
  cells: {{sync: {{from: {{path: open.csv}}, to: {{connection: wide, table: t, key: id}}}}}}
  feed: {{wait: {{connection: lake, file: _SUCCESS}}}}
  total: {{hive: {{connection: hive, query: SELECT 1}}}}
  train: {{spark: {{connection: cluster, query: SELECT 1}}}}
  count: {{mapreduce: {{connection: cluster, jar: job.jar}}}}
  send: {{email: {{via: mail, to: a@example.com, subject: s}}}}
  call: {{http: {{connection: api, url: /}}}}",
        tonight()
    );
    let node = Node::with_settings(&settings, &[]);
    node.sandbox.write("open.password", "first-password");
    node.sandbox.write("job.jar", "");
    node.sandbox.write("workflows/orders.yaml", workflow);
    let script = "tasks: {script: {python: {code: pass, interpreter: no-such-python}}}";
    node.sandbox.write("workflows/other.yaml", format!("{}{script}", tonight()));
    let unreachable = [
        "unreachable call",
        "unreachable cells",
        "unreachable feed",
        "unreachable send",
        "unreachable total",
        "unreachable train count",
    ];
    let missing =
        ["login_refused index", "missing index cells", "missing script", "missing train count"];
    wait_for_risks(&node, &[&missing[..], &unreachable].concat());

    *server.state.lock().unwrap() = 200;
    for name in ["open.password", "open.csv", "open.keytab"] {
        node.sandbox.write(name, "second-password");
    }
    wait_for_risks(&node, &[&["missing script"][..], &unreachable].concat());
}

#[test]
#[ignore = "needs MariaDB"]
fn a_setting_that_makes_the_binary_log_useless_is_flagged() {
    let _alone = MARIADB.blocking_lock();
    let url = std::env::var("LANDFALL_TEST_MARIADB_URL").unwrap();
    let table = format!("followed_{}", std::process::id());
    execute(&url, &format!("CREATE TABLE {table} (id INT PRIMARY KEY)"));
    execute(&url, &format!("CREATE TABLE {table}_mirror LIKE {table}"));
    let (login, address) = url.split_once('@').unwrap();
    let (user, password) = login.rsplit_once(':').unwrap();
    let shop = format!("{{url: '{user}@{address}', password: {{file: open.password}}}}");
    let ends = format!(
        "from: {{connection: shop, table: {table}}}, to: {{connection: shop, table: {table}_mirror}}"
    );
    let workflow = format!("name: orders\n{}tasks: {{follow: {{binlog: {{{ends}}}}}}}", tonight());
    let settings = format!("{FAST_CHECKS}\nconnections: {{shop: {shop}}}");
    let node = Node::with_settings(&settings, &[("orders", &workflow)]);
    wait_for_risks(&node, &["missing follow"]);
    node.sandbox.write("open.password", password);
    wait_for_risks(&node, &[]);
    execute(&url, "SET GLOBAL binlog_row_image = MINIMAL");
    let risks = wait_for_risks(&node, &["settings_changed follow"]);
    execute(&url, "SET GLOBAL binlog_row_image = FULL");
    assert!(risks[0]["evidence"].to_string().contains("binlog_row_image='MINIMAL'"), "{risks:?}");
    wait_for_risks(&node, &[]);
}
