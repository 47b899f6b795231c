//! The outbox: a queue for each channel of each contact, with backoff, rate limits and a fallback.

mod delivery;
mod throttle;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use landfall_model::time::{Millis, Moment};

pub use self::delivery::{Delivery, DeliveryAttempt, DeliveryState};
use self::throttle::Throttle;
use crate::alert::short_hash;
use crate::channels::Audience;
use crate::{
    Addressee, Config, Content, Failure, Message, Muting, Notification, Readers, Undelivered,
};

/// Beyond this many pending messages on a channel for people, new alerts merge into the last.
const MAX_BACKLOG: usize = 5;
const MAX_BACKOFF: Millis = Millis::minutes(1);

/// The number of a delivery that is neither stored nor retried.
const UNSTORED_NUMBER: i64 = 0;

type QueueKey = (Addressee, String);

/// Each queue is sent in order, so a recovery never overtakes its alert. No queue waits for another.
#[derive(Debug, Default)]
pub struct Outbox {
    pending: BTreeMap<i64, Delivery>,
    queues: BTreeMap<QueueKey, Queue>,
    throttles: HashMap<String, Throttle>,
    last_number: i64,
    changed: BTreeSet<i64>,
    merged: BTreeSet<i64>,
    ended: Vec<Delivery>,
    tries: Vec<DeliveryAttempt>,
    muting: Muting,
}

#[derive(Debug, Default)]
struct Queue {
    waiting: VecDeque<i64>,
    is_sending: bool,
}

/// A delivery attempt to make now. Pass it to [`Outbox::finish`] afterwards.
#[derive(Clone, Debug)]
pub struct Job {
    pub delivery: Delivery,
    started: DeliveryAttempt,
}

impl Outbox {
    /// How far back [`Outbox::restore`] needs tries.
    pub const THROTTLE_WINDOW: Millis = Millis(throttle::MAX_WINDOW.0 + crate::channels::TIMEOUT.0);

    /// Restores the outbox from the pending deliveries, the highest number and the recent tries.
    pub fn restore(
        pending: Vec<Delivery>,
        last_number: i64,
        recent: &[DeliveryAttempt],
        now: Moment,
    ) -> Self {
        let pending: BTreeMap<_, _> =
            pending.into_iter().map(|delivery| (delivery.number, delivery)).collect();
        let mut outbox = Self { last_number, ..Self::default() };
        for delivery in pending.values() {
            outbox
                .queues
                .entry(queue_key(delivery))
                .or_default()
                .waiting
                .push_back(delivery.number);
        }
        for DeliveryAttempt { destination, ended_at, .. } in recent {
            outbox.throttles.entry(destination.clone()).or_default().end(ended_at.unwrap_or(now));
        }
        Self { pending, ..outbox }
    }

    /// Queues a notification or report for each of its contact's channels that accepts it.
    pub fn enqueue(&mut self, config: &Config, content: Content, now: Moment) {
        let (key, to) = match &content {
            Content::Alerts(notification) => (notification.key.clone(), notification.to.clone()),
            Content::Report(report) => (report.key.clone(), report.to.clone()),
        };
        self.enqueue_message(config, &key, &to, &content.into(), now);
    }

    /// Sets the silences, which also hold the messages that are already queued.
    pub fn set_muting(&mut self, muting: Muting) {
        self.muting = muting;
    }

    /// Returns the jobs to run now. Store the changes before running them.
    pub fn start(&mut self, config: &Config, now: Moment) -> Vec<Job> {
        self.deduplicate_merged();
        self.handle_failing_channels(config, now);
        let idle = self.queues.values().filter(|queue| !queue.is_sending);
        let mut heads: Vec<i64> =
            idle.filter_map(|queue| Some(self.unsilenced(queue, now).next()?.number)).collect();
        heads.sort_unstable();
        self.deduplicate_merged();
        heads.into_iter().filter_map(|number| self.start_one(config, number, now)).collect()
    }

    /// Resends `notification` to each idle channel whose alerts would otherwise expire.
    pub fn remind(&mut self, config: &Config, notification: Notification, now: Moment) -> Vec<Job> {
        let Some(contact) = config.contacts.get(&notification.to) else { return Vec::new() };
        let (key, to) = (notification.key.clone(), notification.to.clone());
        let message = Arc::new(Message::from(Content::Alerts(notification)));
        let needing_refresh =
            contact.named_channels().filter(|(_, channel)| channel.needs_refresh());
        let jobs = needing_refresh.filter_map(|(name, channel)| {
            let delivery = new_delivery(
                UNSTORED_NUMBER,
                key.clone(),
                (to.clone(), name),
                message.clone(),
                now,
            );
            let queue = self.queues.entry(queue_key(&delivery)).or_default();
            let destination = channel.destination(config.smtp.as_ref());
            let throttle = self.throttles.entry(destination.clone()).or_default();
            let is_idle = !queue.is_sending && queue.waiting.is_empty();
            (is_idle && throttle.try_start(&channel.limits(config.smtp.as_ref()), now)).then(|| {
                queue.is_sending = true;
                job(delivery, destination, now)
            })
        });
        jobs.collect()
    }

