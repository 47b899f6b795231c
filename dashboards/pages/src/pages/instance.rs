//! A task in a run: why it waits, its attempts, and an attempt's log with its diagnosis.

use landfall_app::records::RunKey;
use landfall_app::use_cases::attempts::{
    Artifact, Attempt, AttemptQuery, LogText, LogTextQuery, QueryResult, get_log_text, get_result,
    list_artifacts, list_attempts,
};
use landfall_app::use_cases::forecast::latest_forecast;
use landfall_app::use_cases::instances::{Instance, TaskQuery, explain_instance, explain_run};
use landfall_app::use_cases::runs::get_run;
use landfall_app::{AppError, MAX_PAGE_SIZE, Paging, Result};
use landfall_model::time::Millis;
use landfall_predictor::priority_planner::Reason;

use landfall_web::{Block, Facts, Line, Link, Log, Page, Rows, Section, Span, Tab, Tone, spans};

use super::runs::{owner_of, why};
use crate::page_request::PageRequest;
use crate::parts::timeline::ForecastIndex;
use crate::parts::{operations, states};
use crate::text::{self, code, percent, seconds, state, strong};
use crate::{clock, links};

const MAX_ROWS: usize = 100;

pub async fn show(request: PageRequest) -> Result<Page> {
    let (run, task) = (request.id()?, request.segment("task"));
    let instance = explain_instance(&request, (run, task.to_owned())).await?;
    let (workflow, what) = (&instance.workflow, format!("{}/{task}", instance.workflow));
    let mut page = Page::new(Tab::Workflows, task);
    page.trail =
        vec![Link::new(t!("Workflows"), "/workflows"), links::workflow(workflow), links::run(run)];
    page.state = Some(state(states::word_of(&instance)));
    let tick = t_line!("tick {time}", time = request.clock.format_text(&instance.scheduled_at));
    let source = get_run(&request, run).await?.source;
    let badge = source.as_deref().map(text::observed);
    let (date, owner) = (t!("For {ds}", ds = instance.ds), instance.owner.clone());
    page.subtitle = Line::joined([badge.into(), date.into(), tick, owner.into()], " · ");
    let can_operate =
        request.can_operate(&instance.owner) || request.can_operate(&owner_of(&request, workflow));
    if can_operate && source.is_none() {
        let kill =
            || operations::kill(path!("/api/v1/runs/{}/instances/{}/kill", run, task), &what);
        page.actions = spans![
            operations::clear_dialog(run, Some(task), &what),
            operations::mark(run, task, &what),
            instance.ended_at.is_none().then(kill)
        ];
    }
    let graph = Link::new(t!("Graph and durations"), links::task(workflow, task, None).href);
    page.actions.0.push(Span::Button(graph));

    let waits = instance.why.as_ref().map(|wait| {
        let (tone, headline) = match &*instance.state {
            "blocked" => (Tone::Blocked, t!("It is blocked")),
            "skipped" => (Tone::Idle, t!("It was skipped")),
            _ => (Tone::Idle, t!("Why it waits")),
        };
        Section::new("why", "").with(Block::notice(tone, headline, why(&request, wait)))
    });
    page = page
        .with(intervention(&request, &instance))
        .with(waits)
        .with(forecast_section(&request, &instance));
    let attempts = attempts(&request, run, task).await?;
    let chosen = request.parsed::<u32>("attempt")?;
    let chosen = attempts.iter().find(|attempt| Some(attempt.number) == chosen);
    let chosen = chosen.or(attempts.last().filter(|_| !instance.attempt_superseded));
    let no_log = |advice: &str| Section::new("log", t!("Log")).with(Block::empty(advice));
    page.sections.extend(match (chosen, source) {
        (_, Some(source)) => vec![no_log(&t!("Its log is in {source}.", source))],
        (Some(attempt), None) => output(&request, attempt).await?,
        // After a mark or a kill, the last log still shows what led to it.
        (None, None) if instance.intervention.is_some() && !attempts.is_empty() => {
            let last = attempts[attempts.len() - 1].clone();
            output(&request, &Attempt { message: None, ..last }).await?
        }
        (None, None) if !attempts.is_empty() => {
            vec![no_log(t!(
                "It was cleared, and has had no attempt since. The earlier ones are below."
            ))]
        }
        (None, None) => {
            vec![no_log(t!("It has had no attempt. Its log appears here as soon as one starts."))]
        }
    });
    Ok(page.with(attempt_list(&request, &attempts, chosen, instance.stopping)))
}

