//! The router and the outbox on a virtual clock, with channels that only record messages.

use std::collections::BTreeMap;
use std::sync::Arc;

use landfall_alerting::{
    Alert, Config, Content, Delivery, DeliveryAttempt, DeliveryState, Failure, Muting, Outbox,
    Router, Silence, Tracked, label,
};
use landfall_model::time::{Millis, Moment};

use crate::{config, time};

pub struct Scenario {
    config: Arc<Config>,
    router: Router,
    outbox: Outbox,
    muting: Muting,
    now: Moment,
    /// What a store would hold.
    alerts: BTreeMap<String, Tracked>,
    pub deliveries: BTreeMap<i64, Delivery>,
    pub tries: BTreeMap<(i64, u32), DeliveryAttempt>,
    /// How each contact's channels fail, by its name.
    pub broken: BTreeMap<&'static str, Failure>,
    pub step: Millis,
    received: Vec<String>,
}

impl Scenario {
    /// In `settings`, `CHAT` stands for a channel that people read, and `HOOK` for a webhook.
    pub fn new(settings: &str) -> Self {
        Self {
            config: expanded(settings),
            router: Router::default(),
            outbox: Outbox::default(),
            muting: Muting::default(),
            now: time("00:00"),
            alerts: BTreeMap::new(),
            deliveries: BTreeMap::new(),
            tries: BTreeMap::new(),
            broken: BTreeMap::new(),
            step: Millis::seconds(10),
            received: Vec::new(),
        }
    }

    pub fn at(&mut self, clock: &str) -> &mut Self {
        while self.now < time(clock) {
            self.now = time(clock).min(self.now + self.step);
            self.work();
        }
        self
    }

    pub fn firing(&mut self, alerts: impl IntoIterator<Item = Alert>) -> &mut Self {
        self.router.set_firing(alerts.into_iter().collect(), self.now);
        self.work();
        self
    }

    pub fn publish(&mut self, settings: &str) -> &mut Self {
        self.config = expanded(settings);
        self
    }

    pub fn silence(&mut self, matcher: &str, until: &str) -> &mut Self {
        let (matchers, ends_at) = (vec![matcher.parse().unwrap()], time(until));
        self.muting.silences.push(Silence { id: 0, matchers, starts_at: self.now, ends_at });
        self
    }

    pub fn acknowledge_all(&mut self) -> &mut Self {
        self.muting.acknowledged.extend(self.alerts.keys().map(|id| (id.clone(), "li".into())));
        self
    }

    /// Forgets all but what was handed over to be stored.
    pub fn restart(&mut self) -> &mut Self {
        self.router =
            Router::restore(self.alerts.values().filter(|tracked| tracked.is_open()).cloned());
        let pending =
            self.deliveries.values().filter(|delivery| delivery.state == DeliveryState::Pending);
        let last = self.deliveries.keys().copied().max().unwrap_or(0);
        let tries: Vec<DeliveryAttempt> = self.tries.values().cloned().collect();
        self.outbox = Outbox::restore(pending.cloned().collect(), last, &tries, self.now);
        self
    }

    /// What has been delivered since the last look: the time, the contact, the reason and the tasks.
    /// A task whose alert has ended has a `-`, and more than four are only counted.
    #[track_caller]
    pub fn expect<const N: usize>(&mut self, expected: [&str; N]) -> &mut Self {
        assert_eq!(std::mem::take(&mut self.received), expected);
        self
    }

    fn work(&mut self) {
        let (config, now) = (&*self.config, self.now);
        for notification in self.router.decide(config, &self.muting, now) {
            self.outbox.enqueue(config, Content::Alerts(notification), now);
        }
        self.outbox.set_muting(self.muting.clone());
        // A round that starts nothing may still have queued a copy for the fallback.
        let mut idle_rounds = 0;
        while idle_rounds < 2 {
            let jobs = self.outbox.start(config, now);
            idle_rounds = if jobs.is_empty() { idle_rounds + 1 } else { 0 };
            for job in jobs {
                let failure = self.broken.get(job.delivery.to.name()).cloned();
                self.received.extend(failure.is_none().then(|| line(&job.delivery, now)));
                self.outbox.finish(config, job, failure.map_or(Ok(()), Err), now);
            }
        }
        self.alerts.extend(
            self.router.take_changes().into_iter().map(|tracked| (tracked.id.clone(), tracked)),
        );
        let (deliveries, tries) = self.outbox.take_changes();
        self.deliveries.extend(deliveries.into_iter().map(|delivery| (delivery.number, delivery)));
        self.tries
            .extend(tries.into_iter().map(|attempt| ((attempt.delivery, attempt.number), attempt)));
    }
}

fn expanded(settings: &str) -> Arc<Config> {
    let settings = settings.replace("CHAT", "dingtalk: {url: 'http://127.0.0.1/chat'}");
    config(&settings.replace("HOOK", "webhook: {url: 'http://127.0.0.1/hook'}"))
}

fn line(delivery: &Delivery, now: Moment) -> String {
    let Content::Alerts(notification) = &delivery.message.content else { unreachable!() };
    let tasks = notification.alerts.iter().map(|entry| {
        let sign = if entry.ended_at.is_some() { "-" } else { "" };
        format!("{sign}{}", entry.alert.label(label::TASK).unwrap_or(entry.alert.name()))
    });
    let mut tasks: Vec<String> = tasks.collect();
    tasks.sort();
    let tasks = if tasks.len() > 4 { format!("{} alerts", tasks.len()) } else { tasks.join(" ") };
    let meant = delivery
        .message
        .undelivered
        .as_ref()
        .map(|undelivered| format!(" for {}", undelivered.to.name()));
    let seconds = (now - time("00:00")).0 / 1000;
    let clock = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    let (to, reason) = (delivery.to.name(), notification.reason.as_str());
    format!("{clock} {to}{} {reason}: {tasks}", meant.unwrap_or_default())
}
