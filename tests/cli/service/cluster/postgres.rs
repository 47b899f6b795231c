//! A private PostgreSQL server, for restart and TLS tests.

use std::net::TcpListener;
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use landfall_testing::eventually;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};
use tempfile::TempDir;

use crate::service::process::processes_with;

pub struct Postgres {
    pub url: String,
    port: u16,
    folder: TempDir,
    server: Option<Child>,
}

impl Postgres {
    fn in_new_folder() -> Self {
        static COUNT: AtomicU16 = AtomicU16::new(0);
        let folder = tempfile::tempdir().unwrap();
        if let Some(user) = unprivileged() {
            nix::unistd::chown(folder.path(), Some(user.uid), Some(user.gid)).unwrap();
        }
        // Stay below the ephemeral port range, so that no client takes the port during a restart.
        let first = 10_000
            + (std::process::id() % 90 * 100) as u16
            + 5 * COUNT.fetch_add(1, Ordering::Relaxed);
        let port = (first..).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap();
        let url = format!("postgres://landfall@127.0.0.1:{port}/postgres");
        Self { url, port, folder, server: None }
    }

    pub async fn start(is_tls_only: bool) -> Self {
        let mut postgres = Self::in_new_folder();
        let port = postgres.port;
        postgres
            .run(program("initdb"), "-D data -U landfall -A trust -E UTF8 --no-locale --no-sync");
        let mut settings =
            format!("listen_addresses='127.0.0.1'\nport={port}\nunix_socket_directories=''\n");
        if is_tls_only {
            for name in ["data/server", "stranger"] {
                let request = format!(
                    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
                     -subj /CN=postgres -addext subjectAltName=IP:127.0.0.1 \
                     -addext basicConstraints=critical,CA:FALSE -keyout {name}.key -out {name}.crt"
                );
                postgres.run("openssl".into(), &request);
            }
            std::fs::write(postgres.path("data/pg_hba.conf"), "hostssl all all 127.0.0.1/32 trust")
                .unwrap();
            settings += "ssl=on\n";
        }
        std::fs::write(postgres.path("data/postgresql.auto.conf"), settings).unwrap();
        postgres.restart().await;
        postgres
    }

    /// A streaming replica.
    pub async fn start_standby(&self) -> Self {
        let mut standby = Self::in_new_folder();
        let copy =
            format!("-D data -h 127.0.0.1 -p {} -U landfall -R -c fast --no-sync", self.port);
        standby.run(program("pg_basebackup"), &copy);
        let file = standby.path("data/postgresql.auto.conf");
        let settings = std::fs::read_to_string(&file).unwrap();
        std::fs::write(file, format!("{settings}\nport={}\n", standby.port)).unwrap();
        standby.restart().await;
        standby
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Simulates a crash: nothing is flushed, and the server recovers from its WAL.
    pub async fn restart(&mut self) {
        self.stop();
        self.server = Some(
            self.command(program("postgres"), "-D data").stderr(Stdio::null()).spawn().unwrap(),
        );
        let mut probe = self.command(
            program("pg_isready"),
            &format!("-q -h 127.0.0.1 -p {} -U landfall", self.port),
        );
        eventually("PostgreSQL", async || probe.status().unwrap().success().then_some(())).await;
    }

    /// Simulates a full disk until the next restart, with a file size limit (no privilege needed).
    pub fn fill_disk(&self) {
        let server = Pid::from_raw(self.server.as_ref().unwrap().id() as i32);
        let limit = |pid| {
            // A session may have ended meanwhile.
            self.command("prlimit".into(), &format!("--pid={pid} --fsize=1:"))
                .output()
                .unwrap()
                .status
        };
        assert!(limit(server).success());
        for child in processes_with("status", &format!("PPid:\t{server}\n")) {
            limit(child);
        }
    }

    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            kill(Pid::from_raw(server.id() as i32), Signal::SIGQUIT).unwrap();
            server.wait().unwrap();
        }
    }

    fn run(&self, program: PathBuf, line: &str) {
        let output = self.command(program, line).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn command(&self, program: PathBuf, line: &str) -> Command {
        let mut command = Command::new(program);
        command.args(line.split_whitespace()).current_dir(self.folder.path());
        if let Some(user) = unprivileged() {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw()).env("HOME", self.folder.path());
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

/// PostgreSQL refuses to run as root.
fn unprivileged() -> Option<User> {
    Uid::effective().is_root().then(|| User::from_name("nobody").unwrap().unwrap())
}

fn program(name: &str) -> PathBuf {
    Path::new(&std::env::var("LANDFALL_TEST_POSTGRES_PROGRAMS").expect("run tests/services.sh"))
        .join(name)
}
