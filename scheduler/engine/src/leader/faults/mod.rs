//! Thousands of overlapping faults on a virtual clock, among two schedulers and three workers.
//!
//! The schedulers are real [`Leader`]s on a real PostgreSQL; the test only decides when each runs a
//! cycle. The workers are fakes, and the assertions use their journal.

mod journal;
mod worker;

use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};
use landfall_project::{SourceFile, Sources};
use landfall_store::{CommandKey, Location, Origin, RunFilter, WorkerState};
use landfall_testing::trials;
use landfall_testing::trials::{Rng, Tally};
use landfall_testing::virtual_database::{START, VirtualDatabase, seconds};
use tokio::time::Instant;

use self::journal::{Journal, PERIOD, PROJECT, TASKS};
use self::worker::VirtualWorker;
use super::{Leader, WorkerBackend};
use crate::{Actor, Command, Engine, Refusal, Reply, Settings, Trigger, clock};

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillLeader,
    FreezeLeader,
    CutOffLeader,
    KillWorker,
    FreezeWorker,
    CutOffWorker,
    DemoteDatabase,
    FillDisk,
    StepLeaderClock,
    StepDatabaseClock,
}

const FAULTS: [Fault; 10] = {
    use Fault::*;
    [
        KillLeader,
        FreezeLeader,
        CutOffLeader,
        KillWorker,
        FreezeWorker,
        CutOffWorker,
        DemoteDatabase,
        FillDisk,
        StepLeaderClock,
        StepDatabaseClock,
    ]
};

struct Scheduler {
    leader: Leader,
    /// The offset of the node's wall clock from the true time.
    skew: Millis,
    paused_until: Moment,
}

struct Cluster {
    database: VirtualDatabase,
    schedulers: Vec<Scheduler>,
    workers: Vec<VirtualWorker>,
    journal: Journal,
    rng: Rng,
    /// The true time.
    now: Moment,
    /// What the monotonic clock read at the start.
    origin: Instant,
    /// The trigger commands that the store has accepted.
    command_ids: Vec<CommandKey>,
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
fn no_fault_loses_a_task_or_runs_one_early_twice_at_once_or_past_its_pool() {
    let (count, faults) = if trials::is_full_run() { (6, 1000) } else { (1, 150) };
    trials::run("virtual-scheduling", count, |rng| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.unwrap().block_on(trial(rng, faults))
    });
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_step_of_the_databases_clock_does_not_shorten_a_workers_lease() {
    let mut cluster = Cluster::start(Rng(1)).await;
    let store = cluster.database.store.clone();
    while cluster.now < START + Millis::seconds(10) {
        cluster.advance().await;
    }
    let last_heard = cluster.now;
    cluster.workers[0].paused_until = last_heard + Millis::hours(1);
    cluster.database.skew = Millis::minutes(1);
    while store.workers().await.unwrap()[0].state != WorkerState::Lost {
        assert!(cluster.now - last_heard < Millis::seconds(30), "it was never given up");
        cluster.advance().await;
    }
    assert!(cluster.now - last_heard >= worker::LEASE);
}

async fn trial(mut rng: Rng, faults: usize) -> Tally {
    let (faults, mut tally) = (rng.deal(&FAULTS, faults), Tally::default());
    let mut cluster = Cluster::start(rng).await;
    for fault in faults {
        cluster.inject(fault).await;
        tally.fault(fault);
        for _ in 0..=cluster.rng.below(3) {
            cluster.advance().await;
        }
        if cluster.rng.below(20) == 0 {
            cluster.trigger().await;
        }
    }
    cluster.check(&mut tally).await;
    tally
}

impl Cluster {
    async fn start(rng: Rng) -> Self {
        let (database, origin) = (VirtualDatabase::create().await, Instant::now());
        clock::VIRTUAL.set(Some((START, origin)));
        let mut settings = Settings::new("unused", Location::Postgres(String::new()));
        (settings.lease, settings.horizon) = (Millis::seconds(4), Millis::minutes(1));
        settings.event_capacity = 1;
        let scheduler = || {
            let (engine, requests) = Engine::new(settings.clone(), database.store.clone());
            let leader = Leader::new(engine, requests, WorkerBackend::remote());
            Scheduler { leader, skew: Millis::ZERO, paused_until: START }
        };
        let mut schedulers = vec![scheduler(), scheduler()];
        let files = PROJECT.map(|(path, text)| (path.to_owned(), SourceFile::plain(text)));
        let first = &mut schedulers[0].leader;
        let files = first
            .engine
            .stage(&Actor::unrestricted("test"), &Sources::from_files(files).unwrap())
            .await
            .unwrap();
        let publish = Command::Publish { files, publication: Default::default() };
        let command_id = first.engine.enqueue(Actor::unrestricted("test"), publish).await.unwrap();
        first.step().await.unwrap();
        assert_eq!(
            first.engine.wait_for_published(command_id, None).await.unwrap().release.problems,
            []
        );
        let workers = ["a", "b", "c"].map(|name| VirtualWorker::new(name, &settings)).into();
        let (journal, command_ids) = Default::default();
        Self { database, schedulers, workers, journal, rng, now: START, origin, command_ids }
    }

