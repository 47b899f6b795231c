//! `landfall review`: how a period went, why SLAs were missed, and what would help most.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::Args;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use landfall_app::use_cases::review::ReviewQuery;
use landfall_live::past::{Past, last_activity};
use landfall_predictor::review::{Period, Review};
use landfall_project::parse_date;
use reqwest::Method;

use crate::client::Remote;
use crate::failure::Failure;
use crate::forecast_arguments::ReportFormat;
use crate::history_file::HistoryFormat;
use crate::service_options::{Database, with_store};
use crate::{history_file, live_forecast, prediction_text, project_folder};

#[derive(Args)]
pub struct Arguments {
    /// The project folder, for owners, dependencies, pools and SLAs. If omitted with --history,
    /// all but owners come from the history
    directory: Option<PathBuf>,
    /// A history file, a folder for --source dbt, or - for standard input [default: the running service's records, or else
    /// the project's store]
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    #[command(flatten)]
    source: HistoryFormat,
    /// The first date whose deadlines count [default: the period lasts 30 days]
    #[arg(long, value_name = "DATE", value_parser = parse_date)]
    from: Option<Date>,
    /// The last date [default: the last on which anything ran]
    #[arg(long, value_name = "DATE", value_parser = parse_date)]
    to: Option<Date>,
    /// List every week, cause, change and SLA in the tables
    #[arg(long)]
    all: bool,
    #[arg(long, value_enum, default_value_t = ReportFormat::Table)]
    format: ReportFormat,
    #[command(flatten)]
    database: Database,
    /// The URL of a remote service. Its token is read from LANDFALL_TOKEN
    #[arg(long, env = "LANDFALL_URL", hide_env_values = true)]
    url: Option<String>,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let remote = Remote::new(arguments.directory.clone(), arguments.url.clone());
    let (review, zone) = match arguments.history.is_none() && remote.is_known()? {
        true => arguments.ask_service(&remote)?,
        false => arguments.work_out(remote.project())?,
    };
    arguments.format.print(&review, |review| prediction_text::review(review, &zone, arguments.all))
}

impl Arguments {
    fn ask_service(&self, remote: &Remote) -> Result<(Review, TimeZone), Failure> {
        let client = remote.connect()?;
        let [from, to] = [self.from, self.to].map(|date| date.map(|date| date.to_string()));
        let request = client.request(Method::GET, &["review"]).query(&ReviewQuery { from, to });
        Ok((client.fetch(request)?, live_forecast::zone(&client)?))
    }

    fn work_out(&self, home: PathBuf) -> Result<(Review, TimeZone), Failure> {
        let directory = if self.history.is_some() { self.directory.as_ref() } else { Some(&home) };
        let mut project = directory.map(|folder| project_folder::load(folder)).transpose()?;
        let definitions = project.as_ref().map(|project| &project.definitions);
        let (zone, now) = (history_file::zone_of(definitions), landfall_engine::now());
        let period = |latest| {
            Period::new(self.from, self.to, latest).map_err(|error| Failure::Input(anyhow!(error)))
        };
        let (past, period) = match &self.history {
            Some(path) => {
                let past = Past::of_file(self.source.read(path, &mut project, None)?, now);
                let period = period(past.last_activity().date(&zone))?;
                (past, period)
            }
            None => with_store(&self.database.existing(&home)?, async |store| {
                let period = period(last_activity(store, now).await?.date(&zone))?;
                Ok((Past::for_review(store, period.bounds(&zone), now).await?, period))
            })?,
        };
        Ok((past.reviews(project.as_ref(), &[period]).remove(0), zone))
    }
}
