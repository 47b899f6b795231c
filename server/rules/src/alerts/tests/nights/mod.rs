//! Measures alerts and incidents on generated nights, with default settings. `tests/nights.py`
//! writes the folder that `LANDFALL_NIGHTS` names, and runs this.

mod replay;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use landfall_alerting::{Job, MessageSender, Notification, Reason, Severity, annotation, label};
use landfall_model::time::{Millis, Moment};
use landfall_predictor::history::{self, History};
use landfall_predictor::replay::HistoryReplay;
use landfall_project::Project;
use landfall_store::IncidentKind;

use self::replay::Night;
use super::scenario::Scenario;
use crate::alerts::alert_ext::AlertExt as _;

/// A line of `nights.csv`: a night to play, and the cause that was injected into it, if any.
struct Case {
    midnight: Moment,
    injected: Option<(String, Moment)>,
}

/// For each missed SLA, the root of its incident at each moment.
type Causes<'a> = BTreeMap<&'a str, Vec<(Moment, Option<String>)>>;

/// Counts by name, and how many owners got each number of messages about one incident.
#[derive(Default)]
struct Figures {
    counts: BTreeMap<&'static str, usize>,
    messages: BTreeMap<(IncidentKind, usize), usize>,
}

#[test]
#[ignore = "takes minutes, and needs generated nights: run tests/nights.py"]
fn generated_nights() {
    let folder = PathBuf::from(std::env::var_os("LANDFALL_NIGHTS").expect("run tests/nights.py"));
    let project = Arc::new(Project::load(&folder).unwrap());
    let file = std::fs::File::open(folder.join("history.csv")).unwrap();
    let history: History = history::read(file, &project.definitions.timezone).unwrap().history;
    let mut replay = HistoryReplay::new(&history, Some(&project.definitions));
    let mut figures = Figures::default();
    for Case { midnight, injected } in
        std::fs::read_to_string(folder.join("nights.csv")).unwrap().lines().map(case)
    {
        let night = Night::of(&history, midnight);
        let (misses, mut causes) = (night.misses(), Causes::new());
        let scenario = night.play(&project, &mut replay, |scenario| {
            for (name, _) in &misses {
                let row = scenario.held_up.iter().find(|(key, row)| key.1 == *name && row.is_cause);
                let root = row.map(|(key, _)| scenario.stored_incidents[&key.0].root.clone());
                causes.entry(*name).or_default().push((scenario.now, root));
            }
        });
        println!(
            "{}: {} misses, {} messages",
            midnight.rfc3339(&project.definitions.timezone),
            misses.len(),
            scenario.mails.len()
        );
        figures.count_messages(&night, &scenario);
        figures.count_warnings(&night, &scenario);
        if let Some((root, start)) = &injected {
            figures.count_causes(&night, &causes, root, *start);
        }
        if std::env::var_os("LANDFALL_NIGHTS_SEND").is_some() {
            send(&project, &scenario.mails);
        }
    }
    for (name, count) in &figures.counts {
        println!("{count:6} {name}");
    }
    for ((kind, messages), owners) in &figures.messages {
        println!(
            "{owners:6} times an owner got {messages} messages about an incident of the kind {kind}"
        );
    }
    assert_eq!(figures.counts["misses without a cause"], 0);
}

fn case(line: &str) -> Case {
    let time = |text: &str| Moment::from(text.parse::<jiff::Timestamp>().unwrap());
    match line.split(',').collect::<Vec<_>>()[..] {
        [midnight, root, start] => {
            Case { midnight: time(midnight), injected: Some((root.to_owned(), time(start))) }
        }
        _ => Case { midnight: time(line), injected: None },
    }
}

/// Sends the messages through the project's email channels, for a person to read.
fn send(project: &Project, mails: &[(Moment, Notification)]) {
    let (runtime, sender) =
        (tokio::runtime::Runtime::new().unwrap(), MessageSender::new(".".as_ref(), None));
    for (at, mail) in mails {
        let job = Job::standalone(mail.clone(), "email", *at);
        runtime.block_on(sender.send(&project.settings.alerting, &job, *at)).unwrap();
    }
}

fn subject(alert: &landfall_alerting::Alert) -> String {
    [label::WORKFLOW, label::TASK].map(|name| alert.label(name).unwrap_or_default()).join("/")
}

impl Figures {
    fn add(&mut self, name: &'static str, count: usize) {
        *self.counts.entry(name).or_default() += count;
    }

