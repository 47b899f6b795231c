use landfall_store::{HostUsage, WorkerState};

use super::*;
use crate::Slots;

const GIB: u64 = 1 << 30;
const NOW: Moment = Moment(1_000_000);

/// With 16 GiB, of which it keeps one free.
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

/// Each as its worker, its queue and its GiB.
fn occupants<'a>(running: &'a [(&str, &str, u64)]) -> impl Iterator<Item = Occupant<'a>> {
    running.iter().zip(1..).map(|(&(worker, queue, memory), id)| Occupant {
        attempt: AttemptKey(id),
        worker,
        queue,
        memory: memory * GIB,
        since: Moment(0),
    })
}

/// Where each wish goes, the most urgent first, or `-`.
fn placed(
    workers: &[WorkerRecord],
    running: &[(&str, &str, u64)],
    wishes: &[(&str, u64)],
) -> String {
    let (capacity, mut claims) = (Capacity::of(workers, occupants(running)), Claims::new());
    let mut seating = Seating::new(workers, &capacity.slots, occupants(running), NOW);
    let places = wishes.iter().zip(0..).map(|(&(queue, memory), rank)| {
        let wish = Applicant { instance: InstanceId(rank), rank, queue, memory: memory * GIB };
        seating.place(&wish, &mut claims).map_or("-", |position| &workers[position].name)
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
    assert_eq!(Capacity::of(&workers[..1], occupants(&[])).planned["cpu"], 0);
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
fn peaks_are_booked_before_they_show() {
    let workers = [worker("a", "8", 16), worker("b", "8", 4)];
    assert_eq!(placed(&workers, &[], &[("default", 6); 3]), "aa-");
    // One that has run for long may still have its peak ahead.
    assert_eq!(placed(&workers[..1], &[("a", "default", 12)], &[("default", 6)]), "-");
}

#[test]
fn memory_is_gathered_for_an_urgent_task_but_small_ones_go_on() {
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
    let capacity = Capacity::of(&workers, occupants(&[("a", "default", 0), ("b", "default", 0)]));
    assert_eq!((capacity.slots[ANY_QUEUE], capacity.planned[ANY_QUEUE]), (2, 3));
    assert_eq!(capacity.strays, [AttemptKey(1)].into());
}

#[test]
fn a_stream_of_small_tasks_does_not_starve_a_large_one() {
    let (workers, mut claims) = ([worker("a", "8", 16)], Claims::new());
    let slots = Capacity::of(&workers, occupants(&[])).slots;
    let mut turn = |second, running: u64| {
        let (running, now) = ([("a", "default", running)], NOW + Millis::seconds(second));
        let mut seating = Seating::new(&workers, &slots, occupants(&running), now);
        [(0, 40), (1, 1)].map(|(rank, gibibytes)| {
            let memory = gibibytes * GIB;
            let wish = Applicant { instance: InstanceId(rank), rank, queue: "default", memory };
            seating.place(&wish, &mut claims).is_ok()
        })
    };
    assert!((0..60).all(|second| turn(second, 1) == [false, true]));
    assert_eq!(turn(60, 1), [false, false]);
    assert_eq!(turn(61, 0), [true, false]);
}
