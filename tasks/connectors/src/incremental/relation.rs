//! One shard of an incremental source, and the queries on its watermark column.

use landfall_spec::digest;
use landfall_spec::sql::{Dialect, Statement};

use crate::database::{Conditions, SessionZone, Transaction};
use crate::{Cell, Column, ColumnType, Result};

/// A connection to the source.
pub trait WatermarkSource {
    /// Fetches a single value, from a column named `level` with the type of `like`.
    async fn value(&mut self, query: &Statement, like: &Column) -> Result<Cell>;

    /// Lists long-running open transactions. `None` if the source cannot list them.
    async fn long_transactions(&mut self) -> Option<Vec<Transaction>>;
}

#[derive(Clone)]
pub struct Relation {
    /// The key under which the shard's position is stored.
    pub shard: String,
    /// The body of the FROM clause.
    pub sql: String,
    /// The user's conditions, and any added by [`Self::narrow`].
    pub conditions: Conditions,
    pub dialect: Dialect,
    pub zone: SessionZone,
    pub table_columns: Vec<Column>,
    /// The watermark column.
    pub column: Column,
}

impl Relation {
    /// Returns a condition on the watermark column, and binds its value in `conditions`.
    pub fn comparison(&self, conditions: &mut Conditions, operator: &str, value: &Cell) -> String {
        let mut value = value.clone();
        if matches!(self.column.kind, ColumnType::Instant(_)) {
            self.zone.instant_from_utc(&mut value);
        }
        format!("{} {operator} {}", self.quoted_column(), conditions.bind_for(&self.column, value))
    }

    pub fn quoted_column(&self) -> String {
        self.dialect.quote(&self.column.name)
    }

    /// Adds the condition `column operator bound`, if there is a bound.
    pub fn narrow(mut self, operator: &str, bound: Option<&Cell>) -> Self {
        if let Some(bound) = bound {
            let mut conditions = self.conditions.clone();
            let comparison = self.comparison(&mut conditions, operator, bound);
            conditions.add(comparison);
            self.conditions = conditions;
        }
        self
    }

    pub fn above(&self, floor: Option<&Cell>) -> Self {
        self.clone().narrow(">", floor)
    }

    pub async fn highest(&self, source: &mut impl WatermarkSource) -> Result<Option<Cell>> {
        let mut highest = format!("max({})", self.exact_column());
        // ClickHouse gives zero as the highest of no values.
        if self.dialect == Dialect::ClickHouse {
            highest = format!("CASE WHEN count(*) > 0 THEN {highest} END");
        }
        self.level(source, self.select(&highest)).await
    }

    /// Returns the value at zero-based `rank` in descending order, if there is one.
    pub async fn nth_highest(
        &self,
        source: &mut impl WatermarkSource,
        rank: usize,
    ) -> Result<Option<Cell>> {
        let mut with_values = self.clone();
        with_values.conditions.add(format!("{} IS NOT NULL", self.quoted_column()));
        let mut query = with_values.select(&self.exact_column());
        query.sql = format!(
            "SELECT CASE WHEN count(*) > {rank} THEN min(level) END AS level \
             FROM ({} ORDER BY level DESC LIMIT {}) highest",
            query.sql,
            rank + 1
        );
        self.level(source, query).await
    }

    pub async fn count(&self, source: &mut impl WatermarkSource) -> Result<u64> {
        let like = Column::new("level", ColumnType::Integer(64));
        match source.value(&self.select("count(*)"), &like).await? {
            Cell::Integer(count) => Ok(count.unsigned_abs()),
            _ => Err("the source did not count its rows".to_owned()),
        }
    }

    /// Returns a hash of the user's query or condition, including its values.
    pub fn selection_digest(&self) -> String {
        let Statement { sql, values, .. } = self.conditions.to_statement(&self.sql);
        digest(&(sql, values))
    }

    /// Widens a FLOAT to a double, because servers compare it as one.
    fn exact_column(&self) -> String {
        let widening = if self.column.kind == ColumnType::Float { " + 0e0" } else { "" };
        self.quoted_column() + widening
    }

    fn select(&self, expression: &str) -> Statement {
        self.conditions.to_statement(&format!("SELECT {expression} AS level FROM {}", self.sql))
    }

    async fn level(
        &self,
        source: &mut impl WatermarkSource,
        query: Statement,
    ) -> Result<Option<Cell>> {
        let mut level = source.value(&query, &self.column).await?;
        if matches!(self.column.kind, ColumnType::Instant(_)) {
            self.zone.instant_to_utc(&mut level);
        }
        Ok(Some(level).filter(|level| *level != Cell::Null))
    }
}
