//! The pages' texts in the visitor's language.
//!
//! English is written where it is used, and is the key of its translation in `locales/zh/`.
//! `{name}` stands for a value. Text before a `|` only tells two meanings apart.

use std::collections::HashMap;
use std::sync::LazyLock;

use landfall_alerting::{Language, Localize as _, Text, catalogue};

use crate::{Line, language};

/// The texts of the scripts, which every Chinese page carries.
pub(crate) const SCRIPT_TEXTS: &str = include_str!("../locales/zh/scripts.json");

static PAGE_TEXTS: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../locales/zh/pages.json"))
        .expect("a test reads every file of translations")
});

/// Translates a text: `t!("Runs")`, `t!("Run {id}", id)` or `t!("Run {id}", id = run.id)`.
#[macro_export]
macro_rules! t {
    ($english:literal $(,)?) => { $crate::t($english) };
    ($english:literal, $($name:ident $(= $value:expr)?),+ $(,)?) => {
        $crate::fill(
            $crate::t($english),
            &[$((stringify!($name), $crate::first!($($value,)? $name).to_string())),+],
        )
    };
}

/// Like [`t!`], for values that convert to a [`Line`], such as links and times.
#[macro_export]
macro_rules! t_line {
    ($english:literal, $($name:ident $(= $value:expr)?),+ $(,)?) => {
        $crate::fill_line(
            $crate::t($english),
            &[$((stringify!($name), $crate::Line::from($crate::first!($($value,)? $name)))),+],
        )
    };
}

/// Counts things: `count!("task", 3)` is `3 tasks`. Its key is `{count} task`.
#[macro_export]
macro_rules! count {
    ($noun:literal, $count:expr $(,)?) => {
        $crate::counted(concat!("{count} ", $noun), $count)
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! first {
    ($first:expr $(, $rest:expr)?) => {
        $first
    };
}

pub fn t(english: &'static str) -> &'static str {
    let chinese = (language() == Language::Chinese).then(|| PAGE_TEXTS.get(english)).flatten();
    let chinese = chinese.map(String::as_str);
    chinese.unwrap_or_else(|| english.split_once('|').map_or(english, |(_, text)| text))
}

/// Translates a name from the API, such as `timed_out`. In English, it only loses its underscores.
pub fn word(name: &str) -> String {
    localized(&catalogue::word(name))
}

/// Translates a sentence that the API also returns, such as a wait or a refusal.
pub fn message(english: &str) -> String {
    localized(&catalogue::message(english))
}

pub fn schedule(english: &str) -> String {
    localized(&catalogue::schedule(english))
}

pub fn localized(text: &Text) -> String {
    text.localize(language())
}

pub fn counted(english: &'static str, count: usize) -> String {
    let plural = if count != 1 && language() == Language::English { "s" } else { "" };
    fill(t(english), &[("count", count.to_string())]) + plural
}

pub fn fill(template: &str, values: &[(&str, String)]) -> String {
    let pieces = pieces(template, values);
    pieces.flat_map(|(text, value)| [text, value.map_or("", String::as_str)]).collect()
}

pub fn fill_line(template: &str, values: &[(&str, Line)]) -> Line {
    let pieces = pieces(template, values);
    pieces.fold(Line::default(), |line, (text, value)| line.and(text).and(value.cloned()))
}

/// Splits a template after each placeholder. Braces in a value are thus never read as one.
fn pieces<'a, T>(
    template: &'a str,
    values: &'a [(&str, T)],
) -> impl Iterator<Item = (&'a str, Option<&'a T>)> {
    template.split_inclusive('}').map(|piece| {
        let filled = piece.strip_suffix('}').and_then(|piece| {
            let (text, name) = piece.rsplit_once('{')?;
            Some((text, Some(&values.iter().find(|value| value.0 == name)?.1)))
        });
        filled.unwrap_or((piece, None))
    })
}
