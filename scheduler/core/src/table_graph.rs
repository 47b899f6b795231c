//! The tables of a project, with the tasks that write and read each.
//!
//! Edges between tables are never stored, because a task with many reads and writes would have
//! their product. A walk goes through the tasks instead.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use landfall_model::table::Table;

use crate::workflow::{Definitions, Need, Task, Workflow};

#[derive(Debug, Default)]
pub struct TableGraph {
    /// Sorted by name, then connection.
    tables: Vec<TableNode>,
    by_name: HashMap<String, Range<usize>>,
    /// The position of each task that writes a table, by workflow and task.
    writers: HashMap<String, (Arc<Workflow>, HashMap<String, usize>)>,
    unknown: Vec<TaskRef>,
}

#[derive(Debug)]
pub struct TableNode {
    /// The name, or `connection:name` if several connections hold a table of that name.
    pub id: String,
    pub table: Table,
    /// Sorted by workflow, then in file order, as are the readers.
    pub writers: Vec<TaskRef>,
    pub readers: Vec<TaskRef>,
}

/// A task with its workflow. It derefs to the task.
#[derive(Clone)]
pub struct TaskRef {
    pub workflow: Arc<Workflow>,
    position: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Upstream,
    Downstream,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoSuchTable {
    #[error("no task reads or writes a table named `{0}`")]
    Unknown(String),
    #[error("several connections hold that table; name one of `{}`", .0.join("`, `"))]
    Ambiguous(Vec<String>),
}

/// A table as a user names it: `name` or `connection:name`, in any case. `table:` may come first,
/// to tell it from a workflow or a task of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableName(String);

impl TableName {
    pub fn new(text: &str) -> Self {
        Self(text.trim().to_lowercase())
    }

    /// Without a connection, the name stands for that table on every connection.
    pub fn matches(&self, table: &Table) -> bool {
        let Some(prefix) = self.0.strip_suffix(&table.name) else { return false };
        let is_own = |prefix: &str| match prefix.strip_suffix(':') {
            Some(named) => table.connection.as_ref().is_some_and(|own| own.to_lowercase() == named),
            None => prefix.is_empty(),
        };
        is_own(prefix) || prefix.strip_prefix("table:").is_some_and(is_own)
    }

    /// The values of [`Table::name`] that may match. A name can itself hold `:`.
    pub fn candidates(&self) -> impl Iterator<Item = &str> {
        let starts = self.0.match_indices(':').map(|(at, _)| at + 1);
        [0].into_iter().chain(starts).map(|start| &self.0[start..])
    }
}

impl TableGraph {
    pub fn of(definitions: &Definitions) -> Self {
        let tasks = || {
            definitions.workflows.values().flat_map(|workflow| {
                (0..workflow.tasks.len()).map(move |position| (workflow, position))
            })
        };
        let mut connections = BTreeMap::<&str, BTreeSet<&str>>::new();
        for (workflow, position) in tasks() {
            let lineage = &workflow.tasks[position].lineage;
            for table in lineage.reads.iter().chain(&lineage.writes) {
                connections.entry(&table.name).or_default().extend(table.connection.as_deref());
            }
        }
        let mut graph = Self::default();
        connections.iter().for_each(|(name, connections)| graph.add_tables(name, connections));
        for (workflow, position) in tasks() {
            graph.add_task(&TaskRef { workflow: Arc::clone(workflow), position });
        }
        graph
    }

    fn add_tables(&mut self, name: &str, connections: &BTreeSet<&str>) {
        let first = self.tables.len();
        let known = connections.iter().map(|&connection| Some(connection));
        for connection in known.chain(connections.is_empty().then_some(None)) {
            let id = match connection.filter(|_| connections.len() > 1) {
                Some(connection) => format!("{connection}:{name}"),
                None => name.to_owned(),
            };
            let table = Table { name: name.to_owned(), connection: connection.map(str::to_owned) };
            self.tables.push(TableNode { id, table, writers: Vec::new(), readers: Vec::new() });
        }
        self.by_name.insert(name.to_owned(), first..self.tables.len());
    }

    fn add_task(&mut self, task: &TaskRef) {
        for index in self.indexes(&task.lineage.reads) {
            self.tables[index].readers.push(task.clone());
        }
        for index in self.indexes(&task.lineage.writes) {
            self.tables[index].writers.push(task.clone());
        }
        if !task.lineage.writes.is_empty() {
            let own = self.writers.entry(task.workflow.name.clone());
            let (_, positions) = own.or_insert_with(|| (task.workflow.clone(), HashMap::new()));
            positions.insert(task.name.clone(), task.position);
        }
        self.unknown.extend(task.lineage.is_unknown.then(|| task.clone()));
    }

    /// A mention without a connection stands for every table of its name.
    fn indexes(&self, mentions: &[Table]) -> BTreeSet<usize> {
        let each = mentions.iter().flat_map(|mention| {
            let same_name = self.by_name.get(&mention.name).cloned().unwrap_or_default();
            same_name.filter(|&index| self.tables[index].table.matches(mention))
        });
        each.collect()
    }

    /// Sorted by name, then connection.
    pub fn tables(&self) -> &[TableNode] {
        &self.tables
    }

    /// The tasks with SQL that was not understood, which may touch any table.
    pub fn unknown(&self) -> &[TaskRef] {
        &self.unknown
    }

    /// The tables that a task's `reads` or `writes` stand for.
    pub fn resolve(&self, mentions: &[Table]) -> Vec<&TableNode> {
        self.indexes(mentions).into_iter().map(|index| &self.tables[index]).collect()
    }

