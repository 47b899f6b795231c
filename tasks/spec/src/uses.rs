//! The resources that a task's definition uses, which are checked before it runs.
//!
//! A task type fills this in during validation, and [`Validator`](crate::validation::Validator)
//! adds connections, project files and the secrets under `env`. List only what the task cannot run
//! without, since a problem with any of it raises an alert.

use std::collections::BTreeSet;

use landfall_connections::SecretSource;
use sha2::{Digest as _, Sha256};

use crate::sql::{FoundTables, Outline, ScriptDialect, Session, Statement, StatementKind};
use crate::template::Piece;
use crate::{Access, Problem, TableUse};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskResources {
    pub connections: Vec<ConnectionUse>,
    /// The project's loader moves these to the task's lineage.
    pub found_tables: FoundTables,
    pub programs: Vec<Program>,
    /// The `yarn:` connection that the task's jobs run on.
    pub cluster: Option<String>,
    /// Files on the worker's machine. Relative paths start at the project's folder.
    pub files: Vec<String>,
    /// Scripts that the task runs but the release lacks.
    pub absent_scripts: Vec<String>,
    pub secrets: Vec<SecretSource>,
    /// Whether a rerun after a success would duplicate rows.
    pub repeats_rows: bool,
    /// Whether another run for the same business date would also duplicate rows.
    pub repeats_rows_of_date: bool,
    /// The connection and table that a copy writes, unless it is limited to a partition.
    pub whole_sink: Option<(String, String)>,
    /// Problems that make attempts fail but do not block publishing.
    pub warnings: Vec<Problem>,
    pub joins: u32,
    pub aggregates: u32,
    /// A hash of the action, its `params` and the project files that it names.
    pub version: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    /// A name to find on `PATH`, or an absolute path.
    pub name: String,
    /// Variables that may name a folder with the program under `bin`.
    pub homes: &'static [&'static str],
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConnectionUse {
    pub name: String,
    pub writes: bool,
    pub follows_log: bool,
    pub tables: Vec<TableUse>,
    /// All SQL words and listed columns, in lower case.
    pub words: BTreeSet<String>,
    /// Statements that a server can prepare without running them or any earlier ones.
    pub statements: Vec<PreparableStatement>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PreparableStatement {
    pub sql: String,
    pub tables: Vec<String>,
}

impl TaskResources {
    /// Counts the distinct tables.
    pub fn table_count(&self) -> usize {
        let names = |connection: &ConnectionUse| {
            connection.tables.iter().map(|table| &table.name).collect::<BTreeSet<_>>().len()
        };
        self.connections.iter().map(names).sum()
    }

    pub(crate) fn connection(&mut self, name: &str) -> &mut ConnectionUse {
        let index =
            self.connections.iter().position(|connection| connection.name == name).unwrap_or_else(
                || {
                    self.connections
                        .push(ConnectionUse { name: name.to_owned(), ..Default::default() });
                    self.connections.len() - 1
                },
            );
        &mut self.connections[index]
    }

    /// Records a table named in the definition. Empty `columns` means all columns.
    pub(crate) fn table(
        &mut self,
        connection: &str,
        name: &str,
        access: Access,
        columns: &[String],
    ) {
        let used = self.connection(connection);
        used.writes |= access != Access::Reads;
        used.words.extend(columns.iter().map(|column| column.to_lowercase()));
        if !name.contains('{') {
            let (name, is_whole) = (name.trim().to_owned(), columns.is_empty());
            used.tables.push(TableUse { name, access, is_certain: true, is_whole });
        }
    }

    /// Records the resources of `statements`, which were built from `pieces`.
    pub(crate) fn sql(
        &mut self,
        connection: &str,
        dialect: ScriptDialect,
        pieces: &[Piece],
        statements: &[Statement],
    ) {
        // Templated names are only samples, and `USE`, `SET` or `CREATE` can change what names
        // mean.
        let mut is_plain = !pieces.iter().any(Piece::is_identifier);
        let mut session = Session::new(dialect);
        for statement in statements {
            let analysis = session.run(&statement.sql, statement.kind, statement.line);
            let (is_understood, outline) = (analysis.is_understood, Outline::of(analysis));
            self.joins += outline.joins;
            self.aggregates += outline.aggregates;
            // Spark's SQL may have no connection.
            if connection.is_empty() {
                continue;
            }
            let used = self.connection(connection);
            is_plain &= matches!(statement.kind, StatementKind::Query | StatementKind::Change)
                && !outline.is_ddl();
            used.writes |= matches!(statement.kind, StatementKind::Change | StatementKind::Load)
                || outline.is_ddl();
            if is_plain && is_understood {
                let tables = outline.tables.iter().map(|table| table.name.clone()).collect();
                used.statements.push(PreparableStatement { sql: statement.sql.clone(), tables });
            }
            used.words.extend(outline.words);
            for table in outline.tables {
                if !used.tables.contains(&table) {
                    used.tables.push(table);
                }
            }
        }
        self.found_tables.add(session.finish(Some(connection).filter(|name| !name.is_empty())));
    }

    pub(crate) fn update_version(&mut self, text: &str) {
        let digest = Sha256::new().chain_update(self.version.to_le_bytes()).chain_update(text);
        let digest = digest.finalize();
        self.version = u32::from_le_bytes([digest[0], digest[1], digest[2], digest[3]]);
    }
}
