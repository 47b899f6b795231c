//! `landfall backtest`: replays a history and scores the forecasts.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use landfall_model::time::Millis;
use landfall_predictor::backtest::{AlarmScore, Backtest, IntervalScore, Scores};

use crate::failure::{BadInput, Failure};
use crate::forecast_arguments::SamplingArguments;
use crate::forecast_rows::CsvRows;
use crate::history_file::HistoryFormat;
use crate::prediction_text::{percent, section};
use crate::{history_file, project_folder, time_arguments};

#[derive(Args)]
pub struct Arguments {
    /// The project folder, for schedules, dependencies, pools and SLAs. If omitted, they come from
    /// the history
    directory: Option<PathBuf>,
    /// A history file, a folder for --source dbt, or - for standard input
    #[arg(long, value_name = "FILE")]
    history: PathBuf,
    #[command(flatten)]
    source: HistoryFormat,
    /// The first time to forecast from. Earlier history is used only for training
    #[arg(long, value_name = "TIME")]
    from: String,
    /// Forecast everything at this interval, instead of each run at its tick
    #[arg(long, value_name = "DURATION", value_parser = time_arguments::duration)]
    every: Option<Millis>,
    #[command(flatten)]
    sampling: SamplingArguments,
    /// Write the forecast rows to this CSV file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// How to print the scores
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let mut project = arguments.directory.as_deref().map(project_folder::load).transpose()?;
    let definitions = project.as_ref().map(|project| &project.definitions);
    let zone = history_file::zone_of(definitions);
    let from = time_arguments::moment("--from", &arguments.from, &zone)?;
    if arguments.every.is_some_and(|every| every <= Millis::ZERO) {
        return Err(Failure::Input(anyhow!("--every must be longer than zero")));
    }
    let history = arguments.source.read(&arguments.history, &mut project, None)?;
    match history.runs.last().map(|run| run.scheduled_at) {
        Some(last) if last >= from => {}
        Some(last) => {
            let last = last.rfc3339(&zone);
            return Err(Failure::Input(anyhow!("--from is after the history's last tick, {last}")));
        }
        None => return Err(Failure::Input(anyhow!("the history has no rows"))),
    }
    let replay = history_file::replay(&history, project.as_ref());
    history_file::warn_about_unknown_tasks(&replay);
    let sampling = arguments.sampling.into();
    let mut backtest =
        Backtest::new(replay, zone.clone(), from, arguments.every, sampling).bad_input()?;
    let file = arguments.out.as_deref().map(|out| create(out, &arguments.history)).transpose()?;
    let mut rows = file.map(|file| CsvRows::begin(file, &zone)).transpose()?;

    let count = backtest.len();
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} forecasts, {eta} left")?;
    let bar = ProgressBar::new(count as u64).with_style(style);
    for forecast in bar.wrap_iter(&mut backtest) {
        let forecast = forecast.bad_input()?;
        if let Some(rows) = &mut rows {
            rows.write(&forecast.rows).context("cannot write the forecast rows")?;
        }
    }
    bar.finish_and_clear();

    let text = match arguments.format {
        Format::Table => render(&backtest.scores(), count),
        Format::Json => serde_json::to_string_pretty(&backtest.scores())?,
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn create(out: &Path, history: &Path) -> Result<File, Failure> {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    if identity(out).is_some() && identity(out) == identity(history) {
        return Err(Failure::Input(anyhow!("--out would overwrite the history file")));
    }
    File::create(out).with_context(|| format!("cannot create {}", out.display())).bad_input()
}

fn render(scores: &Scores, forecasts: usize) -> String {
    const METHODS: [&str; 2] = ["Landfall", "last-10 mean"];
    let mut sections = vec![format!("Forecasts made: {forecasts}")];
    for (title, compared) in [("Task durations", &scores.duration), ("Run ends", &scores.run_end)] {
        let Some(compared) = compared else {
            sections.push(format!("{title}: none to score"));
            continue;
        };
        let line = |(method, score): (&str, &IntervalScore)| {
            let [error, loss] =
                [score.mean_error, score.pinball].map(|seconds| format!("{seconds:.1} s"));
            vec![method.to_owned(), error, loss, percent(score.coverage)]
        };
        let lines = METHODS.into_iter().zip([&compared.landfall, &compared.baseline]).map(line);
        let header = ["", "Mean error", "Pinball loss", "Coverage of p10 to p90"];
        sections.push(section(&format!("{title}: {}", compared.cases), &header, &[1, 2, 3], lines));
    }
    sections.push(scores.sla_miss.as_ref().map_or("SLAs: none to score".to_owned(), |compared| {
        let line = |(method, score): (&str, &AlarmScore)| {
            let [recall, precision] =
                [score.recall, score.precision].map(|ratio| ratio.map_or("-".into(), percent));
            vec![method.to_owned(), recall, precision, format!("{:.3}", score.brier)]
        };
        let lines = METHODS.into_iter().zip([&compared.landfall, &compared.baseline]).map(line);
        let title =
            format!("SLAs: {}, of which {} were missed", compared.cases, compared.landfall.misses);
        section(&title, &["", "Recall", "Precision", "Brier score"], &[1, 2, 3], lines)
    }));
    sections.join("\n\n")
}
