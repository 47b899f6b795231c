//! The condition that the result of an `sql` or `sync` task must meet.

use minijinja::value::ValueKind;
use minijinja::{ErrorKind, Value, context};
use serde::{Deserialize, Serialize};

use crate::sql::Cell;
use crate::template::{TemplateError, evaluate, number};
use crate::validation::Validator;

#[derive(Serialize, Deserialize)]
pub struct Check {
    condition: String,
    /// The template values.
    values: Value,
}

/// `extra` names the values that the task's type adds.
pub(crate) fn validate_check(condition: &str, extra: &[&str], validator: &mut Validator<'_>) {
    let own = [&["rows", "row", "changed"], extra].concat();
    if let Err(problem) = validator.scope.dry_run_condition(condition, &own) {
        let hint = "write it without `{{ }}`, like `rows > 0` or `row.total >= params.least`";
        validator.report_with_hint(&["check"], problem.to_string(), hint);
    }
}

impl Check {
    pub(crate) fn new(condition: &str, values: &Value) -> Self {
        Self { condition: condition.trim().to_owned(), values: typed_values(condition, values) }
    }

    /// Returns a copy with one more variable.
    pub fn with(&self, name: &str, count: u64) -> Self {
        let values = context! { ..Value::from_pairs([(name, count)]), ..self.values.clone() };
        Self { condition: self.condition.clone(), values }
    }

    /// `first` is the first row of the result, by column.
    pub fn apply(&self, rows: u64, changed: u64, first: &[(String, Cell)]) -> Result<(), String> {
        let Self { condition, values } = self;
        // Jinja orders `none` before every number, so `row.errors < 5` would hold for a NULL.
        let expects_null = condition.to_lowercase().contains("none");
        let cells = first.iter().filter(|(_, cell)| expects_null || *cell != Cell::Null);
        let row = Value::from_pairs(cells.map(|(name, cell)| (name, value(cell))));
        let scope = context! { rows, changed, row, ..values.clone() };
        let why = match evaluate(condition, scope) {
            Ok(verdict) if verdict.is_true() => return Ok(()),
            Err(error) if error.kind() != ErrorKind::UndefinedError => {
                format!("cannot be evaluated ({})", TemplateError::from(error))
            }
            Ok(verdict) if !verdict.is_undefined() => "failed".to_owned(),
            _ => "failed on a value that is missing or NULL".to_owned(),
        };
        let details = first.iter().take(10).map(|(name, cell)| {
            let text = cell.text().unwrap_or_else(|| "NULL".to_owned());
            format!(", row.{name} = {}", if text.len() > 100 { "(a long value)" } else { &text })
        });
        Err(format!("the check `{condition}` {why}: rows = {rows}{}", details.collect::<String>()))
    }
}

fn value(cell: &Cell) -> Value {
    match cell {
        Cell::Flag(flag) => (*flag).into(),
        _ => match cell.text() {
            Some(text) if cell.is_number() => number(&text).unwrap_or_else(|| text.into()),
            text => text.into(),
        },
    }
}

/// Returns the template values with numbers, flags and lists in place of the text of parameters and
/// outputs, because Jinja takes `"false"` and `"[]"` as true. A value stays text if the condition
/// has it in quotes, or if it is the business date.
pub(crate) fn typed_values(condition: &str, values: &Value) -> Value {
    let date = values.get_attr("ds_nodash").unwrap_or_default();
    let is_text = |text: &str| {
        let is_quoted = |quote| condition.contains(&format!("{quote}{text}{quote}"));
        is_quoted('"')
            || is_quoted('\'')
            || condition.contains("ds_nodash") && date.as_str() == Some(text)
    };
    map_values(values, |name, value| match name.as_str() {
        Some("params" | "outputs" | "event") => typed(&value, &is_text),
        _ => value,
    })
}

fn typed(value: &Value, is_text: &dyn Fn(&str) -> bool) -> Value {
    let flag = |text: &str| text.to_ascii_lowercase().parse::<bool>().ok().map(Value::from);
    match value.as_str() {
        Some(text) => number(text)
            .or_else(|| flag(text))
            .or_else(|| {
                serde_json::from_str(text).ok().filter(|_| text.trim_start().starts_with('['))
            })
            .filter(|_| !is_text(text))
            .unwrap_or_else(|| value.clone()),
        None if value.kind() == ValueKind::Map => {
            map_values(value, |_, item| typed(&item, is_text))
        }
        None => value.clone(),
    }
}

fn map_values(table: &Value, change: impl Fn(&Value, Value) -> Value) -> Value {
    Value::from_pairs(table.try_iter().into_iter().flatten().map(|name| {
        let value = change(&name, table.get_item(&name).unwrap_or_default());
        (name, value)
    }))
}
