//! A real git repository, which is also served over HTTP behind a login.

use std::io::{self, BufRead as _, BufReader, Read as _, Write as _};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::sandbox::Sandbox;

/// As it is written in a URL.
pub const PASSWORD: &str = "t0ken%2F%24x";
/// `deploy:t0ken/$x`
const LOGIN: &str = "Authorization: Basic ZGVwbG95OnQwa2VuLyR4\r\n";

pub struct Repository {
    files: Sandbox,
    address: SocketAddr,
    refuses: Arc<AtomicBool>,
}

impl Repository {
    /// Its branch is `live`.
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let this = Self { files: Sandbox::with(&[]), address, refuses: Arc::default() };
        this.git(&["init", "--initial-branch=live"]);
        let (folder, refuses) = (this.files.path(""), Arc::clone(&this.refuses));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // A client that is killed at the end of a test breaks its connection.
                let _ = handle_request(stream, &folder, refuses.load(Ordering::SeqCst));
            }
        });
        this
    }

    pub fn path(&self) -> String {
        self.files.path("").display().to_string()
    }

    pub fn url(&self, password: &str) -> String {
        format!("http://deploy:{password}@{}/data.git", self.address)
    }

    pub fn refuse_logins(&self, refuses: bool) {
        self.refuses.store(refuses, Ordering::SeqCst);
    }

    pub fn commit(&self, subject: &str, files: &[(&str, &str)]) {
        files.iter().for_each(|(path, text)| self.files.write(path, text));
        self.git(&["add", "--all"]);
        self.git(&["commit", "--message", subject]);
    }

    pub fn git(&self, arguments: &[&str]) -> String {
        let output = git(&self.files.path("")).args(arguments).output().unwrap();
        assert!(output.status.success(), "git {arguments:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

fn git(folder: &Path) -> Command {
    let mut git = Command::new("git");
    git.current_dir(folder).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    git.args(["-c", "user.name=Tester", "-c", "user.email=tester@example.com"]);
    git
}

/// One request of git's smart protocol, version 2.
fn handle_request(mut stream: TcpStream, folder: &Path, refuses: bool) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(&stream), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    if refuses || !head.contains(LOGIN) {
        let response = "HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"git\"\r\n\r\n";
        return stream.write_all(response.as_bytes());
    }
    let mut server = git(folder);
    server.env("GIT_PROTOCOL", "version=2").args(["upload-pack", "--stateless-rpc", "."]);
    let kind = if head.starts_with("GET") { "advertisement" } else { "result" };
    server.args(head.starts_with("GET").then_some("--advertise-refs"));
    let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    server.stdin.take().unwrap().write_all(&body)?;
    let reply = server.wait_with_output()?.stdout;
    write!(
        stream,
        "HTTP/1.0 200 OK\r\nContent-Type: application/x-git-upload-pack-{kind}\r\n\r\n"
    )?;
    stream.write_all(&reply)
}
