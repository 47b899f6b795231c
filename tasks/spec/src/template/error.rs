//! Errors in templates, worded for their authors.

use std::fmt;

use minijinja::{Error, ErrorKind};

#[derive(Debug)]
pub(crate) struct TemplateError {
    pub message: String,
    pub hint: Option<String>,
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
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
