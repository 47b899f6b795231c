//! Finds a file's header and delimiter, and maps columns to cell positions.

use std::collections::HashSet;

use jiff::tz::TimeZone;
use landfall_csv::{DELIMITERS, DateOrder, HeaderPosition, Line, MAX_COLUMNS, MAX_LINES_SEARCHED};

use super::records::not_utf8;
use super::report::{Location, NoteKind, Problem, Report, quoted};
use super::text::{self, CellKind};
use super::times;

const REQUIRED: [Column; 3] = [Column::Workflow, Column::Task, Column::ScheduledAt];
pub(super) const FEATURE_PREFIX: &str = "feature.";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Column {
    Workflow,
    Run,
    ScheduledAt,
    Task,
    Attempt,
    StartedAt,
    EndedAt,
    Duration,
    Status,
    Upstream,
    Pool,
    Deadline,
    RowsWritten,
}

impl Column {
    /// In variant order, which is also the output order.
    pub const NAMES: [&str; 13] = [
        "workflow",
        "run",
        "scheduled_at",
        "task",
        "attempt",
        "started_at",
        "ended_at",
        "duration_s",
        "status",
        "upstream",
        "pool",
        "deadline",
        "rows_written",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

#[derive(Default)]
pub(super) struct Header {
    positions: [Option<usize>; Column::NAMES.len()],
    /// Positions and names, in the file's order.
    pub features: Vec<(usize, String)>,
    /// The number of columns, up to the last named one.
    pub width: usize,
    unknown: Vec<String>,
    errors: Vec<String>,
    /// Column names in another scheduler's export.
    aliases: Vec<(Column, &'static str)>,
}

/// Reads the cells of a header.
pub(super) type Dialect = fn(&[&str]) -> Header;

impl Header {
    pub fn new(cells: &[&str]) -> Self {
        let mut header = Self::default();
        let mut feature_names = HashSet::new();
        for (position, cell) in cells.iter().enumerate() {
            let name = canonical(cell);
            let known = Column::NAMES
                .iter()
                .position(|known| without_underscores(known) == without_underscores(&name));
            let is_new = if let Some(column) = known {
                header.positions[column].replace(position).is_none()
            } else if let Some(rest) = name.strip_prefix(FEATURE_PREFIX) {
                // Keep the feature's original spelling, unless the prefix was restyled too.
                let as_written = cell.trim_start().strip_prefix(FEATURE_PREFIX);
                let feature =
                    as_written.map_or(rest, |text| CellKind::Name.decode(text)).to_owned();
                header.features.push((position, feature.clone()));
                feature_names.insert(feature)
            } else {
                header.unknown.push(name);
                true
            };
            if !is_new {
                header.errors.push(format!("the header has {} twice", quoted(cell.trim())));
            }
            if !cell.trim().is_empty() {
                header.width = position + 1;
            }
        }
        if feature_names.contains("") {
            header.errors.push(format!("a column has no name after `{FEATURE_PREFIX}`"));
        }
        header
    }

    /// Silently ignores other columns. Only `repeatable` ones may appear twice.
    pub fn with_aliases(
        names: &[String],
        aliases: Vec<(Column, &'static str)>,
        repeatable: &[Column],
    ) -> Self {
        let mut header = Self { width: names.len(), ..Self::default() };
        for &(column, alias) in &aliases {
            let mut positions = (0..names.len()).filter(|&index| names[index] == alias);
            header.positions[column as usize] = positions.next();
            if positions.next().is_some() && !repeatable.contains(&column) {
                header
                    .errors
                    .push(format!("the header has `{alias}` twice; export only the task's"));
            }
        }
        Self { aliases, ..header }
    }

    /// Returns the column's name in this file's dialect.
    pub fn name(&self, column: Column) -> &'static str {
        self.aliases.iter().find(|alias| alias.0 == column).map_or(column.name(), |alias| alias.1)
    }

    pub fn position(&self, column: Column) -> Option<usize> {
        self.positions[column as usize]
    }

    pub fn has(&self, column: Column) -> bool {
        self.position(column).is_some()
    }

    pub fn is_complete(&self) -> bool {
        self.missing().next().is_none()
    }

    /// Returns a column's cell, or `""` if the column is absent or the row is too short.
    pub fn cell<'a>(&self, cells: &[&'a str], column: Column) -> &'a str {
        self.positions[column as usize]
            .and_then(|position| cells.get(position))
            .copied()
            .unwrap_or_default()
    }

    /// Reports duplicate columns, and unknown columns that look like a misspelled missing one.
    pub fn validate(&self, location: Location, report: &mut Report) {
        for error in &self.errors {
            report.problem(Problem::at(location, error));
        }
        let absent =
            Column::NAMES.iter().zip(self.positions).filter(|(_, position)| position.is_none());
        if self.unknown.iter().any(|name| name.starts_with(char::is_numeric) && name.contains(':'))
        {
            let text = || "the header holds a time; is a line break missing after it?".into();
            report.note(NoteKind::IgnoredColumn, location, text);
        }
        for name in &self.unknown {
            let suggestion = match name.strip_prefix("feature_") {
                Some(feature) => Some(format!("{FEATURE_PREFIX}{feature}")),
                None => absent
                    .clone()
                    .find(|column| resembles(name, column.0))
                    .map(|column| column.0.to_string()),
            };
            if let Some(suggestion) = suggestion {
                report.note(NoteKind::IgnoredColumn, location, || {
                    format!(
                        "column {} is ignored; did you mean {}?",
                        quoted(name),
                        quoted(&suggestion)
                    )
                });
            }
        }
    }

