//! Finds a file's header and delimiter, and says which cell holds which column.

use std::collections::HashSet;

use jiff::tz::TimeZone;
use landfall_csv::{DELIMITERS, DateOrder, Line, MAX_COLUMNS, MAX_LINES_SEARCHED, Start};

use super::records::not_utf8;
use super::report::{NoteKind, Place, Problem, Report, quoted};
use super::text::{self, Text};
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
}

impl Column {
    /// In the order of the variants, which is also the order in which they are written.
    pub const NAMES: [&str; 12] = [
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
    /// Up to the last cell that has a name.
    pub width: usize,
    unknown: Vec<String>,
    faults: Vec<String>,
    /// What another scheduler's export calls the columns.
    spellings: Vec<(Column, &'static str)>,
}

/// Reads the cells of a header.
pub(super) type Dialect = fn(&[&str]) -> Header;

impl Header {
    pub fn new(cells: &[&str]) -> Self {
        let mut header = Self::default();
        let mut feature_names = HashSet::new();
        for (position, cell) in cells.iter().enumerate() {
            let name = canonical(cell);
            let known = Column::NAMES.iter().position(|known| squashed(known) == squashed(&name));
            let is_new = if let Some(column) = known {
                header.positions[column].replace(position).is_none()
            } else if let Some(rest) = name.strip_prefix(FEATURE_PREFIX) {
                // A feature keeps its spelling, unless its prefix shows a restyled header.
                let as_written = cell.trim_start().strip_prefix(FEATURE_PREFIX);
                let feature = as_written.map_or(rest, |it| Text::Name.decode(it)).to_owned();
                header.features.push((position, feature.clone()));
                feature_names.insert(feature)
            } else {
                header.unknown.push(name);
                true
            };
            if !is_new {
                header.faults.push(format!("the header has {} twice", quoted(cell.trim())));
            }
            if !cell.trim().is_empty() {
                header.width = position + 1;
            }
        }
        if feature_names.contains("") {
            header.faults.push(format!("a column has no name after `{FEATURE_PREFIX}`"));
        }
        header
    }

    /// Other columns are ignored without a word. Only `repeatable` ones may be there twice.
    pub fn respelled(
        names: &[String],
        spellings: Vec<(Column, &'static str)>,
        repeatable: &[Column],
    ) -> Self {
        let mut header = Self { width: names.len(), ..Self::default() };
        for &(column, spelling) in &spellings {
            let mut positions = (0..names.len()).filter(|&it| names[it] == spelling);
            header.positions[column as usize] = positions.next();
            if positions.next().is_some() && !repeatable.contains(&column) {
                header
                    .faults
                    .push(format!("the header has `{spelling}` twice; export only the task's"));
            }
        }
        Self { spellings, ..header }
    }

    /// As the file has it, or would.
    pub fn name(&self, column: Column) -> &'static str {
        self.spellings.iter().find(|it| it.0 == column).map_or(column.name(), |it| it.1)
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

    /// Empty where the file has no such column, or the row stops short of it.
    pub fn cell<'a>(&self, cells: &[&'a str], column: Column) -> &'a str {
        self.positions[column as usize].and_then(|it| cells.get(it)).copied().unwrap_or_default()
    }

    /// Reports columns that are given twice, and ignored ones that seem meant for an absent one.
    pub fn review(&self, place: Place, report: &mut Report) {
        for fault in &self.faults {
            report.problem(Problem::at(place, fault));
        }
        let absent = Column::NAMES.iter().zip(self.positions).filter(|(_, it)| it.is_none());
        if self.unknown.iter().any(|name| name.starts_with(char::is_numeric) && name.contains(':'))
        {
            let text = || "the header holds a time; is a line break missing after it?".into();
            report.note(NoteKind::IgnoredColumn, place, text);
        }
        for name in &self.unknown {
            let meant = match name.strip_prefix("feature_") {
                Some(feature) => Some(format!("{FEATURE_PREFIX}{feature}")),
                None => absent.clone().find(|it| resembles(name, it.0)).map(|it| it.0.to_string()),
            };
            if let Some(meant) = meant {
                report.note(NoteKind::IgnoredColumn, place, || {
                    format!("column {} is ignored; did you mean {}?", quoted(name), quoted(&meant))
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
        let is_airflows = self.unknown.iter().any(|name| name == "dag_id");
        let hint = if is_airflows {
            "; for an export of Airflow's, use `import --source airflow`"
        } else {
            ""
        };
        format!("the header has no column {}{hint}", missing.join(" or "))
    }
}

/// Looks through the first lines of a file for one that names the required columns.
pub(super) fn locate(
    opening: &[u8],
    dialect: Dialect,
    report: &mut Report,
) -> Result<Start, Problem> {
    let mut above = Vec::new();
    let mut nearest = (Header::default(), 0);
    for Line { number: line, offset, text } in landfall_csv::lines(opening) {
        for delimiter in DELIMITERS {
            let header = with_cells(text, delimiter, dialect);
            if header.is_complete() {
                skip_titles(&above, &header, delimiter, report);
                return Ok(Start { offset, line, delimiter });
            } else if header.known_columns() > nearest.0.known_columns() {
                nearest = (header, line);
            }
        }
        above.push(text);
    }

    let [workflow, task, tick] = REQUIRED.map(|column| dialect(&[]).name(column));
    let is_binary = |text: &&[u8]| text.contains(&0) || str::from_utf8(text).is_err();
    Err(match (nearest, above.iter().position(is_binary)) {
        ((header, line @ 1..), _) => Problem::at(Place::Line(line), header.describe_missing()),
        (_, Some(position)) => not_utf8(position as u32 + 1),
        _ if opening.trim_ascii().is_empty() => Problem::at(Place::Whole, "the file is empty"),
        _ => Problem::at(
            Place::Whole,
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
        let content = title.trim_matches(|it: char| it.is_whitespace() || "\",;|".contains(it));
        if content.is_empty() || content.eq_ignore_ascii_case("sep=") {
            continue;
        }
        let is_row = with_cells(bytes, delimiter, |cells| {
            let tick = header.cell(cells, Column::ScheduledAt).trim();
            REQUIRED.iter().all(|&column| !text::is_empty(header.cell(cells, column)))
                && times::parse(tick, &TimeZone::UTC, Some(DateOrder::DayFirst)).is_ok()
        });
        let place = Place::Line(line);
        if is_row {
            report.problem(Problem::at(place, "this row is above the header; move it below"));
        } else {
            let text = || format!("skipped {}, above the header", quoted(content));
            report.note(NoteKind::Title, place, text);
        }
    }
}

fn with_cells<T>(line: &[u8], delimiter: u8, look: impl FnOnce(&[&str]) -> T) -> T {
    let cells = landfall_csv::split_line(line, delimiter);
    look(&cells.iter().map(String::as_str).collect::<Vec<_>>())
}

/// `Scheduled At` as `scheduled_at`. A header in the middle of joined files may follow a BOM.
pub(super) fn canonical(cell: &str) -> String {
    let name = cell.trim_matches(|it: char| it.is_whitespace() || "\u{feff}\"#".contains(it));
    name.to_lowercase().replace([' ', '\u{a0}', '-'], "_")
}

fn squashed(name: &str) -> String {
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
