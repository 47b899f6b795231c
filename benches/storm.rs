//! Raises 10,000 alerts at once. Times the routing and the commit, then sends everything on a
//! virtual clock and measures how close each channel comes to its service's rate limit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use landfall_alerting::{
    Alert, Alerter, Config, Content, Muting, Outbox, Router, Severity, Silence, annotation, label,
};
use landfall_model::time::{Millis, Moment};
use landfall_notifier::Notifier;
use landfall_project::{Project, SourceFile, Sources};
use landfall_store::{Location, Store};

const OWNERS: usize = 50;

/// Each service's rate limits, as `(name, requests, seconds)`.
const LIMITS: [(&str, usize, i64); 6] = [
    ("dingtalk", 20, 60),
    ("wecom", 20, 60),
    ("feishu", 100, 60),
    ("feishu", 5, 1),
    ("slack", 1, 1),
    ("email", 60, 60),
];

fn main() {
    let config = config();
    let time = |count| (0..5).map(|_| route(&config, count).1).min().unwrap();
    let (small, large) = (time(1000), time(10_000));
    println!("routed 1,000 alerts in {small:.1?}");
    println!(
        "routed 10,000 alerts in {large:.1?}, {:.1} times as long",
        large.div_duration_f64(small)
    );
    let stored = tokio::runtime::Runtime::new().unwrap().block_on(route_and_store(&config));
    println!("routed and committed them to SQLite in {stored:.1?}");
    drain(&config, route(&config, 10_000).0);
}

/// Gives each owner an email address, and a chat shared with a quarter of the owners. Nothing is
/// reachable, since the addresses are unset environment variables.
fn config() -> Arc<Config> {
    let url = "{url: {env: LANDFALL_BENCHMARK_UNSET}}";
    let mut text = "owners:\n".to_owned();
    for (owner, chat) in (0..OWNERS).zip(["dingtalk", "wecom", "feishu", "slack"].iter().cycle()) {
        text += &format!("  team{owner}: {{email: team{owner}@example.com, {chat}: {url}}}\n");
    }
    text += &format!(
        "alerting:
  smtp: {{host: 127.0.0.1, from: a@example.com, username: a, password: {{env: LANDFALL_BENCHMARK_UNSET}}}}
  receivers: {{ops: {{webhook: {url}}}}}
  route:
    receiver: ops
    group_wait: 0s
    routes:\n"
    );
    for route in 0..20 {
        text +=
            &format!("      - {{matchers: ['workflow=~flow{route}[0-9]', severity=critical]}}\n");
    }
    let sources = Sources::from_files([("landfall.yaml".to_owned(), SourceFile::plain(&*text))]);
    Project::from_sources(&sources.unwrap()).unwrap().settings.alerting
}

/// Creates alerts, with ten alerts and two owners per root cause.
fn alerts(count: usize) -> Vec<Alert> {
    let alerts = (0..count).map(|n| {
        Alert::new(
            "SlaAtRisk",
            if n / 10 % 4 == 0 { Severity::Critical } else { Severity::Warning },
        )
        .about(&format!("flow{}", n / 10), &format!("task{}", n % 10))
        .with_label(label::OWNER, format!("team{}", n / 5 % OWNERS))
        .with_label(label::ROOT_CAUSE, format!("source{}/extract", n / 10))
        .with_time(annotation::DEADLINE, Moment(0))
        .with(annotation::ON_TIME_PROBABILITY, 0.12)
        .with(annotation::CAUSE, "its source has run three times longer than usual")
    });
    alerts.collect()
}

fn route(config: &Config, count: usize) -> (Outbox, Duration) {
    let (alerts, now) = (alerts(count), Moment(0));
    let silences = (0..20).map(|id| {
        let matchers = vec![format!("task=~other{id}.*").parse().unwrap()];
        Silence { id, matchers, starts_at: now, ends_at: now + Millis::days(1) }
    });
    let muting = Muting { silences: silences.collect(), ..Muting::default() };
    let (mut router, mut outbox, began) = (Router::default(), Outbox::default(), Instant::now());
    router.set_firing(alerts, now);
    for notification in router.decide(config, &muting, now) {
        outbox.enqueue(config, Content::Alerts(notification), now);
    }
    let changes = std::hint::black_box((router.take_changes(), outbox.take_changes()));
    let took = began.elapsed();
    assert_eq!(changes.0.len(), count);
    (outbox, took)
}

async fn route_and_store(config: &Arc<Config>) -> Duration {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&Location::of(folder.path(), None).unwrap()).await.unwrap();
    let term = store.take_lease("bench", Millis::hours(1), true).await.unwrap().unwrap();
    let (config, folder) = (tokio::sync::watch::channel(config.clone()).1, folder.path().into());
    let (notifier, (alerter, mut requests)) = (Notifier { store, config, folder }, Alerter::new());
    let timed = async {
        alerter.firing().await.unwrap();
        let (alerts, began) = (alerts(10_000), Instant::now());
        alerter.set_firing(alerts).await.unwrap();
        began.elapsed()
    };
    tokio::select! {
        took = timed => took,
        () = notifier.lead(term, &mut requests) => panic!("the lease was lost"),
    }
}

fn drain(config: &Config, mut outbox: Outbox) {
    let (mut now, mut sent) = (Moment(0), BTreeMap::<String, Vec<Moment>>::new());
    let mut notified = BTreeSet::new();
    while !outbox.is_idle() {
        for job in outbox.start(config, now) {
            let channel = &job.delivery.channel;
            sent.entry(channel.clone()).or_default().push(now);
            notified.extend(
                job.delivery
                    .message
                    .alerts()
                    .iter()
                    .map(|entry| (channel.clone(), entry.id.clone())),
            );
            outbox.finish(config, job, Ok(()), now);
        }
        now = now + Millis(20);
    }
    assert_eq!(notified.len(), 3 * 10_000, "each alert goes by email, a chat and the webhook");
    for (channel, limit, seconds) in LIMITS {
        let times = &sent[channel];
        let within = |first: usize| {
            times[first..].partition_point(|time| *time - times[first] <= Millis::seconds(seconds))
        };
        let peak = (0..times.len()).map(within).max().unwrap();
        let (count, last) = (times.len(), times[times.len() - 1] - Moment(0));
        println!(
            "{channel}: {count} messages in {last}; at most {peak} of {limit} allowed in {seconds}s"
        );
        assert!(peak <= limit);
    }
}
