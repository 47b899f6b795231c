//! Thousands of tasks on two schedulers and three workers, while each of them and the database fail.
//!
//! The verdict rests on the tasks' own journal. Each task holds a lock of its own, and one of its
//! pool's, which the kernel lets go only when its processes are gone.

use std::collections::{BTreeMap, HashSet};

use landfall_store::{AttemptStatus, RunFilter, RunState, WorkerState};
use nix::sys::signal::Signal;

use super::Cluster;
use super::postgres::Postgres;
use super::wire::Wire;
use crate::service::night::{Folder, eventually};
use crate::service::process::{Server, journal_reaches};

const TASKS: usize = 250;
const LEAST_RUNS: usize = 10;
const RUNS_AHEAD: u64 = 2;
const ROUNDS: usize = 2;
const WORKERS: [&str; 3] = ["a", "b", "c"];

/// Its arguments are its pool's slots, and how long its first attempt takes.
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
}

/// SplitMix64.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        ((mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb) >> 33) as usize % limit
    }
}

struct Storm {
    schedulers: Vec<(Server, Wire)>,
    workers: Vec<(Server, Wire)>,
    cluster: Cluster,
    postgres: Postgres,
    acknowledged: Vec<i64>,
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn no_fault_loses_a_task_or_runs_one_early_twice_at_once_or_past_its_pool() {
    let seed = std::env::var("LANDFALL_TEST_SEED").map_or(5, |seed| seed.parse().unwrap());
    let mut dice = Dice(seed);
    let (workflow, upstream) = workflow(&mut dice);
    let mut storm = Storm::gather(&workflow).await;
    for _ in 0..ROUNDS {
        use Fault::*;
        let mut faults = vec![
            KillLeader,
            StopLeader,
            FreezeLeader,
            BlockLeader,
            KillWorker,
            FreezeWorker,
            BlockWorker,
            CutConnections,
            RestartDatabase,
        ];
        while !faults.is_empty() {
            storm.feed().await;
            let lines = storm.cluster.project.journal().len();
            journal_reaches(&storm.cluster.project, lines + 20 + dice.below(100)).await;
            storm
                .strike(faults.swap_remove(dice.below(faults.len())), dice.below(WORKERS.len()))
                .await;
        }
    }
    while storm.acknowledged.len() < LEAST_RUNS {
        storm.trigger().await;
    }

    let store = &storm.cluster.store;
    eventually("every run to end", async || {
        (store.count_open_runs().await.ok()? == 0).then_some(())
    })
    .await;
    let runs = store.runs(&RunFilter::default(), None, 1000).await.unwrap();
    assert!(storm.acknowledged.iter().all(|&id| runs.iter().any(|run| run.id.0 == id)));
    assert!(runs.iter().all(|run| run.state == RunState::Success));
    let (mut ended, mut begun) = (HashSet::new(), BTreeMap::<_, usize>::new());
    let journal = storm.cluster.project.journal();
    for line in &journal {
        let (event, name) = line.split_once(' ').unwrap();
        let (run, task) = name.split_once("/t").unwrap();
        let (run, task): (i64, usize) = (run.parse().unwrap(), task.parse().unwrap());
        match event {
            "ended" => drop(ended.insert((run, task))),
            "began" => *begun.entry((run, task)).or_default() += 1,
            _ => panic!("{line}"),
        }
        assert!(upstream[task].iter().all(|&it| ended.contains(&(run, it))), "too early: {line}");
    }
    assert_eq!(ended.len(), runs.len() * TASKS, "tasks were lost");

    // Nothing ran more often than the store says, and something was really lost and run again.
    let mut lost = 0;
    for run in &runs {
        let attempts = storm.cluster.attempts(run.id).await;
        lost += attempts.iter().filter(|it| it.status == AttemptStatus::Lost).count();
        for task in 0..TASKS {
            let recorded = attempts.iter().filter(|it| it.task == format!("t{task}")).count();
            assert!(begun[&(run.id.0, task)] <= recorded, "{}/t{task} ran unrecorded", run.id);
        }
    }
    let repeated = begun.values().filter(|&&count| count > 1).count();
    println!(
        "seed {seed}: {} tasks, {lost} attempts lost, {repeated} tasks begun again",
        ended.len()
    );
    assert!(repeated > 0 && store.assigned().await.unwrap().is_empty());
}

/// With each task's upstream. Some tasks outlast a worker's lease.
fn workflow(dice: &mut Dice) -> (String, Vec<Vec<usize>>) {
    let (mut text, mut upstream) = ("name: load\ntasks:\n".to_owned(), Vec::new());
    for task in 0..TASKS {
        let is_long = task % 25 == 24;
        let mut needs: Vec<_> = (0..dice.below(3).min(task)).map(|_| dice.below(task)).collect();
        needs.dedup();
        needs.retain(|it| it % 25 != 24);
        let (pool, slots) = match dice.below(3) {
            _ if is_long => ("slow", "s1 s2 s3 s4 s5 s6 s7 s8"),
            0 => ("db", "d1 d2 d3"),
            _ => ("", ""),
        };
        let seconds = if is_long { 6.0 } else { dice.below(10) as f64 / 100.0 };
        let names: Vec<_> = needs.iter().map(|it| format!("t{it}")).collect();
        text += &format!(
            "  t{task}: {{shell: \"exec sh task.sh '{slots}' {seconds}\", pool: [{pool}], needs: [{}]}}\n",
            names.join(", ")
        );
        upstream.push(needs);
    }
    (text, upstream)
}

impl Storm {
    async fn gather(workflow: &str) -> Self {
        let (postgres, project) =
            (Postgres::start(false).await, Folder::with("pools: {db: 3, slow: 8}", &[workflow]));
        project.write("task.sh", TASK);
        project.sandbox.write("locks/turn", "");
        let cluster = Cluster::at(project, postgres.url.clone()).await;
        let mut storm = Self {
            schedulers: Vec::new(),
            workers: Vec::new(),
            cluster,
            postgres,
            acknowledged: Vec::new(),
        };
        for _ in 0..2 {
            storm.schedulers.push(storm.scheduler().await);
        }
        for name in WORKERS {
            storm.workers.push(storm.worker(name).await);
        }
        storm
    }

