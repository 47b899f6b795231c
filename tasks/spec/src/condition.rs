//! A task's `if`: a condition on the date, the parameters and upstream outputs.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use landfall_model::time::Tick;
use minijinja::{ErrorKind, Value};

use crate::check::typed_values;
use crate::template::{ENGINE, RunValues, SampleScope, TemplateError, evaluate};
use crate::{Outputs, Params, Problem, ValidationContext};

/// The template values that are not known before a run exists.
const RUN_VALUES: [&str; 6] = ["params", "outputs", "run", "attempt", "event", "events"];

/// What a condition, or the list of a `for_each`, can read.
#[derive(Clone, Copy)]
pub struct ConditionScope<'a> {
    pub workflow: &'a str,
    pub task: &'a str,
    pub run: &'a str,
    pub tick: Tick,
    pub zone: &'a TimeZone,
    pub params: &'a Params,
    pub events: &'a [Params],
    /// Keyed by the name under `needs`.
    pub outputs: &'a BTreeMap<String, Outputs>,
}

pub fn validate_condition(condition: &str, context: &ValidationContext<'_>) -> Option<Problem> {
    let scope = SampleScope { has_item: false, ..SampleScope::of(context) };
    let error = scope.dry_run_branch(condition).err().or_else(|| bare_date(condition))?;
    let message = error.to_string();
    let usual =
        "write it without `{{ }}`, like `outputs.count.rows > 0 and ds == (ds | month_end)`";
    let hint = error.hint.filter(|_| ENGINE.compile_expression(condition).is_ok());
    Some(Problem::new(&["if"], message, hint.or(Some(usual.to_owned()))))
}

/// Finds a date without quotes, which would be a subtraction.
fn bare_date(condition: &str) -> Option<TemplateError> {
    let unquoted = condition.split(['"', '\'']).step_by(2);
    let mut words =
        unquoted.flat_map(|part| part.split(|next: char| !next.is_ascii_digit() && next != '-'));
    let date = words.find(|word| word.split('-').map(str::len).eq([4, 2, 2]))?;
    let (message, hint) = (format!("`{date}` would be a subtraction"), format!("write `'{date}'`"));
    Some(TemplateError::new(message, Some(hint)))
}

/// Whether the run's dates alone decide a condition.
pub fn is_decided_by_date(condition: &str) -> bool {
    ENGINE.compile_expression(condition).is_ok_and(|expression| {
        let names = expression.undeclared_variables(false);
        !RUN_VALUES.iter().any(|&name| names.contains(name))
    })
}

impl ConditionScope<'_> {
    /// A value that is missing is an error and not false, so that a typo skips nothing.
    pub fn evaluate(self, condition: &str) -> Result<bool, String> {
        let verdict = self.value_of(condition);
        let problem = |why| format!("the condition `{condition}` cannot be evaluated: {why}");
        verdict.map(|verdict| verdict.is_true()).map_err(problem)
    }

    fn values(self) -> Value {
        let Self { workflow, task, run, tick, zone, params, events, outputs } = self;
        let values = RunValues {
            workflow,
            task,
            run,
            number: 1,
            tick: tick.at.timestamp(),
            period_start: tick.period_start.timestamp(),
            period_end: tick.period_end.timestamp(),
            ds: tick.ds,
            zone,
            params,
            item: None,
            events,
        };
        let outputs = outputs.iter().map(|(task, outputs)| (task, Value::from_pairs(outputs)));
        values.to_table(Value::from_pairs(outputs))
    }

    pub(crate) fn value_of(self, expression: &str) -> Result<Value, String> {
        match evaluate(expression, typed_values(expression, &self.values())) {
            Ok(value) if !value.is_undefined() => Ok(value),
            Err(error) if error.kind() != ErrorKind::UndefinedError => {
                Err(TemplateError::from(error).to_string())
            }
            _ => Err("it reads an output or a parameter that is missing".to_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::Date;
    use landfall_model::time::Moment;

    use super::*;

    fn evaluate(condition: &str) -> Result<bool, String> {
        let pairs = [
            ("rows", "9"),
            ("go", "False"),
            ("code", "7"),
            ("day", "20260228"),
            ("none", "[]"),
            ("lines", "12 x.csv"),
        ];
        let params = Params::from(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let (at, ds) = (Moment(0), Date::constant(2026, 2, 28));
        let tick = Tick { at, period_start: at, period_end: at, ds };
        let outputs = &[("load".to_owned(), params.clone())].into();
        let (zone, params) = (&TimeZone::UTC, &params);
        ConditionScope {
            workflow: "w",
            task: "t",
            run: "1",
            tick,
            zone,
            params,
            events: &[],
            outputs,
        }
        .evaluate(condition)
    }

    #[test]
    fn text_counts_as_the_number_or_flag_that_it_spells_unless_it_is_compared_as_text() {
        for condition in [
            "ds == (ds | month_end)",
            "outputs.load.rows < 10",
            "not outputs.load.go",
            "params.go == 'False'",
            "params.code == '7' and params.rows > 8",
            "params.day == ds_nodash",
            "ds | format_date('%u') > 5 and ds | format_date('%m') == 2 and ds_nodash == 20260228",
            "not outputs.load.none and outputs.load.none == [] and params.none | length == 0",
            "not 1 < params.rows + 1 <= 9 and (params.rows>8)and[1, 'a<b'][1 != 2 and 1] == \"a<b\"",
            "params.lines != 12 and ('a' if params.rows >= 9 else 'b') is not none",
        ] {
            assert_eq!(evaluate(condition), Ok(true), "{condition}");
        }
        assert_eq!(evaluate("params.go"), Ok(false));
        assert!(
            evaluate("params.lines > 1000")
                .unwrap_err()
                .contains("`12 x.csv` is compared with 1000")
        );
        assert!(
            bare_date("ds >= 2030-01-01").is_some() && bare_date("ds >= '2030-01-01'").is_none()
        );
    }

    #[test]
    fn a_missing_value_is_an_error_unless_it_has_a_default() {
        for condition in [
            "outputs.load.row",
            "outputs.load.row > 0",
            "outputs.load.row == 'a'",
            "not outputs.load.row",
        ] {
            assert!(
                evaluate(condition).is_err_and(|error| error.contains("missing")),
                "{condition}"
            );
        }
        assert_eq!(evaluate("outputs.load.row | default(0) > 0"), Ok(false));
    }
}
