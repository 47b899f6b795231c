//! Per-sink value rules that column types do not express.

use crate::{Cell, Column, ColumnType, Result};

/// The converted value, `None` if the value needs no change, or the reason for rejecting it.
pub type Conversion = Result<Option<Cell>, &'static str>;
/// The reason for rejecting a value, if there is one.
pub type Checked = Result<(), &'static str>;

pub const OUT_OF_RANGE: &str = "it is out of range";
pub const ROUNDED: &str = "it would be rounded";
pub const TOO_PRECISE: &str = "its fraction of a second would be rounded";

#[derive(Clone, Copy)]
pub struct ValueRules {
    /// Rejects a converted value that the sink would alter. Takes the source and sink columns.
    pub check: fn(&Cell, &Column, &Column) -> Checked,
    /// Whether a column of this type accepts the given `NaN`, `Infinity` or `-Infinity`.
    pub takes_non_finite: fn(ColumnType, &str) -> bool,
    /// The largest value of a float column.
    pub max_float: f64,
    /// The error for a NUL character in text, if the sink rejects it.
    pub nul_error: Option<&'static str>,
    /// Whether any column can hold a value of any type.
    pub is_dynamically_typed: bool,
    /// Whether values of database-specific types must be sent as text.
    pub native_types_are_text: bool,
    /// Whether bits are written as binary digits, and not as a number.
    pub has_bit_strings: bool,
    /// Whether a time may be negative, or longer than a day.
    pub has_durations: bool,
    /// Whether `24:00:00` is a time.
    pub has_end_of_day: bool,
    /// Whether a date's year, month or day may be zero.
    pub has_zero_dates: bool,
    /// Whether `infinity` and BC dates are valid.
    pub has_unbounded_dates: bool,
}

impl ValueRules {
    pub const PLAIN: Self = Self {
        check: |_, _, _| Ok(()),
        takes_non_finite: |kind, _| matches!(kind, ColumnType::Float | ColumnType::Double),
        max_float: f64::MAX,
        nul_error: None,
        is_dynamically_typed: false,
        native_types_are_text: false,
        has_bit_strings: false,
        has_durations: false,
        has_end_of_day: false,
        has_zero_dates: false,
        has_unbounded_dates: false,
    };
}

pub fn reject_if(is_rejected: bool, reason: &'static str) -> Checked {
    if is_rejected { Err(reason) } else { Ok(()) }
}
