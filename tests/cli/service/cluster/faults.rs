//! Thousands of tasks on two schedulers and three workers, while each of them and the database fail.
//!
//! Results are checked against the tasks' own journal. Each task holds its own lock and a pool
//! lock, which the kernel releases only when its processes exit. Every other run of a second
//! workflow fails, and a webhook must receive each failure.

use std::collections::{BTreeMap, HashSet};

use landfall_model::state::{AttemptStatus, RunState};
use landfall_store::{DeliveryFilter, DeliveryStatus, RunFilter, WorkerState};
use landfall_testing::trials::{self, Rng, Tally};
use landfall_testing::{connect, eventually, execute};
use nix::sys::signal::Signal;

use super::Cluster;
use super::postgres::Postgres;
use super::proxy::TcpProxy;
use crate::service::fixture::Folder;
use crate::service::inbox::Inbox;
use crate::service::process::Server;
use crate::service::self_monitoring::health;

const TASKS: usize = 250;
const MIN_RUNS: usize = 10;
const RUNS_AHEAD: u64 = 2;
const WORKERS: [&str; 3] = ["a", "b", "c"];

/// The task script. Its arguments are its pool's slots and its first attempt's duration.
const TASK: &str = r#"
name=$LANDFALL_RUN/$LANDFALL_TASK
note() { echo "$1 $name" >> $HERE/journal; }
exec 9> $HERE/locks/$LANDFALL_RUN-$LANDFALL_TASK
flock -n 9 || note twice
if [ -n "$1" ]; then
    exec 8> $HERE/locks/turn
    flock 8
    for slot in $1 none; do
        exec 7> $HERE/locks/$slot
        flock -n 7 && break
    done
    exec 8>&-
    [ $slot != none ] || note overflow
fi
note began
if [ $LANDFALL_ATTEMPT = 1 ]; then sleep $2; fi
note ended
"#;

const FRAGILE: &str = "name: fragile\ntasks: {check: {shell: 'exit $((LANDFALL_RUN % 2))'}}";

/// Replaces PostgreSQL's clock with one that the test can step.
const CLOCK: &str = "
    CREATE TABLE clock_skew AS SELECT interval '0' AS skew;
    CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz LANGUAGE sql
        AS 'SELECT pg_catalog.clock_timestamp() + skew FROM clock_skew';
    ALTER DATABASE postgres SET search_path = public, pg_catalog";

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillLeader,
    StopLeader,
    FreezeLeader,
    BlockLeader,
    KillWorker,
    FreezeWorker,
    BlockWorker,
    CutConnections,
    RestartDatabase,
    DemoteDatabase,
    FillDisk,
    StepDatabaseClock,
    HangReceiver,
}

const FAULTS: [Fault; 13] = {
    use Fault::*;
    [
        KillLeader,
        StopLeader,
        FreezeLeader,
        BlockLeader,
        KillWorker,
        FreezeWorker,
        BlockWorker,
        CutConnections,
        RestartDatabase,
        DemoteDatabase,
        FillDisk,
        StepDatabaseClock,
        HangReceiver,
    ]
};

