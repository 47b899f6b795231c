//! One SLA: how it stands, what it waits for, how its forecast moved, and its record.

use std::sync::Arc;

use landfall_alerting::label;
use landfall_monitor::{RootCause, Standing, Verdict};
use landfall_scheduler::time::Moment;
use landfall_store::{KeptForecast, OutcomeFilter, RunKey};
use landfall_web::{Block, Line, Link, Page, Section, Span, Tab, Tile, Tone, spans};

use crate::address;
use crate::parts::timeline::{self, Foreseen};
use crate::parts::{foresight, operations, record, standing};
use crate::visit::{Result, Trouble, Visit};
use crate::words::{self, count, margin};

const NIGHTS: u32 = 60;
const MOST_FORECASTS: u32 = 300;

/// The one instance that the page is about.
struct Promise<'a> {
    workflow: &'a str,
    task: &'a str,
    owner: Option<String>,
    run: Option<RunKey>,
    tick: Moment,
    deadline: Moment,
    landed_at: Option<Moment>,
}

pub async fn show(visit: Arc<Visit>) -> Result<Page> {
    let (workflow, task, outlook) =
        (visit.segment("workflow"), visit.segment("task"), visit.outlook());
    let standings = visit.standings(&outlook).await?;
    let tick = visit.parsed("tick")?.map(Moment);
    let own = standings.iter().filter(|it| it.workflow == workflow && it.task == task);
    let standing = own.filter(|it| tick.is_none_or(|tick| tick == it.scheduled_at));
    let standing = standing.min_by_key(|it| it.scheduled_at);
    let foreseen = outlook.as_deref().map(Foreseen::new);
    let promise = Promise::find(&visit, standing, foreseen.as_ref(), tick).await?;
    let standing = standing.filter(|_| promise.landed_at.is_none());

    let mut page = Page::new(Tab::Tonight, format!("{workflow}/{task}"));
    page.trail = vec![Link::new("Tonight", "/")];
    page.state = match (standing, promise.landed_at) {
        (Some(standing), _) => Some(standing::state(standing)),
        (None, None) if promise.deadline > visit.clock.now => None,
        (None, landed_at) => Some(words::outcome(landed_at, promise.deadline)),
    };
    let run = promise.run.map_or("The run".into(), |run| Line::from(address::run(run.0)));
    let run =
        spans![run, " of ", visit.clock.within(promise.tick, promise.deadline - promise.tick)];
    let mark = visit.source_of(workflow).as_deref().map(words::observed);
    let is_native = mark.is_none();
    page.subtitle = Line::joined([mark.into(), run, promise.owner.clone().into()], " · ");
    let open = address::task(workflow, task, promise.run.map(|run| run.0));
    page.actions = spans![
        Span::Button(Link::new("Open the task", open.href)),
        (is_native && standing.is_some() && visit.operates(&promise.owner))
            .then(|| operations::boost(workflow, task)),
    ];
    let about = path!("{}/{}?tick={}", workflow, task, promise.tick.0);
    let (timeline, subjects) = timeline(&visit, &promise, foreseen.as_ref()).await?;
    let is_open = standing.is_some() && !subjects.is_empty();
    let size = outlook.as_ref().map_or(0, |it| it.snapshot.graph.plan().instance_count());
    let explanation = is_open.then(|| foresight::explanation(&about, size));
    let what_if =
        is_open.then(|| foresight::what_if_form(format!("/previews/what-if/{about}"), subjects));
    Ok(page
        .with(summary(&visit, &promise, standing).with(past_cause(&visit, &promise).await?))
        .with(timeline)
        .with(explanation)
        .with(what_if)
        .with(movement(&visit, &promise, standing).await?)
        .with(past(&visit, &promise).await?))
}

