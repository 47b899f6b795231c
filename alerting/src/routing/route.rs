//! The routing tree: which receivers an alert's labels match, and how their messages are grouped.

use landfall_model::time::Millis;

use crate::{Addressee, Labels, Matcher, Severity, label};

/// A routing tree node, with inherited settings resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// The route's path in the configuration, such as `route.routes[2]`.
    pub path: String,
    pub matchers: Vec<Matcher>,
    pub receiver: Option<Addressee>,
    /// Whether the alert's owner is also notified.
    pub notify_owner: bool,
    pub grouping: Grouping,
    pub escalate: Vec<Escalation>,
    /// Whether later siblings are tried after this one has matched.
    pub continues: bool,
    pub routes: Vec<Route>,
}

/// Another contact to notify if an alert is unacknowledged this long after its first message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Escalation {
    pub after: Millis,
    pub to: Addressee,
    /// The minimum severity that escalates.
    pub severity: Severity,
}

/// Which alerts share a message, and how often one is sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grouping {
    pub group_by: GroupBy,
    pub group_wait: Millis,
    pub group_interval: Millis,
    pub repeat_interval: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupBy {
    Labels(Vec<String>),
    /// Each alert is sent alone.
    Everything,
}

impl Default for Route {
    fn default() -> Self {
        let group_by = GroupBy::Labels([label::OWNER, label::ROOT_CAUSE].map(String::from).into());
        Self {
            path: "route".to_owned(),
            matchers: Vec::new(),
            receiver: None,
            notify_owner: true,
            grouping: Grouping {
                group_by,
                group_wait: Millis::seconds(30),
                group_interval: Millis::minutes(5),
                repeat_interval: Millis::hours(4),
            },
            escalate: Vec::new(),
            continues: false,
            routes: Vec::new(),
        }
    }
}

impl Route {
    /// The deepest routes that these labels match, in order. The root matches everything.
    pub fn matching(&self, labels: &Labels) -> Vec<&Self> {
        let mut found = Vec::new();
        for route in &self.routes {
            if route.matchers.iter().all(|matcher| matcher.matches(labels)) {
                found.extend(route.matching(labels));
                if !route.continues {
                    break;
                }
            }
        }
        if found.is_empty() { vec![self] } else { found }
    }
}

impl GroupBy {
    pub(super) fn of<'a>(&self, labels: &'a Labels) -> Vec<(&'a str, &'a str)> {
        let all = labels.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        match self {
            Self::Labels(names) => {
                all.filter(|pair| names.iter().any(|name| name == pair.0)).collect()
            }
            Self::Everything => all.collect(),
        }
    }
}
