//! Reads the flat columns of a Parquet file, some pages at a time.
//!
//! The library's own row reader cuts the timestamps of Hive and Spark to milliseconds.

use std::fs::File;

use jiff::SignedDuration;
use parquet::basic::{ConvertedType, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::Type as Field;

use super::parquet_writer::EPOCH;
use super::records::{Records, column_indexes_in_file};
use crate::row::digits::Digits;
use crate::row::{pick, times};
use crate::{Cell, Column, ColumnType, Result, Row};

const BATCH_ROWS: usize = 512;

struct Reader {
    file: SerializedFileReader<File>,
    /// Each column with its leaf index in the file.
    columns: Vec<(Column, usize)>,
    next_group: usize,
    open: Vec<ColumnReader>,
}

pub fn open(file: File, wanted: &[String], user_columns: &[String]) -> Result<Records> {
    let file = SerializedFileReader::new(file).map_err(|error| error.to_string())?;
    let schema = file.metadata().file_metadata().schema_descr();
    let fields = schema.root_schema().get_fields();
    let all: Vec<_> = fields.iter().map(|field| Column::new(field.name(), kind(field))).collect();
    let positions = column_indexes_in_file(wanted, user_columns, &all)?;
    let columns = pick(&all, &positions);
    if let Some(Column { name, .. }) = columns.iter().find(|column| column.kind == ColumnType::Any)
    {
        return Err(format!(
            "column `{name}` is nested, or of a type that is not read: leave it out of `columns`"
        ));
    }
    let leaf = |&position| {
        (0..schema.num_columns()).find(|&index| schema.get_column_root_idx(index) == position)
    };
    let leaves: Vec<_> = columns.iter().cloned().zip(positions.iter().filter_map(leaf)).collect();
    let mut reader = Reader { file, columns: leaves, next_group: 0, open: Vec::new() };
    let batches = std::iter::from_fn(move || reader.next_batch().transpose());
    let items = batches.flat_map(|batch| match batch {
        Ok(rows) => rows.into_iter().map(|row| Ok(Ok(row))).collect(),
        Err(error) => vec![Err(error.to_string())],
    });
    Ok(Records { columns, items: Box::new(items) })
}

/// Returns `Any` for an unsupported type.
fn kind(field: &Field) -> ColumnType {
    use ConvertedType::*;
    let info = field.get_basic_info();
    if !field.is_primitive() || info.repetition() == Repetition::REPEATED {
        return ColumnType::Any;
    }
    match (field.get_physical_type(), info.logical_type_ref(), info.converted_type()) {
        (_, Some(LogicalType::Timestamp(time)), _) => {
            let digits = match time.unit {
                TimeUnit::MILLIS => 3,
                TimeUnit::MICROS => 6,
                TimeUnit::NANOS => 9,
            };
            if time.is_adjusted_to_u_t_c {
                ColumnType::Instant(digits)
            } else {
                ColumnType::DateTime(digits)
            }
        }
        (_, Some(LogicalType::Time(_) | LogicalType::Float16), _) => ColumnType::Any,
        (.., TIME_MILLIS | TIME_MICROS | INTERVAL) => ColumnType::Any,
        (.., TIMESTAMP_MILLIS) => ColumnType::Instant(3),
        (.., TIMESTAMP_MICROS) => ColumnType::Instant(6),
        (.., DECIMAL) => {
            ColumnType::Decimal(Some((field.get_precision() as usize, field.get_scale() as usize)))
        }
        (.., DATE) => ColumnType::Date,
        (.., UINT_32 | UINT_64) => ColumnType::Unsigned,
        (.., UTF8 | ENUM) => ColumnType::Text(None),
        (.., JSON) => ColumnType::Json,
        (Physical::BOOLEAN, ..) => ColumnType::Boolean,
        (Physical::INT32 | Physical::INT64, ..) => ColumnType::Integer(64),
        (Physical::INT96, ..) => ColumnType::Instant(9),
        (Physical::FLOAT, ..) => ColumnType::Float,
        (Physical::DOUBLE, ..) => ColumnType::Double,
        _ => ColumnType::Bytes,
    }
}

impl Reader {
    fn next_batch(&mut self) -> Result<Option<Vec<Row>>, ParquetError> {
        loop {
            let mut rows: Vec<Row> = Vec::new();
            for (reader, (column, _)) in self.open.iter_mut().zip(&self.columns) {
                let cells = cells(reader, column)?;
                if !rows.is_empty() && rows.len() != cells.len() {
                    return Err(ParquetError::General("its columns differ in length".to_owned()));
                }
                rows.resize_with(cells.len(), || Vec::with_capacity(self.columns.len()));
                rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell));
            }
            if !rows.is_empty() {
                return Ok(Some(rows));
            }
            if self.next_group == self.file.num_row_groups() {
                return Ok(None);
            }
            let group = self.file.get_row_group(self.next_group)?;
            let readers = self.columns.iter().map(|&(_, leaf)| group.get_column_reader(leaf));
            self.open = readers.collect::<Result<_, _>>()?;
            self.next_group += 1;
        }
    }
}

