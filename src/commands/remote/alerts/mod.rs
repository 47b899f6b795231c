//! `landfall alerts`.

mod local_checks;

use clap::{Args, Subcommand};
use landfall_alerting::label::TABLE_SEPARATOR;
use landfall_app::use_cases::alerts::{Acknowledge, Alert, AlertQuery};
use landfall_app::use_cases::deliveries::{Delivery, DeliveryQuery};
use landfall_app::use_cases::silences::{NewSilence, Silence, SilenceQuery};
use reqwest::Method;

use crate::client::Remote;
use crate::client::output::{Limit, optional, time};
use crate::failure::Failure;
use crate::prediction_text::with_tables;

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Action {
    /// List alerts (the default)
    List {
        /// [default: firing]
        #[arg(long, value_parser = ["firing", "resolved", "all"])]
        state: Option<String>,
        #[arg(long)]
        owner: Option<String>,
        #[arg(long)]
        workflow: Option<String>,
        #[arg(long)]
        table: Option<String>,
        /// Part of an alert's name, a workflow/task or a table's name, in any case
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
    },
    /// Acknowledge alerts, which stops their reminders and escalation
    #[command(alias = "acknowledge")]
    Ack {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        #[arg(long)]
        comment: Option<String>,
    },
    /// Silence the alerts that match some conditions
    Silence {
        /// Such as workflow=orders, table=ods.orders, severity!=critical or 'task=~load.*'
        #[arg(required = true, value_name = "MATCHER")]
        matchers: Vec<String>,
        /// How long, such as 2h
        #[arg(long = "for", value_name = "DURATION")]
        duration: String,
        /// When it starts, in RFC 3339 [default: now]
        #[arg(long, value_name = "TIME")]
        from: Option<String>,
        #[arg(long)]
        comment: Option<String>,
    },
    /// List silences
    Silences {
        /// Also list ended silences
        #[arg(long)]
        all: bool,
    },
    /// End a silence
    Unsilence { id: i64 },
    /// List messages that were sent, are waiting, or have failed
    Deliveries {
        #[arg(long, value_parser = ["pending", "sent", "failed"])]
        status: Option<String>,
    },
    /// Show who would receive an alert with these labels, according to the project's files
    Route {
        #[arg(value_name = "LABEL=VALUE")]
        labels: Vec<String>,
    },
    /// Send a test message through each channel of an owner or receiver, from this machine
    Test { name: String },
}

pub fn run(Arguments { action, limit, remote }: Arguments) -> Result<(), Failure> {
    let (format, max_items) = (remote.format, Some(limit.limit));
    match action.unwrap_or(Action::List {
        state: None,
        owner: None,
        workflow: None,
        table: None,
        search: None,
    }) {
        Action::List { state, owner, workflow, table, search } => {
            let query =
                AlertQuery { state, owner, workflow, table, search, ..AlertQuery::default() };
            let alerts = remote.connect()?.list(&["alerts"], &query, max_items)?;
            let header = ["ID", "ALERT", "SEVERITY", "ABOUT", "OWNER", "SINCE", "STATE"];
            format.list(&alerts, header, alert_row)
        }
        Action::Ack { ids, comment } => {
            let (client, body) =
                (remote.connect()?, Acknowledge { comment: comment.unwrap_or_default() });
            let alerts = ids.iter().map(|id| client.post(&["alerts", id, "acknowledge"], &body));
            let alerts: Vec<Alert> = alerts.collect::<Result<_, _>>()?;
            let lines =
                alerts.iter().map(|alert| format!("Alert {} is {}.\n", alert.id, state(alert)));
            format.show(&alerts, || lines.collect())
        }
        Action::Silence { matchers, duration, from, comment } => {
            let comment = comment.unwrap_or_default();
            let new = NewSilence { matchers, duration, starts_at: from, comment };
            let silence: Silence = remote.connect()?.post(&["silences"], &new)?;
            format.show(&silence, || {
                let Silence { id, ends_at, matches, .. } = &silence;
                format!(
                    "Silence {id} lasts until {}. Firing alerts that it matches: {matches}.",
                    time(ends_at)
                )
            })
        }
        Action::Silences { all } => {
            let silences = remote.connect()?.list(
                &["silences"],
                &SilenceQuery { all: Some(all) },
                max_items,
            )?;
            let header = ["ID", "MATCHERS", "STATE", "ALERTS", "FROM", "UNTIL", "BY", "COMMENT"];
            format.list(&silences, header, |silence: &Silence| {
                [
                    silence.id.to_string(),
                    silence.matchers.join(" "),
                    silence.state.clone(),
                    silence.matches.to_string(),
                    time(&silence.starts_at),
                    time(&silence.ends_at),
                    silence.created_by.clone(),
                    silence.comment.clone(),
                ]
            })
        }
        Action::Unsilence { id } => {
            let client = remote.connect()?;
            let request = client.request(Method::DELETE, &["silences", &id.to_string()]);
            format.show(&client.fetch::<Silence>(request)?, || format!("Silence {id} has ended."))
        }
        Action::Deliveries { status } => {
            let query = DeliveryQuery { status, dedup_key: None };
            let deliveries = remote.connect()?.list(&["deliveries"], &query, max_items)?;
            let header = ["MADE", "TO", "CHANNEL", "REASON", "ALERTS", "STATUS", "TRIES", "ERROR"];
            format.list(&deliveries, header, |delivery: &Delivery| {
                [
                    time(&delivery.created_at),
                    delivery.to.clone(),
                    delivery.channel.clone(),
                    delivery.reason.clone(),
                    delivery.alerts.len().to_string(),
                    delivery.status.clone(),
                    delivery.tries.to_string(),
                    optional(&delivery.error),
                ]
            })
        }
        Action::Route { labels } => local_checks::route(&remote, &labels),
        Action::Test { name } => local_checks::test(&remote, &name),
    }
}

fn alert_row(alert: &Alert) -> [String; 7] {
    let label = |name: &str| alert.labels.get(name).cloned().unwrap_or_default();
    let about = match alert.labels.get("workflow") {
        Some(workflow) => format!("{workflow}/{}", label("task")).trim_end_matches('/').to_owned(),
        None => {
            let shown = ["alertname", "severity", "owner", "root_cause"];
            let others = alert.labels.iter().filter(|(name, _)| !shown.contains(&name.as_str()));
            others.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
        }
    };
    let tables = alert.labels.get("table").into_iter().flat_map(|all| all.split(TABLE_SEPARATOR));
    let about = with_tables(about, &Vec::from_iter(tables.map(str::to_owned)));
    let (id, since) = (alert.id.clone(), time(&alert.started_at));
    [id, label("alertname"), label("severity"), about, label("owner"), since, state(alert)]
}

fn state(alert: &Alert) -> String {
    match (&alert.acknowledged, alert.silenced_by.first()) {
        (Some(ack), _) if alert.ended_at.is_none() => format!("acknowledged by {}", ack.by),
        (_, Some(silence)) => format!("silenced by {silence}"),
        _ => alert.state.clone(),
    }
}
