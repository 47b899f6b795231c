//! A webhook that gets what Alertmanager's would: version 4 of its JSON.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use landfall_connections::SecretSource;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::web::{exchange, header_fault};
use super::{Audience, Failure, Fault, Limit, Post, Sender, Setting};
use crate::{Alert, Config, Content, Entry, Labels, Notice, annotation, label};

/// Go's zero time, which Alertmanager gives as the end of an alert that fires.
const NO_END: &str = "0001-01-01T00:00:00Z";

/// An address that takes Alertmanager's webhook JSON.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// An `http://` or `https://` address.
    url: Setting,
    /// Further headers, such as `Authorization`.
    #[serde(default)]
    #[schemars(skip_serializing)]
    headers: BTreeMap<String, Setting>,
    /// The most alerts in one request. The rest are only counted. No limit by default.
    max_alerts: Option<NonZeroU32>,
    /// The most requests a minute. No limit by default.
    per_minute: Option<NonZeroU32>,
}

impl Sender for Webhook {
    fn audience(&self) -> Audience {
        Audience::Program
    }

    fn destination(&self, _: &Config) -> String {
        self.url.identity()
    }

    fn limits(&self, _: &Config) -> Vec<Limit> {
        Vec::from_iter(self.per_minute.map(|count| Limit::per_minute(count.get())))
    }

    fn faults(&self) -> Vec<Fault> {
        self.url.url_fault().into_iter().chain(header_fault(&self.headers)).collect()
    }

    fn secrets(&self) -> Vec<&SecretSource> {
        self.headers.values().chain([&self.url]).filter_map(Setting::source).collect()
    }

    async fn send(&self, post: &Post<'_>) -> Result<(), Failure> {
        let Content::Alerts(notice) = &post.delivery.message.content else { return Ok(()) };
        let request = post.client()?.post(post.url(&self.url)?).json(&self.body(notice, post));
        exchange(request.headers(post.headers(&self.headers)?)).await?.succeeded()
    }
}

impl Webhook {
    fn body(&self, notice: &Notice, post: &Post<'_>) -> Value {
        let most = self.max_alerts.map_or(usize::MAX, |most| most.get() as usize);
        let alerts = notice.alerts.iter().take(most).map(|entry| {
            let mut alert = alert_json(entry, post);
            // Receivers may count on these, also where an alert has no owner or no task.
            for name in [label::OWNER, label::WORKFLOW, label::TASK] {
                alert["labels"][name] = entry.alert.label(name).unwrap_or_default().into();
            }
            alert["status"] = status(entry.ended_at.is_none()).into();
            alert["fingerprint"] = entry.alert.fingerprint().into();
            alert
        });
        json!({
            "version": "4",
            "groupKey": notice.group_key(),
            "truncatedAlerts": notice.alerts.len().saturating_sub(most),
            "status": status(post.delivery.message.firing().next().is_some()),
            "receiver": post.delivery.to.name(),
            "groupLabels": notice.group,
            "commonLabels": common(notice, |alert| &alert.labels),
            "commonAnnotations": common(notice, |alert| &alert.annotations),
            "externalURL": post.config.url.as_deref().unwrap_or_default(),
            "alerts": alerts.collect::<Vec<_>>(),
        })
    }
}

/// The keys that Alertmanager's webhook and its own API have in common.
pub(super) fn alert_json(entry: &Entry, post: &Post<'_>) -> Value {
    let link = post.wording.reader.link(entry.alert.annotation(annotation::LINK));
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

/// The pairs that every alert has.
pub(super) fn common(notice: &Notice, pairs: impl Fn(&Alert) -> &Labels) -> Labels {
    let mut all = notice.alerts.iter().map(|entry| pairs(&entry.alert));
    let mut shared = all.next().cloned().unwrap_or_default();
    all.for_each(|own| shared.retain(|name, value| own.get(name) == Some(value)));
    shared
}
