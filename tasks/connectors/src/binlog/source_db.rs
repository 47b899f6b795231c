//! The source server and table: checks that their binary log is usable, and finds positions in it.

use std::fmt;

use landfall_connections::Target;
use landfall_spec::digest;
use landfall_spec::sql::{Dialect, Statement};
use landfall_spec::transfer::Source;
use serde::{Deserialize, Serialize};

use super::values::Decoder;
use super::variables::ServerVariables;
use crate::database::{OnTarget, Session, SessionPurpose};
use crate::row::column_names;
use crate::systems::MySql;
use crate::{Cell, Column, JobContext, Result};

/// The engines whose rows change only through their own table, and are therefore in the log.
const SUPPORTED_ENGINES: [&str; 7] =
    ["InnoDB", "MyISAM", "Aria", "MEMORY", "ARCHIVE", "RocksDB", "TokuDB"];

/// A position in a server's binary log, between two transactions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub file: String,
    pub offset: u64,
    /// The server's identity, since positions are only valid on one server.
    server: String,
    /// A digest of the table's database and columns at this position.
    pub shape: String,
    /// A server time when the file existed. Detects a newer file that reuses the name.
    pub seen_at: u32,
    /// The table's column names at this position.
    #[serde(default)]
    pub columns: Vec<String>,
}

pub struct SourceDatabase<'a> {
    pub target: &'a Target,
    session: Box<dyn Session>,
    pub database: String,
    pub table: String,
    pub columns: Vec<Column>,
    /// One per column, or the reason why the column cannot be read from the log.
    pub decoders: Vec<Result<Decoder>>,
    pub shape: String,
    server: String,
    /// Whether the server ignores the case of tables' names.
    pub ignores_table_case: bool,
    /// For a system-versioned table, the index of the ROW END column in a logged row.
    pub row_end: Option<usize>,
}

impl<'a> SourceDatabase<'a> {
    pub async fn open(context: &JobContext, source: &'a Source) -> Result<Self> {
        let target = &source.targets[0];
        let mut session =
            context.sessions.open(&MySql, target, SessionPurpose::Statements("UTC")).await?;
        let columns = session.table(&source.name).await.on_target(target)?;
        if columns.is_empty() {
            return Err(format!("`{}` has no table `{}`", target.name, source.name));
        }
        let (database, table, decoders, shape, server) = Default::default();
        let mut this = Self {
            target,
            session,
            database,
            table,
            columns,
            decoders,
            shape,
            server,
            ignores_table_case: false,
            row_end: None,
        };
        (this.database, this.table) = match source.name.trim().split_once('.') {
            Some((database, table)) => (database.to_owned(), table.to_owned()),
            None => (
                this.query_text("SELECT DATABASE()").await?.concat().concat(),
                source.name.trim().to_owned(),
            ),
        };
        this.check_server().await?;
        this.check_kind().await?;
        if !this.columns.iter().any(|column| column.is_key) {
            return Err(format!(
                "table `{}` has no primary key, so its rows cannot be told apart",
                source.name
            ));
        }
        this.read_table().await?;
        Ok(this)
    }

    async fn check_server(&mut self) -> Result<()> {
        let variables = ServerVariables::read(&mut *self.session).await;
        let variables = variables.on_target(self.target)?;
        if let Some(problem) = variables.binlog_problem() {
            return Err(format!("`{}` {problem}", self.target.name));
        }
        self.server = format!("{} {}", variables.get("server_id"), variables.get("server_uuid"));
        self.ignores_table_case = variables.get("lower_case_table_names") != "0";
        Ok(())
    }

