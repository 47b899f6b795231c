//! Finds the tasks that write a table.

use std::collections::{BTreeMap, HashMap};

use landfall_connections::{Connection, System};
use landfall_model::table::Table;
use landfall_scheduler::workflow::Window;

/// A table whose writers a task waits for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NeededTable {
    pub table: Table,
    pub window: Window,
    /// Whether `needs: auto` added it.
    pub is_auto: bool,
}

/// An index of tasks, each known by a `T`, by the tables that they write.
pub(crate) struct TableWriters<'a, T> {
    /// By connection, the schema of its unqualified names.
    default_schemas: HashMap<&'a str, String>,
    /// A name without a schema is also listed under its connection's default one.
    pub by_name: HashMap<String, Vec<Writer<'a, T>>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Writer<'a, T> {
    pub task: T,
    pub connection: Option<&'a str>,
    pub is_scheduled: bool,
}

impl<'a, T: Copy + Ord> TableWriters<'a, T> {
    pub fn new(connections: &'a BTreeMap<String, Connection>) -> Self {
        let schemas = connections.iter().map(|(name, keys)| (name.as_str(), default_schema(keys)));
        Self { default_schemas: schemas.collect(), by_name: HashMap::new() }
    }

    pub fn add(&mut self, task: T, writes: &[Table], is_scheduled: bool) {
        for table in writes {
            let known = table.connection.as_deref();
            let known = known.and_then(|name| self.default_schemas.get_key_value(name));
            let writer = Writer { task, connection: known.map(|(name, _)| *name), is_scheduled };
            for name in [Some(table.name.clone()), self.qualified(table)].into_iter().flatten() {
                self.by_name.entry(name).or_default().push(writer);
            }
        }
    }

    /// Returns the table's writers, perhaps more than once each.
    pub fn all<'b>(&'b self, table: &'b Table) -> impl Iterator<Item = Writer<'a, T>> + 'b {
        let qualified = self.qualified(table).and_then(|name| self.by_name.get(&name));
        let writers = self.by_name.get(&table.name).into_iter().chain(qualified).flatten();
        writers.copied().filter(|writer| {
            writer
                .connection
                .zip(table.connection.as_deref())
                .is_none_or(|(own, other)| own == other)
        })
    }

    /// Returns the writers that a reader can wait for. A scheduled reader would wait forever for a
    /// workflow that is started by hand, such as one for repairs.
    pub fn awaited(&self, table: &Table, is_scheduled: bool) -> Vec<T> {
        let writers = self.all(table).filter(|writer| writer.is_scheduled || !is_scheduled);
        let mut tasks: Vec<_> = writers.map(|writer| writer.task).collect();
        tasks.sort_unstable();
        tasks.dedup();
        tasks
    }

    fn qualified(&self, table: &Table) -> Option<String> {
        let schema = self.default_schemas.get(table.connection.as_deref()?)?;
        (!schema.is_empty() && !table.name.contains('.'))
            .then(|| format!("{schema}.{}", table.name))
    }
}

/// Empty if there is none.
fn default_schema(connection: &Connection) -> String {
    let address = connection.url.rsplit('@').next().unwrap_or_default();
    let address = address.split_once("//").map_or(address, |(_, rest)| rest);
    let path = address.split_once('/').and_then(|(_, path)| path.split([';', '?']).next());
    let path = path.unwrap_or_default();
    match System::from_scheme(connection.scheme()) {
        Some(System::Postgres) => "public".to_owned(),
        Some(System::Sqlite) => "main".to_owned(),
        Some(System::Hive) if path.is_empty() => "default".to_owned(),
        Some(System::Hive | System::MySql) => path.to_lowercase(),
        _ => String::new(),
    }
}
