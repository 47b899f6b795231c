//! Tables and columns that are gone or retyped. They are compared with how they were first seen,
//! and the server is asked to prepare each statement, which also finds what was never there.

use std::collections::{BTreeMap, HashMap, HashSet};

use landfall_engine::now;
use landfall_executors::{Access, ConnectionUse, Inspection, Interrupted, Lack, TableUse};
use landfall_predictor::risk::Cause;

use super::Found;
use super::database::Errand;
use super::memory::{Known, REMEMBERED, Table};

const SURELY: f64 = 0.95;
/// The task takes whatever columns there are, or what runs before it may add the column.
const PROBABLY: f64 = 0.7;
const OTHER_KIND: f64 = 0.5;
const OTHER_SIZE: f64 = 0.1;

type Columns = BTreeMap<String, String>;

pub(super) async fn check(
    errand: &Errand<'_>,
    session: &mut Inspection,
    known: &mut Known,
    found: &mut Found,
) -> Result<(), Interrupted> {
    let [created, shaped] = [Access::Creates, Access::Shapes].map(|it| defined(errand, it));
    let is_created = |table: &String| created.contains(&last_part(table));
    let is_steady = |table: &str| !shaped.contains(&last_part(table));
    let (mut tables, mut lacks) = (HashMap::new(), HashMap::new());
    let (name, root) = (errand.name, errand.root());
    for &(task, used) in errand.users.iter().filter(|(task, _)| errand.concerns(task)) {
        let (mut lack, mut sound) = (None, HashSet::new());
        for statement in
            used.statements.iter().filter(|it| it.tables.iter().all(|it| is_steady(it)))
        {
            if !lacks.contains_key(&statement.sql) {
                lacks.insert(&statement.sql, session.lack(&statement.sql).await?);
            }
            match &lacks[&statement.sql] {
                Some(Lack::Table(_)) if statement.tables.iter().any(is_created) => {}
                Some(own) => lack = lack.or(Some(own.clone())),
                None => sound.extend(&statement.tables),
            }
        }
        let mut changes = Vec::new();
        for table in used.tables.iter().filter(|it| is_steady(&it.name)) {
            if !tables.contains_key(&table.name) {
                tables.insert(&table.name, session.columns(&table.name).await?);
            }
            let (current, is_sound) =
                (&tables[&table.name], lack.is_none() && sound.contains(&table.name));
            match known.tables.get(&table.name) {
                _ if current.is_empty() && is_created(&table.name) => {}
                Some(was) => {
                    changes.extend(differences(table, used, &was.columns, current, is_sound))
                }
                None if current.is_empty() && table.is_certain && !task.has_upstream => {
                    changes.push((SURELY, format!("there is no table `{}`", table.name)));
                }
                None => {}
            }
        }
        if changes.iter().all(|&(probability, _)| probability < SURELY) {
            changes.extend(match lack {
                Some(Lack::Column(words)) if task.has_upstream => Some((PROBABLY, words)),
                Some(Lack::Table(_)) if task.has_upstream => None,
                Some(Lack::Column(words) | Lack::Table(words)) => Some((SURELY, words)),
                None => None,
            });
        }
        for (probability, words) in changes {
            found.add(
                task,
                &root,
                (Cause::SchemaChanged, probability),
                format!("on `{name}`: {words}"),
            );
        }
    }
    tables.into_iter().for_each(|(name, current)| remember(known, name, current));
    Ok(())
}

/// `is_sound` says that the server has prepared the task's statements on the table as it is now.
fn differences(
    table: &TableUse,
    used: &ConnectionUse,
    was: &Columns,
    current: &Columns,
    is_sound: bool,
) -> Vec<(f64, String)> {
    let name = &table.name;
    if current.is_empty() {
        return Vec::from_iter(
            (!is_sound).then(|| (SURELY, format!("the table `{name}` is gone"))),
        );
    }
    let changes = was.iter().filter_map(|(column, old)| {
        let is_named = used.words.contains(column);
        match current.get(column) {
            None if is_named && !is_sound => {
                Some((SURELY, format!("the column `{column}` of `{name}` is gone")))
            }
            None if table.is_whole => Some((
                PROBABLY,
                format!("`{name}`, which is used whole, has lost the column `{column}`"),
            )),
            Some(new) if new != old && (is_named || table.is_whole) => Some((
                if kind(old) == kind(new) { OTHER_SIZE } else { OTHER_KIND },
                format!("the column `{column}` of `{name}` was {old}, and is now {new}"),
            )),
            _ => None,
        }
    });
    changes.collect()
}

/// New columns are taken in at once, and any other change once it is old.
fn remember(known: &mut Known, name: &str, current: Columns) {
    let Table { mut columns, differs_since } = known.tables.remove(name).unwrap_or_default();
    let differs = columns.iter().any(|(column, was)| current.get(column) != Some(was));
    let differs_since =
        differs.then(|| differs_since.unwrap_or(now())).filter(|&it| now() - it < REMEMBERED);
    if differs_since.is_none() {
        columns.clear();
    }
    for (column, kind) in current {
        columns.entry(column).or_insert(kind);
    }
    if !columns.is_empty() {
        known.tables.insert(name.to_owned(), Table { columns, differs_since });
    }
}

/// The tables to which any of the project's tasks has this access. Two connections may lead
/// to one database, so it does not matter through which.
fn defined(errand: &Errand<'_>, access: Access) -> HashSet<String> {
    let tasks = errand.project.details.values().flat_map(|it| it.tasks.values());
    let url = |name: &str| errand.project.connections.get(name).map(|it| it.url.rsplit('@').next());
    let alike = tasks
        .flat_map(|task| &task.uses.connections)
        .filter(|it| url(&it.name) == url(errand.name));
    let tables = alike.flat_map(|it| &it.tables).filter(|it| it.access == access);
    tables.map(|table| last_part(&table.name)).collect()
}

fn last_part(table: &str) -> String {
    table.rsplit('.').next().unwrap_or(table).to_lowercase()
}

/// Types of one kind can mostly stand in for each other.
fn kind(name: &str) -> Option<usize> {
    let kinds = [
        "date time",
        "int numeric decimal real double float",
        "char text clob",
        "blob binary bytea",
    ];
    kinds.iter().position(|words| words.split(' ').any(|word| name.contains(word)))
}
