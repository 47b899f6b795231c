//! Connecting to databases as they are commonly set up: behind a pooler, or with other TLS.

use std::io::{Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use serde_json::json;

use super::series::connect_limited_user;
use super::sql::Databases;
use super::wait_until;
use crate::sandbox::Sandbox;

struct PgBouncer {
    process: Child,
    url: String,
}

impl PgBouncer {
    /// Starts PgBouncer in front of the test's database.
    async fn start(databases: &Databases, settings: &str) -> Self {
        let sandbox = &databases.worker.sandbox;
        let server = reqwest::Url::parse(&databases.connections["postgres"].url).unwrap();
        let password = std::fs::read_to_string(sandbox.path("postgres")).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let user = if nix::unistd::Uid::effective().is_root() { "user = nobody" } else { "" };
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={} user=landfall password={password}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = any\n{user}\n{settings}\n",
            server.port().unwrap()
        );
        let file = format!("pgbouncer-{port}.ini");
        sandbox.write(&file, settings);
        let mut command = Command::new("pgbouncer");
        let process = command.arg(sandbox.path(file)).stderr(Stdio::null()).spawn().unwrap();
        let pooler =
            Self { process, url: format!("postgres://landfall@127.0.0.1:{port}{}", server.path()) };
        wait_until(async || TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        pooler
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn tasks_pass_through_pgbouncer_and_the_service_says_what_it_needs() {
    let mut databases = Databases::open(&["postgres"]).await;
    let plain = PgBouncer::start(&databases, "").await;
    databases.connect("pooled", json!({"url": plain.url}));
    assert_eq!(databases.rows("pooled", "SELECT 0.1::float8 + 0.2").await, ["0.30000000000000004"]);

    let sandbox = Sandbox::with(&[
        ("landfall.yaml", ""),
        ("workflows/a.yaml", "tasks: {a: {shell: 'true'}}"),
    ]);
    let open = async |url: &str| {
        let location = landfall_store::Location::of(&sandbox.path(""), Some(url)).unwrap();
        landfall_store::Store::open(&location).await
    };
    let error = open(&plain.url).await.err().unwrap().to_string();
    assert!(error.contains("ignore_startup_parameters = extra_float_digits"), "{error}");
    let lenient =
        PgBouncer::start(&databases, "ignore_startup_parameters = extra_float_digits").await;
    assert!(open(&lenient.url).await.unwrap().running_attempts().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_demand_for_channel_binding_is_never_ignored() {
    let url = "postgres://etl@127.0.0.1:1/mart?sslmode=require&channel_binding=require";
    let mut databases = Databases::open(&[]).await;
    databases.connect("mart", json!({"url": url}));
    let task = json!({"sql": {"connection": "mart", "query": "SELECT 1"}});
    databases.expect_failure(&task, "`sslmode=verify-full`").await;

    let location = |url: &str| landfall_store::Location::of("".as_ref(), Some(url));
    assert!(location(url).err().unwrap().to_string().contains("`sslmode=verify-full`"));
    assert!(location(&url.replace("sslmode=require", "sslmode=verify-full")).is_ok());
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_login_that_mysql_has_not_cached_needs_no_tls() {
    let mut databases = Databases::open(&["mysql"]).await;
    connect_limited_user(&mut databases, "mysql", &["SELECT ON *.*"]).await;
    databases.connections.get_mut("limited").unwrap().url += "?ssl-mode=disabled";
    assert_eq!(databases.rows("limited", "SELECT 1").await, ["1"]);
}

#[tokio::test]
async fn a_mysql_server_with_old_ciphers_gets_advice() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("mysql://etl@{}/shop", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        // The greeting of 5.7 with every capability, then TLS's alert `handshake_failure`.
        let greeting = b"\x0a5.7.44\0\x01\0\0\0abcdefgh\0\xff\xff\x21\x02\0\xff\x81\x15\
            \0\0\0\0\0\0\0\0\0\0abcdefghijkl\0mysql_native_password\0";
        socket.write_all(&[&[greeting.len() as u8, 0, 0, 0], &greeting[..]].concat()).unwrap();
        socket.read_exact(&mut [0; 36 + 5]).unwrap();
        socket.write_all(b"\x15\x03\x03\0\x02\x02\x28").unwrap();
        let _ = socket.read_to_end(&mut Vec::new());
    });
    let mut databases = Databases::open(&[]).await;
    databases.connect("shop", json!({"url": url}));
    let task = json!({"sql": {"connection": "shop", "query": "SELECT 1"}});
    databases.expect_failure(&task, "`ssl-mode=disabled`").await;
    server.join().unwrap();
}
