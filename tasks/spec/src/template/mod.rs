//! Templates. They render to pieces, so that each task type can keep values apart from its code.

mod dates;
mod dry_run;

use std::cell::OnceCell;
use std::fmt;
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, Output, State, UndefinedBehavior, Value,
};

pub(crate) use self::dates::local_time;
pub(crate) use self::dry_run::{dry_run, dry_run_condition};
use crate::{Attempt, Params};

/// The size limit of a template, and of the values that it inserts.
pub(crate) const MAX_TEMPLATE_BYTES: usize = 4 << 20;
pub(crate) const TOO_LONG: &str = "the text is larger than 4 MiB";

#[derive(Clone, Debug)]
pub(crate) enum Piece {
    /// What the task's author wrote.
    Code(String),
    /// What a `{{ }}` gave.
    Value(Value),
}

#[derive(Debug)]
pub(crate) struct TemplateError {
    pub message: String,
    pub hint: Option<String>,
}

/// The value of `{{ … | identifier }}`: the name of a table or a column, or a part of one.
#[derive(Debug)]
pub(crate) struct Identifier(String);

pub(crate) static ENGINE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut engine = Environment::new();
    let mut syntax = SyntaxConfig::builder();
    // Jinja's own `{#` is also the shell's, as in `${#name}`.
    syntax.comment_delimiters("{##", "##}").keep_trailing_newline(true);
    engine.set_syntax(syntax.build().expect("the delimiters differ"));
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    engine.set_auto_escape_callback(|_| AutoEscape::None);
    engine.set_debug(true);
    engine.set_fuel(Some(1_000_000));
    engine.set_formatter(capture_value);
    engine.add_filter("identifier", identifier);
    dates::add_filters(&mut engine);
    engine
});

/// What the templates of one attempt can read.
pub(crate) struct TemplateScope<'a> {
    attempt: &'a Attempt,
    /// Most tasks have no template, and do not pay for it.
    values: OnceCell<Value>,
}

impl<'a> TemplateScope<'a> {
    pub fn new(attempt: &'a Attempt) -> Self {
        Self { attempt, values: OnceCell::new() }
    }

    pub fn render(&self, source: &str) -> Result<Vec<Piece>, TemplateError> {
        if is_plain(source) {
            return Ok(vec![Piece::Code(source.to_owned())]);
        }
        Ok(render(source, self.values().clone())?)
    }

    pub fn values(&self) -> &Value {
        self.values.get_or_init(|| {
            let upstream = self.attempt.upstream_outputs.iter();
            let outputs = Value::from_pairs(upstream.map(|(task, outputs)| (task, table(outputs))));
            values(self.attempt, outputs)
        })
    }
}

/// JSON, or a search in Lucene's syntax. Within the author's quotes a value is escaped, and outside
/// them it is one JSON value.
pub(crate) fn json_text(pieces: &[Piece]) -> String {
    let (mut text, mut is_quoted, mut is_escaped) = (String::new(), false, false);
    for piece in pieces {
        match piece {
            Piece::Code(code) => {
                for character in code.chars() {
                    is_quoted ^= character == '"' && !is_escaped;
                    is_escaped = character == '\\' && !is_escaped;
                }
                text += code;
            }
            Piece::Value(value)
                if !is_quoted && value.downcast_object_ref::<Identifier>().is_none() =>
            {
                text += &serde_json::to_string(value).unwrap_or_default();
            }
            value => {
                let quoted = serde_json::Value::String(value.to_string()).to_string();
                text += &quoted[1..quoted.len() - 1];
            }
        }
    }
    text
}

/// Whether a template reads the date or the period of its run.
pub(crate) fn is_dated(source: &str) -> bool {
    let dates = ["ds", "ds_nodash", "scheduled_at", "period_start", "period_end"];
    let names =
        ENGINE.template_from_str(source).map(|template| template.undeclared_variables(false));
    names.is_ok_and(|names| dates.iter().any(|&date| names.contains(date)))
}

fn is_plain(source: &str) -> bool {
    source.len() <= MAX_TEMPLATE_BYTES
        && !["{{", "{%", "{##", "\0"].iter().any(|opening| source.contains(opening))
}

fn table(texts: &Params) -> Value {
    Value::from_pairs(texts)
}

