//! The stream of rows between any reader and any writer.

mod bad_rows;
mod rows;
mod sender;
mod writer;

pub use self::bad_rows::BadRow;
pub(crate) use self::bad_rows::BadRows;
pub use self::rows::JobSummary;
pub(crate) use self::rows::Pipeline;
pub(crate) use self::sender::{OpenSource, RowSender};
pub(crate) use self::writer::SinkWriter;