fn cells(reader: &mut ColumnReader, column: &Column) -> Result<Vec<Cell>, ParquetError> {
    let kind = column.kind;
    match reader {
        ColumnReader::BoolColumnReader(typed) => read(typed, column, |flag| Some(Cell::Flag(flag))),
        ColumnReader::Int32ColumnReader(typed) => read(typed, column, |value| match kind {
            ColumnType::Unsigned => Some(Cell::Integer((value as u32).into())),
            _ => number(value.into(), kind),
        }),
        ColumnReader::Int64ColumnReader(typed) => {
            read(typed, column, |value| number(value.into(), kind))
        }
        ColumnReader::Int96ColumnReader(typed) => read(typed, column, |value| {
            let &[low, high, julian_day] = value.data() else { return None };
            let days = i128::from(julian_day) - 2_440_588;
            number(days * 86_400_000_000_000 + (i128::from(high) << 32 | i128::from(low)), kind)
        }),
        ColumnReader::FloatColumnReader(typed) => {
            read(typed, column, |value| Some(Cell::float(value)))
        }
        ColumnReader::DoubleColumnReader(typed) => {
            read(typed, column, |value| Some(Cell::real(value)))
        }
        ColumnReader::ByteArrayColumnReader(typed) => {
            read(typed, column, |value| bytes(value.data(), kind))
        }
        ColumnReader::FixedLenByteArrayColumnReader(typed) => {
            read(typed, column, |value| bytes(value.data(), kind))
        }
    }
}

fn read<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    column: &Column,
    cell: impl Fn(T::T) -> Option<Cell>,
) -> Result<Vec<Cell>, ParquetError> {
    let (mut levels, mut values) = (Vec::new(), Vec::new());
    let (count, ..) = reader.read_records(BATCH_ROWS, Some(&mut levels), None, &mut values)?;
    // A column that cannot be NULL has no levels.
    levels.resize(count, 1);
    let mut values = values.into_iter();
    let cells = levels
        .iter()
        .map(|&level| if level == 0 { Some(Cell::Null) } else { cell(values.next()?) });
    let unreadable = format!("column `{}` has a value that is out of range", column.name);
    cells.collect::<Option<_>>().ok_or(ParquetError::General(unreadable))
}

fn number(value: i128, kind: ColumnType) -> Option<Cell> {
    let after_epoch = |nanoseconds: i128| {
        let seconds = (nanoseconds / 1_000_000_000).try_into().ok()?;
        EPOCH.checked_add(SignedDuration::new(seconds, (nanoseconds % 1_000_000_000) as i32)).ok()
    };
    Some(match kind {
        ColumnType::Unsigned => Cell::unsigned(value as u64),
        ColumnType::Decimal(Some((_, scale))) => {
            Cell::Decimal(Digits::parse(&format!("{value}e-{scale}"))?.padded(scale))
        }
        ColumnType::Date => Cell::Text(after_epoch(value * 86_400_000_000_000)?.date().to_string()),
        ColumnType::DateTime(digits) | ColumnType::Instant(digits) => {
            Cell::Text(times::text(after_epoch(value * 10_i128.pow(9 - digits as u32))?))
        }
        _ => Cell::Integer(value as i64),
    })
}

fn bytes(data: &[u8], kind: ColumnType) -> Option<Cell> {
    match kind {
        ColumnType::Decimal(_) => {
            let mut whole = [if data.first()? & 0x80 == 0 { 0 } else { 0xff }; 16];
            whole[16_usize.checked_sub(data.len())?..].copy_from_slice(data);
            number(i128::from_be_bytes(whole), kind)
        }
        ColumnType::Bytes => Some(Cell::Bytes(data.to_vec())),
        _ => Some(Cell::from_text(data)),
    }
}
