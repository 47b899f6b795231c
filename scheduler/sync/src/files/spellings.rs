//! Rewrites a CSV file's dates and numbers in the standard way, where the sink's column is of
//! dates or numbers. Text that goes to a column of text stays as it was typed.

use landfall_csv::{Convention, DateOrder, DecimalMark, Evidence, Reading, standard_time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Layout;
use crate::{Cell, Column, Row, Type};

/// Which comes first in a date such as `01/02/2026`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileDateOrder {
    DayFirst,
    MonthFirst,
}

/// What stands before a number's fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileDecimalMark {
    Point,
    Comma,
}

pub struct Spellings {
    columns: Vec<(String, Content)>,
    delimiter: u8,
    /// What the user has said.
    order: Option<DateOrder>,
    mark: Option<DecimalMark>,
    /// Whether every row has been observed.
    pub is_surveyed: bool,
}

enum Content {
    Dates(Evidence<DateOrder>),
    Times,
    Numbers(Evidence<DecimalMark>),
    Other,
}

impl Spellings {
    pub fn new(sink: &[Column], layout: &Layout, delimiter: u8) -> Self {
        let content = |column: &Column| {
            let in_sqlite =
                Type::of_sqlite_date(&column.declared).filter(|_| column.kind == Type::Any);
            match in_sqlite.unwrap_or(column.kind) {
                Type::Date | Type::DateTime(_) | Type::Instant(_) => Content::Dates(Evidence::None),
                Type::Time(_) => Content::Times,
                kind if kind.is_number() || column.type_name == "money" => {
                    Content::Numbers(Evidence::None)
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
            is_surveyed: false,
        }
    }

    /// Whether the row has a value that only the rest of its column can explain.
    pub fn needs_survey(&self, row: &Row) -> bool {
        let is_ambiguous =
            |(cell, (_, content)): (&Cell, &(String, Content))| match (text(cell), content) {
                (Some(text), Content::Dates(_))
                    if self.order.is_none() && !is_standard_date(text) =>
                {
                    matches!(DateOrder::read(text), Reading::Either(..))
                }
                (Some(text), Content::Numbers(_)) if self.mark.is_none() => {
                    matches!(DecimalMark::read(text), Reading::Either(..))
                }
                _ => false,
            };
        !self.is_surveyed && row.iter().zip(&self.columns).any(is_ambiguous)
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

    /// What is no date or number at all is left for the sink's column to refuse. An error is the
    /// words to follow a line's number.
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
                    let shown = evidence.decide(DecimalMark::presumed(text, self.delimiter));
                    standardize(text, self.mark, shown, "decimal_mark", "`point` or `comma`")
                }
                Content::Times => Ok(standard_time(text)),
                Content::Other => continue,
            };
            let fault = |why| format!("has {text:?} in column `{name}`, which {why}");
            if let Some(standard) = standard.map_err(fault)?.or(is_padded.then(|| text.to_owned()))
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

/// The new spelling, if the text needs one. The user has `stated` the convention under `key`, or
/// else the column has `shown` it.
fn standardize<C: Convention>(
    text: &str,
    stated: Option<C>,
    shown: Option<C>,
    key: &str,
    choices: &str,
) -> Result<Option<String>, String> {
    let standard = match C::read(text) {
        Reading::Invalid => return Ok(None),
        Reading::Only(convention, _) if stated.is_some_and(|stated| stated != convention) => {
            return Err(format!("is not written as `{key}` says"));
        }
        Reading::Same(standard) | Reading::Only(_, standard) => standard,
        Reading::Either(one, other) => stated
            .or(shown)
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
