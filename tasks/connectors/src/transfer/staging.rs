//! The pipeline's writer into a staging table, and the removal of such tables.

use landfall_connections::Target;
use landfall_spec::sql::Dialect;

use crate::database::{OnTarget, Session, StagedTable, error_message};
use crate::pipeline::{BadRows, SinkWriter};
use crate::row::ValueRules;
use crate::{Column, ColumnType, JobFuture, Row};

pub(super) struct StageWriter<'a> {
    pub table: &'a mut dyn StagedTable,
    pub target: &'a Target,
    pub columns: Vec<Column>,
    pub rules: ValueRules,
}

/// Returns the columns as the pipeline should see them. ClickHouse's strings also hold bytes.
pub(super) fn as_written(dialect: Dialect, columns: &[Column]) -> Vec<Column> {
    let adjust = |column: &Column| match (dialect, column.kind) {
        (Dialect::ClickHouse, ColumnType::Text(_)) => {
            Column { kind: ColumnType::Any, ..column.clone() }
        }
        _ => column.clone(),
    };
    columns.iter().map(adjust).collect()
}

impl<'a> SinkWriter<'a> for StageWriter<'a> {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn value_rules(&self) -> ValueRules {
        self.rules
    }

    fn write<'b>(&'b mut self, rows: Vec<Row>, bad: &'b mut BadRows) -> JobFuture<'b, ()> {
        Box::pin(async move {
            for row in rows {
                if let Err(reason) = self.table.encode(&row) {
                    bad.reject(&self.columns, &row, reason)?;
                }
            }
            self.table.send(false).await.on_target(self.target)
        })
    }

    /// Stores the last rows in the staging table.
    fn commit(self: Box<Self>) -> JobFuture<'a, ()> {
        let Self { table, target, .. } = *self;
        Box::pin(async move { table.send(true).await.on_target(target) })
    }
}

/// A table that is left takes space, and changes no result.
pub(super) async fn drop_stage(session: &mut (dyn Session + 'static), name: &str) {
    let sql = format!("DROP TABLE IF EXISTS {}", session.dialect().table(name));
    if let Err(error) = session.execute(&sql).await {
        println!("the staging table `{name}` could not be dropped: {}", error_message(&error));
    }
}