impl<'a> Promise<'a> {
    /// One that is owed, or else one that has an outcome, or else one that is planned.
    async fn find(
        visit: &'a Visit,
        standing: Option<&Standing>,
        foreseen: Option<&Foreseen<'_>>,
        tick: Option<Moment>,
    ) -> Result<Self> {
        let (workflow, task) = (visit.segment("workflow"), visit.segment("task"));
        let tick = tick.or(standing.map(|it| it.scheduled_at));
        let filter = OutcomeFilter {
            workflow: Some(workflow.to_owned()),
            task: Some(task.to_owned()),
            scheduled_at: tick,
            ..OutcomeFilter::default()
        };
        let made = |owner, run, tick, deadline| Self {
            workflow,
            task,
            owner,
            run,
            tick,
            deadline,
            landed_at: None,
        };
        if let Some(it) = visit.store().sla_outcomes(&filter, None, 1).await?.pop() {
            let landed_at = it.landed_at;
            return Ok(Self {
                landed_at,
                ..made(it.owner, Some(it.run), it.scheduled_at, it.deadline)
            });
        }
        if let Some(it) = standing {
            return Ok(made(it.owner.clone(), it.run, it.scheduled_at, it.deadline));
        }
        let planned = foreseen.and_then(|foreseen| {
            let graph = &foreseen.outlook.snapshot.graph;
            let mut all = foreseen.of_task(workflow, task).into_iter();
            let it = all.find(|&it| tick.is_none_or(|tick| tick == foreseen.tick(it)))?;
            let deadline = graph.plan().promise(it)?.deadline;
            Some(made(graph.task(it).owner.clone(), foreseen.run(it), foreseen.tick(it), deadline))
        });
        planned.ok_or_else(|| {
            Trouble::not_found(format!(
                "no SLA of `{workflow}/{task}` is forecast or recorded for that run"
            ))
        })
    }
}

fn summary(visit: &Visit, promise: &Promise<'_>, standing: Option<&Standing>) -> Section {
    let (clock, deadline) = (&visit.clock, promise.deadline);
    let span = deadline - promise.tick;
    let left = (standing.is_some() && deadline > clock.now)
        .then(|| format!("in {}", deadline - clock.now));
    let mut tiles = vec![Tile::new("Deadline", clock.within(deadline, span), left)];
    if let Some(at) = promise.landed_at {
        tiles.push(Tile::new("Landed", clock.within(at, span), margin(at, deadline)));
    }
    let mut section = Section::new("summary", "");
    if let Some(standing) = standing {
        tiles.extend(match standing.end {
            Some(end) if standing.verdict != Verdict::Guess => [
                Tile::new(
                    "Expected to land",
                    clock.within(end[1], span),
                    spans!["80%: ", clock.range(end, span)],
                ),
                Tile::new("Margin", margin(end[1], deadline), "at the likeliest"),
            ]
            .into(),
            _ if standing.verdict == Verdict::Guess => {
                vec![Tile::new("Expected to land", "?", "A task that it needs has never succeeded")]
            }
            _ => vec![Tile::new("Expected to land", "Never", "unless someone acts")],
        });
        let importance = format!("importance {} of 5", standing.importance);
        tiles.push(Tile::new("On time", standing::chance(standing), importance));
        section = section.with(standing.cause.as_ref().map(|cause| {
            let tone = standing::state(standing).tone;
            Block::notice(tone, "Cause", standing::advice(visit, cause))
        }));
    } else if promise.landed_at.is_none() && deadline > clock.now {
        let next = address::sla(promise.workflow, promise.task, None);
        section = section.with(Block::notice(
            Tone::Idle,
            "This run is not watched now",
            spans!["See the one that is: ", next],
        ));
    }
    section.with(Block::Tiles(tiles))
}

/// What held up one that has landed late, as its alert had it.
async fn past_cause(visit: &Visit, promise: &Promise<'_>) -> Result<Option<Block>> {
    let Promise { workflow, task, deadline, .. } = *promise;
    let Some(landed_at) = promise.landed_at.filter(|&at| at > deadline) else { return Ok(None) };
    let misses = visit.store().labels_of_misses(deadline, landed_at).await?;
    let root = misses.into_iter().find_map(|mut labels| {
        let is_own = labels.get(label::WORKFLOW)? == workflow && labels.get(label::TASK)? == task;
        labels.remove(label::ROOT_CAUSE).filter(|_| is_own)
    });
    Ok(root.map(|root| {
        let text = format!("It was held up by {root}.");
        let cause = RootCause { root, run: None, text, remedy: None };
        Block::notice(Tone::Bad, "Cause", standing::cause(visit, &cause))
    }))
}

