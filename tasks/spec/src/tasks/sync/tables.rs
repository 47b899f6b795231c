//! The `tables` of a `sync` task: patterns for the tables of one schema, which are listed at run time.

use landfall_connections::System;
use serde::{Deserialize, Serialize};

use super::endpoint::STORES;
use super::source::SyncSource;
use crate::keys::Texts;
use crate::preparation::Preparation;
use crate::transfer::{Transfer, shard_names};
use crate::validation::Validator;
use crate::{ItemValue, ProcessSpec, item_text};

/// The output in which the listing leaves the tables' names.
pub const TABLES_OUTPUT: &str = "tables";

#[derive(Serialize, Deserialize)]
pub struct ListTablesJob {
    pub target: landfall_connections::Target,
    /// `None` for the connection's own.
    pub schema: Option<String>,
    pub patterns: Vec<String>,
    pub exceptions: Vec<String>,
}

fn split(pattern: &str) -> (Option<&str>, &str) {
    pattern
        .trim()
        .rsplit_once('.')
        .map_or((None, pattern.trim()), |(schema, name)| (Some(schema), name))
}

/// Refuses a listed table that would be taken for another, or copied onto itself.
pub(super) fn check_listed(transfer: &Transfer, item: Option<&ItemValue>) -> Result<(), String> {
    let (Transfer { source, sink, .. }, table) =
        (transfer, item.map(item_text).unwrap_or_default());
    if table.contains('.') || !shard_names(&table).is_ok_and(|names| names == [&*table]) {
        return Err(format!(
            "the name `{table}` would be read as a schema's table or as shards; list it under \
             `except_tables`, and copy it with a `query`"
        ));
    }
    let is_within = source.targets.iter().any(|own| own.url == sink.target.url);
    match is_within && source.name.eq_ignore_ascii_case(&sink.name) {
        true => {
            Err(format!("`{}` would be copied onto itself; give `to` another `table`", sink.name))
        }
        false => Ok(()),
    }
}

impl SyncSource {
    fn schema(&self) -> Option<&str> {
        split(self.tables.first()?).0
    }

    /// The source of the one table that an item names.
    pub(super) fn for_one_table(&self) -> Self {
        let schema = self.schema().map_or(String::new(), |schema| format!("{schema}."));
        let (tables, except_tables) = <(Texts, Texts)>::default();
        Self { table: Some(schema + "{{ item }}"), tables, except_tables, ..self.clone() }
    }

    pub(super) fn validate_tables(&self, validator: &mut Validator<'_>) {
        let key = ["from", "tables"];
        validator.forbid(&["from"], "`tables`", &[("table", self.table.is_some())]);
        if let Some(name) = self.connection.first()
            && let Some((system, _)) = validator.system(&["from", "connection"], name, STORES)
            && !System::DATABASES.contains(&system)
        {
            validator.report(&key, "only the tables of a database can be listed");
        }
        if self.tables.iter().any(|pattern| split(pattern).0 != self.schema())
            || self.schema().is_some_and(|schema| schema.contains(['*', '?']))
        {
            let hint = "write a task for each schema, like `tables: \"shop.*\"`";
            validator.report_with_hint(&key, "the tables must be of one schema", hint);
        }
        let patterns = || self.tables.iter().chain(&*self.except_tables);
        if patterns().any(|pattern| pattern.contains(',')) {
            let hint = "write several as a list, like `[orders, \"order_*\"]`";
            validator.report_with_hint(&key, "a pattern holds a comma", hint);
        }
        if patterns().any(|pattern| pattern.contains("{{")) {
            validator.report(&key, "a pattern is plain text, not a template");
        }
    }

    pub(super) fn prepare_listing(
        &self,
        preparation: &mut Preparation<'_>,
    ) -> Result<ProcessSpec, String> {
        let connection = self.connection.first().ok_or("the key `connection` is missing")?;
        let names = |patterns: &Texts| patterns.iter().map(|own| split(own).1.to_owned()).collect();
        let job = ListTablesJob {
            target: preparation.target(connection, System::DATABASES)?,
            schema: self.schema().map(str::to_owned),
            patterns: names(&self.tables),
            exceptions: names(&self.except_tables),
        };
        ProcessSpec::built_in("ListTables", &job)
    }
}
