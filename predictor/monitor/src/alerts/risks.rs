//! `SlaAtRisk`: a deadline that is still ahead will probably be missed.

use std::collections::HashMap;

use landfall_alerting::{Alert, Severity, annotation, label};
use landfall_scheduler::dispatch::{Ending, Progress};
use landfall_scheduler::plan::{InstanceId, RunId};
use landfall_scheduler::time::{Millis, Moment};
use landfall_store::{Origin, RunKey};

use super::case::Case;
use super::words::Wording as _;
use super::{Judge, Situation, cause};

pub const AT_RISK: &str = "SlaAtRisk";
/// A rise in [`Odds::badness`] that is worth another message.
const MUCH_WORSE: u32 = 40;
/// The badness from which it is critical: more likely late than not.
const CRITICAL: u32 = 50;

/// How an SLA stands before its deadline.
#[derive(Clone, Debug)]
pub struct Prospect {
    pub workflow: String,
    pub task: String,
    pub owner: Option<String>,
    pub run: Option<RunKey>,
    pub deadline: Moment,
    /// Of being on time. `None` while it would be a guess.
    pub chance: Option<f64>,
    /// The 10th, 50th and 90th percentile. `None` for a guess, and if it cannot land as things are.
    pub end: Option<[Moment; 3]>,
    pub is_at_risk: bool,
    /// In English, if it is at risk.
    pub cause: Option<String>,
}

/// What is known of an SLA's landing.
#[derive(Clone, Copy)]
pub struct Odds {
    pub chance: f64,
    pub end: Option<[Moment; 3]>,
    /// Whether it rests on facts and history.
    pub is_founded: bool,
}

pub fn at_risk(case: &Case<'_>, raised: &mut Vec<Alert>) {
    let mut next_ticks = HashMap::new();
    for (instance, deadline) in promises(case) {
        let (workflow, task) = case.names(instance);
        let tick = case.plan.tick(case.plan.run_of(instance));
        // A run that has not been made is watched only if it is its workflow's next.
        let is_watched = case.run_key(instance).is_some()
            || (*next_ticks.entry(workflow).or_insert(tick) == tick
                && tick <= case.now + case.settings.sla_lookahead);
        if !is_watched {
            continue;
        }
        let recorded = case.snapshot.runs[case.plan.run_of(instance).index()];
        let run = run_label(recorded.map(|it| (it.key, it.origin)), tick);
        let earlier = case.was_firing([AT_RISK, workflow, task, &run]);
        let alert = |severity| {
            (case.alert(AT_RISK, severity, instance).with_label(label::RUN, &run))
                .with_time(annotation::DEADLINE, deadline)
        };
        let odds = match (case.progress(instance), odds(case, instance, deadline)) {
            (Progress::Ended { ending: Ending::Succeeded, at }, _) if at <= deadline => {
                let spare = deadline - at;
                let outcome =
                    text!("It landed with {spare} to spare.", "已按时完成，提前 {spare}。");
                raised.extend(earlier.map(|_| alert(Severity::Warning).ended(outcome)));
                continue;
            }
            (Progress::Ended { ending: Ending::Skipped, .. }, _) => {
                let outcome = text!("The task was skipped.", "任务已跳过。");
                raised.extend(earlier.map(|_| alert(Severity::Warning).ended(outcome)));
                continue;
            }
            // It is now a miss.
            _ if deadline < case.now => continue,
            (_, Some(odds)) => odds,
            (_, None) => {
                raised.extend(earlier.cloned());
                continue;
            }
        };
        if earlier.is_some() && odds.is_safe(case, deadline) {
            let outcome = text!("It is expected on time again.", "预计可按时完成。");
            raised.push(odds.told(alert(Severity::Warning)).ended(outcome));
        } else if earlier.is_some() || odds.is_bad(case, deadline) {
            let badness = if odds.is_founded { odds.badness(tick, deadline) } else { 0 };
            let told = earlier.map(Alert::level).filter(|told| badness < told + MUCH_WORSE);
            let level = told.unwrap_or(badness);
            let severity = if level >= CRITICAL { Severity::Critical } else { Severity::Warning };
            let mut alert = odds.told(alert(severity)).with(annotation::LEVEL, level);
            if case.foresight.of(instance).doomed_by.is_some() {
                let summary =
                    text!("It cannot land unless someone acts.", "若无人处理，将无法完成。");
                alert = alert.summary(summary);
            }
            raised.push(cause::of_lateness(case, instance, deadline).after(earlier).explain(alert));
        }
    }
}

