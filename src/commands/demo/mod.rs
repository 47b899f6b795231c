//! `landfall demo`: a small warehouse with two-minute nights, the first of which goes wrong.

mod commentary;
mod history;
mod login;

use std::path::{Path, PathBuf};

use clap::{Args, FromArgMatches as _};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use landfall_app::access::Password;
use landfall_model::time::{Millis, Moment};
use landfall_project::Project;
use landfall_store::{Location, Store};

use super::serve;
use crate::failure::Failure;
use crate::http::HttpOptions;
use crate::project_folder;
use crate::scaffold::{Scaffold, embedded};

const NIGHT: Millis = Millis::minutes(2);
const PAST_NIGHTS: i64 = 60;

/// Tells the `landfall.yaml` of an earlier demo from that of a real project.
const MARKER: &str = "# The warehouse of `landfall demo`.";

const FILES: &[(&str, &str)] = embedded!(
    "examples/demo": "workflows/finance.yaml", "workflows/ingest.yaml", "workflows/marketing.yaml",
    "workflows/supply.yaml", "workflows/traffic.yaml", "workflows/warehouse.yaml",
    "scripts/ask_provider.sh", "scripts/work.sh", "sql/daily_sales.sql", "landfall.yaml"
);

#[derive(Args)]
pub struct Arguments {
    /// A folder to keep the project in, new or of an earlier demo [default: a temporary one, removed at the end]
    directory: Option<PathBuf>,
    #[command(flatten)]
    http: HttpOptions,
}

pub fn run(Arguments { directory, http }: Arguments) -> Result<(), Failure> {
    http.check()?;
    let temporary = tempfile::Builder::new().prefix("landfall-demo-").tempdir()?;
    let directory = std::path::absolute(directory.unwrap_or(temporary.path().to_owned()))?;
    let first_night = Timestamp::from_second(Timestamp::now().as_second())?;
    let settings = std::fs::read_to_string(directory.join("landfall.yaml"));
    let is_earlier_demo = settings.is_ok_and(|text| text.contains(MARKER));
    if !is_earlier_demo {
        write(&directory, first_night)?;
    }
    let runtime = tokio::runtime::Runtime::new()?;
    let mut password = None;
    if is_earlier_demo && Location::state_folder(&directory).exists() {
        eprintln!("The demo carries on with its files and its history, and has a new password.");
    } else {
        let project = project_folder::load(&directory)?;
        password = Some(runtime.block_on(fill_store(&directory, &project, first_night.into()))?);
    }
    eprintln!(
        "A shop's warehouse, whose night lasts two minutes. Its {PAST_NIGHTS} past nights are \
         synthetic;\ntonight's tasks are real processes. Watch what a late file from the payment \
         provider does.\n\nThe project is in {0}. In another terminal, try:\n  \
         landfall status --dir {0}\n  landfall forecast {0}\nPress Ctrl-C to stop.\n",
        directory.display()
    );
    let mut arguments = service_arguments(&directory)?;
    let public_url = http.public_url.as_ref().map(ToString::to_string);
    arguments.http = http;
    runtime.block_on(serve::serve(arguments, Some(Millis(NIGHT.0 * 3)), |engine, monitor| {
        tokio::spawn(login::print(engine.clone(), password, public_url));
        commentary::follow(engine, monitor)
    }))
}

/// The schedule is shifted so that a night begins at `first_night`.
fn write(directory: &Path, first_night: Timestamp) -> Result<(), Failure> {
    let time = TimeZone::UTC.to_datetime(first_night);
    let schedule = format!("{} {}/2 * * * ?", time.second(), time.minute() % 2);
    let start = format!("first_night: {}", first_night.as_second());
    let shifted =
        |text: &str| text.replace("0 0/2 * * * ?", &schedule).replace("first_night: 0", &start);
    Scaffold::new(FILES.iter().map(|&(path, text)| (path, shifted(text)))).write(directory)?;
    Ok(())
}

/// Stores the synthetic history and the demo user, and returns the password.
async fn fill_store(directory: &Path, project: &Project, now: Moment) -> Result<Password, Failure> {
    let ticks = (1..=PAST_NIGHTS).map(|count| now - Millis(NIGHT.0 * count));
    let attempts: Vec<_> = ticks.flat_map(|tick| history::night(project, tick)).collect();
    let store = Store::open(&Location::of(directory, None)?).await?;
    store.import(&attempts, now).await?;
    let password = login::new_password(&store).await?;
    store.close().await;
    Ok(password)
}

/// Builds `serve` arguments, ignoring environment variables that may name a real service.
fn service_arguments(directory: &Path) -> Result<serve::Arguments, Failure> {
    let parser = serve::Arguments::augment_args(clap::Command::new("serve"));
    let args = ["serve", "--drain=1s"].map(PathBuf::from);
    let args = args.into_iter().chain([directory.to_owned()]);
    let matches = parser.mut_args(|option| option.env(None)).try_get_matches_from(args)?;
    Ok(serve::Arguments::from_arg_matches(&matches)?)
}