    /// One fault in four lasts about as long as a lease, or longer.
    async fn inject(&mut self, fault: Fault) {
        let (least, most) = if self.rng.below(4) == 0 { (4, 12) } else { (1, 3) };
        let until = self.now + seconds(&mut self.rng, least, most);
        let skew = seconds(&mut self.rng, -45, 45);
        let epoch = |node: usize| self.schedulers[node].leader.term.map(|term| term.epoch);
        let node = usize::from(epoch(1) > epoch(0));
        let worker = self.rng.below(self.workers.len());
        match fault {
            Fault::KillLeader => {
                self.interrupt(node, until).await;
                let old = &mut self.schedulers[node].leader;
                let (engine, requests) =
                    Engine::new(old.engine.settings().clone(), self.database.store.clone());
                let mut new = Leader::new(engine, requests, WorkerBackend::remote());
                // No cycle here waits on the listener, and a new one would cost a connection.
                std::mem::swap(&mut new.listener, &mut old.listener);
                *old = new;
            }
            Fault::FreezeLeader => self.schedulers[node].paused_until = until,
            Fault::CutOffLeader => self.interrupt(node, until).await,
            Fault::KillWorker => self.workers[worker].kill(until, &mut self.journal),
            Fault::FreezeWorker => self.workers[worker].paused_until = until,
            Fault::CutOffWorker => self.workers[worker].cut_off_until = until,
            Fault::DemoteDatabase => self.database.read_only_until = until,
            Fault::FillDisk => self.database.full_until = until,
            Fault::StepLeaderClock => self.schedulers[node].skew = skew,
            Fault::StepDatabaseClock => self.database.skew = Millis(skew.0 / 4),
        }
    }

    /// Runs a cycle that fails at some write, or commits without getting the acknowledgement.
    async fn interrupt(&mut self, node: usize, until: Moment) {
        self.advance_workers().await;
        self.database.fail_soon(self.now, &mut self.rng).await;
        self.cycle(node).await;
        self.database.advance_to(self.now).await;
        let scheduler = &mut self.schedulers[node];
        (scheduler.leader.state, scheduler.paused_until) = (None, until);
    }

    /// Advances about a second and runs a cycle on every available node.
    async fn advance(&mut self) {
        self.advance_workers().await;
        for node in self.rng.deal(&[0, 1], 2) {
            if self.schedulers[node].paused_until <= self.now {
                self.cycle(node).await;
            }
        }
    }

