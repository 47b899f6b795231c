//! Explanations, estimates and what-ifs. Each needs a simulation, so it loads as a fragment.

use std::collections::HashSet;

use landfall_app::use_cases::diffs::DiffQuery;
use landfall_app::use_cases::drafts::simulate_draft;
use landfall_app::use_cases::forecast::latest_forecast;
use landfall_app::use_cases::questions::{
    self, EstimateQuery, ExplainQuery, WhatIf, Zoned, get_estimate, get_release_effect, what_if,
};
use landfall_app::{AppError, ErrorKind, Result};
use landfall_model::time::{Millis, Moment};
use landfall_predictor::explain::{Diagnosis, Estimate, Explanation, Limit, Symptom};
use landfall_predictor::model::Method;
use landfall_predictor::what_if::{Change, Comparison, Prospect, Remedy, Shift, Target};
use landfall_web::{Block, Facts, Field, Form, Input, Line, Link, Section, Then, Tone, spans};
use serde_json::Value;

use crate::links;
use crate::page_request::PageRequest;
use crate::text::{self, count, muted, percent, seconds};

const MAX_AUTO_EXPLAIN_INSTANCES: usize = 1500;
const MAX_SHIFTS: usize = 25;
const MAX_ANOMALIES: usize = 10;
/// Smaller relative changes in a probability or duration are not shown.
const MIN_NOTABLE_CHANGE: f64 = 0.01;

/// Returns `None` once the task has succeeded, or if it is beyond the horizon.
fn if_forecast<T>(reply: Result<Zoned<T>>) -> Result<Option<T>> {
    match reply {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        reply => Ok(Some(reply?.answer)),
    }
}

fn instance_query(request: &PageRequest) -> Result<EstimateQuery> {
    let task = Some(format!("{}/{}", request.segment("workflow"), request.segment("task")));
    Ok(EstimateQuery { task, scheduled_at: tick(request)?.map(|at| at.timestamp().to_string()) })
}

fn tick(request: &PageRequest) -> Result<Option<Moment>> {
    Ok(request.parsed("tick")?.map(Moment))
}

/// Returns the explanation section. It delays forecast refreshes, so large plans need a click.
pub fn explanation(about: &str, instances: usize) -> Section {
    if instances <= MAX_AUTO_EXPLAIN_INSTANCES {
        let later =
            Link::new("Simulating what would help…", format!("/fragments/explanation/{about}"));
        return Section::new("later", "").with(Block::Later(later));
    }
    let form = Form::post(format!("/previews/explanation/{about}"), "Explain")
        .then(Then::Show)
        .explain("Runs a new simulation, which delays the next forecast refresh.")
        .with(Field::checkbox("remedies", "Also try remedies, which takes several times as long"));
    Section::new("explain", "Where the time goes, and what would help").with(form.block())
}

pub async fn explain(request: PageRequest) -> Result<Vec<Section>> {
    let EstimateQuery { task, scheduled_at } = instance_query(&request)?;
    let remedies = request.form.get("remedies").and_then(Value::as_bool);
    let reply = questions::explain(&request, ExplainQuery { task, scheduled_at, remedies }).await;
    let Some(Diagnosis { explanation: Some(explanation), remedies, .. }) = if_forecast(reply)?
    else {
        return Ok(Vec::new());
    };
    let span = explanation.deadline.map_or(Millis::ZERO, |due| {
        Moment::from(due) - Moment::from(explanation.task.scheduled_at)
    });
    // With nothing found, the page's own advice stands alone, so that it gives one answer.
    let remedies = remedies.filter(|remedies| !remedies.is_empty());
    let remedies = remedies.map(|remedies| remedies_section(&request, &remedies, span));
    let rest = [time_split, differences].map(|section| section(&request, &explanation, span));
    Ok(remedies.into_iter().chain(rest).collect())
}

fn remedies_section(request: &PageRequest, remedies: &[Remedy], span: Millis) -> Section {
    let rows = remedies.iter().map(|remedy| {
        let others = match remedy.other_misses {
            more @ 0.05.. => Tone::Warning.badge(format!("{more:.1} more misses")).into(),
            fewer @ ..=-0.05 => Tone::Good.badge(format!("{:.1} fewer misses", -fewer)).into(),
            _ => muted("no change"),
        };
        let action = text::prose(&text::capitalize(&remedy.action));
        if let Some(note) = &remedy.extrapolation {
            return [action, "May help".into(), Line::default(), text::prose(note)];
        }
        [
            action,
            format!("{} → {}", percent(remedy.on_time_before), percent(remedy.on_time_after))
                .into(),
            remedy.end.map(|end| request.clock.within(end, span)).into(),
            others,
        ]
    });
    let table = Block::table(["Remedy", "On time", "Lands", "Other SLAs"], rows);
    Section::new("remedies", "What would help").note("Each was simulated").with(table)
}

