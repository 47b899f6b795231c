//! The keys under a `sync` task's `to`.

use std::collections::BTreeMap;

use landfall_connections::System;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::endpoint::{
    STORES, prepare_filter, prepare_name, validate_endpoint, validate_filter, validate_name,
};
use crate::keys::Texts;
use crate::preparation::Preparation;
use crate::transfer::{FileLayout, Format, Mode, Sink};
use crate::validation::Validator;
use crate::{Access, is_identifier};

/// Where the rows go.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncSink {
    /// Without a connection, `path` is on the worker's machine.
    pub connection: Option<String>,
    /// The table to write. In a database it is created if it is missing.
    pub table: Option<String>,
    /// An Elasticsearch index or alias.
    pub index: Option<String>,
    /// One file.
    pub path: Option<String>,
    /// By default `replace` for Hive and files, `append` for a database's table unless a copy
    /// created it with a key, and otherwise `upsert`.
    pub mode: Option<Mode>,
    /// Constant column values for every row. `replace` replaces only the rows that match them.
    #[serde(default)]
    pub partition: BTreeMap<String, String>,
    /// With `replace`, a condition on the rows to replace.
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// The columns that identify a row. In a database the default is the primary key.
    #[serde(default)]
    pub key: Texts,
    /// For HBase: the column family, if the table has several.
    pub family: Option<String>,
    /// The file format. By default it is inferred from the extension.
    pub format: Option<Format>,
    /// For CSV: `,` by default.
    pub delimiter: Option<String>,
    /// For CSV: `false` omits the header line.
    pub header: Option<bool>,
    /// For CSV: the text for NULL, such as `\N`. The default is an empty field.
    pub null_text: Option<String>,
    /// For files: overrides the source's column types, such as `decimal(20,2)`.
    #[serde(default)]
    pub types: BTreeMap<String, String>,
    /// Set by the loader, if `mode` is the default of `tables`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(skip)]
    pub takes_only_own_table: bool,
}

impl SyncSink {
    pub fn templates(&self) -> impl Iterator<Item = &String> {
        let names = [&self.table, &self.index, &self.path, &self.filter];
        names.into_iter().flatten().chain(self.partition.values())
    }

    /// Whether different runs can replace different rows.
    pub fn has_scope(&self) -> bool {
        self.templates().any(|text| text.contains("{{"))
    }

    pub fn mode(&self, system: System) -> Mode {
        self.mode.unwrap_or(match system {
            System::Hive | System::Files => Mode::Replace,
            System::Elasticsearch | System::HBase => Mode::Upsert,
            _ => Mode::Append,
        })
    }

    fn layout(&self) -> FileLayout {
        let Self { format, delimiter, header, null_text, types, .. } = self.clone();
        let lacks_header = header == Some(false);
        FileLayout { format, delimiter, lacks_header, null_text, types, ..FileLayout::default() }
    }

    /// `access` is what the task does to a table in a database.
    pub(crate) fn validate(&self, validator: &mut Validator<'_>, access: Access) -> Option<System> {
        let name = self.connection.as_ref();
        let system = validate_endpoint(validator, "to", name, self.path.is_some())?;
        validate_name(validator, "to", system, [&self.table, &self.index, &self.path]);
        let is_files = system == System::Files;
        let misplaced = [
            ("where", self.filter.is_some() && is_files),
            ("key", !self.key.is_empty() && is_files),
            ("family", self.family.is_some() && system != System::HBase),
            ("format", self.format.is_some() && !is_files),
            ("delimiter", self.delimiter.is_some() && !is_files),
            ("header", self.header.is_some() && !is_files),
            ("null_text", self.null_text.is_some() && !is_files),
            ("types", !self.types.is_empty() && !is_files),
        ];
        validator.forbid(&["to"], "this kind of sink", &misplaced);
        self.validate_mode(validator, system);
        validate_partition(
            &self.partition,
            &["to", "partition"],
            system == System::Hive,
            validator,
        );
        self.filter.iter().for_each(|filter| validate_filter(validator, "to", name, filter));
        if is_files {
            self.validate_file(validator);
        } else if let (Some(name), Some(table)) = (name, &self.table) {
            let access = if System::DATABASES.contains(&system) { access } else { Access::Writes };
            validator.uses.table(name, table, access, &[]);
        }
        if let Some(table) = self.table.as_ref().or(self.index.as_ref()) {
            validator.add_to_lineage(self.connection.as_slice(), table, Access::Writes);
        }
        if let Some(name) = name.filter(|_| system == System::Hive) {
            match &validator.context.connections[name].staging {
                Some(staging) => drop(validator.uses.connection(staging)),
                None => {
                    let hint =
                        "name there a `webhdfs:`, `s3:` or `file:` connection that Hive can read";
                    let message =
                        format!("to be written, `{name}` needs a `staging` in landfall.yaml");
                    validator.report_with_hint(&["to", "connection"], message, hint);
                }
            }
        }
        Some(system)
    }

