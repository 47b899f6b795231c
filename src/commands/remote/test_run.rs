//! `landfall test --on-worker`: runs an unpublished task on the service, and follows its log.

use std::collections::BTreeSet;
use std::io;

use anyhow::Context as _;
use jiff::civil::Date;
use landfall_app::use_cases::attempts::{Attempt, LogQuery, QueryResult};
use landfall_app::use_cases::runs::Run;
use landfall_app::use_cases::test_runs::{TestInputs, TestOutput, TestRun};
use landfall_model::state::AttemptStatus;
use landfall_spec::{AttemptResult, Preview, PreviewColumn};
use reqwest::Method;

use super::logs::AttemptSelector;
use super::target::{Name, Target};
use crate::client::Client;
use crate::failure::Failure;

/// Copies the log to standard error, and returns the business date and the result.
pub fn follow(client: &Client, test: &TestRun) -> Result<(Date, AttemptResult), Failure> {
    let run: Run = client.post(&["test-runs"], test)?;
    eprintln!("Testing {}/{} for {}, as run {}.", test.workflow, test.task, run.ds, run.id);
    report_inputs(&client.get(&["test-runs", &run.id.to_string(), "inputs"])?);
    let name = Name { workflow: test.workflow.clone(), task: Some(test.task.clone()) };
    let target = Target { name: Some(name), run: Some(run.id), ds: None };
    let id = AttemptSelector { target, attempt: None }.find(client, true)?.to_string();
    let request = client.request(Method::GET, &["attempts", &id, "log"]);
    let mut log = client.send(request.query(&LogQuery { follow: Some(true), offset: None }))?;
    io::copy(&mut log, &mut io::stderr()).context("the log stream was interrupted")?;
    let result = match client.get::<QueryResult>(&["attempts", &id, "result"]) {
        // Only queries have a result.
        Err(Failure::Input(_)) => None,
        result => Some(result?),
    };
    let preview = result.map(|QueryResult { columns, rows, total_rows }| {
        let columns =
            columns.into_iter().map(|name| PreviewColumn { name, is_numeric: false }).collect();
        Preview { columns, rows, total_rows }
    });
    let attempt: Attempt = client.get(&["attempts", &id])?;
    let outcome = match attempt.status.as_str() {
        "success" => AttemptStatus::Success,
        "timed_out" => AttemptStatus::TimedOut,
        "cancelled" => AttemptStatus::Cancelled,
        "lost" => AttemptStatus::Lost,
        _ => AttemptStatus::Failed,
    };
    let ended = AttemptResult {
        exit_status: attempt.exit_code,
        outputs: attempt.outputs,
        preview,
        rows: attempt.row_count,
        ..AttemptResult::new(outcome, attempt.message.unwrap_or_default())
    };
    Ok((run.ds.parse()?, ended))
}

/// Says that a test ignores the task's `if`, and what a real run would do.
pub fn report_condition(condition: &str, is_met: Option<bool>) {
    let verdict = match is_met {
        Some(true) => "is true, so a real run would start it too",
        Some(false) => "is false, so a real run would skip it",
        None => "cannot be evaluated with these outputs and parameters",
    };
    eprintln!("A test ignores the task's `if`. Here `{condition}` {verdict}.");
}

fn report_inputs(inputs: &TestInputs) {
    let real =
        inputs.outputs.iter().filter_map(|TestOutput { task, run, .. }| Some((task, (*run)?)));
    for (task, run) in BTreeSet::from_iter(real) {
        eprintln!("The outputs of {task} come from run {run}.");
    }
    if !inputs.without_outputs.is_empty() {
        let tasks = inputs.without_outputs.join(", ");
        eprintln!("No recent success of {tasks} was found; supply any outputs with --output.");
    }
    if let Some(condition) = &inputs.condition {
        report_condition(condition, inputs.is_condition_met);
    }
}
