//! Silences and acknowledgements, which stop notifications.

use std::collections::HashMap;

use landfall_model::time::Moment;

use crate::{Alert, Matcher, annotation, label};

#[derive(Clone, Debug, Default)]
pub struct Muting {
    pub silences: Vec<Silence>,
    /// Who acknowledged each alert, by its id.
    pub acknowledged: HashMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Silence {
    pub id: i64,
    pub matchers: Vec<Matcher>,
    pub starts_at: Moment,
    pub ends_at: Moment,
}

impl Muting {
    pub fn silencing(&self, alert: &Alert, now: Moment) -> impl Iterator<Item = &Silence> {
        self.silences.iter().filter(move |silence| {
            (silence.starts_at..silence.ends_at).contains(&now) && silence.covers(alert)
        })
    }
}

impl Silence {
    /// A silence that names a task, a table or a workflow also covers the incidents that it causes.
    pub fn covers(&self, alert: &Alert) -> bool {
        let matches = |labels| self.matchers.iter().all(|matcher| matcher.matches(labels));
        let names_source = |matcher: &Matcher| {
            [label::WORKFLOW, label::TASK, label::TABLE]
                .iter()
                .any(|name| matcher.required(name).is_some())
        };
        let root = alert.label(label::ROOT_CAUSE).and_then(|root| root.split_once('/'));
        let root = root.filter(|_| {
            alert.annotation(annotation::INCIDENT).is_some()
                && self.matchers.iter().any(names_source)
        });
        let as_root = root.map(|(workflow, task)| {
            let tables = alert.annotation(annotation::ROOT_CAUSE_TABLE).unwrap_or_default();
            let bare = Alert { labels: alert.labels.clone(), ..Alert::default() };
            bare.about(workflow, task).with_label(label::TABLE, tables)
        });
        matches(&alert.labels) || as_root.as_ref().is_some_and(|root| matches(&root.labels))
    }
}
