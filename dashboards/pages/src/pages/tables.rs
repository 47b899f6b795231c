//! The list of tables, each with its last and its next landing.

use landfall_app::Result;
use landfall_app::use_cases::tables::{Table, list_tables};
use landfall_scheduler::table_graph::TableGraph;
use landfall_web::{Block, Field, Line, Page, Section, Tab, Tone};

use super::tonight::owner_field;
use crate::links;
use crate::page_request::PageRequest;
use crate::parts::landing;
use crate::text::{muted, prose, truncated_list};

pub async fn list(request: PageRequest) -> Result<Page> {
    let (project, query) =
        (request.project()?, request.filter(&["search", "owner", "in_trouble"])?);
    let (tables, pager) = request.paged(list_tables(&request, query, request.paging()).await?);
    let advice = match project.tables().tables() {
        [] => {
            prose(t!("No task reads or writes a known table. Give a task `writes: [ods.orders]`."))
        }
        _ => t!("No table matches. Change or clear the filter.").into(),
    };
    let headings = [
        t!("Table"),
        t!("State"),
        t!("Next landing"),
        t!("Deadline"),
        t!("Last landed"),
        t!("Owner"),
    ];
    let rows = tables.into_iter().map(|table| row(&request, table));
    let search = request.filled(Field::text("search", t!("Table or its writer")));
    let states = [("", t!("Any")), ("true", t!("In trouble"))];
    let states = request.filled(Field::choice("in_trouble", t!("State"), states));
    let list = Section::new("tables", t!("By name"))
        .note(t!("{tables} in all", tables = count!("table", project.tables().tables().len())));
    Ok(Page::new(Tab::Tables, t!("Tables"))
        .with(Section::filter([search, states].into_iter().chain(owner_field(&request, &project))))
        .with(unknown_notice(project.tables()))
        .with(list.with(Block::table_or(headings, rows, advice)).with(pager)))
}

fn row(request: &PageRequest, table: Table) -> [Line; 6] {
    let (clock, next) = (&request.clock, table.next.as_ref());
    let writers = table.writers.iter().map(|name| {
        let (workflow, task) = name.split_once('/').unwrap_or_default();
        links::task(workflow, task, None)
    });
    let writers = match table.writers.len() {
        0 => muted(t!("No task writes it")),
        _ => t_line!("by {list}", list = truncated_list(writers, 1)),
    };
    let readers = (!table.readers.is_empty()).then(|| count!("reader", table.readers.len()));
    let unknown = table.lineage_unknown.then_some(t!("lineage partly unknown"));
    let chance = next.and_then(landing::chance).map(|chance| t!("{chance} on time", chance));
    [
        Line::from(links::table(&table.id))
            .below(Line::joined([writers, readers.into(), unknown.into()], " · ")),
        landing::table_state(&table).into(),
        next.map(|next| landing::expected(clock, next).below(landing::range(clock, next))).into(),
        Line::from(next.map(|next| landing::deadline(clock, next))).below(chance),
        clock.format_optional(&table.last_landed_at),
        table.owner.into(),
    ]
}

pub fn unknown_notice(graph: &TableGraph) -> Option<Section> {
    let tasks = graph.unknown().iter();
    let tasks = tasks.map(|task| links::task(&task.workflow.name, &task.name, None));
    let detail = t_line!(
        "Some SQL was not understood, so tables and edges may be missing: {list}",
        list = truncated_list(tasks, 5)
    );
    let notice = Block::notice(Tone::Idle, t!("Lineage is partly unknown"), detail);
    (!graph.unknown().is_empty()).then(|| Section::new("unknown", "").with(notice))
}
