//! Conditions on labels, in Alertmanager's notation.

use std::fmt;
use std::str::FromStr;

use regex::{Regex, RegexBuilder};

use crate::{Labels, label};

const MAX_MATCHER_BYTES: usize = 4096;

/// `name=value`, `name!=value`, `name=~pattern` or `name!~pattern`. A pattern must match the whole
/// value, and a missing label is an empty one. Of the tables in the label `table`, one must match.
#[derive(Clone, Debug)]
pub struct Matcher {
    name: String,
    value: String,
    pattern: Option<Regex>,
    negated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadMatcher {
    #[error("a matcher is a label's name, then `=`, `!=`, `=~` or `!~`, then a value")]
    Shape,
    #[error("a matcher is one condition; give several as a list")]
    Several,
    #[error("a matcher is at most 4,096 bytes")]
    TooLong,
    #[error("the pattern is not a regular expression: {0}")]
    Pattern(String),
}

impl Matcher {
    pub fn equal(name: &str, value: &str) -> Self {
        Self { name: name.to_owned(), value: value.to_owned(), pattern: None, negated: false }
    }

    /// Returns the required value, if this is an equality matcher on `name`.
    pub fn required(&self, name: &str) -> Option<&str> {
        (self.name == name && self.pattern.is_none() && !self.negated).then_some(&self.value)
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.name).map_or("", String::as_str);
        let is_match = match &self.pattern {
            _ if self.name == label::TABLE => self.matches_a_table(value),
            Some(pattern) => pattern.is_match(value),
            None => value == self.value,
        };
        is_match != self.negated
    }

    fn matches_a_table(&self, tables: &str) -> bool {
        let separator = label::TABLE_SEPARATOR;
        // A name may itself hold the separator, so the list is not split for an equality.
        let enclosed = |text: &str| format!("{separator}{}{separator}", text.to_lowercase());
        match &self.pattern {
            Some(pattern) => tables.split(separator).any(|table| pattern.is_match(table)),
            None => enclosed(tables).contains(&enclosed(&self.value)),
        }
    }
}

impl FromStr for Matcher {
    type Err = BadMatcher;

    fn from_str(text: &str) -> Result<Self, BadMatcher> {
        if text.len() > MAX_MATCHER_BYTES {
            return Err(BadMatcher::TooLong);
        }
        let (name, rest) = text.split_at(text.find(['=', '!']).ok_or(BadMatcher::Shape)?);
        let name = name.trim();
        let operator =
            ["=~", "!~", "!=", "="].into_iter().find(|operator| rest.starts_with(operator));
        let is_name = !name.is_empty()
            && name.chars().all(|character| character.is_alphanumeric() || character == '_');
        let operator = operator.filter(|_| is_name).ok_or(BadMatcher::Shape)?;
        let value = unquoted(rest[operator.len()..].trim())?;
        let pattern = operator.ends_with('~').then(|| whole_value(&value)).transpose()?;
        Ok(Self { name: name.to_owned(), value, pattern, negated: operator.starts_with('!') })
    }
}

fn unquoted(text: &str) -> Result<String, BadMatcher> {
    let Some(quoted) = text.strip_prefix('"') else {
        return match text.split_once(',') {
            _ if text.starts_with('=') => Err(BadMatcher::Shape),
            Some((_, rest)) if rest.contains('=') => Err(BadMatcher::Several),
            _ => Ok(text.to_owned()),
        };
    };
    let (mut value, mut characters) = (String::new(), quoted.chars());
    loop {
        match characters.next().ok_or(BadMatcher::Shape)? {
            '"' if characters.as_str().is_empty() => return Ok(value),
            '"' => return Err(BadMatcher::Several),
            '\\' => match characters.next().ok_or(BadMatcher::Shape)? {
                escaped @ ('"' | '\\') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            character => value.push(character),
        }
    }
}

fn whole_value(pattern: &str) -> Result<Regex, BadMatcher> {
    let build = |text: &str| RegexBuilder::new(text).size_limit(1 << 20).build();
    // Compile the bare pattern first, or `a)|(b` would escape the anchors.
    build(pattern).and_then(|_| build(&format!("^(?:{pattern})$"))).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        BadMatcher::Pattern(cause.to_owned())
    })
}

impl fmt::Display for Matcher {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operator = match (self.negated, &self.pattern) {
            (false, None) => "=",
            (true, None) => "!=",
            (false, Some(_)) => "=~",
            (true, Some(_)) => "!~",
        };
        let value = self.value.replace('\\', r"\\").replace('"', "\\\"");
        write!(formatter, "{}{operator}\"{value}\"", self.name)
    }
}

impl PartialEq for Matcher {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for Matcher {}
