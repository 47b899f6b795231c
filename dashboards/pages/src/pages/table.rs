//! One table: its next landing, its lineage, what is late if it is late, and its record.

use landfall_app::Result;
use landfall_app::use_cases::forecast::latest_forecast;
use landfall_app::use_cases::history::landings_of;
use landfall_app::use_cases::table_forecast::ExpectedLanding;
use landfall_app::use_cases::tables::{RelatedTable, TableDetail, get_table};
use landfall_model::time::Millis;
use landfall_scheduler::table_graph::{TableNode, TaskRef};
use landfall_web::{Block, Line, Link, Page, Section, Span, Tab, Tile, Tone, spans};

use super::tables::unknown_notice;
use crate::clock::parse;
use crate::links;
use crate::page_request::PageRequest;
use crate::parts::{graph, history_charts, landing, lineage_graph, operations, simulations};
use crate::text::{self, margin, muted, observed, seconds, truncated_list};

const ROWS: usize = 10;
const CHARTED_RUNS: u32 = 60;

pub async fn show(request: PageRequest) -> Result<Page> {
    let project = request.project()?;
    let node = project.tables().find(request.segment("table"))?;
    let detail = get_table(&request, request.segment("table").to_owned()).await?;
    let next = detail.table.next.as_ref();

    let mut page = Page::new(Tab::Tables, &node.table.name);
    page.trail = vec![Link::new(t!("Tables"), "/tables")];
    page.state = landing::table_state(&detail.table);
    let source = node.last_writer().and_then(|writer| request.source_of(&writer.workflow.name));
    let connection = node.table.connection.as_ref().map(|name| t!("on {name}", name));
    let about =
        [source.as_deref().map(observed).into(), connection.into(), Line::from(node.owner())];
    page.subtitle = Line::joined(about, " · ");
    page.actions = next.map(|next| actions(&request, node, next)).into();

    let (steps, choices) = graph::steps(&request)?;
    let (lineage, left_out) = lineage_graph::around(&request, project.tables(), node, steps);
    let [explanation, what_if] =
        next.and_then(|next| questions(&request, &detail, next)).unwrap_or_default();
    Ok(page
        .with(summary(&request, &detail))
        .with(unknown_notice(project.tables()))
        .with(Section::new("graph", t!("Lineage")).note(choices).with(Block::Graph(lineage)))
        .with(left_out)
        .with(impact(&request, &detail))
        .with(explanation)
        .with(what_if)
        .with(record(&request, node, &detail).await?)
        .with(tasks(
            &request,
            ("writers", t!("Written by")),
            &node.writers,
            t!("No task writes it."),
        ))
        .with(tasks(&request, ("readers", t!("Read by")), &node.readers, t!("No task reads it.")))
        .with(related(&request, ("upstream", t!("Built from")), &detail.upstream))
        .with(related(&request, ("downstream", t!("Feeds")), &detail.downstream)))
}

fn actions(request: &PageRequest, node: &TableNode, next: &ExpectedLanding) -> Line {
    let ExpectedLanding { workflow, task, .. } = next;
    let writer = node.writers.iter().find(|writer| writer.names() == (&**workflow, &**task));
    let is_boostable = writer.is_some_and(|writer| {
        writer.workflow.observed.is_none()
            && (request.can_operate(&writer.owner) || request.can_operate(&writer.workflow.owner))
    });
    let button = |text, link: Link| Span::Button(Link::new(text, link.href));
    spans![
        button(t!("Open the task"), links::task(workflow, task, next.run)),
        next.deadline.is_some().then(|| button(t!("Its SLA"), sla_link(next))),
        is_boostable.then(|| operations::boost(workflow, task))
    ]
}

fn sla_link(landing: &ExpectedLanding) -> Link {
    links::sla(&landing.workflow, &landing.task, parse(&landing.scheduled_at))
}

