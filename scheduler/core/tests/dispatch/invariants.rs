//! Invariants checked after every event of random scenarios, against a separate reference model.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use landfall_model::state::InstanceState;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::{Decision, Dispatcher, NextStep, Progress, Waiting};
use landfall_scheduler::plan::{
    BranchRole, InstanceId, InstanceSpec, Plan, PlanBuilder, RunId, RunSettings, Tolerance,
};
use landfall_scheduler::priority::{ForecastOrder, HoldBack, Ranks};
use landfall_scheduler::workflow::{FanOutRole, Prioritize, Retry, When};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// Choices made by proptest, so that a failing scenario shrinks.
struct Choices(std::iter::Cycle<std::vec::IntoIter<u16>>);

impl Choices {
    fn below(&mut self, bound: usize) -> usize {
        usize::from(self.0.next().unwrap()) % bound
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }
}

const RUN_LIMITS: [usize; 3] = [1, 2, usize::MAX];

fn workflow_of(run: RunId) -> usize {
    run.index() % RUN_LIMITS.len()
}

/// How many of a run's items may run at once.
fn item_limit(run: RunId) -> usize {
    1 + run.index() % 2
}

fn is_condition_true(instance: InstanceId) -> bool {
    instance.0.is_multiple_of(2)
}

fn random_plan(choices: &mut Choices) -> Plan {
    let mut builder = PlanBuilder::default();
    let sizes = [1 + choices.below(2), 1 + choices.below(4), 1 + choices.below(6)];
    let pools = sizes.map(|size| (builder.pool(&format!("p{size}"), size as u32), size));
    let queues =
        [1 + choices.below(2), 1 + choices.below(6)].map(|size| builder.queue("q", size as u32));
    builder.limit_active_runs("w0", 1);
    builder.limit_active_runs("w1", 2);
    let (mut count, mut tick) = (0, Moment(0));
    for run in 0..1 + choices.below(8) {
        let mut specs = Vec::new();
        let workflow = format!("w{}", workflow_of(RunId(run as u32)));
        let limit = builder.item_limit(item_limit(RunId(run as u32)) as u32);
        for position in 0..1 + choices.below(6) {
            let fan_out = choices.pick(&[
                None,
                None,
                Some(FanOutRole::Item),
                Some(FanOutRole::Item),
                Some(FanOutRole::Expanded),
            ]);
            let slots = pools.map(|(pool, size)| (pool, 1 + choices.below(size) as u32));
            let delay = Millis(choices.below(3) as i64);
            let when =
                choices.pick(&[When::AllDone, When::AnyFailed, When::default(), When::default()]);
            let follows_branch = when == When::AllSucceeded && choices.below(3) == 0;
            specs.push(InstanceSpec {
                pools: slots.into_iter().filter(|_| choices.below(3) == 0).collect(),
                queue: choices.pick(&[None, Some(queues[0]), Some(queues[1])]),
                when,
                branch: BranchRole { has_condition: choices.below(4) == 0, follows_branch },
                fan_out,
                item_limit: (fan_out == Some(FanOutRole::Item)).then_some(limit),
                retry: Retry { retries: choices.below(3) as u16, delay, ..Retry::default() },
                timeout: choices.pick(&[None, None, Some(Millis(4))]),
                priority: choices.below(3) as i32,
                sla_deadline: None,
                serial_task: (position % 2 == 1)
                    .then(|| builder.serial_task(&workflow, &position.to_string())),
            });
            for _ in 0..if count == 0 { 0 } else { choices.below(3) } {
                let (from, to) =
                    (InstanceId(choices.below(count) as u32), InstanceId(count as u32));
                match follows_branch || choices.below(4) == 0 {
                    true => builder.tolerant_edge(from, to, Tolerance::Branch),
                    false => builder.edge(from, to),
                }
            }
            count += 1;
        }
        tick = tick + Millis(choices.below(3) as i64);
        let backfill = choices.pick(&[None, None, None, Some(run as u32)]);
        let settings = RunSettings { backfill, ..RunSettings::default() };
        builder.run(&workflow, tick, settings, specs).unwrap();
    }
    builder.build()
}

struct ReferenceModel {
    plan: Arc<Plan>,
    running: BTreeSet<InstanceId>,
    ended: BTreeMap<InstanceId, InstanceState>,
    failures: BTreeMap<InstanceId, u16>,
    not_before: BTreeMap<InstanceId, Moment>,
}

impl ReferenceModel {
    fn is_ready(&self, instance: InstanceId, now: Moment) -> bool {
        let is_false =
            self.plan.branch_role(instance).has_condition && !is_condition_true(instance);
        self.is_reached(instance, now) && !is_false
    }

