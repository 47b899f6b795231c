//! Users, sessions, tokens, roles and the audit log.

use serde_json::{Value, json};

use super::node::*;

const PASSWORD: &str = "correct hörse battery";

fn add_user(node: &Node, roles: &str) {
    let ran = run_with_input(
        &mut node.command(&format!("users add ana {roles}")),
        &format!("{PASSWORD}\r\n"),
    );
    assert_eq!(ran.status, 0, "{ran:?}");
}

fn log_in(node: &Node, user: &str, password: &str) -> reqwest::blocking::RequestBuilder {
    node.request("POST login").json(&json!({"user": user, "password": password}))
}

/// Everything that the service has written, as text.
fn on_disk(node: &Node) -> String {
    let files = ["landfall.db", "landfall.db-wal"].map(|name| format!(".landfall/{name}"));
    let bytes = files.map(|file| std::fs::read(node.sandbox.path(file)).unwrap()).concat();
    String::from_utf8_lossy(&bytes).into_owned() + &node.log()
}

#[test]
fn a_session_changes_things_only_with_its_csrf_token_and_until_it_logs_out() {
    let node = Node::with(&[("orders", ORDERS)]);
    add_user(&node, "--role operator");
    let form = json!({"user": "ana", "password": PASSWORD}).to_string();
    assert_refused(answer(node.request("POST login").body(form)), 400, "Content-Type");
    let reply = log_in(&node, "ana", PASSWORD).header("X-Forwarded-Proto", "https").send().unwrap();
    let set = reply.headers()["set-cookie"].to_str().unwrap().to_owned();
    assert!(set.ends_with("HttpOnly; SameSite=Lax; Secure; Path=/; Max-Age=43200"), "{set}");
    let cookie = set.split(';').next().unwrap();
    let csrf = reply.json::<Value>().unwrap()["csrf_token"].as_str().unwrap().to_owned();
    let session = |line| node.request(line).header("Cookie", format!("theme=dark; {cookie}"));

    assert_eq!(answer(session("GET me")).1["roles"], json!(["operator"]));
    let pause = || session("POST workflows/orders/pause");
    assert_refused(answer(pause()), 403, "X-CSRF-Token");
    assert_refused(answer(pause().header("X-CSRF-Token", "0".repeat(64))), 403, "X-CSRF-Token");
    assert_eq!(answer(pause().header("X-CSRF-Token", &csrf)).1["paused_by"], "ana");
    let secret = cookie.split_once('=').unwrap().1;
    assert_eq!(node.call(secret, "GET me", Value::Null).0, 401);
    let written = on_disk(&node);
    assert!(written.contains("$argon2id$"));
    assert!(!written.contains(PASSWORD) && !written.contains(secret));
    assert_eq!(answer(session("POST logout").header("X-CSRF-Token", &csrf)).0, 204);
    assert_refused(answer(session("GET me")), 401, "log in again");
}

#[test]
fn five_failed_logins_lock_out_even_across_a_restart() {
    let mut node = Node::with(&[]);
    add_user(&node, "--role viewer");
    assert_refused(answer(log_in(&node, PASSWORD, "ana")), 401, "user name or password is wrong");
    for _ in 0..5 {
        assert_refused(
            answer(log_in(&node, "ana", "guess")),
            401,
            "user name or password is wrong",
        );
    }
    node.crash();
    node.restart();
    let response = log_in(&node, "ana", PASSWORD).send().unwrap();
    assert_eq!(response.status(), 429);
    assert!(response.headers()["retry-after"].to_str().unwrap().parse::<u32>().unwrap() <= 900);
    let logins = node.json("audit --action log_in --refused --actor ana");
    assert_eq!(column(&logins, "status"), ["429", "401", "401", "401", "401", "401"]);
    assert!(!on_disk(&node).contains(PASSWORD));
    assert_eq!(
        run_with_input(&mut node.command("users password ana"), "another password\n").status,
        0
    );
    assert_eq!(answer(log_in(&node, "ana", "another password")).0, 200);
}

