//! What a dialog would do, from a dry run of its request.

use std::collections::HashSet;

use landfall_app::Result;
use landfall_app::use_cases::backfills::{BackfillStart, start_backfill};
use landfall_app::use_cases::clear::{Affected, Outcome, clear};
use landfall_app::use_cases::rollback::{RollbackEffect, roll_back};
use landfall_app::use_cases::runs::{Parameter, Triggered, trigger_run};
use landfall_app::use_cases::workflows::{Resumed, Resumption, resume_workflow};
use landfall_web::{Block, Facts, Line, Section, Tone, spans};

use crate::links;
use crate::page_request::PageRequest;
use crate::text::{code, muted, prose, state, strong, truncated_list};

const MAX_LISTED: usize = 200;
const MAX_NAMES: usize = 20;

pub async fn preview_trigger(request: PageRequest) -> Result<Vec<Section>> {
    let (workflow, form) =
        (request.segment("workflow").to_owned(), request.form_with(&["dry_run"]));
    let path = path!("workflows/{}/runs", workflow);
    let triggered = checked!(request, path, trigger_run(workflow), form: form).await?;
    let Triggered::Preview(run) = triggered else { return Ok(Vec::new()) };
    let summary = t!("It runs {tasks} for {ds}.", tasks = count!("task", run.tasks), ds = run.ds);
    let [from, to] = [&run.period_start, &run.period_end].map(|at| request.clock.dated(at));
    let period = t_line!("Its period is from {from} to {to}.", from, to);
    let existing =
        run.existing.iter().map(|own| spans![links::run(own.id), " ", state(&own.state)]);
    let existing = (!run.existing.is_empty()).then(|| {
        Block::notice(Tone::Idle, t!("This date has run before"), Line::joined(existing, " "))
    });
    let future = run.in_future.then(|| {
        let detail = t!("The run starts now, although that date's data may not exist yet.");
        Block::notice(Tone::Warning, t!("This date is in the future"), detail)
    });
    let failed = (!run.failed_runs.is_empty()).then(|| {
        let runs = truncated_list(run.failed_runs.iter().map(|&id| links::run(id)), MAX_NAMES);
        let detail = t_line!(
            "A new run does not mend it or its SLAs. To do that, open {runs} and press Clear.",
            runs
        );
        Block::notice(Tone::Warning, t!("This period has a failed run"), detail)
    });
    let section = Section::new("reach", "")
        .with(Block::Text(strong(summary).below(period)))
        .with(future)
        .with(failed)
        .with(run.held_by_pause.then(paused_notice))
        .with(existing);
    let none = || Block::aside(t!("It has no parameters."));
    Ok(vec![section.with(parameters(&run.params).unwrap_or_else(none))])
}

pub async fn preview_resume(request: PageRequest) -> Result<Vec<Section>> {
    let (workflow, form) =
        (request.segment("workflow").to_owned(), request.form_with(&["dry_run"]));
    let path = path!("workflows/{}/resume", workflow);
    let Resumed { workflow, effect, preview } =
        checked!(request, path, resume_workflow(workflow), form: form).await?;
    let Resumption { was_paused, ticks_run, ticks_passed_over, open_runs, events } = effect;
    if !was_paused {
        return Ok(vec![nothing(t!("It is not paused, so there is nothing to resume."))]);
    }
    let dropped = (ticks_passed_over > 0).then(|| {
        let headline =
            t!("{ticks} will be passed over", ticks = count!("missed tick", ticks_passed_over));
        let detail = t!("Its `catch_up` setting leaves them out. You can run them afterwards.");
        Block::notice(Tone::Warning, headline, prose(detail))
    });
    let summary = match ticks_run + ticks_passed_over {
        0 => t!("It has missed no tick.").to_owned(),
        _ => t!("It runs {ticks} now.", ticks = count!("missed tick", ticks_run)),
    };
    let shown = |count: usize| (count > 0).then(|| count.to_string());
    let facts = Facts::default()
        .with(t!("Open runs that go on"), shown(open_runs))
        .with(t!("Events that start runs"), shown(events))
        .with(t!("Next tick"), request.clock.format_optional(&workflow.next_tick));
    let section = Section::new("reach", "")
        .version(preview.unwrap_or_default())
        .with(Block::Text(strong(summary)))
        .with(dropped);
    Ok(vec![section.with(Block::Facts(facts))])
}

