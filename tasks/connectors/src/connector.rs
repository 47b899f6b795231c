//! The interface of every system that rows are copied from or to.

use futures_util::future::LocalBoxFuture;
use jiff::tz::TimeZone;
use landfall_connections::Target;
use landfall_spec::transfer::{JobIdentity, Sink, Source};

use crate::connectivity::check_tcp;
use crate::database::Database;
use crate::incremental::IncrementalWindow;
use crate::pipeline::{OpenSource, RowSender, SinkWriter};
use crate::{Column, InspectionError, JobContext, JobFuture, Result};

pub trait Connector {
    fn read<'a>(&'static self, request: ReadRequest<'a>) -> JobFuture<'a, OpenSource<'a>>;

    /// Opens a sink. Databases are written through [`Self::database`] instead.
    fn write<'a>(&self, request: WriteRequest<'a>) -> JobFuture<'a, Box<dyn SinkWriter<'a> + 'a>> {
        Box::pin(async move { Err(format!("`{}` cannot be written", request.sink.target.name)) })
    }

    /// Whether a sink has rows that a `replace` would remove. Times in its `where` use `zone`.
    fn has_rows<'a>(
        &'static self,
        context: &'a JobContext,
        sink: &'a Sink,
        zone: &'a TimeZone,
    ) -> JobFuture<'a, bool>;

    /// Checks that the system is reachable and accepts the login. Changes nothing.
    fn check<'a>(&self, target: &'a Target) -> Reachability<'a> {
        Box::pin(check_tcp(target))
    }

    /// Returns the SQL interface, if the system is a database.
    fn database(&'static self) -> Option<&'static dyn Database> {
        None
    }

    /// Whether rows are visible as soon as they are written, so data checks must run before that.
    fn writes_are_immediate(&self) -> bool {
        false
    }

    /// Whether a full refresh can remove existing rows.
    fn can_replace(&self) -> bool {
        true
    }
}

pub type Reachability<'a> = LocalBoxFuture<'a, Result<(), InspectionError>>;

pub struct ReadRequest<'a> {
    pub context: &'a JobContext,
    pub source: &'a Source,
    /// Set for an incremental copy.
    pub window: Option<&'a IncrementalWindow>,
    /// The zone in which the user's `query` or `where` is evaluated.
    pub zone: TimeZone,
    pub sender: RowSender,
}

pub struct WriteRequest<'a> {
    pub context: &'a JobContext,
    pub sink: &'a Sink,
    /// The columns of the rows to write.
    pub columns: &'a [Column],
    pub identity: &'a JobIdentity,
}
