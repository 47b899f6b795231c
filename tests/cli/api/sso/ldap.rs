//! Logins through OpenLDAP.

use std::net::TcpListener;
use std::process::Command;

use serde_json::json;

use super::fixture::*;
use crate::api::node::*;
use crate::sandbox::Ran;

const WRONG: &str = "the user name or password is wrong";

/// A subtree with the users `al`, `bo` and `cy`. Only `cy` is in no group.
struct Directory {
    base: String,
}

impl Directory {
    fn new() -> Self {
        let directory = Self { base: format!("ou={},dc=example", unique_name()) };
        directory.change("dn: $BASE\nobjectClass: organizationalUnit");
        ["al", "bo", "cy"].into_iter().for_each(|name| directory.add_user(name));
        for group in ["Trade", "staff"] {
            let members = format!("member: {}\nmember: {}", dn("al"), dn("bo"));
            directory
                .change(&format!("dn: cn={group},$BASE\nobjectClass: groupOfNames\n{members}"));
        }
        directory
    }

    fn add_user(&self, name: &str) {
        let fields = format!("uid: {name}\nsn: {name}\nuserPassword: {name}-in-ldap");
        self.change(&format!("dn: {}\nobjectClass: inetOrgPerson\n{fields}", dn(name)));
    }

    fn leave(&self, name: &str, group: &str) {
        let change = format!("changetype: modify\ndelete: member\nmember: {}", dn(name));
        self.change(&format!("dn: cn={group},$BASE\n{change}"));
    }

    fn delete(&self, name: &str) {
        self.change(&format!("dn: {}\nchangetype: delete", dn(name)));
    }

    fn change(&self, ldif: &str) {
        let mut command = tool("ldapmodify", "cn=admin,dc=example", &variable("LDAP_PASSWORD"));
        let ran = run_with_input(command.arg("-a"), &(ldif.replace("$BASE", &self.base) + "\n"));
        assert_eq!(ran.status, 0, "{ran:?}");
    }

    fn settings(&self, url: &str) -> String {
        let (base, ca_file) = (&self.base, variable("LDAP_CA_FILE"));
        format!(
            "ldap: {{url: '{url}', ca_file: {ca_file}, user_base: '{base}', group_base: '{base}', \
             bind_dn: 'cn=admin,dc=example', bind_password: {{file: secret}}, groups: {GROUPS}}}"
        )
    }

    fn serve(&self) -> Node {
        file(&self.settings(&variable("LDAPS_URL"))).serve(&[])
    }
}

/// Has characters that a filter must escape.
fn dn(name: &str) -> String {
    format!("cn={name} (*),$BASE")
}

fn file(text: &str) -> SsoFile {
    SsoFile::new(text, &variable("LDAP_PASSWORD"))
}

fn tool(program: &str, dn: &str, password: &str) -> Command {
    let mut command = Command::new(program);
    command.args(["-x", "-H", &variable("LDAPS_URL"), "-D", dn, "-w", password]);
    command.env("LDAPTLS_CACERT", variable("LDAP_CA_FILE"));
    command
}

#[test]
#[ignore = "needs slapd: run tests/services.sh"]
fn groups_give_roles_over_ldaps_and_starttls_but_only_from_a_trusted_server() {
    let directory = Directory::new();
    for url in ["LDAPS_URL", "LDAP_URL"].map(variable) {
        let node = file(&directory.settings(&url)).serve(&[]);
        let al = Credentials::of(&node, log_in(&node, "AL", "al-in-ldap"));
        assert_eq!(al.roles(&node), ["viewer operator:trade"; 2]);
        assert_eq!(al.call(&node, "POST workflows/orders/runs", json!({})).0, 201);
        let token = run_with_input(&mut node.command("login bo"), "bo-in-ldap").stdout;
        let (_, me) = node.call(token.trim(), "GET me", json!(null));
        assert_eq!((&me["name"], &me["provider"]), (&json!("bo"), &json!("ldap")));
        assert_hidden(&node, &[&variable("LDAP_PASSWORD"), "-in-ldap"]);

        let ca_file = format!("ca_file: {}, ", variable("LDAP_CA_FILE"));
        let node = file(&directory.settings(&url).replace(&ca_file, "")).serve(&[]);
        assert_refused(outcome(log_in(&node, "al", "al-in-ldap")), 503, "is unavailable");
        node.wait_for_log("UnknownIssuer");
    }
}

