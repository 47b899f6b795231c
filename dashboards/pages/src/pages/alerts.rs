//! Alerts, silences, and the messages that were sent.

use landfall_alerting::{AlertKind, Language, annotation, label};
use landfall_app::Result;
use landfall_app::access::Role;
use landfall_app::use_cases::alerts::{Alert, list_alerts};
use landfall_app::use_cases::deliveries::list_deliveries;
use landfall_app::use_cases::silences::{SilenceQuery, list_silences};
use landfall_web::{
    Action, Block, Field, Form, Input, Line, Link, Page, Section, Tab, Tone, language, spans,
};

use super::tonight::owner_field;
use crate::page_request::PageRequest;
use crate::text::{self, code, muted, prose, state, strong};
use crate::{clock, links};

pub fn page(request: &PageRequest, title: &str) -> Page {
    let siblings = [
        (t!("Alerts"), "/alerts"),
        (t!("Incidents"), "/incidents"),
        (t!("Silences"), "/alerts/silences"),
        (t!("Deliveries"), "/alerts/deliveries"),
    ];
    Page { siblings: request.siblings(&siblings), ..Page::new(Tab::Alerts, title) }
}

pub async fn list(request: PageRequest) -> Result<Page> {
    let query = request.filter(&["state", "owner", "search", "table"])?;
    let (alerts, pager) = request.paged(list_alerts(&request, query, request.paging()).await?);
    let states = [("", t!("Firing")), ("resolved", t!("Resolved")), ("all", t!("All"))];
    let states = request.filled(Field::choice("state", t!("State"), states));
    let owners = request.project().ok().and_then(|project| owner_field(&request, &project));
    let search = request.filled(Field::text("search", t!("Alert, task or table")));
    let table_name = request.filled_if_set(Field::text("table", t!("Only this table")));
    let resolved = Link::new(t!("resolved"), "/alerts?state=resolved");
    let advice = match ["state", "search", "table"].into_iter().find_map(|key| request.query(key)) {
        None => t_line!("Nothing is firing. See those that were {resolved}.", resolved),
        Some(_) => t!("No alert matches. Change the filter.").into(),
    };
    let rows = alerts.iter().map(|alert| row(&request, alert));
    let table = Block::table_or(
        [t!("Alert"), t!("What is wrong"), t!("State"), t!("Since"), ""],
        rows,
        advice,
    );
    Ok(page(&request, t!("Alerts"))
        .with(Section::filter([states].into_iter().chain(owners).chain([search]).chain(table_name)))
        .with(Section::new("alerts", t!("Newest first")).with(table).with(pager)))
}

pub fn row(request: &PageRequest, alert: &Alert) -> [Line; 5] {
    let label = |name| alert.labels.get(name).map(String::as_str);
    let annotation = |name: &str| {
        let chinese = (language() == Language::Chinese).then(|| format!("{name}_zh"));
        let text = chinese.and_then(|name| alert.annotations.get(&name));
        text.or(alert.annotations.get(name)).filter(|text| !text.is_empty()).cloned()
    };
    let (name, owner) =
        (label(label::NAME).unwrap_or_default(), label(label::OWNER).map(str::to_owned));
    let title = match language() {
        Language::English => name.to_owned(),
        Language::Chinese => AlertKind::text_of(name).chinese,
    };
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
    let chance =
        chance.map(|chance| t!("{percent} likely to be on time.", percent = text::percent(chance)));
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
                .map(|tables| t!("Tables held up: {tables}", tables)),
        ),
    };
    let badge =
        state(if is_firing { label(label::SEVERITY).unwrap_or("firing") } else { "resolved" });
    let acknowledged = alert.acknowledged.as_ref().map(|ack| {
        Line::joined([t!("Acknowledged by {by}", by = ack.by), ack.comment.clone()], ": ")
    });
    let silenced =
        (!alert.silenced_by.is_empty()).then(|| Link::new(t!("Silenced"), "/alerts/silences"));
    let actions = (is_firing && request.can_operate(&owner)).then(|| {
        let button = if alert.acknowledged.is_some() { t!("Comment") } else { t!("Acknowledge") };
        let acknowledge =
            Form::post(path!("/api/v1/alerts/{}/acknowledge", alert.id), t!("Acknowledge"))
                .explain(t!("It stops the reminders and the escalation."))
                .with(Field::text("comment", t!("Comment")))
                .in_dialog(button, t!("Acknowledge {name}", name = title));
        let names = match incident {
            Some(_) => &[label::OWNER, label::ROOT_CAUSE][..],
            None => &[label::NAME, label::OWNER, label::WORKFLOW, label::TASK],
        };
        let matchers = names.iter().filter_map(|name| Some(format!("{name}={}\n", label(name)?)));
        let silence = silence(t!("Silence"), matchers.collect());
        spans![acknowledge, silence]
    });
    let task = label(label::WORKFLOW).zip(label(label::TASK));
    let tables = task.map(|(workflow, task)| request.tables_of(workflow, task));
    let ended = alert
        .ended_at
        .as_ref()
        .map(|end| t_line!("to {time}", time = request.clock.format_text(end)));
    [
        strong(title)
            .below(Line::joined([Line::from(subject), owner.into(), incident.into()], " · "))
            .below(tables),
        description,
        Line::from(badge).below(acknowledged).below(silenced),
        request.clock.format_text(&alert.started_at).below(ended),
        actions.into(),
    ]
}

