//! Workflow and task renames. Runs are updated in place; old releases are mapped when read.

use sqlx::AnyConnection;

use crate::statement::insert;
use crate::{ReleaseKey, Result, Store};

/// Follows a task's name to stand for all items of its list. No real name holds a `/`.
const ALL_ITEMS: &str = "[/]";

record! {
    /// A rename of a task or, without task names, of a whole workflow.
    pub struct Rename {
        /// The first release with the new name.
        pub release: ReleaseKey,
        /// The position among that release's renames.
        pub step: u32,
        pub old_workflow: String,
        pub old_task: Option<String>,
        pub new_workflow: String,
        pub new_task: Option<String>,
    }
}

impl Rename {
    /// Updates the names if this rename applies to them.
    pub fn apply(&self, workflow: &mut String, task: &mut String) {
        if *workflow == self.old_workflow && self.old_task.as_ref().is_none_or(|old| old == task) {
            workflow.clone_from(&self.new_workflow);
            if let Some(new) = &self.new_task {
                task.clone_from(new);
            }
        }
    }

    /// Returns the rename of the items of this task's run-time list, such as `copy[orders]`.
    pub fn of_items(&self) -> Self {
        let [old_task, new_task] = [&self.old_task, &self.new_task]
            .map(|task| Some(format!("{}{ALL_ITEMS}", task.as_ref()?)));
        Self { old_task, new_task, ..self.clone() }
    }

    /// Returns whether a task moves to another workflow. Its past instances stay in their runs.
    pub fn moves_task(&self) -> bool {
        self.old_task.is_some() && self.old_workflow != self.new_workflow
    }
}

impl Store {
    /// Oldest first.
    pub async fn renames(&self) -> Result<Vec<Rename>> {
        sql!("FROM renames ORDER BY release, step").selecting::<Rename>().all(&self.reader).await
    }
}

/// A workflow's new name must have no state of its own yet.
pub(crate) async fn add(connection: &mut AnyConnection, rename: &Rename) -> Result<u64> {
    let (old, new) = (&rename.old_workflow, &rename.new_workflow);
    match (&rename.old_task, &rename.new_task) {
        (Some(old_task), Some(new_task)) if old_task.ends_with(ALL_ITEMS) => {
            let prefix = |task: &str| format!("{}[", task.trim_end_matches(ALL_ITEMS));
            rename_items(connection, rename, &prefix(old_task), &prefix(new_task)).await?;
        }
        (Some(_), _) if rename.moves_task() => {}
        (Some(old_task), Some(new_task)) => {
            // Attempts go first, while the instances still show which runs have both names.
            for table in ["attempts", "instances"] {
                let text = format!(
                    "UPDATE {table} SET task = $3
                     WHERE task = $2 AND run IN (
                         SELECT id FROM runs
                         WHERE workflow = $1 AND origin <> 'test' AND NOT EXISTS (
                             SELECT 1 FROM instances other WHERE other.run = runs.id
                                                             AND other.task = $3))"
                );
                sql!(text, old, old_task, new_task).run(&mut *connection).await?;
            }
            crate::rerun_edges::rename_task(connection, old, old_task, new_task).await?;
        }
        _ => {
            for text in [
                "UPDATE workflows SET name = $2 WHERE name = $1",
                "UPDATE runs SET workflow = $2 WHERE workflow = $1 AND origin <> 'test'",
                "UPDATE backfills SET workflow = $2 WHERE workflow = $1",
                "UPDATE boosts SET workflow = $2 WHERE workflow = $1",
                "UPDATE sla_waivers SET workflow = $2 WHERE workflow = $1",
                "UPDATE pending_events SET workflow = $2 WHERE workflow = $1",
                "UPDATE seen_events SET workflow = $2 WHERE workflow = $1",
            ] {
                sql!(text, old, new).run(&mut *connection).await?;
            }
        }
    }
    rename_checkpoints(connection, rename).await?;
    insert(connection, "renames", std::slice::from_ref(rename), "").await
}

/// Replaces the start of each item's name, as [`add`] replaces a task's whole name.
async fn rename_items(
    connection: &mut AnyConnection,
    rename: &Rename,
    old: &str,
    new: &str,
) -> Result<u64> {
    let Rename { old_workflow, new_workflow, .. } = rename;
    for table in ["attempts", "instances"].into_iter().filter(|_| !rename.moves_task()) {
        let text = format!(
            "UPDATE {table} SET task = $3 || substr(task, length($2) + 1)
             WHERE substr(task, 1, length($2)) = $2 AND run IN (
                 SELECT id FROM runs
                 WHERE workflow = $1 AND NOT EXISTS (
                     SELECT 1 FROM instances other
                     WHERE other.run = runs.id AND substr(other.task, 1, length($3)) = $3))"
        );
        sql!(text, old_workflow, old, new).run(&mut *connection).await?;
    }
    let text = "DELETE FROM marks WHERE workflow = $1 AND substr(task, 1, length($2)) = $2";
    sql!(text, new_workflow, new).run(&mut *connection).await?;
    let text = "UPDATE marks SET workflow = $3, task = $4 || substr(task, length($2) + 1)
                WHERE workflow = $1 AND substr(task, 1, length($2)) = $2";
    sql!(text, old_workflow, old, new_workflow, new).run(connection).await
}

/// Moves checkpoints to the new name, replacing any already stored under it.
async fn rename_checkpoints(connection: &mut AnyConnection, rename: &Rename) -> Result<u64> {
    let Rename { old_workflow, new_workflow, .. } = rename;
    let [old_task, new_task] =
        [&rename.old_task, &rename.new_task].map(|task| task.as_deref().unwrap_or(""));
    let text = "DELETE FROM marks WHERE workflow = $1 AND $2 IN ('', task)";
    sql!(text, new_workflow, new_task).run(&mut *connection).await?;
    let text = "UPDATE marks SET workflow = $3, task = CASE WHEN $4 = '' THEN task ELSE $4 END
                WHERE workflow = $1 AND $2 IN ('', task)";
    sql!(text, old_workflow, old_task, new_workflow, new_task).run(connection).await
}
