//! What a database must say for a copy to create a table in it, or to add a column.

use std::sync::LazyLock;

use landfall_spec::sql::Dialect;
use landfall_spec::transfer::{Mode, Sink};
use regex::Regex;

use crate::{Column, ColumnType};

/// The comment of a table that a copy created. Later copies look for it, so it must not change.
pub const TABLE_COMMENT: &str = "Created by a Landfall sync";

/// PostgreSQL cuts a longer name, and only says so in a notice.
pub const MAX_POSTGRES_NAME_BYTES: usize = 63;

/// A type's words and sizes, with nothing that could end a column's definition.
static PLAIN_TYPE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[\w ]+(\(\d+(, ?-?\d+)?\))?[\w ]*(\[\])*$").expect("it is valid")
});

pub struct TableRules {
    /// Returns what follows a column's name in its definition, or why no type can hold its values.
    /// Only a key may refuse NULL.
    pub column_type: fn(&NewColumn<'_>) -> Result<String, &'static str>,
    /// Returns the SQL that creates a table with [`TABLE_COMMENT`].
    pub create: fn(&NewTable<'_>) -> String,
    /// Returns text that contains a table's comment. Takes the parameters of a catalogue query.
    pub comment_query: &'static str,
}

/// The parts of a CREATE TABLE, with their names quoted.
pub struct NewTable<'a> {
    pub name: &'a str,
    /// The definitions of the columns, separated by commas.
    pub columns: &'a str,
    /// The names of the key's columns, separated by commas. Empty if there is no key.
    pub key: &'a str,
    pub sink: &'a Sink,
}

#[derive(Clone, Copy)]
pub struct NewColumn<'a> {
    /// The source's column, under the sink's name.
    pub source: &'a Column,
    /// `None` if the source has no SQL.
    pub source_dialect: Option<Dialect>,
    /// The table's key.
    pub key: &'a [Column],
    /// The number of columns in the table.
    pub column_count: usize,
    /// Whether the task's time zone is UTC, in which a local time identifies an instant.
    pub is_utc: bool,
    /// The name of the task's time zone.
    pub zone: &'a str,
    pub sink: &'a Sink,
}

/// Whether the copies into a new table are upserts, if it has a key.
pub fn upserts_by_key(sink: &Sink) -> bool {
    sink.has_default_mode || sink.mode == Mode::Upsert
}

impl NewTable<'_> {
    /// Returns the columns and the primary key, as standard SQL lists them.
    pub fn elements(&self) -> String {
        match self.key {
            "" => self.columns.to_owned(),
            key => format!("{}, PRIMARY KEY ({key})", self.columns),
        }
    }
}

impl NewColumn<'_> {
    pub fn is_key(&self) -> bool {
        self.key.iter().any(|column| column.name == self.source.name)
    }

    /// Returns the kind of the source's values.
    pub fn kind(&self) -> ColumnType {
        let Column { kind, type_name, .. } = self.source;
        match (*kind, self.source_dialect) {
            (ColumnType::Any, Some(Dialect::Sqlite)) => {
                ColumnType::of_sqlite_date(type_name).unwrap_or(*kind)
            }
            (ColumnType::Unsigned, _) if type_name == "bit" => {
                let bits = self.source.length().filter(|&bits| bits < 64);
                bits.map_or(*kind, |bits| ColumnType::Integer(bits as u32 + 1))
            }
            _ => *kind,
        }
    }

    /// Returns the type that the source declares, if the source is a table of this dialect.
    pub fn declared_in(&self, dialect: Dialect) -> Option<&str> {
        let declared = self.source.declared.as_str();
        (self.source_dialect == Some(dialect) && PLAIN_TYPE.is_match(declared)).then_some(declared)
    }
}
