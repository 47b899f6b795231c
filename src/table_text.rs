//! Renders tables as text: the list, and one table with its lineage and its record.

use landfall_app::use_cases::table_forecast::{ExpectedLanding, Impact};
use landfall_app::use_cases::tables::{RelatedTable, Table, TableDetail, TableFailure};
use landfall_model::time::Millis;

use crate::client::output::{fields, optional, optional_time, table, time};
use crate::prediction_text::{first_names, percent};
use crate::project_folder::pluralize;

/// The limit on each part of a table's page, without `--all`.
const MAX_LINES: usize = 10;

pub fn list(tables: &[Table]) -> String {
    if tables.is_empty() {
        return "No tables were found. A task names its own under `reads` and `writes`.".to_owned();
    }
    let header = [
        "Table",
        "Owner",
        "Written by",
        "Readers",
        "Last landed",
        "Next",
        "Deadline",
        "On time",
        "",
    ];
    let rows = tables.iter().map(|own| {
        let next = own.next.as_ref();
        [
            own.id.clone(),
            optional(&own.owner),
            first_names(&own.writers, 1),
            own.readers.len().to_string(),
            optional_time(&own.last_landed_at),
            next.map(expected).unwrap_or_default(),
            next.map(|next| optional_time(&next.deadline)).unwrap_or_default(),
            next.map(chance).unwrap_or_default(),
            notes(own),
        ]
    });
    without_empty_columns(header, rows.collect())
}

pub fn detail(detail: &TableDetail, all: bool) -> String {
    let (own, limit) = (&detail.table, if all { usize::MAX } else { MAX_LINES });
    let next = |show: &dyn Fn(&ExpectedLanding) -> String| own.next.as_ref().map(show);
    let related = |tables: &[RelatedTable]| {
        first_names(&Vec::from_iter(tables.iter().map(|related| related.id.clone())), limit)
    };
    let record = match detail.slas_met + detail.slas_missed {
        0 => String::new(),
        runs => format!("on time in {} of its last {}", detail.slas_met, pluralize(runs, "run")),
    };
    let facts = fields([
        ("Table", own.name.clone()),
        ("Connection", optional(&own.connection)),
        ("Owner", optional(&own.owner)),
        ("Written by", first_names(&own.writers, limit)),
        ("Read by", first_names(&own.readers, limit)),
        ("Built from", related(&detail.upstream)),
        ("Feeds", related(&detail.downstream)),
        ("Unknown SQL", first_names(&detail.unknown_tasks, limit)),
        ("Last landed", optional_time(&own.last_landed_at)),
        ("Problem", optional(&own.failure.as_ref().map(failure))),
        ("Next", optional(&next(&expected))),
        ("Range", optional(&next(&range))),
        ("Deadline", optional(&next(&|next| optional_time(&next.deadline)))),
        ("On time", optional(&next(&chance))),
        ("Record", record),
    ]);
    let header = ["Tables", "Task", "Expected", "Deadline", "Later after", "Misses after"];
    let impact = part("If it is late", header, detail.impact.iter().map(impact_row), limit);
    let landings = detail.landings.iter().map(|landing| {
        [
            time(&landing.scheduled_at),
            format!("{}/{}", landing.workflow, landing.task),
            time(&landing.landed_at),
            optional_time(&landing.deadline),
            optional(&landing.rows),
        ]
    });
    let landings =
        part("Landings", ["Run of", "Task", "Landed", "Deadline", "Rows"], landings, limit);
    format!("{facts}{impact}{landings}")
}

fn notes(table: &Table) -> String {
    let unknown = table.lineage_unknown.then(|| "lineage partly unknown".to_owned());
    Vec::from_iter(table.failure.as_ref().map(failure).into_iter().chain(unknown)).join("; ")
}

fn failure(TableFailure { workflow, task, run, state }: &TableFailure) -> String {
    format!("{state} in run {run}: {workflow}/{task}")
}

fn impact_row(impact: &Impact) -> [String; 6] {
    let (landing, length) = (&impact.landing, |seconds| Millis::from_seconds(seconds).to_string());
    [
        first_names(&impact.tables, 2),
        format!("{}/{}", landing.workflow, landing.task),
        expected(landing),
        optional_time(&landing.deadline),
        if impact.delayed_after_s > 0.0 {
            length(impact.delayed_after_s)
        } else {
            "any delay".into()
        },
        match impact.missed_after_s {
            None => String::new(),
            Some(0.0) => "no time to spare".to_owned(),
            Some(seconds) => length(seconds),
        },
    ]
}

fn expected(landing: &ExpectedLanding) -> String {
    match &landing.end_p50 {
        _ if landing.is_stuck() => landing.state.clone(),
        None => "not expected".to_owned(),
        Some(end) if landing.guess => format!("{} (a guess)", time(end)),
        Some(end) => time(end),
    }
}

fn range(landing: &ExpectedLanding) -> String {
    let ends = landing.end_p10.as_deref().zip(landing.end_p90.as_deref());
    let condition = if landing.is_stuck() { ", if mended in the usual time" } else { "" };
    optional(&ends.map(|(low, high)| format!("{} to {}{condition}", time(low), time(high))))
}

fn chance(landing: &ExpectedLanding) -> String {
    let risk = if landing.at_risk { ", at risk" } else { "" };
    optional(&landing.on_time_probability.map(|chance| percent(chance) + risk))
}

/// A titled table after a blank line. Empty if there are no rows.
fn part<const COLUMNS: usize>(
    title: &str,
    header: [&str; COLUMNS],
    rows: impl ExactSizeIterator<Item = [String; COLUMNS]>,
    limit: usize,
) -> String {
    let more = match rows.len() {
        0 => return String::new(),
        count if count > limit => format!("\nand {} more: add --all", count - limit),
        _ => String::new(),
    };
    format!("\n\n{title}\n{}{more}", without_empty_columns(header, rows.take(limit).collect()))
}

fn without_empty_columns<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: Vec<[String; COLUMNS]>,
) -> String {
    let is_used = |&column: &usize| rows.iter().any(|row| !row[column].is_empty());
    let used: Vec<usize> = (0..COLUMNS).filter(is_used).collect();
    let cells = rows.iter().map(|row| used.iter().map(|&column| row[column].clone()));
    table(used.iter().map(|&column| header[column]), cells)
}
