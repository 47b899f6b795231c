//! The list of incidents, and one incident: its cause, what people did, and what it held up.

use landfall_alerting::{Language, annotation};
use landfall_app::records::RunKey;
use landfall_app::use_cases::alerts::{AlertQuery, list_alerts};
use landfall_app::use_cases::incidents::{HeldUp, Incident, get_incident, list_incidents};
use landfall_app::{MAX_PAGE_SIZE, Paging, Result};
use landfall_rules::RootCause;
use landfall_web::{
    Badge, Block, Field, Line, Link, Page, Section, Tab, Tile, Tone, language, spans,
};

use super::alerts;
use super::tonight::owner_field;
use crate::page_request::{PageRequest, ROWS};
use crate::parts::{operations, sla_card};
use crate::text::{self, margin, muted, prose};
use crate::{clock, links};

pub async fn list(request: PageRequest) -> Result<Page> {
    let query = request.filter(&["open", "owner", "search"])?;
    let (incidents, pager) =
        request.paged(list_incidents(&request, query, request.paging()).await?);
    let rows = incidents.iter().map(|incident| {
        let misses = (incident.misses > 0).then(|| t!("{misses} missed", misses = incident.misses));
        [
            links::incident(incident.id).into(),
            state(incident).into(),
            cause(incident),
            incident.owner.clone().into(),
            Line::from(count!("SLA", incident.slas)).below(misses),
            request.clock.format_text(&incident.began_at),
        ]
    });
    let states = [("", t!("Any")), ("true", t!("Not closed")), ("false", t!("Closed"))];
    let states = request.filled(Field::choice("open", t!("State"), states));
    let owners = request.project().ok().and_then(|project| owner_field(&request, &project));
    let search = request.filled(Field::text("search", t!("Workflow or task")));
    let advice = t!("No incident matches. One begins when a task fails, or an SLA is at risk.");
    let table = Block::table_or(
        [t!("Incident"), t!("State"), t!("Cause"), t!("Owner"), t!("Held up"), t!("Began")],
        rows,
        advice,
    );
    Ok(alerts::page(&request, t!("Incidents"))
        .with(Section::filter([search, states].into_iter().chain(owners)))
        .with(Section::new("incidents", t!("Newest first")).with(table).with(pager)))
}

pub async fn show(request: PageRequest) -> Result<Page> {
    let detail = get_incident(&request, request.id()?).await?;
    let incident = &detail.incident;
    let root = RootCause {
        root: incident.root.clone(),
        run: incident.run.map(RunKey),
        ..RootCause::default()
    };
    let mut page = Page::new(Tab::Alerts, t!("Incident {id}", id = incident.id));
    page.trail = vec![Link::new(t!("Incidents"), "/incidents")];
    page.state = Some(state(incident));
    page.subtitle = Line::joined(
        [Line::from(sla_card::root_link(&root)), incident.owner.clone().into()],
        " · ",
    );
    let is_rerun_needed = matches!(&*incident.kind, "failed" | "cancelled")
        && incident.mended_at.is_none()
        && incident.mended_by.is_none()
        && request.can_operate(&incident.owner);
    let failed = root.task().zip(incident.run);
    let failed = failed
        .filter(|((workflow, _), _)| is_rerun_needed && request.source_of(workflow).is_none());
    page.actions = failed
        .map(|((_, task), run)| operations::clear_dialog(run, Some(task), &incident.root).primary())
        .into();

    let cause = Block::notice(state(incident).tone, t!("Cause"), cause(incident));
    let comments = incident.comments.iter().map(|comment| Block::Text(comment.as_str().into()));
    let text =
        Block::preformatted(localized(&detail.post_mortem, &detail.post_mortem_zh).to_owned());
    Ok(page
        .with(Section::new("summary", "").with(cause).with(steps(&request, incident)))
        .with(firing(&request, incident).await?)
        .with(held_up(&request, &detail.held_up))
        .with(Section::new("comments", t!("Comments")).with_all(comments).non_empty())
        .with(
            Section::new("post-mortem", t!("For a post-mortem"))
                .note(t!("Markdown, to copy"))
                .with(text),
        ))
}

