//! Runs and backfills.

use landfall_app::Result;
use landfall_app::records::RunKey;
use landfall_app::use_cases::backfills::list_backfills;
use landfall_app::use_cases::forecast::latest_forecast;
use landfall_app::use_cases::history::{attempt_times_by_task, instances_of};
use landfall_app::use_cases::instances::{TaskQuery, Wait, explain_run};
use landfall_app::use_cases::overview::instance_counts;
use landfall_app::use_cases::runs::{Run, get_run, list_runs};
use landfall_model::state::RunState;
use landfall_model::time::Moment;
use landfall_web::{
    Block, Facts, Field, Form, Line, Link, Page, Section, Span, Tab, message, spans, word,
};

use super::workflows::siblings;
use crate::page_request::{PageRequest, ROWS};
use crate::parts::timeline::{self, ForecastIndex, LaneData};
use crate::parts::{operations, states};
use crate::text::{self, code, state, truncated_list};
use crate::{clock, links};

const MAX_ATTEMPTS: u32 = 10;

pub async fn list(request: PageRequest) -> Result<Page> {
    let query = request.filter(&["search", "workflow", "state", "backfill"])?;
    let (runs, pager) = request.paged(list_runs(&request, query, request.paging()).await?);
    let rows = runs.into_iter().map(|run| {
        [
            links::run(run.id).into(),
            links::workflow(&run.workflow).into(),
            states::of_run(&run).into(),
            run.ds.clone().into(),
            request.clock.format_text(&run.scheduled_at),
            run.duration_s.map(text::seconds).into(),
            origin(&run).into(),
        ]
    });
    let words = ["waiting", "running", "success", "failed", "cancelled", "passed_over"];
    let search = request.filled(Field::text("search", t!("Workflow or task")));
    let exact = [("workflow", t!("Only this workflow")), ("backfill", t!("Only this backfill"))]
        .map(|(key, label)| request.filled_if_set(Field::text(key, label)));
    let filter =
        [search, states::filter(&request, &words)].into_iter().chain(exact.into_iter().flatten());
    let workflow = Link::new(t!("workflow"), "/workflows");
    let advice = t_line!("No run matches. Clear the filter, or trigger a {workflow}.", workflow);
    let headings = [
        t!("Run"),
        t!("Workflow"),
        t!("State"),
        t!("Date"),
        t!("Tick"),
        t!("Took"),
        t!("Started by"),
    ];
    let table = Block::table_or(headings, rows, advice);
    Ok(Page { siblings: request.siblings(&siblings()), ..Page::new(Tab::Workflows, t!("Runs")) }
        .with(Section::filter(filter))
        .with(Section::new("runs", t!("Newest first")).with(table).with(pager)))
}

