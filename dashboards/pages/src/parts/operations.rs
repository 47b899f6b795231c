//! The forms that run and stop things, and their previews.

use std::collections::HashSet;

use landfall_app::Result;
use landfall_app::use_cases::backfills::{BackfillStart, start_backfill};
use landfall_app::use_cases::clear::{Affected, Outcome, clear};
use landfall_web::{Action, Block, Field, Form, Input, Section, Then, Tone};
use serde_json::json;

use crate::page_request::PageRequest;
use crate::text::{state, strong};

const MAX_LISTED: usize = 200;

pub fn trigger(workflow: &str) -> Action {
    Form::post(path!("/api/v1/workflows/{}/runs", workflow), t!("Start the run"))
        .with(
            Field::new("ds", t!("Business date"), Input::Date)
                .hint(t!("By default, the latest tick's")),
        )
        .with(parameters())
        .with(Field::checkbox("alone", t!("Ignore dependencies on other runs, and a pause")))
        .then(Then::Go("/runs/{id}".to_owned()))
        .in_dialog(t!("Trigger"), t!("Trigger {workflow}", workflow))
        .primary()
}

pub fn parameters() -> Field {
    Field::new("params", t!("Parameters"), Input::Pairs).hint(t!("One name=value on each line"))
}

pub fn pause(workflow: &str, is_paused: bool) -> Action {
    let (verb, effect) = match is_paused {
        true => (t!("Resume"), t!("The catch_up setting decides which missed ticks run.")),
        false => (t!("Pause"), t!("No new run or attempt starts. Running attempts continue.")),
    };
    let word = if is_paused { "resume" } else { "pause" };
    let form = Form::post(path!("/api/v1/workflows/{}/{}", workflow, word), verb);
    let duration =
        Field::text("duration", t!("Resume after")).hint(t!("Such as 2h. By default, never"));
    let waiver = Field::checkbox("waive_slas", t!("Waive its SLAs meanwhile"));
    let form = if is_paused { form } else { form.with(duration).with(waiver) };
    form.explain(effect).in_dialog(verb, format!("{verb} {workflow}"))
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
        .in_dialog(t!("Kill"), t!("Kill {what}", what))
}

pub fn mark(run: i64, task: &str, what: &str) -> Action {
    let states = [("success", t!("Success")), ("skipped", t!("Skipped")), ("failed", t!("Failed"))];
    Form::post(path!("/api/v1/runs/{}/instances/{}/mark", run, task), t!("Mark"))
        .explain(t!("Sets the state without running the task, and stops any running attempt."))
        .with(Field::choice("state", t!("As"), states))
        .in_dialog(t!("Mark"), t!("Mark {what}", what))
}

pub fn boost(workflow: &str, task: &str) -> Action {
    Form::post(path!("/api/v1/workflows/{}/tasks/{}/boost", workflow, task), t!("Boost"))
        .explain(t!("Temporarily gives the task and its upstream the highest priority."))
        .with(Field::text("duration", t!("For")).value("2h"))
        .in_dialog(t!("Boost"), t!("Boost {workflow}/{task}", workflow, task))
}

fn confirmation() -> Field {
    Field::checkbox("confirm", t!("Agree to repeat tasks that say rerun: confirm, or append rows"))
}

pub async fn preview_clear(request: PageRequest) -> Result<Vec<Section>> {
    let form = request.form_with(&["dry_run"]);
    let Outcome { affected, preview } = checked!(request, "clear", clear(), form: form).await?;
    let workflows: HashSet<_> = affected.iter().map(|instance| &instance.workflow).collect();
    let (instances, workflows) =
        (count!("instance", affected.len()), count!("workflow", workflows.len()));
    let summary = t!("It reaches {instances} in {workflows}.", instances, workflows);
    Ok(vec![affected_section(summary, &affected, preview)])
}

pub async fn preview_backfill(request: PageRequest) -> Result<Vec<Section>> {
    let (workflow, form) =
        (request.segment("workflow").to_owned(), request.form_with(&["dry_run"]));
    let path = path!("workflows/{}/backfills", workflow);
    let start = checked!(request, path, start_backfill(workflow), form: form).await?;
    let BackfillStart { new_runs, reopened_runs, kept_runs, unconfirmed, .. } = start;
    let new = count!("new run", new_runs as usize);
    let summary = t!(
        "{new}, {reopened_runs} run again, {kept_runs} left alone.",
        new,
        reopened_runs,
        kept_runs
    );
    let notice = (!unconfirmed.is_empty()).then(|| {
        let text =
            t!("To run {tasks} for a past date, tick the box.", tasks = unconfirmed.join(", "));
        Block::notice(Tone::Warning, text, "")
    });
    Ok(vec![affected_section(summary, &start.affected, start.preview).with(notice)])
}

/// Lists affected instances. The section's version is the preview token, which the form sends.
fn affected_section(summary: String, affected: &[Affected], preview: Option<String>) -> Section {
    let warnings = [
        ("forbidden", t!("Some belong to owners for whom you may not act.")),
        (
            "needs_confirmation",
            t!(
                "Some say rerun: confirm or would append their rows again, so tick the box to agree."
            ),
        ),
    ];
    let has = |effect| affected.iter().any(|instance| instance.effect == effect);
    let warnings = warnings.into_iter().filter(|(effect, _)| has(*effect));
    let rows = affected.iter().take(MAX_LISTED).map(|instance| {
        let name = format!("{}/{}", instance.workflow, instance.task);
        let [now, then] = [&instance.state, &instance.effect].map(|word| state(word).into());
        [name.into(), instance.ds.clone().into(), now, then]
    });
    let more = affected.len().saturating_sub(MAX_LISTED);
    Section::new("reach", "")
        .version(preview.unwrap_or_default())
        .with(Block::Text(strong(summary)))
        .with_all(warnings.map(|(_, text)| Block::notice(Tone::Warning, text, "")))
        .with(Block::table([t!("Task"), t!("Date"), t!("Now"), t!("Then")], rows))
        .with((more > 0).then(|| Block::aside(t!("And {more} more.", more))))
}
