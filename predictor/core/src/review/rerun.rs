//! Runs a recorded night again through the dispatcher, as it was or with one change.
//!
//! Every attempt does the work that it did and fails if it failed. Waits for slots and contention
//! are simulated anew, and other waits are kept.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;

use landfall_model::state::InstanceState;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::{Decision, Dispatcher, NextStep, Progress};
use landfall_scheduler::plan::{
    InstanceId, InstanceSpec, Plan, PlanBuilder, RunSettings, SlaDeadline,
};
use landfall_scheduler::priority::{ForecastOrder, Ranks};

use super::recording::{Attempt, Ending, Recording};
use crate::limit::Limit;
use crate::model::Member;
use crate::simulation::SharedClocks;

/// A longer delay, such as a pause or an outage, does not hold the attempt's slots.
const MAX_DELAY_IN_SLOT: Millis = Millis::minutes(1);
/// As in the forecast's priorities: each level of importance moves a deadline by this share of
/// the time that SLAs usually allow.
const IMPORTANCE_STEP: f64 = 0.04;

/// How many times its capacity a larger shared resource has.
pub(super) const RESOURCE_GROWTH: f32 = 1.25;

/// One difference from the recorded night. Tasks and limits are positions in the recording.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Change {
    NeverFails(usize),
    TwiceAsFast(usize),
    /// One instance neither fails nor takes longer than its usual work times the factor.
    AsUsual(usize, f64),
    /// A limit has this many more slots.
    MoreSlots(usize, u32),
    LargerResource(usize),
    /// Work is ordered by latest start.
    DeadlineOrder,
}

pub(super) struct NightRerun<'a> {
    recording: &'a Recording<'a>,
    night: usize,
    plan: Arc<Plan>,
    /// By instance of the plan.
    participants: Vec<Participant>,
    ids: HashMap<usize, InstanceId>,
    /// The order that best reproduces the night.
    ranks: Ranks,
    deadline_ranks: Ranks,
    /// By instance of the plan: its end with no change.
    baseline: Vec<Option<Moment>>,
}

struct Participant {
    instance: usize,
    /// The last end of its upstream on other nights.
    not_before: Option<Moment>,
    usual_work: Millis,
}

/// How far an instance has got in a rerun.
#[derive(Clone, Copy, Default)]
struct Cursor {
    attempt: usize,
    has_been_delayed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Begin(InstanceId),
    End(InstanceId),
}

impl<'a> NightRerun<'a> {
    /// `None` if the night is too large to plan.
    pub fn new(recording: &'a Recording<'a>, night: usize) -> Option<Self> {
        let (plan, participants, ids) = plan(recording, night)?;
        let (plan, baseline) = (Arc::new(plan), Vec::new());
        let (declared, graph) = (Ranks::declared(&plan), Ranks::graph(&plan));
        let deadline_ranks = by_latest_start(&plan, &participants, &graph);
        let ranks = deadline_ranks.clone();
        let mut rerun =
            Self { recording, night, plan, participants, ids, ranks, deadline_ranks, baseline };
        // The history does not say which order was in force, so try each.
        let fits = [rerun.deadline_ranks.clone(), graph, declared].map(|ranks| {
            let ends = rerun.simulate(&rerun.plan, &ranks, None);
            (rerun.error(&ends), ranks, ends)
        });
        (_, rerun.ranks, rerun.baseline) = fits.into_iter().min_by_key(|fit| fit.0)?;
        Some(rerun)
    }

    /// When an instance of the recording ends with no change.
    pub fn baseline(&self, instance: usize) -> Option<Moment> {
        self.baseline[self.ids.get(&instance)?.index()]
    }

    /// When these instances would have ended with a change. The rerun's shift is applied to the
    /// recorded end, so that its errors cancel. `None` if the change does not touch this night.
    pub fn ends_with(&self, change: Change, instances: &[usize]) -> Option<Vec<Option<Moment>>> {
        let recording = self.recording;
        let of_task = |task: usize| {
            let all = recording.tasks[task].instances.iter().map(|&own| &recording.instances[own]);
            all.filter(|own| own.night == self.night)
        };
        let (mut plan, mut ranks) = (Arc::clone(&self.plan), &self.ranks);
        match change {
            Change::NeverFails(task) => drop(of_task(task).find_map(|own| own.first_failure())?),
            Change::TwiceAsFast(task) => drop(of_task(task).next()?),
            Change::MoreSlots(limit, more) => {
                recording.nights[self.night].slots[limit]?;
                let plan = Arc::make_mut(&mut plan);
                match &recording.limits[limit] {
                    Limit::Pool(name) => *plan.pool_slots_mut(name).next()? += more,
                    Limit::Queue(name) => *plan.queue_slots_mut(name)? += more,
                }
            }
            Change::LargerResource(_) | Change::AsUsual(..) => {}
            Change::DeadlineOrder if self.ranks == self.deadline_ranks => return None,
            Change::DeadlineOrder => ranks = &self.deadline_ranks,
        }
        let ends = self.simulate(&plan, ranks, Some(change));
        let shifted = instances.iter().map(|instance| {
            let recorded = recording.instances[*instance].done_at();
            let Some(id) = self.ids.get(instance) else { return recorded };
            match (recorded, self.baseline[id.index()], ends[id.index()]) {
                (Some(recorded), Some(before), Some(after)) => Some(recorded + (after - before)),
                (_, None, after) => recorded.or(after),
                _ => recorded,
            }
        });
        Some(shifted.collect())
    }

