//! How a command names a run, or a task in one.

use anyhow::{Context as _, anyhow};
use clap::Args;
use jiff::civil::Date;
use landfall_app::Page;
use landfall_app::use_cases::runs::{Run, RunQuery};
use landfall_app::use_cases::workflows::Workflow;
use landfall_model::state::RunState;
use landfall_project::parse_date;
use landfall_store::Origin;

use crate::client::Client;
use crate::client::output::time;
use crate::failure::{BadInput as _, Failure};
use crate::prediction_text::printable;

#[derive(Args)]
pub struct Target {
    /// A workflow, or a task of one
    #[arg(value_name = "WORKFLOW[/TASK]", value_parser = name, required_unless_present = "run")]
    pub name: Option<Name>,
    /// The run with this id [default: the one with the workflow's latest business date]
    #[arg(long, value_name = "ID")]
    pub run: Option<i64>,
    /// The run with this business date
    #[arg(long, value_name = "DATE", value_parser = parse_date, conflicts_with = "run")]
    pub ds: Option<Date>,
}

#[derive(Clone)]
pub struct Name {
    pub workflow: String,
    pub task: Option<String>,
}

/// A value parser for `workflow` or `workflow/task`.
pub fn name(text: &str) -> Result<Name, &'static str> {
    // URL normalisation would drop these segments, and select a different resource.
    if text.split('/').any(|part| matches!(part, "" | "." | "..")) || text.split('/').count() > 2 {
        return Err("write WORKFLOW or WORKFLOW/TASK");
    }
    let (workflow, task) =
        text.split_once('/').map_or((text, None), |parts| (parts.0, Some(parts.1)));
    Ok(Name { workflow: workflow.to_owned(), task: task.map(str::to_owned) })
}

/// A value parser for a workflow's name alone.
pub fn workflow(text: &str) -> Result<String, &'static str> {
    let alone = name(text).ok().filter(|name| name.task.is_none());
    alone.map(|name| name.workflow).ok_or("name a workflow, without a task")
}

impl Target {
    pub fn task(&self) -> Option<&str> {
        self.name.as_ref()?.task.as_deref()
    }

    pub fn required_task(&self) -> Result<&str, Failure> {
        self.task().context("name a task, as WORKFLOW/TASK").bad_input()
    }

    pub fn find_run(&self, client: &Client) -> Result<Run, Failure> {
        let workflow = self.name.as_ref().map(|name| name.workflow.as_str());
        if let Some(id) = self.run {
            let run: Run = client.get(&["runs", &id.to_string()])?;
            return match workflow.filter(|&name| name != run.workflow) {
                None => Ok(run),
                Some(name) => Err(anyhow!("run {id} is of `{}`, not `{name}`", run.workflow)),
            }
            .bad_input();
        }
        let name = workflow.unwrap_or_default();
        let Some(ds) = self.ds.map(|ds| ds.to_string()) else {
            let latest = client.get::<Workflow>(&["workflows", name])?.latest_run;
            return latest.with_context(|| format!("`{name}` has no runs yet")).bad_input();
        };
        let (workflow, from, to) = (Some(name.to_owned()), Some(ds.clone()), Some(ds.clone()));
        let query = RunQuery { workflow, from, to, ..RunQuery::default() };
        let Page { items: mut runs, next } = client.list::<Run>(&["runs"], &query, Some(2))?;
        // A manually triggered run replaces a skipped daily tick.
        if runs.len() > 1
            && next.is_none()
            && runs[1].state == RunState::PassedOver.word()
            && runs[0].origin != Origin::Schedule.word()
        {
            runs.pop();
        }
        match runs.len() {
            1 => Ok(runs.remove(0)),
            0 => Err(anyhow!("`{name}` has no run for {ds}")),
            _ => Err(anyhow!(
                "`{name}` has several runs for {ds}; pick one with --run, from \
                 `landfall runs {name} --from {ds} --to {ds}`"
            )),
        }
        .bad_input()
    }
}

/// Returns a line that identifies the run.
pub fn heading(run: &Run) -> String {
    let Run { id, workflow, ds, scheduled_at, .. } = run;
    let state = shown_state(&run.state, run.stopping);
    let cause = run.started_by.as_ref().map(|event| format!("\nStarted by {}", printable(event)));
    format!(
        "Run {id} of {workflow} for {ds} (tick {}): {state}{}",
        time(scheduled_at),
        cause.unwrap_or_default()
    )
}

pub fn shown_state(state: &str, is_stopping: bool) -> String {
    if is_stopping { "stopping" } else { state }.to_owned()
}
