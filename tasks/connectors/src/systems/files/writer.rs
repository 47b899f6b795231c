//! Writes one file atomically.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::future::LocalBoxFuture;
use landfall_spec::transfer::{FileLayout, Format, Sink};

use super::csv;
use super::parquet_writer::{self, ParquetWriter};
use super::store::{FileStore, Upload};
use super::text_file::is_compressed;
use crate::connector::WriteRequest;
use crate::pipeline::{BadRows, SinkWriter};
use crate::row::column_index;
use crate::row::json::write_object;
use crate::{Cell, Column, ColumnType, JobFuture, Result, Row};

pub struct FileWriter<'a> {
    sink: &'a Sink,
    columns: Vec<Column>,
    encoder: Encoder,
    upload: Upload,
}

enum Encoder {
    Csv { delimiter: u8 },
    JsonLines,
    Parquet(Box<ParquetWriter>),
}

impl<'a> FileWriter<'a> {
    pub async fn open(request: WriteRequest<'a>) -> Result<Self> {
        let WriteRequest { sink, columns: given, identity, .. } = request;
        let Sink { layout, name, .. } = sink;
        let format = layout.format_of(name)?;
        let kind = |kind| match format {
            Format::Parquet => parquet_writer::stored_as(kind),
            Format::Jsonl if kind == ColumnType::Json => kind,
            _ => ColumnType::Any,
        };
        let mut columns: Vec<_> =
            given.iter().map(|column| Column::new(&column.name, kind(column.kind))).collect();
        for (name, declared) in &layout.types {
            let column = &mut columns[column_index(name, given, "the source")?];
            column.kind = parquet_writer::stored_as(FileLayout::kind(declared)?);
            column.declared.clone_from(declared);
        }
        let default_delimiter = if name.to_lowercase().contains(".tsv") { b'\t' } else { b',' };
        let encoder = match format {
            Format::Csv => {
                Encoder::Csv { delimiter: layout.delimiter()?.unwrap_or(default_delimiter) }
            }
            Format::Jsonl => Encoder::JsonLines,
            Format::Parquet => Encoder::Parquet(Box::new(ParquetWriter::new(&columns)?)),
        };
        let upload = FileStore::open(&sink.target)?.create(name, &identity.token()).await?;
        let mut this = Self { sink, columns, encoder, upload };
        let mut header = Vec::new();
        if format == Format::Csv && !layout.lacks_header {
            header.push(given.iter().map(|column| Cell::from(&*column.name)).collect());
        }
        this.append(header).await?;
        Ok(this)
    }

    async fn append(&mut self, rows: Vec<Row>) -> Result<()> {
        let mut out = Vec::new();
        let null = self.sink.layout.null_text.as_deref().unwrap_or_default();
        match &mut self.encoder {
            Encoder::Parquet(writer) => return self.upload.write(writer.add(rows)?).await,
            Encoder::Csv { delimiter } => rows.into_iter().for_each(|row| {
                csv::write_record(
                    &mut out,
                    row.into_iter().map(Cell::into_file_text),
                    *delimiter,
                    null,
                );
            }),
            Encoder::JsonLines => rows.into_iter().for_each(|row| {
                write_object(&mut out, &self.columns, row);
                out.push(b'\n');
            }),
        }
        if is_compressed(&self.sink.name) {
            // Concatenated gzip members form a valid gzip file.
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            out = gzip
                .write_all(&out)
                .and_then(|()| gzip.finish())
                .map_err(|error| error.to_string())?;
        }
        self.upload.write(out).await
    }
}

impl<'a> SinkWriter<'a> for FileWriter<'a> {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn write<'b>(&'b mut self, mut rows: Vec<Row>, bad: &'b mut BadRows) -> JobFuture<'b, ()> {
        Box::pin(async move {
            if matches!(self.encoder, Encoder::Csv { .. }) && self.sink.layout.null_text.is_none() {
                for row in rows.extract_if(.., |row| row[..] == [Cell::Null]) {
                    let name = &self.columns[0].name;
                    let reason = format!(
                        "a NULL in the only column, `{name}`, would be a blank line: set `null_text`"
                    );
                    bad.reject(&self.columns, &row, reason)?;
                }
            }
            self.append(rows).await
        })
    }

    fn commit(mut self: Box<Self>) -> JobFuture<'a, ()> {
        Box::pin(async move {
            if let Encoder::Parquet(writer) = self.encoder {
                self.upload.write(writer.finish()?).await?;
            }
            self.upload.finish().await
        })
    }

    fn abort(self: Box<Self>) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            self.upload.abandon().await;
        })
    }
}
