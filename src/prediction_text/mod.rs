//! Risks, explanations and what-ifs for people. Each is rendered from the value that JSON shows.

mod comparison;
mod diagnosis;
mod risks;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::input::Named;

use crate::forecast_table::printable;
pub use comparison::{comparison, effect_on_slas};
pub use diagnosis::diagnosis;
pub use risks::{headline, risk_list};

/// Writes times as briefly as they can be understood at one moment.
#[derive(Clone, Copy)]
pub struct Clock<'a> {
    pub as_of: Moment,
    pub zone: &'a TimeZone,
}

impl Clock<'_> {
    /// With the date unless it is today, and with seconds only where minutes would say too little.
    pub fn time(self, moment: impl Into<Moment>) -> String {
        let moment = moment.into();
        let soon = (moment - self.as_of).0.abs() < Millis::minutes(10).0;
        let unit = if soon { 1000 } else { Millis::minutes(1).0 };
        let moment = Moment((moment.0 + unit / 2).div_euclid(unit) * unit);
        let today = moment.date(self.zone) == self.as_of.date(self.zone);
        let format = match (today, soon) {
            (true, true) => "%H:%M:%S",
            (true, false) => "%H:%M",
            (false, _) => "%b %d %H:%M",
        };
        self.zone.to_datetime(moment.timestamp()).strftime(format).to_string()
    }

    pub fn heading(self, title: &str) -> String {
        let as_of = self.zone.to_datetime(self.as_of.timestamp()).strftime("%a %Y-%m-%d %H:%M:%S");
        format!("{title} as of {as_of} ({})\n", self.zone.iana_name().unwrap_or("UTC"))
    }

    fn median(self, end: Option<[Timestamp; 3]>) -> String {
        end.map_or_else(|| "not expected".to_owned(), |[_, median, _]| self.time(median))
    }
}

fn name(task: &Named) -> String {
    let slash = if task.task.is_empty() { "" } else { "/" };
    printable(&format!("{}{slash}{}", task.workflow, task.task))
}

fn length(seconds: f64) -> String {
    Millis::from_seconds(seconds).to_string()
}

/// A heading, then the sections with a blank line before each.
fn page(heading: String, sections: impl IntoIterator<Item = Option<String>>) -> String {
    sections.into_iter().flatten().fold(heading, |page, section| format!("{page}\n{section}\n"))
}
