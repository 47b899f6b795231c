//! Elasticsearch and OpenSearch: reads by scrolling, and writes in bulk.

mod bulk;
mod indexes;
mod reader;
mod scroll;
mod stale;
mod writer;

use jiff::tz::TimeZone;
use landfall_connections::Target;
use landfall_spec::transfer::Sink;

use self::stale::count_documents;
use self::writer::IndexWriter;
use crate::connectivity::check_http;
use crate::connector::{Connector, Reachability, ReadRequest, WriteRequest};
use crate::pipeline::{OpenSource, SinkWriter};
use crate::{JobContext, JobFuture};

pub struct Elasticsearch;

impl Connector for Elasticsearch {
    fn read<'a>(&'static self, request: ReadRequest<'a>) -> JobFuture<'a, OpenSource<'a>> {
        Box::pin(reader::read(request.source, request.sender))
    }

    fn write<'a>(&self, request: WriteRequest<'a>) -> JobFuture<'a, Box<dyn SinkWriter<'a> + 'a>> {
        Box::pin(async move { Ok(Box::new(IndexWriter::open(request).await?) as _) })
    }

    fn has_rows<'a>(
        &'static self,
        _: &'a JobContext,
        sink: &'a Sink,
        _: &'a TimeZone,
    ) -> JobFuture<'a, bool> {
        Box::pin(async move { Ok(count_documents(sink).await? > 0) })
    }

    fn check<'a>(&self, target: &'a Target) -> Reachability<'a> {
        Box::pin(check_http(target, "/"))
    }

    fn writes_are_immediate(&self) -> bool {
        true
    }
}
