//! Checks values of PostgreSQL-specific types, such as arrays, ranges, `money` and `interval`.
//! There are too many to model, so the server does the conversion.

use std::collections::BTreeSet;

use sqlx::AssertSqlSafe;
use sqlx::postgres::PgConnection;

use crate::database::bad_value;
use crate::row::digits::Digits;
use crate::{Column, ColumnType, Row};

/// Types that may reformat a value but never lose information.
const LOSSLESS_TYPES: [&str; 10] = [
    "uuid",
    "inet",
    "xml",
    "jsonpath",
    "int4range",
    "int8range",
    "int4multirange",
    "int8multirange",
    "boolean",
    "bytea",
];

/// Fails with a reason that names the column, if a value would not arrive unchanged.
pub async fn check_native_types(
    connection: &mut PgConnection,
    columns: &[Column],
    rows: &[Row],
) -> sqlx::Result<()> {
    for (position, column) in
        columns.iter().enumerate().filter(|(_, column)| column.kind == ColumnType::Any)
    {
        let Column { name, declared, type_name, .. } = column;
        let values: BTreeSet<_> = rows.iter().filter_map(|row| row[position].text()).collect();
        if values.is_empty() {
            continue;
        }
        let unlimited = if type_name == "money" { "money::numeric" } else { type_name };
        let sql = format!(
            "SELECT given, stored, format('%s', given::{unlimited})
             FROM unnest($1::text[]) AS given, format('%s', given::{declared}) AS stored
             WHERE stored <> given"
        );
        let query = sqlx::query_as::<_, (String, String, String)>(AssertSqlSafe(sql));
        let normalized = match query.bind(Vec::from_iter(values)).fetch_all(&mut *connection).await
        {
            // Bad data, or a syntax error in a value.
            Err(sqlx::Error::Database(error))
                if error.code().is_some_and(|code| ["22", "23", "42"].contains(&&code[..2])) =>
            {
                let reason = format!("column `{name}` ({declared}): {}", error.message());
                return Err(bad_value(reason));
            }
            normalized => normalized?,
        };
        for (given, stored, unlimited) in normalized {
            if !is_same_value(type_name, &given, &stored, &unlimited) {
                let why =
                    format!("it would become {:?}", &stored[..stored.floor_char_boundary(60)]);
                return Err(bad_value(column.rejection(&given, &why)));
            }
        }
    }
    Ok(())
}

/// `unlimited` is what the type would store without the column's length or precision.
fn is_same_value(type_name: &str, given: &str, stored: &str, unlimited: &str) -> bool {
    match type_name {
        "name" | "\"char\"" | "tsvector" | "tsquery" => false,
        _ if stored == "empty" => given.trim().eq_ignore_ascii_case(stored),
        _ if LOSSLESS_TYPES.contains(&type_name.trim_end_matches("[]")) => true,
        "macaddr" | "macaddr8" => {
            given.to_lowercase().replace([':', '-', '.'], "") == stored.replace(':', "")
        }
        "money" => Digits::parse(&given.trim().replacen('$', "", 1)) == Digits::parse(unlimited),
        "interval" => {
            let mut fractions = given.split('.').skip(1).map(|rest| {
                rest.split(|character: char| !character.is_ascii_digit()).next().unwrap_or_default()
            });
            // A bare number names no unit.
            Digits::parse(given.trim_matches([' ', '{', '}'])).is_none()
                && stored == unlimited
                && fractions.all(|digits| digits.trim_end_matches('0').len() <= 6)
        }
        _ => {
            let brackets =
                |text: &str| text.replace(|character| !"{}()[]<>".contains(character), "");
            brackets(given) == brackets(stored)
                && normalized_tokens(given).eq(normalized_tokens(stored))
        }
    }
}

/// Splits a value into tokens without punctuation, normalising numbers and times.
fn normalized_tokens(text: &str) -> impl Iterator<Item = String> {
    let normalized_tokens = text
        .split(|character: char| character.is_whitespace() || "{}()[]<>,\"".contains(character));
    normalized_tokens.filter(|word| !word.is_empty()).map(|word| match Digits::parse(word) {
        // Leading zeros are significant in a bit string.
        Some(number) if word.contains(['.', 'e', 'E']) => number.to_string(),
        _ => word.trim_end_matches(":00").to_lowercase(),
    })
}
