//! A `for_each` whose list is known only at run time: its items, and their outputs together.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::template::{MAX_TEMPLATE_BYTES, SampleScope};
use crate::{ConditionScope, Outputs, Problem, ValidationContext};

pub type ItemValue = Value;

/// The name of an item in templates, of the output that lists the items, and of the parameter that
/// stands in for an item in a test run.
pub const ITEM: &str = "item";
pub const TEST_ITEM_ERROR: &str = "the task runs once for each item of a list; choose one to test, with the parameter `item=VALUE`";
const MAX_QUOTED_CHARS: usize = 60;

/// Returns the expression in a `for_each` that is one `{{ }}` and nothing else.
pub fn list_expression(text: &str) -> Option<&str> {
    let expression = text.trim().strip_prefix("{{")?.strip_suffix("}}")?;
    (!expression.contains("{{")).then(|| expression.trim())
}

pub fn validate_list(expression: &str, context: &ValidationContext<'_>) -> Option<Problem> {
    let scope = SampleScope { has_item: false, ..SampleScope::of(context) };
    let error = scope.dry_run_branch(expression).err()?;
    Some(Problem::new(&["for_each"], error.to_string(), error.hint))
}

impl ConditionScope<'_> {
    /// Evaluates a `for_each`. Text, as every output is, must be a JSON array.
    pub fn list(self, expression: &str) -> Result<Vec<ItemValue>, String> {
        let problem = |why: String| format!("the list `{expression}` {why}");
        let value = (self.value_of(expression))
            .map_err(|why| problem(format!("cannot be evaluated: {why}")))?;
        let parsed = match value.as_str() {
            Some(text) => serde_json::from_str(text),
            None => serde_json::to_value(&value),
        };
        let start = || String::from_iter(value.to_string().chars().take(MAX_QUOTED_CHARS));
        let items = match parsed {
            Ok(Value::Array(items)) => Ok(items),
            Ok(_) => Err(String::new()),
            Err(error) => Err(format!(" ({error})")),
        };
        let items = items.map_err(|cause| {
            problem(format!(
                "must be a JSON array such as [\"a\",\"b\"], but is `{}`{cause}",
                start()
            ))
        })?;
        if items.iter().any(has_rounded_number) {
            return Err(problem(
                "has a number with too many digits; write it in quotes".to_owned(),
            ));
        }
        match items.iter().position(Value::is_null) {
            Some(index) => Err(problem(format!("has null as item {}", index + 1))),
            None => Ok(items),
        }
    }
}

/// Whether a value holds a whole number that was too long to be read exactly.
fn has_rounded_number(value: &Value) -> bool {
    match value {
        Value::Number(number) => {
            number.is_f64() && number.as_f64().is_some_and(|own| own.abs() >= 1e18)
        }
        Value::Array(parts) => parts.iter().any(has_rounded_number),
        Value::Object(parts) => parts.values().any(has_rounded_number),
        _ => false,
    }
}

/// An item as a script gets it: text as it is, and all else as JSON.
pub fn item_text(item: &ItemValue) -> String {
    item.as_str().map_or_else(|| item.to_string(), str::to_owned)
}

/// Reads an item that someone typed: an object or an array as JSON, and all else as text.
pub(crate) fn typed_item(text: &str) -> ItemValue {
    let parsed = serde_json::from_str::<Value>(text).ok();
    parsed.filter(|value| value.is_object() || value.is_array()).unwrap_or_else(|| text.into())
}

