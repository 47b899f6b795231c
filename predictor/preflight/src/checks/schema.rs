//! Detects dropped or retyped tables and columns, by comparing with a baseline and by preparing
//! each statement on the server. Preparing also finds objects that never existed.

use std::collections::{BTreeMap, HashMap, HashSet};

use landfall_connectors::{DatabaseInspector, MissingObject, SessionLost};
use landfall_engine::now;
use landfall_predictor::risk::Cause;
use landfall_spec::{Access, ConnectionUse, TableUse};

use super::findings::{ConnectionCheck, Findings};
use super::state::{BASELINE_RETENTION, ConnectionBaseline, Table};

const CERTAIN_FAILURE: f64 = 0.95;
/// Used if the task selects all columns, or if an upstream task may add the column.
const LIKELY_FAILURE: f64 = 0.7;
const TYPE_CHANGE_RISK: f64 = 0.5;
const SIZE_CHANGE_RISK: f64 = 0.1;

type Columns = BTreeMap<String, String>;
/// The failure probability, the affected table or column, and a description.
type Change = (f64, String, String);

pub(super) async fn check(
    check: &ConnectionCheck<'_>,
    session: &mut DatabaseInspector,
    baseline: &mut ConnectionBaseline,
    found: &mut Findings,
) -> Result<(), SessionLost> {
    let [created, shaped] = [Access::Creates, Access::Alters].map(|access| defined(check, access));
    let is_created = |table: &String| created.contains(&last_part(table));
    let is_stable = |table: &str| !shaped.contains(&last_part(table));
    let (mut tables, mut missing) = (HashMap::new(), HashMap::new());
    let (name, root) = (check.name, check.root());
    for &(task, used) in check.users.iter().filter(|(task, _)| check.concerns(task)) {
        let (mut lack, mut prepared) = (None, HashSet::new());
        for statement in used
            .statements
            .iter()
            .filter(|statement| statement.tables.iter().all(|table| is_stable(table)))
        {
            if !missing.contains_key(&statement.sql) {
                missing.insert(&statement.sql, session.find_missing(&statement.sql).await?);
            }
            match &missing[&statement.sql] {
                Some(MissingObject::Table(_)) if statement.tables.iter().any(is_created) => {}
                Some(own) => lack = lack.or(Some(own.clone())),
                None => prepared.extend(&statement.tables),
            }
        }
        let mut changes = Vec::new();
        for table in used.tables.iter().filter(|table| is_stable(&table.name)) {
            if !tables.contains_key(&table.name) {
                tables.insert(&table.name, session.columns(&table.name).await?);
            }
            let (current, is_prepared) =
                (&tables[&table.name], lack.is_none() && prepared.contains(&table.name));
            match baseline.tables.get(&table.name) {
                _ if current.is_empty() && is_created(&table.name) => {}
                Some(was) => {
                    changes.extend(differences(table, used, &was.columns, current, is_prepared))
                }
                None if current.is_empty() && table.is_certain && !task.has_upstream => {
                    let text = format!("there is no table `{}`", table.name);
                    changes.push((CERTAIN_FAILURE, table.name.clone(), text));
                }
                None => {}
            }
        }
        if changes.iter().all(|&(probability, ..)| probability < CERTAIN_FAILURE) {
            // Only the server's own message says what is missing.
            changes.extend(match lack {
                Some(MissingObject::Column(text)) if task.has_upstream => {
                    Some((LIKELY_FAILURE, text.clone(), text))
                }
                Some(MissingObject::Table(_)) if task.has_upstream => None,
                Some(MissingObject::Column(text) | MissingObject::Table(text)) => {
                    Some((CERTAIN_FAILURE, text.clone(), text))
                }
                None => None,
            });
        }
        for (probability, subject, text) in changes {
            let evidence = format!("on `{name}`: {text}");
            found.add(task, (&root, &subject), (Cause::SchemaChanged, probability), evidence);
        }
    }
    tables.into_iter().for_each(|(name, current)| update_baseline(baseline, name, current));
    Ok(())
}

/// `is_prepared` means that the server prepared the task's statements on the current table.
fn differences(
    table: &TableUse,
    used: &ConnectionUse,
    was: &Columns,
    current: &Columns,
    is_prepared: bool,
) -> Vec<Change> {
    let name = &table.name;
    if current.is_empty() {
        let gone = (CERTAIN_FAILURE, name.clone(), format!("the table `{name}` is gone"));
        return Vec::from_iter((!is_prepared).then_some(gone));
    }
    let changes = was.iter().filter_map(|(column, old)| {
        let is_named = used.words.contains(column);
        match current.get(column) {
            // A copy adds the columns that its sink lacks.
            None if table.access == Access::Creates && table.is_whole => None,
            None if is_named && !is_prepared => Some((
                CERTAIN_FAILURE,
                format!("{name}.{column}"),
                format!("the column `{column}` of `{name}` is gone"),
            )),
            None if table.is_whole => Some((
                LIKELY_FAILURE,
                format!("{name}.* {column}"),
                format!("`{name}`, which is used whole, has lost the column `{column}`"),
            )),
            Some(new) if new != old && (is_named || table.is_whole) => Some((
                if kind(old) == kind(new) { SIZE_CHANGE_RISK } else { TYPE_CHANGE_RISK },
                format!("{name}.{column} {new}"),
                format!("the column `{column}` of `{name}` was {old}, and is now {new}"),
            )),
            _ => None,
        }
    });
    changes.collect()
}

/// Adds new columns to the baseline at once, and other changes after the retention period.
fn update_baseline(baseline: &mut ConnectionBaseline, name: &str, current: Columns) {
    let Table { mut columns, differs_since } = baseline.tables.remove(name).unwrap_or_default();
    let differs = columns.iter().any(|(column, was)| current.get(column) != Some(was));
    let differs_since = differs
        .then(|| differs_since.unwrap_or(now()))
        .filter(|&since| now() - since < BASELINE_RETENTION);
    if differs_since.is_none() {
        columns.clear();
    }
    for (column, kind) in current {
        columns.entry(column).or_insert(kind);
    }
    if !columns.is_empty() {
        baseline.tables.insert(name.to_owned(), Table { columns, differs_since });
    }
}

/// Returns the tables that any task accesses this way, through any connection to this database.
fn defined(check: &ConnectionCheck<'_>, access: Access) -> HashSet<String> {
    let tasks = check.project.details.values().flat_map(|workflow| workflow.tasks.values());
    let url = |name: &str| {
        check.project.connections.get(name).map(|connection| connection.url.rsplit('@').next())
    };
    let same_database = tasks
        .flat_map(|task| &task.uses.connections)
        .filter(|used| url(&used.name) == url(check.name));
    let tables = same_database.flat_map(|used| &used.tables).filter(|table| table.access == access);
    tables.map(|table| last_part(&table.name)).collect()
}

fn last_part(table: &str) -> String {
    table.rsplit('.').next().unwrap_or(table).to_lowercase()
}

/// Returns a column type's family. Types in one family are mostly compatible.
fn kind(name: &str) -> Option<usize> {
    let kinds = [
        "date time",
        "int numeric decimal real double float",
        "char text clob",
        "blob binary bytea",
    ];
    kinds.iter().position(|words| words.split(' ').any(|word| name.contains(word)))
}
