//! Users' SQL: how it is divided into statements, what it names, and whether that is there.

mod inspection;
mod outline;
mod statement;
mod tokens;

pub(crate) use landfall_sync::database::{
    Dialect, Kind, Purpose, Session, Statement, Step, explain,
};
pub(crate) use landfall_sync::{Cell, Target};

pub use self::inspection::{Denial, Inspection, Interrupted, Lack};
pub(crate) use self::outline::Outline;
pub(crate) use self::statement::{condition, query, statements};