fn summary(request: &PageRequest, TableDetail { table, .. }: &TableDetail) -> Section {
    let (clock, section) = (&request.clock, Section::new("summary", ""));
    if table.writers.is_empty() {
        let detail = t!("Landfall cannot tell when it lands, and no task waits for it.");
        return section.with(Block::notice(Tone::Off, t!("No task writes it"), detail));
    }
    let section = section.with(table.failure.as_ref().map(|failure| {
        let task = links::task(&failure.workflow, &failure.task, Some(failure.run));
        let detail = t_line!(
            "{state} {task} in {run}",
            state = text::state(&failure.state),
            task,
            run = links::run(failure.run)
        );
        Block::notice(Tone::Bad, t!("A run has not written it"), detail)
    }));
    let mut tiles = vec![match table.last_landed_at.as_deref().and_then(parse) {
        Some(at) => {
            let age = Millis::seconds((clock.now - at).0.max(0) / 1000);
            Tile::new(t!("Last landed"), clock.time(at), t!("{age} ago", age = text::duration(age)))
        }
        None => Tile::new(t!("Last landed"), t!("Never"), ""),
    }];
    let Some(next) = &table.next else {
        tiles.push(Tile::new(t!("Next landing"), t!("None"), t!("No writer is due within a day")));
        return section.with(Block::Tiles(tiles));
    };
    let range = match landing::range(clock, next) {
        range if !range.is_empty() => t_line!("80%: {range}", range),
        _ if next.guess && !next.is_stuck() => {
            t!("A task that it needs has never succeeded").into()
        }
        _ => t!("unless someone acts").into(),
    };
    tiles.push(Tile::new(t!("Next landing"), landing::expected(clock, next), range));
    if let Some(chance) = landing::chance(next) {
        let ends = [&next.end_p50, &next.deadline].map(|time| parse(time.as_ref()?));
        let spare = ends[0].zip(ends[1]).filter(|_| !next.guess);
        let spare = spare
            .map(|(end, deadline)| t!("{margin} at the likeliest", margin = margin(end, deadline)));
        tiles.push(Tile::new(t!("Deadline"), landing::deadline(clock, next), spare));
        tiles.push(Tile::new(t!("On time"), chance, ""));
    }
    section.with(Block::Tiles(tiles))
}

fn impact(request: &PageRequest, detail: &TableDetail) -> Option<Section> {
    let (clock, (shown, pager)) = (&request.clock, request.slice("impact", &detail.impact, ROWS));
    let rows = shown.iter().map(|impact| {
        let own = &impact.landing;
        let task = match own.deadline {
            Some(_) => sla_link(own),
            None => links::task(&own.workflow, &own.task, own.run),
        };
        let length = |length| {
            format!("{}{}", if own.guess { t!("at a guess, ") } else { "" }, seconds(length))
        };
        [
            match truncated_list(impact.tables.iter().map(|id| links::table(id)), 3) {
                tables if tables.is_empty() => task.into(),
                tables => tables.below(task),
            },
            match impact.missed_after_s {
                Some(0.0) if !own.guess => Tone::Bad.badge(t!("No time to spare")).into(),
                missed_after => missed_after.map(length).into(),
            },
            match impact.delayed_after_s {
                0.0 => muted(t!("any delay")),
                delayed_after => length(delayed_after).into(),
            },
            landing::expected(clock, own),
            landing::deadline(clock, own),
            impact.owner.clone().into(),
        ]
    });
    let headings = [
        t!("Table or task"),
        t!("Misses after"),
        t!("Later after"),
        t!("Expected"),
        t!("Deadline"),
        t!("Owner"),
    ];
    let otherwise = match detail.table.next {
        Some(_) => t!("No table or SLA waits for its next landing."),
        None => t!("This appears once its next landing is forecast."),
    };
    let section = Section::new("impact", t!("What is late if this is late"))
        .note(t!("How much later than expected it may land"))
        .with(Block::table_or(headings, rows, otherwise));
    (!detail.table.writers.is_empty()).then(|| section.with(pager))
}