#[test]
#[ignore = "needs slapd: run tests/services.sh"]
fn an_empty_password_and_filter_characters_are_refused_and_guesses_are_limited() {
    let directory = Directory::new();
    let node = directory.serve();
    let unauthenticated = dn("al").replace("$BASE", &directory.base);
    assert_eq!(Ran::of(&mut tool("ldapwhoami", &unauthenticated, "")).status, 0);
    assert_refused(outcome(log_in(&node, "al", "")), 401, WRONG);
    for name in
        ["*", "a*", "al)(uid=*", "*)(|(uid=al", r"\61l", "al\0", "al ", "ａｌ", "", "nobody"]
    {
        assert_refused(outcome(log_in(&node, name, "al-in-ldap")), 401, WRONG);
    }
    assert_refused(outcome(log_in(&node, "cy", "cy-in-ldap")), 403, "none of the groups of `cy`");
    assert_eq!(node.get("users")["items"], json!([]));

    for name in ["bo", "Bo", "bO", "BO", "bo"] {
        assert_refused(outcome(log_in(&node, name, "a guess")), 401, WRONG);
    }
    assert_eq!(log_in(&node, "Bo", "bo-in-ldap").status(), 429);
}

#[test]
#[ignore = "needs slapd: run tests/services.sh"]
fn leaving_a_group_or_the_directory_reaches_sessions_and_tokens() {
    let directory = Directory::new();
    let node = directory.serve();
    let [al, bo] = ["al", "bo"]
        .map(|name| Credentials::of(&node, log_in(&node, name, &format!("{name}-in-ldap"))));
    directory.leave("al", "trade");
    al.wait_for_roles(&node, "viewer");
    assert_eq!(al.call(&node, "POST workflows/orders/runs", json!({})).0, 403);
    directory.leave("al", "staff");
    al.wait_for_roles(&node, "");
    assert_eq!(bo.roles(&node), ["viewer operator:trade"; 2]);

    // The groups still list the entry, and the new one is another person of the same name.
    directory.delete("bo");
    directory.add_user("bo");
    bo.wait_for_roles(&node, "");
    assert_refused(outcome(log_in(&node, "bo", "bo-in-ldap")), 403, "belongs to another user");
    assert_eq!(bo.roles(&node), ["", ""]);
    wait_for_actions(&node, "ldap", &["set_roles", "suspend_user", "suspend_user"]);
    node.output("users remove bo");
    let again = Credentials::of(&node, log_in(&node, "bo", "bo-in-ldap"));
    assert_eq!(bo.roles(&node), ["", ""]);
    directory.delete("bo");
    again.wait_for_roles(&node, "");
}

#[test]
#[ignore = "needs slapd: run tests/services.sh"]
fn a_wrong_user_base_suspends_users_at_startup_and_the_right_one_restores_their_tokens() {
    let (directory, other) = (Directory::new(), Directory::new());
    let settings = directory.settings(&variable("LDAPS_URL"));
    let right = format!("check_every: 1h\nvalid_for: 2h\n{settings}");
    let wrong = right.replacen(&directory.base, &other.base, 1);
    let (right, wrong) = (file(&right), file(&wrong));
    let mut node = right.serve(&[]);
    let al = Credentials::of(&node, log_in(&node, "al", "al-in-ldap"));

    wrong.restart(&mut node);
    wait_for_actions(&node, "ldap", &["suspend_user"]);
    node.wait_for_log("user `al` was suspended: their entry is not under `user_base`");
    assert_eq!(al.roles(&node), ["", ""]);
    assert_eq!(column(&node.get("tokens")["items"], "state"), ["suspended"]);
    assert_refused(outcome(log_in(&node, "al", "al-in-ldap")), 403, "none of the groups of `al`");

    right.restart(&mut node);
    wait_for_actions(&node, "ldap", &["suspend_user", "restore_user"]);
    assert_eq!(al.roles(&node), ["", "viewer operator:trade"]);
    assert_eq!(column(&node.get("tokens")["items"], "state"), ["active"]);
}

#[test]
#[ignore = "needs slapd: run tests/services.sh"]
fn a_login_with_no_role_suspends_and_the_user_is_removed_later() {
    let directory = Directory::new();
    let settings = directory.settings(&variable("LDAPS_URL"));
    let rare = file(&format!("check_every: 1h\nvalid_for: 2h\n{settings}"));
    let mut node = rare.serve(&[]);
    let al = Credentials::of(&node, log_in(&node, "al", "al-in-ldap"));
    ["trade", "staff"].into_iter().for_each(|group| directory.leave("al", group));
    for _ in 0..2 {
        assert_eq!(log_in(&node, "al", "al-in-ldap").status(), 403);
    }
    assert_eq!(al.roles(&node), ["", ""]);
    wait_for_actions(&node, "ldap", &["suspend_user"]);
    node.wait_for_log("user `al` was suspended: they are in no group");

    let brief = file(&format!("remove_after: 2s\n{settings}"));
    brief.restart(&mut node);
    wait_for_actions(&node, "ldap", &["suspend_user", "remove_user"]);
    node.wait_for_log("user `al` was removed");
    assert_eq!([&node.get("users")["items"], &node.get("tokens")["items"]], [&json!([]); 2]);
}

