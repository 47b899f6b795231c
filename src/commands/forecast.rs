//! `landfall forecast`: when each task will start and end, and how likely each SLA is to hold.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use jiff::tz::TimeZone;
use landfall_predictor::forecast::Sampling;
use landfall_predictor::past::Past;
use landfall_predictor::row::Row;
use landfall_scheduler::time::{Millis, Moment};

use crate::client::Remote;
use crate::failure::{BadInput, Failure};
use crate::forecast_rows::{CsvRows, write_json};
use crate::forecast_table::ForecastTable;
use crate::live_forecast::{self, LiveForecast};
use crate::service_options::Database;
use crate::{history_file, project_folder, stored_history, time_arguments};

#[derive(Args)]
pub struct Arguments {
    /// The project, which gives the schedules, graph, pools and SLAs. Without it, the history does
    directory: Option<PathBuf>,
    /// A history file, or - for standard input [default: the running service's own forecast, or
    /// else the history in the project's store]
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    /// The moment to forecast from; nothing later is known [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Runs that tick within this time are forecast too [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = time_arguments::duration)]
    horizon: Option<Millis>,
    #[command(flatten)]
    sampling: SamplingArguments,
    #[command(flatten)]
    view: View,
    /// A service elsewhere, whose token is in LANDFALL_TOKEN
    #[arg(long, env = "LANDFALL_URL", hide_env_values = true)]
    url: Option<String>,
    #[command(flatten)]
    database: Database,
}

#[derive(Args)]
pub struct SamplingArguments {
    /// Nights to simulate [default: 1000, falling to 200 for the largest graphs]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    samples: Option<u32>,
    /// The same seed gives the same output
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u64,
}

#[derive(Args)]
struct View {
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// Show only this workflow; may be repeated
    #[arg(long, value_name = "NAME")]
    workflow: Vec<String>,
    /// Show only this owner's tasks; may be repeated
    #[arg(long, value_name = "NAME")]
    owner: Vec<String>,
    /// List every task in the table, however many there are
    #[arg(long)]
    all: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let Arguments { history, at, horizon, sampling, .. } = &arguments;
    let remote = Remote::new(arguments.directory.clone(), arguments.url.clone());
    let is_usual = (at, horizon, sampling.samples, sampling.seed) == (&None, &None, None, 0);
    if history.is_none() && is_usual && remote.is_known()? {
        let LiveForecast { as_of, zone, rows, broken } = live_forecast::fetch(&remote.connect()?)?;
        return arguments.view.show(as_of, &zone, rows, broken);
    }
    let directory = if history.is_some() { arguments.directory } else { Some(remote.project()) };
    let project = directory.as_deref().map(project_folder::load).transpose()?;
    let definitions = project.as_ref().map(|project| &project.definitions);
    let zone = history_file::zone_of(definitions);
    let at = match &arguments.at {
        Some(text) => time_arguments::moment("--at", text, &zone)?,
        None => landfall_engine::now(),
    };
    let history = match &arguments.history {
        Some(path) => history_file::read(path, definitions)?,
        None => stored_history::of_project(&remote.project(), &arguments.database)?,
    };
    let mut past = Past::new(&history, definitions);
    history_file::mention_strangers(&past);
    match past.latest_end(at) {
        None => {
            eprintln!("note: nothing in the history had ended by then, so durations are guesses")
        }
        Some(latest) if at - latest > Millis::days(2) => {
            eprintln!("note: the history's latest end is {} before the forecast", at - latest);
        }
        Some(_) => {}
    }
    let horizon = arguments.horizon.unwrap_or(Millis::hours(24));
    let forecast = past.forecast(at, horizon, arguments.sampling.into()).bad_input()?;
    arguments.view.show(at, &zone, forecast.rows, forecast.broken)
}

impl View {
    fn show(
        &self,
        as_of: Moment,
        zone: &TimeZone,
        rows: Vec<Row>,
        mut broken: Vec<Row>,
    ) -> Result<(), Failure> {
        let mut shown = Vec::new();
        for run in rows.split_inclusive(|row| row.task.is_empty()) {
            let before = shown.len();
            shown.extend(run.iter().filter(|row| !row.task.is_empty() && self.wants(row)).cloned());
            if shown.len() > before {
                shown.extend(run.last().filter(|row| row.task.is_empty()).cloned());
            }
        }
        broken.retain(|row| self.wants(row));
        if shown.is_empty() && broken.is_empty() && !rows.is_empty() {
            let error = anyhow::anyhow!("none of the forecast's tasks has that workflow or owner");
            return Err(Failure::Input(error));
        }
        let mut output = io::stdout().lock();
        match self.format {
            Format::Csv => CsvRows::begin(output, zone)?.write(&shown)?,
            Format::Json => write_json(output, &shown, zone)?,
            Format::Table => {
                let table =
                    ForecastTable { as_of, zone, rows: &shown, broken: &broken, all: self.all };
                output.write_all(table.render().as_bytes())?;
            }
        }
        Ok(())
    }

    fn wants(&self, row: &Row) -> bool {
        (self.workflow.is_empty() || self.workflow.contains(&row.workflow))
            && (self.owner.is_empty()
                || row.owner.as_ref().is_some_and(|it| self.owner.contains(it)))
    }
}

impl From<SamplingArguments> for Sampling {
    fn from(SamplingArguments { samples, seed }: SamplingArguments) -> Self {
        Self { samples, seed }
    }
}
