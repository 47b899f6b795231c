//! `landfall tables --sql`: the tables that a script reads and writes.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use clap::{Args, ValueEnum};
use landfall_model::table::Table;
use landfall_spec::sql::{FoundTables, ScriptDialect, find_tables};
use serde_json::json;

use crate::failure::{BadInput, Failure};

#[derive(Args)]
pub struct ScriptArguments {
    /// List the tables that this SQL script reads and writes
    #[arg(long, value_name = "FILE", conflicts_with_all = ["table", "search", "owner", "in_trouble", "all"])]
    pub sql: Option<PathBuf>,
    /// The script's dialect
    #[arg(long, value_enum, ignore_case = true, requires = "sql", default_value_t = Dialect::Generic)]
    pub dialect: Dialect,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Dialect {
    Generic,
    Hive,
    Spark,
    Mysql,
    Postgres,
    Sqlite,
    Clickhouse,
    Trino,
}

pub fn print_tables(path: &Path, dialect: Dialect, is_json: bool) -> Result<(), Failure> {
    let script = read(path).with_context(|| format!("cannot read {}", path.display()));
    let FoundTables { lineage, unknown_reason } = find_tables(&script.bad_input()?, dialect.into());
    let names = |tables: Vec<Table>| Vec::from_iter(tables.into_iter().map(|table| table.name));
    let (reads, writes) = (names(lineage.reads), names(lineage.writes));
    let mut out = io::stdout().lock();
    if is_json {
        let tables = json!({"reads": reads, "writes": writes, "unknown": lineage.is_unknown});
        writeln!(out, "{tables}")?;
    } else {
        for (access, names) in [("reads ", reads), ("writes", writes)] {
            names.iter().try_for_each(|name| writeln!(out, "{access}  {}", name.escape_debug()))?;
        }
    }
    if let Some(reason) = unknown_reason {
        eprintln!("warning: tables may be missing: {}", reason.escape_debug());
    }
    Ok(())
}

/// Reads text as a task's `file` is read: UTF-8, or what its byte order mark says.
fn read(path: &Path) -> anyhow::Result<String> {
    let bytes = std::fs::read(path)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    anyhow::ensure!(!is_malformed, "it is not UTF-8 text");
    Ok(text.into_owned())
}

impl From<Dialect> for ScriptDialect {
    fn from(dialect: Dialect) -> Self {
        match dialect {
            Dialect::Generic => Self::Generic,
            Dialect::Hive => Self::Hive,
            Dialect::Spark => Self::Spark,
            Dialect::Mysql => Self::MySql,
            Dialect::Postgres => Self::Postgres,
            Dialect::Sqlite => Self::Sqlite,
            Dialect::Clickhouse => Self::ClickHouse,
            Dialect::Trino => Self::Trino,
        }
    }
}
