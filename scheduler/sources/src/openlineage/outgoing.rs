//! Builds the OpenLineage event for the start or the end of a run or an attempt.
//!
//! An event holds names, times and counts. It holds no command, SQL, parameter or error message,
//! since any of those may quote a secret.

use landfall_model::state::AttemptStatus;
use landfall_model::table::Table;
use landfall_project::Project;
use landfall_store::{QueuedEvent, Run, digest};
use serde_json::{Value, json};

use super::datasets::from_table;

const PRODUCER: &str = concat!("urn:landfall:", env!("CARGO_PKG_VERSION"));
const SPEC: &str = "https://openlineage.io/spec";

/// `project` is the run's release.
pub(super) fn event(queued: &QueuedEvent, run: &Run, project: &Project, namespace: &str) -> Value {
    let workflow = project.definitions.workflows.get(&run.workflow);
    let tasks = workflow.into_iter().flat_map(|workflow| &workflow.tasks);
    let task = tasks.into_iter().find(|task| Some(&task.name) == queued.task.as_ref());
    let run_id =
        |part: &str| uuid(&format!("{namespace}\n{}\n{}\n{part}", run.id, run.created_at.0));
    let workflow_job = json!({"namespace": namespace, "name": run.workflow});

    let nominal = json!({"nominalStartTime": run.tick.timestamp()});
    let mut run_facets = json!({"nominalTime": facet("1-0-1", "NominalTimeRunFacet", nominal)});
    let (id, name, kind, owner) = match &queued.task {
        None => {
            let owner = workflow.and_then(|workflow| workflow.owner.as_ref());
            (run_id(""), run.workflow.clone(), "DAG", owner)
        }
        Some(name) => {
            let parent = json!({"run": {"runId": run_id("")}, "job": workflow_job});
            run_facets["parent"] = facet("1-0-1", "ParentRunFacet", parent);
            let (id, owner) = (
                run_id(&format!("{name}\n{}", queued.number)),
                task.and_then(|task| task.owner.as_ref()),
            );
            (id, format!("{}.{name}", run.workflow), "TASK", owner)
        }
    };
    let kind = json!({"processingType": "BATCH", "integration": "LANDFALL", "jobType": kind});
    let mut job_facets = json!({"jobType": facet("2-0-4", "JobTypeJobFacet", kind)});
    if let Some(owner) = owner {
        let owners = json!({"owners": [{"name": owner}]});
        job_facets["ownership"] = facet("1-0-1", "OwnershipJobFacet", owners);
    }

    let datasets = |tables: Option<&Vec<Table>>| -> Vec<Value> {
        let datasets = tables.into_iter().flatten().map(|table| {
            let connection =
                table.connection.as_ref().and_then(|name| project.connections.get(name));
            let (namespace, name) = from_table(table, connection, namespace);
            json!({"namespace": namespace, "name": name})
        });
        datasets.collect()
    };
    let mut outputs = datasets(task.map(|task| &task.lineage.writes));
    if let ([output], Some(rows), AttemptStatus::Success) =
        (&mut outputs[..], queued.row_count, queued.status)
    {
        let rows = facet("1-0-2", "OutputStatisticsOutputDatasetFacet", json!({"rowCount": rows}));
        output["outputFacets"] = json!({"outputStatistics": rows});
    }
    json!({
        "eventType": match queued.status {
            AttemptStatus::Running => "START",
            AttemptStatus::Success => "COMPLETE",
            AttemptStatus::Failed | AttemptStatus::TimedOut => "FAIL",
            _ => "ABORT",
        },
        "eventTime": queued.at.timestamp(),
        "producer": PRODUCER,
        "schemaURL": format!("{SPEC}/2-0-2/OpenLineage.json#/$defs/RunEvent"),
        "run": {"runId": id, "facets": run_facets},
        "job": {"namespace": namespace, "name": name, "facets": job_facets},
        "inputs": datasets(task.map(|task| &task.lineage.reads)),
        "outputs": outputs,
    })
}

fn facet(version: &str, name: &str, mut fields: Value) -> Value {
    fields["_producer"] = PRODUCER.into();
    fields["_schemaURL"] = format!("{SPEC}/facets/{version}/{name}.json#/$defs/{name}").into();
    fields
}

/// Returns a UUID of version 8 that depends only on `key`, so that a resent event has the same one.
fn uuid(key: &str) -> String {
    let hex = digest(key.as_bytes());
    format!("{}-{}-8{}-a{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
}
