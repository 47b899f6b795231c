//! Thousands of overlapping faults on a virtual clock, while alerts fire and end.
//!
//! Two nodes run real [`Session`]s on a real PostgreSQL. The test raises the alerts and acts as the
//! receivers, then checks what they accepted.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use landfall_alerting::{
    Addressee, Alert, Channel, Config, Contact, Failure, Job, Request, Severity, label,
};
use landfall_model::time::{Millis, Moment};
use landfall_store::{LastKeys, Result, StoreError, Term};
use landfall_testing::trials;
use landfall_testing::trials::{Rng, Tally};
use landfall_testing::virtual_database::{START, VirtualDatabase, seconds};
use serde_json::json;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use super::Session;
use crate::Notifier;

thread_local! {
    pub(super) static WALL_CLOCK: Cell<Option<Moment>> = const { Cell::new(None) };
}

const OWNERS: [&str; 2] = ["trade", "money"];
/// The minimum firing time that the rules ensure: the route's waits plus five seconds.
const MIN_ALERT_DURATION: Millis = Millis::seconds(13);
const LEASE: Millis = Millis::seconds(8);
/// The send timeout.
const TIMEOUT: Millis = Millis::seconds(30);

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillLeader,
    FreezeLeader,
    CutOffLeader,
    DemoteDatabase,
    FillDisk,
    StepLeaderClock,
    HangReceiver,
    CutOffReceiver,
}

const FAULTS: [Fault; 8] = {
    use Fault::*;
    [
        KillLeader,
        FreezeLeader,
        CutOffLeader,
        DemoteDatabase,
        FillDisk,
        StepLeaderClock,
        HangReceiver,
        CutOffReceiver,
    ]
};

#[derive(Default)]
struct Node<'a> {
    term: Option<Term>,
    session: Option<Session<'a>>,
    /// In-flight sends, each with its end time and result.
    sending: Vec<(Job, Moment, Result<(), Failure>)>,
    /// The node's wall clock error.
    skew: Millis,
    away_until: Moment,
}

#[derive(Default)]
struct Receiver {
    hangs_until: Moment,
    cut_off_until: Moment,
    /// By task: whether the last accepted message was a recovery.
    received: BTreeMap<String, bool>,
}

struct Cluster<'a> {
    notifier: &'a Notifier,
    database: VirtualDatabase,
    nodes: [Node<'a>; 2],
    receivers: [Receiver; 2],
    /// Alerts are numbered, and go to the owners in turn.
    raised: usize,
    firing: BTreeSet<usize>,
    rng: Rng,
    /// The true time.
    now: Moment,
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
fn no_fault_loses_an_alert_or_its_recovery() {
    let (count, faults) = if trials::is_full_run() { (4, 1000) } else { (1, 160) };
    trials::run("virtual-alerting", count, |rng| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.unwrap().block_on(trial(rng, faults))
    });
}

async fn trial(mut rng: Rng, faults: usize) -> Tally {
    let (faults, mut tally) = (rng.deal(&FAULTS, faults), Tally::default());
    let config = Arc::new(config());
    let (database, config) = (VirtualDatabase::create().await, watch::channel(config).1);
    let store = database.store.clone();
    let notifier = &Notifier { store, config, folder: "unused".into() };
    let (nodes, receivers, firing) = Default::default();
    let mut cluster =
        Cluster { notifier, database, nodes, receivers, raised: 0, firing, rng, now: START };
    for fault in faults {
        if cluster.rng.below(2) == 0 {
            cluster.firing.insert(cluster.raised);
            cluster.raised += 1;
        }
        cluster.inject(fault).await;
        tally.fault(fault);
        for _ in 0..=cluster.rng.below(3) {
            cluster.advance().await;
        }
    }
    let end = cluster.now;
    while let Some(number) =
        (0..cluster.raised).find(|&number| cluster.received(number) != Some(true))
    {
        let what = if cluster.received(number).is_some() { "the end of alert" } else { "alert" };
        assert!(cluster.now - end < Millis::minutes(30), "{what} {number} was lost");
        cluster.advance().await;
    }
    tally.checked("alerts", cluster.raised);
    tally
}

fn alert(number: usize) -> Alert {
    let alert = Alert::new("TaskFailed", Severity::Warning).about("load", &number.to_string());
    let alert = alert.with_label(label::ROOT_CAUSE, number % 3);
    alert.with_label(label::OWNER, OWNERS[number % OWNERS.len()])
}

