//! The outbox: a queue for each channel of each contact, with backoff, rate limits and a fallback.

mod delivery;
mod throttle;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use landfall_scheduler::time::{Millis, Moment};

pub use self::delivery::{Delivery, DeliveryState, Try};
use self::throttle::Throttle;
use crate::alert::short_hash;
use crate::channels::Audience;
use crate::{Addressee, Config, Content, Failure, Message, Notice, Reason, Undelivered};

/// Once this many messages wait for people on one channel, further alerts join the last of them.
const LONGEST_BACKLOG: usize = 5;
const LONGEST_BACKOFF: Millis = Millis::minutes(1);

/// The number of a delivery that is neither stored nor tried twice.
const FLEETING: i64 = 0;

type Lane = (Addressee, String);

/// Each queue is sent in order, so a recovery never overtakes its alert. No queue waits for another.
#[derive(Debug, Default)]
pub struct Outbox {
    pending: BTreeMap<i64, Delivery>,
    queues: BTreeMap<Lane, Queue>,
    throttles: HashMap<String, Throttle>,
    last_number: i64,
    changed: BTreeSet<i64>,
    grown: BTreeSet<i64>,
    ended: Vec<Delivery>,
    tries: Vec<Try>,
}

#[derive(Debug, Default)]
struct Queue {
    waiting: VecDeque<i64>,
    is_sending: bool,
}

/// A try to make now. Hand it back to [`Outbox::finish`].
#[derive(Clone, Debug)]
pub struct Job {
    pub delivery: Delivery,
    started: Try,
}

impl Outbox {
    /// How far back [`Outbox::restore`] needs tries.
    pub const MEMORY: Millis = Millis(throttle::MEMORY.0 + crate::channels::TIMEOUT.0);

    /// Goes on from the pending deliveries, the highest number so far, and the recent tries.
    pub fn restore(pending: Vec<Delivery>, last_number: i64, recent: &[Try], now: Moment) -> Self {
        let pending: BTreeMap<_, _> = pending.into_iter().map(|it| (it.number, it)).collect();
        let mut outbox = Self { last_number, ..Self::default() };
        for delivery in pending.values() {
            outbox.queues.entry(lane(delivery)).or_default().waiting.push_back(delivery.number);
        }
        for Try { destination, ended_at, .. } in recent {
            outbox.throttles.entry(destination.clone()).or_default().end(ended_at.unwrap_or(now));
        }
        Self { pending, ..outbox }
    }

    /// Queues a notice or report for each of its contact's channels that takes it.
    pub fn post(&mut self, config: &Config, content: Content, now: Moment) {
        let (key, to) = match &content {
            Content::Alerts(notice) => (notice.key.clone(), notice.to.clone()),
            Content::Report(report) => (report.key.clone(), report.to.clone()),
        };
        self.queue(config, &key, &to, &content.into(), now);
    }

    /// The tries to make now. Store the changes first.
    pub fn start(&mut self, config: &Config, now: Moment) -> Vec<Job> {
        self.settle();
        self.escape_failing_channels(config, now);
        let idle = self.queues.values().filter(|queue| !queue.is_sending);
        let mut heads: Vec<i64> = idle.filter_map(|queue| queue.waiting.front().copied()).collect();
        heads.sort_unstable();
        self.settle();
        heads.into_iter().filter_map(|number| self.start_one(config, number, now)).collect()
    }