#[test]
fn a_token_never_has_more_roles_than_its_user() {
    let node = Node::with(&[("orders", ORDERS)]);
    add_user(&node, "--role operator --role publisher:ads");
    let escalation = run_with_input(&mut node.command("login ana --role admin"), PASSWORD);
    assert_fails(escalation, 1, "`ana` does not have the role admin");
    let token = run_with_input(&mut node.command("login ana"), PASSWORD).stdout;
    let as_ana =
        |line, input| run_with_input(node.command(line).env("LANDFALL_TOKEN", &token), input);
    assert_eq!(as_ana("whoami", "").stdout, "ana: operator, publisher:ads\n");
    assert_fails(as_ana("tokens create heir", ""), 1, "needs the role admin");
    assert_fails(as_ana("users password ana", "not the one\nsomething new\n"), 1, "is wrong");
    let change = json!({"password": "something new"});
    assert_refused(node.call(token.trim(), "PUT users/bo/password", change), 403, "another user");
    let others = node.json("tokens create ci")["id"].as_str().unwrap().to_owned();
    assert!(!as_ana("tokens", "").stdout.contains(&others));
    assert_eq!(node.call(token.trim(), &format!("DELETE tokens/{others}"), Value::Null).0, 403);

    node.output("users roles ana operator:ads");
    assert_eq!(as_ana("whoami", "").stdout, "ana: operator:ads\n");
    node.output("users roles ana admin");
    assert_fails(as_ana("users", ""), 1, "needs the role admin");
    assert_fails(node.run("users remove ana"), 1, "the last admin");
    assert_fails(node.run("users roles ana viewer"), 1, "the last admin");
    node.ask("POST users", json!({"name": "bo", "password": PASSWORD, "roles": ["admin"]}));
    node.output("users remove ana");
    assert_fails(as_ana("status", ""), 1, "the token is not known");
}

#[test]
fn a_token_cannot_revoke_one_with_more_roles() {
    let node = Node::with(&[]);
    add_user(&node, "--role admin");
    let [viewer, admin] = ["viewer", "admin"]
        .map(|role| node.ask("POST tokens", json!({"name": role, "user": "ana", "roles": [role]})));
    let revoke = |by: &Value, token: &Value| {
        let line = format!("DELETE tokens/{}", token["id"].as_str().unwrap());
        node.call(by["secret"].as_str().unwrap(), &line, Value::Null)
    };
    assert_refused(revoke(&viewer, &admin), 403, "needs the role admin");
    assert_eq!(revoke(&admin, &viewer).0, 200);
}

#[test]
fn behind_a_proxy_only_the_failing_client_is_locked_out() {
    let node = Node::with(&[]);
    add_user(&node, "--role viewer");
    let from = |address: &str, user: &str, password| {
        answer(log_in(&node, user, password).header("X-Forwarded-For", address)).0
    };
    // Written to the store, since hashing a hundred guesses would take long.
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let location = landfall_store::Location::of(&node.sandbox.path(""), None).unwrap();
        let store = landfall_store::Store::open(&location).await.unwrap();
        for address in ["203.0.113.9", "127.0.0.1"].repeat(50) {
            let (name_digest, address) = ("someone".to_owned(), address.to_owned());
            let failure =
                landfall_store::LoginFailure { name_digest, address, at: landfall_engine::now() };
            store.add_login_failure(&failure).await.unwrap();
        }
    });
    assert_eq!(from("198.51.100.1, 203.0.113.9", "ana", PASSWORD), 429);
    assert_eq!(from("198.51.100.1", "ana", PASSWORD), 200);
    // This proxy does not forward the client's address.
    assert_eq!([from("", "ana", PASSWORD), from("", "bo", "guess")], [200, 429]);
    assert_eq!([from("", "ana", "guess"), from("", "ana", PASSWORD)], [429, 429]);
}

#[test]
fn the_audit_log_names_the_token_and_tells_a_preview_from_a_change() {
    let node = Node::with(&[("orders", ORDERS)]);
    node.output("trigger orders --wait");
    let token = node.ask("POST tokens", json!({"name": "bot", "roles": ["operator"]}));
    for dry_run in [true, false] {
        node.call(
            token["secret"].as_str().unwrap(),
            "POST clear",
            json!({"run": 1, "dry_run": dry_run}),
        );
    }
    assert_eq!(column(&node.json("audit --actor token:bot"), "is_preview"), ["false", "true"]);
    let (_, page) = answer(node.request("GET /access/audit?actor=token:bot").bearer_auth(ADMIN));
    for shown in [&node.output("audit --actor token:bot"), page.as_str().unwrap()] {
        assert!(
            shown.contains(token["id"].as_str().unwrap()) && shown.contains("a preview"),
            "{shown}"
        );
    }
}

