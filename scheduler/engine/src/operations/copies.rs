//! Stops a new run from appending duplicate rows, or deleting another task's rows.

use jiff::civil::Date;
use landfall_spec::FULL_REFRESH;
use landfall_store::{Origin, RunFilter, RunKey, RunParams};

use crate::Refusal;
use crate::error::Result;
use crate::leader::{RunDefinition, SchedulerState};

impl SchedulerState {
    /// Finds an append task (`workflow/task`) that already wrote one of `dates`, and the run that
    /// did. Ignores runs with other parameters or another `origin`.
    pub(super) async fn earlier_append(
        &self,
        RunDefinition { version, .. }: &RunDefinition,
        dates: &[Date],
        params: &RunParams,
        origin: Option<Origin>,
    ) -> Result<Option<(String, RunKey)>> {
        let workflow = &version.workflow;
        let appends = workflow.tasks.iter().enumerate().filter(|(position, _)| {
            let details = version.details(*position);
            details.is_some_and(|task| task.uses.repeats_rows_of_date && !task.has_own_rerun)
        });
        let appends: Vec<_> = appends.map(|(_, task)| &task.name).collect();
        if appends.is_empty() || dates.is_empty() {
            return Ok(None);
        }
        let filter = RunFilter {
            workflow: Some(workflow.name.clone()),
            first_ds: dates.iter().min().copied(),
            last_ds: dates.iter().max().copied(),
            origin,
            ..RunFilter::default()
        };
        let runs = self.store().runs(&filter, None, u32::MAX).await?;
        for run in runs.iter().filter(|run| dates.contains(&run.ds) && run.params == *params) {
            for task in &appends {
                let checkpoints = self.store().checkpoints(&workflow.name, task, run.id).await?;
                if checkpoints.iter().any(|checkpoint| checkpoint.run == run.id) {
                    return Ok(Some((format!("{}/{task}", workflow.name), run.id)));
                }
            }
        }
        Ok(None)
    }

    /// Rejects a full refresh of a shared table, because it would delete other tasks' rows.
    pub(super) fn check_full_refresh(
        &self,
        workflow: &str,
        params: &RunParams,
    ) -> Result<(), Refusal> {
        let Some((current, names)) = self.current.as_ref().zip(params.get(FULL_REFRESH)) else {
            return Ok(());
        };
        for name in names.split(',') {
            let task = current.project.task(workflow, name);
            let task = task.filter(|task| task.action.keeps_position());
            let Some(sink) = task.and_then(|task| task.uses.whole_sink.as_ref()) else { continue };
            for (other_workflow, details) in &current.project.details {
                for (other, task) in &details.tasks {
                    let is_same = other_workflow == workflow && other == name;
                    if !is_same && task.uses.whole_sink.as_ref() == Some(sink) {
                        return Err(Refusal::Conflict(format!(
                            "a full refresh of `{name}` would delete the rows that \
                             `{other_workflow}/{other}` wrote to `{}`; give each task a `partition`",
                            sink.1
                        )));
                    }
                }
            }
        }
        Ok(())
    }
}
