//! The dispatcher makes the same decisions on a virtual clock as on the real one.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_project::Project;
use landfall_scheduler::dispatch::{Decision, Dispatcher, NextStep, Progress};
use landfall_scheduler::instance_graph::{ANY_QUEUE, InstanceGraph, PlannedRun, UpstreamLookup};
use landfall_scheduler::priority::Ranks;

use super::fixture::*;

const TASKS: usize = 80;
const SLOTS: u32 = 5;

fn contended() -> String {
    let mut text = "name: night\ntasks:\n".to_owned();
    for task in 0..TASKS {
        let needs = [task / 3, task / 7].map(|index| format!("t{index}"));
        let needs = if task < 12 { String::new() } else { needs.join(", ") };
        let pool = ["db", "{db: 2}", "{db: 1, disk: 1}", "disk", "{}"][task % 5];
        let first_fails = if task % 9 == 0 { "; test $LANDFALL_ATTEMPT -gt 1" } else { "" };
        text += &format!(
            "  t{task}: {{shell: 'sleep 0.0{}{first_fails}', needs: [{needs}], pool: {pool}, \
             priority: {}, retries: 1, retry_delay: 0s}}\n",
            task * 7 % 6,
            task * 5 % 4,
        );
    }
    text
}

#[tokio::test]
async fn a_contended_run_replayed_with_its_recorded_timings_starts_in_the_same_order() {
    let node =
        TestNode::begin(Database::Sqlite, SLOTS, "pools: {db: 3, disk: 2}", &[&contended()]).await;
    let run = node.trigger("night").await;
    assert_eq!(node.end_of(run).await, "success");
    let real = node.attempts(run).await;
    let waited = real.iter().filter(|attempt| attempt.started_at > attempt.ready_at).count();
    assert!(waited > TASKS / 2, "only {waited} attempts had to wait for a slot");
    let timings: HashMap<_, _> = (real.iter())
        .map(|attempt| {
            (
                (&*attempt.task, attempt.number),
                (attempt.ended_at.unwrap() - attempt.started_at, attempt.status),
            )
        })
        .collect();

    let definitions = Project::from_sources(&node.project.sources()).unwrap().definitions;
    let tick = node.runs("night").await[0].period();
    let runs = vec![PlannedRun::scheduled(&definitions.workflows["night"], tick)];
    let slots = [(ANY_QUEUE.to_owned(), SLOTS)].into();
    let graph =
        InstanceGraph::expand(&definitions, Some(&slots), runs, |_, _| UpstreamLookup::Missing)
            .unwrap();
    let ranks = Ranks::without_forecast(graph.plan(), definitions.prioritize);
    let mut dispatcher = Dispatcher::restore(graph.plan().clone(), ranks, |_| Progress::FRESH);
    let (mut now, mut ends, mut decisions) = (tick.at, BinaryHeap::new(), Vec::new());
    let mut simulated = Vec::new();
    loop {
        dispatcher.decide(now, &mut decisions);
        for &decision in &decisions {
            let Decision::Start(instance) = decision else { continue };
            let task = &*graph.task(instance).name;
            let (length, status) = timings[&(task, u32::from(dispatcher.failures(instance)) + 1)];
            ends.push(Reverse((now + length, instance, status == AttemptStatus::Success)));
            simulated.push((task, now));
        }
        let Some(&Reverse((next, ..))) = ends.peek() else { break };
        now = next;
        while let Some(&Reverse((at, instance, is_success))) = ends.peek()
            && at == now
        {
            ends.pop();
            let next_step =
                if is_success { NextStep::End(InstanceState::Success) } else { NextStep::Retry };
            dispatcher.ended(instance, next_step, now);
        }
    }
    assert_eq!(
        simulated,
        real.iter().map(|attempt| (&*attempt.task, attempt.started_at)).collect::<Vec<_>>()
    );
}
