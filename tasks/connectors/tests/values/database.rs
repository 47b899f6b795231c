//! Scratch databases, and helpers to copy between them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

use landfall_connections::{Connection, SecretSource, Target};
use landfall_connectors::database::{Session, SessionPurpose, error_message};
use landfall_connectors::{Cell, Hooks, JobContext, JobSummary, Row, copy_rows, database_of};
use landfall_spec::sql::Statement;
use landfall_spec::transfer::{Mode, Sink, Source, Transfer, TransferLimits};
use tempfile::TempDir;

use crate::column_types;

pub struct Database {
    pub target: Target,
    pub folder: TempDir,
    session: Box<dyn Session>,
    reader: Box<dyn Session>,
}

impl Database {
    pub async fn open(kind: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let folder = tempfile::tempdir().unwrap();
        let mut connection = Connection { url: "sqlite:a.db".to_owned(), ..Connection::default() };
        let target = |connection: &_| Target::of(kind, connection, false, folder.path()).unwrap();
        if kind != "sqlite" {
            let variable = format!("LANDFALL_TEST_{}_URL", kind.to_uppercase());
            let url = std::env::var(&variable).expect(&variable);
            let (login, address) = url.split_once('@').unwrap();
            let is_trino = kind == "trino";
            let (user, password) =
                if is_trino { (login, "") } else { login.rsplit_once(':').unwrap() };
            std::fs::write(folder.path().join("password"), password).unwrap();
            connection.password = (!is_trino).then(|| SecretSource::File("password".into()));
            connection.url = format!("{user}@{address}");
            let name =
                format!("values_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
            let mut session = open(&target(&connection), SessionPurpose::Statements("UTC")).await;
            let object = if is_trino { "SCHEMA" } else { "DATABASE" };
            session.execute(&format!("CREATE {object} {name}")).await.unwrap();
            connection.url = format!("{}/{name}", connection.url.rsplit_once('/').unwrap().0);
        }
        let target = target(&connection);
        let session = open(&target, SessionPurpose::Statements("UTC")).await;
        let reader = open(&target, SessionPurpose::Source).await;
        let mut this = Self { target, folder, session, reader };
        this.rows(column_types::setup(kind)).await;
        this
    }

    /// Returns each row's single value by `id`, as a copy reads it.
    pub async fn values(&mut self, table: &str) -> BTreeMap<usize, Cell> {
        let rows = self.reader.fetch_all(&Statement::plain(format!("SELECT * FROM {table}"))).await;
        let rows = rows.unwrap().into_iter().map(|row| {
            let id = row[0].text().unwrap().parse().unwrap();
            (id, row.into_iter().skip(1).find(|cell| *cell != Cell::Null).unwrap_or(Cell::Null))
        });
        rows.collect()
    }

    /// Each row of the result, with `|` between its values.
    pub async fn rows(&mut self, sql: &str) -> Vec<String> {
        let line = |row: &Row| {
            let texts = row.iter().map(|cell| cell.text().unwrap_or("NULL".to_owned()));
            texts.collect::<Vec<_>>().join("|")
        };
        let rows = self.session.fetch_all(&Statement::plain(sql)).await;
        rows.unwrap_or_else(|error| panic!("{sql}: {}", error_message(&error)))
            .iter()
            .map(line)
            .collect()
    }

    /// Creates an empty table with the key `id`, and a nullable column `cN` for the Nth of `types`.
    pub async fn create(&mut self, table: &str, types: &[&str]) {
        let (key, before, after, engine) = match self.target.name.as_str() {
            "clickhouse" | "chdb" => {
                ("Int32", "Nullable(", ")", " ENGINE = ReplacingMergeTree ORDER BY id")
            }
            "trino" => ("int COMMENT 'Key of a Landfall sync'", "", "", ""),
            _ => ("int PRIMARY KEY", "", "", ""),
        };
        let columns = types
            .iter()
            .enumerate()
            .map(|(index, declared)| format!(", c{index} {before}{declared}{after}"));
        self.rows(&format!("DROP TABLE IF EXISTS {table}")).await;
        self.rows(&format!(
            "CREATE TABLE {table} (id {key}{}){engine}",
            columns.collect::<String>()
        ))
        .await;
    }

    pub fn source(&self, table: &str) -> Source {
        Source { targets: vec![self.target.clone()], name: table.to_owned(), ..Source::default() }
    }

    /// A CSV file with this text.
    pub fn csv(&self, text: &str) -> Source {
        std::fs::write(self.folder.path().join("in.csv"), text).unwrap();
        let targets = vec![Target::local_files(self.folder.path().to_owned())];
        Source { targets, name: "in.csv".to_owned(), ..Source::default() }
    }

    pub fn sink(&self, table: &str, mode: Mode) -> Sink {
        Sink { target: self.target.clone(), name: table.to_owned(), mode, ..Sink::default() }
    }
}

async fn open(target: &Target, purpose: SessionPurpose<'_>) -> Box<dyn Session> {
    database_of(target).unwrap().connect(target, purpose).await.unwrap()
}

pub fn transfer(source: Source, sink: Sink) -> Transfer {
    Transfer { source, sink, ..Transfer::default() }
}

pub async fn run(transfer: &Transfer) -> Result<JobSummary, String> {
    let mut summary = JobSummary::default();
    let hooks = Hooks { check: None, save_checkpoint: &|_| Ok(()) };
    copy_rows(transfer, &JobContext::default(), hooks, &mut summary).await.map(|()| summary)
}

/// Copies all valid rows, and returns the reason for each bad row by `id`.
pub async fn copy_all_but_bad(source: Source, sink: Sink) -> BTreeMap<usize, String> {
    let limits = TransferLimits { bad_rows: 200, ..TransferLimits::default() };
    let summary = run(&Transfer { limits, ..transfer(source, sink) }).await.unwrap();
    let bad = summary.bad_rows.into_iter().map(|bad| {
        let id = bad.row.split([':', ',']).nth(1).unwrap().trim_matches('"');
        (id.parse().unwrap(), bad.reason)
    });
    bad.collect()
}
