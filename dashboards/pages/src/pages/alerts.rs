//! Alerts, silences, and the messages that were sent.

use landfall_alerting::{annotation, label};
use landfall_app::Result;
use landfall_app::access::Role;
use landfall_app::use_cases::alerts::{Alert, list_alerts};
use landfall_app::use_cases::deliveries::list_deliveries;
use landfall_app::use_cases::silences::{SilenceQuery, list_silences};
use landfall_web::{
    Action, Block, Field, Form, Input, Line, Link, Page, Section, Tab, Tone, spans,
};

use super::tonight::owner_field;
use crate::page_request::PageRequest;
use crate::text::{self, code, count, muted, prose, state, strong};
use crate::{clock, links};

pub fn page(request: &PageRequest, title: &str) -> Page {
    let siblings = [
        ("Alerts", "/alerts"),
        ("Incidents", "/incidents"),
        ("Silences", "/alerts/silences"),
        ("Deliveries", "/alerts/deliveries"),
    ];
    Page { siblings: request.siblings(&siblings), ..Page::new(Tab::Alerts, title) }
}

pub async fn list(request: PageRequest) -> Result<Page> {
    let query = request.filter(&["state", "owner", "table"])?;
    let (alerts, pager) = request.paged(list_alerts(&request, query, request.paging()).await?);
    let states = [("", "Firing"), ("resolved", "Resolved"), ("all", "All")];
    let states = request.filled(Field::choice("state", "State", states));
    let owners = request.project().ok().and_then(|project| owner_field(&request, &project));
    let tables = request.filled(Field::text("table", "Table"));
    let resolved = Link::new("resolved", "/alerts?state=resolved");
    let advice = match request.query("state").or(request.query("table")) {
        None => spans!["Nothing is firing. See those that were ", resolved, "."],
        Some(_) => "No alert matches. Change the filter.".into(),
    };
    let rows = alerts.iter().map(|alert| row(&request, alert));
    let table = Block::table_or(["Alert", "What is wrong", "State", "Since", ""], rows, advice);
    Ok(page(&request, "Alerts")
        .with(Section::filter([states].into_iter().chain(owners).chain([tables])))
        .with(Section::new("alerts", "Newest first").with(table).with(pager)))
}

pub fn row(request: &PageRequest, alert: &Alert) -> [Line; 5] {
    let label = |name| alert.labels.get(name).map(String::as_str);
    let annotation = |name| alert.annotations.get(name).filter(|text| !text.is_empty()).cloned();
    let (name, owner) =
        (label(label::NAME).unwrap_or_default(), label(label::OWNER).map(str::to_owned));
    let run = label(label::RUN);
    // SLA alerts identify their run by tick, and other alerts by id.
    let tick = run.and_then(clock::parse).filter(|_| name.starts_with("Sla"));
    let subject = match (label(label::WORKFLOW), label(label::TASK)) {
        (Some(workflow), Some(task)) if tick.is_some() => Some(links::sla(workflow, task, tick)),
        (Some(workflow), Some(task)) => {
            Some(links::task(workflow, task, run.and_then(|run| run.parse().ok())))
        }
        (workflow, _) => workflow.map(links::workflow),
    };
    let chance = annotation(annotation::ON_TIME_PROBABILITY).and_then(|text| text.parse().ok());
    let chance = chance.map(|chance| format!("{} likely to be on time.", text::percent(chance)));
    let incident =
        annotation(annotation::INCIDENT).and_then(|id| id.parse().ok()).map(links::incident);
    let is_firing = alert.ended_at.is_none();
    let description = match annotation(annotation::OUTCOME) {
        Some(outcome) => outcome.into(),
        None => Line::joined(
            [annotation(annotation::SUMMARY), chance, annotation(annotation::CAUSE)]
                .map(|text| text.as_deref().map(prose)),
            " ",
        )
        .below(
            annotation(annotation::REMEDY)
                .or(annotation(annotation::HANDLED_BY))
                .filter(|_| is_firing)
                .as_deref()
                .map(prose),
        )
        .below(
            annotation(annotation::TABLES_HELD_UP)
                .filter(|_| is_firing)
                .map(|tables| format!("Tables held up: {tables}")),
        ),
    };
    let badge =
        state(if is_firing { label(label::SEVERITY).unwrap_or("firing") } else { "resolved" });
    let acknowledged = alert.acknowledged.as_ref().map(|ack| {
        Line::joined([format!("Acknowledged by {}", ack.by), ack.comment.clone()], ": ")
    });
    let silenced =
        (!alert.silenced_by.is_empty()).then(|| Link::new("Silenced", "/alerts/silences"));
    let actions = (is_firing && request.can_operate(&owner)).then(|| {
        let button = if alert.acknowledged.is_some() { "Comment" } else { "Acknowledge" };
        let acknowledge =
            Form::post(path!("/api/v1/alerts/{}/acknowledge", alert.id), "Acknowledge")
                .explain("It stops the reminders and the escalation.")
                .with(Field::text("comment", "Comment"))
                .in_dialog(button, format!("Acknowledge {name}"));
        let names = match incident {
            Some(_) => &[label::OWNER, label::ROOT_CAUSE][..],
            None => &[label::NAME, label::OWNER, label::WORKFLOW, label::TASK],
        };
        let matchers = names.iter().filter_map(|name| Some(format!("{name}={}\n", label(name)?)));
        let silence = silence("Silence", matchers.collect());
        spans![acknowledge, silence]
    });
    let task = label(label::WORKFLOW).zip(label(label::TASK));
    let tables = task.map(|(workflow, task)| request.tables_of(workflow, task));
    let ended = alert.ended_at.as_ref().map(|end| spans!["to ", request.clock.format_text(end)]);
    [
        strong(name)
            .below(Line::joined([Line::from(subject), owner.into(), incident.into()], " · "))
            .below(tables),
        description,
        Line::from(badge).below(acknowledged).below(silenced),
        request.clock.format_text(&alert.started_at).below(ended),
        actions.into(),
    ]
}

