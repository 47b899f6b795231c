//! A draft whose files someone else has published first.

use serde_json::{Value, json};

use super::node::*;

const PATH: &str = "notes/plan.sql";
const FIRST: &str = "a\nb\nc\nd\ne\n";

fn draft(base: i64, text: impl Into<Value>) -> Value {
    json!({"base": base, "edits": [{"path": PATH, "text": text.into()}]})
}

/// Release 2 has the file with CRLFs, release 3 changes its first line, and 4 another file.
fn node() -> Node {
    let node = Node::with(&[("orders", ORDERS)]);
    node.ask("POST draft/publish", draft(1, FIRST.replace('\n', "\r\n")));
    let mut theirs = draft(2, FIRST.replace('a', "theirs"));
    theirs["note"] = "Start otherwise".into();
    assert_eq!(node.call(&node.token("admin"), "POST draft/publish", theirs).0, 201);
    node.ask("POST draft/publish", json!({"base": 3, "edits": [{"path": "other", "text": "-"}]}));
    node
}

#[test]
fn changes_to_other_lines_merge_cleanly() {
    let (node, ours) = (node(), draft(2, "a\nb\nc\nd\ne\nours"));
    let author = node.get("releases/3")["created_by"].as_str().unwrap().to_owned();
    let refused = node.call(ADMIN, "POST draft/publish", ours.clone());
    assert_refused(refused, 409, &format!("in release 3 by {author};"));
    let check = node.ask("POST draft/check", ours.clone());
    assert_eq!(check["is_valid"], false);
    assert_eq!(column(&check["newer"][0]["releases"], "note"), ["Start otherwise"]);
    assert!(column(&check["newer"], "diff")[0].contains("-a\n+theirs\n"), "{check}");

    let merged = node.ask("POST draft/merge", ours);
    assert_eq!((&merged["base"], &merged["files"][0]["has_conflicts"]), (&json!(4), &json!(false)));
    node.ask("POST draft/publish", draft(4, merged["files"][0]["text"].clone()));
    let written = std::fs::read_to_string(node.sandbox.path(PATH)).unwrap();
    assert_eq!(written, "theirs\r\nb\r\nc\r\nd\r\ne\r\nours\r\n");
}

#[test]
fn a_conflict_keeps_both_sides_and_no_marker_of_it_can_be_published() {
    let node = node();
    let merged = |text: Value| {
        let merged = node.ask("POST draft/merge", draft(2, text));
        assert_eq!(merged["files"][0]["has_conflicts"], true);
        column(&merged["files"], "text").remove(0)
    };
    let text = merged(FIRST.replace('a', "ours").into());
    assert!(text.starts_with("<<<<<<< your draft\nours\n=======\ntheirs\n>>>>>>> release 3 by"));
    assert!(merged(Value::Null).starts_with("<<<<<<< your draft (deleted)\n=======\ntheirs\nb\n"));
    for (left, line) in [(&*text, 1), ("ours\n=======\ntheirs\n", 2), ("a\nb\n>>>>>>> x\n", 3)] {
        let refused = node.call(ADMIN, "POST draft/publish", draft(4, left));
        assert_refused(refused, 422, &format!("is not resolved\n  --> {PATH}:{line}:"));
    }
    let same = node.ask("POST draft/check", draft(2, FIRST.replace('a', "theirs")));
    assert_eq!(same["is_valid"], true, "the same change on both sides needs no merge");
    let heading =
        json!({"base": 4, "edits": [{"path": "README.md", "text": "Reports\n=======\n"}]});
    node.ask("POST draft/publish", heading);
}