    fn error(&self, ends: &[Option<Moment>]) -> i64 {
        let errors = self.participants.iter().zip(ends).filter_map(|(participant, end)| {
            Some(((*end)? - self.recording.instances[participant.instance].done_at()?).0.abs())
        });
        errors.sum()
    }

    fn simulate(
        &self,
        plan: &Arc<Plan>,
        ranks: &Ranks,
        change: Option<Change>,
    ) -> Vec<Option<Moment>> {
        let mut dispatcher = Dispatcher::restore(Arc::clone(plan), ranks.clone(), |id| {
            Progress::Waiting { failures: 0, not_before: self.participants[id.index()].not_before }
        });
        let mut ends = vec![None; self.participants.len()];
        let mut cursors = vec![Cursor::default(); self.participants.len()];
        let (mut events, mut decisions) =
            (BinaryHeap::<Reverse<(Moment, Event)>>::new(), Vec::new());
        let mut next = dispatcher.next_wake();
        let mut clocks = SharedClocks::new(&self.recording.resources, next.unwrap_or_default());
        while let Some(now) = next {
            clocks.advance(now);
            while let Some((id, _)) = clocks.pop_ended() {
                events.push(Reverse((now, Event::End(id))));
            }
            while let Some(&Reverse((at, event))) = events.peek()
                && at <= now
            {
                events.pop();
                let (Event::Begin(id) | Event::End(id)) = event;
                let cursor = &mut cursors[id.index()];
                let attempt = self.attempt(id, cursor.attempt, change);
                if let (Event::Begin(_), Some(attempt)) = (event, attempt) {
                    let end = self.begin(id, &attempt, now, change, &mut clocks);
                    events.extend(end.map(|end| Reverse((end, Event::End(id)))));
                    continue;
                }
                *cursor = Cursor { attempt: cursor.attempt + 1, has_been_delayed: false };
                let retry = self.attempt(id, cursor.attempt, change);
                let step = match (attempt.map(|attempt| attempt.ending), retry) {
                    (Some(Ending::Succeeded | Ending::Waived), _) => {
                        ends[id.index()] = Some(now);
                        NextStep::End(InstanceState::Success)
                    }
                    (_, Some(retry)) => NextStep::Defer { until: now + retry.pause },
                    (_, None) => NextStep::End(InstanceState::Failed),
                };
                dispatcher.ended(id, step, now);
            }
            dispatcher.decide(now, &mut decisions);
            let mut has_freed = false;
            for decision in &decisions {
                let &Decision::Start(id) = decision else { continue };
                let cursor = &mut cursors[id.index()];
                let delay = self.attempt(id, cursor.attempt, change).map(|attempt| attempt.delay);
                let start = now + delay.filter(|_| !cursor.has_been_delayed).unwrap_or_default();
                if start - now > MAX_DELAY_IN_SLOT {
                    dispatcher.ended(id, NextStep::Defer { until: start }, now);
                    (cursor.has_been_delayed, has_freed) = (true, true);
                } else {
                    events.push(Reverse((start, Event::Begin(id))));
                }
            }
            let next_event = events.peek().map(|event| event.0.0);
            let times =
                [has_freed.then_some(now), next_event, clocks.next_end(), dispatcher.next_wake()];
            next = times.into_iter().flatten().min().map(|next| next.max(now));
        }
        ends
    }

    /// The attempt that an instance makes after `earlier` others, if it makes one.
    fn attempt(&self, id: InstanceId, earlier: usize, change: Option<Change>) -> Option<Attempt> {
        let participant = &self.participants[id.index()];
        let own = &self.recording.instances[participant.instance];
        let usual = || Attempt::new(own.tick, own.tick + participant.usual_work, Ending::Succeeded);
        if let Some(Change::AsUsual(instance, factor)) = change
            && instance == participant.instance
        {
            let (only, first) =
                (own.success().copied().unwrap_or_else(usual), own.attempts.first()?);
            let work =
                only.work.min(Millis::from_seconds(participant.usual_work.as_seconds() * factor));
            return (earlier == 0).then_some(Attempt { work, delay: first.delay, ..only });
        }
        match own.first_failure() {
            Some(first) if change == Some(Change::NeverFails(own.task)) => {
                let only = own.success().copied().unwrap_or_else(usual);
                (earlier == 0).then_some(Attempt { delay: first.delay, ..only })
            }
            _ if own.blocked_by.is_some() => (earlier == 0).then(usual),
            _ => own.attempts.get(earlier).copied(),
        }
    }

