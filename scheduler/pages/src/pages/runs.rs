//! Runs and backfills.

use std::sync::Arc;

use landfall_api::routes::backfills::Backfill;
use landfall_api::routes::instances::{Instance, Wait};
use landfall_api::routes::runs::Run;
use landfall_scheduler::time::Moment;
use landfall_store::{InstanceFilter, RunKey, RunState};
use landfall_web::{
    Block, Facts, Field, Filter, Form, Input, Line, Link, Page, Section, Tab, Table, spans,
};

use super::workflows::SIBLINGS;
use crate::parts::operations;
use crate::parts::timeline::{self, Course, Foreseen};
use crate::visit::{ROWS, Result, Visit};
use crate::words::{self, code, some_of, state};
use crate::{address, clock};

const MOST_ATTEMPTS: u32 = 10;

pub async fn list(visit: Arc<Visit>) -> Result<Page> {
    let (runs, pager) = visit.list::<Run>("runs", &["workflow", "state", "backfill"]).await?;
    let rows = runs.into_iter().map(|run| {
        [
            address::run(run.id).into(),
            address::workflow(&run.workflow).into(),
            state(&run.state).into(),
            run.ds.clone().into(),
            visit.clock.read(&run.scheduled_at),
            took(&run.started_at, &run.ended_at).into(),
            origin(&run).into(),
        ]
    });
    let states = ["waiting", "running", "success", "failed", "cancelled", "passed_over"]
        .map(|word| (word, words::capital(&word.replace('_', " "))));
    let states = [("", "Any".to_owned())].into_iter().chain(states);
    let filter = Filter(vec![
        Field::new("workflow", "Workflow", Input::Text)
            .value(visit.query("workflow").unwrap_or("")),
        Field::choice("state", "State", states).value(visit.query("state").unwrap_or("")),
    ]);
    let advice = spans![
        "No run matches. Clear the filter, or trigger a ",
        Link::new("workflow", "/workflows"),
        "."
    ];
    let table =
        Table::or(["Run", "Workflow", "State", "Date", "Tick", "Took", "Started by"], rows, advice);
    Ok(Page { siblings: visit.siblings(SIBLINGS), ..Page::new(Tab::Workflows, "Runs") }
        .with(Section::new("filter", "").with(Block::Filter(filter)))
        .with(Section::new("runs", "Newest first").with(table).with(pager)))
}

pub async fn show(visit: Arc<Visit>) -> Result<Page> {
    let id = visit.id()?;
    let run: Run = visit.get(&path!("runs/{}", id)).await?;
    let (instances, pager) = visit.list::<Instance>(&path!("runs/{}/instances", id), &[]).await?;
    let mut page = Page::new(Tab::Workflows, format!("Run {id}"));
    page.trail = vec![Link::new("Workflows", "/workflows"), address::workflow(&run.workflow)];
    page.state = Some(state(&run.state));
    page.subtitle = run.source.as_deref().map(words::observed).into();
    if run.source.is_none() && visit.operates(&owner_of(&visit, &run.workflow)) {
        let what = format!("run {id} of {}", run.workflow);
        let kill = run
            .ended_at
            .is_none()
            .then(|| operations::kill(path!("/api/v1/runs/{}/kill", id), &what));
        let again = match run.state == RunState::PassedOver.word() {
            true => operations::run_passed_over(&run.workflow),
            false => operations::clear(id, None, &what),
        };
        page.actions = spans![again, kill];
    }
    let params = run.params.iter().map(|(name, value)| code(format!("{name}={value}")));
    let facts = (Facts::default().with("Business date", &*run.ds))
        .with("Tick", visit.clock.read(&run.scheduled_at))
        .with("Started by", origin(&run))
        .with("Ended", visit.clock.read_any(&run.ended_at))
        .with("Took", took(&run.started_at, &run.ended_at))
        .with("Its id there", run.external_id.as_ref().map(code))
        .with("Follows", run.source.is_none().then(|| address::release(run.release)))
        .with("Parameters", Line::joined(params, " "));
    let rows = instances.iter().map(|it| {
        let tick = clock::parse(&it.scheduled_at);
        let sla = it.deadline.as_ref().map(|deadline| {
            spans![
                visit.clock.read(deadline),
                " ",
                Link::new("SLA", address::sla(&it.workflow, &it.task, tick).href)
            ]
        });
        [
            address::own_task(&it.workflow, &it.task, Some(id)).into(),
            state(&it.state).into(),
            it.why.as_ref().map(|wait| why(&visit, wait)).into(),
            (it.attempts > 1).then(|| it.attempts.to_string()).into(),
            visit.clock.read_any(&it.ended_at),
            sla.into(),
        ]
    });
    let table = Table::of(["Task", "State", "Why it waits", "Attempts", "Ended", "Deadline"], rows);
    let states: Vec<_> = instances.iter().map(|it| (it.task.clone(), it.state.clone())).collect();
    let courses = courses(&visit, RunKey(id), &run.workflow, states).await?;
    let drawn = timeline::draw(&visit, courses, Moment(i64::MIN), None);
    Ok(page
        .with(Section::new("facts", "").with(Block::Facts(facts)))
        .with(Section::new("instances", "Tasks").with(table).with(pager))
        .with(Section::new("timeline", "Timeline").with(drawn).unless_empty()))
}

