//! The file of `--sso`, and warnings of roles for owners that do not exist.

use serde_json::json;

use super::fixture::*;
use crate::api::node::*;
use crate::sandbox::Sandbox;

/// Nobody logs in through these, so nothing connects to them.
const LDAP: &str = "ldap: {url: 'ldaps://127.0.0.1:1', user_base: u, group_base: g, \
    bind_dn: b, bind_password: {file: secret}, groups: {trade: ['operator:trade']}}";
const OIDC: &str = "oidc: {issuer: 'https://127.0.0.1:1', client_id: c, \
    client_secret: {file: secret}, groups: {}}";

#[test]
fn a_file_that_cannot_work_stops_the_start_and_names_the_cause() {
    let project = Sandbox::with(&[("landfall.yaml", ""), ("sso.yaml", LDAP), ("inner", "x")]);
    let start = |file: &str| project.run(&["serve", "--listen", "127.0.0.1:0", "--sso", file]);
    let inner = format!("{{file: {}}}", project.path("inner").display());
    for (text, cause) in [
        (String::new(), "it needs `oidc` or `ldap`"),
        (LDAP.replace("user_base", "users"), "unknown field `users`"),
        (LDAP.replace("operator:trade", "boss"), "`boss` is not a role"),
        (LDAP.replace("ldaps:", "http:"), "ldap.url must be like"),
        (LDAP.replace("bind_dn: b, ", ""), "go together"),
        (LDAP.replace("{file: secret}", "hunter2"), "write a secret as {env: NAME}"),
        (LDAP.replace("{file: secret}", "{file: none}"), "cannot read the secret"),
        (LDAP.replace("{file: secret}", &inner), "inner is in the project's folder"),
        (LDAP.replace("bind_dn", "group_filter: '(cn=*)', bind_dn"), "{dn} or {name}"),
        (LDAP.replace("bind_dn", "user_filter: '(a=b', bind_dn"), "no valid filter"),
        (format!("valid_for: 1s\n{LDAP}"), "valid_for at least twice"),
        (OIDC.replace("https://127.0.0.1:1", "http://login.example"), "must be an https URL"),
        (OIDC.to_owned(), "needs --public-url"),
    ] {
        let ran = start(&SsoFile::new(&text, "a-secret").path());
        assert!(!ran.stderr.contains("hunter2"), "{ran:?}");
        assert_fails(ran, 2, cause);
    }
    assert_fails(start("sso.yaml"), 2, "where a publisher could change it");
    let outside = SsoFile::new(LDAP, "a-secret");
    std::os::unix::fs::symlink(outside.0.path(""), project.path("link")).unwrap();
    assert_fails(start("link/sso.yaml"), 2, "where a publisher could change it");
}

#[test]
fn a_project_can_neither_read_nor_change_the_file_or_its_secret() {
    let file = SsoFile::new(LDAP, "the-bind-password");
    let (node, folder) = (file.serve(&[]), file.0.path("").display().to_string());
    let before = std::fs::read(file.path()).unwrap();
    node.sandbox.write(
        "workflows/w.yaml",
        format!(
            "name: w\ntasks:\n  files: {{shell: 'cd {folder}; cat secret sso.yaml; echo x >sso.yaml'}}\n  \
             named: {{shell: 'true', env: {{A: {{file: {folder}/secret}}}}}}"
        ),
    );
    node.output("publish");
    assert_eq!(node.run("trigger w --wait").status, 1);
    assert_eq!(node.output("logs w/files"), "");
    assert_eq!(std::fs::read(file.path()).unwrap(), before);
    assert!(node.get("runs/1/attempts").to_string().contains("secret is the service's own"));
}

#[test]
fn a_role_for_an_owner_that_does_not_exist_gets_a_warning() {
    let file = SsoFile::new(&LDAP.replace("]}}", "], ads: ['publisher:adds']}}"), "a-secret");
    let node = file.serve(&[]);
    let warnings = |line: &str| {
        let ran = run_with_input(&mut node.command(line), PASSWORD);
        assert_eq!(ran.status, 0, "{ran:?}");
        let lines = ran.stderr.lines().filter(|line| line.ends_with("has no such owner"));
        lines.map(|line| line.split('`').nth(1).unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert!(warnings("users add al --role operator:trade").is_empty());
    assert_eq!(warnings("users add bo --role operator:trde --role publisher:trde"), ["trde"]);
    assert_eq!(warnings("users roles al operator:trade operator:Trade"), ["Trade"]);
    assert_eq!(warnings("users"), ["Trade", "trde"]);
    assert_eq!(warnings("tokens create ci --role publisher:adds"), ["adds"]);
    assert_eq!(warnings("tokens"), ["adds"]);
    assert_eq!(warnings("users groups"), ["adds"]);
    node.wait_for_log("the ldap group `ads` has a role for `adds`");

    node.sandbox.write("workflows/w.yaml", "name: w\ntasks: {t: {shell: 'true', owner: adds}}");
    node.output("publish");
    assert!(warnings("tokens").is_empty());
    assert_eq!(node.get("groups")["items"][0]["unknown_owners"], json!([]));
}
