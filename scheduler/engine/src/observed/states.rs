//! The states that a push may report, which are fewer than Landfall's own.

use std::str::FromStr;

use landfall_model::state::{AttemptStatus, InstanceState};
use serde::{Deserialize as _, Deserializer};
use utoipa::openapi::schema::SchemaType;
use utoipa::openapi::{ObjectBuilder, Type};

const INSTANCE_STATES: &[&str] =
    &["waiting", "success", "skipped", "blocked", "cancelled", "failed"];
const ATTEMPT_STATUSES: &[&str] = &["running", "success", "failed", "cancelled"];

pub fn instance_state<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<InstanceState>, D::Error> {
    Option::<String>::deserialize(input)?.map(|name| one_of(&name, INSTANCE_STATES)).transpose()
}

pub fn attempt_status<'de, D: Deserializer<'de>>(input: D) -> Result<AttemptStatus, D::Error> {
    one_of(&String::deserialize(input)?, ATTEMPT_STATUSES)
}

pub fn instance_state_schema() -> ObjectBuilder {
    let names = INSTANCE_STATES.iter().copied().map(Some).chain([None]);
    let kinds = SchemaType::from_iter([Type::String, Type::Null]);
    ObjectBuilder::new().schema_type(kinds).enum_values(Some(names))
}

pub fn attempt_status_schema() -> ObjectBuilder {
    ObjectBuilder::new()
        .schema_type(Type::String)
        .enum_values(Some(ATTEMPT_STATUSES.iter().copied()))
}

fn one_of<T: FromStr, E: serde::de::Error>(name: &str, names: &'static [&str]) -> Result<T, E> {
    let parsed = name.parse().ok().filter(|_| names.contains(&name));
    parsed.ok_or_else(|| E::unknown_variant(name, names))
}
