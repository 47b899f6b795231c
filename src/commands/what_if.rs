//! `landfall what-if`: compares forecasts before and after a change, on the same random samples.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::anyhow;
use clap::Args;
use jiff::tz::TimeZone;
use landfall_app::use_cases::questions::{WhatIf, WhatIfPublished};
use landfall_app::use_cases::releases::Upload;
use landfall_model::time::Moment;
use landfall_predictor::simulator::Simulator;
use landfall_predictor::what_if::{Change, Comparison, Target};
use landfall_project::Sources;

use crate::client::Client;
use crate::failure::{BadInput, Failure};
use crate::forecast_arguments::{ForecastArguments, ReportFormat};
use crate::prediction_text::{Clock, comparison};
use crate::{history_file, live_forecast, project_folder, time_arguments};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    options: ForecastArguments,
    #[arg(long, value_enum, default_value_t = ReportFormat::Table)]
    format: ReportFormat,
    /// List every SLA and run that changes, without a limit
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    changes: Changes,
}

#[derive(Args)]
#[group(required = true, multiple = true)]
#[command(next_help_heading = "Changes (TASK is workflow/task, a whole workflow, or a table)")]
struct Changes {
    /// A pool has this many slots
    #[arg(long, value_name = "POOL=SLOTS", value_parser = setting::<u32>)]
    pool: Vec<(String, u32)>,
    /// A task takes this many times as long
    #[arg(long, value_name = "TASK=FACTOR", value_parser = setting::<f64>)]
    slower: Vec<(String, f64)>,
    /// A task fails permanently
    #[arg(long, value_name = "TASK")]
    fail: Vec<String>,
    /// A task counts as done, so its downstream continues
    #[arg(long, value_name = "TASK")]
    skip: Vec<String>,
    /// A task is fixed and run again, now or at this time
    #[arg(long, value_name = "TASK[=TIME]")]
    fix: Vec<String>,
    /// A task and its upstream get the highest priority
    #[arg(long, value_name = "TASK")]
    promote: Vec<String>,
    /// Volumes, or one numeric feature, are this many times as large
    #[arg(long, value_name = "[FEATURE=]FACTOR", value_parser = volume)]
    volume: Vec<Change>,
    /// A worker of the running service is lost, with its running tasks
    #[arg(long, value_name = "WORKER")]
    lose_worker: Vec<String>,
    /// Use the workflow definitions in this folder
    #[arg(long, value_name = "DIR")]
    definitions: Option<PathBuf>,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let other = arguments.changes.definitions.as_deref().map(project_folder::load).transpose()?;
    if let Some(remote) = arguments.options.service()? {
        return run_on_service(&remote.connect()?, arguments);
    }
    if !arguments.changes.lose_worker.is_empty() {
        let cause = "--lose-worker needs a running service, and none of --history, --at, --horizon, --samples and --seed";
        return Err(anyhow!(cause)).bad_input();
    }
    let loaded = arguments.options.load()?;
    let changes = arguments.changes.list(loaded.at, &loaded.zone)?;
    let mut replay = loaded.replay();
    let (input, models) = replay.input_at(loaded.at, loaded.horizon).bad_input()?;
    let before = Simulator::new(&input, models, loaded.sampling).bad_input()?;
    let compared = match &other {
        None => before.what_if(&changes).bad_input()?,
        Some(other) => {
            let mut replay = history_file::replay(&loaded.history, Some(other));
            let (input, models) = replay.input_at(loaded.at, loaded.horizon).bad_input()?;
            let input = input.with_changes(models, &changes).bad_input()?;
            before.compared_with(&Simulator::new(&input, models, before.sampling()).bad_input()?)
        }
    };
    let clock = Clock { as_of: loaded.at, zone: &loaded.zone };
    arguments.format.print(&compared, |compared| comparison(compared, clock, arguments.all))
}

fn run_on_service(
    client: &Client,
    Arguments { format, all, changes, .. }: Arguments,
) -> Result<(), Failure> {
    let zone = live_forecast::zone(client)?;
    let (lost_workers, folder) = (changes.lose_worker.clone(), changes.definitions.clone());
    let also = WhatIf { changes: changes.list(landfall_engine::now(), &zone)?, lost_workers };
    let compared: Comparison = match folder {
        None => client.post(&["what-if"], &also)?,
        Some(folder) => {
            let files = Upload::all(&Sources::read(&folder).bad_input()?);
            client.post(&["what-if", "published"], &WhatIfPublished { files, also })?
        }
    };
    let clock = Clock { as_of: compared.as_of.into(), zone: &zone };
    format.print(&compared, |compared| comparison(compared, clock, all))
}

impl Changes {
    fn list(self, now: Moment, zone: &TimeZone) -> Result<Vec<Change>, Failure> {
        let target = |name: String| Target { name, scheduled_at: None };
        let mut changes = self.volume;
        changes.extend(self.pool.into_iter().map(|(name, slots)| Change::Pool { name, slots }));
        let slower = |(name, factor)| Change::Slower { target: target(name), factor };
        changes.extend(self.slower.into_iter().map(slower));
        changes.extend(self.fail.into_iter().map(|name| Change::Failed { target: target(name) }));
        changes.extend(self.skip.into_iter().map(|name| Change::Skipped { target: target(name) }));
        changes
            .extend(self.promote.into_iter().map(|name| Change::Promoted { target: target(name) }));
        for text in self.fix {
            let (name, at) = match text.rsplit_once('=') {
                Some((name, time)) => {
                    (name, time_arguments::upcoming_moment("--fix", time, now, zone)?)
                }
                None => (text.as_str(), now),
            };
            changes.push(Change::Fixed { target: target(name.to_owned()), at: at.timestamp() });
        }
        Ok(changes)
    }
}

fn setting<Value: FromStr>(text: &str) -> anyhow::Result<(String, Value)> {
    let (name, value) = text.rsplit_once('=').ok_or_else(|| anyhow!("it has no `=`"))?;
    Ok((name.to_owned(), number(value)?))
}

fn volume(text: &str) -> anyhow::Result<Change> {
    let (feature, factor) = text.rsplit_once('=').unzip();
    Ok(Change::Volume {
        feature: feature.map(str::to_owned),
        factor: number(factor.unwrap_or(text))?,
    })
}

/// Parses a number. A sign is rejected, because a user would mean `+4` as 4 more, not as 4.
fn number<Value: FromStr>(text: &str) -> anyhow::Result<Value> {
    let parsed = text.parse().ok().filter(|_| !text.starts_with(['+', '-']));
    parsed.ok_or_else(|| anyhow!("`{text}` is not a plain number, such as 2"))
}