    fn is_reached(&self, instance: InstanceId, now: Moment) -> bool {
        let is_skipped =
            |parent: &InstanceId| self.ended.get(parent) == Some(&InstanceState::Skipped);
        let (upstream, optional) =
            (self.plan.upstream(instance), Vec::from_iter(self.plan.branches_before(instance)));
        let is_met = |parent: &InstanceId| {
            self.ended.get(parent) == Some(&InstanceState::Success)
                || is_skipped(parent) && optional.contains(parent)
        };
        let is_on_untaken_branch = self.plan.branch_role(instance).follows_branch
            && !upstream.is_empty()
            && upstream.iter().all(is_skipped);
        let endings =
            || self.plan.upstream(instance).iter().map(|upstream| self.ended.get(upstream));
        let met = match self.plan.when(instance) {
            When::AllSucceeded => upstream.iter().all(is_met) && !is_on_untaken_branch,
            When::AllDone => endings().all(|ending| ending.is_some()),
            When::AnyFailed => endings().flatten().any(|ending| ending.is_failure()),
        };
        met && self.plan.tick(self.plan.run_of(instance)) <= now
            && self.not_before.get(&instance).is_none_or(|&until| until <= now)
            && !self.running.contains(&instance)
            && !self.ended.contains_key(&instance)
    }

    fn fits(&self, instance: InstanceId) -> bool {
        let plan = &self.plan;
        let held = self.running.iter().flat_map(|&other| plan.pools_of(other));
        let used =
            |pool| held.clone().filter(|usage| usage.0 == pool).map(|usage| usage.1).sum::<u32>();
        let busy = |queue| {
            self.running.iter().filter(|&&other| plan.queue_of(other) == Some(queue)).count()
        };
        plan.pools_of(instance).iter().all(|&(pool, n)| used(pool) + n <= plan.pool(pool).slots)
            && !self.is_at_item_limit(instance)
            && plan
                .queue_of(instance)
                .is_none_or(|queue| busy(queue) < plan.queue(queue).slots as usize)
    }

    fn is_at_item_limit(&self, instance: InstanceId) -> bool {
        let is_item = |instance| self.plan.fan_out_role(instance) == Some(FanOutRole::Item);
        let run = self.plan.run_of(instance);
        let others =
            self.running.iter().filter(|&&other| is_item(other) && self.plan.run_of(other) == run);
        is_item(instance) && others.count() >= item_limit(run)
    }

    fn apply(&mut self, decision: Decision, now: Moment) {
        match decision {
            Decision::Start(instance) => {
                assert!(self.is_ready(instance, now), "{instance:?} started before it was ready");
                assert!(self.fits(instance), "{instance:?} started past a limit");
                let task = self.plan.serial_task(instance);
                let is_same_task = |&other: &InstanceId| self.plan.serial_task(other) == task;
                assert!(
                    task.is_none() || !self.running.iter().any(is_same_task),
                    "two ran at once"
                );
                self.running.insert(instance);
                let workflow = workflow_of(self.plan.run_of(instance));
                let runs = self.running.iter().map(|&other| self.plan.run_of(other));
                let active: BTreeSet<RunId> =
                    runs.filter(|&run| workflow_of(run) == workflow).collect();
                assert!(active.len() <= RUN_LIMITS[workflow], "too many active runs");
            }
            Decision::Settled(instance, ending) => {
                assert!(!self.is_ready(instance, now) && !self.running.contains(&instance));
                let has_items = self.plan.fan_out_role(instance) == Some(FanOutRole::Expanded);
                let has_ended = |parent| self.ended.contains_key(parent);
                assert!(
                    !has_items
                        || ending != InstanceState::Blocked
                        || self.plan.upstream(instance).iter().all(has_ended),
                    "a list ended before its items"
                );
                assert_eq!(self.ended.insert(instance, ending), None);
            }
            Decision::RunEnded(run, _) => {
                assert!(
                    self.plan.instances_of(run).all(|instance| self.ended.contains_key(&instance))
                );
            }
            Decision::Evaluate(instance) => {
                assert!(self.plan.branch_role(instance).has_condition);
                assert!(self.is_reached(instance, now), "{instance:?} was evaluated too early");
            }
            Decision::TimedOut(instance) => assert!(self.running.contains(&instance)),
            Decision::StartUnplanned(_) => panic!("nothing unplanned was put in line"),
            Decision::Ticked(run) => assert!(self.plan.tick(run) <= now),
        }
    }

    fn end(&mut self, instance: InstanceId, next_step: NextStep, now: Moment) {
        self.running.remove(&instance);
        let failures = self.failures.entry(instance).or_default();
        let retry = self.plan.retry(instance);
        match next_step {
            NextStep::Retry if *failures < retry.retries => {
                *failures += 1;
                self.not_before.insert(instance, now + retry.delay);
            }
            NextStep::Defer { until } => _ = self.not_before.insert(instance, until),
            NextStep::End(state) => _ = self.ended.insert(instance, state),
            _ => _ = self.ended.insert(instance, InstanceState::Failed),
        }
    }