    /// Every table that a [`TableName`] stands for.
    pub fn named(&self, text: &str) -> Vec<&TableNode> {
        let name = TableName::new(text);
        let candidates = name.candidates().filter_map(|candidate| self.by_name.get(candidate));
        let nodes = candidates.flat_map(|range| &self.tables[range.clone()]);
        nodes.filter(|node| name.matches(&node.table)).collect()
    }

    /// One table. Of a copy's source and sink, a plain name means the sink, which is written.
    pub fn find(&self, text: &str) -> Result<&TableNode, NoSuchTable> {
        let all = self.named(text);
        let only = |wanted: &dyn Fn(&TableNode) -> bool| {
            let mut found = all.iter().copied().filter(|node| wanted(node));
            found.next().filter(|_| found.next().is_none())
        };
        let found = only(&|_| true)
            .or_else(|| only(&|node| node.id == text))
            .or_else(|| only(&|node| !node.writers.is_empty()));
        found.ok_or_else(|| match all.len() {
            0 => NoSuchTable::Unknown(text.to_owned()),
            _ => NoSuchTable::Ambiguous(all.iter().map(|node| node.id.clone()).collect()),
        })
    }

    /// The tables that a task writes. Empty if there is no such task.
    pub fn written_by(&self, workflow: &str, task: &str) -> &[Table] {
        let found = self.writers.get(workflow).and_then(|(workflow, positions)| {
            Some(&workflow.tasks[*positions.get(task)?].lineage.writes)
        });
        found.map_or(&[], Vec::as_slice)
    }

    /// The names of [`Self::written_by`].
    pub fn names_written_by(&self, workflow: &str, task: &str) -> Vec<String> {
        names(self.written_by(workflow, task))
    }

    /// The tables that lie one task away from `table`, sorted.
    pub fn neighbours(&self, table: &TableNode, direction: Direction) -> Vec<&TableNode> {
        let far = table.tasks_toward(direction).iter().map(|task| task.tables_toward(direction));
        let indexes: BTreeSet<usize> = far.flat_map(|mentions| self.indexes(mentions)).collect();
        let nodes = indexes.into_iter().map(|index| &self.tables[index]);
        nodes.filter(|node| node.id != table.id).collect()
    }

    /// Every table that `table` is built from, or that is built from it, with its distance in
    /// tasks. The nearest come first.
    pub fn reachable<'a>(
        &'a self,
        table: &'a TableNode,
        direction: Direction,
    ) -> Vec<(&'a TableNode, u32)> {
        let (mut seen_tables, mut seen_tasks) = (HashSet::from([&*table.id]), HashSet::new());
        let (mut found, mut next) = (vec![(table, 0)], 0);
        while let Some(&(near, steps)) = found.get(next) {
            next += 1;
            let tasks = near.tasks_toward(direction).iter();
            for task in tasks.filter(|task| seen_tasks.insert(task.names())) {
                let far = self.resolve(task.tables_toward(direction)).into_iter();
                let unseen = far.filter(|node| seen_tables.insert(&node.id));
                found.extend(unseen.map(|node| (node, steps + 1)));
            }
        }
        found.split_off(1)
    }
}

/// The names in a sorted list of tables, without repeats.
pub fn names(tables: &[Table]) -> Vec<String> {
    let mut names: Vec<String> = tables.iter().map(|table| table.name.clone()).collect();
    names.dedup();
    names
}

impl TableNode {
    /// The writer that stands for the table where there is room for one: the last that no other
    /// writer needs.
    pub fn last_writer(&self) -> Option<&TaskRef> {
        let needs = self.writers.iter().flat_map(|writer| {
            let own = &*writer.workflow;
            writer.needs.iter().filter_map(move |need| match need {
                Need::SameRun { task } => Some((&*own.name, &*own.tasks[*task].name)),
                Need::OtherRuns { workflow, task, window } => {
                    (window.offset == 0).then_some((&**workflow, &**task))
                }
            })
        });
        let needed: HashSet<_> = needs.collect();
        let last = self.writers.iter().rfind(|writer| !needed.contains(&writer.names()));
        last.or(self.writers.last())
    }

    /// The owner of its last writer.
    pub fn owner(&self) -> Option<&str> {
        self.last_writer()?.owner.as_deref()
    }

    /// Whether a task that touches it has SQL that was not understood.
    pub fn is_partly_unknown(&self) -> bool {
        self.writers.iter().chain(&self.readers).any(|task| task.lineage.is_unknown)
    }

    fn tasks_toward(&self, direction: Direction) -> &[TaskRef] {
        match direction {
            Direction::Upstream => &self.writers,
            Direction::Downstream => &self.readers,
        }
    }
}

impl TaskRef {
    /// The workflow's name and the task's.
    pub fn names(&self) -> (&str, &str) {
        (&self.workflow.name, &self.name)
    }

    fn tables_toward(&self, direction: Direction) -> &[Table] {
        match direction {
            Direction::Upstream => &self.lineage.reads,
            Direction::Downstream => &self.lineage.writes,
        }
    }
}

impl Deref for TaskRef {
    type Target = Task;

    fn deref(&self) -> &Task {
        &self.workflow.tasks[self.position]
    }
}

/// As `workflow/task`.
impl fmt::Display for TaskRef {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.workflow.name, self.name)
    }
}

impl fmt::Debug for TaskRef {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
