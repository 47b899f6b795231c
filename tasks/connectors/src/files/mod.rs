//! CSV, JSON Lines and Parquet files, on this machine, on S3 or on WebHDFS.

mod csv;
mod json_lines;
mod normalizer;
mod parquet_reader;
mod parquet_writer;
mod store;
mod text_file;

use std::collections::BTreeMap;
use std::io::Write;
use std::rc::Rc;

use encoding_rs::Encoding;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::csv::write_record as write_csv_record;
pub use self::normalizer::{FileDateOrder, FileDecimalMark};
pub(crate) use self::parquet_writer::ParquetWriter;
pub use self::store::FileStore;
pub(crate) use self::store::Upload;
use self::text_file::{TextFile, is_compressed};
use crate::database::Dialect;
use crate::row::{column_index, column_indexes, column_names, json};
use crate::transfer::{BadRows, OpenSource, RowSender, SinkWriter};
use crate::{BadRow, Cell, Column, ColumnType, JobIdentity, Result, Row, Sink, Source};

/// In bytes. A quote that is never closed would otherwise take in the whole file.
const MAX_RECORD_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Csv,
    Jsonl,
    Parquet,
}

/// How rows are laid out in a file.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FileLayout {
    pub format: Option<Format>,
    pub delimiter: Option<String>,
    pub lacks_header: bool,
    pub null_text: Option<String>,
    pub encoding: Option<String>,
    pub date_order: Option<FileDateOrder>,
    pub decimal_mark: Option<FileDecimalMark>,
    /// For Parquet, by column, as Hive writes them.
    pub types: BTreeMap<String, String>,
}

impl FileLayout {
    pub fn format_of(&self, path: &str) -> Result<Format> {
        let path = path.trim().to_lowercase();
        let by_name = match path.trim_end_matches(".gz").rsplit('.').next() {
            Some("csv" | "tsv") => Some(Format::Csv),
            Some("jsonl" | "ndjson") => Some(Format::Jsonl),
            Some("parquet") => Some(Format::Parquet),
            _ => None,
        };
        let unknown = "the path does not end in .csv, .jsonl or .parquet, so it needs a `format`";
        self.format.or(by_name).ok_or(unknown.to_owned())
    }

    pub fn delimiter(&self) -> Result<Option<u8>> {
        match self.delimiter.as_deref().map(str::as_bytes) {
            None => Ok(None),
            Some(br"\t" | b"tab") => Ok(Some(b'\t')),
            Some(&[byte]) if !b"\"\r\n".contains(&byte) => Ok(Some(byte)),
            _ => Err("a delimiter is one ASCII character, or `tab`".to_owned()),
        }
    }

    pub fn encoding(&self) -> Result<Option<&'static Encoding>> {
        let Some(label) = &self.encoding else { return Ok(None) };
        let known = Encoding::for_label(label.as_bytes());
        let known =
            known.ok_or(format!("no encoding is named `{label}`: try `gbk` or `latin1`"))?;
        // A decoder would replace what is not UTF-8, where it should be refused.
        Ok(Some(known).filter(|&known| known != encoding_rs::UTF_8))
    }

    /// Parses a type name from the `types` key.
    pub fn kind(declared: &str) -> Result<ColumnType> {
        match ColumnType::declared(&declared.replace("instant", "timestamptz"), Dialect::Hive) {
            ColumnType::Any | ColumnType::Decimal(None | Some((0 | 39.., _))) => Err(format!(
                "`{declared}` is not a type: use string, bigint, double, boolean, decimal(P,S), \
                 date, timestamp, instant or binary"
            )),
            kind => Ok(kind),
        }
    }
}

/// Detects the replacement character, which the decoder emits for invalid bytes.
fn has_decoding_error(cell: &Cell) -> bool {
    matches!(cell, Cell::Text(text) if text.contains(char::REPLACEMENT_CHARACTER))
}

/// An open file, which yields rows and bad rows.
struct Records {
    columns: Vec<Column>,
    items: Box<dyn Iterator<Item = Result<Result<Row, BadRow>>>>,
}

