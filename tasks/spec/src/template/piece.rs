//! The pieces that a template renders to: the author's text, and values.

use std::fmt;

use minijinja::Value;
use minijinja::value::ValueKind;

#[derive(Clone, Debug)]
pub(crate) enum Piece {
    /// Literal template text.
    Code(String),
    /// The result of a `{{ }}`.
    Value(Value),
}

/// The value of `{{ … | identifier }}`: the name of a table or a column, or a part of one.
#[derive(Debug)]
pub(crate) struct Identifier(pub(super) String);

impl Piece {
    pub fn identifier(name: &str) -> Self {
        Self::Value(Value::from_object(Identifier(name.to_owned())))
    }

    pub fn is_identifier(&self) -> bool {
        matches!(self, Self::Value(value) if value.downcast_object_ref::<Identifier>().is_some())
    }
}

/// Renders JSON or a Lucene query. Values are escaped inside quotes, and JSON-encoded outside.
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
            Self::Value(value) if value.kind() == ValueKind::Map => {
                formatter.write_str(&serde_json::to_string(value).unwrap_or_default())
            }
            Self::Value(value) => value.fmt(formatter),
        }
    }
}
