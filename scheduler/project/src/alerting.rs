//! The `alerting` key of `landfall.yaml`.

use std::collections::BTreeMap;

use landfall_scheduler::time::Millis;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::report::Report;
use crate::spec::values::{Span, length};
use crate::yaml::Node;

/// Where alerts go.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Alerting {
    /// Destinations, by name.
    #[serde(default)]
    pub receivers: BTreeMap<String, Receiver>,
    pub route: Option<Route>,
}

/// A destination for alerts.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Receiver {
    pub webhook: Webhook,
}

/// An address that takes Alertmanager's webhook JSON.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Webhook {
    /// An `http://` or `https://` URL.
    pub url: String,
}

/// Which receiver gets the alerts, and when.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Route {
    /// A name under `receivers`.
    pub receiver: String,
    /// How long to gather alerts before the first message: 30s by default.
    #[serde(default = "usual_group_wait", deserialize_with = "length")]
    #[schemars(with = "Span", skip_serializing)]
    pub group_wait: Millis,
}

fn usual_group_wait() -> Millis {
    Millis::seconds(30)
}

impl Alerting {
    /// `node` is what this was read from.
    pub(crate) fn check(&self, node: &Node, report: &Report) {
        for (name, Receiver { webhook }) in &self.receivers {
            if !["http://", "https://"].iter().any(|scheme| webhook.url.starts_with(scheme)) {
                let place = node.place_of(&["receivers", name, "webhook", "url"]);
                report.error(place, "this is not a web address", "start with http:// or https://");
            }
        }
        let Some(Route { receiver, .. }) = &self.route else { return };
        let declared = node.get("receivers").map_or(&[][..], Node::entries);
        if !declared.iter().any(|entry| *entry.key == **receiver) {
            let names = declared.iter().map(|entry| &*entry.key);
            let hint = report.suggest(receiver, names, "declare it under `receivers`");
            let message = format!("no receiver named {}", crate::yaml::quoted(receiver));
            report.error(node.place_of(&["route", "receiver"]), message, hint);
        }
    }
}