    fn missing(&self) -> impl Iterator<Item = Column> {
        REQUIRED.into_iter().filter(|&column| self.positions[column as usize].is_none())
    }

    fn known_columns(&self) -> usize {
        self.positions.iter().flatten().count()
    }

    fn describe_missing(&self) -> String {
        let describe = |column: Column| {
            let near = self.unknown.iter().find(|name| resembles(name, column.name()));
            let hint = near.map(|name| format!(" (is it {}?)", quoted(name)));
            format!("`{}`{}", self.name(column), hint.unwrap_or_default())
        };
        let missing: Vec<_> = self.missing().map(describe).collect();
        let is_airflow = self.unknown.iter().any(|name| name == "dag_id");
        let hint =
            if is_airflow { "; for an Airflow export, use `import --source airflow`" } else { "" };
        format!("the header has no column {}{hint}", missing.join(" or "))
    }
}

/// Looks through the first lines of a file for one that names the required columns.
pub(super) fn locate(
    prefix: &[u8],
    dialect: Dialect,
    report: &mut Report,
) -> Result<HeaderPosition, Problem> {
    let mut above = Vec::new();
    let mut nearest = (Header::default(), 0);
    for Line { number: line, offset, text } in landfall_csv::lines(prefix) {
        for delimiter in DELIMITERS {
            let header = with_cells(text, delimiter, dialect);
            if header.is_complete() {
                skip_titles(&above, &header, delimiter, report);
                return Ok(HeaderPosition { offset, line, delimiter });
            } else if header.known_columns() > nearest.0.known_columns() {
                nearest = (header, line);
            }
        }
        above.push(text);
    }

    let [workflow, task, tick] = REQUIRED.map(|column| dialect(&[]).name(column));
    let is_binary = |text: &&[u8]| text.contains(&0) || str::from_utf8(text).is_err();
    Err(match (nearest, above.iter().position(is_binary)) {
        ((header, line @ 1..), _) => Problem::at(Location::Line(line), header.describe_missing()),
        (_, Some(position)) => not_utf8(position as u32 + 1),
        _ if prefix.trim_ascii().is_empty() => Problem::at(Location::Whole, "the file is empty"),
        _ => Problem::at(
            Location::Whole,
            format!(
                "there is no header in the first {MAX_LINES_SEARCHED} lines; a history file is \
                 CSV with the columns `{workflow}`, `{task}` and `{tick}`, among at most {MAX_COLUMNS}"
            ),
        ),
    })
}

fn skip_titles(lines: &[&[u8]], header: &Header, delimiter: u8, report: &mut Report) {
    for (line, &bytes) in (1..).zip(lines) {
        let title = String::from_utf8_lossy(bytes);
        let content = title.trim_matches(|character: char| {
            character.is_whitespace() || "\",;|".contains(character)
        });
        if content.is_empty() || content.eq_ignore_ascii_case("sep=") {
            continue;
        }
        let is_row = with_cells(bytes, delimiter, |cells| {
            let tick = header.cell(cells, Column::ScheduledAt).trim();
            REQUIRED.iter().all(|&column| !text::is_empty(header.cell(cells, column)))
                && times::parse(tick, &TimeZone::UTC, Some(DateOrder::DayFirst)).is_ok()
        });
        let location = Location::Line(line);
        if is_row {
            report.problem(Problem::at(location, "this row is above the header; move it below"));
        } else {
            let text = || format!("skipped {}, above the header", quoted(content));
            report.note(NoteKind::Title, location, text);
        }
    }
}

fn with_cells<T>(line: &[u8], delimiter: u8, inspect: impl FnOnce(&[&str]) -> T) -> T {
    let cells = landfall_csv::split_line(line, delimiter);
    inspect(&cells.iter().map(String::as_str).collect::<Vec<_>>())
}

/// Normalizes `Scheduled At` to `scheduled_at`. Strips a BOM, as found in concatenated files.
pub(super) fn canonical(cell: &str) -> String {
    let name = cell.trim_matches(|character: char| {
        character.is_whitespace() || "\u{feff}\"#".contains(character)
    });
    name.to_lowercase().replace([' ', '\u{a0}', '-'], "_")
}

fn without_underscores(name: &str) -> String {
    name.replace('_', "")
}

fn resembles(name: &str, known: &str) -> bool {
    let stem = |name: &str| name.chars().take(known.len().min(5)).collect::<String>();
    let is_end = known == "ended_at" && name.starts_with("end");
    name.len() <= 32
        && (is_end
            || stem(name) == stem(known)
            || strsim::osa_distance(name, known) <= known.len() / 4)
}
