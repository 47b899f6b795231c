//! Tonight: whether anyone need get up, and every SLA, the worst first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use landfall_api::routes::outcomes::SlaOutcome;
use landfall_monitor::{Outlook, Standing, Verdict};
use landfall_predictor::risk::Risk;
use landfall_project::Project;
use landfall_scheduler::time::{Millis, Moment};
use landfall_store::OutcomeFilter;
use landfall_web::{Block, Field, Filter, Line, Link, Page, Section, Tab, Table, Tone, spans};

use crate::parts::sources;
use crate::parts::standing::{self, card};
use crate::visit::{Result, Visit};
use crate::words::{self, code, count, margin, percent, some_of};
use crate::{address, clock};

const CARDS: usize = 25;
const MOST_LANDED: usize = 15;
/// The forecast is made at least every ten minutes.
const STALE: Millis = Millis::minutes(15);

pub async fn show(visit: Arc<Visit>) -> Result<Page> {
    let (project, owner, outlook) = (visit.project()?, visit.query("owner"), visit.outlook());
    let standings = visit.standings(&outlook).await?;
    let owned = standings.iter().filter(|it| owner.is_none() || it.owner.as_deref() == owner);
    let (bad, mut fine): (Vec<_>, Vec<_>) = owned.partition(|it| it.verdict < Verdict::Guess);
    // While a run is open, the next one is of no interest unless it is in trouble.
    let open = standings.iter().filter(|it| it.run.is_some());
    let open: HashSet<_> = open.map(|it| (&it.workflow, &it.task)).collect();
    fine.retain(|it| it.run.is_some() || !open.contains(&(&it.workflow, &it.task)));

    let mut page = Page::new(Tab::Tonight, "Tonight");
    let verdict = match &outlook {
        Some(outlook) => {
            page.subtitle = spans!["Forecast as of ", visit.clock.time(outlook.snapshot.at)];
            verdict(&visit, &bad, &fine)
        }
        None => Block::notice(
            Tone::Idle,
            "There is no forecast yet",
            spans![
                "It follows the start of a leader. Meanwhile, see ",
                Link::new("the runs", "/runs"),
                "."
            ],
        ),
    };
    let verdict =
        Section::new("verdict", "").with_all(troubles(&visit, outlook.as_deref())).with(verdict);
    let cards = |id, title: &str, all: &[&Standing]| {
        let (shown, pager) = visit.slice(id, all, CARDS);
        let cards = Block::Slas(shown.iter().map(|it| card(&visit, it)).collect());
        let section = Section::new(id, title).note(count(all.len(), "SLA")).with(cards).with(pager);
        (!all.is_empty()).then_some(section)
    };
    Ok(page
        .with(sources::notices(&visit).await?)
        .with(verdict)
        .with(owner_filter(&visit, &project).map(|it| Section::new("filter", "").with(it)))
        .with(cards("trouble", "In trouble", &bad))
        .with(outlook.as_ref().and_then(|outlook| likely_failures(&visit, &outlook.risks)))
        .with(cards("fine", "Still to land", &fine))
        .with(landed(&visit).await?))
}

fn verdict(visit: &Visit, bad: &[&Standing], fine: &[&Standing]) -> Block {
    let Some(worst) = bad.first() else { return all_is_well(visit, fine) };
    let number = |verdict| bad.iter().filter(|it| it.verdict == verdict).count();
    let (stuck, overdue) = (number(Verdict::Stuck), number(Verdict::Overdue));
    let at_risk = bad.iter().filter(|it| it.verdict == Verdict::AtRisk);
    let late = at_risk.filter(|it| standing::state(it).tone == Tone::Bad).count();
    let kinds = [
        (stuck, "will not land unless someone acts"),
        (overdue, "overdue"),
        (late, "likely to be late"),
        (number(Verdict::AtRisk) - late, "at risk"),
    ];
    let told = kinds.iter().filter(|kind| kind.0 > 0).enumerate().map(|(at, &(number, what))| {
        let number = if at == 0 { count(number, "SLA") } else { number.to_string() };
        format!("{number} {what}")
    });
    let tone = if stuck + overdue + late > 0 { Tone::Bad } else { Tone::Warning };
    let mut roots = BTreeMap::<_, usize>::new();
    bad.iter()
        .filter_map(|it| it.cause.as_ref())
        .for_each(|it| *roots.entry(&it.root).or_default() += 1);
    let others = (roots.len() > 1).then(|| format!(" Other causes: {}.", roots.len() - 1));
    let detail = worst.cause.as_ref().map(|cause| standing::cause(visit, cause).and(others));
    Block::notice(tone, told.collect::<Vec<_>>().join(", "), detail)
}

