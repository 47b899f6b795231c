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
    databases: HashMap<&'a str, Database<'a>>,
    /// A name without a schema is also listed under its connection's default one.
    pub by_name: HashMap<String, Vec<Writer<'a, T>>>,
}

/// What a connection leads to.
struct Database<'a> {
    /// The first connection with the same address, whatever its user.
    connection: &'a str,
    /// The schema of names without one. Empty if there is none.
    default_schema: String,
    /// What a name may start with, before its schema.
    prefix: Option<String>,
}

#[derive(Clone, Copy)]
pub(crate) struct Writer<'a, T> {
    pub task: T,
    pub connection: Option<&'a str>,
    pub is_scheduled: bool,
}

impl<'a, T: Copy + Ord> TableWriters<'a, T> {
    pub fn new(connections: &'a BTreeMap<String, Connection>) -> Self {
        let mut first = HashMap::new();
        let databases = connections.iter().map(|(name, keys)| {
            let address = keys.url.rsplit('@').next().unwrap_or_default();
            let address = address.split_once("//").map_or(address, |(_, rest)| rest);
            let address = address.split([';', '?']).next().unwrap_or_default();
            let connection = *first.entry((keys.scheme(), address)).or_insert(name.as_str());
            (name.as_str(), Database::new(connection, keys, address))
        });
        Self { databases: databases.collect(), by_name: HashMap::new() }
    }

    pub fn add(&mut self, task: T, writes: &[Table], is_scheduled: bool) {
        for table in writes {
            let writer = Writer { task, connection: self.connection_of(table), is_scheduled };
            for name in [Some(table.name.clone()), self.qualified(table)].into_iter().flatten() {
                self.by_name.entry(name).or_default().push(writer);
            }
        }
    }

    /// Returns the table's writers, perhaps more than once each.
    pub fn all<'b>(&'b self, table: &'b Table) -> impl Iterator<Item = Writer<'a, T>> + 'b {
        let qualified = self.qualified(table).and_then(|name| self.by_name.get(&name));
        let writers = self.by_name.get(&table.name).into_iter().chain(qualified).flatten();
        let own = self.connection_of(table);
        writers.copied().filter(move |writer| {
            writer.connection.zip(own).is_none_or(|(one, other)| one == other)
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

    /// Returns the one spelling of a table that all of its spellings lead to.
    pub fn canonical(&self, table: &Table) -> Table {
        let name = self.qualified(table).unwrap_or_else(|| table.name.clone());
        Table { name, connection: self.connection_of(table).map(str::to_owned) }
    }

    fn connection_of(&self, table: &Table) -> Option<&'a str> {
        Some(self.databases.get(table.connection.as_deref()?)?.connection)
    }

    /// Returns the name as `schema.table`, if it is written otherwise.
    fn qualified(&self, table: &Table) -> Option<String> {
        let Database { default_schema, prefix, .. } =
            self.databases.get(table.connection.as_deref()?)?;
        if !table.name.contains('.') {
            return (!default_schema.is_empty())
                .then(|| format!("{default_schema}.{}", table.name));
        }
        table
            .name
            .strip_prefix(prefix.as_ref()?)
            .filter(|rest| rest.contains('.'))
            .map(str::to_owned)
    }
}

impl<'a> Database<'a> {
    fn new(connection: &'a str, keys: &Connection, address: &str) -> Self {
        let path = address.split_once('/').map_or(String::new(), |(_, path)| path.to_lowercase());
        let (default_schema, prefix) = match System::from_scheme(keys.scheme()) {
            Some(System::Postgres) => ("public".to_owned(), Some(path + ".")),
            Some(System::Sqlite) => ("main".to_owned(), None),
            Some(System::Hive | System::ClickHouse) if path.is_empty() => {
                ("default".to_owned(), None)
            }
            Some(System::Hive | System::ClickHouse | System::MySql) => (path, None),
            Some(System::Trino) => {
                let (catalog, schema) = path.split_once('/').unwrap_or((&path, ""));
                (schema.to_owned(), Some(format!("{catalog}.")))
            }
            _ => (String::new(), None),
        };
        Self { connection, default_schema, prefix }
    }
}