    fn validate_mode(&self, validator: &mut Validator<'_>, system: System) {
        let (mode, is_database) = (self.mode(system), System::DATABASES.contains(&system));
        let (message, hint) = match (system, mode) {
            (System::Files, Mode::Append | Mode::Upsert) => (
                "a file is always written whole",
                "give each run a file of its own, with `{{ ds }}`",
            ),
            (System::HBase, Mode::Append | Mode::Replace) => {
                ("HBase can only put rows under their keys", "use `mode: upsert`")
            }
            (System::Hive | System::Elasticsearch, Mode::Append) => (
                "here a retry could append the same rows twice",
                "use `upsert` with a `key`, or `replace` with a `partition`",
            ),
            (_, Mode::Upsert) if self.key.is_empty() && !is_database => {
                ("`upsert` needs a `key` here", "name the columns that identify a row")
            }
            (_, Mode::Append | Mode::Upsert) if self.filter.is_some() => {
                ("`where` says which rows are replaced", "use `mode: replace`")
            }
            (_, Mode::Append | Mode::Replace)
                if !self.key.is_empty() && system != System::Elasticsearch =>
            {
                ("`key` applies only to `upsert`", "use `mode: upsert`")
            }
            _ => return,
        };
        validator.report_with_hint(&["to", "mode"], message, hint);
    }

    fn validate_file(&self, validator: &mut Validator<'_>) {
        let (layout, path) = (self.layout(), self.path.as_deref().unwrap_or(".csv"));
        let mut report = |key: &[&str], problem: Option<String>| {
            problem
                .into_iter()
                .for_each(|message| validator.report(&[&["to"], key].concat(), message));
        };
        report(&["path"], layout.format_of(path).err().filter(|_| !path.trim().ends_with('}')));
        report(
            &["path"],
            path.trim().ends_with('/').then(|| "name a file, not a folder".to_owned()),
        );
        report(&["delimiter"], layout.delimiter().err());
        for (name, declared) in &self.types {
            report(&["types", name], FileLayout::kind(declared).err());
        }
    }

    pub(crate) fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<Sink, String> {
        let target = preparation.target_or_files(self.connection.as_deref(), STORES)?;
        let name = [&self.table, &self.index, &self.path].into_iter().flatten().next();
        let partition = self.partition.iter().map(|(name, value)| {
            Ok((name.clone(), preparation.text(&format!("partition column `{name}`"), value)?))
        });
        Ok(Sink {
            name: prepare_name(preparation, &target, name.map_or("", |name| name))?,
            is_dated: name.is_some_and(|name| crate::template::is_dated(name)),
            mode: self.mode(target.system().unwrap_or(System::Files)),
            has_default_mode: self.mode.is_none(),
            takes_only_own_table: self.takes_only_own_table,
            partition: partition.collect::<Result<_, String>>()?,
            filter: self
                .filter
                .as_ref()
                .map(|filter| prepare_filter(preparation, &target, filter))
                .transpose()?,
            key: self.key.to_vec(),
            family: self.family.clone(),
            layout: self.layout(),
            target,
        })
    }
}

pub(crate) fn validate_partition(
    partition: &BTreeMap<String, String>,
    key: &[&str],
    is_hive: bool,
    validator: &mut Validator<'_>,
) {
    for (name, value) in partition {
        let key = [key, &[name]].concat();
        validator.template(&key, value);
        if is_hive && (!is_identifier(name) || value.is_empty()) {
            validator.report(&key, "a partition's column needs a plain name, and a value");
        }
    }
}
