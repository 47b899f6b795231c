//! What the tests of both providers share: a service with `--sso`, and its users' credentials.

use landfall_testing::eventually_blocking;
use reqwest::blocking::Response;
use serde_json::{Value, json};

use crate::api::node::*;
use crate::sandbox::Sandbox;

pub const PASSWORD: &str = "a password for tests";
pub const PUBLIC_URL: &str = "https://landfall.example/tools";
pub const GROUPS: &str = "{admins: [admin], trade: ['operator:trade'], staff: [viewer]}";

/// A folder outside the project, with `sso.yaml` and the secret that it names.
pub struct SsoFile(pub Sandbox);

impl SsoFile {
    pub fn new(text: &str, secret: &str) -> Self {
        let interval = if text.contains("check_every") { "" } else { "check_every: 1s\n" };
        Self(Sandbox::with(&[("sso.yaml", &format!("{interval}{text}")), ("secret", secret)]))
    }

    /// Restarts a node with this file.
    pub fn restart(&self, node: &mut Node) {
        node.stop();
        node.restart_with(&["--sso", &self.path(), "--public-url", PUBLIC_URL]);
    }

    pub fn serve(&self, options: &[&str]) -> Node {
        let path = self.path();
        let own = ["--sso", &path, "--public-url", PUBLIC_URL];
        Node::with_options(&[("orders", ORDERS)], &[&own, options].concat())
    }

    pub fn path(&self) -> String {
        self.0.path("sso.yaml").to_str().unwrap().to_owned()
    }
}

/// A user's session, and a token that they made with it.
pub struct Credentials {
    cookie: String,
    token: String,
}

impl Credentials {
    pub fn of(node: &Node, login: Response) -> Self {
        let (cookie, identity) = (cookies(&login), login.json::<Value>().unwrap());
        let csrf_token = identity["csrf_token"].as_str().unwrap_or_else(|| panic!("{identity}"));
        let request = node.request("POST tokens").header("cookie", &cookie);
        let request = request.header("x-csrf-token", csrf_token).json(&json!({"name": "own"}));
        Self { token: answer(request).1["secret"].as_str().unwrap().to_owned(), cookie }
    }

    /// The roles of the session and of the token, each empty if it is refused.
    pub fn roles(&self, node: &Node) -> [String; 2] {
        let me = || node.request("GET me");
        [me().header("cookie", &self.cookie), me().bearer_auth(&self.token)].map(|request| {
            let (status, reply) = answer(request);
            assert!(matches!(status, 200 | 401), "{reply}");
            let roles = reply["roles"].as_array().into_iter().flatten();
            roles.map(|role| role.as_str().unwrap()).collect::<Vec<_>>().join(" ")
        })
    }

    pub fn wait_for_roles(&self, node: &Node, roles: &str) {
        let what = format!("the roles `{roles}`");
        eventually_blocking(&what, || (self.roles(node) == [roles, roles]).then_some(()));
    }

    pub fn call(&self, node: &Node, line: &str, body: Value) -> (u16, Value) {
        node.call(&self.token, line, body)
    }
}

/// The cookies that a reply sets, as a `Cookie` header.
pub fn cookies(reply: &Response) -> String {
    let lines = reply.headers().get_all("set-cookie").iter();
    let pairs = lines.map(|line| line.to_str().unwrap().split(';').next().unwrap());
    pairs.collect::<Vec<_>>().join("; ")
}

pub fn log_in(node: &Node, user: &str, password: &str) -> Response {
    node.request("POST login").json(&json!({"user": user, "password": password})).send().unwrap()
}

pub fn add_local_user(node: &Node, name: &str, role: &str) {
    node.ask("POST users", json!({"name": name, "password": PASSWORD, "roles": [role]}));
}

pub fn outcome(reply: Response) -> (u16, Value) {
    (reply.status().as_u16(), reply.json().unwrap())
}

pub fn assert_hidden(node: &Node, secrets: &[&str]) {
    let replies = ["audit?limit=1000", "users", "groups", "tokens"].map(|path| node.get(path));
    let shown = format!("{} {replies:?}", node.log());
    for secret in secrets {
        assert!(!shown.contains(secret), "{secret} is in {shown}");
    }
}

/// Waits until the audit log has just these actions by the provider, oldest first.
pub fn wait_for_actions(node: &Node, provider: &str, actions: &[&str]) {
    eventually_blocking(&format!("the actions {actions:?}"), || {
        let found = column(&node.get(&format!("audit?actor=@{provider}"))["items"], "action");
        found.iter().rev().eq(actions).then_some(())
    });
}

pub fn variable(name: &str) -> String {
    std::env::var(format!("LANDFALL_TEST_{name}")).unwrap()
}

/// A name that no other test uses on a shared server.
pub fn unique_name() -> String {
    format!("t{}", getrandom::u64().unwrap())
}
