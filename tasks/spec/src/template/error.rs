//! Errors in templates, worded for their authors.

use std::fmt;

use minijinja::{Error, ErrorKind};

use crate::problem::Position;

#[derive(Debug)]
pub(crate) struct TemplateError {
    pub message: String,
    pub hint: Option<String>,
    /// Where in the template it is. `Display` adds the line, unless it is the first.
    pub position: Option<Position>,
}

impl TemplateError {
    pub fn new(message: impl Into<String>, hint: Option<String>) -> Self {
        Self { message: message.into(), hint, position: None }
    }
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

impl From<Error> for TemplateError {
    fn from(error: Error) -> Self {
        let message = match (error.kind(), error.detail()) {
            (ErrorKind::InvalidOperation | ErrorKind::UndefinedError, Some(detail)) => {
                detail.into()
            }
            (ErrorKind::OutOfFuel, _) => "the template takes too many steps".to_owned(),
            (kind, Some(detail)) => format!("{kind}: {detail}"),
            (kind, None) => kind.to_string(),
        };
        let exact = error.template_source().zip(error.range());
        let exact = exact.and_then(|(source, range)| Position::at(source, range.start));
        let position = exact.or(error.line().map(Position::line));
        let hint = "to keep `{{` or `{%` as it is, put it between `{% raw %}` and `{% endraw %}`";
        let hint = (error.kind() == ErrorKind::SyntaxError).then(|| hint.to_owned());
        Self { message, hint, position }
    }
}

impl fmt::Display for TemplateError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position.filter(|position| position.line > 1) {
            Some(Position { line, .. }) => write!(formatter, "{}, on line {line}", self.message),
            None => formatter.write_str(&self.message),
        }
    }
}
