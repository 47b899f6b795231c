//! A column, as a source or a sink describes it.

use landfall_spec::sql::Dialect;

use crate::ColumnType;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
    /// The store's name for the type, without a length.
    pub type_name: String,
    /// The full declared type.
    pub declared: String,
    /// The labels of a MySQL `ENUM` or `SET`.
    pub labels: Vec<String>,
    pub is_key: bool,
    pub origin: ValueOrigin,
    /// Whether the sink may lack this column, such as a generated one or an extra CSV column.
    pub is_optional: bool,
}

/// Where a column's values come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ValueOrigin {
    #[default]
    Supplied,
    /// Auto-incremented unless supplied.
    Sequence,
    /// Auto-incremented and not updatable: PostgreSQL's `GENERATED ALWAYS AS IDENTITY`.
    Identity,
    /// Computed by the database, and not writable.
    Computed,
    /// The sink has no such column, and its values are dropped.
    Omitted,
}

impl Column {
    pub fn new(name: impl Into<String>, kind: ColumnType) -> Self {
        Self { name: name.into(), kind, ..Self::default() }
    }

    /// Creates a column from its SQL type declaration.
    pub fn declared(name: impl Into<String>, declared: &str, dialect: Dialect) -> Self {
        Self {
            type_name: declared.split(['(', '<', ' ']).next().unwrap_or_default().to_owned(),
            declared: declared.to_owned(),
            labels: quoted_labels(declared),
            ..Self::new(name, ColumnType::declared(declared, dialect))
        }
    }

    /// Whether an INSERT includes the column.
    pub(crate) fn is_written(&self) -> bool {
        !matches!(self.origin, ValueOrigin::Computed | ValueOrigin::Omitted)
    }

    /// Returns the type's length, as in `binary(4)`.
    pub(crate) fn length(&self) -> Option<usize> {
        self.declared.split(['(', ')']).nth(1)?.parse().ok()
    }

    /// Returns the error message for a `value` that does not fit this column.
    pub(crate) fn rejection(&self, value: &str, reason: &str) -> String {
        let shown = &value[..value.floor_char_boundary(60)];
        let kind = match &*self.declared {
            "" => String::new(),
            declared => format!(" ({declared})"),
        };
        format!("column `{}`{kind} cannot hold {shown:?}: {reason}", self.name)
    }
}

/// The labels of a type such as `enum('a','it''s')`.
fn quoted_labels(declared: &str) -> Vec<String> {
    let mut characters = declared.chars().peekable();
    let mut labels = Vec::new();
    while characters.any(|character| character == '\'') {
        let mut label = String::new();
        while let Some(character) = characters.next() {
            label.push(match character {
                '\'' if characters.next_if_eq(&'\'').is_none() => break,
                '\\' => match characters.next().unwrap_or('\\') {
                    'n' => '\n',
                    'r' => '\r',
                    '0' => '\0',
                    other => other,
                },
                other => other,
            });
        }
        labels.push(label);
    }
    labels
}