    /// A try at sending `notice` again to each idle channel that would forget it otherwise.
    pub fn remind(&mut self, config: &Config, notice: Notice, now: Moment) -> Vec<Job> {
        let Some(contact) = config.contacts.get(&notice.to) else { return Vec::new() };
        let (key, to) = (notice.key.clone(), notice.to.clone());
        let message = Arc::new(Message::from(Content::Alerts(notice)));
        let forgetful = contact.named_channels().filter(|(_, channel)| channel.forgets());
        let jobs = forgetful.filter_map(|(name, channel)| {
            let delivery = fresh(FLEETING, key.clone(), (to.clone(), name), message.clone(), now);
            let queue = self.queues.entry(lane(&delivery)).or_default();
            let destination = channel.destination(config);
            let throttle = self.throttles.entry(destination.clone()).or_default();
            let is_idle = !queue.is_sending && queue.waiting.is_empty();
            (is_idle && throttle.try_start(&channel.limits(config), now)).then(|| {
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
        self.queues.entry(lane(&tried)).or_default().is_sending = false;
        let Some(delivery) = self.pending.get_mut(&tried.number) else { return };
        delivery.error = result.as_ref().err().map(Failure::to_string);
        self.tries.push(Try { ended_at: Some(now), error: delivery.error.clone(), ..started });
        self.changed.insert(delivery.number);
        match result {
            Ok(()) => self.end(tried.number, DeliveryState::Sent, now),
            Err(Failure::Refused(error)) => self.give_up(config, tried.number, &error, now),
            Err(Failure::Throttled(_, wait)) => {
                delivery.due_at = now + wait;
                throttle.pause(delivery.due_at);
            }
            Err(Failure::Passing(_)) => {
                let backoff = Millis::seconds(1 << delivery.tries.saturating_sub(1).min(10));
                delivery.due_at = now + backoff.min(LONGEST_BACKOFF);
            }
        }
    }

    /// The deliveries and tries that have changed since the last call; tries in order.
    pub fn take_changes(&mut self) -> (Vec<Delivery>, Vec<Try>) {
        self.settle();
        let changed = std::mem::take(&mut self.changed);
        let pending = changed.iter().filter_map(|number| self.pending.get(number)).cloned();
        (self.ended.drain(..).chain(pending).collect(), std::mem::take(&mut self.tries))
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    fn queue(
        &mut self,
        config: &Config,
        key: &str,
        to: &Addressee,
        message: &Message,
        now: Moment,
    ) {
        let Some(contact) = config.contacts.get(to) else { return };
        for (name, channel) in contact.named_channels() {
            let (lane, audience) = ((to.clone(), name), channel.audience());
            let parts = parts(&message.content, audience, contact.send_resolved);
            for (index, content) in parts.into_iter().enumerate() {
                let message = Message { content, undelivered: message.undelivered.clone() };
                let waiting = &mut self.queues.entry(lane.clone()).or_default().waiting;
                let is_long = audience == Audience::People && waiting.len() >= LONGEST_BACKLOG;
                if let Some(last) = waiting.back().and_then(|last| self.pending.get_mut(last))
                    && is_long
                    && last.absorb(&message)
                {
                    self.grown.insert(last.number);
                    continue;
                }
                self.last_number += 1;
                let number = self.last_number;
                let key = short_hash([key, &to.to_string(), &lane.1, &index.to_string()]);
                waiting.push_back(number);
                self.changed.insert(number);
                self.pending.insert(number, fresh(number, key, lane.clone(), message.into(), now));
            }
        }
    }

    fn settle(&mut self) {
        for number in std::mem::take(&mut self.grown) {
            self.pending.entry(number).and_modify(Delivery::drop_outdated);
            self.changed.insert(number);
        }
    }

    fn start_one(&mut self, config: &Config, number: i64, now: Moment) -> Option<Job> {
        let delivery = self.pending.get_mut(&number).filter(|it| it.due_at <= now)?;
        let contact = config.contacts.get(&delivery.to);
        let Some(channel) = contact.and_then(|contact| contact.channel(&delivery.channel)) else {
            self.give_up(config, number, "the channel is no longer in landfall.yaml", now);
            return None;
        };
        let destination = channel.destination(config);
        let throttle = self.throttles.entry(destination.clone()).or_default();
        throttle.try_start(&channel.limits(config), now).then_some(())?;
        delivery.tries += 1;
        self.changed.insert(number);
        self.queues.entry(lane(delivery)).or_default().is_sending = true;
        let job = job(delivery.clone(), destination, now);
        self.tries.push(job.started.clone());
        Some(job)
    }

    /// Messages behind one that keeps failing age just as it does.
    fn escape_failing_channels(&mut self, config: &Config, now: Moment) {
        let mut overdue = Vec::new();
        for Queue { waiting, is_sending } in self.queues.values() {
            let mut deliveries = waiting.iter().filter_map(|it| self.pending.get(it)).peekable();
            let Some(error) = deliveries.peek().and_then(|head| head.error.as_ref()) else {
                continue;
            };
            for delivery in deliveries {
                let age = now - delivery.made_at;
                let is_hopeless = age >= config.give_up_after && !is_sending;
                let needs_copy = age >= config.fallback_after && may_fall_back(config, delivery);
                if is_hopeless || needs_copy {
                    overdue.push((delivery.number, is_hopeless, error.clone()));
                }
            }
        }
        for (number, is_hopeless, error) in overdue {
            match is_hopeless {
                true => self.give_up(config, number, &error, now),
                false => self.fall_back(config, number, &error, now),
            }
        }
    }

    fn give_up(&mut self, config: &Config, number: i64, error: &str, now: Moment) {
        self.fall_back(config, number, error, now);
        self.pending.entry(number).and_modify(|it| it.error = Some(error.to_owned()));
        self.end(number, DeliveryState::Failed, now);
    }

    fn fall_back(&mut self, config: &Config, number: i64, error: &str, now: Moment) {
        let delivery = self.pending.get_mut(&number).filter(|it| may_fall_back(config, it));
        let (Some(delivery), Some(fallback)) = (delivery, &config.fallback) else { return };
        delivery.fell_back = true;
        self.changed.insert(number);
        let (to, channel) = lane(delivery);
        let undelivered = Some(Undelivered { to, channel, error: error.to_owned() });
        let copy = Message { content: delivery.message.content.clone(), undelivered };
        let key = delivery.key.clone();
        self.queue(config, &key, fallback, &copy, now);
    }

    fn end(&mut self, number: i64, state: DeliveryState, now: Moment) {
        let Some(delivery) = self.pending.remove(&number) else { return };
        let waiting = &mut self.queues.entry(lane(&delivery)).or_default().waiting;
        waiting.binary_search(&number).ok().and_then(|place| waiting.remove(place));
        self.ended.push(Delivery { state, due_at: now, ..delivery });
    }
}

/// The fallback's own messages have nowhere further to go.
fn may_fall_back(config: &Config, delivery: &Delivery) -> bool {
    !delivery.fell_back && config.fallback.as_ref().is_some_and(|to| *to != delivery.to)
}

/// The messages that some content makes for a channel: none, one, or one for each alert.
fn parts(content: &Content, audience: Audience, send_resolved: bool) -> Vec<Content> {
    let notice = match content {
        Content::Alerts(notice) => notice.only(|entry| match entry.news {
            Some(Reason::Replaced) => send_resolved && audience != Audience::People,
            Some(Reason::Recovered) => send_resolved,
            _ => true,
        }),
        Content::Report(_) if audience == Audience::People => return vec![content.clone()],
        Content::Report(_) => None,
    };
    let notices = match (notice, audience) {
        (Some(mut notice), Audience::EachAlert) => {
            let alerts = std::mem::take(&mut notice.alerts).into_iter();
            let alone = alerts.filter_map(|entry| {
                Some(Notice { reason: entry.news?, alerts: vec![entry], ..notice.clone() })
            });
            alone.collect()
        }
        (notice, _) => Vec::from_iter(notice),
    };
    notices.into_iter().map(Content::Alerts).collect()
}

fn lane(delivery: &Delivery) -> Lane {
    (delivery.to.clone(), delivery.channel.clone())
}

fn fresh(number: i64, key: String, lane: Lane, message: Arc<Message>, now: Moment) -> Delivery {
    Delivery {
        number,
        key,
        to: lane.0,
        channel: lane.1,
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
    let started = Try {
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
    /// One try outside any outbox, for a test message.
    pub fn alone(notice: Notice, channel: &str, now: Moment) -> Self {
        let key = short_hash([&notice.key, channel]);
        let lane = (notice.to.clone(), channel.to_owned());
        let message = Arc::new(Content::Alerts(notice).into());
        job(fresh(FLEETING, key, lane, message, now), String::new(), now)
    }
}