fn time_split(request: &PageRequest, explanation: &Explanation, span: Millis) -> Section {
    let section = Section::new("split", "Where the time goes").half();
    let section = section.note(spans!["From ", request.clock.within(explanation.as_of, span)]);
    let Some(time) = explanation.time else {
        let advice = "It lands on none of the simulated nights, so fix its cause first.";
        return section.with(Block::empty(advice));
    };
    let parts = [
        ("Waits for a tick or a retry", time.until_due_seconds),
        ("Upstream runs", time.upstream_seconds),
        ("All waits for slots", time.slot_seconds),
        ("Waits for a repair", time.repair_seconds),
        ("Lost to contention", time.contention_seconds),
        ("Late starts", time.delay_seconds),
        ("It runs", time.running_seconds),
    ];
    let parts = parts.into_iter().filter(|part| part.1 >= 0.5);
    let facts = parts.fold(Facts::default(), |all, (name, length)| all.with(name, seconds(length)));
    let waits = explanation.slot_waits.iter().filter(|wait| wait.seconds >= 0.5).take(3);
    let facts = waits.fold(facts, |all, wait| {
        let name = match &wait.limit {
            Limit::Pool(name) => format!("Waiting for {name}"),
            Limit::Queue(_) => "Waiting for workers".to_owned(),
        };
        all.with(name, seconds(wait.seconds))
    });
    let often: Vec<_> = explanation.path.iter().filter(|step| step.share >= 0.2).collect();
    let rows = often.iter().rev().take(12).rev().map(|step| {
        [
            links::instance(&step.task).into(),
            percent(step.share).into(),
            (step.slot_seconds >= 0.5).then(|| seconds(step.slot_seconds)).into(),
            seconds(step.running_seconds).into(),
        ]
    });
    section
        .with(Block::Facts(facts))
        .with(Block::table(["Task", "On the path", "Waits", "Runs"], rows))
}

fn differences(request: &PageRequest, explanation: &Explanation, span: Millis) -> Section {
    let usual = &explanation.usual;
    let facts = Facts::default()
        .with("Usually lands", usual.end.map(|end| request.clock.within(end[1], span)))
        .with("Usually on time", usual.on_time_probability.map(percent))
        .with(
            "Holds on 95% of nights",
            usual.safe_deadline.map(|at| request.clock.within(at, span)),
        );
    let rows = explanation.differences.iter().take(MAX_ANOMALIES).map(|anomaly| {
        let length = seconds(anomaly.seconds);
        let tonight = match anomaly.symptom {
            Symptom::RunningSlow => format!("Running slow: {length} so far"),
            Symptom::SuspiciouslyFast => format!("Suspiciously fast: {length}"),
            Symptom::TookLong => format!("Took {length}"),
            Symptom::Retrying => "Failed, and is being retried".to_owned(),
            _ => format!("Expected to take {length}"),
        };
        [
            links::instance(&anomaly.task).into(),
            tonight.into(),
            seconds(anomaly.usual_seconds).into(),
        ]
    });
    let otherwise = "No task upstream is unusually slow or fast tonight.";
    Section::new("usual", "Against a usual night")
        .half()
        .with(Block::Facts(facts))
        .with(Block::table_or(["Task", "Tonight", "Usually"], rows, otherwise))
}

