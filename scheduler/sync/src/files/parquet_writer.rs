//! Writes Parquet, holding one row group in memory.

use std::sync::Arc;

use jiff::civil::{Date, DateTime};
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type as Field;

use crate::row::digits::Digits;
use crate::{Cell, Column, Result, Row, Type};

/// In bytes, of the values that are held before they are written.
const GROUP: usize = 24 << 20;
pub const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

pub struct ParquetWriter {
    file: SerializedFileWriter<Vec<u8>>,
    columns: Vec<Held>,
    size: usize,
}

/// One column of the row group. Only the list for its type is used.
#[derive(Default)]
struct Held {
    column: Column,
    /// 1 for each row that has a value, and 0 for each NULL.
    levels: Vec<i16>,
    numbers: Vec<i64>,
    reals: Vec<f64>,
    /// All values of text, bytes or long decimals, and where each ends.
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

/// The nearest type that Parquet has.
pub fn stored_as(kind: Type) -> Type {
    match kind {
        Type::Integer(_) => Type::Integer(64),
        // Hive reads no unsigned type.
        Type::Unsigned => Type::Decimal(Some((20, 0))),
        Type::Float | Type::Double | Type::Number => Type::Double,
        Type::Decimal(None) => Type::Decimal(Some((38, 10))),
        Type::Decimal(Some((..=38, _))) | Type::Flag | Type::Bytes | Type::Date | Type::Json => {
            kind
        }
        Type::DateTime(_) => Type::DateTime(6),
        Type::Instant(_) => Type::Instant(6),
        _ => Type::Text(None),
    }
}

impl ParquetWriter {
    /// Their types are as [`stored_as`] gives them.
    pub fn new(columns: &[Column]) -> Result<Self> {
        let fields = columns.iter().map(|column| field(column).map(Arc::new));
        let fields = fields.collect::<Result<_, _>>().map_err(failed)?;
        let schema =
            Field::group_type_builder("schema").with_fields(fields).build().map_err(failed)?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk);
        let file = SerializedFileWriter::new(Vec::new(), schema.into(), properties.build().into());
        let columns = columns.iter().map(|it| Held { column: it.clone(), ..Held::default() });
        Ok(Self { file: file.map_err(failed)?, columns: columns.collect(), size: 0 })
    }

    /// The next bytes of the file, if there are any yet.
    pub fn add(&mut self, rows: Vec<Row>) -> Result<Vec<u8>> {
        for row in rows {
            for (held, cell) in self.columns.iter_mut().zip(row) {
                self.size += cell.size() + 2;
                held.add(&cell).ok_or_else(|| {
                    let text = cell.text().unwrap_or_default();
                    format!("column `{}` cannot hold {text:?} in Parquet", held.column.name)
                })?;
            }
        }
        if self.size >= GROUP {
            self.write_group().map_err(failed)?;
        }
        Ok(std::mem::take(self.file.inner_mut()))
    }

    /// The rest of the file.
    pub fn finish(mut self) -> Result<Vec<u8>> {
        if self.size > 0 {
            self.write_group().map_err(failed)?;
        }
        self.file.into_inner().map_err(failed)
    }

    fn write_group(&mut self) -> Result<(), ParquetError> {
        let mut group = self.file.next_row_group()?;
        for held in &mut self.columns {
            let Some(mut column) = group.next_column()? else { break };
            held.write(column.untyped())?;
            column.close()?;
        }
        self.size = 0;
        group.close().map(drop)
    }
}

