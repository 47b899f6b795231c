//! `landfall workflows`, `pause`, `resume` and `boost`.

use anyhow::Context as _;
use clap::Args;
use landfall_app::use_cases::workflows::{
    self as wire, NewBoost, NewPause, Resumed, Resumption, Task, Workflow, WorkflowQuery,
};
use reqwest::Method;

use super::target::{self, Name, shown_state};
use crate::client::Remote;
use crate::client::output::{optional, optional_time, time};
use crate::failure::{BadInput as _, Failure};
use crate::project_folder::pluralize;

#[derive(Args)]
pub struct List {
    /// List this workflow's tasks
    #[arg(value_parser = target::workflow)]
    workflow: Option<String>,
    /// Part of a workflow's name or of a workflow/task, in any case
    #[arg(long, value_name = "TEXT", conflicts_with = "workflow")]
    search: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Args)]
pub struct Switch {
    #[arg(value_parser = target::workflow)]
    workflow: String,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Args)]
pub struct Resume {
    #[command(flatten)]
    target: Switch,
    /// Show what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub struct Pause {
    #[command(flatten)]
    target: Switch,
    /// Resume the workflow after this long
    #[arg(long = "for", value_name = "DURATION")]
    duration: Option<String>,
    /// Count the deadlines during the pause neither as met nor as missed
    #[arg(long)]
    waive_slas: bool,
}

#[derive(Args)]
pub struct Boost {
    #[arg(value_name = "WORKFLOW/TASK", value_parser = target::name)]
    name: Name,
    /// How long the boost lasts [default: 2h]
    #[arg(long = "for", value_name = "DURATION")]
    duration: Option<String>,
    /// End the task's boost now
    #[arg(long, conflicts_with = "duration")]
    end: bool,
    #[command(flatten)]
    remote: Remote,
}

pub fn list(List { workflow, search, remote }: List) -> Result<(), Failure> {
    let client = remote.connect()?;
    if let Some(name) = workflow {
        let tasks = client.list(&["workflows", &name, "tasks"], &(), None)?;
        let header = ["TASK", "OWNER", "POOLS", "RETRIES", "RERUN", "NEEDS"];
        return remote.format.list(&tasks, header, |task: &Task| {
            [
                task.name.clone(),
                optional(&task.owner),
                task.pools.keys().cloned().collect::<Vec<_>>().join(", "),
                task.retries.to_string(),
                task.rerun.clone(),
                task.needs.join(", "),
            ]
        });
    }
    let header = ["WORKFLOW", "OWNER", "TASKS", "LATEST RUN", "FAILED", "NEXT TICK", "SCHEDULE"];
    let workflows = client.list(&["workflows"], &WorkflowQuery { search }, None)?;
    remote.format.list(&workflows, header, |workflow: &Workflow| {
        let latest = workflow.latest_run.as_ref();
        let latest =
            latest.map(|run| format!("{} {}", run.ds, shown_state(&run.state, run.stopping)));
        let failed = workflow.failed_runs.first().map(|run| match workflow.open_failures {
            ..=1 => run.ds.clone(),
            count => format!("{} and {} more", run.ds, count - 1),
        });
        let source = workflow.source.as_ref().map(|source| format!(" (in {source})"));
        let kept = workflow.kept_from.map(|release| format!(" (invalid; as in release {release})"));
        [
            workflow.name.clone() + &optional(&kept.or(source)),
            optional(&workflow.owner),
            workflow.tasks.to_string(),
            optional(&latest),
            optional(&failed),
            if workflow.paused { "paused".to_owned() } else { optional_time(&workflow.next_tick) },
            workflow.schedule.clone(),
        ]
    })
}

pub fn pause(Pause { target, duration, waive_slas }: Pause) -> Result<(), Failure> {
    let (Switch { workflow, remote }, body) = (target, NewPause { duration, waive_slas });
    let workflow: Workflow = remote.connect()?.post(&["workflows", &workflow, "pause"], &body)?;
    remote.format.show(&workflow, || {
        let until = workflow.paused_until.as_ref().map(|until| format!(" until {}", time(until)));
        let waiver = if workflow.waives_slas { " Its SLAs are waived." } else { "" };
        let (name, until) = (&workflow.name, until.unwrap_or_default());
        format!("Paused {name}{until}. Attempts that are running go on.{waiver}")
    })
}

pub fn resume(Resume { target, dry_run }: Resume) -> Result<(), Failure> {
    let (Switch { workflow, remote }, body) = (target, wire::Resume { dry_run, preview: None });
    let resumed: Resumed = remote.connect()?.post(&["workflows", &workflow, "resume"], &body)?;
    remote.format.show(&resumed, || {
        let Resumption { was_paused, ticks_run, ticks_passed_over, .. } = resumed.effect;
        let opening = match (was_paused, dry_run) {
            (false, _) => format!("{workflow} is not paused."),
            (true, true) => format!("Dry run: {workflow} is still paused."),
            (true, false) => format!("Resumed {workflow}."),
        };
        let next = resumed.workflow.next_tick.as_ref();
        let next = next.map(|tick| format!(" It ticks at {}.", time(tick)));
        let missed = (ticks_run + ticks_passed_over > 0).then(|| {
            let missed = pluralize(ticks_run + ticks_passed_over, "missed tick");
            format!("\n{missed}: {ticks_run} to run, {ticks_passed_over} passed over.")
        });
        opening + &next.unwrap_or_default() + &missed.unwrap_or_default()
    })
}

pub fn boost(Boost { name, duration, end, remote }: Boost) -> Result<(), Failure> {
    let Name { workflow, task } = name;
    let task = task.context("name a task, as WORKFLOW/TASK").bad_input()?;
    let (client, path) = (remote.connect()?, ["workflows", &workflow, "tasks", &task, "boost"]);
    let boost: wire::Boost = match end {
        true => client.fetch(client.request(Method::DELETE, &path))?,
        false => client.post(&path, &NewBoost { duration })?,
    };
    remote.format.show(&boost, || match end {
        true => format!("Ended the boost of {workflow}/{task}."),
        false => {
            format!("Boosted {workflow}/{task} and its upstream until {}.", time(&boost.until))
        }
    })
}
