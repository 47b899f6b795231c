//! Tonight: whether anything needs attention, and every SLA, worst first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use landfall_app::Result;
use landfall_app::records::OutcomeFilter;
use landfall_app::use_cases::forecast::{latest_forecast, sla_statuses};
use landfall_app::use_cases::history::sla_outcomes;
use landfall_app::use_cases::node::progress_problem;
use landfall_app::use_cases::outcomes::list_sla_outcomes;
use landfall_app::use_cases::risks::risks_of;
use landfall_live::LiveForecast;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::input::Named;
use landfall_project::Project;
use landfall_rules::{SlaStatus, Verdict};
use landfall_web::{Block, Field, Line, Link, Page, Section, Tab, Tone, message};

use crate::page_request::PageRequest;
use crate::parts::sla_card::{self, card};
use crate::parts::sources;
use crate::text::{self, margin, percent, truncated_list};
use crate::{clock, links};

const CARDS_PER_PAGE: usize = 25;
const MAX_LANDED: usize = 15;
/// The forecast is made at least every ten minutes.
const STALE_AFTER: Millis = Millis::minutes(15);

pub async fn show(request: PageRequest) -> Result<Page> {
    let (project, owner, live) =
        (request.project()?, request.query("owner"), latest_forecast(&request));
    let statuses = sla_statuses(&request, live.as_ref()).await?;
    let owned = statuses.iter().filter(|sla| owner.is_none() || sla.owner.as_deref() == owner);
    let (bad, mut fine): (Vec<_>, Vec<_>) = owned.partition(|sla| sla.verdict < Verdict::Guess);
    // While a run is open, show the next one only if it is at risk.
    let open = statuses.iter().filter(|sla| sla.run.is_some());
    let open: HashSet<_> = open.map(|sla| (&sla.workflow, &sla.task)).collect();
    fine.retain(|sla| sla.run.is_some() || !open.contains(&(&sla.workflow, &sla.task)));

    let mut page = Page::new(Tab::Tonight, t!("Tonight"));
    let verdict = match &live {
        Some(live) => {
            page.subtitle =
                t_line!("Forecast as of {time}", time = request.clock.time(live.snapshot.at));
            verdict(&request, &bad, &fine)
        }
        None => {
            let runs = Link::new(t!("the runs"), "/runs");
            let detail =
                t_line!("It appears once a leader has started. Meanwhile, see {runs}.", runs);
            Block::notice(Tone::Idle, t!("There is no forecast yet"), detail)
        }
    };
    let verdict = Section::new("verdict", "")
        .with_all(health_warnings(&request, live.as_deref()))
        .with(verdict);
    let cards = |id, title: &str, all: &[&SlaStatus]| {
        let (shown, pager) = request.slice(id, all, CARDS_PER_PAGE);
        let cards = Block::Slas(shown.iter().map(|sla| card(&request, sla)).collect());
        let section =
            Section::new(id, title).note(count!("SLA", all.len())).with(cards).with(pager);
        (!all.is_empty()).then_some(section)
    };

    Ok(page
        .with(sources::notices(&request).await?)
        .with(verdict)
        .with(Section::filter(owner_field(&request, &project)))
        .with(cards("trouble", t!("In trouble"), &bad))
        .with(live.as_ref().and_then(|live| likely_failures(&request, live)))
        .with(cards("fine", t!("Still to land"), &fine))
        .with(landed(&request).await?))
}

fn verdict(request: &PageRequest, bad: &[&SlaStatus], fine: &[&SlaStatus]) -> Block {
    let Some(worst) = bad.first() else { return on_track_notice(request, fine) };
    let number = |verdict| bad.iter().filter(|sla| sla.verdict == verdict).count();
    let (stuck, overdue) = (number(Verdict::Stuck), number(Verdict::Overdue));
    let at_risk = bad.iter().filter(|sla| sla.verdict == Verdict::AtRisk);
    let late = at_risk.filter(|sla| sla_card::state(sla).tone == Tone::Bad).count();
    let kinds = [
        (stuck, t!("will not land unless someone acts")),
        (overdue, t!("overdue")),
        (number(Verdict::Paused), t!("paused")),
        (late, t!("likely to be late")),
        (number(Verdict::AtRisk) - late, t!("at risk")),
    ];
    let phrases =
        kinds.iter().filter(|kind| kind.0 > 0).enumerate().map(|(at, &(number, what))| {
            let number = if at == 0 { count!("SLA", number) } else { t!("SLAs|{number}", number) };
            t!("{slas} {what}", slas = number, what)
        });
    let tone = if stuck + overdue + late > 0 { Tone::Bad } else { Tone::Warning };
    let mut roots = BTreeMap::<_, usize>::new();
    bad.iter()
        .filter_map(|sla| sla.cause.as_ref())
        .for_each(|cause| *roots.entry(&cause.root).or_default() += 1);
    let others = (roots.len() > 1).then(|| t!(" Other causes: {count}.", count = roots.len() - 1));
    let detail = worst.cause.as_ref().map(|cause| sla_card::cause(cause).and(others));
    Block::notice(tone, phrases.collect::<Vec<_>>().join(t!(", ")), detail)
}

