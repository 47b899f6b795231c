//! A writer's end of the pipeline.

use futures_util::future::LocalBoxFuture;

use super::bad_rows::BadRows;
use crate::row::ValueRules;
use crate::{Column, JobFuture, Row};

/// An open sink. Where the store allows, nothing is visible before `commit`.
pub trait SinkWriter<'a> {
    /// Returns the sink column for each incoming column.
    fn columns(&self) -> &[Column];

    fn value_rules(&self) -> ValueRules {
        ValueRules::PLAIN
    }

    /// The values already have the types of `columns`.
    fn write<'b>(&'b mut self, rows: Vec<Row>, bad: &'b mut BadRows) -> JobFuture<'b, ()>;

    fn commit(self: Box<Self>) -> JobFuture<'a, ()>;

    /// Cleans up after a failed copy.
    fn abort(self: Box<Self>) -> LocalBoxFuture<'a, ()> {
        Box::pin(async {})
    }
}
