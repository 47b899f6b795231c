//! `landfall alerts route` and `landfall alerts test`, which need no running service.

use anyhow::{Context as _, anyhow};
use landfall_alerting::{Addressee, Alert, GroupBy, Job, MessageSender, Notification, Target, Via};
use landfall_app::Page;
use landfall_engine::now;
use serde::Serialize;

use crate::client::Remote;
use crate::client::output::optional;
use crate::failure::{BadInput as _, Failure};
use crate::project_folder::load;

#[derive(Serialize)]
struct Recipient {
    to: String,
    why: String,
    route: String,
    channels: Vec<String>,
    group_by: Vec<String>,
    group_wait_s: f64,
    group_interval_s: f64,
    repeat_interval_s: f64,
    #[serde(skip)]
    pace: String,
}

#[derive(Serialize)]
struct ChannelResult {
    channel: String,
    error: Option<String>,
}

pub fn route(remote: &Remote, labels: &[String]) -> Result<(), Failure> {
    let (config, mut alert) = (load(&remote.project())?.settings.alerting, Alert::default());
    for label in labels {
        let is_name = |name: &str| {
            name.chars().all(|character| character.is_alphanumeric() || character == '_')
        };
        let pair = label.split_once('=').filter(|(name, _)| !name.is_empty() && is_name(name));
        let (name, value) = pair
            .with_context(|| format!("`{label}` is not a label; write it like owner=trade"))
            .bad_input()?;
        alert = alert.with_label(name, value.trim_matches('"'));
    }
    let items: Vec<Recipient> = config.targets(&alert, now()).iter().map(to_recipient).collect();
    if items.is_empty() {
        let routes = config.route.matching(&alert.labels);
        let paths: Vec<&str> = routes.iter().map(|route| route.path.as_str()).collect();
        let paths = paths.join("` and `");
        eprintln!("It would reach nobody. Neither its owner nor `alerting.{paths}` has a contact.");
    }
    let header = ["TO", "WHY", "ROUTE", "CHANNELS", "GROUP BY", "WAIT, INTERVAL, REPEAT"];
    remote.format.list(&Page { items, next: None }, header, |row| {
        let (channels, group_by) = (row.channels.join(", "), row.group_by.join(", "));
        [row.to.clone(), row.why.clone(), row.route.clone(), channels, group_by, row.pace.clone()]
    })
}

fn to_recipient(target: &Target<'_>) -> Recipient {
    let mut why = match target.via {
        Via::Owner => "owner".to_owned(),
        Via::Receiver => "receiver".to_owned(),
        Via::Fallback => "fallback".to_owned(),
        Via::Escalation(after) => format!("escalation after {after}"),
    };
    if let Some(rotation) = target.on_call_for {
        why += &format!(", on call for {}", rotation.name());
    }
    if target.contact.is_quiet(now()) {
        why += ", now in quiet hours";
    }
    let grouping = &target.route.grouping;
    Recipient {
        to: target.to.to_string(),
        why,
        route: target.route.path.clone(),
        channels: target.contact.named_channels().map(|(name, _)| name).collect(),
        group_by: match &grouping.group_by {
            GroupBy::Labels(names) => names.clone(),
            GroupBy::Everything => vec!["...".to_owned()],
        },
        group_wait_s: grouping.group_wait.as_seconds(),
        group_interval_s: grouping.group_interval.as_seconds(),
        repeat_interval_s: grouping.repeat_interval.as_seconds(),
        pace: format!(
            "{}, {}, {}",
            grouping.group_wait, grouping.group_interval, grouping.repeat_interval
        ),
    }
}

pub fn test(remote: &Remote, name: &str) -> Result<(), Failure> {
    let folder = remote.project();
    let config = load(&folder)?.settings.alerting;
    // If an owner and a receiver share a name, the receiver wins, since it sorts last.
    let is_named = |to: &Addressee| to.name() == name || to.to_string() == name;
    let (to, contact) = (config.contacts.iter().rfind(|(to, _)| is_named(to)))
        .with_context(|| format!("landfall.yaml has no owner or receiver named `{name}`"))
        .bad_input()?;
    if contact.channels.is_empty() {
        let hint =
            contact.on_duty(now()).map(|person| format!("; `{}` is on call for it", person.name()));
        return Err(anyhow!("`{name}` has no channel{}", optional(&hint))).bad_input();
    }
    let (runtime, sender) = (tokio::runtime::Runtime::new()?, MessageSender::new(&folder, None));
    let tries = contact.named_channels().map(|(channel, _)| {
        let job = Job::standalone(Notification::test(to.clone(), now()), &channel, now());
        let error = runtime.block_on(sender.send(&config, &job, now())).err();
        ChannelResult { channel, error: error.map(|error| error.to_string()) }
    });
    let tries = Page { items: tries.collect(), next: None };
    remote.format.list(&tries, ["CHANNEL", "RESULT"], |result| {
        [
            result.channel.clone(),
            result.error.as_ref().map_or("sent".into(), |error| format!("failed: {error}")),
        ]
    })?;
    match tries.items.iter().filter(|result| result.error.is_some()).count() {
        0 => Ok(()),
        failed => Err(anyhow!("{failed} of {} channels failed", tries.items.len()).into()),
    }
}
