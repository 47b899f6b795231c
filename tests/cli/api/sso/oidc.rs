//! Logins through npm's `oidc-provider`.

use std::collections::HashMap;
use std::io::{BufRead as _, BufReader, Write as _};
use std::process::Stdio;

use landfall_app::access::Trust;
use landfall_testing::eventually_blocking;
use reqwest::Url;
use reqwest::blocking::{Client, Response};
use serde_json::{Value, json};

use super::fixture::*;
use crate::api::node::*;

const CLIENT_SECRET: &str = "a+client/secret=for:tests";

/// An issuer with the accounts `al`, `bo` and `cy`. Only `cy` is in no group that has a role.
struct Issuer {
    name: String,
    http: Client,
}

/// A login that the provider has answered, and that is not finished.
struct Answer {
    cookie: String,
    /// The code and the state.
    body: Value,
}

impl Issuer {
    fn new() -> Self {
        let trust = Trust::ca_file(variable("OIDC_CA_FILE").as_ref()).unwrap();
        let http = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let http = http.tls_backend_preconfigured(trust.into_config()).build().unwrap();
        let issuer = Self { name: unique_name(), http };
        issuer.set(json!({
            "client": {
                "client_id": "landfall",
                "client_secret": CLIENT_SECRET,
                "redirect_uris": [format!("{PUBLIC_URL}/login")],
            },
            "groups": {"al": ["trade", "staff"], "bo": ["admins"], "cy": ["Admins", "guests"]},
        }));
        issuer
    }

    fn set(&self, changes: Value) -> Value {
        let url = format!("{}/{}", variable("OIDC_CONTROL"), self.name);
        self.http.post(url).json(&changes).send().unwrap().json().unwrap()
    }

    fn refresh_tokens(&self) -> Vec<String> {
        serde_json::from_value(self.set(json!({}))["refresh_tokens"].take()).unwrap()
    }

    /// `keys` go under `oidc`.
    fn file(&self, valid_for: &str, keys: &str) -> SsoFile {
        let (url, ca_file) = (self.set(json!({}))["url"].take(), variable("OIDC_CA_FILE"));
        let text = format!(
            "valid_for: {valid_for}\noidc: {{issuer: {url}, ca_file: {ca_file}, client_id: landfall, \
             client_secret: {{file: secret}}, groups: {GROUPS}, {keys}}}"
        );
        SsoFile::new(&text, CLIENT_SECRET)
    }

    /// Logs in at the provider as a browser would, and returns the query of the way back.
    fn authorise(&self, url: &str, account: &str) -> HashMap<String, String> {
        let (mut url, mut jar) = (Url::parse(url).unwrap(), String::new());
        while !url.as_str().starts_with(PUBLIC_URL) {
            let request = match url.path().contains("/interaction/") {
                true => self.http.post(url.clone()).body(format!("account={account}")),
                false => self.http.get(url.clone()),
            };
            let reply = request.header("cookie", &jar).send().unwrap();
            assert!(reply.status().is_redirection(), "{url}: {:?}", reply.text());
            jar = format!("{}; {jar}", cookies(&reply));
            url = url.join(reply.headers()["location"].to_str().unwrap()).unwrap();
        }
        url.query_pairs().into_owned().collect()
    }

    fn answer(&self, node: &Node, account: &str) -> Answer {
        let reply = start(node);
        let (cookie, started) = (cookies(&reply), reply.json::<Value>().unwrap());
        let url = started["url"].as_str().unwrap_or_else(|| panic!("{started}"));
        let query = self.authorise(url, account);
        Answer { cookie, body: json!({"code": query["code"], "state": query["state"]}) }
    }

    fn log_in(&self, node: &Node, account: &str) -> Response {
        self.answer(node, account).finish(node)
    }
}

impl Answer {
    fn finish(&self, node: &Node) -> Response {
        let request = node.request("POST login/oidc/finish").header("cookie", &self.cookie);
        request.json(&self.body).send().unwrap()
    }
}

fn start(node: &Node) -> Response {
    node.request("POST login/oidc/start").json(&json!({})).send().unwrap()
}

