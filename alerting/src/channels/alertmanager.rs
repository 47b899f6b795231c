//! Forwarding to Prometheus Alertmanager.

use std::collections::BTreeMap;

use landfall_connections::SecretSource;
use landfall_scheduler::time::Millis;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::web::{exchange, header_fault};
use super::webhook::alert_json;
use super::{Audience, Failure, Fault, Limit, Post, Sender, Setting};
use crate::Config;

/// Alertmanager resolves an alert at the end that it was last given. This outlasts a takeover.
const LIFETIME: Millis = Millis::minutes(10);
const PATH: &str = "/api/v2/alerts";

/// A Prometheus Alertmanager.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Alertmanager {
    /// Its address, such as `http://alertmanager:9093`.
    url: Setting,
    /// Further headers, such as `Authorization`.
    #[serde(default)]
    #[schemars(skip_serializing)]
    headers: BTreeMap<String, Setting>,
}

impl Sender for Alertmanager {
    fn audience(&self) -> Audience {
        Audience::Program
    }

    fn destination(&self, _: &Config) -> String {
        self.url.identity()
    }

    fn limits(&self, _: &Config) -> Vec<Limit> {
        Vec::new()
    }

    fn faults(&self) -> Vec<Fault> {
        self.url.url_fault().into_iter().chain(header_fault(&self.headers)).collect()
    }

    fn secrets(&self) -> Vec<&SecretSource> {
        self.headers.values().chain([&self.url]).filter_map(Setting::source).collect()
    }

    async fn send(&self, post: &Post<'_>) -> Result<(), Failure> {
        let mut url = post.url(&self.url)?;
        url.set_path(&format!("{}{PATH}", url.path().trim_end_matches('/').trim_end_matches(PATH)));
        let alerts = post.delivery.message.alerts().iter().map(|entry| {
            let mut alert = alert_json(entry, post);
            alert["endsAt"] = json!(entry.ended_at.unwrap_or(post.now + LIFETIME).timestamp());
            alert
        });
        let request = post.client()?.post(url).json(&Value::from_iter(alerts));
        exchange(request.headers(post.headers(&self.headers)?)).await?.succeeded()
    }
}
