//! Users' SQL: splitting it into statements, finding the tables it uses, and checking that they
//! exist.

mod inspection;
mod literals;
mod outline;
mod script;
mod statement;
mod tokens;

pub(crate) use landfall_connectors::database::{
    Dialect, QueryEvent, Session, SessionPurpose, Statement, StatementKind, error_message,
};
pub(crate) use landfall_connectors::{Cell, Target};

pub use self::inspection::{DatabaseInspector, InspectionError, MissingObject, SessionLost};
pub(crate) use self::outline::{Outline, first_word};
pub(crate) use self::statement::{condition, query, sample_statements, statements};
