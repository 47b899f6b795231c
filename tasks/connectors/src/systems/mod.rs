//! The registry of connectors. Each outside system has a module here, and a line in [`connector_of`].

mod clickhouse;
mod elasticsearch;
mod files;
mod hbase;
mod hive;
mod mysql;
pub(crate) mod postgres;
pub(crate) mod sqlite;
mod trino;

use landfall_connections::{System, Target};

pub(crate) use self::files::{FileStore, write_csv_record};
pub(crate) use self::hive::{Beeline, HiveWriter};
pub(crate) use self::mysql::MySql;
use crate::Result;
use crate::connector::Connector;
use crate::database::Database;

pub(crate) fn connector_of(target: &Target) -> Result<&'static dyn Connector> {
    Ok(match target.system() {
        Some(System::Postgres) => &postgres::Postgres,
        Some(System::MySql) => &mysql::MySql,
        Some(System::Sqlite) => &sqlite::Sqlite,
        Some(System::ClickHouse) => &clickhouse::CURRENT,
        Some(System::Trino) => &trino::Trino,
        Some(System::Hive) => &hive::Hive,
        Some(System::Elasticsearch) => &elasticsearch::Elasticsearch,
        Some(System::HBase) => &hbase::HBase,
        Some(System::Files) => &files::Files,
        Some(System::Yarn | System::Kubernetes | System::Smtp | System::Http) | None => {
            return Err(format!("`{}` holds no rows", target.name));
        }
    })
}

pub fn database_of(target: &Target) -> Result<&'static dyn Database> {
    connector_of(target)?.database().ok_or_else(|| format!("`{}` is not a database", target.name))
}
