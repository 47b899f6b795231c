//! Reads an OpenLineage event. The fields that identify a run are checked, and an error names the
//! field. Of the other facets, whatever is not understood is left out.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use landfall_engine::observed::openlineage::{Facets, Job, JobRun, Parent, Transition};
use landfall_engine::observed::{RunsWhen, VALID_TIMES};
use landfall_model::table::Table;
use landfall_model::time::Moment;
use landfall_project::parse_schedule;
use serde_json::Value;

use super::datasets::to_table;

const MAX_ID_BYTES: usize = 200;
const MAX_TEXT_BYTES: usize = 2000;

/// A value of the event, and the path to it.
struct Field<'a> {
    value: &'a Value,
    path: String,
}

/// Returns `None` for a job event or a dataset event, which says nothing about a run.
pub fn read_event(event: &Value) -> Result<Option<JobRun>, String> {
    let event = Field { value: event, path: String::new() };
    let (at, run, kind) =
        (event.get("eventTime").time()?, event.get("run"), event.get("eventType"));
    let claims_run = event.value["schemaURL"].as_str().is_some_and(|url| url.ends_with("RunEvent"));
    if run.value.is_null() && kind.value.is_null() && !claims_run {
        let subject = ["dataset", "job"].map(|key| event.get(key));
        if let Some(subject) = subject.into_iter().find(|subject| !subject.value.is_null()) {
            return subject.job().map(|_| None);
        }
    }
    let (id, job) = (run.id()?, event.get("job").job()?);
    let transition = match kind.optional(Field::text)?.map(str::to_ascii_uppercase).as_deref() {
        Some("START") => Transition::Start,
        Some("RUNNING") => Transition::Running,
        Some("COMPLETE") => Transition::Complete,
        Some("ABORT") => Transition::Abort,
        Some("FAIL") => Transition::Fail,
        Some("OTHER") | None => Transition::Other,
        Some(_) => return Err(kind.expected("START, RUNNING, COMPLETE, ABORT, FAIL or OTHER")),
    };
    let run_facets = run.get("facets");
    run_facets.optional(Field::object)?;
    // Early versions of Airflow's integration used the second key.
    let parent = ["parent", "parentRun"].map(|key| run_facets.get(key));
    let parent = parent.iter().find(|facet| !facet.value.is_null()).map(|facet| {
        Ok::<_, String>(Parent {
            id: facet.object()?.get("run").id()?,
            job: facet.get("job").job()?,
        })
    });
    let parent = parent.transpose()?.filter(|parent| parent.id != id);
    let nominal = run_facets.get("nominalTime").optional(|facet| {
        let start = facet.object()?.get("nominalStartTime").time()?;
        Ok((start, facet.get("nominalEndTime").optional(Field::time)?))
    })?;
    let outputs = event.value["outputs"].as_array().into_iter().flatten();
    let rows =
        outputs.filter_map(|own| own["outputFacets"]["outputStatistics"]["rowCount"].as_u64());
    let owners = event.value["job"]["facets"]["ownership"]["owners"].as_array();
    let owners = owners.into_iter().flatten().filter_map(|owner| owner["name"].as_str());
    let owner = owners
        .map(|name| name.split_once(':').map_or(name, |(_, name)| name).trim())
        .find(|name| !matches!(*name, "" | "airflow"));
    let mut facets = Facets {
        nominal,
        owner: owner.map(shortened),
        error: run_facets.value["errorMessage"]["message"].as_str().map(shortened),
        rows: rows.reduce(u64::saturating_add),
        inputs: event.get("inputs").datasets()?,
        outputs: event.get("outputs").datasets()?,
        ..Facets::default()
    };
    read_airflow_facets(run_facets.value, parent.as_ref(), &mut facets);
    Ok(Some(JobRun { id, job, parent, transitions: [(at, transition)].into(), facets }))
}

