//! Makes a task of each node of a `dbt` task.
//!
//! Only dbt can say which nodes a project has, and loading runs no program. So dbt's answer is a
//! generated file, which a caller adds to the sources beforehand, and which a release keeps.

mod graph;
mod meta;
mod request;

use std::collections::{HashMap, HashSet};

use landfall_model::table::{Lineage, Table};
use landfall_scheduler::workflow::{Task, When};
use landfall_spec::Action;
use landfall_spec::tasks::dbt::{DbtPart, DbtStep};

use self::graph::{Graph, GraphNode};
pub use self::request::DbtRequest;
pub(crate) use self::request::{NOT_PARSED, requests};
use super::files::FileSource;
use super::task::{AUTO, DeclaredNeed, TaskDraft, Upstream};
use super::workflow::WorkflowDraft;
use crate::report::{Location, Reporter};
use crate::spec::values::parse_name;

/// Adds the nodes of a workflow's `dbt` tasks. `remaining_tasks` is how many more may be added.
pub(super) fn expand(
    draft: &mut WorkflowDraft,
    files: &dyn FileSource,
    remaining_tasks: &mut usize,
    report: &Reporter,
) {
    for position in 0..draft.tasks.len() {
        let task = &draft.tasks[position];
        let location = task.action.location_of(&["dbt", "project"]);
        let Some(request) = DbtRequest::of(&draft.workflow.name, task, files) else {
            draft.is_complete &= task.action.get("dbt").is_none();
            continue;
        };
        let graph = request.graph(files).and_then(|bytes| Graph::read(&bytes, *remaining_tasks));
        match graph {
            Ok(graph) => {
                *remaining_tasks -= graph.nodes.len();
                Expansion::new(draft, position, request.path, location).add(&graph, report);
            }
            Err(message) => {
                report.error(location, message, "");
                draft.is_complete = false;
            }
        }
    }
}

struct Expansion<'a> {
    draft: &'a mut WorkflowDraft,
    position: usize,
    /// The `dbt` task as it was written.
    whole: TaskDraft,
    graph_path: String,
    location: Location,
}

impl<'a> Expansion<'a> {
    fn new(
        draft: &'a mut WorkflowDraft,
        position: usize,
        graph_path: String,
        location: Location,
    ) -> Self {
        Self { whole: draft.tasks[position].clone(), draft, position, graph_path, location }
    }

    fn add(mut self, graph: &Graph, report: &Reporter) {
        let own_name = self.whole.task.name.clone();
        let pool = format!("dbt.{}.{own_name}", self.draft.workflow.name);
        graph
            .warnings
            .iter()
            .for_each(|warning| report.warn(self.location, format!("dbt: {warning}"), ""));
        let mut names = HashMap::new();
        for node in &graph.nodes {
            let name = self.free_name(node);
            let mut task = self.node_task(node, &name, report);
            let upstream = node.needs.iter().filter_map(|id| names.get(id));
            task.declared_needs.extend(upstream.map(|name: &String| self.need(name)));
            task.task.pools.push((pool.clone(), 1));
            task.task.pools.sort();
            self.push(task, report);
            names.insert(&node.id, name);
        }
        let needed: HashSet<_> = graph.nodes.iter().flat_map(|node| &node.needs).collect();
        let last = graph.nodes.iter().filter(|node| !needed.contains(&node.id));
        let mut needs: Vec<_> = last.map(|node| self.need(&names[&node.id])).collect();
        if graph.has_end_hooks {
            let name = format!("{own_name}.on-run-end");
            let mut hooks = self.part(&name, DbtStep::RunEndHooks, false);
            hooks.task.when = When::AllDone;
            hooks.declared_needs.extend(graph.nodes.iter().map(|node| self.need(&names[&node.id])));
            self.push(hooks, report);
            needs.push(self.need(&name));
        }
        let mut finish = self.part(&own_name, DbtStep::Finish, false);
        finish.declared_needs.extend(needs);
        finish.task = Task { when: When::default(), pools: Vec::new(), ..self.whole.task.clone() };
        self.draft.tasks[self.position] = finish;
        self.draft.pools.push((pool, graph.threads));
        // Two runs would replace the tables that each other's later models read.
        self.draft.workflow.max_active_runs.get_or_insert(1);
    }

