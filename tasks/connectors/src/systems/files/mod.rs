//! CSV, JSON Lines and Parquet files, on this machine, on S3 or on WebHDFS.

mod csv;
mod json_lines;
mod normalizer;
mod parquet_reader;
mod parquet_writer;
mod reader;
mod records;
mod store;
mod text_file;
mod writer;

use jiff::tz::TimeZone;
use landfall_connections::Target;
use landfall_spec::transfer::{FileLayout, Format, Sink, Source};

pub use self::csv::write_record as write_csv_record;
pub use self::parquet_writer::ParquetWriter;
pub use self::store::{FileStore, Upload};
use self::writer::FileWriter;
use crate::connector::{Connector, Reachability, ReadRequest, WriteRequest};
use crate::pipeline::{OpenSource, Pipeline, SinkWriter};
use crate::{InspectionError, JobContext, JobFuture, Result};

pub struct Files;

impl Connector for Files {
    fn read<'a>(&'static self, request: ReadRequest<'a>) -> JobFuture<'a, OpenSource<'a>> {
        Box::pin(reader::read(request.source, request.sender))
    }

    fn write<'a>(&self, request: WriteRequest<'a>) -> JobFuture<'a, Box<dyn SinkWriter<'a> + 'a>> {
        Box::pin(async move { Ok(Box::new(FileWriter::open(request).await?) as _) })
    }

    fn has_rows<'a>(
        &'static self,
        context: &'a JobContext,
        sink: &'a Sink,
        _: &'a TimeZone,
    ) -> JobFuture<'a, bool> {
        Box::pin(file_has_rows(context, sink))
    }

    fn check<'a>(&self, target: &'a Target) -> Reachability<'a> {
        Box::pin(async move {
            match FileStore::open(target)
                .map_err(InspectionError::Unreachable)?
                .check_access()
                .await
            {
                // A user with write access may lack permission to list.
                Err(InspectionError::LoginRefused(message)) if message.contains("AccessDenied") => {
                    Ok(())
                }
                reached => reached,
            }
        })
    }
}

async fn file_has_rows(context: &JobContext, sink: &Sink) -> Result<bool> {
    let folder = FileStore::open(&sink.target)?;
    if !folder.find(&sink.name).await?.iter().any(|path| path == sink.name.trim()) {
        return Ok(false);
    }
    let size = folder.fetch(&sink.name).await?.metadata().map_err(|error| error.to_string())?.len();
    // Without a header, any line counts as a row, even an unreadable one.
    let FileLayout { lacks_header, .. } = sink.layout;
    let is_bare = lacks_header || sink.layout.format_of(&sink.name)? == Format::Jsonl;
    let source = Source {
        targets: vec![sink.target.clone()],
        name: sink.name.clone(),
        columns: Vec::from_iter(is_bare.then(|| "any".to_owned())),
        layout: sink.layout.clone(),
        ..Source::default()
    };
    Ok(match Pipeline::of(&Files, context, &source).await {
        Ok(pipeline) => size > 0 && pipeline.has_rows().await,
        Err(_) => size > 0,
    })
}
