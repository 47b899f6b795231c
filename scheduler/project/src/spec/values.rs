//! Values that are written as text: lengths of time, dates, zones, names and bounded numbers.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::civil::{Date, DateTime, Time, Weekday};
use jiff::tz::TimeZone;
use landfall_alerting::Matcher;
use landfall_model::time::Millis;
use landfall_scheduler::calendar::Schedule;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::report::nearest;
use crate::yaml::HINT_SEPARATOR;

const MAX_NAME_LENGTH: usize = 200;

/// A parse error with a hint.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}; {hint}")]
pub struct BadValue {
    pub(crate) message: String,
    pub(crate) hint: String,
}

fn bad(message: impl Into<String>, hint: impl Into<String>) -> BadValue {
    BadValue { message: message.into(), hint: hint.into() }
}

/// A length of time such as `90s`, `1h30m` or `2d`. A day is 24 hours.
pub fn parse_duration(text: &str) -> Result<Millis, BadValue> {
    let text = text.trim();
    match text.parse::<f64>() {
        Ok(0.0) => return Ok(Millis::ZERO),
        Ok(number) if number > 0.0 && number.is_finite() => {
            let hint = format!("write `{text}s`, `{text}m` or `{text}h`");
            return Err(bad(format!("`{text}` has no unit"), hint));
        }
        _ => {}
    }
    if text.split(|character: char| !character.is_alphabetic()).any(|unit| unit == "M") {
        let message = format!("`{text}` could mean minutes or months");
        return Err(bad(message, "write `m` for minutes, or count days with `d`"));
    }
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(length) if length <= Duration::from_hours(24 * 36_525) => {
            Ok(Millis(length.as_millis() as i64))
        }
        Ok(_) => Err(bad(format!("`{text}` is too long"), "the maximum is 100 years")),
        Err(_) => Err(bad(
            format!("`{text}` is not a length of time"),
            "write it like `30s`, `5m`, `1h30m` or `2d`",
        )),
    }
}

/// A date with the year first, such as `2026-03-02`.
pub fn parse_date(text: &str) -> Result<Date, BadValue> {
    let date = Date::strptime("%Y-%m-%d", text.trim().replace('/', "-")).ok();
    date.filter(|date| (1900..=4000).contains(&date.year()))
        .ok_or_else(|| bad(format!("`{text}` is not a date"), "write it like `2026-03-02`"))
}

/// The name of a workflow, a task or an owner.
pub fn parse_name(text: &str) -> Result<String, BadValue> {
    let problem = if text.contains("${{") {
        let hint = "give the key a plain name; with `for_each`, `name` may hold placeholders";
        return Err(bad("this name cannot hold a placeholder", hint));
    } else if matches!(text.trim(), "" | "." | "..") {
        "be empty, `.` or `..`"
    } else if text.chars().count() > MAX_NAME_LENGTH {
        "be longer than 200 characters"
    } else if text.contains(|character: char| character.is_control() || "/\\;".contains(character))
    {
        "hold `/`, `\\`, `;` or a control character"
    } else if text.trim() != text {
        "start or end with a space"
    } else {
        return Ok(text.to_owned());
    };
    Err(bad(format!("a name cannot {problem}"), "use letters, digits, `_`, `-` and `.`"))
}

fn parse_table(text: &str) -> Result<String, BadValue> {
    let name = text.trim();
    let hint = if name.contains('{') {
        "write `*` for a part that changes from run to run, as in `ods.orders_*`"
    } else if name.contains([',', '，']) {
        "write several tables as a list: `[a, b]`"
    } else if name.contains(|next: char| next.is_control() || "\"'`;".contains(next))
        || name.split('.').any(|part| part.is_empty() || part.trim() != part)
        || name.len() > 2 * MAX_NAME_LENGTH
    {
        "write it like `ods.orders`, without quotes"
    } else {
        return Ok(name.to_owned());
    };
    Err(bad(format!("`{name}` is not a table's name"), hint))
}

