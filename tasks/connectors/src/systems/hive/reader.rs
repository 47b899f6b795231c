//! Reads a Hive table or query.
//!
//! beeline prints NULL and `'NULL'` alike and does not escape tabs or line breaks, so each row is
//! selected as one value with hex-encoded text.

use std::rc::Rc;

use futures_util::FutureExt;
use landfall_spec::sql::{Dialect, Statement};

use super::beeline::Beeline;
use crate::connector::ReadRequest;
use crate::database::{Conditions, Transaction, Utc};
use crate::incremental::{Relation, WatermarkSource};
use crate::pipeline::OpenSource;
use crate::row::digits::Digits;
use crate::row::{column_index, column_indexes, pick, times};
use crate::{Cell, Column, ColumnType, Result, Row};

const HIVE: Dialect = Dialect::Hive;
const ROW_PREFIX: &str = "landfall-row,";
const FLAGS_COLUMN: &str = "landfall_flags";
const NULL_MARKER: &str = "-";

pub async fn open(request: ReadRequest<'_>) -> Result<OpenSource<'_>> {
    let ReadRequest { context, source, window, mut sender, .. } = request;
    let mut beeline = Beeline::connect(context, &source.targets[0]).await?;
    let mut table = source.name.trim();
    if let Some(query) = &source.query {
        // Hive has no temporary views, and Spark no temporary tables. Hive's default format is
        // text without escapes, in which a line break would split a row.
        let (kind, format) =
            if beeline.is_spark() { ("VIEW", "") } else { ("TABLE", " STORED AS ORC") };
        table = "landfall_query";
        beeline
            .execute(&format!("CREATE TEMPORARY {kind} {table}{format} AS {}", query.sql))
            .await?;
    }
    let owner = if source.query.is_some() { "the query" } else { &format!("table `{table}`") };
    let (table_columns, _) = beeline.describe(table).await?;
    let (relation, is_spark) = (HIVE.table(table), beeline.is_spark());
    let conditions = Conditions::new(HIVE, None, source.filter.as_ref());
    let mut columns =
        pick(&table_columns, &column_indexes(&source.columns, &table_columns, owner)?);
    let (mut read, mut scan) = (columns.clone(), None);
    let query = if let Some(window) = window {
        let column =
            table_columns[column_index(&window.settings.column, &table_columns, owner)?].clone();
        let (shard, sql, zone) = (String::new(), relation.clone(), Rc::new(Utc));
        let whole = Relation { shard, sql, conditions, dialect: HIVE, zone, table_columns, column };
        let scan =
            scan.insert(window.plan(&mut beeline, vec![whole], &columns, 1).await?.remove(0));
        read.extend(scan.extra_columns());
        read.push(Column::new(FLAGS_COLUMN, ColumnType::Integer(64)));
        let head = |flags: &str| format!("SELECT t.*, {flags} AS {FLAGS_COLUMN} FROM {relation} t");
        let flagged = scan.query(&scan.relation.conditions, head).sql;
        format!("{} FROM ({flagged}) q", selection(&read, is_spark)?)
    } else {
        conditions.to_statement(&format!("{} FROM {relation}", selection(&read, is_spark)?)).sql
    };
    for column in columns.iter_mut().chain(&mut read).filter(|column| is_nested(column)) {
        column.kind = ColumnType::Json;
    }
    let work = async move {
        let on_line = async |line: &str| {
            let Some(row) = row(line, &read).transpose()? else { return Ok(()) };
            let row = if let Some(scan) = &scan { scan.offer(row)? } else { Some(row) };
            if let Some(row) = row {
                sender.push(row).await;
            }
            Ok(())
        };
        beeline.run(&query, on_line).await?;
        if let Some((window, scan)) = window.zip(scan.as_ref()) {
            for row in window.finish(scan)? {
                sender.push(row).await;
            }
        }
        sender.flush().await;
        beeline.close().await;
        Ok(())
    };
    Ok(OpenSource { columns, work: work.boxed_local() })
}

impl WatermarkSource for Beeline {
    async fn value(&mut self, query: &Statement, like: &Column) -> Result<Cell> {
        let level = [Column { name: "level".to_owned(), ..like.clone() }];
        let sql = format!("{} FROM ({}) q", selection(&level, self.is_spark())?, query.sql);
        let line = self.lines(&sql).await?.pop().unwrap_or_default();
        Ok(row(&line, &level).transpose()?.into_iter().flatten().next().unwrap_or(Cell::Null))
    }

    async fn long_transactions(&mut self) -> Option<Vec<Transaction>> {
        None
    }
}

fn is_nested(column: &Column) -> bool {
    column.declared.contains('<')
}

fn is_hexadecimal(kind: ColumnType) -> bool {
    matches!(kind, ColumnType::Text(_) | ColumnType::Bytes | ColumnType::Json | ColumnType::Any)
}

fn selection(columns: &[Column], is_spark: bool) -> Result<String> {
    let values = columns.iter().map(|column| {
        let name = HIVE.quote(&column.name);
        let text = match column.kind {
            _ if is_nested(column) && is_spark => format!("hex(to_json({name}))"),
            _ if is_nested(column) => {
                let Column { name, declared, .. } = column;
                return Err(format!(
                    "column `{name}` is nested ({declared}): make it text in a `query`"
                ));
            }
            ColumnType::Bytes => format!("hex({name})"),
            kind if is_hexadecimal(kind) => format!("hex(CAST({name} AS STRING))"),
            _ => format!("CAST({name} AS STRING)"),
        };
        Ok(format!("coalesce({text}, '{NULL_MARKER}')"))
    });
    let values = values.collect::<Result<Vec<_>>>()?.join(", ");
    Ok(format!("SELECT concat('{ROW_PREFIX}', concat_ws(',', {values})) AS encoded"))
}

/// `None` for a line that is not a row, such as the header.
fn row(line: &str, columns: &[Column]) -> Option<Result<Row>> {
    let fields = line.strip_prefix(ROW_PREFIX)?.split(',');
    let cells = fields.clone().zip(columns).map(|(field, column)| cell(field, column.kind));
    let row = cells.collect::<Option<Row>>().filter(|_| fields.count() == columns.len());
    Some(row.ok_or_else(|| "beeline printed an incomplete row".to_owned()))
}

fn cell(field: &str, kind: ColumnType) -> Option<Cell> {
    Some(match kind {
        _ if field == NULL_MARKER => Cell::Null,
        ColumnType::Bytes => Cell::Bytes(hex::decode(field).ok()?),
        _ if is_hexadecimal(kind) => Cell::from_text(&hex::decode(field).ok()?),
        ColumnType::Boolean => Cell::Flag(field.eq_ignore_ascii_case("true")),
        ColumnType::Integer(_) => Cell::Integer(field.parse().ok()?),
        ColumnType::Float | ColumnType::Double => Cell::real(field.parse().ok()?),
        ColumnType::Decimal(sizes) => {
            Cell::Decimal(Digits::parse(field)?.padded(sizes.map_or(0, |(_, scale)| scale)))
        }
        // Hive 3 ends an instant with the name of its session's zone.
        ColumnType::Instant(_) => {
            let (time, zone) = field.rsplit_once(' ')?;
            let instant = time.parse::<jiff::civil::DateTime>().ok()?.in_tz(zone).ok()?;
            Cell::Text(times::text(jiff::tz::TimeZone::UTC.to_datetime(instant.timestamp())))
        }
        _ => field.into(),
    })
}
