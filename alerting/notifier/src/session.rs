//! The leader's alerting loop: take an event, decide, store, and only then send.

#[cfg(test)]
mod faults;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use landfall_alerting::{
    Config, Content, Courier, DeliveryState, Failure, Job, LinkKey, Outbox, Request, Router,
};
use landfall_scheduler::time::Moment;
use landfall_store::{AlertChanges, DeliveryFilter, DeliveryStatus, Result, Store, Term};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{self, JoinError, JoinSet};
use tokio::time::Instant;

use crate::{Notifier, records};

const DECIDE_EVERY: Duration = Duration::from_secs(1);
const REMIND_EVERY: Duration = Duration::from_secs(60);
const PRUNE_EVERY: Duration = Duration::from_secs(3600);
/// How often a waiting message is looked at, to see whether its backoff or rate limit has passed.
const RETRY_EVERY: Duration = Duration::from_millis(200);

pub(crate) struct Session<'a> {
    store: &'a Store,
    term: Term,
    config: watch::Receiver<Arc<Config>>,
    courier: Courier,
    router: Router,
    outbox: Outbox,
    sending: JoinSet<Result<(), Failure>>,
    jobs: HashMap<task::Id, Job>,
    new_reports: Vec<(String, Moment)>,
    /// Callers who are answered once the changes are stored.
    waiting: Vec<oneshot::Sender<()>>,
    decide_at: Instant,
    remind_at: Instant,
    prune_at: Instant,
}

impl<'a> Session<'a> {
    pub async fn restore(notifier: &'a Notifier, term: Term) -> Result<Self> {
        let (Notifier { store, config, folder }, now) = (notifier, now());
        store.settle_alerts(term).await?;
        let open = store.open_alerts().await?.into_iter().map(records::tracked);
        let filter = DeliveryFilter { status: Some(DeliveryStatus::Pending), ..Default::default() };
        let pending = store.deliveries(&filter, u32::MAX).await?.into_iter().map(records::delivery);
        let (pending, last) = (pending.collect::<Result<_>>()?, store.last_delivery().await?);
        let recent = store.tries_since(now - Outbox::MEMORY).await?.into_iter().map(records::tried);
        let mut fresh_key = [0; 32];
        getrandom::fill(&mut fresh_key).expect("the system has a source of random bytes");
        let link_key = LinkKey::new(store.ensure_link_key(&hex::encode(fresh_key)).await?);
        Ok(Self {
            store,
            term,
            config: config.clone(),
            courier: Courier::new(folder, Some(link_key)),
            router: Router::restore(open.collect::<Result<Vec<_>>>()?),
            outbox: Outbox::restore(pending, last, &recent.collect::<Vec<_>>(), now),
            sending: JoinSet::new(),
            jobs: HashMap::new(),
            new_reports: Vec::new(),
            waiting: Vec::new(),
            decide_at: Instant::now(),
            remind_at: Instant::now(),
            prune_at: Instant::now(),
        })
    }

    pub async fn run(mut self, requests: &mut mpsc::Receiver<Request>) -> Result<Infallible> {
        loop {
            self.step().await?;
            let wake_at = match (self.outbox.is_idle(), self.router.is_idle()) {
                (false, _) => Instant::now() + RETRY_EVERY,
                (true, false) => self.decide_at,
                (true, true) => self.prune_at,
            };
            tokio::select! {
                Some(request) = requests.recv() => self.answer(request).await?,
                Some(ended) = self.sending.join_next_with_id() => self.finish(ended),
                () = tokio::time::sleep_until(wake_at) => {}
            }
            while let Some(ended) = self.sending.try_join_next_with_id() {
                self.finish(ended);
            }
        }
    }

    async fn step(&mut self) -> Result<()> {
        let config = self.config();
        for job in self.next_jobs(&config).await? {
            let (courier, config, copy) = (self.courier.clone(), config.clone(), job.clone());
            let task = self.sending.spawn(async move { courier.send(&config, &copy, now()).await });
            self.jobs.insert(task.id(), job);
        }
        if has_come(&mut self.prune_at, PRUNE_EVERY.min(config.kept_for.duration()))
            && self.store.prune_alerts(self.term, now() - config.kept_for).await?
        {
            self.prune_at = Instant::now() + DECIDE_EVERY;
        }
        Ok(())
    }

