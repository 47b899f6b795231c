//! `landfall releases diff`.

use anyhow::Context as _;
use clap::Args;
use landfall_app::use_cases::diffs::{DiffQuery, ReleaseDiff};
use landfall_app::use_cases::releases::Release;
use reqwest::Method;

use crate::client::Client;
use crate::client::output::{Format, table};
use crate::failure::{BadInput as _, Failure};
use crate::live_forecast::effect_of_release;

#[derive(Args)]
pub struct Arguments {
    /// The release to start from [default: the one before the current one]
    old: Option<i64>,
    /// The release to compare it with [default: the current one]
    new: Option<i64>,
}

pub fn run(
    Arguments { old, new }: Arguments,
    client: &Client,
    format: Format,
) -> Result<(), Failure> {
    let new = match new {
        Some(id) => id,
        None => {
            let current = client.list::<Release>(&["releases"], &(), Some(1))?.items.pop();
            current.context("nothing has been published yet").bad_input()?.id
        }
    };
    let request = client.request(Method::GET, &["releases", &new.to_string(), "diff"]);
    let diff: ReleaseDiff = client.fetch(request.query(&DiffQuery { from: old }))?;
    format.show(&diff, || {
        format!("{}\n\n{}", text(&diff).trim_end(), effect_of_release(client, new, old))
    })
}

fn text(ReleaseDiff { from, to, settings, workflows, files }: &ReleaseDiff) -> String {
    let row = |change: &str, kind: &str, name: &str, detail: String| {
        [change.to_owned(), kind.to_owned(), name.to_owned(), detail]
    };
    let mut rows = Vec::new();
    if !settings.is_empty() {
        rows.push(row("changed", "settings", "", settings.join(", ")));
    }
    for workflow in workflows {
        if workflow.change != "changed" || !workflow.keys.is_empty() {
            rows.push(row(&workflow.change, "workflow", &workflow.name, workflow.keys.join(", ")));
        }
        rows.extend(workflow.tasks.iter().map(|task| {
            let name = format!("{}/{}", workflow.name, task.name);
            row(&task.change, "task", &name, task.keys.join(", "))
        }));
    }
    rows.extend(files.iter().map(|file| {
        let mode = file.executable.map(|is| if is { "executable" } else { "no longer executable" });
        let notes = [mode, file.diff.is_none().then_some("lines not shown")];
        let notes: Vec<_> = notes.into_iter().flatten().collect();
        row(&file.change, "file", &file.path, notes.join(", "))
    }));
    if rows.is_empty() {
        return format!("Releases {from} and {to} are the same.");
    }
    let lines: String = files.iter().filter_map(|file| file.diff.as_deref()).collect();
    format!("From release {from} to {to}:\n{}\n\n{lines}", table([], rows))
}