#[test]
#[ignore = "needs oidc-provider: run tests/services.sh"]
fn an_answer_that_is_not_for_this_login_is_refused() {
    let issuer = Issuer::new();
    let node = issuer.file("1h", "").serve(&[]);
    for (fault, cause) in [
        ("issuer", "Invalid issuer"),
        ("audience", "Invalid audiences"),
        ("nonce", "Invalid nonce"),
        ("expired", "ID token expired"),
        ("signature", "Signature verification failed"),
        ("unsigned", "Signature verification failed"),
    ] {
        issuer.set(json!({"fault": fault}));
        assert_refused(outcome(issuer.log_in(&node, "al")), 401, cause);
    }
    issuer.set(json!({"fault": "none"}));
    let (own, other) = (issuer.answer(&node, "al"), issuer.answer(&node, "bo"));
    let finish = |cookie: &str, code: &Answer, state: &Answer| {
        let body = json!({"code": code.body["code"], "state": state.body["state"]});
        outcome(Answer { cookie: cookie.to_owned(), body }.finish(&node))
    };
    assert_refused(finish(&own.cookie, &own, &other), 401, "its state is not");
    assert_refused(finish(&own.cookie, &other, &other), 401, "its state is not");
    assert_refused(finish("", &own, &own), 401, "was not started at");
    // PKCE ties a code to the login that asked for it.
    assert_refused(finish(&own.cookie, &other, &own), 401, "its code is wrong");
    assert_refused(outcome(issuer.log_in(&node, "cy")), 403, "none of the groups of `cy`");
    node.wait_for_log("`cy` was refused: none of their groups has a role: `Admins`, `guests`");
    issuer.set(json!({"groups": {"d e": ["staff"]}}));
    assert_refused(outcome(issuer.log_in(&node, "d e")), 403, "`name_claim`");
    assert_eq!(node.get("users")["items"], json!([]));

    assert_eq!(finish(&own.cookie, &own, &own).1["roles"], json!(["viewer", "operator:trade"]));
    assert_refused(finish(&own.cookie, &own, &own), 401, "its code is wrong, used");
    assert_hidden(&node, &[CLIENT_SECRET, own.body["code"].as_str().unwrap()]);
}

#[test]
#[ignore = "needs oidc-provider: run tests/services.sh"]
fn a_name_stays_with_whoever_had_it_first() {
    let issuer = Issuer::new();
    let node = issuer.file("1h", "").serve(&[]);
    add_local_user(&node, "al", "admin");
    assert_refused(outcome(issuer.log_in(&node, "al")), 403, "belongs to another user");
    assert_eq!(issuer.log_in(&node, "bo").status(), 200);
    issuer.set(json!({"groups": {"bo#2": ["staff"]}}));
    assert_refused(outcome(issuer.log_in(&node, "bo#2")), 403, "belongs to another user");
    assert_eq!(log_in(&node, "bo", "").status(), 401);
    assert_eq!(column(&node.get("users")["items"], "roles"), [r#"["admin"]"#; 2]);
    // The provider's admin is no way in while the provider is down.
    assert_refused(node.call(ADMIN, "DELETE users/al", json!(null)), 409, "the last admin");
}

#[test]
#[ignore = "needs oidc-provider: run tests/services.sh"]
fn the_command_line_logs_in_with_a_pasted_code() {
    let issuer = Issuer::new();
    let node = issuer.file("1h", "").serve(&[]);
    let mut command = node.command("login");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut said = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let code = issuer.authorise(said.nth(1).unwrap().trim(), "al").remove("code").unwrap();
    writeln!(child.stdin.take().unwrap(), "{code}").unwrap();
    let token = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    let (_, me) = node.call(token.trim(), "GET me", json!(null));
    assert_eq!((&me["name"], &me["provider"]), (&json!("al"), &json!("oidc")));
    assert_fails(Node::with(&[]).run("login"), 2, "no OpenID Connect provider");
}

#[test]
#[ignore = "needs oidc-provider and PostgreSQL: run tests/services.sh"]
fn nodes_share_logins_and_checks_and_leaving_reaches_sessions_and_tokens() {
    let (issuer, server, name) = (Issuer::new(), variable("POSTGRES_URL"), unique_name());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let create = sqlx::raw_sql(sqlx::AssertSqlSafe(format!("CREATE DATABASE {name}")));
        create.execute(&sqlx::PgPool::connect(&server).await.unwrap()).await.unwrap();
    });
    let database = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
    let file = issuer.file("1h", "");
    let [one, two] = [(); 2].map(|()| file.serve(&["--database", &database]));
    let al = Credentials::of(&one, issuer.answer(&one, "al").finish(&two));
    let bo = Credentials::of(&two, issuer.log_in(&two, "bo"));

    // The provider would revoke a grant if both nodes used its refresh token.
    eventually_blocking("many checks", || (issuer.refresh_tokens().len() > 10).then_some(()));
    assert_eq!(al.roles(&two), ["viewer operator:trade"; 2]);
    assert_eq!(bo.roles(&one), ["admin"; 2]);
    issuer.set(json!({"groups": {"al": ["staff"], "bo": null}}));
    for node in [&one, &two] {
        al.wait_for_roles(node, "viewer");
        bo.wait_for_roles(node, "");
    }
    let tokens = issuer.refresh_tokens();
    let secrets: Vec<_> = tokens.iter().map(String::as_str).chain([CLIENT_SECRET]).collect();
    [&one, &two].into_iter().for_each(|node| assert_hidden(node, &secrets));
    issuer.set(json!({"groups": {"al": []}}));
    al.wait_for_roles(&one, "");
    assert_eq!(column(&one.get("users")["items"], "is_suspended"), ["true"; 2]);
    assert_eq!(issuer.log_in(&two, "al").status(), 403);
    issuer.set(json!({"groups": {"bo": ["admins"]}}));
    assert_eq!(issuer.log_in(&two, "bo").status(), 200);
    assert_eq!(bo.roles(&one), ["", "admin"]);
}

