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
use crate::{Cell, Column, ColumnType, Result, Row};

const ROW_GROUP_BYTES: usize = 24 << 20;
pub const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

pub struct ParquetWriter {
    file: SerializedFileWriter<Vec<u8>>,
    columns: Vec<ColumnBuffer>,
    size: usize,
}

/// One column of the row group. Only the list for its type is used.
#[derive(Default)]
struct ColumnBuffer {
    column: Column,
    /// 1 for each row that has a value, and 0 for each NULL.
    levels: Vec<i16>,
    numbers: Vec<i64>,
    reals: Vec<f64>,
    /// Concatenated text, bytes or long decimals. `ends` holds each value's end offset.
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

/// Returns the closest Parquet type.
pub fn stored_as(kind: ColumnType) -> ColumnType {
    match kind {
        ColumnType::Integer(_) => ColumnType::Integer(64),
        // Hive reads no unsigned type.
        ColumnType::Unsigned => ColumnType::Decimal(Some((20, 0))),
        ColumnType::Float | ColumnType::Double | ColumnType::Number => ColumnType::Double,
        ColumnType::Decimal(None) => ColumnType::Decimal(Some((38, 10))),
        ColumnType::Decimal(Some((..=38, _)))
        | ColumnType::Boolean
        | ColumnType::Bytes
        | ColumnType::Date
        | ColumnType::Json => kind,
        ColumnType::DateTime(_) => ColumnType::DateTime(6),
        ColumnType::Instant(_) => ColumnType::Instant(6),
        _ => ColumnType::Text(None),
    }
}

impl ParquetWriter {
    /// Creates a writer. The columns' types must come from [`stored_as`].
    pub fn new(columns: &[Column]) -> Result<Self> {
        let fields = columns.iter().map(|column| field(column).map(Arc::new));
        let fields = fields.collect::<Result<_, _>>().map_err(write_error)?;
        let schema =
            Field::group_type_builder("schema").with_fields(fields).build().map_err(write_error)?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk);
        let file = SerializedFileWriter::new(Vec::new(), schema.into(), properties.build().into());
        let columns = columns
            .iter()
            .map(|column| ColumnBuffer { column: column.clone(), ..ColumnBuffer::default() });
        Ok(Self { file: file.map_err(write_error)?, columns: columns.collect(), size: 0 })
    }

    /// Buffers rows, and returns any bytes of the file that are ready.
    pub fn add(&mut self, rows: Vec<Row>) -> Result<Vec<u8>> {
        for row in rows {
            for (buffer, cell) in self.columns.iter_mut().zip(row) {
                self.size += cell.size() + 2;
                buffer.add(&cell).ok_or_else(|| {
                    let text = cell.text().unwrap_or_default();
                    format!("column `{}` cannot hold {text:?} in Parquet", buffer.column.name)
                })?;
            }
        }
        if self.size >= ROW_GROUP_BYTES {
            self.write_group().map_err(write_error)?;
        }
        Ok(std::mem::take(self.file.inner_mut()))
    }

    /// Returns the remaining bytes of the file.
    pub fn finish(mut self) -> Result<Vec<u8>> {
        if self.size > 0 {
            self.write_group().map_err(write_error)?;
        }
        self.file.into_inner().map_err(write_error)
    }

    fn write_group(&mut self) -> Result<(), ParquetError> {
        let mut group = self.file.next_row_group()?;
        for buffer in &mut self.columns {
            let Some(mut column) = group.next_column()? else { break };
            buffer.write(column.untyped())?;
            column.close()?;
        }
        self.size = 0;
        group.close().map(drop)
    }
}

impl ColumnBuffer {
    fn add(&mut self, cell: &Cell) -> Option<()> {
        self.levels.push(i16::from(*cell != Cell::Null));
        let scaled = |text: &str, scale| Digits::parse(text)?.scaled(scale);
        match (cell, self.column.kind) {
            (Cell::Null, _) => {}
            (Cell::Flag(flag), _) => self.numbers.push(i64::from(*flag)),
            (Cell::Integer(number), ColumnType::Integer(_)) => self.numbers.push(*number),
            (Cell::Real(number), ColumnType::Double) => self.reals.push(*number),
            (_, ColumnType::Double) => self.reals.push(cell.text()?.parse().ok()?),
            (_, ColumnType::Decimal(Some((..=18, scale)))) => {
                self.numbers.push(scaled(&cell.text()?, scale)?.try_into().ok()?);
            }
            (_, ColumnType::Decimal(Some((_, scale)))) => {
                self.push(&scaled(&cell.text()?, scale)?.to_be_bytes());
            }
            (Cell::Text(text), ColumnType::Date) => {
                let since = text.parse::<Date>().ok()?.duration_since(EPOCH.date());
                self.numbers.push(since.as_hours() / 24);
            }
            (Cell::Text(text), ColumnType::DateTime(_) | ColumnType::Instant(_)) => {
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
            ColumnWriter::BoolColumnWriter(typed) => {
                typed.write_batch(&Vec::from_iter(numbers.map(|&flag| flag == 1)), levels, None)
            }
            ColumnWriter::Int32ColumnWriter(typed) => {
                typed.write_batch(&Vec::from_iter(numbers.map(|&days| days as i32)), levels, None)
            }
            ColumnWriter::Int64ColumnWriter(typed) => {
                typed.write_batch(&self.numbers, levels, None)
            }
            ColumnWriter::DoubleColumnWriter(typed) => typed.write_batch(&self.reals, levels, None),
            ColumnWriter::ByteArrayColumnWriter(typed) => {
                typed.write_batch(&Vec::from_iter(values), levels, None)
            }
            ColumnWriter::FixedLenByteArrayColumnWriter(typed) => typed.write_batch(
                &Vec::from_iter(values.map(FixedLenByteArray::from)),
                levels,
                None,
            ),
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
        ColumnType::Boolean => of(Physical::BOOLEAN, None),
        ColumnType::Integer(_) => of(Physical::INT64, None),
        ColumnType::Double => of(Physical::DOUBLE, None),
        ColumnType::Decimal(Some((precision, scale))) => {
            let (precision, scale) = (precision as i32, scale as i32);
            let logical = Some(LogicalType::decimal(scale, precision));
            let builder = match precision {
                ..=18 => of(Physical::INT64, logical),
                _ => of(Physical::FIXED_LEN_BYTE_ARRAY, logical).with_length(16),
            };
            builder.with_precision(precision).with_scale(scale)
        }
        ColumnType::Date => of(Physical::INT32, Some(LogicalType::Date)),
        ColumnType::DateTime(_) => of(Physical::INT64, timestamp(false)),
        ColumnType::Instant(_) => of(Physical::INT64, timestamp(true)),
        ColumnType::Bytes => of(Physical::BYTE_ARRAY, None),
        _ => of(Physical::BYTE_ARRAY, Some(LogicalType::String)),
    };
    builder.build()
}

fn write_error(error: ParquetError) -> String {
    format!("cannot write Parquet: {error}")
}
