//! Forwarding to Prometheus Alertmanager.

use std::collections::BTreeMap;

use landfall_connections::SecretSource;
use landfall_model::time::Millis;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::web::{exchange, header_error};
use super::webhook::alert_json;
use super::{
    Audience, ChannelBackend, Failure, RateLimit, SendContext, Setting, SettingError, Smtp,
};

/// Alertmanager resolves an alert at its last `endsAt`. This is longer than a failover.
const LIFETIME: Millis = Millis::minutes(10);
const PATH: &str = "/api/v2/alerts";

/// A Prometheus Alertmanager.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Alertmanager {
    /// The Alertmanager URL, such as `http://alertmanager:9093`.
    url: Setting,
    /// Extra HTTP headers, such as `Authorization`.
    #[serde(default)]
    #[schemars(skip_serializing)]
    headers: BTreeMap<String, Setting>,
}

impl ChannelBackend for Alertmanager {
    fn audience(&self) -> Audience {
        Audience::Program
    }

    fn destination(&self, _: Option<&Smtp>) -> String {
        self.url.identity()
    }

    fn limits(&self, _: Option<&Smtp>) -> Vec<RateLimit> {
        Vec::new()
    }

    fn validate(&self) -> Vec<SettingError> {
        self.url.url_error().into_iter().chain(header_error(&self.headers)).collect()
    }

    fn secrets(&self) -> Vec<&SecretSource> {
        self.headers.values().chain([&self.url]).filter_map(Setting::source).collect()
    }

    async fn send(&self, context: &SendContext<'_>) -> Result<(), Failure> {
        let mut url = context.url(&self.url)?;
        url.set_path(&format!("{}{PATH}", url.path().trim_end_matches('/').trim_end_matches(PATH)));
        let alerts = context.delivery.message.alerts().iter().map(|entry| {
            let mut alert = alert_json(entry, context);
            alert["endsAt"] = json!(entry.ended_at.unwrap_or(context.now + LIFETIME).timestamp());
            alert
        });
        let request = context.client()?.post(url).json(&Value::from_iter(alerts));
        exchange(request.headers(context.headers(&self.headers)?)).await?.check_status()
    }
}
