//! A what-if: the SLAs and runs that move, before and after.

use landfall_predictor::what_if::{Comparison, Prospect, Shift};

use super::format::{Clock, length, name, name_with_tables, page, percent, printable, section};

const MAX_LINES: usize = 20;
/// Smaller changes are not listed.
const MIN_GAIN: f64 = 0.005;
const MIN_DELAY_SECONDS: f64 = 1.0;

pub fn comparison(compared: &Comparison, clock: Clock<'_>, all: bool) -> String {
    page(clock.heading("What if,"), tables(compared, clock, all))
}

/// Renders only the SLA table, for publishing. Empty if no SLA is open.
pub fn effect_on_slas(compared: &Comparison, clock: Clock<'_>) -> String {
    let [slas, _] = tables(compared, clock, false);
    slas.unwrap_or_default()
}

fn tables(compared: &Comparison, clock: Clock<'_>, all: bool) -> [Option<String>; 2] {
    let both = |shift: &Shift, show: &dyn Fn(&Prospect) -> String| {
        let [before, after] = [&shift.before, &shift.after]
            .map(|side| side.as_ref().map_or_else(|| "none".to_owned(), show));
        if before == after { before } else { format!("{before} -> {after}") }
    };
    let ends = |shift: &Shift| {
        let delay = shift.delay_seconds().filter(|delay| *delay != 0.0).map(|delay| {
            format!("{} {}", length(delay.abs()), if delay > 0.0 { "later" } else { "sooner" })
        });
        [both(shift, &|side| clock.median(side.end)), delay.unwrap_or_default()]
    };
    let sla = |shift: &Shift| {
        let chance = both(shift, &|side| side.on_time_probability.map(percent).unwrap_or_default());
        let deadline =
            both(shift, &|side| side.deadline.map(|due| clock.time(due)).unwrap_or_default());
        [name_with_tables(&shift.task), chance, deadline].into_iter().chain(ends(shift)).collect()
    };
    let run = |shift: &Shift| {
        let named = [name(&shift.task), clock.time(shift.task.scheduled_at)];
        named.into_iter().chain(ends(shift)).collect()
    };
    let table =
        |title: &str, header: &[&str], shifts: &[Shift], line: &dyn Fn(&Shift) -> Vec<String>| {
            let moved: Vec<&Shift> = shifts.iter().filter(|shift| has_moved(shift)).collect();
            let shown = if all { moved.len() } else { moved.len().min(MAX_LINES) };
            let title = format!("{title} that move: {} of {}", moved.len(), shifts.len());
            let table =
                section(&title, header, &[], moved[..shown].iter().map(|shift| line(shift)));
            match moved.len() - shown {
                _ if moved.is_empty() => title,
                0 => table,
                rest => format!("{table}\n  and {rest} more: add --all"),
            }
        };
    let slas = (!compared.slas.is_empty()).then(|| {
        let (before, after) = (compared.misses_before, compared.misses_after);
        let header = ["Task", "On time", "Deadline", "Expected", ""];
        let slas = table("SLAs", &header, &compared.slas, &sla);
        format!("Expected SLA misses, by importance: {before:.1} -> {after:.1}\n\n{slas}")
    });
    let notes = compared.extrapolations.iter().map(|note| printable(note));
    let slas = notes.chain(slas).reduce(|all, next| format!("{all}\n{next}"));
    let runs = table("Runs", &["Workflow", "Tick", "End", ""], &compared.runs, &run);
    [slas, Some(runs)]
}

fn has_moved(shift: &Shift) -> bool {
    let outline =
        |side: &Option<Prospect>| side.as_ref().map(|side| (side.end.is_some(), side.deadline));
    outline(&shift.before) != outline(&shift.after)
        || shift.gain().is_some_and(|gain| gain.abs() >= MIN_GAIN)
        || shift.delay_seconds().is_some_and(|delay| delay.abs() >= MIN_DELAY_SECONDS)
}