pub async fn show(request: PageRequest) -> Result<Page> {
    let id = request.id()?;
    let run = get_run(&request, id).await?;
    let query = TaskQuery { failures_first: Some(true), ..request.filter(&["state", "search"])? };
    let (instances, pager) =
        request.paged(explain_run(&request, id, query, request.paging()).await?);
    let mut page = Page::new(Tab::Workflows, t!("Run {id}", id));
    page.trail = vec![Link::new(t!("Workflows"), "/workflows"), links::workflow(&run.workflow)];
    page.state = Some(states::of_run(&run));
    page.subtitle = run.source.as_deref().map(text::observed).into();
    if run.source.is_none() && request.can_operate(&owner_of(&request, &run.workflow)) {
        let what = t!("run {id} of {workflow}", id, workflow = run.workflow);
        let kill = || operations::kill(path!("/api/v1/runs/{}/kill", id), &what);
        let again = match run.state == RunState::PassedOver.word() {
            true => operations::run_skipped_ticks(&run.workflow),
            false => operations::clear_dialog(id, None, &what),
        };
        page.actions = spans![again, run.ended_at.is_none().then(kill)];
    }
    let params = run.params.iter().map(|(name, value)| code(format!("{name}={value}")));
    let cause = run.events.last().and_then(|event| event.get("run")?.parse::<i64>().ok());
    let counts =
        instance_counts(&request, &[RunKey(id)]).await?.remove(&RunKey(id)).unwrap_or_default();
    let counts = states::counted(&counts)
        .map(|(word, badge)| Span::BadgeLink(badge, states::tasks_href(id, word)));
    let counts = Block::Text(Line::joined(counts, " "));
    let search = request.filled(Field::text("search", t!("Task")));
    let filter = Section::filter([search, states::filter(&request, &states::OF_INSTANCES)]);
    let facts = Facts::default()
        .with(t!("Business date"), &*run.ds)
        .with(t!("Tick"), request.clock.format_text(&run.scheduled_at))
        .with(t!("Started by"), origin(&run))
        .with(t!("Caused by"), cause.map(links::run))
        .with(t!("Ended"), request.clock.format_optional(&run.ended_at))
        .with(t!("Took"), run.duration_s.map(text::seconds))
        .with(t!("Its id there"), run.external_id.as_ref().map(code))
        .with(t!("Follows"), run.source.is_none().then(|| links::release(run.release)))
        .with(t!("Parameters"), Line::joined(params, " "));
    let rows = instances.iter().map(|instance| {
        let tick = clock::parse(&instance.scheduled_at);
        let sla = instance.deadline.as_ref().map(|deadline| {
            let link = links::sla(&instance.workflow, &instance.task, tick);
            spans![request.clock.format_text(deadline), " ", Link::new(t!("SLA"), link.href)]
        });
        let forced = states::intervention(&request, instance);
        [
            links::own_task(&instance.workflow, &instance.task, Some(id)).into(),
            Line::from(state(states::word_of(instance)))
                .below(forced.map(|(who, more)| spans![who, " · ", more])),
            instance.why.as_ref().map(|wait| why(&request, wait)).into(),
            (instance.attempts > 1).then(|| instance.attempts.to_string()).into(),
            request.clock.format_optional(&instance.ended_at),
            sla.into(),
        ]
    });
    let table = Block::table_or(
        [t!("Task"), t!("State"), t!("Why it waits"), t!("Attempts"), t!("Ended"), t!("Deadline")],
        rows,
        t!("No task matches. Change the filter."),
    );
    let states: Vec<_> = instances
        .iter()
        .map(|instance| (instance.task.clone(), states::word_of(instance).to_owned()))
        .collect();
    let lanes = lanes(&request, RunKey(id), &run.workflow, states).await?;
    let drawn = timeline::draw(&request, lanes, Moment(i64::MIN), None);
    Ok(page
        .with(Section::new("facts", "").with(Block::Facts(facts)).with(counts))
        .with(filter)
        .with(
            Section::new("instances", t!("Tasks"))
                .note(t!("Failures come first"))
                .with(table)
                .with(pager),
        )
        .with(Section::new("timeline", t!("Timeline")).with(drawn).non_empty()))
}

/// Returns the timeline lanes of a run's first tasks.
pub async fn lanes_of(request: &PageRequest, run: RunKey) -> Result<Vec<LaneData>> {
    let instances = instances_of(request, run, None, None, ROWS as u32).await?;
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
    let (live, mut lanes) = (latest_forecast(request), Vec::new());
    let index = live.as_deref().map(ForecastIndex::new);
    let tasks = states.iter().map(|(task, _)| task.clone()).collect();
    let mut attempts = attempt_times_by_task(request, run, tasks, MAX_ATTEMPTS).await?;
    for (task, word) in states {
        let index = index.as_ref().filter(|_| matches!(&*word, "waiting" | "running"));
        lanes.push(LaneData {
            name: links::own_task(workflow, &task, Some(run.0)),
            state: state(word),
            expected: index.and_then(|index| index.expected(index.in_run(run, &task)?)),
            attempts: attempts.remove(&task).unwrap_or_default(),
            is_critical: false,
        });
    }
    Ok(lanes)
}