fn parse_queue(text: &str) -> Result<String, BadValue> {
    let message = "a queue's name cannot hold `*`, `,` or `=`, since `--slots` could not name it";
    match text.contains(['*', ',', '=']) {
        true => Err(bad(message, "a task has one queue, such as `memory`")),
        false => parse_name(text),
    }
}

fn parse_positive(text: &str) -> Result<Millis, BadValue> {
    let length = Some(parse_duration(text)?).filter(|length| *length > Millis::ZERO);
    length.ok_or_else(|| bad("it cannot be zero", "give a length of time, or leave the key out"))
}

fn parse_days(text: &str) -> Result<RangeInclusive<Date>, BadValue> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let (first, last) = (parse_date(first)?, parse_date(last)?);
    match first <= last && last.duration_since(first).as_hours() <= 366 * 24 {
        true => Ok(first..=last),
        false => Err(bad(
            format!("`{text}` is not a range of days"),
            "put the earlier date first, and at most a year before the other",
        )),
    }
}

fn parse_time(text: &str) -> Result<Time, BadValue> {
    let time = ["%H:%M", "%H:%M:%S"].iter().find_map(|form| Time::strptime(form, text.trim()).ok());
    let hint = "write it like `07:00` or `19:30`";
    time.ok_or_else(|| bad(format!("`{text}` is not a time of day"), hint))
}

fn parse_clock(text: &str) -> Result<Time, BadValue> {
    parse_time(text)
        .map_err(|error| bad(error.message, error.hint + "; for a later day, add `day: 1`"))
}

fn parse_local(text: &str) -> Result<DateTime, BadValue> {
    let (date, time) = text.trim().split_once([' ', 'T']).unwrap_or((text, "00:00"));
    let local = parse_date(date).and_then(|date| Ok(date.to_datetime(parse_time(time)?)));
    let hint = "write it like `2026-03-02 09:00`";
    local.map_err(|_| bad(format!("`{text}` is not a date and time"), hint))
}

fn parse_matcher(text: &str) -> Result<Matcher, BadValue> {
    let hint = "write it like `severity=critical` or `workflow=~orders.*`";
    text.parse().map_err(|error| bad(format!("{error}"), hint))
}

/// A time zone by its IANA name.
pub fn parse_zone(text: &str) -> Result<TimeZone, BadValue> {
    TimeZone::get(text.trim()).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let names: Vec<_> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        let hint = match nearest(text, names.iter().map(String::as_str)) {
            Some((name, true)) if text.contains('/') && strsim::osa_distance(text, name) < 3 => {
                format!("did you mean `{name}`?")
            }
            _ => "use an IANA name, such as `Asia/Shanghai`, `Europe/Berlin` or `UTC`".to_owned(),
        };
        bad(format!("no time zone named `{text}`"), hint)
    })
}

/// A crontab or Quartz expression.
pub fn parse_schedule(text: &str) -> Result<Schedule, BadValue> {
    let hint = match text.split_whitespace().count() {
        6 | 7 => {
            "the fields of Quartz are second, minute, hour, day, month, weekday and year, \
                  as in \"0 30 1 * * ?\""
        }
        _ => {
            "the fields are minute, hour, day, month and weekday, as in \"30 1 * * *\"; \
              for runs started by hand, leave the key out"
        }
    };
    text.parse().map_err(|error| bad(format!("{error}"), hint))
}

fn parse_weekday(text: &str) -> Result<Weekday, BadValue> {
    let lower = text.trim().to_lowercase();
    let is_named = |day: &Weekday| format!("{day:?}").to_lowercase().starts_with(&lower);
    let day = Weekday::Monday.cycle_forward().take(7).find(is_named).filter(|_| lower.len() >= 3);
    day.ok_or_else(|| bad(format!("`{text}` is not a weekday"), "write it like `sat` or `sunday`"))
}

