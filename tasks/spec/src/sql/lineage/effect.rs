//! What one statement does to tables.

/// Names are as the database resolves them, with `.` between their parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Read(String),
    /// Adds or changes rows, or replaces a partition.
    Write(String),
    /// Replaces every row.
    Overwrite(String),
    /// Only removes rows, so nothing lands that a reader could wait for.
    Delete(String),
    Create(String, Lifetime),
    Alter(String),
    Drop(String),
    Rename {
        from: String,
        to: String,
    },
    /// Sets the schema of later unqualified names, or makes it unknown.
    Use(Option<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lifetime {
    New,
    /// `IF NOT EXISTS`: the table may hold earlier rows.
    NewOrKept,
    /// `OR REPLACE`.
    Replaced,
    /// Ends with the session.
    Temporary,
    /// Spark's `CACHE TABLE … AS`, a temporary view that only matters if the script reads it.
    Cached,
}
