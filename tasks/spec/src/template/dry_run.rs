//! Checks a template before its task is published, by rendering it with sample values.

use std::sync::Arc;

use jiff::civil::Date;
use minijinja::value::Object;
use minijinja::{ErrorKind, Value};

use super::{ENGINE, Piece, TemplateError, is_plain, render, values};
use crate::validation::did_you_mean;
use crate::{Action, Attempt, ShellTask, ValidationContext};

/// Has every attribute, with a value that is valid as a number, a date and part of a name.
#[derive(Debug)]
struct SampleOutputs;

impl Object for SampleOutputs {
    fn get_value(self: &Arc<Self>, _: &Value) -> Option<Value> {
        Some("20260101".into())
    }
}

/// Renders with sample values. Returns `None` if it fails in a way that real values might not.
pub(crate) fn dry_run(
    source: &str,
    context: &ValidationContext<'_>,
) -> Result<Option<Vec<Piece>>, TemplateError> {
    if is_plain(source) {
        return Ok(Some(vec![Piece::Code(source.to_owned())]));
    }
    let values = sample_values(context);
    let rendered = render(source, values.clone());
    let names = ENGINE.template_from_str(source)?.undeclared_variables(true);
    let mut names: Vec<_> = names.iter().map(|name| name.split('.').collect::<Vec<_>>()).collect();
    names.sort();
    let is_undefined =
        rendered.as_ref().is_err_and(|error| error.kind() == ErrorKind::UndefinedError);
    if let Some(problem) =
        names.iter().find_map(|path| unknown_name_error(path, &values, is_undefined))
    {
        return Err(problem);
    }
    let varies = names.iter().any(|path| matches!(path[0], "params" | "outputs"));
    match rendered {
        Err(error) if varies && error.kind() == ErrorKind::InvalidOperation => Ok(None),
        rendered => Ok(Some(rendered?)),
    }
}

/// Checks an expression that may also read the values named in `extra`.
pub(crate) fn dry_run_condition(
    source: &str,
    extra: &[&str],
    context: &ValidationContext<'_>,
) -> Result<(), TemplateError> {
    let names = ENGINE.compile_expression(source)?.undeclared_variables(true);
    let values = sample_values(context);
    let mut paths: Vec<Vec<_>> = names.iter().map(|name| name.split('.').collect()).collect();
    paths.retain(|path| !extra.contains(&path[0]));
    paths.sort();
    paths.iter().find_map(|path| unknown_name_error(path, &values, false)).map_or(Ok(()), Err)
}

fn sample_values(context: &ValidationContext<'_>) -> Value {
    let mut sample = Attempt::new(0, Action::Shell(ShellTask { command: String::new() }), "");
    sample.params = context.params.clone();
    sample.ds = Date::constant(2026, 1, 1);
    [sample.workflow, sample.task, sample.run] = ["workflow", "task", "1"].map(str::to_owned);
    let outputs = context.upstream.iter().map(|task| (task, Value::from_object(SampleOutputs)));
    values(&sample, Value::from_pairs(outputs))
}

/// A missing parameter is an error only if rendering reached it, since it may have a `default`.
fn unknown_name_error(path: &[&str], values: &Value, is_undefined: bool) -> Option<TemplateError> {
    let lacks = |table: &Value, name| table.get_attr(name).is_ok_and(|value| value.is_undefined());
    let (table, name, message, advice) = match *path {
        ["vars", ..] if lacks(values, "vars") => {
            let message = "`vars` are filled in when a YAML file is read".to_owned();
            let hint = "write `${{ vars.NAME }}`; to reach an SQL file, put that under `params`";
            return Some(TemplateError { message, hint: Some(hint.to_owned()) });
        }
        [name, ..] if lacks(values, name) && ENGINE.globals().all(|(global, _)| global != name) => {
            let advice = "templates have `ds`, `period_start`, `params`, `outputs` and more";
            (values.clone(), name, format!("templates have no value named `{name}`"), advice)
        }
        ["params", name, ..] if is_undefined => {
            let message = format!("the task has no parameter `{name}`");
            (values.get_attr("params").ok()?, name, message, "declare it under `params`")
        }
        ["outputs", name, ..] => {
            let message = format!("`{name}` is not a task that this one needs");
            (values.get_attr("outputs").ok()?, name, message, "add it to `needs`")
        }
        _ => return None,
    };
    let known: Vec<_> = table.try_iter().ok()?.collect();
    let nearest = did_you_mean(name, known.iter().filter_map(Value::as_str));
    lacks(&table, name)
        .then(|| TemplateError { message, hint: nearest.or(Some(advice.to_owned())) })
}