fn silence(button: &'static str, matchers: String) -> Action {
    let hint = t!("One on each line, such as workflow=orders, table=ods.orders or task=~load.*");
    let matchers =
        Field::new("matchers", t!("Conditions"), Input::Lines).value(matchers.trim_end());
    Form::post("/api/v1/silences", t!("Silence"))
        .explain(t!("Alerts that match every condition send no messages."))
        .with(matchers.hint(hint).required())
        .with(Field::text("duration", t!("For")).value("2h").required())
        .with(Field::text("comment", t!("Comment")))
        .in_dialog(button, t!("Silence alerts"))
}

pub async fn silences(request: PageRequest) -> Result<Page> {
    let query = SilenceQuery { all: Some(true) };
    let (silences, pager) = request.paged(list_silences(&request, query, request.paging()).await?);
    let can_operate = request.roles().any(|role| matches!(role, Role::Operator(_) | Role::Admin));
    let rows =
        silences.into_iter().map(|silence| {
            let end = Form::delete(path!("/api/v1/silences/{}", silence.id), t!("End it now"));
            [
                Line::joined(silence.matchers.iter().map(code), " ").below(silence.comment),
                Line::from(state(&silence.state)).below((silence.state != "ended").then(|| {
                    t!("Matches {alerts}", alerts = count!("firing alert", silence.matches))
                })),
                request.clock.format_text(&silence.starts_at),
                request.clock.format_text(&silence.ends_at),
                silence.created_by.into(),
                (can_operate && silence.state != "ended")
                    .then(|| end.in_dialog(t!("End"), t!("End silence {id}", id = silence.id)))
                    .into(),
            ]
        });
    let advice = t!(
        "No silences. Before planned work, an operator can silence the alerts that it will cause."
    );
    let table = Block::table_or(
        [t!("Conditions"), t!("State"), t!("From"), t!("Until"), t!("By"), ""],
        rows,
        advice,
    );
    let actions = can_operate.then(|| silence(t!("New silence"), String::new()).primary()).into();
    Ok(Page { actions, ..page(&request, t!("Silences")) }
        .with(Section::new("silences", t!("Newest first")).with(table).with(pager)))
}

pub async fn deliveries(request: PageRequest) -> Result<Page> {
    let query = request.filter(&["status"])?;
    let (deliveries, pager) =
        request.paged(list_deliveries(&request, query, request.paging()).await?);
    let rows = deliveries.into_iter().map(|delivery| {
        let badge = match &*delivery.status {
            "pending" if delivery.error.is_some() => Tone::Warning.badge(t!("Retrying")),
            status => state(status),
        };
        let alerts = (!delivery.alerts.is_empty())
            .then(|| muted(t!(", {more}", more = count!("alert", delivery.alerts.len()))));
        [
            Line::from(delivery.to)
                .below(delivery.meant_for.map(|name| t!("meant for {name}", name))),
            delivery.channel.into(),
            spans![text::name(&delivery.reason), alerts],
            Line::from(badge).below(delivery.error),
            delivery.tries.to_string().into(),
            request.clock.format_text(&delivery.created_at),
        ]
    });
    let states = [
        ("", t!("Any")),
        ("sent", t!("Sent")),
        ("pending", t!("Pending")),
        ("failed", t!("Failed")),
    ];
    let advice = prose(t!(
        "No message matches. Messages go to the `owners` and the `alerting` receivers in \
         landfall.yaml."
    ));
    let table = Block::table_or(
        [t!("recipient|To"), t!("Channel"), t!("About"), t!("State"), t!("Tries"), t!("Made")],
        rows,
        advice,
    );
    Ok(page(&request, t!("Deliveries"))
        .with(Section::filter([request.filled(Field::choice("status", t!("State"), states))]))
        .with(Section::new("deliveries", t!("Newest first")).with(table).with(pager)))
}
