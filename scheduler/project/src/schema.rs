//! JSON Schemas for editors, made from the types that read the files.

use schemars::generate::SchemaSettings;
use schemars::transform::{Transform, transform_subschemas};
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::spec::project::ProjectFile;
use crate::spec::workflow::WorkflowFile;

/// The schema of `landfall.yaml`.
pub fn project_schema() -> Value {
    schema_of::<ProjectFile>()
}

/// The schema of a file under `workflows/`.
pub fn workflow_schema() -> Value {
    schema_of::<WorkflowFile>()
}

fn schema_of<T: JsonSchema>() -> Value {
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<T>();
    transform_subschemas(&mut LoaderLeniency, &mut schema);
    schema.to_value()
}

/// Widens the schema to what the loader takes: any scalar as text, one value as a list of one,
/// and a placeholder for any value.
#[derive(Clone)]
struct LoaderLeniency;

impl Transform for LoaderLeniency {
    fn transform(&mut self, schema: &mut Schema) {
        transform_subschemas(self, schema);
        let Some(keys) = schema.as_object_mut() else { return };
        let mut types = match keys.get("type") {
            Some(Value::Array(types)) => types.clone(),
            other => other.cloned().into_iter().collect(),
        };
        let has = |name: &str| types.iter().any(|kind| kind == name);
        if keys.contains_key("const") || types.is_empty() && !keys.contains_key("enum") {
            return;
        }
        if has("string") && !keys.contains_key("enum") {
            types.extend([json!("number"), json!("boolean")]);
            keys.insert("type".to_owned(), types.into());
            return;
        }
        let mut shapes = vec![json!({"type": "string", "pattern": r"\$\{\{"})];
        shapes.extend(keys.get("items").cloned());
        let description = keys.remove("description");
        shapes.insert(0, std::mem::take(keys).into());
        keys.extend(description.map(|text| ("description".to_owned(), text)));
        keys.insert("anyOf".to_owned(), shapes.into());
    }
}
