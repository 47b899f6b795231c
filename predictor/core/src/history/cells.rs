//! Parses the cells of one row.

use jiff::tz::TimeZone;
use landfall_csv::DecimalMark;
use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};

use super::conventions::Conventions;
use super::header::{Column, FEATURE_PREFIX, Header};
use super::report::{Location, NoteKind, Problem, Report, quoted};
use super::text::{self, CellKind};
use super::times::{self, ParsedTime};
use super::{AttemptEnd, FeatureValue, PastAttempt, Row, number};

pub(super) const RUNNING: &str = "running";
const FINAL: [AttemptStatus; 4] = [
    AttemptStatus::Success,
    AttemptStatus::Failed,
    AttemptStatus::Cancelled,
    AttemptStatus::Skipped,
];

pub(super) struct Cells<'a> {
    pub cells: &'a [&'a str],
    pub header: &'a Header,
    pub delimiter: u8,
    pub conventions: &'a Conventions,
    pub zone: &'a TimeZone,
    pub location: Location,
    pub report: &'a mut Report,
}

/// A problem that is already in the report.
struct Reported;

/// The `status` column.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    Ended(AttemptStatus),
}

impl<'a> Cells<'a> {
    /// Returns the row and its attempt number, or reports every bad cell and returns `None`.
    pub fn row(mut self) -> Option<(Row, u32)> {
        self.check_width().ok()?;
        let scheduled_at = self.time(Column::ScheduledAt).and_then(|time| {
            time.ok_or_else(|| self.reject(Column::ScheduledAt, "a time is required"))
        });
        let number = self.attempt_number();
        let start = self.time(Column::StartedAt);
        let end = self.time(Column::EndedAt);
        let duration = self.duration();
        let state = self.state();
        let deadline = self.time(Column::Deadline);
        let is_count = |value: f64| value.fract() == 0.0 && value >= 0.0;
        let row_count = self.number(Column::RowsWritten, is_count, "a whole number from 0");
        let features = self.features();

        let (scheduled_at, number) = (scheduled_at.ok()?, number.ok()?);
        let (start, end) = match (start.ok()?, end.ok()?, duration.ok()?) {
            (start, None, _) if matches!(state, Ok(Some(State::Running))) => (start, None),
            (start, None, Some(length)) => (start, Some(start.unwrap_or(scheduled_at) + length)),
            (None, Some(end), Some(length)) => (Some(end - length), Some(end)),
            (start, end, _) => (start, end),
        };
        let attempt = self.attempt(number, scheduled_at, start, end, state.ok()?).ok()?;

        let name = |cell| CellKind::Name.decode(cell).to_owned();
        let row = Row {
            // These columns are required, so `NULL` is treated as a name.
            workflow: name(self.header.cell(self.cells, Column::Workflow)),
            task: name(self.header.cell(self.cells, Column::Task)),
            run: self.non_empty(Column::Run).map(name).unwrap_or_default(),
            scheduled_at,
            attempt,
            upstream: self.non_empty(Column::Upstream).map(text::split_names).unwrap_or_default(),
            pool: self.non_empty(Column::Pool).map(name),
            deadline: deadline.ok()?,
            row_count: row_count.ok()?.map(|count| count as u64),
            features: features.ok()?,
        };
        Some((row, number))
    }

    fn attempt(
        &mut self,
        number: u32,
        tick: Moment,
        start: Option<Moment>,
        end: Option<Moment>,
        state: Option<State>,
    ) -> Result<Option<PastAttempt>, Reported> {
        let ended = |at, status| Some(AttemptEnd { at, status });
        let end = match (start, end, state) {
            (None, None, None) => return Ok(None),
            (_, None, None | Some(State::Running)) => None,
            (_, Some(_), Some(State::Running)) => {
                return Err(self.reject(Column::Status, "it is `running`, but has an `ended_at`"));
            }
            (Some(_), None, Some(State::Ended(status))) => {
                self.report.note(NoteKind::NoEnd, self.location, || {
                    let status = status.word();
                    format!("the status is `{status}`, but with no end it counts as still running")
                });
                None
            }
            (
                None,
                end,
                Some(State::Ended(status @ (AttemptStatus::Skipped | AttemptStatus::Cancelled))),
            ) => ended(end.unwrap_or(tick), status),
            (None, None, Some(State::Ended(status))) => {
                let status = status.word();
                let cause =
                    format!("`{status}` needs `started_at` and `ended_at`, or `duration_s`");
                return Err(self.reject(Column::Status, cause));
            }
            (None, Some(_), _) if self.non_empty(Column::Duration).is_none() => {
                return Err(self.reject(Column::StartedAt, "it is empty, but there is an end"));
            }
            (_, Some(at), Some(State::Ended(status))) => ended(at, status),
            (_, Some(at), None) => ended(at, AttemptStatus::Success),
        };
        let (started_at, timed) = (start.unwrap_or(tick), start.is_some());
        Ok(Some(PastAttempt { number, started_at, end, timed }))
    }

    /// Rejects values past the last column, since earlier cells may have shifted.
    fn check_width(&mut self) -> Result<(), Reported> {
        let width = self.header.width;
        let Some(extra) = self.cells.iter().skip(width).find(|cell| !cell.trim().is_empty()) else {
            return Ok(());
        };
        let cause = format!(
            "{} is beyond the header's {width} columns; put quotes around a cell that holds {}",
            quoted(extra),
            quoted(&char::from(self.delimiter).to_string()),
        );
        self.report.problem(Problem::at(self.location, cause));
        Err(Reported)
    }