fn on_track_notice(request: &PageRequest, fine: &[&SlaStatus]) -> Block {
    let Some(next) = fine.iter().min_by_key(|sla| sla.deadline) else {
        if let Some(owner) = request.query("owner") {
            let headline = t!("No SLA of {owner} is due within the next day", owner);
            return Block::notice(Tone::Off, headline, Link::new(t!("See everyone's"), "/"));
        }
        let advice = t_line!(
            "To have a task watched here, give it {sla} in its {workflow}.",
            sla = text::code("sla: {by: \"07:00\"}"),
            workflow = Link::new(t!("workflow"), "/workflows")
        );
        return Block::notice(Tone::Off, t!("No SLA is due within the next day"), advice);
    };
    let due = request.clock.within(next.deadline, next.deadline - next.scheduled_at);
    let name = links::sla(&next.workflow, &next.task, Some(next.scheduled_at));
    let detail = t_line!("The next deadline is for {name}, at {due}.", name, due);
    match fine.iter().filter(|sla| sla.verdict == Verdict::Guess).count() {
        0 => {
            let headline = match request.query("owner") {
                Some(owner) => t!("Every SLA of {owner} is on track", owner),
                None => t!("Every SLA is on track").to_owned(),
            };
            Block::notice(Tone::Good, headline, detail)
        }
        guesses => {
            let caveat = t!(" Too little history to judge: {slas}.", slas = count!("SLA", guesses));
            Block::notice(Tone::Idle, t!("No SLA is known to be at risk"), detail.and(caveat))
        }
    }
}

/// Returns the problems that make the verdict unreliable.
fn health_warnings(
    request: &PageRequest,
    live: Option<&LiveForecast>,
) -> impl Iterator<Item = Block> {
    let problem = progress_problem(request).map(|problem| {
        let cause = text::sentence(&problem);
        Block::notice(Tone::Bad, t!("This node is making no progress"), cause)
    });
    let age = live.map(|live| request.clock.now - live.snapshot.at);
    let stale = age.filter(|&age| age > STALE_AFTER).map(|age| {
        Block::notice(
            Tone::Warning,
            t!("The forecast is {age} old", age = text::duration(age)),
            t!("See the service's log."),
        )
    });
    let provisional = live.and_then(|live| live.provisional_at).map(|_| {
        Block::notice(
            Tone::Idle,
            t!("The forecast is provisional"),
            t!("It shows what has just failed, but not yet the chance of a repair or the effect on other tasks."),
        )
    });
    let stop = live.and_then(|live| stops_short(request, live));
    [problem, stale, provisional, stop].into_iter().flatten()
}

fn stops_short(request: &PageRequest, live: &LiveForecast) -> Option<Block> {
    let stops = &live.snapshot.stops_short;
    let (workflow, &at) = stops.iter().min_by_key(|(_, at)| **at)?;
    let others = (stops.len() > 1).then(|| {
        t!(
            " The same holds, from later on, for {workflows}.",
            workflows = count!("other workflow", stops.len() - 1)
        )
    });
    let detail = t_line!(
        "It has too many ticks. From {time} on, only those that another workflow needs are forecast. The rest count as load on its pools.",
        time = request.clock.time(at)
    );
    let headline = t!("The forecast of {workflow} stops short", workflow);
    Some(Block::notice(Tone::Idle, headline, detail.and(others)))
}

pub fn owner_field(request: &PageRequest, project: &Project) -> Option<Field> {
    let tasks = project.definitions.workflows.values().flat_map(|workflow| &workflow.tasks);
    let mut owners = BTreeSet::from_iter(request.query("owner"));
    owners.extend(tasks.filter_map(|task| task.owner.as_deref()));
    let options =
        [("", t!("Everyone"))].into_iter().chain(owners.iter().map(|&owner| (owner, owner)));
    (!owners.is_empty()).then(|| request.filled(Field::choice("owner", t!("Owner"), options)))
}

fn likely_failures(request: &PageRequest, live: &LiveForecast) -> Option<Section> {
    let risks = risks_of(request, live, request.query("owner"));
    let (shown, pager) = request.slice("risks", &risks, 10);
    let rows = shown.iter().map(|(risk, evidence)| {
        let tasks = distinct(&risk.tasks).map(links::instance);
        let slas = distinct(risk.slas.iter().map(|sla| &sla.task))
            .map(|task| links::sla(&task.workflow, &task.task, Some(task.scheduled_at.into())));
        let tone = if risk.probability < 0.5 { Tone::Warning } else { Tone::Bad };
        [
            truncated_list(tasks, 2),
            tone.badge(percent(risk.probability)).into(),
            Line::from(text::name(risk.cause.label())).below(text::prose(&message(evidence))),
            truncated_list(slas, 3),
        ]
    });
    let table = Block::table([t!("Task"), t!("Chance"), t!("Cause"), t!("Endangers")], rows)?;
    Some(Section::new("risks", t!("Likely failures")).with(table).with(pager))
}