pub fn cause(incident: &Incident) -> Line {
    prose(&text::with_full_stop(localized(&incident.cause, &incident.cause_zh)))
}

fn localized<'a>(english: &'a str, chinese: &'a str) -> &'a str {
    if language() == Language::Chinese { chinese } else { english }
}

fn state(incident: &Incident) -> Badge {
    match &*incident.state {
        "open" => Tone::Bad.badge(t!("Open")),
        "mended" => Tone::Warning.badge(t!("Mended, still to land")),
        _ => Tone::Off.badge(t!("Closed")),
    }
}

fn steps(request: &PageRequest, incident: &Incident) -> Block {
    let missing = if incident.state == "closed" { t!("No") } else { t!("Not yet") };
    let step = |name, at: &Option<String>, by: &Option<String>| {
        let value = at.as_deref().map_or(missing.into(), |at| request.clock.format_text(at));
        let by = by.as_ref().map(|name| match at {
            Some(_) => t!("by {name}", name),
            None => t!("cleared by {name}", name),
        });
        Tile::new(name, value, by)
    };
    Block::Tiles(vec![
        Tile::new(t!("Began"), request.clock.format_text(&incident.began_at), ""),
        step(t!("Told"), &incident.told_at, &None),
        step(t!("Acknowledged"), &incident.acknowledged_at, &incident.acknowledged_by),
        step(t!("Mended"), &incident.mended_at, &incident.mended_by),
        step(t!("Landed"), &incident.landed_at, &None),
    ])
}

/// Lists the incident's firing alerts, with their remedies and buttons.
async fn firing(request: &PageRequest, incident: &Incident) -> Result<Option<Section>> {
    if incident.state == "closed" {
        return Ok(None);
    }
    let mut all =
        list_alerts(request, AlertQuery::default(), Paging::first(MAX_PAGE_SIZE)).await?.items;
    all.retain(|alert| {
        alert.annotations.get(annotation::INCIDENT) == Some(&incident.id.to_string())
    });
    all.sort_by_key(|alert| {
        let has = |name| alert.annotations.contains_key(name);
        (!has(annotation::HOLDS_UP), !has(annotation::RERUN), !has(annotation::DEADLINE))
    });
    let (shown, pager) = request.slice("alerts", &all, 10);
    let rows = shown.iter().map(|alert| alerts::row(request, alert));
    let table =
        Block::table([t!("Alert"), t!("What is wrong"), t!("State"), t!("Since"), ""], rows);
    Ok(table.map(|table| Section::new("alerts", t!("Firing alerts")).with(table).with(pager)))
}

fn held_up(request: &PageRequest, all: &[HeldUp]) -> Section {
    let (shown, pager) = request.slice("tasks", all, ROWS);
    let rows = shown.iter().map(|row| {
        let time = |text: &Option<String>| text.as_deref().and_then(clock::parse);
        let (deadline, landed_at) = (time(&row.deadline), time(&row.landed_at));
        let name = match deadline {
            Some(_) => links::sla(&row.workflow, &row.task, clock::parse(&row.scheduled_at)),
            None => links::task(&row.workflow, &row.task, row.run),
        };
        let settled =
            deadline.filter(|&deadline| landed_at.is_some() || deadline < request.clock.now);
        let is_missed = settled.is_some_and(|deadline| landed_at.is_none_or(|at| at > deadline));
        let outcome = spans![
            settled.map(|deadline| text::outcome(landed_at, deadline)),
            landed_at.zip(deadline).map(|(at, deadline)| format!(" {}", margin(at, deadline)))
        ];
        [
            Line::from(name).below(request.tables_of(&row.workflow, &row.task)),
            row.owner.clone().into(),
            request.clock.format_optional(&row.deadline),
            request.clock.format_optional(&row.warned_at),
            request.clock.format_optional(&row.landed_at),
            outcome
                .below((is_missed && !row.is_cause).then(|| muted(t!("with another main cause")))),
        ]
    });
    let headings =
        [t!("Task"), t!("Owner"), t!("Deadline"), t!("Warned"), t!("Landed"), t!("Outcome")];
    let table = Block::table_or(headings, rows, t!("It held up no other task, and no SLA."));
    Section::new("held-up", t!("What it held up")).with(table).with(pager)
}