pub async fn preview_rollback(request: PageRequest) -> Result<Vec<Section>> {
    let (id, form) = (request.id()?, request.form_with(&["dry_run"]));
    let path = path!("releases/{}/rollback", id);
    let reply = checked!(request, path, roll_back(id), form: form).await?;
    let Some(effect) = reply.effect.filter(|effect| !effect.unchanged) else {
        return Ok(vec![nothing(t!("The current release has these files already."))]);
    };
    let RollbackEffect { removed, added, changed, renamed, removed_tasks, settings, files, .. } =
        effect;
    let names = |names: &[String]| truncated_list(names.iter().map(code), MAX_NAMES);
    let removal = (!removed.is_empty()).then(|| {
        let headline = t!("It removes {workflows}", workflows = count!("workflow", removed.len()));
        let detail = names(&removed).below(t!("Nothing starts them any more. Open runs go on."));
        Block::notice(Tone::Warning, headline, detail)
    });
    let renamed: Vec<_> =
        renamed.iter().map(|(now, earlier)| format!("{now} → {earlier}")).collect();
    let facts = Facts::default()
        .with(t!("Workflows added"), names(&added))
        .with(t!("Workflows changed"), names(&changed))
        .with(t!("Workflows renamed"), names(&renamed))
        .with(t!("Tasks removed"), names(&removed_tasks))
        .with(t!("Project settings"), names(&settings))
        .with(t!("Files"), names(&files));
    let summary = t!("It changes {files}.", files = count!("file", files.len()));
    let section = Section::new("reach", "")
        .version(reply.preview.unwrap_or_default())
        .with(Block::Text(strong(summary)))
        .with(removal);
    Ok(vec![section.with(Block::Facts(facts))])
}

pub async fn preview_clear(request: PageRequest) -> Result<Vec<Section>> {
    let form = request.form_with(&["dry_run"]);
    let Outcome { affected, preview } = checked!(request, "clear", clear(), form: form).await?;
    let workflows: HashSet<_> = affected.iter().map(|instance| &instance.workflow).collect();
    let (instances, workflows) =
        (count!("instance", affected.len()), count!("workflow", workflows.len()));
    let summary = t!("It reaches {instances} in {workflows}.", instances, workflows);
    let runs = |own: &Affected| !matches!(&*own.effect, "never" | "unblocked");
    let idle = (!affected.iter().any(runs)).then(|| nothing(t!("Nothing would run.")));
    Ok([affected_section(summary, &affected, preview)].into_iter().chain(idle).collect())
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
    let to_run = new_runs + reopened_runs;
    let reach = affected_section(summary, &start.affected, start.preview);
    let terms = Section::new("terms", "")
        .barring_submit_if(notice.is_some())
        .with(notice)
        .with((start.held_by_pause && to_run > 0).then(paused_notice))
        .with(parameters(&start.params).filter(|_| to_run > 0));
    let idle = (to_run == 0).then(|| nothing(t!("Nothing would run.")));
    Ok([idle, terms.non_empty(), Some(reach)].into_iter().flatten().collect())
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
        .barring_submit_if(has("forbidden") || has("needs_confirmation"))
        .with(Block::Text(strong(summary)))
        .with_all(warnings.map(|(_, text)| Block::notice(Tone::Warning, text, "")))
        .with(Block::table([t!("Task"), t!("Date"), t!("Now"), t!("Then")], rows))
        .with((more > 0).then(|| Block::aside(t!("And {more} more.", more))))
}

fn parameters(all: &[Parameter]) -> Option<Block> {
    let shown = |value: &String| if value.is_empty() { muted(t!("empty")) } else { code(value) };
    let rows = all.iter().take(MAX_LISTED).map(|Parameter { name, defaults, value }| {
        [
            name.clone().into(),
            truncated_list(defaults.iter().map(shown), 3),
            value.as_ref().map(shown).into(),
        ]
    });
    Block::table([t!("Parameter"), t!("Default"), t!("In this run")], rows)
}

fn paused_notice() -> Block {
    Block::notice(
        Tone::Warning,
        t!("The workflow is paused"),
        t!("Nothing starts until it is resumed."),
    )
}

/// A preview after which the form cannot be sent.
fn nothing(why: &str) -> Section {
    Section::new("nothing", "").with(Block::notice(Tone::Idle, why, "")).barring_submit_if(true)
}
