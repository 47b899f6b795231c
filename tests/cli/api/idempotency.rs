//! A request that is repeated with its `Idempotency-Key` changes things once.

use std::io::{Read as _, Write as _};
use std::net::{Shutdown, TcpListener, TcpStream};

use serde_json::{Value, json};

use super::node::*;
use crate::service::fixture::{Database, Folder};

const TRIGGER: &str = "POST workflows/orders/runs";

fn keyed(node: &Node, token: &str, key: &str, line: &str, body: Value) -> (u16, Value) {
    answer(node.request(line).bearer_auth(token).header("Idempotency-Key", key).json(&body))
}

fn run_count(node: &Node) -> usize {
    column(&node.get("runs")["items"], "id").len()
}

/// Sends the same request to each node four times at once, and expects one reply.
fn send_concurrently(nodes: &[&Node], line: &str, body: &Value) -> Value {
    let mut replies: Vec<_> = std::thread::scope(|scope| {
        let send = |&node| scope.spawn(move || keyed(node, ADMIN, line, line, body.clone()));
        let threads: Vec<_> = nodes.repeat(4).iter().map(send).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    replies.dedup();
    assert!(replies.len() == 1 && replies[0].0 == 201, "{replies:?}");
    replies.remove(0).1
}

#[test]
fn repeats_make_one_run_even_at_once_or_after_a_crash() {
    let mut node = Node::with(&[("orders", ORDERS)]);
    let run = send_concurrently(&[&node], TRIGGER, &json!({}));
    node.crash();
    node.restart();
    assert_eq!(keyed(&node, ADMIN, TRIGGER, TRIGGER, json!({})), (201, run.clone()));
    assert_eq!(run_count(&node), 1);

    let other_body = keyed(&node, ADMIN, TRIGGER, TRIGGER, json!({"ds": "2026-01-01"}));
    assert_refused(other_body, 422, "another request");
    assert_refused(keyed(&node, ADMIN, &"k".repeat(256), TRIGGER, json!({})), 400, "1 to 255");
    let (status, others) = keyed(&node, &node.token("operator"), TRIGGER, TRIGGER, json!({}));
    assert!(status == 201 && others["id"] != run["id"], "{others}");
    // A refusal changed nothing, so its key is free again.
    assert_eq!(keyed(&node, ADMIN, "a", TRIGGER, json!({"ds": "never"})).0, 400);
    assert_eq!(keyed(&node, ADMIN, "a", TRIGGER, json!({})).0, 201);
    assert_eq!(run_count(&node), 3);
}

#[test]
fn repeats_make_one_token_whose_secret_is_not_stored() {
    let node = Node::with(&[]);
    let token = send_concurrently(&[&node], "POST tokens", &json!({"name": "deploy"}));
    assert_eq!(column(&node.get("tokens")["items"], "name"), ["deploy"]);
    let secret = token["secret"].as_str().unwrap();
    assert_eq!(node.call(secret, "GET me", Value::Null).0, 200);
    let files = std::fs::read_dir(node.sandbox.path(".landfall")).unwrap();
    let stored: Vec<_> =
        files.filter_map(|file| std::fs::read(file.unwrap().path()).ok()).collect();
    let stored = String::from_utf8_lossy(&stored.concat()).into_owned();
    assert!(stored.contains(token["id"].as_str().unwrap()) && !stored.contains(secret));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn repeats_on_two_nodes_make_one_run() {
    let (folder, runtime) = (Folder::with("", &[]), tokio::runtime::Runtime::new().unwrap());
    let database = runtime.block_on(Database::Postgres.url(&folder)).unwrap();
    let options = ["--database", &database, "--slots", "0"];
    let nodes = [(); 2].map(|()| Node::with_options(&[("orders", ORDERS)], &options));
    send_concurrently(&[&nodes[0], &nodes[1]], TRIGGER, &json!({}));
    send_concurrently(&[&nodes[0], &nodes[1]], "POST tokens", &json!({"name": "deploy"}));
    assert_eq!(run_count(&nodes[1]), 1);
}

#[test]
fn a_command_whose_reply_is_lost_asks_again_and_makes_one_run() {
    let node = Node::with(&[("orders", ORDERS)]);
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, service) =
        (format!("http://{}", proxy.local_addr().unwrap()), node.url[7..].to_owned());
    // The proxy drops the connection that carries the first 201.
    std::thread::spawn(move || {
        let mut has_dropped = false;
        for mut client in proxy.incoming().flatten() {
            let mut server = TcpStream::connect(&service).unwrap();
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = server.read(&mut buffer) {
                if buffer.starts_with(b"HTTP/1.1 201") && !std::mem::replace(&mut has_dropped, true)
                {
                    break;
                }
                let _ = client.write_all(&buffer[..length]);
            }
            let _ = client.shutdown(Shutdown::Both);
        }
    });
    let ran = run_with_input(
        node.command(&format!("trigger orders --url {url}")).env("LANDFALL_TOKEN", ADMIN),
        "",
    );
    assert_eq!((ran.status, run_count(&node)), (0, 1), "{ran:?}");
    let details = column(&node.get("audit")["items"], "detail");
    assert!(details[0].contains("a repeat"), "{details:?}");
}
