//! MySQL's SQL.

use landfall_spec::sql::Dialect;

use super::new_tables::TABLE_RULES;
use super::values::RULES;
use crate::database::Profile;

pub static PROFILE: Profile = Profile {
    dialect: Dialect::MySql,
    values: RULES,
    new_tables: TABLE_RULES,
    is_file: false,
    tables_query: "
        SELECT CAST(table_schema AS CHAR), CAST(table_name AS CHAR),
            CASE WHEN table_schema = DATABASE() THEN 1 ELSE 0 END
        FROM information_schema.tables WHERE table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')",
    columns_query: "
        SELECT CAST(column_name AS CHAR), CAST(data_type AS CHAR), column_key = 'PRI',
            CAST(column_type AS CHAR), CASE
                WHEN extra REGEXP 'VIRTUAL|STORED|PERSISTENT|ROW (START|END)' THEN 'computed'
                WHEN extra LIKE '%auto_increment%' THEN 'sequence'
            END
        FROM information_schema.columns
        WHERE table_name = ? AND table_schema = COALESCE(?, DATABASE())
        ORDER BY ordinal_position",
    unique_keys_query: "
        SELECT CAST(index_name AS CHAR), CAST(column_name AS CHAR)
        FROM information_schema.statistics
        WHERE table_name = ? AND table_schema = COALESCE(?, DATABASE()) AND non_unique = 0",
    cascades_query: "
        SELECT CAST(table_name AS CHAR) FROM information_schema.referential_constraints
        WHERE referenced_table_name = ? AND unique_constraint_schema = COALESCE(?, DATABASE())
            AND delete_rule NOT IN ('RESTRICT', 'NO ACTION')",
    storage_engine_query: Some("
        SELECT CAST(COALESCE(engine, 'VIEW') AS CHAR) FROM information_schema.tables
        WHERE table_name = ? AND table_schema = COALESCE(?, DATABASE()) AND (
            engine IS NULL
            OR engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO'))"),
    replica_queries: &[
        "SELECT 1 FROM DUAL WHERE @@global.read_only NOT IN ('0', 'OFF')",
        "SELECT 1 FROM information_schema.processlist WHERE user = 'system user' LIMIT 1",
    ],
    read_only_query: Some("SELECT @@global.read_only"),
    begin: "BEGIN",
    begin_read_only: "START TRANSACTION READ ONLY",
    begin_snapshot: &[
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        "START TRANSACTION WITH CONSISTENT SNAPSHOT",
    ],
    detect_open_transaction: "SET TRANSACTION READ WRITE",
    short_lock_timeout: "SET lock_wait_timeout = 3",
    before_same_database_copy: None,
    // TEXT is too small for the checkpoints of many shards.
    long_text_type: "LONGTEXT",
    table_options: " ENGINE = InnoDB",
    row_list_keyword: "",
    // For each binary date the driver formats and drops an error, which doubles a copy's cost.
    reads_times_as_text: true,
    upsert_may_match_other_key: true,
};
