//! A test harness that refers to instances by name, and to times as `01:10`.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_model::state::InstanceState;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::{Decision, Dispatcher, NextStep, Progress, Waiting};
use landfall_scheduler::plan::{
    InstanceId, InstanceSpec, Plan, PlanBuilder, PoolId, QueueId, RunSettings, SlaDeadline,
};
use landfall_scheduler::priority::Ranks;
use landfall_scheduler::workflow::Prioritize;

pub fn clock(time: &str) -> Moment {
    let (hours, minutes) = time.split_once(':').unwrap();
    Moment(0) + Millis::hours(hours.parse().unwrap()) + Millis::minutes(minutes.parse().unwrap())
}

#[derive(Clone, Default)]
pub struct Task {
    name: String,
    needs: Vec<String>,
    pub spec: InstanceSpec,
}

pub fn task(name: impl Into<String>) -> Task {
    Task { name: name.into(), ..Task::default() }
}

impl Task {
    pub fn needs(mut self, upstream: &str) -> Self {
        self.needs.push(upstream.to_owned());
        self
    }

    pub fn pool(mut self, pool: PoolId, slots: u32) -> Self {
        self.spec.pools.push((pool, slots));
        self
    }

    pub fn queue(self, queue: QueueId) -> Self {
        self.with(|spec| spec.queue = Some(queue))
    }

    pub fn priority(self, priority: i32) -> Self {
        self.with(|spec| spec.priority = priority)
    }

    pub fn importance(self, importance: u8) -> Self {
        self.with(|spec| {
            spec.sla_deadline = Some(SlaDeadline { deadline: clock("07:00"), importance })
        })
    }

    pub fn with(mut self, change: impl FnOnce(&mut InstanceSpec)) -> Self {
        change(&mut self.spec);
        self
    }
}

#[derive(Default)]
pub struct ScenarioSetup {
    pub builder: PlanBuilder,
    names: Vec<String>,
    needs: Vec<Vec<String>>,
}

impl ScenarioSetup {
    /// Adds a run at 01:00.
    pub fn run(&mut self, workflow: &str, tasks: impl IntoIterator<Item = Task>) {
        self.run_with(workflow, "01:00", RunSettings::default(), tasks);
    }

    pub fn run_with(
        &mut self,
        workflow: &str,
        tick: &str,
        settings: RunSettings,
        tasks: impl IntoIterator<Item = Task>,
    ) {
        let specs = tasks.into_iter().map(|task| {
            self.names.push(task.name);
            self.needs.push(task.needs);
            task.spec
        });
        self.builder.run(workflow, clock(tick), settings, specs).unwrap();
    }

    pub fn begin(mut self, policy: Prioritize) -> Scenario {
        let ids: HashMap<String, InstanceId> =
            self.names.iter().cloned().zip((0..).map(InstanceId)).collect();
        for (name, needs) in self.names.iter().zip(&self.needs) {
            needs.iter().for_each(|upstream| self.builder.edge(ids[upstream], ids[name]));
        }
        let plan = Arc::new(self.builder.build());
        let ranks = Ranks::without_forecast(&plan, policy);
        let dispatcher = Dispatcher::restore(plan, ranks, |_| Progress::FRESH);
        Scenario { dispatcher, names: self.names, ids, now: Moment(0), decisions: Vec::new() }
    }
}

pub struct Scenario {
    pub dispatcher: Dispatcher,
    pub decisions: Vec<Decision>,
    names: Vec<String>,
    ids: HashMap<String, InstanceId>,
    pub now: Moment,
}

impl Scenario {
    pub fn id(&self, name: &str) -> InstanceId {
        self.ids[name]
    }

    pub fn plan(&self) -> Arc<Plan> {
        Arc::clone(self.dispatcher.plan())
    }

    pub fn at(&mut self, time: &str) -> &mut Self {
        self.now = clock(time);
        self
    }

    pub fn end(&mut self, name: &str, next_step: NextStep) -> &mut Self {
        assert!(matches!(self.dispatcher.progress(self.id(name)), Progress::Running { .. }));
        self.dispatcher.ended(self.id(name), next_step, self.now);
        self
    }

    pub fn succeed(&mut self, name: &str) -> &mut Self {
        self.end(name, NextStep::End(InstanceState::Success))
    }

    pub fn fail(&mut self, name: &str) -> &mut Self {
        self.end(name, NextStep::Retry)
    }

    /// Restores the dispatcher with some instances cleared, as the service does.
    pub fn clear(&mut self, names: &[&str]) -> &mut Self {
        let (old, cleared) = (&self.dispatcher, names.iter().map(|name| self.id(name)));
        let cleared: Vec<InstanceId> = cleared.collect();
        self.dispatcher = Dispatcher::restore(self.plan(), old.ranks().clone(), |instance| {
            if cleared.contains(&instance) { Progress::FRESH } else { old.progress(instance) }
        });
        self
    }

    pub fn started(&mut self) -> Vec<String> {
        self.dispatcher.decide(self.now, &mut self.decisions);
        let starts = self.decisions.iter().filter_map(|decision| match decision {
            Decision::Start(instance) => Some(self.names[instance.index()].clone()),
            _ => None,
        });
        starts.collect()
    }

    #[track_caller]
    pub fn expect_started(&mut self, names: &[&str]) -> &mut Self {
        let (mut started, mut expected) = (self.started(), names.to_vec());
        started.sort();
        expected.sort();
        assert_eq!(started, expected);
        self
    }

    #[track_caller]
    pub fn expect_waiting(&mut self, name: &str, reason: Waiting) -> &mut Self {
        assert_eq!(self.dispatcher.waiting(self.id(name)), Some(reason));
        self
    }

    #[track_caller]
    pub fn expect_ended(&mut self, name: &str, expected: InstanceState) -> &mut Self {
        let progress = self.dispatcher.progress(self.id(name));
        assert!(matches!(progress, Progress::Ended { ending, .. } if ending == expected));
        self
    }

    /// Makes each started attempt succeed until none is left, and returns the start order.
    pub fn drain(&mut self) -> Vec<String> {
        let mut order = Vec::new();
        loop {
            let started = self.started();
            if started.is_empty() {
                return order;
            }
            self.now = self.now + Millis::seconds(1);
            for name in &started {
                self.succeed(name);
            }
            order.extend(started);
        }
    }
}
