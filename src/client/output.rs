//! Shows the service's answers as tables or as JSON.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write as _};

use clap::{Args, ValueEnum};
use comfy_table::{Table, presets};
use landfall_app::Page;
use serde::Serialize;

use crate::failure::Failure;
use crate::prediction_text::printable;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    #[value(alias = "text")]
    Table,
    Json,
}

/// The `--limit` option, for unbounded lists.
#[derive(Args)]
pub struct Limit {
    /// Maximum number of items to list
    #[arg(long, value_name = "N", default_value_t = 50, global = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: u32,
}

impl Format {
    /// Prints `value` as JSON, or its text form.
    pub fn show(
        self,
        value: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> Result<(), Failure> {
        let text = match self {
            Self::Table => printable_lines(text().trim_end()),
            Self::Json => serde_json::to_string_pretty(value)?,
        };
        Ok(writeln!(io::stdout().lock(), "{text}")?)
    }

    /// Prints an array, or a table with a row for each item.
    pub fn list<T: Serialize, const COLUMNS: usize>(
        self,
        page: &Page<T>,
        header: [&str; COLUMNS],
        row: impl Fn(&T) -> [String; COLUMNS],
    ) -> Result<(), Failure> {
        self.show(&page.items, || table(header, page.items.iter().map(row)))?;
        if page.next.is_some() {
            eprintln!("There are more: raise --limit.");
        }
        Ok(())
    }
}

pub fn table<'a>(
    header: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    let header: Vec<_> = header.into_iter().map(printable).collect();
    if !header.is_empty() {
        table.set_header(header);
    }
    for row in rows {
        table.add_row(row.into_iter().map(|cell| printable(&cell)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Formats labels beside their values, omitting empty values.
pub fn fields<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let filled = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    table([], filled.map(|(label, value)| [label.to_owned(), value]))
}

/// An RFC 3339 time to the second, with its offset.
pub fn time(text: &str) -> String {
    let Some((local, rest)) = text.split_at_checked(19) else { return text.to_owned() };
    let offset =
        rest.trim_start_matches(|character: char| character == '.' || character.is_ascii_digit());
    local.replace('T', " ") + offset
}

pub fn optional_time(text: &Option<String>) -> String {
    text.as_deref().map(time).unwrap_or_default()
}

pub fn optional(value: &Option<impl ToString>) -> String {
    value.as_ref().map(ToString::to_string).unwrap_or_default()
}

/// Such as `2 failed, 5 success`.
pub fn counts(by_state: &BTreeMap<String, impl Display>) -> String {
    by_state.iter().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")
}

pub(super) fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// A test run's files are not published, and have a negative id.
pub fn release(id: i64) -> String {
    if id < 0 { "draft".to_owned() } else { id.to_string() }
}
