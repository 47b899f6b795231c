//! One SLA: its status, what it waits for, how its forecast changed, and its history.

use std::cmp::Reverse;
use std::collections::HashSet;

use landfall_app::records::{Landing, OutcomeFilter, RunKey, SlaOutcome, StoredForecast};
use landfall_app::use_cases::forecast::{latest_forecast, sla_statuses};
use landfall_app::use_cases::history::{forecasts_of, instance_at, landings_of, sla_outcomes};
use landfall_app::use_cases::incidents::get_incident;
use landfall_app::{AppError, Result};
use landfall_model::state::InstanceState;
use landfall_model::time::Moment;
use landfall_rules::{SlaStatus, Verdict};
use landfall_web::{Block, Line, Link, Page, Section, Span, Tab, Tile, Tone, spans};

use crate::links;
use crate::page_request::PageRequest;
use crate::parts::timeline::{self, ForecastIndex};
use crate::parts::{history_charts, operations, retrospective, simulations, sla_card};
use crate::text::{self, margin, prose};

const MAX_LANDINGS: u32 = 60;
const MAX_FORECASTS: u32 = 300;

/// The instance that the page shows.
struct SlaInstance<'a> {
    workflow: &'a str,
    task: &'a str,
    owner: Option<String>,
    run: Option<RunKey>,
    tick: Moment,
    deadline: Moment,
    landed_at: Option<Moment>,
    /// The incident that caused a miss.
    incident: Option<i64>,
    /// A skipped task has no outcome, and is not forecast.
    is_skipped: bool,
}

pub async fn show(request: PageRequest) -> Result<Page> {
    let (workflow, task, live) =
        (request.segment("workflow"), request.segment("task"), latest_forecast(&request));
    let statuses = sla_statuses(&request, live.as_ref()).await?;
    let tick = request.parsed("tick")?.map(Moment);
    let own = statuses.iter().filter(|status| status.workflow == workflow && status.task == task);
    let status = own.filter(|status| tick.is_none_or(|tick| tick == status.scheduled_at));
    let status = status.min_by_key(|status| status.scheduled_at);
    let index = live.as_deref().map(ForecastIndex::new);
    let Some(sla) = SlaInstance::find(&request, status, index.as_ref(), tick).await? else {
        return without_run(&request, tick);
    };
    let status = status.filter(|_| sla.landed_at.is_none() && !sla.is_skipped);

    let mut page = Page::new(Tab::Tonight, format!("{workflow}/{task}"));
    page.trail = vec![Link::new(t!("Tonight"), "/")];
    page.state = match (status, sla.landed_at) {
        (Some(status), _) => Some(sla_card::state(status)),
        _ if sla.is_skipped => Some(text::state(InstanceState::Skipped)),
        (None, None) if sla.deadline > request.clock.now => None,
        (None, landed_at) => Some(text::outcome(landed_at, sla.deadline)),
    };
    let run = sla.run.map_or(t!("The run").into(), |run| Line::from(links::run(run.0)));
    let run = t_line!(
        "{run} of {time}",
        run,
        time = request.clock.within(sla.tick, sla.deadline - sla.tick)
    );
    let badge = request.source_of(workflow).as_deref().map(text::observed);
    let is_native = badge.is_none();
    page.subtitle = Line::joined(
        [badge.into(), request.tables_of(workflow, task), run, sla.owner.clone().into()],
        " · ",
    );
    let open = links::task(workflow, task, sla.run.map(|run| run.0));
    page.actions = spans![
        Span::Button(Link::new(t!("Open the task"), open.href)),
        (is_native && status.is_some() && request.can_operate(&sla.owner))
            .then(|| operations::boost(workflow, task))
    ];
    let about = path!("{}/{}?tick={}", workflow, task, sla.tick.0);
    let (timeline, subjects) = timeline(&request, &sla, index.as_ref()).await?;
    let is_open = status.is_some() && !subjects.is_empty();
    let size = live.as_ref().map_or(0, |live| live.snapshot.graph.plan().instance_count());
    let explanation = is_open.then(|| simulations::explanation(&about, size));
    let what_if =
        is_open.then(|| simulations::what_if_form(format!("/previews/what-if/{about}"), subjects));
    let is_past = status.is_none()
        && !sla.is_skipped
        && sla.landed_at.unwrap_or(sla.deadline) <= request.clock.now;
    Ok(page
        .with(
            summary(&request, &sla, status)
                .with(past_cause(&request, &sla).await?.filter(|_| status.is_none())),
        )
        .with(timeline)
        .with(explanation)
        .with(what_if)
        .with(is_past.then(|| retrospective::later(&about)))
        .with(forecast_history(&request, &sla, status).await?)
        .with(landing_history(&request, &sla).await?))
}

