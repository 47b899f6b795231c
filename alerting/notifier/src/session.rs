//! The leader's alerting loop: take an event, decide, store, and only then send.

#[cfg(test)]
mod faults;

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use landfall_alerting::{
    Config, Content, DeliveryState, Failure, Job, LinkKey, MessageSender, Outbox, Request, Router,
    annotation,
};
use landfall_model::time::Moment;
use landfall_store::{
    AlertChanges, DeliveryFilter, DeliveryStatus, IncidentKey, Result, Store, StoreError, Term,
};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{self, JoinError, JoinSet};
use tokio::time::Instant;

use crate::{Notifier, records};

const ERROR_BACKOFF: Duration = Duration::from_secs(1);
const ROUTING_INTERVAL: Duration = Duration::from_secs(1);
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// How often pending messages are checked for an expired backoff or rate limit.
const RETRY_POLL_INTERVAL: Duration = Duration::from_millis(200);

struct Session<'a> {
    store: &'a Store,
    term: Term,
    config: watch::Receiver<Arc<Config>>,
    sender: MessageSender,
    router: Router,
    outbox: Outbox,
    sending: JoinSet<Result<(), Failure>>,
    jobs: HashMap<task::Id, Job>,
    new_reports: Vec<(String, Moment)>,
    /// The incidents about which messages were queued since the last commit.
    told: BTreeMap<IncidentKey, Moment>,
    /// Callers who are answered once the changes are stored.
    waiting: Vec<oneshot::Sender<()>>,
    decide_at: Instant,
    remind_at: Instant,
    prune_at: Instant,
}

impl Notifier {
    /// Serves an [`Alerter`](landfall_alerting::Alerter) and sends messages until the term ends.
    ///
    /// Cancel-safe: the next leader resends an in-flight message with the same dedup key.
    pub async fn lead(&self, term: Term, requests: &mut mpsc::Receiver<Request>) {
        loop {
            // After a failed commit, memory is ahead of the store, so reload from the store.
            let session = async { Session::restore(self, term).await?.run(requests).await };
            let Err(error) = session.await;
            if let StoreError::LeaseLost = error {
                return;
            }
            tracing::warn!("alerting failed, and will reload its state from the database: {error}");
            while requests.try_recv().is_ok() {}
            tokio::time::sleep(ERROR_BACKOFF).await;
        }
    }
}

