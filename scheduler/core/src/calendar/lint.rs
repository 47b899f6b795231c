//! Finds expressions that parse, but do not fire when a reader would expect.

use super::Schedule;

/// A likely mistake in a schedule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScheduleLint {
    /// True if the schedule is certainly wrong, false if it may be intended.
    pub is_error: bool,
    pub message: String,
    pub hint: String,
}

/// A field's unit, and the larger unit at which it wraps around.
struct Unit {
    name: &'static str,
    parent: &'static str,
    first: u32,
    count: u32,
}

const SECOND: Unit = Unit { name: "second", parent: "minute", first: 0, count: 60 };
const MINUTE: Unit = Unit { name: "minute", parent: "hour", first: 0, count: 60 };
const HOUR: Unit = Unit { name: "hour", parent: "day", first: 0, count: 24 };
const DAY: Unit = Unit { name: "day", parent: "month", first: 1, count: 31 };
const MONTH: Unit = Unit { name: "month", parent: "year", first: 1, count: 12 };
const CRONTAB_WEEKDAY: Unit = Unit { name: "day", parent: "week", first: 0, count: 7 };
const QUARTZ_WEEKDAY: Unit = Unit { first: 1, ..CRONTAB_WEEKDAY };
const MONTH_LENGTHS: [u32; 12] = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];

struct Fields<'a> {
    /// `None` in crontab.
    second: Option<&'a str>,
    minute: &'a str,
    hour: &'a str,
    day: &'a str,
    weekday: &'a str,
}

impl Schedule {
    pub fn lint(&self) -> Vec<ScheduleLint> {
        let written: Vec<&str> = self.text().split(' ').collect();
        let (second, [minute, hour, day, month, weekday]) = match written[..] {
            [minute, hour, day, month, weekday] => (None, [minute, hour, day, month, weekday]),
            [second, minute, hour, day, month, weekday, ..] => {
                (Some(second), [minute, hour, day, month, weekday])
            }
            _ => return Vec::new(),
        };
        let fields = Fields { second, minute, hour, day, weekday };
        let week = if second.is_some() { QUARTZ_WEEKDAY } else { CRONTAB_WEEKDAY };
        let units = [
            (second.unwrap_or("0"), SECOND),
            (minute, MINUTE),
            (hour, HOUR),
            (day, DAY),
            (month, MONTH),
            (weekday, week),
        ];
        let steps = (units.iter())
            .flat_map(|(field, unit)| field.split(',').filter_map(|part| uneven_step(part, unit)));
        let others = [
            fields.stray_star(),
            fields.both_day_fields(),
            fields.missing_day(&self.months()),
            fields.crontab_read_as_quartz(),
            fields.weekday_range().filter(|_| self.has_make_up_days()),
        ];
        steps.chain(others.into_iter().flatten()).collect()
    }
}

/// Flags a step that gives uneven intervals because it restarts when its field wraps around.
fn uneven_step(part: &str, unit: &Unit) -> Option<ScheduleLint> {
    let Unit { name, parent, first, count } = *unit;
    let (range, step) = part.split_once('/')?;
    let (step, last): (u32, _) = (step.parse().ok()?, first + count - 1);
    let restarts = format!("the count starts again each {parent}");
    if step > count {
        return Some(ScheduleLint {
            is_error: true,
            message: format!("`{part}` cannot fire every {step} {name}s: {restarts}"),
            hint: format!(
                "a step is at most {count} here; for a longer interval, list the times, or put \
                 the step in the field of a larger unit"
            ),
        });
    }
    let (from, to) = match range.split_once('-') {
        Some((from, to)) => (from.parse().ok()?, to.parse().ok()?),
        None if matches!(range, "" | "*" | "?") => (first, last),
        None => (range.parse().ok()?, last),
    };
    let values: Vec<u32> = (from..=to).step_by(step.max(1) as usize).collect();
    let spans_field = from < first + step && to >= last;
    let is_uneven = match parent {
        // Months differ in length. A range such as `1-31/2` is the usual way to name odd days.
        "month" => step > 1 && spans_field && !range.contains('-'),
        _ => spans_field && !count.is_multiple_of(step),
    };
    let is_idle = !spans_field && values.len() == 1;
    (is_uneven || is_idle).then(|| {
        let values: Vec<String> = values.iter().map(u32::to_string).collect();
        let values = values.join(",");
        warning(
            format!("`{part}` does not fire every {step} {name}s: {restarts}"),
            format!("it means `{values}`; write that if it is what you want"),
        )
    })
}

