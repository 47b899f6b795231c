//! The tables found in a task, and why some may be missing.

use landfall_model::table::{Lineage, Table};

use super::variables::{UNRESOLVED, VARYING};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FoundTables {
    pub lineage: Lineage,
    /// The first reason for which `lineage.is_unknown` is set.
    pub unknown_reason: Option<String>,
}

impl FoundTables {
    pub(crate) fn set_unknown(&mut self, reason: impl Into<String>) {
        self.lineage.is_unknown = true;
        self.unknown_reason.get_or_insert_with(|| reason.into());
    }

    /// Adds the tables of `other`, and sorts the lists.
    pub fn add(&mut self, other: Self) {
        let Lineage { reads, writes, is_unknown } = std::mem::take(&mut self.lineage);
        self.lineage = Lineage::new(
            reads.into_iter().chain(other.lineage.reads),
            writes.into_iter().chain(other.lineage.writes),
        );
        self.lineage.is_unknown = is_unknown || other.lineage.is_unknown;
        self.unknown_reason = self.unknown_reason.take().or(other.unknown_reason);
    }

    /// Returns the table with `*` for each varying part of its name, or marks the lineage unknown.
    pub(crate) fn table(&mut self, name: &str, connection: Option<&str>) -> Option<Table> {
        let mut name = name.replace(VARYING, "*");
        while name.contains("**") {
            name = name.replace("**", "*");
        }
        if name.contains(UNRESOLVED) || name.split('.').any(|part| part == "*") {
            let name = name.replace(UNRESOLVED, "*");
            self.set_unknown(format!("the table `{name}` is named only when the task runs"));
            return None;
        }
        Some(Table { connection: connection.map(str::to_owned), ..Table::named(&name) })
    }
}