fn silence(button: &'static str, matchers: String) -> Action {
    let hint = "One on each line, such as workflow=orders, table=ods.orders or task=~load.*";
    let matchers = Field::new("matchers", "Conditions", Input::Lines).value(matchers.trim_end());
    Form::post("/api/v1/silences", "Silence")
        .explain("Alerts that match every condition send no messages.")
        .with(matchers.hint(hint).required())
        .with(Field::text("duration", "For").value("2h").required())
        .with(Field::text("comment", "Comment"))
        .in_dialog(button, "Silence alerts")
}

pub async fn silences(request: PageRequest) -> Result<Page> {
    let query = SilenceQuery { all: Some(true) };
    let (silences, pager) = request.paged(list_silences(&request, query, request.paging()).await?);
    let can_operate = request.roles().any(|role| matches!(role, Role::Operator(_) | Role::Admin));
    let rows = silences.into_iter().map(|silence| {
        let end = Form::delete(path!("/api/v1/silences/{}", silence.id), "End it now");
        [
            Line::joined(silence.matchers.iter().map(code), " ").below(silence.comment),
            Line::from(state(&silence.state)).below(
                (silence.state != "ended")
                    .then(|| format!("Matches {}", count(silence.matches, "firing alert"))),
            ),
            request.clock.format_text(&silence.starts_at),
            request.clock.format_text(&silence.ends_at),
            silence.created_by.into(),
            (can_operate && silence.state != "ended")
                .then(|| end.in_dialog("End", format!("End silence {}", silence.id)))
                .into(),
        ]
    });
    let advice =
        "No silences. Before planned work, an operator can silence the alerts that it will cause.";
    let table = Block::table_or(["Conditions", "State", "From", "Until", "By", ""], rows, advice);
    let actions = can_operate.then(|| silence("New silence", String::new()).primary()).into();
    Ok(Page { actions, ..page(&request, "Silences") }
        .with(Section::new("silences", "Newest first").with(table).with(pager)))
}

pub async fn deliveries(request: PageRequest) -> Result<Page> {
    let query = request.filter(&["status"])?;
    let (deliveries, pager) =
        request.paged(list_deliveries(&request, query, request.paging()).await?);
    let rows = deliveries.into_iter().map(|delivery| {
        let badge = match &*delivery.status {
            "pending" if delivery.error.is_some() => Tone::Warning.badge("Retrying"),
            status => state(status),
        };
        let alerts = (!delivery.alerts.is_empty())
            .then(|| muted(format!(", {}", count(delivery.alerts.len(), "alert"))));
        [
            Line::from(delivery.to)
                .below(delivery.meant_for.map(|name| format!("meant for {name}"))),
            delivery.channel.into(),
            spans![text::capitalize(&delivery.reason), alerts],
            Line::from(badge).below(delivery.error),
            delivery.tries.to_string().into(),
            request.clock.format_text(&delivery.created_at),
        ]
    });
    let states = [("", "Any"), ("sent", "Sent"), ("pending", "Pending"), ("failed", "Failed")];
    let advice = prose(
        "No message matches. Messages go to the `owners` and the `alerting` receivers in \
         landfall.yaml.",
    );
    let table = Block::table_or(["To", "Channel", "About", "State", "Tries", "Made"], rows, advice);
    Ok(page(&request, "Deliveries")
        .with(Section::filter([request.filled(Field::choice("status", "State", states))]))
        .with(Section::new("deliveries", "Newest first").with(table).with(pager)))
}
