//! Reads a workflow's schedule, zone, calendar, start and end.

use std::sync::Arc;

use landfall_model::time::Moment;
use landfall_scheduler::calendar::{Schedule, Timetable, Workdays};

use super::shared::SharedConfig;
use crate::report::Reporter;
use crate::spec::workflow::WorkflowFile;
use crate::yaml::Node;

/// After an error the timetable has no schedule, so deadline checks skip it.
pub(super) fn read_timetable(
    keys: &WorkflowFile,
    head: &Node,
    shared: &SharedConfig,
    report: &Reporter,
) -> Timetable {
    let location = |key| head.location_of(&[key]);
    let zone = keys.timezone.as_ref().map_or(&shared.timezone, |zone| &zone.0).clone();
    let is_zone_known =
        keys.timezone.is_some() || (head.get("timezone").is_none() && shared.knows_timezone);
    for (key, needed) in [("calendar", "schedule"), ("workday", "calendar")] {
        if head.get(key).is_some() && head.get(needed).is_none() {
            report.error(
                location(key),
                format!("`{key}` needs a `{needed}`"),
                "add one, or remove this",
            );
        }
    }
    let workdays = match keys.workday.map(|position| position.0 as i8) {
        Some(0) => {
            report.error(
                location("workday"),
                "there is no workday 0",
                "1 is the first, -1 the last",
            );
            Workdays::Every
        }
        position => position.map_or(Workdays::Every, Workdays::Nth),
    };
    let mut schedule = keys.schedule.as_ref().map(|schedule| schedule.0.clone());
    if let Some(name) = &keys.calendar {
        let calendar =
            shared.find("calendar", &shared.calendars, (name, location("calendar")), report);
        schedule =
            schedule.zip(calendar).map(|(cron, days)| cron.only_on(workdays, Arc::clone(days)));
    }
    let mut timetable = match schedule {
        Some(schedule) => Timetable::scheduled(schedule, zone.clone()),
        None => Timetable::unscheduled(zone.clone()),
    };
    let never_fires = |timetable: &Timetable| {
        timetable.is_scheduled() && timetable.next_after(Moment(0)).is_none()
    };
    let has_no_date = never_fires(&timetable);
    for lint in timetable.schedule().filter(|_| !has_no_date).into_iter().flat_map(Schedule::lint) {
        match lint.is_error {
            true => report.error_unless_published(location("schedule"), lint.message, lint.hint),
            false => report.warn(location("schedule"), lint.message, lint.hint),
        }
    }
    if let Some(start) = &keys.start {
        timetable = timetable.starting(start.0);
    }
    if let Some(end) = &keys.end {
        timetable = timetable.ending(end.0);
    }
    if let Some(offset) = keys.ds_offset {
        if !timetable.at_most_daily() {
            let message = "`ds_offset` has no effect on a schedule that fires more than once a day";
            report.warn(
                location("ds_offset"),
                message,
                "its business date is when its period starts",
            );
        }
        timetable = timetable.with_ds_offset(offset.0);
    }
    let (key, hint) = match (&keys.start, &keys.end) {
        _ if has_no_date => ("schedule", "no date has its day, month, weekday and workday"),
        (Some(start), Some(end)) if end.0 < start.0 => ("end", "`end` is before `start`"),
        _ if never_fires(&timetable) => {
            ("schedule", "it has no tick from its `start` to its `end`")
        }
        _ if is_zone_known => return timetable,
        _ => return Timetable::unscheduled(zone),
    };
    report.error(location(key), "the schedule never fires", hint);
    Timetable::unscheduled(zone)
}
