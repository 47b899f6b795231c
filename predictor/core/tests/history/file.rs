//! Loading a file from text, and asking what it holds.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use landfall_model::time::Moment;
use landfall_predictor::history::{self, History, HistoryBuilder, HistoryError, Loaded, Row};

/// An hour ahead of UTC until 02:00 on 2026-03-29, then two until 03:00 on 2026-10-25.
pub fn berlin() -> TimeZone {
    TimeZone::get("Europe/Berlin").unwrap()
}

pub fn at(time: &str) -> Moment {
    time.parse::<Timestamp>().unwrap().into()
}

pub fn load(file: impl AsRef<[u8]>) -> Loaded {
    history::read(file.as_ref(), &berlin()).unwrap_or_else(|error| panic!("{error}"))
}

pub fn notes(file: impl AsRef<[u8]>) -> Vec<String> {
    load(file).notes.iter().map(ToString::to_string).collect()
}

pub fn error_of(file: impl AsRef<[u8]>) -> String {
    history::read(file.as_ref(), &berlin()).expect_err("the file was accepted").to_string()
}

#[track_caller]
pub fn expect_error(file: impl AsRef<[u8]>, beginning: &str) {
    let message = error_of(file);
    assert!(message.starts_with(beginning), "expected {beginning:?}, got {message:?}");
}

/// A file of one row, which is its line 2, with `columns` after the required ones.
pub fn one_row(columns: &str, cells: &str) -> String {
    format!("workflow,task,scheduled_at,{columns}\norders,load,2026-03-02T01:00:00Z,{cells}\n")
}

pub fn build(rows: impl IntoIterator<Item = Row>) -> Result<History, HistoryError> {
    let mut builder = HistoryBuilder::new();
    rows.into_iter().for_each(|row| builder.push(&row));
    builder.finish().map(|loaded| loaded.history)
}

pub fn written(rows: &[Row]) -> String {
    let mut file = Vec::new();
    history::write(&mut file, rows, &berlin()).unwrap();
    String::from_utf8(file).unwrap()
}
