//! Formats times briefly, in the project's time zone.

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use landfall_model::time::{Millis, Moment};
use landfall_web::{Line, Time};

/// Times within a span shorter than this are shown to the second.
const SHOW_SECONDS_BELOW: Millis = Millis::minutes(10);

#[derive(Clone)]
pub struct Clock {
    pub zone: TimeZone,
    pub now: Moment,
}

impl Clock {
    /// Formats a time to the second.
    pub fn time(&self, moment: impl Into<Moment>) -> Time {
        self.within(moment, Millis::ZERO)
    }

    /// Formats a time with a precision that suits a duration of `span`.
    pub fn within(&self, moment: impl Into<Moment>, span: Millis) -> Time {
        let moment = moment.into();
        let (at, now) = (self.zoned(moment), self.zoned(self.now));
        let day = match (at.date() - now.date()).get_days().abs() {
            0 => "",
            1 => return self.time_with(moment, weekday(&at), span),
            ..300 => t!("%-d %b "),
            _ => t!("%-d %b %Y "),
        };
        self.time_with(moment, at.strftime(day).to_string(), span)
    }

    fn time_with(&self, moment: Moment, day: String, span: Millis) -> Time {
        Time {
            text: day + &self.time_of_day(moment, span),
            zone: self.zone_at(moment),
            exact: self.zoned(moment).strftime("%FT%T%:z").to_string(),
        }
    }

    pub fn time_of_day(&self, moment: Moment, span: Millis) -> String {
        self.zoned(moment).strftime(if span < SHOW_SECONDS_BELOW { "%T" } else { "%R" }).to_string()
    }

    /// Formats an RFC 3339 time.
    pub fn format_text(&self, text: &str) -> Line {
        parse(text).map_or(text.into(), |moment| self.time(moment).into())
    }

    /// Formats an RFC 3339 time with its whole date, even if that is today's.
    pub fn dated(&self, text: &str) -> Line {
        parse(text).map_or(text.into(), |moment| {
            let day = self.zoned(moment).strftime(t!("%-d %b %Y ")).to_string();
            self.time_with(moment, day, Millis::ZERO).into()
        })
    }

    pub fn format_optional(&self, text: &Option<String>) -> Line {
        text.as_deref().map(|text| self.format_text(text)).into()
    }

    /// Such as `07:10 to 07:45 CST`.
    pub fn range(&self, [low, _, high]: [Moment; 3], span: Millis) -> Line {
        let mut end = self.within(high, span);
        if self.zoned(low).date() == self.zoned(high).date() {
            end.text = self.time_of_day(high, span);
        }
        t_line!("{low} to {high}", low = self.within(low, span).text, high = end)
    }

    /// Formats a time as plain text.
    pub fn plain(&self, moment: Moment) -> String {
        let Time { text, zone, .. } = self.time(moment);
        format!("{text} {zone}")
    }

    pub fn zone_at(&self, moment: Moment) -> String {
        let name = self.zoned(moment).strftime("%Z").to_string();
        if name.starts_with(['+', '-']) { format!("UTC{name}") } else { name }
    }

    pub fn zoned(&self, moment: Moment) -> ZonedDateTime {
        moment.timestamp().to_zoned_datetime(self.zone.clone())
    }
}

/// Such as `Tue `, with the space.
pub fn weekday(at: &ZonedDateTime) -> String {
    landfall_web::word(&at.strftime("%a").to_string()) + " "
}

pub fn parse(text: &str) -> Option<Moment> {
    text.parse::<Timestamp>().ok().map(Moment::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_names_its_zone_and_any_day_but_today_there() {
        let formatted = |zone, time| {
            let now = parse("2026-03-02T15:00:00Z").unwrap();
            Clock { zone: TimeZone::get(zone).unwrap(), now }.plain(parse(time).unwrap())
        };
        assert_eq!(formatted("UTC", "2026-03-02T23:00:00Z"), "23:00:00 UTC");
        assert_eq!(formatted("Asia/Shanghai", "2026-03-02T23:00:00Z"), "Tue 07:00:00 CST");
        assert_eq!(formatted("Europe/Berlin", "2026-04-02T05:00:00Z"), "2 Apr 07:00:00 CEST");
        assert_eq!(formatted("Asia/Dubai", "2024-03-02T03:00:00Z"), "2 Mar 2024 07:00:00 UTC+04");
    }
}
