//! Alerts, silences, and the messages that were sent.

use std::sync::Arc;

use landfall_alerting::{annotation, label};
use landfall_api::access::Role;
use landfall_api::routes::alerts::Alert;
use landfall_api::routes::deliveries::Delivery;
use landfall_api::routes::silences::Silence;
use landfall_web::{
    Action, Block, Field, Filter, Form, Input, Line, Link, Page, Section, Tab, Table, Tone, spans,
};

use super::tonight::owner_field;
use crate::page_request::{PageRequest, Result};
use crate::text::{self, code, count, muted, prose, state, strong};
use crate::{clock, links};

fn page(request: &PageRequest, title: &str) -> Page {
    let siblings = [
        ("Alerts", "/alerts"),
        ("Silences", "/alerts/silences"),
        ("Deliveries", "/alerts/deliveries"),
    ];
    Page { siblings: request.siblings(&siblings), ..Page::new(Tab::Alerts, title) }
}

fn choice(
    request: &PageRequest,
    name: &'static str,
    label: &'static str,
    options: &[(&str, &str)],
) -> Field {
    Field::choice(name, label, options.iter().copied()).value(request.query(name).unwrap_or(""))
}

pub async fn list(request: Arc<PageRequest>) -> Result<Page> {
    let (alerts, pager) = request.list::<Alert>("alerts", &["state", "owner"]).await?;
    let states = choice(
        &request,
        "state",
        "State",
        &[("", "Firing"), ("resolved", "Resolved"), ("all", "All")],
    );
    let owners = request.project().ok().and_then(|project| owner_field(&request, &project));
    let advice = match request.query("state") {
        None => spans![
            "Nothing is firing. See those that were ",
            Link::new("resolved", "/alerts?state=resolved"),
            "."
        ],
        Some(_) => "No alert matches. Change the filter.".into(),
    };
    let rows = alerts.iter().map(|alert| row(&request, alert));
    let table = Table::or(["Alert", "What is wrong", "State", "Since", ""], rows, advice);
    Ok(page(&request, "Alerts")
        .with(
            Section::new("filter", "")
                .with(Block::Filter(Filter([states].into_iter().chain(owners).collect()))),
        )
        .with(Section::new("alerts", "Newest first").with(table).with(pager)))
}

fn row(request: &PageRequest, alert: &Alert) -> [Line; 5] {
    let label = |name| alert.labels.get(name).map(String::as_str);
    let annotation_text =
        |name| alert.annotations.get(name).filter(|text| !text.is_empty()).cloned();
    let (name, owner) =
        (label(label::NAME).unwrap_or_default(), label(label::OWNER).map(str::to_owned));
    let subject = match (label(label::WORKFLOW), label(label::TASK)) {
        (Some(workflow), Some(task))
            if name.starts_with("Sla") && label(label::RUN).and_then(clock::parse).is_some() =>
        {
            Some(links::sla(workflow, task, label(label::RUN).and_then(clock::parse)))
        }
        (Some(workflow), Some(task)) => {
            Some(links::task(workflow, task, label(label::RUN).and_then(|run| run.parse().ok())))
        }
        (workflow, _) => workflow.map(links::workflow),
    };
    let chance =
        annotation_text(annotation::ON_TIME_PROBABILITY).and_then(|text| text.parse().ok());
    let chance = chance.map(|chance| format!("{} likely to be on time.", text::percent(chance)));
    let is_firing = alert.ended_at.is_none();
    let description = match annotation_text(annotation::OUTCOME) {
        Some(outcome) => outcome.into(),
        None => Line::joined(
            [annotation_text(annotation::SUMMARY), chance, annotation_text(annotation::CAUSE)]
                .map(|text| text.as_deref().map(prose)),
            " ",
        )
        .below(annotation_text(annotation::REMEDY).filter(|_| is_firing).as_deref().map(prose)),
    };
    let badge =
        state(if is_firing { label(label::SEVERITY).unwrap_or("firing") } else { "resolved" });
    let acknowledged = alert.acknowledged.as_ref().map(|ack| {
        Line::joined([format!("Acknowledged by {}", ack.by), ack.comment.clone()], ": ")
    });
    let silenced =
        (!alert.silenced_by.is_empty()).then(|| Link::new("Silenced", "/alerts/silences"));
    let actions = (is_firing && request.can_operate(&owner)).then(|| {
        let acknowledge =
            (Form::post(path!("/api/v1/alerts/{}/acknowledge", alert.id), "Acknowledge"))
                .with_explanation("It stops the reminders and the escalation.")
                .with(Field::new("comment", "Comment", Input::Text))
                .in_dialog("Acknowledge", format!("Acknowledge {name}"));
        let names = [label::NAME, label::OWNER, label::WORKFLOW, label::TASK];
        let matchers = names.iter().filter_map(|name| Some(format!("{name}={}\n", label(name)?)));
        spans![
            alert.acknowledged.is_none().then_some(acknowledge),
            silence("Silence", matchers.collect())
        ]
    });
    [
        strong(name).below(Line::joined([Line::from(subject), owner.into()], " · ")),
        description,
        Line::from(badge).below(acknowledged).below(silenced),
        request.clock.format_text(&alert.started_at).below(
            alert.ended_at.as_ref().map(|end| spans!["to ", request.clock.format_text(end)]),
        ),
        actions.into(),
    ]
}

