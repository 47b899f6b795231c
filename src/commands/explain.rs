//! `landfall explain`: why a task lands when it does, and what would help.

use anyhow::anyhow;
use clap::Args;
use landfall_app::use_cases::questions::ExplainQuery;
use landfall_predictor::explain::Diagnosis;
use landfall_predictor::simulator::Simulator;
use reqwest::Method;

use crate::failure::{BadInput, Failure};
use crate::forecast_arguments::{ForecastArguments, ReportFormat};
use crate::prediction_text::{Clock, diagnosis, printable};
use crate::{live_forecast, time_arguments};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    options: ForecastArguments,
    /// The task to explain [default: the SLA with the most at stake]
    #[arg(long, value_name = "WORKFLOW/TASK")]
    task: Option<String>,
    /// The run's tick [default: the earliest run where the task has not succeeded]
    #[arg(long, value_name = "TIME", requires = "task")]
    tick: Option<String>,
    #[arg(long, value_enum, default_value_t = ReportFormat::Table)]
    format: ReportFormat,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    if let Some(remote) = arguments.options.service()? {
        let client = remote.connect()?;
        let zone = live_forecast::zone(&client)?;
        let tick = arguments
            .tick
            .map(|text| time_arguments::moment("--tick", &text, &zone))
            .transpose()?;
        let scheduled_at = tick.map(|tick| tick.rfc3339(&zone));
        let query = ExplainQuery { task: arguments.task, scheduled_at, remedies: None };
        let report: Diagnosis =
            client.fetch(client.request(Method::GET, &["explain"]).query(&query))?;
        let as_of = report
            .explanation
            .as_ref()
            .map_or_else(landfall_engine::now, |explanation| explanation.as_of.into());
        return arguments
            .format
            .print(&report, |report| diagnosis(report, Clock { as_of, zone: &zone }));
    }
    let loaded = arguments.options.load()?;
    let tick = arguments.tick.map(|text| time_arguments::moment("--tick", &text, &loaded.zone));
    let tick = tick.transpose()?;
    let mut replay = loaded.replay();
    let (input, models) = replay.input_at(loaded.at, loaded.horizon).bad_input()?;
    let instance = arguments.task.map(|name| {
        input.open_instance(&name, tick).ok_or_else(|| {
            let name = printable(&name);
            anyhow!("`{name}` is no `workflow/task` that has yet to succeed within the horizon")
        })
    });
    let instance = instance.transpose().bad_input()?;
    let simulator = Simulator::new(&input, models, loaded.sampling).bad_input()?;
    let clock = Clock { as_of: loaded.at, zone: &loaded.zone };
    let report = simulator.diagnose(&simulator.forecast(), instance, loaded.rule);
    arguments.format.print(&report, |report| diagnosis(report, clock))
}
