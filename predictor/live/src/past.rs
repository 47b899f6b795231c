//! Reads past nights from the store, for reviews and for explanations of past runs.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;

use futures_util::TryStreamExt as _;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::history::{History, HistoryBuilder, HistoryError};
use landfall_predictor::input::Named;
use landfall_predictor::replay::HistoryReplay;
use landfall_predictor::review::{
    CauseKind, Charge, MissCause, PastForecast, PastTarget, Period, Recording, Retrospective,
    Review, StoredOutcome, StoredRecords,
};
use landfall_project::Project;
use landfall_scheduler::table_graph::TableNode;
use landfall_store::{
    Incident, IncidentKey, IncidentKind, OutcomeFilter, SlaOutcome, Store, StoreError,
};

use crate::records::{forecast_row, history_row};
use crate::{background, model_settings, task_profile};

/// These bound the memory and the time of one answer. The latest attempts are kept.
const MAX_REVIEWED_ATTEMPTS: u32 = 600_000;
const MAX_EXPLAINED_ATTEMPTS: u32 = 200_000;
/// Earlier runs are read too, to show what is usual.
const REVIEW_LEAD: Millis = Millis::days(28);
const EXPLANATION_LEAD: Millis = Millis::days(90);
const MAX_STORED_FORECASTS: u32 = 1000;

/// A history, with what a store knows about its SLAs.
pub struct Past {
    history: History,
    records: StoredRecords,
    as_of: Moment,
    /// The tick before which attempts were left out, if there were too many.
    attempts_from: Option<Moment>,
}

