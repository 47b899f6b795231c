//! SQLite-specific statements and value rules.

use landfall_spec::sql::Dialect;

use super::new_tables::TABLE_RULES;
use crate::database::Profile;
use crate::row::digits::Digits;
use crate::row::{Checked, ValueRules, is_bit_string, reject_if};
use crate::{Cell, Column, ColumnType};

pub static PROFILE: Profile = Profile {
    dialect: Dialect::Sqlite,
    values: RULES,
    new_tables: TABLE_RULES,
    is_file: true,
    tables_query: "
        SELECT schema, name, schema = 'main' FROM pragma_table_list
        WHERE type = 'table' AND substr(name, 1, 7) <> 'sqlite_'",
    columns_query: "
        SELECT name, type, pk, type, CASE
            WHEN hidden THEN 'computed'
            WHEN pk AND upper(type) = 'INTEGER' AND sum(pk) OVER () = 1 THEN 'sequence'
        END
        FROM pragma_table_xinfo(?, ?)
        WHERE hidden <> 1
        ORDER BY cid",
    unique_keys_query: "
        SELECT list.name, part.name
        FROM pragma_index_list(?1, ?2) list, pragma_index_info(list.name, ?2) part
        WHERE list.`unique` AND NOT list.partial",
    cascades_query: "
        SELECT child.name FROM pragma_table_list child, pragma_foreign_key_list(child.name, ?2) link
        WHERE child.schema = ?2 AND link.`table` = ?1 COLLATE NOCASE
            AND link.on_delete NOT IN ('RESTRICT', 'NO ACTION')",
    storage_engine_query: None,
    replica_queries: &[],
    read_only_query: None,
    // SQLite waits for the write lock only if the transaction requests it at the start.
    begin: "BEGIN IMMEDIATE",
    begin_read_only: "PRAGMA query_only = on",
    begin_snapshot: &["BEGIN"],
    detect_open_transaction: "BEGIN",
    short_lock_timeout: "PRAGMA busy_timeout = 3000",
    // A cache spill would wait for this copy's own reader.
    before_same_database_copy: Some("PRAGMA cache_spill = off"),
    long_text_type: "TEXT",
    table_options: "",
    row_list_keyword: "VALUES ",
    reads_times_as_text: false,
    upsert_may_match_other_key: false,
};

const RULES: ValueRules = ValueRules {
    check,
    takes_non_finite: |_, _| false,
    is_dynamically_typed: true,
    has_durations: true,
    ..ValueRules::PLAIN
};

/// Rejects numeric-looking text that a column of an unknown type would turn into a number.
fn check(cell: &Cell, from: &Column, to: &Column) -> Checked {
    let (ColumnType::Any, Cell::Text(text) | Cell::Decimal(text)) = (to.kind, cell) else {
        return Ok(());
    };
    if to.declared.is_empty() || Digits::parse(text.trim()).is_none() {
        return Ok(());
    }
    let is_same = text.parse::<i64>().is_ok_and(|whole| whole.to_string() == *text)
        || text.contains('.') && text.parse::<f64>().is_ok_and(|real| real.to_string() == *text);
    reject_if(!is_same || is_bit_string(from), "it would become a number: declare the column TEXT")
}
