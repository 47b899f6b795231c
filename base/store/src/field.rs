//! Maps Rust values to columns. Only BIGINT, DOUBLE PRECISION, TEXT and bytes are used, because
//! only they behave the same in both databases.

use std::collections::BTreeMap;

use jiff::civil::Date;
use landfall_model::state::{AttemptStatus, InstanceState, RunState};
use landfall_model::time::{Millis, Moment};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::Row as _;
use sqlx::any::AnyRow;

use crate::{Result, StoreError};

/// A bound value. PostgreSQL needs a NULL to have a type.
#[derive(Clone, Debug)]
pub(crate) enum Value {
    Integer(Option<i64>),
    Real(Option<f64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

/// A value that can be bound to a statement.
pub(crate) trait Bind {
    const NULL: Value;
    fn value(&self) -> Value;
}

/// A type that can be decoded from one column.
pub(crate) trait Field: Sized {
    fn read(row: &AnyRow, column: usize) -> Result<Option<Self>>;

    fn required(row: &AnyRow, column: usize) -> Result<Self> {
        Self::read(row, column)?.ok_or_else(|| StoreError::unreadable("an unexpected NULL"))
    }
}

/// A type that can be decoded from a row: a record, or a tuple of fields.
pub(crate) trait FromRow: Sized {
    fn from_row(row: &AnyRow) -> Result<Self>;
}

/// A struct whose fields are a table's columns.
pub(crate) trait Record: FromRow {
    const COLUMNS: &[&str];
    fn values(&self) -> Vec<Value>;

    fn columns() -> String {
        Self::COLUMNS.join(", ")
    }
}

/// Declares a [`Record`].
macro_rules! record {
    ($(#[$outer:meta])* $visibility:vis struct $name:ident {
        $($(#[$inner:meta])* pub $field:ident: $kind:ty,)*
    }) => {
        $(#[$outer])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        $visibility struct $name { $($(#[$inner])* pub $field: $kind,)* }

        impl $crate::field::FromRow for $name {
            fn from_row(row: &sqlx::any::AnyRow) -> $crate::Result<Self> {
                let mut columns = 0..;
                let mut next = || columns.next().unwrap_or_default();
                Ok(Self { $($field: $crate::field::Field::required(row, next())?,)* })
            }
        }

        impl $crate::field::Record for $name {
            const COLUMNS: &[&str] = &[$(stringify!($field)),*];

            fn values(&self) -> Vec<$crate::field::Value> {
                vec![$($crate::field::Bind::value(&self.$field)),*]
            }
        }
    };
}

/// Stores a type by converting to and from another column type.
macro_rules! stored_as {
    ($kind:ty, $stored:ty, $write:expr, $read:expr) => {
        impl $crate::field::Bind for $kind {
            const NULL: $crate::field::Value = <$stored as $crate::field::Bind>::NULL;

            fn value(&self) -> $crate::field::Value {
                let write: fn(&Self) -> $stored = $write;
                $crate::field::Bind::value(&write(self))
            }
        }

        impl $crate::field::Field for $kind {
            fn read(row: &sqlx::any::AnyRow, column: usize) -> $crate::Result<Option<Self>> {
                let read: fn($stored) -> $crate::Result<Self> = $read;
                <$stored as $crate::field::Field>::read(row, column)?.map(read).transpose()
            }
        }
    };
}

/// Stores a type as JSON text.
macro_rules! stored_as_json {
    ($kind:ty) => {
        stored_as!($kind, String, $crate::field::to_json, $crate::field::from_json);
    };
}

/// Stores each `named_enum!` as its name.
macro_rules! stored_by_name {
    ($($kind:ty),*) => {
        $(stored_as!($kind, String, |value| value.to_string(), $crate::field::parsed);)*
    };
}

stored_by_name!(AttemptStatus, InstanceState, RunState);

macro_rules! native {
    ($($kind:ty => $variant:ident),*) => {$(
        impl Bind for $kind {
            const NULL: Value = Value::$variant(None);

            fn value(&self) -> Value {
                Value::$variant(Some(self.to_owned()))
            }
        }

        impl Field for $kind {
            fn read(row: &AnyRow, column: usize) -> Result<Option<Self>> {
                Ok(row.try_get(column)?)
            }
        }
    )*};
}

native!(i64 => Integer, f64 => Real, String => Text, Vec<u8> => Bytes);

macro_rules! narrow_integers {
    ($($kind:ty),*) => {$(
        stored_as!(
            $kind,
            i64,
            |&number| i64::try_from(i128::from(number)).unwrap_or(i64::MAX),
            |number| number.try_into().map_err(StoreError::unreadable)
        );
    )*};
}

narrow_integers!(i32, u16, u32, u64);
stored_as!(bool, i64, |&flag| flag.into(), |number| Ok(number != 0));
stored_as!(Moment, i64, |moment| moment.0, |number| Ok(Moment(number)));
stored_as!(Millis, i64, |length| length.0, |number| Ok(Millis(number)));
stored_as!(Date, String, Date::to_string, parsed);
stored_as_json!(Vec<String>);
stored_as_json!(BTreeMap<String, String>);
stored_as_json!(serde_json::Value);

impl Bind for str {
    const NULL: Value = Value::Text(None);

    fn value(&self) -> Value {
        Value::Text(Some(self.to_owned()))
    }
}

impl<T: Bind + ?Sized> Bind for &T {
    const NULL: Value = T::NULL;

    fn value(&self) -> Value {
        T::value(self)
    }
}

impl<T: Bind> Bind for Option<T> {
    const NULL: Value = T::NULL;

    fn value(&self) -> Value {
        self.as_ref().map_or(T::NULL, T::value)
    }
}

impl<T: Field> Field for Option<T> {
    fn read(row: &AnyRow, column: usize) -> Result<Option<Self>> {
        T::read(row, column).map(Some)
    }
}

macro_rules! tuples {
    ($(($($kind:ident $column:literal),*))*) => {$(
        impl<$($kind: Field),*> FromRow for ($($kind,)*) {
            fn from_row(row: &AnyRow) -> Result<Self> {
                Ok(($($kind::required(row, $column)?,)*))
            }
        }
    )*};
}

tuples!((A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));

pub(crate) fn parsed<T: std::str::FromStr<Err: ToString>>(text: String) -> Result<T> {
    text.parse().map_err(StoreError::unreadable)
}

pub(crate) fn to_json<T: Serialize>(value: &T) -> String {
    serde_json::to_string(value).expect("stored types have only text keys")
}

pub(crate) fn from_json<T: DeserializeOwned>(text: String) -> Result<T> {
    serde_json::from_str(&text).map_err(StoreError::unreadable)
}