    fn node_task(&self, node: &GraphNode, name: &str, report: &Reporter) -> TaskDraft {
        let (id, checksum) = (node.id.clone(), node.checksum.clone());
        let step = DbtStep::Node { id, name: name.to_owned(), checksum };
        let mut draft = self.part(name, step, node.needs.is_empty());
        let tables = |names: &[String]| Vec::from_iter(names.iter().map(|name| Table::named(name)));
        draft.task.lineage = Lineage::new(tables(&node.reads), tables(node.writes.as_slice()));
        draft.task.sla = meta::sla(node, self.location, report);
        draft.task.owner = meta::owner(node, self.location, report).or(draft.task.owner);
        draft.sla_location = self.location;
        if let Some(details) = &mut draft.details {
            details.description = Some(node.description.clone()).filter(|text| !text.is_empty());
        }
        draft
    }

    /// Returns a task with the `dbt` task's keys. Only a first node waits for its `needs`, unless
    /// templates read their outputs. With `auto`, each node waits for the tables that it reads.
    fn part(&self, name: &str, step: DbtStep, is_first: bool) -> TaskDraft {
        let mut draft = self.whole.clone();
        // Every part keeps the task's `if`, so that none runs as a join.
        let condition = draft.task.condition();
        let mut has_needs = is_first || condition.is_some_and(|own| own.text.contains("outputs"));
        let is_auto =
            |need: &DeclaredNeed| matches!(&need.upstream, Upstream::Task(name) if name == AUTO);
        let has_auto =
            matches!(step, DbtStep::Node { .. }) && draft.declared_needs.iter().any(is_auto);
        if let Some(details) = &mut draft.details
            && let Action::Dbt(dbt) = &mut details.action
        {
            has_needs |= dbt.reads_outputs(&details.env);
            if step != DbtStep::Finish {
                details.probes.clear();
            }
            dbt.part = DbtPart {
                task: self.whole.task.name.clone(),
                graph: self.graph_path.clone(),
                step,
            };
        }
        // A need that names a table overrides `auto` for it.
        draft.declared_needs.retain(|need| {
            has_needs || has_auto && (is_auto(need) || matches!(need.upstream, Upstream::Table(_)))
        });
        draft.task = Task {
            name: name.to_owned(),
            when: if is_first { draft.task.when } else { When::default() },
            sla: None,
            renamed_from: Vec::new(),
            lineage: Lineage::default(),
            ..draft.task
        };
        draft
    }

    /// Returns the node's own name or, if another task has it, a longer one.
    fn free_name(&self, node: &GraphNode) -> String {
        let task = &self.whole.task.name;
        let names =
            [node.name.clone(), format!("{task}.{}", node.name), format!("{task}.{}", node.id)];
        let is_free =
            |name: &String| parse_name(name).is_ok() && !self.draft.names.contains_key(name);
        names.into_iter().find(is_free).unwrap_or_else(|| {
            let plain =
                node.name.chars().filter(|&letter| letter.is_alphanumeric() || letter == '_');
            let digest = request::digest([task.as_bytes(), node.id.as_bytes()]);
            format!("{}.{digest:.10}", String::from_iter(plain.take(150)))
        })
    }

    fn need(&self, task: &str) -> DeclaredNeed {
        DeclaredNeed::task(task.to_owned(), self.location)
    }

    fn push(&mut self, task: TaskDraft, report: &Reporter) {
        let position = self.draft.tasks.len();
        self.draft.name(&task.task.name, position..position + 1, self.location, report);
        self.draft.tasks.push(task);
    }
}
