//! `landfall workflows`, `pause`, `resume` and `boost`.

use anyhow::Context as _;
use clap::Args;
use landfall_app::use_cases::workflows::{self as wire, NewBoost, NewPause, Task, Workflow};
use reqwest::Method;

use super::target::{self, Name};
use crate::client::Remote;
use crate::client::output::{optional, optional_time, time};
use crate::failure::{BadInput as _, Failure};

#[derive(Args)]
pub struct List {
    /// List this workflow's tasks
    #[arg(value_parser = target::workflow)]
    workflow: Option<String>,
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

pub fn list(List { workflow, remote }: List) -> Result<(), Failure> {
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
    let header = ["WORKFLOW", "OWNER", "TASKS", "LATEST RUN", "NEXT TICK", "SCHEDULE"];
    remote.format.list(&client.list(&["workflows"], &(), None)?, header, |workflow: &Workflow| {
        let latest = workflow.latest_run.as_ref().map(|run| format!("{} {}", run.ds, run.state));
        let source = workflow.source.as_ref().map(|source| format!(" (in {source})"));
        let kept = workflow.kept_from.map(|release| format!(" (invalid; as in release {release})"));
        [
            workflow.name.clone() + &optional(&kept.or(source)),
            optional(&workflow.owner),
            workflow.tasks.to_string(),
            optional(&latest),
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

pub fn resume(Switch { workflow, remote }: Switch) -> Result<(), Failure> {
    let workflow: Workflow = remote.connect()?.post_empty(&["workflows", &workflow, "resume"])?;
    remote.format.show(&workflow, || match &workflow.next_tick {
        Some(tick) => format!("Resumed {}. It ticks at {}.", workflow.name, time(tick)),
        None => format!("Resumed {}.", workflow.name),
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
