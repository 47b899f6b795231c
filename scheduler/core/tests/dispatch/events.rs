//! Each event leads to one run, in time, whatever the crashes.

use std::collections::BTreeMap;

use jiff::civil::date;
use landfall_model::event::{CausingRun, Event, EventKind};
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::events::{Batch, EventQueues};
use landfall_scheduler::subscription::Gather;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const GATHER: Gather = Gather { quiet: Millis::seconds(10), at_most: Millis::seconds(25) };
const WORKFLOWS: [&str; 2] = ["each", "gathered"];

/// What has been committed.
#[derive(Clone, Default)]
struct Store {
    causes: Vec<i64>,
    pending: BTreeMap<u64, (&'static str, Event)>,
    runs: Vec<Batch>,
}

#[derive(Clone, Copy, Debug)]
struct Cycle {
    after_seconds: i64,
    /// A workflow's position, and a day of the month.
    event: Option<(usize, i8)>,
    room: usize,
    /// Whether the leader dies in this cycle and, if so, whether after its commit.
    crash: Option<bool>,
}

fn event(run: i64, day: i8, at: Moment) -> Event {
    let cause = CausingRun {
        workflow: "writer".to_owned(),
        run,
        ds: date(2026, 3, day),
        period_start: at,
        period_end: at,
        first_tick: at,
        earlier_workflows: Vec::new(),
        is_backfill: false,
    };
    let kind = EventKind::Table { table: "orders".to_owned(), task: "load".to_owned() };
    Event { at, kind, cause: Some(cause) }
}

/// Drives the queues as the leader does, and then until they are empty.
fn drive(cycles: &[Cycle]) -> Store {
    let (mut store, mut queues, mut now) = (Store::default(), EventQueues::default(), Moment(0));
    let last = Cycle { after_seconds: 60, event: None, room: usize::MAX, crash: None };
    for (cycle, number) in cycles.iter().chain([&last]).zip(0..) {
        now = now + Millis::seconds(cycle.after_seconds);
        let mut transaction = store.clone();
        if let Some((workflow, day)) = cycle.event {
            let (workflow, event) = (WORKFLOWS[workflow], event(number, day, now));
            transaction.causes.push(number);
            let replaced =
                transaction.pending.insert(queues.push(workflow, event.clone()), (workflow, event));
            assert!(replaced.is_none());
        }
        if queues.next_wake().is_some_and(|wake| wake <= now) {
            let rules = |name: &str| ((name == "gathered").then_some(GATHER), cycle.room);
            for batch in queues.take_due(now, rules) {
                assert!(batch.numbers.iter().all(|own| transaction.pending.remove(own).is_some()));
                transaction.runs.push(batch);
            }
        }
        if cycle.crash != Some(false) {
            store = transaction;
        }
        if cycle.crash.is_some() {
            queues = EventQueues::default();
            for (&number, (workflow, event)) in &store.pending {
                queues.restore(workflow, number, event.clone());
            }
        }
    }
    store
}

fn check(cycles: &[Cycle]) {
    let store = drive(cycles);
    let cause = |event: &Event| event.cause.clone().unwrap();
    let mut started =
        Vec::from_iter(store.runs.iter().flat_map(|run| &run.events).map(|own| cause(own).run));
    started.sort_unstable();
    assert_eq!((started, store.pending.len()), (store.causes, 0));
    for Batch { workflow, at, events, .. } in &store.runs {
        let (first, last) = (&events[0], &events[events.len() - 1]);
        if workflow == "each" {
            assert_eq!(events.len(), 1);
            continue;
        }
        let due = (last.at + GATHER.quiet).min(first.at + GATHER.at_most);
        assert!(last.at < due && due <= *at);
        assert!(events.windows(2).all(|pair| pair[1].at - pair[0].at < GATHER.quiet));
        let all =
            store.runs.iter().filter(|run| run.workflow == *workflow).flat_map(|run| &run.events);
        let burst =
            all.filter(|own| cause(own).ds == cause(first).ds && (first.at..due).contains(&own.at));
        assert!(
            burst.eq(events),
            "a run has all the events of its date in its burst, and no other"
        );
    }
}

fn cycle() -> impl Strategy<Value = Cycle> {
    let event = prop::option::weighted(0.7, (0..2_usize, 1..3_i8));
    (0..8_i64, event, 0..4_usize, prop::option::weighted(0.25, any::<bool>()))
        .prop_map(|(after_seconds, event, room, crash)| Cycle { after_seconds, event, room, crash })
}

proptest! {
    #![proptest_config(Config {
        cases: 300,
        rng_seed: RngSeed::Fixed(2026),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn each_event_is_in_one_run_whatever_the_crashes(cycles in prop::collection::vec(cycle(), 1..80)) {
        check(&cycles);
    }
}

#[test]
fn an_endless_burst_is_cut_at_its_upper_bound() {
    let each_second = Cycle { after_seconds: 1, event: Some((1, 1)), room: 1, crash: None };
    let runs = drive(&[each_second; 60]).runs;
    let runs = Vec::from_iter(runs.iter().map(|run| (run.at.0 / 1000, run.events.len())));
    assert_eq!(runs, [(26, 25), (51, 25), (120, 10)]);
}
