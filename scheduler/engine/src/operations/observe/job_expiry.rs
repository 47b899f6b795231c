//! Stops waiting for OpenLineage jobs that have gone silent.

use std::collections::HashMap;

use landfall_model::time::{Millis, Moment};
use landfall_project::OPENLINEAGE;
use landfall_store::Change;

use super::PushSummary;
use super::job_events::{Entry, Touched, declared};
use crate::Reply;
use crate::error::Result;
use crate::leader::SchedulerState;
use crate::observed::openlineage::{Transition, link};

/// A silent job's schedule is dropped once this many ticks have had no run.
const MAX_MISSED_TICKS: usize = 2;
/// A job with no schedule is dropped after this much more silence. Its history stays.
const MAX_IDLE_TIME: Millis = Millis::days(60);

impl SchedulerState {
    pub(in crate::operations) async fn expire_jobs(
        &mut self,
        silent_since: Moment,
        now: Moment,
    ) -> Result<Reply> {
        let (project, before) = self.job_structure()?;
        let mut summary = PushSummary::default();
        let runs = self.runs.values().map(|live| &live.run);
        let open = runs.filter(|run| run.is_open() && run.source.as_deref() == Some(OPENLINEAGE));
        let open = open.filter_map(|run| Some((run.workflow.clone(), run.external_id.clone()?)));
        for (workflow, id) in open.collect::<Vec<_>>() {
            let mut heads = Entry::read_all(self.store().job_runs_of(&id).await?)?;
            heads.sort_by_key(|head| head.record.heard_at);
            let Some(last) = heads.last_mut().filter(|last| last.record.heard_at < silent_since)
            else {
                continue;
            };
            last.run.transitions.insert((now, Transition::Expire));
            self.batch.changes.push(Change::PutJobRun(last.clone().into_record()));
            let run = self.gather(heads.into_iter().map(|head| head.run).collect(), None).await?;
            let touched = Touched { workflow, id, run, is_retimed: false };
            self.report_run(touched, &mut summary, now).await?;
        }

        let heard: HashMap<_, _> = self.store().jobs_last_heard().await?.into_iter().collect();
        let mut structure = before.clone();
        // A declared job stays, so that its SLAs go on alerting.
        for name in before.jobs.keys().filter(|name| declared(&project, name).is_none()) {
            let is_silent = |since| heard.get(name).is_none_or(|&at| at < since);
            let Some(workflow) = structure.workflows.get_mut(name) else { continue };
            if is_silent(silent_since) && self.unreported_runs(name).len() >= MAX_MISSED_TICKS {
                workflow.schedule = None;
                self.stop_expecting_past_ticks(name, now);
            } else if workflow.schedule.is_none() && is_silent(silent_since - MAX_IDLE_TIME) {
                structure.workflows.remove(name);
                structure.jobs.remove(name);
            }
        }
        if structure != before {
            link(&mut structure.workflows, &structure.jobs, &project, now);
            self.update_structure(OPENLINEAGE, structure, now);
        }
        self.finish_push(OPENLINEAGE, summary, now).await.map(|_| Reply::Done)
    }
}
