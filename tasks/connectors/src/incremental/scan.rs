//! The query that reads a range of one shard.

use std::cell::RefCell;

use landfall_spec::sql::{ParameterStyle, Statement};

use super::filter::{IS_IN_MARGIN, IS_OLD, RowFilter};
use super::position::Position;
use super::relation::Relation;
use crate::database::Conditions;
use crate::{Cell, Column, Result, Row};

/// A range of watermark values.
#[derive(Clone)]
pub struct Range {
    pub above: Option<Cell>,
    /// If `None`, the range has no non-NULL values.
    pub up_to: Option<Cell>,
    pub has_nulls: bool,
}

/// A scan of one shard. Each row must end with [`Self::extra_columns`] and the flags.
pub struct Scan {
    pub relation: Relation,
    pub(super) old_watermark: Option<Cell>,
    /// Values above the floor are flagged as in the margin.
    pub(super) floor: Option<Cell>,
    /// The old floor and the new position, unless this is a replay.
    pub(super) advance: Option<(Option<Cell>, Position)>,
    pub(super) filter: RefCell<RowFilter>,
}

impl Range {
    /// Returns the SQL condition on `column`. `compare` builds each comparison.
    pub fn condition(
        &self,
        column: &str,
        mut compare: impl FnMut(&str, &Cell) -> String,
    ) -> String {
        let values = match (&self.above, &self.up_to) {
            (_, None) => "1 = 0".to_owned(),
            (None, Some(high)) => compare("<=", high),
            (Some(low), Some(high)) => format!("{} AND {}", compare(">", low), compare("<=", high)),
        };
        if self.has_nulls { format!("({values} OR {column} IS NULL)") } else { values }
    }

    pub(super) fn restrict(&self, mut relation: Relation) -> Relation {
        let mut conditions = relation.conditions.clone();
        let condition = self.condition(&relation.quoted_column(), |operator, value| {
            relation.comparison(&mut conditions, operator, value)
        });
        conditions.add(condition);
        relation.conditions = conditions;
        relation
    }
}

impl Scan {
    pub fn extra_columns(&self) -> Vec<Column> {
        [vec![self.relation.column.clone()], self.filter.borrow().scheme.key.clone()].concat()
    }

    /// Builds the query. `head` builds its SELECT from the flags expression. The server computes
    /// the flags, because only it knows the sort order.
    pub fn query(&self, conditions: &Conditions, head: impl FnOnce(&str) -> String) -> Statement {
        let (relation, mut conditions) = (&self.relation, conditions.clone());
        let column = relation.quoted_column();
        let mut compare = |operator, bound: &Option<Cell>, otherwise: &str| match bound {
            Some(bound) => relation.comparison(&mut conditions, operator, bound),
            None => otherwise.to_owned(),
        };
        let flags = format!(
            "CASE WHEN {column} IS NULL OR {} THEN {IS_OLD} ELSE 0 END + \
             CASE WHEN {column} IS NULL OR {} THEN {IS_IN_MARGIN} ELSE 0 END",
            compare("<=", &self.old_watermark, "1 = 0"),
            compare(">", &self.floor, "1 = 1"),
        );
        let mut query = conditions.to_statement(&head(&flags));
        // Positional parameters follow text order, and the flags come first.
        if relation.dialect.parameter_style() == ParameterStyle::Positional {
            query.values.rotate_right(self.old_watermark.iter().chain(&self.floor).count());
        }
        query
    }

    /// Strips the extra columns from a row, and returns the row if it should be written now.
    pub fn offer(&self, row: Row) -> Result<Option<Row>> {
        self.filter.borrow_mut().offer(row)
    }
}