    /// A message from before an alert joined its incident counts for that incident too.
    fn count_messages(&mut self, night: &Night<'_>, scenario: &Scenario) {
        let mut by_owner = HashMap::<_, usize>::new();
        for (_, mail) in &scenario.mails {
            let incident = mail.alerts.iter().find_map(|entry| entry.alert.incident());
            let incident =
                incident.or_else(|| scenario.stored[&mail.alerts[0].id].alert.incident());
            match incident {
                Some(id) => *by_owner.entry((id, &mail.to)).or_default() += 1,
                None => self.add("messages outside incidents", 1),
            }
        }
        for ((id, _), count) in by_owner {
            self.add("messages about incidents", count);
            self.add("owners of an incident's messages", 1);
            self.add(
                "owners of an incident's messages, with at most three",
                usize::from(count <= 3),
            );
            *self.messages.entry((scenario.stored_incidents[&id].kind, count)).or_default() += 1;
        }
        self.add("nights", 1);
        self.add("incidents", scenario.stored_incidents.len());
        if night.misses().is_empty() && scenario.records.repairs.is_empty() {
            let is_critical = |mail: &Notification| {
                mail.alerts.iter().any(|entry| entry.alert.severity() == Severity::Critical)
            };
            self.add("calm nights", 1);
            self.add("calm nights' messages", scenario.mails.len());
            self.add(
                "calm nights' critical messages",
                scenario.mails.iter().filter(|mail| is_critical(&mail.1)).count(),
            );
        }
    }

    /// A night passes if no missed SLA has another cause at any moment, and each has one in the end.
    fn count_causes(&mut self, night: &Night<'_>, causes: &Causes<'_>, root: &str, start: Moment) {
        let is_named = |name: &str, from: Moment| {
            let mut since = causes[name]
                .iter()
                .filter(|(at, _)| *at >= from)
                .filter_map(|named| named.1.as_ref());
            since.all(|named| named == root)
                && causes[name].last().unwrap().1.as_deref() == Some(root)
        };
        let downstream: Vec<_> =
            causes.keys().filter(|name| night.depends_on(name, root)).collect();
        for (name, roots) in causes.iter().filter(|(name, _)| !is_named(name, start)) {
            let changes = roots.chunk_by(|one, other| one.1 == other.1);
            let changes: Vec<_> = changes
                .map(|same| ((same[0].0 - start).0 / 60_000, same[0].1.as_deref().unwrap_or("-")))
                .collect();
            let place = if downstream.contains(&name) { "behind" } else { "beside" };
            println!("  {name}, {place} {root}, by minute: {changes:?}");
        }
        let morning = Moment(i64::MAX);
        self.add("injected nights", 1);
        self.add(
            "injected nights, named throughout for all misses",
            causes.keys().all(|name| is_named(name, start)).into(),
        );
        self.add("injected nights with a miss downstream", (!downstream.is_empty()).into());
        for (figure, from) in [
            ("injected nights with a miss downstream, named throughout", start),
            (
                "injected nights with a miss downstream, named from 30 minutes on",
                start + Millis::minutes(30),
            ),
            ("injected nights with a miss downstream, named the morning after", morning),
        ] {
            self.add(
                figure,
                (!downstream.is_empty() && downstream.iter().all(|name| is_named(name, from)))
                    .into(),
            );
        }
    }

    /// A miss was warned of if a message for people named the SLA, and that warning stood.
    fn count_warnings(&mut self, night: &Night<'_>, scenario: &Scenario) {
        let misses = night.misses();
        for &(name, deadline) in &misses {
            let row = scenario.held_up.iter().find(|(key, row)| key.1 == name && row.is_cause);
            let in_time = row
                .and_then(|(_, row)| row.warned_at)
                .map(|since| since..=deadline - Millis::hours(1));
            let mails = scenario
                .mails
                .iter()
                .filter(|mail| in_time.as_ref().is_some_and(|span| span.contains(&mail.0)));
            let mut named =
                mails.flat_map(|mail| &mail.1.alerts).filter(|entry| entry.ended_at.is_none());
            let is_warned = named
                .any(|entry| entry.alert.name() == "SlaAtRisk" && subject(&entry.alert) == name);
            self.add("misses", 1);
            self.add("misses without a cause", usize::from(row.is_none()));
            self.add(
                "misses at risk an hour ahead",
                usize::from(in_time.is_some_and(|span| !span.is_empty())),
            );
            self.add("misses whose owner had a message an hour ahead", usize::from(is_warned));
        }
        let warned = scenario.stored.values().filter(|tracked| tracked.alert.name() == "SlaAtRisk");
        self.add(
            "SLAs warned of",
            warned.map(|tracked| subject(&tracked.alert)).collect::<HashSet<_>>().len(),
        );
        let entries = scenario.mails.iter().flat_map(|mail| &mail.1.alerts);
        for entry in entries.filter(|entry| {
            entry.news == Some(Reason::Recovered) && entry.alert.name() == "SlaAtRisk"
        }) {
            let is_missed = usize::from(misses.iter().any(|miss| miss.0 == subject(&entry.alert)));
            self.add("recoveries", 1);
            self.add("recoveries followed by the miss", is_missed);
            self.add(
                "recoveries before the landing",
                usize::from(entry.alert.annotation(annotation::LANDED).is_none()),
            );
        }
    }
}
