//! HTTPS in `serve`: trust, renewal, and the refusal to serve a network in the clear.

use std::ffi::OsStr;
use std::io::Write as _;
use std::net::TcpStream;
use std::os::unix::ffi::OsStrExt as _;
use std::process::Command;
use std::time::Duration;

use reqwest::blocking::Client;
use serde_json::json;

use super::node::*;
use crate::sandbox::{Ran, Sandbox};

const PASSWORD: &str = "a password for tests";
const LOOPBACK: &str = "IP:127.0.0.1";

/// A folder with a private authority, `ca.pem`, and the certificates that it has issued.
struct Authority(Sandbox);

impl Authority {
    fn new() -> Self {
        let authority = Self(Sandbox::with(&[]));
        authority.request("ca", "");
        authority
    }

    /// Writes `NAME.pem` and `NAME.key`. With no `options`, the certificate signs itself.
    fn request(&self, name: &str, options: &str) {
        let line = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
             -subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
        );
        let mut openssl = Command::new("openssl");
        let ran = Ran::of(openssl.args(line.split_whitespace()).current_dir(self.0.path("")));
        assert_eq!(ran.status, 0, "{ran:?}");
    }

    fn issue(&self, name: &str, host: &str) {
        let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
        self.request(name, &format!("{signed} -addext subjectAltName={host}"));
    }

    fn path(&self, name: &str) -> String {
        self.0.path(name).to_str().unwrap().to_owned()
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path(name)).unwrap()
    }

    fn serve(&self, name: &str) -> Node {
        let [chain, key] = ["pem", "key"].map(|ending| self.path(&format!("{name}.{ending}")));
        Node::with_options(&[("orders", ORDERS)], &["--tls-cert", &chain, "--tls-key", &key])
    }

    /// Its timeout is shorter than the one that the service gives a handshake.
    fn client(&self) -> Client {
        let root = reqwest::Certificate::from_pem(&self.read("ca.pem")).unwrap();
        let client = Client::builder().no_proxy().tls_certs_only([root]).tls_info(true);
        client.timeout(Duration::from_secs(9)).build().unwrap()
    }

    /// The certificate that a new connection gets.
    fn served_by(&self, node: &Node) -> Vec<u8> {
        let reply = self.client().get(format!("{}/healthz", node.url)).send().unwrap();
        let info = reply.extensions().get::<reqwest::tls::TlsInfo>().unwrap();
        info.peer_certificate().unwrap().to_vec()
    }
}

/// Runs `landfall login` as on another machine, where there is no node file.
fn log_in_remotely(node: &Node, options: &[&str]) -> Ran {
    let elsewhere = Sandbox::with(&[]);
    let mut command = elsewhere.command(&["login", "al", "--url", &node.url]);
    run_with_input(command.args(options).env("no_proxy", "127.0.0.1"), PASSWORD)
}

fn add_user(node: &Node) {
    let added = run_with_input(&mut node.command("users add al"), PASSWORD);
    assert_eq!(added.status, 0, "{added:?}");
}

#[test]
fn https_has_secure_cookies_and_is_not_held_up_by_slow_handshakes() {
    let authority = Authority::new();
    authority.issue("site", LOOPBACK);
    let node = authority.serve("site");
    let address = node.url.strip_prefix("https://").unwrap();
    add_user(&node);

    let mut stalled: Vec<_> = (0..20).map(|_| TcpStream::connect(address).unwrap()).collect();
    stalled[..10].iter_mut().for_each(|socket| socket.write_all(&[0x16, 3, 1]).unwrap());
    let login = authority.client().post(format!("{}/api/v1/login", node.url));
    let reply = login.json(&json!({"user": "al", "password": PASSWORD})).send().unwrap();
    assert!(reply.headers()["set-cookie"].to_str().unwrap().contains("; Secure"));

    assert_fails(log_in_remotely(&node, &[]), 1, "give --ca-file");
    let trusting = log_in_remotely(&node, &["--ca-file", &authority.path("ca.pem")]);
    assert!(trusting.stdout.starts_with("lf_"), "{trusting:?}");
    let other = Authority::new();
    assert_fails(log_in_remotely(&node, &["--ca-file", &other.path("ca.pem")]), 1, "certificate");
    assert_fails(
        log_in_remotely(&node, &["--ca-file", &other.path("ca.key")]),
        2,
        "no certificate",
    );
    let mut plain = node.command(&format!("login al --url http://{address}"));
    assert_fails(run_with_input(&mut plain, PASSWORD), 2, "this port serves HTTPS");
}

