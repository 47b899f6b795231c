//! Secrets stay out of tasks' reach, and out of releases, diffs, the editor and parameters.

use landfall_testing::eventually_blocking;
use serde_json::{Value, json};

use super::node::*;

const VALUE: &str = "open-sesame-7";

fn newest(node: &Node) -> i64 {
    node.get("releases")["items"][0]["id"].as_i64().unwrap()
}

fn files(node: &Node, release: i64) -> Vec<String> {
    column(&node.get(&format!("releases/{release}/files"))["items"], "path")
}

/// Writes files, and waits until they are published.
fn change(node: &Node, files: &[(&str, &str)]) {
    let before = newest(node);
    files.iter().for_each(|(path, text)| node.sandbox.write(path, text));
    eventually_blocking("a release", || (newest(node) > before).then_some(()));
}

#[test]
fn a_task_reaches_neither_the_services_token_nor_its_store() {
    let workflow = r#"
tasks:
  look:
    shell: |
      set +e
      service=$(cut -d' ' -f4 /proc/$PPID/stat)
      cat $HERE/.landfall/server.json ../../../server.json /proc/$service/environ
      cat /proc/$service/root$HERE/.landfall/server.json
      head -c 16 $HERE/.landfall/landfall.db
      touch $HERE/.landfall/planted
      echo made > $HERE/open-result
"#;
    let node = Node::with(&[("curious", workflow)]);
    node.output("trigger curious --wait");
    assert!(node.sandbox.path("open-result").exists(), "the project's folder is still writable");
    if node.log().contains("cannot be isolated") {
        return assert_only_admins_publish(&node);
    }
    let log = node.call(ADMIN, "GET attempts/1/log", Value::Null).1.to_string();
    for text in ["token", "LANDFALL_ADMIN_TOKEN", "SQLite format"] {
        assert!(log.contains("No such file") && !log.contains(text), "{log}");
    }
    assert!(!node.sandbox.path(".landfall/planted").exists());
}

#[test]
fn without_isolation_only_admins_publish_until_the_owner_has_an_account() {
    let node = Node::with_options(&[("orders", ORDERS)], &["--no-isolation"]);
    assert_only_admins_publish(&node);
    change(&node, &[("landfall.yaml", "owners: {trade: {run_as: nobody}}")]);
    let edits = json!([{"path": "trade/a.sql", "text": "SELECT 1"}]);
    let draft = json!({"base": newest(&node), "edits": edits});
    assert_eq!(node.call(&node.token("publisher:trade"), "POST draft/publish", draft).0, 201);
}

fn assert_only_admins_publish(node: &Node) {
    for role in ["publisher", "publisher:trade"] {
        let refused = node.call(&node.token(role), "POST releases/1/rollback", json!({}));
        assert_refused(refused, 403, "not isolated");
    }
    node.ask("POST releases/1/rollback", json!({}));
}

#[test]
fn current_and_former_secret_files_stay_out_of_releases() {
    let node = Node::with_settings("", &[("orders", ORDERS)]);
    let paths = [".env", "jobs/.env.prod", "prod.env", "etl.keytab", "keys/api", "pay.password"];
    // The last two enter a release before anything says that they are secrets.
    change(&node, &paths.map(|path| (path, VALUE)));
    let early = newest(&node);
    let user = "tasks: {a: {shell: 'test ${#KEY} = 13', env: {KEY: {file: ./keys/api}}}}";
    let settings =
        "connections: {pay: {url: 'mysql://a@127.0.0.1:1/b', password: {file: pay.password}}}";
    change(&node, &[("workflows/user.yaml", user), ("landfall.yaml", settings)]);
    eventually_blocking("the workflow", || {
        (node.call(ADMIN, "GET workflows/user", Value::Null).0 == 200).then_some(())
    });
    node.output("trigger user --wait");
    node.output(&format!("rollback {early}"));
    change(&node, &[("workflows/user.yaml", "tasks: {a: {shell: 'true'}}"), ("landfall.yaml", "")]);

    for release in 2..=newest(&node) {
        let diff = node.get(&format!("releases/{release}/diff")).to_string();
        assert!(!diff.contains(VALUE), "{diff}");
        for path in paths {
            assert!(!files(&node, release).contains(&path.to_owned()));
            let read =
                node.call(ADMIN, &format!("GET releases/{release}/file?path={path}"), Value::Null);
            assert_refused(read, 403, "is a secret");
        }
    }
    let draft = |path| json!({"base": newest(&node), "edits": [{"path": path, "text": "-"}]});
    assert_refused(node.call(ADMIN, "POST draft/check", draft("keys/api")), 403, "is a secret");
    node.ask("POST draft/publish", draft("notes.txt"));
    // A task works in a copy of what its release really holds.
    change(&node, &[("workflows/user.yaml", "tasks: {a: {shell: '! grep -r open-sesam[e] .'}}")]);
    node.output("trigger user --wait");
}

