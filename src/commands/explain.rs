//! `landfall explain`: why a task lands or landed when it does, and what would help.

use anyhow::anyhow;
use clap::Args;
use jiff::tz::TimeZone;
use landfall_app::use_cases::review::{ExplainRequest, Explained};
use landfall_model::time::Moment;
use landfall_predictor::explain::Diagnosis;
use landfall_predictor::landings::Landings;
use landfall_predictor::review::PastTarget;
use landfall_predictor::simulator::Simulator;
use reqwest::Method;

use crate::client::Remote;
use crate::failure::{BadInput, Failure};
use crate::forecast_arguments::{ForecastArguments, Loaded, ReportFormat};
use crate::prediction_text::{Clock, diagnosis, printable, retrospective};
use crate::{history_file, live_forecast, time_arguments};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    options: ForecastArguments,
    /// The task to explain, or a table [default: the SLA with the most at stake or, with --last, the
    /// latest miss]
    #[arg(long, visible_alias = "table", value_name = "WORKFLOW/TASK")]
    task: Option<String>,
    /// The run's tick, or the date of a past run [default: the earliest run where the task has not
    /// succeeded]
    #[arg(long, value_name = "TIME", requires = "task")]
    tick: Option<String>,
    /// Explain the latest run that has landed or missed its deadline
    #[arg(long)]
    last: bool,
    #[arg(long, value_enum, default_value_t = ReportFormat::Table)]
    format: ReportFormat,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let (report, as_of, zone) = match arguments.options.service()? {
        Some(remote) => arguments.ask_service(&remote)?,
        None => arguments.work_out()?,
    };
    arguments.format.print(&report, |report| match &report.retrospective {
        Some(past) => retrospective(past, &zone),
        None => diagnosis(&report.diagnosis, Clock { as_of, zone: &zone }),
    })
}

impl Arguments {
    fn ask_service(&self, remote: &Remote) -> Result<(Explained, Moment, TimeZone), Failure> {
        let client = remote.connect()?;
        let zone = live_forecast::zone(&client)?;
        let scheduled_at = self.tick(&zone)?.map(|tick| tick.rfc3339(&zone));
        let (task, last) = (self.task.clone(), self.last.then_some(true));
        let query = ExplainRequest { task, scheduled_at, remedies: None, last };
        let report: Explained =
            client.fetch(client.request(Method::GET, &["explain"]).query(&query))?;
        let explanation = report.diagnosis.explanation.as_ref();
        let as_of = explanation.map_or_else(landfall_engine::now, |own| own.as_of.into());
        Ok((report, as_of, zone))
    }

    fn work_out(&self) -> Result<(Explained, Moment, TimeZone), Failure> {
        let loaded = self.options.load()?;
        let (as_of, zone) = (loaded.at, loaded.zone.clone());
        let target = PastTarget { task: self.task.clone(), tick: self.tick(&zone)? };
        if !self.last
            && let Some(diagnosis) = diagnose(&loaded, &target)?
        {
            return Ok((diagnosis.into(), as_of, zone));
        }
        let missing = anyhow!(printable(&target.not_found(self.last)));
        let past = self.options.explain_past(loaded, target)?.ok_or(missing).bad_input()?;
        Ok((past.into(), as_of, zone))
    }

    fn tick(&self, zone: &TimeZone) -> Result<Option<Moment>, Failure> {
        self.tick.as_ref().map(|text| time_arguments::moment("--tick", text, zone)).transpose()
    }
}

/// `None` if the forecast has no such unfinished task.
fn diagnose(loaded: &Loaded, target: &PastTarget) -> Result<Option<Diagnosis>, Failure> {
    let mut replay = history_file::replay(&loaded.history, loaded.project.as_ref());
    let (input, models) = replay.input_at(loaded.at, loaded.horizon).bad_input()?;
    let open = target.task.as_ref().map(|name| input.open_instances(name, target.tick));
    if open.as_ref().is_some_and(Vec::is_empty) {
        return Ok(None);
    }
    let simulator = Simulator::new(&input, models, loaded.sampling).bad_input()?;
    let forecast = simulator.forecast();
    let instance = open.and_then(|open| Landings::new(&input, &forecast).decisive(open));
    let diagnosis = simulator.diagnose(&forecast, instance, loaded.rule);
    loaded.warn_about_history(&replay);
    Ok(Some(diagnosis))
}
