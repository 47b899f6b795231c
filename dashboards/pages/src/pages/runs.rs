//! Runs and backfills.

use std::sync::Arc;

use landfall_api::routes::backfills::Backfill;
use landfall_api::routes::instances::{Instance, Wait};
use landfall_api::routes::runs::Run;
use landfall_model::time::Moment;
use landfall_store::{InstanceFilter, RunKey, RunState};
use landfall_web::{
    Block, Facts, Field, Filter, Form, Input, Line, Link, Page, Section, Tab, Table, spans,
};

use super::workflows::SIBLINGS;
use crate::page_request::{PageRequest, ROWS, Result};
use crate::parts::operations;
use crate::parts::timeline::{self, ForecastIndex, LaneData};
use crate::text::{self, code, state, truncated_list};
use crate::{clock, links};

const MAX_ATTEMPTS: u32 = 10;

pub async fn list(request: Arc<PageRequest>) -> Result<Page> {
    let (runs, pager) = request.list::<Run>("runs", &["workflow", "state", "backfill"]).await?;
    let rows = runs.into_iter().map(|run| {
        [
            links::run(run.id).into(),
            links::workflow(&run.workflow).into(),
            state(&run.state).into(),
            run.ds.clone().into(),
            request.clock.format_text(&run.scheduled_at),
            took(&run.started_at, &run.ended_at).into(),
            origin(&run).into(),
        ]
    });
    let states = ["waiting", "running", "success", "failed", "cancelled", "passed_over"]
        .map(|word| (word, text::capitalize(&word.replace('_', " "))));
    let states = [("", "Any".to_owned())].into_iter().chain(states);
    let filter = Filter(vec![
        Field::new("workflow", "Workflow", Input::Text)
            .value(request.query("workflow").unwrap_or("")),
        Field::choice("state", "State", states).value(request.query("state").unwrap_or("")),
    ]);
    let advice = spans![
        "No run matches. Clear the filter, or trigger a ",
        Link::new("workflow", "/workflows"),
        "."
    ];
    let table =
        Table::or(["Run", "Workflow", "State", "Date", "Tick", "Took", "Started by"], rows, advice);
    Ok(Page { siblings: request.siblings(SIBLINGS), ..Page::new(Tab::Workflows, "Runs") }
        .with(Section::new("filter", "").with(Block::Filter(filter)))
        .with(Section::new("runs", "Newest first").with(table).with(pager)))
}

pub async fn show(request: Arc<PageRequest>) -> Result<Page> {
    let id = request.id()?;
    let run: Run = request.get(&path!("runs/{}", id)).await?;
    let (instances, pager) = request.list::<Instance>(&path!("runs/{}/instances", id), &[]).await?;
    let mut page = Page::new(Tab::Workflows, format!("Run {id}"));
    page.trail = vec![Link::new("Workflows", "/workflows"), links::workflow(&run.workflow)];
    page.state = Some(state(&run.state));
    page.subtitle = run.source.as_deref().map(text::observed).into();
    if run.source.is_none() && request.can_operate(&owner_of(&request, &run.workflow)) {
        let what = format!("run {id} of {}", run.workflow);
        let kill = run
            .ended_at
            .is_none()
            .then(|| operations::kill(path!("/api/v1/runs/{}/kill", id), &what));
        let again = match run.state == RunState::PassedOver.word() {
            true => operations::run_skipped_ticks(&run.workflow),
            false => operations::clear(id, None, &what),
        };
        page.actions = spans![again, kill];
    }
    let params = run.params.iter().map(|(name, value)| code(format!("{name}={value}")));
    let facts = (Facts::default().with("Business date", &*run.ds))
        .with("Tick", request.clock.format_text(&run.scheduled_at))
        .with("Started by", origin(&run))
        .with("Ended", request.clock.format_optional(&run.ended_at))
        .with("Took", took(&run.started_at, &run.ended_at))
        .with("Its id there", run.external_id.as_ref().map(code))
        .with("Follows", run.source.is_none().then(|| links::release(run.release)))
        .with("Parameters", Line::joined(params, " "));
    let rows = instances.iter().map(|instance| {
        let tick = clock::parse(&instance.scheduled_at);
        let sla = instance.deadline.as_ref().map(|deadline| {
            spans![
                request.clock.format_text(deadline),
                " ",
                Link::new("SLA", links::sla(&instance.workflow, &instance.task, tick).href)
            ]
        });
        [
            links::own_task(&instance.workflow, &instance.task, Some(id)).into(),
            state(&instance.state).into(),
            instance.why.as_ref().map(|wait| why(&request, wait)).into(),
            (instance.attempts > 1).then(|| instance.attempts.to_string()).into(),
            request.clock.format_optional(&instance.ended_at),
            sla.into(),
        ]
    });
    let table = Table::of(["Task", "State", "Why it waits", "Attempts", "Ended", "Deadline"], rows);
    let states: Vec<_> =
        instances.iter().map(|instance| (instance.task.clone(), instance.state.clone())).collect();
    let lanes = lanes(&request, RunKey(id), &run.workflow, states).await?;
    let drawn = timeline::draw(&request, lanes, Moment(i64::MIN), None);
    Ok(page
        .with(Section::new("facts", "").with(Block::Facts(facts)))
        .with(Section::new("instances", "Tasks").with(table).with(pager))
        .with(Section::new("timeline", "Timeline").with(drawn).non_empty()))
}

