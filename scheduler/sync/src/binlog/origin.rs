//! The server and the table that changes come from: whether they can be followed, and from where.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::values::Decoder;
use super::variables::Variables;
use crate::context::digest;
use crate::database::{Dialect, Purpose, Session, Statement};
use crate::row::names;
use crate::{Cell, Column, Context, Result, Source, Target};

/// The engines whose rows change only through their own table, and are therefore in the log.
const ENGINES: [&str; 7] = ["InnoDB", "MyISAM", "Aria", "MEMORY", "ARCHIVE", "RocksDB", "TokuDB"];

/// A place in a server's log, between two transactions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub file: String,
    pub offset: u64,
    /// Places mean nothing on another server.
    server: String,
    /// The table's database and columns at that moment.
    pub shape: String,
    /// By the server's clock, a time at which the file existed. One made later only has its name.
    pub seen_at: u32,
    /// The names of the table's columns at that moment.
    #[serde(default)]
    pub columns: Vec<String>,
}

pub struct Origin<'a> {
    pub target: &'a Target,
    session: Box<dyn Session>,
    pub database: String,
    pub table: String,
    pub columns: Vec<Column>,
    /// For each column. An error says why its values cannot be read from the log.
    pub decoders: Vec<Result<Decoder>>,
    pub shape: String,
    server: String,
    /// Whether the server ignores the case of tables' names.
    pub folds_case: bool,
    /// In a system-versioned table: the place in a logged row of the end of its version.
    pub row_end: Option<usize>,
}