#[test]
fn a_tasks_secret_is_refused_as_a_parameter_and_masked_in_the_audit_log() {
    let workflow = "tasks: {a: {shell: 'true', params: {word: a}, env: {KEY: {file: open-key}}}}";
    let node = Node::with(&[("user", workflow)]);
    node.sandbox.write("open-key", VALUE);
    assert_fails(node.run(&format!("trigger user --param word=is-{VALUE}")), 2, "holds one of");
    let audit = node.get("audit").to_string();
    assert!(audit.contains("is-***") && !audit.contains(VALUE), "{audit}");
    assert_eq!(node.get("runs")["items"], json!([]));
}

#[test]
fn a_secret_of_a_channel_or_of_another_task_is_masked_too() {
    let settings = "owners: {ads: {webhook: {url: {file: hook}}}}";
    let user = "tasks: {a: {shell: 'true', params: {word: a}, env: {KEY: {file: open-key}}}}";
    let printer = format!("tasks: {{a: {{shell: 'echo is-{VALUE}'}}}}");
    let mut node = Node::with_settings(settings, &[("user", user), ("printer", &printer)]);
    let hook = "http://127.0.0.1:1/a-secret-path";
    node.sandbox.write("hook", hook);
    node.sandbox.write("open-key", VALUE);
    node.stop();
    node.restart();
    assert_fails(node.run(&format!("trigger user --param word={hook}")), 2, "holds one of");
    assert!(!node.get("audit").to_string().contains(hook));
    node.output("trigger printer --wait");
    assert_eq!(node.output("logs printer/a"), "is-***\n");
    node.output(&format!("alerts silence task={VALUE} --for 1h --comment {VALUE}"));
    assert!(!node.get("silences").to_string().contains(VALUE));
}

#[test]
fn a_project_cannot_name_the_services_own_credentials_as_its_secrets() {
    let sources = [
        "{env: LANDFALL_ADMIN_TOKEN}",
        "{file: .landfall/server.json}",
        "{file: open-link}",
        "{file: /proc/self/environ}",
    ];
    let database = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = database.local_addr().unwrap();
    let (mut settings, mut workflow) = ("connections:".to_owned(), "name: w\ntasks:".to_owned());
    for (at, source) in sources.iter().enumerate() {
        settings +=
            &format!("\n  c{at}: {{url: 'postgres://etl@{address}/a', password: {source}}}");
        workflow += &format!("\n  t{at}: {{sql: {{connection: c{at}, query: SELECT 1}}}}");
    }
    let node = Node::with_settings(&settings, &[("w", &workflow)]);
    std::os::unix::fs::symlink(".landfall/server.json", node.sandbox.path("open-link")).unwrap();
    assert_eq!(node.run("trigger w --wait").status, 1);
    let attempts = node.get("runs/1/attempts")["items"].clone();
    assert_eq!(attempts.as_array().unwrap().len(), sources.len());
    for attempt in attempts.as_array().unwrap() {
        assert!(attempt.to_string().contains("is the service's own"), "{attempt}");
    }
}
