//! Limits the upcoming ticks in a plan, which bounds how far a forecast reaches.

use std::collections::BTreeMap;
use std::sync::Arc;

use landfall_model::time::{Millis, Moment, Tick};
use landfall_scheduler::instance_graph::PlannedRun;
use landfall_scheduler::workflow::Workflow;

/// Limits on the upcoming ticks and instances planned for one workflow.
const MAX_TICKS: usize = 2000;
const MAX_INSTANCES: usize = 100_000;
/// The limit on instances across all workflows that tick more than once a day.
const MAX_SUBDAILY_INSTANCES: usize = 400_000;
/// A workflow with more ticks than this in the horizon is frequent. An hourly one is not.
const MAX_INFREQUENT_TICKS: usize = 26;
/// The limit on instances across all frequent workflows, which never cuts their near ticks.
const MAX_FREQUENT_INSTANCES: usize = 6_000;
/// A near tick comes within this time of its workflow's next.
const NEAR: Millis = Millis::minutes(15);
/// However large a workflow is, this many of its ticks are planned.
const MIN_TICKS: usize = 2;

pub struct UpcomingTicks {
    /// Sorted by workflow, then by tick.
    pub runs: Vec<PlannedRun>,
    /// For each truncated workflow, the first tick that did not fit.
    pub left_out: BTreeMap<String, Moment>,
    /// The earliest time at which such a workflow has used half of its planned ticks.
    pub half_used_at: Option<Moment>,
}

impl UpcomingTicks {
    /// Takes ticks round-robin, so that the total limit cuts the most frequent workflows.
    pub fn fit<'a>(
        workflows: impl IntoIterator<Item = (&'a Arc<Workflow>, impl Iterator<Item = Tick>)>,
    ) -> Self {
        let open = workflows.into_iter().map(|(workflow, mut ticks)| {
            let first: Vec<_> = ticks.by_ref().take(MAX_INFREQUENT_TICKS + 1).collect();
            let is_frequent = first.len() > MAX_INFREQUENT_TICKS;
            (
                workflow,
                is_frequent,
                first.into_iter().chain(is_frequent.then_some(ticks).into_iter().flatten()),
            )
        });
        let mut open: Vec<_> = open.enumerate().collect();
        let mut planned: Vec<Vec<PlannedRun>> = vec![Vec::new(); open.len()];
        let (mut left_out, mut midpoints) = (BTreeMap::new(), Vec::new());
        let (mut subdaily, mut frequent) = (0, 0);
        while !open.is_empty() {
            open.retain_mut(|(index, (workflow, is_frequent, ticks))| {
                let Some(tick) = ticks.next() else { return false };
                let (runs, tasks) = (&mut planned[*index], workflow.tasks.len());
                let is_near = runs.first().is_none_or(|next| tick.at - next.tick.at <= NEAR);
                let fits = runs.len() < MAX_TICKS
                    && (runs.len() + 1) * tasks <= MAX_INSTANCES
                    && subdaily + tasks <= MAX_SUBDAILY_INSTANCES
                    && (!*is_frequent || is_near || frequent + tasks <= MAX_FREQUENT_INSTANCES);
                if !fits && runs.len() >= MIN_TICKS {
                    left_out.insert(workflow.name.clone(), tick.at);
                    midpoints.push(runs[runs.len() / 2].tick.at);
                    return false;
                }
                if !workflow.timetable.at_most_daily() {
                    subdaily += tasks;
                }
                frequent += if *is_frequent { tasks } else { 0 };
                runs.push(PlannedRun::scheduled(workflow, tick));
                true
            });
        }
        let runs = planned.into_iter().flatten().collect();
        Self { runs, left_out, half_used_at: midpoints.into_iter().min() }
    }
}

#[cfg(test)]
mod tests {
    use landfall_project::{Project, SourceFile, Sources};

    use super::*;

    /// How many of a day's ticks fit, for each schedule with that many tasks.
    fn fitted(workflows: &[(&str, usize)]) -> Vec<usize> {
        let files = workflows.iter().enumerate().map(|(number, (schedule, tasks))| {
            let tasks: String =
                (0..*tasks).map(|task| format!("  t{task}: {{shell: x}}\n")).collect();
            let text = format!("name: w{number}\nschedule: '{schedule}'\ntasks:\n{tasks}");
            (format!("workflows/w{number}.yaml"), SourceFile::plain(text))
        });
        let settings = ("landfall.yaml".to_owned(), SourceFile::plain(""));
        let sources = Sources::from_files(files.chain([settings])).unwrap();
        let project = Project::from_sources(&sources).unwrap();
        let (all, from) = (&project.definitions.workflows, Moment(1_772_409_600_000));
        let day = all
            .values()
            .map(|workflow| (workflow, workflow.timetable.ticks(from, from + Millis::days(1))));
        let runs = UpcomingTicks::fit(day).runs;
        all.keys()
            .map(|name| runs.iter().filter(|run| run.workflow.name == *name).count())
            .collect()
    }

    #[test]
    fn a_workflow_is_limited_by_its_ticks_and_by_its_instances() {
        assert_eq!(fitted(&[("* * * * *", 4)]), [1440]);
        assert_eq!(fitted(&[("* * * * * ?", 1)]), [2000]);
        assert_eq!(fitted(&[("0 * * * *", 5000)]), [20]);
    }

    #[test]
    fn frequent_workflows_share_a_small_limit_and_hourly_ones_do_not() {
        let mut workflows = vec![("0 * * * *", 500), ("0 0 * * *", 500)];
        workflows.extend([("*/5 * * * *", 60); 5]);
        assert_eq!(fitted(&workflows), [24, 1, 20, 20, 20, 20, 20]);
    }

    #[test]
    fn the_next_quarter_of_an_hour_is_planned_past_that_limit() {
        assert_eq!(fitted(&[("* * * * *", 1000), ("*/30 * * * *", 1000)]), [16, 3]);
    }
}
