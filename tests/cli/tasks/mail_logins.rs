//! Alerts and `email` tasks log in with OAuth 2.0 to a mock of Exchange Online.

use std::io::{BufRead as _, BufReader};
use std::process::{Command, Stdio};

use crate::sandbox::{Ran, Sandbox};

const CERTIFICATE: &str = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
    -subj /CN=mail -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
    -keyout key.pem -out certificate.pem";

#[test]
#[ignore = "needs Python and OpenSSL"]
fn mail_is_sent_with_an_access_token_where_passwords_are_turned_off() {
    let report =
        "tasks: {send: {email: {via: mail, to: task@example.com, subject: Hello, text: Hi}}}";
    let sandbox = Sandbox::with(&[("workflows/report.yaml", report), ("secret", "right&secret")]);
    let mut openssl = Command::new("openssl");
    assert_eq!(
        Ran::of(openssl.args(CERTIFICATE.split_whitespace()).current_dir(sandbox.path(""))).status,
        0
    );
    // As some Windows editors save it.
    let certificate = std::fs::read_to_string(sandbox.path("certificate.pem")).unwrap();
    sandbox.write("trusted.pem", format!("\u{feff}{}", certificate.replace('\n', "\r\n")));
    let mut server = Command::new("python3")
        .args(["-c", include_str!("programs/oauth_mail_server.py")])
        .current_dir(sandbox.path(""))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines().map(Result::unwrap);
    let ports = lines.next().unwrap();
    let (token_port, port) = ports.split_once(' ').unwrap();
    let send = |oauth2: &str| {
        let login = format!(
            "password: {{file: secret}}, ca_file: trusted.pem, from: a@example.com{oauth2}"
        );
        let settings = format!(
            "owners: {{trade: {{email: alert@example.com}}}}\n\
             connections: {{mail: {{url: 'smtps://reports@127.0.0.1:{port}', {login}}}}}\n\
             alerting: {{smtp: {{host: 127.0.0.1, port: {port}, tls: implicit, username: reports, {login}}}}}"
        );
        sandbox.write("landfall.yaml", settings);
        [&["alerts", "test", "trade"][..], &["run", "report"]].map(|arguments| {
            let ran = sandbox.run(arguments);
            (ran.status, ran.stdout + &ran.stderr)
        })
    };
    let oauth2 = format!(
        ", oauth2: {{token_url: 'http://127.0.0.1:{token_port}/token', client_id: landfall, \
         scope: 'https://mail.example/.default'}}"
    );

    for (status, output) in send("") {
        assert!(
            status != 0 && output.contains("5.7.30") && output.contains("`oauth2`"),
            "{output}"
        );
    }
    for (status, output) in send(&oauth2) {
        assert_eq!(status, 0, "{output}");
    }
    sandbox.write("secret", "expired-secret");
    for (status, output) in send(&oauth2) {
        assert!(status != 0 && output.contains("Invalid client secret ***"), "{output}");
    }
    drop(server.stdin.take());
    server.wait().unwrap();
    assert_eq!(Vec::from_iter(lines), ["<alert@example.com>", "<task@example.com>"]);
}