    async fn advance_workers(&mut self) {
        self.now = self.now + Millis(500 + self.rng.below(1000) as i64);
        let Self { database, workers, journal, rng, now, .. } = self;
        database.advance_to(*now).await;
        workers.iter_mut().for_each(|worker| worker.run_until(*now, journal));
        for worker in workers {
            // After a database error the worker keeps its state and retries.
            let _ = worker.exchange(&database.store, *now, journal, rng).await;
        }
    }

    async fn cycle(&mut self, node: usize) {
        let scheduler = &mut self.schedulers[node];
        let wall = self.now + scheduler.skew;
        self.journal.latest_reading = self.journal.latest_reading.max(wall);
        clock::VIRTUAL.set(Some((wall, self.origin + (self.now - START).duration())));
        scheduler.leader.step().await.unwrap();
    }

    async fn trigger(&mut self) {
        let trigger = Command::Trigger(Trigger { workflow: "manual".into(), ..Trigger::default() });
        let posted = self.schedulers[0].leader.engine.enqueue(Actor::unrestricted("test"), trigger);
        self.command_ids.extend(posted.await.ok());
    }

    /// Checks that, without further faults, all work that is due completes.
    async fn check(&mut self, tally: &mut Tally) {
        let (store, end) = (self.database.store.clone(), self.now);
        let ticks = (1..).map(|number| START + Millis(PERIOD.0 * number));
        let ticks: Vec<_> = ticks.take_while(|&tick| tick <= end).collect();
        let expected = ticks.len() * TASKS + ticks.len() / 3 + self.command_ids.len();
        while self.journal.done_by(end) < expected {
            assert!(self.now - end < Millis::minutes(20), "tasks were lost");
            self.advance().await;
        }
        assert_eq!(self.journal.done_by(end), expected);
        let is_due = |tick: Moment, origin: Origin| {
            origin == Origin::Hand || (origin == Origin::Schedule && tick <= end)
        };
        while store.open_runs().await.unwrap().iter().any(|run| is_due(run.tick, run.origin)) {
            assert!(self.now - end < Millis::minutes(20), "a run never ended");
            self.advance().await;
        }

        // A run's end starts another in the next cycle, which may be that of a new leader.
        for _ in 0..20 {
            self.advance().await;
        }

        let mut runs = store.runs(&RunFilter::default(), None, 100_000).await.unwrap();
        let events = runs.iter().flat_map(|run| &run.events);
        let causes = Vec::from_iter(events.map(|event| event.cause.as_ref().unwrap().run));
        runs.retain(|run| is_due(run.tick, run.origin));
        runs.sort_by_key(|run| run.tick);
        for run in runs.iter().filter(|run| run.origin == Origin::Schedule) {
            let started = causes.iter().filter(|&&cause| cause == run.id.0).count();
            assert_eq!(started, 1, "each event starts one run: {run:?}");
        }
        let loads = runs.iter().filter(|run| run.workflow == "load");
        assert_eq!(Vec::from_iter(loads.map(|run| run.tick)), ticks, "each period has one run");
        for &command_id in &self.command_ids {
            let reply = store.reply_to(command_id).await.unwrap().unwrap();
            let reply: Result<Reply, Refusal> = serde_json::from_str(&reply).unwrap();
            let Ok(Reply::Run(made)) = reply else { panic!("{reply:?}") };
            assert!(runs.iter().any(|run| run.id == made.id), "an acknowledged run was lost");
        }
        let mut statuses = Vec::new();
        for run in &runs {
            assert_eq!(run.state.word(), "success", "{run:?}");
            let attempts = store.attempts(run.id, None, None, 10_000).await.unwrap();
            statuses.extend(attempts.iter().map(|attempt| attempt.status));
        }
        let count = |wanted| statuses.iter().filter(|&&status| status == wanted).count();
        assert_eq!(count(AttemptStatus::Success), expected, "each task succeeds once");
        assert!(count(AttemptStatus::Lost) > 0, "the faults hit nothing");
        tally.checked("tasks", expected);
        tally.checked("lost-attempts", count(AttemptStatus::Lost));
    }
}
