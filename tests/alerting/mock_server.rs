//! A web server on the loopback address that records requests, and refuses what the real chat
//! services are documented to refuse.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::extract::Query;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit as _, Mac as _};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

pub const TOKEN: &str = "token-0123456789";

#[derive(Clone, Debug)]
pub struct RecordedRequest {
    pub method: Method,
    pub uri: Uri,
    pub query: BTreeMap<String, String>,
    pub headers: HeaderMap,
    pub body: String,
    pub json: Value,
}

pub type Answer = (u16, String);

pub struct MockServer {
    pub url: String,
    seen: Arc<Mutex<Vec<RecordedRequest>>>,
    server: JoinHandle<()>,
}

impl MockServer {
    /// An answer with status 0 is never given: the request hangs.
    pub async fn start(
        answer: impl Fn(&RecordedRequest) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (seen, answer) = (Arc::new(Mutex::new(Vec::new())), Arc::new(answer));
        let log = Arc::clone(&seen);
        let handle = async move |method, uri, Query(query), headers, body: String| {
            let json = serde_json::from_str(&body).unwrap_or_default();
            let request = RecordedRequest { method, uri, query, headers, body, json };
            let (status, reply) = answer(&request);
            log.lock().unwrap().push(request);
            match StatusCode::from_u16(status) {
                Ok(status) => (status, [("retry-after", "7"), ("location", "/elsewhere")], reply),
                Err(_) => std::future::pending().await,
            }
        };
        let routes = axum::Router::new().fallback(handle);
        let server = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { url, seen, server }
    }

    pub async fn always(status: u16, reply: &str) -> Self {
        let reply = reply.to_owned();
        Self::start(move |_| (status, reply.clone())).await
    }

    pub fn seen(&self) -> Vec<RecordedRequest> {
        self.seen.lock().unwrap().clone()
    }

    pub fn last(&self) -> RecordedRequest {
        self.seen().pop().expect("a request")
    }
}

impl Drop for MockServer {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl RecordedRequest {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn text(&self, pointer: &str) -> &str {
        self.json.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    fn is_json_post(&self) -> bool {
        self.method == Method::POST
            && self.header("content-type").starts_with("application/json")
            && self.json.is_object()
    }
}

fn signed(key: &str, message: &str) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(key.as_bytes()).unwrap();
    STANDARD.encode(mac.chain_update(message).finalize().into_bytes())
}

fn first_failed<T: Copy, const N: usize>(checks: [(bool, T); N]) -> Option<T> {
    checks.iter().find(|check| !check.0).map(|check| check.1)
}

/// With the signature and the keyword `landfall` turned on.
pub fn dingtalk(seen: &RecordedRequest) -> Answer {
    let (secret, timestamp) = ("SECexample0123456789", seen.parameter("timestamp"));
    let text = seen.text("/markdown/text");
    let code = first_failed([
        (seen.is_json_post(), 43004),
        (seen.parameter("access_token") == TOKEN, 400_101),
        (timestamp.len() == 13, 310_000),
        (seen.parameter("sign") == signed(secret, &format!("{timestamp}\n{secret}")), 310_000),
        (seen.text("/msgtype") == "markdown" && !seen.text("/markdown/title").is_empty(), 400_105),
        (text.contains("landfall"), 310_000),
        (seen.body.len() <= 20_000, 460_101),
    ]);
    (200, json!({"errcode": code.unwrap_or(0), "errmsg": ""}).to_string())
}

pub fn wecom(seen: &RecordedRequest) -> Answer {
    let kind = seen.text("/msgtype");
    let content = seen.text(&format!("/{kind}/content"));
    let code = first_failed([
        (seen.parameter("key") == TOKEN, 93000),
        (seen.is_json_post() && ["text", "markdown"].contains(&kind), 40008),
        (!content.is_empty(), 44004),
        (content.len() <= if kind == "text" { 2048 } else { 4096 }, 40058),
    ]);
    (200, json!({"errcode": code.unwrap_or(0), "errmsg": ""}).to_string())
}

/// With the signature turned on.
pub fn feishu(seen: &RecordedRequest) -> Answer {
    let timestamp = seen.text("/timestamp");
    let paragraphs = seen.json.pointer("/content/post/zh_cn/content").and_then(Value::as_array);
    let is_node = |node: &Value| match node["tag"].as_str() {
        Some("text") => node["text"].is_string(),
        Some("a") => node["href"].as_str().is_some_and(|href| href.starts_with("http")),
        Some("at") => node["user_id"].is_string(),
        _ => false,
    };
    let is_paragraph =
        |paragraph: &Value| paragraph.as_array().is_some_and(|nodes| nodes.iter().all(is_node));
    let code = first_failed([
        (seen.uri.path().ends_with(TOKEN), 19001),
        (seen.is_json_post() && seen.text("/msg_type") == "post", 9499),
        (timestamp.len() == 10, 19021),
        (seen.text("/sign") == signed(&format!("{timestamp}\nexample-secret"), ""), 19021),
        (paragraphs.is_some_and(|all| all.iter().all(is_paragraph)), 9499),
        (seen.body.len() <= 20_000, 9499),
    ]);
    (200, json!({"code": code.unwrap_or(0), "msg": "", "data": {}}).to_string())
}

pub fn slack(seen: &RecordedRequest) -> Answer {
    let is_block = |block: &Value| {
        let length = block["text"]["text"].as_str().map_or(0, |text| text.chars().count());
        match block["type"].as_str() {
            Some("header") => block["text"]["type"] == "plain_text" && (1..=150).contains(&length),
            Some("section") => (1..=3000).contains(&length),
            _ => false,
        }
    };
    let blocks = seen.json["blocks"].as_array();
    let refusal = first_failed([
        (seen.uri.path().ends_with(TOKEN), (403, "invalid_token")),
        (seen.is_json_post(), (400, "invalid_payload")),
        (!seen.text("/text").is_empty(), (400, "no_text")),
        (blocks.is_some_and(|all| all.iter().all(is_block)), (400, "invalid_blocks")),
    ]);
    let (status, word) = refusal.unwrap_or((200, "ok"));
    (status, word.to_owned())
}