/// With the names that a what-if might be about, if the instance is in the forecast.
async fn timeline(
    visit: &Visit,
    promise: &Promise<'_>,
    foreseen: Option<&Foreseen<'_>>,
) -> Result<(Section, Vec<String>)> {
    let mut subjects = Vec::new();
    let planned = foreseen.and_then(|foreseen| {
        let mut all = foreseen.of_task(promise.workflow, promise.task).into_iter();
        Some((foreseen, all.find(|&it| foreseen.tick(it) == promise.tick)?))
    });
    let (courses, note) = match (planned, promise.run) {
        (Some((foreseen, instance)), _) => {
            let (courses, upstream) = foreseen.lineage(visit, instance).await?;
            let note = match courses.len() > upstream {
                true => count(upstream, "upstream task"),
                false => format!(
                    "The critical path, and what else ends last, of {upstream} upstream tasks"
                ),
            };
            let mut open: Vec<_> =
                courses.iter().filter(|it| it.state.tone != Tone::Good).collect();
            open.sort_by_key(|it| !it.is_critical);
            subjects.extend(open.iter().map(|it| it.name.text.clone()));
            subjects.extend(
                foreseen.outlook.snapshot.project.definitions.pools.keys().take(100).cloned(),
            );
            (courses, note)
        }
        (None, Some(run)) => {
            (super::runs::courses_of(visit, run).await?, "The tasks of its run".to_owned())
        }
        (None, None) => Default::default(),
    };
    let from = promise.tick - (promise.deadline - promise.tick);
    let drawn = timeline::draw(visit, courses, from, Some(promise.deadline));
    Ok((Section::new("timeline", "Timeline").note(note).with(drawn), subjects))
}

async fn movement(
    visit: &Visit,
    promise: &Promise<'_>,
    standing: Option<&Standing>,
) -> Result<Section> {
    let Promise { workflow, task, tick, deadline, .. } = *promise;
    let mut rows = visit.store().forecasts_of(workflow, tick, task, MOST_FORECASTS).await?;
    rows.reverse();
    // A row is kept only when it has moved, so the last one holds until the landing, or now.
    let until = promise.landed_at.or(standing.map(|_| visit.clock.now));
    let last = rows.last().zip(until).filter(|(last, until)| last.as_of < *until);
    rows.extend(last.map(|(last, as_of)| KeptForecast { as_of, ..last.clone() }));
    let section = Section::new("movement", "How the forecast moved").half();
    Ok(match rows.len() {
        ..2 => section
            .with(Block::Empty("It is drawn here once this run is its workflow's next.".into())),
        _ => section.with_all(record::movement(&visit.clock, &rows, deadline)),
    })
}

async fn past(visit: &Visit, promise: &Promise<'_>) -> Result<Section> {
    let mut landings = visit.store().landings_of(promise.workflow, promise.task, NIGHTS).await?;
    // A rerun does not change an outcome, so only each run's first success counts.
    landings.reverse();
    landings.dedup_by_key(|it| (it.scheduled_at, it.run));
    let section = Section::new("record", "Its record").half();
    if landings.is_empty() {
        let advice = spans![
            "It has not landed yet. To bring in another scheduler's past, use ",
            words::code("landfall import"),
            "."
        ];
        return Ok(section.with(Block::Empty(advice)));
    }
    let allowed = promise.deadline - promise.tick;
    landings
        .iter_mut()
        .for_each(|it| it.deadline = it.deadline.or(Some(it.scheduled_at + allowed)));
    let on_time = landings.iter().filter(|it| !record::is_late(it)).count();
    let rows = landings.iter().rev().take(5).map(|it| {
        let deadline = it.deadline.unwrap_or(it.ended_at);
        let name = visit.clock.within(it.scheduled_at, allowed);
        let link = address::sla(promise.workflow, promise.task, Some(it.scheduled_at));
        let name = match it.run {
            Some(_) => Link::new(format!("{} {}", name.text, name.zone), link.href).into(),
            None => name.into(),
        };
        [
            name,
            words::outcome(Some(it.ended_at), deadline).into(),
            margin(it.ended_at, deadline).into(),
        ]
    });
    Ok((section
        .note(format!("On time in {on_time} of its last {}", count(landings.len(), "landing"))))
    .with(record::landings(&visit.clock, &landings, allowed.0 as f64))
    .with(landfall_web::Table::of(["Run of", "Outcome", "Margin"], rows)))
}
