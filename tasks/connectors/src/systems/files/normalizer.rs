//! Normalises CSV values for date and number columns. Text columns are unchanged.

use landfall_csv::{
    Convention, ConventionEvidence, DateOrder, DecimalMark, Interpretation, standard_time,
};
use landfall_spec::transfer::{FileDateOrder, FileDecimalMark, FileLayout};

use crate::{Cell, Column, ColumnType, Result, Row};

pub struct ValueNormalizer {
    columns: Vec<(String, Content)>,
    delimiter: u8,
    /// The configured conventions.
    order: Option<DateOrder>,
    mark: Option<DecimalMark>,
    /// Whether every row has been observed.
    pub is_scanned: bool,
}

enum Content {
    Dates(ConventionEvidence<DateOrder>),
    Times,
    Numbers(ConventionEvidence<DecimalMark>),
    Other,
}

impl ValueNormalizer {
    pub fn new(sink: &[Column], layout: &FileLayout, delimiter: u8) -> Self {
        let content = |column: &Column| {
            let in_sqlite = ColumnType::of_sqlite_date(&column.declared)
                .filter(|_| column.kind == ColumnType::Any);
            match in_sqlite.unwrap_or(column.kind) {
                ColumnType::Date | ColumnType::DateTime(_) | ColumnType::Instant(_) => {
                    Content::Dates(ConventionEvidence::None)
                }
                ColumnType::Time(_) => Content::Times,
                kind if kind.is_number() || column.type_name == "money" => {
                    Content::Numbers(ConventionEvidence::None)
                }
                _ => Content::Other,
            }
        };
        Self {
            columns: sink.iter().map(|column| (column.name.clone(), content(column))).collect(),
            delimiter,
            order: layout.date_order.map(|order| match order {
                FileDateOrder::DayFirst => DateOrder::DayFirst,
                FileDateOrder::MonthFirst => DateOrder::MonthFirst,
            }),
            mark: layout.decimal_mark.map(|mark| match mark {
                FileDecimalMark::Point => DecimalMark::Point,
                FileDecimalMark::Comma => DecimalMark::Comma,
            }),
            is_scanned: false,
        }
    }

    /// Whether the row has an ambiguous value that needs evidence from the whole column.
    pub fn needs_full_scan(&self, row: &Row) -> bool {
        let is_ambiguous =
            |(cell, (_, content)): (&Cell, &(String, Content))| match (text(cell), content) {
                (Some(text), Content::Dates(_))
                    if self.order.is_none() && !is_standard_date(text) =>
                {
                    matches!(DateOrder::read(text), Interpretation::Ambiguous(..))
                }
                (Some(text), Content::Numbers(_)) if self.mark.is_none() => {
                    matches!(DecimalMark::read(text), Interpretation::Ambiguous(..))
                }
                _ => false,
            };
        !self.is_scanned && row.iter().zip(&self.columns).any(is_ambiguous)
    }

    pub fn observe<'a>(&mut self, cells: impl Iterator<Item = &'a Cell>) {
        for (cell, (_, content)) in cells.zip(&mut self.columns) {
            match (text(cell), content) {
                (Some(text), Content::Dates(evidence)) if !is_standard_date(text) => {
                    evidence.observe(text);
                }
                (Some(text), Content::Numbers(evidence)) => {
                    evidence.observe(text);
                }
                _ => {}
            }
        }
    }

    /// Normalises a row. Unparsable values are left for the sink to reject. An error is a phrase to
    /// put after the line number.
    pub fn standardize(&self, row: &mut Row) -> Result<(), String> {
        for (cell, (name, content)) in row.iter_mut().zip(&self.columns) {
            let Some(text) = text(cell) else { continue };
            let is_padded = matches!(&*cell, Cell::Text(whole) if whole.len() != text.len());
            let standard = match content {
                Content::Dates(_) if is_standard_date(text) => Ok(None),
                Content::Dates(evidence) => standardize(
                    text,
                    self.order,
                    evidence.decide(None),
                    "date_order",
                    "`day_first` or `month_first`",
                ),
                Content::Numbers(evidence) => {
                    let inferred = evidence.decide(DecimalMark::default_for(text, self.delimiter));
                    standardize(text, self.mark, inferred, "decimal_mark", "`point` or `comma`")
                }
                Content::Times => Ok(standard_time(text)),
                Content::Other => continue,
            };
            let problem = |why| format!("has {text:?} in column `{name}`, which {why}");
            if let Some(standard) =
                standard.map_err(problem)?.or(is_padded.then(|| text.to_owned()))
            {
                *cell = Cell::Text(standard);
            }
        }
        Ok(())
    }
}

fn text(cell: &Cell) -> Option<&str> {
    if let Cell::Text(text) = cell { Some(text.trim()) } else { None }
}

/// `2026-03-01`, alone or with a time to the second. A `T` is standard only with an offset.
fn is_standard_date(text: &str) -> bool {
    match text.as_bytes() {
        [b'0'..=b'9', _, _, b'0'..=b'9', b'-', _, _, b'-', _, _, time @ ..] => match time {
            [] => true,
            [mark @ (b' ' | b'T'), _, _, b':', _, _, b':', _, _, rest @ ..] => {
                let has_offset = rest.iter().any(|byte| b"Z+-".contains(byte));
                rest.iter().all(|byte| b"0123456789.:Z+-".contains(byte))
                    && (*mark == b' ' || has_offset)
            }
            _ => false,
        },
        _ => false,
    }
}

/// Returns the normalised text if it differs. `configured` (from `key`) overrides `inferred`.
fn standardize<C: Convention>(
    text: &str,
    configured: Option<C>,
    inferred: Option<C>,
    key: &str,
    choices: &str,
) -> Result<Option<String>, String> {
    let standard = match C::read(text) {
        Interpretation::Invalid => return Ok(None),
        Interpretation::Only(convention, _)
            if configured.is_some_and(|configured| configured != convention) =>
        {
            return Err(format!("is not written as `{key}` says"));
        }
        Interpretation::Same(standard) | Interpretation::Only(_, standard) => standard,
        Interpretation::Ambiguous(one, other) => configured
            .or(inferred)
            .and_then(|convention| convention.standardize(text))
            .ok_or_else(|| {
                format!(
                    "is ambiguous: the column does not show whether it is {one} or {other}, so set \
                     `{key}` to {choices}"
                )
            })?,
    };
    Ok((standard != text).then(|| standard.into_owned()))
}
