//! Finds the groups of tasks that share a resource, and the law that fits each resource best.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use landfall_scheduler::instance_graph::ANY_QUEUE;
use landfall_scheduler::workflow::SharedResource;
use rayon::prelude::*;

use super::law::{Law, Shape};
use super::likelihood::LoadRecord;
use super::speeds::Speeds;
use super::timeline::{Span, Timeline};
use super::{Contention, Resource};
use crate::limit::Limit;
use crate::model::TaskKey;
use crate::model::profile::{Group, TaskProfile};

/// Only the busiest groups are searched.
const MAX_GROUPS: usize = 24;
/// The attempts that are scored: in all, at least for each group, and for each task.
const SCORED_ATTEMPTS: usize = 18_000;
const MIN_SCORED_PER_GROUP: usize = 800;
const SCORED_PER_TASK: std::ops::RangeInclusive<usize> = 4..=200;
const POWERS: [f64; 5] = [0.0, 0.25, 0.5, 0.75, 1.0];
/// The gain in log likelihood that shows contention: this much, and more for each attempt, since
/// durations also vary together for reasons that are not modelled.
const MIN_GAIN: f64 = 10.0;
const MIN_GAIN_PER_ATTEMPT: f64 = 0.01;
/// The gain that another group, a power or a more unusual shape must bring.
const MIN_EXTRA_GAIN: f64 = 3.0;

struct Search<'a> {
    timeline: Timeline<'a>,
    /// This and the following are by task of the timeline.
    profiles: Vec<Option<&'a TaskProfile>>,
    usual_work: Vec<f64>,
    busy_seconds: Vec<f64>,
    /// The task is already on a resource, or only waits.
    is_taken: Vec<bool>,
    /// By span.
    is_scored: Vec<bool>,
}

#[derive(Clone)]
struct Candidate {
    resource: Resource,
    gain: f64,
    attempts: usize,
}

impl Contention {
    /// Fits ended attempts, given in the order of their ends. No task is assigned yet.
    pub(in crate::model) fn fit<'a>(
        spans: &'a [Span],
        profile: impl Fn(TaskKey) -> Option<&'a TaskProfile>,
        declared: &[SharedResource],
    ) -> Self {
        let mut search = Search::new(spans, profile);
        let mut groups = search.busiest_groups();
        search.choose_scored(&groups);
        let mut resources = Vec::new();
        for declared in declared {
            let own = Group::all_of(declared);
            let found = match declared.capacity {
                Some(capacity) => {
                    let law = Law { capacity: capacity.into(), shape: Shape::EQUAL_SHARES };
                    Some(search.resource(&own, 0.0, law))
                }
                None => {
                    let best = search.best_fit(&own).filter(|best| best.gain > MIN_EXTRA_GAIN);
                    best.map(|best| best.resource)
                }
            };
            let name = format!("`{}`", declared.name);
            resources.extend(found.map(|resource| Resource { name, ..resource }));
            search.take(&own);
        }
        while let Some(resource) = search.next_resource(&groups) {
            groups.retain(|group| !resource.groups.contains(group));
            search.take(&resource.groups);
            resources.push(resource);
        }
        let usual_work = search.timeline.tasks.iter().copied().zip(search.usual_work.clone());
        let usual_work = if resources.is_empty() { HashMap::new() } else { usual_work.collect() };
        Self { resources, members: Vec::new(), usual_work, peak_slots: Some(search.peak_slots()) }
    }
}

impl<'a> Search<'a> {
    fn new(spans: &'a [Span], profile: impl Fn(TaskKey) -> Option<&'a TaskProfile>) -> Self {
        let timeline = Timeline::new(spans);
        let profiles: Vec<_> = timeline.tasks.iter().map(|&task| profile(task)).collect();
        let mut busy_seconds = vec![0.0; profiles.len()];
        for (span, &task) in spans.iter().zip(&timeline.task_of) {
            busy_seconds[task as usize] += (span.end - span.start).as_seconds();
        }
        Self {
            usual_work: mean_work(&timeline, |span| (span.end - span.start).as_seconds()),
            is_taken: profiles.iter().map(|own| own.is_none_or(|own| own.waits)).collect(),
            is_scored: vec![false; spans.len()],
            timeline,
            profiles,
            busy_seconds,
        }
    }