    /// Returns the attempt's end, unless that depends on a shared resource's clock.
    fn begin(
        &self,
        id: InstanceId,
        attempt: &Attempt,
        now: Moment,
        change: Option<Change>,
        clocks: &mut SharedClocks<'_>,
    ) -> Option<Moment> {
        let instance = self.participants[id.index()].instance;
        let own = &self.recording.instances[instance];
        let task = &self.recording.tasks[own.task];
        let speed = if change == Some(Change::TwiceAsFast(own.task)) { 2 } else { 1 };
        let work = Millis(attempt.work.0 / speed);
        let is_usual = matches!(change, Some(Change::AsUsual(usual, _)) if usual == instance);
        if task.waits_for_arrival && own.success().is_some() && !is_usual {
            return Some(now.max(attempt.end));
        }
        let Some(Member { resource, demand }) = task.member else { return Some(now + work) };
        let growth =
            if change == Some(Change::LargerResource(resource)) { RESOURCE_GROWTH } else { 1.0 };
        clocks.start(
            id,
            Member { resource, demand: demand / growth },
            work.as_seconds() as f32,
            false,
        );
        None
    }
}

type Planned = (Plan, Vec<Participant>, HashMap<usize, InstanceId>);

/// Plans the instances that ran, and those that a failure kept from running.
fn plan(recording: &Recording<'_>, night: usize) -> Option<Planned> {
    let mut builder = PlanBuilder::default();
    let limits = recording.limits.iter().zip(&recording.nights[night].slots);
    let limits = limits.map(|(limit, &slots)| match limit {
        Limit::Pool(name) => (slots.map(|slots| builder.pool(name, slots)), None),
        Limit::Queue(name) => (None, slots.map(|slots| builder.queue(name, slots))),
    });
    let limits: Vec<_> = limits.collect();
    let outcomes = recording.outcomes.iter();
    let outcomes = outcomes.filter(|sla| recording.instances[sla.instance].night == night);
    let deadlines: HashMap<_, _> = outcomes.map(|sla| (sla.instance, sla.deadline)).collect();
    let mut instances = recording.nights[night].instances.clone();
    instances.retain(|&instance| {
        let own = &recording.instances[instance];
        let is_blocked_here = |parent: usize| recording.instances[parent].night == night;
        !own.attempts.is_empty() || own.blocked_by.is_some_and(is_blocked_here)
    });
    let run_of = |&instance: &usize| {
        (recording.instances[instance].tick, &recording.task_of(instance).workflow)
    };
    // The dispatcher breaks ties by file order, which is the order of the definitions in memory.
    let file_order =
        |&instance: &usize| recording.task_of(instance).definition.map(std::ptr::from_ref);
    instances.sort_by_key(|instance| (run_of(instance), file_order(instance)));
    for run in instances.chunk_by(|one, other| run_of(one) == run_of(other)) {
        let specs = run.iter().map(|instance| {
            let task = recording.task_of(*instance);
            let pools =
                task.pools.iter().filter_map(|&(pool, slots)| Some((limits[pool].0?, slots)));
            InstanceSpec {
                pools: pools.collect(),
                queue: task.queue.and_then(|queue| limits[queue].1),
                priority: task.definition.map_or(0, |task| task.priority),
                sla_deadline: (deadlines.get(instance))
                    .map(|&deadline| SlaDeadline { deadline, importance: task.importance() }),
                ..InstanceSpec::default()
            }
        });
        let (tick, workflow) = run_of(&run[0]);
        builder.run(workflow, tick, RunSettings::default(), specs).ok()?;
    }
    let ids: HashMap<_, _> = instances.iter().copied().zip((0..).map(InstanceId)).collect();
    let participants = instances.iter().map(|&instance| {
        let (own, mut not_before) = (&recording.instances[instance], None);
        for parent in &own.upstream {
            match ids.get(parent) {
                Some(&parent) => builder.edge(parent, ids[&instance]),
                None => not_before = not_before.max(recording.instances[*parent].done_at()),
            }
        }
        let usual = recording.usual_work(instance).or(own.success().map(|own| own.work));
        let not_before = not_before.filter(|&at| at > own.tick);
        Participant { instance, not_before, usual_work: usual.unwrap_or_default() }
    });
    let participants = participants.collect();
    Some((builder.build(), participants, ids))
}

/// The order of `prioritize: forecast`, with usual durations in place of forecast ones.
fn by_latest_start(plan: &Plan, participants: &[Participant], graph: &Ranks) -> Ranks {
    let allowed = plan.instances().filter_map(|id| {
        Some((plan.sla_deadline(id)?.deadline - plan.tick(plan.run_of(id))).as_seconds())
    });
    let step = super::usual::median(allowed).unwrap_or(0.0).max(0.0) * IMPORTANCE_STEP;
    let mut latest = vec![None; participants.len()];
    for &id in plan.upstream_first().iter().rev() {
        let own = plan.sla_deadline(id).map(|sla| {
            sla.deadline - Millis::from_seconds(step * f64::from(sla.importance.saturating_sub(1)))
        });
        let inherited = plan.downstream(id).iter().filter_map(|child| latest[child.index()]);
        let end: Option<Moment> = inherited.chain(own).min();
        latest[id.index()] = end.map(|end| end - participants[id.index()].usual_work);
    }
    ForecastOrder { latest_starts: latest, ..ForecastOrder::default() }.ranks(plan, graph)
}