    fn time(&mut self, column: Column) -> Result<Option<Moment>, Reported> {
        let Some(cell) = self.non_empty(column).map(str::trim) else { return Ok(None) };
        let zone = self.zone;
        let zone_name = || zone.iana_name().unwrap_or("the project's zone");
        // Ticks and deadlines follow the calendar's DST rule. For start and end times, a guess
        // could make a duration wrong by an hour.
        let planned = matches!(column, Column::ScheduledAt | Column::Deadline);
        let reading = times::parse(cell, zone, self.conventions.dates.decide(None));
        let cause = match reading.map_err(|cause| self.reject(column, cause))? {
            ParsedTime::Exact(time) => return Ok(Some(time)),
            ParsedTime::Day(time) if matches!(column, Column::ScheduledAt) => {
                return Ok(Some(time));
            }
            ParsedTime::Skipped(time) | ParsedTime::Repeated(time, _) if planned => {
                self.report.note(NoteKind::ClockChange, self.location, || {
                    let (cell, time) = (quoted(cell), time.rfc3339(zone));
                    format!("{cell} falls in a clock change in {}; read as {time}", zone_name())
                });
                return Ok(Some(time));
            }
            ParsedTime::Day(_) => "has no time of day".to_owned(),
            ParsedTime::Skipped(_) => {
                format!(
                    "does not exist in {}, where the clocks skip it; add its offset",
                    zone_name()
                )
            }
            ParsedTime::Repeated(first, second) => format!(
                "happens twice in {}; write {} or {}",
                zone_name(),
                first.rfc3339(zone),
                second.rfc3339(zone),
            ),
        };
        Err(self.reject(column, format!("{} {cause}", quoted(cell))))
    }

    fn attempt_number(&mut self) -> Result<u32, Reported> {
        let is_valid =
            |value: f64| value.fract() == 0.0 && (1.0..=u32::MAX.into()).contains(&value);
        let number = self.number(Column::Attempt, is_valid, "a whole number from 1")?;
        Ok(number.map_or(1, |number| number as u32))
    }

    fn duration(&mut self) -> Result<Option<Millis>, Reported> {
        let is_valid = |value: f64| value.is_finite() && value >= 0.0;
        let seconds =
            self.number(Column::Duration, is_valid, "a finite number of seconds from 0")?;
        Ok(seconds.map(Millis::from_seconds))
    }

    fn number(
        &mut self,
        column: Column,
        is_valid: fn(f64) -> bool,
        expected: &str,
    ) -> Result<Option<f64>, Reported> {
        let Some(cell) = self.non_empty(column).map(str::trim) else { return Ok(None) };
        match self.parse_number(cell) {
            Ok(number) if is_valid(number) => Ok(Some(number)),
            Err(cause) if number::looks_numeric(cell) => Err(self.reject(column, cause)),
            _ => Err(self.reject(column, format!("{} is not {expected}", quoted(cell)))),
        }
    }

    fn state(&mut self) -> Result<Option<State>, Reported> {
        let Some(cell) = self.non_empty(Column::Status).map(str::trim) else { return Ok(None) };
        let known = FINAL.iter().map(|&status| (status.word(), State::Ended(status)));
        let known = known.chain([(RUNNING, State::Running)]);
        let mut spellings =
            known.clone().chain([("canceled", State::Ended(AttemptStatus::Cancelled))]);
        if let Some((_, state)) = spellings.find(|(name, _)| cell.eq_ignore_ascii_case(name)) {
            return Ok(Some(state));
        }
        let typed = cell.chars().take(32).collect::<String>().to_lowercase();
        let names: Vec<_> = known.map(|(name, _)| name).collect();
        let similarity = |name: &str| strsim::sorensen_dice(&typed, name);
        let nearest =
            names.iter().max_by(|one, other| similarity(one).total_cmp(&similarity(other)));
        let hint = nearest.filter(|name| similarity(name) >= 0.3);
        let hint = hint.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
        let cause = format!("{} is not one of {}{hint}", quoted(cell), names.join(", "));
        Err(self.reject(Column::Status, cause))
    }

    fn features(&mut self) -> Result<Vec<(String, FeatureValue)>, Reported> {
        let mut features = Vec::new();
        let mut outcome = Ok(());
        for (position, name) in &self.header.features {
            let Some(&cell) = self.cells.get(*position) else { break };
            match self.feature_value(cell) {
                Ok(value) => features.extend(value.map(|value| (name.clone(), value))),
                Err(cause) => {
                    let column = format!("{FEATURE_PREFIX}{name}");
                    let cause = cause + ", or put ' in front if it is a category";
                    self.report.problem(Problem::in_column(self.location, &column, cause));
                    outcome = Err(Reported);
                }
            }
        }
        outcome.map(|()| features)
    }

    fn feature_value(&mut self, cell: &str) -> Result<Option<FeatureValue>, String> {
        if text::is_empty(cell) {
            Ok(None)
        } else if number::looks_numeric(cell.trim()) {
            let number = self.parse_number(cell.trim())?;
            // Data frames write a missing number as NaN.
            Ok((!number.is_nan()).then_some(FeatureValue::Number(number)))
        } else {
            Ok(Some(FeatureValue::Category(CellKind::Category.decode(cell).into())))
        }
    }

    fn parse_number(&self, cell: &str) -> Result<f64, String> {
        let presumed = DecimalMark::default_for(cell, self.delimiter);
        number::parse(cell, self.conventions.numbers.decide(presumed))
    }

    fn non_empty(&self, column: Column) -> Option<&'a str> {
        Some(self.header.cell(self.cells, column)).filter(|cell| !text::is_empty(cell))
    }

    fn reject(&mut self, column: Column, cause: impl Into<String>) -> Reported {
        self.report.problem(Problem::in_column(self.location, self.header.name(column), cause));
        Reported
    }
}
