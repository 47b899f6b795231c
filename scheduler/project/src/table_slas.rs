//! The SLAs that `landfall.yaml` declares on tables, and how their writers get them.

use std::collections::HashMap;

use landfall_model::table::Table;
use landfall_model::time::Moment;
use landfall_scheduler::calendar::{Timetable, deadline};
use landfall_scheduler::table_graph::TableName;
use landfall_scheduler::workflow::{Sla, Task};

/// 1 January 2026. Loading reads no clock, so deadlines are compared for the tick after this.
const SAMPLE_START: Moment = Moment(1_767_225_600_000);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableSlas {
    /// Each with its key as written.
    declared: Vec<(String, TableName, Sla)>,
    /// Positions in `declared`, by the names of the tables that they may match.
    by_name: HashMap<String, Vec<usize>>,
}

impl TableSlas {
    pub(crate) fn new(slas: impl IntoIterator<Item = (String, Sla)>) -> Self {
        let mut all = Self::default();
        for (key, sla) in slas {
            let name = TableName::new(&key);
            for candidate in name.candidates() {
                all.by_name.entry(candidate.to_owned()).or_default().push(all.declared.len());
            }
            all.declared.push((key, name, sla));
        }
        all
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.declared.iter().map(|(key, ..)| key.as_str())
    }

    /// The SLAs of these tables, each with its key.
    pub(crate) fn of<'a>(&'a self, tables: &'a [Table]) -> impl Iterator<Item = (&'a str, Sla)> {
        tables.iter().flat_map(move |table| {
            let candidates = self.by_name.get(&table.name).into_iter().flatten();
            let candidates = candidates.map(move |&position| &self.declared[position]);
            candidates
                .filter(move |(_, name, _)| name.matches(table))
                .map(|(key, _, sla)| (key.as_str(), *sla))
        })
    }

    /// Gives a task the SLAs of the tables that it writes. A task has one SLA, so it keeps the
    /// earliest deadline and the highest importance, counting its own.
    pub fn apply(&self, task: &mut Task, timetable: &Timetable) {
        let stricter = |one: Sla, other: Sla| {
            let tick = timetable.next_after(SAMPLE_START);
            let tick = tick.unwrap_or_else(|| timetable.tick_at(SAMPLE_START));
            let due = std::cmp::min_by_key(one.due, other.due, |&due| {
                deadline(due, &tick, timetable.zone())
            });
            Sla { due, importance: one.importance.max(other.importance) }
        };
        let of_tables = self.of(&task.lineage.writes).map(|(_, sla)| sla);
        task.sla = task.sla.into_iter().chain(of_tables).reduce(stricter);
    }
}