#[test]
#[ignore = "needs slapd: run tests/services.sh"]
fn a_renamed_entry_stays_the_same_user() {
    let directory = Directory::new();
    let node = directory.serve();
    let al = Credentials::of(&node, log_in(&node, "al", "al-in-ldap"));
    directory.change(&format!("dn: {}\nchangetype: modify\nreplace: uid\nuid: alan", dn("al")));
    directory.leave("al", "trade");
    al.wait_for_roles(&node, "viewer");
    assert_eq!(outcome(log_in(&node, "alan", "al-in-ldap")).1["name"], "al");
}

#[test]
#[ignore = "needs slapd: run tests/services.sh"]
fn a_dn_may_have_spaces_and_an_unknown_name_is_logged_without_the_name() {
    let directory = Directory::new();
    let spaced = format!("'CN=trade , {}':", directory.base.replace(',', ", "));
    let settings = directory.settings(&variable("LDAPS_URL")).replacen("trade:", &spaced, 1);
    let node = file(&settings).serve(&[]);
    let (_, al) = outcome(log_in(&node, "al", "al-in-ldap"));
    assert_eq!(al["roles"], json!(["viewer", "operator:trade"]));
    assert_refused(outcome(log_in(&node, "hunter2", "al")), 401, WRONG);
    node.wait_for_log("no entry under `user_base` matched");
    assert_hidden(&node, &["hunter2"]);
}

#[test]
#[ignore = "needs slapd: run tests/services.sh"]
fn local_and_directory_users_of_one_name_never_become_each_other() {
    let node = Directory::new().serve();
    add_local_user(&node, "al", "admin");
    assert_refused(outcome(log_in(&node, "al", "al-in-ldap")), 401, WRONG);
    assert_refused(outcome(log_in(&node, "AL", "al-in-ldap")), 403, "belongs to another user");
    assert_eq!(outcome(log_in(&node, "al", PASSWORD)).1["roles"], json!(["admin"]));

    assert_eq!(log_in(&node, "bo", "bo-in-ldap").status(), 200);
    let user = json!({"name": "bo", "password": PASSWORD, "roles": ["admin"]});
    assert_refused(node.call(ADMIN, "POST users", user), 409, "already a user");
    for (line, body) in [
        ("PUT users/bo/password", json!({"password": PASSWORD})),
        ("PUT users/bo/roles", json!({"roles": ["admin"]})),
    ] {
        assert_refused(node.call(ADMIN, line, body), 409, "`bo` comes from ldap");
    }
    assert_eq!(column(&node.get("users")["items"], "provider"), ["null", "ldap"]);
}

#[test]
#[ignore = "needs slapd: run tests/services.sh"]
fn while_the_directory_hangs_local_admins_get_in_and_its_users_lapse() {
    let (directory, silent) = (Directory::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let [up, down] = [variable("LDAPS_URL"), format!("ldaps://{}", silent.local_addr().unwrap())]
        .map(|url| file(&format!("valid_for: 5s\n{}", directory.settings(&url))));
    let mut node = up.serve(&[]);
    add_local_user(&node, "root", "admin");
    let al = Credentials::of(&node, log_in(&node, "al", "al-in-ldap"));
    node.stop();
    node.restart_with(&["--sso", &down.path()]);

    let _check = silent.accept().unwrap();
    std::thread::scope(|threads| {
        let waiting = threads.spawn(|| log_in(&node, "bo", "bo-in-ldap"));
        let _login = silent.accept().unwrap();
        assert_eq!(log_in(&node, "root", PASSWORD).status(), 200);
        assert!(!waiting.is_finished());
        assert_refused(outcome(waiting.join().unwrap()), 503, "provider is unavailable");
    });
    node.wait_for_log("ldap users cannot be checked");
    al.wait_for_roles(&node, "");
    assert_refused(al.call(&node, "GET me", json!(null)), 401, "is suspended until");
    assert!(node.output("users").contains("ldap (suspended)"));

    node.stop();
    node.restart_with(&["--sso", &up.path()]);
    assert_eq!(log_in(&node, "al", "al-in-ldap").status(), 200);
    al.wait_for_roles(&node, "viewer operator:trade");
}
