//! PostgreSQL's SQL, and the values that it can hold.

use landfall_spec::sql::Dialect;

use super::new_tables::TABLE_RULES;
use crate::database::Profile;
use crate::row::{Checked, ValueRules, reject_if};
use crate::{Cell, Column, ColumnType};

pub static PROFILE: Profile = Profile {
    dialect: Dialect::Postgres,
    values: RULES,
    new_tables: TABLE_RULES,
    is_file: false,
    tables_query: "
        SELECT nspname::text, relname::text, (nspname = current_schema())::int
        FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE relkind IN ('r', 'p') AND NOT relispartition
            AND nspname !~ '^pg_' AND nspname <> 'information_schema'",
    // A domain is treated as its base type.
    columns_query: "
        SELECT attname, format_type(base.type, -1), (
            SELECT count(*) FROM pg_constraint
            WHERE conrelid = attrelid AND contype = 'p' AND attnum = ANY (conkey)
        ), format_type(base.type, base.modifier), CASE
            WHEN to_jsonb(a) ->> 'attgenerated' <> '' THEN 'computed'
            WHEN to_jsonb(a) ->> 'attidentity' = 'a' THEN 'identity'
            WHEN pg_get_serial_sequence(attrelid::regclass::text, attname) <> '' THEN 'sequence'
        END
        FROM pg_attribute a, LATERAL (
            WITH RECURSIVE chain (type, modifier, depth) AS (
                SELECT atttypid, atttypmod, 0
                UNION ALL
                SELECT typbasetype, typtypmod, depth + 1
                FROM chain JOIN pg_type ON pg_type.oid = type AND typtype = 'd'
            )
            SELECT type, modifier FROM chain ORDER BY depth DESC LIMIT 1
        ) base
        WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
        ORDER BY attnum",
    unique_keys_query: "
        SELECT indexrelid::text, attname
        FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
        WHERE indrelid = to_regclass($1) AND indisunique AND indimmediate
            AND indpred IS NULL AND indexprs IS NULL",
    cascades_query: "
        SELECT conrelid::regclass::text FROM pg_constraint
        WHERE confrelid = to_regclass($1) AND confdeltype NOT IN ('a', 'r')",
    storage_engine_query: None,
    replica_queries: &["
        SELECT 1 WHERE pg_is_in_recovery() OR EXISTS (
            SELECT FROM pg_subscription JOIN pg_database ON pg_database.oid = subdbid
            WHERE datname = current_database())"],
    read_only_query: Some("SELECT current_setting('transaction_read_only')"),
    begin: "BEGIN",
    begin_read_only: "START TRANSACTION READ ONLY",
    begin_snapshot: &["BEGIN ISOLATION LEVEL REPEATABLE READ"],
    detect_open_transaction: "SELECT 1 WHERE pg_catalog.txid_current_if_assigned() IS NOT NULL",
    short_lock_timeout: "SET lock_timeout = '3s'",
    before_same_database_copy: None,
    long_text_type: "TEXT",
    table_options: "",
    row_list_keyword: "",
    reads_times_as_text: false,
    upsert_may_match_other_key: false,
};

const NO_NUL: &str = "PostgreSQL's text has no NUL character";

const RULES: ValueRules = ValueRules {
    check,
    takes_non_finite: |kind, text| match kind {
        ColumnType::Decimal(Some(_)) => text == "NaN",
        _ => !matches!(kind, ColumnType::Integer(_)),
    },
    nul_error: Some(NO_NUL),
    native_types_are_text: true,
    has_bit_strings: true,
    has_end_of_day: true,
    has_unbounded_dates: true,
    ..ValueRules::PLAIN
};

fn check(cell: &Cell, _: &Column, to: &Column) -> Checked {
    let (ColumnType::Json, Cell::Text(text)) = (to.kind, cell) else { return Ok(()) };
    let has_nul = || text.contains(r"\u0000") && text.replace(r"\\", "").contains(r"\u0000");
    reject_if(to.type_name == "jsonb" && has_nul(), NO_NUL)
}
