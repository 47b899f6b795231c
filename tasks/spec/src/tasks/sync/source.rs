//! The keys under a `sync` task's `from`.

use landfall_connections::System;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::endpoint::{
    STORES, prepare_filter, prepare_name, validate_endpoint, validate_filter, validate_name,
};
use crate::Access;
use crate::keys::Texts;
use crate::preparation::Preparation;
use crate::sql::{self, Dialect};
use crate::transfer::{FileDateOrder, FileDecimalMark, FileLayout, Format, Source, shard_names};
use crate::validation::Validator;

const MAX_PARALLEL: u8 = 16;

/// The rows to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncSource {
    /// A connection, or a list of database shards. Without one, `path` is on the worker's machine.
    #[serde(default)]
    pub connection: Texts,
    /// As `table` or `schema.table`, or shards as `orders_[00-15]`.
    pub table: Option<String>,
    /// In place of `table`, patterns such as `shop.*`. Each table that matches is copied by an
    /// instance of its own.
    #[serde(default, skip_serializing_if = "<[String]>::is_empty")]
    pub tables: Texts,
    /// With `tables`, patterns for the tables to leave out.
    #[serde(default, skip_serializing_if = "<[String]>::is_empty")]
    pub except_tables: Texts,
    /// One SELECT, in place of `table`.
    pub query: Option<String>,
    /// An Elasticsearch index or alias.
    pub index: Option<String>,
    /// A file, a folder of files, or a pattern such as `in/*.csv`.
    pub path: Option<String>,
    /// A condition in SQL or, for Elasticsearch, a search in Lucene's syntax.
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// The columns to read: all by default. HBase needs them, as `rowkey` and `family:qualifier`.
    #[serde(default)]
    pub columns: Texts,
    /// How many shards, or ranges of a key, are read at once: 1 by default, and at most 16.
    pub parallel: Option<u8>,
    /// The integer column to split into ranges. The default is the primary key.
    pub split_by: Option<String>,
    /// The file format. By default it is inferred from the extension.
    pub format: Option<Format>,
    /// For CSV: by default the most frequent of `,` `;` `|` and tab in the header.
    pub delimiter: Option<String>,
    /// For CSV: `false` if the first line is a row. `columns` then names the fields.
    pub header: Option<bool>,
    /// For CSV: the text for NULL, such as `\N`. The default is an empty field.
    pub null_text: Option<String>,
    /// For text that is neither UTF-8 nor UTF-16 with a byte order mark, such as `gbk`.
    pub encoding: Option<String>,
    /// For CSV: how to read `01/02/2026`. By default it is inferred from the column's other dates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub date_order: Option<FileDateOrder>,
    /// For CSV: how to read `1,500`. By default it is inferred from the column's other numbers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decimal_mark: Option<FileDecimalMark>,
}

impl SyncSource {
    /// Whether the run's date filters the rows. A date in a query's select list does not count.
    pub fn is_dated(&self) -> bool {
        let query = self
            .query
            .as_ref()
            .map(|sql| &sql[sql.to_ascii_lowercase().find("from").unwrap_or(0)..]);
        let others = [&self.table, &self.index, &self.path, &self.filter].into_iter().flatten();
        others.map(String::as_str).chain(query).any(crate::template::is_dated)
    }

    fn layout(&self) -> FileLayout {
        let Self { format, delimiter, header, null_text, encoding, .. } = self.clone();
        let lacks_header = header == Some(false);
        let Self { date_order, decimal_mark, .. } = *self;
        FileLayout {
            format,
            delimiter,
            lacks_header,
            null_text,
            encoding,
            date_order,
            decimal_mark,
            ..FileLayout::default()
        }
    }

