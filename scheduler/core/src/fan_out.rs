//! Adds the items of a run-time `for_each` to a run's workflow, and names them.
//!
//! An item is named after its value and not its place in the list. So it keeps its history and
//! its watermark from run to run, and its state when the list is made again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::workflow::{FanOut, FanOutRole, Need, Task, Workflow};

pub const MAX_ITEMS: usize = 10_000;
const MAX_LABEL_CHARS: usize = 60;

/// An item: the position of the task that has the list, and the item's label.
pub type Item<'a> = (usize, &'a str);

impl Workflow {
    /// Returns the items among these task names that the workflow lacks, in the given order.
    pub fn missing_items<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Vec<Item<'a>> {
        let lists = self.tasks.iter().enumerate().filter(|(_, task)| task.fans_out());
        let lists: HashMap<&str, usize> = lists.map(|(at, task)| (&*task.name, at)).collect();
        if lists.is_empty() {
            return Vec::new();
        }
        let present: HashSet<&str> = self.tasks.iter().map(|task| &*task.name).collect();
        let missing = names.into_iter().filter(|name| !present.contains(name));
        let items = missing.filter_map(split_item_name);
        items.filter_map(|(task, label)| Some((*lists.get(task)?, label))).collect()
    }

    /// Returns the workflow with these items after its tasks, which keep their positions.
    pub fn with_items(self: &Arc<Self>, items: &[Item<'_>]) -> Arc<Self> {
        let (mut workflow, mut templates) = (Arc::clone(self), HashMap::new());
        for &(parent, label) in items {
            let template = templates.entry(parent).or_insert_with(|| self.item_template(parent));
            let tasks = &mut Arc::make_mut(&mut workflow).tasks;
            let need = Need::SameRun { task: tasks.len() };
            tasks.push(Task { name: item_name(&tasks[parent].name, label), ..template.clone() });
            tasks[parent].needs.push(need);
            set_role(&mut tasks[parent].fan_out, FanOutRole::Expanded);
        }
        workflow
    }

    /// Whether a need is one that a task has on its own item.
    pub fn is_need_on_item(&self, need: &Need) -> bool {
        matches!(need, Need::SameRun { task } if self.tasks[*task].item_of().is_some())
    }

    /// The SLA, the tables and the condition belong to the whole list, so an item has none.
    fn item_template(&self, parent: usize) -> Task {
        let mut task = self.tasks[parent].clone();
        task.needs.retain(|need| !self.is_need_on_item(need));
        (task.sla, task.lineage, task.renamed_from) = Default::default();
        if let Some(branching) = &mut task.branching {
            branching.condition = None;
        }
        set_role(&mut task.fan_out, FanOutRole::Item);
        task
    }
}

fn set_role(fan_out: &mut Option<FanOut>, role: FanOutRole) {
    *fan_out = fan_out.map(|fan_out| FanOut { role, ..fan_out });
}

pub fn item_name(task: &str, label: &str) -> String {
    format!("{task}[{label}]")
}

/// Splits a name such as `copy[orders]` into its task and its label.
pub fn split_item_name(name: &str) -> Option<(&str, &str)> {
    name.strip_suffix(']')?.rsplit_once('[')
}

/// Returns a different label for each of a list's values, given as text.
pub fn labels<'a>(values: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut counts = HashMap::<String, u32>::new();
    let labels = values.into_iter().map(label).map(|label| {
        match *counts.entry(label.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => label,
            count => format!("{label}~{count}"),
        }
    });
    labels.collect()
}

/// A value that cannot be part of a task's name is shortened, and kept apart by its hash.
fn label(value: &str) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || "_-.=+@ ".contains(character);
    let length = value.chars().count();
    if (1..=MAX_LABEL_CHARS).contains(&length) && value.chars().all(is_plain) {
        return value.to_owned();
    }
    // Of a path, the end says most.
    let end = value.chars().skip(length.saturating_sub(MAX_LABEL_CHARS - 20));
    let end: String =
        end.map(|character| if is_plain(character) { character } else { '_' }).collect();
    // Names are stored, so the hash may never change. This is FNV-1a.
    let hash = value.bytes().fold(0xCBF2_9CE4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01B3)
    });
    format!("{}~{:012x}", end.trim_matches('_'), (hash ^ (hash >> 48)) & 0xFFFF_FFFF_FFFF)
}
