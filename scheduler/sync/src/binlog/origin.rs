//! The server and the table that changes come from: whether they can be followed, and from where.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::values::Decoder;
use super::variables::Variables;
use crate::context::digest;
use crate::database::{Dialect, Purpose, Session, Statement};
use crate::{Cell, Column, Context, Result, Source, Target};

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
}

impl<'a> Origin<'a> {
    pub async fn open(context: &Context, source: &'a Source) -> Result<Self> {
        let target = &source.targets[0];
        let mut session = context.sessions.open(target, Purpose::Statements("UTC")).await?;
        let columns = session.table(&source.name).await.map_err(|error| target.blame(&error))?;
        if columns.is_empty() {
            return Err(format!("`{}` has no table `{}`", target.name, source.name));
        }
        if !columns.iter().any(|column| column.is_key) {
            return Err(format!(
                "table `{}` has no primary key, so its rows cannot be told apart",
                source.name
            ));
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
        };
        (this.database, this.table) = match source.name.trim().split_once('.') {
            Some((database, table)) => (database.to_owned(), table.to_owned()),
            None => (
                this.texts("SELECT DATABASE()").await?.concat().concat(),
                source.name.trim().to_owned(),
            ),
        };
        this.check_server().await?;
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
        Ok(Checkpoint { file: file.clone(), offset, server, shape, seen_at })
    }

    /// The end of the log, at a moment when every change to the table in it can be read.
    ///
    /// A transaction is logged before it shows. The lock waits for those, and is held for one query.
    pub async fn settled_checkpoint(&mut self) -> Result<Checkpoint> {
        let table = [&self.database, &self.table].map(|name| Dialect::MySql.quote(name)).join(".");
        self.execute("SET lock_wait_timeout = 10").await?;
        let locked = self.execute(&format!("LOCK TABLES {table} READ")).await;
        locked.map_err(|cause| {
            format!("a snapshot starts with a moment's read lock, which failed {cause}")
        })?;
        let checkpoint = self.checkpoint().await;
        self.execute("UNLOCK TABLES").await?;
        checkpoint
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