impl Fields<'_> {
    /// Flags a `*` in a smaller unit than a field with fixed values, as in `* 1 * * *`.
    fn stray_star(&self) -> Option<ScheduleLint> {
        let is_star = |field: &str| matches!(field, "*" | "*/1");
        let is_window = |field: &str| field.contains('-') && !field.contains('/');
        let names_values = |field: &str| !is_any(field) && !is_window(field);
        let names_hours = names_values(self.hour);
        let name = match self.second {
            Some(second) if is_star(second) && (names_values(self.minute) || names_hours) => {
                "second"
            }
            Some(second) if !is_number(second) => return None,
            _ if !is_star(self.minute) => return None,
            _ if names_hours => "minute",
            _ if is_any(self.hour) && (names_values(self.day) || names_values(self.weekday)) => {
                "minute"
            }
            _ => return None,
        };
        Some(warning(
            format!("with `*` as the {name}, it fires every {name} while the other fields match"),
            format!("write `0` as the {name} to fire once, or `0-59` if every {name} is meant"),
        ))
    }

    fn both_day_fields(&self) -> Option<ScheduleLint> {
        let Self { second, day, weekday, .. } = *self;
        if is_any(day) || is_any(weekday) {
            return None;
        }
        let needs_both = second.is_some() || day.starts_with('*') || weekday.starts_with('*');
        let message = match needs_both {
            true => format!("it fires only when the day is `{day}` and the weekday is `{weekday}`"),
            false => format!("it fires on day `{day}` of the month, and also on every `{weekday}`"),
        };
        let hint = "set only one of the two; for a month's first Monday, write \"0 0 1 ? * mon#1\"";
        Some(warning(message, hint.to_owned()))
    }

    /// Flags a day that does not exist in some of the selected months.
    fn missing_day(&self, months: &[u16]) -> Option<ScheduleLint> {
        if let Some(fifth) = self.weekday.split(',').find(|part| part.ends_with("#5")) {
            return Some(warning(
                format!("most months have no `{fifth}`, and it does not fire in those"),
                "for the last such weekday of a month, write `L` in place of `#5`".to_owned(),
            ));
        }
        let lengths = months.iter().filter_map(|&month| MONTH_LENGTHS.get(usize::from(month) - 1));
        let days = self.day.split(',').map(|part| part.trim_end_matches(['W', 'w']));
        let (shortest, days) = (*lengths.min()?, days.filter_map(|day| day.parse::<u32>().ok()));
        let day = days.max().filter(|&day| day > shortest)?;
        Some(warning(
            format!("it does not fire for day {day} in a month that has fewer days"),
            "for the last day of each month, write `L` as the day".to_owned(),
        ))
    }

    /// Flags a weekday range, which excludes the calendar's make-up workdays.
    fn weekday_range(&self) -> Option<ScheduleLint> {
        self.weekday.contains('-').then(|| {
            warning(
                format!("it does not fire on a make-up day that is outside `{}`", self.weekday),
                "write `*` as the weekday: the calendar already leaves out weekends".to_owned(),
            )
        })
    }

    /// Quartz always has a `?`. Without one, the writer may be thinking of crontab.
    fn crontab_read_as_quartz(&self) -> Option<ScheduleLint> {
        let second = self.second.filter(|_| self.day != "?" && self.weekday != "?")?;
        let message = if self.weekday.starts_with(|letter: char| letter.is_ascii_digit()) {
            "with six or seven fields this is Quartz, where weekday 1 is Sunday and 2 is Monday"
        } else if is_number(second) && second != "0" && is_any(self.hour) && !is_any(self.minute) {
            "with six or seven fields this is Quartz, whose first field is the second"
        } else {
            return None;
        };
        let hint =
            "write five fields for crontab, or `?` in the day field that Quartz is to ignore";
        Some(warning(message.to_owned(), hint.to_owned()))
    }
}

fn is_any(field: &str) -> bool {
    matches!(field, "*" | "?" | "*/1")
}

fn is_number(field: &str) -> bool {
    field.parse::<u32>().is_ok()
}

fn warning(message: String, hint: String) -> ScheduleLint {
    ScheduleLint { is_error: false, message, hint }
}
