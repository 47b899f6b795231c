//! Routes for workflows and their backfills.

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use landfall_app::use_cases::backfills::{self, Backfill, BackfillStart, NewBackfill};
use landfall_app::use_cases::clear::Outcome;
use landfall_app::use_cases::dates::{self, TaskForDate};
use landfall_app::use_cases::workflows::{
    self, Boost, NewBoost, NewPause, Resume, Resumed, Task, Workflow, WorkflowQuery,
};
use landfall_app::{Page, Paging};

use crate::incoming::Incoming;
use crate::route::routes;

routes! {
    tag "workflows" {
        /// Show a task's state for a business date
        ///
        /// Uses every tick of that date or, if there is none, the date's last manual run.
        get "/api/v1/workflows/{name}/tasks/{task}/dates/{ds}" => dates::get_task_for_date,
            path("name" = String, "task" = String, "ds" = String) -> OK "The state": TaskForDate;

        /// List the current release's workflows
        get "/api/v1/workflows" => workflows::list_workflows, query(WorkflowQuery), page(Paging)
            -> OK "By name": Page<Workflow>;

        /// Show a workflow
        get "/api/v1/workflows/{name}" => workflows::get_workflow, path("name" = String)
            -> OK "The workflow": Workflow;

        /// List a workflow's tasks
        get "/api/v1/workflows/{name}/tasks" => workflows::list_tasks, path("name" = String),
            page(Paging) -> OK "In file order": Page<Task>;

        /// Pause a workflow
        ///
        /// No new run or attempt starts. Running attempts continue. A second pause replaces the
        /// end and the waiver of the first.
        post "/api/v1/workflows/{name}/pause" => workflows::pause_workflow, path("name" = String),
            body(NewPause) -> OK "The workflow": Workflow;

        /// Resume a workflow
        ///
        /// The workflow's `catch_up` setting decides which missed ticks run.
        post "/api/v1/workflows/{name}/resume" => workflows::resume_workflow, path("name" = String),
            body(Resume) -> OK "The workflow, and what resuming it does": Resumed;

        /// Temporarily give a task and its upstream the highest priority
        post "/api/v1/workflows/{name}/tasks/{task}/boost" => workflows::boost_task,
            path("name" = String, "task" = String), body(NewBoost)
            -> OK "The boost, which replaces any earlier one": Boost;

        /// End a task's boost
        delete "/api/v1/workflows/{name}/tasks/{task}/boost" => workflows::end_boost,
            path("name" = String, "task" = String) -> OK "The ended boost": Boost;
    }
    tag "backfills" {
        /// Run a workflow for past business dates, at low priority
        post "/api/v1/workflows/{name}/backfills" => backfills::start_backfill,
            path("name" = String), body(NewBackfill), reply(backfill_started)
            -> CREATED "Started": BackfillStart | OK "What a dry run would do": BackfillStart;

        /// List backfills
        get "/api/v1/backfills" => backfills::list_backfills, page(Paging)
            -> OK "Newest first": Page<Backfill>;

        /// Show a backfill
        get "/api/v1/backfills/{id}" => backfills::get_backfill, path("id" = i64)
            -> OK "The backfill": Backfill;

        /// Kill a backfill's started runs, and undo the others
        post "/api/v1/backfills/{id}/cancel" => backfills::cancel_backfill, path("id" = i64),
            check(no_body) -> OK "What it reached": Outcome;
    }
}

fn backfill_started(start: BackfillStart, _: &Incoming) -> impl IntoResponse {
    (if start.id.is_some() { StatusCode::CREATED } else { StatusCode::OK }, Json(start))
}
