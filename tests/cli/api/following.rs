//! Releases that the service makes by itself, from its folder or a branch, and their comparison.

use hmac::{Hmac, KeyInit as _, Mac as _};
use landfall_testing::eventually_blocking;
use serde_json::{Value, json};

use super::node::*;
use super::repository::{PASSWORD, Repository};

fn wait_for_release(node: &Node, id: i64) -> Value {
    let current =
        || Some(node.get("releases")["items"][0].clone()).filter(|entry| entry["id"] == id);
    eventually_blocking(&format!("release {id}"), current)
}

#[test]
fn edits_are_published_and_compared_and_a_broken_file_does_no_harm() {
    let node = Node::with(&[("orders", ORDERS)]);
    let edited = ORDERS.replace("north", SECRET) + "  publish: {shell: echo published}\n";
    node.sandbox.write("workflows/orders.yaml", &edited);
    wait_for_release(&node, 2);
    let expected = "\
From release 1 to 2:
changed  task  orders/extract         params
added    task  orders/publish
changed  file  workflows/orders.yaml

--- a/workflows/orders.yaml
";
    let diff = node.output("releases diff");
    assert!(diff.starts_with(expected) && diff.contains("{region: ***}}\n"), "{diff}");
    assert!(node.output("releases diff 2 1").contains("removed  task  orders/publish"));
    assert_eq!(node.output("releases diff 2"), "Releases 2 and 2 are the same.\n");
    assert_fails(node.run("releases diff 9"), 2, "there is no release 9");
    let (_, seen) = node.call(&node.token("viewer"), "GET releases/2/diff", Value::Null);
    assert_eq!(column(&seen["files"], "diff"), ["null"]);

    node.sandbox.write("workflows/orders.yaml", &edited[..edited.len() - 5]);
    assert_eq!(wait_for_release(&node, 3)["kept"], json!({"orders": 2}));
    node.sandbox.write("landfall.yaml", "pools: {");
    node.wait_for_log("the project is invalid, and was not published");
    node.output("trigger orders --wait");
    node.wait_for_states("orders", &["success"; 3]);

    node.sandbox.write("workflows/orders.yaml", ORDERS);
    node.sandbox.write("landfall.yaml", "");
    let is_valid = || node.get("releases")["items"][0]["problems"] == json!([]);
    eventually_blocking("a release without problems", || is_valid().then_some(()));
}

#[test]
fn with_no_publish_only_the_command_publishes() {
    let node = Node::with_options(&[("orders", ORDERS)], &["--no-publish"]);
    assert_eq!(node.get("releases")["items"], json!([]));
    assert!(node.output("publish").contains("Published release 1."));
    assert_refused(answer(node.request("POST hooks/git")), 404, "--git");
}

#[test]
fn a_branch_is_polled_through_a_bad_commit_a_forced_push_and_an_outage() {
    let repository = Repository::new();
    repository.commit("First", &[("etl/landfall.yaml", ""), ("etl/workflows/a.yaml", ORDERS)]);
    let url = repository.url(PASSWORD);
    let options = ["--git", &url, "--git-branch=live", "--git-path=etl", "--git-poll=1s"];
    let node = Node::with_options(&[], &options);
    let first = wait_for_release(&node, 1);
    let id = repository.git(&["rev-parse", "--short=12", "HEAD"]);
    assert_eq!(first["note"], format!("{} First (Tester)", id.trim()));
    node.output("trigger orders --wait");

    repository.commit("Break it", &[("etl/landfall.yaml", "pols: {}")]);
    node.wait_for_log("unknown key `pols`");
    repository.refuse_logins(true);
    node.wait_for_log("cannot follow http://127.0.0.1");
    repository.git(&["reset", "--hard", "HEAD~"]);
    repository.commit("Add a script", &[("etl/run.sh", "true")]);
    repository.refuse_logins(false);
    assert!(wait_for_release(&node, 2)["note"].as_str().unwrap().contains("Add a script"));
    assert_eq!(column(&node.json("releases diff")["files"], "path"), ["run.sh"]);
    assert!(!node.log().contains("t0ken"), "{}", node.log());
}

#[test]
fn a_push_hook_with_the_secret_publishes_at_once() {
    let repository = Repository::new();
    repository.commit("First", &[("landfall.yaml", ""), ("workflows/a.yaml", ORDERS)]);
    let node = Node::with_options(&[], &["--git", &repository.path(), "--git-poll=1d"]);
    wait_for_release(&node, 1);
    let body = r#"{"ref": "refs/heads/live"}"#;
    let signer = Hmac::<sha2::Sha256>::new_from_slice(HOOK_SECRET.as_bytes()).unwrap();
    let signature = hex::encode(signer.chain_update(body).finalize().into_bytes());
    let proofs =
        [("X-Gitlab-Token", HOOK_SECRET), ("X-Hub-Signature-256", &format!("sha256={signature}"))];
    for ((header, proof), release) in proofs.into_iter().zip(2..) {
        repository.commit(header, &[("note.txt", header)]);
        let call = |proof| answer(node.request("POST hooks/git").header(header, proof).body(body));
        assert_refused(call(&proof[..proof.len() - 2]), 401, "the hook's secret");
        assert_eq!(call(proof).0, 202);
        wait_for_release(&node, release);
    }
    assert_refused(answer(node.request("POST hooks/git").bearer_auth(ADMIN)), 401, "secret");
}

#[test]
fn a_first_start_names_what_is_wrong_with_the_repository_and_not_its_password() {
    let repository = Repository::new();
    repository.commit("First", &[("landfall.yaml", "")]);
    for (password, option, cause) in [
        ("wrong-t0ken", "--git-branch=live", "Authentication failed"),
        (PASSWORD, "--git-branch=lve", "lve"),
        (PASSWORD, "--git-path=etl", "there is no folder `etl`"),
        (PASSWORD, "--git-path=../etl", "not a plain path"),
    ] {
        let sandbox = crate::sandbox::Sandbox::with(&[]);
        let mut serve = sandbox.command(&["serve", "--listen", "127.0.0.1:0", option]);
        serve.env("LANDFALL_GIT", repository.url(password)).env("no_proxy", "127.0.0.1");
        let ran = run_with_input(serve.env("LC_ALL", "C"), "");
        assert!(!ran.stderr.contains("t0ken"), "{ran:?}");
        assert_fails(ran, 2, cause);
    }
}
