//! A webhook that receives Alertmanager's JSON payload, version 4.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use landfall_connections::SecretSource;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::web::{exchange, header_error};
use super::{
    Audience, ChannelBackend, Failure, RateLimit, SendContext, Setting, SettingError, Smtp,
};
use crate::{Alert, Content, Entry, Labels, Notification, annotation, label};

/// Go's zero time, which Alertmanager uses as the end of a firing alert.
const NO_END: &str = "0001-01-01T00:00:00Z";

/// A URL that accepts Alertmanager's webhook JSON.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// An `http://` or `https://` address.
    url: Setting,
    /// Extra HTTP headers, such as `Authorization`.
    #[serde(default)]
    #[schemars(skip_serializing)]
    headers: BTreeMap<String, Setting>,
    /// The maximum number of alerts per request. The rest are only counted. No limit by default.
    max_alerts: Option<NonZeroU32>,
    /// The maximum number of requests per minute. No limit by default.
    per_minute: Option<NonZeroU32>,
}

impl ChannelBackend for Webhook {
    fn audience(&self) -> Audience {
        Audience::Program
    }

    fn destination(&self, _: Option<&Smtp>) -> String {
        self.url.identity()
    }

    fn limits(&self, _: Option<&Smtp>) -> Vec<RateLimit> {
        Vec::from_iter(self.per_minute.map(|count| RateLimit::per_minute(count.get())))
    }

    fn validate(&self) -> Vec<SettingError> {
        self.url.url_error().into_iter().chain(header_error(&self.headers)).collect()
    }

    fn secrets(&self) -> Vec<&SecretSource> {
        self.headers.values().chain([&self.url]).filter_map(Setting::source).collect()
    }

    async fn send(&self, context: &SendContext<'_>) -> Result<(), Failure> {
        let Content::Alerts(notification) = &context.delivery.message.content else {
            return Ok(());
        };
        let request =
            context.client()?.post(context.url(&self.url)?).json(&self.body(notification, context));
        exchange(request.headers(context.headers(&self.headers)?)).await?.check_status()
    }
}

impl Webhook {
    fn body(&self, notification: &Notification, context: &SendContext<'_>) -> Value {
        let limit = self.max_alerts.map_or(usize::MAX, |limit| limit.get() as usize);
        let alerts = notification.alerts.iter().take(limit).map(|entry| {
            let mut alert = alert_json(entry, context);
            // Always include these labels, even if empty, since receivers may depend on them.
            for name in [label::OWNER, label::WORKFLOW, label::TASK] {
                alert["labels"][name] = entry.alert.label(name).unwrap_or_default().into();
            }
            alert["status"] = status(entry.ended_at.is_none()).into();
            alert["fingerprint"] = entry.alert.fingerprint().into();
            alert
        });
        json!({
            "version": "4",
            "groupKey": notification.group_key(),
            "truncatedAlerts": notification.alerts.len().saturating_sub(limit),
            "status": status(context.delivery.message.firing().next().is_some()),
            "receiver": context.delivery.to.name(),
            "groupLabels": notification.group,
            "commonLabels": common(notification, |alert| &alert.labels),
            "commonAnnotations": common(notification, |alert| &alert.annotations),
            "externalURL": context.renderer.reader.url.unwrap_or_default(),
            "alerts": alerts.collect::<Vec<_>>(),
        })
    }
}

/// The keys that Alertmanager's webhook and its own API have in common.
pub(super) fn alert_json(entry: &Entry, context: &SendContext<'_>) -> Value {
    let link = context.renderer.reader.link(entry.alert.annotation(annotation::LINK));
    json!({
        "labels": entry.alert.labels,
        "annotations": entry.alert.annotations,
        "startsAt": entry.since.timestamp(),
        "endsAt": entry.ended_at.map_or(NO_END.to_owned(), |end| end.timestamp().to_string()),
        "generatorURL": link.unwrap_or_default(),
    })
}

pub(super) fn status(is_firing: bool) -> &'static str {
    if is_firing { "firing" } else { "resolved" }
}

/// Returns the labels or annotations that all alerts share.
pub(super) fn common(notification: &Notification, pairs: impl Fn(&Alert) -> &Labels) -> Labels {
    let mut all = notification.alerts.iter().map(|entry| pairs(&entry.alert));
    let mut shared = all.next().cloned().unwrap_or_default();
    all.for_each(|own| shared.retain(|name, value| own.get(name) == Some(value)));
    shared
}