pub async fn estimate(request: PageRequest) -> Result<Vec<Section>> {
    let Some(Estimate { seconds: length, night_factor, account, .. }) =
        if_forecast(get_estimate(&request, instance_query(&request)?).await)?
    else {
        return Ok(Vec::new());
    };
    let method = match account.method {
        Method::History => "Its recent durations",
        Method::Ridge => "Ridge regression",
        Method::Affine => "An overhead, plus volume",
        Method::GaussianProcess => "Gaussian process",
        Method::Arrival => "The time at which its input arrives",
        Method::Complexity => "Tasks with similar features",
        Method::Borrowed => "Tasks with similar names, or a guess",
    };
    let change = |factor: f64| format!("{:+.0}%", (factor - 1.0) * 100.0);
    let [low, median, high] = length.map(seconds);
    let heading = if account.runs == 0 { "At a guess, it takes" } else { "It should take" };
    let alone = account.history_error.filter(|_| account.method != Method::History);
    let alone = alone.map(|error| format!("{} from history alone", percent(error)));
    let model = Line::from(method).below(format!("from {}", count(account.runs as usize, "run")));
    let is_notable = (night_factor - 1.0).abs() >= 2.0 * MIN_NOTABLE_CHANGE;
    let awaited = account.awaited.iter().map(|awaited| &*awaited.feature);
    let facts = Facts::default()
        .with(heading, Line::from(median).below(format!("80%: {low} to {high}")))
        .with("Model", model)
        .with("Its past error", account.error.map(|error| Line::from(percent(error)).below(alone)))
        .with("The night so far", is_notable.then(|| change(night_factor)))
        .with("Not known yet", Line::joined(awaited, ", "));
    let facts = account.effects.iter().fold(facts, |all, effect| {
        let unseen = if effect.extrapolated { ", beyond all seen" } else { "" };
        let value = format!("at {}{unseen}", effect.value);
        all.with(&effect.feature, Line::from(change(effect.factor)).below(value))
    });
    Ok(vec![Section::new("estimate", "Its next attempt").with(Block::Facts(facts))])
}

/// Returns the what-if form, suggesting `subjects`: the tasks and pools that the SLA needs.
pub fn what_if_form(url: String, subjects: Vec<String>) -> Section {
    let changes = [
        ("slower", "Task takes N times as long"),
        ("fixed", "Task is fixed in N minutes"),
        ("failed", "Task fails for good"),
        ("skipped", "Task is skipped"),
        ("promoted", "Task goes before all else"),
        ("pool", "Pool has N slots"),
        ("worker", "Worker is lost"),
        ("volume", "Inputs are N times as large"),
    ];
    let first = subjects.first().cloned().unwrap_or_default();
    let form = Form::post(url, "Simulate")
        .then(Then::Show)
        .with(Field::choice("change", "Suppose that", changes))
        .with(
            Field::new("subject", "Task, table, pool or worker", Input::Suggested(subjects))
                .value(first),
        )
        .with(Field::new("amount", "N", Input::Number).value(2));
    Section::new("what-if", "What if").note("Nothing is changed").version("form").with(form.block())
}

pub async fn preview_what_if(request: PageRequest) -> Result<Vec<Section>> {
    let text = |key| request.form.get(key).and_then(Value::as_str);
    let name = || text("subject").ok_or(AppError::invalid("name the task, table, pool or worker"));
    let name = || name().map(str::to_owned);
    let amount = request.form.get("amount").and_then(Value::as_f64).filter(|&amount| amount >= 0.0);
    let amount = || amount.ok_or(AppError::invalid("give N, from 0 up"));
    let tick = tick(&request)?;
    let target = || {
        let name = name()?;
        Ok::<_, AppError>(Target {
            scheduled_at: tick.and_then(|tick| subject_tick(&request, tick, &name)),
            name,
        })
    };
    let body = |change: Change| WhatIf { changes: vec![change], ..WhatIf::default() };
    let body = match text("change").unwrap_or_default() {
        "slower" => body(Change::Slower { target: target()?, factor: amount()? }),
        "fixed" => {
            let delay = Millis::from_seconds(amount()? * 60.0).min(Millis::days(366));
            body(Change::Fixed { target: target()?, at: (request.clock.now + delay).timestamp() })
        }
        "failed" => body(Change::Failed { target: target()? }),
        "skipped" => body(Change::Skipped { target: target()? }),
        "promoted" => body(Change::Promoted { target: target()? }),
        "pool" => body(Change::Pool { name: name()?, slots: amount()?.round() as u32 }),
        "volume" => body(Change::Volume { feature: None, factor: amount()? }),
        "worker" => WhatIf { lost_workers: vec![name()?], ..WhatIf::default() },
        other => return Err(AppError::invalid(format!("`{other}` cannot be supposed"))),
    };
    let comparison = checked!(request, "what-if", what_if(body)).await?.answer;
    let is_own = |shift: &Shift| {
        (&*shift.task.workflow, &*shift.task.task)
            == (request.segment("workflow"), request.segment("task"))
            && tick == Some(shift.task.scheduled_at.into())
    };
    Ok(comparison_sections(&request, &comparison, is_own))
}