#[derive(Debug, thiserror::Error)]
pub enum PastError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the stored history cannot be read: {0}")]
    History(#[from] HistoryError),
    #[error(transparent)]
    Crash(#[from] tokio::task::JoinError),
    #[error("too many questions about the past are waiting; try again shortly")]
    Busy,
    #[error("{0}")]
    Period(String),
}

impl Past {
    pub fn of_file(history: History, as_of: Moment) -> Self {
        Self { history, records: StoredRecords::default(), as_of, attempts_from: None }
    }

    /// Reads what a review of any period within these bounds needs.
    pub async fn for_review(
        store: &Store,
        [from, to]: [Moment; 2],
        now: Moment,
    ) -> Result<Self, PastError> {
        Self::read(store, [from - REVIEW_LEAD, to], [from, to], MAX_REVIEWED_ATTEMPTS, now).await
    }

    async fn read(
        store: &Store,
        [from, to]: [Moment; 2],
        [first_deadline, last_deadline]: [Moment; 2],
        max_attempts: u32,
        now: Moment,
    ) -> Result<Self, PastError> {
        let attempts_from = store.tick_of_attempt(from, to, max_attempts).await?;
        let attempts_from = attempts_from.map(|tick| tick + Millis(1));
        let (mut builder, mut records) = (HistoryBuilder::new(), StoredRecords::default());
        let mut attempts = pin!(store.attempts_ticking(attempts_from.unwrap_or(from), to).await?);
        while let Some((attempt, is_own)) = attempts.try_next().await? {
            let row = history_row(attempt);
            builder.push(&row);
            records.own_runs.extend(is_own.then_some((row.scheduled_at, row.run)));
        }
        let (first_deadline, last_deadline) = (Some(first_deadline), Some(last_deadline));
        let filter = OutcomeFilter { first_deadline, last_deadline, ..OutcomeFilter::default() };
        let mut outcomes = store.sla_outcomes(&filter, None, u32::MAX).await?;
        outcomes
            .retain(|sla| sla.scheduled_at < to && sla.landed_at.unwrap_or(sla.deadline) <= now);
        let charges = charges(store, &outcomes).await?;
        let outcomes = outcomes.into_iter().map(|sla| StoredOutcome {
            incident: sla.incident.and_then(|id| charges.get(&id).cloned()),
            workflow: sla.workflow,
            task: sla.task,
            run: sla.run.to_string(),
            scheduled_at: sla.scheduled_at,
            owner: sla.owner,
            deadline: sla.deadline,
            landed_at: sla.landed_at,
        });
        records.outcomes = outcomes.collect();
        records.waivers = store.sla_waivers(from).await?;
        let history = background::run(background::Work::Idle, || builder.finish()).await??.history;
        Ok(Self { history, records, as_of: now, attempts_from })
    }

    /// Reviews periods within what was read.
    pub fn reviews(&self, project: Option<&Project>, periods: &[Period]) -> Vec<Review> {
        let recording = self.recording(project);
        periods.iter().map(|&period| recording.review(period, self.attempts_from)).collect()
    }

    /// When the last attempt ended, up to the time as of which the past is known.
    pub fn last_activity(&self) -> Moment {
        let attempts = self.history.instances.iter().flat_map(|instance| &instance.attempts);
        let last = attempts.filter_map(|attempt| Some(attempt.end?.at)).max();
        last.map_or(self.as_of, |last| last.min(self.as_of))
    }

    /// Explains a past run, and makes its forecasts anew.
    pub fn explain(&self, project: Option<&Project>, target: &PastTarget) -> Option<Retrospective> {
        let mut explained = self.retrospective(project, target)?;
        explained.replay_forecasts(&mut replay(&self.history, project));
        Some(explained)
    }

    /// A table stands for its last writer.
    fn retrospective(
        &self,
        project: Option<&Project>,
        target: &PastTarget,
    ) -> Option<Retrospective> {
        let (recording, tables) = (self.recording(project), project.map(Project::tables));
        let of_table = || {
            let named = tables?.named(target.task.as_ref()?);
            let writers = named.into_iter().filter_map(TableNode::last_writer);
            let each = writers.filter_map(|writer| {
                recording.retrospective(&PastTarget { task: Some(writer.to_string()), ..*target })
            });
            each.max_by_key(|past| past.task.scheduled_at)
        };
        let mut explained = recording.retrospective(target).or_else(of_table)?;
        let Named { workflow, task, tables: written, .. } = &mut explained.task;
        *written = tables.map(|tables| tables.names_written_by(workflow, task)).unwrap_or_default();
        Some(explained)
    }

    fn recording<'a>(&'a self, project: Option<&'a Project>) -> Recording<'a> {
        let definitions = project.map(|project| &project.definitions);
        Recording::new(&self.history, definitions, &self.records, self.as_of)
            .with_contention(replay(&self.history, project))
    }
}

/// Prepares a history for forecasts, with all that the project knows about its tasks.
pub fn replay<'a>(history: &'a History, project: Option<&'a Project>) -> HistoryReplay<'a> {
    let Some(project) = project else { return HistoryReplay::new(history, None) };
    HistoryReplay::new(history, Some(&project.definitions))
        .with_settings(model_settings(project), |workflow, task| {
            task_profile(project, workflow, task)
        })
}

/// Explains a past run from the store, with its stored forecasts if it has any.
pub async fn explain_stored(
    store: &Store,
    project: Arc<Project>,
    target: PastTarget,
    now: Moment,
) -> Result<Option<Retrospective>, PastError> {
    let (tick, lead) = match target.tick {
        Some(tick) => (tick, Millis::ZERO),
        None => (last_activity(store, now).await?, EXPLANATION_LEAD),
    };
    let ticks = [tick - EXPLANATION_LEAD, tick + Millis::hours(25)];
    let deadlines = [tick - lead, tick + EXPLANATION_LEAD];
    let past = Past::read(store, ticks, deadlines, MAX_EXPLAINED_ATTEMPTS, now).await?;
    let explaining = background::run(background::Work::Idle, move || {
        let explained = past.retrospective(Some(&project), &target);
        (past, project, explained)
    });
    let (past, project, Some(mut explained)) = explaining.await? else { return Ok(None) };
    let (named, limit) = (&explained.task, MAX_STORED_FORECASTS);
    let tick = named.scheduled_at.into();
    let rows = store.forecasts_of(&named.workflow, tick, &named.task, limit).await?;
    let forecasts = rows.into_iter().map(forecast_row).map(|row| PastForecast {
        as_of: row.as_of.timestamp(),
        end: row.end.map(|end| end.map(Moment::timestamp)),
        on_time_probability: row.on_time_probability,
    });
    explained.set_forecasts(forecasts.collect());
    let completing = background::run(background::Work::Idle, move || {
        if explained.forecasts.is_empty() {
            explained.replay_forecasts(&mut replay(&past.history, Some(&project)));
        }
        Some(explained)
    });
    Ok(completing.await?)
}

/// When the store's last attempt ended or its last SLA fell due, up to `now`.
pub async fn last_activity(store: &Store, now: Moment) -> Result<Moment, StoreError> {
    Ok(store.last_activity().await?.map_or(now, |last| last.min(now)))
}

/// Reads the incidents of the outcomes that have one.
async fn charges(
    store: &Store,
    outcomes: &[SlaOutcome],
) -> Result<HashMap<IncidentKey, Charge>, StoreError> {
    let mut charges = HashMap::new();
    for id in outcomes.iter().filter_map(|sla| sla.incident).collect::<HashSet<_>>() {
        charges.extend(store.incident(id).await?.map(|incident| (id, charge(incident))));
    }
    Ok(charges)
}

fn charge(incident: Incident) -> Charge {
    let (root, began_at) = (incident.root.as_str(), incident.began_at);
    let (kind, subject) = match incident.kind {
        IncidentKind::Failed | IncidentKind::Retried | IncidentKind::LikelyToFail => {
            (CauseKind::Failed, root)
        }
        IncidentKind::Cancelled => (CauseKind::Cancelled, root),
        IncidentKind::Paused => (CauseKind::Paused, root.trim_start_matches("workflow:")),
        IncidentKind::Stuck => (CauseKind::Stuck, root),
        IncidentKind::Slow => (CauseKind::Slow, root),
        IncidentKind::LateArrival => (CauseKind::LateArrival, root),
        IncidentKind::Tight => (CauseKind::TightDeadline, root),
        IncidentKind::LateRuns => (CauseKind::StartedLate, root.trim_start_matches("resumed:")),
        IncidentKind::Slots => match root.strip_prefix("queue:") {
            Some(queue) => (CauseKind::Queue, queue),
            None => (CauseKind::Pool, root.strip_prefix("pool:").unwrap_or(root)),
        },
    };
    let since_start = |at: Moment| (at - began_at).as_seconds().max(0.0);
    Charge {
        cause: MissCause { kind, subject: subject.to_owned(), owner: incident.owner },
        incident: Some(incident.id.0),
        acknowledge_seconds: incident.acknowledged_at.map(since_start),
        mend_seconds: incident.mended_at.map(since_start),
    }
}