/// Keeps the first instance of each task.
fn distinct<'a>(instances: impl IntoIterator<Item = &'a Named>) -> std::vec::IntoIter<&'a Named> {
    let (mut all, mut seen) = (Vec::from_iter(instances), HashSet::new());
    all.retain(|&instance| seen.insert((&instance.workflow, &instance.task)));
    all.into_iter()
}

/// Lists each SLA's latest landing in the past day, late ones first.
async fn landed(request: &PageRequest) -> Result<Option<Section>> {
    let (owner, since) =
        (request.query("owner").map(str::to_owned), request.clock.now - Millis::days(1));
    let filter = OutcomeFilter { owner, first_deadline: Some(since), ..OutcomeFilter::default() };
    let mut all = sla_outcomes(request, &filter, 200).await?;
    all.extend(sla_outcomes(request, &OutcomeFilter { met: Some(false), ..filter }, 50).await?);
    let mut seen = HashSet::new();
    all.retain(|outcome| {
        outcome.landed_at.is_some() && seen.insert((outcome.workflow.clone(), outcome.task.clone()))
    });
    all.sort_by_key(|outcome| (outcome.is_met(), Reverse(outcome.landed_at)));
    let rows = all.into_iter().take(MAX_LANDED).map(|outcome| {
        let times = (outcome.scheduled_at, outcome.deadline, outcome.landed_at);
        let cause = (outcome.incident.map(|id| id.0), outcome.cause, outcome.cause_owner);
        outcome_row(request, (&outcome.workflow, &outcome.task), outcome.owner, times, cause)
    });
    let more = Link::new(
        t!("All outcomes"),
        path!("/slas?owner={}", request.query("owner").unwrap_or("")),
    );
    Ok(Block::table(outcome_columns(), rows)
        .map(|table| Section::new("landed", t!("Landed")).note(more).with(table)))
}

fn outcome_columns() -> [&'static str; 7] {
    [t!("SLA"), t!("Outcome"), t!("Landed"), t!("Deadline"), t!("Margin"), t!("Owner"), t!("Cause")]
}

fn outcome_row(
    request: &PageRequest,
    (workflow, task): (&str, &str),
    owner: Option<String>,
    (tick, deadline, landed_at): (Moment, Moment, Option<Moment>),
    (incident, cause, cause_owner): (Option<i64>, Option<String>, Option<String>),
) -> [Line; 7] {
    let cause = incident.zip(cause);
    let cause =
        cause.map(|(id, root)| Link::new(sla_card::root_name(root), links::incident(id).href));
    [
        Line::from(links::sla(workflow, task, Some(tick))).below(request.tables_of(workflow, task)),
        text::outcome(landed_at, deadline).into(),
        landed_at.map(|at| request.clock.within(at, deadline - tick)).into(),
        request.clock.within(deadline, deadline - tick).into(),
        landed_at.map(|at| margin(at, deadline)).into(),
        owner.into(),
        Line::from(cause).below(cause_owner),
    ]
}

pub async fn outcomes(request: PageRequest) -> Result<Page> {
    let keys = ["owner", "met", "search", "table"];
    let query = request.filter(&keys)?;
    let (all, pager) = request.paged(list_sla_outcomes(&request, query, request.paging()).await?);
    let rows = all.into_iter().filter_map(|outcome| {
        let (tick, deadline) =
            (clock::parse(&outcome.scheduled_at)?, clock::parse(&outcome.deadline)?);
        let times = (tick, deadline, outcome.landed_at.as_deref().and_then(clock::parse));
        let cause = (outcome.incident, outcome.cause, outcome.cause_owner);
        Some(outcome_row(&request, (&outcome.workflow, &outcome.task), outcome.owner, times, cause))
    });
    let kinds = [("", t!("Any")), ("true", t!("Met")), ("false", t!("Missed"))];
    let met = request.filled(Field::choice("met", t!("Outcome"), kinds));
    let search = request.filled(Field::text("search", t!("Task or table")));
    let table = request.filled_if_set(Field::text("table", t!("Only this table")));
    let fields =
        owner_field(&request, &*request.project()?).into_iter().chain([met, search]).chain(table);
    let advice = match keys.into_iter().find_map(|key| request.query(key)) {
        Some(_) => t!("No outcome matches these filters."),
        None => t!("An SLA appears here once it has landed or its deadline has passed."),
    };
    let list = Section::new("outcomes", t!("Latest deadline first"));
    Ok(Page {
        trail: vec![Link::new(t!("Tonight"), "/")],
        ..Page::new(Tab::Tonight, t!("SLA outcomes"))
    }
    .with(Section::filter(fields))
    .with(list.with(Block::table_or(outcome_columns(), rows, advice)).with(pager)))
}
