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
    /// Of a MySQL `ENUM` or `SET`.
    pub labels: Vec<String>,
    pub is_key: bool,
    pub origin: ValueOrigin,
    /// Whether a sink may do without it, as with a generated column or a spreadsheet's extra one.
    pub is_optional: bool,
}

/// Where a column's values come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ValueOrigin {
    #[default]
    Supplied,
    /// From a counter, unless they are given.
    Sequence,
    /// The same, but an update cannot set them: PostgreSQL's `GENERATED ALWAYS AS IDENTITY`.
    Identity,
    /// The database computes them, and takes none.
    Computed,
    /// The sink has no such column, and its values are dropped.
    Omitted,
}

impl Column {
    pub fn new(name: impl Into<String>, kind: ColumnType) -> Self {
        Self { name: name.into(), kind, ..Self::default() }
    }

    /// A column of a type as SQL declares it.
    pub fn declared(name: impl Into<String>, declared: &str, dialect: Dialect) -> Self {
        Self {
            type_name: declared.split(['(', '<', ' ']).next().unwrap_or_default().to_owned(),
            declared: declared.to_owned(),
            labels: quoted_labels(declared),
            ..Self::new(name, ColumnType::declared(declared, dialect))
        }
    }

    /// Whether an insert names it.
    pub(crate) fn is_written(&self) -> bool {
        !matches!(self.origin, ValueOrigin::Computed | ValueOrigin::Omitted)
    }

    /// The one number in its type, as in `binary(4)`.
    pub(crate) fn length(&self) -> Option<usize> {
        self.declared.split(['(', ')']).nth(1)?.parse().ok()
    }

    /// The reason for a bad row whose `value` does not fit this column.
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