struct FaultTrial {
    schedulers: Vec<(Server, TcpProxy)>,
    workers: Vec<(Server, TcpProxy)>,
    cluster: Cluster,
    postgres: Postgres,
    receiver: (Inbox, TcpProxy),
    acknowledged: Vec<i64>,
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
fn no_fault_loses_a_task_or_an_alert_or_runs_a_task_early_twice_at_once_or_past_its_pool() {
    let (count, rounds) = if trials::is_full_run() { (4, 6) } else { (1, 2) };
    trials::run("real", count, |rng| {
        tokio::runtime::Runtime::new().unwrap().block_on(trial(rng, rounds))
    });
}

async fn trial(mut rng: Rng, rounds: usize) -> Tally {
    let (workflow, upstream) = workflow(&mut rng);
    let (mut rig, mut tally) = (FaultTrial::start(&workflow).await, Tally::default());
    let mut is_hanging = false;
    for fault in rng.deal(&FAULTS, rounds * FAULTS.len()) {
        rig.feed().await;
        rig.await_progress(5 + rng.below(20)).await;
        // One of the two fails, and the other may supersede it.
        rig.trigger("fragile").await;
        rig.trigger("fragile").await;
        rig.inject(fault, rng.below(WORKERS.len())).await;
        tally.fault(fault);
        // A receiver hangs throughout the next fault too.
        let hangs = matches!(fault, Fault::HangReceiver);
        if std::mem::replace(&mut is_hanging, hangs) && !hangs {
            rig.revive_receiver();
        }
    }
    rig.revive_receiver();
    let filter = |name: &str| RunFilter { workflow: Some(name.to_owned()), ..RunFilter::default() };
    let store = rig.cluster.store.clone();
    let loads =
        eventually("the store", async || store.runs(&filter("load"), None, 1000).await.ok());
    for _ in loads.await.len()..MIN_RUNS {
        rig.trigger("load").await;
    }

    // Wait in steps, since finishing all the work is slow on a busy machine.
    let mut open = u64::MAX;
    while open > 0 {
        let fewer = async || store.count_open_runs().await.ok().filter(|&count| count < open);
        open = eventually("a run to end", fewer).await;
    }
    let runs = store.runs(&filter("load"), None, 1000).await.unwrap();
    let fragile = store.runs(&filter("fragile"), None, 1000).await.unwrap();
    let made: HashSet<_> = runs.iter().chain(&fragile).map(|run| run.id.0).collect();
    assert!(rig.acknowledged.iter().all(|id| made.contains(id)));
    for run in &fragile {
        let fails = run.id.0 % 2 == 1;
        assert_eq!(run.state, if fails { RunState::Failed } else { RunState::Success });
        if fails {
            rig.await_alert(run.id.0).await;
            tally.checked("alerts", 1);
        }
    }
    assert!(runs.iter().all(|run| run.state == RunState::Success));
    let (mut ended, mut begun) = (HashSet::new(), BTreeMap::<_, usize>::new());
    let journal = rig.cluster.project.journal();
    for line in &journal {
        let (event, name) = line.split_once(' ').unwrap();
        let (run, task) = name.split_once("/t").unwrap();
        let (run, task): (i64, usize) = (run.parse().unwrap(), task.parse().unwrap());
        match event {
            "ended" => drop(ended.insert((run, task))),
            "began" => *begun.entry((run, task)).or_default() += 1,
            _ => panic!("{line}"),
        }
        assert!(
            upstream[task].iter().all(|&index| ended.contains(&(run, index))),
            "too early: {line}"
        );
    }
    assert_eq!(ended.len(), runs.len() * TASKS, "tasks were lost");

    // Nothing ran more often than the store says, and something was really lost and run again.
    let mut lost = 0;
    for run in &runs {
        let attempts = rig.cluster.attempts(run.id).await;
        lost += attempts.iter().filter(|attempt| attempt.status == AttemptStatus::Lost).count();
        for task in 0..TASKS {
            let recorded =
                attempts.iter().filter(|attempt| attempt.task == format!("t{task}")).count();
            assert!(begun[&(run.id.0, task)] <= recorded, "{}/t{task} ran unrecorded", run.id);
        }
    }
    let repeated = begun.values().filter(|&&count| count > 1).count();
    assert!(repeated > 0 && store.assigned().await.unwrap().is_empty());
    tally.checked("tasks", ended.len());
    tally.checked("lost-attempts", lost);
    tally
}

/// Returns a workflow and each task's upstream. Some tasks outlast a worker's lease.
fn workflow(rng: &mut Rng) -> (String, Vec<Vec<usize>>) {
    let (mut text, mut upstream) = ("name: load\ntasks:\n".to_owned(), Vec::new());
    for task in 0..TASKS {
        let is_long = task % 25 == 24;
        let mut needs: Vec<_> = (0..rng.below(3).min(task)).map(|_| rng.below(task)).collect();
        needs.dedup();
        needs.retain(|need| need % 25 != 24);
        let (pool, slots) = match rng.below(3) {
            _ if is_long => ("slow", "s1 s2 s3 s4 s5 s6 s7 s8"),
            0 => ("db", "d1 d2 d3"),
            _ => ("", ""),
        };
        // The full run has several clusters on one machine, so its tasks are slower.
        let unit = if trials::is_full_run() { 0.1 } else { 0.01 };
        let seconds = if is_long { 6.0 } else { rng.below(10) as f64 * unit };
        let names: Vec<_> = needs.iter().map(|need| format!("t{need}")).collect();
        text += &format!(
            "  t{task}: {{shell: \"exec sh task.sh '{slots}' {seconds:.2}\", pool: [{pool}], needs: [{}]}}\n",
            names.join(", ")
        );
        upstream.push(needs);
    }
    (text, upstream)
}

impl FaultTrial {
    async fn start(workflow: &str) -> Self {
        let (postgres, inbox) = (Postgres::start(false).await, Inbox::webhook().await);
        execute(&mut connect(&postgres.url).await, CLOCK).await;
        let proxy = TcpProxy::to(&inbox.url(""));
        let alerting = inbox.settings().replace(&inbox.url(""), &proxy.url);
        let settings = format!("pools: {{db: 3, slow: 8}}\n{alerting}");
        let project = Folder::with(&settings, &[workflow, FRAGILE]);
        project.write("task.sh", TASK);
        project.sandbox.write("locks/turn", "");
        let cluster = Cluster::at(project, postgres.url.clone()).await;
        let mut rig = Self {
            schedulers: Vec::new(),
            workers: Vec::new(),
            cluster,
            postgres,
            receiver: (inbox, proxy),
            acknowledged: Vec::new(),
        };
        for _ in 0..2 {
            rig.schedulers.push(rig.scheduler().await);
        }
        for name in WORKERS {
            rig.workers.push(rig.worker(name).await);
        }
        rig
    }

