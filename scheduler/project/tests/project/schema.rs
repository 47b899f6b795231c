//! The JSON Schemas, checked by an independent validator.

use landfall_project::{Project, Sources, project_schema, workflow_schema};
use serde_json::{Value, json};

use crate::{example, sources};

fn validate(schema: Value, document: &Value) -> Result<(), String> {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:landfall", schema).unwrap();
    let index = compiler.compile("urn:landfall", &mut schemas).unwrap();
    schemas.validate(document, index).map_err(|error| format!("{error:#}"))
}

#[test]
fn the_schemas_accept_the_example() {
    let sources = Sources::read(&example()).unwrap();
    let files: Vec<_> = sources.files().filter(|(path, _)| path.ends_with(".yaml")).collect();
    assert_eq!(files.len(), 5);
    for (path, file) in files {
        let schema = if path == "landfall.yaml" { project_schema() } else { workflow_schema() };
        assert_eq!(
            validate(schema, &serde_saphyr::from_slice(&file.bytes).unwrap()),
            Ok(()),
            "{path}"
        );
    }
}

#[test]
fn the_schema_and_the_loader_agree() {
    let agree = |settings: Value, task: Value, is_valid: bool| {
        let workflow = json!({"vars": {"n": 1}, "tasks": {"first": {"shell": "x"}, "t": task}});
        let files = sources(&settings.to_string(), &[("w", &workflow.to_string())]);
        let checked =
            validate(project_schema(), &settings).and(validate(workflow_schema(), &workflow));
        let loaded = Project::from_sources(&files);
        assert_eq!(
            (checked.is_ok(), loaded.is_ok()),
            (is_valid, is_valid),
            "{settings} {workflow}"
        );
    };
    for (task, is_valid) in [
        (json!({"shell": true, "needs": "first", "pool": "db", "when": "all_done"}), true),
        (json!({"shell": "x", "retries": "${{ vars.n }}", "env": {"A": 1}, "sla": null}), true),
        (json!({"shell": "x", "retrys": 1}), false),
        (json!({"shell": "x", "retries": "many"}), false),
        (json!({"shell": "x", "when": "later"}), false),
        (json!({"shell": "x", "sla": {"by": "07:00", "importanse": 1}}), false),
        (json!({"retries": 1}), false),
    ] {
        agree(json!({"pools": {"db": 1}}), task, is_valid);
    }
    for settings in [json!({"pool": {}}), json!({"defaults": {"shell": "x"}})] {
        agree(settings, json!({"shell": "x"}), false);
    }
}

#[test]
fn every_key_of_a_project_a_workflow_and_a_task_is_described() {
    let (project, workflow) = (project_schema(), workflow_schema());
    let task = &workflow["definitions"]["Task"]["anyOf"][0];
    for (root, schema) in [(&project, &project), (&workflow, &workflow), (&workflow, task)] {
        for (key, property) in schema["properties"].as_object().unwrap() {
            let referred = ["/$ref", "/allOf/0/$ref", "/anyOf/0/$ref"]
                .iter()
                .find_map(|path| root.pointer(&property.pointer(path)?.as_str()?[1..]));
            let is_described = |schema: &Value| schema["description"].is_string();
            assert!(is_described(property) || referred.is_some_and(is_described), "{key}");
        }
    }
}