    /// Rejects tables whose changes are not logged as ordinary row events.
    async fn check_kind(&mut self) -> Result<()> {
        let sql = "
            SELECT CAST(table_type AS CHAR), CAST(engine AS CHAR) FROM information_schema.tables
            WHERE table_schema = ? AND table_name = ?";
        let found = self.query_catalogue(sql).await?;
        let [kind, engine] = [0, 1].map(|position| found.get(position).map_or("", String::as_str));
        let table = self.table.clone();
        let refuse = |why: String| Err(format!("`{table}` {why}: copy it with a `sync` task"));
        if !matches!(kind, "BASE TABLE" | "SYSTEM VERSIONED") {
            return refuse(format!("is a {}, whose rows are not in the log", kind.to_lowercase()));
        }
        if !SUPPORTED_ENGINES.iter().any(|known| known.eq_ignore_ascii_case(engine)) {
            return refuse(format!(
                "has the engine {engine}, whose rows can change outside the log"
            ));
        }
        // The driver cannot skip a compressed column, even if it is not copied.
        let is_compressed = |column: &&Column| column.declared.ends_with("COMPRESSED*/");
        if let Some(Column { name, .. }) = self.columns.iter().find(is_compressed) {
            return refuse(format!(
                "has the COMPRESSED column `{name}`, which is not read from the log"
            ));
        }
        if engine == "MEMORY" {
            // A restart empties the table, which is logged only when the table is next opened.
            self.execute(&format!("SELECT 1 FROM {} LIMIT 1", self.quoted_table())).await?;
        }
        if kind == "SYSTEM VERSIONED" {
            let sql = "
                SELECT ordinal_position - 1 FROM information_schema.columns
                WHERE table_schema = ? AND table_name = ? AND generation_expression = 'ROW END'";
            let declared = self.query_catalogue(sql).await?.concat();
            // Implicit ROW START and ROW END columns follow the other columns.
            let position = declared.parse().unwrap_or(self.columns.len() + 1);
            self.row_end = Some(position);
            if let Some(column) = self.columns.get_mut(position) {
                if column.kind.is_number() {
                    return refuse(
                        "is versioned by transaction, so its changes are logged as statements"
                            .into(),
                    );
                }
                column.is_key = false;
            }
        }
        Ok(())
    }

    fn quoted_table(&self) -> String {
        [&self.database, &self.table].map(|name| Dialect::MySql.quote(name)).join(".")
    }

    async fn read_table(&mut self) -> Result<()> {
        let sql = "
            SELECT CAST(character_set_name AS CHAR) FROM information_schema.columns
            WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position";
        let charsets = self.query_catalogue(sql).await?;
        self.decoders = self
            .columns
            .iter()
            .zip(&charsets)
            .map(|(column, charset)| Decoder::new(column, charset))
            .collect();
        let shape =
            self.columns.iter().map(|column| (&column.name, &column.declared, column.is_key));
        self.shape = digest(&(&self.database, shape.collect::<Vec<_>>(), charsets));
        if self.row_end.is_some() {
            self.shape += " versioned";
        }
        let sql = "
            SELECT CAST(constraint_name AS CHAR) FROM information_schema.referential_constraints
            WHERE constraint_schema = ? AND table_name = ?
                AND (delete_rule IN ('CASCADE', 'SET NULL') OR update_rule IN ('CASCADE', 'SET NULL'))";
        match self.query_catalogue(sql).await?.first() {
            Some(key) => Err(format!(
                "the foreign key `{key}` changes rows of `{}`, and the log does not show such changes",
                self.table
            )),
            None => Ok(()),
        }
    }

    pub fn check_readable(&self, positions: &[usize]) -> Result<()> {
        positions.iter().try_for_each(|&position| {
            self.decoders[position].as_ref().map(drop).map_err(Clone::clone)
        })
    }

