//! Silences and acknowledgements, which stop notifications.

use std::collections::HashMap;

use landfall_model::time::Moment;

use crate::{Alert, Matcher};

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
            (silence.starts_at..silence.ends_at).contains(&now)
                && silence.matchers.iter().all(|matcher| matcher.matches(&alert.labels))
        })
    }
}