/// Airflow's own facets state what must be inferred for other producers.
fn read_airflow_facets(all: &Value, parent: Option<&Parent>, facets: &mut Facets) {
    let mut own = ["airflow", "airflowDagRun"].into_iter().map(|key| &all[key]);
    let Some(airflow) = own.find(|facet| facet.is_object()) else { return };
    let (dag, run, task) = (&airflow["dag"], &airflow["dagRun"], &airflow["task"]);
    facets.is_manual = run["run_type"] == "manual";
    if !facets.is_manual {
        let stated = ["run_after", "data_interval_end"].map(|key| run[key].as_str());
        facets.tick = stated.into_iter().flatten().find_map(parse_time);
    }
    let crontabs =
        [&dag["timetable"]["expression"], &dag["timetable_summary"], &dag["schedule_interval"]];
    // A sixth field is seconds to Airflow, and would be read as Quartz here.
    let crontab = crontabs.into_iter().filter_map(Value::as_str).find(|text| {
        matches!(text.split_whitespace().count(), 1 | 5) && parse_schedule(text).is_ok()
    });
    // Without its zone a crontab may be hours off, so the schedule is then inferred.
    let zone = dag["timetable"]["timezone"].as_str().filter(|name| TimeZone::get(name).is_ok());
    facets.schedule = crontab.zip(zone).map(|(crontab, zone)| (crontab.into(), zone.into()));
    if facets.is_manual {
        facets.nominal = None;
    }
    let Some(parent) = parent.filter(|_| task.is_object()) else { return };
    facets.copy = airflow["taskInstance"]["map_index"].as_u64().and_then(|at| at.try_into().ok());
    facets.retries = task["retries"].as_u64().map(|count| count.min(10_000) as u16);
    facets.when = task["trigger_rule"].as_str().map(|rule| match rule {
        "all_success" => RunsWhen::AllSucceeded,
        "one_failed" | "all_failed" => RunsWhen::AnyFailed,
        _ => RunsWhen::AllDone,
    });
    let upstream: Option<Vec<&str>> = match &task["upstream_task_ids"] {
        Value::Array(names) => Some(names.iter().filter_map(Value::as_str).collect()),
        // Python's own form of a list, such as `['a', 'b']`.
        Value::String(list) => Some(list.split('\'').skip(1).step_by(2).collect()),
        _ => None,
    };
    let job_name = |task: &str| format!("{}.{task}", parent.job.name);
    facets.upstream = upstream.map(|names| names.into_iter().map(job_name).collect());
}

impl<'a> Field<'a> {
    fn get(&self, key: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { value: &self.value[key], path: format!("{}{dot}{key}", self.path) }
    }

    fn expected(&self, what: &str) -> String {
        match self.value {
            Value::Null => format!("`{}` is missing; it must be {what}", self.path),
            _ => format!("`{}` must be {what}", self.path),
        }
    }

    fn optional<T>(&self, read: impl Fn(&Self) -> Result<T, String>) -> Result<Option<T>, String> {
        (!self.value.is_null()).then(|| read(self)).transpose()
    }

    fn object(&self) -> Result<Self, String> {
        let same = || Self { value: self.value, path: self.path.clone() };
        self.value.is_object().then(same).ok_or_else(|| self.expected("an object"))
    }

    fn text(&self) -> Result<&'a str, String> {
        let text = self.value.as_str().filter(|text| !text.trim().is_empty());
        text.ok_or_else(|| self.expected("text that is not empty"))
    }

    fn time(&self) -> Result<Moment, String> {
        let time = self.value.as_str().and_then(parse_time);
        time.ok_or_else(|| self.expected("a time such as 2026-03-02T01:00:00Z"))
    }

    fn id(&self) -> Result<String, String> {
        let field = self.object()?.get("runId");
        let id = field.value.as_str().map(str::trim);
        let id = id
            .filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()) && !id.contains(char::is_control));
        id.map(str::to_owned).ok_or_else(|| field.expected("an id, such as a UUID"))
    }

    fn job(&self) -> Result<Job, String> {
        let (namespace, name) = self.names()?;
        Ok(Job { namespace: shortened(namespace), name: name.to_owned() })
    }

    fn names(&self) -> Result<(&'a str, &'a str), String> {
        let (name, namespace) = (self.object()?.get("name").text()?, self.get("namespace"));
        Ok((namespace.value.as_str().ok_or_else(|| namespace.expected("text"))?, name))
    }

    fn datasets(&self) -> Result<BTreeSet<Table>, String> {
        let list =
            self.optional(|list| list.value.as_array().ok_or_else(|| list.expected("a list")))?;
        let tables = list.into_iter().flatten().enumerate().map(|(index, value)| {
            let (namespace, name) =
                Self { value, path: format!("{}[{index}]", self.path) }.names()?;
            // Spark names a table by its files, and gives its name in the catalogue as a link.
            let links = value["facets"]["symlinks"]["identifiers"].as_array();
            let link = links.into_iter().flatten().find(|link| link["type"] == "TABLE");
            Ok(match link.and_then(|link| link["name"].as_str()).filter(|name| !name.is_empty()) {
                Some(name) => Table { connection: None, ..to_table("", name) },
                None => to_table(namespace, name),
            })
        });
        tables.filter(|table| table.as_ref().map_or(true, |table| !table.name.is_empty())).collect()
    }
}

/// A time without an offset is in UTC.
fn parse_time(text: &str) -> Option<Moment> {
    let local = || Offset::UTC.to_timestamp(text.trim().parse::<DateTime>().ok()?).ok();
    let time = text.trim().parse::<Timestamp>().ok().or_else(local)?;
    VALID_TIMES.contains(&time.as_second()).then(|| time.into())
}

fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
}