impl Cluster<'_> {
    fn received(&self, number: usize) -> Option<bool> {
        self.receivers[number % OWNERS.len()].received.get(&number.to_string()).copied()
    }

    /// One fault in four outlasts the lease.
    async fn inject(&mut self, fault: Fault) {
        let (min, max) = if self.rng.below(4) == 0 { (8, 30) } else { (1, 4) };
        let until = self.now + seconds(&mut self.rng, min, max);
        let epoch = |node: usize| self.nodes[node].term.map(|term| term.epoch);
        let node = usize::from(epoch(1) > epoch(0));
        let receiver = self.rng.below(OWNERS.len());
        match fault {
            Fault::KillLeader | Fault::CutOffLeader => {
                // The last cycle fails at a write, or sends a message without recording it.
                self.database.fail_soon(self.now, &mut self.rng).await;
                self.cycle(node).await;
                let node = &mut self.nodes[node];
                (node.session, node.away_until) = (None, until);
                node.term = node.term.filter(|_| matches!(fault, Fault::CutOffLeader));
            }
            Fault::FreezeLeader => self.nodes[node].away_until = until,
            Fault::DemoteDatabase => self.database.read_only_until = until,
            Fault::FillDisk => self.database.full_until = until,
            Fault::StepLeaderClock => self.nodes[node].skew = seconds(&mut self.rng, -45, 45),
            Fault::HangReceiver => self.receivers[receiver].hangs_until = until,
            Fault::CutOffReceiver => self.receivers[receiver].cut_off_until = until,
        }
    }

    async fn advance(&mut self) {
        self.now = self.now + seconds(&mut self.rng, 1, 4);
        self.database.advance_to(self.now).await;
        for node in self.rng.deal(&[0, 1], 2) {
            if self.nodes[node].away_until <= self.now {
                self.cycle(node).await;
            }
        }
    }

    /// An error ends the session, as it does in [`Notifier::lead`].
    async fn cycle(&mut self, node: usize) {
        WALL_CLOCK.set(Some(self.now + self.nodes[node].skew));
        if let Err(error) = self.try_cycle(node).await {
            let node = &mut self.nodes[node];
            node.session = None;
            node.term = node.term.filter(|_| !matches!(error, StoreError::LeaseLost));
        }
    }

    async fn try_cycle(&mut self, node: usize) -> Result<()> {
        let Self { notifier, database, nodes, receivers, firing, rng, now, .. } = self;
        let (node, store, now) = (&mut nodes[node], &database.store, *now);
        if node.term.is_none() {
            node.term = store.take_lease("test", LEASE, false).await?;
        }
        let Some(term) = node.term else { return Ok(()) };
        let is_restored = node.session.is_none();
        if is_restored {
            node.sending.clear();
            node.session = Some(Session::restore(notifier, term).await?);
        }
        let (session, wall) = (node.session.as_mut().unwrap(), now + node.skew);
        let config = session.config();
        for (job, _, result) in node.sending.extract_if(.., |(_, ends_at, _)| *ends_at <= now) {
            session.outbox.finish(&config, job, result, wall);
        }
        // A new session steps first. Later cycles start with a request or a timer.
        let mut still_firing = firing.clone();
        if !is_restored && rng.below(2) == 0 {
            for entry in session.router.firing() {
                if entry.since + MIN_ALERT_DURATION <= wall {
                    still_firing.remove(&entry.alert.label(label::TASK).unwrap().parse().unwrap());
                }
            }
            let alerts = still_firing.iter().copied().map(alert).collect();
            session.answer(Request::SetFiring(alerts, oneshot::channel().0)).await?;
        }
        session.decide_at = Instant::now();
        let jobs = session.next_jobs(&config).await?;
        // The rules see an alert as ended only once that is stored.
        *firing = still_firing;
        for job in jobs {
            let receiver = OWNERS.iter().position(|&owner| owner == job.delivery.to.name());
            let failed = || Err(Failure::Transient("no answer".to_owned()));
            let (ends_at, result) = match receiver.map(|receiver| &mut receivers[receiver]) {
                Some(receiver) if now < receiver.hangs_until => (now + TIMEOUT, failed()),
                Some(receiver) if now < receiver.cut_off_until => (now, failed()),
                Some(receiver) => {
                    receiver.accept(&job);
                    (now, Ok(()))
                }
                // A copy sent to the fallback does not count as received.
                None => (now, Ok(())),
            };
            node.sending.push((job, ends_at, result));
        }
        // The scheduler's loop renews the lease.
        store.commit(term, LastKeys::default(), &[]).await
    }
}

impl Receiver {
    fn accept(&mut self, job: &Job) {
        for entry in job.delivery.message.alerts() {
            let task = entry.alert.label(label::TASK).unwrap().to_owned();
            let has_ended = entry.ended_at.is_some();
            assert!(
                !has_ended || self.received.contains_key(&task),
                "alert {task} was resolved before it was sent"
            );
            self.received.insert(task, has_ended);
        }
    }
}

/// Two owners and a fallback receiver, each with a webhook.
fn config() -> Config {
    let fallback = Addressee::Receiver("ops".to_owned());
    let mut config = Config { fallback: Some(fallback.clone()), ..Config::default() };
    for to in OWNERS.map(|name| Addressee::Owner(name.to_owned())).into_iter().chain([fallback]) {
        let webhook = json!({"url": format!("http://127.0.0.1/{}", to.name())});
        let channels = vec![Channel::Webhook(serde_json::from_value(webhook).unwrap())];
        config.contacts.insert(to, Contact { channels, ..Contact::default() });
    }
    config.route.grouping.group_wait = Millis::seconds(4);
    config.route.grouping.group_interval = Millis::seconds(4);
    config
}
