//! Builds the WHERE clauses and column lists of our own statements.

use landfall_spec::sql::{Dialect, ParameterStyle, Statement};

use super::literals::literal;
use crate::{Cell, Column};

/// A WHERE clause under construction, with the parameters of the whole statement.
#[derive(Clone)]
pub struct Conditions {
    dialect: Dialect,
    parts: Vec<String>,
    values: Vec<Cell>,
}

impl Conditions {
    /// Only one of the user's `query` and `filter` is given, so its parameters keep their numbers.
    pub fn new(dialect: Dialect, query: Option<&Statement>, filter: Option<&Statement>) -> Self {
        let parts = Vec::from_iter(filter.map(|filter| dialect.parenthesize(&filter.sql)));
        let values = query.or(filter).map(|given| given.values.clone()).unwrap_or_default();
        Self { dialect, parts, values }
    }

    /// Binds a value and returns its placeholder. Placeholders must be used in binding order.
    pub fn bind(&mut self, value: Cell) -> String {
        self.bind_for(&Column::default(), value)
    }

    /// Binds a value that is compared with `column`, whose type a literal may need.
    pub fn bind_for(&mut self, column: &Column, value: Cell) -> String {
        let placeholder = match self.dialect.parameter_style() {
            ParameterStyle::Literal => return literal(self.dialect, &value, column),
            ParameterStyle::Numbered => format!("${}", self.values.len() + 1),
            ParameterStyle::Positional => "?".to_owned(),
        };
        self.values.push(value);
        placeholder
    }

    pub fn add(&mut self, condition: String) {
        self.parts.push(condition);
    }

    pub fn compare(&mut self, column: &str, operator: &str, value: Cell) {
        let value = self.bind(value);
        self.add(format!("{} {operator} {value}", self.dialect.quote(column)));
    }

    /// Returns the conditions as one, or `None` if there is none.
    pub fn to_sql(&self) -> Option<String> {
        (!self.parts.is_empty()).then(|| format!("({})", self.parts.join(" AND ")))
    }

    /// Returns `head` followed by the WHERE clause.
    pub fn to_statement(&self, head: &str) -> Statement {
        let word = if self.parts.is_empty() { "" } else { " WHERE " };
        let sql = [head, word, &self.parts.join(" AND ")].concat();
        Statement::with_values(sql, self.values.clone())
    }
}

pub fn column_list(dialect: Dialect, columns: &[Column]) -> String {
    columns.iter().map(|column| dialect.quote(&column.name)).collect::<Vec<_>>().join(", ")
}
