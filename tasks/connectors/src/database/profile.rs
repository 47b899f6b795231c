//! Per-database SQL snippets and capabilities.

use landfall_spec::sql::Dialect;

use super::TableRules;
use crate::row::ValueRules;

pub struct Profile {
    pub dialect: Dialect,
    pub values: ValueRules,
    pub new_tables: TableRules,
    /// Whether the database is a file, which a task may create later.
    pub is_file: bool,

    /// Lists every table's schema and name, and 1 if that is the session's schema. It leaves out
    /// views and partitions, whose rows are those of other tables.
    pub tables_query: &'static str,
    /// Lists a table's columns: name, type, primary key position or 0, full type, and `sequence`,
    /// `identity` or `computed` for generated values.
    pub columns_query: &'static str,
    /// Lists the index name and column name for each column of a table's unique indexes.
    pub unique_keys_query: &'static str,
    /// Lists the tables that a delete from a table cascades to.
    pub cascades_query: &'static str,
    /// Returns a table's storage engine if it is not transactional.
    pub storage_engine_query: Option<&'static str>,
    /// One of these queries returns a row on a replica.
    pub replica_queries: &'static [&'static str],
    /// Returns `1` or `on` if the server is read-only.
    pub read_only_query: Option<&'static str>,

    pub begin: &'static str,
    pub begin_read_only: &'static str,
    /// Starts a transaction in which all queries see one snapshot.
    pub begin_snapshot: &'static [&'static str],
    /// Returns a row or fails if a transaction is open.
    pub detect_open_transaction: &'static str,
    /// Makes statements wait only a few seconds for a lock.
    pub short_lock_timeout: &'static str,
    /// Prepares a sink's session for a copy whose source is the same database.
    pub before_same_database_copy: Option<&'static str>,

    /// The type for text of any length.
    pub long_text_type: &'static str,
    /// The CREATE TABLE suffix that makes a table transactional.
    pub table_options: &'static str,
    /// The keyword between IN and a list of rows.
    pub row_list_keyword: &'static str,
    /// Whether a copy is faster if the server casts dates and times to text.
    pub reads_times_as_text: bool,
    /// Whether an upsert may update the row of another key, through another unique index or a
    /// collation that treats two keys as equal.
    pub upsert_may_match_other_key: bool,
}

impl Profile {
    /// The base for a database that is written through a staging table, and so needs none of the
    /// statements for indexes and transactions.
    pub const fn staged(dialect: Dialect, new_tables: TableRules) -> Self {
        Self {
            dialect,
            values: ValueRules::PLAIN,
            new_tables,
            is_file: false,
            tables_query: "",
            columns_query: "",
            unique_keys_query: "",
            cascades_query: "",
            storage_engine_query: None,
            replica_queries: &[],
            read_only_query: None,
            begin: "",
            begin_read_only: "",
            begin_snapshot: &[],
            detect_open_transaction: "SELECT 1 WHERE 1 = 0",
            short_lock_timeout: "",
            before_same_database_copy: None,
            long_text_type: "",
            table_options: "",
            row_list_keyword: "",
            reads_times_as_text: false,
            upsert_may_match_other_key: false,
        }
    }
}