    async fn scheduler(&self) -> (Server, TcpProxy) {
        let proxy = TcpProxy::to(&self.cluster.url);
        (self.cluster.scheduler(&format!("--lease 2s --database {}", proxy.url)).await, proxy)
    }

    async fn worker(&self, name: &str) -> (Server, TcpProxy) {
        let proxy = TcpProxy::to(&self.cluster.url);
        (
            self.cluster
                .worker(name, &format!("--slots 7 --lease 3s --database {}", proxy.url))
                .await,
            proxy,
        )
    }

    /// Triggers runs so that enough work is always pending.
    async fn feed(&mut self) {
        let store = &self.cluster.store;
        let counts =
            eventually("the store", async || store.count_open_instances().await.ok()).await;
        let waiting =
            counts.iter().filter(|(state, _)| !state.has_ended()).map(|entry| entry.1).sum::<u64>();
        for _ in waiting / TASKS as u64..RUNS_AHEAD {
            self.trigger("load").await;
        }
    }

    /// Triggers a run. A failed request may still create one, which is checked like the rest.
    async fn trigger(&mut self, workflow: &str) {
        let node = &self.schedulers[self.acknowledged.len() % 2].0;
        let made = async || {
            let reply =
                self.cluster.try_on(node, &format!("trigger {workflow} --format json")).stdout;
            serde_json::from_str::<serde_json::Value>(&reply).ok()?["id"].as_i64()
        };
        let id = eventually("a run", made).await;
        self.acknowledged.push(id);
    }

    /// Waits for about so many more lines in the journal.
    async fn await_progress(&self, lines: usize) {
        let journal = self.cluster.project.sandbox.path("journal");
        let size = || journal.metadata().unwrap().len();
        let wanted = size() + (lines * "began 10/t100".len()) as u64;
        eventually("the journal to grow", async || (size() >= wanted).then_some(())).await;
    }

    async fn await_alert(&self, run: i64) {
        let is_match = |body: &String| {
            let body: serde_json::Value = serde_json::from_str(body).unwrap();
            body["alerts"].as_array().unwrap().iter().any(|alert| {
                let labels = &alert["labels"];
                let is_of_run = labels["run"].as_str() == Some(&run.to_string());
                labels["alertname"] == "TaskFailed" && is_of_run && alert["status"] == "firing"
            })
        };
        let received =
            async || self.receiver.0.of("ops").await.iter().rev().any(is_match).then_some(());
        eventually(&format!("the alert of run {run}"), received).await;
    }

