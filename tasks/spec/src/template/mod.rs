//! Templates. They render to pieces, so that each task type can keep values apart from its code.

mod comparisons;
mod dates;
mod dry_run;
mod engine;
mod error;
mod piece;
mod positions;
mod values;

pub(crate) use self::comparisons::number;
pub(crate) use self::dates::local_time;
pub(crate) use self::dry_run::SampleScope;
pub(crate) use self::engine::{
    ENGINE, MAX_TEMPLATE_BYTES, TOO_LONG, branches_by_run, evaluate, is_dated, is_plain, render,
};
pub(crate) use self::error::TemplateError;
pub(crate) use self::piece::{Identifier, Piece, json_text};
pub(crate) use self::positions::source_line;
pub(crate) use self::values::RunValues;
