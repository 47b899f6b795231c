//! `landfall forecast`: when each task will start and end, and how likely each SLA is to hold.

use std::io::{self, Write};

use clap::{Args, ValueEnum};
use jiff::tz::TimeZone;
use landfall_model::sla::RiskRule;
use landfall_model::time::Moment;
use landfall_predictor::forecast::forecast;
use landfall_predictor::risk::{Risk, risks};
use landfall_predictor::row::Row;

use crate::failure::{BadInput, Failure};
use crate::forecast_arguments::ForecastArguments;
use crate::forecast_rows::{CsvRows, write_json};
use crate::forecast_table::ForecastTable;
use crate::live_forecast::{self, LiveForecast};

#[derive(Args)]
#[command(mut_arg("history", |history| history.help(
    "A history file, a folder for --source dbt, or - for standard input [default: the running service's own forecast, or \
     else the history in the project's store]"
)))]
pub struct Arguments {
    #[command(flatten)]
    options: ForecastArguments,
    #[command(flatten)]
    view: View,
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
    /// List every run and task in the table, however many there are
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
    if let Some(remote) = arguments.options.service()? {
        let client = remote.connect()?;
        let LiveForecast { as_of, zone, rows, failed, rule } = live_forecast::fetch(&client)?;
        let risks = || Ok(client.list(&["risks"], &(), None)?.items);
        return arguments.view.show(as_of, &zone, &rows, failed, rule, risks);
    }
    let loaded = arguments.options.load()?;
    let mut replay = loaded.replay();
    let (input, models) = replay.input_at(loaded.at, loaded.horizon).bad_input()?;
    let forecast = forecast(&input, models, loaded.sampling).bad_input()?;
    let risks = || Ok(risks(&input, models, &forecast));
    let failed = forecast.failed_slas.clone();
    arguments.view.show(loaded.at, &loaded.zone, &forecast.rows, failed, loaded.rule, risks)
}

impl View {
    fn show(
        &self,
        as_of: Moment,
        zone: &TimeZone,
        rows: &[Row],
        mut failed: Vec<Row>,
        rule: RiskRule,
        risks: impl FnOnce() -> Result<Vec<Risk>, Failure>,
    ) -> Result<(), Failure> {
        let mut shown = Vec::new();
        for run in rows.split_inclusive(|row| row.task.is_empty()) {
            let before = shown.len();
            shown.extend(
                run.iter().filter(|row| !row.task.is_empty() && self.matches(row)).cloned(),
            );
            if shown.len() > before {
                shown.extend(run.last().filter(|row| row.task.is_empty()).cloned());
            }
        }
        failed.retain(|row| self.matches(row));
        if shown.is_empty() && failed.is_empty() && !rows.is_empty() {
            let error = anyhow::anyhow!("none of the forecast's tasks has that workflow or owner");
            return Err(Failure::Input(error));
        }
        let mut output = io::stdout().lock();
        match self.format {
            Format::Csv => CsvRows::begin(output, zone)?.write(&shown)?,
            Format::Json => write_json(output, &shown, zone)?,
            Format::Table => {
                let risks =
                    &if shown.iter().any(|row| row.end.is_none()) { risks()? } else { Vec::new() };
                let table = ForecastTable {
                    as_of,
                    zone,
                    rows: &shown,
                    failed: &failed,
                    risks,
                    rule,
                    all: self.all,
                };
                output.write_all(table.render().as_bytes())?;
            }
        }
        Ok(())
    }

    fn matches(&self, row: &Row) -> bool {
        (self.workflow.is_empty() || self.workflow.contains(&row.workflow))
            && (self.owner.is_empty()
                || row.owner.as_ref().is_some_and(|owner| self.owner.contains(owner)))
    }
}