fn all_is_well(visit: &Visit, fine: &[&Standing]) -> Block {
    let Some(next) = fine.iter().min_by_key(|it| it.deadline) else {
        if let Some(owner) = visit.query("owner") {
            let headline = format!("No SLA of {owner} is owed within the next day");
            return Block::notice(Tone::Off, headline, Link::new("See everyone's", "/"));
        }
        let advice = spans![
            "To have a task watched here, give it ",
            code("sla: {by: \"07:00\"}"),
            " in its ",
            Link::new("workflow", "/workflows"),
            "."
        ];
        return Block::notice(Tone::Off, "No SLA is owed within the next day", advice);
    };
    let due = visit.clock.within(next.deadline, next.deadline - next.scheduled_at);
    let name = address::sla(&next.workflow, &next.task, Some(next.scheduled_at));
    let detail = spans!["The next deadline is that of ", name, ", at ", due, "."];
    match fine.iter().filter(|it| it.verdict == Verdict::Guess).count() {
        0 => {
            let whose = visit.query("owner").map(|it| format!(" of {it}")).unwrap_or_default();
            Block::notice(Tone::Good, format!("Every SLA{whose} is on track"), detail)
        }
        guesses => {
            let caveat = format!(" Too little history to judge: {}.", count(guesses, "SLA"));
            Block::notice(Tone::Idle, "No SLA is known to be at risk", detail.and(caveat))
        }
    }
}

/// What makes the verdict itself doubtful.
fn troubles(visit: &Visit, outlook: Option<&Outlook>) -> impl Iterator<Item = Block> {
    let problem = visit.engine().health().problem(visit.clock.now).map(|problem| {
        let cause = words::sentence(&visit.mask(&problem));
        Block::notice(Tone::Bad, "This node is making no progress", cause)
    });
    let age = outlook.map(|outlook| visit.clock.now - outlook.snapshot.at);
    let stale = age.filter(|&age| age > STALE).map(|age| {
        Block::notice(Tone::Warning, format!("The forecast is {age} old"), "See the service's log.")
    });
    problem.into_iter().chain(stale).chain(outlook.and_then(|outlook| stops_short(visit, outlook)))
}

fn stops_short(visit: &Visit, outlook: &Outlook) -> Option<Block> {
    let stops = &outlook.snapshot.stops_short;
    let (workflow, &at) = stops.iter().min_by_key(|(_, at)| **at)?;
    let others = (stops.len() > 1).then(|| {
        format!(" The same holds, from later on, for {}.", count(stops.len() - 1, "other workflow"))
    });
    let detail = spans![
        "It has too many ticks. From ",
        visit.clock.time(at),
        " on, only those that another workflow needs are forecast."
    ];
    let headline = format!("The forecast of {workflow} stops short");
    Some(Block::notice(Tone::Idle, headline, detail.and(others)))
}

pub fn owner_field(visit: &Visit, project: &Project) -> Option<Field> {
    let tasks = project.definitions.workflows.values().flat_map(|workflow| &workflow.tasks);
    let mut owners = BTreeSet::from_iter(visit.query("owner"));
    owners.extend(tasks.filter_map(|task| task.owner.as_deref()));
    let options = [("", "Everyone")].into_iter().chain(owners.iter().map(|&it| (it, it)));
    let field = Field::choice("owner", "Owner", options).value(visit.query("owner").unwrap_or(""));
    (!owners.is_empty()).then_some(field)
}

fn owner_filter(visit: &Visit, project: &Project) -> Option<Block> {
    Some(Block::Filter(Filter(vec![owner_field(visit, project)?])))
}

fn likely_failures(visit: &Visit, risks: &[Risk]) -> Option<Section> {
    let owner = visit.query("owner");
    let risks = risks.iter().filter(|risk| {
        let mut struck = risk.tasks.iter().chain(risk.slas.iter().map(|sla| &sla.task));
        owner.is_none() || struck.any(|task| task.owner.as_deref() == owner)
    });
    let risks: Vec<_> = risks.collect();
    let (shown, pager) = visit.slice("risks", &risks, 10);
    Some(Section::new("risks", "Likely failures").with(risk_table(visit, shown)?).with(pager))
}

