//! Users' SQL: how it is divided into statements, what it names, and whether that is there.

mod inspection;
mod literals;
mod outline;
mod script;
mod statement;
mod tokens;

pub(crate) use landfall_sync::database::{
    Dialect, Kind, Purpose, Session, Statement, Step, explain,
};
pub(crate) use landfall_sync::{Cell, Target};

pub use self::inspection::{Denial, Inspection, Interrupted, Lack};
pub(crate) use self::outline::{Outline, first_word};
pub(crate) use self::statement::{condition, query, sample_statements, statements};
