//! The `monitoring` key of `landfall.yaml`: alert thresholds and log rules.

use std::collections::BTreeMap;

use landfall_alerting::Severity;
use landfall_alerting::channels::{Setting, is_web_address};
use landfall_model::sla::RiskRule;
use landfall_model::time::Millis;
use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::report::Reporter;
use crate::spec::values::{Delay, Factor, Size, Span, byte_count, positive_length};
use crate::yaml::{HINT_SEPARATOR, Node};

const MAX_LOG_RULES: usize = 200;
const MAX_PATTERN_BYTES: usize = 2000;
const MAX_COMPILED_PATTERN_BYTES: usize = 2 << 20;

/// When alerts are raised. Their recipients are set under `alerting`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Monitoring {
    /// An SLA is at risk when its chance of being on time is below this: 0.7 by default.
    #[serde(deserialize_with = "probability")]
    #[schemars(range(min = 0, max = 1), skip_serializing)]
    pub sla_probability: f64,
    /// An SLA is also at risk when its forecast slack is less than this: 0s by default.
    #[serde(deserialize_with = "delay")]
    #[schemars(with = "Delay", skip_serializing)]
    pub sla_margin: Millis,
    /// How long before its tick a run's SLAs can be at risk: 12h by default.
    #[serde(deserialize_with = "delay")]
    #[schemars(with = "Delay", skip_serializing)]
    pub sla_lookahead: Millis,
    /// An attempt is slow when it has run this many times its usual length: 2 by default.
    #[serde(deserialize_with = "factor")]
    #[schemars(with = "Factor", skip_serializing)]
    pub slow_factor: f64,
    /// A slow attempt is also at least this much over its usual length: 5m by default.
    #[serde(deserialize_with = "delay")]
    #[schemars(with = "Delay", skip_serializing)]
    pub slow_margin: Millis,
    /// How long a task may be ready while no worker serves its queue: 1m by default.
    #[serde(deserialize_with = "delay")]
    #[schemars(with = "Delay", skip_serializing)]
    pub worker_wait: Millis,
    /// How long a queue may have tasks waiting for its slots without a break: 30m by default.
    #[serde(deserialize_with = "delay")]
    #[schemars(with = "Delay", skip_serializing)]
    pub queue_wait: Millis,
    /// The minimum available memory: 256MiB by default.
    #[serde(deserialize_with = "byte_count")]
    #[schemars(with = "Size", skip_serializing)]
    pub free_memory: u64,
    /// The minimum free disk space for the service's state: 1GiB by default.
    #[serde(deserialize_with = "byte_count")]
    #[schemars(with = "Size", skip_serializing)]
    pub free_disk: u64,
    /// How long an unresolved failure or missed SLA keeps firing: 24h by default.
    #[serde(deserialize_with = "positive_length")]
    #[schemars(with = "Span", skip_serializing)]
    pub keep_firing: Millis,
    /// Whether connections, tables, programs, files and secrets are checked ahead: true by default.
    #[schemars(skip_serializing)]
    pub preflight: bool,
    /// The minimum time between two rounds of preflight checks: 1m by default.
    #[serde(deserialize_with = "positive_length")]
    #[schemars(with = "Span", skip_serializing)]
    pub preflight_every: Millis,
    /// A task is likely to fail when its failure probability is at least this: 0.5 by default.
    #[serde(deserialize_with = "probability")]
    #[schemars(range(min = 0, max = 1), skip_serializing)]
    pub failure_probability: f64,
    #[schemars(skip_serializing)]
    pub heartbeat: Option<Heartbeat>,
    /// Rules that match lines of task logs, by name.
    #[schemars(skip_serializing)]
    pub log_rules: BTreeMap<String, LogRule>,
}

/// An external URL that is called while the scheduler makes progress.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Heartbeat {
    pub url: Setting,
    /// 1m by default.
    #[serde(default = "a_minute", deserialize_with = "positive_length")]
    #[schemars(with = "Span", skip_serializing)]
    pub every: Millis,
}

/// What a line in a task's log means.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct LogRule {
    /// A regular expression to search for in each line.
    #[serde(rename = "match")]
    #[schemars(with = "String")]
    pub pattern: Pattern,
    /// A short description of the cause, shown on a failed attempt whose log matches.
    pub diagnosis: Option<String>,
    /// What to do about it.
    pub remedy: Option<String>,
    /// Raise an alert of this severity as soon as such a line is printed.
    #[serde(default)]
    #[schemars(with = "Option<String>", extend("enum" = ["info", "warning", "critical"]))]
    #[schemars(skip_serializing)]
    pub alert: Option<Severity>,
    /// Apply it only to these workflows.
    #[serde(default)]
    pub workflows: Vec<String>,
}