    pub fn finish(&mut self, config: &Config, job: Job, result: Result<(), Failure>, now: Moment) {
        let Job { delivery: tried, started } = job;
        let throttle = self.throttles.entry(started.destination.clone()).or_default();
        throttle.end(now);
        self.queues.entry(queue_key(&tried)).or_default().is_sending = false;
        let Some(delivery) = self.pending.get_mut(&tried.number) else { return };
        delivery.error = result.as_ref().err().map(Failure::to_string);
        self.tries.push(DeliveryAttempt {
            ended_at: Some(now),
            error: delivery.error.clone(),
            ..started
        });
        self.changed.insert(delivery.number);
        match result {
            Ok(()) => self.end(tried.number, DeliveryState::Sent, now),
            Err(Failure::Refused(error)) => self.give_up(config, tried.number, &error, now),
            Err(Failure::Throttled(_, wait)) => {
                delivery.due_at = now + wait;
                throttle.pause(delivery.due_at);
            }
            Err(Failure::Transient(_)) => {
                let backoff = Millis::seconds(1 << delivery.tries.saturating_sub(1).min(10));
                delivery.due_at = now + backoff.min(MAX_BACKOFF);
            }
        }
    }

    /// The deliveries and tries that have changed since the last call; tries in order.
    pub fn take_changes(&mut self) -> (Vec<Delivery>, Vec<DeliveryAttempt>) {
        self.deduplicate_merged();
        let changed = std::mem::take(&mut self.changed);
        let pending = changed.iter().filter_map(|number| self.pending.get(number)).cloned();
        (self.ended.drain(..).chain(pending).collect(), std::mem::take(&mut self.tries))
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    fn enqueue_message(
        &mut self,
        config: &Config,
        key: &str,
        to: &Addressee,
        message: &Message,
        now: Moment,
    ) {
        let Some(contact) = config.contacts.get(to) else { return };
        for (name, channel) in contact.named_channels() {
            let (queue, audience) = ((to.clone(), name), channel.audience());
            let parts = parts(&message.content, audience, contact.send_resolved);
            for (index, content) in parts.into_iter().enumerate() {
                let message = Message { content, undelivered: message.undelivered.clone() };
                let waiting = &mut self.queues.entry(queue.clone()).or_default().waiting;
                let is_long = audience == Audience::People && waiting.len() >= MAX_BACKLOG;
                if let Some(last) = waiting.back().and_then(|last| self.pending.get_mut(last))
                    && is_long
                    && last.merge(&message)
                {
                    self.merged.insert(last.number);
                    continue;
                }
                self.last_number += 1;
                let number = self.last_number;
                let key = short_hash([key, &to.to_string(), &queue.1, &index.to_string()]);
                waiting.push_back(number);
                self.changed.insert(number);
                self.pending
                    .insert(number, new_delivery(number, key, queue.clone(), message.into(), now));
            }
        }
    }

    /// Returns a queue's deliveries in order, except those whose news is all silenced. A later one
    /// about the same alerts is held too, so that it does not overtake.
    fn unsilenced<'a>(
        &'a self,
        queue: &'a Queue,
        now: Moment,
    ) -> impl Iterator<Item = &'a Delivery> {
        let mut held = HashSet::new();
        queue.waiting.iter().filter_map(|number| self.pending.get(number)).filter(move |delivery| {
            let alerts = delivery.message.alerts();
            let is_held = !alerts.is_empty()
                && alerts.iter().filter(|entry| entry.news.is_some()).all(|entry| {
                    entry.ended_at.is_none()
                        && self.muting.silencing(&entry.alert, now).next().is_some()
                });
            let follows_held =
                alerts.iter().any(|entry| entry.ended_at.is_some() && held.contains(&entry.id));
            if is_held || follows_held {
                held.extend(alerts.iter().map(|entry| &entry.id));
            }
            !(is_held || follows_held)
        })
    }

    fn deduplicate_merged(&mut self) {
        for number in std::mem::take(&mut self.merged) {
            self.pending.entry(number).and_modify(Delivery::drop_outdated);
            self.changed.insert(number);
        }
    }

    fn start_one(&mut self, config: &Config, number: i64, now: Moment) -> Option<Job> {
        let delivery = self.pending.get_mut(&number).filter(|delivery| delivery.due_at <= now)?;
        let contact = config.contacts.get(&delivery.to);
        let Some(channel) = contact.and_then(|contact| contact.channel(&delivery.channel)) else {
            self.give_up(config, number, "the channel is no longer in landfall.yaml", now);
            return None;
        };
        let destination = channel.destination(config.smtp.as_ref());
        let throttle = self.throttles.entry(destination.clone()).or_default();
        throttle.try_start(&channel.limits(config.smtp.as_ref()), now).then_some(())?;
        delivery.tries += 1;
        self.changed.insert(number);
        self.queues.entry(queue_key(delivery)).or_default().is_sending = true;
        let job = job(delivery.clone(), destination, now);
        self.tries.push(job.started.clone());
        Some(job)
    }

    /// Falls back or gives up on old messages in each queue whose first message is failing.
    fn handle_failing_channels(&mut self, config: &Config, now: Moment) {
        let mut overdue = Vec::new();
        for queue @ Queue { is_sending, .. } in self.queues.values() {
            let mut deliveries = self.unsilenced(queue, now).peekable();
            let Some(error) = deliveries.peek().and_then(|head| head.error.as_ref()) else {
                continue;
            };
            for delivery in deliveries {
                let age = now - delivery.made_at;
                let is_expired = age >= config.give_up_after && !is_sending;
                let needs_copy = age >= config.fallback_after && may_fall_back(config, delivery);
                if is_expired || needs_copy {
                    overdue.push((delivery.number, is_expired, error.clone()));
                }
            }
        }
        for (number, is_expired, error) in overdue {
            match is_expired {
                true => self.give_up(config, number, &error, now),
                false => self.fall_back(config, number, &error, now),
            }
        }
    }

    fn give_up(&mut self, config: &Config, number: i64, error: &str, now: Moment) {
        self.fall_back(config, number, error, now);
        self.pending.entry(number).and_modify(|delivery| delivery.error = Some(error.to_owned()));
        self.end(number, DeliveryState::Failed, now);
    }

    fn fall_back(&mut self, config: &Config, number: i64, error: &str, now: Moment) {
        let delivery =
            self.pending.get_mut(&number).filter(|delivery| may_fall_back(config, delivery));
        let (Some(delivery), Some(fallback)) = (delivery, &config.fallback) else { return };
        delivery.fell_back = true;
        self.changed.insert(number);
        let (to, channel) = queue_key(delivery);
        let undelivered = Some(Undelivered { to, channel, error: error.to_owned() });
        let copy = Message { content: delivery.message.content.clone(), undelivered };
        let key = delivery.key.clone();
        self.enqueue_message(config, &key, fallback, &copy, now);
    }

    fn end(&mut self, number: i64, state: DeliveryState, now: Moment) {
        let Some(delivery) = self.pending.remove(&number) else { return };
        let waiting = &mut self.queues.entry(queue_key(&delivery)).or_default().waiting;
        waiting.binary_search(&number).ok().and_then(|place| waiting.remove(place));
        self.ended.push(Delivery { state, due_at: now, ..delivery });
    }
}