/// The run of a what-if's subject that belongs to the page's SLA: the nearest in time, among
/// those that it waits for if there are any.
fn subject_tick(request: &PageRequest, tick: Moment, subject: &str) -> Option<jiff::Timestamp> {
    let live = latest_forecast(request)?;
    let (input, plan) = (&live.input, live.input.plan());
    let sla = format!("{}/{}", request.segment("workflow"), request.segment("task"));
    let (mut unvisited, mut upstream) = (input.open_instances(&sla, Some(tick)), HashSet::new());
    while let Some(instance) = unvisited.pop() {
        if upstream.insert(instance) {
            unvisited.extend(plan.upstream(instance));
        }
    }
    let open = input.find(subject).into_iter().filter(|&own| input.is_open(own));
    let ticks = open.map(|own| (upstream.contains(&own), plan.tick(plan.run_of(own))));
    let nearest = ticks.min_by_key(|&(is_upstream, own)| (!is_upstream, (own - tick).0.abs()))?;
    Some(nearest.1.timestamp())
}

pub async fn effect_of_draft(request: PageRequest) -> Result<Vec<Section>> {
    let comparison =
        checked!(request, "draft/effect", simulate_draft(), form: request.form_with(&[]))
            .await?
            .answer;
    Ok(comparison_sections(&request, &comparison, |_| false))
}

pub async fn effect_of_release(request: PageRequest) -> Result<Vec<Section>> {
    let comparison =
        get_release_effect(&request, request.id()?, DiffQuery { from: None }).await?.answer;
    Ok(comparison_sections(&request, &comparison, |_| false))
}

/// Lists the `wanted` SLAs, then the others that changed.
fn comparison_sections(
    request: &PageRequest,
    comparison: &Comparison,
    wanted: impl Fn(&Shift) -> bool,
) -> Vec<Section> {
    let (before, after) = (comparison.misses_before, comparison.misses_after);
    let (tone, headline) = match after - before {
        0.05.. => (Tone::Warning, "More SLAs would be missed"),
        ..=-0.05 => (Tone::Good, "Fewer SLAs would be missed"),
        _ => (Tone::Off, "The number of missed SLAs would not change"),
    };
    let summary = format!("Expected misses, weighted by importance: {before:.1} → {after:.1}.");
    let mut moved: Vec<_> =
        comparison.slas.iter().filter(|shift| wanted(shift) || has_moved(shift)).collect();
    moved.sort_by_key(|shift| !wanted(shift));
    let rows = moved.iter().take(MAX_SHIFTS).map(|Shift { task, before, after }| {
        let deadline = after.iter().chain(before).find_map(|side| side.deadline);
        let span = deadline
            .map_or(Millis::ZERO, |due| Moment::from(due) - Moment::from(task.scheduled_at));
        let both = |describe: &dyn Fn(&Prospect) -> Line| {
            let sides = [before, after].map(|side| side.as_ref().map_or(muted("no SLA"), describe));
            Line::joined(sides, " → ")
        };
        [
            Line::from(format!("{}/{}", task.workflow, task.task))
                .below(text::truncated_list(task.tables.iter().cloned(), 3)),
            both(&|side| side.on_time_probability.map_or("?".to_owned(), percent).into()),
            both(&|side| {
                side.end.map_or("never".into(), |end| request.clock.within(end[1], span).into())
            }),
            deadline.map(|due| request.clock.within(due, span)).into(),
        ]
    });
    let more = moved.len().saturating_sub(MAX_SHIFTS);
    let headings = ["SLA", "On time", "Lands", "Deadline"];
    let table = Block::table_or(headings, rows, "No SLA within the next day moves.");
    let more = (more > 0).then(|| Block::aside(format!("And {more} more that move less.")));
    let is_new = |shift: &&Shift| shift.before.is_none();
    let guess = (moved.iter().any(is_new))
        .then(|| Block::aside("A task that has never run is simulated with a guessed duration."));
    let section = Section::new("comparison", "").with(Block::notice(tone, headline, summary));
    let notes = comparison.extrapolations.iter().map(|note| Block::aside(text::prose(note)));
    let section = notes.fold(section, Section::with);
    vec![section.with(table).with(more).with(guess)]
}

fn has_moved(Shift { task, before, after }: &Shift) -> bool {
    let (Some(before), Some(after)) = (before, after) else { return true };
    let chance = |side: &Prospect| side.on_time_probability.unwrap_or(0.0);
    let taken = |side: &Prospect| {
        side.end.map(|end| end[1].duration_since(task.scheduled_at).as_secs_f64())
    };
    (chance(before) - chance(after)).abs() >= MIN_NOTABLE_CHANGE
        || before.deadline != after.deadline
        || match (taken(before), taken(after)) {
            (Some(was), Some(is)) => (is - was).abs() > MIN_NOTABLE_CHANGE * was,
            (was, is) => was.is_some() != is.is_some(),
        }
}
