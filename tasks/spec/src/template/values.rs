//! The values of a run that templates can read.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use minijinja::Value;

use super::dates::local_time;
use crate::Params;

#[derive(Clone, Copy)]
pub(crate) struct RunValues<'a> {
    pub workflow: &'a str,
    pub task: &'a str,
    pub run: &'a str,
    /// The attempt's number, from 1.
    pub number: u32,
    pub tick: Timestamp,
    pub period_start: Timestamp,
    pub period_end: Timestamp,
    pub ds: Date,
    pub zone: &'a TimeZone,
    pub params: &'a Params,
    /// Set for an item of a run-time `for_each`.
    pub item: Option<&'a Value>,
    /// The events that started the run, oldest first.
    pub events: &'a [Params],
}

impl RunValues<'_> {
    /// Returns the values by the names that templates use.
    pub fn to_table(self, outputs: Value) -> Value {
        let time = |instant| Value::from(local_time(instant, self.zone));
        let no_event = || Value::from_pairs([("kind", "none")]);
        let values = [
            ("ds", Value::from(self.ds.to_string())),
            ("ds_nodash", self.ds.strftime("%Y%m%d").to_string().into()),
            ("scheduled_at", time(self.tick)),
            ("period_start", time(self.period_start)),
            ("period_end", time(self.period_end)),
            ("timezone", self.zone.iana_name().unwrap_or("UTC").into()),
            ("workflow", self.workflow.into()),
            ("task", self.task.into()),
            ("run", self.run.into()),
            ("attempt", self.number.into()),
            ("params", Value::from_pairs(self.params)),
            ("outputs", outputs),
            ("event", self.events.last().map_or_else(no_event, Value::from_pairs)),
            ("events", Value::from(Vec::from_iter(self.events.iter().map(Value::from_pairs)))),
        ];
        Value::from_pairs(values.into_iter().chain(self.item.map(|item| ("item", item.clone()))))
    }
}
