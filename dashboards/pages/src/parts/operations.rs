//! The forms that run and stop things.

use landfall_web::{Action, Field, Form, Input, Then};
use serde_json::json;

pub fn trigger(workflow: &str) -> Action {
    Form::post(path!("/api/v1/workflows/{}/runs", workflow), t!("Start the run"))
        .with(
            Field::new("ds", t!("Business date"), Input::Date)
                .hint(t!("By default, the latest tick's")),
        )
        .with(parameters())
        .with(Field::checkbox("alone", t!("Ignore dependencies on other runs, and a pause")))
        .with_preview(path!("/previews/trigger/{}", workflow))
        .then(Then::Go("/runs/{id}".to_owned()))
        .in_dialog(t!("Trigger"), t!("Trigger {workflow}", workflow))
        .primary()
}

pub fn parameters() -> Field {
    Field::new("params", t!("Parameters"), Input::Pairs).hint(t!("One name=value on each line"))
}

pub fn pause(workflow: &str, is_paused: bool) -> Action {
    let (verb, form) = match is_paused {
        true => {
            let form = Form::post(path!("/api/v1/workflows/{}/resume", workflow), t!("Resume"));
            (t!("Resume"), form.with_preview(path!("/previews/resume/{}", workflow)))
        }
        false => {
            let duration = Field::text("duration", t!("Resume after"));
            let form = Form::post(path!("/api/v1/workflows/{}/pause", workflow), t!("Pause"))
                .explain(t!("No new run or attempt starts. Running attempts continue."))
                .with(duration.hint(t!("Such as 2h. By default, never")))
                .with(Field::checkbox("waive_slas", t!("Waive its SLAs meanwhile")));
            (t!("Pause"), form)
        }
    };
    form.in_dialog(verb, format!("{verb} {workflow}"))
}

pub fn backfill(workflow: &str) -> Action {
    let existing = [
        ("rerun", t!("Run them again")),
        ("failed", t!("Rerun what did not succeed")),
        ("keep", t!("Leave them")),
    ];
    Form::post(path!("/api/v1/workflows/{}/backfills", workflow), t!("Start the backfill"))
        .explain(t!("Runs past business dates at low priority. Choose the dates to see a preview."))
        .with(Field::new("from", t!("First date"), Input::Date).required())
        .with(Field::new("to", t!("Last date"), Input::Date).required())
        .with(Field::choice("existing", t!("Runs that exist"), existing))
        .with(Field::checkbox("oldest_first", t!("Oldest date first")))
        .with(confirmation())
        .with_preview(path!("/previews/backfill/{}", workflow))
        .then(Then::Go("/backfills".to_owned()))
        .in_dialog(t!("Backfill"), t!("Backfill {workflow}", workflow))
}

pub fn run_skipped_ticks(workflow: &str) -> Action {
    Form::post(path!("/api/v1/workflows/{}/backfills", workflow), t!("Run them"))
        .explain(t!("It runs the ticks that were passed over, oldest first, as a backfill."))
        .fixed(json!({"passed_over": true}))
        .with(confirmation())
        .with_preview(path!("/previews/backfill/{}", workflow))
        .then(Then::Go("/backfills".to_owned()))
        .in_dialog(
            t!("Run passed-over ticks"),
            t!("Run the passed-over ticks of {workflow}", workflow),
        )
}

/// Returns the dialog that clears one task, or the whole run.
pub fn clear_dialog(run: i64, task: Option<&str>, what: &str) -> Action {
    let releases =
        [("latest", t!("The current release")), ("original", t!("Each run's own release"))];
    let only_failed =
        Field::checkbox("only_failed", t!("Start only from what failed or was cancelled"));
    let downstream = t!("Also clear everything downstream, in every workflow");
    Form::post("/api/v1/clear", t!("Clear and run again"))
        .fixed(json!({"run": run, "tasks": Vec::from_iter(task)}))
        .with(Field::checkbox("downstream", downstream).value(true))
        .with(task.is_none().then_some(only_failed))
        .with(confirmation())
        .with(Field::choice("release", t!("Run with"), releases))
        .with_preview("/previews/clear")
        .in_dialog(t!("Clear"), t!("Clear {what}", what))
}

pub fn kill(url: String, what: &str) -> Action {
    Form::post(url, t!("Kill"))
        .dangerous()
        .explain(t!("Stops running tasks, cancels waiting ones and blocks their downstream."))
        .with(reason())
        .in_dialog(t!("Kill"), t!("Kill {what}", what))
}

pub fn mark(run: i64, task: &str, what: &str) -> Action {
    let states = [("success", t!("Success")), ("skipped", t!("Skipped")), ("failed", t!("Failed"))];
    Form::post(path!("/api/v1/runs/{}/instances/{}/mark", run, task), t!("Mark"))
        .explain(t!("Sets the state without running the task, and stops any running attempt."))
        .with(Field::choice("state", t!("As"), states))
        .with(reason())
        .in_dialog(t!("Mark"), t!("Mark {what}", what))
}

pub fn boost(workflow: &str, task: &str) -> Action {
    Form::post(path!("/api/v1/workflows/{}/tasks/{}/boost", workflow, task), t!("Boost"))
        .explain(t!("Temporarily gives the task and its upstream the highest priority."))
        .with(Field::text("duration", t!("For")).value("2h"))
        .in_dialog(t!("Boost"), t!("Boost {workflow}/{task}", workflow, task))
}

fn reason() -> Field {
    Field::text("reason", t!("Reason")).hint(t!("Optional. It is shown with your name"))
}

fn confirmation() -> Field {
    Field::checkbox("confirm", t!("Agree to repeat tasks that say rerun: confirm, or append rows"))
}