#[test]
#[ignore = "needs oidc-provider: run tests/services.sh"]
fn a_changed_file_applies_at_startup_and_a_wrong_groups_claim_loses_no_token() {
    let issuer = Issuer::new();
    let rare = "2h\ncheck_every: 1h";
    let (right, wrong) = (issuer.file(rare, ""), issuer.file(rare, "groups_claim: teams"));
    let mut node = right.serve(&[]);
    let al = Credentials::of(&node, issuer.log_in(&node, "al"));
    wrong.restart(&mut node);
    wait_for_actions(&node, "oidc", &["suspend_user"]);
    node.wait_for_log("user `al` was suspended: the claim `teams` is missing");
    assert_eq!(al.roles(&node), ["", ""]);
    right.restart(&mut node);
    wait_for_actions(&node, "oidc", &["suspend_user", "restore_user"]);
    assert_eq!(al.roles(&node), ["", "viewer operator:trade"]);

    issuer.set(json!({"fault": "down"}));
    let brief = issuer.file("2s", "");
    brief.restart(&mut node);
    wait_for_actions(&node, "oidc", &["suspend_user", "restore_user", "suspend_user"]);
    assert_eq!(al.roles(&node), ["", ""]);
}

#[test]
#[ignore = "needs oidc-provider: run tests/services.sh"]
fn two_tabs_can_each_finish_their_login() {
    let issuer = Issuer::new();
    let node = issuer.file("1h", "").serve(&[]);
    let first = issuer.answer(&node, "al");
    let request = node.request("POST login/oidc/start").header("cookie", &first.cookie);
    let reply = request.json(&json!({})).send().unwrap();
    let (cookie, started) = (cookies(&reply), reply.json::<Value>().unwrap());
    assert_ne!(started["state"], first.body["state"]);
    let code = issuer.authorise(started["url"].as_str().unwrap(), "al").remove("code");
    let second = json!({"code": code, "state": started["state"]});
    for body in [first.body, second] {
        let reply = Answer { cookie: cookie.clone(), body }.finish(&node);
        assert_eq!(reply.status(), 200);
        assert!(!cookies(&reply).contains("landfall_login"));
    }
}

#[test]
#[ignore = "needs oidc-provider: run tests/services.sh"]
fn an_outage_suspends_users_only_after_their_time_and_only_while_it_lasts() {
    let issuer = Issuer::new();
    issuer.set(json!({"fault": "down"}));
    let node = issuer.file("10s", "").serve(&[]);
    add_local_user(&node, "root", "admin");
    assert_refused(outcome(start(&node)), 503, "the identity provider is unavailable");
    assert_eq!(log_in(&node, "root", PASSWORD).status(), 200);

    issuer.set(json!({"fault": "none"}));
    let al = Credentials::of(&node, issuer.log_in(&node, "al"));
    issuer.set(json!({"fault": "down"}));
    node.wait_for_log("oidc users cannot be checked");
    assert_eq!(al.roles(&node), ["viewer operator:trade"; 2]);
    al.wait_for_roles(&node, "");
    issuer.set(json!({"fault": "none"}));
    al.wait_for_roles(&node, "viewer operator:trade");
}

#[test]
#[ignore = "needs oidc-provider: run tests/services.sh"]
fn without_a_refresh_token_access_lasts_only_until_the_next_login_is_due() {
    let issuer = Issuer::new();
    let node = issuer.file("5s", "scopes: [profile, groups]").serve(&[]);
    let al = Credentials::of(&node, issuer.log_in(&node, "al"));
    node.wait_for_log("gave no refresh token for `al`");
    al.wait_for_roles(&node, "");
    assert_eq!(issuer.log_in(&node, "al").status(), 200);
    assert_eq!(al.roles(&node), ["viewer operator:trade"; 2]);
}
