//! Checks a template before its task is published, by rendering it with sample values.

use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use landfall_model::event::EVENT_KEYS;
use minijinja::value::Object;
use minijinja::{ErrorKind, Value};

use super::engine::{ENGINE, is_plain, render};
use super::error::TemplateError;
use super::piece::Piece;
use super::positions::position_of_name;
use super::values::RunValues;
use crate::Params;
use crate::names::did_you_mean;
use crate::problem::Position;

/// Has every attribute, with a value that is valid as a number, a date and part of a name.
#[derive(Debug)]
struct SampleOutputs(Date);

impl Object for SampleOutputs {
    fn get_value(self: &Arc<Self>, _: &Value) -> Option<Value> {
        Some(self.0.strftime("%Y%m%d").to_string().into())
    }
}

/// The values that a task's templates will have.
#[derive(Clone, Copy)]
pub(crate) struct SampleScope<'a> {
    pub params: &'a Params,
    /// The upstream tasks. `None` for a probe, which runs before them.
    pub upstream: Option<&'a [String]>,
    pub has_item: bool,
}

impl SampleScope<'_> {
    /// Renders with sample values. Returns `None` if it fails in a way that real values might not.
    pub fn dry_run(self, source: &str) -> Result<Option<Vec<Piece>>, TemplateError> {
        if is_plain(source) {
            return Ok(Some(vec![Piece::Code(source.to_owned())]));
        }
        if let Some(output) = looped_output(source) {
            let message = format!("`{output}` is text, so this would loop over its characters");
            let hint = Some(format!("write `{output} | from_json`"));
            // `output` is a slice of `source`.
            let position = Position::at(source, output.as_ptr().addr() - source.as_ptr().addr());
            return Err(TemplateError { message, hint, position });
        }
        let values = self.values(source);
        let rendered = render(source, values.clone());
        let names = ENGINE.template_from_str(source)?.undeclared_variables(true);
        let mut names: Vec<_> =
            names.iter().map(|name| name.split('.').collect::<Vec<_>>()).collect();
        names.sort();
        let is_undefined =
            rendered.as_ref().is_err_and(|error| error.kind() == ErrorKind::UndefinedError);
        // The name at which rendering stopped comes first: another may have a `default`.
        let stop = rendered.as_ref().err().filter(|_| is_undefined).and_then(|error| error.range());
        let stopped_at = stop.as_ref().and_then(|range| source.get(range.clone())).unwrap_or("");
        let is_stop =
            |path: &[&str]| !stopped_at.is_empty() && path.join(".").ends_with(stopped_at);
        names.sort_by_key(|path| !is_stop(path));
        for path in &names {
            if let Some(error) = self.unknown_name_error(path, &values, is_undefined) {
                let position = match stop.filter(|_| is_stop(path)) {
                    Some(range) => Position::at(source, range.start),
                    None => position_of_name(source, &path.join(".")),
                };
                return Err(TemplateError { position, ..error });
            }
        }
        let varies = names
            .iter()
            .any(|path| matches!(path[0], "params" | "outputs" | "item" | "event" | "events"));
        match rendered {
            Err(error) if varies && error.kind() == ErrorKind::InvalidOperation => Ok(None),
            rendered => Ok(Some(rendered?)),
        }
    }

    /// Checks an expression that may also read the values named in `extra`.
    pub fn dry_run_condition(self, source: &str, extra: &[&str]) -> Result<(), TemplateError> {
        let names = ENGINE.compile_expression(source)?.undeclared_variables(true);
        let values = self.values(source);
        let mut paths: Vec<Vec<_>> = names.iter().map(|name| name.split('.').collect()).collect();
        paths.retain(|path| !extra.contains(&path[0]));
        paths.sort();
        paths
            .iter()
            .find_map(|path| self.unknown_name_error(path, &values, false))
            .map_or(Ok(()), Err)
    }

    /// Returns whether each of a dry run's pieces differs in another run, or `None` if the text
    /// around the values does.
    pub fn varying(self, source: &str, pieces: &[Piece]) -> Option<Vec<bool>> {
        // Every part of its date and time differs from the first sample's.
        let tick = Timestamp::constant(2_051_221_845, 0);
        let sample = RunValues {
            workflow: "other",
            task: "other",
            run: "2",
            number: 2,
            tick,
            period_start: tick,
            period_end: tick,
            ds: Date::constant(2034, 12, 31),
            zone: &TimeZone::UTC,
            params: self.params,
            item: None,
            events: &[],
        };
        let others = render(source, self.values_of(source, sample)).ok()?;
        let pairs = pieces.iter().zip(&others).map(|(one, other)| {
            let differs = one.to_string() != other.to_string();
            (!differs || matches!(one, Piece::Value(_))).then_some(differs)
        });
        pairs.collect::<Option<_>>().filter(|_| pieces.len() == others.len())
    }

    /// Checks a task's `if`, whose names, filters and parameters must all exist.
    pub fn dry_run_branch(self, source: &str) -> Result<(), TemplateError> {
        self.dry_run_condition(source, &[])?;
        let (expression, values) = (ENGINE.compile_expression(source)?, self.values(source));
        let has_fallback = source.contains("default") || source.contains("defined");
        let mut names = Vec::from_iter(expression.undeclared_variables(true));
        names.sort();
        let unknown = |name: &String| {
            self.unknown_name_error(&Vec::from_iter(name.split('.')), &values, !has_fallback)
        };
        names.iter().find_map(unknown).map_or(Ok(()), Err)?;
        match expression.eval(values) {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::UnknownFilter | ErrorKind::UnknownTest | ErrorKind::UnknownMethod
                ) =>
            {
                Err(error.into())
            }
            _ => Ok(()),
        }
    }

    fn values(self, source: &str) -> Value {
        let epoch = Timestamp::UNIX_EPOCH;
        self.values_of(
            source,
            RunValues {
                workflow: "workflow",
                task: "task",
                run: "1",
                number: 1,
                tick: epoch,
                period_start: epoch,
                period_end: epoch,
                ds: Date::constant(2026, 1, 1),
                zone: &TimeZone::UTC,
                params: self.params,
                item: None,
                events: &[],
            },
        )
    }

    fn values_of(self, source: &str, sample: RunValues<'_>) -> Value {
        let item = match source.contains("item.") || source.contains("item[") {
            true => Value::from_object(SampleOutputs(sample.ds)),
            false => sample.ds.strftime("%Y%m%d").to_string().into(),
        };
        let sample = RunValues { item: self.has_item.then_some(&item), ..sample };
        let upstream = self.upstream.unwrap_or_default().iter();
        let value = sample.ds.strftime("%Y%m%d").to_string();
        let events = &[Params::from(EVENT_KEYS.map(|key| (key.to_owned(), value.clone())))];
        RunValues { events, ..sample }.to_table(Value::from_pairs(
            upstream.map(|task| (task, Value::from_object(SampleOutputs(sample.ds)))),
        ))
    }

    /// A missing parameter is an error only if rendering reached it, since it may have a `default`.
    fn unknown_name_error(
        self,
        path: &[&str],
        values: &Value,
        is_undefined: bool,
    ) -> Option<TemplateError> {
        let lacks =
            |table: &Value, name| table.get_attr(name).is_ok_and(|value| value.is_undefined());
        let (table, name, message, advice) = match *path {
            ["vars", ..] if lacks(values, "vars") => {
                let message = "`vars` are filled in when a YAML file is read".to_owned();
                let hint =
                    "write `${{ vars.NAME }}`; to reach an SQL file, put that under `params`";
                return Some(TemplateError::new(message, Some(hint.to_owned())));
            }
            ["item", ..] if lacks(values, "item") => {
                let hint = "only what a task does has `{{ item }}`, and only if its `for_each` is \
                            an output; for a list in the file, write `${{ item }}`";
                let message = "there is no `item` here".to_owned();
                return Some(TemplateError::new(message, Some(hint.to_owned())));
            }
            [name, ..]
                if lacks(values, name) && ENGINE.globals().all(|(global, _)| global != name) =>
            {
                let advice = "templates have `ds`, `period_start`, `params`, `outputs` and more";
                (values.clone(), name, format!("templates have no value named `{name}`"), advice)
            }
            ["params", name, ..] if is_undefined => {
                let message = format!("the task has no parameter `{name}`");
                (values.get_attr("params").ok()?, name, message, "declare it under `params`")
            }
            ["event", name, ..] => {
                let advice = "events have `kind`, `table`, `workflow`, `path`, `body` and more";
                (values.get_attr("event").ok()?, name, format!("no event has `{name}`"), advice)
            }
            ["outputs", _, ..] if self.upstream.is_none() => {
                let (message, hint) =
                    ("a probe cannot read `outputs`", "it is read when the run begins");
                return Some(TemplateError::new(message, Some(hint.to_owned())));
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
            .then(|| TemplateError::new(message, nearest.or(Some(advice.to_owned()))))
    }
}

/// Returns an output that a `{% for %}` goes through as it is.
fn looped_output(source: &str) -> Option<&str> {
    let tags = source.split("{%").skip(1).filter_map(|rest| Some(rest.split_once("%}")?.0));
    let loops = tags.filter_map(|tag| tag.trim_matches(['-', '+', ' ']).strip_prefix("for "));
    let mut lists = loops.filter_map(|tag| Some(tag.split_once(" in ")?.1.trim()));
    lists.find(|list| {
        list.strip_prefix("outputs.")
            .is_some_and(|path| path.contains('.') && !path.contains(['|', '(', ' ']))
    })
}
