//! Groups a project's invocations into runs, such as a `dbt run`, its `dbt retry` and a `dbt test`.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::workflow::Sla;

use super::graph::{Graph, Kind, Node, parents_first};
use super::results::{Attempt, Invocation};

/// How long after a run's last node each kind of invocation still belongs to that run.
const MAX_RETRY_GAP: Millis = Millis::hours(12);
const MAX_GAP_TO_OTHER_COMMAND: Millis = Millis::hours(3);
const MAX_GAP_TO_SAME_COMMAND: Millis = Millis::minutes(10);
/// The next run is shaped like one of this many last runs, or of those in the week before the last.
const RECENT_RUNS: usize = 10;
/// A command waits for this many of the last nodes of the command before it. All would be too many
/// edges for a large project.
const MAX_LAST_NODES: usize = 20;

pub struct Run<'a> {
    pub project: &'a str,
    /// The id of its first invocation. Empty for a run that is still to come.
    pub id: &'a str,
    pub tick: Moment,
    pub threads: Option<u32>,
    /// By `unique_id`.
    pub instances: BTreeMap<&'a str, Instance<'a>>,
}

#[derive(Default)]
pub struct Instance<'a> {
    pub owner: Option<&'a str>,
    pub sla: Option<Sla>,
    pub upstream: Vec<&'a str>,
    pub attempts: Vec<Attempt>,
}

#[derive(Default)]
pub(super) struct DbtProject {
    /// Oldest first.
    pub manifests: Vec<(Option<Moment>, Arc<Graph>)>,
    runs: Vec<RecordedRun>,
}

struct RecordedRun {
    /// The commands, in order. Each has nodes that none before it has.
    steps: Vec<(Invocation, Arc<Graph>)>,
    retries: Vec<Invocation>,
}

/// The nodes that one command runs.
struct Step<'a> {
    graph: &'a Graph,
    ids: BTreeSet<&'a str>,
    is_build: bool,
}

impl DbtProject {
    /// Adds an invocation. They come in the order of their starts.
    pub fn add(&mut self, invocation: Invocation, graph: Arc<Graph>) {
        let recent = self.runs.iter_mut().rev().take(RECENT_RUNS);
        if let Some(run) = recent.into_iter().find(|run| run.is_retried_by(&invocation)) {
            return run.retries.push(invocation);
        }
        match self.runs.last_mut().filter(|run| run.is_continued_by(&invocation)) {
            Some(run) => run.steps.push((invocation, graph)),
            None => self
                .runs
                .push(RecordedRun { steps: vec![(invocation, graph)], retries: Vec::new() }),
        }
    }

    pub fn runs<'a>(&'a self, project: &'a str) -> impl Iterator<Item = Run<'a>> {
        self.runs.iter().map(move |recorded| {
            let (first, steps) = (recorded.first(), recorded.steps.iter());
            let mut instances = instances(steps.map(|(own, graph)| Step::of(own, graph)));
            let mut invocations: Vec<_> = recorded.invocations().collect();
            invocations.sort_by_key(|invocation| invocation.started_at);
            invocations.into_iter().for_each(|invocation| add_attempts(&mut instances, invocation));
            Run {
                project,
                id: &first.id,
                tick: first.started_at,
                threads: recorded.threads(),
                instances,
            }
        })
    }

    /// Returns a run like the last full one before `at`, with the nodes of the manifest of that time.
    pub fn next_run<'a>(&'a self, project: &'a str, at: Moment) -> Run<'a> {
        let past = &self.runs[..self.runs.partition_point(|run| run.first().started_at <= at)];
        let week = past.last().map_or(at, |last| last.first().started_at - Millis::days(7));
        let from = past.partition_point(|run| run.first().started_at < week);
        let recent = &past[from.min(past.len().saturating_sub(RECENT_RUNS))..];
        // Someone's run of a few models says nothing about tonight's.
        let largest = recent.iter().map(RecordedRun::size).max().unwrap_or(0);
        let model = recent.iter().rfind(|run| run.size() * 2 > largest);
        let manifest = self.manifests.iter().rfind(|(written_at, _)| *written_at <= Some(at));
        let latest = manifest.or(self.manifests.first()).map(|(_, graph)| &**graph);
        let built = |graph: &'a Graph| {
            let nodes = graph.ids.iter().zip(&graph.nodes);
            nodes.filter(|(_, node)| node.kind.is_some()).map(|(id, _)| id.as_str())
        };
        let steps: Vec<Step> = match (model, latest) {
            (None, Some(graph)) => {
                vec![Step { graph, ids: built(graph).collect(), is_build: true }]
            }
            (None, None) => Vec::new(),
            (Some(model), _) => {
                let all = model.steps.iter().flat_map(|(own, _)| own.results.keys());
                let mut taken: HashSet<&str> = all.map(String::as_str).collect();
                let steps = model.steps.iter().map(|(invocation, own)| {
                    let mut step = Step::of(invocation, own);
                    let Some(graph) = latest else { return step };
                    let kinds: BTreeSet<_> = step.ids.iter().map(|id| Kind::of(id)).collect();
                    // Only a newer manifest shows that a node has been removed.
                    if !std::ptr::eq(graph, &**own) {
                        step.ids
                            .retain(|id| graph.node(id).is_some_and(|node| node.kind.is_some()));
                    }
                    let others = built(graph)
                        .filter(|id| !invocation.is_partial && kinds.contains(&Kind::of(id)));
                    step.ids.extend(others.filter(|id| taken.insert(id)));
                    Step { graph, ..step }
                });
                steps.collect()
            }
        };
        let threads = model.and_then(RecordedRun::threads);
        Run { project, id: "", tick: at, threads, instances: instances(steps.into_iter()) }
    }
}