/// The SLAs that have neither landed nor fallen due, judged as alerts judge them.
pub fn prospects(situation: Situation<'_>) -> Vec<Prospect> {
    let judge = Judge::default();
    let case = &Case::new(situation, &judge);
    let open = promises(case).filter(|&(instance, deadline)| {
        let progress = case.progress(instance);
        deadline >= case.now
            && !matches!(progress, Progress::Ended { ending, .. } if !ending.is_failure())
    });
    let prospects = open.map(|(instance, deadline)| {
        let (workflow, task) = case.names(instance);
        let odds = odds(case, instance, deadline).filter(|odds| odds.is_founded);
        let is_at_risk = odds.is_some_and(|odds| odds.is_bad(case, deadline));
        Prospect {
            workflow: workflow.to_owned(),
            task: task.to_owned(),
            owner: case.snapshot.graph.task(instance).owner.clone(),
            run: case.run_key(instance),
            deadline,
            chance: odds.map(|odds| odds.chance),
            end: odds.and_then(|odds| odds.end),
            is_at_risk,
            cause: is_at_risk.then(|| cause::of_lateness(case, instance, deadline).text.english),
        }
    });
    prospects.collect()
}

/// A scheduled run goes by its tick, because it can be at risk before it has an id.
pub fn run_label(recorded: Option<(RunKey, Origin)>, tick: Moment) -> String {
    match recorded {
        Some((key, origin)) if !origin.is_on_schedule() => key.to_string(),
        _ => tick.timestamp().to_string(),
    }
}

/// By tick. A backfill promises nothing, and neither does a test or a tick that a pause holds back.
pub fn promises(case: &Case<'_>) -> impl Iterator<Item = (InstanceId, Moment)> {
    let is_owed = |run: &RunId| match case.snapshot.runs[run.index()] {
        Some(recorded) => recorded.origin != Origin::Test,
        None => !case.snapshot.graph.run(*run).settings.paused,
    };
    let mut runs: Vec<RunId> = case.plan.runs().filter(is_owed).collect();
    runs.sort_by_key(|&run| case.plan.tick(run));
    let instances = runs.into_iter().flat_map(|run| case.plan.instances_of(run));
    instances.filter_map(|it| Some((it, case.plan.promise(it)?.deadline)))
}

/// `None` while no forecast has seen it, and nothing is certain.
pub fn odds(case: &Case<'_>, instance: InstanceId, deadline: Moment) -> Option<Odds> {
    let ahead = case.foresight.of(instance);
    if ahead.doomed_by.is_some() {
        return Some(Odds { chance: 0.0, end: None, is_founded: true });
    }
    let row = ahead.row?;
    let (chance, end) = (row.on_time_probability?, row.end);
    let is_out_of_reach = ahead.earliest_end > deadline;
    Some(Odds { chance, end, is_founded: !ahead.is_guessed || is_out_of_reach })
}

impl Odds {
    pub fn is_bad(&self, case: &Case<'_>, deadline: Moment) -> bool {
        let (least, margin) = (case.settings.sla_probability, case.settings.sla_margin);
        self.is_founded && (self.chance < least || !self.spares(margin, deadline))
    }

    /// Well clear of being bad, so that a forecast that wavers makes no more messages.
    fn is_safe(&self, case: &Case<'_>, deadline: Moment) -> bool {
        let (least, margin) = (case.settings.sla_probability, case.settings.sla_margin);
        self.chance >= least.midpoint(1.0).min(0.99).max(least)
            && self.spares(Millis(margin.0 + margin.0 / 4), deadline)
    }

    fn spares(&self, margin: Millis, deadline: Moment) -> bool {
        self.end.is_some_and(|[_, median, _]| margin == Millis::ZERO || median + margin <= deadline)
    }

    /// The chance of a miss in percent, plus the lateness in percent of the time that was allowed.
    /// Never landing is much worse than any lateness.
    fn badness(&self, tick: Moment, deadline: Moment) -> u32 {
        let allowed = (deadline - tick).as_seconds().max(1.0);
        let lateness = self.end.map_or(200 + MUCH_WORSE, |[_, median, _]| {
            ((median - deadline).as_seconds() / allowed * 100.0).clamp(0.0, 200.0) as u32
        });
        ((1.0 - self.chance) * 100.0).round() as u32 + lateness
    }

    /// A guess is not passed on as a forecast.
    fn told(&self, mut alert: Alert) -> Alert {
        if !self.is_founded {
            return alert;
        }
        let names =
            [annotation::EXPECTED_EARLIEST, annotation::EXPECTED, annotation::EXPECTED_LATEST];
        for (name, time) in names.into_iter().zip(self.end.into_iter().flatten()) {
            alert = alert.with_time(name, Moment(time.0 / 1000 * 1000));
        }
        alert.with(annotation::ON_TIME_PROBABILITY, format!("{:.2}", self.chance))
    }
}