fn parse_size(text: &str) -> Result<u64, BadValue> {
    let size = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    size.filter(|size| (1000..=1 << 40).contains(size)).ok_or_else(|| {
        bad(format!("`{text}` is not a size from 1KB to 1TiB"), "write it like `500KB` or `16MiB`")
    })
}

fn parse_factor(text: &str) -> Result<f64, BadValue> {
    text.trim().parse().ok().filter(|factor| (1.0..=100.0).contains(factor)).ok_or_else(|| {
        bad("expected a number from 1 to 100", "`2` doubles the delay after each failure")
    })
}

fn from_text<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    parse: impl Fn(&str) -> Result<T, BadValue>,
) -> Result<T, D::Error> {
    parse(&String::deserialize(deserializer)?).map_err(|BadValue { message, hint }| {
        D::Error::custom(format!("{message}{HINT_SEPARATOR}{hint}"))
    })
}

macro_rules! text_values {
    ($($name:ident($value:ty) = $parse:ident, $schema:tt;)*) => {$(
        pub struct $name(pub $value);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                from_text(deserializer, $parse).map(Self)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

text_values! {
    Delay(Millis) = parse_duration, {"type": "string", "examples": ["30s", "5m"]};
    Span(Millis) = parse_positive, {"type": "string", "examples": ["90m", "1h30m", "2d"]};
    Day(Date) = parse_date, {"type": "string", "examples": ["2026-03-02"]};
    Days(RangeInclusive<Date>) = parse_days, {"type": "string", "examples": ["2026-10-01..2026-10-07"]};
    Clock(Time) = parse_clock, {"type": "string", "examples": ["07:00"]};
    TimeOfDay(Time) = parse_time, {"type": "string", "examples": ["21:00"]};
    LocalTime(DateTime) = parse_local, {"type": "string", "examples": ["2026-03-02 09:00"]};
    Condition(Matcher) = parse_matcher, {"type": "string", "examples": ["severity=critical"]};
    Zone(TimeZone) = parse_zone, {"type": "string", "examples": ["UTC", "Asia/Shanghai"]};
    Cron(Schedule) = parse_schedule, {"type": "string", "examples": ["0 1 * * *", "@hourly"]};
    DayOfWeek(Weekday) = parse_weekday, {"type": "string", "examples": ["sat", "sun"]};
    Size(u64) = parse_size, {"type": "string", "examples": ["16MiB"]};
    Factor(f64) = parse_factor, {"type": "number", "minimum": 1, "maximum": 100};
    Name(String) = parse_name, {"type": "string"};
    TableName(String) = parse_table, {"type": "string", "examples": ["ods.orders"]};
    Queue(String) = parse_queue, {"type": "string", "examples": ["cpu", "memory"]};
}

pub(crate) fn positive_length<'de, D: Deserializer<'de>>(from: D) -> Result<Millis, D::Error> {
    from_text(from, parse_positive)
}

pub(crate) fn byte_count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    Size::deserialize(deserializer).map(|size| size.0)
}

/// A whole number from `LEAST` to `MOST`.
#[derive(Clone, Copy)]
pub struct Whole<const LEAST: i32, const MOST: i32>(pub i32);

pub type Slots = Whole<1, 1_000_000>;

impl<'de, const LEAST: i32, const MOST: i32> Deserialize<'de> for Whole<LEAST, MOST> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number =
            String::deserialize(deserializer).ok().and_then(|text| text.trim().parse().ok());
        let wrong = || D::Error::custom(format!("expected a whole number from {LEAST} to {MOST}"));
        number.filter(|number| (LEAST..=MOST).contains(number)).map(Self).ok_or_else(wrong)
    }
}

impl<const LEAST: i32, const MOST: i32> JsonSchema for Whole<LEAST, MOST> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Whole{LEAST}To{MOST}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "integer", "minimum": LEAST, "maximum": MOST})
    }
}