pub fn risk_table(visit: &Visit, risks: &[&Risk]) -> Option<Block> {
    let rows = risks.iter().map(|risk| {
        let mut seen = HashSet::new();
        let tasks = risk.tasks.iter().filter(|it| seen.insert((&it.workflow, &it.task)));
        let tasks: Vec<_> = tasks.collect();
        let tasks =
            tasks.iter().map(|it| address::task(&it.workflow, &it.task, it.run.parse().ok()));
        let mut seen = HashSet::new();
        let slas = risk.slas.iter().map(|sla| &sla.task);
        let slas: Vec<_> = slas.filter(|it| seen.insert((&it.workflow, &it.task))).collect();
        let slas = slas
            .iter()
            .map(|it| address::sla(&it.workflow, &it.task, Some(it.scheduled_at.into())));
        let tone = if risk.probability < 0.5 { Tone::Warning } else { Tone::Bad };
        [
            some_of(tasks, 2),
            tone.badge(percent(risk.probability)).into(),
            Line::from(words::capital(risk.cause.label()))
                .below(words::prose(&visit.mask(&risk.evidence))),
            some_of(slas, 3),
        ]
    });
    Table::of(["Task", "Chance", "Cause", "Endangers"], rows)
}

/// Each SLA's latest landing within a day, those that were late first.
async fn landed(visit: &Visit) -> Result<Option<Section>> {
    let (owner, since) =
        (visit.query("owner").map(str::to_owned), visit.clock.now - Millis::days(1));
    let filter = OutcomeFilter { owner, first_deadline: Some(since), ..OutcomeFilter::default() };
    let mut all = visit.store().sla_outcomes(&filter, None, 200).await?;
    all.extend(
        visit.store().sla_outcomes(&OutcomeFilter { met: Some(false), ..filter }, None, 50).await?,
    );
    let mut seen = HashSet::new();
    all.retain(|it| it.landed_at.is_some() && seen.insert((it.workflow.clone(), it.task.clone())));
    all.sort_by_key(|it| (it.is_met(), Reverse(it.landed_at)));
    let rows = all.into_iter().take(MOST_LANDED).map(|it| {
        let times = (it.scheduled_at, it.deadline, it.landed_at);
        outcome_row(visit, (&it.workflow, &it.task), it.owner, times)
    });
    let more =
        Link::new("All outcomes", path!("/slas?owner={}", visit.query("owner").unwrap_or("")));
    Ok(Table::of(OUTCOME_COLUMNS, rows)
        .map(|it| Section::new("landed", "Landed").note(more).with(it)))
}

const OUTCOME_COLUMNS: [&str; 6] = ["SLA", "Outcome", "Landed", "Deadline", "Margin", "Owner"];

fn outcome_row(
    visit: &Visit,
    (workflow, task): (&str, &str),
    owner: Option<String>,
    (tick, deadline, landed_at): (Moment, Moment, Option<Moment>),
) -> [Line; 6] {
    [
        address::sla(workflow, task, Some(tick)).into(),
        words::outcome(landed_at, deadline).into(),
        landed_at.map(|at| visit.clock.within(at, deadline - tick)).into(),
        visit.clock.within(deadline, deadline - tick).into(),
        landed_at.map(|at| margin(at, deadline)).into(),
        owner.into(),
    ]
}

pub async fn outcomes(visit: Arc<Visit>) -> Result<Page> {
    let (all, pager) = visit.list::<SlaOutcome>("sla-outcomes", &["owner", "met"]).await?;
    let rows = all.into_iter().filter_map(|it| {
        let (tick, deadline) = (clock::parse(&it.scheduled_at)?, clock::parse(&it.deadline)?);
        let times = (tick, deadline, it.landed_at.as_deref().and_then(clock::parse));
        Some(outcome_row(&visit, (&it.workflow, &it.task), it.owner, times))
    });
    let kinds = [("", "Any"), ("true", "Met"), ("false", "Missed")];
    let met = Field::choice("met", "Outcome", kinds).value(visit.query("met").unwrap_or(""));
    let fields = owner_field(&visit, &*visit.project()?).into_iter().chain([met]).collect();
    let advice = match visit.query("owner").or(visit.query("met")) {
        Some(_) => "No outcome matches these filters.",
        None => "An SLA appears here once it has landed or its deadline has passed.",
    };
    let list = Section::new("outcomes", "Latest deadline first");
    Ok(Page { trail: vec![Link::new("Tonight", "/")], ..Page::new(Tab::Tonight, "SLA outcomes") }
        .with(Section::new("filter", "").with(Block::Filter(Filter(fields))))
        .with(list.with(Table::or(OUTCOME_COLUMNS, rows, advice)).with(pager)))
}
