//! Reads a history file, reports how long that took, and prints it in its clean form.
//!
//! Usage: `clean_history FILE [ZONE]`

use std::error::Error;
use std::fs::File;
use std::process::ExitCode;
use std::time::Instant;

use jiff::tz::TimeZone;
use landfall_predictor::history;

fn main() -> ExitCode {
    let Err(error) = print_clean() else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    ExitCode::from(2)
}

fn print_clean() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().ok_or("usage: clean_history FILE [ZONE]")?;
    let zone = arguments.next().map_or(Ok(TimeZone::UTC), |name| TimeZone::get(&name))?;
    let began = Instant::now();
    let history::Loaded { history, notes } = history::read(File::open(path)?, &zone)?;
    eprintln!("read {} instances in {:.2?}", history.instances.len(), began.elapsed());
    for note in notes {
        eprintln!("note: {note}");
    }
    Ok(history::write(std::io::stdout().lock(), history.rows(), &zone)?)
}