/// The page of an SLA that has no run to show.
fn without_run(request: &PageRequest, tick: Option<Moment>) -> Result<Page> {
    let (project, workflow, task) =
        (request.project()?, request.segment("workflow"), request.segment("task"));
    let mut tasks =
        project.definitions.workflows.get(workflow).into_iter().flat_map(|own| &own.tasks);
    if tick.is_some() || !tasks.any(|own| own.name == task && own.sla.is_some()) {
        let missing = t!(
            "no SLA of `{workflow}/{task}` is forecast or recorded for that run",
            workflow,
            task
        );
        return Err(AppError::not_found(missing));
    }
    let mut page = Page::new(Tab::Tonight, format!("{workflow}/{task}"));
    page.trail = vec![Link::new(t!("Tonight"), "/")];
    let open = links::task(workflow, task, None);
    page.actions = Span::Button(Link::new(t!("Open the task"), open.href)).into();
    let advice = t!("It has no run yet with this SLA, and none is forecast.");
    Ok(page.with(Section::new("summary", "").with(Block::empty(advice))))
}

impl<'a> SlaInstance<'a> {
    /// Finds the SLA instance among recorded outcomes, pending SLAs, the plan and stored runs.
    async fn find(
        request: &'a PageRequest,
        status: Option<&SlaStatus>,
        index: Option<&ForecastIndex<'_>>,
        tick: Option<Moment>,
    ) -> Result<Option<Self>> {
        let (workflow, task) = (request.segment("workflow"), request.segment("task"));
        let tick = tick.or(status.map(|status| status.scheduled_at));
        let filter = OutcomeFilter {
            workflow: Some(workflow.to_owned()),
            task: Some(task.to_owned()),
            scheduled_at: tick,
            ..OutcomeFilter::default()
        };
        let outcome = sla_outcomes(request, &filter, 1).await?.pop();
        let landed_at = outcome.as_ref().and_then(|outcome| outcome.landed_at);
        let incident = outcome.as_ref().and_then(|outcome| Some(outcome.incident?.0));
        let stored = match outcome {
            None => instance_at(request, workflow, task, tick).await?,
            Some(_) => None,
        };
        let stored = stored.filter(|(_, instance)| instance.deadline.is_some());
        let skipped = stored.as_ref().filter(|(_, own)| own.state == InstanceState::Skipped);
        let skipped_run = skipped.map(|(_, instance)| instance.run);
        let build = |owner, run: Option<RunKey>, tick, deadline| Self {
            workflow,
            task,
            owner,
            run,
            tick,
            deadline,
            landed_at,
            incident,
            is_skipped: run.is_some() && run == skipped_run,
        };
        let run = outcome.as_ref().and_then(SlaOutcome::real_run);
        if let Some(SlaOutcome { owner, scheduled_at, deadline, .. }) = outcome {
            return Ok(Some(build(owner, run, scheduled_at, deadline)));
        }
        if let Some(SlaStatus { owner, run, scheduled_at, deadline, .. }) = status {
            return Ok(Some(build(owner.clone(), *run, *scheduled_at, *deadline)));
        }
        let planned = index.and_then(|index| {
            let graph = &index.live.snapshot.graph;
            let mut all = index.of_task(workflow, task).into_iter();
            let instance =
                all.find(|&instance| tick.is_none_or(|tick| tick == index.tick(instance)))?;
            let deadline = graph.plan().sla_deadline(instance)?.deadline;
            let owner = graph.task(instance).owner.clone();
            Some(build(owner, index.run(instance), index.tick(instance), deadline))
        });
        Ok(planned.or_else(|| {
            let (tick, own) = stored?;
            let landed_at = own.ended_at.filter(|_| own.state == InstanceState::Success);
            Some(Self { landed_at, ..build(own.owner, Some(own.run), tick, own.deadline?) })
        }))
    }
}

