//! The leader's loop over a real store: restarts, takeovers and kills.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use landfall_alerting::{Alert, Alerter, Config, Unavailable};
use landfall_model::time::{Millis, Moment};
use landfall_notifier::Notifier;
use landfall_store::{DeliveryFilter, DeliveryStatus, Location, SilenceKey, SilenceRecord, Store};
use landfall_testing::eventually;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::mock_server::MockServer;
use crate::rendering::digest;
use crate::{config, failed};

pub struct Leader {
    pub alerter: Alerter,
    store: Store,
    config: watch::Sender<Arc<Config>>,
    task: JoinHandle<()>,
}

impl Leader {
    /// Takes the lease from whoever has it.
    pub async fn start(location: &Location, settings: &str) -> Self {
        let store = Store::open(location).await.unwrap();
        let term = store.take_lease("test", Millis::hours(1), true).await.unwrap().unwrap();
        let ((config, receiver), (alerter, mut requests)) =
            (watch::channel(config(settings)), Alerter::new());
        let notifier = Notifier { store: store.clone(), config: receiver, folder: ".".into() };
        let task = tokio::spawn(async move { notifier.lead(term, &mut requests).await });
        Self { alerter, store, config, task }
    }

    async fn state(&self, tasks: &[&str]) -> Result<(), Unavailable> {
        self.alerter.set_firing(tasks.iter().map(|task| failed(task, "trade")).collect()).await
    }

    /// With no waits in the route, a stated alert is in the outbox by the time that the call returns.
    pub async fn drained(&self) {
        let filter = DeliveryFilter { status: Some(DeliveryStatus::Pending), ..Default::default() };
        let is_empty =
            async || self.store.deliveries(&filter, 1).await.unwrap().is_empty().then_some(());
        eventually("the outbox to empty", is_empty).await;
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub const NO_WAIT_ROUTE: &str = "route: {group_wait: 0s, group_interval: 0s}";

pub fn sqlite(folder: &Path) -> Location {
    Location::Sqlite(folder.join("landfall.db"))
}

async fn postgres() -> Location {
    let server = std::env::var("LANDFALL_TEST_POSTGRES_URL").expect("run tests/services.sh");
    let name = format!("alerting_{:x}", getrandom::u64().unwrap());
    let pool = sqlx::PgPool::connect(&server).await.unwrap();
    sqlx::query(sqlx::AssertSqlSafe(format!("CREATE DATABASE {name}")))
        .execute(&pool)
        .await
        .unwrap();
    Location::Postgres(format!("{}/{name}", server.rsplit_once('/').unwrap().0))
}

fn hook(url: &str) -> String {
    format!("owners: {{trade: {{webhook: {{url: '{url}'}}}}}}\nalerting: {{{NO_WAIT_ROUTE}}}")
}

fn received(server: &MockServer) -> Vec<String> {
    let seen = server.seen();
    seen.iter()
        .map(|request| {
            format!("{} {}", request.text("/status"), request.text("/commonLabels/task"))
        })
        .collect()
}

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn sqlite() {
                let folder = tempfile::tempdir().unwrap();
                super::$test(super::sqlite(folder.path())).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL: run tests/services.sh"]
            async fn postgres() {
                super::$test(super::postgres().await).await;
            }
        }
    )*};
}

on_both!(
    two_servers_send_one_message,
    a_restart_restores_silences_and_what_was_sent_before_it_sends,
    a_report_is_due_until_it_is_sent_and_is_sent_once,
    alerting_prunes_only_what_has_ended_and_does_not_renew_the_lease,
);

async fn two_servers_send_one_message(location: Location) {
    let server = MockServer::always(200, "").await;
    let old = Leader::start(&location, &hook(&server.url)).await;
    old.state(&["w/a"]).await.unwrap();
    old.drained().await;
    let new = Leader::start(&location, &hook(&server.url)).await;
    assert_eq!(old.state(&["w/a", "w/b"]).await, Err(Unavailable));
    new.state(&["w/a", "w/b"]).await.unwrap();
    new.drained().await;
    assert_eq!(received(&server), ["firing a", "firing b"]);
    eventually("the old leader to stop", async || old.task.is_finished().then_some(())).await;
}

async fn a_restart_restores_silences_and_what_was_sent_before_it_sends(location: Location) {
    let server = MockServer::always(200, "").await;
    let first = Leader::start(&location, &hook(&server.url)).await;
    let silence = SilenceRecord {
        id: SilenceKey(0),
        matchers: vec!["task=\"muted\"".into()],
        starts_at: Moment(0),
        ends_at: Moment(i64::MAX),
        made_by: "li".into(),
        comment: String::new(),
    };
    let silence = first.store.add_silence(silence).await.unwrap();
    first.state(&["w/sent", "w/muted"]).await.unwrap();
    first.drained().await;
    let before = first.alerter.firing().await.unwrap();
    drop(first);

    let second = Leader::start(&location, &hook(&server.url)).await;
    assert_eq!((before.len(), second.alerter.firing().await.unwrap()), (2, before));
    second.state(&["w/muted"]).await.unwrap();
    second.drained().await;
    assert_eq!(received(&server), ["firing sent", "resolved sent"]);
    second.store.end_silence(silence.id, Moment(1)).await.unwrap();
    let third = eventually("the muted alert", async || received(&server).into_iter().nth(2)).await;
    assert_eq!(third, "firing muted");
}

