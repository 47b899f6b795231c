//! A workflow's `on`: the events that start its runs.

use landfall_model::state::RunState;
use landfall_model::table::Table;
use landfall_model::time::{Millis, Moment};

/// An event of any of these sources starts a run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subscription {
    pub tables: Vec<Table>,
    /// The other names under which the project's tasks write `tables`.
    pub table_aliases: Vec<Table>,
    pub workflows: Vec<String>,
    /// The states in which a run of `workflows` must end.
    pub ends: Vec<RunState>,
    /// Paths, which may have wildcards.
    pub files: Vec<String>,
    /// A file is complete once it has not changed for this long.
    pub stable_for: Millis,
    pub has_webhook: bool,
    pub gather: Option<Gather>,
    /// Whether the tables and ends of a backfill count.
    pub follows_backfills: bool,
}

/// How a burst of events is gathered into one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gather {
    /// The run starts when no event has come for this long.
    pub quiet: Millis,
    /// It starts at the latest this long after its first event.
    pub at_most: Millis,
}

impl Subscription {
    pub fn watches(&self, written: &Table) -> bool {
        self.tables.iter().chain(&self.table_aliases).any(|table| table.matches(written))
    }

    /// Whether other runs start it when all goes well.
    pub fn follows_successes(&self) -> bool {
        !self.tables.is_empty()
            || (!self.workflows.is_empty() && self.ends.contains(&RunState::Success))
    }

    /// The sources in English, such as "when ods.orders is written".
    pub fn describe(&self) -> String {
        let ends = Vec::from_iter(self.ends.iter().map(|end| end.word())).join(", ");
        let tables = self.tables.iter().map(|table| format!("{} is written", table.name));
        let workflows = self.workflows.iter().map(|name| format!("{name} ends ({ends})"));
        let files = self.files.iter().map(|path| format!("{path} arrives"));
        let webhook = self.has_webhook.then(|| "its webhook is called".to_owned());
        let all = Vec::from_iter(tables.chain(workflows).chain(files).chain(webhook));
        format!("when {}", all.join(" or "))
    }
}

impl Gather {
    /// When the run of a burst starts, unless another event comes before then.
    pub fn due(self, first: Moment, last: Moment) -> Moment {
        (last + self.quiet).min(first + self.at_most)
    }
}