impl Held {
    fn add(&mut self, cell: &Cell) -> Option<()> {
        self.levels.push(i16::from(*cell != Cell::Null));
        let scaled = |text: &str, scale| Digits::parse(text)?.scaled(scale);
        match (cell, self.column.kind) {
            (Cell::Null, _) => {}
            (Cell::Flag(flag), _) => self.numbers.push(i64::from(*flag)),
            (Cell::Integer(number), Type::Integer(_)) => self.numbers.push(*number),
            (Cell::Real(number), Type::Double) => self.reals.push(*number),
            (_, Type::Double) => self.reals.push(cell.text()?.parse().ok()?),
            (_, Type::Decimal(Some((..=18, scale)))) => {
                self.numbers.push(scaled(&cell.text()?, scale)?.try_into().ok()?);
            }
            (_, Type::Decimal(Some((_, scale)))) => {
                self.push(&scaled(&cell.text()?, scale)?.to_be_bytes());
            }
            (Cell::Text(text), Type::Date) => {
                let since = text.parse::<Date>().ok()?.duration_since(EPOCH.date());
                self.numbers.push(since.as_hours() / 24);
            }
            (Cell::Text(text), Type::DateTime(_) | Type::Instant(_)) => {
                let since = text.parse::<DateTime>().ok()?.duration_since(EPOCH);
                self.numbers.push(since.as_micros().try_into().ok()?);
            }
            (Cell::Text(text), _) => self.push(text.as_bytes()),
            (Cell::Bytes(bytes), _) => self.push(bytes),
            _ => return None,
        }
        Some(())
    }

    fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.ends.push(self.bytes.len());
    }

    fn write(&mut self, writer: &mut ColumnWriter<'_>) -> Result<(), ParquetError> {
        let (levels, numbers) = (Some(&self.levels[..]), self.numbers.iter());
        let all = ByteArray::from(std::mem::take(&mut self.bytes));
        let starts = std::iter::once(&0).chain(&self.ends);
        let values = starts.zip(&self.ends).map(|(&start, &end)| all.slice(start, end - start));
        match writer {
            ColumnWriter::BoolColumnWriter(it) => {
                it.write_batch(&Vec::from_iter(numbers.map(|&flag| flag == 1)), levels, None)
            }
            ColumnWriter::Int32ColumnWriter(it) => {
                it.write_batch(&Vec::from_iter(numbers.map(|&days| days as i32)), levels, None)
            }
            ColumnWriter::Int64ColumnWriter(it) => it.write_batch(&self.numbers, levels, None),
            ColumnWriter::DoubleColumnWriter(it) => it.write_batch(&self.reals, levels, None),
            ColumnWriter::ByteArrayColumnWriter(it) => {
                it.write_batch(&Vec::from_iter(values), levels, None)
            }
            ColumnWriter::FixedLenByteArrayColumnWriter(it) => {
                it.write_batch(&Vec::from_iter(values.map(FixedLenByteArray::from)), levels, None)
            }
            _ => unreachable!("no field has another type"),
        }?;
        *self = Self { column: std::mem::take(&mut self.column), ..Self::default() };
        Ok(())
    }
}

fn field(column: &Column) -> Result<Field, ParquetError> {
    let of = |physical, logical| {
        let builder = Field::primitive_type_builder(&column.name, physical);
        builder.with_repetition(Repetition::OPTIONAL).with_logical_type(logical)
    };
    let timestamp = |is_utc| Some(LogicalType::timestamp(is_utc, TimeUnit::MICROS));
    let builder = match column.kind {
        Type::Flag => of(Physical::BOOLEAN, None),
        Type::Integer(_) => of(Physical::INT64, None),
        Type::Double => of(Physical::DOUBLE, None),
        Type::Decimal(Some((precision, scale))) => {
            let (precision, scale) = (precision as i32, scale as i32);
            let logical = Some(LogicalType::decimal(scale, precision));
            let builder = match precision {
                ..=18 => of(Physical::INT64, logical),
                _ => of(Physical::FIXED_LEN_BYTE_ARRAY, logical).with_length(16),
            };
            builder.with_precision(precision).with_scale(scale)
        }
        Type::Date => of(Physical::INT32, Some(LogicalType::Date)),
        Type::DateTime(_) => of(Physical::INT64, timestamp(false)),
        Type::Instant(_) => of(Physical::INT64, timestamp(true)),
        Type::Bytes => of(Physical::BYTE_ARRAY, None),
        _ => of(Physical::BYTE_ARRAY, Some(LogicalType::String)),
    };
    builder.build()
}

fn failed(error: ParquetError) -> String {
    format!("cannot write Parquet: {error}")
}