fn values(attempt: &Attempt, outputs: Value) -> Value {
    let time = |instant| Value::from(local_time(instant, &attempt.zone));
    Value::from_pairs([
        ("ds", Value::from(attempt.ds.to_string())),
        ("ds_nodash", attempt.ds.strftime("%Y%m%d").to_string().into()),
        ("scheduled_at", time(attempt.tick)),
        ("period_start", time(attempt.period_start)),
        ("period_end", time(attempt.period_end)),
        ("timezone", attempt.zone.iana_name().unwrap_or("UTC").into()),
        ("workflow", (&attempt.workflow).into()),
        ("task", (&attempt.task).into()),
        ("run", (&attempt.run).into()),
        ("attempt", attempt.number.into()),
        ("params", table(&attempt.params)),
        ("outputs", outputs),
    ])
}

/// The values emitted during rendering, each of which left a NUL in the text.
#[derive(Default)]
struct CapturedValues {
    values: Vec<Value>,
    length: usize,
}

fn render(source: &str, values: Value) -> Result<Vec<Piece>, Error> {
    if source.len() > MAX_TEMPLATE_BYTES {
        return Err(invalid(TOO_LONG));
    }
    if source.contains('\0') {
        return Err(invalid("the text holds a NUL character"));
    }
    let rendered = ENGINE.template_from_str(source)?.render_captured(values)?;
    let captured = rendered
        .state()
        .get_extension::<CapturedValues>()
        .map_or(&[][..], |captured| &captured.values);
    if rendered.output().matches('\0').count() != captured.len() {
        return Err(invalid("a `{% set %}` or `{% filter %}` block cannot hold `{{ }}`"));
    }
    let mut values = captured.iter().cloned().map(Piece::Value);
    let code = rendered.output().split('\0').map(|code| Piece::Code(code.to_owned()));
    Ok(code.flat_map(|code| [Some(code), values.next()]).flatten().collect())
}

fn capture_value(
    output: &mut Output<'_>,
    state: &mut State<'_, '_>,
    value: &Value,
) -> Result<(), Error> {
    if value.is_undefined() {
        // An `if` expression with no `else`. Names that are not defined never get this far.
        return Ok(());
    }
    let text = value.to_string();
    let captured = state.get_or_insert_extension_with(CapturedValues::default);
    captured.length += text.len();
    if captured.length > MAX_TEMPLATE_BYTES {
        return Err(invalid("its values are larger than 4 MiB in all"));
    }
    if text.contains('\0') {
        return Err(invalid("a value holds a NUL character or a captured `{{ }}`"));
    }
    captured.values.push(value.clone());
    Ok(output.write_str("\0")?)
}

fn identifier(value: &Value) -> Result<Value, Error> {
    let name = value.to_string();
    if name.is_empty()
        || !name.chars().all(|character| character.is_alphanumeric() || character == '_')
    {
        return Err(invalid(format!("`{name}` cannot be in a name: use letters, digits and `_`")));
    }
    Ok(Value::from_object(Identifier(name)))
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

impl minijinja::value::Object for Identifier {
    fn repr(self: &std::sync::Arc<Self>) -> minijinja::value::ObjectRepr {
        minijinja::value::ObjectRepr::Plain
    }

    fn render(self: &std::sync::Arc<Self>, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl fmt::Display for Piece {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => formatter.write_str(code),
            Self::Value(value) if value.kind() == ValueKind::Bool => value.is_true().fmt(formatter),
            Self::Value(value) if value.is_none() => Ok(()),
            Self::Value(value) => value.fmt(formatter),
        }
    }
}

impl From<Error> for TemplateError {
    fn from(error: Error) -> Self {
        let cause = match (error.kind(), error.detail()) {
            (ErrorKind::InvalidOperation | ErrorKind::UndefinedError, Some(detail)) => {
                detail.into()
            }
            (ErrorKind::OutOfFuel, _) => "the template takes too many steps".to_owned(),
            (kind, Some(detail)) => format!("{kind}: {detail}"),
            (kind, None) => kind.to_string(),
        };
        let message = match error.line().filter(|&line| line > 1) {
            Some(line) => format!("{cause}, on line {line}"),
            None => cause,
        };
        let hint = "to keep `{{` or `{%` as it is, put it between `{% raw %}` and `{% endraw %}`";
        Self { message, hint: (error.kind() == ErrorKind::SyntaxError).then(|| hint.to_owned()) }
    }
}

impl fmt::Display for TemplateError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}