fn summary(request: &PageRequest, sla: &SlaInstance<'_>, status: Option<&SlaStatus>) -> Section {
    let (clock, deadline) = (&request.clock, sla.deadline);
    let span = deadline - sla.tick;
    let left = (status.is_some() && deadline > clock.now)
        .then(|| t!("in {length}", length = text::duration(deadline - clock.now)));
    let mut tiles = vec![Tile::new(t!("Deadline"), clock.within(deadline, span), left)];
    if let Some(at) = sla.landed_at {
        tiles.push(Tile::new(t!("Landed"), clock.within(at, span), margin(at, deadline)));
    }
    let mut section = Section::new("summary", "");
    if let Some(status) = status {
        tiles.extend(match status.end {
            _ if status.verdict == Verdict::Guess => {
                vec![Tile::new(
                    t!("Expected to land"),
                    "?",
                    t!("A task that it needs has never succeeded"),
                )]
            }
            Some(end) => {
                let range = t_line!("80%: {range}", range = clock.range(end, span));
                let range = range.and(
                    (status.verdict == Verdict::Stuck)
                        .then_some(t!(", if mended in the usual time")),
                );
                vec![
                    Tile::new(t!("Expected to land"), clock.within(end[1], span), range),
                    Tile::new(t!("Margin"), margin(end[1], deadline), t!("at the likeliest")),
                ]
            }
            None => vec![Tile::new(
                t!("Expected to land"),
                t!("landing|Never"),
                t!("unless someone acts"),
            )],
        });
        let importance = t!("importance {importance} of 5", importance = status.importance);
        tiles.push(Tile::new(t!("On time"), sla_card::chance(status), importance));
        let advice = sla_card::advice(request, status);
        section =
            section
                .with(advice.map(|advice| {
                    Block::notice(sla_card::state(status).tone, t!("Cause"), advice)
                }));
    } else if sla.is_skipped {
        let detail = t!("It was skipped, so it has no deadline to meet.");
        section = section.with(Block::notice(Tone::Off, t!("Neither met nor missed"), detail));
    } else if sla.landed_at.is_none() && deadline > clock.now {
        let next =
            t_line!("See the current run: {sla}", sla = links::sla(sla.workflow, sla.task, None));
        section = section.with(Block::notice(Tone::Idle, t!("This run is not watched now"), next));
    }
    section.with(Block::Tiles(tiles))
}

/// Returns the cause of a miss that is no longer forecast, from its incident.
async fn past_cause(request: &PageRequest, sla: &SlaInstance<'_>) -> Result<Option<Block>> {
    let Some(id) = sla.incident else { return Ok(None) };
    let incident = get_incident(request, id).await?.incident;
    let owner = incident.owner.as_ref().map(|owner| t!(" Its owner is {owner}.", owner));
    let detail = t_line!(
        "{cause}{owner} See {incident}.",
        cause = super::incidents::cause(&incident),
        owner,
        incident = links::incident(id)
    );
    Ok(Some(Block::notice(Tone::Bad, t!("Cause"), detail)))
}

/// Returns the timeline and suggested what-if subjects, if the instance is in the forecast.
async fn timeline(
    request: &PageRequest,
    sla: &SlaInstance<'_>,
    index: Option<&ForecastIndex<'_>>,
) -> Result<(Section, Vec<String>)> {
    let mut subjects = Vec::new();
    let planned = index.and_then(|index| {
        let mut all = index.of_task(sla.workflow, sla.task).into_iter();
        Some((index, all.find(|&instance| index.tick(instance) == sla.tick)?))
    });
    let (lanes, note) = match (planned, sla.run) {
        (Some((index, instance)), _) => {
            let (lanes, upstream) = index.lineage(request, instance).await?;
            let note = match lanes.len() > upstream {
                true => count!("upstream task", upstream),
                false => t!(
                    "The critical path, and what else ends last, of {upstream} upstream tasks",
                    upstream
                ),
            };
            let mut open: Vec<_> =
                lanes.iter().filter(|lane| lane.state.tone != Tone::Good).collect();
            open.sort_by_key(|lane| !lane.is_critical);
            subjects.extend(open.iter().map(|lane| lane.name.text.clone()));
            subjects
                .extend(index.live.snapshot.project.definitions.pools.keys().take(100).cloned());
            (lanes, note)
        }
        (None, Some(run)) => {
            (super::runs::lanes_of(request, run).await?, t!("The tasks of its run").to_owned())
        }
        (None, None) => Default::default(),
    };
    let from = sla.tick - (sla.deadline - sla.tick);
    let drawn = timeline::draw(request, lanes, from, Some(sla.deadline));
    Ok((Section::new("timeline", t!("Timeline")).note(note).with(drawn), subjects))
}