/// Returns the indexes of the `wanted` columns. Extra columns are allowed only with `user_columns`.
fn column_indexes_in_file(
    wanted: &[String],
    user_columns: &[String],
    all: &[Column],
) -> Result<Vec<usize>> {
    let positions = column_indexes(wanted, all, "the file")?;
    let mut others =
        (0..all.len()).filter(|index| !positions.contains(index)).map(|index| &all[index].name);
    match others.find(|name| user_columns.is_empty() && !name.is_empty()) {
        Some(name) => {
            Err(format!("it has `{name}`, and the first file does not: name the `columns`"))
        }
        None => Ok(positions),
    }
}

pub(crate) async fn read(source: &Source, mut sender: RowSender) -> Result<OpenSource<'_>> {
    let (folder, layout) = (FileStore::open(&source.targets[0])?, &source.layout);
    let paths = folder.find(&source.name).await?;
    let first = paths.first().ok_or(format!("there is no file `{}`", source.name))?;
    // Either the pattern or the matched file may have the extension that shows the format.
    let format = layout.format_of(&source.name).or_else(|_| layout.format_of(first))?;
    let sink_columns = Rc::clone(&sender.sink_columns);
    let open = async move |folder: &FileStore, path: &str, wanted: &[String]| {
        let file = folder.fetch(path).await?;
        let records = match format {
            Format::Csv => {
                let sink_columns = Rc::clone(&sink_columns);
                let sink = move || sink_columns.get().cloned().unwrap_or_default();
                csv::open(TextFile::new(path, file, layout), wanted, &source.columns, sink)
            }
            Format::Jsonl => {
                json_lines::open(TextFile::new(path, file, layout).read()?, wanted, &source.columns)
            }
            Format::Parquet => parquet_reader::open(file, wanted, &source.columns),
        };
        records.map_err(|cause| format!("in {path}: {cause}"))
    };
    let mut opened = Some(open(&folder, first, &source.columns).await?);
    let columns = opened.as_ref().map(|records| records.columns.clone()).unwrap_or_default();
    let expected = columns.clone();
    let work = async move {
        for path in &paths {
            let records = match opened.take() {
                Some(records) => records,
                None => open(&folder, path, &column_names(&expected)).await?,
            };
            if let Some((one, _)) =
                records.columns.iter().zip(&expected).find(|(a, b)| a.kind != b.kind)
            {
                return Err(format!(
                    "column `{}` has another type in {path} than in {}",
                    one.name, paths[0]
                ));
            }
            for item in records.items {
                match item.map_err(|cause| format!("in {path}: {cause}"))? {
                    Ok(row) if layout.encoding.is_some() && row.iter().any(has_decoding_error) => {
                        let reason = format!("in {path}: a row is not valid in its `encoding`");
                        sender.reject(BadRow { reason, row: crate::context::json(&row) }).await;
                    }
                    Ok(row) => sender.push(row).await,
                    Err(BadRow { reason, row }) => {
                        sender.reject(BadRow { reason: format!("in {path}: {reason}"), row }).await;
                    }
                }
            }
        }
        sender.flush().await;
        Ok(())
    };
    Ok(OpenSource { columns, work: work.boxed_local() })
}

/// Writes one file, which appears whole or not at all.
pub(crate) struct FileWriter<'a> {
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
    pub async fn open(sink: &'a Sink, given: &[Column], identity: &JobIdentity) -> Result<Self> {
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
                json::write_object(&mut out, &self.columns, row);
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

impl SinkWriter for FileWriter<'_> {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    async fn write(&mut self, mut rows: Vec<Row>, bad: &mut BadRows) -> Result<()> {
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
    }

    async fn commit(mut self) -> Result<()> {
        if let Encoder::Parquet(writer) = self.encoder {
            self.upload.write(writer.finish()?).await?;
        }
        self.upload.finish().await
    }

    async fn abort(self) {
        self.upload.abandon().await;
    }
}