impl<'a> Session<'a> {
    pub async fn restore(notifier: &'a Notifier, term: Term) -> Result<Self> {
        let (Notifier { store, config, folder }, now) = (notifier, now());
        store.wait_for_alert_commits(term).await?;
        let open = store.open_alerts().await?.into_iter().map(records::tracked);
        let filter = DeliveryFilter { status: Some(DeliveryStatus::Pending), ..Default::default() };
        let pending = store.deliveries(&filter, u32::MAX).await?.into_iter().map(records::delivery);
        let (pending, last) = (pending.collect::<Result<_>>()?, store.last_delivery().await?);
        let recent = store
            .tries_since(now - Outbox::THROTTLE_WINDOW)
            .await?
            .into_iter()
            .map(records::delivery_attempt);
        let mut fresh_key = [0; 32];
        getrandom::fill(&mut fresh_key).expect("the system has a source of random bytes");
        let link_key = LinkKey::new(store.ensure_link_key(&hex::encode(fresh_key)).await?);
        Ok(Self {
            store,
            term,
            config: config.clone(),
            sender: MessageSender::new(folder, Some(link_key)),
            router: Router::restore(open.collect::<Result<Vec<_>>>()?),
            outbox: Outbox::restore(pending, last, &recent.collect::<Vec<_>>(), now),
            sending: JoinSet::new(),
            jobs: HashMap::new(),
            new_reports: Vec::new(),
            told: BTreeMap::new(),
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
                (false, _) => Instant::now() + RETRY_POLL_INTERVAL,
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
            let (sender, config, copy) = (self.sender.clone(), config.clone(), job.clone());
            let task = self.sending.spawn(async move { sender.send(&config, &copy, now()).await });
            self.jobs.insert(task.id(), job);
        }
        if is_due(&mut self.prune_at, PRUNE_INTERVAL.min(config.retention.duration()))
            && self.store.prune_alerts(self.term, now() - config.retention).await?
        {
            self.prune_at = Instant::now() + ROUTING_INTERVAL;
        }
        Ok(())
    }

    /// Routes alerts, commits the result, and returns the deliveries to try.
    async fn next_jobs(&mut self, config: &Config) -> Result<Vec<Job>> {
        let is_idle = self.router.is_idle() && self.outbox.is_idle();
        if !is_idle && is_due(&mut self.decide_at, ROUTING_INTERVAL) {
            self.route(config).await?;
        }
        let mut jobs = self.outbox.start(config, now());
        if is_due(&mut self.remind_at, REMINDER_INTERVAL) {
            let contacts = config.contacts.iter();
            let needing_refresh = contacts
                .filter(|entry| entry.1.channels.iter().any(|channel| channel.needs_refresh()));
            for notification in needing_refresh.filter_map(|(to, _)| self.router.reminder(to)) {
                jobs.extend(self.outbox.remind(config, notification, now()));
            }
        }
        self.commit(!jobs.is_empty()).await?;
        Ok(jobs)
    }

    /// Queues the due notifications in the outbox.
    async fn route(&mut self, config: &Config) -> Result<()> {
        let (muting, now) = (records::muting(self.store, now()).await?, now());
        for notification in self.router.decide(config, &muting, now) {
            let firing = notification.alerts.iter().filter(|entry| entry.ended_at.is_none());
            let incidents = firing
                .filter_map(|entry| entry.alert.annotation(annotation::INCIDENT)?.parse().ok());
            self.told.extend(incidents.map(|id| (IncidentKey(id), now)));
            self.outbox.enqueue(config, Content::Alerts(notification), now);
        }
        self.outbox.set_muting(muting);
        Ok(())
    }

    /// Commits the changes. Before a send, commits even if there are none, to verify the lease.
    async fn commit(&mut self, will_send: bool) -> Result<()> {
        let (deliveries, tries) = self.outbox.take_changes();
        for failed in deliveries.iter().filter(|delivery| delivery.state == DeliveryState::Failed) {
            let error = failed.error.as_deref().unwrap_or_default();
            tracing::error!("gave up on a message to {} by {}: {error}", failed.to, failed.channel);
        }
        let changes = AlertChanges {
            alerts: self.router.take_changes().into_iter().map(records::alert_record).collect(),
            deliveries: deliveries.into_iter().map(records::delivery_record).collect(),
            tries: tries.into_iter().map(records::try_record).collect(),
            reports: std::mem::take(&mut self.new_reports),
            told: std::mem::take(&mut self.told),
        };
        if will_send || changes != AlertChanges::default() {
            self.store.commit_alerts(self.term, changes).await?;
        }
        // Ignore callers that have stopped waiting.
        self.waiting.drain(..).for_each(|caller| _ = caller.send(()));
        Ok(())
    }

    async fn answer(&mut self, request: Request) -> Result<()> {
        match request {
            Request::SetFiring(alerts, caller) => {
                // Route first: after a freeze or clock jump, an ending alert may be due but unsent.
                if !self.router.is_idle() {
                    self.route(&self.config()).await?;
                }
                self.router.set_firing(alerts, now());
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
                        self.outbox.enqueue(&self.config(), Content::Report(report), now());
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

/// Returns whether a periodic job is due and, if so, schedules the next.
fn is_due(time: &mut Instant, interval: Duration) -> bool {
    let now = Instant::now();
    let is_due = *time <= now;
    if is_due {
        *time = now + interval;
    }
    is_due
}

pub(crate) fn now() -> Moment {
    #[cfg(test)]
    if let Some(wall) = faults::WALL_CLOCK.get() {
        return wall;
    }
    Moment(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64)
}
