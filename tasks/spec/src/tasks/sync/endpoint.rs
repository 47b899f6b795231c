//! The keys that a `sync` task's `from` and `to` have in common.

use landfall_connections::{System, Target};

use crate::preparation::Preparation;
use crate::sql::{self, Dialect, Statement};
use crate::template;
use crate::validation::Validator;

pub const STORES: &[System] = &[
    System::MySql,
    System::Postgres,
    System::Sqlite,
    System::ClickHouse,
    System::Trino,
    System::Hive,
    System::Elasticsearch,
    System::HBase,
    System::Files,
];

/// Checks that an endpoint sets whichever of `table`, `index` and `path` its system needs.
pub fn validate_name(
    validator: &mut Validator<'_>,
    end: &str,
    system: System,
    names: [&Option<String>; 3],
) {
    let wanted = name_key(system);
    for (key, name) in ["table", "index", "path"].into_iter().zip(names) {
        match name {
            Some(_) if key != wanted => {
                validator
                    .report(&[end, key], format!("this connection takes `{wanted}`, not `{key}`"));
            }
            Some(name) if name.trim().is_empty() => {
                validator.report(&[end, key], "the name is empty")
            }
            Some(name) => drop(validator.template(&[end, key], name)),
            None if key == wanted && names.iter().all(|name| name.is_none()) => {
                validator.report(&[end], format!("the key `{wanted}` is missing"));
            }
            None => {}
        }
    }
}

fn name_key(system: System) -> &'static str {
    match system {
        System::Elasticsearch => "index",
        System::Files => "path",
        _ => "table",
    }
}

/// Returns an endpoint's system. A path without a connection means local files.
pub fn validate_endpoint(
    validator: &mut Validator<'_>,
    end: &str,
    name: Option<&String>,
    has_path: bool,
) -> Option<System> {
    match name {
        Some(name) => {
            validator.system(&[end, "connection"], name, STORES).map(|(system, _)| system)
        }
        None if has_path => Some(System::Files),
        None => {
            validator.report(&[end], "the key `connection` is missing");
            None
        }
    }
}

pub fn validate_filter(
    validator: &mut Validator<'_>,
    end: &str,
    connection: Option<&String>,
    filter: &str,
) {
    let connection = connection.and_then(|name| validator.context.connections.get(name));
    let dialect =
        connection.and_then(|connection| Dialect::of_scheme("", connection.scheme()).ok());
    let pieces = validator.template(&[end, "where"], filter);
    if let Some(Err(message)) =
        pieces.zip(dialect).map(|(pieces, dialect)| sql::condition(&pieces, dialect))
    {
        validator.report(&[end, "where"], message);
    }
}

/// Renders the name of a table, an index or a file.
pub fn prepare_name(
    preparation: &Preparation<'_>,
    target: &Target,
    name: &str,
) -> Result<String, String> {
    let name = preparation.path("a name", name)?;
    let is_plain = name
        .trim()
        .chars()
        .all(|character| character.is_alphanumeric() || "_.".contains(character));
    match target.system() {
        // beeline and Hive would read `;` and `${…}` even within quotes.
        Some(System::Hive) if !is_plain => Err(format!("`{name}` cannot name a table in Hive")),
        _ => Ok(name),
    }
}

pub fn prepare_filter(
    preparation: &Preparation<'_>,
    target: &Target,
    filter: &str,
) -> Result<Statement, String> {
    let pieces = preparation.render("`where`", filter)?;
    match Dialect::of(target) {
        Ok(dialect) => sql::condition(&pieces, dialect),
        Err(_) => Ok(Statement::plain(template::json_text(&pieces))),
    }
}