/// The explanation of the next landing, and the what-if form.
fn questions(
    request: &PageRequest,
    detail: &TableDetail,
    next: &ExpectedLanding,
) -> Option<[Option<Section>; 2]> {
    let about = path!("{}/{}?tick={}", next.workflow, next.task, parse(&next.scheduled_at)?.0);
    let live = latest_forecast(request)?;
    let ids = [&detail.table.id].into_iter().chain(detail.upstream.iter().map(|table| &table.id));
    let subjects = ids.take(100).map(|id| {
        let is_workflow = live.snapshot.project.definitions.workflows.contains_key(id);
        if is_workflow { format!("table:{id}") } else { id.clone() }
    });
    let what_if =
        simulations::what_if_form(format!("/previews/what-if/{about}"), subjects.collect());
    let size = live.snapshot.graph.plan().instance_count();
    Some([next.at_risk.then(|| simulations::explanation(&about, size)), Some(what_if)])
}

async fn record(
    request: &PageRequest,
    node: &TableNode,
    detail: &TableDetail,
) -> Result<Option<Section>> {
    let Some(writer) = node.last_writer() else { return Ok(None) };
    let (clock, (shown, pager)) =
        (&request.clock, request.slice("landings", &detail.landings, ROWS));
    let rows = shown.iter().filter_map(|landing| {
        let (tick, at) = (parse(&landing.scheduled_at)?, parse(&landing.landed_at)?);
        let deadline = landing.deadline.as_deref().and_then(parse);
        let task = links::task(&landing.workflow, &landing.task, landing.run);
        Some([
            clock.within(tick, at - tick).into(),
            clock.within(at, at - tick).into(),
            deadline.map(|due| spans![text::outcome(Some(at), due), " ", margin(at, due)]).into(),
            landing.rows.map(|rows| rows.to_string()).into(),
            task.into(),
        ])
    });
    let landings = landings_of(request, &writer.workflow.name, &writer.name, CHARTED_RUNS).await?;
    let allowed = landings.iter().find_map(|own| Some((own.deadline? - own.scheduled_at).0 as f64));
    let chart = (landings.len() > 1).then(|| history_charts::landings(clock, &landings, allowed));
    let runs = detail.slas_met + detail.slas_missed;
    let note = t!(
        "On time in {on_time} of its last {runs}",
        on_time = detail.slas_met,
        runs = count!("run", runs)
    );
    let headings = [t!("Run of"), t!("Landed"), t!("Outcome"), t!("Rows"), t!("Task")];
    let section =
        Section::new("record", t!("Its record")).note((runs > 0).then_some(note)).with(chart);
    Ok(Some(
        section.with(Block::table_or(headings, rows, t!("It has not landed yet."))).with(pager),
    ))
}

fn tasks(
    request: &PageRequest,
    (id, title): (&str, &str),
    all: &[TaskRef],
    otherwise: &str,
) -> Section {
    let (shown, pager) = request.slice(id, all, ROWS);
    let rows = shown.iter().map(|task| {
        let unknown = task.lineage.is_unknown.then_some(t!("Some of its SQL was not understood"));
        let name = Line::from(links::task(&task.workflow.name, &task.name, None));
        [name.below(unknown), task.owner.clone().into()]
    });
    Section::new(id, title)
        .half()
        .with(Block::table_or([t!("Task"), t!("Owner")], rows, otherwise))
        .with(pager)
}

/// Lists the whole lineage in one direction, since the graph omits some of it.
fn related(request: &PageRequest, (id, title): (&str, &str), all: &[RelatedTable]) -> Section {
    let (shown, pager) = request.slice(id, all, ROWS);
    let rows =
        shown.iter().map(|table| [links::table(&table.id).into(), table.steps.to_string().into()]);
    let table = Block::table_or([t!("Table"), t!("Steps")], rows, t!("No known table."));
    Section::new(id, title).half().with(table).with(pager)
}
