//! The fault test's project, and the invariants checked at each task start.

use std::collections::{HashMap, HashSet};

use landfall_model::time::{Millis, Moment};
use landfall_store::RunKey;

use crate::worker::Assignment;

pub const PROJECT: [(&str, &str); 5] = [
    ("landfall.yaml", "pools: {db: 2}"),
    (
        "workflows/load.yaml",
        "name: load\nschedule: '*/10 * * * * ?'\ncatch_up: all\ntasks:
           first: {shell: x, pool: db, writes: raw}
           left: {shell: x, needs: first, pool: db}
           right: {shell: x, needs: first, retries: 1, retry_delay: 2s}
           last: {shell: x, needs: [left, right]}",
    ),
    (
        "workflows/report.yaml",
        "name: report\nschedule: '*/30 * * * * ?'\ncatch_up: all\n\
         tasks: {sum: {shell: x, needs: load/last}}",
    ),
    ("workflows/follow.yaml", "on: {table: raw, workflow: report}\ntasks: {follow: {shell: x}}"),
    ("workflows/manual.yaml", "name: manual\ntasks: {asked: {shell: x, pool: db}}"),
];
/// The period and task count of `load`.
pub const PERIOD: Millis = Millis::seconds(10);
pub const TASKS: usize = 4;

/// A task with its tick or, if no schedule started it, its run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TaskInstance {
    task: String,
    period: Result<Moment, RunKey>,
}

#[derive(Default)]
pub struct Journal {
    /// The latest time that any scheduler's clock has shown. No tick after it can be due.
    pub latest_reading: Moment,
    /// The value is whether the task uses the pool.
    running: HashMap<TaskInstance, bool>,
    done: HashSet<TaskInstance>,
}

impl Journal {
    pub fn begin(&mut self, assignment: &Assignment) -> TaskInstance {
        let Assignment { task, tick, run, .. } = assignment;
        let period = if task == "asked" || task == "follow" { Err(*run) } else { Ok(*tick) };
        let work = TaskInstance { task: task.clone(), period };
        assert!(*tick <= self.latest_reading || period.is_err(), "{work:?} began before its tick");
        let upstream: &[(&str, i64)] = match &**task {
            "left" | "right" => &[("first", 0)],
            "last" => &[("left", 0), ("right", 0)],
            "sum" => &[("last", 0), ("last", 1), ("last", 2)],
            _ => &[],
        };
        for &(task, periods_ago) in upstream {
            let period = Ok(*tick - Millis(PERIOD.0 * periods_ago));
            let needed = TaskInstance { task: task.to_owned(), period };
            assert!(self.done.contains(&needed), "{work:?} began before {needed:?} was done");
        }
        let uses_pool = ["first", "left", "asked"].contains(&&**task);
        assert!(
            self.running.insert(work.clone(), uses_pool).is_none(),
            "{work:?} ran twice at once"
        );
        assert!(
            self.running.values().filter(|&&uses| uses).count() <= 2,
            "{work:?} overfilled its pool"
        );
        work
    }

    pub fn end(&mut self, work: TaskInstance, has_succeeded: bool) {
        self.running.remove(&work);
        self.done.extend((has_succeeded && work.task != "follow").then_some(work));
    }

    /// Counts the finished tasks that were triggered manually or scheduled by `end`.
    pub fn done_by(&self, end: Moment) -> usize {
        self.done.iter().filter(|work| work.period.ok().is_none_or(|tick| tick <= end)).count()
    }
}
