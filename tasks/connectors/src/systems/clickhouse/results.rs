//! Reads a result in ClickHouse's tab-separated format, a row at a time.

use jiff::tz::TimeZone;
use landfall_spec::sql::Dialect;
use reqwest::Response;

use super::types::{unescape, without_wrappers};
use crate::database::{local_to_utc, refusal, transport_error};
use crate::row::times;
use crate::{Cell, Column, ColumnType, Row};

pub const FORMAT: &str = "TabSeparatedWithNamesAndTypes";
const OTHER_FORMAT: &str = "the result is not a plain table: leave out FORMAT and WITH TOTALS";

#[derive(Clone)]
pub enum Instants {
    AsPrinted,
    /// With the server's zone, in which it prints a column that names none, if it is known here.
    ToUtc(Option<TimeZone>),
}

pub struct ResultReader {
    pub columns: Vec<Column>,
    /// The number of rows that the statement wrote. Versions before 19 do not say.
    pub written_rows: u64,
    /// How each column prints its instants.
    zones: Vec<Instants>,
    response: Response,
    buffer: Vec<u8>,
    /// Where the next line starts in `buffer`.
    start: usize,
}

impl ResultReader {
    pub async fn open(response: Response, instants: Instants) -> sqlx::Result<Self> {
        let header =
            |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok());
        let summary = header("X-ClickHouse-Summary").unwrap_or_default();
        let summary: serde_json::Value = serde_json::from_str(summary).unwrap_or_default();
        let written_rows = summary["written_rows"].as_str().and_then(|rows| rows.parse().ok());
        let is_other_format = header("X-ClickHouse-Format").is_some_and(|format| format != FORMAT);
        let (columns, zones, buffer, start) = Default::default();
        let written_rows = written_rows.unwrap_or(0);
        let mut this = Self { columns, written_rows, zones, response, buffer, start };
        let Some(names) = this.texts().await? else { return Ok(this) };
        let types = this.texts().await?.filter(|types| types.len() == names.len());
        let types = types.filter(|_| !is_other_format).ok_or_else(|| refusal(OTHER_FORMAT))?;
        for (name, declared) in names.into_iter().zip(types) {
            this.zones.push(match (&instants, declared.split('\'').nth(1)) {
                (Instants::ToUtc(_), Some(zone)) => Instants::ToUtc(TimeZone::get(zone).ok()),
                _ => instants.clone(),
            });
            this.columns.push(column(name, &declared));
        }
        Ok(this)
    }

    pub async fn next(&mut self) -> sqlx::Result<Option<Row>> {
        let Some(line) = self.line().await? else { return Ok(None) };
        let mut fields = self.buffer[line].split(|&byte| byte == b'\t');
        let mut row = Vec::with_capacity(self.columns.len());
        for (column, instants) in self.columns.iter().zip(&self.zones) {
            row.push(cell(fields.next().ok_or_else(|| refusal(OTHER_FORMAT))?, column, instants)?);
        }
        if fields.next().is_some() { Err(refusal(OTHER_FORMAT)) } else { Ok(Some(row)) }
    }

    pub async fn all(mut self) -> sqlx::Result<Vec<Row>> {
        let mut rows = Vec::new();
        while let Some(row) = self.next().await? {
            rows.push(row);
        }
        Ok(rows)
    }

    async fn texts(&mut self) -> sqlx::Result<Option<Vec<String>>> {
        let Some(line) = self.line().await? else { return Ok(None) };
        let fields = self.buffer[line].split(|&byte| byte == b'\t');
        Ok(Some(fields.map(|field| String::from_utf8_lossy(&unescape(field)).into()).collect()))
    }

    /// Returns where the next line is in `buffer`.
    async fn line(&mut self) -> sqlx::Result<Option<std::ops::Range<usize>>> {
        let mut searched = self.start;
        loop {
            if let Some(length) = memchr::memchr(b'\n', &self.buffer[searched..]) {
                let line = self.start..searched + length;
                self.start = line.end + 1;
                return Ok(Some(line));
            }
            self.buffer.drain(..self.start);
            (self.start, searched) = (0, self.buffer.len());
            match self.response.chunk().await.map_err(transport_error)? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None if self.buffer.is_empty() => return Ok(None),
                None => return Err(refusal("the result ends within a row")),
            }
        }
    }
}

pub fn column(name: String, declared: &str) -> Column {
    let type_name = without_wrappers(declared).split('(').next().unwrap_or_default().to_owned();
    Column { type_name, ..Column::declared(name, declared, Dialect::ClickHouse) }
}

fn cell(field: &[u8], column: &Column, instants: &Instants) -> sqlx::Result<Cell> {
    if field == br"\N" {
        return Ok(Cell::Null);
    }
    let text = || str::from_utf8(field).unwrap_or_default();
    let parsed = match column.kind {
        ColumnType::Boolean => text().parse().ok().map(Cell::Flag),
        ColumnType::Integer(_) => text().parse().ok().map(Cell::Integer),
        ColumnType::Unsigned => text().parse().ok().map(Cell::unsigned),
        ColumnType::Float | ColumnType::Double => text().parse().ok().map(Cell::real),
        ColumnType::Decimal(_) => Some(Cell::Decimal(text().to_owned())),
        // Old versions print the start of 1970 as zeros.
        ColumnType::Date if field == b"0000-00-00" => Some("1970-01-01".into()),
        ColumnType::Instant(_) if field.starts_with(b"0000") => Some("1970-01-01 00:00:00".into()),
        ColumnType::Instant(_) => return instant(text(), column, instants),
        // The strings within these are in quotes, and have their own escapes.
        _ if matches!(&*column.type_name, "Array" | "Tuple" | "Map" | "Nested") => {
            Some(Cell::from_text(field))
        }
        _ => Some(Cell::from_text(&unescape(field))),
    };
    parsed.ok_or_else(|| refusal(format!("column `{}` has a value of another type", column.name)))
}

fn instant(text: &str, column: &Column, instants: &Instants) -> sqlx::Result<Cell> {
    let utc = match (text.strip_suffix('Z'), instants) {
        (_, Instants::AsPrinted) => Some(text.to_owned()),
        (Some(_), _) => times::parse(text).map(|(time, _)| times::text(time)),
        (None, Instants::ToUtc(zone)) => zone.as_ref().and_then(|zone| local_to_utc(text, zone)),
    };
    utc.map(Cell::Text).ok_or_else(|| {
        refusal(format!(
            "column `{0}` has the local time {text}, which names no single instant; select \
             `toTimeZone({0}, 'UTC')` in a `query`",
            column.name
        ))
    })
}
