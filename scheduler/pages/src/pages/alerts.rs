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
use crate::visit::{Result, Visit};
use crate::words::{self, code, count, muted, prose, state, strong};
use crate::{address, clock};

fn page(visit: &Visit, title: &str) -> Page {
    let siblings = [
        ("Alerts", "/alerts"),
        ("Silences", "/alerts/silences"),
        ("Deliveries", "/alerts/deliveries"),
    ];
    Page { siblings: visit.siblings(&siblings), ..Page::new(Tab::Alerts, title) }
}

fn choice(
    visit: &Visit,
    name: &'static str,
    label: &'static str,
    options: &[(&str, &str)],
) -> Field {
    Field::choice(name, label, options.iter().copied()).value(visit.query(name).unwrap_or(""))
}

pub async fn list(visit: Arc<Visit>) -> Result<Page> {
    let (alerts, pager) = visit.list::<Alert>("alerts", &["state", "owner"]).await?;
    let states = choice(
        &visit,
        "state",
        "State",
        &[("", "Firing"), ("resolved", "Resolved"), ("all", "All")],
    );
    let owners = visit.project().ok().and_then(|project| owner_field(&visit, &project));
    let advice = match visit.query("state") {
        None => spans![
            "Nothing is firing. See those that were ",
            Link::new("resolved", "/alerts?state=resolved"),
            "."
        ],
        Some(_) => "No alert matches. Change the filter.".into(),
    };
    let rows = alerts.iter().map(|alert| row(&visit, alert));
    let table = Table::or(["Alert", "What is wrong", "State", "Since", ""], rows, advice);
    Ok(page(&visit, "Alerts")
        .with(
            Section::new("filter", "")
                .with(Block::Filter(Filter([states].into_iter().chain(owners).collect()))),
        )
        .with(Section::new("alerts", "Newest first").with(table).with(pager)))
}

fn row(visit: &Visit, alert: &Alert) -> [Line; 5] {
    let label = |name| alert.labels.get(name).map(String::as_str);
    let said = |name| alert.annotations.get(name).filter(|text| !text.is_empty()).cloned();
    let (name, owner) =
        (label(label::NAME).unwrap_or_default(), label(label::OWNER).map(str::to_owned));
    let subject = match (label(label::WORKFLOW), label(label::TASK)) {
        (Some(workflow), Some(task))
            if name.starts_with("Sla") && label(label::RUN).and_then(clock::parse).is_some() =>
        {
            Some(address::sla(workflow, task, label(label::RUN).and_then(clock::parse)))
        }
        (Some(workflow), Some(task)) => {
            Some(address::task(workflow, task, label(label::RUN).and_then(|run| run.parse().ok())))
        }
        (workflow, _) => workflow.map(address::workflow),
    };
    let chance = said(annotation::ON_TIME_PROBABILITY).and_then(|it| it.parse().ok());
    let chance = chance.map(|chance| format!("{} likely to be on time.", words::percent(chance)));
    let is_firing = alert.ended_at.is_none();
    let account = match said(annotation::OUTCOME) {
        Some(outcome) => outcome.into(),
        None => Line::joined(
            [said(annotation::SUMMARY), chance, said(annotation::CAUSE)]
                .map(|it| it.as_deref().map(prose)),
            " ",
        )
        .below(said(annotation::REMEDY).filter(|_| is_firing).as_deref().map(prose)),
    };
    let standing =
        state(if is_firing { label(label::SEVERITY).unwrap_or("firing") } else { "resolved" });
    let acknowledged = alert
        .acknowledged
        .as_ref()
        .map(|it| Line::joined([format!("Acknowledged by {}", it.by), it.comment.clone()], ": "));
    let silenced =
        (!alert.silenced_by.is_empty()).then(|| Link::new("Silenced", "/alerts/silences"));
    let actions = (is_firing && visit.operates(&owner)).then(|| {
        let acknowledge =
            (Form::post(path!("/api/v1/alerts/{}/acknowledge", alert.id), "Acknowledge"))
                .explained("It stops the reminders and the escalation.")
                .with(Field::new("comment", "Comment", Input::Text))
                .behind("Acknowledge", format!("Acknowledge {name}"));
        let names = [label::NAME, label::OWNER, label::WORKFLOW, label::TASK];
        let matchers = names.iter().filter_map(|name| Some(format!("{name}={}\n", label(name)?)));
        spans![
            alert.acknowledged.is_none().then_some(acknowledge),
            silence("Silence", matchers.collect())
        ]
    });
    [
        strong(name).below(Line::joined([Line::from(subject), owner.into()], " · ")),
        account,
        Line::from(standing).below(acknowledged).below(silenced),
        visit
            .clock
            .read(&alert.started_at)
            .below(alert.ended_at.as_ref().map(|end| spans!["to ", visit.clock.read(end)])),
        actions.into(),
    ]
}

fn silence(button: &'static str, matchers: String) -> Action {
    let hint = "One on each line, such as workflow=orders or task=~load.*";
    (Form::post("/api/v1/silences", "Silence")
        .explained("No message is sent of an alert that meets every condition."))
    .with(
        Field::new("matchers", "Conditions", Input::Lines)
            .value(matchers.trim_end())
            .hint(hint)
            .required(),
    )
    .with(Field::new("duration", "For", Input::Text).value("2h").required())
    .with(Field::new("comment", "Comment", Input::Text))
    .behind(button, "Silence alerts")
}

pub async fn silences(visit: Arc<Visit>) -> Result<Page> {
    let (silences, pager) = visit.list::<Silence>("silences?all=true", &[]).await?;
    let operates = visit.roles().any(|role| matches!(role, Role::Operator(_) | Role::Admin));
    let rows = silences.into_iter().map(|it| {
        let end = Form::new("DELETE", path!("/api/v1/silences/{}", it.id), "End it now");
        [
            Line::joined(it.matchers.iter().map(code), " ").below(it.comment),
            state(&it.state).into(),
            visit.clock.read(&it.starts_at),
            visit.clock.read(&it.ends_at),
            it.created_by.into(),
            (operates && it.state != "ended")
                .then(|| end.behind("End", format!("End silence {}", it.id)))
                .into(),
        ]
    });
    let advice = "There are none. Before planned work, an operator can silence the alerts that it will cause.";
    let table = Table::or(["Conditions", "State", "From", "Until", "By", ""], rows, advice);
    let actions = operates.then(|| silence("New silence", String::new()).primary()).into();
    Ok(Page { actions, ..page(&visit, "Silences") }
        .with(Section::new("silences", "Newest first").with(table).with(pager)))
}

pub async fn deliveries(visit: Arc<Visit>) -> Result<Page> {
    let (deliveries, pager) = visit.list::<Delivery>("deliveries", &["status"]).await?;
    let rows = deliveries.into_iter().map(|it| {
        let standing = match &*it.status {
            "pending" if it.error.is_some() => Tone::Warning.badge("Retrying"),
            status => state(status),
        };
        let alerts = (!it.alerts.is_empty())
            .then(|| muted(format!(", {}", count(it.alerts.len(), "alert"))));
        [
            Line::from(it.to).below(it.meant_for.map(|name| format!("meant for {name}"))),
            it.channel.into(),
            spans![words::capital(&it.reason), alerts],
            Line::from(standing).below(it.error),
            it.tries.to_string().into(),
            visit.clock.read(&it.created_at),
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
    Ok(page(&visit, "Deliveries")
        .with(
            Section::new("filter", "")
                .with(Block::Filter(Filter(vec![choice(&visit, "status", "State", &states)]))),
        )
        .with(Section::new("deliveries", "Newest first").with(table).with(pager)))
}
