//! The part of the dependency graph that is near a task or a workflow.

use std::collections::{BTreeSet, HashMap};

use landfall_app::Result;
use landfall_app::use_cases::overview::latest_states;
use landfall_scheduler::workflow::{Definitions, Need, Task, Workflow};
use landfall_web::{Block, Graph, Line, Link, Node, Section, spans};

use crate::page_request::PageRequest;
use crate::{links, text};

/// The most nodes drawn at each distance from a task. The rest are counted.
pub const MAX_NODES_PER_STEP: usize = 8;
const MAX_LISTED: usize = 100;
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
    left_out: Vec<Placeholder>,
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
                builder.add_placeholder(&links, is_down);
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
        builder.add_placeholder(&left_out, false);
        Some(builder)
    }

    /// Adds links, and each task's state in its workflow's latest run. Returns the drawing, and the
    /// list of omitted tasks if the visitor has asked for one.
    pub async fn finish(mut self, request: &PageRequest) -> Result<(Block, Option<Section>)> {
        let (names, indexes): (Vec<_>, Vec<_>) =
            self.indexes.iter().map(|(&name, &index)| (name, index)).unzip();
        let states = latest_states(request, &names).await?;
        for (((workflow, task), index), state) in names.into_iter().zip(indexes).zip(states) {
            let node = &mut self.graph.nodes[index];
            node.href = Some(links::task(workflow, task, None).href);
            node.state = state.map(text::state);
        }
        let left_out = std::mem::take(&mut self.left_out);
        let list = link_placeholders(request, &mut self.graph, left_out, t!("Task"));
        Ok((Block::Graph(self.build()), list))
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

    /// Adds one node for the second tasks of `omitted`, connected to the first of each.
    fn add_placeholder(&mut self, omitted: &[(Name<'a>, Name<'a>)], is_down: bool) {
        let nears = omitted.iter().map(|(near, _)| self.indexes[near]);
        let fars: BTreeSet<_> = omitted.iter().map(|&(_, far)| far).collect();
        let fars = fars.into_iter().map(|(workflow, task)| links::task(workflow, task, None));
        self.left_out.extend(add_placeholder(&mut self.graph, fars.collect(), nears, is_down));
    }
}

/// A node that stands for several others.
pub struct Placeholder {
    index: usize,
    omitted: Vec<Link>,
}

/// Adds one node for the omitted ones, if there are any, connected to each of `nears`.
pub fn add_placeholder(
    graph: &mut Graph,
    omitted: Vec<Link>,
    nears: impl Iterator<Item = usize>,
    is_down: bool,
) -> Option<Placeholder> {
    if omitted.is_empty() {
        return None;
    }
    let (index, name) = (graph.nodes.len(), t!("{count} more", count = omitted.len()));
    let detail = if is_down { t!("downstream") } else { t!("upstream") }.to_owned();
    graph.nodes.push(Node { name, detail, is_outside: true, ..Node::default() });
    graph.edges.extend(nears.map(|near| if is_down { (near, index) } else { (index, near) }));
    Some(Placeholder { index, omitted })
}

/// Links each placeholder to the list of what it stands for, and returns the list that is asked for.
pub fn link_placeholders(
    request: &PageRequest,
    graph: &mut Graph,
    placeholders: Vec<Placeholder>,
    heading: &'static str,
) -> Option<Section> {
    let mut list = None;
    for Placeholder { index, omitted } in placeholders {
        let (node, key) = (&mut graph.nodes[index], index.to_string());
        if request.query("more") == Some(&key) {
            let (shown, pager) = request.slice(&format!("more{key}"), &omitted, MAX_LISTED);
            let table = Block::table([heading], shown.iter().map(|link| [link.clone().into()]));
            let section = Section::new("more", t!("Not drawn"));
            list =
                Some(section.note(spans![&*node.name, " ", &*node.detail]).with(table).with(pager));
        }
        node.href = Some(request.url_with("more", Some(key)) + "#more-section");
    }
    list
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