fn silence(button: &'static str, matchers: String) -> Action {
    let hint = "One on each line, such as workflow=orders or task=~load.*";
    (Form::post("/api/v1/silences", "Silence")
        .with_explanation("No message is sent of an alert that meets every condition."))
    .with(
        Field::new("matchers", "Conditions", Input::Lines)
            .value(matchers.trim_end())
            .hint(hint)
            .required(),
    )
    .with(Field::new("duration", "For", Input::Text).value("2h").required())
    .with(Field::new("comment", "Comment", Input::Text))
    .in_dialog(button, "Silence alerts")
}

pub async fn silences(request: Arc<PageRequest>) -> Result<Page> {
    let (silences, pager) = request.list::<Silence>("silences?all=true", &[]).await?;
    let can_operate = request.roles().any(|role| matches!(role, Role::Operator(_) | Role::Admin));
    let rows = silences.into_iter().map(|silence| {
        let end = Form::new("DELETE", path!("/api/v1/silences/{}", silence.id), "End it now");
        [
            Line::joined(silence.matchers.iter().map(code), " ").below(silence.comment),
            state(&silence.state).into(),
            request.clock.format_text(&silence.starts_at),
            request.clock.format_text(&silence.ends_at),
            silence.created_by.into(),
            (can_operate && silence.state != "ended")
                .then(|| end.in_dialog("End", format!("End silence {}", silence.id)))
                .into(),
        ]
    });
    let advice = "There are none. Before planned work, an operator can silence the alerts that it will cause.";
    let table = Table::or(["Conditions", "State", "From", "Until", "By", ""], rows, advice);
    let actions = can_operate.then(|| silence("New silence", String::new()).primary()).into();
    Ok(Page { actions, ..page(&request, "Silences") }
        .with(Section::new("silences", "Newest first").with(table).with(pager)))
}

pub async fn deliveries(request: Arc<PageRequest>) -> Result<Page> {
    let (deliveries, pager) = request.list::<Delivery>("deliveries", &["status"]).await?;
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
    let advice = spans![
        "No message matches. Messages go to the ",
        code("owners"),
        " and the ",
        code("alerting"),
        " receivers in landfall.yaml."
    ];
    let table = Table::or(["To", "Channel", "About", "State", "Tries", "Made"], rows, advice);
    Ok(page(&request, "Deliveries")
        .with(
            Section::new("filter", "")
                .with(Block::Filter(Filter(vec![choice(&request, "status", "State", &states)]))),
        )
        .with(Section::new("deliveries", "Newest first").with(table).with(pager)))
}