/// A message to the fallback receiver has no further fallback.
fn may_fall_back(config: &Config, delivery: &Delivery) -> bool {
    !delivery.fell_back && config.fallback.as_ref().is_some_and(|to| *to != delivery.to)
}

/// Splits content into messages for a channel: none, one, or one per alert.
fn parts(content: &Content, audience: Audience, send_resolved: bool) -> Vec<Content> {
    let notification = match content {
        Content::Alerts(notification) => {
            let readers =
                if audience == Audience::People { Readers::People } else { Readers::Programs };
            let own = notification.for_readers(readers);
            own.and_then(|own| own.only(|entry| send_resolved || entry.ended_at.is_none()))
        }
        Content::Report(_) if audience == Audience::People => return vec![content.clone()],
        Content::Report(_) => None,
    };
    let notifications = match (notification, audience) {
        (Some(mut notification), Audience::EachAlert) => {
            let alerts = std::mem::take(&mut notification.alerts).into_iter();
            let alone = alerts.filter_map(|entry| {
                Some(Notification {
                    reason: entry.news?,
                    alerts: vec![entry],
                    ..notification.clone()
                })
            });
            alone.collect()
        }
        (notification, _) => Vec::from_iter(notification),
    };
    notifications.into_iter().map(Content::Alerts).collect()
}

fn queue_key(delivery: &Delivery) -> QueueKey {
    (delivery.to.clone(), delivery.channel.clone())
}

fn new_delivery(
    number: i64,
    key: String,
    queue: QueueKey,
    message: Arc<Message>,
    now: Moment,
) -> Delivery {
    Delivery {
        number,
        key,
        to: queue.0,
        channel: queue.1,
        message,
        made_at: now,
        state: DeliveryState::Pending,
        tries: 0,
        due_at: now,
        error: None,
        fell_back: false,
    }
}

fn job(delivery: Delivery, destination: String, now: Moment) -> Job {
    let started = DeliveryAttempt {
        delivery: delivery.number,
        number: delivery.tries,
        destination,
        started_at: now,
        ended_at: None,
        error: None,
    };
    Job { delivery, started }
}

impl Job {
    /// Creates a job outside any outbox, for a test message.
    pub fn standalone(notification: Notification, channel: &str, now: Moment) -> Self {
        let key = short_hash([&notification.key, channel]);
        let queue = (notification.to.clone(), channel.to_owned());
        let message = Arc::new(Content::Alerts(notification).into());
        job(new_delivery(UNSTORED_NUMBER, key, queue, message, now), String::new(), now)
    }
}