    async fn scheduler(&self) -> (Server, Wire) {
        let wire = Wire::to(&self.cluster.url);
        (self.cluster.scheduler(&format!("--lease 2s --database {}", wire.url)).await, wire)
    }

    async fn worker(&self, name: &str) -> (Server, Wire) {
        let wire = Wire::to(&self.cluster.url);
        (
            self.cluster
                .worker(name, &format!("--slots 7 --lease 3s --database {}", wire.url))
                .await,
            wire,
        )
    }

    /// Makes sure that a good deal of work is ahead.
    async fn feed(&mut self) {
        let store = &self.cluster.store;
        let counts =
            eventually("the store", async || store.count_open_instances().await.ok()).await;
        let waiting =
            counts.iter().filter(|(state, _)| !state.has_ended()).map(|it| it.1).sum::<u64>();
        for _ in waiting / TASKS as u64..RUNS_AHEAD {
            self.trigger().await;
        }
    }

    /// One that fails may have made a run all the same, which is then held to the same rules.
    async fn trigger(&mut self) {
        let node = &self.schedulers[self.acknowledged.len() % 2].0;
        let made = async || {
            let reply = self.cluster.try_on(node, "trigger load --format json").stdout;
            serde_json::from_str::<serde_json::Value>(&reply).ok()?["id"].as_i64()
        };
        let id = eventually("a run", made).await;
        self.acknowledged.push(id);
    }

    async fn strike(&mut self, fault: Fault, worker: usize) {
        let leader = eventually("a leader", async || {
            let leads = [
                self.cluster.leads(&self.schedulers[0].0).await,
                self.cluster.leads(&self.schedulers[1].0).await,
            ];
            leads.iter().position(|&it| it)
        })
        .await;
        println!("{fault:?}: leader {leader}, worker {}", WORKERS[worker]);
        let ((node, wire), standby) = (&self.schedulers[leader], &self.schedulers[1 - leader].0);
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
                    wire.block()
                }
                self.cluster.await_leader(standby).await;
                journal_reaches(&self.cluster.project, self.cluster.project.journal().len() + 10)
                    .await;
                node.signal(Signal::SIGCONT);
                wire.mend();
            }
            Fault::KillWorker => {
                self.workers[worker].0.signal(Signal::SIGKILL);
                self.workers[worker].0.exit_status().await;
                self.workers[worker] = self.worker(WORKERS[worker]).await;
            }
            Fault::FreezeWorker | Fault::BlockWorker => {
                let (node, wire) = &self.workers[worker];
                if let Fault::FreezeWorker = fault {
                    node.signal(Signal::SIGSTOP)
                } else {
                    wire.block()
                }
                let store = &self.cluster.store;
                eventually("its attempts to be given to others", async || {
                    let is_lost = store.workers().await.ok()?[worker].state == WorkerState::Lost;
                    (is_lost && store.orphans().await.ok()?.is_empty()).then_some(())
                })
                .await;
                node.signal(Signal::SIGCONT);
                wire.mend();
            }
            Fault::CutConnections => {
                let wires = || self.schedulers.iter().chain(&self.workers).map(|it| &it.1);
                wires().for_each(Wire::cut);
                wires().for_each(Wire::mend);
            }
            Fault::RestartDatabase => self.postgres.restart().await,
        }
    }
}