    /// Returns the position of the end of the log.
    pub async fn checkpoint(&mut self) -> Result<Checkpoint> {
        let status = match self.query_text("SHOW MASTER STATUS").await {
            // MySQL 8.4 has only the new name.
            Err(error) if error.contains("syntax") => {
                self.query_text("SHOW BINARY LOG STATUS").await?
            }
            status => status?,
        };
        let [file, offset, only, ignored, ..] = &status.concat()[..] else {
            return Err(format!("`{}` has no binary log", self.target.name));
        };
        let lists = |list: &str| list.split(',').any(|name| name == self.database);
        if lists(ignored) || !only.is_empty() && !lists(only) {
            let (name, database) = (&self.target.name, &self.database);
            return Err(format!(
                "binlog_do_db or binlog_ignore_db keeps `{database}` out of the log of `{name}`"
            ));
        }
        let (server, shape) = (self.server.clone(), self.shape.clone());
        let now = self.query_text("SELECT UNIX_TIMESTAMP()").await?.concat().concat();
        let (offset, seen_at) = (offset.parse().unwrap_or(4), now.parse().unwrap_or(u32::MAX));
        Ok(Checkpoint {
            file: file.clone(),
            offset,
            server,
            shape,
            seen_at,
            columns: column_names(&self.columns),
        })
    }

    /// Returns the end of the log at a moment when all its changes to the table are visible.
    ///
    /// A transaction is logged before it is visible. A brief read lock waits for such transactions.
    pub async fn consistent_checkpoint(&mut self) -> Result<Checkpoint> {
        let table = self.quoted_table();
        self.execute("SET lock_wait_timeout = 10").await?;
        let locked = self.execute(&format!("LOCK TABLES {table} READ")).await;
        locked
            .map_err(|cause| format!("a snapshot needs a brief read lock, which failed {cause}"))?;
        let checkpoint = self.checkpoint().await;
        self.execute("UNLOCK TABLES").await?;
        checkpoint
    }

    /// Returns the start of each log file before `end`, oldest first.
    pub async fn file_starts(&mut self, end: &Checkpoint) -> Result<Vec<Checkpoint>> {
        let files = self.query_text("SHOW BINARY LOGS").await?;
        let starts =
            files.iter().map(|row| Checkpoint { file: row[0].clone(), offset: 4, ..end.clone() });
        Ok(starts.filter(|start| start.is_before(end)).collect())
    }

    /// Returns the reason why the log cannot be resumed from a checkpoint, if any.
    pub async fn gap(&mut self, checkpoint: &Checkpoint) -> Result<Option<String>> {
        let (files, name) = (self.query_text("SHOW BINARY LOGS").await?, &self.target.name);
        let file = files.iter().find(|row| row[0] == checkpoint.file);
        Ok(match file.and_then(|row| row[1].parse::<u64>().ok()) {
            _ if checkpoint.server != self.server => {
                Some(format!("`{name}` is not the server whose log was followed so far"))
            }
            Some(size) if size >= checkpoint.offset => None,
            _ => Some(format!(
                "the binary log of `{name}` was purged, and no longer has {checkpoint}"
            )),
        })
    }

    pub async fn close(self) {
        let _ = self.session.close().await;
    }

    async fn execute(&mut self, sql: &str) -> Result<()> {
        self.session.execute(sql).await.on_target(self.target)
    }

    /// Runs a query with the database and table name as parameters, and returns all its values.
    async fn query_catalogue(&mut self, sql: &str) -> Result<Vec<String>> {
        let names = vec![Cell::from(&*self.database), Cell::from(&*self.table)];
        Ok(self.query(Statement::with_values(sql, names)).await?.concat())
    }

    async fn query_text(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.query(Statement::plain(sql)).await
    }

    async fn query(&mut self, statement: Statement) -> Result<Vec<Vec<String>>> {
        let rows = self.session.fetch_all(&statement).await.on_target(self.target)?;
        Ok(rows
            .iter()
            .map(|row| row.iter().map(|cell| cell.text().unwrap_or_default()).collect())
            .collect())
    }
}

impl Checkpoint {
    pub fn is_before(&self, other: &Self) -> bool {
        // The number in a file's name grows longer after 999999.
        (self.file.len(), &self.file, self.offset) < (other.file.len(), &other.file, other.offset)
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.file, self.offset)
    }
}
