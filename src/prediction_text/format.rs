//! Formats times, names, percentages and sections for the terminal.

use comfy_table::{CellAlignment, Table, presets};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::input::Named;

/// Formats times briefly, relative to the current time.
#[derive(Clone, Copy)]
pub struct Clock<'a> {
    pub as_of: Moment,
    pub zone: &'a TimeZone,
}

impl Clock<'_> {
    /// Formats a time, with the date unless it is today, and seconds only where needed.
    pub fn time(self, moment: impl Into<Moment>) -> String {
        self.rounded(moment.into(), true)
    }

    /// Like [`Self::time`], for the latest time to act, which must not be rounded up.
    pub fn limit(self, moment: impl Into<Moment>) -> String {
        self.rounded(moment.into(), false)
    }

    fn rounded(self, moment: Moment, may_round_up: bool) -> String {
        let soon = (moment - self.as_of).0.abs() < Millis::minutes(10).0;
        let unit = if soon { 1000 } else { Millis::minutes(1).0 };
        let moment =
            Moment((moment.0 + if may_round_up { unit / 2 } else { 0 }).div_euclid(unit) * unit);
        let today = moment.date(self.zone) == self.as_of.date(self.zone);
        let format = match (today, soon) {
            (true, true) => "%H:%M:%S",
            (true, false) => "%H:%M",
            (false, _) => "%b %d %H:%M",
        };
        self.zone.to_datetime(moment.timestamp()).strftime(format).to_string()
    }

    pub fn heading(self, title: &str) -> String {
        let as_of = self.zone.to_datetime(self.as_of.timestamp()).strftime("%a %Y-%m-%d %H:%M:%S");
        format!("{title} as of {as_of} ({})\n", self.zone.iana_name().unwrap_or("UTC"))
    }

    pub(super) fn median(self, end: Option<[Timestamp; 3]>) -> String {
        end.map_or_else(|| "not expected".to_owned(), |[_, median, _]| self.time(median))
    }
}

pub(super) fn name(task: &Named) -> String {
    let slash = if task.task.is_empty() { "" } else { "/" };
    printable(&format!("{}{slash}{}", task.workflow, task.task))
}

/// Like [`name`], with the tables that the task writes.
pub(super) fn name_with_tables(task: &Named) -> String {
    with_tables(name(task), &task.tables)
}

/// Puts the tables that a task writes, if any, before its name.
pub fn with_tables(task: String, tables: &[String]) -> String {
    if tables.is_empty() { task } else { format!("{} ({task})", first_names(tables, 2)) }
}

/// Lists the first `limit` names, and counts the rest.
pub fn first_names(names: &[String], limit: usize) -> String {
    let shown = printable(&names[..names.len().min(limit)].join(", "));
    match names.len().saturating_sub(limit) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub(super) fn length(seconds: f64) -> String {
    Millis::from_seconds(seconds).to_string()
}

/// A heading, then the sections with a blank line before each.
pub(super) fn page(heading: String, sections: impl IntoIterator<Item = Option<String>>) -> String {
    sections.into_iter().flatten().fold(heading, |page, section| format!("{page}\n{section}\n"))
}

/// A titled table without borders. The columns in `numbers` are aligned right.
pub fn section(
    title: &str,
    header: &[&str],
    numbers: &[usize],
    lines: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(lines);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((2, 0));
        if numbers.contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    format!("{title}\n{}", table.trim_fmt())
}

/// Formats a probability, without rounding to 0% or 100% unless every sample agrees.
pub fn percent(share: f64) -> String {
    match (share * 100.0).round() {
        0.0 if share > 0.0 => "<1%".to_owned(),
        100.0 if share < 1.0 => ">99%".to_owned(),
        rounded => format!("{rounded}%"),
    }
}

/// Neutralises control characters, which names may contain and a terminal would interpret.
pub fn printable(text: &str) -> String {
    let escape = |character: char| {
        if character.is_control() {
            character.escape_default().to_string()
        } else {
            character.to_string()
        }
    };
    text.chars().map(escape).collect()
}