/// Those of a run's first tasks.
pub async fn courses_of(visit: &Visit, run: RunKey) -> Result<Vec<Course>> {
    let filter = InstanceFilter { run: Some(run), ..InstanceFilter::default() };
    let instances = visit.store().instances(&filter, None, ROWS as u32).await?;
    let states = instances.into_iter().map(|it| (it.task, it.state.to_string())).collect();
    courses(visit, run, visit.segment("workflow"), states).await
}

async fn courses(
    visit: &Visit,
    run: RunKey,
    workflow: &str,
    states: Vec<(String, String)>,
) -> Result<Vec<Course>> {
    let (outlook, mut courses) = (visit.outlook(), Vec::new());
    let foreseen = outlook.as_deref().map(Foreseen::new);
    for (task, word) in states {
        let foreseen = foreseen.as_ref().filter(|_| matches!(&*word, "waiting" | "running"));
        courses.push(Course {
            name: address::own_task(workflow, &task, Some(run.0)),
            state: state(word),
            ahead: foreseen.and_then(|it| it.ahead(it.in_run(run, &task)?)),
            attempts: visit.store().attempts(run, Some(&task), None, MOST_ATTEMPTS).await?,
            is_critical: false,
        });
    }
    Ok(courses)
}

/// The API's sentence, or where that names instances or runs, links to them.
pub fn why(visit: &Visit, wait: &Wait) -> Line {
    let instances = wait.instances.iter().map(|it| address::task(&it.workflow, &it.task, it.run));
    let sentence = words::prose(&words::sentence(&wait.message));
    match &*wait.reason {
        "upstream" if !wait.message.contains("paused") => {
            spans!["Waits for ", some_of(instances, 5), "."]
        }
        "upstream_failed" if instances.len() > 0 => {
            spans!["Blocked by ", some_of(instances, 5), "."]
        }
        "tick" => spans!["Its tick is at ", visit.clock.read_any(&wait.until), "."],
        "retry_delay" => spans!["It is retried at ", visit.clock.read_any(&wait.until), "."],
        "run_limit" => sentence.below(some_of(wait.runs.iter().map(|&id| address::run(id)), 5)),
        _ if wait.pool.is_some() || wait.queue.is_some() => {
            sentence.below(Link::new("See the load", "/capacity"))
        }
        _ => sentence.below(some_of(instances, 5)),
    }
}

pub fn owner_of(visit: &Visit, workflow: &str) -> Option<String> {
    visit.project().ok()?.definitions.workflows.get(workflow)?.owner.clone()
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

pub async fn backfills(visit: Arc<Visit>) -> Result<Page> {
    let (backfills, pager) = visit.list::<Backfill>("backfills", &[]).await?;
    let rows = backfills.into_iter().map(|it| {
        let counts = it.runs.iter().map(|(word, count)| {
            let badge = state(word);
            badge.tone.badge(format!("{count} {word}"))
        });
        let counts = counts.chain(it.cancelled_at.is_some().then(|| state("stopped")));
        let is_open = it.runs.keys().any(|word| matches!(&**word, "waiting" | "running"));
        let cancel = (is_open && visit.operates(&owner_of(&visit, &it.workflow))).then(|| {
            (Form::post(path!("/api/v1/backfills/{}/cancel", it.id), "Cancel the backfill")
                .dangerous())
            .explained(
                "Its runs that have begun are killed. The other dates are left as they were.",
            )
            .behind("Cancel", format!("Cancel backfill {}", it.id))
        });
        [
            Link::new(format!("Backfill {}", it.id), path!("/runs?backfill={}", it.id)).into(),
            address::workflow(&it.workflow).into(),
            format!("{} to {}", it.from, it.to).into(),
            Line::joined(counts, " "),
            visit.clock.read(&it.created_at).below(it.created_by),
            cancel.into(),
        ]
    });
    let advice = spans![
        "There have been none. To run past dates, open a ",
        Link::new("workflow", "/workflows"),
        " and press Backfill."
    ];
    let table = Table::or(["Backfill", "Workflow", "Dates", "Runs", "Started", ""], rows, advice);
    Ok(Page { siblings: visit.siblings(SIBLINGS), ..Page::new(Tab::Workflows, "Backfills") }
        .with(Section::new("backfills", "Newest first").with(table).with(pager)))
}
