//! The part of the dependency graph that is near a task or a workflow.

use std::collections::{BTreeSet, HashMap, HashSet};

use landfall_app::Result;
use landfall_app::use_cases::history::{instances_of, latest_run};
use landfall_scheduler::workflow::{Definitions, Need, Task, Workflow};
use landfall_web::{Graph, Line, Link, Node};

use crate::page_request::PageRequest;
use crate::{links, text};

/// The most nodes drawn at each distance from a task. The rest are counted.
pub const MAX_NODES_PER_STEP: usize = 8;
const MAX_STEPS: usize = 4;
/// A larger workflow is drawn only around one task at a time.
pub const MAX_TASKS: usize = 60;

/// `(workflow, task)`.
pub type Name<'a> = (&'a str, &'a str);

/// Builds a graph whose nodes are looked up by name.
#[derive(Default)]
pub struct GraphBuilder<'a> {
    graph: Graph,
    indexes: HashMap<Name<'a>, usize>,
}

impl<'a> GraphBuilder<'a> {
    /// Builds the graph within `steps` edges upstream and downstream of `focus`.
    pub fn around(definitions: &'a Definitions, focus: Name<'a>, steps: usize) -> Self {
        let mut builder = Self::default();
        builder.add(focus).is_focus = true;
        for is_down in [false, true] {
            let mut frontier = vec![focus];
            for _ in 0..steps {
                let mut links = match is_down {
                    true => downstream(definitions, &frontier),
                    false => upstream(definitions, &frontier),
                };
                links.retain(|(_, far)| !builder.indexes.contains_key(far));
                let all: BTreeSet<_> = links.iter().map(|&(_, far)| far).collect();
                frontier = all.iter().copied().take(MAX_NODES_PER_STEP).collect();
                frontier.iter().for_each(|&name| builder.add(name).is_outside = name.0 != focus.0);
                links.retain(|(_, far)| !frontier.contains(far));
                builder.add_placeholder(all.len() - frontier.len(), &links, is_down);
            }
        }
        let names: Vec<_> = builder.indexes.keys().copied().collect();
        for (near, far) in upstream(definitions, &names) {
            let edge = builder.indexes.get(&far).map(|&far| (far, builder.indexes[&near]));
            builder.graph.edges.extend(edge);
        }
        builder
    }

    /// Builds a whole workflow's graph. Returns `None` if it has too many tasks to draw.
    pub fn whole(workflow: &str, tasks: &[(Name<'a>, Vec<Name<'a>>)]) -> Option<Self> {
        let mut builder = Self::default();
        if tasks.len() > MAX_TASKS {
            return None;
        }
        tasks.iter().for_each(|&(name, _)| builder.add(name).is_outside = false);
        let (mut room, mut left_out) = (2 * MAX_NODES_PER_STEP, Vec::new());
        for (name, need) in
            tasks.iter().flat_map(|(name, needs)| needs.iter().map(|&need| (*name, need)))
        {
            if !builder.indexes.contains_key(&need) {
                if room == 0 {
                    left_out.push((name, need));
                    continue;
                }
                room -= 1;
                builder.add(need).is_outside = need.0 != workflow;
            }
            builder.graph.edges.push((builder.indexes[&need], builder.indexes[&name]));
        }
        let count = left_out.iter().map(|link| link.1).collect::<HashSet<_>>().len();
        builder.add_placeholder(count, &left_out, false);
        Some(builder)
    }

    /// Adds links, and each task's state in its workflow's latest run.
    pub async fn with_states(mut self, request: &PageRequest) -> Result<Graph> {
        let mut runs = HashMap::new();
        for (&(workflow, task), &index) in &self.indexes {
            let node = &mut self.graph.nodes[index];
            node.href = Some(links::task(workflow, task, None).href);
            if !runs.contains_key(workflow) {
                runs.insert(workflow, latest_run(request, workflow).await?);
            }
            if let Some(run) = runs[workflow] {
                let instance = instances_of(request, run, Some(task), None, 1).await?.pop();
                node.state = instance.map(|instance| text::state(instance.state));
            }
        }
        Ok(self.build())
    }

    pub fn build(mut self) -> Graph {
        self.graph.edges.sort_unstable();
        self.graph.edges.dedup();
        self.graph
    }

    fn add(&mut self, name: Name<'a>) -> &mut Node {
        let (index, detail) = (self.graph.nodes.len(), name.0.to_owned());
        self.indexes.insert(name, index);
        self.graph.nodes.push(Node { name: name.1.to_owned(), detail, ..Node::default() });
        &mut self.graph.nodes[index]
    }

    /// Adds one node for `count` omitted tasks, connected to the first task of each of `links`.
    fn add_placeholder(&mut self, count: usize, links: &[(Name<'a>, Name<'a>)], is_down: bool) {
        let nears = links.iter().map(|(near, _)| self.indexes[near]);
        add_placeholder(&mut self.graph, count, nears, is_down);
    }
}

/// Adds one node for `count` omitted ones, if there are any, connected to each of `nears`.
pub fn add_placeholder(
    graph: &mut Graph,
    count: usize,
    nears: impl Iterator<Item = usize>,
    is_down: bool,
) {
    if count > 0 {
        let (index, name) = (graph.nodes.len(), t!("{count} more", count));
        let detail = if is_down { t!("downstream") } else { t!("upstream") }.to_owned();
        graph.nodes.push(Node { name, detail, is_outside: true, ..Node::default() });
        graph.edges.extend(nears.map(|near| if is_down { (near, index) } else { (index, near) }));
    }
}

/// Returns how many steps each way the visitor has asked for, and the links to the other choices.
pub fn steps(request: &PageRequest) -> Result<(usize, Line)> {
    let steps = request.parsed("steps")?.unwrap_or(2).clamp(1, MAX_STEPS);
    let choices = (1..=MAX_STEPS).map(|choice| match choice == steps {
        true => text::strong(choice),
        false => Link::new(choice, request.url_with("steps", Some(choice.to_string()))).into(),
    });
    Ok((steps, t_line!("Steps each way: {list}", list = Line::joined(choices, " · "))))
}

pub fn needs<'a>(workflow: &'a Workflow, task: &'a Task) -> impl Iterator<Item = Name<'a>> {
    task.needs.iter().map(|need| match need {
        Need::SameRun { task } => (&*workflow.name, &*workflow.tasks[*task].name),
        Need::OtherRuns { workflow, task, .. } => (&**workflow, &**task),
    })
}

/// Pairs each of `names` with each of its direct upstream tasks.
pub fn upstream<'a>(definitions: &'a Definitions, names: &[Name<'a>]) -> Vec<(Name<'a>, Name<'a>)> {
    let each = names.iter().filter_map(|&name| {
        let workflow = definitions.workflows.get(name.0)?;
        let task = workflow.tasks.iter().find(|task| task.name == name.1)?;
        Some(needs(workflow, task).map(move |need| (name, need)))
    });
    each.flatten().collect()
}

/// Pairs each of `names` with each of its direct downstream tasks. Scans every task.
pub fn downstream<'a>(
    definitions: &'a Definitions,
    names: &[Name<'a>],
) -> Vec<(Name<'a>, Name<'a>)> {
    let mut links = Vec::new();
    for workflow in definitions.workflows.values().filter(|_| !names.is_empty()) {
        for task in &workflow.tasks {
            let found = needs(workflow, task).filter(|need| names.contains(need));
            links.extend(found.map(|need| (need, (&*workflow.name, &*task.name))));
        }
    }
    links
}
