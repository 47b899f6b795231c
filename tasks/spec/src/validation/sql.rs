//! Checks a task's SQL, and finds the tables that it reads and writes.

use landfall_model::table::Lineage;

use super::{QUERY_OR_FILE_ERROR, Validator};
use crate::Access;
use crate::sql::{
    self, Dialect, FoundTables, ScriptDialect, SplitError, Statement, StatementKind, UNRESOLVED,
    VARYING,
};
use crate::template::{Piece, TemplateError, branches_by_run, source_line};
use crate::transfer::shard_names;

impl Validator<'_> {
    /// Checks a task's `query` or `file`, and returns its statements.
    pub fn sql(
        &mut self,
        (query, file): (&Option<String>, &Option<String>),
        connection: &str,
        dialect: Option<impl Into<ScriptDialect>>,
    ) -> Option<Vec<Statement>> {
        match (query, file) {
            (Some(query), None) => self.statements(&["query"], query, connection, dialect),
            (None, Some(path)) => {
                let text = self.file(&["file"], path)?;
                self.statements_in(&["file"], Some(path), &text, connection, dialect)
            }
            _ => {
                self.report(&[], QUERY_OR_FILE_ERROR);
                None
            }
        }
    }

    /// Checks that the statements, if known, are a single query.
    pub fn one_query(&mut self, key: &[&str], statements: Option<Vec<Statement>>) {
        if statements.is_some_and(|statements| {
            statements.len() > 1 || statements[0].kind != StatementKind::Query
        }) {
            self.report(key, "the query must be one SELECT");
        }
    }

    /// Checks an SQL template, and returns its statements if they can be known before it runs.
    pub fn statements(
        &mut self,
        key: &[&str],
        source: &str,
        connection: &str,
        dialect: Option<impl Into<ScriptDialect>>,
    ) -> Option<Vec<Statement>> {
        self.statements_in(key, None, source, connection, dialect)
    }

    /// `file` is the one that holds `source`, unless the key does.
    fn statements_in(
        &mut self,
        key: &[&str],
        file: Option<&str>,
        source: &str,
        connection: &str,
        dialect: Option<impl Into<ScriptDialect>>,
    ) -> Option<Vec<Statement>> {
        let pieces = match file {
            Some(file) => self.scope.dry_run(source).unwrap_or_else(|error| {
                self.report_in_file(key, file, error);
                None
            }),
            None => self.template(key, source),
        };
        if pieces.is_none() || branches_by_run(source) {
            self.uses.found_tables.set_unknown("a template decides at run time what SQL runs");
        }
        let (pieces, dialect) = (pieces?, dialect?.into());
        let pieces = self.without_sample_names(source, pieces, Piece::is_identifier);
        let statements = sql::sample_statements(&pieces, dialect.lexing());
        let report = |SplitError { message, line }| match file {
            Some(file) => {
                let rendered = String::from_iter(pieces.iter().map(|piece| match piece {
                    Piece::Code(code) => code.as_str(),
                    Piece::Value(_) => "\0",
                }));
                let position = line.and_then(|line| source_line(source, &rendered, line));
                self.report_in_file(key, file, TemplateError { message, hint: None, position });
            }
            None => self.report(key, message),
        };
        let statements = statements.map_err(report).ok()?;
        self.uses.sql(connection, dialect, &pieces, &statements);
        Some(statements)
    }

    /// Adds a table that a key names, perhaps by a template or as shards, to the task's lineage.
    pub fn add_to_lineage(&mut self, connections: &[String], source: &str, access: Access) {
        let pieces = self.scope.dry_run(source).ok().flatten();
        let pieces = pieces.unwrap_or_else(|| vec![Piece::identifier(UNRESOLVED)]);
        let pieces =
            self.without_sample_names(source, pieces, |piece| matches!(piece, Piece::Value(_)));
        let name: String = pieces.iter().map(Piece::to_string).collect();
        let names = shard_names(&name).unwrap_or_else(|_| vec![name]);
        // Of shards on several connections, each has only some.
        let connections = match connections.len() > 1 && names.len() > 1 {
            true => vec![None],
            false => connections.iter().map(|name| Some(name.as_str())).collect(),
        };
        let (mut found, mut tables) = (FoundTables::default(), Vec::new());
        for connection in connections {
            tables.extend(names.iter().filter_map(|name| found.table(name, connection)));
        }
        let Lineage { reads, writes, .. } = &mut found.lineage;
        *(if access == Access::Reads { reads } else { writes }) = tables;
        self.uses.found_tables.add(found);
    }

    /// Adds the tables that a `where` condition reads to the task's lineage.
    pub fn add_subqueries_to_lineage(&mut self, connection: &str, condition: &str) {
        let scheme = self.context.connections[connection].scheme();
        if let Ok(dialect) = Dialect::of_scheme(connection, scheme)
            && condition.to_lowercase().contains("select")
        {
            // The condition's own problems are reported under its key.
            let mut query = Self::new(self.action, self.context);
            query.statements(
                &[],
                &format!("SELECT 1 WHERE {condition}"),
                connection,
                Some(dialect),
            );
            self.uses.found_tables.add(query.uses.found_tables);
        }
    }

    /// Replaces each name that depends on the run, so that no table is named after a sample.
    fn without_sample_names(
        &self,
        source: &str,
        mut pieces: Vec<Piece>,
        is_name: fn(&Piece) -> bool,
    ) -> Vec<Piece> {
        if pieces.iter().any(is_name) {
            let varying = self.scope.varying(source, &pieces);
            for (at, piece) in pieces.iter_mut().enumerate().filter(|(_, piece)| is_name(piece)) {
                match &varying {
                    Some(varying) if varying[at] => *piece = Piece::identifier(VARYING),
                    Some(_) => {}
                    None => *piece = Piece::identifier(UNRESOLVED),
                }
            }
        }
        pieces
    }
}