async fn a_report_is_due_until_it_is_sent_and_is_sent_once(location: Location) {
    let server = MockServer::always(200, "ok").await;
    let at = jiff::Timestamp::now().strftime("%H:%M");
    let settings =
        format!("owners: {{trade: {{slack: {{url: '{}'}}, digest: {{at: '{at}'}}}}}}", server.url);
    let first = Leader::start(&location, &settings).await;
    let due = first.alerter.due_reports().await.unwrap();
    assert_eq!((due.len(), &first.alerter.due_reports().await.unwrap()), (1, &due));
    let report = due[0].clone().with(digest().sections);
    first.alerter.send(report.clone()).await.unwrap();
    first.drained().await;
    let second = Leader::start(&location, &settings).await;
    assert_eq!(second.alerter.due_reports().await.unwrap(), []);
    second.alerter.send(report).await.unwrap();
    second.drained().await;
    assert_eq!(server.seen().len(), 1);
}

async fn alerting_prunes_only_what_has_ended_and_does_not_renew_the_lease(location: Location) {
    let server = MockServer::always(200, "").await;
    let leader = Leader::start(&location, &hook(&server.url)).await;
    let (store, lease) = (&leader.store, leader.store.lease().await.unwrap());
    leader.state(&["w/a", "w/b"]).await.unwrap();
    let ids: Vec<_> =
        store.open_alerts().await.unwrap().into_iter().map(|alert| alert.id).collect();
    store.acknowledge(&ids, "li", "", Moment(1)).await.unwrap();
    leader.state(&["w/b"]).await.unwrap();
    leader.drained().await;
    let term = landfall_store::Term { epoch: lease.epoch, length: Millis::hours(1) };
    assert!(!store.prune_alerts(term, Moment(1)).await.unwrap());
    assert!(store.prune_alerts(term, Moment(i64::MAX)).await.unwrap());
    let left = store.alerts(None, None, 10).await.unwrap();
    assert_eq!(left.iter().map(|alert| &alert.labels["task"]).collect::<Vec<_>>(), ["b"]);
    assert_eq!(store.open_acknowledgements().await.unwrap().len(), 1);
    assert_eq!(store.tries_since(Moment(0)).await.unwrap(), []);
    assert_eq!(store.lease().await.unwrap(), lease);
}

#[tokio::test]
async fn a_receiver_that_hangs_delays_no_other() {
    let (hanging, healthy) = (MockServer::always(0, "").await, MockServer::always(200, "").await);
    let hooks = format!("[{{url: '{}'}}, {{url: '{}'}}]", hanging.url, healthy.url);
    let settings =
        format!("owners: {{trade: {{webhook: {hooks}}}}}\nalerting: {{{NO_WAIT_ROUTE}}}");
    let folder = tempfile::tempdir().unwrap();
    let leader = Leader::start(&sqlite(folder.path()), &settings).await;
    leader.state(&["w/a", "w/b"]).await.unwrap();
    eventually("both alerts", async || (healthy.seen().len() == 2).then_some(())).await;
    let tries = leader.store.tries_of(1, 10).await.unwrap();
    assert_eq!(tries.iter().map(|attempt| attempt.ended_at).collect::<Vec<_>>(), [None]);
}

#[tokio::test]
async fn correcting_an_address_rescues_what_waits_for_it() {
    let (wrong, right) = (MockServer::always(502, "").await, MockServer::always(200, "").await);
    let folder = tempfile::tempdir().unwrap();
    let leader = Leader::start(&sqlite(folder.path()), &hook(&wrong.url)).await;
    leader.state(&["w/a"]).await.unwrap();
    leader.config.send(config(&hook(&right.url))).unwrap();
    leader.drained().await;
    assert_eq!(
        (received(&wrong)[0].as_str(), received(&right)),
        ("firing a", vec!["firing a".to_owned()])
    );
}

/// This test starts itself again as the leader that it kills, with the variable set.
#[tokio::test]
async fn a_leader_killed_between_deciding_and_sending_loses_nothing() {
    const NAME: &str = "leading::a_leader_killed_between_deciding_and_sending_loses_nothing";
    const VARIABLE: &str = "LANDFALL_TEST_LEADER_SETTINGS";
    if let Ok(settings) = std::env::var(VARIABLE) {
        let leader = Leader::start(&sqlite(Path::new(".")), &settings).await;
        let alerts: Vec<Alert> = ["w/a", "w/b"].map(|task| failed(task, "trade")).into();
        leader.alerter.set_firing(alerts).await.unwrap();
        return eventually("the kill", async || None).await;
    }
    let status = Arc::new(AtomicU16::new(502));
    let answer = Arc::clone(&status);
    let server = MockServer::start(move |_| (answer.load(Ordering::SeqCst), String::new())).await;
    let folder = tempfile::tempdir().unwrap();
    // The receiver is down for the first leader, and hangs for the second, which dies mid-request.
    for next_status in [0, 200] {
        let before = server.seen().len();
        let mut leader = tokio::process::Command::new(std::env::current_exe().unwrap());
        leader.args([NAME, "--exact"]).env(VARIABLE, hook(&server.url)).current_dir(&folder);
        let mut leader =
            leader.stdout(std::process::Stdio::null()).kill_on_drop(true).spawn().unwrap();
        eventually("a try", async || (server.seen().len() > before).then_some(())).await;
        leader.kill().await.unwrap();
        status.store(next_status, Ordering::SeqCst);
    }
    Leader::start(&sqlite(folder.path()), &hook(&server.url)).await.drained().await;

    let mut seen = server.seen();
    assert_eq!(seen.pop().unwrap().text("/commonLabels/task"), "b");
    assert!(seen.len() >= 3 && seen[0].text("/commonLabels/task") == "a");
    assert_eq!(seen[0].header("idempotency-key").len(), 16);
    for repeat in &seen {
        assert_eq!(repeat.header("idempotency-key"), seen[0].header("idempotency-key"));
        assert_eq!(repeat.body, seen[0].body);
    }
}