/// Renders a test run, as a fragment for the editor.
pub async fn test_run(request: PageRequest) -> Result<Vec<Section>> {
    let run = request.id()?;
    let instances = explain_run(&request, run, TaskQuery::default(), Paging::first(1)).await?;
    let instance = instances.items.first().ok_or(AppError::not_found(t!("the run has no task")))?;
    let waits = instance.why.as_ref().map(|wait| why(&request, wait));
    let heading = spans![state(&instance.state), " ", strong(&instance.task), " ", waits];
    let heading = Section::new("test-state", "").with(Block::Text(heading));
    let mut sections = vec![if instance.ended_at.is_some() { heading.settled() } else { heading }];
    if let Some(attempt) = attempts(&request, run, &instance.task).await?.last() {
        sections.extend(output(&request, attempt).await?);
    }
    Ok(sections)
}

fn intervention(request: &PageRequest, instance: &Instance) -> Option<Section> {
    let (who, detail) = states::intervention(request, instance)?;
    let detail = detail.below(instance.stopping.then(|| t!("Its process has been told to stop.")));
    Some(Section::new("intervention", "").with(Block::notice(Tone::Idle, who, detail)))
}

async fn attempts(request: &PageRequest, run: i64, task: &str) -> Result<Vec<Attempt>> {
    let query = AttemptQuery { task: Some(task.to_owned()) };
    Ok(list_attempts(request, run, query, Paging::first(MAX_PAGE_SIZE)).await?.items)
}

fn forecast_section(request: &PageRequest, instance: &Instance) -> Option<Section> {
    let live = latest_forecast(request).filter(|_| instance.ended_at.is_none())?;
    let index = ForecastIndex::new(&live);
    let id = index.in_run(RunKey(instance.run), &instance.task)?;
    let row = index.row(id)?;
    let span = row.end.map_or(Millis::ZERO, |end| end[1] - row.scheduled_at);
    let end = row.end.map(|end| {
        Line::from(request.clock.within(end[1], span)).below(request.clock.range(end, span))
    });
    let duration = row.duration.map(|quantiles| quantiles.map(seconds));
    let duration = duration
        .map(|[low, median, high]| Line::from(median).below(t!("{low} to {high}", low, high)));
    let sla = row.on_time_probability.map(|chance| {
        let link = links::sla(&row.workflow, &row.task, clock::parse(&instance.scheduled_at));
        Link::new(t!("{percent} on time", percent = percent(chance)), link.href)
    });
    let promotion = live.promotion(id).map(|promotion| {
        let reason = match &promotion.reason {
            Reason::Sla { sla, .. } => {
                t_line!(
                    "for {sla}",
                    sla = links::sla(&sla.workflow, &sla.task, Some(sla.scheduled_at.into()))
                )
            }
            Reason::Aged => t!("for having waited long").into(),
        };
        Line::from(t!("By {places}", places = count!("place", promotion.places as usize)))
            .below(reason)
    });
    let start = row.start.filter(|_| instance.state == "waiting");
    let facts = Facts::default()
        .with(t!("Starts"), start.map(|start| request.clock.within(start, span)))
        .with(t!("Ends"), end)
        .with(t!("Takes"), duration)
        .with(t!("Chance that it fails"), row.failure_probability.map(percent))
        .with(t!("SLA"), sla)
        .with(t!("Moved up"), promotion);
    let note = match live.usual[id.index()] {
        Some(_) => t!("Ranges hold 80% of outcomes"),
        None => t!("It has never succeeded, so these are guesses"),
    };
    Some(Section::new("outlook", t!("Forecast")).note(note).with(Block::Facts(facts)))
}