#[test]
fn a_token_ends_when_it_expires_or_is_revoked() {
    let node = Node::with(&[]);
    let [brief, lasting] = ["1ms", "never"].map(|life| {
        let token = node.json(&format!("tokens create t{life} --expires-in {life}"));
        ["id", "secret"].map(|key| token[key].as_str().unwrap().to_owned())
    });
    let me = |[_, secret]: &[String; 2]| node.call(secret, "GET me", Value::Null);
    assert_refused(me(&brief), 401, "has expired");
    assert_eq!(me(&lasting).1["roles"], json!(["viewer"]));
    node.output(&format!("tokens revoke {}", lasting[0]));
    assert_refused(me(&lasting), 401, "has been revoked");
    assert_eq!(column(&node.json("tokens"), "state"), ["expired", "revoked"]);
    assert!(!(on_disk(&node) + &node.get("tokens").to_string()).contains(&lasting[1]));
    assert_fails(node.run("tokens create t --expires-in 30"), 2, "`30` has no unit");
}

#[test]
fn a_bad_user_is_refused_without_quoting_the_password() {
    let node = Node::with(&[]);
    for (name, password, role, text) in [
        ("ana", json!("too short"), "viewer", "from 10 to 1,000 characters"),
        ("ana", json!(987_654_321_012_u64), "viewer", "a password must be a string"),
        ("@local", json!(PASSWORD), "viewer", "name: use"),
        ("token:ci", json!(PASSWORD), "viewer", "name: use"),
        ("ana", json!(PASSWORD), "root", "`root` is not a role"),
    ] {
        let user = json!({"name": name, "password": password, "roles": [role]});
        assert_refused(node.call(ADMIN, "POST users", user), 400, text);
    }
    let written = on_disk(&node);
    assert!(!written.contains("987654321012") && !written.contains(PASSWORD));
    assert_eq!(node.json("users"), json!([]));
}

fn operators_act_for_their_owners_and_all_is_audited(options: &[&str]) {
    let clicks = "name: clicks\nowner: ads\ntasks: {count: {shell: 'true'}}";
    let node = Node::with_options(&[("orders", ORDERS), ("clicks", clicks)], options);
    let roles = json!(["operator:trade", "publisher:ads"]);
    let token = node.ask("POST tokens", json!({"name": "bot", "roles": roles}));
    let call = |line, body| node.call(token["secret"].as_str().unwrap(), line, body);
    assert_eq!(call("POST workflows/orders/runs", json!({"ds": "2026-01-05"})).0, 201);
    assert_refused(call("POST workflows/clicks/runs", json!({})), 403, "may not act for `ads`");
    assert_eq!(call("GET workflows/clicks", Value::Null).0, 200);
    assert_eq!(call("GET audit", Value::Null).0, 403);
    assert_eq!(answer(node.request("GET runs")).0, 401);

    let audit = node.json("audit --since 1h");
    let actions = ["list_runs", "list_audit", "trigger_run", "trigger_run", "create_token"];
    assert_eq!(column(&audit, "action"), actions);
    assert_eq!(column(&audit, "actor"), ["null", "token:bot", "token:bot", "token:bot", "@admin"]);
    assert_eq!(column(&audit, "status"), ["401", "403", "403", "201", "201"]);
    let expected = [&json!(r#"{"ds":"2026-01-05"}"#), &json!("run 1"), &token["id"]];
    assert_eq!(["request", "detail", "token"].map(|key| &audit[3][key]), expected);
    assert!(node.output("audit").contains("may not act for `ads`"));
}

#[test]
fn owners_and_audit_on_sqlite() {
    operators_act_for_their_owners_and_all_is_audited(&[]);
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
fn owners_and_audit_on_postgres() {
    let server = std::env::var("LANDFALL_TEST_POSTGRES_URL").expect("a PostgreSQL server");
    let name = format!("api_{}", std::process::id());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let pool = sqlx::PgPool::connect(&server).await.unwrap();
        let create = sqlx::AssertSqlSafe(format!("CREATE DATABASE {name}"));
        sqlx::raw_sql(create).execute(&pool).await.unwrap();
    });
    let url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
    operators_act_for_their_owners_and_all_is_audited(&["--database", &url]);
}
