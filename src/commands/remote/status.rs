//! `landfall status`: the state of a running service.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::Args;
use landfall_app::use_cases::status::{SlotUse, Status};

use super::releases::problems;
use crate::client::Remote;
use crate::client::output::{counts, fields, time};
use crate::failure::Failure;
use crate::project_folder::pluralize;

#[derive(Args)]
pub struct Arguments {
    /// The same as --dir
    #[arg(value_name = "DIR", conflicts_with = "directory")]
    project: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(Arguments { project, mut remote }: Arguments) -> Result<(), Failure> {
    remote.directory = remote.directory.or(project);
    let status: Status = remote.connect()?.get(&["status"])?;
    remote.format.show(&status, || describe(&status))?;
    status.problem.map_or(Ok(()), |problem| Err(anyhow!(problem).into()))
}

fn describe(status: &Status) -> String {
    let slots = |all: &[SlotUse]| {
        let each = all.iter().map(|SlotUse { name, slots, in_use }| match name.as_str() {
            "*" => format!("{in_use}/{slots}"),
            _ => format!("{name} {in_use}/{slots}"),
        });
        each.collect::<Vec<_>>().join(", ")
    };
    let release = status.release.as_ref().map_or("none".to_owned(), |release| {
        format!("{}, by {} at {}", release.id, release.created_by, time(&release.created_at))
    });
    let boosts = status.boosts.iter().map(|boost| {
        ("Boost", format!("{}/{} until {}", boost.workflow, boost.task, time(&boost.until)))
    });
    let sources = status.sources.iter().flat_map(|source| {
        let last_contact = source
            .heard_at
            .as_deref()
            .map_or("no contact yet".to_owned(), |at| format!("heard at {}", time(at)));
        let stale = if source.stale && source.heard_at.is_some() { "STALE, " } else { "" };
        let state = format!("{stale}{}, {last_contact}", pluralize(source.workflows, "workflow"));
        let lines =
            [state].into_iter().chain(source.problem.clone()).chain(source.warnings.clone());
        lines.map(|line| ("Source", format!("{}: {line}", source.name)))
    });
    let running = status.loops.iter().filter(|entry| entry.state == "running").count();
    let crashed = status.loops.iter().filter_map(|entry| {
        let (at, error) = (time(entry.last_crashed_at.as_ref()?), entry.last_error.as_ref()?);
        Some(("Loop", format!("{}: {}; it last crashed at {at}: {error}", entry.name, entry.state)))
    });
    let summary = [
        ("Node", format!("{}, version {}", status.role, status.version)),
        ("Release", release),
        ("Workflows", status.workflows.to_string()),
        ("Paused", status.paused.join(", ")),
        ("Open runs", status.open_runs.to_string()),
        ("Instances", counts(&status.instances)),
        ("Slots", slots(&status.queues)),
        ("Pools", slots(&status.pools)),
        ("Loops", format!("{running} of {} running", status.loops.len())),
    ];
    let problems = status.release.as_ref().map(problems).unwrap_or_default();
    let unpublished = status.unpublished.as_ref();
    let unpublished =
        unpublished.map(|why| format!("The latest files were not published:\n{why}\n\n"));
    let problems = unpublished.unwrap_or_default() + &problems;
    format!(
        "{}\n\n{problems}",
        fields(summary.into_iter().chain(crashed).chain(boosts).chain(sources))
    )
}
