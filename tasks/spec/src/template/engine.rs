//! Renders templates, capturing each value apart from the text around it.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, Output, State, UndefinedBehavior, Value};

use super::comparisons::{COMPARE, compare, with_checked_comparisons};
use super::dates;
use super::error::invalid;
use super::piece::{Identifier, Piece};

/// The size limit of a template, and of the values that it inserts.
pub(crate) const MAX_TEMPLATE_BYTES: usize = 4 << 20;
pub(crate) const TOO_LONG: &str = "the text is larger than 4 MiB";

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
    engine.add_filter("from_json", from_json);
    engine.add_filter("flatten", flatten);
    engine.add_function(COMPARE, compare);
    dates::add_filters(&mut engine);
    engine
});

/// Evaluates a condition or a list.
pub(crate) fn evaluate(expression: &str, values: Value) -> Result<Value, Error> {
    ENGINE.compile_expression(expression)?;
    ENGINE.compile_expression_owned(with_checked_comparisons(expression))?.eval(values)
}

/// Whether a template reads the date or the period of its run.
pub(crate) fn is_dated(source: &str) -> bool {
    let dates = ["ds", "ds_nodash", "scheduled_at", "period_start", "period_end"];
    let names =
        ENGINE.template_from_str(source).map(|template| template.undeclared_variables(false));
    names.is_ok_and(|names| dates.iter().any(|&date| names.contains(date)))
}

/// Whether a value of the run may decide which parts of a template are rendered.
pub(crate) fn branches_by_run(source: &str) -> bool {
    let of_run =
        "ds ds_nodash scheduled_at period_start period_end run attempt outputs item event events";
    let tags = source.split("{%").skip(1).filter_map(|rest| Some(rest.split_once("%}")?.0));
    let words = tags.flat_map(|tag| tag.split(|next: char| !next.is_alphanumeric() && next != '_'));
    let words: Vec<_> = words.collect();
    words.contains(&"if") && words.iter().any(|word| of_run.split(' ').any(|name| name == *word))
}

pub(crate) fn is_plain(source: &str) -> bool {
    source.len() <= MAX_TEMPLATE_BYTES
        && !["{{", "{%", "{##", "\0"].iter().any(|opening| source.contains(opening))
}

/// The values emitted during rendering, each of which left a NUL in the text.
#[derive(Default)]
struct CapturedValues {
    values: Vec<Value>,
    length: usize,
}

pub(crate) fn render(source: &str, values: Value) -> Result<Vec<Piece>, Error> {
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

/// In a condition or a list, JSON has been read already.
fn from_json(value: &Value) -> Result<Value, Error> {
    let Some(text) = value.as_str() else { return Ok(value.clone()) };
    serde_json::from_str(text).map_err(|error| invalid(format!("the text is not JSON: {error}")))
}

/// Joins a list of lists, and leaves out the nulls among them.
fn flatten(lists: &Value) -> Result<Vec<Value>, Error> {
    if lists.as_str().is_some() {
        return Err(invalid("`flatten` takes a list; put `from_json` before it"));
    }
    let parts = lists.try_iter()?.filter(|part| !part.is_none()).flat_map(|part| {
        let inner = part.try_iter().ok().filter(|_| part.kind() == ValueKind::Seq);
        inner.map_or_else(|| vec![part.clone()], Vec::from_iter)
    });
    Ok(parts.collect())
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
