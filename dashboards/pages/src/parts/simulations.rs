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
use landfall_web::{Block, Facts, Field, Form, Input, Line, Link, Section, Then, Tone};
use serde_json::Value;

use crate::links;
use crate::page_request::PageRequest;
use crate::text::{self, muted, percent, seconds};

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

/// Returns the explanation section. Its remedies are slow, so large plans need a click.
pub fn explanation(about: &str, instances: usize) -> Section {
    if instances <= MAX_AUTO_EXPLAIN_INSTANCES {
        let later =
            Link::new(t!("Simulating what would help…"), format!("/fragments/explanation/{about}"));
        return Section::new("later", "").with(Block::Later(later));
    }
    let form = Form::post(format!("/previews/explanation/{about}"), t!("Explain"))
        .then(Then::Show)
        .explain(t!("Runs a new simulation, which may take a few seconds."))
        .with(Field::checkbox(
            "remedies",
            t!("Also try remedies, which takes several times as long"),
        ));
    Section::new("explain", t!("Where the time goes, and what would help")).with(form.block())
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
            more @ 0.05.. => {
                Tone::Warning.badge(t!("{more} more misses", more = format!("{:.1}", more))).into()
            }
            fewer @ ..=-0.05 => Tone::Good
                .badge(t!("{fewer} fewer misses", fewer = format!("{:.1}", -fewer)))
                .into(),
            _ => muted(t!("no change")),
        };
        let action = text::service_text(&remedy.action);
        if let Some(note) = &remedy.extrapolation {
            return [action, t!("May help").into(), Line::default(), text::service_text(note)];
        }
        [
            action,
            format!("{} → {}", percent(remedy.on_time_before), percent(remedy.on_time_after))
                .into(),
            remedy.end.map(|end| request.clock.within(end, span)).into(),
            others,
        ]
    });
    let table = Block::table([t!("Remedy"), t!("On time"), t!("Lands"), t!("Other SLAs")], rows);
    Section::new("remedies", t!("What would help")).note(t!("Each was simulated")).with(table)
}