    fn busiest_groups(&self) -> Vec<Group> {
        let mut busy = BTreeMap::<Group, f64>::new();
        for (profile, seconds) in self.profiles.iter().zip(&self.busy_seconds) {
            for group in profile.iter().filter(|own| !own.waits).flat_map(|own| own.groups()) {
                *busy.entry(group).or_default() += seconds;
            }
        }
        let mut busy: Vec<_> = busy.into_iter().collect();
        busy.sort_by(|one, other| other.1.total_cmp(&one.1));
        busy.into_iter().take(MAX_GROUPS).map(|(group, _)| group).collect()
    }

    /// Scores the same attempts for every candidate, so that their gains can be compared.
    fn choose_scored(&mut self, groups: &[Group]) {
        let Timeline { spans, task_of, .. } = &self.timeline;
        let mut successes = vec![Vec::new(); self.profiles.len()];
        for (index, span) in spans.iter().enumerate().rev() {
            let own = &mut successes[task_of[index] as usize];
            // Before the first end, attempts that are outside the window may have been running.
            let is_usable = span.succeeded && span.end > span.start && span.start >= spans[0].end;
            if is_usable && own.len() < *SCORED_PER_TASK.end() {
                own.push(index);
            }
        }
        let quota = (SCORED_ATTEMPTS / groups.len().max(1)).max(MIN_SCORED_PER_GROUP);
        for group in groups {
            let slots = self.slots(std::slice::from_ref(group));
            let members = successes.iter().zip(slots).filter(|&(_, slots)| slots > 0.0);
            let members =
                members.map(|(own, _)| own).filter(|own| SCORED_PER_TASK.contains(&own.len()));
            let stride = members.clone().map(Vec::len).sum::<usize>().div_ceil(quota).max(1);
            members.step_by(stride).flatten().for_each(|&index| self.is_scored[index] = true);
        }
    }

    /// Starts from the best single group or from all, then adds or drops one group at a time.
    fn next_resource(&mut self, groups: &[Group]) -> Option<Resource> {
        let best_of = |sets: Vec<Vec<Group>>| {
            let tried: Vec<_> = sets.par_iter().filter_map(|set| self.rough_fit(set)).collect();
            tried.into_iter().reduce(|best, next| best.or_better(next, MIN_EXTRA_GAIN))
        };
        let singles = groups.iter().map(|group| vec![group.clone()]);
        let mut best =
            best_of(singles.chain((groups.len() > 1).then(|| groups.to_vec())).collect())?;
        // Groups that share a resource each show only a part of the effect.
        if best.gain < best.needed_gain() / 3.0 {
            return None;
        }
        loop {
            let toggled = |changed: &Group| {
                let is_kept =
                    |group: &&Group| best.resource.groups.contains(group) != (*group == changed);
                groups.iter().filter(is_kept).cloned().collect()
            };
            match best_of(groups.iter().map(toggled).collect()) {
                Some(next) if next.gain > best.gain + MIN_EXTRA_GAIN => best = next,
                _ => break,
            }
        }
        let best = self.best_fit(&best.resource.groups)?;
        (best.gain > best.needed_gain()).then_some(best.resource)
    }

    fn rough_fit(&self, groups: &[Group]) -> Option<Candidate> {
        self.fit(groups, &[0.0, 0.5], &[Shape::EQUAL_SHARES, Shape::LINEAR], 1)
    }

    /// Demands follow from work, and work from demands, so the fit takes two passes.
    fn best_fit(&mut self, groups: &[Group]) -> Option<Candidate> {
        let rough = self.rough_fit(groups)?.resource;
        let tasks = &self.timeline.tasks;
        let usual_work = tasks.iter().copied().zip(self.usual_work.clone()).collect();
        let mut first = Contention { resources: vec![rough], usual_work, ..Contention::default() };
        for ((&task, profile), &is_taken) in tasks.iter().zip(&self.profiles).zip(&self.is_taken) {
            profile.filter(|_| !is_taken).inspect(|profile| first.assign(task, profile));
        }
        let speeds = Speeds::new(&first, self.timeline.spans);
        let work =
            mean_work(&self.timeline, |own| speeds.work(&first, own.task, own.start, own.end));
        for ((usual, work), &task) in self.usual_work.iter_mut().zip(work).zip(tasks) {
            if first.member(task).is_some() {
                *usual = work;
            }
        }
        self.fit(groups, &POWERS, &Shape::ALL, 4)
    }

