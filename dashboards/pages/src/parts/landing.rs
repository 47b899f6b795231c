//! The parts of a table's next landing: its state, its time, its range and its chance.

use landfall_app::use_cases::table_forecast::ExpectedLanding;
use landfall_app::use_cases::tables::Table;
use landfall_model::time::{Millis, Moment};
use landfall_web::{Badge, Line, Tone};

use crate::clock::{Clock, parse};
use crate::text::{self, muted, percent};

/// A failure that nobody has mended matters more than the next run.
pub fn table_state(table: &Table) -> Option<Badge> {
    let failure = table.failure.as_ref().map(|failure| text::state(&failure.state));
    failure.or_else(|| table.next.as_ref().map(state))
}

pub fn state(landing: &ExpectedLanding) -> Badge {
    match landing.on_time_probability {
        _ if landing.is_stuck() => text::state(&landing.state),
        Some(..0.5) if landing.at_risk => Tone::Bad.badge(t!("Likely late")),
        _ if landing.at_risk => Tone::Warning.badge(t!("At risk")),
        _ if landing.guess => Tone::Idle.badge(t!("No history yet")),
        Some(_) => Tone::Good.badge(t!("On track")),
        None => text::state(&landing.state),
    }
}

/// The time from the tick to the deadline, or else to the landing. It sets how exact times are.
pub fn span(landing: &ExpectedLanding) -> Millis {
    let end = landing.deadline.as_ref().or(landing.end_p90.as_ref()).and_then(|end| parse(end));
    end.zip(parse(&landing.scheduled_at)).map_or(Millis::ZERO, |(end, tick)| end - tick)
}

fn ends(landing: &ExpectedLanding) -> Option<[Moment; 3]> {
    let [low, median, high] =
        [&landing.end_p10, &landing.end_p50, &landing.end_p90].map(|end| parse(end.as_ref()?));
    Some([low?, median?, high?]).filter(|_| !landing.guess)
}

pub fn expected(clock: &Clock, landing: &ExpectedLanding) -> Line {
    match ends(landing) {
        Some(ends) => clock.within(ends[1], span(landing)).into(),
        None if landing.guess && !landing.is_stuck() => muted("?"),
        None => t!("Not expected").into(),
    }
}

pub fn range(clock: &Clock, landing: &ExpectedLanding) -> Line {
    let condition = landing.is_stuck().then_some(t!(", if mended in the usual time"));
    ends(landing).map(|ends| clock.range(ends, span(landing)).and(condition)).into()
}

pub fn deadline(clock: &Clock, landing: &ExpectedLanding) -> Line {
    landing.deadline.as_deref().and_then(parse).map(|at| clock.within(at, span(landing))).into()
}

/// `None` without an SLA.
pub fn chance(landing: &ExpectedLanding) -> Option<String> {
    landing
        .on_time_probability
        .map(|chance| if landing.guess { "?".into() } else { percent(chance) })
}
