//! Converts an export of Airflow's `task_instance` joined to `dag_run` to history rows.

use std::collections::HashSet;
use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher};

use jiff::tz::TimeZone;

use super::header::{Column, Header, canonical};
use super::report::{Location, NoteKind, Report};
use super::text::is_empty;
use super::times::{self, ParsedTime};
use super::{HistoryBuilder, Row};

/// Columns that may hold a run's tick, in order of preference.
const TICK_COLUMNS: [&str; 4] =
    ["run_after", "data_interval_end", "logical_date", "execution_date"];
/// Operators that only wait for other tasks, so their run time is not a duration.
const SENSORS: [&str; 2] = ["ExternalTaskSensor", "LandfallSensor"];
const COLUMN_NAMES: [(Column, &str); 8] = [
    (Column::Workflow, "dag_id"),
    (Column::Run, "run_id"),
    (Column::Task, "task_id"),
    (Column::Attempt, "try_number"),
    (Column::StartedAt, "start_date"),
    (Column::EndedAt, "end_date"),
    (Column::Status, "state"),
    (Column::Pool, "pool"),
];

/// The positions of the columns that only Airflow has.
pub(super) struct AirflowColumns {
    ticks: Vec<usize>,
    map_index: Option<usize>,
    operator: Option<usize>,
}

/// Airflow writes a row each time it skips a task, and may reuse the number of a real try. Such
/// rows are deferred until the real tries are known.
#[derive(Default)]
pub(super) struct SkippedRows {
    /// The hash of each try that has a row.
    seen_tries: HashSet<u64>,
    deferred: Vec<(u64, Row, u32, u32)>,
}

impl SkippedRows {
    /// Returns the row unless it is deferred. `cells` must already be translated.
    pub fn filter_row(
        &mut self,
        header: &Header,
        cells: &[&str],
        (row, attempt): (Row, u32),
        line: u32,
    ) -> Option<(Row, u32)> {
        let names = [Column::Workflow, Column::Run, Column::ScheduledAt, Column::Task];
        let key = (names.map(|column| header.cell(cells, column).trim()), attempt);
        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one(key);
        if ["skipped", "cancelled"].contains(&header.cell(cells, Column::Status)) {
            self.deferred.push((key, row, attempt, line));
            return None;
        }
        self.seen_tries.insert(key);
        Some((row, attempt))
    }

    pub fn add_to(mut self, builder: &mut HistoryBuilder) {
        for (key, row, attempt, line) in self.deferred {
            if self.seen_tries.insert(key) {
                builder.add(&row, attempt, line);
            } else {
                let text =
                    || "ignored: the task did not run, and another row has this try number".into();
                builder.report.note(NoteKind::Duplicate, Location::Line(line), text);
            }
        }
    }
}

pub(super) fn header(cells: &[&str]) -> Header {
    let names: Vec<_> = cells.iter().map(|cell| canonical(cell)).collect();
    let tick = TICK_COLUMNS.into_iter().find(|tick| names.iter().any(|name| name == tick));
    let spellings =
        COLUMN_NAMES.into_iter().chain([(Column::ScheduledAt, tick.unwrap_or(TICK_COLUMNS[0]))]);
    // Both joined tables have these columns, with equal values.
    let keys = [Column::Workflow, Column::Run];
    Header::with_aliases(&names, spellings.collect(), &keys)
}

impl AirflowColumns {
    pub fn new(cells: &[&str], location: Location, report: &mut Report) -> Self {
        let position = |name: &str| cells.iter().position(|cell| canonical(cell) == name);
        if position(TICK_COLUMNS[0]).or(position(TICK_COLUMNS[1])).is_none() {
            report.note(NoteKind::IgnoredColumn, location, || {
                "with no `run_after` or `data_interval_end`, the logical date counts as the tick; \
                 in Airflow 2 that is one period early"
                    .into()
            });
        }
        Self {
            ticks: TICK_COLUMNS.into_iter().filter_map(position).collect(),
            map_index: position("map_index"),
            operator: position("operator"),
        }
    }

    /// Translates a row. Unrecognized values are kept, for the reader to reject.
    pub fn translate(&self, header: &Header, cells: &[&str]) -> Vec<String> {
        let at = |position: usize| cells.get(position).map_or("", |cell| cell.trim());
        let cell = |column| header.cell(cells, column).trim();
        let (mut start, mut end) = (cell(Column::StartedAt), cell(Column::EndedAt));
        let instant = |cell: &str| match times::parse(cell, &TimeZone::UTC, None) {
            Ok(ParsedTime::Exact(at)) => Some(at),
            _ => None,
        };
        let is_reversed = instant(start).zip(instant(end)).is_some_and(|(start, end)| end < start);
        let has_run = !is_empty(start) && !is_empty(end) && !is_reversed;
        let state = cell(Column::Status).to_ascii_lowercase();
        // Between tries, an instance keeps the number and times of its last try.
        let (status, is_next) = match &*state {
            "success" if has_run => ("success", false),
            "failed" | "up_for_retry" if has_run => ("failed", false),
            "success" | "skipped" => ("skipped", false),
            "failed" | "up_for_retry" | "removed" | "restarting" | "shutdown" => {
                ("cancelled", false)
            }
            "upstream_failed" => ("cancelled", true),
            "running" | "deferred" | "up_for_reschedule" | "awaiting_input" => ("running", false),
            "scheduled" | "queued" => ("", false),
            none if is_empty(none) || none == "none" => ("", header.has(Column::Status)),
            _ => (cell(Column::Status), false),
        };
        match status {
            "" if !header.has(Column::Status) => {}
            "" => (start, end) = ("", ""),
            "running" => end = "",
            "skipped" | "cancelled" if !has_run => start = "",
            _ if self.operator.is_some_and(|position| SENSORS.contains(&at(position))) => {
                start = end
            }
            _ => {}
        }
        let number = match cell(Column::Attempt).trim_end_matches(".0").parse::<u32>() {
            Ok(number) => number.saturating_add(is_next.into()).max(1).to_string(),
            Err(_) => cell(Column::Attempt).to_owned(),
        };
        let index = self
            .map_index
            .and_then(|position| at(position).trim_end_matches(".0").parse::<u32>().ok());
        let task = cell(Column::Task).to_owned()
            + &index.map_or(String::new(), |index| format!("[{index}]"));
        let tick = self.ticks.iter().map(|&position| at(position)).find(|value| !is_empty(value));

        let mut translated: Vec<_> = cells.iter().map(|&cell| cell.to_owned()).collect();
        for (column, value) in [
            (Column::Task, &*task),
            (Column::ScheduledAt, tick.unwrap_or_default()),
            (Column::Attempt, &number),
            (Column::StartedAt, start),
            (Column::EndedAt, end),
            (Column::Status, status),
        ] {
            if let Some(cell) =
                header.position(column).and_then(|position| translated.get_mut(position))
            {
                value.clone_into(cell);
            }
        }
        translated
    }
}