/// A regular expression of bounded size, which matches in time linear in the text.
#[derive(Clone, Debug)]
pub struct Pattern(pub Regex);

impl Default for Monitoring {
    fn default() -> Self {
        Self {
            sla_probability: RiskRule::default().probability,
            sla_margin: RiskRule::default().margin,
            sla_lookahead: Millis::hours(12),
            slow_factor: 2.0,
            slow_margin: Millis::minutes(5),
            worker_wait: Millis::minutes(1),
            queue_wait: Millis::minutes(30),
            free_memory: 256 << 20,
            free_disk: 1 << 30,
            keep_firing: Millis::days(1),
            preflight: true,
            preflight_every: Millis::minutes(1),
            failure_probability: 0.5,
            heartbeat: None,
            log_rules: BTreeMap::new(),
        }
    }
}

impl Monitoring {
    pub fn risk_rule(&self) -> RiskRule {
        RiskRule { probability: self.sla_probability, margin: self.sla_margin }
    }

    /// Validates the settings. `node` is the YAML that they were read from.
    pub(crate) fn check(&self, node: &Node, report: &Reporter) {
        if let Some(Heartbeat { url, every }) = &self.heartbeat {
            if matches!(url, Setting::Written(url) if !is_web_address(url)) {
                let location = node.location_of(&["heartbeat", "url"]);
                report.error(
                    location,
                    "this is not a web address",
                    "start with http:// or https://",
                );
            }
            if *every < Millis::seconds(1) {
                let location = node.location_of(&["heartbeat", "every"]);
                report.error(location, "this is too often", "the minimum is `1s`");
            }
        }
        if self.preflight_every < Millis::seconds(1) {
            report.error(
                node.location_of(&["preflight_every"]),
                "this is too often",
                "the minimum is `1s`",
            );
        }
        if self.log_rules.len() > MAX_LOG_RULES {
            let message = format!("there are more than {MAX_LOG_RULES} log rules");
            report.error(node.location_of(&["log_rules"]), message, "join patterns with `|`");
        }
        for name in self.log_rules.keys() {
            // Check the YAML itself, since a key with a bad value was already reported.
            let rule = node.get("log_rules").and_then(|rules| rules.get(name));
            if rule.is_some_and(|keys| keys.get("diagnosis").or(keys.get("alert")).is_none()) {
                let hint = "give it a `diagnosis`, an `alert` or both";
                report.error(
                    node.location_of(&["log_rules", name]),
                    "this rule does nothing",
                    hint,
                );
            }
        }
    }
}

impl LogRule {
    pub fn applies_to(&self, workflow: &str) -> bool {
        self.workflows.is_empty() || self.workflows.iter().any(|name| name == workflow)
    }
}

impl Pattern {
    /// Compiles a pattern. The error is a one-line message.
    pub fn new(text: &str) -> Result<Self, String> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(format!("the pattern is longer than {MAX_PATTERN_BYTES} bytes"));
        }
        match RegexBuilder::new(text).size_limit(MAX_COMPILED_PATTERN_BYTES).build() {
            Ok(regex) => Ok(Self(regex)),
            Err(regex::Error::Syntax(description)) => {
                let cause = description.rsplit("error: ").next().unwrap_or_default();
                Err(format!("this is not a regular expression: {cause}"))
            }
            Err(_) => Err("the pattern is too complex".to_owned()),
        }
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let bad = |message: &str, hint: &str| {
            D::Error::custom(format!("{message}{HINT_SEPARATOR}{hint}"))
        };
        // A YAML block scalar ends with a line break, which would never match a line.
        match Self::new(String::deserialize(from)?.trim_end_matches('\n')) {
            Ok(pattern) if pattern.0.is_match("") && pattern.0.is_match("\u{1}") => {
                Err(bad("this matches every line", "look for a stray `|`, `?` or `*`"))
            }
            Ok(pattern) => Ok(pattern),
            Err(message) => {
                Err(bad(&message, r"put `\` before any of `()[]{}.*+?|^$` meant as text"))
            }
        }
    }
}

fn a_minute() -> Millis {
    Millis::minutes(1)
}

fn delay<'de, D: Deserializer<'de>>(from: D) -> Result<Millis, D::Error> {
    Delay::deserialize(from).map(|delay| delay.0)
}

fn factor<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    Factor::deserialize(from).map(|factor| factor.0)
}

fn probability<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    let share = String::deserialize(from)?.trim().parse().ok();
    share.filter(|share| (0.0..=1.0).contains(share)).ok_or_else(|| {
        D::Error::custom(format!("expected a number from 0 to 1{HINT_SEPARATOR}write 70% as `0.7`"))
    })
}