    /// Decides, stores, and gives the tries to make.
    async fn next_jobs(&mut self, config: &Config) -> Result<Vec<Job>> {
        if !self.router.is_idle() && has_come(&mut self.decide_at, DECIDE_EVERY) {
            self.route(config).await?;
        }
        let mut jobs = self.outbox.start(config, now());
        if has_come(&mut self.remind_at, REMIND_EVERY) {
            let contacts = config.contacts.iter();
            let forgetful = contacts.filter(|it| it.1.channels.iter().any(|it| it.forgets()));
            for notice in forgetful.filter_map(|(to, _)| self.router.reminder(to)) {
                jobs.extend(self.outbox.remind(config, notice, now()));
            }
        }
        self.commit(!jobs.is_empty()).await?;
        Ok(jobs)
    }

    /// Puts the notices that are due in the outbox.
    async fn route(&mut self, config: &Config) -> Result<()> {
        let (muting, now) = (records::muting(self.store, now()).await?, now());
        for notice in self.router.decide(config, &muting, now) {
            self.outbox.post(config, Content::Alerts(notice), now);
        }
        Ok(())
    }

    /// Before any sending it commits even with nothing to store, to learn whether it still leads.
    async fn commit(&mut self, will_send: bool) -> Result<()> {
        let (deliveries, tries) = self.outbox.take_changes();
        for it in deliveries.iter().filter(|delivery| delivery.state == DeliveryState::Failed) {
            let error = it.error.as_deref().unwrap_or_default();
            tracing::error!("gave up on a message to {} by {}: {error}", it.to, it.channel);
        }
        let changes = AlertChanges {
            alerts: self.router.take_changes().into_iter().map(records::alert_record).collect(),
            deliveries: deliveries.into_iter().map(records::delivery_record).collect(),
            tries: tries.into_iter().map(records::try_record).collect(),
            reports: std::mem::take(&mut self.new_reports),
        };
        if will_send || changes != AlertChanges::default() {
            self.store.commit_alerts(self.term, changes).await?;
        }
        // A caller that has stopped waiting needs no answer, here or below.
        self.waiting.drain(..).for_each(|caller| _ = caller.send(()));
        Ok(())
    }

    async fn answer(&mut self, request: Request) -> Result<()> {
        match request {
            Request::State(alerts, caller) => {
                // After a freeze or a step of the clock, an alert that ends now may be due and unsent.
                if !self.router.is_idle() {
                    self.route(&self.config()).await?;
                }
                self.router.state(alerts, now());
                self.decide_at = Instant::now();
                self.waiting.push(caller);
            }
            Request::Firing(caller) => _ = caller.send(self.router.firing()),
            Request::DueReports(caller) => {
                let mut due = Vec::new();
                for report in self.config().reports_at(now()) {
                    if !self.store.is_report_sent(&report.key).await? {
                        due.push(report);
                    }
                }
                _ = caller.send(due);
            }
            Request::Send(report, caller) => {
                if !self.store.is_report_sent(&report.key).await? {
                    self.new_reports.push((report.key.clone(), now()));
                    if report.sections.iter().any(|section| !section.rows.is_empty()) {
                        self.outbox.post(&self.config(), Content::Report(report), now());
                    }
                }
                self.waiting.push(caller);
            }
        }
        Ok(())
    }

    fn finish(&mut self, ended: Result<(task::Id, Result<(), Failure>), JoinError>) {
        let (id, result) = ended.unwrap_or_else(|panic| {
            (panic.id(), Err(Failure::Refused("a bug stopped the sending".to_owned())))
        });
        let Some(job) = self.jobs.remove(&id) else { return };
        if let Err(error) = &result {
            let (to, channel) = (&job.delivery.to, &job.delivery.channel);
            tracing::warn!("a message to {to} by {channel} did not get through: {error}");
        }
        self.outbox.finish(&self.config(), job, result, now());
    }

    fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }
}

/// Whether it is time for something regular. If so, sets the next time.
fn has_come(time: &mut Instant, interval: Duration) -> bool {
    let now = Instant::now();
    let has_come = *time <= now;
    if has_come {
        *time = now + interval;
    }
    has_come
}

pub(crate) fn now() -> Moment {
    #[cfg(test)]
    if let Some(wall) = faults::WALL_CLOCK.get() {
        return wall;
    }
    Moment(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64)
}
