//! The shape of the YAML files. Comments on these types become the JSON Schema's descriptions.

pub mod alerting;
pub mod project;
pub mod source;
pub mod subscription;
pub mod task;
pub mod values;
pub mod workflow;

use std::borrow::Cow;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

/// A value shaped like `T`, which the loader reads from the YAML tree to keep its locations.
pub struct FromTree<T>(PhantomData<T>);

impl<'de, T> Deserialize<'de> for FromTree<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        IgnoredAny::deserialize(deserializer).map(|_| Self(PhantomData))
    }
}

impl<T: JsonSchema> JsonSchema for FromTree<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// Either shape, in the schema.
#[derive(JsonSchema)]
#[serde(untagged)]
#[schemars(inline, description = "")]
#[expect(dead_code, reason = "only its schema is used")]
pub enum Either<A, B> {
    One(A),
    Other(B),
}

/// The words that the schema offers for one of the scheduler's enums.
macro_rules! words {
    ($name:ident: $($word:literal),*) => {
        pub struct $name;

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "enum": [$($word),*] })
            }
        }
    };
}

words!(PrioritizeWord: "declared", "graph", "forecast");
words!(RunEndWord: "success", "failed", "cancelled");
words!(CatchUpWord: "all", "latest", "none");
words!(WhenWord: "all_succeeded", "all_done", "any_failed");
words!(OnVolumeAnomalyWord: "alert", "fail", "ignore");
words!(RerunWord: "allow", "confirm", "never");
words!(SeverityWord: "info", "warning", "critical");
words!(PeriodWord: "day", "week", "month");
