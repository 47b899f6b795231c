//! Tables: the datasets that tasks read and write.

use serde::{Deserialize, Serialize};

/// The tables that a task reads and writes. Both lists are sorted, and have no repeats.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    pub reads: Vec<Table>,
    pub writes: Vec<Table>,
    /// Whether some of the task's SQL was not understood, so that the lists may lack tables.
    pub is_unknown: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Table {
    /// In lower case, without quotes, and qualified as far as is known, such as `ods.orders`.
    pub name: String,
    /// The connection that holds it, if known. It tells a copy's source from its sink.
    pub connection: Option<String>,
}

impl Lineage {
    pub fn new(
        reads: impl IntoIterator<Item = Table>,
        writes: impl IntoIterator<Item = Table>,
    ) -> Self {
        Self { reads: sorted(reads), writes: sorted(writes), is_unknown: false }
    }
}

impl Table {
    pub fn named(name: &str) -> Self {
        Self { name: name.trim().to_lowercase(), connection: None }
    }

    /// Whether both may be one table: the names are equal, and the connections do not differ.
    pub fn matches(&self, other: &Self) -> bool {
        let connections = self.connection.as_ref().zip(other.connection.as_ref());
        self.name == other.name && connections.is_none_or(|(own, other)| own == other)
    }
}

fn sorted(tables: impl IntoIterator<Item = Table>) -> Vec<Table> {
    let mut tables = Vec::from_iter(tables);
    tables.sort();
    tables.dedup();
    tables.shrink_to_fit();
    tables
}
