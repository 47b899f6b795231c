//! What a sink can hold beyond what its column types say.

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
    /// Rejects a value of the right type that the sink would still alter. It gets the converted
    /// value, the source's column and the sink's.
    pub check: fn(&Cell, &Column, &Column) -> Checked,
    /// Whether a column of this type takes this `NaN`, `Infinity` or `-Infinity`.
    pub takes_non_finite: fn(ColumnType, &str) -> bool,
    /// The largest number that a column of floats takes.
    pub max_float: f64,
    /// Why text cannot hold a NUL character, if it cannot.
    pub nul_error: Option<&'static str>,
    /// Whether any column can hold a value of any type.
    pub is_dynamically_typed: bool,
    /// Whether values of the sink's own types must be sent as text.
    pub own_types_are_text: bool,
    /// Whether bits are written as binary digits, and not as a number.
    pub has_bit_strings: bool,
    /// Whether a time may be negative, or longer than a day.
    pub has_durations: bool,
    /// Whether `24:00:00` is a time.
    pub has_end_of_day: bool,
    /// Whether a date's year, month or day may be zero.
    pub has_zero_dates: bool,
    /// Whether there are dates such as `infinity`, and those BC.
    pub has_unbounded_dates: bool,
}

impl ValueRules {
    pub const PLAIN: Self = Self {
        check: |_, _, _| Ok(()),
        takes_non_finite: |kind, _| matches!(kind, ColumnType::Float | ColumnType::Double),
        max_float: f64::MAX,
        nul_error: None,
        is_dynamically_typed: false,
        own_types_are_text: false,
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
