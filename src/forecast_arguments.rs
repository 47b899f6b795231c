//! The arguments shared by the forecasting commands, and what they load.

use std::io::{self, Write as _};
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, ValueEnum};
use jiff::tz::TimeZone;
use landfall_live::past::{Past, explain_stored};
use landfall_model::sla::RiskRule;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::forecast::Sampling;
use landfall_predictor::history::History;
use landfall_predictor::replay::HistoryReplay;
use landfall_predictor::review::{PastTarget, Retrospective};
use landfall_project::Project;
use serde::Serialize;

use crate::client::Remote;
use crate::failure::Failure;
use crate::history_file::HistoryFormat;
use crate::service_options::{Database, with_store};
use crate::{history_file, project_folder, stored_history, time_arguments};

#[derive(Args)]
pub struct ForecastArguments {
    /// The project folder, for schedules, dependencies, pools and SLAs. If omitted, they come from
    /// the history
    directory: Option<PathBuf>,
    /// A history file, a folder for --source dbt, or - for standard input [default: the history in the project's store]
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    #[command(flatten)]
    source: HistoryFormat,
    /// The time to forecast from; later history is ignored [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Runs that tick within this time are forecast too [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = time_arguments::duration)]
    horizon: Option<Millis>,
    #[command(flatten)]
    sampling: SamplingArguments,
    #[command(flatten)]
    database: Database,
    /// The URL of a remote service. Its token is read from LANDFALL_TOKEN
    #[arg(long, env = "LANDFALL_URL", hide_env_values = true)]
    url: Option<String>,
}

#[derive(Args, Clone, Copy)]
pub struct SamplingArguments {
    /// Nights to simulate [default: 1000, falling to 200 for the largest graphs]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    samples: Option<u32>,
    /// The same seed gives the same output
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u64,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ReportFormat {
    Table,
    Json,
}

pub struct Loaded {
    pub project: Option<Project>,
    pub history: History,
    pub zone: TimeZone,
    pub at: Moment,
    pub horizon: Millis,
    pub sampling: Sampling,
    pub rule: RiskRule,
}

impl ForecastArguments {
    /// Returns the running service, if there is one and its live forecast matches these arguments.
    pub fn service(&self) -> Result<Option<Remote>, Failure> {
        let Self { history, at, horizon, sampling, .. } = self;
        let remote = Remote::new(self.directory.clone(), self.url.clone());
        let is_default = (at, horizon, sampling.samples, sampling.seed) == (&None, &None, None, 0);
        Ok((history.is_none() && is_default && remote.is_known()?).then_some(remote))
    }

    /// Explains a past run from the history file, or else from the project's store.
    pub fn explain_past(
        &self,
        loaded: Loaded,
        target: PastTarget,
    ) -> Result<Option<Retrospective>, Failure> {
        let Loaded { project, history, at, .. } = loaded;
        match project {
            _ if history.runs.is_empty() => Ok(None),
            Some(project) if self.history.is_none() => {
                let home = Remote::new(self.directory.clone(), None).project();
                with_store(&self.database.existing(&home)?, async |store| {
                    Ok(explain_stored(store, Arc::new(project), target, at).await?)
                })
            }
            project => Ok(Past::of_file(history, at).explain(project.as_ref(), &target)),
        }
    }

    pub fn load(&self) -> Result<Loaded, Failure> {
        let home = Remote::new(self.directory.clone(), None).project();
        let directory = if self.history.is_some() { self.directory.as_ref() } else { Some(&home) };
        let mut project = directory.map(|folder| project_folder::load(folder)).transpose()?;
        let definitions = project.as_ref().map(|project| &project.definitions);
        let zone = history_file::zone_of(definitions);
        let at = match &self.at {
            Some(text) => time_arguments::moment("--at", text, &zone)?,
            None => landfall_engine::now(),
        };
        let rule = project.as_ref().map(|project| project.settings.monitoring.risk_rule());
        let history = match &self.history {
            Some(path) => self.source.read(path, &mut project, Some(at))?,
            None => stored_history::of_project(&home, &self.database)?,
        };
        let (horizon, sampling) = (self.horizon.unwrap_or(Millis::hours(24)), self.sampling.into());
        Ok(Loaded { project, history, zone, at, horizon, sampling, rule: rule.unwrap_or_default() })
    }
}

impl Loaded {
    /// Builds the replay, and warns if the history is empty or stale at the forecast time.
    pub fn replay(&self) -> HistoryReplay<'_> {
        let replay = history_file::replay(&self.history, self.project.as_ref());
        self.warn_about_history(&replay);
        replay
    }

    pub fn warn_about_history(&self, replay: &HistoryReplay<'_>) {
        history_file::warn_about_unknown_tasks(replay);
        match replay.latest_end(self.at).map(|latest| self.at - latest) {
            None => {
                eprintln!(
                    "note: nothing in the history had ended by then, so durations are guesses"
                )
            }
            Some(age) if age > Millis::days(2) => {
                eprintln!("note: the history's latest end is {age} before the forecast");
            }
            Some(_) => {}
        }
    }
}

impl ReportFormat {
    pub fn print<Report: Serialize>(
        self,
        report: &Report,
        render: impl FnOnce(&Report) -> String,
    ) -> Result<(), Failure> {
        let text = match self {
            Self::Table => render(report),
            Self::Json => serde_json::to_string_pretty(report)? + "\n",
        };
        Ok(io::stdout().lock().write_all(text.as_bytes())?)
    }
}

impl From<SamplingArguments> for Sampling {
    fn from(SamplingArguments { samples, seed }: SamplingArguments) -> Self {
        Self { samples, seed }
    }
}
