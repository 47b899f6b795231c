//! The progress of a recorded instance at a given moment.

use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::Moment;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::{InstanceId, Plan};
use landfall_scheduler::workflow::{Retry, When};

use crate::history::{AttemptEnd, History, PastAttempt, PastInstance, PastRun};

pub fn instances<'a>(history: &'a History, run: &PastRun) -> &'a [PastInstance] {
    &history.instances[run.instances.start as usize..run.instances.end as usize]
}

/// The attempts that had started by `at`.
pub fn started_attempts(instance: &PastInstance, at: Moment) -> &[PastAttempt] {
    let mut count = 0;
    for attempt in &instance.attempts {
        // An untimed retry is dated at the tick, but exists only after the previous failure.
        let follows =
            count == 0 || attempt.timed || end_by(&instance.attempts[count - 1], at).is_some();
        if attempt.started_at > at || !follows {
            break;
        }
        count += 1;
    }
    &instance.attempts[..count]
}

pub fn end_by(attempt: &PastAttempt, at: Moment) -> Option<AttemptEnd> {
    attempt.end.filter(|end| end.at <= at)
}

/// The failures in a row at the end of `attempts`.
pub fn failures(attempts: &[PastAttempt]) -> u16 {
    let failed =
        |attempt: &&PastAttempt| attempt.end.is_some_and(|end| end.status == AttemptStatus::Failed);
    attempts.iter().rev().take_while(failed).count().try_into().unwrap_or(u16::MAX)
}

pub fn as_of(instance: &PastInstance, at: Moment, retry: Retry) -> Progress {
    let attempts = started_attempts(instance, at);
    let Some((last, earlier)) = attempts.split_last() else { return Progress::FRESH };
    let Some(end) = end_by(last, at) else {
        return Progress::Running { failures: failures(earlier), since: last.started_at };
    };
    let ending = match end.status {
        // Other schedulers continue after a skipped task, so count it as a success.
        AttemptStatus::Success | AttemptStatus::Skipped => InstanceState::Success,
        AttemptStatus::Cancelled => InstanceState::Cancelled,
        _ => {
            // A file may list only the latest attempt. Its number implies the earlier failures.
            let unlisted = last.number as usize - attempts.len().min(last.number as usize);
            let failures = failures(attempts).saturating_add(unlisted.min(1000) as u16);
            match retry.delay_after(failures) {
                Some(delay) => {
                    return Progress::Waiting { failures, not_before: Some(end.at + delay) };
                }
                None => InstanceState::Failed,
            }
        }
    };
    Progress::Ended { ending, at: end.at }
}

/// The latest start or end in a run by `at`, which is `at` itself while an attempt runs.
pub fn last_activity(history: &History, run: &PastRun, at: Moment) -> Option<Moment> {
    let latest =
        instances(history, run).iter().filter_map(|instance| started_attempts(instance, at).last());
    latest.map(|attempt| end_by(attempt, at).map_or(at, |end| end.at)).max()
}

/// Marks the instances that the dispatcher would have skipped by `at`. These may have no row.
pub fn skip_unneeded(plan: &Plan, progress: &mut [Progress], at: Moment) {
    for &instance in plan.upstream_first() {
        let tick = plan.tick(plan.run_of(instance));
        let unmet = tick > at || !plan.obstacles(instance).is_empty();
        if unmet || progress[instance.index()] != Progress::FRESH {
            continue;
        }
        let merge_ending =
            |(worst, last): (InstanceState, Moment), parent: &InstanceId| match progress
                [parent.index()]
            {
                Progress::Ended { ending, at } => Some((worst.max(ending), last.max(at))),
                _ => None,
            };
        let upstream_ending =
            plan.upstream(instance).iter().try_fold((InstanceState::Success, tick), merge_ending);
        if let (When::AnyFailed, Some((InstanceState::Success | InstanceState::Skipped, at)))
        | (When::AllSucceeded, Some((InstanceState::Skipped, at))) =
            (plan.when(instance), upstream_ending)
        {
            progress[instance.index()] = Progress::Ended { ending: InstanceState::Skipped, at };
        }
    }
}
