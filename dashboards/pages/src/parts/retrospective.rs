//! The explanation of a past run, as a fragment of its SLA's page.

use landfall_app::use_cases::review::{self, ExplainRequest};
use landfall_app::{ErrorKind, Result};
use landfall_model::time::{Millis, Moment};
use landfall_predictor::explain::Limit;
use landfall_predictor::review::{Charge, Retrospective};
use landfall_web::{Block, Facts, Line, Link, Section, word};

use crate::links;
use crate::page_request::PageRequest;
use crate::text::{margin, percent, seconds, service_text};

const MAX_STEPS: usize = 40;

/// `about` is the SLA's workflow, task and tick, as the end of an address.
pub fn later(about: &str) -> Section {
    let later = Link::new(t!("Replaying the night…"), format!("/fragments/retrospective/{about}"));
    Section::new("retrospective", "").with(Block::Later(later))
}

pub async fn explain(request: PageRequest) -> Result<Vec<Section>> {
    let task = Some(format!("{}/{}", request.segment("workflow"), request.segment("task")));
    let scheduled_at = request.parsed("tick")?.map(|tick| Moment(tick).timestamp().to_string());
    let query = ExplainRequest { task, scheduled_at, remedies: None, last: Some(true) };
    let past = match review::explain(&request, query).await {
        Err(error) if error.kind == ErrorKind::NotFound => None,
        reply => reply?.answer.retrospective,
    };
    let Some(past) = past else {
        let gone = Block::empty(t!("The history no longer has this run's attempts."));
        return Ok(vec![Section::new("spent", t!("Where the time went")).with(gone).settled()]);
    };
    let span = past
        .deadline
        .map_or(Millis::ZERO, |due| Moment::from(due) - Moment::from(past.task.scheduled_at));
    let rescues = past.cause.as_ref().map(|charge| rescues(&request, &past, charge, span));
    let rest = [time(&request, &past, span).settled()].into_iter();
    Ok(rescues.into_iter().chain(rest).chain(forecasts(&request, &past, span)).collect())
}

fn rescues(request: &PageRequest, past: &Retrospective, charge: &Charge, span: Millis) -> Section {
    let facts = Facts::default()
        .with(t!("Cause"), service_text(&charge.cause.describe()))
        .with(t!("Its owner"), charge.cause.owner.clone())
        .with(t!("Recorded as"), charge.incident.map(links::incident))
        .with(t!("Time to acknowledge"), charge.acknowledge_seconds.map(seconds))
        .with(t!("Time to mend"), charge.mend_seconds.map(seconds));
    let rows = past.rescues.iter().map(|rescue| {
        [
            service_text(&rescue.improvement.describe()),
            request.clock.within(rescue.end, span).into(),
            past.deadline.map(|due| margin(rescue.end.into(), due.into())).into(),
            rescue.owner.clone().into(),
        ]
    });
    let otherwise = t!("No single change that was tried would have saved it.");
    Section::new("rescues", t!("What would have saved it"))
        .note(t!("The night was replayed with each change"))
        .with(Block::Facts(facts))
        .with(Block::table_or(
            [t!("If"), t!("It lands"), t!("Margin"), t!("Owner")],
            rows,
            otherwise,
        ))
}

fn time(request: &PageRequest, past: &Retrospective, span: Millis) -> Section {
    let against = |own: f64, usual: Option<f64>| {
        let is_shown = own >= 0.5 || usual.is_some_and(|usual| usual >= 0.5);
        let usual = usual.map(|usual| t!("usually {length}", length = seconds(usual)));
        Line::from(is_shown.then(|| Line::from(seconds(own)).below(usual)))
    };
    let parts = past.time.parts().into_iter().zip(past.usual_time.parts());
    let facts = parts.fold(Facts::default(), |all, ((name, own), (_, usual))| {
        all.with(word(name), against(own, past.usual_end.map(|_| usual)))
    });
    let steps = past.path.iter().skip(past.path.len().saturating_sub(MAX_STEPS)).map(|step| {
        let (own, usual) = (step.time, step.usual_time);
        let limit = step.waited_for.as_ref().map(|limit| match limit {
            Limit::Pool(name) => t!("pool {name}", name),
            Limit::Queue(name) => t!("queue {name}", name),
        });
        let failures = (step.failures > 0).then(|| {
            Line::from(seconds(own.failing_seconds)).below(count!("failed attempt", step.failures))
        });
        [
            Line::from(links::task(&step.task.workflow, &step.task.task, None))
                .below(step.task.owner.clone()),
            against(own.slot_seconds, usual.map(|usual| usual.slot_seconds)).below(limit),
            against(own.delay_seconds, usual.map(|usual| usual.delay_seconds)),
            failures.into(),
            against(own.running_seconds, usual.map(|usual| usual.running_seconds)),
            step.end.map_or(t!("never").into(), |end| request.clock.within(end, span).into()),
        ]
    });
    let headings = [
        t!("Critical path"),
        t!("For slots"),
        t!("Late start"),
        t!("Failing"),
        t!("time spent|Running"),
        t!("Ended"),
    ];
    let usual = past.usual_end.map(|end| {
        t_line!("On a usual night it lands at {time}", time = request.clock.within(end, span))
    });
    Section::new("spent", t!("Where the time went"))
        .note(usual)
        .with(Block::Facts(facts))
        .with(Block::table(headings, steps))
}

fn forecasts(request: &PageRequest, past: &Retrospective, span: Millis) -> Option<Section> {
    let clock = &request.clock;
    let rows = past.forecasts.iter().map(|forecast| {
        [
            clock.within(forecast.as_of, span).into(),
            forecast.end.map_or(t!("never").into(), |end| clock.within(end[1], span).into()),
            forecast.end.map(|end| clock.range(end.map(Moment::from), span)).into(),
            forecast.on_time_probability.map(percent).into(),
        ]
    });
    let table =
        Block::table([t!("As of"), t!("Expected to land"), t!("80% range"), t!("On time")], rows)?;
    let note = past
        .forecasts_replayed
        .then_some(t!("None was stored, so these were made anew from what was known then"));
    Some(Section::new("said", t!("What the forecast said")).note(note).with(table))
}
