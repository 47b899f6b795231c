//! Routes for runs, their instances and their attempts.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE, LOCATION};
use axum::response::IntoResponse;
use landfall_app::use_cases::attempts::{
    self, Artifact, Attempt, AttemptQuery, CsvFile, LogQuery, LogStream, LogText, LogTextQuery,
    QueryResult,
};
use landfall_app::use_cases::clear::{self, Clear, Outcome};
use landfall_app::use_cases::instances::{self, Instance, InstanceQuery, TaskQuery};
use landfall_app::use_cases::interventions::{self, Kill, Marking};
use landfall_app::use_cases::logs::{self, LineQuery, LogLine};
use landfall_app::use_cases::releases::MAX_UPLOAD_BYTES;
use landfall_app::use_cases::runs::{self, Run, RunQuery, Trigger, TriggerPreview, Triggered};
use landfall_app::use_cases::test_runs::{self, TestInputs, TestRun};
use landfall_app::use_cases::webhooks::{self, MAX_WEBHOOK_BYTES, WebhookReceipt};
use landfall_app::{Page, Paging};

use crate::incoming::Incoming;
use crate::route::routes;

routes! {
    tag "runs" {
        /// Cancel a run's unfinished instances
        post "/api/v1/runs/{id}/kill" => interventions::kill_run, path("id" = i64), body(Kill)
            -> OK "Its attempts are being stopped": Outcome;

        /// Start a run now
        post "/api/v1/workflows/{name}/runs" => runs::trigger_run, path("name" = String),
            body(Trigger), reply(triggered) -> CREATED "The run": Run
            | OK "What a dry run would do": TriggerPreview;

        /// Start a run by a signed call
        ///
        /// For a workflow with `on.webhook`. In place of a token it takes the headers `webhook-id`,
        /// `webhook-timestamp` and `webhook-signature` of Standard Webhooks.
        post "/api/v1/hooks/workflows/{name}" => webhooks::call_webhook, path("name" = String),
            read(webhook_call), raw_body(content = String, description = "Any text, for the run's tasks"),
            limit(MAX_WEBHOOK_BYTES) -> ACCEPTED "The event is stored": WebhookReceipt;

        /// List runs
        get "/api/v1/runs" => runs::list_runs, query(RunQuery), page(Paging)
            -> OK "Newest first": Page<Run>;

        /// Show a run
        get "/api/v1/runs/{id}" => runs::get_run, path("id" = i64) -> OK "The run": Run;

        /// Run one unpublished task on a worker
        ///
        /// The task uses test connections, is not retried and is left out of history. It is kept a
        /// day.
        post "/api/v1/test-runs" => test_runs::start_test_run, body(TestRun),
            limit(MAX_UPLOAD_BYTES), reply(run_started) -> CREATED "The run": Run;

        /// Show the upstream outputs that a test run was given, and what its `if` came to
        get "/api/v1/test-runs/{id}/inputs" => test_runs::get_test_inputs, path("id" = i64)
            -> OK "Each output, with where it comes from": TestInputs;
    }
    tag "instances" {
        /// Run instances again, and whatever is downstream of them
        post "/api/v1/clear" => clear::clear, body(Clear)
            -> OK "What it reached, or would": Outcome;

        /// List instances
        get "/api/v1/instances" => instances::list_instances, query(InstanceQuery), page(Paging)
            -> OK "The newest run first, each in file order": Page<Instance>;

        /// List a run's instances, each with why it waits
        get "/api/v1/runs/{id}/instances" => instances::explain_run, path("id" = i64),
            query(TaskQuery), page(Paging)
            -> OK "In file order, with the items of a list after their task": Page<Instance>;

        /// Show an instance, with why it waits
        get "/api/v1/runs/{id}/instances/{task}" => instances::explain_instance,
            path("id" = i64, "task" = String) -> OK "The instance": Instance;

        /// Cancel an instance
        post "/api/v1/runs/{id}/instances/{task}/kill" => interventions::kill_instance,
            path("id" = i64, "task" = String), body(Kill)
            -> OK "Its attempt is being stopped": Outcome;

        /// Set an instance's final state, stopping any running attempt
        post "/api/v1/runs/{id}/instances/{task}/mark" => interventions::mark_instance,
            path("id" = i64, "task" = String), body(Marking) -> OK "What it reached": Outcome;
    }
    tag "attempts" {
        /// List a run's attempts
        get "/api/v1/runs/{id}/attempts" => attempts::list_attempts, path("id" = i64),
            query(AttemptQuery), page(Paging) -> OK "As they started": Page<Attempt>;

        /// Show an attempt
        get "/api/v1/attempts/{id}" => attempts::get_attempt, path("id" = i64)
            -> OK "The attempt": Attempt;

        /// Read or follow what an attempt printed
        get "/api/v1/attempts/{id}/log" => attempts::get_log, path("id" = i64), query(LogQuery),
            reply(log_stream) -> OK "UTF-8, with secrets masked": String;

        /// Read the end of a log as clean text, or what follows an earlier reading
        get "/api/v1/attempts/{id}/text" => attempts::get_log_text, path("id" = i64),
            query(LogTextQuery) -> OK "Up to 256 KiB of it": LogText;

        /// Show the first rows of a `sql` attempt's result
        get "/api/v1/attempts/{id}/result" => attempts::get_result, path("id" = i64)
            -> OK "The rows": QueryResult;

        /// Download the first rows of a `sql` attempt's result
        ///
        /// Text that a spreadsheet would take for a formula gets a leading `'`.
        get "/api/v1/attempts/{id}/result.csv" => attempts::download_result, path("id" = i64),
            reply(csv_file) -> OK "The rows": String as "text/csv";

        /// List the files that an attempt left
        get "/api/v1/attempts/{id}/artifacts" => attempts::list_artifacts, path("id" = i64),
            page(Paging) -> OK "By name": Page<Artifact>;

        /// Download a file that an attempt left
        get "/api/v1/attempts/{id}/artifacts/{name}" => attempts::get_artifact,
            path("id" = i64, "name" = String), reply(text_file)
            -> OK "UTF-8, with secrets masked": String;

        /// Search logs
        ///
        /// Each request scans a limited amount, so a short or empty page may still have a `next`.
        get "/api/v1/logs" => logs::search_logs, query(LineQuery), page(Paging)
            -> OK "The latest attempt first": Page<LogLine>;
    }
}

pub(super) fn run_started(run: Run, request: &Incoming) -> impl IntoResponse {
    let location = format!("{}/api/v1/runs/{}", request.site().base_path, run.id);
    (StatusCode::CREATED, [(LOCATION, location)], Json(run))
}

fn triggered(triggered: Triggered, request: &Incoming) -> impl IntoResponse {
    match triggered {
        Triggered::Run(run) => run_started(*run, request).into_response(),
        Triggered::Preview(preview) => Json(preview).into_response(),
    }
}

/// Streams a log. An error aborts the connection, so a partial log does not look complete.
fn log_stream(chunks: LogStream, _: &Incoming) -> impl IntoResponse {
    // The second header turns off buffering in nginx.
    let headers = [("content-type", "text/plain; charset=utf-8"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(chunks))
}

fn text_file(bytes: Vec<u8>, _: &Incoming) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; charset=utf-8")], bytes)
}

fn csv_file(CsvFile { name, text }: CsvFile, _: &Incoming) -> impl IntoResponse {
    let disposition = format!("attachment; filename=\"{name}\"");
    ([(CONTENT_TYPE, "text/csv; charset=utf-8")], [(CONTENT_DISPOSITION, disposition)], text)
}
