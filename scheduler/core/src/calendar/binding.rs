//! Resolves a dependency to runs of the upstream workflow.
//!
//! The result depends only on the two timetables, never on which runs exist.

use jiff::Span;
use jiff::civil::Date;
use landfall_model::time::{Millis, Moment, Tick};

use super::Timetable;
use super::local::add_days;
use crate::workflow::{Period, Window};

/// The upstream runs that one run waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Binding {
    /// Sorted. Empty if there is nothing to wait for, as before the upstream's start date.
    Ticks(Vec<Tick>),
    /// The upstream has no schedule, so wait for its manual runs with these business dates.
    Manual { first: Date, last: Date },
    /// The upstream's schedule has ended, so its run for `ds` will never happen.
    Never { ds: Date },
}

/// The range of upstream runs that a dependent run needs.
enum RequiredRange {
    Dates {
        first: Date,
        last: Date,
    },
    /// The ticks within this run's period.
    PeriodOf(Tick),
}

/// The runs of `upstream` that the run of `dependent` at `tick` waits for.
///
/// Without a period, the window's offset counts runs of `dependent`: -1 means the upstream runs
/// that its previous run needed.
pub fn upstream_ticks(
    dependent: &Timetable,
    tick: &Tick,
    manual: bool,
    upstream: &Timetable,
    window: Window,
) -> Binding {
    let Some(required_range) = required_range(dependent, tick, manual, window) else {
        return Binding::Ticks(Vec::new());
    };
    let (first, last) = match required_range {
        RequiredRange::Dates { first, last } => (first, last),
        RequiredRange::PeriodOf(tick) => (tick.ds, tick.ds),
    };
    if !upstream.is_scheduled() {
        // Otherwise the first run of a task that depends on its previous run would never start.
        let before_start = upstream.start().is_some_and(|start| last < start.date(upstream.zone()));
        return match window.offset < 0 && before_start {
            true => Binding::Ticks(Vec::new()),
            false => Binding::Manual { first, last },
        };
    }
    let (from, to) = match required_range {
        RequiredRange::Dates { .. } => {
            (upstream.date_begins(first), upstream.date_begins(add_days(last, 1)))
        }
        RequiredRange::PeriodOf(tick) => (tick.period_start + Millis(1), tick.at + Millis(1)),
    };
    let mut ticks: Vec<Tick> = upstream.firings(from, to).collect();
    if ticks.is_empty() {
        ticks.extend(upstream.firing_before(from).map(|at| upstream.tick_at(at)));
    }
    let has_ended = |tick: &Tick| upstream.end().is_some_and(|end| tick.at >= end);
    if let Some(earliest) = ticks.first().filter(|tick| has_ended(tick)) {
        return Binding::Never { ds: earliest.ds };
    }
    ticks.retain(|tick| !has_ended(tick) && upstream.start().is_none_or(|start| tick.at >= start));
    Binding::Ticks(ticks)
}

/// `None` if the offset leads outside the dependent's schedule or the calendar.
fn required_range(
    dependent: &Timetable,
    tick: &Tick,
    manual: bool,
    window: Window,
) -> Option<RequiredRange> {
    let Window { period, offset } = window;
    if let Some(period) = period {
        return dates_of(period, tick.ds, offset.into());
    }
    let daily = dependent.at_most_daily();
    if !daily && !manual {
        let shifted = match offset {
            0 => *tick,
            ..0 => shift(dependent, tick.at, offset)?,
            1.. => shift(dependent, tick.at + Millis(1), offset)?,
        };
        return Some(RequiredRange::PeriodOf(shifted));
    }
    let ds = match offset {
        _ if offset == 0 || !daily || !dependent.is_scheduled() => add_days(tick.ds, offset.into()),
        ..0 => shift(dependent, dependent.date_begins(tick.ds), offset)?.ds,
        _ => shift(dependent, dependent.date_begins(add_days(tick.ds, 1)), offset)?.ds,
    };
    Some(RequiredRange::Dates { first: ds, last: ds })
}

/// The nth firing before `edge` if `runs` is negative, or else the nth from it on.
fn shift(timetable: &Timetable, edge: Moment, runs: i32) -> Option<Tick> {
    let at = match runs {
        ..0 => (runs..0).try_fold(edge, |at, _| timetable.firing_before(at)),
        _ => (0..runs).try_fold(edge - Millis(1), |at, _| timetable.firing_from(at + Millis(1))),
    };
    at.map(|at| timetable.tick_at(at))
}

fn dates_of(period: Period, ds: Date, offset: i64) -> Option<RequiredRange> {
    let (first, last) = match period {
        Period::Day => (add_days(ds, offset), add_days(ds, offset)),
        Period::Week => {
            let monday = add_days(ds, offset * 7 - i64::from(ds.weekday().to_monday_zero_offset()));
            (monday, add_days(monday, 6))
        }
        Period::Month => {
            let months = Span::new().try_months(offset).ok()?;
            let first = ds.first_of_month().checked_add(months).ok()?;
            (first, first.last_of_month())
        }
    };
    Some(RequiredRange::Dates { first, last })
}