async fn forecast_history(
    request: &PageRequest,
    sla: &SlaInstance<'_>,
    status: Option<&SlaStatus>,
) -> Result<Section> {
    let SlaInstance { workflow, task, tick, deadline, .. } = *sla;
    let mut rows = forecasts_of(request, workflow, tick, task, MAX_FORECASTS).await?;
    rows.reverse();
    // Forecasts are stored only when they change, so extend the last to the landing, or to now.
    let until = sla.landed_at.or(status.map(|_| request.clock.now));
    let last = rows.last().zip(until).filter(|(last, until)| last.as_of < *until);
    rows.extend(last.map(|(last, as_of)| StoredForecast { as_of, ..last.clone() }));
    let section = Section::new("movement", t!("How the forecast moved")).half();
    Ok(match rows.len() {
        ..2 => section
            .with(Block::empty(t!("The chart appears once this is the workflow's next run."))),
        _ => section.with_all(history_charts::movement(&request.clock, &rows, deadline)),
    })
}

async fn landing_history(request: &PageRequest, sla: &SlaInstance<'_>) -> Result<Section> {
    let mut landings = landings_of(request, sla.workflow, sla.task, MAX_LANDINGS).await?;
    // A rerun does not change an outcome, so only each run's first success counts.
    landings.reverse();
    landings.dedup_by_key(|landing| (landing.scheduled_at, landing.run));
    let section = Section::new("record", t!("Its record")).half();
    let allowed = sla.deadline - sla.tick;
    landings.iter_mut().for_each(|landing| {
        landing.deadline = landing.deadline.or(Some(landing.scheduled_at + allowed))
    });
    let record = record(request, sla, &landings).await?;
    if record.is_empty() {
        let advice = prose(t!(
            "It has not landed yet. To bring in another scheduler's past, use `landfall \
         import`."
        ));
        return Ok(section.with(Block::Empty(advice)));
    }
    let on_time = record.iter().filter(|outcome| outcome.is_met()).count();
    let rows = record.iter().take(5).map(|outcome| {
        let name = request.clock.within(outcome.scheduled_at, allowed);
        let link = links::sla(sla.workflow, sla.task, Some(outcome.scheduled_at));
        let name = match outcome.workflow.is_empty() {
            false => Link::new(format!("{} {}", name.text, name.zone), link.href).into(),
            true => name.into(),
        };
        [
            name,
            text::outcome(outcome.landed_at, outcome.deadline).into(),
            outcome.landed_at.map(|at| margin(at, outcome.deadline)).into(),
        ]
    });
    let chart = (!landings.is_empty())
        .then(|| history_charts::landings(&request.clock, &landings, Some(allowed.0 as f64)));
    Ok(section
        .note(t!(
            "On time in {on_time} of its last {runs}",
            on_time,
            runs = count!("run", record.len())
        ))
        .with(chart)
        .with(Block::table([t!("Run of"), t!("Outcome"), t!("Margin")], rows)))
}

/// The latest outcomes, newest first, including those that never landed. Imported landings count
/// too; they name no workflow.
async fn record(
    request: &PageRequest,
    sla: &SlaInstance<'_>,
    landings: &[Landing],
) -> Result<Vec<SlaOutcome>> {
    let (workflow, task) = (Some(sla.workflow.to_owned()), Some(sla.task.to_owned()));
    let filter = OutcomeFilter { workflow, task, ..OutcomeFilter::default() };
    let mut record = sla_outcomes(request, &filter, MAX_LANDINGS).await?;
    let stored: HashSet<Moment> = record.iter().map(|outcome| outcome.scheduled_at).collect();
    let imported =
        landings.iter().filter(|own| own.run.is_none() && !stored.contains(&own.scheduled_at));
    record.extend(imported.map(|landing| SlaOutcome {
        scheduled_at: landing.scheduled_at,
        deadline: landing.deadline.unwrap_or(landing.ended_at),
        landed_at: Some(landing.ended_at),
        ..SlaOutcome::default()
    }));
    record.sort_by_key(|outcome| Reverse(outcome.scheduled_at));
    record.truncate(MAX_LANDINGS as usize);
    Ok(record)
}