impl RecordedRun {
    fn first(&self) -> &Invocation {
        &self.steps[0].0
    }

    fn invocations(&self) -> impl Iterator<Item = &Invocation> {
        self.steps.iter().map(|(invocation, _)| invocation).chain(&self.retries)
    }

    fn size(&self) -> usize {
        self.steps.iter().map(|(invocation, _)| invocation.results.len()).sum()
    }

    fn threads(&self) -> Option<u32> {
        self.steps.iter().filter_map(|(invocation, _)| invocation.threads).max()
    }

    fn gap_to(&self, next: &Invocation) -> Millis {
        self.invocations().map(|own| next.started_at - own.ended_at).min().unwrap_or_default()
    }

    /// `dbt retry` may record the command that it repeats, so a retry is known by its nodes.
    fn is_retried_by(&self, next: &Invocation) -> bool {
        let is_unfinished = |id: &String| {
            let mut results = self.invocations().filter_map(|own| own.results.get(id)).peekable();
            results.peek().is_some() && results.all(|own| own.status != AttemptStatus::Success)
        };
        (Millis::ZERO..=MAX_RETRY_GAP).contains(&self.gap_to(next))
            && (next.command == "retry" || next.results.len() < self.size())
            && next.results.keys().all(is_unfinished)
    }

    fn is_continued_by(&self, next: &Invocation) -> bool {
        let is_same = self.steps.iter().any(|(own, _)| own.command == next.command);
        let limit = if is_same { MAX_GAP_TO_SAME_COMMAND } else { MAX_GAP_TO_OTHER_COMMAND };
        let is_new = |id: &String| self.steps.iter().all(|(own, _)| !own.results.contains_key(id));
        (Millis::ZERO..=limit).contains(&self.gap_to(next)) && next.results.keys().all(is_new)
    }
}

impl<'a> Step<'a> {
    fn of(invocation: &'a Invocation, graph: &'a Graph) -> Self {
        let is_built = |id: &&str| graph.node(id).is_none_or(|node| node.kind.is_some());
        let ids = invocation.results.keys().map(String::as_str).filter(is_built).collect();
        Self { graph, ids, is_build: matches!(&*invocation.command, "build" | "retry") }
    }
}

/// Returns the instances of a run, with their edges and without attempts.
fn instances<'a>(steps: impl Iterator<Item = Step<'a>>) -> BTreeMap<&'a str, Instance<'a>> {
    let (mut all, mut last_nodes) = (BTreeMap::new(), Vec::new());
    for Step { graph, ids, is_build } in steps.filter(|step| !step.ids.is_empty()) {
        let mut edges = graph.edges(|id| ids.contains(id), is_build);
        let mut own = BTreeMap::new();
        for &id in &ids {
            let node: Option<&Node> = graph.node(id);
            let instance = Instance {
                owner: node.and_then(|node| node.owner.as_deref()),
                sla: node.and_then(|node| node.sla),
                upstream: edges.remove(id).unwrap_or_default(),
                attempts: Vec::new(),
            };
            own.insert(id, instance);
        }
        let needed: HashSet<&str> = own.values().flat_map(|own| &own.upstream).copied().collect();
        let last = in_order(&own).into_iter().rev().filter(|id| !needed.contains(id));
        let before = std::mem::replace(&mut last_nodes, last.take(MAX_LAST_NODES).collect());
        for (&id, instance) in own.iter_mut().filter(|_| !all.is_empty()) {
            let parents = graph.node(id).into_iter().flat_map(|node| &node.parents);
            let earlier =
                parents.map(|&parent| graph.ids[parent].as_str()).filter(|id| all.contains_key(id));
            if instance.upstream.is_empty() {
                instance.upstream.clone_from(&before);
            }
            instance.upstream.extend(earlier);
        }
        all.append(&mut own);
    }
    all
}

/// Returns the ids so that each follows its upstream.
fn in_order<'a>(instances: &BTreeMap<&'a str, Instance<'a>>) -> Vec<&'a str> {
    let ids: Vec<&str> = instances.keys().copied().collect();
    let positions =
        |own: &Instance| own.upstream.iter().filter_map(|id| ids.binary_search(id).ok()).collect();
    let parents: Vec<Vec<usize>> = instances.values().map(positions).collect();
    match parents_first(&parents.iter().map(Vec::as_slice).collect::<Vec<_>>()) {
        Ok(order) => order.into_iter().map(|position| ids[position]).collect(),
        Err(_) => ids,
    }
}

/// A result without times is placed at the end of the last node that it waited for.
fn add_attempts(instances: &mut BTreeMap<&str, Instance<'_>>, invocation: &Invocation) {
    let mut ends = HashMap::<&str, Moment>::new();
    for id in in_order(instances) {
        let Some((result, instance)) = invocation.results.get(id).zip(instances.get_mut(id)) else {
            continue;
        };
        let upstream_ends = instance.upstream.iter().filter_map(|parent| ends.get(parent)).copied();
        let ready_at = upstream_ends.fold(invocation.started_at, Moment::max);
        let started_at = result.started_at.unwrap_or(ready_at);
        let ended_at = started_at + result.length;
        ends.insert(id, ended_at);
        instance.attempts.push(Attempt {
            status: result.status,
            started_at,
            ended_at,
            rows: result.rows,
        });
    }
}
