use landfall_store::{HostUsage, WorkerState};

use super::*;
use crate::Slots;

const GIB: u64 = 1 << 30;
const NOW: Moment = Moment(1_000_000);

/// Builds a worker with 16 GiB of memory, 1 GiB of which must stay free.
fn worker(name: &str, slots: &str, free: u64) -> WorkerRecord {
    let usage =
        HostUsage { memory_total: 16 * GIB, memory_free: free * GIB, ..HostUsage::default() };
    WorkerRecord {
        name: name.to_owned(),
        session: NOW,
        host: String::new(),
        folder: String::new(),
        place: String::new(),
        version: String::new(),
        slots: slots.parse::<Slots>().unwrap().0,
        least_memory: GIB,
        state: WorkerState::Active,
        drained_by: None,
        fault: None,
        fault_at: None,
        heard_at: NOW,
        expires_at: NOW,
        usage,
        read_at: NOW,
    }
}

/// Builds attempts from `(worker, queue, GiB)`.
fn running_attempts<'a>(
    running: &'a [(&str, &str, u64)],
) -> impl Iterator<Item = RunningAttempt<'a>> {
    running.iter().zip(1..).map(|(&(worker, queue, memory), id)| RunningAttempt {
        attempt: AttemptKey(id),
        worker,
        queue,
        memory: memory * GIB,
        since: Moment(0),
    })
}

/// Returns the worker of each request, most urgent first, or `-` if unplaced.
fn placed(
    workers: &[WorkerRecord],
    running: &[(&str, &str, u64)],
    requests: &[(&str, u64)],
) -> String {
    let (capacity, mut reservations) =
        (Capacity::of(workers, running_attempts(running)), Reservations::new());
    let mut placer = Placer::new(workers, &capacity.slots, running_attempts(running), NOW);
    let places = requests.iter().zip(0..).map(|(&(queue, memory), rank)| {
        let request =
            PlacementRequest { instance: InstanceId(rank), rank, queue, memory: memory * GIB };
        placer.place(&request, &mut reservations).map_or("-", |position| &workers[position].name)
    });
    places.collect()
}

#[test]
fn work_is_spread_by_the_share_of_slots_in_use() {
    let workers = [worker("a", "2", 16), worker("b", "4", 16)];
    assert_eq!(placed(&workers, &[], &[("default", 0); 7]), "abbabb-");
}

#[test]
fn busy_processors_count_as_load() {
    let mut workers = [worker("a", "4", 16), worker("b", "4", 16)];
    workers[0].usage.cpu = 0.6;
    assert_eq!(placed(&workers, &[], &[("default", 0); 4]), "bbba");
}

#[test]
fn a_queue_that_a_worker_names_runs_only_there() {
    let workers = [worker("a", "8", 16), worker("b", "memory=1", 16)];
    assert_eq!(placed(&workers, &[], &[("memory", 0), ("memory", 0), ("cpu", 0)]), "b-a");
}

#[test]
fn no_slots_for_a_queue_keep_it_off_that_worker_alone() {
    let workers = [worker("a", "cpu=0,4", 16), worker("b", "1", 16)];
    assert_eq!(placed(&workers, &[], &[("cpu", 0), ("cpu", 0), ("other", 0)]), "b-a");
    assert_eq!(Capacity::of(&workers[..1], running_attempts(&[])).planned["cpu"], 0);
}

#[test]
fn a_worker_that_is_short_of_memory_silent_or_faulty_takes_nothing() {
    let mut workers = ["a", "b", "c", "d"].map(|name| worker(name, "2", 16));
    workers[0].usage.memory_free = GIB - 1;
    workers[1].heard_at = NOW - Millis::seconds(10);
    workers[2].fault_at = Some(NOW);
    assert_eq!(placed(&workers, &[], &[("default", 0); 3]), "dd-");
}

#[test]
fn estimated_memory_is_reserved_before_it_is_used() {
    let workers = [worker("a", "8", 16), worker("b", "8", 4)];
    assert_eq!(placed(&workers, &[], &[("default", 6); 3]), "aa-");
    // A long-running attempt may not have reached its peak yet.
    assert_eq!(placed(&workers[..1], &[("a", "default", 12)], &[("default", 6)]), "-");
}

#[test]
fn memory_is_reserved_for_an_urgent_task_but_small_tasks_still_start() {
    let (workers, running) = ([worker("a", "8", 8)], [("a", "default", 8)]);
    assert_eq!(placed(&workers, &running, &[("default", 4)]), "a");
    assert_eq!(
        placed(&workers, &running, &[("default", 12), ("default", 4), ("default", 1)]),
        "--a"
    );
}

#[test]
fn a_task_that_fits_nowhere_gets_the_roomiest_worker_once_that_is_idle() {
    let workers = [worker("a", "8", 4), worker("b", "8", 12)];
    assert_eq!(placed(&workers, &[], &[("default", 40)]), "b");
    assert_eq!(placed(&workers, &[("b", "default", 1)], &[("default", 40)]), "-");
}

#[test]
fn attempts_on_a_draining_worker_take_no_slot_from_the_others() {
    let mut workers = [worker("a", "4", 16), worker("b", "2", 16)];
    workers[0].drained_by = Some("ops".to_owned());
    let capacity =
        Capacity::of(&workers, running_attempts(&[("a", "default", 0), ("b", "default", 0)]));
    assert_eq!((capacity.slots[ANY_QUEUE], capacity.planned[ANY_QUEUE]), (2, 3));
    assert_eq!(capacity.overflow, [AttemptKey(1)].into());
}

#[test]
fn a_stream_of_small_tasks_does_not_starve_a_large_one() {
    let (workers, mut reservations) = ([worker("a", "8", 16)], Reservations::new());
    let slots = Capacity::of(&workers, running_attempts(&[])).slots;
    let mut cycle = |second, running: u64| {
        let (running, now) = ([("a", "default", running)], NOW + Millis::seconds(second));
        let mut placer = Placer::new(&workers, &slots, running_attempts(&running), now);
        [(0, 40), (1, 1)].map(|(rank, gibibytes)| {
            let memory = gibibytes * GIB;
            let request =
                PlacementRequest { instance: InstanceId(rank), rank, queue: "default", memory };
            placer.place(&request, &mut reservations).is_ok()
        })
    };
    assert!((0..60).all(|second| cycle(second, 1) == [false, true]));
    assert_eq!(cycle(60, 1), [false, false]);
    assert_eq!(cycle(61, 0), [true, false]);
}