/// Returns a JSON array for each name under which an item has an output, and one of the items
/// themselves. Also returns the names that were left out, because no template could hold them.
pub fn gather_outputs(items: &[(&ItemValue, &Outputs)]) -> (Outputs, Vec<String>) {
    let names: BTreeSet<&String> = items.iter().flat_map(|(_, outputs)| outputs.keys()).collect();
    let list = Value::from_iter(items.iter().map(|&(item, _)| item.clone())).to_string();
    let mut remaining_bytes = MAX_TEMPLATE_BYTES.saturating_sub(list.len());
    let (mut gathered, mut left_out) = (Outputs::from([(ITEM.to_owned(), list)]), Vec::new());
    for name in names {
        let texts = || items.iter().map(|(_, outputs)| outputs.get(name));
        // Each value also takes a comma, and quotes or the word `null`.
        let bytes = texts().map(|text| text.map_or(0, String::len) + 5).sum();
        if let Some(rest) = remaining_bytes.checked_sub(bytes) {
            let values = texts().map(|text| text.map_or(Value::Null, |text| output_value(text)));
            gathered.insert(name.clone(), Value::from_iter(values).to_string());
            remaining_bytes = rest;
        } else {
            left_out.push(name.clone());
        }
    }
    (gathered, left_out)
}

/// An output that is a list stays one. It is a number only if that is written the same, so `007` and
/// `1.10` stay text.
fn output_value(text: &str) -> Value {
    let number = text.parse::<serde_json::Number>().ok();
    let number = number.filter(|number| number.to_string().as_str() == text);
    let list = || {
        serde_json::from_str(text)
            .ok()
            .filter(|list: &Value| list.is_array() && !has_rounded_number(list))
    };
    number.map(Value::Number).or_else(list).unwrap_or_else(|| text.into())
}

#[cfg(test)]
mod tests {
    use jiff::civil::Date;
    use jiff::tz::TimeZone;
    use landfall_model::time::{Moment, Tick};
    use serde_json::json;

    use super::*;

    fn list(expression: &str, output: &str) -> Result<Value, String> {
        let (at, ds) = (Moment(0), Date::constant(2026, 2, 28));
        let tick = Tick { at, period_start: at, period_end: at, ds };
        let outputs = &[("list".to_owned(), [("all".to_owned(), output.to_owned())].into())].into();
        let (zone, params) = (&TimeZone::UTC, &Default::default());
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
        .list(expression)
        .map(Value::Array)
    }

    #[test]
    fn a_list_is_a_json_array_or_an_expression_that_gives_one() {
        assert_eq!(
            list("outputs.list.all", r#" ["a", 2, {"b": 1}]"#),
            Ok(json!(["a", 2, {"b": 1}]))
        );
        let filtered = "outputs.list.all | from_json | reject('eq', 'a')";
        assert_eq!(list(filtered, r#"["a","b"]"#), Ok(json!(["b"])));
        assert_eq!(list("outputs.list.all | sort", r#"["b","a"]"#), Ok(json!(["a", "b"])));
        assert_eq!(list("outputs.list.all | flatten", "[[1,2],null,[3]]"), Ok(json!([1, 2, 3])));
        assert_eq!(list("range(2)", ""), Ok(json!([0, 1])));
        for (expression, output, cause) in [
            ("outputs.list.all", "north,south", "but is `north,south`"),
            ("outputs.list.all", "['a']", "must be a JSON array"),
            ("outputs.list.all", "3", "must be a JSON array"),
            ("outputs.list.all", "[1, null]", "null as item 2"),
            ("outputs.list.all", "[12345678901234567890123]", "too many digits"),
            ("outputs.list.al", "[]", "is missing"),
        ] {
            assert!(list(expression, output).unwrap_err().contains(cause), "{output}");
        }
    }

    #[test]
    fn outputs_are_gathered_in_order_and_keep_their_digits() {
        let outputs = |pairs: &[(&str, &str)]| {
            Outputs::from_iter(pairs.iter().map(|&(name, text)| (name.into(), text.into())))
        };
        let large = "x".repeat(MAX_TEMPLATE_BYTES);
        let first = outputs(&[("rows", "12"), ("code", "007"), ("large", &large)]);
        let second = outputs(&[("rows", "1.10")]);
        let (gathered, left_out) = gather_outputs(&[(&json!("b"), &first), (&json!(1), &second)]);
        let expected =
            [("item", r#"["b",1]"#), ("rows", r#"[12,"1.10"]"#), ("code", r#"["007",null]"#)];
        assert_eq!((gathered, left_out), (outputs(&expected), vec!["large".to_owned()]));
    }
}