    /// Restores the receiver. Messages sent while it hung are lost.
    fn revive_receiver(&self) {
        self.receiver.1.cut();
        self.receiver.1.restore();
    }

    async fn administer(&self, statements: &[&str]) {
        let mut admin = connect(&self.postgres.url).await;
        for statement in statements {
            execute(&mut admin, statement).await;
        }
    }

    async fn inject(&mut self, fault: Fault, worker: usize) {
        let leader = eventually("a leader", async || {
            let leads = [
                self.cluster.leads(&self.schedulers[0].0).await,
                self.cluster.leads(&self.schedulers[1].0).await,
            ];
            leads.iter().position(|&lead| lead)
        })
        .await;
        println!("{fault:?}: leader {leader}, worker {}", WORKERS[worker]);
        let ((node, proxy), standby) = (&self.schedulers[leader], &self.schedulers[1 - leader].0);
        match fault {
            Fault::KillLeader | Fault::StopLeader => {
                node.signal(if let Fault::KillLeader = fault {
                    Signal::SIGKILL
                } else {
                    Signal::SIGTERM
                });
                self.cluster.await_leader(standby).await;
                self.schedulers[leader] = self.scheduler().await;
            }
            Fault::FreezeLeader | Fault::BlockLeader => {
                if let Fault::FreezeLeader = fault {
                    node.signal(Signal::SIGSTOP)
                } else {
                    proxy.block()
                }
                self.cluster.await_leader(standby).await;
                self.await_progress(10).await;
                node.signal(Signal::SIGCONT);
                proxy.restore();
            }
            Fault::KillWorker => {
                self.workers[worker].0.signal(Signal::SIGKILL);
                self.workers[worker].0.exit_status().await;
                self.workers[worker] = self.worker(WORKERS[worker]).await;
            }
            Fault::FreezeWorker | Fault::BlockWorker => {
                let (node, proxy) = &self.workers[worker];
                if let Fault::FreezeWorker = fault {
                    node.signal(Signal::SIGSTOP)
                } else {
                    proxy.block()
                }
                let store = &self.cluster.store;
                eventually("its attempts to be given to others", async || {
                    let is_lost = store.workers().await.ok()?[worker].state == WorkerState::Lost;
                    (is_lost && store.orphans().await.ok()?.is_empty()).then_some(())
                })
                .await;
                node.signal(Signal::SIGCONT);
                proxy.restore();
            }
            Fault::CutConnections => {
                let wires = || self.schedulers.iter().chain(&self.workers).map(|entry| &entry.1);
                wires().for_each(TcpProxy::cut);
                wires().for_each(TcpProxy::restore);
            }
            Fault::RestartDatabase => self.postgres.restart().await,
            Fault::DemoteDatabase => {
                let reload = "SELECT pg_reload_conf()";
                self.administer(&["ALTER SYSTEM SET default_transaction_read_only = on", reload])
                    .await;
                await_outage(node).await;
                self.administer(&["ALTER SYSTEM RESET default_transaction_read_only", reload])
                    .await;
            }
            Fault::FillDisk => {
                self.postgres.fill_disk();
                await_outage(node).await;
                self.postgres.restart().await;
            }
            // Forward by far more than any lease, and next time back.
            Fault::StepDatabaseClock => {
                self.administer(&["UPDATE clock_skew SET skew = interval '1 minute' - skew"]).await
            }
            Fault::HangReceiver => {
                self.receiver.1.block();
                let pending =
                    DeliveryFilter { status: Some(DeliveryStatus::Pending), ..Default::default() };
                let store = self.cluster.store.clone();
                let is_held = async || {
                    let waiting = store.deliveries(&pending, 1000).await.ok()?;
                    waiting.iter().any(|delivery| delivery.tries > 0).then_some(())
                };
                self.trigger("fragile").await;
                self.trigger("fragile").await;
                eventually("a message to be held up", is_held).await;
            }
        }
    }
}

async fn await_outage(node: &Server) {
    eventually("an outage", async || (health(node).await.0 == 503).then_some(())).await;
}