    /// Checks that every waiting instance has a correct waiting reason.
    fn check_reasons(&self, dispatcher: &Dispatcher, now: Moment) {
        for instance in self.plan.instances() {
            let (ready, fits) = (self.is_ready(instance, now), self.fits(instance));
            let reason = dispatcher.waiting(instance);
            let true_reason = match &reason {
                None => self.running.contains(&instance) || self.ended.contains_key(&instance),
                Some(Waiting::Tick { at }) => *at > now,
                Some(Waiting::RetryDelay { until } | Waiting::Deferred { until }) => *until > now,
                Some(Waiting::Upstream { unmet }) => !ready && !unmet.is_empty(),
                Some(Waiting::UpstreamFailed { failed }) => !failed.is_empty(),
                Some(Waiting::PoolFull { .. } | Waiting::QueueFull { .. }) => ready && !fits,
                Some(Waiting::ItemLimit { .. }) => ready && self.is_at_item_limit(instance),
                Some(Waiting::RunLimit { active }) => {
                    active.len() == RUN_LIMITS[workflow_of(self.plan.run_of(instance))]
                }
                Some(Waiting::SlotsReserved { pool, more_urgent }) => {
                    self.is_ready(*more_urgent, now)
                        && !self.is_at_item_limit(*more_urgent)
                        && self.plan.pools_of(*more_urgent).iter().any(|usage| usage.0 == *pool)
                        && self.running.iter().next().is_some()
                }
                Some(Waiting::SerialTask { current }) => {
                    ready
                        && self.plan.serial_task(*current) == self.plan.serial_task(instance)
                        && !self.ended.contains_key(current)
                        && (self.running.contains(current) || *current < instance)
                }
                Some(Waiting::HeldBack) => {
                    let limits = |id| (self.plan.pools_of(id), self.plan.queue_of(id));
                    let shares_a_limit = |&other: &InstanceId| {
                        let ((pools, queue), theirs) = (limits(instance), limits(other));
                        queue.is_some() && queue == theirs.1
                            || pools.iter().any(|own| theirs.0.iter().any(|pool| pool.0 == own.0))
                    };
                    ready && instance.0 % 3 != 0 && self.running.iter().any(shares_a_limit)
                }
                Some(_) => false,
            };
            assert!(true_reason, "{instance:?}: {reason:?}, ready: {ready}, fits: {fits}");
        }
    }
}

fn simulate(mut choices: Choices) {
    let plan = Arc::new(random_plan(&mut choices));
    let ranks =
        Ranks::without_forecast(&plan, choices.pick(&[Prioritize::Declared, Prioritize::Graph]));
    let order = ForecastOrder {
        latest_starts: plan.instances().map(|id| (id.0 % 3 == 0).then_some(Moment(0))).collect(),
        hold_back: HoldBack {
            pools: [("p3".to_owned(), 1), ("p4".to_owned(), 2)].into(),
            queues: [("q".to_owned(), 2)].into(),
        },
        ..ForecastOrder::default()
    };
    let ranks = if choices.below(4) == 0 { order.ranks(&plan, &ranks) } else { ranks };
    let mut dispatcher = Dispatcher::restore(Arc::clone(&plan), ranks.clone(), |_| Progress::FRESH);
    let (running, ended, failures, not_before) = Default::default();
    let mut model =
        ReferenceModel { plan: Arc::clone(&plan), running, ended, failures, not_before };
    let (mut decisions, mut spare) = (Vec::new(), dispatcher.clone());
    for now in (0..600).map(Moment) {
        dispatcher.evaluate_conditions();
        let mut is_settled = false;
        while !std::mem::replace(&mut is_settled, true) {
            dispatcher.decide(now, &mut decisions);
            for &decision in &decisions {
                model.apply(decision, now);
                if let Decision::Evaluate(instance) = decision {
                    dispatcher.answer(instance, is_condition_true(instance), now);
                    is_settled = false;
                }
            }
        }
        model.check_reasons(&dispatcher, now);
        if model.ended.len() == plan.instance_count() {
            return;
        }
        assert!(!model.running.is_empty() || dispatcher.next_wake().is_some(), "deadlock");
        match choices.below(12) {
            0 => {
                let progress = |instance| dispatcher.progress(instance);
                dispatcher = Dispatcher::restore(Arc::clone(&plan), ranks.clone(), progress);
            }
            1 => {
                spare.reset_to(&dispatcher);
                std::mem::swap(&mut spare, &mut dispatcher);
            }
            2 => dispatcher.reprioritize(ranks.clone()),
            _ => {}
        }
        for instance in model.running.clone() {
            let next_step = match choices.below(24) {
                _ if now > Moment(200) => NextStep::End(InstanceState::Success),
                0 | 1 => NextStep::Retry,
                2 => choices.pick(&[
                    NextStep::End(InstanceState::Cancelled),
                    NextStep::End(InstanceState::Failed),
                ]),
                3 => choices.pick(&[
                    NextStep::Defer { until: now },
                    NextStep::Defer { until: now + Millis(3) },
                ]),
                4..12 => NextStep::End(InstanceState::Success),
                _ => continue,
            };
            dispatcher.ended(instance, next_step, now);
            model.end(instance, next_step, now);
        }
    }
    panic!("the scenario never ended");
}

proptest! {
    #![proptest_config(Config {
        cases: 1500,
        rng_seed: RngSeed::Fixed(2026),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn random_nights_keep_every_invariant_and_end(values in prop::collection::vec(any::<u16>(), 997)) {
        simulate(Choices(values.into_iter().cycle()));
    }
}