    fn fit(
        &self,
        groups: &[Group],
        powers: &[f64],
        shapes: &[Shape],
        rounds: u32,
    ) -> Option<Candidate> {
        let by_power = powers.par_iter().filter_map(|&power| {
            let (demands, _) = self.demands(groups, power)?;
            let record = LoadRecord::new(&self.timeline, &demands, &self.is_scored);
            let laws = shapes.iter().map(|&shape| record.best_law(shape, rounds));
            let (law, gain) = laws
                .reduce(|best, next| if next.1 > best.1 + MIN_EXTRA_GAIN { next } else { best })?;
            Some(Candidate {
                resource: self.resource(groups, power, law),
                gain,
                attempts: record.len(),
            })
        });
        let by_power: Vec<Candidate> = by_power.collect();
        by_power.into_iter().reduce(|best, next| best.or_better(next, MIN_EXTRA_GAIN))
    }

    fn resource(&self, groups: &[Group], power: f64, law: Law) -> Resource {
        let demands = self.demands(groups, power);
        let (peak_load, average_work) =
            demands.map_or((0.0, 1.0), |(demands, work)| (self.timeline.peak(&demands), work));
        let groups: Vec<Group> =
            groups.iter().cloned().collect::<BTreeSet<_>>().into_iter().collect();
        let name = groups.iter().map(Group::describe).collect::<Vec<_>>().join(" and ");
        Resource { name, groups, law, power, average_work, peak_load }
    }

    /// Returns each task's demand, and the work at which a task of one slot has a demand of 1.
    fn demands(&self, groups: &[Group], power: f64) -> Option<(Vec<f64>, f64)> {
        let slots = self.slots(groups);
        let (mut weighted, mut busy) = (0.0, 0.0);
        for task in (0..slots.len()).filter(|&task| slots[task] > 0.0) {
            weighted += self.busy_seconds[task] * self.usual_work[task].powf(power);
            busy += self.busy_seconds[task];
        }
        let average = if power > 0.0 { (weighted / busy).powf(power.recip()) } else { 1.0 };
        let demand = |(slots, work): (f64, &f64)| slots * (work / average).powf(power);
        (busy > 0.0)
            .then(|| (slots.into_iter().zip(&self.usual_work).map(demand).collect(), average))
    }

    /// By task, its slots in the groups, unless it is taken.
    fn slots(&self, groups: &[Group]) -> Vec<f64> {
        let free =
            self.profiles.iter().zip(&self.is_taken).map(|(own, &taken)| own.filter(|_| !taken));
        free.map(|profile| profile.map_or(0.0, |own| own.slots_in(groups).into())).collect()
    }

    fn take(&mut self, groups: &[Group]) {
        for (task, slots) in self.slots(groups).into_iter().enumerate() {
            self.is_taken[task] |= slots > 0.0;
        }
    }

    fn peak_slots(&self) -> HashMap<Limit, u32> {
        let mut changes = HashMap::<(bool, &str), (u32, u32)>::new();
        let demands: Vec<f64> = self.profiles.iter().map(|own| own.is_some().into()).collect();
        self.timeline.sweep(&demands, |event, _| {
            let task = self.timeline.task_of[event.span as usize] as usize;
            let Some(profile) = self.profiles[task].filter(|own| !own.waits) else { return };
            let pools = profile.pools.iter().map(|(name, slots)| ((false, name.as_str()), *slots));
            let queues = [profile.queue.as_str(), ANY_QUEUE].map(|name| ((true, name), 1));
            for (limit, slots) in pools.chain(queues) {
                let (used, peak) = changes.entry(limit).or_default();
                *used = if event.is_start {
                    used.saturating_add(slots)
                } else {
                    used.saturating_sub(slots)
                };
                *peak = (*used).max(*peak);
            }
        });
        let named = changes.into_iter().map(|((is_queue, name), (_, peak))| {
            (if is_queue { Limit::Queue } else { Limit::Pool }(name.to_owned()), peak)
        });
        named.collect()
    }
}

impl Candidate {
    fn or_better(self, other: Self, margin: f64) -> Self {
        if other.gain > self.gain + margin { other } else { self }
    }

    fn needed_gain(&self) -> f64 {
        MIN_GAIN + MIN_GAIN_PER_ATTEMPT * self.attempts as f64
    }
}

/// By task, the mean work of its successes, or else of all its attempts.
fn mean_work(timeline: &Timeline<'_>, work: impl Fn(&Span) -> f64) -> Vec<f64> {
    let mut sums = vec![(0.0, 0.0); timeline.tasks.len()];
    for (span, &task) in timeline.spans.iter().zip(&timeline.task_of) {
        let (sum, count) = &mut sums[task as usize];
        let weight = if span.succeeded { 1.0 } else { 1e-6 };
        (*sum, *count) = (*sum + weight * work(span), *count + weight);
    }
    sums.into_iter().map(|(sum, count)| (sum / count).max(0.001)).collect()
}
