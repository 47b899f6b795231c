//! Gathers all that a worker needs to run one attempt.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use landfall_connections::Connection;
use landfall_executors::{Attempt, Masker, Outputs};
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::workflow::Need;
use landfall_store::{InstanceState, Origin, ReleaseKey};

use super::Ledger;
use super::board::Board;
use super::ledger::LiveRun;
use crate::releases::name_of;

pub(super) struct Assigner {
    /// It knows the secrets of the service and of every connection.
    masker: Masker,
    connections: HashMap<ReleaseKey, Arc<BTreeMap<String, Connection>>>,
}

impl Assigner {
    pub fn new(ledger: &Ledger) -> Self {
        let settings = ledger.engine.settings();
        let mut masker = settings.masker.clone();
        for connection in ledger.current.iter().flat_map(|it| it.project.connections.values()) {
            masker.add_connection(connection, &settings.project_folder);
        }
        Self { masker, connections: HashMap::new() }
    }

    /// `None` if the run's release cannot be read.
    ///
    /// Connections, accounts and limits describe the world and not the job, so the current
    /// release's prevail: a retry must find a database that has moved.
    pub fn assign(
        &mut self,
        ledger: &Ledger,
        board: &Board,
        instance: InstanceId,
        record: &landfall_store::Attempt,
    ) -> Option<Attempt> {
        let (live, position) = (&ledger.runs[&record.run], board.graph.plan().position(instance));
        let (run, version) = (&live.run, &live.source.version);
        let (own, details) = (version.project.as_ref()?, version.details(position)?);
        let task = &version.workflow.tasks[position];
        let test_run = run.origin == Origin::Test;
        let world = ledger.current.as_ref().filter(|_| !test_run).map_or(own, |it| &it.project);
        let connections = self.connections.entry(version.release).or_insert_with(|| {
            let all = own.connections.iter().chain(&world.connections);
            Arc::new(all.map(|(name, connection)| (name.clone(), connection.clone())).collect())
        });
        let mut params = details.params.clone();
        params.extend(run.params.clone());
        Some(Attempt {
            params,
            env: details.env.clone(),
            project_folder: Some(ledger.engine.settings().project_folder.clone()),
            connections: Arc::clone(connections),
            test_run,
            owner: task.owner.clone(),
            account: (world.settings.run_as(task.owner.as_deref()))
                .or(own.settings.run_as(task.owner.as_deref()))
                .map(str::to_owned),
            workflow: run.workflow.clone(),
            task: record.task.clone(),
            run: run.id.to_string(),
            number: record.number,
            tick: run.tick.timestamp(),
            period_start: run.period_start.timestamp(),
            period_end: run.tick.timestamp(),
            ds: run.ds,
            zone: version.workflow.timetable.zone().clone(),
            upstream_outputs: upstream_outputs(ledger, board, live, instance),
            log_cap: world.settings.limits.log_size as usize,
            timeout: task.timeout.map(|limit| Duration::from_millis(limit.0.unsigned_abs())),
            masker: self.masker.clone(),
            ..Attempt::new(record.id.0 as u64, details.action.clone(), PathBuf::new())
        })
    }
}

/// Where a dependency means several runs, the outputs are those of the last.
fn upstream_outputs(
    ledger: &Ledger,
    board: &Board,
    live: &LiveRun,
    instance: InstanceId,
) -> BTreeMap<String, Outputs> {
    let of = |live: &LiveRun, position: usize| {
        let instance = &live.instances[position];
        let outputs = live.outputs.get(&instance.task);
        outputs.filter(|_| instance.state == InstanceState::Success).cloned().unwrap_or_default()
    };
    let plan = board.graph.plan();
    let others = plan.upstream(instance).iter().filter_map(|&it| board.place_of(it));
    let mut others: Vec<_> = others.filter(|(run, _)| *run != live.run.id).collect();
    others.sort_by_key(|(run, _)| ledger.runs[run].run.tick);
    let last: HashMap<(&str, &str), _> = (others.into_iter())
        .map(|(run, position)| (&ledger.runs[&run], position))
        .map(|(it, position)| ((&*it.run.workflow, &*it.instances[position].task), (it, position)))
        .collect();
    let (version, position) = (&live.source.version, plan.position(instance));
    let needs = version.workflow.tasks[position].needs.iter();
    let outputs = needs.zip(&version.written.tasks[position].needs).map(|(need, written)| {
        let place = match need {
            Need::SameRun { task } => Some((live, *task)),
            Need::OtherRuns { workflow, task, .. } => last.get(&(&**workflow, &**task)).copied(),
        };
        let outputs = place.map(|(live, position)| of(live, position));
        (name_of(written, &version.written), outputs.unwrap_or_default())
    });
    outputs.collect()
}
