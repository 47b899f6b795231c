//! A test receiver for alert messages: an in-process webhook, or Mailpit.

use std::sync::{Arc, Mutex};

use axum::http::Uri;
use landfall_testing::eventually;
use serde_json::Value;
use tokio::task::JoinHandle;

const OWNERS: [&str; 4] = ["people", "trade", "money", "last"];

pub enum Inbox {
    Webhook {
        url: String,
        calls: Arc<Mutex<Vec<(String, String)>>>,
        server: JoinHandle<()>,
    },
    /// Holds an email domain that no other test uses.
    Mailpit(&'static str),
}

fn variable(name: &str) -> String {
    std::env::var(format!("LANDFALL_TEST_{name}")).expect("run tests/services.sh")
}

async fn get(path: String) -> Value {
    let reply = reqwest::get(variable("MAILPIT_URL") + &path).await.unwrap();
    reply.error_for_status().unwrap().json().await.unwrap()
}

impl Inbox {
    pub async fn webhook() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let calls = Arc::<Mutex<Vec<_>>>::default();
        let log = Arc::clone(&calls);
        let routes = axum::Router::new().fallback(async move |uri: Uri, body: String| {
            log.lock().unwrap().push((uri.path()[1..].to_owned(), body));
        });
        let server = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self::Webhook { url, calls, server }
    }

    pub fn url(&self, path: &str) -> String {
        let Self::Webhook { url, .. } = self else { panic!("Mailpit takes no calls") };
        format!("{url}/{path}")
    }

    /// Returns a `landfall.yaml` with contacts for the owners, and `ops` as the fallback.
    pub fn settings(&self) -> String {
        let contact = |name: &str| match self {
            Self::Webhook { .. } => format!("{name}: {{webhook: {{url: '{}'}}}}", self.url(name)),
            Self::Mailpit(domain) => format!("{name}: {{email: {name}@{domain}.example}}"),
        };
        let smtp = match self {
            Self::Webhook { .. } => String::new(),
            Self::Mailpit(_) => format!(
                "  smtp: {{host: 127.0.0.1, port: {}, ca_file: '{}', from: landfall@example.com, \
                 username: landfall, password: {{env: LANDFALL_TEST_SMTP_PASSWORD}}}}\n",
                variable("SMTP_PORT"),
                variable("SMTP_CA_FILE"),
            ),
        };
        format!(
            "owners: {{{}}}\nalerting:\n  receivers: {{{}}}\n  fallback: ops\n  \
             route: {{group_wait: 1s, group_interval: 1s}}\n{smtp}",
            OWNERS.map(contact).join(", "),
            contact("ops"),
        )
    }

    /// Oldest first: a webhook's bodies, or the subject and text of each email.
    pub async fn of(&self, name: &str) -> Vec<String> {
        match self {
            Self::Webhook { calls, .. } => {
                let calls = calls.lock().unwrap();
                calls.iter().filter(|call| call.0 == name).map(|call| call.1.clone()).collect()
            }
            Self::Mailpit(domain) => {
                let found = get(format!("/api/v1/search?query=to:{name}@{domain}.example")).await;
                let mut letters = Vec::new();
                for listed in found["messages"].as_array().unwrap().iter().rev() {
                    let id = listed["ID"].as_str().unwrap();
                    let letter = get(format!("/api/v1/message/{id}")).await;
                    letters.push(
                        ["Subject", "Text"].map(|text| letter[text].as_str().unwrap()).join("\n"),
                    );
                }
                letters
            }
        }
    }

    /// Waits for a message that contains `words`.
    pub async fn wait_for(&self, name: &str, words: &str) -> String {
        let received = async || self.of(name).await.into_iter().find(|text| text.contains(words));
        eventually(&format!("{name} to hear `{words}`"), received).await
    }

    /// Waits for a webhook's alert of this kind and status.
    pub async fn alert(&self, name: &str, kind: &str, status: &str) -> Value {
        let received = async || {
            let bodies = self.of(name).await.into_iter();
            let bodies = bodies.map(|body| serde_json::from_str::<Value>(&body).unwrap());
            let mut alerts = bodies.flat_map(|body| body["alerts"].as_array().cloned()).flatten();
            alerts.find(|alert| alert["labels"]["alertname"] == kind && alert["status"] == status)
        };
        eventually(&format!("{name} to hear of {kind}, {status}"), received).await
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        if let Self::Webhook { server, .. } = self {
            server.abort();
        }
    }
}
