//! Hive and other HiveServer2-compatible systems, through beeline.

mod beeline;
mod reader;
mod writer;

use jiff::tz::TimeZone;
use landfall_spec::sql::Dialect;
use landfall_spec::sql::hive::partition_conditions;
use landfall_spec::transfer::Sink;

pub use self::beeline::Beeline;
pub use self::writer::HiveWriter;
use crate::connector::{Connector, ReadRequest, WriteRequest};
use crate::pipeline::{OpenSource, SinkWriter};
use crate::{JobContext, JobFuture};

pub struct Hive;

impl Connector for Hive {
    fn read<'a>(&'static self, request: ReadRequest<'a>) -> JobFuture<'a, OpenSource<'a>> {
        Box::pin(reader::open(request))
    }

    fn write<'a>(&self, request: WriteRequest<'a>) -> JobFuture<'a, Box<dyn SinkWriter<'a> + 'a>> {
        Box::pin(async move { Ok(Box::new(HiveWriter::open(request, "").await?) as _) })
    }

    fn has_rows<'a>(
        &'static self,
        context: &'a JobContext,
        sink: &'a Sink,
        _: &'a TimeZone,
    ) -> JobFuture<'a, bool> {
        Box::pin(async move {
            let mut conditions = partition_conditions(&sink.partition);
            conditions.extend(sink.filter.iter().map(|filter| format!("({})", filter.sql)));
            conditions.push("true".to_owned());
            let (table, conditions) = (Dialect::Hive.table(&sink.name), conditions.join(" AND "));
            let mut beeline = Beeline::connect(context, &sink.target).await?;
            let query = format!("SELECT 1 AS found FROM {table} WHERE {conditions} LIMIT 1");
            let found = beeline.lines(&query).await?;
            beeline.close().await;
            Ok(!found.is_empty())
        })
    }
}
