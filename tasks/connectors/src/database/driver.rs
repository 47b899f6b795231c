//! Code shared by the sqlx-based sessions.

use std::rc::Rc;

use sqlx::{Column as _, Either, TypeInfo};

use super::session::{QueryEvent, QueryEvents};
use crate::{Cell, Column, ColumnType};

/// Converts a driver's stream to events. `plan` decides once per column how `cell` decodes it.
pub fn query_events<'a, Changes: 'a, R: sqlx::Row, Plan: Copy + 'a>(
    stream: futures_util::stream::BoxStream<'a, sqlx::Result<Either<Changes, R>>>,
    changed: fn(&Changes) -> u64,
    plan: fn(&<R::Database as sqlx::Database>::TypeInfo) -> Plan,
    cell: impl Fn(&R, usize, Plan) -> sqlx::Result<Cell> + 'a,
) -> QueryEvents<'a> {
    let mut layout: Option<(Rc<[String]>, Vec<Plan>)> = None;
    Box::pin(futures_util::StreamExt::map(stream, move |item| match item? {
        Either::Left(changes) => {
            layout = None;
            Ok(QueryEvent::Done(changed(&changes)))
        }
        Either::Right(row) => {
            let (names, plans) = layout.get_or_insert_with(|| {
                let names = row.columns().iter().map(|column| column.name().to_owned());
                (
                    names.collect(),
                    row.columns().iter().map(|column| plan(column.type_info())).collect(),
                )
            });
            let mut cells = Vec::with_capacity(plans.len());
            for (index, &plan) in plans.iter().enumerate() {
                cells.push(cell(&row, index, plan)?);
            }
            Ok(QueryEvent::Row { columns: Rc::clone(names), cells })
        }
    }))
}

/// Binds values for drivers with typed parameters.
pub fn bind<'q, Database: sqlx::Database>(
    sql: &str,
    values: &'q [Cell],
) -> sqlx::query::Query<'q, Database, Database::Arguments>
where
    Option<i64>: sqlx::Encode<'q, Database> + sqlx::Type<Database>,
    f64: sqlx::Encode<'q, Database> + sqlx::Type<Database>,
    &'q str: sqlx::Encode<'q, Database> + sqlx::Type<Database>,
    Option<&'q str>: sqlx::Encode<'q, Database>,
    &'q [u8]: sqlx::Encode<'q, Database> + sqlx::Type<Database>,
{
    let query = sqlx::query(sqlx::AssertSqlSafe(sql));
    values.iter().fold(query, |query, value| match value {
        // MariaDB rejects a numeric NULL for geometry, UUID and IP address columns.
        Cell::Null => query.bind(None::<&str>),
        Cell::Flag(flag) => query.bind(Some(i64::from(*flag))),
        Cell::Integer(number) => query.bind(Some(*number)),
        Cell::Real(number) => query.bind(*number),
        Cell::Decimal(text) | Cell::Text(text) => query.bind(text.as_str()),
        Cell::Bytes(bytes) => query.bind(bytes.as_slice()),
    })
}

pub async fn describe<'c, E: sqlx::Executor<'c>>(
    connection: E,
    sql: &str,
    kind: fn(&<E::Database as sqlx::Database>::TypeInfo) -> ColumnType,
) -> sqlx::Result<Vec<Column>> {
    let sql = sqlx::SqlSafeStr::into_sql_str(sqlx::AssertSqlSafe(sql));
    let prepared = connection.prepare(sql).await?;
    let columns = sqlx::Statement::columns(&prepared).iter().map(|column| Column {
        type_name: column.type_info().name().to_lowercase(),
        ..Column::new(column.name(), kind(column.type_info()))
    });
    Ok(columns.collect())
}