/// Renders why an instance waits, with links to the instances or runs involved.
pub fn why(request: &PageRequest, wait: &Wait) -> Line {
    let instances =
        wait.instances.iter().map(|name| links::task(&name.workflow, &name.task, name.run));
    let sentence = text::prose(&text::sentence(&wait.message));
    match &*wait.reason {
        "upstream" if !wait.instances.iter().any(|instance| instance.paused) => {
            t_line!("Waits for {list}.", list = truncated_list(instances, 5))
        }
        "upstream_failed" if instances.len() > 0 => {
            t_line!("Blocked by {list}.", list = truncated_list(instances, 5))
        }
        "upstream_skipped" => t_line!("Skipped with {list}.", list = truncated_list(instances, 5)),
        "tick" => {
            t_line!("Its tick is at {time}.", time = request.clock.format_optional(&wait.until))
        }
        "retry_delay" => {
            t_line!("It is retried at {time}.", time = request.clock.format_optional(&wait.until))
        }
        "run_limit" => {
            sentence.below(truncated_list(wait.runs.iter().map(|&id| links::run(id)), 5))
        }
        _ if wait.pool.is_some() || wait.queue.is_some() => {
            sentence.below(Link::new(t!("See the load"), "/capacity"))
        }
        _ => sentence.below(truncated_list(instances, 5)),
    }
}

pub fn owner_of(request: &PageRequest, workflow: &str) -> Option<String> {
    request.project().ok()?.definitions.workflows.get(workflow)?.owner.clone()
}

fn origin(run: &Run) -> String {
    if let Some(source) = &run.source {
        return t!("{origin} in {source}", origin = word(&run.origin), source);
    }
    match (&*run.origin, &run.created_by) {
        ("hand" | "alone", Some(name)) => name.clone(),
        (origin, _) => run.started_by.as_deref().map_or_else(|| word(origin), message),
    }
}

pub async fn backfills(request: PageRequest) -> Result<Page> {
    let (backfills, pager) = request.paged(list_backfills(&request, request.paging()).await?);
    let rows = backfills.into_iter().map(|backfill| {
        let counts = states::counted(&backfill.runs).map(|(_, badge)| badge);
        let counts = counts.chain(backfill.cancelled_at.is_some().then(|| state("stopped")));
        let is_open = backfill.runs.keys().any(|word| matches!(&**word, "waiting" | "running"));
        let can_cancel = is_open && request.can_operate(&owner_of(&request, &backfill.workflow));
        let url = path!("/api/v1/backfills/{}/cancel", backfill.id);
        let effect = t!("Started runs are killed. The other dates are restored.");
        let form = Form::post(url, t!("Cancel the backfill")).dangerous().explain(effect);
        let cancel = can_cancel
            .then(|| form.in_dialog(t!("Cancel"), t!("Cancel backfill {id}", id = backfill.id)));
        [
            Link::new(
                t!("Backfill {id}", id = backfill.id),
                path!("/runs?backfill={}", backfill.id),
            )
            .into(),
            links::workflow(&backfill.workflow).into(),
            t!("{from} to {to}", from = backfill.from, to = backfill.to).into(),
            Line::joined(counts, " "),
            request.clock.format_text(&backfill.created_at).below(backfill.created_by),
            cancel.into(),
        ]
    });
    let workflow = Link::new(t!("workflow"), "/workflows");
    let advice = t_line!(
        "No backfills yet. To run past dates, open a {workflow} and press Backfill.",
        workflow
    );
    let table = Block::table_or(
        [t!("Backfill"), t!("Workflow"), t!("Dates"), t!("Runs"), t!("Started"), ""],
        rows,
        advice,
    );
    Ok(Page {
        siblings: request.siblings(&siblings()),
        ..Page::new(Tab::Workflows, t!("Backfills"))
    }
    .with(Section::new("backfills", t!("Newest first")).with(table).with(pager)))
}