#[test]
fn local_commands_trust_the_nodes_certificate_whatever_it_names() {
    let authority = Authority::new();
    authority.issue("site", "DNS:landfall.example");
    let node = authority.serve("site");
    add_user(&node);
    let login = run_with_input(&mut node.command("login al"), PASSWORD);
    assert!(login.stdout.starts_with("lf_"), "{login:?}");
    let by_authority = log_in_remotely(&node, &["--ca-file", &authority.path("ca.pem")]);
    assert_fails(by_authority, 1, "not valid for name");

    authority.request("own", "");
    let node = authority.serve("own");
    add_user(&node);
    assert_eq!(log_in_remotely(&node, &["--ca-file", &authority.path("own.pem")]).status, 0);
}

#[test]
fn pem_files_may_begin_with_a_byte_order_mark() {
    let authority = Authority::new();
    authority.issue("site", LOOPBACK);
    for name in ["site.pem", "site.key", "ca.pem"] {
        let marked = ["\u{feff}".as_bytes(), &authority.read(name)[..]].concat();
        std::fs::write(authority.path(name), marked).unwrap();
    }
    let node = authority.serve("site");
    add_user(&node);
    assert_eq!(log_in_remotely(&node, &["--ca-file", &authority.path("ca.pem")]).status, 0);
}

#[test]
fn a_renewed_certificate_is_served_once_it_is_whole_and_matches_its_key() {
    let authority = Authority::new();
    authority.issue("site", LOOPBACK);
    authority.issue("next", LOOPBACK);
    let node = authority.serve("site");
    let first = authority.served_by(&node);

    let renewed = authority.read("next.pem");
    authority.0.write("site.pem", &renewed[..renewed.len() / 2]);
    node.wait_for_log("site.pem holds no whole certificate");
    assert_eq!(authority.served_by(&node), first);
    authority.0.write("site.pem", &renewed);
    node.wait_for_log("site.key is not that of the certificate");
    assert_eq!(authority.served_by(&node), first);

    authority.0.write("site.key", authority.read("next.key"));
    node.wait_for_log("serving the new certificate");
    assert_ne!(authority.served_by(&node), first);
    assert_eq!(node.output("whoami"), "@local: admin\n");
}

#[test]
fn a_key_in_the_projects_folder_reaches_no_release_and_no_task() {
    let authority = Authority::new();
    authority.issue("site", LOOPBACK);
    let reader = "name: reader\ntasks: {read: {shell: 'cat $HERE/site.key site.key || true'}}";
    let mut node = Node::with(&[("reader", reader)]);
    node.crash();
    ["site.pem", "site.key"].iter().for_each(|name| node.sandbox.write(name, authority.read(name)));
    node.restart_with(&["--tls-cert", "site.pem", "--tls-key", "site.key"]);
    for _ in ["the first key", "a renewed one"] {
        node.output("trigger reader --wait");
        assert_eq!(node.output("logs reader/read"), "cat: site.key: No such file or directory\n");
        node.sandbox.write(".next.key", authority.read("site.key"));
        std::fs::rename(node.sandbox.path(".next.key"), node.sandbox.path("site.key")).unwrap();
    }
}

#[test]
fn an_unusable_certificate_stops_the_start() {
    let authority = Authority::new();
    authority.issue("site", LOOPBACK);
    for (options, cause) in [
        ("--tls-cert site.pem", "--tls-key"),
        ("--tls-cert none.pem --tls-key site.key", "cannot read none.pem"),
        ("--tls-cert site.key --tls-key site.pem", "site.key holds no whole certificate"),
        ("--tls-cert site.pem --tls-key ca.key", "ca.key is not that of the certificate"),
    ] {
        let line = format!("serve --listen 127.0.0.1:0 {options}");
        assert_fails(authority.0.run(&line.split(' ').collect::<Vec<_>>()), 2, cause);
    }
}

/// An admin token that is not text stops `serve` between this check and the bind. So nothing is
/// bound here, even where the check passes.
#[test]
fn plain_http_beyond_loopback_must_be_asked_for() {
    let sandbox = Sandbox::with(&[]);
    let run = |line: &str| {
        let mut command = sandbox.command(&line.split(' ').collect::<Vec<_>>());
        Ran::of(command.env("LANDFALL_ADMIN_TOKEN", OsStr::from_bytes(b"\xff")))
    };
    for line in ["serve --listen 0.0.0.0:0", "serve --listen [::]:0", "demo d --listen 0.0.0.0:0"] {
        assert_fails(run(line), 2, "give --tls-cert and --tls-key, or --allow-http");
    }
    assert!(!sandbox.path("d").exists());
    for options in ["0.0.0.0:0 --allow-http", "0.0.0.0:0 --tls-cert a --tls-key b", "127.0.0.1:0"] {
        assert_fails(run(&format!("serve --listen {options}")), 2, "is not text");
    }
}