/// Returns the timeline lanes of a run's first tasks.
pub async fn lanes_of(request: &PageRequest, run: RunKey) -> Result<Vec<LaneData>> {
    let filter = InstanceFilter { run: Some(run), ..InstanceFilter::default() };
    let instances = request.store().instances(&filter, None, ROWS as u32).await?;
    let states =
        instances.into_iter().map(|instance| (instance.task, instance.state.to_string())).collect();
    lanes(request, run, request.segment("workflow"), states).await
}

async fn lanes(
    request: &PageRequest,
    run: RunKey,
    workflow: &str,
    states: Vec<(String, String)>,
) -> Result<Vec<LaneData>> {
    let (live, mut lanes) = (request.live_forecast(), Vec::new());
    let index = live.as_deref().map(ForecastIndex::new);
    for (task, word) in states {
        let index = index.as_ref().filter(|_| matches!(&*word, "waiting" | "running"));
        lanes.push(LaneData {
            name: links::own_task(workflow, &task, Some(run.0)),
            state: state(word),
            expected: index.and_then(|index| index.expected(index.in_run(run, &task)?)),
            attempts: request.store().attempts(run, Some(&task), None, MAX_ATTEMPTS).await?,
            is_critical: false,
        });
    }
    Ok(lanes)
}

/// The API's sentence, or where that names instances or runs, links to them.
pub fn why(request: &PageRequest, wait: &Wait) -> Line {
    let instances =
        wait.instances.iter().map(|name| links::task(&name.workflow, &name.task, name.run));
    let sentence = text::prose(&text::sentence(&wait.message));
    match &*wait.reason {
        "upstream" if !wait.message.contains("paused") => {
            spans!["Waits for ", truncated_list(instances, 5), "."]
        }
        "upstream_failed" if instances.len() > 0 => {
            spans!["Blocked by ", truncated_list(instances, 5), "."]
        }
        "tick" => spans!["Its tick is at ", request.clock.format_optional(&wait.until), "."],
        "retry_delay" => {
            spans!["It is retried at ", request.clock.format_optional(&wait.until), "."]
        }
        "run_limit" => {
            sentence.below(truncated_list(wait.runs.iter().map(|&id| links::run(id)), 5))
        }
        _ if wait.pool.is_some() || wait.queue.is_some() => {
            sentence.below(Link::new("See the load", "/capacity"))
        }
        _ => sentence.below(truncated_list(instances, 5)),
    }
}

pub fn owner_of(request: &PageRequest, workflow: &str) -> Option<String> {
    request.project().ok()?.definitions.workflows.get(workflow)?.owner.clone()
}

fn took(started_at: &Option<String>, ended_at: &Option<String>) -> Option<String> {
    Some((clock::parse(ended_at.as_ref()?)? - clock::parse(started_at.as_ref()?)?).to_string())
}

fn origin(run: &Run) -> String {
    if let Some(source) = &run.source {
        return format!("{} in {source}", run.origin);
    }
    match (&*run.origin, &run.created_by) {
        ("hand" | "alone", Some(name)) => name.clone(),
        (origin, _) => origin.to_owned(),
    }
}

pub async fn backfills(request: Arc<PageRequest>) -> Result<Page> {
    let (backfills, pager) = request.list::<Backfill>("backfills", &[]).await?;
    let rows = backfills.into_iter().map(|backfill| {
        let counts = backfill.runs.iter().map(|(word, count)| {
            let badge = state(word);
            badge.tone.badge(format!("{count} {word}"))
        });
        let counts = counts.chain(backfill.cancelled_at.is_some().then(|| state("stopped")));
        let is_open = backfill.runs.keys().any(|word| matches!(&**word, "waiting" | "running"));
        let cancel = (is_open && request.can_operate(&owner_of(&request, &backfill.workflow)))
            .then(|| {
                (Form::post(
                    path!("/api/v1/backfills/{}/cancel", backfill.id),
                    "Cancel the backfill",
                )
                .dangerous())
                .with_explanation(
                    "Its runs that have begun are killed. The other dates are left as they were.",
                )
                .in_dialog("Cancel", format!("Cancel backfill {}", backfill.id))
            });
        [
            Link::new(format!("Backfill {}", backfill.id), path!("/runs?backfill={}", backfill.id))
                .into(),
            links::workflow(&backfill.workflow).into(),
            format!("{} to {}", backfill.from, backfill.to).into(),
            Line::joined(counts, " "),
            request.clock.format_text(&backfill.created_at).below(backfill.created_by),
            cancel.into(),
        ]
    });
    let advice = spans![
        "There have been none. To run past dates, open a ",
        Link::new("workflow", "/workflows"),
        " and press Backfill."
    ];
    let table = Table::or(["Backfill", "Workflow", "Dates", "Runs", "Started", ""], rows, advice);
    Ok(Page { siblings: request.siblings(SIBLINGS), ..Page::new(Tab::Workflows, "Backfills") }
        .with(Section::new("backfills", "Newest first").with(table).with(pager)))
}
