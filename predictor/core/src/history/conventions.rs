//! Detects a file's date order and decimal mark from its cells.

use landfall_csv::{ConventionEvidence, DateOrder, DecimalMark};

use super::header::{Column, Header};
use super::report::{Location, Problem, Report, quoted};

const TIMES: [Column; 4] =
    [Column::ScheduledAt, Column::StartedAt, Column::EndedAt, Column::Deadline];

#[derive(Default)]
pub(super) struct Conventions {
    pub dates: ConventionEvidence<DateOrder>,
    pub numbers: ConventionEvidence<DecimalMark>,
    /// The first cell of each kind that depends on the convention, and its line.
    ambiguous_date: Option<(u32, String)>,
    ambiguous_number: Option<(u32, String)>,
    /// Whether a decimal point was assumed before any cell showed the decimal mark.
    has_presumed_point: bool,
}

impl Conventions {
    pub fn observe(&mut self, header: &Header, cells: &[&str], line: u32, delimiter: u8) {
        for cell in TIMES.map(|column| header.cell(cells, column).trim()) {
            let is_standard =
                cell.is_empty() || cell.as_bytes().get(4) == Some(&b'-') && cell.starts_with("20");
            if !is_standard && self.dates.observe(cell) {
                self.ambiguous_date.get_or_insert_with(|| (line, cell.to_owned()));
            }
        }
        let features = header.features.iter().filter_map(|(position, _)| cells.get(*position));
        let numbers =
            [Column::Duration, Column::RowsWritten].map(|column| header.cell(cells, column));
        for cell in features.chain(&numbers).map(|cell| cell.trim()) {
            if self.numbers.observe(cell) {
                self.ambiguous_number.get_or_insert_with(|| (line, cell.to_owned()));
                // Do not buffer a clean file while waiting for evidence that may never come.
                self.has_presumed_point |= self.numbers == ConventionEvidence::None
                    && delimiter == b','
                    && cell.contains('.');
            }
        }
    }

    /// Returns whether an ambiguous cell still needs a later cell to show the convention.
    pub fn is_undecided(&self) -> bool {
        self.ambiguous_date.is_some() && self.dates == ConventionEvidence::None
            || self.ambiguous_number.is_some()
                && self.numbers == ConventionEvidence::None
                && !self.has_presumed_point
    }

    /// Reports an ambiguous cell if the file mixes conventions.
    pub fn report_conflicts(self, report: &mut Report) {
        let is_contradicted = self.numbers == ConventionEvidence::Mixed
            || self.has_presumed_point
                && self.numbers == ConventionEvidence::For(DecimalMark::Comma);
        for (cell, conventions) in [
            (
                self.ambiguous_date.filter(|_| self.dates == ConventionEvidence::Mixed),
                "orders of day and month",
            ),
            (self.ambiguous_number.filter(|_| is_contradicted), "decimal marks"),
        ] {
            if let Some((line, cell)) = cell {
                let cause = format!(
                    "{} is ambiguous, as the file has both {conventions}; use one",
                    quoted(&cell)
                );
                report.problem(Problem::at(Location::Line(line), cause));
            }
        }
    }
}
