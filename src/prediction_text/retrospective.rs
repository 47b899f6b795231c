//! A past run: its cause, where its time went, its forecasts, and what would have saved it.

use jiff::tz::TimeZone;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::explain::Limit;
use landfall_predictor::review::{Charge, Retrospective};

use super::format::{Clock, length, name, name_with_tables, page, percent, printable, section};

pub fn retrospective(past: &Retrospective, zone: &TimeZone) -> String {
    let tick = past.task.scheduled_at;
    let clock = Clock { as_of: tick.into(), zone };
    let heading = format!(
        "{}, in the run of {} ({})\n",
        name_with_tables(&past.task),
        zone.to_datetime(tick).strftime("%a %Y-%m-%d %H:%M:%S"),
        zone.iana_name().unwrap_or("UTC")
    );
    let sections = [
        Some(verdict(past, clock)),
        time(past),
        Some(path(past, clock)),
        forecasts(past, clock),
        past.cause.as_ref().map(|_| rescues(past, clock)),
    ];
    page(heading, sections)
}

fn verdict(past: &Retrospective, clock: Clock<'_>) -> String {
    let landed = past.landed_at.map_or("never".to_owned(), |at| clock.time(at));
    let margin = past.deadline.map(|due| {
        let late = past.landed_at.map(|at| Moment::from(at) - Moment::from(due));
        match (late, clock.time(due)) {
            (None, due) => format!(", and it was due {due}"),
            (Some(late @ Millis(1..)), due) => format!(", {late} after its deadline of {due}"),
            (Some(Millis(late)), due) => {
                format!(", {} before its deadline of {due}", Millis(-late))
            }
        }
    });
    let lines = [
        Some(format!("  Landed:   {landed}{}", margin.unwrap_or_default())),
        past.usual_end.map(|end| format!("  Usually:  {}", clock.time(end))),
        past.cause.as_ref().map(|charge| format!("  Cause:    {}", cause(charge))),
    ];
    lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

fn cause(charge: &Charge) -> String {
    let parts = [
        Some(charge.cause.describe()),
        charge.cause.owner.as_ref().map(|owner| format!("owner {owner}")),
        charge.incident.map(|id| format!("incident {id}")),
        charge.acknowledge_seconds.map(|took| format!("acknowledged after {}", length(took))),
        charge.mend_seconds.map(|took| format!("mended after {}", length(took))),
    ];
    printable(&parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}

fn time(past: &Retrospective) -> Option<String> {
    let parts = past.time.parts().into_iter().zip(past.usual_time.parts());
    let lines =
        parts.filter(|(own, usual)| own.1.max(usual.1) > 0.0).map(|((part, own), usual)| {
            let usual = past.usual_end.map(|_| usual.1);
            let sign = if usual.is_some_and(|usual| own > usual) { "+" } else { "" };
            let difference = usual.map(|usual| format!("{sign}{}", length(own - usual)));
            let [usual, difference] =
                [usual.map(length), difference].map(Option::unwrap_or_default);
            vec![part.to_owned(), length(own), usual, difference]
        });
    let (lines, header) = (Vec::from_iter(lines), ["", "That night", "Usually", "Difference"]);
    (!lines.is_empty()).then(|| {
        section("Where the time went, along the critical path", &header, &[1, 2, 3], lines)
    })
}

fn path(past: &Retrospective, clock: Clock<'_>) -> String {
    let against = |own: f64, usual: Option<f64>| match usual {
        _ if own.max(usual.unwrap_or(0.0)) == 0.0 => String::new(),
        Some(usual) => format!("{} ({})", length(own), length(usual)),
        None => length(own),
    };
    let lines = past.path.iter().map(|step| {
        let (own, usual) = (step.time, step.usual_time);
        let limit = match &step.waited_for {
            Some(Limit::Pool(name) | Limit::Queue(name)) => format!(" for `{}`", printable(name)),
            None => String::new(),
        };
        vec![
            name(&step.task),
            against(own.slot_seconds, usual.map(|usual| usual.slot_seconds)) + &limit,
            against(own.delay_seconds, usual.map(|usual| usual.delay_seconds)),
            match step.failures {
                0 => String::new(),
                failures => format!("{} ({failures} failed)", length(own.failing_seconds)),
            },
            against(own.running_seconds, usual.map(|usual| usual.running_seconds)),
            step.end.map_or("never".to_owned(), |end| clock.time(end)),
        ]
    });
    let header = ["Task", "For slots", "Late start", "Failing", "Running", "End"];
    section("Critical path, with usual times in brackets", &header, &[], lines)
}

fn forecasts(past: &Retrospective, clock: Clock<'_>) -> Option<String> {
    let lines = past.forecasts.iter().map(|forecast| {
        let range =
            forecast.end.map(|end| format!("{} to {}", clock.time(end[0]), clock.time(end[2])));
        vec![
            clock.time(forecast.as_of),
            clock.median(forecast.end),
            range.unwrap_or_default(),
            forecast.on_time_probability.map(percent).unwrap_or_default(),
        ]
    });
    let title = match past.forecasts_replayed {
        true => "What the forecast would have said, from what was known then",
        false => "What the forecast said",
    };
    let header = ["As of", "Expected", "Range", "On time"];
    (!past.forecasts.is_empty()).then(|| section(title, &header, &[3], lines))
}

fn rescues(past: &Retrospective, clock: Clock<'_>) -> String {
    if past.rescues.is_empty() {
        return "No single change that was tried would have saved it.".to_owned();
    }
    let lines = past.rescues.iter().map(|rescue| {
        let owner = rescue.owner.as_deref().map(printable).unwrap_or_default();
        vec![printable(&rescue.improvement.describe()), clock.time(rescue.end), owner]
    });
    section("What would have saved it", &["If", "It lands", "Owner"], &[], lines)
}