fn time_split(request: &PageRequest, explanation: &Explanation, span: Millis) -> Section {
    let section = Section::new("split", t!("Where the time goes")).half();
    let section =
        section.note(t_line!("From {time}", time = request.clock.within(explanation.as_of, span)));
    let Some(time) = explanation.time else {
        let advice = t!("It lands on none of the simulated nights, so fix its cause first.");
        return section.with(Block::empty(advice));
    };
    let parts = [
        (t!("Waits for a tick or a retry"), time.until_due_seconds),
        (t!("Upstream runs"), time.upstream_seconds),
        (t!("All waits for slots"), time.slot_seconds),
        (t!("Waits for a repair"), time.repair_seconds),
        (t!("Lost to contention"), time.contention_seconds),
        (t!("Late starts"), time.delay_seconds),
        (t!("It runs"), time.running_seconds),
    ];
    let parts = parts.into_iter().filter(|part| part.1 >= 0.5);
    let facts = parts.fold(Facts::default(), |all, (name, length)| all.with(name, seconds(length)));
    let waits = explanation.slot_waits.iter().filter(|wait| wait.seconds >= 0.5).take(3);
    let facts = waits.fold(facts, |all, wait| {
        let name = match &wait.limit {
            Limit::Pool(name) => t!("Waiting for {name}", name),
            Limit::Queue(_) => t!("Waiting for workers").to_owned(),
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
    section.with(Block::Facts(facts)).with(Block::table(
        [t!("Task"), t!("On the path"), t!("Waits"), t!("time spent|Runs")],
        rows,
    ))
}

fn differences(request: &PageRequest, explanation: &Explanation, span: Millis) -> Section {
    let usual = &explanation.usual;
    let facts = Facts::default()
        .with(t!("Usually lands"), usual.end.map(|end| request.clock.within(end[1], span)))
        .with(t!("Usually on time"), usual.on_time_probability.map(percent))
        .with(
            t!("Holds on 95% of nights"),
            usual.safe_deadline.map(|at| request.clock.within(at, span)),
        );
    let rows = explanation.differences.iter().take(MAX_ANOMALIES).map(|anomaly| {
        let length = seconds(anomaly.seconds);
        let tonight = match anomaly.symptom {
            Symptom::RunningSlow => t!("Running slow: {length} so far", length),
            Symptom::SuspiciouslyFast => t!("Suspiciously fast: {length}", length),
            Symptom::TookLong => t!("Took {length}", length),
            Symptom::Retrying => t!("Failed, and is being retried").to_owned(),
            _ => t!("Expected to take {length}", length),
        };
        [
            links::instance(&anomaly.task).into(),
            tonight.into(),
            seconds(anomaly.usual_seconds).into(),
        ]
    });
    let otherwise = t!("No task upstream is unusually slow or fast tonight.");
    Section::new("usual", t!("Against a usual night"))
        .half()
        .with(Block::Facts(facts))
        .with(Block::table_or([t!("Task"), t!("Tonight"), t!("Usually")], rows, otherwise))
}

pub async fn estimate(request: PageRequest) -> Result<Vec<Section>> {
    let Some(Estimate { seconds: length, night_factor, account, .. }) =
        if_forecast(get_estimate(&request, instance_query(&request)?).await)?
    else {
        return Ok(Vec::new());
    };
    let method = match account.method {
        Method::History => t!("Its recent durations"),
        Method::Ridge => t!("Ridge regression"),
        Method::Affine => t!("An overhead, plus volume"),
        Method::GaussianProcess => t!("Gaussian process"),
        Method::Arrival => t!("The time at which its input arrives"),
        Method::Complexity => t!("Tasks with similar features"),
        Method::Borrowed => t!("Tasks with similar names, or a guess"),
    };
    let change = |factor: f64| format!("{:+.0}%", (factor - 1.0) * 100.0);
    let [low, median, high] = length.map(seconds);
    let heading = if account.runs == 0 { t!("At a guess, it takes") } else { t!("It should take") };
    let alone = account.history_error.filter(|_| account.method != Method::History);
    let alone = alone.map(|error| t!("{percent} from history alone", percent = percent(error)));
    let model =
        Line::from(method).below(t!("from {runs}", runs = count!("run", account.runs as usize)));
    let is_notable = (night_factor - 1.0).abs() >= 2.0 * MIN_NOTABLE_CHANGE;
    let awaited = account.awaited.iter().map(|awaited| &*awaited.feature);
    let facts = Facts::default()
        .with(heading, Line::from(median).below(t!("80%: {low} to {high}", low, high)))
        .with(t!("Model"), model)
        .with(
            t!("Its past error"),
            account.error.map(|error| Line::from(percent(error)).below(alone)),
        )
        .with(t!("The night so far"), is_notable.then(|| change(night_factor)))
        .with(t!("Not known yet"), Line::joined(awaited, ", "));
    let facts = account.effects.iter().fold(facts, |all, effect| {
        let unseen = if effect.extrapolated { t!(", beyond all seen") } else { "" };
        let value = t!("at {value}{unseen}", value = effect.value, unseen);
        all.with(&effect.feature, Line::from(change(effect.factor)).below(value))
    });
    Ok(vec![Section::new("estimate", t!("Its next attempt")).with(Block::Facts(facts))])
}

/// Returns the what-if form, suggesting `subjects`: the tasks and pools that the SLA needs.
pub fn what_if_form(url: String, subjects: Vec<String>) -> Section {
    let changes = [
        ("slower", t!("Task takes N times as long")),
        ("fixed", t!("Task is fixed in N minutes")),
        ("failed", t!("Task fails for good")),
        ("skipped", t!("Task is skipped")),
        ("promoted", t!("Task goes before all else")),
        ("pool", t!("Pool has N slots")),
        ("worker", t!("Worker is lost")),
        ("volume", t!("Inputs are N times as large")),
    ];
    let first = subjects.first().cloned().unwrap_or_default();
    let form = Form::post(url, t!("Simulate"))
        .then(Then::Show)
        .with(Field::choice("change", t!("Suppose that"), changes))
        .with(
            Field::new("subject", t!("Task, table, pool or worker"), Input::Suggested(subjects))
                .value(first),
        )
        .with(Field::new("amount", "N", Input::Number).value(2));
    Section::new("what-if", t!("What if"))
        .note(t!("Nothing is changed"))
        .version("form")
        .with(form.block())
}

pub async fn preview_what_if(request: PageRequest) -> Result<Vec<Section>> {
    let text = |key| request.form.get(key).and_then(Value::as_str);
    let name =
        || text("subject").ok_or(AppError::invalid(t!("name the task, table, pool or worker")));
    let name = || name().map(str::to_owned);
    let amount = request.form.get("amount").and_then(Value::as_f64).filter(|&amount| amount >= 0.0);
    let amount = || amount.ok_or(AppError::invalid(t!("give N, from 0 up")));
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
        other => return Err(AppError::invalid(t!("`{other}` cannot be supposed", other))),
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
        0.05.. => (Tone::Warning, t!("More SLAs would be missed")),
        ..=-0.05 => (Tone::Good, t!("Fewer SLAs would be missed")),
        _ => (Tone::Off, t!("The number of missed SLAs would not change")),
    };
    let summary = t!(
        "Expected misses, weighted by importance: {before} → {after}.",
        before = format!("{:.1}", before),
        after = format!("{:.1}", after)
    );
    let mut moved: Vec<_> =
        comparison.slas.iter().filter(|shift| wanted(shift) || has_moved(shift)).collect();
    moved.sort_by_key(|shift| !wanted(shift));
    let rows = moved.iter().take(MAX_SHIFTS).map(|Shift { task, before, after }| {
        let deadline = after.iter().chain(before).find_map(|side| side.deadline);
        let span = deadline
            .map_or(Millis::ZERO, |due| Moment::from(due) - Moment::from(task.scheduled_at));
        let both = |describe: &dyn Fn(&Prospect) -> Line| {
            let sides =
                [before, after].map(|side| side.as_ref().map_or(muted(t!("no SLA")), describe));
            Line::joined(sides, " → ")
        };
        [
            Line::from(format!("{}/{}", task.workflow, task.task))
                .below(text::truncated_list(task.tables.iter().cloned(), 3)),
            both(&|side| side.on_time_probability.map_or("?".to_owned(), percent).into()),
            both(&|side| {
                side.end.map_or(t!("never").into(), |end| request.clock.within(end[1], span).into())
            }),
            deadline.map(|due| request.clock.within(due, span)).into(),
        ]
    });
    let more = moved.len().saturating_sub(MAX_SHIFTS);
    let headings = [t!("SLA"), t!("On time"), t!("Lands"), t!("Deadline")];
    let table = Block::table_or(headings, rows, t!("No SLA within the next day moves."));
    let more = (more > 0).then(|| Block::aside(t!("And {more} more that move less.", more)));
    let is_new = |shift: &&Shift| shift.before.is_none();
    let guess = (moved.iter().any(is_new)).then(|| {
        Block::aside(t!("A task that has never run is simulated with a guessed duration."))
    });
    let section = Section::new("comparison", "").with(Block::notice(tone, headline, summary));
    let notes = comparison.extrapolations.iter().map(|note| Block::aside(text::service_text(note)));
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