    pub(crate) fn validate(&self, validator: &mut Validator<'_>) -> Option<System> {
        let first = self.connection.first();
        let system = validate_endpoint(validator, "from", first, self.path.is_some())?;
        for (index, name) in self.connection.iter().enumerate().skip(1) {
            validator.system(&["from", "connection"], name, &[system]);
            if self.connection[..index].contains(name) {
                validator.report(&["from", "connection"], format!("`{name}` is listed twice"));
            }
        }
        let is_database = System::DATABASES.contains(&system);
        let has_sql = is_database || system == System::Hive;
        let is_files = system == System::Files;
        if !self.except_tables.is_empty() {
            validator.report(&["from", "except_tables"], "`except_tables` goes with `tables`");
        }
        let misplaced = [
            ("query", self.query.is_some() && !has_sql),
            ("where", self.filter.is_some() && (is_files || system == System::HBase)),
            ("parallel", self.parallel.is_some() && !is_database),
            ("split_by", self.split_by.is_some() && !is_database),
            ("format", self.format.is_some() && !is_files),
            ("delimiter", self.delimiter.is_some() && !is_files),
            ("header", self.header.is_some() && !is_files),
            ("null_text", self.null_text.is_some() && !is_files),
            ("encoding", self.encoding.is_some() && !is_files),
            ("date_order", self.date_order.is_some() && !is_files),
            ("decimal_mark", self.decimal_mark.is_some() && !is_files),
        ];
        validator.forbid(&["from"], "this kind of source", &misplaced);
        if self.connection.len() > 1 && !is_database {
            validator.report(&["from", "connection"], "only a database can have shards");
        }
        if self.parallel.is_some_and(|count| !(1..=MAX_PARALLEL).contains(&count)) {
            validator.report(&["from", "parallel"], format!("give 1 to {MAX_PARALLEL}"));
        }
        if has_sql {
            self.validate_sql(validator);
        } else if system == System::HBase && !self.columns.iter().any(|name| name.contains(':')) {
            let hint = "write them like `[rowkey, info:name]`";
            validator.report_with_hint(
                &["from"],
                "HBase does not list its columns, so name the `columns`",
                hint,
            );
        } else if is_files {
            self.validate_files(validator);
        }
        if self.query.is_none() && (self.table.is_some() || !has_sql) {
            validate_name(validator, "from", system, [&self.table, &self.index, &self.path]);
        }
        if let Some(table) = self.table.as_ref().or(self.index.as_ref()) {
            validator.add_to_lineage(&self.connection, table, Access::Reads);
        }
        self.filter.iter().for_each(|filter| validate_filter(validator, "from", first, filter));
        if let (Some(filter), Some(first), true) = (&self.filter, first, has_sql) {
            validator.add_subqueries_to_lineage(first, filter);
        }
        Some(system)
    }

    fn validate_sql(&self, validator: &mut Validator<'_>) {
        let first = &self.connection[0];
        match (&self.table, &self.query) {
            (Some(table), None) if table.contains('{') => {}
            (Some(table), None) if table.ends_with(".*") || table == "*" => {
                let message = "`table` names one table";
                validator.report_with_hint(
                    &["from", "table"],
                    message,
                    "a pattern goes under `tables`",
                );
            }
            (Some(table), None) => match shard_names(table) {
                Err(message) => validator.report(&["from", "table"], message),
                // With shards on several connections, each has only some.
                Ok(names) if names.len() > 1 && self.connection.len() > 1 => {}
                Ok(names) => {
                    for (connection, name) in self
                        .connection
                        .iter()
                        .flat_map(|connection| names.iter().map(move |name| (connection, name)))
                    {
                        validator.uses.table(connection, name, Access::Reads, &self.columns);
                    }
                }
            },
            (None, Some(query)) => {
                let dialect =
                    Dialect::of_scheme(first, validator.context.connections[first].scheme()).ok();
                let statements = validator.statements(&["from", "query"], query, first, dialect);
                validator.one_query(&["from", "query"], statements);
                let others =
                    [("where", &self.filter), ("index", &self.index), ("path", &self.path)];
                validator.forbid(
                    &["from"],
                    "`query`",
                    &others.map(|(key, value)| (key, value.is_some())),
                );
            }
            _ => validator.report(&["from"], "give either `table` or `query`"),
        }
    }

    fn validate_files(&self, validator: &mut Validator<'_>) {
        let layout = self.layout();
        let problems =
            [("delimiter", layout.delimiter().err()), ("encoding", layout.encoding().err())];
        for (key, problem) in problems {
            problem.into_iter().for_each(|message| validator.report(&["from", key], message));
        }
        if layout.lacks_header && self.columns.is_empty() {
            validator.report(&["from", "header"], "with no header, name the `columns`");
        }
        let path = self
            .path
            .as_ref()
            .filter(|path| self.connection.is_empty() && !path.contains(['{', '*', '?']));
        validator.uses.files.extend(path.cloned());
    }

    pub(crate) fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<Source, String> {
        let mut targets =
            vec![preparation.target_or_files(self.connection.first().map(|name| &**name), STORES)?];
        for name in self.connection.iter().skip(1) {
            targets.push(preparation.target(name, System::DATABASES)?);
        }
        let name = [&self.table, &self.index, &self.path].into_iter().flatten().next();
        let query = self.query.as_ref().map(|query| {
            sql::query(&preparation.render("the query", query)?, Dialect::of(&targets[0])?)
        });
        let filter =
            self.filter.as_ref().map(|filter| prepare_filter(preparation, &targets[0], filter));
        Ok(Source {
            name: prepare_name(preparation, &targets[0], name.map_or("", |name| name))?,
            query: query.transpose()?,
            filter: filter.transpose()?,
            targets,
            columns: self.columns.to_vec(),
            parallel: self.parallel.unwrap_or(1).min(MAX_PARALLEL).into(),
            split_by: self.split_by.clone(),
            layout: self.layout(),
            session_zone: None,
            definition: name.or(self.query.as_ref()).cloned().unwrap_or_default(),
            is_dated: self.is_dated(),
        })
    }
}
