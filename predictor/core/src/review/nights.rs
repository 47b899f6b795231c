//! Splits a recording into nights, and works out which waits were for slots.
//!
//! A history shows only starts and ends. An attempt waited for a slot until the last moment before
//! its start at which a full pool or queue freed one.

use std::collections::BTreeMap;

use landfall_model::time::{Millis, Moment};

use super::recording::{Ending, Night, Recording};
use crate::limit::Limit;

const HOUR: i64 = Millis::hours(1).0;
/// The workers limited a night if attempts that had waited started this soon after others ended.
const MAX_HANDOVER: Millis = Millis::seconds(5);
const MIN_QUEUE_WAIT: Millis = Millis::seconds(1);

/// How a pool or a queue was used on one night.
#[derive(Clone, Default)]
struct Usage {
    slots: u32,
    /// When attempts ended, with the slots in use just before.
    ends: Vec<(Moment, u32)>,
}

impl Recording<'_> {
    pub(super) fn split_into_nights(&mut self) {
        let first_hour = self.quietest_hour();
        let mut nights = BTreeMap::<i64, Vec<usize>>::new();
        for (position, instance) in self.instances.iter().enumerate() {
            let day = (instance.tick.0.div_euclid(HOUR) - first_hour).div_euclid(24);
            nights.entry(day).or_default().push(position);
        }
        for instances in nights.into_values() {
            instances.iter().for_each(|&own| self.instances[own].night = self.nights.len());
            let night = self.night(instances);
            self.nights.push(night);
        }
    }

    /// The hour of the day, in UTC, that is furthest from the work.
    fn quietest_hour(&self) -> i64 {
        let mut open = [0.0; 24];
        for instance in &self.instances {
            let Some(last) = instance.attempts.last() else { continue };
            let hours = instance.tick.0.div_euclid(HOUR)..=last.end.0.div_euclid(HOUR);
            hours.take(24).for_each(|hour| open[hour.rem_euclid(24) as usize] += 1.0);
        }
        let nearby = |hour: i64| -> f64 {
            let weighted = |gap: i64| {
                open[(hour + gap).rem_euclid(24) as usize] / (1 + gap.abs()).pow(3) as f64
            };
            (-12..12).map(weighted).sum()
        };
        (0..24).min_by(|&one, &other| nearby(one).total_cmp(&nearby(other))).unwrap_or(0)
    }

    fn night(&mut self, instances: Vec<usize>) -> Night {
        let usage = self.usage(&instances);
        let is_pool = |limit: &Limit| matches!(limit, Limit::Pool(_));
        let mut is_limiting: Vec<bool> = self.limits.iter().map(is_pool).collect();
        instances.iter().for_each(|&instance| self.split_waits(instance, &usage, &is_limiting));
        // No record gives the workers' slots, so a queue counts only if it explains some wait.
        for &instance in &instances {
            let own = &self.instances[instance];
            let Some((queue, first)) = self.tasks[own.task].queue.zip(own.attempts.first()) else {
                continue;
            };
            let freed = usage[queue].last_freed(first.start - first.delay, first.start, 1, 0);
            is_limiting[queue] |= freed.is_some_and(|freed| {
                first.start - freed <= MAX_HANDOVER
                    && freed - (first.start - first.delay) >= MIN_QUEUE_WAIT
            });
        }
        instances.iter().for_each(|&instance| self.split_waits(instance, &usage, &is_limiting));
        let slots = usage.iter().zip(is_limiting);
        let slots = slots.map(|(usage, is_limiting)| is_limiting.then_some(usage.slots));
        Night { instances, slots: slots.collect() }
    }

    /// A pool has the project's size, unless the night used more or the project lacks it.
    fn usage(&self, instances: &[usize]) -> Vec<Usage> {
        let mut changes = vec![Vec::new(); self.limits.len()];
        for &instance in instances {
            let attempts = self.instances[instance].attempts.iter();
            for attempt in attempts.filter(|attempt| attempt.end > attempt.start) {
                for (limit, slots) in self.task_of(instance).limits() {
                    changes[limit].push((attempt.start, true, slots));
                    changes[limit].push((attempt.end, false, slots));
                }
            }
        }
        let all = changes.into_iter().zip(&self.limits).map(|(mut changes, limit)| {
            changes.sort_unstable();
            let defined = match limit {
                Limit::Pool(name) => self.definitions.and_then(|project| project.pools.get(name)),
                Limit::Queue(_) => None,
            };
            let mut usage = Usage { slots: defined.copied().unwrap_or(1), ends: Vec::new() };
            let mut used = 0;
            for (at, is_start, slots) in changes {
                if is_start {
                    used += slots;
                    usage.slots = usage.slots.max(used);
                } else {
                    if usage.ends.last().is_none_or(|last| last.0 < at) {
                        usage.ends.push((at, used));
                    }

                    used -= slots;
                }
            }
            usage
        });
        all.collect()
    }

    fn split_waits(&mut self, instance: usize, usage: &[Usage], is_limiting: &[bool]) {
        let mut previous_end = self.ready_at(instance);
        let own = &mut self.instances[instance];
        let task = &self.tasks[own.task];
        for (attempt, failures) in own.attempts.iter_mut().zip(0..=u16::MAX) {
            let gap = (attempt.start - previous_end).max(Millis::ZERO);
            let retry_delay = || task.definition?.retry.delay_after(failures);
            attempt.pause = match failures {
                0 => Millis::ZERO,
                _ if attempt.ending == Ending::Waived => gap,
                _ => retry_delay().map_or(gap, |delay| delay.min(gap)),
            };
            let ready = attempt.start - gap + attempt.pause;
            let limits = task.limits().filter(|&(limit, _)| is_limiting[limit]);
            let freed = limits.filter_map(|(limit, slots)| {
                let is_pool = Some(limit) != task.queue;
                // Slots that were granted but not yet in use make a full pool look less than full.
                let slack = usage[limit].slots / 5;
                Some((usage[limit].last_freed(ready, attempt.start, slots, slack)?, is_pool, limit))
            });
            let freed = freed.max();
            let granted = freed.map_or(ready, |(at, ..)| at);
            attempt.limit = freed.map(|(.., limit)| limit as u32);
            (attempt.slot_wait, attempt.delay) = (granted - ready, attempt.start - granted);
            previous_end = attempt.end;
        }
    }
}

impl Usage {
    /// The last end within `after..=until` before which `wanted` slots were not free.
    fn last_freed(&self, after: Moment, until: Moment, wanted: u32, slack: u32) -> Option<Moment> {
        let ends = self.ends[..self.ends.partition_point(|end| end.0 <= until)].iter().rev();
        let mut ends = ends.take_while(|end| end.0 > after);
        Some(ends.find(|end| end.1 + wanted + slack > self.slots)?.0)
    }
}
