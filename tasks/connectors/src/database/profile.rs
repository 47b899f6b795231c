//! The fixed SQL and the abilities in which databases differ.

use landfall_spec::sql::Dialect;

use crate::row::ValueRules;

pub struct Profile {
    pub dialect: Dialect,
    pub values: ValueRules,
    /// Whether it is a file, which a task may be going to create.
    pub is_file: bool,

    /// For each column of a table: its name, its type, its place in the primary key or 0, its full
    /// type, and `sequence`, `identity` or `computed` if the database supplies its values.
    pub columns_query: &'static str,
    /// For each column of a table's unique indexes: the index's name, and its own.
    pub unique_keys_query: &'static str,
    /// The tables whose rows a foreign key changes when one of a table's rows is deleted.
    pub cascades_query: &'static str,
    /// A table's storage engine, if that has no transactions.
    pub engine_query: Option<&'static str>,
    /// One of these gives a row if the server is a replica.
    pub replica_queries: &'static [&'static str],
    /// Gives `1` or `on` if the server refuses writes.
    pub read_only_query: Option<&'static str>,

    pub begin: &'static str,
    pub begin_read_only: &'static str,
    /// Starts a transaction in which all queries see one moment.
    pub begin_snapshot: &'static [&'static str],
    /// Gives a row, or is refused, if a transaction is open.
    pub transaction_probe: &'static str,
    /// Makes statements wait only a few seconds for a lock.
    pub short_lock_timeout: &'static str,
    /// Prepares a sink's session for a copy whose source is the same database.
    pub before_copy_within: Option<&'static str>,

    /// The type for text of any length.
    pub long_text_type: &'static str,
    /// What follows CREATE TABLE to give the table transactions.
    pub table_options: &'static str,
    /// What comes before a list of rows after IN.
    pub row_list_keyword: &'static str,
    /// Whether a copy is faster if the server casts dates and times to text.
    pub reads_times_as_text: bool,
    /// Whether an upsert may update the row of another key, through another unique index or a
    /// collation that treats two keys as equal.
    pub upsert_may_collide: bool,
}