async fn output(request: &PageRequest, attempt: &Attempt) -> Result<Vec<Section>> {
    let failure = attempt.message.as_deref().map(|message| {
        let headline = t!(
            "Attempt {number}: {message}",
            number = attempt.number,
            message = landfall_web::message(message)
        );
        let diagnosis = attempt.diagnosis.clone();

        let cause = diagnosis.as_ref().map(|found| {
            Line::from(landfall_web::message(&found.summary))
                .below(found.remedy.as_deref().map(landfall_web::message))
        });
        let excerpt = diagnosis.map(|found| Block::preformatted(found.excerpt));
        // A success has a message only if its number of rows was unusual.
        let tone = if attempt.status == "success" { Tone::Warning } else { Tone::Bad };
        Section::new("diagnosis", "").with(Block::notice(tone, headline, cause)).with(excerpt)
    });
    let url = path!("/api/v1/attempts/{}/log", attempt.id);
    let LogText { offset: from, text, unfinished, next } =
        get_log_text(request, attempt.id, LogTextQuery::default()).await?;
    let follow = next.map(|next| (path!("/api/v1/attempts/{}/text", attempt.id), next));
    let log = Log { text, unfinished, follow };
    let note = spans![
        (from > 0).then_some(t!("Only the end is shown. ")),
        Link::new(t!("Whole log"), url)
    ];
    let log = Section::new("log", t!("Log of attempt {number}", number = attempt.number))
        .note(note)
        .version(format!("{} {}", attempt.id, attempt.status))
        .with(Block::Log(log));
    let outputs = attempt.outputs.iter();
    let outputs = outputs.fold(Facts::default(), |all, (name, value)| all.with(name, code(value)));
    let outputs = (!attempt.outputs.is_empty())
        .then(|| Section::new("outputs", t!("Outputs")).with(Block::Facts(outputs)));
    let result = match attempt.row_count {
        Some(_) => get_result(request, attempt.id).await.ok(),
        None => None,
    };
    let result = result.map(|QueryResult { columns, mut rows, total_rows }| {
        rows.truncate(MAX_ROWS);
        let file = Link::new("CSV", path!("/api/v1/attempts/{}/result.csv", attempt.id));
        let note = spans![
            t!(
                "{count} of {rows} · ",
                count = rows.len(),
                rows = count!("row", total_rows as usize)
            ),
            file
        ];
        Section::new("result", t!("Result")).note(note).with(Block::Rows(Rows { columns, rows }))
    });
    let artifacts = list_artifacts(request, attempt.id, Paging::first(MAX_PAGE_SIZE)).await?.items;
    let artifacts = artifacts.into_iter().map(|Artifact { name, size }| {
        let url = path!("/api/v1/attempts/{}/artifacts/{}", attempt.id, name);
        [Line::from(Link::new(name, url)), text::bytes(size).into()]
    });
    let artifacts = Block::table([t!("File"), t!("Size")], artifacts);
    let artifacts = artifacts.map(|table| Section::new("artifacts", t!("Artifacts")).with(table));
    Ok([failure, Some(log), result, outputs, artifacts].into_iter().flatten().collect())
}

fn attempt_list(
    request: &PageRequest,
    attempts: &[Attempt],
    chosen: Option<&Attempt>,
    is_stopping: bool,
) -> Option<Section> {
    let rows = attempts.iter().rev().take(100).map(|attempt| {
        let name = t!("Attempt {number}", number = attempt.number);
        let name = match chosen.is_some_and(|chosen| chosen.id == attempt.id) {
            true => strong(name),
            false => Link::new(name, request.url_with("attempt", Some(attempt.number.to_string())))
                .into(),
        };
        [
            name,
            state(if is_stopping && attempt.ended_at.is_none() {
                "stopping"
            } else {
                &attempt.status
            })
            .into(),
            request.clock.format_text(&attempt.started_at),
            attempt.duration_s.map(seconds).into(),
            attempt.cpu_time_s.map(seconds).into(),
            attempt.peak_memory_bytes.map(text::bytes).into(),
            attempt.row_count.map(|rows| rows.to_string()).into(),
            attempt.worker.clone().into(),
            links::release(attempt.release).into(),
        ]
    });
    let headings = [
        t!("Attempt"),
        t!("State"),
        t!("Started"),
        t!("Took"),
        t!("CPU"),
        t!("Memory"),
        t!("Rows"),
        t!("Worker"),
        t!("Release"),
    ];
    let table = Block::table(headings, rows)?;
    Some(Section::new("attempts", t!("list|Attempts")).with(table))
}