impl<'a> Origin<'a> {
    pub async fn open(context: &Context, source: &'a Source) -> Result<Self> {
        let target = &source.targets[0];
        let mut session = context.sessions.open(target, Purpose::Statements("UTC")).await?;
        let columns = session.table(&source.name).await.map_err(|error| target.blame(&error))?;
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
            folds_case: false,
            row_end: None,
        };
        (this.database, this.table) = match source.name.trim().split_once('.') {
            Some((database, table)) => (database.to_owned(), table.to_owned()),
            None => (
                this.texts("SELECT DATABASE()").await?.concat().concat(),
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
        let variables = Variables::read(&mut *self.session).await;
        let variables = variables.map_err(|error| self.target.blame(&error))?;
        if let Some(fault) = variables.log_fault() {
            return Err(format!("`{}` {fault}", self.target.name));
        }
        self.server = format!("{} {}", variables.get("server_id"), variables.get("server_uuid"));
        self.folds_case = variables.get("lower_case_table_names") != "0";
        Ok(())
    }

    /// Refuses a kind of table whose changes the log does not hold, or holds in a form of its own.
    async fn check_kind(&mut self) -> Result<()> {
        let names = vec![Cell::from(&*self.database), Cell::from(&*self.table)];
        let sql = "
            SELECT CAST(table_type AS CHAR), CAST(engine AS CHAR) FROM information_schema.tables
            WHERE table_schema = ? AND table_name = ?";
        let found = self.query(Statement::with_values(sql, names.clone())).await?.concat();
        let [kind, engine] = [0, 1].map(|place| found.get(place).map_or("", String::as_str));
        let table = self.table.clone();
        let refuse = |why: String| Err(format!("`{table}` {why}: copy it with a `sync` task"));
        if !matches!(kind, "BASE TABLE" | "SYSTEM VERSIONED") {
            return refuse(format!("is a {}, whose rows are not in the log", kind.to_lowercase()));
        }
        if !ENGINES.iter().any(|known| known.eq_ignore_ascii_case(engine)) {
            return refuse(format!(
                "has the engine {engine}, whose rows can change outside the log"
            ));
        }
        // The driver cannot read past such a column, even to those that are wanted.
        let is_compressed = |column: &&Column| column.declared.ends_with("COMPRESSED*/");
        if let Some(Column { name, .. }) = self.columns.iter().find(is_compressed) {
            return refuse(format!(
                "has the COMPRESSED column `{name}`, which is not read from the log"
            ));
        }
        if engine == "MEMORY" {
            // A restart empties it, and the server logs that only when the table is next opened.
            self.execute(&format!("SELECT 1 FROM {} LIMIT 1", self.quoted_table())).await?;
        }
        if kind == "SYSTEM VERSIONED" {
            let sql = "
                SELECT ordinal_position - 1 FROM information_schema.columns
                WHERE table_schema = ? AND table_name = ? AND generation_expression = 'ROW END'";
            let declared = self.query(Statement::with_values(sql, names)).await?.concat().concat();
            // Unless they are declared, a version's start and end follow the other columns.
            let place = declared.parse().unwrap_or(self.columns.len() + 1);
            self.row_end = Some(place);
            if let Some(column) = self.columns.get_mut(place) {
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
        let names = vec![Cell::from(&*self.database), Cell::from(&*self.table)];
        let sql = "
            SELECT CAST(character_set_name AS CHAR) FROM information_schema.columns
            WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position";
        let charsets = self.query(Statement::with_values(sql, names.clone())).await?.concat();
        self.decoders = self
            .columns
            .iter()
            .zip(&charsets)
            .map(|(it, charset)| Decoder::new(it, charset))
            .collect();
        let shape = self.columns.iter().map(|it| (&it.name, &it.declared, it.is_key));
        self.shape = digest(&(&self.database, shape.collect::<Vec<_>>(), charsets));
        if self.row_end.is_some() {
            self.shape += " versioned";
        }
        let sql = "
            SELECT CAST(constraint_name AS CHAR) FROM information_schema.referential_constraints
            WHERE constraint_schema = ? AND table_name = ?
                AND (delete_rule IN ('CASCADE', 'SET NULL') OR update_rule IN ('CASCADE', 'SET NULL'))";
        match self.query(Statement::with_values(sql, names)).await?.concat().first() {
            Some(key) => Err(format!(
                "the foreign key `{key}` changes rows of `{}`, and the log does not show such changes",
                self.table
            )),
            None => Ok(()),
        }
    }

    pub fn check_readable(&self, places: &[usize]) -> Result<()> {
        places
            .iter()
            .try_for_each(|&place| self.decoders[place].as_ref().map(drop).map_err(Clone::clone))
    }

    /// The end of the log.
    pub async fn checkpoint(&mut self) -> Result<Checkpoint> {
        let status = match self.texts("SHOW MASTER STATUS").await {
            // MySQL 8.4 has only the new name.
            Err(error) if error.contains("syntax") => self.texts("SHOW BINARY LOG STATUS").await?,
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
        let now = self.texts("SELECT UNIX_TIMESTAMP()").await?.concat().concat();
        let (offset, seen_at) = (offset.parse().unwrap_or(4), now.parse().unwrap_or(u32::MAX));
        Ok(Checkpoint {
            file: file.clone(),
            offset,
            server,
            shape,
            seen_at,
            columns: names(&self.columns),
        })
    }

    /// The end of the log, at a moment when every change to the table in it can be read.
    ///
    /// A transaction is logged before it shows. The lock waits for those, and is held for one query.
    pub async fn settled_checkpoint(&mut self) -> Result<Checkpoint> {
        let table = self.quoted_table();
        self.execute("SET lock_wait_timeout = 10").await?;
        let locked = self.execute(&format!("LOCK TABLES {table} READ")).await;
        locked.map_err(|cause| {
            format!("a snapshot starts with a moment's read lock, which failed {cause}")
        })?;
        let checkpoint = self.checkpoint().await;
        self.execute("UNLOCK TABLES").await?;
        checkpoint
    }

    /// The start of each of the log's files before `end`, the oldest first.
    pub async fn beginnings(&mut self, end: &Checkpoint) -> Result<Vec<Checkpoint>> {
        let files = self.texts("SHOW BINARY LOGS").await?;
        let starts =
            files.iter().map(|row| Checkpoint { file: row[0].clone(), offset: 4, ..end.clone() });
        Ok(starts.filter(|start| start.is_before(end)).collect())
    }

    /// Why the log cannot be followed from a checkpoint, if it cannot.
    pub async fn gap(&mut self, checkpoint: &Checkpoint) -> Result<Option<String>> {
        let (files, name) = (self.texts("SHOW BINARY LOGS").await?, &self.target.name);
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
        self.session.execute(sql).await.map_err(|error| self.target.blame(&error))
    }

    async fn texts(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.query(Statement::plain(sql)).await
    }

    async fn query(&mut self, statement: Statement) -> Result<Vec<Vec<String>>> {
        let rows = self.session.all(&statement).await.map_err(|error| self.target.blame(&error))?;
        Ok(rows
            .iter()
            .map(|row| row.iter().map(|it| it.text().unwrap_or_default()).collect())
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
