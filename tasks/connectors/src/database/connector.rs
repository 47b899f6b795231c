//! Implements [`Connector`] for every database.

use jiff::tz::TimeZone;
use landfall_spec::transfer::Sink;

use super::{Database, TableWriter};
use crate::connector::{Connector, ReadRequest};
use crate::pipeline::OpenSource;
use crate::{JobContext, JobFuture};

impl<D: Database> Connector for D {
    fn read<'a>(&'static self, request: ReadRequest<'a>) -> JobFuture<'a, OpenSource<'a>> {
        Box::pin(super::reader::open(self, request))
    }

    fn has_rows<'a>(
        &'static self,
        context: &'a JobContext,
        sink: &'a Sink,
        zone: &'a TimeZone,
    ) -> JobFuture<'a, bool> {
        Box::pin(async move {
            let mut writer = TableWriter::open(self, context, sink).await?;
            if !writer.has_table() {
                writer.close().await;
                return Ok(false);
            }
            let zone = writer.localize_scope(zone)?;
            let found = writer.has_rows_in(&zone).await;
            writer.close().await;
            found
        })
    }

    fn database(&'static self) -> Option<&'static dyn Database> {
        Some(self)
    }
}
